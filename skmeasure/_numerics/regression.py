"""Weighted least squares on a design of shape (terms, rows), which may be singular."""

import numpy as np

from . import batched
from .batched import Array


def _inverse_gram(design: Array, weights: Array, ridge: Array | float = 0.0) -> Array:
    return batched.pseudo_inverse(batched.gram(design, weights) + ridge, 1e-11)


class Projection:
    """The regression on one design, of any number of responses."""

    def __init__(self, design: Array, weights: Array) -> None:
        self.design = design
        self.weights = weights
        self.inverse = _inverse_gram(design, weights)

    def residuals(self, values: Array) -> Array:
        """``values`` has the shape (rows,) or (variables, rows)."""
        return values - (values * self.weights) @ self.design.T @ self.inverse @ self.design


def residualize(values: Array, design: Array, weights: Array) -> Array:
    return Projection(design, weights).residuals(values)


def hat_values(design: Array, weights: Array, ridge: Array | float = 0.0) -> Array:
    """Each row's leverage. ``ridge`` is a matrix that is added to the weighted Gram matrix."""
    return weights * batched.dot(design, _inverse_gram(design, weights, ridge) @ design)


def independent_terms(design: Array) -> Array:
    """A mask of the terms that are no linear combination of those before them."""
    return np.diag(batched.cholesky((design @ design.T)[None], 1e-8)[0]) > 0


def score_tests(
    residuals: Array, information: Array, design: Array, candidates: Array, weights: Array
) -> Array:
    """The z-score of each row of ``candidates`` as one more term, from the model's residuals.

    ``information`` is proportional to each residual's variance. The score's variance is the larger
    of the model-based one and the sandwich, so neither heavy tails nor a few rows inflate the test.
    """
    adjusted = residualize(candidates, design, weights * information)
    is_new = np.abs(adjusted).max(axis=1) >= 1e-6
    scores = adjusted @ (weights * residuals)
    squares = np.square(adjusted, out=adjusted)
    dispersion = weights @ residuals**2 / (weights @ information)
    model_based = dispersion * (squares @ (weights**2 * information))
    sandwich = squares @ (weights * residuals) ** 2
    return np.asarray(is_new * scores / np.sqrt(np.maximum(model_based, sandwich) + 1e-300))


def score_test(
    residuals: Array, information: Array, design: Array, candidate: Array, weights: Array
) -> float:
    return float(score_tests(residuals, information, design, candidate[None], weights)[0])
