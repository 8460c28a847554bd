"""Tabulate M on one grid, for rows that share a working density, an error and the shape of η.

The first ``n_separate`` noisy variables have an axis each, sheared so that their errors are
independent. The rest of η is called the index: the exact terms, the offset, and the linear terms of
the other noisy variables. It has one more axis, which comes first. Given the errors on all those
axes, the remaining error of the index's variables is independent of y, so it needs no axis.
"""

import math
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np

from ..._model.block import Block
from ..._model.error_distribution import NORMAL
from ..._model.model import Model
from ..._model.taper import Taper
from ..._numerics import batched
from ..._numerics.basis import Eta
from ..._numerics.batched import Array
from ..._numerics.lattice import STENCIL_NODES, Axis
from ..._numerics.mixture import NormalMixture
from .grid_axes import (
    INDEX_STEP,
    exact_index_axis,
    noisy_index_axes,
    trimmed,
    variable_axis,
    variance_stencil,
)
from .operators import OPERATIONS_PER_VALUE, Operators, Strides, operation_counts
from .working_model import NormalModel, WorkingModel

#: Scores are divided by the index's error variance, so that is kept above zero.
_MIN_VARIANCE = 1e-8
#: An axis covers the readings up to this many SDs of the error beyond a limit.
_BEYOND_LIMIT = 2.0
#: A taper rises over at least this many of an axis's steps, so that the nodes resolve it.
_TAPER_STEPS = 2.3
#: The relative error that skipping nodes may leave in the iteration's roughest functions.
_ALIASING = 0.05
#: A longer stride in y would leave too few nodes in the margins of its axis.
_MAX_Y_STRIDE = 3
#: Axes still serve after the readings move by this many SDs.
_SMALL_SHIFT = 0.1
#: A change under this is rounding. A finite difference moves things far more.
UNCHANGED = 1e-12


@dataclass(frozen=True)
class Index:
    """Each row's index, level + slopes · x, at some coefficients."""

    #: Shapes (rows or 1,) and (noisy variables, rows or 1).
    level: Array
    slopes: Array
    #: The variance of its error, and that error's covariances with those of its variables.
    variances: Array
    covariances: Array

    def at(self, x: Array, rows: Array | slice = slice(None)) -> Array:
        if not self.slopes.any():
            return np.broadcast_to(batched.columns(self.level[None], rows)[0], x.shape[1])
        return self.level[rows] + batched.dot(batched.columns(self.slopes, rows), x)


@dataclass(frozen=True)
class Tables:
    """M at a grid's nodes, for several t and one error variance of the index."""

    index: Index
    #: The index's axis, then the variables'.
    axes: list[Axis]
    #: All the numbers that the tables depend on, apart from the working density.
    key: tuple[float, ...]
    #: The index's error variance, and each row's weight in the interpolation between variances.
    variance: float
    weights: Array
    operators: Operators
    strides: Strides
    outcomes: Axis
    #: Shape (ts, functions, outcomes, *axes). With a noisy index, the last function is
    #: (the index's M − its reading × the intercept's M) / its error variance.
    scores: Array


