"""Divide the rows among grids, and sum their M into the estimating equation at a finite t.

This folder's ``__init__`` defines M, θ and t, and ``grid`` defines ``n_separate`` and the index.

A row whose error variance, or whose coefficient of a curve, is not one of a few is interpolated
between grids. It appears in each, with that grid's values, and its weight is multiplied by a
Lagrange weight. Those "fractions" sum to 1 for each row, but can be negative.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import groupby, islice, product, starmap, zip_longest
from typing import Any

import numpy as np

from ..._model.block import Block
from ..._model.measurement_model import MISSING_READING_VARIANCE
from ..._model.model import Model
from ..._model.problem import Problem
from ..._numerics import batched
from ..._numerics.basis import Eta
from ..._numerics.batched import Array
from ..._numerics.lattice import chebyshev_stencil
from ..._refusal import Refusal
from ..._solve.equation import OutOfRegion, RowEquation
from ..._solve.jacobian import linearised, with_derivatives
from .grid import Grid
from .grid_axes import variance_stencil
from .grid_rows import GridRows, Layer
from .working_model import WorkingModel

#: The size limits. Past them a fit would take more than minutes, or too much memory.
MAX_AXES = 3
MAX_GRIDS = 1000
MAX_TABLE_BYTES = 2**26
#: The arithmetic operations in one pass over all the grids, at the start of a search.
MAX_OPERATIONS = 4e10
#: A trial step of the search is rejected if a single grid would need this many.
_MAX_TRIAL_OPERATIONS = 4 * MAX_OPERATIONS
#: No more interpolation weights than this are kept between passes, to limit memory.
_MAX_KEPT_WEIGHTS = 2**25
#: Up to this many distinct error covariances get a grid each. More are interpolated.
_MAX_ERROR_PATTERNS = 12
#: Limits that differ by row are moved to about this many values, as each needs a grid.
_MAX_LIMITS = 5
#: The search for a root scales every error variance, by no less than this.
_LEAST_ERROR_SCALE = 1e-4
#: Scores are smooth over this many SDs of an exact column that interacts with a curve.
_FACTOR_STEP = 1.0


class GridTooLarge(Refusal):
    @classmethod
    def since(cls, cause: str) -> "GridTooLarge":
        return cls(
            f"The model is past a limit of the quadrature grid: {cause}.",
            "Use fewer curves or interactions, or a lower t or solver='auto' if you set either.",
        )


def refuse_many_axes(n_separate: int, model: Model) -> None:
    n_axes = min(n_separate + 1, model.basis.n_noisy)
    if n_axes > MAX_AXES:
        raise GridTooLarge.since(f"the noisy columns need {n_axes} axes, and it has {MAX_AXES}")


@dataclass(frozen=True)
class _Subset:
    """Fractions of some rows, on their way to one grid. ``GridRows`` explains the fields."""

    block: Block
    positions: Array
    fractions: Array

    @classmethod
    def of(cls, block: Block, positions: Array) -> "_Subset":
        """Take the whole of the rows at these increasing positions."""
        rows = block if len(positions) == len(block) else block[positions]
        return cls(rows, positions, np.ones(len(positions)))

    def weighted_by(self, fractions: Array) -> "_Subset":
        """Multiply by these fractions, and drop the rows that get zero."""
        if fractions.all():
            return replace(self, fractions=self.fractions * fractions)
        rows = np.flatnonzero(fractions)
        fractions = self.fractions[rows] * fractions[rows]
        return _Subset(self.block[rows], self.positions[rows], fractions)

    def with_block(self, **changes: Any) -> "_Subset":
        return replace(self, block=replace(self.block, **changes))


@dataclass(frozen=True)
class Grids:
    """All of a problem's rows, in subsets that share a grid."""

    problem: Problem
    subsets: list[GridRows]

    @classmethod
    def of(
        cls, working: WorkingModel, n_separate: int, problem: Problem, base: "Grids | None" = None
    ) -> "Grids":
        """Divide the rows. A grid borrows what it can from the one in ``base`` with its rows."""
        model = problem.model
        refuse_many_axes(n_separate, model)
        block = _with_few_limits(_without_error_at_zeros(problem.merged()), model)
        n_readings = [np.asarray(block.counts)[j] for j in model.measurement.distributions]
        labels = np.vstack(
            [working.labels(block, n_separate), *n_readings, *_patterns(block, model)]
        )
        subsets = list[_Subset]()
        for one_label in _equal_columns(labels):
            for one_error in _split_by_error(block, one_label, n_separate):
                modifiers = _effect_modifiers(one_error.block, n_separate, model)
                for subset in _split_by_factors(one_error, modifiers):
                    subsets.append(subset)
                    if len(subsets) > MAX_GRIDS:
                        raise GridTooLarge.since(f"the rows differ in over {MAX_GRIDS:,} ways")
        with_grids = []
        earlier = iter(base.subsets if base else ())
        # Subsets that differ only in their error still share the array of their factors.
        for _, same_rows in groupby(subsets, lambda each: id(each.block.factors)):
            group = list(same_rows)
            positions = group[0].positions
            twin = next(earlier, None)
            lenders = twin.grids if twin and np.array_equal(twin.positions, positions) else []
            grids = [
                Grid(model, working, n_separate, each.block, lender)
                for each, lender in zip_longest(group, lenders[: len(group)])
            ]
            fractions = np.array([each.fractions for each in group])
            with_grids.append(GridRows(grids, positions, fractions))
        n_weights = sum(len(each.block) * each.weights_per_row for each in with_grids)
        for each in with_grids:
            each.keeps_weights = n_weights <= _MAX_KEPT_WEIGHTS
        return cls(problem, with_grids)

    @property
    def share_eta(self) -> bool:
        """Whether the rows of each grid share η."""
        return all(subset.shares_eta for subset in self.subsets)

    def for_pilot(self, pilot: Problem) -> "Grids":
        """Return a pilot's grids. Bins of rows that have one grid and one η can use that grid."""
        if pilot is self.problem:
            return self
        grid = self.subsets[0].grid
        has_one_grid = len(self.subsets) == len(self.subsets[0].grids) == 1
        if pilot is self.problem.binned and has_one_grid and self.share_eta:
            grid = grid.with_rows(pilot.merged())
            return Grids(pilot, [GridRows([grid], np.arange(len(pilot)), np.ones((1, len(pilot))))])
        return Grids.of(grid.working, grid.n_separate, pilot)

    def etas(self, coef: Array) -> Iterator[tuple[GridRows, Eta]]:
        for subset in self.subsets:
            block = subset.representative if subset.shares_eta else subset.block
            yield subset, self.problem.model.eta(coef, block)

    def cost(self, coef: Array, theta: float, t: int) -> float:
        """Return a pass's fraction of the limit on operations, or infinity if memory is short."""
        costs = [grid.cost(eta, theta, t) for each, eta in self.etas(coef) for grid in each.grids]
        operations, memory = np.transpose(costs)
        return np.inf if memory.max() > MAX_TABLE_BYTES else operations.sum() / MAX_OPERATIONS


