"""Apply the Landweber-Fridman iteration on a grid, from p(y | x), p(w | x) and a working density.

    M = A (S* − α),    α = θ Σₖ (I − θ A*A)ᵏ A*A S*,    k = 0, …, t.

The sum is a polynomial in A*A, whose eigenvalues lie in [0, 1]. So a short Chebyshev series, or
repeated squaring, takes all t steps. Arrays have the shape (functions, outcomes, *axes), or the
last part of that.

A table's nodes are close enough to interpolate M. A sum of smooth terms needs fewer, so the sums
over x, w and a continuous y may skip nodes. In x, that amounts to a working model with fewer points
of support.

Where readings are censored, a row counts with the weight q(w) of a taper. That is as if each were
kept with the probability q(w), which depends on y only through X. So A is as before, and A*
averages over the readings that are kept.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from ..._numerics.batched import Array

#: Handling one value outside a matrix product takes as long as this many operations within one.
OPERATIONS_PER_VALUE = 30
#: NumPy's calls in one term of the series take as long as this many operations.
_OPERATIONS_PER_TERM = 4e5
#: Reading a matrix from memory takes as long as multiplying it by this many vectors.
_READING_COST = 6
#: A*A is summed over this many outcomes at a time. It leaves out the true values that give them a
#: negligible probability, unless more than a share of the nodes would remain.
_BAND_OUTCOMES = 16
_NEGLIGIBLE = 1e-14
_MAX_BAND_SHARE = 0.7
#: The series stops at coefficients under this.
_SERIES_TOL = 3e-6
#: A sum over x may skip nodes if that changes a score by less than this fraction of its SD.
_SKIPPING_TOL = 2e-4


@cache
def _series(theta: float, t: int) -> Array:
    """Return the Chebyshev coefficients on [0, 1] of θ Σₖ (1 − θx)ᵏ, for k ≤ t."""

    def polynomial(u: Array) -> Array:
        x = (u + 1) / 2
        return -np.expm1((t + 1) * np.log1p(-theta * x)) / x

    series: Array = chebyshev.chebinterpolate(polynomial, _degree(theta, t))
    return chebyshev.chebtrim(series, _SERIES_TOL)


def _degree(theta: float, t: int) -> int:
    """Return the degree at which the series has an error of about 1e-7."""
    return min(t, 5 + math.ceil(math.sqrt(16 * theta * t)))


def operation_counts(
    shape: Sequence[int], is_noisy: Sequence[bool], n_functions: int, theta: float, t: int
) -> tuple[float, float]:
    """Return the cost of the series and that of squaring, for the shape (outcomes, *axes)."""
    n_outcomes, *lengths = shape
    n_nodes = math.prod(lengths)
    per_value = OPERATIONS_PER_VALUE + sum(compress(lengths, is_noisy))
    series = 4.0 * n_outcomes * n_functions * n_nodes * per_value * (1 + _degree(theta, t))
    if any(is_noisy[:-1]):
        return series, math.inf
    return series, 2.0 * n_nodes * lengths[-1] ** 2 * (n_outcomes + math.log2(t + 1))


class Strides(NamedTuple):
    """The distances between the nodes that the sums use: over x and w on each axis, and over y."""

    x: tuple[int, ...]
    w: tuple[int, ...]
    y: int = 1


@dataclass(frozen=True)
class Operators:
    """A averages over X given (y, w), and A* over (y, w) given X. Both w and X are on the grid."""

    #: p(y | x).
    probabilities: Array
    #: For each axis, p(w | x) with a row for each x. None stands for no error.
    kernels: Sequence[Array | None]
    #: The working model's mass at each node.
    density: Array
    #: q(w) at each node, if readings are censored.
    taper: Array | None = None

    @cached_property
    def _joint(self) -> Array:
        """p(y, x)."""
        return self.probabilities * self.density

    @cached_property
    def _marginal(self) -> Array:
        """p(y, w)."""
        return self._convolve(self._joint, over_x=True)

    def _convolve(self, values: Array, over_x: bool) -> Array:
        """Multiply by p(w | x), and sum over x or else over w."""
        shape = list(values.shape)
        by_axis = list(enumerate(self.kernels, -len(self.kernels)))
        # The index's axis skips the fewest nodes, so it is taken while the array is smallest.
        for axis, kernel in reversed(by_axis) if over_x else by_axis:
            if kernel is None:
                continue
            matrix = kernel.T if over_x else kernel
            if axis == -1:
                values = values.reshape(-1, shape[-1]) @ matrix.T
            else:
                values = matrix @ values.reshape(-1, shape[axis], math.prod(shape[axis + 1 :]))
            shape[axis] = len(matrix)
        return values.reshape(shape)

    def _on_fewer_x(self, strides: Sequence[int]) -> "Operators":
        if max(strides) == 1:
            return self
        kernels = [
            None if kernel is None else _thinned(kernel, [stride, 1])
            for kernel, stride in zip(self.kernels, strides, strict=True)
        ]
        density = _thinned(self.density, strides, is_mass=True)
        return Operators(_thinned(self.probabilities, strides), kernels, density, self.taper)

    def _on_fewer_w(self, strides: Sequence[int]) -> "Operators":
        if max(strides) == 1:
            return self
        kernels = list(self.kernels)
        for j, stride in enumerate(strides):
            if stride > 1:
                kernel = _thinned(np.asarray(kernels[j]), [stride], is_mass=True)
                kernels[j] = kernel / kernel.sum(axis=1, keepdims=True)
        taper = None if self.taper is None else _thinned(self.taper, strides)
        return Operators(self.probabilities, kernels, self.density, taper)

    def _on_fewer_y(self, stride: int) -> "Operators":
        if stride == 1:
            return self
        probabilities = self.probabilities[::stride]
        return replace(self, probabilities=probabilities / probabilities.sum(axis=0))

    def resolving(self, score: Array, strides: Strides) -> Strides:
        """Shorten the strides in x until A gives nearly the same mean of this score."""
        x = list(strides.x)
        if max(x) == 1:
            return strides
        every_x = self._on_fewer_w(strides.w)
        mean = every_x._posterior_mean(score)
        tolerance = _SKIPPING_TOL**2 * np.vdot(every_x._marginal, mean**2)
        while max(x) > 1:
            error = every_x._on_fewer_x(x)._posterior_mean(_thinned(score, x)) - mean
            if np.vdot(every_x._marginal, error**2) < tolerance:
                break
            x[x.index(max(x))] -= 1
        return strides._replace(x=tuple(x))

    def _posterior_mean(self, values: Array) -> Array:
        """Apply A."""
        sums = self._convolve(self._joint * values, over_x=True)
        sums /= self._marginal
        return sums

    def average_over_readings(self, values: Array) -> Array:
        """Average over w given x, for each outcome. A* then averages over the outcomes."""
        return self._convolve(values if self.taper is None else values * self.taper, over_x=False)

    @cached_property
    def _kept_probabilities(self) -> Array:
        """p(y | x) / E[q(W) | x]."""
        if self.taper is None:
            return self.probabilities
        kept = self.average_over_readings(np.ones(self._marginal.shape[1:]))
        return self.probabilities / (kept + 1e-100)

    def _round_trip(self, values: Array) -> Array:
        """Apply A*A. The result keeps an axis of length one for the outcomes."""
        by_outcome = self.average_over_readings(self._posterior_mean(values))
        return np.einsum("y...,fy...->f...", self._kept_probabilities, by_outcome)[:, None]

    def scores(
        self, ordinary: Array, theta: float, strides: Strides, ts: Sequence[int]
    ) -> list[Array]:
        """Return M from the ordinary scores S*, for each t. The values of t must increase."""
        ordinary = _thinned(ordinary, strides.x)
        to_table = self._on_fewer_x(strides.x)
        coarse = to_table._on_fewer_w(strides.w)._on_fewer_y(strides.y)
        alphas = coarse._alphas(coarse._round_trip(ordinary[:, :: strides.y]), theta, ts)
        return [to_table._posterior_mean(ordinary - alpha) for alpha in alphas]

    def _alphas(self, first: Array, theta: float, ts: Sequence[int]) -> list[Array]:
        """Return each t's α from ``first`` = A*A S*, by the quickest way."""
        without_matrix, series, squaring = self._costs(len(first), theta, ts[-1])
        if without_matrix < min(series, squaring):
            return _by_series(self._recurrence, first, theta, ts)
        matrix = self._matrix()
        first = np.moveaxis(first[:, 0], 0, -2).copy()  # (*other axes, functions, x)
        identity = np.eye(first.shape[-1])
        if series < squaring:
            recurrence = 4 * matrix - 2 * identity
            alphas = _by_series(lambda values: values @ recurrence, first, theta, ts)
        else:
            alphas = _by_squaring(identity - theta * matrix, theta * first, ts)
        return [np.moveaxis(alpha, -2, 0)[:, None] for alpha in alphas]

    def _recurrence(self, values: Array) -> Array:
        """Apply 4 A*A − 2 I."""
        result = self._round_trip(values)
        result *= 4
        result -= 2 * values
        return result

    def _costs(self, n_functions: int, theta: float, t: int) -> tuple[float, float, float]:
        """Return the cost of the series, then of the series and of squaring with ``_matrix``."""
        if any(kernel is not None for kernel in self.kernels[:-1]):
            return 0.0, math.inf, math.inf
        n_terms = len(_series(theta, t))
        n_x = self.probabilities.shape[-1]
        n_w = self._marginal.shape[-1]
        n_nodes = self.probabilities[0].size
        per_value = 4 * (n_w + OPERATIONS_PER_VALUE)
        per_term = per_value * n_functions * self.probabilities.size + _OPERATIONS_PER_TERM
        per_matrix_term = 2 * n_nodes * n_x * (n_functions + _READING_COST) + _OPERATIONS_PER_TERM
        forming = 0.0
        for outcomes, x in self._bands:
            band = self.probabilities[outcomes][..., x]
            forming += band.size * n_w * (band.shape[-1] + 2 * OPERATIONS_PER_VALUE)
        squaring = 2 * n_nodes * n_x**2 * math.log2(t + 1)
        return n_terms * per_term, forming + n_terms * per_matrix_term, forming + squaring

    @cached_property
    def _bands(self) -> list[tuple[slice, Array | slice]]:
        """Runs of the outcomes, each with the nodes of the last axis that could give them.

        Those are few where y says much about X.
        """
        n_outcomes = len(self.probabilities)
        if n_outcomes < 2 * _BAND_OUTCOMES:
            return [(slice(None), slice(None))]
        result = list[tuple[slice, Array | slice]]()
        for start in range(0, n_outcomes, _BAND_OUTCOMES):
            outcomes = slice(start, start + _BAND_OUTCOMES)
            largest = self.probabilities[outcomes].max(axis=tuple(range(len(self.kernels))))
            x = np.flatnonzero(largest > _NEGLIGIBLE)
            if len(x) > _MAX_BAND_SHARE * len(largest):
                result.append((outcomes, slice(None)))
            elif len(x):
                result.append((outcomes, x))
        return result

    def _matrix(self) -> Array:
        """Return A*A as matrices (*other axes, x, x) that multiply a row of values.

        That is possible if only the last axis has an error.
        """
        kernel = self.kernels[-1]
        assert kernel is not None
        scales = np.sqrt((1 if self.taper is None else self.taper) / self._marginal)
        scales = np.moveaxis(scales, 0, -2)[..., None]  # (*other axes, y, w, 1)
        probabilities = np.moveaxis(self.probabilities, 0, -2)[..., None, :]
        matrix = np.zeros((*scales.shape[:-3], len(kernel), len(kernel)))
        for y, x in self._bands:
            # A*A is this factor's transpose times itself, but for a scale in each row and column.
            factor = np.multiply(kernel[x].T.copy(), scales[..., y, :, :], order="C")
            factor *= probabilities[..., y, :, :][..., x]
            factor = factor.reshape(*factor.shape[:-3], -1, factor.shape[-1])
            matrix[..., x if isinstance(x, slice) else x[:, None], x] += factor.mT @ factor
        matrix *= self.density[..., None]
        matrix *= self._kept_probabilities.sum(axis=0)[..., None, :]
        # The tiny term keeps the corners of its powers from becoming subnormal, which is slow.
        matrix += 1e-60
        return matrix


