"""Misclassified categories: the law of the true levels, and each row unfolded over its states.

A score that is unbiased at the true state stays so when it is summed over the states, each weighted
by an unbiased estimate of its indicator. So a method solves the unfolded problem as any other.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._numerics.batched import Array, sums_by
from .._numerics.multinomial import Multinomial, fit_latent, log_probabilities, log_sum_exp
from ..exceptions import NoSolutionError
from .block import Block, LatentClasses, joined
from .covariate_fit import true_covariance
from .measurement_model import MISSING_READING_VARIANCE
from .problem import Problem

#: The precision of a prior on each logit, which keeps that of a level absent from a group finite.
_RIDGE = 0.05
_MOST_ROWS, _FARTHEST, _LEAST_CHANCE = 20_000, 6.0, 1e-4


def states_of(block: Block) -> LatentClasses:
    assert block.states
    return block.states


def _regrouped(blocks: Iterable[Block]) -> tuple[Block, ...]:
    """One group for each outcome, without the rows that have no weight."""
    weighted = [block[block.weights != 0] for block in blocks]
    if not weighted[0].shares_outcome:
        return (joined(weighted),)
    return tuple(joined([b for b in weighted if b.y == y], y) for y in (0.0, 1.0))


def expand_states(group: Block, reach: float = 1.0) -> list[Block]:
    """The rows at each state, with weights that move by ``reach`` from the recorded one."""
    if not (states := group.states):
        return [group]
    count, outcomes, _ = states.indicators.shape
    own = states.recorded * outcomes + (int(group.y) if outcomes > 1 else 0)
    recorded = own == np.arange(count * outcomes)[:, None]
    shares = recorded + reach * (states.indicators.reshape(recorded.shape) - recorded)
    pairs = zip(group.at_states(), shares, strict=True)
    return [replace(block, weights=group.weights * share) for block, share in pairs]


@dataclass(frozen=True)
class ImputedLevels:
    #: Each row at each combination of levels, weighted by its chance given all that was recorded.
    #: The law of the noisy variables is fitted to it.
    problem: Problem
    #: Of the multinomial logit of the true levels on the exact terms.
    prevalence: Array

    @classmethod
    def of(cls, problem: Problem) -> "ImputedLevels":
        whole = problem.covariate_sample
        exact = np.hstack([states_of(group).exact for group in whole.groups])
        if len(states_of(whole.groups[0]).factors) == 1:
            groups = tuple(replace(group, states=None) for group in whole.groups)
            return cls(replace(whole, groups=groups), np.zeros((0, len(exact))))
        logs = np.hstack(
            [log_sum_exp(states_of(g).log_probabilities.swapaxes(0, 1)) for g in whole.groups]
        )
        rows = whole.merged()
        read = rows.readings * (np.diagonal(rows.error, 0, 1, 2).T < MISSING_READING_VARIANCE)
        y = (rows.y - np.mean(rows.y)) / (2 * np.std(rows.y))
        design = np.vstack([exact, np.clip(read, -_FARTHEST, _FARTHEST), y])
        some = slice(None, None, 1 + len(rows) // _MOST_ROWS)
        counts = rows.weights[some] * rows.weights[some].sum() / np.sum(rows.weights[some] ** 2)
        coef = fit_latent(design[:, some], logs[:, some], counts, np.full(len(design), _RIDGE))
        logs += log_probabilities(coef, design)
        probabilities = np.exp(logs - log_sum_exp(logs))
        ridge = np.full(len(exact), _RIDGE)
        prevalence = Multinomial.of(exact[:, some], probabilities[:, some] * counts, ridge).coef

        probabilities *= probabilities > _LEAST_CHANCE
        weights = whole.by_group((rows.weights * probabilities / probabilities.sum(axis=0)).T)
        imputed = whole.with_groups(
            _regrouped(
                replace(block, weights=each)
                for group, own in zip(whole.groups, weights, strict=True)
                for block, each in zip(group.at_levels(), own.T, strict=True)
            )
        )
        if np.linalg.eigvalsh(true_covariance(imputed)).min(initial=1) <= 0:
            raise NoSolutionError(
                "The data cannot bear the stated error: given the true levels, it leaves the noisy "
                "columns no variance."
            )
        # A row's versions are not independent rows.
        effect = whole.design_effect * imputed.effective_size / whole.effective_size
        return cls(replace(imputed, design_effect=effect), prevalence)


@dataclass(frozen=True, kw_only=True)
class ExpandedProblem(Problem):
    """Its weights may be negative. Those of ``marginal`` are not."""

    folded: Problem
    #: How far the weights have moved from the recorded state to the unbiased indicators.
    reach: float

    @classmethod
    def of(cls, folded: Problem, imputed: Problem, reach: float = 1.0) -> "ExpandedProblem":
        groups = _regrouped(
            block for group in folded.groups for block in expand_states(group, reach)
        )
        return cls(
            folded.model,
            groups,
            folded.penalty,
            folded.shrinkage,
            folded.design_effect,
            same_readings=imputed,
            marginal=imputed,
            has_differential_error=folded.has_differential_error,
            folded=folded,
            reach=reach,
        )

    @property
    def recorded(self) -> Problem:
        return self.folded

    @cached_property
    def effective_size(self) -> float:
        return self.folded.effective_size

    @cached_property
    def binned(self) -> Problem | None:
        return None

    @cached_property
    def _smaller(self) -> Problem | None:
        """A row's states are sampled together, as their weights nearly cancel."""
        pilot = self.folded.pilot
        if pilot is self.folded:
            return None
        return ExpandedProblem.of(pilot, self.covariate_sample.pilot, self.reach)

    def with_stated_bars(self) -> Problem:
        parts = self.folded.with_stated_bars(), self.covariate_sample.with_stated_bars()
        return ExpandedProblem.of(*parts, self.reach)

    def with_error_scaled(self, factor: float) -> Problem:
        if factor == 1:
            return self
        parts = (
            self.folded.with_error_scaled(factor),
            self.covariate_sample.with_error_scaled(factor),
        )
        return ExpandedProblem.of(*parts, self.reach * factor)

    def fold(self, values: Array) -> Array:
        """Sum each row's states, from the order of ``rows`` to that of the folded problem's."""
        size = 1 + self.folded.rows.max()
        return sums_by(self.rows, values, size)[:, self.folded.rows]
