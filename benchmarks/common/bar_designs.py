"""Studies with error bars on both axes, and studies of a risk ratio."""

import numpy as np
import pandas as pd
from sklearn.utils import Bunch

import skmeasure as sm


def both_axes(n, seed, correlation=0.6, scatter=0.3, bars="similar", square=0.0):
    """The line 1 + 0.5 x, with x of mean 2 and SD 1, and an intrinsic scatter with this SD."""
    generator = np.random.default_rng(seed)
    x = generator.normal(2, 1, n)
    true = 1 + 0.5 * x + square * x**2 + generator.normal(0, scatter, n)
    sd_x, sd_y = generator.uniform(0.2, 0.8, (2, n))
    if bars == "very unequal":
        sd_x, sd_y = np.exp(generator.uniform(np.log(0.05), np.log([[1], [3]]), (2, n)))
    elif bars == "of the true x":
        sd_x, sd_y = np.array([sd_x, sd_y]) * np.exp(0.4 * (x - 2))
    elif bars == "of the true y":
        sd_y = 0.3 * np.exp(0.8 * (true - 2))
    u, independent = generator.normal(size=(2, n))
    y = true + sd_y * (correlation * u + (1 - correlation**2) ** 0.5 * independent)
    if bars == "of the observed y":
        # As for counts, the variance is linear in y, so that the reading gives an unbiased one.
        y = true + np.sqrt(0.1 * np.maximum(true, 0.01)) * independent
        sd_y = np.sqrt(0.1 * np.maximum(y, 0.01))
    X = pd.DataFrame(
        {"x": x + sd_x * u, "vx": sd_x**2, "vy": sd_y**2, "cxy": correlation * sd_x * sd_y}
    )
    params = {
        "error_variance": {"x": sm.PerRow("vx")},
        "outcome_error": sm.PerRow("vy", covariance={"x": "cxy"}),
        "quadratic": ["x"] if square else False,
    }
    if not correlation:
        X = X.drop(columns="cxy")
        params["outcome_error"] = sm.PerRow("vy")
    return Bunch(
        X=X,
        y=y,
        coef=np.array([1, 0.5, square] if square else [1, 0.5]),
        params=params,
        fit_params={},
    )


def common_risk(n, seed):
    """A binary y with a mean risk of 42%, which is log-linear in a uniform x and in a binary z."""
    generator = np.random.default_rng(seed)
    x = generator.uniform(-(3**0.5), 3**0.5, n)
    z = generator.integers(2, size=n)
    y = generator.random(n) < np.exp(-1.1 + 0.4 * x + 0.3 * z)
    X = pd.DataFrame({"x": generator.normal(x, 0.3**0.5), "z": z})
    params = {"error_variance": {"x": 0.3}, "family": "poisson"}
    return Bunch(X=X, y=y, coef=np.array([-1.1, 0.4, 0.3]), params=params, fit_params={})
