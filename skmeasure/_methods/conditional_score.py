"""The conditional score of Stefanski and Carroll (1987), extended to an η that is quadratic in X.

Under the logit link and a linear η, Δ = W + (Y − ½) Σβ is sufficient for X, where Σ is the error's
covariance. The extension is this project's own. Take axes in which the error is standard normal
and η has slopes bⱼ and curvatures λⱼ at W. Let s = ±1 be the outcome, ρⱼ = 1 − max(−sλⱼ, 0), and
ρ′ⱼ be the same for the opposite outcome. With the origin at W, the statistic is

    Δⱼ = s bⱼ / 2 + √(ρⱼ (1 − ρⱼ)) εⱼ,    ε standard normal.

While every |λⱼ| < 1, the log odds of the observed outcome given Δ and X are free of X:

    s η(W) + Σⱼ [bⱼ² / (2ρ′ⱼ) − ½ log(ρⱼ / ρ′ⱼ) + s bⱼ √(ρⱼ (1 − ρⱼ)) εⱼ − ½ (1 − ρⱼ)² εⱼ²].

So g(Δ) (Y − P(Y = 1 | Δ)), averaged over ε, has mean zero given X for any g: it is a fixed point of
the Landweber-Fridman iteration. Taking g = E[terms | Δ] makes it the efficient score given (Y, Δ).

Where readings are censored and η is linear, g is also tapered. It is zero for every Δ that a
censored reading could give under either outcome.
"""

from functools import partial

import numpy as np
from scipy.linalg import subspace_angles

from .._model.binomial import LOGIT, Logit, sign_of
from .._model.block import Block
from .._model.covariate_fit import fit_normal, true_covariance
from .._model.covariate_model import CovariateModel
from .._model.problem import Problem
from .._numerics import batched
from .._numerics.basis import Eta, PrincipalAxes
from .._numerics.batched import Array
from .._numerics.normal_integral import WeightedMoments
from .._numerics.quadrature import FixedRule, Rule
from .._solve.equation import OutOfRegion
from .._solve.jacobian import Tilt
from .._solve.refinement import solve
from .._solve.solution import Control, Start
from .._thresholds import CLOSED_FORM_CURVATURE
from .method import STACKED_OUTCOMES, Feature, PlainMethod, Result

#: Where |λ| differs by row, each row's weight tapers to zero as |λ| goes from this to 1. The weight
#: depends on neither W nor Y, so the score stays unbiased.
_TAPER_FROM = 0.8
#: This cap on |λ| keeps log ρ finite in the rows whose weight has tapered away.
_FINITE_CURVATURE = 0.999
#: This many rows are enough to compare two choices of g.
_SAMPLE_ROWS = 2000


def largest_curvature(eta: Eta, error: Array) -> float:
    """Return max |λⱼ| for this error covariance. In one dimension it is 2 |β₂| σ²."""
    curvature = PrincipalAxes.of(eta, batched.cholesky(error[None])).curvature
    return float(np.abs(curvature).max(initial=0))


