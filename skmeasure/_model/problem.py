"""The frozen, standardised problem that every method solves."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._numerics import batched
from .._numerics.basis import Basis, Eta
from .._numerics.batched import Array
from .._numerics.binning import binned
from .binomial import Symmetric
from .block import Block, joined, share_error
from .error_bars import ErrorCurve
from .error_law import ErrorLaw
from .family import Family
from .partial import Partial
from .risk_sets import RiskSets

_PILOT_ROWS, _BIN_ROWS, _BINS_PER_SD = 10_000, 3000, 40
_FULLEST_BIN = 0.08
#: The error variance of a standardised variable in a row that has no reading of it.
NO_READING = 1e6


@dataclass(frozen=True)
class Model:
    """The form of the outcome model, apart from any data."""

    family: Family
    basis: Basis
    #: Each term's basis function.
    function_of: Array
    #: Berkson variances of the noisy variables; the others have classical error.
    berkson: Array
    #: By variable, where the error's SD follows the true value. A block has each row's level.
    error_curves: dict[int, ErrorCurve] = field(default_factory=dict)
    #: By variable, where the error is not normal.
    laws: dict[int, ErrorLaw] = field(default_factory=dict)
    #: The positions, among the regressors, of those that come from error bars.
    bars: tuple[int, ...] = ()
    #: How many times finer than usual a grid must be, if the family's steepness does not say.
    fineness: float | None = None
    #: Whether its root only shows the way to another, so that a coarse grid will do.
    is_rough: bool = False

    @property
    def is_normal(self) -> bool:
        """Whether p(w | x) is a normal density in x."""
        return not (self.error_curves or self.laws)

    @property
    def has_corrected_loss(self) -> bool:
        """Whether its terms and errors allow an unbiased estimate of the loss on true values."""
        plane = self.family.is_location and not self.basis.pairs
        return not self.basis.curves and (self.is_normal or plane)

    def error_sd(self, variable: int, level: float, x: Array) -> Array:
        """At these true values."""
        curve = self.error_curves.get(variable)
        return level * curve(x) if curve else np.full(x.shape, level)

    @property
    def link(self) -> Symmetric:
        """The family, for a method that is derived for a symmetric link."""
        assert isinstance(self.family, Symmetric)
        return self.family

    @cached_property
    def classical(self) -> Array:
        return np.flatnonzero(self.berkson == 0)

    @cached_property
    def _parts(self) -> list[tuple[Array, bool]]:
        """For the slopes, then the higher functions: their terms, and whether any is crossed."""
        membership = self.function_of == np.arange(1, len(self.basis))[:, None]
        parts = np.split(membership, [self.basis.n_noisy])
        return [(part, bool((part.sum(axis=1) > 1).any())) for part in parts]

    def eta(self, coef: Array, block: Block) -> Eta:
        slopes, higher = (
            (terms * coef) @ block.factors if crossed else (terms @ coef)[:, None]
            for terms, crossed in self._parts
        )
        level = block.with_offset((coef * (self.function_of == 0)) @ block.factors)
        log_dispersion = float(coef[-1]) if self.has_dispersion else 0.0
        return Eta(self.basis, level, slopes, higher, log_dispersion)

    @property
    def has_dispersion(self) -> bool:
        """Whether the last coefficient is the logarithm of that, with a score after the basis's."""
        return bool(self.function_of[-1] == len(self.basis))

    def per_term(self, per_function: Array, factors: Array) -> Array:
        result = per_function[self.function_of]
        result *= factors
        return result

    @cached_property
    def _factored(self) -> Array:
        """The terms whose factor may be other than 1."""
        crossed = np.bincount(self.function_of)[self.function_of] > 1
        return np.flatnonzero(crossed | (self.function_of == 0))

    def sums(self, per_function: Array, factors: Array, weights: Array) -> Array:
        """Of ``per_term`` over the rows, with one set of weights or with a column for each."""
        terms = self._factored
        if 2 * len(terms) > len(factors):
            return self.per_term(per_function, factors) @ weights.T
        result = (per_function @ weights.T)[self.function_of]
        result[terms] = per_function[self.function_of[terms]] * factors[terms] @ weights.T
        return result


