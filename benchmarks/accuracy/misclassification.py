"""Bias and coverage with misclassified categories and outcomes."""

import sys
from functools import partial

import numpy as np

from ..common.category_designs import MISCLASSIFIED, misclassified
from ..common.harness import EVERY, estimates, fit, option, simulate
from ..common.tables import markdown, publish

MAIN = ("two levels", "three levels", "10% validated", "outcome")
CASES = [
    *((kind, "Landweber-Fridman") for kind in MISCLASSIFIED),
    *((kind, "likelihood") for kind in (*MAIN, "outcome, 15% validated")),
    *((kind, name) for name in ("augmented", "WCS") for kind in MAIN),
]


def measured(method, design, runs):
    """One large sample, and many of 2,000 rows."""
    large, table = design(40_000, 0), simulate(method, partial(design, 2000), runs)
    model = fit(method, large)
    worst = np.abs((estimates(model) - large.coef) / model.standard_errors_).max()
    return {
        "worst z at 40,000": f"{worst:.1f}",
        "first slope: mean, SD, SE": ", ".join(f"{table[c][1]:.3f}" for c in ("mean", "SD", "SE")),
        "coverage": f"{table.coverage.min():.3f} to {table.coverage.max():.3f}",
        "failed": float(table.failed[0]),
    }


def main():
    runs, rows = option(__doc__, "runs", 1000), []
    for kind, name in CASES:
        found = measured(EVERY[name], partial(misclassified, kind), runs)
        rows.append({"design": kind, "method": name, **found})
        print(rows[-1], file=sys.stderr, flush=True)
    publish("misclassification", markdown(f"{runs:,} runs a row.", rows))


if __name__ == "__main__":
    main()
