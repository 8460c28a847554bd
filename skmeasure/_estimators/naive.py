"""The baseline that ignores the error."""

from .._docstrings import documented
from .._methods.naive import Naive
from .classifier import MeasurementErrorClassifier
from .regressor import MeasurementErrorRegressor


@documented
class NaiveClassifier(MeasurementErrorClassifier):
    """Ordinary logistic or probit regression on the readings, with sandwich standard errors.

    It solves the ordinary score with the readings in place of the true values::

        Σᵢ S*(Yᵢ, Wᵢ, Zᵢ) = 0

    Parameters
    ----------
    error_variance : float, sequence, matrix or dict, optional
        As the other classifiers take it. Replicates are then averaged and a validated reading is
        rescaled, and nothing more is corrected.

    References
    ----------
    {Carroll}

    Examples
    --------
    The true coefficients are 1 and −0.3.

    >>> import skmeasure as sm
    >>> data = sm.datasets.make_stoklosa(20_000, distribution="skewed", random_state=0)
    >>> model = sm.NaiveClassifier(quadratic=True)
    >>> model.fit(data.data, data.target).coef_.round(2)
    array([[ 0.55, -0.13]])
    """

    def _method(self) -> Naive:
        return Naive()


@documented
class NaiveRegressor(MeasurementErrorRegressor):
    """Least squares or Poisson regression on the readings, with sandwich standard errors.

    It solves the ordinary score with the readings in place of the true values::

        Σᵢ S*(Yᵢ, Wᵢ, Zᵢ) = 0

    Parameters
    ----------
    error_variance : float, sequence, matrix or dict, optional
        As the other regressors take it. Replicates are then averaged and a validated reading is
        rescaled, and nothing more is corrected.

    References
    ----------
    {Carroll}

    Examples
    --------
    The true coefficients are 1 and −0.3.

    >>> import skmeasure as sm
    >>> data = sm.datasets.make_curved(20_000, random_state=0)
    >>> model = sm.NaiveRegressor(quadratic=True)
    >>> model.fit(data.data, data.target).coef_.round(2)
    array([ 0.58, -0.15])
    """

    def _method(self) -> Naive:
        return Naive()
