"""Landweber-Fridman's equation at a finite t, by quadrature: share the rows out among grids.

A row whose error variance, or whose coefficient of a curve, is not one of a few is interpolated
between grids. It appears in each, with that grid's values and with its weight split.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..._model.block import Block
from ..._model.model import Model
from ..._model.problem import Problem
from ..._numerics import batched
from ..._numerics.basis import Eta
from ..._numerics.batched import Array
from ..._numerics.lattice import chebyshev_stencil
from ..._solve.equation import Equation, OutOfRegion
from ..._solve.jacobian import linearised
from .grid import Grid, Tables, variance_stencil
from .grid_rows import GridRows
from .working_model import WorkingModel

MAX_AXES, MAX_GRIDS = 3, 1000
MAX_TABLE_BYTES, MAX_OPERATIONS = 2**26, 4e10
_MAX_ERROR_PATTERNS = 12
#: Scores are smooth over this many SDs of an exact column that is crossed with a curve.
_FACTOR_STEP = 1.0


class GridTooLarge(ValueError):
    @classmethod
    def since(cls, cause: str) -> "GridTooLarge":
        return cls(
            f"The model is past a limit of the quadrature grid: {cause}. Use fewer curves or "
            "interactions, a lower t or solver='auto' if you set either, or a method without a "
            "grid, such as the likelihood or calibration."
        )


def refuse_many_axes(size: int, model: Model) -> None:
    if (n_axes := min(size + 1, model.basis.n_noisy)) > MAX_AXES:
        raise GridTooLarge.since(f"the noisy columns need {n_axes} axes, and it has {MAX_AXES}")


@dataclass(frozen=True)
class Share:
    """Some rows' parts in one grid."""

    #: In the order of ``Problem.rows``.
    positions: Array
    fractions: Array
    #: With the grid's own errors and factors.
    block: Block

    def part(self, fractions: Array) -> "Share":
        rows = np.flatnonzero(fractions)
        own = self.fractions[rows] * fractions[rows]
        return Share(self.positions[rows], own, self.block[rows])


@dataclass(frozen=True)
class Grids:
    problem: Problem
    parts: list[GridRows]

    @classmethod
    def of(cls, working: WorkingModel, size: int, problem: Problem) -> "Grids":
        """The first ``size`` noisy variables get an axis each, and the rest share one."""
        model, shares = problem.model, list[Share]()
        refuse_many_axes(size, model)
        whole = Share(np.arange(len(problem)), np.broadcast_to(1.0, len(problem)), problem.merged())
        counts = [np.asarray(whole.block.counts)[j] for j in model.measurement.distributions]
        for alike in _alike(whole, np.vstack([working.labels(whole.block, size), *counts])):
            for one_error in _by_error(alike, size):
                for share in _by_factors(one_error, _modifiers(one_error.block, size, model)):
                    shares.append(share)
                    if len(shares) > MAX_GRIDS:
                        raise GridTooLarge.since(f"the rows differ in over {MAX_GRIDS:,} ways")
        parts = (
            GridRows(Grid(model, working, size, s.block), s.positions, s.fractions) for s in shares
        )
        return cls(problem, list(parts))

    @property
    def share_eta(self) -> bool:
        return all(part.is_alike for part in self.parts)

    def for_pilot(self, pilot: Problem) -> "Grids":
        """A pilot's. One whose rows are bins of these needs no grid of its own."""
        if pilot is self.problem:
            return self
        working, size = self.parts[0].grid.working, self.parts[0].grid.size
        if pilot is not self.problem.binned or [part.is_alike for part in self.parts] != [True]:
            return Grids.of(working, size, pilot)
        grid = self.parts[0].grid.with_rows(pilot.merged())
        return Grids(pilot, [GridRows(grid, np.arange(len(pilot)), np.ones(len(pilot)))])

    def etas(self, coef: Array) -> Iterator[tuple[GridRows, Eta]]:
        """Rows that are alike have one η."""
        for part in self.parts:
            yield (
                part,
                self.problem.model.eta(coef, part.whole if part.is_alike else part.block),
            )

    def cost(self, coef: Array, theta: float, t: int) -> float:
        """The fraction of the limits that a pass needs."""
        work, memory = np.array([p.grid.cost(eta, theta, t) for p, eta in self.etas(coef)]).T
        return float(work.sum() / MAX_OPERATIONS if memory.max() <= MAX_TABLE_BYTES else np.inf)


