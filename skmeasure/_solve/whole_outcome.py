"""The ordinary multinomial or cumulative likelihood, from the rows of a stack of comparisons.

The corrections sum the comparisons' scores. Without error that is consistent, but is not the
maximum likelihood that other software gives. So a fit that corrects nothing maximises this instead.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from .._model.block import Block
from .._model.comparisons import ComparedRows, WholeLikelihood
from .._model.problem import Problem
from .._model.stack import StackedProblem
from .._numerics.batched import Array, gram, sums_by
from .loss import Loss, RowLoss
from .ordinary import OrdinaryFit, maximise, ordinary_solution
from .solution import Solution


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

    def evaluate(self, coef: Array) -> tuple[float, Array, Array]:
        stack = self.problem
        n_rows = len(stack.outcome.y)
        logs, scores, curvatures, sign = self._likelihood(coef)
        # All of a row's comparisons have the same weight, which is thus on the stack's scale.
        weights = np.zeros(n_rows)
        weights[stack.units] = stack.weights
        by_row = sum(
            sums_by(block.rows % n_rows, design * part, n_rows)
            for block, design, part in self._by_block(scores)
        )
        information = sign * gram(np.asarray(by_row), weights)
        for block, design, part in self._by_block(curvatures):
            information += gram(design, block.weights * part)
        return float(weights @ logs), by_row @ weights, information

    def row_scores(self, coef: Array) -> Iterable[tuple[Block, Array]]:
        for block, design, scores in self._by_block(self._likelihood(coef).scores):
            yield block, design * (block.weights * scores)


def uncorrected_solution(problem: Problem, fit: OrdinaryFit) -> Solution:
    """Return the ordinary maximum likelihood, given the ordinary fit to the problem's rows."""
    is_whole = not (
        isinstance(problem, StackedProblem) and problem.comparisons.has_whole_likelihood
    )
    if is_whole or fit.separated is not None:
        return ordinary_solution(problem, fit)
    assert isinstance(problem, StackedProblem)
    loss = WholeOutcomeLoss(problem, problem.model.family.expansion)
    return ordinary_solution(problem, maximise(problem, start=fit.coef, loss=loss), loss)
