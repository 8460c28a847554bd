"""Regression calibration, plain and refined."""

from .._docstrings import documented
from .._inference.fit import Fit
from .._methods.calibration.method import RefinedCalibration, RegressionCalibration
from .classifier import MeasurementErrorClassifier
from .parameters import require, with_parameters
from .regressor import MeasurementErrorRegressor


@documented
class RegressionCalibrationClassifier(MeasurementErrorClassifier):
    """Regression calibration (RC): regress the outcome on the terms' expectations.

    With X normal given the exact columns Z, it solves::

        Σᵢ S*(Yᵢ, E[terms | Wᵢ, Zᵢ]) = 0

    ``S*`` is the ordinary score. The method is approximate: good for modest effects, biased for
    strong ones or a skewed X. The standard errors include the calibration.

    References
    ----------
    {Carroll}

    Examples
    --------
    The true coefficients are 1 and −0.3.

    >>> import skmeasure as sm
    >>> data = sm.datasets.make_stoklosa(20_000, distribution="normal", random_state=0)
    >>> model = sm.RegressionCalibrationClassifier(error_variance=0.3, quadratic=True)
    >>> model.fit(data.data, data.target).coef_.round(2)
    array([[ 0.95, -0.26]])
    """

    def _method(self) -> RegressionCalibration:
        return RegressionCalibration()


@documented
@with_parameters
class RefinedCalibrationClassifier(MeasurementErrorClassifier):
    """Refined regression calibration (RRC), which allows for the variance of η given the readings.

    With X normal given the exact columns Z, it solves::

        Σᵢ E[terms | Wᵢ, Zᵢ] (Yᵢ − E[H(η) | Wᵢ, Zᵢ]) = 0

    H is the logistic function. The method is consistent for a normal X, and biased for a skewed
    one. The standard errors include the calibration.

    Parameters
    ----------
    approximate : bool, default=False
        Whether to use the approximation H(E[η] / √(1 + Var(η) / 1.7²)) of the reference for the
        expectation, in place of quadrature. It overstates the effects on a rare outcome.

    References
    ----------
    {Stoklosa}

    Examples
    --------
    The true coefficients are 1 and −0.3.

    >>> import skmeasure as sm
    >>> data = sm.datasets.make_stoklosa(20_000, distribution="normal", random_state=0)
    >>> model = sm.RefinedCalibrationClassifier(error_variance=0.3, quadratic=True)
    >>> model.fit(data.data, data.target).coef_.round(2)
    array([[ 1.02, -0.31]])
    """

    approximate: bool = False

    def _method(self) -> RefinedCalibration:
        require(self.approximate in (True, False), "approximate", self.approximate, "True or False")
        return RefinedCalibration(bool(self.approximate))

    def _remarks(self, fit: Fit[None]) -> list[str]:
        return ["The expectation is by the logit-to-normal formula."] if self.approximate else []


@documented
class RegressionCalibrationRegressor(MeasurementErrorRegressor):
    """Regression calibration (RC) for a continuous outcome or counts.

    With X normal given the exact columns Z, it solves::

        Σᵢ S*(Yᵢ, E[terms | Wᵢ, Zᵢ]) = 0

    For a continuous outcome that is consistent for a straight line, and for any curve if X is
    normal. For counts it is approximate. The standard errors include the calibration.

    References
    ----------
    {Carroll}

    Examples
    --------
    The true coefficients are 1 and −0.3.

    >>> import skmeasure as sm
    >>> data = sm.datasets.make_curved(20_000, distribution="normal", random_state=0)
    >>> model = sm.RegressionCalibrationRegressor(error_variance=0.3, quadratic=True)
    >>> model.fit(data.data, data.target).coef_.round(2)
    array([ 1.  , -0.31])
    """

    def _method(self) -> RegressionCalibration:
        return RegressionCalibration()
