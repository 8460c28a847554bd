"""Simulated studies in which X is not linear in the exact columns with a constant variance."""

import numpy as np
import pandas as pd
from sklearn.utils import Bunch

from .designs import outcomes, unequal_spread


def _with_gaps(generator, x, exact, is_lost):
    """Only X has an effect. Its reading has an error variance of 0.3, and is lost in some rows."""
    w = x + np.sqrt(0.3) * generator.standard_normal(len(x))
    return Bunch(
        X=pd.DataFrame({"x": np.where(is_lost, np.nan, w), **exact}),
        y=outcomes(generator, 0.8 * x - 0.5),
        coef=np.append([-0.5, 0.8], np.zeros(len(exact))),
        params={"error_variance": {"x": 0.3}},
        fit_params={},
    )


def gaps_with_a_product(n, seed):
    """X's slope on z is −0.2 or 0.8 by group, and the groups lose 10% and 60% of readings."""
    generator = np.random.default_rng(seed)
    z = generator.standard_normal(n)
    g = generator.integers(0, 2, n)
    x = np.where(g, 0.8, -0.2) * z + 0.7 * generator.standard_normal(n)
    is_lost = generator.random(n) < np.where(g, 0.6, 0.1)
    return _with_gaps(generator, x, {"z": z, "g": g}, is_lost)


def gaps_with_a_square(n, seed):
    """X's mean is quadratic in z, and readings are lost more often where z is high."""
    generator = np.random.default_rng(seed)
    z = generator.standard_normal(n)
    x = 0.5 * z + 0.3 * (z**2 - 1) + 0.7 * generator.standard_normal(n)
    return _with_gaps(generator, x, {"z": z}, outcomes(generator, z - 1) == 1)


def spread_by_group(n, seed):
    """X is normal with an SD of 0.4 or 1.6 by group, which has no effect and no interaction."""
    return unequal_spread(n, seed, shape="normal")
