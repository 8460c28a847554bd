"""Regression calibration, plain and refined."""

from .._docstrings import documented
from .._methods.calibration.method import RefinedCalibration, RegressionCalibration
from .base import MeasurementErrorClassifier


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
class RefinedCalibrationClassifier(MeasurementErrorClassifier):
    """Refined regression calibration (RRC), which allows for the spread of η given the readings.

    With X normal given the exact columns Z, it solves::

        Σᵢ E[terms | Wᵢ, Zᵢ] (Yᵢ − pᵢ) = 0,    p = H(E[η] / √(1 + Var(η) / 1.7²))

    H is the logistic function. The method is nearly unbiased for a normal X, and biased for a
    skewed one. The standard errors include the calibration.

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
    array([[ 1.01, -0.31]])
    """

    def _method(self) -> RefinedCalibration:
        return RefinedCalibration()
