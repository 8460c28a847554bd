"""Bias and coverage of the conditional logit in sets with several cases."""

from functools import partial

import numpy as np

import skmeasure as sm

from ..common.harness import coverage_row, fit, option, simulate
from ..common.survival_designs import COEF, careful_cases, one_large_set, several_cases
from ..common.tables import markdown, publish

TWO_CASES = "2 cases, 4 controls"
FREQUENCY_MATCHED = partial(several_cases, size=100, n_cases=50)
#: The sets, X's shape, the error, and a function of the shape, the number of rows and the seed.
DESIGNS = [
    (TWO_CASES, "normal", "known", several_cases),
    (TWO_CASES, "skewed", "known", several_cases),
    (TWO_CASES, "skewed", "replicates", partial(several_cases, replicated=True)),
    (TWO_CASES, "skewed", "less in cases", partial(careful_cases, design=several_cases)),
    ("50 cases, 50 controls", "skewed", "known", FREQUENCY_MATCHED),
    ("one of 300 rows, the rest of 6", "skewed", "known", partial(one_large_set, size=300)),
]


def row(sets, shape, error, design, runs):
    large = fit(sm.ConditionalLogit, design(shape, 30_000, 0))
    worst = np.abs((large.coef_ - COEF) / large.standard_errors_).max()
    n_rows = 2000 if design is FREQUENCY_MATCHED else 2004
    runs = runs if sets == TWO_CASES else runs // 2
    table = simulate(sm.ConditionalLogit, partial(design, shape, n_rows), runs)
    labels = {"sets": sets, "X": shape, "error": error}
    return labels | {"z at 30,000": f"{worst:.1f}", "runs": f"{runs:,}"} | coverage_row(table)


def main():
    runs = option(__doc__, "runs", 1000)
    title = "The worse slope's z-score in one sample of 30,000 rows, then runs of 2,000 rows."
    publish("matched_sets", markdown(title, [row(*design, runs) for design in DESIGNS]))


if __name__ == "__main__":
    main()