@dataclass(frozen=True)
class Problem:
    model: Model
    #: The rows as the family groups them. All their weights sum to one.
    groups: tuple[Block, ...]
    #: The ridge penalty is ½ Σ penalty × coef².
    penalty: Array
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
    error_follows_outcome: bool = False
    #: If the rows are compared within those, and not fitted one by one.
    risk_sets: RiskSets | None = None

    @property
    def for_x(self) -> "Problem":
        """The problem whose readings' moments are those of the population."""
        return self.marginal or self

    @property
    def recorded(self) -> "Problem":
        """The problem with one row for each of the user's."""
        return self

    @property
    def misclassified(self) -> bool:
        return self.groups[0].states is not None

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
        gram = np.zeros((size + len(self.model.classical),) * 2)
        for block in self.blocks():
            columns = np.vstack([block.regressors, block.readings[self.model.classical]])
            gram += batched.gram(columns, block.weights)
        gram = (1 - self.shrinkage) * gram + self.shrinkage * np.diag(np.diag(gram))
        whole, kept = Regression.of(gram, size), ~np.isin(np.arange(len(gram)), self.model.bars)
        return whole if kept.all() else Regression.of(gram * np.outer(kept, kept), size), whole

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
            for j, curve in self.model.error_curves.items():
                error[:, j, j] *= curve(group.readings[j]) ** 2
            groups.append(replace(group, error=error))
        model = replace(self.model, error_curves={})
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

    def partial(self, coef: Array, shift: Array | None = None) -> Partial:
        assert self.risk_sets
        eta = self.groups[0].with_offset(coef @ self.design)
        return Partial(self.risk_sets, coef, self.design, eta, shift)

    def curvatures(self, coef: Array) -> Iterator[tuple[Block, Array, Array]]:
        """Blocks, with the terms and weights whose weighted products are the information."""
        if self.risk_sets:
            partial = self.partial(coef)
            yield self.groups[0], partial.centred, partial.expected
            return
        family = self.model.family
        for block, design in self.designs:
            eta = block.with_offset(coef @ design)
            curvature = family.curvature(block.y, eta, family.score(block.y, eta))
            yield block, design, block.weights * curvature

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
        elif len(terms) == len(self.penalty):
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
        model = replace(self.model, berkson=factor * self.model.berkson)
        marginal = self.marginal and self.marginal.with_error_scaled(factor)
        return replace(self, model=model, groups=groups, same_readings=self, marginal=marginal)

    def on_the_way(self, factor: float) -> "Problem":
        """With that share of the error, as a step towards the whole."""
        if factor == 1:
            return self
        scaled = self.with_error_scaled(factor)
        return replace(scaled, model=replace(scaled.model, is_rough=True))

    @cached_property
    def binned(self) -> "Problem | None":
        """A few hundred weighted rows that stand for all, if rows differ only in one reading."""
        return None if np.ndim(self.groups[0].y) else self.with_mean_outcomes

    @cached_property
    def with_mean_outcomes(self) -> "Problem | None":
        """The same with each bin's mean of y, for what is linear in that."""
        first = self.groups[0]
        alike = len(first.readings) == len(first.regressors) == 1 and self.shares_error
        if self.is_pilot or self.misclassified or not alike or len(self) < _BIN_ROWS:
            return None
        groups = []
        for group in self.groups:
            values = np.vstack([group.readings, group.y]) if np.ndim(group.y) else group.readings
            means, weights = binned(values, group.weights, _BINS_PER_SD)
            if weights.max() > _FULLEST_BIN * weights.sum():
                # An outlier has inflated the SD, so the bins are too coarse for the other rows.
                return None
            rows = group[: len(weights)]
            y = means[1] if np.ndim(group.y) else group.y
            groups.append(replace(rows, y=y, readings=means[:1], weights=weights))
        return self.with_groups(groups, is_pilot=True)

    @cached_property
    def pilot(self) -> "Problem":
        """A small problem for starting values: the binned rows, a sample, or else itself."""
        if self.binned is not None:
            return self.binned
        if self.is_pilot or len(self) < 5 * _PILOT_ROWS:
            return self
        groups = []
        for group in self.groups:
            count = min(len(group), _PILOT_ROWS)
            sample = group[np.linspace(0, len(group) - 1, count).astype(int)]
            weights = sample.weights * (group.weights.sum() / sample.weights.sum())
            groups.append(replace(sample, weights=weights))
        return self.with_groups(groups, risk_sets=None)


@dataclass(frozen=True)
class Regression:
    """Least squares of the classical readings on the regressors."""

    slopes: Array
    #: The residual covariance, Var(W given the exact terms).
    spread: Array
    #: The inverse of the regressors' Gram matrix.
    precision: Array

    @classmethod
    def of(cls, gram: Array, size: int) -> "Regression":
        """From the Gram matrix of ``size`` regressors, and then the readings."""
        precision = np.linalg.pinv(gram[:size, :size], rtol=1e-11, hermitian=True)
        slopes = gram[size:, :size] @ precision
        return cls(slopes, gram[size:, size:] - slopes @ gram[:size, size:], precision)
