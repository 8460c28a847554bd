"""The objective of a fit that takes the readings as true.

It is a sum over the rows, or else the partial likelihood of their risk sets. The ordinary fit,
the diagnosis of aliasing and separation, and the leverages know only this interface.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from .._model.block import Block
from .._model.family import Y
from .._model.matched_likelihood import MatchedLikelihood
from .._model.partial_likelihood import EfronLikelihood, PartialLikelihood, Shift
from .._model.problem import Problem
from .._model.quantities import Quantity
from .._model.risk_sets import RiskSets
from .._numerics.batched import Array, gram

#: A step shows separation if it moves some row's η this far towards a perfect fit.
SEPARATING_STEP = 0.03
#: Log hazards this far apart are diverging, and would soon overflow.
_DIVERGED_LOG_HAZARD = 250.0

#: A concave objective in η, with its score and curvature, as ``Family.expansion`` gives them.
Expansion = Callable[[Y, Array], tuple[Array, Array, Array]]


@dataclass(frozen=True)
class Loss(ABC):
    """What an ordinary fit maximises, with the sign and scale of a mean log-likelihood."""

    #: A sum over rows can be approximated by a sample, and its noise integrated out row by row.
    is_sum_over_rows: ClassVar[bool] = True

    problem: Problem

    @staticmethod
    def of(problem: Problem) -> "Loss":
        if problem.risk_sets:
            return RiskSetLoss(problem, problem.risk_sets)
        return RowLoss(problem, problem.model.family.expansion)

    @abstractmethod
    def evaluate(self, coef: Array) -> tuple[float, Array, Array]:
        """Return the value, the gradient and the information, without the penalty."""

    @abstractmethod
    def row_scores(self, coef: Array) -> Iterable[tuple[Block, Array]]:
        """Give each block, with its rows' weighted contributions to the gradient: (terms, rows)."""

    @abstractmethod
    def curvatures(self, coef: Array) -> Iterator[tuple[Block, Array, Array]]:
        """Yield each block, with the terms and the weights whose Gram matrix is its information."""

    @abstractmethod
    def identifying_gram(self) -> Array:
        """Return a Gram matrix of the terms that is singular in the aliased directions."""

    @abstractmethod
    def gains(self, step: Array) -> Array:
        """Measure how far a step in the coefficients moves each row's η towards a perfect fit."""

    @abstractmethod
    def separating_terms(self) -> Array:
        """Return a mask of the terms that each separate the outcomes without the others."""

    def on(self, problem: Problem) -> "Loss":
        """Return the same kind of loss for other rows."""
        return Loss.of(problem)

    def initial(self) -> Array:
        """Return coefficients from which to search."""
        return np.zeros(self.problem.n_terms)

    def has_diverged(self, coef: Array) -> bool:
        """Tell whether a search must stop here, before its values overflow."""
        return False

    def dispersion(self, coef: Array, information: Array) -> float:
        """Estimate the ratio of the score's variance to its information."""
        return 1.0

    def mean_curvature(self, coef: Array, information: Array) -> float:
        """Return the mean curvature of the loss in η, such as the mean of p(1 − p)."""
        if self.problem.model.has_constant:
            return float(information[0, 0])
        return float(sum(weights.sum() for _, _, weights in self.curvatures(coef))) + 1e-300

    def penalised(self, coef: Array) -> tuple[float, Array, Array]:
        """Return the value, the gradient and the information, with the problem's penalty."""
        value, gradient, information = self.evaluate(coef)
        penalty = self.problem.penalty
        return (
            value - penalty.value(coef),
            gradient - penalty.gradient(coef),
            information + penalty.hessian,
        )


@dataclass(frozen=True)
class RowLoss(Loss):
    """The sum of the rows' objectives."""

    expansion: Expansion

    def on(self, problem: Problem) -> Loss:
        return RowLoss(problem, self.expansion)

    def _linear_predictors(self, coef: Array) -> Iterator[tuple[Block, Array, Array]]:
        for block, design in self.problem.designs:
            yield block, design, block.with_offset(coef @ design)

    def evaluate(self, coef: Array) -> tuple[float, Array, Array]:
        value = 0.0
        gradient = np.zeros(len(coef))
        information = np.zeros((len(coef), len(coef)))
        for block, design, eta in self._linear_predictors(coef):
            logs, score, curvature = self.expansion(block.y, eta)
            value += block.weights @ logs
            gradient += design @ (block.weights * score)
            information += gram(design, block.weights * curvature)
        return float(value), gradient, information

    def row_scores(self, coef: Array) -> Iterable[tuple[Block, Array]]:
        family = self.problem.model.family
        for block, design, eta in self._linear_predictors(coef):
            yield block, design * (block.weights * family.score(block.y, eta))

    def curvatures(self, coef: Array) -> Iterator[tuple[Block, Array, Array]]:
        family = self.problem.model.family
        for block, design, eta in self._linear_predictors(coef):
            curvature = family.curvature(block.y, eta, family.score(block.y, eta))
            yield block, design, block.weights * curvature

    def identifying_gram(self) -> Array:
        return self.problem.gram

    def gains(self, step: Array) -> Array:
        gains = []
        for block, design in self.problem.designs:
            side = self.problem.model.family.perfect_fit(block.y)
            change = step @ design
            # A row that no η fits perfectly loses by any move.
            gains.append(np.where(side, side * change, -np.abs(change)))
        return np.concatenate(gains)

    def separating_terms(self) -> Array:
        low0, high0 = self._ranges(side=1)
        low1, high1 = self._ranges(side=-1)
        varies = np.minimum(low0, low1) < np.maximum(high0, high1)
        return varies & ((high0 <= low1) | (high1 <= low0))

    def _ranges(self, side: int) -> tuple[Array, Array]:
        """Find each term's range over the rows that an infinite η of this sign would not fit."""
        lows = []
        highs = []
        for block, design in self.problem.designs:
            rows = np.not_equal(self.problem.model.family.perfect_fit(block.y), side)
            lows.append(design.min(axis=1, where=rows, initial=np.inf))
            highs.append(design.max(axis=1, where=rows, initial=-np.inf))
        return np.min(lows, axis=0), np.max(highs, axis=0)

    def initial(self) -> Array:
        coef = super().initial()
        family = self.problem.model.family
        if isinstance(family, Quantity):
            rows = self.problem.groups[0]
            offset = 0.0 if rows.offset is None else np.quantile(rows.offset, 0.9)
            coef[0] = family.start(float(np.mean(rows.y))) - offset
        return coef

    def dispersion(self, coef: Array, information: Array) -> float:
        family = self.problem.model.family
        if not isinstance(family, Quantity):
            return 1.0
        squares = sum(
            block.weights @ family.score(block.y, eta) ** 2
            for block, _, eta in self._linear_predictors(coef)
        )
        return max(squares / information[0, 0], 1e-12)


