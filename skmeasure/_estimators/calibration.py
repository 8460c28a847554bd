"""Regression calibration, plain and refined."""

from typing import ClassVar

from .._methods.calibration.method import solve_calibration
from .._methods.calibration.scores import Calibration
from .._model.problem import Problem
from .._solve.solution import Control, Solution, Start
from .base import MeasurementErrorClassifier


class _CalibrationClassifier(MeasurementErrorClassifier):
    _takes_berkson = True
    _refined: ClassVar[bool]

    def _solve(self, problem: Problem, start: Start, control: Control) -> Solution:
        return solve_calibration(self._refined, problem, start, control)

    def _predictor_for(self, problem: Problem, solution: Solution) -> Calibration:
        assert solution.true_values is not None
        return Calibration(problem.model, solution.true_values, self._refined)


class RegressionCalibrationClassifier(_CalibrationClassifier):
    """Regression calibration (RC): regress the outcome on E[terms | readings].

    X is taken as normal given the exact columns. The method is approximate: good for modest
    effects, biased for strong ones or a skewed X. The standard errors include the calibration.
    :class:`MeasurementErrorClassifier` lists the parameters and attributes.
    """

    _title = "Regression calibration (approximate; X normal given the exact columns)"
    _refined = False


class RefinedCalibrationClassifier(_CalibrationClassifier):
    """Refined regression calibration (RRC), which allows for the spread of η given the readings.

    It solves Σ E[terms | W, Z] (Y − p̃) = 0, with p̃ = H(E[η] / √(1 + Var(η) / 1.7²)) (Stoklosa,
    Hwang, Huang and Furlan). It is nearly unbiased for a normal X, and biased for a skewed one.
    :class:`MeasurementErrorClassifier` lists the parameters and attributes.
    """

    _title = "Refined regression calibration (approximate; X normal given the exact columns)"
    _refined = True
