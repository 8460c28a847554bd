"""Weighted least squares on a design of shape (terms, rows), which may be singular."""

import numpy as np

from . import batched
from .batched import Array


def _inverse_gram(design: Array, weights: Array, ridge: Array | float = 0.0) -> Array:
    return batched.pseudo_inverse(batched.gram(design, weights) + ridge, 1e-11)


def residualize(values: Array, design: Array, weights: Array) -> Array:
    """The residuals of values, of shape (rows,) or (variables, rows), from their regression."""
    return values - (values * weights) @ design.T @ _inverse_gram(design, weights) @ design


def hat_values(design: Array, weights: Array, ridge: Array | float = 0.0) -> Array:
    """Each row's leverage. ``ridge`` is a matrix that is added to the weighted Gram matrix."""
    return weights * batched.dot(design, _inverse_gram(design, weights, ridge) @ design)


def independent_terms(design: Array) -> Array:
    """A mask of the terms that are no linear combination of those before them."""
    return np.diag(batched.cholesky((design @ design.T)[None], 1e-8)[0]) > 0


def score_test(
    residuals: Array, information: Array, design: Array, candidate: Array, weights: Array
) -> float:
    """The z-score of one more term, from the residuals of the model without it.

    ``information`` is proportional to each residual's variance. The score's variance is the larger
    of the model-based one and the sandwich, so neither heavy tails nor a few rows inflate the test.
    """
    adjusted = residualize(candidate, design, weights * information)
    if np.abs(adjusted).max() < 1e-6:
        return 0.0
    multipliers = weights * adjusted
    dispersion = weights @ residuals**2 / (weights @ information)
    model_based = dispersion * (multipliers**2 @ information)
    sandwich = np.sum((multipliers * residuals) ** 2)
    return float(multipliers @ residuals / np.sqrt(max(model_based, sandwich) + 1e-300))