@dataclass(frozen=True)
class RiskSetLoss(Loss):
    """Cox's partial likelihood, which is also the conditional likelihood of matched sets."""

    is_sum_over_rows = False

    sets: RiskSets

    def evaluate(self, coef: Array) -> tuple[float, Array, Array]:
        likelihood = partial_likelihood(self.problem, coef)
        return likelihood.log_likelihood, likelihood.score, likelihood.information

    def row_scores(self, coef: Array) -> Iterable[tuple[Block, Array]]:
        return [(self.problem.groups[0], partial_likelihood(self.problem, coef).residuals)]

    def curvatures(self, coef: Array) -> Iterator[tuple[Block, Array, Array]]:
        yield self.problem.groups[0], *partial_likelihood(self.problem, coef).curvatures

    def identifying_gram(self) -> Array:
        # Only what varies within the risk sets is identified.
        information = partial_likelihood(self.problem, self.initial()).information
        varies = np.diag(information) > 1e-10 * information[0, 0] * np.diag(self.problem.gram)
        return information * np.outer(varies, varies) / information[0, 0]

    def gains(self, step: Array) -> Array:
        sets = self.sets
        change = step @ self.problem.design
        if sets.has_several_cases:
            return self._leads(change)
        # A row whose hazard falls to zero relative to all its group's cases can be dropped. No
        # other kind of separation leaves a fit to the rest, so any other counts for every row.
        behind = np.where(sets.start < sets.stop, sets.group_max(change, sets.cases) - change, 0)
        if np.abs(behind[sets.cases]).max() > SEPARATING_STEP or behind.min() < -SEPARATING_STEP:
            return np.ones(len(change))
        return np.maximum(behind, 0)

    def _leads(self, change: Array) -> Array:
        """Measure each case's lead over all its set's controls, and each control's lag.

        A row that draws away from all the rows of the other kind can be dropped from its set.
        """
        sets = self.sets
        highest_control = sets.group_max(change, ~sets.events)
        lowest_case = -sets.group_max(-change, sets.cases)
        leads = np.where(sets.events, change - highest_control, lowest_case - change)
        is_compared = np.isfinite(leads)
        leads = np.where(is_compared, leads, 0)
        if leads.min() < -SEPARATING_STEP or (leads[is_compared] > SEPARATING_STEP).all():
            return np.ones(len(change))
        return np.maximum(leads, 0)

    def separating_terms(self) -> Array:
        return np.array([self._ranks_every_event(values) for values in self.problem.design])

    def _ranks_every_event(self, values: Array) -> bool:
        """Tell whether every case has the largest value in its risk set, or every one the least."""
        below, above = (side > self.sets.weights.min() / 2 for side in self.sets.ranked(values))
        return bool(below.any() != above.any())

    def has_diverged(self, coef: Array) -> bool:
        return bool(np.ptp((coef @ self.problem.design)[self.sets.cases]) > _DIVERGED_LOG_HAZARD)


def partial_likelihood(
    problem: Problem, coef: Array, shift: Shift | None = None
) -> PartialLikelihood:
    """Evaluate the partial likelihood, or with the problem's ``shift`` the conditional one."""
    sets = problem.risk_sets
    assert sets
    ordinary, conditional = problem.likelihoods
    latest = ordinary if shift is None else conditional
    for known in latest:
        if np.array_equal(known.coef, coef):
            return known
    eta = problem.groups[0].with_offset(coef @ problem.design)
    latest.append(likelihood_for(sets)(sets, coef.copy(), problem.design, eta, shift))
    return latest[-1]


def likelihood_for(sets: RiskSets) -> type[PartialLikelihood]:
    """Choose Efron's rule for tied times, and the exact likelihood for the cases of one set."""
    return MatchedLikelihood if sets.has_several_cases else EfronLikelihood
