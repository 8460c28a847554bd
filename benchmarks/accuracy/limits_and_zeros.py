"""Censored readings, and a multiplicative error with true zeros, by the choosing estimators."""

from functools import partial
from itertools import product

import numpy as np

import skmeasure as sm

from ..common.harness import coverage_row, estimates, fit, option, simulate
from ..common.recording_designs import STATEMENTS, censored, multiplicative
from ..common.tables import markdown, publish

OUTCOMES = ("binary", "continuous", "count")
SHAPES = ("normal", "skewed")
READINGS = {
    "15% censored": partial(censored, share=0.15),
    "40% censored": partial(censored, share=0.4),
    "multiplicative": multiplicative,
}


def row(design, runs, **settings):
    """One fit of 40,000 rows, and the coverage in 2,000."""
    is_binary = settings["outcome"] == "binary"
    estimator = sm.MeasurementErrorClassifier if is_binary else sm.MeasurementErrorRegressor
    large = design(40_000, 0, **settings)
    model = fit(estimator, large)
    z = np.abs(estimates(model) - large.coef) / model.standard_errors_
    table = simulate(estimator, partial(design, 2000, **settings), runs)
    shown = {name: value for name, value in settings.items() if name != "stand_in"}
    return {**shown, "largest z": f"{z.max():.1f}", **coverage_row(table)}


def main():
    runs = option(__doc__, "runs", 600)
    stated = [
        {"reading": name, **row(design, runs, shape=shape, outcome=outcome)}
        for (name, design), shape, outcome in product(READINGS.items(), SHAPES, OUTCOMES)
    ]
    few = runs // 4
    others = [
        {
            "reading": name,
            **row(READINGS[name], few, shape="skewed", outcome="continuous", statement=s),
        }
        for name, s in product(list(READINGS)[1:], STATEMENTS[1:])
        if s != "distribution"
    ]
    unstated = [
        {"heap": f"{share:.0%}", "under the limit by": f"{gap:g}"}
        | row(
            partial(censored, share=share), runs // 2, shape=shape, outcome="binary", stand_in=gap
        )
        for share, gap, shape in product((0.07, 0.35), (0, 0.35), SHAPES)
    ]
    publish(
        "limits_and_zeros",
        markdown(f"A stated variance, {runs:,} runs a row:", stated),
        markdown(f"Other statements of the error, {few:,} runs a row:", others),
        markdown(f"A heap whose limit is not stated, {runs // 2:,} runs a row:", unstated),
    )


if __name__ == "__main__":
    main()