class GridEquation(RowEquation):
    """Where rows share η, their sum and its Jacobian come from the tables without a pass."""

    def __init__(self, grids: Grids, theta: float, t: int) -> None:
        super().__init__(grids.problem, grids.problem.groups, is_calibrated=True)
        self.grids = grids
        self.theta = theta
        self.t = t

    def _etas(self, coef: Array) -> Iterator[tuple[GridRows, Eta]]:
        for subset, eta in self.grids.etas(coef):
            # A wild step of the search could ask for any length of the linear index's axis.
            costs = (grid.cost(eta, self.theta, self.t)[0] for grid in subset.grids)
            if subset.grid.has_noisy_index and max(costs) > _MAX_TRIAL_OPERATIONS:
                raise OutOfRegion
            yield subset, eta

    def _shared_layer(self, subset: GridRows, eta: Eta, base: Sequence[Layer] = ()) -> Layer:
        """Tabulate M. For a finite difference, ``base`` holds the layer at the unperturbed η."""
        return next(subset.layers(eta, self.theta, [self.t], base))

    def _shared_linearised(self, subset: GridRows, base: Layer, coef: Array) -> tuple[Array, Array]:
        """Return the sum (terms, 1) and the Jacobian of rows that share η."""

        def total(eta: Eta, _: Block) -> Array:
            return subset.total(self._shared_layer(subset, eta, [base]))

        return linearised(self.problem.model, total, coef, subset.representative)

    def _total(self, coef: Array) -> Array:
        model = self.problem.model
        total = np.zeros(len(coef))
        for subset, eta in self._etas(coef):
            if subset.shares_eta:
                sums = subset.total(self._shared_layer(subset, eta))
                total += model.sums(sums, subset.representative.factors, np.ones(1))
            else:
                scores = subset.scores(eta, self.theta, [self.t])[0]
                total += model.sums(scores, subset.block.factors, subset.block.weights)
        return total

    def _total_and_jacobian(self, coef: Array) -> tuple[Array, Array]:
        if not self.grids.share_eta:
            return super()._total_and_jacobian(coef)
        pairs = [
            self._shared_linearised(subset, self._shared_layer(subset, eta), coef)
            for subset, eta in self._etas(coef)
        ]
        totals, jacobians = zip(*pairs, strict=True)
        return reduce(np.add, totals)[:, 0], reduce(np.add, jacobians)

    def _linearise(self, coef: Array) -> tuple[Array, Array, list[Array]]:
        pairs = (self._linearise_subset(subset, eta, coef) for subset, eta in self._etas(coef))
        if len(self.grids.subsets) == 1:
            scores, jacobian = next(pairs)
        else:
            scores = np.zeros((len(coef), len(self.problem)))
            jacobian = np.zeros((len(coef), len(coef)))
            for subset, (its_scores, its_jacobian) in zip(self.grids.subsets, pairs, strict=True):
                scores[:, subset.positions] += its_scores
                jacobian += its_jacobian
        return scores.sum(axis=1), jacobian, [rows.T for rows in self.problem.by_group(scores.T)]

    def row_scores(self, coef: Array) -> Iterator[Array]:
        def of_subset(subset: GridRows, eta: Eta) -> Iterator[Array]:
            scores = subset.scores_near(eta, self.theta, self.t)
            return with_derivatives(lambda moved: scores(moved, subset.block), eta)

        subsets = self.grids.subsets
        for parts in zip(*starmap(of_subset, self._etas(coef)), strict=True):
            scores = np.zeros((len(parts[0]), len(self.problem)))
            for subset, part in zip(subsets, parts, strict=True):
                scores[:, subset.positions] += part
            yield scores

    def _linearise_subset(self, subset: GridRows, eta: Eta, coef: Array) -> tuple[Array, Array]:
        """Return the weighted scores (terms, rows) and the Jacobian of their sum."""
        model = self.problem.model
        if not subset.shares_eta:
            return linearised(
                model, subset.scores_near(eta, self.theta, self.t), coef, subset.block
            )
        layer = self._shared_layer(subset, eta)
        scores = model.per_term(subset.at_rows(layer)[0], subset.representative.factors)
        scores *= subset.block.weights
        return scores, self._shared_linearised(subset, layer, coef)[1]


