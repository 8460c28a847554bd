"""One axis of a grid: its nodes, normal error discretised on them, and Lagrange interpolation."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
from scipy import sparse

from .batched import Array

#: Six nodes interpolate a quintic.
STENCIL_NODES = 6
#: Gaps in the values are looked for once their range holds this many nodes.
_DENSE = 200
#: Between the nodes, the absolute weights of a quintic sum to less than this.
_MAX_WEIGHT_SUM = 4.0
#: The Euler-Maclaurin correction to the midpoint rule, for the first cells of a piece.
_END = np.array([2, -3, 1]) / 24
#: A normal density is set to zero below this exponent, which is 8 SDs out.
_MIN_EXPONENT = -32
#: An error's SD must be this many cells for the nodes alone to reproduce its variance.
_RESOLVED_SD = 1.2
#: An error is taken to stay within this many SDs.
_ERROR_RANGE = 3.5
#: Copying a value takes as long as this many terms of a sparse product.
_COPYING_COST = 4
#: Up to this many nodes, interpolating at all of an axis is quicker than picking out a few.
_SHORT_AXIS = 24


@dataclass(frozen=True)
class Stencil:
    """For each of some points, interpolation weights on consecutive nodes of an axis."""

    #: Shape (points,): the index of the first of those nodes.
    first: Array
    #: Shape (consecutive nodes, points).
    weights: Array
    #: The number of nodes on the axis.
    size: int


@dataclass(frozen=True)
class Axis:
    """Increasing nodes, each at the middle of a cell of the given width."""

    nodes: Array
    widths: Array
    #: Quadrature weights: the widths, corrected beside the cuts at which an integrand may jump.
    weights: Array

    def __len__(self) -> int:
        return len(self.nodes)

    @classmethod
    def even(cls, values: Array, margin: float, step: float) -> "Axis":
        """Cover the values with multiples of ``step``, which stay fixed if the values change."""
        spans = _spans(values, margin, step)
        index = [np.arange(math.floor(a / step), math.ceil(b / step) + 1) for a, b in spans]
        nodes = step * np.unique(np.concatenate(index))
        return cls(nodes, *np.full((2, len(nodes)), step))

    @classmethod
    def graded(
        cls, values: Array, margin: float, step: Callable[[Array], Array], cuts: Array
    ) -> "Axis":
        """Cover the values with cells about ``step(x)`` wide, none of which straddles a cut."""
        nodes = []
        widths = []
        weights = []
        for low, high in _spans(values, margin, float(step(values[:1])[0])):
            for a, b in pairwise([low, *cuts[(low < cuts) & (cuts < high)], high]):
                # Count cells by integrating 1 / step, on points that crowd at the ends as cells do.
                x = a + (b - a) * np.sin(np.linspace(0, np.pi / 2, 400)) ** 2
                count = np.append(0, np.cumsum(np.diff(x) / step((x[1:] + x[:-1]) / 2)))
                half_cells = np.linspace(0, count[-1], 1 + 2 * math.ceil(count[-1]))
                points = np.interp(half_cells, count, x)
                nodes.append(points[1::2])
                widths.append(np.diff(points[::2]))
                ends = np.zeros(len(nodes[-1]))
                ends[: len(_END)] = _END if len(ends) >= len(_END) else 0
                weights.append(widths[-1] * (1 + ends + ends[::-1]))
        return cls(*map(np.concatenate, (nodes, widths, weights)))

    def normal_kernel(self, variance: Array | float, mean: Array | float = 0.0) -> Array:
        """Return P(w | x) for w = x + normal error, with a row for each x and a column for each w.

        The nodes cannot resolve an error that is narrower than the cells. Moving a little mass to
        the two neighbours restores its mean and variance, which suffices for smooth integrands.
        """
        variance = np.broadcast_to(variance, len(self))
        errors = self.nodes - (self.nodes + mean)[:, None]
        nearest = np.abs(errors).argmin(axis=1)
        squares = errors**2
        exponent = -0.5 * (squares - squares.min(axis=1, keepdims=True)) / variance[:, None]
        density = np.where(exponent > _MIN_EXPONENT, np.exp(np.maximum(exponent, _MIN_EXPONENT)), 0)
        kernel = density * self.widths
        kernel /= kernel.sum(axis=1, keepdims=True)

        sds = np.sqrt(variance)
        is_narrow = sds < _RESOLVED_SD * self.widths[nearest]
        if not is_narrow.any():
            return np.asarray(kernel)
        has_neighbours = self.inside(self.widths / 4)[nearest]
        x = np.flatnonzero(has_neighbours & self.inside(sds) & is_narrow)
        j = nearest[x]
        offset = errors[x, j]
        # These are the shortfalls in the first two moments about the nearest node.
        first = -(kernel * errors).sum(axis=1)[x]
        second = variance[x] - (kernel * squares).sum(axis=1)[x] - 2 * offset * first
        left = errors[x, j - 1] - offset
        right = errors[x, j + 1] - offset
        to_left = (second - first * right) / (left * (left - right))
        to_right = (second - first * left) / (right * (right - left))
        kernel[x, j - 1] += to_left
        kernel[x, j + 1] += to_right
        kernel[x, j] -= to_left + to_right
        # A very narrow error that is centred between two nodes would need negative mass.
        kernel = np.maximum(kernel, 0)
        return kernel / kernel.sum(axis=1, keepdims=True)

    def inside(self, sd: Array | float) -> Array:
        """Mark the nodes from which an error with this SD reaches no end of the axis, or gap."""
        usual_spacing = (self.widths[1:] + self.widths[:-1]) / 2
        breaks = np.flatnonzero(np.diff(self.nodes) > 1.5 * usual_spacing)
        ends = self.nodes[np.concatenate([[0, -1], breaks, breaks + 1])]
        return np.abs(self.nodes - ends[:, None]).min(axis=0) >= _ERROR_RANGE * sd

    @cached_property
    def _windows(self) -> tuple[Array, Array]:
        """Each run of neighbouring nodes, and the factors of its Lagrange polynomials."""
        width = min(STENCIL_NODES, len(self))
        runs = self.nodes[np.arange(width)[:, None] + np.arange(len(self) - width + 1)]
        return runs, _lagrange_factors(runs)

    def at(self, values: Array) -> Stencil:
        """Return the stencil of outcomes. Two classes are nodes; numbers are interpolated."""
        if len(self) == 2:
            return Stencil(values.astype(np.intp), np.broadcast_to(1.0, (1, len(values))), 2)
        return self.stencil(values)

    def stencil(self, values: Array) -> Stencil:
        if len(self) == 1:
            return Stencil(np.zeros(len(values), np.intp), np.ones((1, len(values))), 1)
        runs, factors = self._windows
        # A run serves the values between its two middle nodes, and the outer runs those beyond.
        first = self.nodes[STENCIL_NODES // 2 : -(STENCIL_NODES // 2)].searchsorted(values)
        gaps = values - runs.take(first, axis=1)
        # Beyond the nodes or in a gap, a polynomial diverges, so the nearest node is used.
        weights = _product_of_others(gaps) * factors.take(first, axis=1)
        far = np.flatnonzero(np.abs(weights).sum(axis=0) > _MAX_WEIGHT_SUM)
        if len(far):
            weights[:, far] = np.abs(gaps[:, far]).argmin(axis=0) == np.arange(len(runs))[:, None]
        return Stencil(first, weights, len(self))


@dataclass(frozen=True)
class NodeWeights:
    """For each of some points, interpolation weights on the nodes of a flattened grid."""

    #: Both have the shape (points, nodes that a point uses).
    nodes: Array
    weights: Array
    #: The number of nodes in the grid.
    size: int

    @classmethod
    def of(cls, stencils: Sequence[Stencil], scales: Array) -> "NodeWeights":
        """Multiply one stencil for each axis, and a scale for each point."""
        first: Array = np.zeros(len(scales), np.int32)
        offsets: Array = np.zeros(1, np.int32)
        weights = scales[None]
        for stencil in stencils:
            width = len(stencil.weights)
            first = first * stencil.size + stencil.first.astype(np.int32)
            offsets = (offsets[:, None] * stencil.size + np.arange(width, dtype=np.int32)).ravel()
            weights = (weights[:, None] * stencil.weights).reshape(-1, len(first))
        size = math.prod(stencil.size for stencil in stencils)
        return cls(first[:, None] + offsets, weights.T.copy(), size)

    @classmethod
    def summed(cls, parts: Sequence["NodeWeights"]) -> "NodeWeights":
        """Add the same points' values from several grids, whose nodes follow one another."""
        if len(parts) == 1:
            return parts[0]
        *starts, size = accumulate((part.size for part in parts), initial=0)
        nodes = np.hstack([part.nodes + start for part, start in zip(parts, starts, strict=True)])
        return cls(nodes, np.hstack([part.weights for part in parts]), size)

    @cached_property
    def matrix(self) -> sparse.csr_array:
        """The same weights, with shape (points, nodes)."""
        n_points, n_used = self.nodes.shape
        starts = n_used * np.arange(n_points + 1, dtype=np.int32)
        entries = self.weights.ravel(), self.nodes.ravel(), starts
        return sparse.csr_array(entries, (n_points, self.size))

    def spread(self, values: Array) -> Array:
        """Spread a value for each point over the nodes."""
        return np.asarray(self.matrix.T @ values)