def _by_series(
    recurrence: Callable[[Array], Array], first: Array, theta: float, ts: Sequence[int]
) -> list[Array]:
    """Return each t's α from ``first`` = A*A S*. Chebyshev's ``recurrence`` is 4 A*A − 2 I."""
    all_series = [_series(theta, t) for t in ts]
    alphas = [series[0] * first for series in all_series]
    current = previous = first
    for degree in range(1, max(map(len, all_series))):
        following = recurrence(current)
        if degree == 1:
            following /= 2
        else:
            following -= previous
        previous = current
        current = following
        for alpha, series in zip(alphas, all_series, strict=True):
            if degree < len(series):
                alpha += series[degree] * current
    return alphas


def _by_squaring(power: Array, partial_sum: Array, ts: Sequence[int]) -> list[Array]:
    """Return each t's α from the matrices I − θ A*A and the first term, θ A*A S*.

    At each bit, ``power`` is (I − θ A*A)^(2^bit) and ``partial_sum`` has α's first 2^bit terms.
    Each α is assembled from the binary digits of its t + 1.
    """
    alphas: list[Array | None] = [None] * len(ts)
    last_bit = (ts[-1] + 1).bit_length() - 1
    # A t + 1 that is a power of two needs only the partial sum of its bit.
    needs_last_power = any((t + 1) > 2**last_bit for t in ts)
    for bit in range(last_bit + 1):
        if bit:
            partial_sum = partial_sum + partial_sum @ power
            if bit < last_bit or needs_last_power:
                power = power @ power
        for j, (t, alpha) in enumerate(zip(ts, alphas, strict=True)):
            if (t + 1) >> bit & 1:
                alphas[j] = partial_sum if alpha is None else partial_sum + alpha @ power
    return [np.asarray(alpha) for alpha in alphas]


@cache
def _kept_nodes(length: int, stride: int) -> tuple[Array, Array]:
    """Return nodes this far apart, and how many of all the nodes each stands for."""
    nodes = np.arange((length - 1) % stride // 2, length, stride)
    return nodes, np.diff([-0.5, *(nodes[1:] - stride / 2), length - 0.5])


def _thinned(values: Array, strides: Sequence[int], is_mass: bool = False) -> Array:
    """Skip nodes along the last axes. The mass of those goes to the nodes that are kept."""
    for n_later, stride in enumerate(reversed(strides)):
        if stride > 1:
            kept, counts = _kept_nodes(values.shape[-1 - n_later], stride)
            values = values.take(kept, axis=-1 - n_later)
            if is_mass:
                values = values * counts.reshape(-1, *[1] * n_later)
    return np.ascontiguousarray(values)
