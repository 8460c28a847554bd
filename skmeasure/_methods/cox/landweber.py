"""Landweber-Fridman for risk sets, by way of the logit that compares the cases with those at risk.

Every unbiased score of that logit gives a score for risk sets, as ``LogitRisks`` shows. So this
method takes each curve and each kind of error that the classifier does, and groups no times.

It has two stages. The classifier's method first fits a case-cohort problem, and so chooses its
route and its number of iterations. The scores of that route then enter the risk sets.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..._model.binomial import LOGIT
from ..._model.block import Block
from ..._model.hazards import Hazards
from ..._model.problem import Problem
from ..._numerics.batched import Array
from ..._solve.continuation import RootFinder
from ..._solve.equation import RowEquation
from ..._solve.identifiability import Identified, identify
from ..._solve.loss import Loss
from ..._solve.ordinary import MAX_ITER
from ..._solve.solution import Control, Solution, Start
from ..._thresholds import CASE_SHARE_PER_VARIANCE, MAX_CASE_SHARE
from ...exceptions import NoSolutionError
from ..landweber.method import LandweberFridman
from ..method import STACKED_OUTCOMES, Feature, PlainMethod, Result
from .risk_estimates import CorrectedRisks, LogitRisks, RiskEstimator
from .risk_set_score import RiskSetEquation, SmallSets, case_shares, error_in_eta, small_set_cases

#: A row that is in no risk set keeps this share of the mean weight, so that it keeps its place.
_TRACE = 1e-6
#: The first stage only chooses the scores, so a rough root will do.
_FIRST_STAGE_TOL = 1e-3


@dataclass(frozen=True)
class CaseCohort:
    """The logit of the cases, with y = 1, against all the rows, with y = 0.

    A row with y = 0 is weighted by its cumulative hazard without the noisy terms. The odds are then
    proportional to the exponential of those terms, so the exact ones drop out.
    """

    #: The positions of the intercept and the noisy terms.
    terms: Array
    #: That hazard at the ordinary fit, by each row's position in the user's table.
    hazards: Array
    #: The cases' share of the weight. At a small one, every case counts about equally, as in Cox's
    #: score. A larger one suits small sets, and bounds the risks of extreme readings.
    case_share: float

    @classmethod
    def of(cls, problem: Problem, start: Start) -> "CaseCohort":
        recorded = problem.recorded
        assert recorded.risk_sets
        noisy = problem.model.function_of > 0
        ((block, _, expected),) = Loss.of(recorded).curvatures(start.coef)
        noisy_eta = start.coef[noisy] @ recorded.design[noisy]
        hazards = expected / block.weights * np.exp(np.minimum(-noisy_eta, 30))
        hazards = np.maximum(hazards, _TRACE * np.median(hazards[hazards > 0]))
        for_error = CASE_SHARE_PER_VARIANCE * error_in_eta(recorded, start) ** 2
        for_error = np.clip(for_error, _TRACE, MAX_CASE_SHARE)
        in_small_sets = case_shares(recorded.risk_sets) * small_set_cases(recorded, start)
        for_small_sets = min(in_small_sets.mean(), 0.5)
        share = float(max(for_error, for_small_sets))
        return cls(np.append(0, np.flatnonzero(noisy)), np.bincount(block.rows, hazards), share)

    def problem(self, of_hazards: Problem) -> Problem:
        (block,) = of_hazards.groups
        cases = np.flatnonzero(block.y)
        block = self._without_exact_terms(block)
        at_risk = block.weights * self.hazards[block.rows]
        rate = block.weights[cases].sum()
        groups = (
            replace(block, y=0.0, weights=at_risk * ((1 - self.case_share) / at_risk.sum())),
            replace(block[cases], y=1.0, weights=block.weights[cases] * (self.case_share / rate)),
        )
        model = of_hazards.model
        return Problem(
            replace(model, family=LOGIT, function_of=model.function_of[self.terms]),
            groups,
            replace(of_hazards.penalty, stabilizer=None)[self.terms].scaled(self.case_share / rate),
            of_hazards.shrinkage,
            of_hazards.design_effect,
        )

    def _covariate_sample(self, of_hazards: Problem) -> Problem:
        """Return the rows for fitting X's distribution, with their weights in both classes.

        A visit is there once, with the weight of all its rows, however its follow-up was split.
        """
        recorded = of_hazards.recorded
        logit = self.problem(recorded)
        visits = recorded.copies.visits[logit.rows] if recorded.copies else logit.rows
        totals = np.bincount(visits, logit.weights, len(self.hazards))
        sample = of_hazards.covariate_sample
        (block,) = sample.groups
        # A misclassified row has a copy at each true level.
        weights = (
            totals[block.rows] * block.weights / np.bincount(block.rows, block.weights)[block.rows]
        )
        block = replace(self._without_exact_terms(block), y=0.0, weights=weights / weights.sum())
        return replace(logit, groups=(block,), design_effect=sample.design_effect)

    def _without_exact_terms(self, block: Block) -> Block:
        return replace(block, factors=block.factors[self.terms], offset=None, states=None)

    def first_stage(self, of_hazards: Problem, control: Control) -> Identified:
        """Return the problem on which to choose the route, with its ordinary fit."""
        problem = replace(self.problem(of_hazards), marginal=self._covariate_sample(of_hazards))
        logit = identify(problem, control.tol, MAX_ITER)
        if len(logit.kept) < len(self.terms) or logit.unbounded.size:
            raise NoSolutionError(
                "The data cannot bear the stated error: the noisy terms separate the events."
            )
        return logit


@dataclass(frozen=True)
class CoxLandweberFridman(PlainMethod):
    title = "Landweber-Fridman estimator for risk sets"
    label = "landweber_fridman"
    families = (Hazards,)
    features = LandweberFridman.features - {
        *STACKED_OUTCOMES,
        Feature.LASSO,
        Feature.DIFFERENTIAL_VARIANCE,
        Feature.DIFFERENTIAL_INFORMATIVE_BARS,
    }

    def refuse_too_large(self, problem: Problem) -> None:
        model = replace(problem.model, family=LOGIT)
        LandweberFridman().refuse_too_large(replace(problem, model=model))

    def rehearse(self, identified: Identified, control: Control) -> None:
        problem = identified.problem
        if problem.model.basis.n_noisy and not problem.misclassified:
            case_cohort = CaseCohort.of(problem, identified.ordinary.start)
            LandweberFridman().rehearse(case_cohort.first_stage(problem, control), control)

    def solve_ordinary(self, problem: Problem, start: Start, control: Control) -> Solution:
        return _solve(CorrectedRisks, problem, start, control)

    def solve(self, problem: Problem, start: Start, control: Control) -> Result[None]:
        case_cohort = CaseCohort.of(problem, start)
        logit = case_cohort.first_stage(problem, control)
        first = LandweberFridman().fit_stabilized(logit, replace(control, tol=_FIRST_STAGE_TOL))
        estimator = partial(_logit_risks, case_cohort, logit.problem, first.solution)
        solution = _solve(estimator, problem, start, control)
        solution = replace(solution, difference_step=first.solution.difference_step)
        if first.solution.extra_variance is not None:
            solution = _with_truncation_bias(
                solution, case_cohort.terms[1:], first.solution.extra_variance[1:]
            )
        # The models for risk sets have none of the options that would override these.
        decisions = tuple(replace(decision, override="") for decision in first.decisions)
        return Result(solution, None, decisions=decisions)


def _logit_risks(
    case_cohort: CaseCohort, first_stage: Problem, first: Solution, problem: Problem
) -> LogitRisks:
    assert first.equation
    # Any working model for X is valid, so that of the first stage serves throughout.
    sample = first_stage.covariate_sample
    equation = first.equation(
        replace(case_cohort.problem(problem), marginal=sample, same_readings=sample)
    )
    assert isinstance(equation, RowEquation)
    cases = first_stage.groups[1]
    means = first_stage.design[:, -len(cases) :] @ cases.weights / cases.weights.sum()
    scale = 1 / (1 - case_cohort.case_share)
    return LogitRisks(equation, case_cohort.terms, means, means @ first.coef, scale)


def _solve(estimator: RiskEstimator, problem: Problem, start: Start, control: Control) -> Solution:
    build = partial(RiskSetEquation, estimator, SmallSets.of(problem, estimator, start))
    finder = RootFinder(start, control)
    return finder.solution(build, finder.solve(build, problem))


def _with_truncation_bias(solution: Solution, noisy: Array, bias: Array) -> Solution:
    """Add the first stage's bias of the noisy terms. The others follow by their regression."""
    covariance = solution.influence @ solution.influence[noisy].T
    return replace(
        solution, extra_variance=covariance @ np.linalg.lstsq(covariance[noisy], bias)[0]
    )
