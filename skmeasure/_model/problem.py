"""The frozen, standardised problem that every method solves."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._numerics import batched
from .._numerics.batched import Array
from .._numerics.binning import binned
from .._thresholds import CROWDED_LEVERAGE, MANY_EXACT_TERMS
from .block import Block, joined, share_error
from .model import Model
from .penalty import Penalty
from .poisson import Poisson
from .quantities import Quantity
from .risk_sets import RiskSets

_PILOT_ROWS, _BIN_ROWS, _BINS_PER_SD = 10_000, 3000, 40
_FULLEST_BIN, _LEAST_SAMPLED = 0.08, 30
#: Below this mean leverage, every row is given the mean.
_EVEN_LEVERAGE = 0.002


@dataclass(frozen=True)
class Problem:
    model: Model
    #: The rows as the family groups them. All their weights sum to one.
    groups: tuple[Block, ...]
    penalty: Penalty
    #: Makes the regressors' Gram matrix invertible when the data are wide.
    shrinkage: float = 0.0
    #: How many clustered rows say as much about the readings' distribution as one free row.
    design_effect: float = 1.0
    is_pilot: bool = False
    #: A problem with the same readings, whose regression need not be fitted again.
    same_readings: "Problem | None" = None
    #: Where some readings are missing, or were taken because of others: the rest of them.
    marginal: "Problem | None" = None
    #: Whether the size of a row's error says something about its outcome.
    has_differential_error: bool = False
    #: If the rows are compared within those, and not fitted one by one.
    risk_sets: RiskSets | None = None
    #: Under frequency weights, for how many subjects the rows stand.
    n_subjects: float | None = None

    @property
    def covariate_sample(self) -> "Problem":
        """The problem whose readings' moments are those of the population."""
        return self.marginal or self

    @property
    def recorded(self) -> "Problem":
        """The problem with one row for each of the user's."""
        return self

    @property
    def misclassified(self) -> bool:
        return self.groups[0].states is not None

    @property
    def has_counts(self) -> bool:
        """Whether y is in the Poisson family and whole, as rates and amounts are not."""
        return isinstance(self.model.family, Poisson) and not np.any(self.groups[0].y % 1)

    @property
    def n_terms(self) -> int:
        return len(self.model.function_of)

    def __len__(self) -> int:
        return sum(map(len, self.groups))

    def blocks(self, nodes: int = 1) -> list[Block]:
        return [block for group in self.groups for block in group.split(nodes)]

    def merged(self) -> Block:
        """All the rows as one block, in the order of ``rows``."""
        return joined(self.groups)

    @cached_property
    def rows(self) -> Array:
        return np.concatenate([group.rows for group in self.groups])

    @property
    def weights(self) -> Array:
        return np.concatenate([group.weights for group in self.groups])

    @cached_property
    def effective_size(self) -> float:
        """Kish's effective number of rows."""
        return 1 / sum(group.weights @ group.weights for group in self.groups)

    @cached_property
    def leverages(self) -> Array:
        """Each row's leverage in the exact terms, by its position in the user's table.

        Least squares fits that share of a row's error with those terms, so only the rest
        attenuates a slope. It is zero in other families, where that does not hold.
        """
        exact = self.model.function_of == 0
        result = np.zeros(self.rows.max() + 1)
        if not self.model.family.is_least_squares or self.is_pilot:
            return result
        if (mean := exact.sum() / (self.n_subjects or self.effective_size)) < _EVEN_LEVERAGE:
            return result + mean
        terms = np.hstack([group.factors[exact] for group in self.groups])  # (terms, rows)
        gram = batched.gram(terms, self.weights) + self.penalty[exact].hessian
        distances = batched.dot(terms, np.linalg.pinv(gram, rtol=1e-11, hermitian=True) @ terms)
        result[self.rows] = distances * (1 / self.n_subjects if self.n_subjects else self.weights)
        return result

    @cached_property
    def residual_share(self) -> float:
        """One less the mean leverage: (n − p) / n, with equal weights."""
        return max(1 - float(self.weights @ self.leverages[self.rows]), 1 / len(self))

    @property
    def has_many_exact_terms(self) -> bool:
        return bool(np.sum(self.model.function_of == 0) >= MANY_EXACT_TERMS)

    @property
    def is_crowded(self) -> bool:
        """Whether the terms, such as group effects, fit much of each count or continuous y."""
        rows = self.n_subjects or len(self)
        crowded = self.has_many_exact_terms and self.n_terms > CROWDED_LEVERAGE * rows
        return crowded and isinstance(self.model.family, Quantity) and not self.penalty

    @property
    def shares_error(self) -> bool:
        return share_error(self.groups)

    @cached_property
    def mean_error(self) -> Array:
        return np.sum([batched.average(g.error, g.weights) for g in self.groups], axis=0)

    @cached_property
    def _regressions(self) -> tuple["Regression", "Regression"]:
        if self.same_readings is not None:
            return self.same_readings._regressions
        size = len(self.groups[0].regressors)
        gram = np.zeros((size + len(self.model.measurement.classical),) * 2)
        for block in self.blocks():
            columns = np.vstack(
                [block.regressors, block.readings[self.model.measurement.classical]]
            )
            gram += batched.gram(columns, block.weights)
        gram = (1 - self.shrinkage) * gram + self.shrinkage * np.diag(np.diag(gram))
        # Shrinkage has already made up for the degrees of freedom that the regressors take.
        share = 1.0 if self.shrinkage else self.residual_share
        whole = Regression.of(gram, size, share)
        if not self.model.measurement.bars:
            return whole, whole
        kept = ~np.isin(np.arange(len(gram)), self.model.measurement.bars)
        return Regression.of(gram * np.outer(kept, kept), size, share), whole

    @property
    def regression(self) -> "Regression":
        """It gives the error bars no slope."""
        return self._regressions[0]

    @property
    def regression_with_bars(self) -> "Regression":
        return self._regressions[1]

    def with_stated_bars(self) -> "Problem":
        """Each row's variance is the error curve's at its reading."""
        groups = []
        for group in self.groups:
            error = np.broadcast_to(group.error, (len(group), *group.error.shape[1:])).copy()
            for j, curve in self.model.measurement.error_curves.items():
                error[:, j, j] *= curve(group.readings[j]) ** 2
            groups.append(replace(group, error=error))
        model = self.model.with_measurement(error_curves={})
        return replace(self, model=model, groups=tuple(groups), same_readings=self)

    @cached_property
    def designs(self) -> list[tuple[Block, Array]]:
        """Each block with its terms' values, taking the readings as true."""
        model = self.model
        return [
            (block, model.per_term(model.basis.expected(block.readings), block.factors))
            for block in self.blocks()
        ]

    @cached_property
    def gram(self) -> Array:
        """The weighted mean of the terms' products."""
        return np.sum([batched.gram(d, block.weights) for block, d in self.designs], axis=0)

    @cached_property
    def design(self) -> Array:
        return np.hstack([design for _, design in self.designs])

    def by_group(self, values: Array) -> list[Array]:
        """Split values that are in the order of ``rows``."""
        return np.split(values, np.cumsum([len(group) for group in self.groups[:-1]], dtype=int))

    def with_groups(self, groups: Iterable[Block], **changes: Any) -> "Problem":
        return replace(self, groups=tuple(groups), same_readings=None, **changes)

    def restricted(self, terms: Array, rows: Array | None = None) -> "Problem":
        """The problem with only these terms and, given a mask over ``self.rows``, these rows."""
        groups, sets = self.groups, self.risk_sets
        if rows is not None:
            masks = self.by_group(rows)
            groups = tuple(group[mask] for group, mask in zip(groups, masks, strict=True))
            total = sum(group.weights.sum() for group in groups)
            groups = tuple(replace(group, weights=group.weights / total) for group in groups)
            sets = sets and sets.among(rows, groups[0].weights)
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
        marginal = self.marginal and self.marginal.with_error_scaled(factor)
        return replace(self, model=model, groups=groups, same_readings=self, marginal=marginal)

    @cached_property
    def binned(self) -> "Problem | None":
        """A few hundred weighted rows that stand for all, if rows differ only in one reading."""
        return self.with_mean_outcomes if self.groups[0].shares_outcome else None

    @cached_property
    def with_mean_outcomes(self) -> "Problem | None":
        """The same with each bin's mean of y, for what is linear in that."""
        first = self.groups[0]
        alike = len(first.readings) == len(first.regressors) == 1 and self.shares_error
        if self.is_pilot or self.misclassified or not alike or len(self) < _BIN_ROWS:
            return None
        groups = []
        for group in self.groups:
            values = (
                group.readings if group.shares_outcome else np.vstack([group.readings, group.y])
            )
            means, weights = binned(values, group.weights, _BINS_PER_SD)
            if weights.max() > _FULLEST_BIN * weights.sum():
                # An outlier has inflated the SD, so the bins are too coarse for the other rows.
                return None
            rows = group[: len(weights)]
            y = group.y if group.shares_outcome else means[1]
            groups.append(replace(rows, y=y, readings=means[:1], weights=weights))
        return self.with_groups(groups, is_pilot=True)

    @property
    def pilot(self) -> "Problem":
        """A small problem for starting values: the binned rows, a sample, or else itself."""
        # Caching itself would make a cycle, which keeps the rows in memory.
        return self._smaller or self

    @cached_property
    def _smaller(self) -> "Problem | None":
        if self.binned is not None:
            return self.binned
        if self.is_pilot or len(self) < 5 * _PILOT_ROWS:
            return None
        return self.with_groups(map(_sample, self.groups), risk_sets=None, is_pilot=True)


