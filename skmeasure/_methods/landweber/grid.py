"""One grid for rows that share a working density, an error and the shape of η.

The first ``size`` noisy variables have an axis each, sheared so that their errors are independent.
All the rest of η, the offset and the other noisy variables, is one more axis: the index. What the
index does not hold of those variables has an error that is independent of everything here, so it
acts as an exact column.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce

import numpy as np
from scipy import sparse

from ..._model.problem import Block, Model
from ..._numerics import batched
from ..._numerics.basis import Eta
from ..._numerics.batched import Array
from ..._numerics.deconvolution import Components
from ..._numerics.lattice import ORDER, Axis, chebyshev_stencil
from .operators import Operators, operations
from .working_model import WorkingModel

#: How many SDs of the error an axis reaches beyond the readings.
_MARGIN = 4.0
#: Steps, in SDs of X given its reading: on one noisy axis, on several, and beside a jump.
_STEP, _COARSE_STEP, _STEP_AT_JUMP = 0.5, 0.7, 0.3
#: The least of those, in SDs of the readings; and how fast they grow away from a jump.
_LEAST_STEP, _LEAST_AT_JUMP, _GROWTH = 0.1, 0.004, 0.1
#: The index's step in logits, without an error and with one.
_EXACT_INDEX_STEP, _INDEX_STEP = 0.6, 0.4
#: Scores are smooth over this step in the logarithm of an error variance plus a floor.
VARIANCE_STEP, VARIANCE_FLOOR = 0.7, 0.02
_LEAST_VARIANCE, _CHUNK = 1e-8, 2**18


def variance_stencil(variances: Array) -> tuple[Array, Array]:
    nodes, weights = chebyshev_stencil(np.log1p(variances / VARIANCE_FLOOR), VARIANCE_STEP)
    return VARIANCE_FLOOR * np.expm1(nodes), weights


@dataclass(frozen=True)
class Index:
    """The index of each row, at some coefficients."""

    #: The index is level + slopes × the noisy variables: (rows,) and (variables, rows).
    level: Array
    slopes: Array
    variances: Array
    #: The covariance of its error with those of the variables that it holds.
    covariances: Array

    def at(self, x: Array, rows: Array | slice = slice(None)) -> Array:
        return self.level[rows] + batched.dot(self.slopes[:, rows], x)


class Grid:
    """``block`` holds the rows, of every outcome."""

    def __init__(self, model: Model, working: WorkingModel, size: int, block: Block) -> None:
        self.model, self.working, self.size, self.block = model, working, size, block
        root = batched.cholesky(block.error[:1])[0, :, :size]
        sds = np.diag(root)
        #: Its columns take the axes to the variables, and to the others' errors given these.
        self.loadings = root / np.where(sds > 0, sds, 1) + np.eye(*root.shape) * (sds == 0)
        self.to_axes = np.linalg.inv(self.loadings[:size])
        #: The regression of the other variables' errors on these.
        self.pull = self.loadings[size:] @ self.to_axes
        self.own_error = block.error[:, size:, size:] - root[size:] @ root[size:].T
        self.noisy_index = bool(self.own_error.any())
        self.error_sds = [partial(model.error_sd, j, sd) for j, sd in enumerate(sds)]
        self.noisy = [self.noisy_index, *(sds > 0)]
        values = self.to_axes @ block.readings[:size]
        self.axes = [self._axis(j, values[j]) for j in range(size)]

    def _axis(self, j: int, values: Array) -> Axis:
        jumps = (*self.model.basis.jumps, *[np.zeros(0)] * self.size)[j]
        # Where errors are correlated, a jump runs askew to all but the first axis.
        jumps = jumps if np.count_nonzero(self.to_axes[j]) == 1 else jumps[:0]
        # A long tail inflates the SD, which is 1, beyond the width of the bulk.
        bulk = float(np.clip(np.ptp(np.quantile(values, [0.1, 0.9])), 0.3, 1))
        usual = _STEP if sum(self.noisy) == 1 else _COARSE_STEP
        usual /= self.model.family.steepness**0.5

        def step(x: Array) -> Array:
            sd = self.error_sds[j](x)
            blur = sd / np.sqrt(1 + sd**2)
            near = np.maximum(_STEP_AT_JUMP / _STEP * usual * blur, _LEAST_AT_JUMP)
            far = np.maximum(usual * blur, _LEAST_STEP * bulk)
            # A large t would mistake any kink in the steps for information about the jump.
            closeness = (1 / (near**2 + (_GROWTH * (x - jumps[:, None])) ** 2)).sum(axis=0)
            return (far**-2 + closeness) ** -0.5

        values = _widened(values, 1.0)
        ends = np.array([values.min(), values.max()])
        margin = np.maximum(_MARGIN * self.error_sds[j](ends), ORDER / 2 * _LEAST_STEP).max()
        return Axis.graded(values, margin, step, jumps)

    @cached_property
    def _errors(self) -> list[Array | None]:
        pairs = zip(self.axes, self.error_sds, self.noisy[1:], strict=True)
        return [a.normal(sd(a.nodes) ** 2) if noisy else None for a, sd, noisy in pairs]

    @cached_property
    def _functions(self) -> Array:
        """The basis, without the variables in the index: (functions, *axes)."""
        basis, shape = self.model.basis, [len(axis) for axis in self.axes]
        x = np.zeros((basis.n_noisy, math.prod(shape)))
        x[: self.size] = self.loadings[: self.size] @ _points(self.axes)
        held = np.arange(1 + self.size, 1 + basis.n_noisy)
        return np.delete(basis.expected(x), held, axis=0).reshape(-1, *shape)

    def index(self, eta: Eta) -> Index:
        slopes = eta.linear[1 + self.size :]
        covariances = batched.apply(self.own_error, slopes) if len(slopes) else slopes
        variances = np.einsum("an,an->n", slopes, covariances)
        return Index(
            eta.linear[0], np.vstack([-self.pull.T @ slopes, slopes]), variances, covariances
        )

    def _index_axes(self, index: Index) -> Iterator[tuple[Axis, float, Array]]:
        """For each tabulated variance of the index: an axis, that, and the rows' weights."""
        values, steepness = index.at(self.block.readings), self.model.family.steepness
        if not self.noisy_index:
            step = _EXACT_INDEX_STEP / steepness
            even = Axis.even(values, (ORDER / 2 - 1) * step, step)
            yield (
                even if np.ptp(values) else Axis(values[:1], *np.ones((2, 1))),
                0.0,
                np.ones(len(values)),
            )
            return
        step = _INDEX_STEP / steepness
        values = _widened(values, float(np.linalg.norm(index.slopes.mean(axis=1))))
        for variance, weights in zip(*variance_stencil(index.variances), strict=True):
            axis = Axis.even(values, max(_MARGIN * math.sqrt(variance), ORDER / 2 * step), step)
            yield axis, max(variance, _LEAST_VARIANCE), weights

    def cost(self, eta: Eta, theta: float, t: int) -> tuple[float, float]:
        """The operations of one pass, and the bytes of its largest array. Nothing is built."""
        work, memory = 0.0, 0.0
        functions = len(self.model.basis) - self.model.basis.n_noisy + self.size + self.noisy_index
        for axis, _, _ in self._index_axes(self.index(eta)) if any(self.noisy) else ():
            shape = [len(axis), *map(len, self.axes)]
            series, squaring = operations(shape, self.noisy, functions, theta, t)
            stencil = math.prod(min(ORDER, length) for length in shape)
            work += min(series, squaring) + 30.0 * stencil * functions * len(self.block)
            width = max(functions, shape[-1] * (squaring < series))
            memory = max(memory, 16.0 * math.prod(shape) * width, 8.0 * max(shape) ** 2)
        return work, memory

    def tables(self, eta: Eta, theta: float, ts: Sequence[int]) -> Iterator["Tables"]:
        """One for each variance of the index."""
        family, index, size = self.model.family, self.index(eta), self.size
        slopes = eta.linear[1 : 1 + size, 0] - index.slopes[:size, 0]
        curve = np.tensordot(np.concatenate([[0], slopes, eta.higher[:, 0]]), self._functions, 1)
        mixture = self._working_mixture(index)
        for axis, variance, weights in self._index_axes(index):
            axes, along = [axis, *self.axes], axis.nodes.reshape(-1, *[1] * size)
            chances, slope = np.array(
                [family.likelihood(y, along + curve) for y in family.support]
            ).swapaxes(0, 1)
            chances = np.maximum(chances, 1e-100)
            score = slope / chances
            full = self._functions[:, None, None] * score
            full = np.concatenate([full, [along * score]]) if self.noisy_index else full
            errors = [axis.normal(variance) if self.noisy_index else None, *self._errors]
            operators = Operators(chances, errors, self._density(mixture, axes))
            scores = np.array(operators.scores(full, theta, ts))
            if self.noisy_index:
                scores[:, -1] = (scores[:, -1] - along * scores[:, 0]) / variance
            yield Tables(self, index, axes, variance, weights, operators, scores)

    @cached_property
    def _working_law(self) -> tuple[Array, Components, Array]:
        """The rows' means, X about them, and the rows' shares."""
        block, working = self.block, self.working
        return working.mean(block), working.components(block), block.weights / block.weights.sum()

    def _working_mixture(self, index: Index) -> Components:
        """On the axes. How the rows' means differ is taken as normal."""
        means, own, weights = self._working_law
        to_axes = np.zeros((1 + self.size, len(means)))
        to_axes[0], to_axes[1:, : self.size] = index.slopes @ weights, self.to_axes
        centres = np.vstack([index.at(means), self.to_axes @ means[: self.size]])
        used = slice(0 if self.noisy_index else 1, None)
        to_axes, centre = to_axes[used], centres[used] @ weights
        offsets = centres[used] - centre[:, None]
        covariances = to_axes @ own.covariances @ to_axes.T + (offsets * weights) @ offsets.T
        if self.noisy_index:
            # At slopes near zero the index would have no spread.
            covariances[:, 0, 0] += _INDEX_STEP**2 / 16
        return Components(own.proportions, centre + own.means @ to_axes.T, covariances)

    def _density(self, mixture: Components, axes: list[Axis]) -> Array:
        axes = axes if self.noisy_index else axes[1:]
        steps = np.array(
            [np.interp(m, a.nodes, a.widths) for m, a in zip(mixture.means[0], axes, strict=True)]
        )
        density = self.working.density(mixture, _points(axes), steps)
        return density.reshape([len(a) for a in axes]) * math.prod(
            np.ix_(*(a.weights for a in axes))
        )

    def scores(self, eta: Eta, theta: float, ts: Sequence[int]) -> Array:
        """M for each t, basis function and row."""
        block = self.block
        if not any(self.noisy):
            functions = eta.basis.expected(block.readings)
            family, value = self.model.family, eta.of(functions)
            score = sum(family.score(y, value) * (block.y == y) for y in family.support)
            return np.array([functions * score] * len(ts))
        return reduce(np.add, (each.at_rows() for each in self.tables(eta, theta, ts)))


