"""The designs' whole populations, by quadrature: a fit's true bias, and the efficiency bound."""

from itertools import product

import numpy as np
from scipy import special, stats

from skmeasure._error_model.measurement import Measurements
from skmeasure._input.table import read_table
from skmeasure._model.outcome import Outcome

from ..common.designs import LOGNORMAL_SD, curve_terms

_CDFS = {
    "normal": stats.norm.cdf,
    "skewed": stats.chi2(3, -3 / 6**0.5, 1 / 6**0.5).cdf,
    "heavy": stats.t(5, 0, 0.6**0.5).cdf,
    "uniform": stats.uniform(-(3**0.5), 2 * 3**0.5).cdf,
    "bimodal": lambda x: sum(stats.norm.cdf(x, mean, 0.19**0.5) for mean in (-0.9, 0.9)) / 2,
    "lognormal": stats.lognorm(0.6, -np.exp(0.18) / LOGNORMAL_SD, 1 / LOGNORMAL_SD).cdf,
}


def cells(shape, step, mean=0.0, sd=1.0):
    """Centres and probabilities. The designs' cuts lie on the cells' edges."""
    edges = step * np.arange(round(-9 / step), round(12 / step))
    mass = np.diff(_CDFS[shape]((edges - mean) / sd))
    return (edges[1:] - step / 2)[mass > 1e-10], mass[mass > 1e-10]


def population(curve, shape, confounder, variance):
    """The columns, the outcome and the probability of each point of a fine grid."""
    w, parts = np.arange(-11, 14, 0.04), []
    zs = [{"z": z} for z in np.arange(-4, 4.1, 0.2)] if confounder else [{}]
    sexes = [{"sex": 0}, {"sex": 1}] if curve == "square by sex" else [{}]
    for exact in (z | sex for z, sex in product(zs, sexes)):
        z = exact.get("z", 0)
        x, mass = cells(shape, 0.01, 0.5 * z, 0.75**0.5 if confounder else 1)
        terms, coef, _ = curve_terms(curve, x, {k: np.full(len(x), v) for k, v in exact.items()})
        error = np.exp(-0.5 * (w[:, None] - x) ** 2 / variance)
        for y in (0, 1):
            weights = (
                error @ (mass * special.expit((2 * y - 1) * terms @ coef)) * np.exp(-z * z / 2)
            )
            parts.append(np.broadcast_arrays(w, *exact.values(), y, weights))
    *columns, y, weights = np.hstack(parts)
    kept = weights > 1e-11 * weights.sum()
    return np.array(columns)[:, kept], y[kept] > 0, weights[kept] / weights[kept].sum()


def true_bias(model, study, curve, shape, confounder):
    """The root of a fit's own equation, with its t and working density, less the truth."""
    table, variance = read_table(study.X), study.params["error_variance"]["x"]
    own, _ = model._study(table, model._spec(table), study.y)
    columns, y, weights = population(curve, shape, confounder, variance)
    measured = Measurements(columns, np.full((1, 1, 1), variance), np.zeros(1))
    whole = own.builder.problem(measured, Outcome(y), weights)
    to_user = own.builder.terms.to_user_units
    routes = model._method().routes(own.problem, start=None, control=None)
    equation = routes.iteration_selector().equation(model.t_, whole)
    value, jacobian, _ = equation.linearise(np.linalg.solve(to_user, study.coef))
    return -to_user @ np.linalg.solve(jacobian, value)


def bound(shape, variance):
    """The least covariance that one row of the square's design allows, for any distribution of X.

    The efficient score is the ordinary one, less its projection on the scores of that distribution.
    """
    x, mass = cells(shape, 0.05)
    terms, coef, _ = curve_terms("square", x, {})
    error = 0.05 * stats.norm.pdf(np.arange(-15, 18, 0.05)[:, None], x, variance**0.5)
    probabilities = [special.expit(sign * terms @ coef) for sign in (-1, 1)]
    joint = np.vstack([error * probability * mass for probability in probabilities])
    score = np.vstack(
        [error * mass * sign * np.prod(probabilities, axis=0) @ terms for sign in (-1, 1)]
    )
    root = np.sqrt(joint.sum(axis=1, keepdims=True)) + 1e-150
    nuisance, score = joint / root / np.sqrt(mass), score / root
    efficient = score - nuisance @ np.linalg.lstsq(nuisance, score, rcond=1e-6)[0]
    return np.linalg.inv(efficient.T @ efficient)
