"""Simulated continuous outcomes and counts. The tests use them too."""

import numpy as np
import pandas as pd
from sklearn.utils import Bunch

from .designs import COEF, draw

#: Each outcome's family. The last three break its distribution, and keep its mean.
OUTCOMES = {
    "normal": "gaussian",
    "Poisson": "poisson",
    "overdispersed": "poisson",
    "skewed residuals": "gaussian",
    "unequal residuals": "gaussian",
}


def outcomes(generator, kind, eta):
    if OUTCOMES[kind] == "poisson":
        frailty = generator.gamma(2, 0.5, len(eta)) if kind == "overdispersed" else 1
        return generator.poisson(np.exp(eta) * frailty)
    noise = draw(generator, "skewed" if kind == "skewed residuals" else "normal", len(eta))
    return eta + noise * (np.exp(0.5 * np.clip(eta, -2, 2)) if kind == "unequal residuals" else 1)


def curved(kind, shape, n, seed, confounder=False, squared=True):
    """η = 0.5 + x − 0.3 x², with an error variance of 0.3."""
    generator = np.random.default_rng(seed)
    x, z = draw(generator, shape, n), generator.standard_normal(n) * confounder
    x += 0.3 * z
    y = outcomes(
        generator, kind, 0.5 + x * (1 if squared else 0.5) - 0.3 * x**2 * squared + 0.4 * z
    )
    X = pd.DataFrame({"x": generator.normal(x, 0.3**0.5)})
    X = X.assign(z=z) if confounder else X
    coef = np.array([0.5, COEF[1] if squared else 0.5, *[0.4] * confounder, *[COEF[2]] * squared])
    params = {"error_variance": {"x": 0.3}, "quadratic": ["x"] * squared, "family": OUTCOMES[kind]}
    return Bunch(X=X, y=y, exact=x, coef=coef, params=params, fit_params={})
