"""The corrected and conditional scores, which assume nothing about X."""

from typing import Any

from .._methods.augmented_score import AugmentedScore
from .._methods.conditional_score import ConditionalScore
from .._methods.weighted_corrected_score import WeightedCorrectedScore
from .base import MeasurementErrorClassifier
from .parameters import store_parameters
from .randomised import RandomisedClassifier


class WeightedCorrectedScoreClassifier(MeasurementErrorClassifier):
    """The weighted corrected score (WCS) of Stoklosa, Hwang, Huang and Furlan.

    It minimises an unbiased estimate of the exponential loss on the true covariates, keeping to
    the local minimum that continues from zero error. It is consistent for any X while
    \\|β₂σ²\\| < 1, but less precise than :class:`LandweberFridmanClassifier`. At zero error it is
    close to the ordinary fit, not equal to it.
    :class:`MeasurementErrorClassifier` lists the parameters and attributes.
    """

    def _method(self) -> WeightedCorrectedScore:
        return WeightedCorrectedScore()


class AugmentedScoreClassifier(RandomisedClassifier):
    """A corrected score on pseudo-replicates, averaged over the added noise.

    It is consistent for any X while \\|β₂σ²\\| < ½, and nearly efficient. The average is by
    quadrature in up to three dimensions and by draws beyond; ``random_state=0`` keeps those
    deterministic too. :class:`MeasurementErrorClassifier` and :class:`RandomisedClassifier` list
    the parameters and attributes.
    """

    def __init__(
        self,
        *,
        error_variance: Any = None,
        quadratic: Any = False,
        interactions: Any = None,
        alpha: float = 0.0,
        link: str = "logit",
        max_iter: int = 500,
        tol: float = 1e-8,
        monte_carlo_tol: float = 0.05,
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        store_parameters(self, locals())

    def _method(self) -> AugmentedScore:
        return AugmentedScore()


class ConditionalScoreClassifier(MeasurementErrorClassifier):
    """The conditional score, for noisy columns that enter linearly.

    Given Δ = W + (Y − ½)Σb the model is logistic and free of X, so it solves
    Σ (1, Δ)(Y − H(a + bᵀΔ)) = 0. It is consistent for any X. A noisy column may interact with an
    exact one. :class:`MeasurementErrorClassifier` lists the parameters and attributes.
    """

    def _method(self) -> ConditionalScore:
        return ConditionalScore()
