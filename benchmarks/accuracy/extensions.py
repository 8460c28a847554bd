"""The likelihood, Berkson error and the probit link: bias at n = 30,000, coverage at 1,000."""

from functools import partial

from ..common.designs import confounded, quadratic, unequal_spread
from ..common.harness import METHODS, coverage_row, estimates, fit, option, simulate
from ..common.tables import markdown, publish

BERKSON = partial(quadratic, shape="normal", variance=0.5, berkson=True)
PROBIT = partial(quadratic, link="probit")
CASES = [
    ("skewed X", "likelihood", quadratic),
    ("confounder", "likelihood", confounded),
    ("spread by group", "likelihood", unequal_spread),
    *(("Berkson, variance 0.5", name, BERKSON) for name in ("likelihood", "RRC", "RC")),
    *(("probit, skewed X", name, PROBIT) for name in ("Landweber-Fridman", "likelihood", "RRC")),
]


def main():
    runs, rows = option(__doc__, "runs", 1000), []
    for label, name, design in CASES:
        study = design(30_000, 0)
        model = fit(METHODS[name], study)
        worst = abs((estimates(model) - study.coef) / model.standard_errors_).max()
        small = coverage_row(simulate(METHODS[name], partial(design, 1000), runs))
        rows.append({"design": label, "method": name, "worst z": f"{worst:.1f}", **small})
    publish(
        "extensions",
        markdown(f"Worst z: one sample of 30,000. The rest: {runs} samples of 1,000.", rows),
    )


if __name__ == "__main__":
    main()