def interpolate(table: Array, chunks: Iterable[tuple[NodeWeights, Stencil]]) -> Array:
    """Interpolate a table (nodes, a last axis, functions), giving the shape (functions, points).

    Each chunk of the points has its weights on the nodes, and its stencil on the last axis. These
    are applied in turn, so that points can move along that axis and keep their other weights.
    """
    n_nodes, length, n_functions = table.shape
    width = min(STENCIL_NODES, length)
    # Shape (nodes, runs of neighbours on the last axis, functions, width).
    runs = np.lib.stride_tricks.sliding_window_view(table, width, axis=1)
    n_runs = runs.shape[1]
    values = []
    for at_nodes, stencil in chunks:
        first = stencil.first[:, None].astype(np.int32)
        n_weights = at_nodes.nodes.size
        # Copying all the runs pays only for many points, and an axis much longer than a run.
        if n_weights < n_nodes * n_runs and length > _SHORT_AXIS:
            at_runs = np.einsum("pnfk,pn->pfk", runs[at_nodes.nodes, first], at_nodes.weights)
        elif n_weights * (length - width) < _COPYING_COST * n_nodes * n_runs * width:
            whole = (at_nodes.matrix @ table.reshape(n_nodes, -1)).reshape(-1, n_functions)
            starts = first + length * np.arange(len(first))[:, None]
            at_runs = whole.take(starts + np.arange(width), axis=0).mT
        else:
            runs = np.ascontiguousarray(runs)
            nodes = at_nodes.nodes * n_runs + first
            on_runs = NodeWeights(nodes, at_nodes.weights, n_nodes * n_runs)
            at_runs = (on_runs.matrix @ runs.reshape(on_runs.size, -1)).reshape(-1, *runs.shape[2:])
        values.append(np.einsum("pfk,kp->fp", at_runs, stencil.weights))
    return np.ascontiguousarray(np.hstack(values))


