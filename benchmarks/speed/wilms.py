"""Misclassified histology in the National Wilms Tumor Study. It reads ../shared/data."""

from functools import partial

import pandas as pd

import skmeasure as sm

from ..agreement.from_r import DATA
from ..common.harness import option, seconds
from ..common.tables import markdown, publish, two_digits

ERROR = {"error_variance": {"histology": sm.Validation("central", differential=False)}}


def study(table, validated):
    X = pd.DataFrame({"histology": table.instit, "stage": table.stage.astype("category")})
    return X.assign(age=table.age, central=table.histol.where(validated))


def cases(table):
    """R's figures are of simex 1.8, smcfcs 1.9.2 and survey 4.5."""
    subcohort = study(table, table.subcohort == 1)
    with_relapses = study(table, (table.subcohort == 1) | (table.rel == 1))
    plain = subcohort.drop(columns="central")
    yield "naive", "none", sm.NaiveClassifier(), plain, "glm: 1.506 (0.117)"
    yield (
        "naive",
        "all",
        sm.NaiveClassifier(),
        plain.assign(histology=table.histol),
        "glm: 1.795 (0.111)",
    )
    for name, model, theirs in [
        ("Landweber-Fridman", sm.LandweberFridmanClassifier, "mcsimex: 1.939 (0.157), 140 s"),
        ("likelihood", sm.LikelihoodClassifier, "smcfcs: 1.891 (0.188), 16 s"),
    ]:
        yield name, "the subcohort", model(**ERROR), subcohort, theirs
    for name, model, theirs in [
        ("likelihood", sm.LikelihoodClassifier, ""),
        ("two-phase", sm.TwoPhaseClassifier, "svyglm: 1.682 (0.161), 1.0 s"),
    ]:
        yield name, "that and every relapse", model(**ERROR), with_relapses, theirs


def main():
    repeats, table, rows = option(__doc__, "repeats", 7), pd.read_csv(DATA / "nwtco.csv"), []
    found = list(cases(table))
    times = seconds(
        *(partial(model.fit, X, table.rel) for _, _, model, X, _ in found), repeats=repeats
    )
    for (name, validated, model, _, theirs), time in zip(found, times, strict=True):
        rows.append(
            {
                "fit": name,
                "validated": validated,
                "histology (SE)": f"{model.coef_[0, 0]:.3f} ({model.standard_errors_[1]:.3f})",
                "seconds": two_digits(time),
                "over the naive fit": two_digits(time / times[0]),
                "R": theirs,
            }
        )
    publish("wilms", markdown("", rows))


if __name__ == "__main__":
    main()
