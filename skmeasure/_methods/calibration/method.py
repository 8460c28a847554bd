"""Solve the calibration equation."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..._model.binomial import Logit, Probit
from ..._model.block import Block
from ..._model.covariate_fit import fit_normal
from ..._model.covariate_model import CovariateModel
from ..._model.prediction import PredictionRule
from ..._model.problem import Problem
from ..._numerics.batched import Array
from ..._numerics.normal_integral import integral_dimension
from ..._numerics.quadrature import Rule
from ..._solve.ordinary import maximise, ordinary_solution
from ..._solve.refinement import refine
from ..._solve.solution import Control, Solution, Start
from ..limits import refuse_large_integral, refuse_many_curved, refuse_many_derivatives
from ..method import GLM_FAMILIES, Consistency, Feature, PlainMethod, Result
from .influence import add_calibration_influence
from .scores import ApproximateRefinement, Calibration, Refinement


class _Calibrated(Problem):
    """Plain calibration is the ordinary fit on expected terms, which has one root."""

    @classmethod
    def of(cls, problem: Problem) -> "_Calibrated":
        parts = problem.model, problem.groups, problem.penalty, problem.shrinkage
        return cls(*parts, same_readings=problem, marginal=problem.marginal)

    @cached_property
    def designs(self) -> list[tuple[Block, Array]]:
        covariate_model, model = fit_normal(self), self.model
        return [
            (block, model.per_term(model.basis.expected(x.mean, x.covariance), block.factors))
            for block in self.blocks()
            for x in covariate_model.posteriors(block)
        ]


class _CalibrationMethod(PlainMethod):
    features = frozenset(
        {
            Feature.NOISY_PRODUCTS,
            Feature.NOISY_CURVES,
            Feature.HETEROSCEDASTIC_ERROR,
            Feature.UNVALIDATED,
            Feature.BERKSON,
            Feature.SUBSTUDY_BY_READING,
            Feature.NO_READING,
        }
    )
    assumes, consistency = "normal", Consistency.APPROXIMATE

    def refuse_too_large(self, problem: Problem) -> None:
        refuse_many_derivatives(problem)


def _result(
    calibration: Calibration, problem: Problem, solution: Solution, information: Array
) -> Result[None]:
    bread = np.linalg.pinv(information, rtol=1e-15)
    solution = add_calibration_influence(calibration, problem, solution, bread)
    return Result(solution, None, calibration.covariate_model)


class RegressionCalibration(_CalibrationMethod):
    families = GLM_FAMILIES
    features = _CalibrationMethod.features | {Feature.ONE_REFERENCE}
    title, label = "Regression calibration", "RC"

    def solve(self, problem: Problem, start: Start, control: Control) -> Result[None]:
        calibrated = _Calibrated.of(problem)
        fit = maximise(calibrated, control.tol, control.max_iter)
        plain = ordinary_solution(calibrated, fit)
        solution = replace(plain, response=lambda other: plain.response(_Calibrated.of(other)))
        calibration = Calibration(problem.model, fit_normal(problem))
        return _result(calibration, problem, solution, fit.information)

    def prediction_rule(
        self, problem: Problem, covariate_model: CovariateModel | None, coef: Array
    ) -> PredictionRule:
        return Calibration(problem.model, covariate_model or fit_normal(problem))


@dataclass(frozen=True)
class RefinedCalibration(_CalibrationMethod):
    title, label = "Refined regression calibration", "RRC"
    families = (Logit, Probit)

    approximate: bool = False

    def refuse_too_large(self, problem: Problem) -> None:
        super().refuse_too_large(problem)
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
        # The formula has no integral, which is one in no dimensions.
        dimension = 0 if self.approximate else integral_dimension(problem.model.basis)
        solution, rule, jacobian = refine(self._scores, dimension, problem, start, control)
        return _result(self._scores(rule, problem), problem, solution, -jacobian)

    def prediction_rule(
        self, problem: Problem, covariate_model: CovariateModel | None, coef: Array
    ) -> PredictionRule:
        if self.approximate:
            return ApproximateRefinement(problem.model, covariate_model or fit_normal(problem))
        return super().prediction_rule(problem, covariate_model, coef)

    def _scores(self, rule: Rule, problem: Problem) -> Calibration:
        if self.approximate:
            return ApproximateRefinement(problem.model, fit_normal(problem))
        return Refinement(problem.model, fit_normal(problem), rule)