class GridEquation(Equation):
    def __init__(self, grids: Grids, theta: float, t: int) -> None:
        self.problem, self.blocks = grids.problem, list(grids.problem.groups)
        self.grids, self.theta, self.t = grids, theta, t

    def _etas(self, coef: Array) -> Iterator[tuple[GridRows, Eta]]:
        for part, eta in self.grids.etas(coef):
            # A wild step of the search could ask for any length of the index's axis.
            grid = part.grid
            if grid.noisy_index and grid.cost(eta, self.theta, self.t)[0] > 4 * MAX_OPERATIONS:
                raise OutOfRegion
            yield part, eta

    def _tables(self, part: GridRows, eta: Eta, like: Sequence[Tables] = ()) -> Tables:
        """Of rows that are alike."""
        return next(part.grid.tables(eta, self.theta, [self.t], like))

    def _total(self, coef: Array) -> Array:
        total, model = np.zeros(len(coef)), self.problem.model
        for part, eta in self._etas(coef):
            if part.is_alike:
                total += model.sums(
                    part.total(self._tables(part, eta)), part.whole.factors, part.whole.weights
                )
            else:
                total += model.sums(
                    part.scores(eta, self.theta, [self.t])[0], part.block.factors, part.weights
                )
        return total

    def _total_and_jacobian(self, coef: Array) -> tuple[Array, Array]:
        if not all(part.is_alike for part in self.grids.parts):
            return super()._total_and_jacobian(coef)
        value, jacobian = np.zeros(len(coef)), np.zeros((len(coef), len(coef)))
        for part, eta in self._etas(coef):
            total, slope = self._summed(part, self._tables(part, eta), coef)
            value, jacobian = value + total[:, 0], jacobian + slope
        return value, jacobian

    def _summed(self, part: GridRows, base: Tables, coef: Array) -> tuple[Array, Array]:
        def total(eta: Eta, _: Block) -> Array:
            return part.total(self._tables(part, eta, [base]))

        return linearised(self.problem.model, total, coef, part.whole)

    def _linearise(self, coef: Array) -> tuple[Array, Array, list[Array]]:
        problem, parts = self.problem, self.grids.parts
        pairs = (self._linearised(part, eta, coef) for part, eta in self._etas(coef))
        if len(parts) == 1:
            rows, jacobian = next(pairs)
        else:
            rows, jacobian = np.zeros((len(coef), len(problem))), np.zeros((len(coef),) * 2)
            for part, (own, slope) in zip(parts, pairs, strict=True):
                rows[:, part.positions] += own
                jacobian += slope
        return rows.sum(axis=1), jacobian, [part.T for part in problem.by_group(rows.T)]

    def _linearised(self, part: GridRows, eta: Eta, coef: Array) -> tuple[Array, Array]:
        model = self.problem.model
        if not part.is_alike:
            block = replace(part.block, weights=part.weights)
            return linearised(model, part.near(eta, self.theta, self.t), coef, block)
        base = self._tables(part, eta)
        rows = model.per_term(part.at_rows(base)[0], part.whole.factors)
        return np.multiply(rows, part.weights, out=rows), self._summed(part, base, coef)[1]


def _alike(share: Share, labels: Array) -> Iterator[Share]:
    """Split the rows by their column of labels."""
    codes = np.zeros(labels.shape[1], dtype=np.intp)
    for row in labels[np.ptp(labels, axis=1) > 0]:
        values, own = np.unique(row, return_inverse=True)
        codes = np.unique(codes * len(values) + own, return_inverse=True)[1]
    if not codes.any():
        yield share
    else:
        yield from (share.part(codes == code) for code in range(codes.max() + 1))


def _by_error(share: Share, size: int) -> Iterator[Share]:
    """Into rows with one error in the variables that have an axis."""
    error = share.block.error
    entries = error[:, :size]
    labels = entries.reshape(len(error), -1).T
    if len(error) == 1 or not labels.size:
        yield share
    elif (
        len(np.unique(labels[:, :1000], axis=1).T)
        <= _MAX_ERROR_PATTERNS
        >= len(np.unique(labels, axis=1).T)
    ):
        yield from _alike(share, labels)
    elif (entries * (1 - np.eye(*entries.shape[1:]))).any():
        raise GridTooLarge.since(
            "the noisy columns' errors are correlated, and differ from row to row"
        )
    else:
        yield from _by_variances(share, list(range(size)))


def _by_variances(share: Share, variables: list[int]) -> Iterator[Share]:
    if not variables:
        yield share
        return
    j, *rest = variables
    for variance, fractions in zip(*variance_stencil(share.block.error[:, j, j]), strict=True):
        part = share.part(fractions)
        part.block.error[:, j, j] = variance
        yield from _by_variances(part, rest)


def _modifiers(block: Block, size: int, model: Model) -> list[list[int]]:
    """The terms whose factors change the shape of η on the axes, grouped where those are equal."""
    in_index = (model.function_of > size) & (model.function_of <= model.basis.n_noisy)
    # Where the errors are correlated, the index's slopes reach the other axes.
    apart = in_index & ~batched.select(block.error, slice(1))[0, :size, size:].any()
    groups: dict[bytes, list[int]] = {}
    for term in np.flatnonzero((model.function_of > 0) & ~apart):
        if np.ptp(block.factors[term]):
            groups.setdefault(block.factors[term].tobytes(), []).append(int(term))
    return list(groups.values())


def _by_factors(share: Share, modifiers: list[list[int]]) -> Iterator[Share]:
    if not modifiers:
        yield share
        return
    terms, *rest = modifiers
    stencil = chebyshev_stencil(share.block.factors[terms[0]], _FACTOR_STEP)
    for value, fractions in zip(*stencil, strict=True):
        part = share.part(fractions)
        part.block.factors[terms] = value
        yield from _by_factors(part, rest)