def _sample(group: Block) -> Block:
    """Evenly spaced rows, and all those of a rare category, without which it could separate."""
    if len(group) <= _PILOT_ROWS:
        return group
    rare, exact = np.zeros(len(group), bool), group.regressors
    if len(exact) > 1:
        # A row's leverage is one over the size of its category.
        leverage = batched.dot(exact, np.linalg.pinv(exact @ exact.T, hermitian=True) @ exact)
        rare = leverage * _LEAST_SAMPLED * len(group) > _PILOT_ROWS
    rest = np.flatnonzero(~rare)
    drawn = rest[np.linspace(0, len(rest) - 1, min(len(rest), _PILOT_ROWS)).astype(int)]
    sample = group[np.append(drawn, np.flatnonzero(rare))]
    sample.weights[: len(drawn)] *= group.weights @ ~rare / (group.weights[drawn].sum() or 1)
    return sample


@dataclass(frozen=True)
class Regression:
    """Least squares of the classical readings on the regressors."""

    slopes: Array
    #: The residual covariance, Var(W given the exact terms).
    residual_covariance: Array
    #: The inverse of the regressors' Gram matrix.
    precision: Array
    #: What the residuals' mean square was divided by, for their degrees of freedom.
    residual_share: float

    @classmethod
    def of(cls, gram: Array, size: int, share: float) -> "Regression":
        """From the Gram matrix of ``size`` regressors, and then the readings."""
        precision = np.linalg.pinv(gram[:size, :size], rtol=1e-11, hermitian=True)
        slopes = gram[size:, :size] @ precision
        spread = (gram[size:, size:] - slopes @ gram[:size, size:]) / share
        return cls(slopes, spread, precision, share)
