"""Bias and coverage for several classes, grades and trials whose errors involve y. One core."""

import warnings
from itertools import product

import numpy as np

from ..common.class_designs import KINDS, reported
from ..common.class_errors import ERRORS, error_study
from ..common.harness import option
from ..common.tables import markdown, publish


def row(name, kind, runs):
    large = error_study(kind, ERRORS[name], 40_000, 0)
    model = large.model.fit(large.X, large.y)
    worst = np.abs((reported(model) - large.coef) / model.standard_errors_).max()
    covered = []
    for seed in range(1, runs + 1):
        study = error_study(kind, ERRORS[name], 2000, seed)
        try:
            lower, upper = study.model.fit(study.X, study.y).conf_int().T
        except ValueError:
            continue
        if study.model.converged_:
            covered.append((lower < study.coef) & (study.coef < upper))
    coverage = np.mean(covered, axis=0)
    return {
        "error": name,
        "outcome": kind,
        "z at 40,000": f"{worst:.1f}",
        "mean coverage": coverage.mean(),
        "least": coverage.min(),
        "greatest": coverage.max(),
        "failed": 1 - len(covered) / runs,
    }


def main():
    runs = option(__doc__, "runs", 300)
    warnings.simplefilter("ignore")
    title = f"The worst z-score in a sample of 40,000 rows, then coverage in {runs} runs of 2,000."
    rows = [row(name, kind, runs) for name, kind in product(ERRORS, KINDS)]
    publish("class-errors", markdown(title, rows))


if __name__ == "__main__":
    main()
