"""Regression calibration: replace each term by its expectation given the readings, and fit.

See Carroll et al. (2006), chapter 4. The refinement is that of Stoklosa, Hwang, Huang and Furlan.

Selecting rows by their readings leaves that expectation as it was. So censored rows are left out of
the fit, and serve only to estimate the distribution of X.
"""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from ..._model.binomial import Logit, Probit
from ..._model.block import Block
from ..._model.covariate_fit import fit_calibration
from ..._model.covariate_model import CovariateModel
from ..._model.family import Family
from ..._model.hazards import Hazards
from ..._model.prediction import PredictionRule
from ..._model.problem import Problem
from ..._model.stack import StackedProblem
from ..._numerics.batched import Array, sums_by
from ..._numerics.normal_integral import integral_dimension
from ..._numerics.quadrature import Rule
from ..._solve.combination import pulled_back
from ..._solve.ordinary import maximise, ordinary_solution
from ..._solve.refinement import refine
from ..._solve.solution import Control, Start
from ..._solve.whole_outcome import WholeOutcomeLoss, whole_loss
from ..cox.centring import centred_within_groups
from ..limits import refuse_large_integral, refuse_many_curved, refuse_many_derivatives
from ..method import GLM_FAMILIES, STACKED_OUTCOMES, Consistency, Feature, PlainMethod, Result
from .influence import (
    add_calibration_influence,
    class_sensitivities,
    risk_set_sensitivities,
    row_sensitivities,
)
from .scores import ApproximateRefinement, Calibration, Refinement


@dataclass(frozen=True, kw_only=True)
class _CalibratedProblem(Problem):
    """A problem whose terms are E[terms | W, Z], so that its ordinary fit is the calibrated one."""

    covariate_model: CovariateModel
    #: The same rows with their terms at the readings.
    uncalibrated: Problem

    @classmethod
    def calibrating(cls, problem: Problem) -> "_CalibratedProblem":
        if isinstance(problem, StackedProblem) and problem.comparisons.has_whole_likelihood:
            return _CalibratedStack.of_classes(problem)
        problem = problem.without_censored()
        if problem.risk_sets:
            problem, covariate_model = centred_within_groups(problem)
        else:
            covariate_model = fit_calibration(problem)
        return cls(
            problem.model,
            problem.groups,
            problem.penalty,
            risk_sets=problem.risk_sets,
            covariate_model=covariate_model,
            uncalibrated=problem,
        )

    @cached_property
    def designs(self) -> list[tuple[Block, Array]]:
        model = self.model
        return [
            (block, model.per_term(model.basis.expected(x.mean, x.covariance), block.factors))
            for block in self.blocks()
            for x in self.covariate_model.posteriors(block)
        ]


@dataclass(frozen=True, kw_only=True)
class _CalibratedStack(_CalibratedProblem, StackedProblem):
    """The comparisons of several classes, in all of which a row has the same calibrated terms."""

    @classmethod
    def of_classes(cls, stack: StackedProblem) -> "_CalibratedStack":
        """Fit the distribution of X once, to the table's rows."""
        table = stack.of_table()
        regressors = sums_by(table.rows, np.hstack([group.regressors for group in table.groups]))
        pairs = zip(stack.groups, stack.by_group(stack.units), strict=True)
        groups = (replace(group, regressors=regressors[:, units]) for group, units in pairs)
        rows = stack.with_groups(groups, marginal=table.covariate_sample).without_censored()
        return cls(
            **{field.name: getattr(rows, field.name) for field in fields(rows)},
            covariate_model=fit_calibration(rows),
            uncalibrated=rows,
        )


