"""The frozen, standardised problem that every method solves."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._numerics import batched
from .._numerics.batched import Array
from .._numerics.regression import hat_values
from .._thresholds import CROWDED_LEVERAGE, MANY_EXACT_TERMS
from .block import Block, joined, no_limits, share_error
from .copies import Copies, is_source
from .model import Model
from .outcome_bars import OutcomeBars
from .partial_likelihood import PartialLikelihood
from .penalty import Penalty
from .pilot import in_bins, is_worth_sampling, sampled
from .quantities import Quantity
from .reading_regression import ReadingRegression
from .risk_sets import RiskSets

#: Below this mean leverage, every row is given the mean.
_NEGLIGIBLE_LEVERAGE = 0.002
#: The share of its weight that a censored row keeps in ``without_censored``.
_TRACE = 1e-9


@dataclass(frozen=True)
class Problem:
    model: Model
    #: The rows: one group for each class of a binary y, and otherwise one in all.
    #: All their weights sum to one.
    groups: tuple[Block, ...]
    penalty: Penalty
    #: How far the correlations of the regressors and readings are shrunk to zero, for wide data.
    shrinkage: float = 0.0
    #: The number of clustered rows that inform the readings' distribution as one independent row.
    design_effect: float = 1.0
    #: Whether the rows are bins or a sample that stand in for a larger problem.
    is_pilot: bool = False
    #: A problem with the same readings, whose regression need not be fitted again.
    same_readings: "Problem | None" = None
    #: The rows for fitting X's distribution, without true zeros, and without missing or selectively
    #: repeated readings.
    marginal: "Problem | None" = None
    #: Whether ``marginal`` omits missing or selectively repeated readings, and not only true zeros.
    lacks_readings: bool = False
    #: Whether a row's error variance depends on its outcome.
    has_differential_error: bool = False
    #: The risk sets, if the loss is a partial likelihood and not a sum over the rows.
    risk_sets: RiskSets | None = None
    #: The total of the frequency weights, if there are any. With precisions, it is Kish's size.
    total_count: float | None = None
    #: Which rows hold copies. Its noisy variables are those of the blocks' readings.
    copies: Copies | None = None
    #: The error bars of a continuous y. Any precisions in them are part of the rows' weights.
    outcome_bars: OutcomeBars | None = None

    @property
    def covariate_sample(self) -> "Problem":
        """The problem whose readings' moments are those of the population."""
        return self.marginal or self

    @property
    def recorded(self) -> "Problem":
        """The problem before any row was expanded into its possible true states."""
        return self

    @property
    def misclassified(self) -> bool:
        return self.groups[0].states is not None

    @property
    def is_cohort(self) -> bool:
        """Whether each row is a stretch of follow-up, which could as well be split in two."""
        return self.risk_sets is not None and not self.risk_sets.follow_up.matched

    @property
    def has_counts(self) -> bool:
        """Whether y is a whole-number count. The Poisson family also takes rates and risks."""
        family = self.model.family
        return family.is_count and not family.is_risk and not np.any(self.groups[0].y % 1)

    @property
    def n_terms(self) -> int:
        return len(self.model.function_of)

    @property
    def new_regressor_position(self) -> int:
        """Where to insert a further regressor of X's mean, as any Berkson readings must be last."""
        n_berkson = int(np.count_nonzero(self.model.measurement.berkson))
        return len(self.groups[0].regressors) - n_berkson

    def __len__(self) -> int:
        return sum(map(len, self.groups))

    def blocks(self, nodes: int = 1) -> list[Block]:
        return [block for group in self.groups for block in group.split(nodes)]

    def merged(self) -> Block:
        """Join all the rows into one block, in the order of ``rows``."""
        return joined(self.groups)

    @cached_property
    def rows(self) -> Array:
        """Each row's position in the user's table."""
        return np.concatenate([group.rows for group in self.groups])

    @property
    def weights(self) -> Array:
        return np.concatenate([group.weights for group in self.groups])

    def sampling_weights(self, block: Block) -> Array:
        """Return a block's weights without the precisions that error bars give its rows."""
        if self.outcome_bars is None or self.outcome_bars.precisions is None:
            return block.weights
        return np.asarray(block.weights / self.outcome_bars.precisions[block.rows])

    def with_outcome_bars(self, bars: OutcomeBars | None) -> "Problem":
        """Give y these error bars, and weight the rows by any precisions in them."""
        if bars is None:
            return self
        precisions = np.ones(len(bars.variances)) if bars.precisions is None else bars.precisions
        groups = (
            replace(g, weights=self.sampling_weights(g) * precisions[g.rows]) for g in self.groups
        )
        weighted = self.with_groups(groups, outcome_bars=bars)
        if self.total_count is None:
            return weighted
        total_count = (
            self.total_count * self._mean_square_precision / weighted._mean_square_precision
        )
        return replace(weighted, total_count=total_count)

    @property
    def _mean_square_precision(self) -> float:
        """The factor by which unequal precisions lower the effective number of subjects."""
        if self.outcome_bars is None or self.outcome_bars.precisions is None:
            return 1.0
        return float(self.weights @ self.outcome_bars.precisions[self.rows])

    @cached_property
    def effective_size(self) -> float:
        """Kish's effective number of rows."""
        return 1 / sum(group.weights @ group.weights for group in self.groups)

    @cached_property
    def visit_weights(self) -> Array:
        """The weights that count each visit once, at its first row, in the order of ``rows``."""
        if self.copies is None:
            return self.weights
        weights = self.weights * is_source(self.copies.visits)[self.rows]
        return np.asarray(weights / weights.sum())

    @property
    def at_visits(self) -> "Problem":
        """The problem of each visit's first row."""
        is_first = self.visit_weights != 0
        if self.copies is None or is_first.all():
            return self
        return self.restricted(np.arange(self.n_terms), is_first)

    @cached_property
    def n_visits(self) -> float:
        """The effective number of separate readings, for the rules that small samples need."""
        recorded = self.recorded
        if recorded.copies is None:
            return self.total_count or self.effective_size
        return batched.effective_size(recorded.visit_weights)

    @property
    def rows_per_visit(self) -> float:
        return (self.total_count or self.effective_size) / self.n_visits

    @property
    def degrees_of_freedom(self) -> float:
        """The degrees of freedom of the readings' covariance given the regressors."""
        n_rows = (self.total_count or self.effective_size) / self.design_effect
        return max(n_rows - len(self.groups[0].regressors), 1.0)

    @cached_property
    def leverages(self) -> Array:
        """Each row's leverage in the exact terms, by its position in the user's table.

        Least squares fits that share of a row's error with those terms, so only the rest
        attenuates a slope. It is zero in other families, where that does not hold, and under the
        lasso, which does not fit every term.
        """
        exact = self.model.function_of == 0
        result = np.zeros(self.rows.max() + 1)
        if not self.model.family.is_least_squares or self.is_pilot or self.penalty.has_lasso:
            return result
        mean = exact.sum() / (self.total_count or self.effective_size)
        if mean < _NEGLIGIBLE_LEVERAGE:
            return result + mean
        terms = np.hstack([group.factors[exact] for group in self.groups])  # (terms, rows)
        weights = self.weights
        result[self.rows] = hat_values(terms, weights, self.penalty[exact].hessian)
        if self.total_count:
            # A row's leverage is shared among the subjects that it counts.
            weights = np.concatenate([self.sampling_weights(group) for group in self.groups])
            counts = weights * self.total_count * self._mean_square_precision
            result[self.rows] /= np.where(weights, counts, 1)
        return result

    @cached_property
    def residual_share(self) -> float:
        """One minus the mean leverage, which is (n − p) / n under equal weights."""
        return max(1 - float(self.weights @ self.leverages[self.rows]), 1 / len(self))

    @property
    def has_many_exact_terms(self) -> bool:
        return bool(np.sum(self.model.function_of == 0) >= MANY_EXACT_TERMS)

    @property
    def is_wide(self) -> bool:
        """Whether the terms outnumber the rows, so that their sample covariance is singular."""
        return self.n_terms > (self.total_count or len(self))

    @property
    def is_crowded(self) -> bool:
        """Whether a count or a continuous y has so many terms that leverages are large."""
        n_rows = self.total_count or len(self)
        crowded = self.has_many_exact_terms and self.n_terms > CROWDED_LEVERAGE * n_rows
        return crowded and isinstance(self.model.family, Quantity) and not self.penalty

    @cached_property
    def shares_error(self) -> bool:
        return share_error(self.groups)

    @cached_property
    def mean_error(self) -> Array:
        return np.sum([batched.average(g.error, g.weights) for g in self.groups], axis=0)

    @cached_property
    def _regressions(self) -> tuple[ReadingRegression, ReadingRegression]:
        if self.same_readings is not None:
            return self.same_readings._regressions
        size = len(self.groups[0].regressors)
        classical = self.model.measurement.classical
        gram = np.zeros((size + len(classical),) * 2)
        for block in self.blocks():
            columns = np.vstack([block.regressors, block.readings[classical]])
            gram += batched.gram(columns, block.weights)
        gram = (1 - self.shrinkage) * gram + self.shrinkage * np.diag(np.diag(gram))
        # Shrinkage has already made up for the degrees of freedom that the regressors take.
        share = 1.0 if self.shrinkage else self.residual_share
        with_bars = ReadingRegression.of(gram, size, share)
        if not self.model.measurement.bars:
            return with_bars, with_bars
        kept = ~np.isin(np.arange(len(gram)), self.model.measurement.bars)
        return ReadingRegression.of(gram * np.outer(kept, kept), size, share), with_bars

    @property
    def regression(self) -> ReadingRegression:
        """The regression of the readings on the regressors other than the error bars."""
        return self._regressions[0]

    @property
    def regression_with_bars(self) -> ReadingRegression:
        return self._regressions[1]

    def with_stated_bars(self) -> "Problem":
        """Fix each row's error variance at the error curve's value at its reading."""
        groups = []
        for group in self.groups:
            error = np.broadcast_to(group.error, (len(group), *group.error.shape[1:])).copy()
            for j, curve in self.model.measurement.error_curves.items():
                error[:, j, j] *= curve(group.readings[j]) ** 2
            groups.append(replace(group, error=error))
        model = self.model.with_measurement(error_curves={})
        return replace(self, model=model, groups=tuple(groups), same_readings=self)

    def without_censored(self) -> "Problem":
        """Take the weight from the censored rows, except in fitting the distribution of X."""
        if not self.model.measurement.censored:
            return self
        # A trace of weight keeps each row in its place, and every division finite.
        shares = (np.where(group.censored.any(axis=0), _TRACE, 1) for group in self.groups)
        groups = [
            replace(g, weights=g.weights * s) for g, s in zip(self.groups, shares, strict=True)
        ]
        sets = self.risk_sets
        if sets:
            sets = sets.among(np.ones(len(self), bool), groups[0].weights)
        return self.with_groups(groups, marginal=self.covariate_sample, risk_sets=sets)

    def censored_above(self, limits: dict[int, float]) -> "Problem":
        """Treat these variables' readings as censored above these limits too."""
        groups = []
        for group in self.groups:
            bounds = no_limits(group.readings) if group.limits is None else group.limits.copy()
            for j, limit in limits.items():
                bounds[1, j] = np.minimum(bounds[1, j], limit)
            groups.append(replace(group, limits=bounds))
        censored = tuple(sorted({*self.model.measurement.censored, *limits}))
        model = self.model.with_measurement(censored=censored)
        return replace(self, model=model, groups=tuple(groups), same_readings=self)

    @cached_property
    def designs(self) -> list[tuple[Block, Array]]:
        """Each block with its terms at the readings, which have shape (terms, rows)."""
        if self._twin:
            return self._twin.designs
        model = self.model
        return [
            (block, model.per_term(model.basis.expected(block.readings), block.factors))
            for block in self.blocks()
        ]

    @property
    def _twin(self) -> "Problem | None":
        """A problem with these very rows and this model, whose work on them serves this one too."""
        other = self.same_readings
        if other is None or type(other) is not type(self):
            return None
        return other if other.groups is self.groups and other.model is self.model else None

    @cached_property
    def gram(self) -> Array:
        """The weighted mean of the terms' products."""
        return np.sum([batched.gram(d, block.weights) for block, d in self.designs], axis=0)

    @cached_property
    def design(self) -> Array:
        if self._twin:
            return self._twin.design
        return np.hstack([design for _, design in self.designs])

    @cached_property
    def likelihoods(self) -> tuple[deque[PartialLikelihood], deque[PartialLikelihood]]:
        """The last two partial likelihoods and the last conditional one, which are asked for again.

        The standard errors need the former at both the ordinary and the corrected estimates.
        """
        return self._twin.likelihoods if self._twin else (deque(maxlen=2), deque(maxlen=1))

    def by_group(self, values: Array) -> list[Array]:
        """Split values that are in the order of ``rows``."""
        return np.split(values, np.cumsum([len(group) for group in self.groups[:-1]], dtype=int))

    def by_table_row(self, values: Array) -> tuple[Array, Array]:
        """Total values in the order of ``rows`` for each row of the table, and list those rows."""
        return values, self.rows

    def with_groups(self, groups: Iterable[Block], **changes: Any) -> "Problem":
        return replace(self, groups=tuple(groups), same_readings=None, **changes)

    def restricted(self, terms: Array, rows: Array | None = None) -> "Problem":
        """Keep only these terms and, given a mask over ``self.rows``, these rows."""
        groups = self.groups
        sets = self.risk_sets
        if rows is not None:
            masks = self.by_group(rows)
            groups = tuple(group[mask] for group, mask in zip(groups, masks, strict=True))
            total = sum(group.weights.sum() for group in groups)
            groups = tuple(replace(group, weights=group.weights / total) for group in groups)
            sets = None if sets is None else sets.among(rows, groups[0].weights)
        elif len(terms) == self.n_terms:
            return self
        return self.with_groups(
            (group.with_terms(terms) for group in groups),
            model=replace(self.model, function_of=self.model.function_of[terms]),
            penalty=self.penalty[terms],
            risk_sets=sets,
        )

    def with_error_scaled(self, factor: float) -> "Problem":
        if factor == 1:
            return self
        groups = tuple(replace(group, error=factor * group.error) for group in self.groups)
        model = self.model.with_measurement(berkson=factor * self.model.measurement.berkson)
        marginal = None if self.marginal is None else self.marginal.with_error_scaled(factor)
        return replace(self, model=model, groups=groups, same_readings=self, marginal=marginal)

    @cached_property
    def binned(self) -> "Problem | None":
        """The rows in a few hundred bins, if within a class they differ only in one reading."""
        return self.with_mean_outcomes if self.groups[0].shares_outcome else None

    @cached_property
    def with_mean_outcomes(self) -> "Problem | None":
        """The rows in bins of their one reading, with mean outcomes, for sums linear in y."""
        first = self.groups[0]
        has_one_column = len(first.readings) == len(first.regressors) == 1 and self.shares_error
        if (
            self.is_pilot
            or self.misclassified
            or self.outcome_bars
            or first.limits is not None
            or not has_one_column
        ):
            return None
        groups = in_bins(self.groups)
        return None if groups is None else self.with_groups(groups, is_pilot=True)

    @property
    def pilot(self) -> "Problem":
        """A small problem for starting values: the binned rows, a sample, or else itself."""
        # Caching itself would make a cycle, which keeps the rows in memory.
        return self._smaller or self

    @cached_property
    def _smaller(self) -> "Problem | None":
        if self.binned is not None:
            return self.binned
        if self.is_pilot or not is_worth_sampling(len(self)):
            return None
        groups = self._twin.pilot.groups if self._twin else map(sampled, self.groups)
        return self.with_groups(groups, risk_sets=None, is_pilot=True)