def information_lost(problem: Problem, covariate_model: CovariateModel, coef: Array) -> float:
    """Return one minus the least relative efficiency, in any contrast, of taking X as normal in g.

    That efficiency is cos² of the largest principal angle between the spans of the two g's.
    """
    model = problem.model
    block = problem.covariate_sample.pilot.merged()
    block = block[:: 1 + len(block) // _SAMPLE_ROWS]
    best = model.per_term(covariate_model.expected(model.basis, block), block.factors)
    normal = model.per_term(fit_normal(problem).expected(model.basis, block), block.factors)
    probability = LOGIT.cdf(block.with_offset(coef @ best))
    root_weights = np.sqrt(block.weights * probability * (1 - probability))
    return float(
        np.sin(subspace_angles((best * root_weights).T, (normal * root_weights).T)[0]) ** 2
    )


class _HessianParts:
    """The parts of a block's scores that depend on the error and η's Hessian, not its slopes."""

    def __init__(self, scores: "SufficiencyScores", eta: Eta, block: Block) -> None:
        self.hessian = eta.hessian
        self.principal = PrincipalAxes.of(eta, block.error_factor)
        sign = sign_of(block.y)
        n_curved = eta.basis.n_curved
        row_curvature = np.abs(self.principal.curvature).max(axis=0)  # (rows or 1,)
        # The first test is a cheap screen for the second, which decides.
        if (
            row_curvature.max() > CLOSED_FORM_CURVATURE
            and largest_curvature(eta, scores.mean_error) > CLOSED_FORM_CURVATURE
        ):
            raise OutOfRegion
        taper = np.clip((1 - row_curvature) / (1 - _TAPER_FROM), 0, 1)
        self.signed_weight = sign * taper if scores.tapers else sign

        # ρ for the observed outcome and for the opposite one: (noisy variables, rows or 1).
        curvature = sign * np.clip(self.principal.curvature, -_FINITE_CURVATURE, _FINITE_CURVATURE)
        rho = 1 + np.minimum(curvature, 0)
        self.opposite_rho = 1 - np.maximum(curvature, 0)
        # The constant in the log odds of the observed outcome given Δ, and their curvature in ε.
        self.constant = -0.5 * np.log(rho / self.opposite_rho).sum(axis=0)
        self.noise_curvature = -((1 - rho[:n_curved]) ** 2)
        self.noise_sd = np.sqrt(rho * (1 - rho))[:n_curved]

        # The posterior of X given Δ, under a normal working model for X given the exact terms.
        # Δ is taken as a normal reading of X with the mean precision of the two outcomes. That is
        # exact only for a linear η, but any g is unbiased.
        axes = self.principal.axes
        delta_precision = ((rho + self.opposite_rho) / 2).T[:, None]
        precision = scores.precision
        if precision is None:
            gain = axes / delta_precision
            self.covariance = batched.product(gain, axes.mT)
            self.centre = block.readings
        else:
            total = axes.mT @ precision @ axes + np.eye(len(rho)) * delta_precision
            gain = axes @ batched.inverse(total)
            self.covariance = gain @ axes.mT
            to_prior = batched.apply(scores.slopes[None], block.regressors) - block.readings
            self.centre = block.readings + batched.apply(self.covariance @ precision, to_prior)
        self.loadings = gain[:, :, :n_curved] * self.noise_sd.T[:, None]


class SufficiencyScores:
    """g(Δ) (Y − P(Y = 1 | Δ)) for each basis function, averaged over ε by ``rule``."""

    def __init__(self, rule: Rule, problem: Problem) -> None:
        self.rule = rule
        self.slopes = problem.regression.slopes
        # The lasso compares each term's score with its penalty, so g must neither shrink the scores
        # nor mix them. Without a working model for X, g is the statistic Δ itself.
        has_lasso = problem.penalty.has_lasso
        self.precision = None if has_lasso else np.linalg.inv(true_covariance(problem))
        self.mean_error = problem.mean_error
        self.measurement = problem.model.measurement
        self.tapers = problem.model.curvature_differs_by_row or not problem.shares_error
        # Most steps and differences leave η's Hessian alone, and a linear η has none.
        self._cache: dict[Block, _HessianParts] = {}

    def _parts(self, eta: Eta, block: Block) -> _HessianParts:
        parts = self._cache.get(block)
        if parts is None or (parts.hessian != eta.hessian).any():
            parts = _HessianParts(self, eta, block)
            self._cache[block] = parts
        return parts

    def tilt(self, eta: Eta, block: Block) -> Tilt:
        posterior = self._parts(eta, block).covariance
        return Tilt(mean=block.readings, covariance=block.error, score_covariance=posterior)

    def __call__(self, eta: Eta, block: Block) -> Array:
        sign = sign_of(block.y)
        parts = self._parts(eta, block)
        value, gradient = eta.quadratic(block.readings)
        slope = parts.principal.slope(gradient)
        # The log odds of the observed outcome, and the mean of X, given Δ at ε = 0.
        margin = sign * value + batched.dot(slope, slope * (0.5 / parts.opposite_rho))
        margin += parts.constant
        mean = parts.centre + batched.apply(parts.covariance, sign / 2 * gradient)
        if not parts.noise_sd.any():
            scores = eta.basis.expected(mean, parts.covariance)
            scores *= parts.signed_weight * LOGIT.log_cdf_slope(margin)
            if block.limits is not None:
                shift = batched.apply(block.error, gradient) / 2
                taper = self.measurement.taper(block).allowing(shift, -shift)
                scores *= taper(block.readings + sign * shift)
            return scores
        n_curved = eta.basis.n_curved
        nodes = self.rule.nodes(n_curved, parts.principal.rotation, block.rows)
        noise_slope = sign * parts.noise_sd * slope[:n_curved]
        margins = nodes.polynomial(margin, noise_slope, parts.noise_curvature)  # (nodes, rows)
        residuals = parts.signed_weight * LOGIT.log_cdf_slope(margins)
        moments = WeightedMoments.of(residuals, nodes, parts.loadings.transpose(1, 2, 0))
        covariance = parts.covariance + parts.loadings @ parts.loadings.mT
        return moments.times_basis(eta.basis, mean, covariance)


class ConditionalScore(PlainMethod):
    title = "Conditional score"
    label = "conditional"
    families = (Logit,)
    features = STACKED_OUTCOMES | frozenset(
        {Feature.CENSORING, Feature.MISCLASSIFICATION, Feature.UNVALIDATED, Feature.LASSO}
    )

    def solve(self, problem: Problem, start: Start, control: Control) -> Result[None]:
        # A linear η leaves no ε to integrate over.
        scores = partial(SufficiencyScores, FixedRule(1))
        return Result(solve(scores, problem, start, control), None)
