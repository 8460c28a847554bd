"""Curves of a noisy covariate: Landweber-Fridman's true bias, and the coverage of each method."""

from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import special

from skmeasure import LandweberFridmanClassifier, effect_curve

from ..common import designs
from ..common.harness import METHODS, estimates, fit, option, simulate
from ..common.tables import joined, markdown, publish
from .population import true_bias

_VALUES = np.linspace(-1, 1.5, 11)


def large_sample(curve, shape, confounder, seed):
    study = designs.curved(40_000, seed, curve, shape, confounder)
    model = fit(LandweberFridmanClassifier, study)
    errors, true = model.standard_errors_, 0
    if np.isfinite(model.t_):
        true = np.abs(true_bias(model, study, curve, shape, confounder) / errors).max()
    at = dict.fromkeys(study.X.columns[1:], 1)
    band = effect_curve(model, "x", _VALUES, at=at)
    terms = designs.curve_terms(curve, _VALUES, dict.fromkeys(at, _VALUES**0))[0]
    probability, reported = (
        special.expit(terms @ study.coef),
        np.abs(model.truncation_bias_ / errors).max(),
    )
    return {
        "curve": curve,
        "z": np.abs((estimates(model) - study.coef) / errors).max(),
        "band": np.mean((band["lower"] < probability) & (probability < band["upper"])),
        "true": true,
        "reported": reported,
        "ratio": true / reported if true else np.nan,
    }


def coverage(runs):
    spline, steps = ("4 knots", "skewed", False), ("two steps", "skewed", False)
    cases = [
        ("Landweber-Fridman", 5000, spline),
        ("Landweber-Fridman", 5000, ("4 knots", "normal", False)),
        ("Landweber-Fridman", 5000, ("4 knots", "skewed", True)),
        ("Landweber-Fridman", 1000, spline),
        ("Landweber-Fridman", 5000, steps),
        ("RC", 5000, spline),
        ("naive", 5000, spline),
    ]
    for name, n, (curve, shape, confounder) in cases:
        design = partial(designs.curved, n, curve=curve, shape=shape, confounder=confounder)
        table = simulate(METHODS[name], design, runs)
        yield {
            "method": name,
            "design": f"{curve}, {shape}{', confounder' * confounder}",
            "rows": f"{n:,}",
            "bias / SD": joined((table["mean"] - table.truth) / table.SD, 2),
            "coverage": joined(table.coverage),
            "failed": table.failed[0],
        }


def main():
    runs, curves = option(__doc__, "runs", 1000), ["square", "square by sex", *designs.CURVES]
    cases = product(curves, designs.SHAPES, (False, True))
    fits = pd.DataFrame(
        Parallel(-1)(delayed(large_sample)(*case, seed) for seed, case in enumerate(cases))
    )
    columns = {
        "worst z": ("z", "max"),
        "true curve in the band": ("band", "mean"),
        "true bias": ("true", "max"),
        "reported bias": ("reported", "max"),
        "true / reported": ("ratio", "max"),
    }
    large = fits.groupby("curve", sort=False).agg(**columns).reset_index()
    publish(
        "curves",
        markdown("n = 40,000: the worst of twelve designs, with biases in SEs.", large, 2),
        markdown(f"{runs:,} runs a row.", list(coverage(runs))),
    )


if __name__ == "__main__":
    main()
