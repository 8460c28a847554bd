"""Scores built on a statistic Δ that is sufficient for X, under the logit link.

Take axes in which the error is standard normal and η has slopes bⱼ and bends λⱼ at W. Let
ρⱼ = 1 − max(−sλⱼ, 0), where s = ±1 is the outcome, and

    Δⱼ = s bⱼ / 2 + √(ρⱼ (1 − ρⱼ)) εⱼ,    ε standard normal, measured from W.

While every |λⱼ| < 1, P(Y | Δ, X) is logistic and free of X. So g(Δ) (Y − P(Y = 1 | Δ)),
averaged over ε, has mean zero given X for any g: it is a fixed point of the Landweber-Fridman
iteration. Taking g = E[terms | Δ] makes it the efficient score given (Y, Δ). With no bend this
is the conditional score. docs/methods/landweber-fridman.md has the derivation.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.linalg import subspace_angles

from .._model.binomial import LOGIT, sign_of
from .._model.block import Block
from .._model.deconvolved import fit_normal, true_covariance
from .._model.problem import Problem
from .._model.true_values import TrueValues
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
MAX_BEND = 0.95
#: A single row's weight falls to zero between this bend and 1. Any such weight is unbiased.
_FADE_FROM = 0.8
_SAMPLE_ROWS = 2000


def largest_bend(eta: Eta, error: Array) -> float:
    """max |λⱼ|; in one dimension, 2 |β₂| σ²."""
    return float(np.abs(PrincipalAxes.of(eta, batched.cholesky(error[None])).bend).max(initial=0))


def shape_loss(problem: Problem, true_values: TrueValues, coef: Array) -> float:
    """The fraction of some contrast's information that g loses by taking this X as normal."""
    model, block = problem.model, problem.for_x.pilot.merged()
    block = block[:: 1 + len(block) // _SAMPLE_ROWS]
    best, used = (
        model.per_term(law.expected(model.basis, block), block.factors)
        for law in (true_values, fit_normal(problem))
    )
    chance = LOGIT.cdf(block.with_offset(coef @ best))
    root = np.sqrt(block.weights * chance * (1 - chance))
    return float(np.sin(subspace_angles((best * root).T, (used * root).T)[0]) ** 2)


@dataclass(frozen=True)
class _GivenStatistic:
    """X given Δ, if X given the exact terms is normal. The slopes of η only shift it."""

    block: Block
    hessian: Array
    centre: Array
    covariance: Array
    #: How its mean follows Δ on the curved axes.
    gain: Array


class ConditionalScores:
    def __init__(self, rule: Rule, problem: Problem) -> None:
        self.rule = rule
        self.slopes = problem.regression.slopes
        self.precision = np.linalg.inv(true_covariance(problem))
        self.mean_error = problem.mean_error
        self._laws = dict[int, _GivenStatistic]()

    def _law(self, eta: Eta, block: Block, principal: PrincipalAxes) -> _GivenStatistic:
        known, axes = self._laws.get(id(block)), principal.axes
        if known and np.array_equal(known.hessian, eta.hessian):
            return known
        kept = 1 - np.minimum(np.abs(principal.bend), 0.999) / 2
        information = axes.mT @ self.precision @ axes + np.eye(len(kept)) * kept.T[:, None]
        gain = axes @ batched.inverse(information)
        covariance = gain @ axes.mT
        offset = batched.apply(self.slopes[None], block.regressors) - block.readings
        centre = block.readings + batched.apply(covariance @ self.precision, offset)
        curved = gain[:, :, : principal.rotation.shape[1]].copy()
        self._laws[id(block)] = law = _GivenStatistic(
            block, eta.hessian, centre, covariance, curved
        )
        return law

    def tilt(self, eta: Eta, block: Block) -> Tilt:
        law = self._law(eta, block, PrincipalAxes.of(eta, block.error_factor))
        return Tilt(block.readings, block.error, law.covariance)

    def __call__(self, eta: Eta, block: Block) -> Array:
        sign, curved = sign_of(block.y), eta.basis.n_curved
        principal = PrincipalAxes.of(eta, block.error_factor)
        strength = np.abs(principal.bend).max(axis=0)
        if strength.max() > MAX_BEND and largest_bend(eta, self.mean_error) > MAX_BEND:
            raise OutOfRegion
        bend = sign * np.clip(principal.bend, -0.999, 0.999)
        own, other = 1 + np.minimum(bend, 0), 1 - np.maximum(bend, 0)
        value, gradient = eta.quadratic(block.readings)
        slope = principal.slope(gradient)
        margin = sign * value + batched.dot(slope, slope * (0.5 / other))
        margin -= 0.5 * np.log(own / other).sum(axis=0)

        law = self._law(eta, block, principal)
        mean = law.centre + batched.apply(law.covariance, sign / 2 * gradient)
        sd = np.sqrt(own * (1 - own))[:curved]
        fade = sign * (np.clip((1 - strength) / (1 - _FADE_FROM), 0, 1) if len(strength) > 1 else 1)
        if sd.any():
            nodes = self.rule.nodes(curved, principal.rotation, block.rows)
            margins = nodes.polynomial(
                margin, sign * sd * slope[:curved], -((1 - own[:curved]) ** 2)
            )
            loadings = law.gain * sd.T[:, None]
            moments = WeightedMoments.of(
                fade * LOGIT.log_cdf_slope(margins), nodes, loadings.transpose(1, 2, 0)
            )
            scores = moments.times_basis(eta.basis, mean, law.covariance + loadings @ loadings.mT)
        else:
            scores = eta.basis.expected(mean, law.covariance)
            scores *= fade * LOGIT.log_cdf_slope(margin)
        return scores


class ConditionalScore(PlainMethod):
    title, label = "Conditional score", "conditional"
    kinds = ("Classifier",)
    features = frozenset({Feature.MISCLASSIFICATION, Feature.UNVALIDATED})

    def solve(self, problem: Problem, start: Start, control: Control) -> Result[None]:
        # Without a bend there is no ε to integrate over.
        scores = partial(ConditionalScores, FixedRule(1))
        return Result(solve(scores, problem, start, control), None)
