"""The conditional score of Tsiatis and Davidian (2001), for any error covariance in each row.

A row's statistic at an event time is W + Σb if the event is its own, and W otherwise. Given that,
its hazard is free of X.
"""

import numpy as np

from ..._model.partial import Partial
from ..._model.problem import Problem
from ..._numerics import batched
from ..._numerics.batched import Array
from ..._solve.continuation import RootFinder
from ..._solve.equation import Equation, OutOfRegion
from ..._solve.solution import Control, Start
from ..method import Feature, PlainMethod, Result


def conditional(problem: Problem, coef: Array) -> Partial:
    """Every term must be linear in the noisy variables."""
    model, (rows,) = problem.model, problem.groups
    shift = batched.apply(rows.error, model.eta(coef, rows).linear[1:])
    per_function = np.vstack([np.zeros(len(rows)), shift])
    return problem.partial(coef, model.per_term(per_function, rows.factors))


class _Equation(Equation):
    def __init__(self, problem: Problem) -> None:
        self.problem, self.blocks = problem, list(problem.groups)

    def _value(self, partial: Partial) -> Array:
        if not np.isfinite(score := partial.score).all():
            raise OutOfRegion
        return score - self.problem.penalty * partial.coef

    def value(self, coef: Array) -> Array:
        return self._value(conditional(self.problem, coef))

    def linearise(self, coef: Array) -> tuple[Array, Array, list[Array]]:
        problem, (rows,) = self.problem, self.blocks
        partial, noisy = conditional(problem, coef), np.flatnonzero(problem.model.function_of)
        value, jacobian = self._value(partial), -partial.information - np.diag(problem.penalty)
        variables, factors = problem.model.function_of[noisy] - 1, rows.factors[noisy]
        for j in np.unique(variables):
            own = factors[variables == j] * partial.waited
            covariances = factors * rows.error[:, j, variables].T
            jacobian[np.ix_(noisy[variables == j], noisy)] += own @ covariances.T
        return value, jacobian, [partial.residuals - np.outer(problem.penalty * coef, rows.weights)]


class CoxConditionalScore(PlainMethod):
    title, label = "Conditional score for risk sets", "conditional_score"
    kinds = ("Cox",)
    features = frozenset({Feature.UNVALIDATED, Feature.SIZE_BY_OUTCOME, Feature.BARS_BY_BOTH})

    def solve(self, problem: Problem, start: Start, control: Control) -> Result[None]:
        finder = RootFinder(start, control)
        return Result(finder.solution(_Equation, finder.solve(_Equation, problem)), None)
