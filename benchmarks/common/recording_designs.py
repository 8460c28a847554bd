"""Studies whose reading is censored, or has a multiplicative error and true zeros."""

import numpy as np
import pandas as pd
from scipy import special, stats
from sklearn.utils import Bunch

import skmeasure as sm

from .designs import draw

#: The error's share of a reading's variance is a quarter.
ERROR_SD = 3**-0.5
#: Under a multiplicative error, the logarithms are this multiple of the additive design.
LOG_SD = 0.6
STATEMENTS = (
    "variance",
    "reliability",
    "distribution",
    "per row",
    "replicates",
    "validation",
    "reference",
)
SPLINE = sm.Spline([0.3, 1, 2.5])


def _columns(generator, latent, statement, unit):
    """The measuring columns and the stated error. A quarter of the rows are measured again."""
    n = len(latent)
    sd = unit * ERROR_SD
    again = np.where(generator.random(n) < 0.25, 0, np.nan)
    first, second, third = generator.normal(latent, sd, (3, n))
    if statement == "distribution":
        error = stats.laplace(scale=sd / 2**0.5)
        return {"x": latent + error.rvs(n, random_state=generator)}, error
    if statement == "per row":
        variances = sd**2 * generator.uniform(0.3, 1.7, n)
        return {"x": generator.normal(latent, variances**0.5), "v": variances}, sm.PerRow("v")
    if statement == "replicates":
        return {"x": first, "x2": second + again}, sm.Replicates(["x", "x2"])
    if statement == "validation":
        return {"x": 0.3 + 0.8 * first, "true": latent + again}, sm.Validation("true")
    if statement == "reference":
        columns = {"x": 0.3 + 0.8 * first, "r1": second + again, "r2": third + again}
        return columns, sm.Reference(["r1", "r2"])
    return {"x": first}, sm.Reliability(0.75) if statement == "reliability" else sd**2


def _study(generator, X, error, x, z, outcome, curve):
    """Add an outcome. A curve of x is its "square" or a "spline"."""
    slope = 0.3 if outcome == "count" else 1.0
    params = {"error_variance": {"x": error}}
    terms, coef = [x, z], [slope, 0.5]
    if curve == "square":
        params["quadratic"] = ["x"]
        terms, coef = [x, z, x**2], [slope, 0.5, -0.2 * slope]
    elif curve == "spline":
        params["curves"] = {"x": SPLINE}
        terms, coef = [*SPLINE(x).T, z], [slope, -0.8 * slope, 0.5]
    eta = -0.5 + np.array(coef) @ terms
    if outcome == "binary":
        y = generator.random(len(x)) < special.expit(eta)
    elif outcome == "count":
        y = generator.poisson(np.exp(eta))
        params["family"] = "poisson"
    else:
        y = generator.normal(eta)
    coef = np.array([-0.5, *coef])
    return Bunch(X=X.assign(z=z), y=y, x=x, eta=eta, coef=coef, params=params, fit_params={})


def censored(
    n,
    seed,
    share=0.4,
    shape="normal",
    outcome="binary",
    statement="variance",
    curve=None,
    stand_in=None,
):
    """That share of the readings is under a limit. With a ``stand_in``, no limit is stated.

    The stand-in is then that far under the limit, and is otherwise the code −9.
    """
    generator = np.random.default_rng(seed)
    z = generator.standard_normal(n)
    x = 0.4 * z + 0.84**0.5 * draw(generator, shape, n)
    columns, error = _columns(generator, x, statement, 1.0)
    X = pd.DataFrame(columns)
    limit = round(float(np.quantile(X.x, share)), 2)
    for name in {"x", "x2"}.intersection(X):
        X[name] = X[name].mask(X[name] <= limit, -9 if stand_in is None else limit - stand_in)
    if stand_in is None:
        error = sm.Censored(error, below=limit)
    return Bunch(**_study(generator, X, error, x, z, outcome, curve), limit=limit)


def multiplicative(n, seed, shape="normal", outcome="binary", statement="variance", curve=None):
    """30% of the true values are zero. The others are lognormal or, if skewed, gamma.

    Which are zero depends on z. A Reliability is that of the logarithms of the others.
    """
    generator = np.random.default_rng(seed)
    z = generator.standard_normal(n)
    residuals = generator.standard_normal(n)
    if shape == "skewed":
        residuals = np.log(generator.gamma(2, size=n)) - special.digamma(2)
        residuals /= special.polygamma(1, 2) ** 0.5
    logs = LOG_SD * (0.4 * z + 0.84**0.5 * residuals)
    is_positive = generator.random(n) < special.expit(0.9 + 0.5 * z)
    columns, error = _columns(generator, logs, statement, LOG_SD)
    X = pd.DataFrame(
        {name: c if name == "v" else np.exp(c) * is_positive for name, c in columns.items()}
    )
    x = np.exp(logs) * is_positive
    return _study(generator, X, sm.Multiplicative(error), x, z, outcome, curve)