class RegressionCalibration(PlainMethod):
    title = "Regression calibration"
    label = "RC"
    families = (*GLM_FAMILIES, Hazards)
    features = frozenset(
        {
            *STACKED_OUTCOMES,
            Feature.NOISY_PRODUCTS,
            Feature.NOISY_CURVES,
            Feature.MULTIPLICATIVE_ERROR,
            Feature.CENSORING,
            Feature.HETEROSCEDASTIC_ERROR,
            Feature.SMALL_COUNTS,
            Feature.UNVALIDATED,
            Feature.BERKSON,
            Feature.SUBSTUDY_BY_READING,
            Feature.NO_READING,
            Feature.ONE_REFERENCE,
            Feature.LASSO,
        }
    )
    assumes = "normal"
    assumes_nondifferential = True
    consistency = Consistency.APPROXIMATE
    fits_whole_outcome = True

    @classmethod
    def supports(cls, family: type[Family], features: Iterable[Feature] = ()) -> bool:
        # The model that is centred within groups has no form for heteroscedastic error.
        needed = set(features)
        if family is Hazards and Feature.HETEROSCEDASTIC_ERROR in needed:
            return False
        return super().supports(family, needed)

    def refuse_too_large(self, problem: Problem) -> None:
        refuse_many_derivatives(problem)

    def needs_covariate_terms(self, problem: Problem) -> bool:
        # With one slope for each variable and one error for all the rows, the best linear predictor
        # of X leaves a residual that is uncorrelated with every term, whatever X's distribution.
        model = problem.model
        has_only_slopes = np.count_nonzero(model.function_of) == model.basis.n_noisy
        is_linear = len(model.basis) == 1 + model.basis.n_noisy
        return not (has_only_slopes and is_linear and problem.shares_error)

    def solve(self, problem: Problem, start: Start, control: Control) -> Result[None]:
        calibrated = _CalibratedProblem.calibrating(problem)
        loss = whole_loss(calibrated)
        # At zero, the cuts between grades would coincide.
        initial = start.coef if isinstance(loss, WholeOutcomeLoss) else None
        fit = maximise(calibrated, control.tol, control.max_iter, initial, loss)
        solution = pulled_back(
            ordinary_solution(calibrated, fit, loss), _CalibratedProblem.calibrating
        )
        if problem.penalty.has_lasso:  # The rest is for the standard errors.
            return Result(solution, None, calibrated.covariate_model)
        calibration = Calibration(problem.model, calibrated.covariate_model)
        if problem.risk_sets:
            sensitivities = risk_set_sensitivities(calibrated, fit.coef)
        elif isinstance(loss, WholeOutcomeLoss):
            sensitivities = class_sensitivities(loss, fit.coef)
        else:
            sensitivities = row_sensitivities(calibration, calibrated.uncalibrated, fit.coef)
        solution = add_calibration_influence(
            solution, fit.information, calibration, calibrated.uncalibrated, sensitivities
        )
        return Result(solution, None, calibration.covariate_model)

    def prediction_rule(
        self, problem: Problem, covariate_model: CovariateModel | None, coef: Array
    ) -> PredictionRule:
        if problem.risk_sets:
            # A new row has no group to be centred in, so it takes its posterior mean risk.
            return super().prediction_rule(problem, None, coef)
        if problem.model.measurement.censored:
            # A censored row has no one calibrated value.
            return super().prediction_rule(problem, covariate_model, coef)
        return Calibration(problem.model, covariate_model or fit_calibration(problem))


@dataclass(frozen=True)
class RefinedCalibration(PlainMethod):
    """Calibrate the probability of an event, and not only the linear predictor."""

    title = "Refined regression calibration"
    label = "RRC"
    families = (Logit, Probit)
    features = RegressionCalibration.features - {
        Feature.SEVERAL_CLASSES,
        Feature.TRIALS,
        Feature.ONE_REFERENCE,
        Feature.CENSORING,
        Feature.LASSO,
    }
    assumes = "normal"
    assumes_nondifferential = True
    consistency = Consistency.APPROXIMATE

    #: Whether to use the closed-form approximation in place of quadrature.
    approximate: bool = False

    def refuse_too_large(self, problem: Problem) -> None:
        refuse_many_derivatives(problem)
        if problem.model.basis.curves:
            refuse_large_integral(problem)
        elif not self.approximate:
            refuse_many_curved(problem)

    def solve(self, problem: Problem, start: Start, control: Control) -> Result[None]:
        if self.approximate and problem.model.basis.curves:
            raise ValueError(
                "approximate=True is a formula for squares and products, and does not take curves "
                "of noisy columns. Use approximate=False."
            )
        dimension = 0 if self.approximate else integral_dimension(problem.model.basis)
        solution, rule, jacobian = refine(self._scores, dimension, problem, start, control)
        scores = self._scores(rule, problem)
        sensitivities = row_sensitivities(scores, problem, solution.coef)
        solution = add_calibration_influence(solution, -jacobian, scores, problem, sensitivities)
        # These scores rest on the calibration, which only a whole rebuilding moves rightly.
        solution = replace(solution, multiplied_response=None)
        return Result(solution, None, scores.covariate_model)

    def prediction_rule(
        self, problem: Problem, covariate_model: CovariateModel | None, coef: Array
    ) -> PredictionRule:
        if self.approximate:
            return ApproximateRefinement(problem.model, covariate_model or fit_calibration(problem))
        return super().prediction_rule(problem, covariate_model, coef)

    def _scores(self, rule: Rule, problem: Problem) -> Calibration:
        if self.approximate:
            return ApproximateRefinement(problem.model, fit_calibration(problem))
        return Refinement(problem.model, fit_calibration(problem), rule)
