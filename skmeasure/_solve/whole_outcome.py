"""The ordinary multinomial or cumulative likelihood, from the rows of a stack of comparisons.

The corrections sum the comparisons' scores. Without error that is consistent, but is not the
maximum likelihood that other software gives. So a fit that corrects nothing maximises this instead.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from .._model.block import Block
from .._model.comparisons import ComparedRows, WholeLikelihood
from .._model.problem import Problem
from .._model.stack import StackedProblem
from .._numerics.batched import Array, gram, sums_by
from .identifiability import Identified
from .loss import Loss, RowLoss
from .ordinary import OrdinaryFit, maximise, ordinary_solution
from .solution import Solution

#: The ratio of two scores may differ from that of their informations by this factor.
_MAX_RESCALING = 2.0


@dataclass(frozen=True)
class WholeOutcomeLoss(RowLoss):
    is_sum_over_rows = False

    problem: StackedProblem

    def on(self, problem: Problem) -> Loss:
        assert isinstance(problem, StackedProblem)
        return WholeOutcomeLoss(problem, self.expansion)

    def _likelihood(self, coef: Array) -> WholeLikelihood:
        stack = self.problem
        n_rows = len(stack.outcome.y)
        parts = [self.expansion(block.y, eta) for block, _, eta in self._linear_predictors(coef)]
        codes = np.asarray(stack.outcome.codes)[stack.units]
        rows = ComparedRows(stack.units, stack.rows // n_rows, codes, *np.hstack(parts))
        return stack.comparisons.whole_likelihood(rows, n_rows)

    def _by_block(self, values: Array) -> Iterable[tuple[Block, Array, Array]]:
        """Pair each block and its terms with its share of values in the order of ``rows``."""
        start = 0
        for block, design in self.problem.designs:
            yield block, design, values[start : start + len(block)]
            start += len(block)

    def _by_table_row(self, scores: Array) -> Array:
        """Turn the scores in η into the coefficients', with shape (terms, rows of the table)."""
        n_rows = len(self.problem.outcome.y)
        parts = self._by_block(scores)
        return np.asarray(sum(sums_by(b.rows % n_rows, d * part, n_rows) for b, d, part in parts))

    def sensitivities(self, coef: Array) -> Iterator[tuple[Block, Array, Array]]:
        """Yield each block, its weighted scores in η, and minus the gradient's derivative in η."""
        _, scores, curvatures, sign = self._likelihood(coef)
        by_row = self._by_table_row(scores)
        for block, design, part in self._by_block(np.column_stack([scores, curvatures])):
            score, curvature = part.T * block.weights
            whole = by_row[:, block.rows % by_row.shape[1]]
            yield block, score, design * curvature + sign * whole * score

    def evaluate(self, coef: Array) -> tuple[float, Array, Array]:
        stack = self.problem
        n_rows = len(stack.outcome.y)
        logs, scores, curvatures, sign = self._likelihood(coef)
        # All of a row's comparisons have the same weight, which is thus on the stack's scale.
        weights = np.zeros(n_rows)
        weights[stack.units] = stack.weights
        by_row = self._by_table_row(scores)
        information = sign * gram(by_row, weights)
        for block, design, part in self._by_block(curvatures):
            information += gram(design, block.weights * part)
        return float(weights @ logs), by_row @ weights, information

    def row_scores(self, coef: Array) -> Iterable[tuple[Block, Array]]:
        for block, design, scores in self._by_block(self._likelihood(coef).scores):
            yield block, design * (block.weights * scores)


def with_matched_penalty(identified: Identified) -> Identified:
    """Rescale each coefficient's penalty, so that the comparisons shrink it as the likelihood does.

    Their summed scores are up to K / 2 times the likelihood's, for K classes. Under a strong
    penalty the two scores at the likelihood's maximum give that ratio. Under a weak one they are
    only noise, and the ratio of the two informations takes over.
    """
    problem = identified.problem
    if not (problem.penalty and _has_whole_likelihood(problem)):
        return identified
    assert isinstance(problem, StackedProblem)
    whole = whole_loss(problem)
    coef = maximise(problem, start=identified.ordinary.coef, loss=whole).coef
    _, score, information = whole.evaluate(coef)
    _, summed_score, summed_information = Loss.of(problem).evaluate(coef)
    information = np.diag(information) + 1e-100
    usual = np.maximum(np.diag(summed_information) / information, 1e-3)
    noise = information / (problem.effective_size * problem.comparisons.n_slots)
    ratios = (summed_score * score + noise * usual) / (score**2 + noise)
    ratios = np.clip(ratios, usual / _MAX_RESCALING, usual * _MAX_RESCALING)
    strengths, lasso = problem.penalty.strengths, problem.penalty.lasso
    penalty = replace(problem.penalty, strengths=ratios * strengths, lasso=ratios * lasso)
    problem = replace(problem, penalty=penalty, same_readings=problem)
    return replace(identified, problem=problem, ordinary=maximise(problem, start=coef))


def overdispersion_of_trials(problem: Problem, fit: OrdinaryFit) -> float:
    """Return the factor by which y's variance exceeds the binomial's. It is 1 without trials."""
    if not isinstance(problem, StackedProblem) or problem.outcome.counts is None:
        return 1.0
    scores = np.concatenate([rows[0] for _, rows in Loss.of(problem).row_scores(fit.coef)])
    trials = problem.outcome.counts.ravel()[problem.rows]
    by_row = np.bincount(problem.units, scores)
    return max(1.0, float(by_row @ by_row / np.sum(scores**2 / trials)))


def whole_loss(problem: Problem) -> Loss:
    """Return the loss of the ordinary likelihood."""
    if isinstance(problem, StackedProblem) and _has_whole_likelihood(problem):
        return WholeOutcomeLoss(problem, problem.model.family.expansion)
    return Loss.of(problem)


def _has_whole_likelihood(problem: Problem) -> bool:
    return isinstance(problem, StackedProblem) and problem.comparisons.has_whole_likelihood


def uncorrected_solution(problem: Problem, fit: OrdinaryFit) -> Solution:
    """Return the ordinary maximum likelihood, given the ordinary fit to the problem's rows."""
    if not _has_whole_likelihood(problem) or fit.separated is not None:
        return ordinary_solution(problem, fit)
    loss = whole_loss(problem)
    return ordinary_solution(problem, maximise(problem, start=fit.coef, loss=loss), loss)
