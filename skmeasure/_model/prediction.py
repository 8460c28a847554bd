"""Predict for noisy rows: E[Y | w, z] is the outcome's mean, averaged over X given w and z."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Protocol

import numpy as np

from .._numerics import batched
from .._numerics.basis import Eta
from .._numerics.batched import Array
from .._numerics.multinomial import log_probabilities, log_sum_exp, softmax
from .._numerics.normal_integral import JointEta, NormalIntegral, integral_size
from .._numerics.quadrature import FixedRule
from .block import Block
from .covariate_model import CovariateModel, Posterior
from .latent_classes import states_of
from .model import MAX_NOISY, Model
from .problem import Problem
from .proposal import least_order, proposals

#: Splines and steps are not smooth, so they need this order however little η varies.
_MIN_ORDER_FOR_CURVES = 12
#: No family's mean is steeper in η than the probit's, however sharp its likelihood is.
MEAN_STEEPNESS = 1.7
#: For so few rows of one noisy variable, each pass costs more than its rows do. So one pass then
#: takes all the mixture's components.
_FEW_ROWS = 200


class PredictionRule(Protocol):
    @property
    def covariate_model(self) -> CovariateModel:
        """The distribution of X over which it averages."""

    @property
    def nodes(self) -> int:
        """The number of values that it holds in memory for each row."""

    def predict(self, coef: Array, block: Block) -> Array:
        """Predict on the scale of ``Family.predict``."""


@dataclass(frozen=True)
class PosteriorAverage:
    """Average the outcome's mean over each component's posterior, by quadrature."""

    model: Model
    covariate_model: CovariateModel
    rule: FixedRule
    #: Shape (2, noisy variables): what is added to X in a row beyond its lower or upper limit.
    tail_shifts: Array | None = None

    @property
    def nodes(self) -> int:
        return integral_size(self.model.basis, self.rule)

    def predict(self, coef: Array, block: Block) -> Array:
        is_censored = np.False_ if block.limits is None else block.censored.any(axis=0)
        if is_censored.all() or not is_censored.any():
            return self.model.family.predict_average(self._averaged(coef, block))
        # Only the censored rows need the further integral over their readings.
        result = np.empty(len(block))
        for rows in (is_censored, ~is_censored):
            result[rows] = self.predict(coef, block[np.flatnonzero(rows)])
        return result

    def _averaged(self, coef: Array, block: Block) -> Array:
        """Return the family's expectations given each row, with shape (averages, rows)."""
        n_rows = len(block)
        n_copies = self.covariate_model.components.n_components
        rule = self
        if n_copies > 1 and n_rows * self.model.basis.n_noisy**2 <= _FEW_ROWS:
            rule = replace(self, covariate_model=self.covariate_model.tiled(n_rows))
            block = block[np.arange(n_copies * n_rows) % n_rows]
        else:
            n_copies = 1
        pairs = rule.integrals(coef, block, n_copies)
        total = reduce(np.add, (w * self.model.family.expectations(each) for w, each in pairs))
        return total if n_copies == 1 else total.reshape(-1, n_copies, n_rows).sum(axis=1)

    def shifts(self, block: Block) -> Array | float:
        """Return what is added to each row's X, which is zero unless its reading is censored."""
        if self.tail_shifts is None:
            return 0.0
        below, above = self.tail_shifts[:, :, None]
        return below * (block.censored < 0) + above * (block.censored > 0)

    def integrals(
        self, coef: Array, block: Block, n_copies: int = 1
    ) -> Iterator[tuple[Array, NormalIntegral]]:
        """Pair each component's integral with row weights under which a constant averages to 1.

        Under a ``tiled`` mixture, the block holds several copies of the rows.
        """
        eta = self.model.eta(coef, block)
        shifts = self.shifts(block)
        pairs = posterior_integrals(self.model, self.covariate_model, eta, block, self.rule, shifts)
        posteriors, integrals = zip(*pairs, strict=True)
        logs = np.array([posterior.log_density for posterior in posteriors])
        weights = softmax(logs.reshape(n_copies * len(logs), -1))  # (components, distinct rows)
        if self.model.measurement.error_curves:
            totals = np.reshape([integral.total for integral in integrals], weights.shape)
            weights /= (weights * totals).sum(axis=0)
        return zip(weights.reshape(logs.shape), integrals, strict=True)