@dataclass(frozen=True)
class Tables:
    """M on a grid, for several t."""

    grid: Grid
    index: Index
    axes: list[Axis]
    variance: float
    #: How much of each row's score comes from these tables.
    weights: Array
    operators: Operators
    #: Shape (ts, functions, outcomes, *axes). With a noisy index, the last function is the
    #: index's, less the reading times the constant's, over the error variance.
    scores: Array

    def at_rows(self) -> Array:
        block = self.grid.block
        outcome = np.searchsorted(self.grid.model.family.support, block.y)
        return self._read(self.scores, slice(None), block.readings, outcome) * self.weights

    def bias(self, rows: Array, x: Array, chances: Array) -> Array:
        """E[M | X] for some of the rows, at true values x whose outcomes have these chances."""
        grid, along = self.grid, self.axes[0].nodes.reshape(-1, *[1] * self.grid.size)
        means = self.operators.given_truth(self.scores)
        if grid.noisy_index:
            # The reading that was taken off must be the true value now.
            first = self.scores[:, 0]
            moved = self.operators.given_truth(along * first) - along * means[:, 0]
            means[:, -1] += moved / self.variance
        # Near an axis's end the error is cut short, and nothing is known.
        pairs = zip(grid.error_sds, grid.axes, strict=True)
        sds = [np.sqrt(self.variance), *(sd(axis.nodes) for sd, axis in pairs)]
        means *= math.prod(
            np.ix_(*(1.0 * a.inside(sd) for a, sd in zip(self.axes, sds, strict=True)))
        )
        by_outcome = (
            chance * self._read(means, rows, x, np.full(len(rows), y))
            for y, chance in enumerate(chances)
        )
        return sum(by_outcome) * self.weights[rows]

    def _read(self, tables: Array, rows: Array | slice, x: Array, outcome: Array) -> Array:
        """Interpolate, and share the index's score out among the variables that it holds."""
        grid, size = self.grid, self.grid.size
        places = np.vstack([self.index.at(x, rows), grid.to_axes @ x[:size]])
        flat = np.ascontiguousarray(tables.reshape(math.prod(tables.shape[:2]), -1).T)
        values = _interpolate(flat, self.axes, places, outcome).T.reshape(*tables.shape[:2], -1)
        if size == len(x):
            return values
        constant, own = values[:, :1], values[:, 1 : 1 + size]
        held = x[size:] * constant + grid.pull @ (own - x[:size] * constant)
        if grid.noisy_index:
            values, held = values[:, :-1], held + self.index.covariances[:, rows] * values[:, -1:]
        return np.concatenate([values[:, : 1 + size], held, values[:, 1 + size :]], axis=1)


