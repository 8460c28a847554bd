"""The Landweber-Fridman iteration on a grid, from p(y | x), p(w | x) and a working density.

Arrays have the shape (functions, outcomes, *grid), or the last part of that.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from numpy.polynomial import chebyshev

from ..._numerics.batched import Array

#: The operations that take as long as NumPy's calls in one term of the series.
_OVERHEAD = 4e5


@cache
def _series(theta: float, t: int) -> Array:
    """θ Σₖ (1 − θx)ᵏ for k ≤ t, on [0, 1], as Chebyshev coefficients."""

    def function(u: Array) -> Array:
        x = (u + 1) / 2
        return -np.expm1((t + 1) * np.log1p(-theta * x)) / x

    return chebyshev.chebinterpolate(function, _degree(theta, t))


def _degree(theta: float, t: int) -> int:
    """It leaves an error of about 1e-7."""
    return min(t, 5 + math.ceil(math.sqrt(16 * theta * t)))


def operations(
    shape: Sequence[int], noisy: Sequence[bool], functions: int, theta: float, t: int
) -> tuple[float, float]:
    """By a series in A*A, and by squaring its matrix if it can be formed. Outcomes come first."""
    outcomes, *shape = shape
    points = math.prod(shape)
    # The 30 stands for the work between the products.
    along = 30 + sum(length for length, has_error in zip(shape, noisy, strict=True) if has_error)
    series = 4.0 * outcomes * functions * points * along * (1 + _degree(theta, t))
    squaring = 2.0 * points * shape[-1] ** 2 * (outcomes + math.log2(t + 1))
    return series, math.inf if any(noisy[:-1]) else squaring


@dataclass(frozen=True)
class Operators:
    """A averages over X given (y, w), and A* over (y, w) given X. Both share the grid."""

    #: p(y | x).
    probabilities: Array
    #: For each axis, p(w | x) with a row for each x. None stands for no error.
    errors: Sequence[Array | None]
    #: The working model's mass at each point.
    density: Array

    @cached_property
    def _joint(self) -> Array:
        return self.probabilities * self.density

    @cached_property
    def _evidence(self) -> Array:
        return self._along(self._joint, forward=False)

    def _along(self, values: Array, forward: bool) -> Array:
        shape = values.shape
        for axis, error in enumerate(self.errors, -len(self.errors)):
            if error is None:
                continue
            matrix = error if forward else error.T
            if axis == -1:
                values = values.reshape(-1, shape[-1]) @ matrix.T
            else:
                values = matrix @ values.reshape(-1, shape[axis], math.prod(shape[axis + 1 :]))
        return values.reshape(shape)

    def given_data(self, values: Array) -> Array:
        """A."""
        return self._along(self._joint * values, forward=False) / self._evidence

    def given_truth(self, values: Array) -> Array:
        """The mean over w given x, for each outcome. A* is its mean over the outcomes."""
        return self._along(values, forward=True)

    def _round_trip(self, values: Array) -> Array:
        """A*A, which keeps an axis of length one for the outcomes."""
        return (self.probabilities * self.given_truth(self.given_data(values))).sum(
            1, keepdims=True
        )

    def scores(self, full_scores: Array, theta: float, ts: Sequence[int]) -> list[Array]:
        """M = A (I − θ A*A)^(t + 1) S* at each t, which must rise."""
        noisy = [error is not None for error in self.errors]
        series, squaring = operations(
            self.probabilities.shape, noisy, len(full_scores), theta, ts[-1]
        )
        series += _OVERHEAD * _degree(theta, ts[-1])
        iterate = self._by_series if series < squaring else self._by_squaring
        alphas = iterate(self._round_trip(full_scores), theta, ts)
        return [self.given_data(full_scores - alpha) for alpha in alphas]

    def _by_series(self, first: Array, theta: float, ts: Sequence[int]) -> list[Array]:
        """α = θ Σₖ (I − θ A*A)ᵏ first, for k ≤ t."""
        series = [_series(theta, t) for t in ts]
        current, previous, alphas = first, first, [each[0] * first for each in series]
        for degree in range(1, len(series[-1])):
            moved = 2 * self._round_trip(current) - current
            current, previous = (moved if degree == 1 else 2 * moved - previous), current
            for alpha, each in zip(alphas, series, strict=True):
                if degree < len(each):
                    alpha += each[degree] * current
        return alphas

    def _by_squaring(self, first: Array, theta: float, ts: Sequence[int]) -> list[Array]:
        """The same, where only the last axis has an error: A*A is then a stack of matrices."""
        error = self.errors[-1]
        assert error is not None
        forth = error * (1 / self._evidence)[..., None, :]
        trip = (forth.reshape(-1, len(error)) @ error.T).reshape(forth.shape)
        power = np.einsum(
            "y...a,y...ab,y...b->...ab", -theta * self.probabilities, trip, self._joint
        )
        # The tiny term keeps the powers' corners from becoming subnormal, which is slow.
        power += np.eye(len(error)) + 1e-60
        total = theta * np.moveaxis(first[:, 0], 0, -1)
        alphas: list[Array | None] = [None] * len(ts)
        for bit in range((ts[-1] + 1).bit_length()):
            if bit:
                total = total + power @ total
                # The last square is of no use where every t + 1 is a power of two.
                if any((t + 1) >> bit > ((t + 1).bit_count() == 1) for t in ts):
                    power = power @ power
            for j, (t, alpha) in enumerate(zip(ts, alphas, strict=True)):
                if (t + 1) >> bit & 1:
                    alphas[j] = total if alpha is None else total + power @ alpha
        return [np.moveaxis(np.asarray(alpha), -1, 0)[:, None] for alpha in alphas]
