"""Regression calibration, plain and refined."""

from .._methods.calibration.method import RefinedCalibration, RegressionCalibration
from .base import MeasurementErrorClassifier


class RegressionCalibrationClassifier(MeasurementErrorClassifier):
    """Regression calibration (RC): regress the outcome on E[terms | readings].

    X is taken as normal given the exact columns. The method is approximate: good for modest
    effects, biased for strong ones or a skewed X. The standard errors include the calibration.
    :class:`MeasurementErrorClassifier` lists the parameters and attributes.
    """

    def _method(self) -> RegressionCalibration:
        return RegressionCalibration()


class RefinedCalibrationClassifier(MeasurementErrorClassifier):
    """Refined regression calibration (RRC), which allows for the spread of η given the readings.

    It solves Σ E[terms | W, Z] (Y − p̃) = 0, with p̃ = H(E[η] / √(1 + Var(η) / 1.7²)) (Stoklosa,
    Hwang, Huang and Furlan). It is nearly unbiased for a normal X, and biased for a skewed one.
    :class:`MeasurementErrorClassifier` lists the parameters and attributes.
    """

    def _method(self) -> RefinedCalibration:
        return RefinedCalibration()