class Grid:
    """The axes and the working density that serve the rows of ``block``, whatever their y.

    The standard errors move each error parameter a little. The grid before that move is then the
    ``base``. Unless the error's variance has moved, its axes and working density serve again, and
    so may its tables.
    """

    def __init__(
        self,
        model: Model,
        working: WorkingModel,
        n_separate: int,
        block: Block,
        base: "Grid | None" = None,
    ) -> None:
        self.model = model
        self.working = working
        self.n_separate = n_separate
        self.block = block
        # Shape (noisy variables, n_separate).
        root = batched.cholesky(block.error[:1])[0, :, :n_separate]
        sds = np.diag(root)
        loadings = root / np.where(sds > 0, sds, 1) + np.eye(*root.shape) * (sds == 0)
        self.from_axes = loadings[:n_separate]
        self.to_axes = np.linalg.inv(self.from_axes)
        #: The regression of the errors of the index's variables on those of the separate ones.
        self.error_slopes = loadings[n_separate:] @ self.to_axes
        explained = root[n_separate:] @ root[n_separate:].T
        self.residual_error = block.error[:, n_separate:, n_separate:] - explained
        self.has_noisy_index = bool(self.residual_error.any())
        #: For each axis, with the index's first.
        self.is_noisy = [self.has_noisy_index, *(sds > 0)]
        #: For each variable's axis: its error's SD as a function of x, and its distribution in SDs.
        self.error_sds = [partial(model.measurement.error_sd, j, sd) for j, sd in enumerate(sds)]
        self.distributions = [
            model.measurement.distributions[j].of_mean(np.asarray(block.counts)[j, 0])
            if j in model.measurement.distributions
            else NORMAL
            for j in range(n_separate)
        ]
        #: The latest tables of an exact index, by their arguments. Grids with one error share it.
        self._latest = dict[tuple[float, ...], Tables]()
        if base and self._is_near(base):
            self._borrow(base)
        else:
            self.axes = self._new_axes()

    def _is_near(self, other: "Grid") -> bool:
        """Tell whether the axes of a grid with the same rows would suit this one."""
        model = self.model
        if model.basis is not other.model.basis or model.is_screening != other.model.is_screening:
            return False
        if self.is_noisy != other.is_noisy:
            return False
        separate = slice(self.n_separate)
        shifts = self.block.readings[separate] - other.block.readings[separate]
        error, other_error = (grid.block.error[0, separate, separate] for grid in (self, other))
        return np.array_equal(error, other_error) and bool((np.abs(shifts) < _SMALL_SHIFT).all())

    def _borrow(self, base: "Grid") -> None:
        self.axes = base.axes
        self._functions = base._functions
        if self.has_noisy_index:
            return
        self._fixed_density = base._fixed_density
        pairs = zip(self._measurement_tables, base._measurement_tables, strict=True)
        if all(np.array_equal(ours, theirs) for ours, theirs in pairs):
            self._latest = base._latest

    @property
    def _measurement_tables(self) -> list[Any]:
        return [*self._error_kernels, self._taper_at_nodes]

    def _new_axes(self) -> list[Axis]:
        block = self.block
        n_separate = self.n_separate
        readings = block.readings[:n_separate]
        if block.limits is not None:
            # The axes need only reach the true values that could give an uncensored reading.
            limits = block.limits[:, :n_separate, :1]
            reach = _BEYOND_LIMIT * np.sqrt(np.diag(block.error[0]))[:n_separate, None]
            is_beyond = block.censored[:n_separate]
            readings = np.where(is_beyond, np.clip(readings, *limits) + is_beyond * reach, readings)
        readings = self.to_axes @ readings
        return [self._axis(j, readings[j]) for j in range(n_separate)]

    def with_rows(self, block: Block) -> "Grid":
        """Return the same grid and working density, for rows that stand for this grid's."""
        other = copy(self)
        other.block = block
        other._error_kernels = self._error_kernels
        other._fixed_density = self._fixed_density
        return other

    def _axis(self, j: int, readings: Array) -> Axis:
        all_jumps = self.model.basis.jumps
        # Where errors are correlated, a jump runs askew to all but the first axis.
        has_jumps = j < len(all_jumps) and np.count_nonzero(self.to_axes[j]) == 1
        jumps = all_jumps[j] if has_jumps else np.zeros(0)
        error = self.distributions[j], self.error_sds[j]
        return variable_axis(self.model, readings, *error, jumps, sum(self.is_noisy))

    @cached_property
    def _error_kernels(self) -> list[Array | None]:
        """p(w | x) on each variable's axis, or None where that has no error."""

        def kernel(j: int) -> Array:
            axis, mixture = self.axes[j], self.distributions[j]
            sd = self.error_sds[j](axis.nodes)
            components = zip(mixture.proportions, mixture.centres, mixture.sds, strict=True)
            kernels = (p * axis.normal_kernel((s * sd) ** 2, m * sd) for p, m, s in components)
            return reduce(np.add, kernels)

        return [kernel(j) if is_noisy else None for j, is_noisy in enumerate(self.is_noisy[1:])]

    @cached_property
    def taper(self) -> Taper | None:
        """The taper of the separate variables, which the censored ones are among."""
        if self.block.limits is None:
            return None
        limits = self.block.limits[:, : self.n_separate, :1]
        widths = self.model.measurement.taper_widths[:, : self.n_separate].copy()
        for j, axis in enumerate(self.axes):
            steps = np.interp(limits[:, j], axis.nodes, axis.widths) * self.is_noisy[1 + j]
            widths[:, j] = np.maximum(widths[:, j], _TAPER_STEPS * steps)
        return Taper(limits, widths)

    @cached_property
    def _taper_at_nodes(self) -> Array | None:
        if self.taper is None:
            return None
        return self.taper(self.from_axes @ _points(self.axes)).reshape(*map(len, self.axes))

    @cached_property
    def _functions(self) -> Array:
        """The basis functions, apart from the index's variables: (functions, *axes)."""
        basis = self.model.basis
        shape = [len(axis) for axis in self.axes]
        x = np.zeros((basis.n_noisy, math.prod(shape)))
        x[: self.n_separate] = self.from_axes @ _points(self.axes)
        in_index = np.arange(1 + self.n_separate, 1 + basis.n_noisy)
        return np.delete(basis.expected(x), in_index, axis=0).reshape(-1, *shape)

    def _index(self, eta: Eta) -> Index:
        slopes = eta.slopes[self.n_separate :]
        covariances = batched.apply(self.residual_error, slopes) if len(slopes) else slopes
        variances = np.einsum("an,an->n", slopes, covariances)
        # These slopes on the separate variables make the index's error independent of theirs.
        shear = -self.error_slopes.T @ slopes
        return Index(eta.level, np.vstack([shear, slopes]), variances, covariances)

    @property
    def subtracts_index(self) -> bool:
        """Whether the index is subtracted from y, so that it needs no axis."""
        return self.model.family.is_least_squares and not self.has_noisy_index

    def _index_readings(self, index: Index) -> Array:
        """Return the index at the readings, with shape (1,) if the rows share it."""
        return index.at(self.block.readings) if index.slopes.any() else index.level

    def outcomes(self, index: Index) -> Array:
        """Return the rows' y, moved to the first row's index if that is subtracted."""
        if self.subtracts_index:
            values = self._index_readings(index)
            if np.ptp(values):
                return self.block.y - (values - values[0])
        return np.asarray(self.block.y)

    def _index_axes(self, index: Index) -> Iterator[tuple[Axis, float, Array]]:
        """Yield the index's axis, its error variance and the rows' weights, for each table."""
        values = self._index_readings(index)
        if self.has_noisy_index:
            variances, weights = variance_stencil(index.variances)
            sd = float(np.linalg.norm(index.slopes.mean(axis=1)))
            axes = noisy_index_axes(self.model, values, sd, variances)
            yield from zip(axes, np.maximum(variances, _MIN_VARIANCE), weights, strict=True)
        elif self.subtracts_index or not np.ptp(values):
            yield Axis(values[:1], np.ones(1), np.ones(1)), 0.0, np.ones(1)
        else:
            yield exact_index_axis(self.model, values), 0.0, np.ones(1)

    def cost(self, eta: Eta, theta: float, t: int) -> tuple[float, float]:
        """Return the operations of one pass and the bytes of its largest array, building none."""
        operations = memory = 0.0
        if not any(self.is_noisy):
            return operations, memory
        basis = self.model.basis
        n_functions = len(basis) - basis.n_noisy + self.n_separate
        n_functions += self.has_noisy_index + self.model.has_dispersion
        index = self._index(eta)
        n_outcomes = len(self.model.family.support(self.outcomes(index)).axis)
        for axis, _, _ in self._index_axes(index):
            shape = [n_outcomes, len(axis), *map(len, self.axes)]
            series, squaring = operation_counts(shape, self.is_noisy, n_functions, theta, t)
            stencil = math.prod(min(STENCIL_NODES, length) for length in shape[1:])
            if n_outcomes > 2:
                stencil *= STENCIL_NODES
            interpolation = OPERATIONS_PER_VALUE * stencil * n_functions * len(self.block)
            operations += min(series, squaring) + interpolation
            width = max(n_functions, shape[-1]) if squaring < series else n_functions
            memory = max(memory, 8.0 * math.prod(shape) * width, 8.0 * max(shape[1:]) ** 2)
        return operations, memory

    def tables(
        self, eta: Eta, theta: float, ts: Sequence[int], base: Sequence[Tables] = ()
    ) -> Iterator[Tables]:
        """Yield the tables of each error variance of the index.

        In a finite difference, ``base`` are the tables before the step. Their axes and working
        density are held fixed, and they are reused whole if the step has not changed them.
        """
        family = self.model.family
        index = self._index(eta)
        support = family.support(self.outcomes(index))
        if self.model.has_dispersion:
            family = family.with_log_dispersion(eta.log_dispersion)
        slopes = eta.slopes[: self.n_separate, 0] - index.slopes[: self.n_separate, 0]
        coefficients = np.concatenate([[0], slopes, eta.higher[:, 0]])
        eta_less_index = (self._functions.T @ coefficients).T
        for axis, variance, weights in self._index_axes(index):
            gaps = [abs(tables.variance - variance) for tables in base]
            before = base[gaps.index(min(gaps))] if base else None
            if before and len(axis) > 1:
                axis = before.axes[0]
            elif len(axis) > 1 and not self.has_noisy_index:
                axis = trimmed(axis, self._index_readings(index), np.abs(self.block.weights))
            key = (*coefficients.tolist(), eta.log_dispersion, variance, axis.nodes[0])
            if before and all(abs(a - b) < UNCHANGED for a, b in zip(key, before.key, strict=True)):
                yield replace(before, index=index, weights=weights)
                continue
            arguments = (*key, len(axis), *support.axis.nodes[[0, -1]], *support.limits, theta, *ts)
            if not base and arguments in self._latest:
                yield replace(self._latest[arguments], index=index)
                continue
            axes = [axis, *self.axes]
            index_nodes = leading_nodes(axis, self.n_separate)
            eta_at_nodes = np.clip(index_nodes + eta_less_index, *support.limits)
            probabilities, score = family.tabulated(support.axis, eta_at_nodes)
            ordinary = self._functions[:, None, None] * score  # S*: (functions, outcomes, *axes)
            if self.model.has_dispersion:
                y = leading_nodes(support.axis, len(axes))
                ordinary = np.concatenate([ordinary, family.dispersion_scores(y, eta_at_nodes)])
            if self.has_noisy_index:
                ordinary = np.concatenate([ordinary, [index_nodes * score]])
                kernels = [axis.normal_kernel(variance), *self._error_kernels]
                density = before.operators.density if before else self._density(axes, index)
            else:
                kernels = [None, *self._error_kernels]
                density = self._fixed_density
            operators = Operators(probabilities, kernels, density, self._taper_at_nodes)
            if before:
                strides = before.strides
            else:
                theta_t = theta * (ts[-1] + 1)
                limit = self._longest_strides(axis, variance, support.axis, eta, theta_t)
                strides = operators.resolving(score, limit)
            scores = np.array(operators.scores(ordinary, theta, strides, ts))
            if self.has_noisy_index:
                scores[:, -1] = (scores[:, -1] - index_nodes * scores[:, 0]) / variance
            tables = Tables(
                index, axes, key, variance, weights, operators, strides, support.axis, scores
            )
            if not (base or self.has_noisy_index):
                self._latest.clear()
                self._latest[arguments] = tables
            yield tables

    @cached_property
    def _steps_per_sd(self) -> list[float]:
        """For each variable's axis, the fewest steps in an SD of its error.

        It is zero where a jump or a taper needs every node.
        """
        result = []
        for j, axis in enumerate(self.axes):
            sds = self.error_sds[j](axis.nodes) * self.distributions[j].sds.min()
            is_smooth = self.model.basis.n_pieces == 1 and j not in self.model.measurement.censored
            result.append(float(np.min(sds / axis.widths)) if is_smooth else 0.0)
        return result

    def _longest_strides(
        self, index_axis: Axis, variance: float, outcomes: Axis, eta: Eta, theta_t: float
    ) -> Strides:
        """Return the longest strides that resolve the errors, and a normal y's residual."""
        # With a step of h SDs, a sum over w errs by exp(−π² / h²), and the iteration adds θt such.
        longest_step = math.pi / math.sqrt(math.log(max(theta_t, 30) / _ALIASING))
        steps_per_sd = [variance**0.5 / index_axis.widths[0], *self._steps_per_sd]
        longest = (max(1, int(longest_step * steps)) for steps in steps_per_sd)
        # Long strides arise where y says much about X. The fit is then sensitive, so they are cut.
        w = tuple(stride - stride // 4 for stride in longest)
        y = 1
        if self.model.has_dispersion:
            residual_sd = math.exp(min(eta.log_dispersion, 25) / 2)
            y = int(np.clip(longest_step * residual_sd / outcomes.widths[0], 1, _MAX_Y_STRIDE))
        return Strides(w if self._skips_x else (1,) * len(w), w, y)

    @property
    def _skips_x(self) -> bool:
        """Whether the sums may skip nodes in x. One axis gains little, and a curve needs all."""
        # Skipping alters the working model, and a normal one defines the paper's estimator.
        is_papers = isinstance(self.working, NormalModel)
        return sum(self.is_noisy) > 1 and not (self.model.basis.curves or is_papers)

    @cached_property
    def _fixed_density(self) -> Array:
        """The working density where the index is exact, so that no coefficient enters it."""
        return self._density(self.axes, None)

    def _density(self, axes: list[Axis], index: Index | None) -> Array:
        """Return the working model's mass at each node. The rows' means are taken as normal."""
        weights = np.abs(self.block.weights)
        weights /= weights.sum()
        means = self.working.mean(self.block)  # (noisy variables, rows)
        to_axes = np.pad(self.to_axes, ((0, 0), (0, len(means) - self.n_separate)))
        row_centres = to_axes @ means
        if index:
            to_axes = np.vstack([np.broadcast_to(index.slopes, means.shape) @ weights, to_axes])
            row_centres = np.vstack([index.at(means), row_centres])
        centre = row_centres @ weights
        offsets = row_centres - centre[:, None]
        residual = self.working.components(self.block)
        covariances = to_axes @ residual.covariances @ to_axes.T + (offsets * weights) @ offsets.T
        if index:
            # At slopes near zero the index would have no variance.
            covariances[:, 0, 0] += INDEX_STEP**2 / 16
        component_means = centre + residual.means @ to_axes.T
        mixture = NormalMixture(residual.proportions, component_means, covariances)
        steps = [
            np.interp(x, axis.nodes, axis.widths) for x, axis in zip(centre, axes, strict=True)
        ]
        volumes = math.prod(np.ix_(*(axis.weights for axis in axes)))
        density = self.working.density(mixture, _points(axes), np.array(steps))
        return density.reshape(np.shape(volumes)) * volumes


def leading_nodes(axis: Axis, n_later_axes: int) -> Array:
    """Return the nodes, shaped to broadcast against this many axes that follow."""
    return axis.nodes.reshape(-1, *[1] * n_later_axes)


def _points(axes: list[Axis]) -> Array:
    """Return every node of the grid, with shape (axes, nodes)."""
    mesh = np.meshgrid(*(axis.nodes for axis in axes), indexing="ij")
    return np.reshape(mesh, (len(axes), math.prod(map(len, axes))))
