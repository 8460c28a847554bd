"""Bias, precision and coverage of the regressors."""

import sys
from functools import partial

import numpy as np

from ..common.harness import REGRESSORS, estimates, fit, option, simulate
from ..common.regression_designs import OUTCOMES, curved
from ..common.tables import joined, markdown, publish

CONSISTENT = ("corrected score", "Landweber-Fridman", "likelihood")
SHAPES = ("normal", "skewed", "heavy", "uniform", "bimodal")


def worst_z(name, kind, shape):
    study = curved(kind, shape, 40_000, 0)
    try:
        model = fit(REGRESSORS[name], study)
    except ValueError:
        return "refused"
    return f"{np.abs((estimates(model) - study.coef) / model.standard_errors_).max():.1f}"


def main():
    runs, small = option(__doc__, "runs", 1000), []
    large = [
        {"outcome": kind, "method": name, **{shape: worst_z(name, kind, shape) for shape in SHAPES}}
        for kind in OUTCOMES
        for name in CONSISTENT
    ]
    print(markdown("", large), file=sys.stderr, flush=True)
    for kind in OUTCOMES:
        lawful = kind in ("normal", "Poisson")
        for name in (*CONSISTENT, "RC", "SIMEX", "naive") if lawful else CONSISTENT[:2]:
            table = simulate(REGRESSORS[name], partial(curved, kind, "skewed", 1000), runs)
            row = {"outcome": kind, "method": name, "slope": table["mean"][1], "SD": table.SD[1]}
            small.append(row | {"coverage": joined(table.coverage), "failed": table.failed[0]})
            print(small[-1], file=sys.stderr, flush=True)
    publish(
        "regressors",
        markdown("The worst coefficient's z-score at 40,000 rows, by the shape of X.", large),
        markdown(f"Skewed X, 1,000 rows, {runs:,} runs.", small),
    )


if __name__ == "__main__":
    main()
