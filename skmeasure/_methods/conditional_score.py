"""Scores built on a statistic Δ that is sufficient for X, under the logit link.

Take axes in which the error is standard normal and η has slopes bⱼ and bends λⱼ at W. Let
ρⱼ = 1 − max(−sλⱼ, 0), where s = ±1 is the outcome, and

    Δⱼ = s bⱼ / 2 + √(ρⱼ (1 − ρⱼ)) εⱼ,    ε standard normal, measured from W.

While every |λⱼ| < 1, P(Y | Δ, X) is logistic and free of X. So g(Δ) (Y − P(Y = 1 | Δ)),
averaged over ε, has mean zero given X for any g: it is a fixed point of the Landweber-Fridman
iteration. Taking g = E[terms | Δ] makes it the efficient score given (Y, Δ). With no bend this
is the conditional score. docs/methods/landweber-fridman.md has the derivation.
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
from .method import Feature, PlainMethod, Result

#: Past this bend at the average error, the scores fade to zero and would show false roots.
MAX_CURVATURE = 0.95
#: A single row's weight falls to zero between this bend and 1. Any such weight is unbiased.
_FADE_FROM = 0.8
_SAMPLE_ROWS = 2000


def largest_curvature(eta: Eta, error: Array) -> float:
    """max |λⱼ|; in one dimension, 2 |β₂| σ²."""
    return float(
        np.abs(PrincipalAxes.of(eta, batched.cholesky(error[None])).curvature).max(initial=0)
    )


def shape_loss(problem: Problem, covariate_model: CovariateModel, coef: Array) -> float:
    """The fraction of some contrast's information that g loses by taking this X as normal."""
    model, block = problem.model, problem.covariate_sample.pilot.merged()
    block = block[:: 1 + len(block) // _SAMPLE_ROWS]
    best, used = (
        model.per_term(law.expected(model.basis, block), block.factors)
        for law in (covariate_model, fit_normal(problem))
    )
    probability = LOGIT.cdf(block.with_offset(coef @ best))
    root = np.sqrt(block.weights * probability * (1 - probability))
    return float(np.sin(subspace_angles((best * root).T, (used * root).T)[0]) ** 2)


class _Statistic:
    """All that a block's Δ has from the error and the bends. The slopes of η only shift it."""

    def __init__(self, scores: "ConditionalScores", eta: Eta, block: Block) -> None:
        self.block, self.hessian = block, eta.hessian
        self.principal = principal = PrincipalAxes.of(eta, block.error_factor)
        sign, curved, axes = sign_of(block.y), eta.basis.n_curved, principal.axes
        strength = np.abs(principal.curvature).max(axis=0)
        if (
            strength.max() > MAX_CURVATURE
            and largest_curvature(eta, scores.mean_error) > MAX_CURVATURE
        ):
            raise OutOfRegion
        self.fade = sign * (
            np.clip((1 - strength) / (1 - _FADE_FROM), 0, 1) if len(strength) > 1 else 1
        )
        curvature = sign * np.clip(principal.curvature, -0.999, 0.999)
        own, self.other = 1 + np.minimum(curvature, 0), 1 - np.maximum(curvature, 0)
        self.level = -0.5 * np.log(own / self.other).sum(axis=0)
        self.sd, self.curvature = np.sqrt(own * (1 - own))[:curved], -((1 - own[:curved]) ** 2)

        # X given Δ, if X given the exact terms is normal.
        kept = np.eye(len(own)) * ((own + self.other) / 2).T[:, None]
        gain = axes @ batched.inverse(axes.mT @ scores.precision @ axes + kept)
        self.covariance = gain @ axes.mT
        offset = batched.apply(scores.slopes[None], block.regressors) - block.readings
        self.centre = block.readings + batched.apply(self.covariance @ scores.precision, offset)
        self.loadings = gain[:, :, :curved] * self.sd.T[:, None]


class ConditionalScores:
    def __init__(self, rule: Rule, problem: Problem) -> None:
        self.rule = rule
        self.slopes = problem.regression.slopes
        self.precision = np.linalg.inv(true_covariance(problem))
        self.mean_error = problem.mean_error
        self._statistics = dict[int, _Statistic]()

    def _statistic(self, eta: Eta, block: Block) -> _Statistic:
        known = self._statistics.get(id(block))
        if not (known and (known.hessian == eta.hessian).all()):
            known = self._statistics[id(block)] = _Statistic(self, eta, block)
        return known

    def tilt(self, eta: Eta, block: Block) -> Tilt:
        return Tilt(block.readings, block.error, self._statistic(eta, block).covariance)

    def __call__(self, eta: Eta, block: Block) -> Array:
        sign, curved, given = sign_of(block.y), eta.basis.n_curved, self._statistic(eta, block)
        value, gradient = eta.quadratic(block.readings)
        slope, loadings = given.principal.slope(gradient), given.loadings
        margin = sign * value + batched.dot(slope, slope * (0.5 / given.other)) + given.level
        mean = given.centre + batched.apply(given.covariance, sign / 2 * gradient)
        if not given.sd.any():
            scores = eta.basis.expected(mean, given.covariance)
            scores *= given.fade * LOGIT.log_cdf_slope(margin)
            return scores
        nodes = self.rule.nodes(curved, given.principal.rotation, block.rows)
        margins = nodes.polynomial(margin, sign * given.sd * slope[:curved], given.curvature)
        moments = WeightedMoments.of(
            given.fade * LOGIT.log_cdf_slope(margins), nodes, loadings.transpose(1, 2, 0)
        )
        return moments.times_basis(eta.basis, mean, given.covariance + loadings @ loadings.mT)


class ConditionalScore(PlainMethod):
    title, label = "Conditional score", "conditional"
    families = (Logit,)
    features = frozenset({Feature.MISCLASSIFICATION, Feature.UNVALIDATED})

    def solve(self, problem: Problem, start: Start, control: Control) -> Result[None]:
        # Without a bend there is no ε to integrate over.
        scores = partial(ConditionalScores, FixedRule(1))
        return Result(solve(scores, problem, start, control), None)
