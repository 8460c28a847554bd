"""Sub-studies that show a departure from the simple error model, which could pass for an effect."""

import numpy as np
import pandas as pd
from sklearn.utils import Bunch

from skmeasure import Reference, Replicates, Validation

from .designs import outcomes

#: Each departure, with the terms beyond x and z that it could create. All those are truly zero.
DEPARTURES = {
    "variance by z": {"interactions": [("x", "z")]},
    "variance by z, which chose the rows": {},
    "drift in one arm": {},
    "drift in the cases": {},
    "unequal replicates": {},
    "slope by group": {"interactions": [("x", "z")]},
    "bias by a square": {"quadratic": ["z"]},
    "curved reading": {"quadratic": ["x"]},
    "skewed reading, references": {"quadratic": ["x"]},
    "mild recall bias": {},
    "mild recall bias, a category": {},
    "cases validated more": {},
}
#: The simple model is true in these.
CONTROLS = ("simple replicates", "simple validation", "simple category")


def departure(kind, n, seed, size=500, family="logit", **statement):
    """A normal X with a slope of 0.8 beside a z with no effect, and a sub-study of about size rows.

    ``statement`` holds further arguments for the error's statement.
    """
    generator = np.random.default_rng(seed)
    is_group = kind in ("drift in one arm", "slope by group")
    z = generator.integers(0, 2, n) if is_group else generator.standard_normal(n)
    x = generator.standard_normal(n)
    if kind.endswith("category"):
        x = 1.0 * (x > 0.5)
    eta = 0.8 * x - 0.5
    if family == "gaussian":
        y = eta + generator.standard_normal(n)
    else:
        y = outcomes(generator, eta, family)
    odds = np.ones(n)
    if kind == "variance by z, which chose the rows":
        odds = np.where(z > 0, 5, 1)
    elif kind == "cases validated more":
        odds = np.where(y > y.mean(), 4, 1)
    chosen = generator.random(n) < size * odds / odds.sum()

    def noise(sd=0.55):
        return sd * generator.standard_normal(n)

    def some(values):
        return np.where(chosen, values, np.nan)

    if kind.startswith("variance by z"):
        first, second = (x + np.exp(0.3 * z) * noise() for _ in range(2))
    elif kind.startswith("drift"):
        first, second = x + noise(), x + noise() - 0.4 * (z if is_group else y)
    elif kind == "unequal replicates":
        first, second = x + noise(0.6**0.5), x + noise(0.3**0.5)
    elif kind == "simple replicates":
        first, second = x + noise(), x + noise()
    else:
        first, second = _reading(kind, generator, x, z, y, noise()), None

    if second is not None:
        X, error = {"x": first, "again": some(second)}, Replicates(["x", "again"], **statement)
    elif kind == "skewed reading, references":
        X = {"x": first, "a": some(x + noise(0.5)), "b": some(x + noise(0.5))}
        error = Reference(["a", "b"], **statement)
    else:
        X, error = {"x": first, "true": some(x)}, Validation("true", **statement)
    terms = DEPARTURES.get(kind, {})
    return Bunch(
        X=pd.DataFrame(X).assign(z=z),
        y=y,
        coef=np.array([-0.5, 0.8, 0, *np.zeros(len(terms))]),
        params={"error_variance": {"x": error}, **terms}
        | {"family" if family == "gaussian" else "link": family},
        fit_params={},
    )


def _reading(kind, generator, x, z, y, noise):
    if kind == "slope by group":
        return np.where(z, 0.7, 1) * x + noise
    if kind == "bias by a square":
        return x + 0.15 * z**2 + noise
    if kind == "curved reading":
        return x - 0.12 * x**2 + 0.7 * noise
    if kind == "skewed reading, references":
        return x + 0.8 * (generator.exponential(size=len(x)) - 1)
    if kind == "mild recall bias":
        return x + 0.15 * y + noise
    if kind.endswith("category"):
        sensitivity = 0.8 if kind in CONTROLS else np.where(y > y.mean(), 0.85, 0.75)
        return 1.0 * (generator.random(len(x)) < np.where(x, sensitivity, 0.1))
    return x + noise