def _widened(values: Array, sd: float) -> Array:
    """An axis for a few rows must not hug their readings, or M would depend on those."""
    return np.append(values, values.mean() + sd * np.linspace(-2, 2, 9))


def _points(axes: list[Axis]) -> Array:
    mesh = np.meshgrid(*(axis.nodes for axis in axes), indexing="ij")
    return np.reshape(mesh, (len(axes), math.prod(map(len, axes))))


def _interpolate(table: Array, axes: list[Axis], places: Array, outcome: Array) -> Array:
    """``table`` has a row for each outcome and point. The result has one for each place."""
    width, parts = math.prod(min(ORDER, len(axis)) for axis in axes), []
    for start in range(0, len(outcome), step := max(16, _CHUNK // width)):
        rows = slice(start, start + step)
        first, offsets = outcome[rows], np.zeros(1, np.int32)
        weights = np.ones((1, len(first)))
        for axis, values in zip(axes, places[:, rows], strict=True):
            if len(axis) > 1:
                own, each = axis.stencil(values)
                first = first * len(axis) + own
                offsets = np.add.outer(
                    offsets * len(axis), np.arange(len(each), dtype=np.int32)
                ).ravel()
                weights = (weights[:, None] * each).reshape(-1, len(first))
        columns = first.astype(np.int32)[:, None] + offsets
        starts = width * np.arange(len(first) + 1, dtype=np.int32)
        shape = (len(first), len(table))
        parts.append(sparse.csr_array((weights.T.ravel(), columns.ravel(), starts), shape) @ table)
    return np.vstack(parts)
