"""Studies whose data say little about the true values.

In each, ``watched`` holds the positions in ``coef`` of the coefficients that are reported.
"""

import numpy as np
from sklearn.utils import Bunch

import skmeasure as sm

from .designs import outcomes

KNOTS = [-1.2, 0.0, 1.2]


def _outcome(generator, eta, family):
    if family == "gaussian":
        return generator.normal(eta)
    if family == "poisson":
        return generator.poisson(np.exp(eta))
    if family == "probit":
        return generator.normal(eta) > 0
    if family == "cox":  # About half the times are censored.
        times, ends = generator.exponential(np.exp(-eta)), generator.exponential(size=len(eta))
        return np.column_stack([np.minimum(times, ends), times < ends])
    return outcomes(generator, eta)


def _study(generator, X, eta, family, coef, watched, **params):
    if family == "poisson":
        params["family"] = family
    if family == "probit":
        params["link"] = family
    has_intercept = family != "cox"
    return Bunch(
        X=X,
        y=_outcome(generator, eta, family),
        coef=np.append([0] if has_intercept else [], coef),
        watched=np.add(watched, int(has_intercept)),
        params=params,
        fit_params={},
    )


def columns(n, variance, slopes, seed, family="logit"):
    """Independent standard normal columns, all noisy. Those with the first slope are watched."""
    generator = np.random.default_rng(seed)
    slopes = np.asarray(slopes, float)
    x = generator.standard_normal((n, len(slopes)))
    X = generator.normal(x, np.sqrt(variance))
    watched = np.flatnonzero(slopes == slopes[0])
    return _study(generator, X, x @ slopes, family, slopes, watched, error_variance=variance)


def confounded(n, variance, seed, family="logit"):
    """A slope of 1, beside an exact column at a correlation of 0.7 whose slope is 0.5."""
    generator = np.random.default_rng(seed)
    z = generator.standard_normal(n)
    x = generator.normal(0.7 * z, np.sqrt(0.51))
    X = np.column_stack([generator.normal(x, np.sqrt(variance)), z])
    return _study(generator, X, x + z / 2, family, [1, 0.5], [0], error_variance=[variance, 0])


def square(n, variance, seed, family="logit"):
    """η = x − 0.3 x², of which the square is watched."""
    generator = np.random.default_rng(seed)
    x = generator.standard_normal(n)
    X = generator.normal(x, np.sqrt(variance))[:, None]
    eta = x - 0.3 * x**2
    return _study(
        generator, X, eta, family, [1, -0.3], [1], error_variance=variance, quadratic=True
    )


def spline(n, variance, seed, family="logit"):
    """A natural cubic spline on three knots, of which the bend is watched."""
    generator = np.random.default_rng(seed)
    x = generator.standard_normal(n)
    X = generator.normal(x, np.sqrt(variance))[:, None]
    cubes = np.maximum(x[:, None] - KNOTS, 0) ** 3
    eta = 1.2 * x - 0.6 * cubes @ [1, -2, 1] / np.ptp(KNOTS) ** 2
    curves = {0: sm.Spline(KNOTS)}
    return _study(
        generator, X, eta, family, [1.2, -0.6], [1], error_variance=variance, curves=curves
    )
