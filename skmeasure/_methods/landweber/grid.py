"""One grid for rows that share a working density, an error and the shape of η.

The first ``size`` noisy variables have an axis each, sheared so that their errors are independent.
All the rest of η, the offset and the other noisy variables, is one more axis: the index. What the
index does not hold of those variables has an error that is independent of everything here, so it
acts as an exact column.
"""

import math
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce

import numpy as np

from ..._model.block import Block
from ..._model.error_distribution import NORMAL, ErrorDistribution
from ..._model.model import Model
from ..._numerics import batched
from ..._numerics.basis import Eta
from ..._numerics.batched import Array
from ..._numerics.lattice import STENCIL_NODES, Axis, chebyshev_stencil
from ..._numerics.mixture import NormalMixture
from .operators import Operators, operations
from .working_model import WorkingModel

#: How many SDs of the error an axis reaches beyond the readings.
_MARGIN = 4.0
#: Steps, in SDs of X given its reading: on one noisy axis, on several, and beside a jump.
_STEP, _COARSE_STEP, _STEP_AT_JUMP = 0.5, 0.6, 0.3
#: The least of those, in SDs of the readings; and how fast they grow away from a jump.
_LEAST_STEP, _LEAST_AT_JUMP, _GROWTH = 0.1, 0.004, 0.1
#: The index's step in logits, without an error and with one.
_EXACT_INDEX_STEP, _INDEX_STEP = 0.6, 0.4
#: How many times those steps do to show whether a root exists.
_ROUGH = 2.0
#: Scores are smooth over this step in the logarithm of an error variance plus a floor.
VARIANCE_STEP, VARIANCE_FLOOR = 0.7, 0.02
#: The steps resolve every component of an error that is more likely than this.
_RARE = 0.05
_LEAST_VARIANCE, _BULK_ROWS = 1e-8, 50_000
#: Far less than a difference moves anything, and far more than rounding does.
UNMOVED = 1e-12


def variance_stencil(variances: Array) -> tuple[Array, Array]:
    nodes, weights = chebyshev_stencil(np.log1p(variances / VARIANCE_FLOOR), VARIANCE_STEP)
    return VARIANCE_FLOOR * np.expm1(nodes), weights


@dataclass(frozen=True)
class Index:
    """The index of each row, at some coefficients."""

    #: The index is level + slopes × the noisy variables: (rows or 1,) and (variables, rows or 1).
    level: Array
    slopes: Array
    variances: Array
    #: The covariance of its error with those of the variables that it holds.
    covariances: Array

    def at(self, x: Array, rows: Array | slice = slice(None)) -> Array:
        if not self.slopes.any():
            return np.broadcast_to(batched.columns(self.level[None], rows)[0], x.shape[1])
        return self.level[rows] + batched.dot(batched.columns(self.slopes, rows), x)