@dataclass(frozen=True)
class LevelAverage:
    """Average another rule over the true levels of the misclassified columns, given the row."""

    model: Model
    at_true_levels: PredictionRule
    #: The coefficients of the multinomial logit of the true levels on the exact terms.
    prevalence: Array

    @property
    def covariate_model(self) -> CovariateModel:
        return self.at_true_levels.covariate_model

    @property
    def nodes(self) -> int:
        return self.at_true_levels.nodes

    def joint(self, block: Block) -> Array:
        """Return the joint log density of each combination of true levels and what was recorded."""
        states = states_of(block)
        readings = [_log_density(self.model, self.covariate_model, b) for b in block.at_levels()]
        prior = log_probabilities(self.prevalence, states.exact)
        return prior + states.log_probabilities[:, 0] + readings

    def predict(self, coef: Array, block: Block) -> Array:
        predictions = np.array([self.at_true_levels.predict(coef, b) for b in block.at_levels()])
        return self.model.family.mixed(self.joint(block), predictions)


def means_at_nodes(
    rule: PredictionRule, coef: Array, block: Block
) -> Iterator[tuple[Array, Array]]:
    """Yield what a rule averages, by true level and component: means and weights (nodes, rows)."""
    if isinstance(rule, LevelAverage):
        levels = zip(softmax(rule.joint(block)), block.at_levels(), strict=True)
        for probability, at_level in levels:
            for means, weights in means_at_nodes(rule.at_true_levels, coef, at_level):
                yield means, probability * weights
        return
    assert isinstance(rule, PosteriorAverage)
    for probability, integral in rule.integrals(coef, block):
        mass = 1 if integral.mass is None else integral.mass
        weights = integral.nodes.weights[:, None] * probability * mass
        yield rule.model.family.mean(integral.eta()), weights


def log_recorded_density(model: Model, prediction_rule: PredictionRule, block: Block) -> Array:
    """Return the log density of all that is recorded with error, given the exact columns."""
    if isinstance(prediction_rule, LevelAverage):
        return log_sum_exp(prediction_rule.joint(block))
    return _log_density(model, prediction_rule.covariate_model, block)


def posterior_integrals(
    model: Model,
    covariate_model: CovariateModel,
    eta: Eta | JointEta,
    block: Block,
    rule: FixedRule,
    shifts: Array | float = 0.0,
) -> Iterator[tuple[Posterior, NormalIntegral]]:
    """Yield X's posterior and the quadrature over it, by component of the error and then of X."""
    for proposal in proposals(model, block):
        for posterior in proposal.posteriors(covariate_model):
            factor = batched.cholesky(posterior.covariance)
            centre = posterior.mean + shifts
            integral: NormalIntegral
            if isinstance(eta, JointEta):
                integral = eta.integral(centre, factor, rule)
            else:
                integral = NormalIntegral.of(eta, centre, factor, rule, block.rows)
            if model.measurement.error_curves:
                mass = proposal.importance_ratios(
                    integral.nodes, integral.centre, integral.loadings
                )
                if integral.mass is not None:
                    mass = mass * integral.mass
                integral = replace(integral, mass=mass)
            yield posterior, integral


def _log_density(model: Model, covariate_model: CovariateModel, block: Block) -> Array:
    """Return the readings' log density given the exact columns, up to a constant."""
    eta = model.eta(np.zeros(len(block.factors)), block)
    pairs = posterior_integrals(model, covariate_model, eta, block, FixedRule(least_order(model)))
    return log_sum_exp(np.array([x.log_density + np.log(each.total) for x, each in pairs]))


def quadrature_rule(
    covariate_model: CovariateModel, problem: Problem, coef: Array, of_mean: bool = False
) -> FixedRule:
    """Choose a rule that resolves the likelihood, or only the mean, in 95% of the rows."""
    model = problem.model
    coarse = PosteriorAverage(model, covariate_model, FixedRule(3))
    has_bound = problem.shares_error and not (model.n_separate or model.measurement.berkson.any())
    sds = []
    for group in problem.groups:
        sample = group[:: 1 + len(group) // 500]
        if has_bound and model.basis.n_noisy > MAX_NOISY:
            # The posterior would be slow to find, and the error's variance bounds its variance.
            slopes = model.eta(coef, sample).slopes
            variances = batched.dot(slopes, batched.apply(sample.error, slopes))
        else:
            integrals = coarse.integrals(coef, sample)
            variances = np.sum([weight * _eta_variance(each) for weight, each in integrals], axis=0)
        sds.append(np.sqrt(batched.quantile(variances, 0.95)))
    family = model.family.with_log_dispersion(coef[-1]) if model.has_dispersion else model.family
    steepness = min(family.steepness, MEAN_STEEPNESS) if of_mean else family.steepness
    for_curves = _MIN_ORDER_FOR_CURVES if model.basis.curves else 0
    return FixedRule(
        max(FixedRule.for_sd(max(sds) * steepness).order, for_curves, least_order(model))
    )


def _eta_variance(integral: NormalIntegral) -> Array:
    """Approximate each row's variance of η, with extra weight on a quadratic's long tail."""
    if integral.curve_terms is not None:
        return integral.mean((integral.eta() - integral.level) ** 2)
    return (integral.slope**2 + 3 * integral.curvature**2).sum(axis=0)
