"""Read a grid's tables at the rows that it serves."""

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
from .grid import UNMOVED, Grid, Tables, along_index

#: The interpolation weights that are built at once, and the most that a Jacobian keeps.
_CHUNK, _KEPT = 2**16, 2**24


class GridRows:
    """A grid, its rows' positions in ``Problem.rows``, and its fraction of each."""

    def __init__(self, grid: Grid, positions: Array, fractions: Array) -> None:
        self.grid, self.block, self.positions, self.fractions = (
            grid,
            grid.block,
            positions,
            fractions,
        )
        self.weights = fractions * grid.block.weights
        self._width = STENCIL_NODES ** (1 + grid.size + (grid.model.grid_refinement is not None))

    @cached_property
    def is_alike(self) -> bool:
        """Whether the rows differ only on the axes, so that a sum over them needs no pass."""
        block, grid = self.block, self.grid
        exact = np.ptp(block.factors, axis=1).any() or block.offset is not None
        return grid.size == len(block.readings) and any(grid.noisy) and not exact

    @cached_property
    def whole(self) -> Block:
        """One row that stands for those that are alike, beside ``total``."""
        return replace(self.block[:1], weights=np.ones(1))

    def _chunks(self, count: int) -> list[slice]:
        step = max(256, min(8192, STENCIL_NODES * _CHUNK // self._width))
        return [slice(start, start + step) for start in range(0, count, step)]

    def _on_axes(self, rows: slice) -> list[Stencil]:
        """Of the rows' outcomes, and of their readings on all axes but the index."""
        grid, y = self.grid, np.asarray(self.block.y)[rows]
        places = grid.to_axes @ self.block.readings[: grid.size, rows]
        return [
            self._outcomes.at(y),
            *(a.stencil(x) for a, x in zip(grid.axes, places, strict=True)),
        ]

    @cached_property
    def _outcomes(self) -> Axis:
        return self.grid.model.family.support(np.asarray(self.block.y)).axis

    @cached_property
    def _stencils(self) -> list[list[Stencil]]:
        return [self._on_axes(rows) for rows in self._chunks(len(self.block))]

    def _flat_readers(self) -> Iterator[csr_array]:
        return (interpolation_matrix(self._on_axes(rows)) for rows in self._chunks(len(self.block)))

    @cached_property
    def _fixed_readers(self) -> list[csr_array]:
        return list(self._flat_readers())

    def _readers(self, tables: Tables) -> Iterator[csr_array]:
        axis, y = tables.axes[0], self.grid.outcomes(tables.index)
        if len(axis) == 1 and y is self.block.y:
            yield from self._fixed_readers if self.grid.size == 1 else self._flat_readers()
            return
        values = tables.index.at(self.block.readings)
        for rows, (outcomes, *rest) in zip(self._chunks(len(y)), self._stencils, strict=True):
            outcomes = outcomes if y is self.block.y else tables.outcomes.at(y[rows])
            yield interpolation_matrix([outcomes, axis.stencil(values[rows]), *rest])

    @cached_property
    def _masses(self) -> Array:
        """The rows' weights, spread over the grid."""
        matrices = self._fixed_readers if self.grid.size == 1 else self._flat_readers()
        pairs = zip(self._chunks(len(self.block)), matrices, strict=True)
        return reduce(np.add, (matrix.T @ self.weights[rows] for rows, matrix in pairs))

    def total(self, tables: Tables) -> Array:
        """The weighted sum of M over rows that are alike, as a column."""
        return tables.scores.reshape(-1, len(self._masses)) @ self._masses[:, None]

    def at_rows(self, tables: Tables, matrices: Iterable[csr_array] = ()) -> Array:
        """The tables' part of M, for each t, basis function and row."""
        matrices = matrices or self._readers(tables)
        return self._read(tables, tables.scores, matrices, slice(None), self.block.readings)

    def scores(self, eta: Eta, theta: float, ts: Sequence[int]) -> Array:
        """M for each t, basis function and row."""
        model = self.grid.model
        if any(self.grid.noisy):
            return reduce(np.add, map(self.at_rows, self.grid.tables(eta, theta, ts)))
        functions, y = eta.basis.expected(self.block.readings), np.asarray(self.block.y)
        family, value = model.family.with_log_dispersion(eta.log_dispersion), eta.of(functions)
        further = family.dispersion_scores(y, value) if model.has_dispersion else []
        return np.array([[*(functions * family.row_scores(y, value)), *further]] * len(ts))

    def near(self, eta: Eta, theta: float, t: int) -> Scores:
        """M for differences from this η. Most move either the tables or the rows, not both."""
        if not any(self.grid.noisy):
            return lambda moved, _: self.scores(moved, theta, [t])[0]
        base, readings = list(self.grid.tables(eta, theta, [t])), self.block.readings
        few = len(base) * len(self.block) * self._width <= _KEPT
        kept = {id(each.axes[0]): list(self._readers(each)) for each in base if few}
        values = base[0].index.at(readings)

        def scores(moved: Eta, _: Block) -> Array:
            tables = list(self.grid.tables(moved, theta, [t], base))
            still = np.abs(tables[0].index.at(readings) - values).max() < UNMOVED
            own = (
                self.at_rows(each, kept.get(id(each.axes[0]), ()) if still else ())
                for each in tables
            )
            return reduce(np.add, own)[0]

        return scores

    def bias(self, tables: Tables, rows: Array, x: Array, eta: Array) -> Array:
        """The tables' part of E[M | X] for some rows, at these true values and their η."""
        grid = self.grid
        smooth, along = tables.operators.given_truth, along_index(tables.axes[0], grid.size)
        means = smooth(tables.scores)
        if grid.noisy_index:
            # The reading that was taken off must be the true value now.
            moved = smooth(along * tables.scores[:, 0]) - along * means[:, 0]
            means[:, -1] += moved / tables.variance
        # Near an axis's end the error is cut short, and nothing is known.
        axes = zip(grid.axes, grid.distributions, grid.error_sds, strict=True)
        inside = [axis.inside(law.tail_sd * sd(axis.nodes)) for axis, law, sd in axes]
        inside.insert(0, tables.axes[0].inside(tables.variance**0.5))
        means *= math.prod(np.ix_(*(1.0 * each for each in inside)))
        places = np.vstack([tables.index.at(x, rows), grid.to_axes @ x[: grid.size]])
        if len(tables.outcomes) > 2:
            # Summing over many outcomes first is far cheaper, though less exact beside a jump.
            means = (means * tables.operators.probabilities).sum(2, keepdims=True)
            probabilities = np.ones((1, len(rows)))
        else:
            probabilities = grid.model.family.tabulated(tables.outcomes, eta)[0]

        def matrix(some: slice) -> csr_array:
            outcomes = Stencil(
                np.zeros(len(rows[some]), np.intp), probabilities[:, some], len(probabilities)
            )
            pairs = zip(tables.axes, places[:, some], strict=True)
            return interpolation_matrix([outcomes, *(axis.stencil(each) for axis, each in pairs)])

        return self._read(tables, means, map(matrix, self._chunks(len(rows))), rows, x)

    def _read(
        self,
        tables: Tables,
        table: Array,
        matrices: Iterable[csr_array],
        rows: Array | slice,
        x: Array,
    ) -> Array:
        """Interpolate, and share the index's score out among the variables that it holds."""
        size, flat = self.grid.size, table.reshape(math.prod(table.shape[:2]), -1).T.copy()
        values = np.empty((flat.shape[1], x.shape[1]))
        for some, matrix in zip(self._chunks(x.shape[1]), matrices, strict=True):
            values[:, some] = (matrix @ flat).T
        values = values.reshape(*table.shape[:2], -1)
        if size == len(x):
            return values
        constant, own = values[:, :1], values[:, 1 : 1 + size]
        held = x[size:] * constant
        if self.grid.compensator_score.any():
            held += self.grid.compensator_score @ (own - x[:size] * constant)
        if self.grid.noisy_index:
            held += batched.columns(tables.index.covariances, rows) * values[:, -1:]
            values = values[:, :-1]
        values = np.concatenate([values[:, : 1 + size], held, values[:, 1 + size :]], axis=1)
        values *= batched.columns(tables.weights[None], rows)
        return values