def _spans(values: Array, margin: float, step: float) -> Sequence[tuple[float, float]]:
    """Cover the values with intervals that have a margin, leaving out wide gaps."""
    low = values.min()
    high = values.max()
    if high - low < _DENSE * step:
        return [(low - margin, high + margin)]
    ordered = np.sort(values)
    gaps = np.flatnonzero(np.diff(ordered) > 2 * margin + STENCIL_NODES * step)
    starts = ordered[np.append(0, gaps + 1)]
    ends = ordered[np.append(gaps, -1)]
    return list(zip(starts - margin, ends + margin, strict=True))


def _product_of_others(gaps: Array) -> Array:
    """Return, for each j, the product of ``gaps[k]`` over k ≠ j."""
    result = np.ones_like(gaps)
    after = np.ones_like(gaps[0])
    for j in range(1, len(gaps)):
        result[j] = result[j - 1] * gaps[j - 1]
    for j in range(len(gaps) - 1, 0, -1):
        after *= gaps[j]
        result[j - 1] *= after
    return result


def _lagrange_factors(nodes: Array) -> Array:
    """Return the barycentric weights, 1 / Π (nodeⱼ − nodeₖ) over k ≠ j."""
    gaps = nodes[:, None] - nodes
    gaps[range(len(nodes)), range(len(nodes))] = 1
    return 1 / gaps.prod(axis=1)


def chebyshev_stencil(values: Array, step: float) -> tuple[Array, Array]:
    """Return nodes and weights that interpolate, at the values, a function smooth over ``step``.

    The weights have the shape (nodes, values). If the values are few, they are the nodes.
    """
    low = values.min()
    high = values.max()
    if high - low <= 1e-12 * abs(high):
        return values[:1], np.ones((1, len(values)))
    count = 3 + math.ceil((high - low) / step)
    # The first few values usually show that there are many, which saves sorting them all.
    if len(np.unique(values[: 20 * count])) <= count:
        distinct = np.unique(values)
        if len(distinct) <= count:
            return distinct, (values == distinct[:, None]).astype(float)
    nodes = np.cos(np.pi * (np.arange(count) + 0.5) / count)
    gaps = (2 * values - low - high) / (high - low) - nodes[:, None]
    weights = _product_of_others(gaps) * _lagrange_factors(nodes)[:, None]
    return (low + high + nodes * (high - low)) / 2, weights