@dataclass(frozen=True)
class Tables:
    """M on a grid, for several t."""

    index: Index
    axes: list[Axis]
    #: All the numbers that the tables depend on, beside the working density.
    key: tuple[float, ...]
    #: That of the index's error, and how much of each row's score comes from these tables.
    variance: float
    weights: Array
    operators: Operators
    outcomes: Axis
    #: Shape (ts, functions, outcomes, *axes). With a noisy index, the last function is the
    #: index's, less the reading times the constant's, over the error variance.
    scores: Array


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
        self.compensator_score = self.loadings[size:] @ self.to_axes
        self.own_error = block.error[:, size:, size:] - root[size:] @ root[size:].T
        self.noisy_index = bool(self.own_error.any())
        self.error_sds = [partial(model.measurement.error_sd, j, sd) for j, sd in enumerate(sds)]
        self.noisy = [self.noisy_index, *(sds > 0)]
        #: Each axis's error, in units of its SD.
        self.distributions = [
            model.measurement.distributions[j].of_mean(np.asarray(block.counts)[j, 0])
            if j in model.measurement.distributions
            else NORMAL
            for j in range(size)
        ]
        self._coarseness = _ROUGH if model.is_screening else 1.0
        values = self.to_axes @ block.readings[:size]
        self.axes = [self._axis(j, values[j]) for j in range(size)]

    def with_rows(self, block: Block) -> "Grid":
        """The same grid, for rows that stand for its own."""
        other = copy(self)
        other.block, other._errors, other._fixed_density = block, self._errors, self._fixed_density
        return other

    def _axis(self, j: int, values: Array) -> Axis:
        jumps = (*self.model.basis.jumps, *[np.zeros(0)] * self.size)[j]
        # Where errors are correlated, a jump runs askew to all but the first axis.
        jumps = jumps if np.count_nonzero(self.to_axes[j]) == 1 else jumps[:0]
        # A long tail inflates the SD, which is 1, beyond the width of the bulk.
        bulk = float(
            np.clip(
                np.ptp(np.quantile(values[:: 1 + len(values) // _BULK_ROWS], [0.1, 0.9])), 0.3, 1
            )
        )
        usual = _STEP if sum(self.noisy) == 1 else _COARSE_STEP
        usual *= self._coarseness / (self.model.grid_refinement or self.model.family.steepness**0.5)

        law = self.distributions[j]

        def step(x: Array) -> Array:
            sd = self.error_sds[j](x) * min(1, law.sds[law.proportions > _RARE].min())
            blur = sd / np.sqrt(1 + sd**2)
            near = np.maximum(_STEP_AT_JUMP / _STEP * usual * blur, _LEAST_AT_JUMP)
            far = np.maximum(usual * blur, _LEAST_STEP * bulk / (self.model.grid_refinement or 1))
            # A large t would mistake any kink in the steps for information about the jump.
            closeness = (1 / (near**2 + (_GROWTH * (x - jumps[:, None])) ** 2)).sum(axis=0)
            return (far**-2 + closeness) ** -0.5

        values = _widened(values, 1.0)
        ends = np.array([values.min(), values.max()])
        margin = np.maximum(
            _MARGIN * law.tail_sd * self.error_sds[j](ends), STENCIL_NODES / 2 * _LEAST_STEP
        ).max()
        return Axis.graded(values, margin, step, jumps)

    @cached_property
    def _errors(self) -> list[Array | None]:
        def matrix(axis: Axis, law: ErrorDistribution, sd: Array) -> Array:
            parts = zip(law.proportions, law.centres, law.sds, strict=True)
            return reduce(
                np.add, (p * axis.normal_kernel((s * sd) ** 2, m * sd) for p, m, s in parts)
            )

        axes = zip(self.axes, self.distributions, self.error_sds, self.noisy[1:], strict=True)
        return [matrix(a, law, sd(a.nodes)) if noisy else None for a, law, sd, noisy in axes]

    @cached_property
    def _functions(self) -> Array:
        """The basis, without the variables in the index: (functions, *axes)."""
        basis, shape = self.model.basis, [len(axis) for axis in self.axes]
        x = np.zeros((basis.n_noisy, math.prod(shape)))
        x[: self.size] = self.loadings[: self.size] @ _points(self.axes)
        held = np.arange(1 + self.size, 1 + basis.n_noisy)
        return np.delete(basis.expected(x), held, axis=0).reshape(-1, *shape)

    def index(self, eta: Eta) -> Index:
        slopes = eta.slopes[self.size :]
        covariances = batched.apply(self.own_error, slopes) if len(slopes) else slopes
        variances = np.einsum("an,an->n", slopes, covariances)
        return Index(
            eta.level,
            np.vstack([-self.compensator_score.T @ slopes, slopes]),
            variances,
            covariances,
        )

    @property
    def _slides(self) -> bool:
        """Whether an exact index needs no axis, as it can be taken off the outcome."""
        return self.model.family.is_least_squares and not self.noisy_index

    def _values(self, index: Index) -> Array:
        """At the readings: one, if the rows share it."""
        return index.at(self.block.readings) if index.slopes.any() else index.level

    def outcomes(self, index: Index) -> Array:
        """The rows' y, as the tables take it."""
        if self._slides and np.ptp(values := self._values(index)):
            return self.block.y - (values - values[0])
        return np.asarray(self.block.y)

    def _index_axes(self, index: Index) -> Iterator[tuple[Axis, float, Array]]:
        """For each tabulated variance of the index: an axis, that, and the rows' weights."""
        values, steepness = self._values(index), self.model.family.steepness
        # A peak needs fewer nodes to interpolate it than to integrate over it.
        steepness = steepness if self.model.grid_refinement is None else max(1.0, steepness / 2)
        steepness /= self._coarseness
        if not self.noisy_index:
            step = _EXACT_INDEX_STEP / steepness
            axis, flat = Axis(values[:1], *np.ones((2, 1))), self._slides or not np.ptp(values)
            axis = axis if flat else Axis.even(values, (STENCIL_NODES / 2 - 1) * step, step)
            yield axis, 0.0, np.ones(1)
            return
        step = _INDEX_STEP / steepness
        values = _widened(values, float(np.linalg.norm(index.slopes.mean(axis=1))))
        for variance, weights in zip(*variance_stencil(index.variances), strict=True):
            axis = Axis.even(
                values, max(_MARGIN * math.sqrt(variance), STENCIL_NODES / 2 * step), step
            )
            yield axis, max(variance, _LEAST_VARIANCE), weights

    def cost(self, eta: Eta, theta: float, t: int) -> tuple[float, float]:
        """The operations of one pass, and the bytes of its largest array. Nothing is built."""
        work, memory = 0.0, 0.0
        functions = len(self.model.basis) - self.model.basis.n_noisy + self.size + self.noisy_index
        functions += self.model.has_dispersion
        index = self.index(eta)
        count = len(self.model.family.support(self.outcomes(index)).axis)
        for axis, _, _ in self._index_axes(index) if any(self.noisy) else ():
            shape = [len(axis), *map(len, self.axes)]
            series, squaring = operations([count, *shape], self.noisy, functions, theta, t)
            stencil = math.prod(min(STENCIL_NODES, length) for length in shape) * (
                STENCIL_NODES if count > 2 else 1
            )
            work += min(series, squaring) + 30.0 * stencil * functions * len(self.block)
            width = max(functions, shape[-1] * (squaring < series))
            memory = max(memory, 8.0 * count * math.prod(shape) * width, 8.0 * max(shape) ** 2)
        return work, memory

    def tables(
        self, eta: Eta, theta: float, ts: Sequence[int], like: Sequence[Tables] = ()
    ) -> Iterator[Tables]:
        """One for each variance of the index.

        ``like`` are those of nearly this η. They lend their working density, and whatever else has
        not moved.
        """
        family, index, size = self.model.family, self.index(eta), self.size
        support = family.support(self.outcomes(index))
        family = (
            family.with_log_dispersion(eta.log_dispersion) if self.model.has_dispersion else family
        )
        slopes = eta.slopes[:size, 0] - index.slopes[:size, 0]
        coefficients = np.concatenate([[0], slopes, eta.higher[:, 0]])
        shape = (*coefficients.tolist(), eta.log_dispersion)
        curve = (self._functions.T @ coefficients).T
        for axis, variance, weights in self._index_axes(index):
            gaps = [abs(each.variance - variance) for each in like]
            near = like[gaps.index(min(gaps))] if like else None
            axis = near.axes[0] if near and len(axis) > 1 else axis
            key = (*shape, variance, axis.nodes[0])
            if near and all(abs(a - b) < UNMOVED for a, b in zip(key, near.key, strict=True)):
                yield replace(near, index=index, weights=weights)
                continue
            axes, along = [axis, *self.axes], along_index(axis, size)
            level = np.clip(along + curve, *support.limits)
            probabilities, score = family.tabulated(support.axis, level)
            full = self._functions[:, None, None] * score
            if self.model.has_dispersion:
                outcomes = along_index(support.axis, 1 + size)
                full = np.concatenate([full, family.dispersion_scores(outcomes, level)])
            if self.noisy_index:
                full, error = np.concatenate([full, [along * score]]), axis.normal_kernel(variance)
                density = near.operators.density if near else self._density(axes, index)
                operators = Operators(probabilities, [error, *self._errors], density)
            else:
                operators = Operators(probabilities, [None, *self._errors], self._fixed_density)
            scores = np.array(operators.scores(full, theta, ts))
            if self.noisy_index:
                scores[:, -1] = (scores[:, -1] - along * scores[:, 0]) / variance
            yield Tables(index, axes, key, variance, weights, operators, support.axis, scores)

    @cached_property
    def _fixed_density(self) -> Array:
        return self._density(self.axes, None)

    def _density(self, axes: list[Axis], index: Index | None) -> Array:
        """The working model's mass at each point. How the rows' means differ is taken as normal."""
        block, working = self.block, self.working
        means, own, weights = working.mean(block), working.components(block), np.abs(block.weights)
        to_axes = np.pad(self.to_axes, ((0, 0), (0, len(means) - self.size)))
        centres, weights = to_axes @ means, weights / weights.sum()
        if index:
            to_axes = np.vstack([np.broadcast_to(index.slopes, means.shape) @ weights, to_axes])
            centres = np.vstack([index.at(means), centres])
        offsets = centres - (centre := centres @ weights)[:, None]
        covariances = to_axes @ own.covariances @ to_axes.T + (offsets * weights) @ offsets.T
        # At slopes near zero the index would have no spread.
        covariances[:, 0, 0] += _INDEX_STEP**2 / 16 if index else 0
        mixture = NormalMixture(own.proportions, centre + own.means @ to_axes.T, covariances)
        steps = [np.interp(x, a.nodes, a.widths) for x, a in zip(centre, axes, strict=True)]
        masses = math.prod(np.ix_(*(axis.weights for axis in axes)))
        return (
            working.density(mixture, _points(axes), np.array(steps)).reshape(np.shape(masses))
            * masses
        )


def along_index(index: Axis, size: int) -> Array:
    return index.nodes.reshape(-1, *[1] * size)


def _widened(values: Array, sd: float) -> Array:
    """An axis for a few rows must not hug their readings, or M would depend on those."""
    return np.append(values, values.mean() + sd * np.linspace(-2, 2, 9))


def _points(axes: list[Axis]) -> Array:
    mesh = np.meshgrid(*(axis.nodes for axis in axes), indexing="ij")
    return np.reshape(mesh, (len(axes), math.prod(map(len, axes))))
