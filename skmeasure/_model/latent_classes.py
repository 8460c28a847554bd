"""Misclassification as latent classes: each row is repeated at each of its possible true states.

A *state* is a combination of true levels, with the true outcome if that is misclassified too. If a
score ψ is unbiased at the true state, and Aₖ is an unbiased estimate of the indicator of state k,
then Σₖ Aₖ ψ(state k) is unbiased. So a method solves the expanded problem, whose weights are the
Aₖ, as it does any other.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._numerics.batched import Array, sums_by
from .._numerics.multinomial import Multinomial, fit_latent, log_probabilities, log_sum_exp
from ..exceptions import NoSolutionError
from .block import Block, LatentClasses, joined
from .covariate_fit import bearable_error
from .measurement_model import MISSING_READING_VARIANCE
from .problem import Problem

#: The precision of a prior on each logit, which keeps that of a level absent from a group finite.
_RIDGE = 0.05
#: The regression of the true levels is only a working model, so a sample of this many rows fits it.
_MAX_ROWS = 20_000
#: Its readings are clipped at this many SDs, so that no outlier decides it.
_CLIP = 6.0
#: A row is not repeated at levels that are less probable than this.
_NEGLIGIBLE_PROBABILITY = 1e-4


def states_of(block: Block) -> LatentClasses:
    assert block.states
    return block.states


def _regrouped(blocks: Iterable[Block]) -> tuple[Block, ...]:
    """Join the blocks into a problem's groups, dropping the rows that have no weight."""
    weighted = [block[block.weights != 0] for block in blocks]
    if not weighted[0].shares_outcome:
        return (joined(weighted),)
    return tuple(joined([b for b in weighted if b.y == y], y) for y in (0.0, 1.0))


def expand_states(group: Block, fraction: float = 1.0) -> list[Block]:
    """Repeat the rows at each state, weighted by this fraction of the correction.

    At 0 the recorded state has all the weight. At 1 the weights are the unbiased indicators.
    """
    if not group.states:
        return [group]
    n_combinations, n_outcomes, _ = group.states.indicators.shape
    recorded_state = group.states.recorded * n_outcomes + (int(group.y) if n_outcomes > 1 else 0)
    is_recorded = recorded_state == np.arange(n_combinations * n_outcomes)[:, None]
    unbiased = group.states.indicators.reshape(is_recorded.shape)
    shares = is_recorded + fraction * (unbiased - is_recorded)
    pairs = zip(group.at_states(), shares, strict=True)
    return [replace(block, weights=group.weights * share) for block, share in pairs]


@dataclass(frozen=True)
class ImputedLevels:
    #: Each row at each combination of the predictors' levels, weighted by its posterior
    #: probability. The distribution of the noisy variables is fitted to this.
    problem: Problem
    #: The coefficients of the multinomial logit of the true levels on the exact terms.
    prevalence: Array

    @classmethod
    def of(cls, problem: Problem) -> "ImputedLevels":
        sample = problem.covariate_sample
        first_states = states_of(sample.groups[0])
        if len(first_states.log_probabilities) == 1:  # Only the outcome is misclassified.
            groups = tuple(replace(group, states=None) for group in sample.groups)
            return cls(replace(sample, groups=groups), np.zeros((0, len(first_states.exact))))
        posterior, prevalence = _posterior_levels(sample)
        posterior[posterior <= _NEGLIGIBLE_PROBABILITY] = 0
        weights = sample.by_group((sample.weights * posterior / posterior.sum(axis=0)).T)
        blocks = (
            replace(block, weights=level_weights)
            for group, group_weights in zip(sample.groups, weights, strict=True)
            for block, level_weights in zip(group.at_levels(), group_weights.T, strict=True)
        )
        imputed = sample.with_groups(_regrouped(blocks))
        # The copies of a row are not independent.
        design_effect = sample.design_effect * imputed.effective_size / sample.effective_size
        imputed = replace(imputed, design_effect=design_effect)
        if not bearable_error(imputed)[1]:
            raise NoSolutionError(
                "The data cannot bear the stated error: given the true levels, it leaves the noisy "
                "columns no variance."
            )
        return cls(imputed, prevalence)


