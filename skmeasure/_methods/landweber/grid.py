"""The Landweber-Fridman operators A and A* as matrices on an even grid.

On axes where the working covariance is the identity and the error's is diagonal, both
operators factor into one small matrix an axis.
"""

import math
from functools import cache

import numpy as np
from numpy.polynomial import chebyshev

from ..._model.problem import Model
from ..._numerics.batched import Array

#: How many SDs of the error the grid reaches beyond the readings.
_MARGIN = 4.5


@cache
def series(theta: float, t: int) -> Array:
    """θ Σₖ (1 − θx)ᵏ for k ≤ t, on [0, 1], as Chebyshev coefficients.

    About √(30 θ t) of them reach rounding error, so a large t is cheap.
    """

    def function(u: Array) -> Array:
        x = (u + 1) / 2
        return -np.expm1((t + 1) * np.log1p(-theta * x)) / x

    return chebyshev.chebinterpolate(function, min(t, 8 + math.ceil(math.sqrt(30 * theta * t))))


class Grid:
    """For rows that share a working mean and an error covariance."""

    def __init__(self, mean: Array, covariance: Array, error: Array, readings: Array) -> None:
        root = np.linalg.cholesky(covariance)
        inverse_root = np.linalg.inv(root)
        variances, rotation = np.linalg.eigh(inverse_root @ error @ inverse_root.T)
        self.mean, self.variances = mean[:, None], np.maximum(variances, 1e-30)
        self.to_axes, self.from_axes = rotation.T @ inverse_root, root @ rotation
        self.posterior_sd = np.sqrt(self.variances / (1 + self.variances))
        self.fineness = 0.7 if len(mean) == 1 else 0.9
        position = self.to_axes @ (readings - self.mean)
        shrunk = position / (1 + self.variances[:, None])
        self.low = np.minimum(position, shrunk).min(axis=1) - _MARGIN * self.posterior_sd
        self.high = np.maximum(position, shrunk).max(axis=1) + _MARGIN * self.posterior_sd
        #: Known before anything is built, so that a giant grid can be refused.
        self.lengths = (self.high - self.low) / (self.fineness * self.posterior_sd) + 2

    def build(self) -> None:
        self.axes, self.emissions, self.posteriors = [], [], []
        for low, high, variance, sd in zip(
            self.low, self.high, self.variances, self.posterior_sd, strict=True
        ):
            x, error_sd = _even(low, high, self.fineness * sd), math.sqrt(variance)
            w = _even(low - _MARGIN * error_sd, high + _MARGIN * error_sd, self.fineness * error_sd)
            log_emission = -0.5 * (w - x[:, None]) ** 2 / variance
            log_emission -= np.log(np.exp(log_emission).sum(axis=1, keepdims=True))
            self.axes.append(x)
            self.emissions.append(np.exp(log_emission))
            self.posteriors.append(_normalised(log_emission.T - 0.5 * x**2))
        points = np.array(np.meshgrid(*self.axes, indexing="ij"))
        self.shape = points.shape[1:]
        self.points = self.mean + self.from_axes @ points.reshape(len(points), -1)

    def tables(self, model: Model, coefs: Array, theta: float, t: int) -> Array:
        """P(y | x) × (1, S*(y, x) − α(x)), for each row of monomial coefficients.

        The shape is (coefs, outcomes, 1 + monomials, points).
        """
        monomials = model.basis.expected(self.points)
        signs = np.array([-1.0, 1.0])[:, None, None]
        margins = signs * (coefs @ monomials)[:, None, None]
        chance = np.maximum(model.link.cdf(margins), 1e-150)
        full_scores = signs * model.link.log_cdf_slope(margins) * monomials
        evidence = self._along(self.posteriors, chance)

        def forth_and_back(function: Array) -> Array:
            """A*A."""
            given_reading = self._along(self.posteriors, chance * function) / evidence
            given_truth = chance * self._along(self.emissions, given_reading)
            return given_truth.sum(axis=1, keepdims=True)

        coefficients = series(theta, t)
        current = previous = forth_and_back(full_scores)
        alpha = coefficients[0] * current
        for degree, coefficient in enumerate(coefficients[1:], 1):
            moved = 2 * forth_and_back(current) - current
            current, previous = (moved if degree == 1 else 2 * moved - previous), current
            alpha += coefficient * current
        return np.concatenate([chance, chance * (full_scores - alpha)], axis=2)

    def kernels(self, readings: Array) -> list[Array]:
        """For each axis, the working model's weights on its points given each reading."""
        centres = self.to_axes @ (readings - self.mean) / (1 + self.variances[:, None])
        return [
            np.exp(-0.5 * ((x - centre[:, None]) / sd) ** 2)
            for x, centre, sd in zip(self.axes, centres, self.posterior_sd, strict=True)
        ]

    def expectation(self, table: Array, kernels: list[Array]) -> Array:
        """Aᵢ: each row's mean of one outcome's table, given its reading."""
        sums = table.reshape(-1, self.shape[-1]) @ kernels[-1].T
        for kernel in reversed(kernels[:-1]):
            sums = np.einsum("agn,ng->an", sums.reshape(-1, *kernel.shape[::-1]), kernel)
        return sums[1:] / sums[0]

    @staticmethod
    def _along(matrices: list[Array], values: Array) -> Array:
        """Apply one matrix along each axis of the flattened last dimension."""
        leading = values.shape[:-1]
        values = values.reshape(-1, matrices[-1].shape[1]) @ matrices[-1].T
        done = len(matrices[-1])
        for matrix in reversed(matrices[:-1]):
            values = matrix @ values.reshape(-1, matrix.shape[1], done)
            done *= len(matrix)
        return values.reshape(*leading, done)


def _even(low: float, high: float, spacing: float) -> Array:
    return spacing * np.arange(math.floor(low / spacing), math.ceil(high / spacing) + 1)


def _normalised(logs: Array) -> Array:
    weights = np.exp(logs - logs.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)