def _without_error_at_zeros(block: Block) -> Block:
    """Make exact the filler of a true zero, on which η does not depend. No reading is missing."""
    is_filler = block.error >= MISSING_READING_VARIANCE * _LEAST_ERROR_SCALE
    return replace(block, error=np.where(is_filler, 0, block.error)) if is_filler.any() else block


def _with_few_limits(block: Block, model: Model) -> Block:
    """Move the rows' limits inwards to a few values. A narrower taper is still unbiased."""
    if block.limits is None:
        return block
    limits = block.limits.copy()
    for (end, sign), j in product(enumerate((1, -1)), model.measurement.censored):
        finite = np.isfinite(limits[end, j])
        if finite.any():
            inwards = sign * limits[end, j, finite]
            step = max(model.measurement.taper_widths[end, j, 0] / 2, np.ptp(inwards) / _MAX_LIMITS)
            n_steps = np.floor((inwards.max() - inwards) / step + 1e-6)
            limits[end, j, finite] = sign * (inwards.max() - n_steps * step)
    # A censored row has no weight, so its y need not stretch the axis of outcomes.
    is_censored = block.censored.any(axis=0)
    y = np.where(is_censored, np.asarray(block.y)[is_censored.argmin()], block.y)
    return replace(block, y=y, limits=limits)


