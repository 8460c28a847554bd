"""Predictions for noisy rows: the outcome model averaged over X given the readings."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from scipy.special import logsumexp, softmax

from .._numerics import batched
from .._numerics.basis import Eta
from .._numerics.batched import Array
from .._numerics.multinomial import log_probabilities, log_sum_exp
from .._numerics.normal_integral import NormalIntegral, integral_size
from .._numerics.quadrature import FixedRule
from .block import Block
from .covariate_model import CovariateModel, Posterior
from .latent_classes import states_of
from .model import Model
from .problem import Problem
from .proposal import least_order, proposals

#: A spline has kinks and a piece between jumps is not normal, however little η varies.
_LEAST_FOR_CURVES = 12
#: No mean turns faster than the probit does, however sharp the likelihood is.
_MEAN_STEEPNESS = 1.7


class PredictionRule(Protocol):
    @property
    def covariate_model(self) -> CovariateModel:
        """The law of X that it averages over."""

    @property
    def nodes(self) -> int:
        """How many values it holds for each row."""

    def predict(self, coef: Array, block: Block) -> Array:
        """On the scale of ``Family.predict``."""


@dataclass(frozen=True)
class PosteriorAverage:
    model: Model
    covariate_model: CovariateModel
    rule: FixedRule

    @property
    def nodes(self) -> int:
        return integral_size(self.model.basis, self.rule)

    def predict(self, coef: Array, block: Block) -> Array:
        return self.model.family.predict_average(self.integrals(coef, block))

    def integrals(self, coef: Array, block: Block) -> Iterator[tuple[Array, NormalIntegral]]:
        """What each component's integral is multiplied by, so that a constant has the mean 1."""
        eta = self.model.eta(coef, block)
        pairs = list(posterior_integrals(self.model, self.covariate_model, eta, block, self.rule))
        probabilities = softmax([posterior.log_density for posterior, _ in pairs], axis=0)
        if self.model.measurement.error_curves:
            probabilities /= (probabilities * [law.total for _, law in pairs]).sum(axis=0)
        return zip(probabilities, (law for _, law in pairs), strict=True)


@dataclass(frozen=True)
class LevelAverage:
    """Another predictor, averaged over the true levels given all that a row records."""

    model: Model
    given_levels: PredictionRule
    #: Of the multinomial logit of the true levels on the exact terms.
    prevalence: Array

    @property
    def covariate_model(self) -> CovariateModel:
        return self.given_levels.covariate_model

    @property
    def nodes(self) -> int:
        return self.given_levels.nodes

    def joint(self, block: Block) -> Array:
        """The log density of each combination of true levels, with what was recorded."""
        states = states_of(block)
        readings = [log_density(self.model, self.covariate_model, b) for b in block.at_levels()]
        prior = log_probabilities(self.prevalence, states.exact) + states.log_probabilities[:, 0]
        return prior + readings

    def predict(self, coef: Array, block: Block) -> Array:
        parts = np.array([self.given_levels.predict(coef, each) for each in block.at_levels()])
        return self.model.family.mixed(self.joint(block), parts)


def log_recorded_density(model: Model, prediction_rule: PredictionRule, block: Block) -> Array:
    """The log density of all that is recorded with error, given the exact columns."""
    if isinstance(prediction_rule, LevelAverage):
        return log_sum_exp(prediction_rule.joint(block))
    return log_density(model, prediction_rule.covariate_model, block)


def posterior_integrals(
    model: Model, covariate_model: CovariateModel, eta: Eta, block: Block, rule: FixedRule
) -> Iterator[tuple[Posterior, NormalIntegral]]:
    """For each component of the error, then of X: X given the readings, and η over it."""
    for proposal in proposals(model, block):
        for posterior in proposal.posteriors(covariate_model):
            factor = batched.cholesky(posterior.covariance)
            law = NormalIntegral.of(eta, posterior.mean, factor, rule, block.rows)
            if model.measurement.error_curves:
                mass = proposal.mass(law.nodes, law.centre, law.loadings)
                law = replace(law, mass=mass if law.mass is None else mass * law.mass)
            yield posterior, law


def log_density(model: Model, covariate_model: CovariateModel, block: Block) -> Array:
    """Of the readings given the exact columns, up to a constant."""
    eta = model.eta(np.zeros(len(block.factors)), block)
    pairs = posterior_integrals(model, covariate_model, eta, block, FixedRule(least_order(model)))
    return logsumexp([x.log_density + np.log(law.total) for x, law in pairs], axis=0)


def quadrature_rule(
    covariate_model: CovariateModel, problem: Problem, coef: Array, of_mean: bool = False
) -> FixedRule:
    """A rule fine enough for the likelihood, or for the mean, in all but a few rows."""
    average, spreads = PosteriorAverage(problem.model, covariate_model, FixedRule(3)), []
    for group in problem.groups:
        mixture = average.integrals(coef, group[:: 1 + len(group) // 500])
        variance = sum(p * _roughness(law) for p, law in mixture)
        spreads.append(np.quantile(variance, 0.95) ** 0.5)
    model = problem.model
    steepness = (
        model.family.with_log_dispersion(coef[-1]) if model.has_dispersion else model.family
    ).steepness
    rule = FixedRule.for_sd(
        max(spreads) * (min(steepness, _MEAN_STEEPNESS) if of_mean else steepness)
    )
    for_curves = _LEAST_FOR_CURVES if model.basis.curves else 0
    return FixedRule(max(rule.order, for_curves, least_order(model)))


def _roughness(law: NormalIntegral) -> Array:
    """About the variance of η."""
    if law.curve_terms is not None:
        return law.mean((law.eta() - law.level) ** 2)
    return (law.slope**2 + 3 * law.curvature**2).sum(axis=0)
