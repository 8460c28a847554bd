"""The nodes of one axis of a grid: normal error between them, and interpolation."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import sparse

from .batched import Array

#: Six nodes interpolate a quintic.
STENCIL_NODES = 6
#: Gaps in the values are looked for once their range holds this many nodes.
_DENSE = 200
#: Between the nodes, the sizes of a quintic's weights sum to less than this.
_WILD_WEIGHTS = 4.0
#: The Euler-Maclaurin correction to the midpoint rule, for the first cells of a piece.
_END = np.array([2, -3, 1]) / 24


@dataclass(frozen=True)
class Stencil:
    """For each of some places, weights on a run of the nodes of an axis of this size."""

    first: Array
    #: Shape (nodes in a run, places).
    weights: Array
    size: int

    @classmethod
    def exactly(cls, nodes: Array, size: int) -> "Stencil":
        return cls(nodes, np.broadcast_to(1.0, (1, len(nodes))), size)


@dataclass(frozen=True)
class Axis:
    """Each node stands for the cell of this width around it."""

    nodes: Array
    widths: Array
    #: Those, as the weights of an integral whose integrand may jump at the cuts.
    weights: Array

    def __len__(self) -> int:
        return len(self.nodes)

    @classmethod
    def even(cls, values: Array, margin: float, step: float) -> "Axis":
        """Multiples of ``step``, so that the nodes stay where they are while the values move."""
        spans = _spans(values, margin, step)
        index = [np.arange(math.floor(a / step), math.ceil(b / step) + 1) for a, b in spans]
        nodes = step * np.unique(np.concatenate(index))
        return cls(nodes, *np.full((2, len(nodes)), step))

    @classmethod
    def graded(
        cls, values: Array, margin: float, step: Callable[[Array], Array], cuts: Array
    ) -> "Axis":
        """Cells about ``step(x)`` wide, none of which straddles a cut."""
        nodes, widths, weights = [], [], []
        for low, high in _spans(values, margin, float(step(values[:1])[0])):
            for a, b in pairwise([low, *cuts[(low < cuts) & (cuts < high)], high]):
                # The cells are narrowest at a piece's ends, and so are these.
                x = a + (b - a) * np.sin(np.linspace(0, np.pi / 2, 400)) ** 2
                count = np.append(0, np.cumsum(np.diff(x) / step((x[1:] + x[:-1]) / 2)))
                places = np.linspace(0, count[-1], 1 + 2 * math.ceil(count[-1]))
                points = np.interp(places, count, x)
                nodes.append(points[1::2])
                widths.append(np.diff(points[::2]))
                ends = np.zeros(len(nodes[-1]))
                ends[: len(_END)] = _END if len(ends) >= len(_END) else 0
                weights.append(widths[-1] * (1 + ends + ends[::-1]))
        return cls(*map(np.concatenate, (nodes, widths, weights)))

    def normal_kernel(self, variance: Array | float, mean: Array | float = 0.0) -> Array:
        """P(w | x) for normal error, with a row for each x.

        An error narrower than the cells is resolved by no nodes. Moving a little mass to the two
        neighbours gives it the right mean and variance, which is all that smooth functions see.
        """
        variance = np.broadcast_to(variance, len(self))
        gaps = self.nodes - (self.nodes + mean)[:, None]
        nearest, squares = np.abs(gaps).argmin(axis=1), gaps**2
        exponent = -0.5 * (squares - squares.min(axis=1, keepdims=True)) / variance[:, None]
        kernel = np.where(exponent > -32, np.exp(np.maximum(exponent, -32)), 0) * self.widths
        kernel /= kernel.sum(axis=1, keepdims=True)
        sds, inner = np.sqrt(variance), self.inside(self.widths / 4)[nearest]
        x = np.flatnonzero(inner & self.inside(sds) & (sds < 1.2 * self.widths[nearest]))
        j, own = nearest[x], gaps[x, nearest[x]]
        first = -(kernel * gaps).sum(axis=1)[x]
        second = variance[x] - (kernel * squares).sum(axis=1)[x] - 2 * own * first
        left, right = gaps[x, j - 1] - own, gaps[x, j + 1] - own
        to_left = (second - first * right) / (left * (left - right))
        to_right = (second - first * left) / (right * (right - left))
        kernel[x, j - 1] += to_left
        kernel[x, j + 1] += to_right
        kernel[x, j] -= to_left + to_right
        # Between two nodes, a very narrow error cannot have so small a variance.
        kernel = np.maximum(kernel, 0)
        return kernel / kernel.sum(axis=1, keepdims=True)

    def inside(self, sd: Array | float) -> Array:
        """A mask of the nodes whose error does not reach an end or a gap."""
        breaks = np.flatnonzero(
            np.diff(self.nodes) > 1.5 * (self.widths[1:] + self.widths[:-1]) / 2
        )
        ends = self.nodes[np.concatenate([[0, -1], breaks, breaks + 1])]
        return np.abs(self.nodes - ends[:, None]).min(axis=0) >= 3.5 * sd

    @cached_property
    def _windows(self) -> tuple[Array, Array]:
        """Each run of neighbouring nodes, and the factors of its Lagrange polynomials."""
        runs = np.lib.stride_tricks.sliding_window_view(self.nodes, min(STENCIL_NODES, len(self))).T
        return runs.copy(), _lagrange_factors(runs)

    def at(self, values: Array) -> Stencil:
        """For outcomes: two classes are nodes, and numbers are interpolated."""
        return (
            Stencil.exactly(values.astype(np.intp), 2) if len(self) == 2 else self.stencil(values)
        )

    def stencil(self, values: Array) -> Stencil:
        runs, factors = self._windows
        first = np.clip(
            np.searchsorted(self.nodes, values) - STENCIL_NODES // 2, 0, runs.shape[1] - 1
        )
        gaps = values - runs.take(first, axis=1)
        # Beyond the nodes or in a gap, a polynomial would run away. The nearest node serves there.
        weights = _others(gaps) * factors.take(first, axis=1)
        far = np.flatnonzero(np.abs(weights).sum(axis=0) > _WILD_WEIGHTS)
        weights[:, far] = np.abs(gaps[:, far]).argmin(axis=0) == np.arange(len(runs))[:, None]
        return Stencil(first, weights, len(self))


def interpolation_matrix(stencils: list[Stencil]) -> sparse.csr_array:
    """The matrix that takes a flattened grid to the places."""
    first, offsets, weights = np.zeros(1, np.intp), np.zeros(1, np.intp), np.ones((1, 1))
    for stencil in stencils:
        first = first * stencil.size + stencil.first
        offsets = np.add.outer(offsets * stencil.size, range(len(stencil.weights))).ravel()
        weights = (weights[:, None] * stencil.weights).reshape(-1, len(first))
    columns = first.astype(np.int32)[:, None] + offsets.astype(np.int32)
    starts = len(offsets) * np.arange(len(first) + 1, dtype=np.int32)
    shape = (len(first), math.prod(stencil.size for stencil in stencils))
    return sparse.csr_array((weights.T.ravel(), columns.ravel(), starts), shape)


def _spans(values: Array, margin: float, step: float) -> Sequence[tuple[float, float]]:
    """Intervals that hold the values with a margin. A far value gets one of its own."""
    low, high = values.min(), values.max()
    if high - low < _DENSE * step:
        return [(low - margin, high + margin)]
    ordered = np.sort(values)
    gaps = np.flatnonzero(np.diff(ordered) > 2 * margin + STENCIL_NODES * step)
    starts, ends = ordered[np.append(0, gaps + 1)], ordered[np.append(gaps, -1)]
    return list(zip(starts - margin, ends + margin, strict=True))


def _others(gaps: Array) -> Array:
    """For each row, the product of all the others."""
    result, after = np.ones_like(gaps), np.ones_like(gaps[0])
    for j in range(1, len(gaps)):
        result[j] = result[j - 1] * gaps[j - 1]
    for j in range(len(gaps) - 1, 0, -1):
        after *= gaps[j]
        result[j - 1] *= after
    return result


def _lagrange_factors(nodes: Array) -> Array:
    return 1 / np.array([_others(node - nodes)[j] for j, node in enumerate(nodes)])


def chebyshev_stencil(values: Array, step: float) -> tuple[Array, Array]:
    """Nodes from which a function that is smooth over ``step`` can be had at all these values.

    The weights have the shape (nodes, values). If the values are few, they are the nodes.
    """
    low, high = values.min(), values.max()
    if high - low <= 1e-12 * abs(high):
        return values[:1], np.ones((1, len(values)))
    count = 3 + math.ceil((high - low) / step)
    if len(np.unique(values[: 20 * count])) <= count >= len(distinct := np.unique(values)):
        return distinct, (values == distinct[:, None]).astype(float)
    nodes = np.cos(np.pi * (np.arange(count) + 0.5) / count)
    gaps = (2 * values - low - high) / (high - low) - nodes[:, None]
    weights = _others(gaps) * _lagrange_factors(nodes)[:, None]
    return (low + high + nodes * (high - low)) / 2, weights
