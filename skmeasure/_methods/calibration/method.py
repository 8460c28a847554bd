"""Solve the calibration equation."""

from dataclasses import replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from ..._model.problem import Block, Problem
from ..._model.true_values import TrueValues, fit_normal
from ..._numerics.batched import Array
from ..._solve.continuation import RootFinder
from ..._solve.equation import Equation
from ..._solve.ordinary import maximise, ordinary_solution
from ..._solve.solution import Control, Solution, Start
from ..method import Consistency, Feature, PlainMethod, Result
from .influence import add_calibration_influence
from .scores import Calibration


class _Calibrated(Problem):
    """Plain calibration is the ordinary fit on expected terms, which has one root."""

    @classmethod
    def of(cls, problem: Problem) -> "_Calibrated":
        parts = problem.model, problem.groups, problem.penalty, problem.shrinkage
        return cls(*parts, same_readings=problem)

    @cached_property
    def designs(self) -> list[tuple[Block, Array]]:
        true_values, model = fit_normal(self), self.model
        return [
            (block, model.per_term(model.monomials.expected(x.mean, x.covariance), block.factors))
            for block in self.blocks()
            for x in true_values.posteriors(block)
        ]


class _CalibrationMethod(PlainMethod):
    features = frozenset({Feature.NOISY_PRODUCTS, Feature.PROBIT, Feature.BERKSON})
    assumes, consistency = "normal", Consistency.APPROXIMATE
    refined: ClassVar[bool]

    def predictor(
        self, problem: Problem, true_values: TrueValues | None, coef: Array
    ) -> Calibration:
        return Calibration(problem.model, true_values or fit_normal(problem), self.refined)

    def _result(self, problem: Problem, solution: Solution, information: Array) -> Result[None]:
        calibration = Calibration.of(problem, self.refined)
        bread = np.linalg.pinv(information, rtol=1e-15)
        solution = add_calibration_influence(calibration, problem, solution, bread)
        return Result(solution, None, calibration.true_values)


class RegressionCalibration(_CalibrationMethod):
    title, label = "Regression calibration", "RC"
    refined = False

    def solve(self, problem: Problem, start: Start, control: Control) -> Result[None]:
        calibrated = _Calibrated.of(problem)
        fit = maximise(calibrated, problem.model.family.expansion, control.tol, control.max_iter)
        plain = ordinary_solution(calibrated, fit)
        solution = replace(plain, response=lambda other: plain.response(_Calibrated.of(other)))
        return self._result(problem, solution, fit.information)


class RefinedCalibration(_CalibrationMethod):
    title, label = "Refined regression calibration", "RRC"
    refined = True

    def solve(self, problem: Problem, start: Start, control: Control) -> Result[None]:
        def build(problem: Problem) -> Equation:
            return Equation(problem, Calibration.of(problem, refined=True))

        finder = RootFinder(start, control)
        root = finder.solve(build, problem)
        return self._result(problem, finder.solution(build, root), -root.jacobian)