def _patterns(block: Block, model: Model) -> Iterator[Array]:
    """Yield labels for the rows' limits, and for which multiplicative readings are exact."""
    for j in model.measurement.multiplicative:
        yield np.broadcast_to(block.error[:, j, j] == 0, len(block))
    for j in model.measurement.censored:
        yield from np.nan_to_num(np.asarray(block.limits)[:, j], posinf=1e100, neginf=-1e100)


def _equal_columns(labels: Array) -> Iterator[Array]:
    """Yield the positions of each set of equal columns, in the order of their first members."""
    positions = np.arange(labels.shape[1])
    labels = labels[np.ptp(labels, axis=1) > 0]
    while len(positions):
        differs = (labels != labels[:, :1]).any(axis=0)
        yield positions[~differs]
        positions = positions[differs]
        labels = labels.compress(differs, axis=1)


def _split_by_error(block: Block, positions: Array, n_separate: int) -> Iterator[_Subset]:
    """Split these rows into subsets with one error in the variables that have a separate axis."""
    entries = batched.select(block.error, positions)[:, :n_separate]
    if len(entries) == 1 or not entries.size:
        yield _Subset.of(block, positions)
        return
    all_patterns = _equal_columns(entries.reshape(len(entries), -1).T)
    patterns = list(islice(all_patterns, _MAX_ERROR_PATTERNS + 1))
    if len(patterns) <= _MAX_ERROR_PATTERNS:
        yield from (_Subset.of(block, positions[pattern]) for pattern in patterns)
    elif (entries * (1 - np.eye(*entries.shape[1:]))).any():
        raise GridTooLarge.since(
            "the noisy columns' errors are correlated, and differ from row to row"
        )
    else:
        yield from _split_by_variances(_Subset.of(block, positions), range(n_separate))


def _split_by_variances(subset: _Subset, variables: range) -> Iterator[_Subset]:
    if not variables:
        yield subset
        return
    j = variables[0]
    for variance, fractions in zip(*variance_stencil(subset.block.error[:, j, j]), strict=True):
        at_node = subset.weighted_by(fractions)
        error = at_node.block.error.copy()
        error[:, j, j] = variance
        yield from _split_by_variances(at_node.with_block(error=error), variables[1:])


def _effect_modifiers(block: Block, n_separate: int, model: Model) -> list[list[int]]:
    """List the terms whose factors change the shape of η on the axes, grouped by equal factors."""
    on_axes = model.function_of > 0
    # Where the errors are correlated, the shear carries the index's slopes onto the other axes.
    # ``_split_by_error`` has made those covariances equal in all the rows.
    if not block.error[0, :n_separate, n_separate:].any():
        is_in_index = model.linear_variable_of >= n_separate
        on_axes &= ~is_in_index
    groups: dict[bytes, list[int]] = {}
    for term in np.flatnonzero(on_axes):
        if np.ptp(block.factors[term]):
            groups.setdefault(block.factors[term].tobytes(), []).append(int(term))
    return list(groups.values())


def _split_by_factors(subset: _Subset, modifiers: list[list[int]]) -> Iterator[_Subset]:
    if not modifiers:
        yield subset
        return
    terms, *rest = modifiers
    stencil = chebyshev_stencil(subset.block.factors[terms[0]], _FACTOR_STEP)
    for value, fractions in zip(*stencil, strict=True):
        at_node = subset.weighted_by(fractions)
        factors = at_node.block.factors.copy()
        factors[terms] = value
        yield from _split_by_factors(at_node.with_block(factors=factors), rest)
