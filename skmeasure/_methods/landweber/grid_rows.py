"""Interpolate M from a grid's tables, at the rows that the grid serves."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, reduce

import numpy as np
from scipy.sparse import csr_array

from ..._model.block import Block
from ..._numerics import batched
from ..._numerics.basis import Eta
from ..._numerics.batched import Array
from ..._numerics.lattice import STENCIL_NODES, Axis, Stencil, interpolation_matrix
from ..._solve.jacobian import Scores
from .grid import UNCHANGED, Grid, Tables, leading_nodes

#: About this many interpolation weights are built at once, so that they stay in the cache.
_CHUNK_WEIGHTS = STENCIL_NODES * 2**16
#: A Jacobian keeps no more than this many between its differences, to limit memory.
_MAX_KEPT_WEIGHTS = 2**24


class GridRows:
    """A grid, its rows' positions in ``Problem.rows``, and the fraction of each that it serves.

    Interpolation is by sparse matrices, one for each chunk of the rows.
    """

    def __init__(self, grid: Grid, positions: Array, fractions: Array) -> None:
        self.grid = grid
        self.block = grid.block
        self.positions = positions
        self.fractions = fractions
        #: Each row's score is its fraction, times its taper if readings are censored, times M.
        self.shares = fractions
        if grid.taper:
            self.shares = fractions * grid.taper(grid.block.readings[: grid.n_separate])
        self.weights = self.shares * grid.block.weights
        interpolates_y = grid.model.grid_refinement is not None
        self._weights_per_row = STENCIL_NODES ** (1 + grid.n_separate + interpolates_y)

    @cached_property
    def shares_eta(self) -> bool:
        """Whether η is one function of the axes in every row, so that sums need no pass."""
        block, grid = self.block, self.grid
        has_exact_terms = np.ptp(block.factors, axis=1).any() or block.offset is not None
        return grid.n_separate == len(block.readings) and any(grid.is_noisy) and not has_exact_terms

    @cached_property
    def representative(self) -> Block:
        """One row of weight 1, which stands for rows that share η."""
        return replace(self.block[:1], weights=np.ones(1))

    def _chunks(self, n_rows: int) -> list[slice]:
        step = max(256, min(8192, _CHUNK_WEIGHTS // self._weights_per_row))
        return [slice(start, start + step) for start in range(0, n_rows, step)]

    @cached_property
    def _outcome_axis(self) -> Axis:
        return self.grid.model.family.support(np.asarray(self.block.y)).axis

    def _stencils(self) -> Iterator[list[Stencil]]:
        """Yield each chunk's stencils for y and for the readings, on all axes but the index's."""
        grid = self.grid
        for rows in self._chunks(len(self.block)):
            readings = grid.to_axes @ self.block.readings[: grid.n_separate, rows]
            on_axes = (axis.stencil(w) for axis, w in zip(grid.axes, readings, strict=True))
            yield [self._outcome_axis.at(np.asarray(self.block.y)[rows]), *on_axes]

    @cached_property
    def _kept_stencils(self) -> list[list[Stencil]]:
        return list(self._stencils())

    @cached_property
    def _kept_matrices(self) -> list[csr_array]:
        return list(map(interpolation_matrix, self._stencils()))

    def _matrices_without_index(self) -> Iterable[csr_array]:
        """Return matrices that no coefficient enters. Only one axis's are small enough to keep."""
        if self.grid.n_separate == 1:
            return self._kept_matrices
        return map(interpolation_matrix, self._stencils())

    def _matrices(self, tables: Tables) -> Iterator[csr_array]:
        index_axis = tables.axes[0]
        y = self.grid.outcomes(tables.index)
        is_y_moved = y is not self.block.y
        if len(index_axis) == 1 and not is_y_moved:
            yield from self._matrices_without_index()
            return
        index = tables.index.at(self.block.readings)
        for rows, (outcome, *on_axes) in zip(
            self._chunks(len(y)), self._kept_stencils, strict=True
        ):
            if is_y_moved:
                outcome = tables.outcomes.at(y[rows])
            yield interpolation_matrix([outcome, index_axis.stencil(index[rows]), *on_axes])

    @cached_property
    def _node_weights(self) -> Array:
        """The rows' weights, spread over the nodes."""
        pairs = zip(self._chunks(len(self.block)), self._matrices_without_index(), strict=True)
        return reduce(np.add, (matrix.T @ self.weights[rows] for rows, matrix in pairs))

    def total(self, tables: Tables) -> Array:
        """Return the weighted sum of M over rows that share η: (functions, 1)."""
        return tables.scores.reshape(-1, len(self._node_weights)) @ self._node_weights[:, None]

    def at_rows(self, tables: Tables, matrices: Iterable[csr_array] | None = None) -> Array:
        """Return these tables' contribution to M: (ts, functions, rows)."""
        if matrices is None:
            matrices = self._matrices(tables)
        return self._interpolate(tables, tables.scores, matrices, slice(None), self.block.readings)

    def scores(self, eta: Eta, theta: float, ts: Sequence[int]) -> Array:
        """Return M: (ts, functions, rows). Without an error it is the ordinary score."""
        if any(self.grid.is_noisy):
            return reduce(np.add, map(self.at_rows, self.grid.tables(eta, theta, ts)))
        model = self.grid.model
        family = model.family.with_log_dispersion(eta.log_dispersion)
        y = np.asarray(self.block.y)
        functions = eta.basis.expected(self.block.readings)
        value = eta.of(functions)
        nuisance = family.dispersion_scores(y, value) if model.has_dispersion else []
        return np.array([[*(functions * family.row_scores(y, value)), *nuisance]] * len(ts))

    def scores_near(self, eta: Eta, theta: float, t: int) -> Scores:
        """Return M as a function of η, for finite differences from this η.

        Most differences change either the tables or the rows' index, and the other is reused.
        """
        if not any(self.grid.is_noisy):
            return lambda moved, _: self.scores(moved, theta, [t])[0]
        base = list(self.grid.tables(eta, theta, [t]))
        base_index = base[0].index.at(self.block.readings)
        kept = []
        if len(base) * len(self.block) * self._weights_per_row <= _MAX_KEPT_WEIGHTS:
            kept = [(tables.axes[0], list(self._matrices(tables))) for tables in base]

        def scores(moved: Eta, _: Block) -> Array:
            all_tables = list(self.grid.tables(moved, theta, [t], base))
            index = all_tables[0].index.at(self.block.readings)
            reusable = kept if np.abs(index - base_index).max() < UNCHANGED else []

            def at_rows(tables: Tables) -> Array:
                same_axis = (matrices for axis, matrices in reusable if axis is tables.axes[0])
                return self.at_rows(tables, next(same_axis, None))

            return reduce(np.add, map(at_rows, all_tables))[0]

        return scores

    def bias(self, tables: Tables, rows: Array, x: Array, eta: Array) -> Array:
        """Return these tables' contribution to E[M | X], at some rows' true values and their η."""
        grid = self.grid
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
        coordinates = np.vstack([tables.index.at(x, rows), grid.to_axes @ x[: grid.n_separate]])
        if len(tables.outcomes) > 2:
            # Summing over many outcomes first is far cheaper, though less exact beside a jump.
            means = (means * tables.operators.probabilities).sum(2, keepdims=True)
            probabilities = np.ones((1, len(rows)))
        else:
            probabilities = grid.model.family.tabulated(tables.outcomes, eta)[0]

        def matrix(chunk: slice) -> csr_array:
            first_node = np.zeros(len(rows[chunk]), np.intp)
            over_y = Stencil(first_node, probabilities[:, chunk], len(probabilities))
            pairs = zip(tables.axes, coordinates[:, chunk], strict=True)
            return interpolation_matrix([over_y, *(axis.stencil(values) for axis, values in pairs)])

        return self._interpolate(tables, means, map(matrix, self._chunks(len(rows))), rows, x)

    def _interpolate(
        self,
        tables: Tables,
        at_nodes: Array,
        matrices: Iterable[csr_array],
        rows: Array | slice,
        x: Array,
    ) -> Array:
        """Interpolate at the points x, and derive the scores of the variables in the index."""
        grid = self.grid
        n_separate = grid.n_separate
        flat = at_nodes.reshape(math.prod(at_nodes.shape[:2]), -1).T.copy()
        values = np.empty((flat.shape[1], x.shape[1]))
        for chunk, matrix in zip(self._chunks(x.shape[1]), matrices, strict=True):
            values[:, chunk] = (matrix @ flat).T
        values = values.reshape(*at_nodes.shape[:2], -1)  # (ts, functions, rows)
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