def _posterior_levels(problem: Problem) -> tuple[Array, Array]:
    """Return the true levels' probabilities, of shape (combinations, rows), and ``prevalence``.

    Their prior is a multinomial logit on the exact terms, the readings and y.
    """
    states = [states_of(group) for group in problem.groups]
    exact = np.hstack([state.exact for state in states])
    by_outcome = (state.log_probabilities.swapaxes(0, 1) for state in states)
    log_likelihoods = np.hstack([log_sum_exp(logs) for logs in by_outcome])
    rows = problem.merged()
    has_reading = np.diagonal(rows.error, 0, 1, 2).T < MISSING_READING_VARIANCE
    y = (rows.y - np.mean(rows.y)) / (2 * np.std(rows.y) or 1)
    design = np.vstack([exact, np.clip(rows.readings * has_reading, -_CLIP, _CLIP), y])
    sampled = slice(None, None, 1 + len(rows) // _MAX_ROWS)
    weights = rows.weights[sampled]
    counts = weights * weights.sum() / np.sum(weights**2)  # They sum to the effective size.
    ridge = np.full(len(design), _RIDGE)
    coef = fit_latent(design[:, sampled], log_likelihoods[:, sampled], counts, ridge)
    log_joint = log_likelihoods + log_probabilities(coef, design)
    posterior = np.exp(log_joint - log_sum_exp(log_joint))
    fit = Multinomial.of(exact[:, sampled], posterior[:, sampled] * counts, ridge[: len(exact)])
    return posterior, fit.coef


@dataclass(frozen=True, kw_only=True)
class ExpandedProblem(Problem):
    """Each row at each state. Its weights may be negative, unlike those of ``marginal``."""

    #: The problem with one row for each of the user's.
    unexpanded: Problem
    #: As in ``expand_states``.
    fraction: float

    @classmethod
    def of(cls, unexpanded: Problem, imputed: Problem, fraction: float = 1.0) -> "ExpandedProblem":
        groups = _regrouped(
            block for group in unexpanded.groups for block in expand_states(group, fraction)
        )
        return cls(
            unexpanded.model,
            groups,
            unexpanded.penalty,
            unexpanded.shrinkage,
            unexpanded.design_effect,
            same_readings=imputed,
            marginal=imputed,
            has_differential_error=unexpanded.has_differential_error,
            risk_sets=unexpanded.risk_sets,
            unexpanded=unexpanded,
            fraction=fraction,
        )

    @property
    def recorded(self) -> Problem:
        return self.unexpanded

    @cached_property
    def effective_size(self) -> float:
        return self.unexpanded.effective_size

    @cached_property
    def binned(self) -> Problem | None:
        return None

    @cached_property
    def _smaller(self) -> Problem | None:
        """A row's states are sampled together, as their weights nearly cancel."""
        pilot = self.unexpanded.pilot
        if pilot is self.unexpanded:
            return None
        return ExpandedProblem.of(pilot, self.covariate_sample.pilot, self.fraction)

    def with_stated_bars(self) -> Problem:
        imputed = self.covariate_sample.with_stated_bars()
        return ExpandedProblem.of(self.unexpanded.with_stated_bars(), imputed, self.fraction)

    def with_error_scaled(self, factor: float) -> Problem:
        if factor == 1:
            return self
        unexpanded = self.unexpanded.with_error_scaled(factor)
        imputed = self.covariate_sample.with_error_scaled(factor)
        return ExpandedProblem.of(unexpanded, imputed, self.fraction * factor)

    def fold(self, values: Array) -> Array:
        """Sum each row's states, from the order of ``rows`` to that of the unexpanded problem's."""
        size = 1 + self.unexpanded.rows.max()
        return sums_by(self.rows, values, size)[:, self.unexpanded.rows]
