"""The corrected and conditional scores, which assume nothing about X."""

from typing import Any

from .._docstrings import documented
from .._methods.augmented_score import AugmentedScore
from .._methods.conditional_score import ConditionalScore
from .._methods.corrected_score import CorrectedScore
from .._methods.weighted_corrected_score import WeightedCorrectedScore
from .classifier import MeasurementErrorClassifier
from .parameters import with_parameters
from .randomised import RandomisedClassifier
from .regressor import MeasurementErrorRegressor


@documented
class WeightedCorrectedScoreClassifier(MeasurementErrorClassifier):
    """The weighted corrected score (WCS), which assumes nothing about X.

    By continuation from zero error, it finds a local minimum of::

        Σᵢ Yᵢ E(−½; Wᵢ) + (1 − Yᵢ) E(½; Wᵢ)

    ``E(s; W)`` is the unbiased estimate of exp(s η(X)), which exists while β₂σ² lies between −1
    and 1, for a square's coefficient β₂ and an error variance σ². The method is consistent, but
    less precise than :class:`LandweberFridmanClassifier`. At zero error it is close to the ordinary
    fit, not equal to it.

    Parameters
    ----------
    link : {"logit"}, default="logit"
        The method is derived for this link alone.

    References
    ----------
    {Stoklosa}

    Examples
    --------
    The true coefficients are 1 and −0.3.

    >>> import skmeasure as sm
    >>> data = sm.datasets.make_stoklosa(20_000, distribution="skewed", random_state=0)
    >>> model = sm.WeightedCorrectedScoreClassifier(error_variance=0.3, quadratic=True)
    >>> model.fit(data.data, data.target).coef_.round(2)
    array([[ 0.97, -0.29]])
    """

    def _method(self) -> WeightedCorrectedScore:
        return WeightedCorrectedScore()


@documented
@with_parameters
class AugmentedScoreClassifier(RandomisedClassifier):
    """A corrected score on pseudo-replicates, which assumes nothing about X.

    With V drawn like the error, W + V and W − V are independent readings. It solves::

        Σᵢ mean over V of terms(Wᵢ − V) rᵢ(Wᵢ + V) / (2 cosh(η(Wᵢ − V) / 2)) = 0

    ``r`` is the unbiased estimate of Y exp(−η / 2) − (1 − Y) exp(η / 2). The method is consistent
    while a square's coefficient times the error variance lies between −½ and ½, and nearly
    efficient. The mean is by quadrature in up to three dimensions, and by Monte Carlo beyond.

    Parameters
    ----------
    link : {"logit"}, default="logit"
        The method is derived for this link alone.
    random_state : int, RandomState or None, default=0
        The seed of the draws. The default keeps the fit deterministic.

    References
    ----------
    The derivation is this project's own, and is in the manual. It builds on the corrected score of:

    {Stoklosa}

    Examples
    --------
    The true coefficients are 1 and −0.3.

    >>> import skmeasure as sm
    >>> data = sm.datasets.make_stoklosa(20_000, distribution="skewed", random_state=0)
    >>> model = sm.AugmentedScoreClassifier(error_variance=0.3, quadratic=True)
    >>> model.fit(data.data, data.target).coef_.round(2)
    array([[ 0.99, -0.3 ]])
    """

    random_state: Any = 0

    def _method(self) -> AugmentedScore:
        return AugmentedScore()


@documented
class ConditionalScoreClassifier(MeasurementErrorClassifier):
    """The conditional score, for noisy columns that enter linearly.

    With slopes b and error covariance Σ, Δ = W + (Y − ½) Σb is sufficient for X. Given Δ the model
    is logistic and free of X, so it solves::

        Σᵢ (1, Δᵢ) (Yᵢ − H(a + bᵀΔᵢ)) = 0

    H is the logistic function. The method is consistent for any X. A noisy column may interact with
    an exact one.

    Parameters
    ----------
    link : {"logit"}, default="logit"
        The method is derived for this link alone.

    References
    ----------
    {Carroll}

    Examples
    --------
    The true slope is 1.

    >>> import numpy as np
    >>> import skmeasure as sm
    >>> rng = np.random.default_rng(0)
    >>> x = rng.exponential(size=(5000, 1))
    >>> X, y = rng.normal(x, 0.5), rng.logistic(size=5000) < x[:, 0] - 1
    >>> sm.ConditionalScoreClassifier(error_variance=0.25).fit(X, y).coef_.round(2)
    array([[1.04]])
    """

    def _method(self) -> ConditionalScore:
        return ConditionalScore()


@documented
class CorrectedScoreRegressor(MeasurementErrorRegressor):
    """The corrected score, which assumes nothing about X and only the mean of y.

    With a tilde for the function of the readings that is unbiased for one of X, it solves::

        Σᵢ Yᵢ (terms)~ − (terms × mean)~ = 0

    It stays consistent for skewed, heteroscedastic or overdispersed outcomes, so it is the first
    choice. Least squares has Fuller's modification. For counts, the root is found by continuation
    from zero error.

    References
    ----------
    {Carroll}

    Examples
    --------
    The true coefficients are 1 and −0.3.

    >>> import skmeasure as sm
    >>> data = sm.datasets.make_curved(20_000, family="poisson", random_state=0)
    >>> model = sm.CorrectedScoreRegressor(error_variance=0.3, quadratic=True, family="poisson")
    >>> model.fit(data.data, data.target).coef_.round(2)
    array([ 1.01, -0.31])
    """

    def _method(self) -> CorrectedScore:
        return CorrectedScore()
