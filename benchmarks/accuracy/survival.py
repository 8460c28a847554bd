"""Bias and coverage of the Cox model and the conditional logit."""

from functools import partial

import numpy as np

import skmeasure as sm

from ..common.harness import coverage_row, fit, option, simulate
from ..common.survival_designs import COEF, by_periods, careful_cases, cohort, matched
from ..common.tables import markdown, publish

SHAPES = ("normal", "skewed", "heavy", "uniform", "bimodal")


def survival_errors(shape, seed):
    points, times = np.array([[-1, 0], [0, 0], [1, 0]]), np.arange(1, 9)
    curves = fit(sm.CoxRegressor, cohort(shape, 30_000, seed)).predict_survival_function_exact(
        points
    )
    return [each(times) for each in curves] - np.exp(-0.1 * np.outer(np.exp(points @ COEF), times))


def large(shape):
    cox = fit(sm.CoxRegressor, cohort(shape, 30_000, 0))
    sets = fit(sm.ConditionalLogit, matched(shape, 30_000, 0))
    periods = by_periods(cohort(shape, 30_000, 0, periods=4))
    found = {
        "cohort": (cox.coef_, cox.standard_errors_),
        "matched triples": (sets.coef_, sets.standard_errors_),
        "four periods": (periods.coef_[0, :2], periods.standard_errors_[1:3]),
    }
    misses = np.array([survival_errors(shape, seed) for seed in range(20)])
    worst = {name: f"{np.abs((b - COEF) / se).max():.1f}" for name, (b, se) in found.items()}
    return {
        "X": shape,
        **worst,
        "survival: bias": np.abs(misses.mean(axis=0)).max(),
        "its SD": misses.std(axis=0, ddof=1).max(),
    }


def main():
    runs, rows = option(__doc__, "runs", 1000), []
    for name, cls, design, n in (
        ("cohort", sm.CoxRegressor, cohort, 2000),
        ("matched triples", sm.ConditionalLogit, matched, 2001),
    ):
        for shape, replicated, method in (
            ("normal", False, "conditional_score"),
            ("skewed", False, "conditional_score"),
            ("skewed", True, "conditional_score"),
            ("skewed", False, "calibration"),
        ):
            studies = partial(design, shape, n, replicated=replicated)
            row = {"design": name, "X": shape, "error": "replicates" if replicated else "known"}
            rows.append(
                row | {"method": method} | coverage_row(simulate(cls, studies, runs, method=method))
            )
    row = {
        "design": "matched triples",
        "X": "skewed",
        "error": "less in cases",
        "method": "pairwise",
    }
    rows.append(
        row
        | coverage_row(simulate(sm.ConditionalLogit, partial(careful_cases, "skewed", 2001), runs))
    )
    publish(
        "survival",
        markdown(
            "The default at 30,000 rows: the worse slope's z-score, and over 20 samples the "
            "largest bias and SD in the survival of x = −1, 0 and 1 up to time 8.",
            list(map(large, SHAPES)),
        ),
        markdown(f"2,000 rows, {runs:,} runs.", rows),
    )


if __name__ == "__main__":
    main()
