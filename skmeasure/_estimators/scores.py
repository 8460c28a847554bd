"""The corrected and conditional scores, which assume nothing about X."""

from dataclasses import replace
from functools import partial
from typing import Any

from .._data.study import Study
from .._methods.conditional_score import ConditionalScores
from .._methods.corrected_scores import (
    augmented_scores,
    exponential_expansion,
    weighted_corrected_scores,
)
from .._model.problem import Problem
from .._numerics.normal_integral import integral_dimension
from .._numerics.quadrature import FixedRule, Rule
from .._solve.equation import Scores
from .._solve.ordinary import maximise
from .._solve.refinement import solve, solve_integral
from .._solve.solution import Control, Solution, Start
from .._text import listing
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

    _title = "Weighted corrected score (consistent for any X)"
    _links = ("logit",)
    _error_may_follow_outcome = True

    def _differs_from_naive(self, problem: Problem) -> bool:
        return True

    def _solve(self, problem: Problem, start: Start, control: Control) -> Solution:
        start = replace(start, coef=maximise(problem.pilot, exponential_expansion).coef)
        return solve(lambda _: weighted_corrected_scores, problem, start, control)


class AugmentedScoreClassifier(RandomisedClassifier):
    """A corrected score on pseudo-replicates, averaged over the added noise.

    It is consistent for any X while \\|β₂σ²\\| < ½, and nearly efficient. The average is by
    quadrature in up to three dimensions and by draws beyond; ``random_state=0`` keeps those
    deterministic too. :class:`MeasurementErrorClassifier` and :class:`RandomisedClassifier` list
    the parameters and attributes.
    """

    _title = "Augmented score (consistent for any X)"
    _links = ("logit",)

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

    def _solve(self, problem: Problem, start: Start, control: Control) -> Solution:
        def method(rule: Rule, problem: Problem) -> Scores:
            return partial(augmented_scores, rule)

        dimension = integral_dimension(problem.model.monomials)
        return solve_integral(method, dimension, problem, start, control)


class ConditionalScoreClassifier(MeasurementErrorClassifier):
    """The conditional score, for noisy columns that enter linearly.

    Given Δ = W + (Y − ½)Σb the model is logistic and free of X, so it solves
    Σ (1, Δ)(Y − H(a + bᵀΔ)) = 0. It is consistent for any X. A noisy column may interact with an
    exact one. :class:`MeasurementErrorClassifier` lists the parameters and attributes.
    """

    _title = "Conditional score (consistent for any X)"
    _links = ("logit",)

    def _check_study(self, study: Study) -> None:
        terms = study.encoder.terms
        pairs = zip(terms.names, terms.monomial_of, strict=True)
        if curved := [name for name, monomial in pairs if monomial > len(terms.noisy)]:
            raise ValueError(
                f"The conditional score cannot fit {listing(curved)}, which is non-linear in "
                "noisy columns. Use LandweberFridmanClassifier, AugmentedScoreClassifier, "
                "WeightedCorrectedScoreClassifier or LikelihoodClassifier."
            )

    def _solve(self, problem: Problem, start: Start, control: Control) -> Solution:
        return solve(partial(ConditionalScores, FixedRule(1)), problem, start, control)
