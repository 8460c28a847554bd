"""The conditional score of Tsiatis and Davidian, for any error covariance in each row.

A row's statistic at an event time is W + Σb if the event is its own, and W otherwise. Given that,
its hazard is free of X.
"""

import numpy as np

from ..._model.hazards import Hazards
from ..._model.partial_likelihood import PartialLikelihood
from ..._model.problem import Problem
from ..._model.risk_sets import RiskSets
from ..._numerics import batched
from ..._numerics.batched import Array
from ..._solve.continuation import RootFinder
from ..._solve.equation import Equation, OutOfRegion
from ..._solve.loss import partial_likelihood
from ..._solve.solution import Control, Start
from ..._thresholds import MATERIAL_BIAS
from ..method import Feature, Method, Result
from .pairwise import pairwise


def conditional(problem: Problem, coef: Array) -> PartialLikelihood:
    """Every term must be linear in the noisy variables."""
    model, (rows,) = problem.model, problem.groups
    per_function = np.zeros((len(model.basis), len(rows)))
    per_function[1:] = batched.apply(rows.error, model.eta(coef, rows).slopes)
    return partial_likelihood(problem, coef, model.per_term(per_function, rows.factors))


def _finite(score: Array) -> Array:
    if not np.isfinite(score).all():
        raise OutOfRegion
    return score


class _Conditional(Equation):
    def __init__(self, problem: Problem) -> None:
        self.problem, self.blocks = problem, list(problem.groups)

    def _score(self, partial: PartialLikelihood) -> Array:
        return partial.score

    def _parts(self, partial: PartialLikelihood) -> tuple[Array, Array, Array, Array]:
        """The score, the rows' influences, the information, and their weights on Σ in that."""
        return partial.score, partial.residuals, partial.information, partial.expected_before_event

    def _total(self, coef: Array) -> Array:
        return _finite(self._score(conditional(self.problem, coef)))

    def _linearise(self, coef: Array) -> tuple[Array, Array, list[Array]]:
        problem, (rows,) = self.problem, self.blocks
        score, residuals, information, masses = self._parts(conditional(problem, coef))
        value, noisy = _finite(score), np.flatnonzero(problem.model.function_of)
        jacobian = -information
        variables, factors = problem.model.function_of[noisy] - 1, rows.factors[noisy]
        for j in np.unique(variables):
            own, covariances = (
                factors[variables == j] * masses,
                factors * rows.error[:, j, variables].T,
            )
            jacobian[np.ix_(noisy[variables == j], noisy)] += own @ covariances.T
        return value, jacobian, [residuals]


class _Pairwise(_Conditional):
    """The intercept is held as the partial likelihood holds it."""

    def _score(self, partial: PartialLikelihood) -> Array:
        return self._parts(partial)[0]

    def _parts(self, partial: PartialLikelihood) -> tuple[Array, Array, Array, Array]:
        sets, (parts, information, masses) = partial.sets, pairwise(partial)
        score = np.append(-partial.rate * partial.coef[0], parts[1:].sum(axis=1) / 2)
        # Each pair is in two rows' parts, and must count once in the total of their group.
        parts -= sets.per_weight(parts)[:, sets.follow_up.groups] * sets.weights / 2
        parts[0] = sets.weights * (sets.events - sets.null_hazards)
        information[0] = information[:, 0] = 0
        information[0, 0] = partial.rate
        return score, parts, information, masses


def _own_row_matters(sets: RiskSets) -> bool:
    """Whether an event is so much of its set that an error which follows it biases the score."""
    shares = sets.weights[sets.cases] / (sets.outlasting + sets.weights[sets.cases])
    return bool(shares.sum() / len(shares) ** 0.5 > MATERIAL_BIAS)


class CoxConditionalScore(Method[bool]):
    """Its details say whether it took the pairwise score."""

    title, label = "Conditional score for risk sets", "conditional_score"
    families = (Hazards,)
    features = frozenset(
        {Feature.UNVALIDATED, Feature.DIFFERENTIAL_VARIANCE, Feature.DIFFERENTIAL_INFORMATIVE_BARS}
    )

    def uncorrected(self, coef: Array) -> bool:
        return False

    def solve(self, problem: Problem, start: Start, control: Control) -> Result[bool]:
        assert problem.risk_sets
        by_pairs = problem.has_differential_error and _own_row_matters(problem.risk_sets)
        finder, build = RootFinder(start, control), _Pairwise if by_pairs else _Conditional
        return Result(finder.solution(build, finder.solve(build, problem)), by_pairs)
