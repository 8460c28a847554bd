"""Interpolate M from the grids' tables, at the rows that those grids serve."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, reduce

import numpy as np

from ..._model.block import Block
from ..._numerics import batched
from ..._numerics.basis import Eta
from ..._numerics.batched import Array
from ..._numerics.lattice import STENCIL_NODES, NodeWeights, Stencil, interpolate
from ..._solve.jacobian import Scores
from .grid import UNCHANGED, Grid, Tables, leading_nodes

#: About this many interpolation weights are built at once, so that they stay in the cache.
_CHUNK_WEIGHTS = 2**17

#: The tables of each grid, at one error variance of the index.
Layer = Sequence[Tables]


class GridRows:
    """Some rows, their positions in ``Problem.rows``, and the grids that serve them.

    The grids differ only in the error of the variables that have a separate axis. ``fractions``,
    with shape (grids, rows), says how much of each row's score comes from each.

    The coefficients move a row along one axis only: the index's, or y's if the index is subtracted
    from y. Its weights on the other axes are kept if ``keeps_weights``.
    """

    def __init__(self, grids: Sequence[Grid], positions: Array, fractions: Array) -> None:
        self.grids = grids
        #: It stands for all the grids in whatever they share.
        self.grid = grids[0]
        self.block = self.grid.block
        self.positions = positions
        self.fractions = fractions
        readings = self.block.readings[: self.grid.n_separate]
        #: Each grid's M is multiplied by its fraction, and by its taper if readings are censored.
        self._shares = [
            fraction * grid.taper(readings) if grid.taper else fraction
            for grid, fraction in zip(grids, fractions, strict=True)
        ]
        interpolates_y = self.grid.model.grid_refinement is not None
        n_fixed_axes = self.grid.n_separate + (interpolates_y and not self.grid.subtracts_index)
        self.weights_per_row = len(grids) * STENCIL_NODES**n_fixed_axes
        self.keeps_weights = True

    @cached_property
    def shares_eta(self) -> bool:
        """Whether η is one function of the axes in every row, so that sums need no pass."""
        block, grid = self.block, self.grid
        if grid.n_separate < len(block.readings) or not any(grid.is_noisy):
            return False
        return block.offset is None and not any(map(np.ptp, block.factors))

    @cached_property
    def representative(self) -> Block:
        """One row of weight 1, which stands for rows that share η."""
        return replace(self.block[:1], weights=np.ones(1))

    def layers(
        self, eta: Eta, theta: float, ts: Sequence[int], base: Sequence[Layer] = ()
    ) -> Iterator[Layer]:
        """Tabulate M. For a finite difference, ``base`` holds the layers at the unperturbed η."""
        by_grid = [
            grid.tables(eta, theta, ts, [layer[k] for layer in base])
            for k, grid in enumerate(self.grids)
        ]
        return zip(*by_grid, strict=True)

    def _chunks(self, n_rows: int) -> list[slice]:
        step = max(256, min(4096, _CHUNK_WEIGHTS // self.weights_per_row))
        return [slice(start, start + step) for start in range(0, n_rows, step)]

    def _weights_at(self, over_y: list[Stencil], x: Array, scales: Iterable[Array]) -> NodeWeights:
        """Return the weights in all the grids, on the variables' axes at x and on any axis of y."""
        parts = []
        for grid, its_scales in zip(self.grids, scales, strict=True):
            pairs = zip(grid.axes, grid.to_axes @ x[: grid.n_separate], strict=True)
            stencils = [axis.stencil(values) for axis, values in pairs]
            parts.append(NodeWeights.of([*over_y, *stencils], its_scales))
        return NodeWeights.summed(parts)

    def _built_weights(self, with_y: bool) -> Iterator[NodeWeights]:
        y = np.asarray(self.block.y)
        outcomes = self.grid.model.family.support(y).axis
        for rows in self._chunks(len(y)):
            over_y = [outcomes.at(y[rows])] if with_y else []
            shares = (share[rows] for share in self._shares)
            yield self._weights_at(over_y, self.block.readings[:, rows], shares)

    @cached_property
    def _kept_weights(self) -> list[NodeWeights]:
        return list(self._built_weights(not self.grid.subtracts_index))

    def _fixed_weights(self) -> Iterable[NodeWeights]:
        """Return each chunk's weights on the axes along which no coefficient moves it."""
        if self.keeps_weights:
            return self._kept_weights
        return self._built_weights(not self.grid.subtracts_index)

    def _moving_stencils(self, tables: Tables) -> list[Stencil]:
        if self.grid.subtracts_index:
            axis, values = tables.outcomes, self.grid.outcomes(tables.index)
        else:
            axis, values = tables.axes[0], tables.index.at(self.block.readings)
        return [axis.stencil(values[rows]) for rows in self._chunks(len(values))]

    @cached_property
    def _node_weights(self) -> Array:
        """The rows' weights, spread over the nodes."""
        pairs = zip(self._chunks(len(self.block)), self._built_weights(with_y=True), strict=True)
        return reduce(np.add, (each.spread(self.block.weights[rows]) for rows, each in pairs))

    def total(self, layer: Layer) -> Array:
        """Return the weighted sum of the scores of rows that share η: (functions, 1)."""
        scores = [tables.scores.reshape(tables.scores.shape[1], -1) for tables in layer]
        return np.concatenate(scores, axis=1) @ self._node_weights[:, None]

    def at_rows(self, layer: Layer, stencils: list[Stencil] | None = None) -> Array:
        """Return this layer's contribution to the scores: (ts, functions, rows)."""
        stencils = stencils or self._moving_stencils(layer[0])
        chunks = zip(self._fixed_weights(), stencils, strict=True)
        values = self._interpolated([tables.scores for tables in layer], chunks)
        return self._with_index_scores(layer[0], values, slice(None), self.block.readings)

    def scores(self, eta: Eta, theta: float, ts: Sequence[int]) -> Array:
        """Return the scores: (ts, functions, rows). Without an error they are the ordinary ones."""
        if any(self.grid.is_noisy):
            return reduce(np.add, map(self.at_rows, self.layers(eta, theta, ts)))
        model = self.grid.model
        family = model.family.with_log_dispersion(eta.log_dispersion)
        y = np.asarray(self.block.y)
        functions = eta.basis.expected(self.block.readings)
        value = eta.of(functions)
        nuisance = family.dispersion_scores(y, value) if model.has_dispersion else []
        scores = [*(functions * family.row_scores(y, value)), *nuisance]
        return np.array([scores] * len(ts)) * sum(self._shares)

    def scores_near(self, eta: Eta, theta: float, t: int) -> Scores:
        """Return the scores as a function of η, for finite differences from this η.

        Most differences change either the tables or the rows' index, and the other is reused.
        """
        if not any(self.grid.is_noisy):
            return lambda moved, _: self.scores(moved, theta, [t])[0]
        base = list(self.layers(eta, theta, [t]))
        base_index = base[0][0].index.at(self.block.readings)
        kept = [(tables.axes[0], self._moving_stencils(tables)) for tables, *_ in base]

        def scores(moved: Eta, _: Block) -> Array:
            layers = list(self.layers(moved, theta, [t], base))
            index = layers[0][0].index.at(self.block.readings)
            reusable = kept if np.abs(index - base_index).max() < UNCHANGED else []

            def at_rows(layer: Layer) -> Array:
                same_axis = (stencils for axis, stencils in reusable if axis is layer[0].axes[0])
                return self.at_rows(layer, next(same_axis, None))

            return reduce(np.add, map(at_rows, layers))[0]

        return scores

    def bias(self, layer: Layer, rows: Array, x: Array, eta: Array) -> Array:
        """Return this layer's contribution to E[M | X], at some rows' true values and their η."""
        first = layer[0]
        means = [_means_given_x(*pair) for pair in zip(self.grids, layer, strict=True)]
        probabilities = np.ones((1, len(rows)))
        if len(first.outcomes) == 2:
            probabilities = self.grid.model.family.tabulated(first.outcomes, eta)[0]
        index = first.index.at(x, rows)

        def of_chunk(chunk: slice) -> tuple[NodeWeights, Stencil]:
            first_node = np.zeros(len(rows[chunk]), np.intp)
            over_y = Stencil(first_node, probabilities[:, chunk], len(probabilities))
            weights = self._weights_at([over_y], x[:, chunk], self.fractions[:, rows[chunk]])
            return weights, first.axes[0].stencil(index[chunk])

        values = self._interpolated(means, map(of_chunk, self._chunks(len(rows))))
        return self._with_index_scores(first, values, rows, x)

    def _interpolated(
        self, by_grid: list[Array], chunks: Iterable[tuple[NodeWeights, Stencil]]
    ) -> Array:
        """Take each grid's array (ts, functions, outcomes, *axes) to (ts, functions, points)."""
        shape = by_grid[0].shape
        moving = 2 if self.grid.subtracts_index else 3
        order = [*(axis for axis in range(2, len(shape)) if axis != moving), moving, 0, 1]
        flat_shape = -1, shape[moving], shape[0] * shape[1]
        table = np.concatenate([each.transpose(order).reshape(flat_shape) for each in by_grid])
        return interpolate(table, chunks).reshape(*shape[:2], -1)

    def _with_index_scores(
        self, tables: Tables, values: Array, rows: Array | slice, x: Array
    ) -> Array:
        """Derive the scores of the variables in the index, from the values at the points x."""
        grid = self.grid
        n_separate = grid.n_separate
        if n_separate == len(x):
            return values
        # Such a variable's score is its value times the intercept's, as an exact column's is, plus
        # the regression of its error on the errors that have an axis.
        intercept = values[:, :1]
        in_index = x[n_separate:] * intercept
        if grid.error_slopes.any():
            separate = values[:, 1 : 1 + n_separate]
            in_index += grid.error_slopes @ (separate - x[:n_separate] * intercept)
        if grid.has_noisy_index:
            in_index += batched.columns(tables.index.covariances, rows) * values[:, -1:]
            values = values[:, :-1]
        linear, higher = np.split(values, [1 + n_separate], axis=1)
        values = np.concatenate([linear, in_index, higher], axis=1)
        values *= batched.columns(tables.weights[None], rows)
        return values


def _means_given_x(grid: Grid, tables: Tables) -> Array:
    """Return E[M | x] at the nodes. With two outcomes, it is given y as well."""
    average = tables.operators.average_over_readings
    means = average(tables.scores)
    if grid.has_noisy_index:
        # The last function was centred on the index's reading. Centre it on the true index.
        index_nodes = leading_nodes(tables.axes[0], grid.n_separate)
        shift = average(index_nodes * tables.scores[:, 0]) - index_nodes * means[:, 0]
        means[:, -1] += shift / tables.variance
    # Near an axis's end the error is truncated, so the bias there is unknown and left out.
    inside = [tables.axes[0].inside(tables.variance**0.5)]
    for axis, error, sd in zip(grid.axes, grid.distributions, grid.error_sds, strict=True):
        inside.append(axis.inside(error.tail_sd * sd(axis.nodes)))
    means *= math.prod(np.ix_(*(mask.astype(float) for mask in inside)))
    if len(tables.outcomes) == 2:
        return means
    # Summing over many outcomes first is far cheaper, though less exact beside a jump.
    return (means * tables.operators.probabilities).sum(2, keepdims=True)
