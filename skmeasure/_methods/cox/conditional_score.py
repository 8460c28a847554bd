"""The conditional score of Tsiatis and Davidian (2001), for any error covariance Σ in each row.

At an event time, W + Σb is sufficient for the X of the row that fails, and W for that of any other
row at risk, where b holds the slopes. Given that statistic, a row's hazard does not depend on X.

Any function of the statistic gives an unbiased score. The paper's is the statistic itself. This
one is the statistic less the row's Σb, which is the same where Σ is shared, and otherwise removes
a shift that says nothing about X. That form is this project's own.

An error variance that depends on the outcome biases the score in small risk sets. The fit then
solves the equation of ``pairwise`` instead.
"""

import numpy as np

from ..._decision import Decision
from ..._model.hazards import Hazards
from ..._model.partial_likelihood import PartialLikelihood, Shift
from ..._model.problem import Problem
from ..._model.risk_sets import RiskSets
from ..._numerics import batched
from ..._numerics.batched import Array
from ..._solve.continuation import RootFinder
from ..._solve.equation import Equation, OutOfRegion
from ..._solve.loss import partial_likelihood
from ..._solve.solution import Control, Start
from ..._thresholds import MATERIAL_BIAS
from ..method import Feature, PlainMethod, Result
from .pairwise import pairwise_score


def conditional(problem: Problem, coef: Array) -> PartialLikelihood:
    """Condition the partial likelihood on that statistic. η must be linear in X."""
    (block,) = problem.groups
    model = problem.model
    by_variable = batched.apply(block.error, model.eta(coef, block).slopes)
    terms = np.flatnonzero(model.function_of)
    shifts = by_variable[model.function_of[terms] - 1] * block.factors[terms]
    return partial_likelihood(problem, coef, Shift(terms, shifts))


def _finite(score: Array) -> Array:
    if not np.isfinite(score).all():
        raise OutOfRegion
    return score


class _ConditionalEquation(Equation):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem, problem.groups)

    def _total(self, coef: Array) -> Array:
        return _finite(conditional(self.problem, coef).score)

    def _total_and_jacobian(self, coef: Array) -> tuple[Array, Array]:
        partial = conditional(self.problem, coef)
        score = _finite(partial.score)
        return score, self._jacobian(partial.information, partial.expected_before_event)

    def _linearise(self, coef: Array) -> tuple[Array, Array, list[Array]]:
        return *self._total_and_jacobian(coef), [conditional(self.problem, coef).residuals]

    def _jacobian(self, information: Array, row_weights: Array) -> Array:
        """Return −information + Σᵢ weightᵢ Σᵢ, with Σᵢ the error covariance of row i's terms."""
        (block,) = self.blocks
        variable_of = self.problem.model.linear_variable_of
        jacobian = -information
        noisy_terms = np.flatnonzero(variable_of >= 0)
        variables = variable_of[noisy_terms]
        factors = block.factors[noisy_terms]
        if len(block.error) == 1:
            error = block.error[0][np.ix_(variables, variables)]
            jacobian[np.ix_(noisy_terms, noisy_terms)] += batched.gram(factors, row_weights) * error
            return jacobian
        for j in np.unique(variables):
            weighted = factors[variables == j] * row_weights
            covariances = factors * block.error[:, j, variables].T
            jacobian[np.ix_(noisy_terms[variables == j], noisy_terms)] += weighted @ covariances.T
        return jacobian


class _PairwiseEquation(_ConditionalEquation):
    def _total(self, coef: Array) -> Array:
        return self._linearise(coef)[0]

    def _total_and_jacobian(self, coef: Array) -> tuple[Array, Array]:
        return self._linearise(coef)[:2]

    def _linearise(self, coef: Array) -> tuple[Array, Array, list[Array]]:
        partial = conditional(self.problem, coef)
        sets = partial.sets
        residuals, information, row_weights = pairwise_score(partial)
        # Each pair is in two rows' sums, and must count once.
        score = residuals.sum(axis=1) / 2
        # The score is a U-statistic. Centring the sums within each baseline stratum or matched set
        # gives its Hájek projection, whose total there is the stratum's score.
        residuals -= sets.per_group_weight(residuals)[:, sets.follow_up.groups] * sets.weights / 2
        # The pinned intercept's row holds martingale residuals, as in ``PartialLikelihood``.
        residuals[0] = sets.weights * (sets.events - sets.null_hazards)
        jacobian = self._jacobian(partial.pin_information(information), row_weights)
        return _finite(partial.pin_score(score)), jacobian, [residuals]


def _pairwise_decision(sets: RiskSets) -> Decision:
    """Judge the bias that differential error could cause, from the sizes of the risk sets alone.

    Each case biases the score by about its share of its risk set, and the score's SD is about the
    root of the number of cases. Both constants are taken as 1, however slight the differential is.
    """
    case_weights = sets.weights[sets.cases]
    if sets.has_several_cases:
        # The cases of a matched set all bear on each other's probabilities.
        case_weights = sets.over_cases(case_weights)[sets.case_sets]
    shares = case_weights / (sets.outlasting + case_weights)
    bias = float(shares.sum() / len(shares) ** 0.5)
    return Decision(
        subject="the estimating equation",
        question="Are the risk sets so small that differential error could bias the score?",
        answer="Yes, so the pairwise score is used" if bias > MATERIAL_BIAS else "No",
        test="bias that sets of these sizes would allow, in SEs",
        statistic=bias,
        threshold=MATERIAL_BIAS,
    )


class CoxConditionalScore(PlainMethod):
    title = "Conditional score for risk sets"
    label = "conditional_score"
    families = (Hazards,)
    features = frozenset(
        {
            Feature.UNVALIDATED,
            Feature.DIFFERENTIAL_VARIANCE,
            Feature.DIFFERENTIAL_INFORMATIVE_BARS,
            Feature.LASSO,
        }
    )

    def solve(self, problem: Problem, start: Start, control: Control) -> Result[None]:
        assert problem.risk_sets
        decisions = (
            [_pairwise_decision(problem.risk_sets)] if problem.has_differential_error else []
        )
        by_pairs = any(decision.statistic > decision.threshold for decision in decisions)
        equation = _PairwiseEquation if by_pairs else _ConditionalEquation
        finder = RootFinder(start, control)
        solution = finder.solution(equation, finder.solve(equation, problem))
        name = "Pairwise corrected score for risk sets" if by_pairs else None
        return Result(solution, None, decisions=tuple(decisions), equation=name)
