"""Landweber-Fridman's M at a finite t, by quadrature.

Rows differ in their offset, in their slopes if a noisy column interacts with an exact one, and
perhaps in their error variance. M is tabulated on a lattice of those and interpolated.
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from ..._model.problem import Block, Problem
from ..._numerics import interpolation
from ..._numerics.basis import Eta
from ..._numerics.batched import Array
from .grid import Grid, series
from .working_model import WorkingModel

MAX_DIMENSION = 3
MAX_TABLE_BYTES = 2**28
MAX_OPERATIONS = 4e10
_MAX_AXIS = 1500
_MAX_ERROR_PATTERNS = 12
#: Lattice spacings, in logits and in the logarithm of the variance.
_COEF_SPACING, _VARIANCE_SPACING = 0.5, 0.5

Key = tuple[float, ...]


class GridTooLarge(ValueError):
    """Its one argument is the cause."""

    def __str__(self) -> str:
        return (
            f"The quadrature grid would pass its limit ({MAX_TABLE_BYTES / 2**20:.0f} MB of memory "
            f"or {MAX_OPERATIONS:.0e} operations a pass): {self.args[0]}. Use solver='auto', or "
            "solver='monte_carlo' with a small t."
        )


class GridScores:
    def __init__(self, working: WorkingModel, theta: float, t: int, problem: Problem) -> None:
        self.model, self.working, self.theta, self.t = problem.model, working, theta, t
        self.problem = problem
        size = problem.model.basis.n_noisy
        if size > MAX_DIMENSION:
            raise GridTooLarge(f"{size} noisy columns need as many dimensions")
        self.varies = np.bincount(problem.model.function_of)[: 1 + size] > 1
        errors = np.vstack([group.error for group in problem.groups])
        self.smooth_error = len(np.unique(errors, axis=0)) > _MAX_ERROR_PATTERNS
        if self.smooth_error and size > 1:
            raise GridTooLarge("several noisy columns have errors that differ from row to row")
        readings = defaultdict(list)
        for block in problem.blocks():
            for key, rows, _ in self._grid_members(block):
                readings[key].append(block.readings[:, rows])
        self.grids = {
            key: Grid(np.array(key[:size]), working.covariance, error, np.hstack(parts))
            for key, parts in readings.items()
            if (error := np.reshape(key[size:], (size, size))).any()
        }
        for grid in self.grids.values():
            if grid.lengths.max() > _MAX_AXIS or self._table_bytes(grid) > MAX_TABLE_BYTES / 16:
                raise GridTooLarge(
                    f"the error is small beside the readings' range (row {_farthest(problem)} lies "
                    "farthest out)"
                )
            grid.build()
        self._tables: dict[tuple[Key, Key], Array] = {}

    def check_cost(self, coef: Array, budget: float) -> None:
        """Refuse, before building any table, a pass that needs over ``budget`` of the limit."""
        cells = {
            (key, tuple(node))
            for block in self.problem.blocks()
            for key, rows, _ in self._grid_members(block)
            for node, _, _ in self._cells(self.model.eta(coef, block.factors), rows)
            if key in self.grids
        }
        grids = [self.grids[key] for key, _ in cells]
        work = sum(self._table_bytes(grid) * grid.lengths.sum() / 2 for grid in grids)
        memory = sum(map(self._table_bytes, grids))
        if (
            work * len(series(self.theta, self.t)) > budget * MAX_OPERATIONS
            or memory > MAX_TABLE_BYTES
        ):
            raise GridTooLarge(f"the rows need {len(cells):,} different tables")

    def __call__(self, eta: Eta, block: Block) -> Array:
        scores = np.zeros((len(eta.basis), len(block)))
        for key, rows, weights in self._grid_members(block):
            readings = block.readings[:, rows]
            if key not in self.grids:
                score = self.model.family.score(block.y, eta.quadratic(block.readings)[0][rows])
                scores[:, rows] += weights * score * eta.basis.expected(readings)
                continue
            grid, cells = self.grids[key], list(self._cells(eta, rows))
            tables = self._tables_of(key, [(*node, *eta.higher[:, 0]) for node, _, _ in cells])
            kernels = grid.kernels(readings)
            for table, (_, members, cell_weights) in zip(tables, cells, strict=True):
                means = grid.expectation(table[int(block.y)], [k[members] for k in kernels])
                scores[:, rows[members]] += weights[members] * cell_weights * means
        return scores

    def _table_bytes(self, grid: Grid) -> float:
        return 16 * (1 + len(self.model.basis)) * grid.lengths.prod()

    def _grid_members(self, block: Block) -> Iterator[tuple[Key, Array, Array]]:
        """Each (working mean, error covariance), with its rows and their weights."""
        stencils = [interpolation.exact(mean) for mean in self.working.mean(block)]
        entries = block.error.reshape(len(block.error), -1).T
        entries = np.broadcast_to(entries, (len(entries), len(block)))
        if self.smooth_error:
            unit = self.working.covariance[0, 0] / 100
            nodes, weights = interpolation.quintic(
                np.log1p(entries[0] / unit) / _VARIANCE_SPACING, 0
            )
            stencils.append((unit * np.expm1(nodes * _VARIANCE_SPACING), weights))
        else:
            stencils.extend(map(interpolation.exact, entries))
        return (
            (tuple(node), rows, weights) for node, rows, weights in interpolation.by_node(stencils)
        )

    def _cells(self, eta: Eta, rows: Array) -> Iterator[tuple[Array, Array, Array]]:
        spacing = _COEF_SPACING / self.model.family.steepness
        stencils = []
        for values, varies in zip(eta.linear[:, rows], self.varies, strict=True):
            if varies:
                nodes, weights = interpolation.quintic(values / spacing)
                stencils.append((nodes * spacing, weights))
            else:
                stencils.append(interpolation.exact(values))
        return interpolation.by_node(stencils)

    def _tables_of(self, key: Key, coefs: list[Key]) -> list[Array]:
        grid = self.grids[key]
        if sum(table.nbytes for table in self._tables.values()) > MAX_TABLE_BYTES:
            self._tables.clear()
        missing = [coef for coef in coefs if (key, coef) not in self._tables]
        batch = max(1, int(2**19 / self._table_bytes(grid)))
        for start in range(0, len(missing), batch):
            some = missing[start : start + batch]
            tables = grid.tables(self.model, np.array(some), self.theta, self.t)
            self._tables.update(zip([(key, coef) for coef in some], tables, strict=True))
        return [self._tables[key, coef] for coef in coefs]


def _farthest(problem: Problem) -> int:
    distance = np.concatenate([np.abs(group.readings).max(axis=0) for group in problem.groups])
    return int(problem.rows[distance.argmax()])
