"""The score test that no coefficient of a Cox model changes with time.

It is Grambsch and Therneau's test, on the corrected Schoenfeld residuals. The ordinary residuals
would not do: error in a covariate makes the hazards of its readings non-proportional even where
those of its true values are proportional.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from .._methods.cox.risk_estimates import CalibratedRisks, CorrectedRisks, RiskEstimator
from .._methods.cox.risk_set_score import RiskSetEquation, RiskSetScore, SmallSets
from .._model.problem import Problem
from .._numerics.batched import Array, sums_by
from .baseline_hazard import has_corrected_risks
from .solving import Estimate, Solved


@dataclass(frozen=True)
class Trends:
    """The scores of the user's terms times the rank of time, with their covariance."""

    #: The positions of the terms that have an estimate.
    terms: Array
    scores: Array
    covariance: Array
    #: The degrees of freedom of that covariance.
    degrees: int
    #: Whether the residuals are unbiased. Otherwise they are those of regression calibration.
    is_consistent: bool

    @classmethod
    def of(cls, solved: Solved[Any]) -> "Trends":
        scores = solved.statistics
        covariances = solved.fit.sandwich.statistics
        assert isinstance(scores, TrendScores)
        assert covariances
        kept = solved.fit.units.kept
        # Scores transform by the inverse transpose of the matrix that transforms coefficients.
        to_user = np.linalg.inv(solved.to_user[kept][1:, 1:]).T
        has_estimate = np.isfinite(solved.fit.wald.variances[kept[1:]])
        to_user = to_user[has_estimate]
        return cls(
            kept[1:][has_estimate],
            to_user @ scores.scores[1:],
            to_user @ covariances.own[1:, 1:] @ to_user.T,
            solved.study.sampling.design_degrees,
            scores.is_consistent,
        )


class TrendScores:
    """Each standardised term's score for a trend, less its regression on the fit's own score."""

    def __init__(self, estimate: Estimate) -> None:
        self.estimate = estimate
        identified = estimate.identified
        self.is_consistent = True
        build = estimate.solution.equation
        if not (build and isinstance(build(identified.problem), RiskSetEquation)):
            estimator = self._stand_in()
            small = SmallSets.of(identified.problem, estimator, identified.ordinary.start)
            build = partial(RiskSetEquation, estimator, small)
        self._build = build
        score = self._score(identified.problem)
        sets = score.sets
        self._multipliers = np.array(
            [np.ones(len(sets.cases)), _ranks(sets.follow_up.exit[sets.cases], sets.case_weights)]
        )
        influences, (jacobian, trend_jacobian) = score.linearised(self._multipliers)
        # The intercept has neither a score nor an estimate.
        self._regression = np.zeros_like(jacobian)
        inverse = np.linalg.pinv((jacobian - identified.problem.penalty.hessian)[1:, 1:])
        self._regression[1:, 1:] = trend_jacobian[1:, 1:] @ inverse
        self.scores = self._adjusted(score)
        of_copies = influences[1] - self._regression @ influences[0]
        n_rows = len(estimate.study.sampling.weights)
        self.influence = sums_by(score.block.rows, of_copies, n_rows)

    def _stand_in(self) -> RiskEstimator:
        """Choose the risks for a fit whose own equation is not a ``RiskSetEquation``."""
        problem = self.estimate.identified.problem
        rule = self.estimate.prediction_rule
        if rule is None:
            return partial(CalibratedRisks.of, None)
        if has_corrected_risks(problem) and not problem.model.measurement.censored:
            return lambda other: CorrectedRisks(other.with_stated_bars())
        self.is_consistent = False
        return partial(CalibratedRisks.of, rule.covariate_model)

    def _score(self, problem: Problem) -> RiskSetScore:
        equation = self._build(problem)
        assert isinstance(equation, RiskSetEquation)
        return equation.at(self.estimate.solution.coef)

    def _adjusted(self, score: RiskSetScore) -> Array:
        total, trend = self._multipliers @ score.schoenfeld.T
        return trend - self._regression @ total

    def after_response(self, problem: Problem) -> Array:
        problem = self.estimate.identified.apply(problem)
        response = self.estimate.solution.response(problem)
        return np.append(response, self._adjusted(self._score(problem)))


def _ranks(times: Array, weights: Array) -> Array:
    """Return the weighted share of the events that precede each, with ties halved, less a half."""
    positions = np.unique(times, return_inverse=True)[1]
    shares = np.bincount(positions, weights) / weights.sum()
    return (shares.cumsum() - shares / 2 - 0.5)[positions]
