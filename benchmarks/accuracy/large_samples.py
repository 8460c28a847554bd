"""The default Landweber-Fridman fit at n = 60,000: bias, and held-out log loss against naive."""

from itertools import product

from sklearn.metrics import log_loss

from skmeasure import LandweberFridmanClassifier, NaiveClassifier

from ..common.designs import body_mass, confounded, quadratic
from ..common.harness import estimates, fit, option
from ..common.tables import markdown, publish

DESIGNS = {"alone": quadratic, "confounder": confounded, "BMI units": body_mass}


def main():
    seed, rows = option(__doc__, "seed", 0), []
    for shape, variance in product(("normal", "skewed", "heavy"), (0.3, 1.0)):
        row = {"X": shape, "error variance / Var(X)": str(variance)}
        for label, design in DESIGNS.items():
            seed += 2
            study, new = (
                design(60_000, seed, shape, variance),
                design(300_000, seed + 1, shape, variance),
            )
            model = fit(LandweberFridmanClassifier, study)
            worst = abs((estimates(model) - study.coef) / model.standard_errors_).max()
            ours, naive = (
                log_loss(new.y, each.predict_proba(new.X))
                for each in (model, fit(NaiveClassifier, study))
            )
            row[label] = f"{worst:.1f}, {naive - ours:+.4f}"
        rows.append(row)
    publish(
        "large_samples",
        markdown("The worst coefficient's error in SEs, and the log loss gained over naive", rows),
    )


if __name__ == "__main__":
    main()
