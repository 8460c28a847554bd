"""Corrected scores, which rest on an unbiased estimate of exp(s η(X)) from W.

On axes where the error has variance v and η has slopes bⱼ and bends λⱼ at W, that estimate is
exp(s η(W)) Πⱼ Rⱼ^(−½) exp(−½ s² v bⱼ² / Rⱼ), with Rⱼ = 1 + s v λⱼ > 0.
"""

import numpy as np

from .._model.binomial import sign_of
from .._model.family import Y
from .._model.problem import Block
from .._numerics import batched
from .._numerics.batched import Array
from .._numerics.normal_integral import NormalIntegral, WeightedMoments
from .._numerics.quadratic import PrincipalAxes, Quadratic
from .._numerics.quadrature import Rule
from .._solve.equation import OutOfRegion


def _stretch(bend: Array, scale: float) -> Array:
    stretch = 1 + scale * bend
    if stretch.size and stretch.min() <= 0:
        raise OutOfRegion
    return stretch


def exponential_expansion(y: Y, eta: Array) -> tuple[Array, Array, Array]:
    """Minus the loss exp(−margin / 2), which WCS minimises at zero error, and its derivatives."""
    loss = np.exp(np.minimum(-sign_of(y) * eta / 2, 300.0))
    return -loss, sign_of(y) * loss / 2, loss / 4


def corrected_loss(eta: Quadratic, block: Block) -> tuple[Array, Array, Array]:
    """An unbiased estimate of exp(−margin / 2), and the mean and covariance in its gradient."""
    s = -sign_of(block.y) / 2
    principal = PrincipalAxes.of(eta, block.error_factor)
    stretch = _stretch(principal.bend, s)
    value, gradient = eta.at(block.readings)
    slope = principal.slope(gradient)
    shift = slope * (-s / stretch)
    loss = np.exp(s * (value + 0.5 * batched.dot(slope, shift)) - 0.5 * np.log(stretch).sum(axis=0))
    covariance = -(principal.axes / stretch.T[:, None]) @ principal.axes.mT
    return loss, block.readings + batched.apply(principal.axes, shift), covariance


def weighted_corrected_scores(eta: Quadratic, block: Block) -> Array:
    """Minus the gradient of the corrected loss."""
    loss, mean, covariance = corrected_loss(eta, block)
    scores = eta.monomials.expected(mean, covariance)
    scores *= sign_of(block.y) / 2 * loss
    return scores


def augmented_scores(rule: Rule, eta: Quadratic, block: Block) -> Array:
    """Split W into W + V and W − V, which are independent given X, and average over V.

    The first half, with twice the error, estimates the residual; the second gives the terms and
    the weight 1 / (2 cosh(η / 2)).
    """
    s = -sign_of(block.y) / 2
    integral = NormalIntegral.of(eta, block.readings, block.error_factor, rule, block.rows)
    slope, bend = integral.slope, integral.bend
    stretch = _stretch(bend, 2 * s)
    log_residual = integral.nodes.polynomial(
        s * integral.level - (slope**2 / (4 * stretch) + 0.5 * np.log(stretch)).sum(axis=0),
        slope * (s - bend / (2 * stretch)),
        bend * (s - bend / (2 * stretch)),
    )
    other = np.abs(integral.nodes.polynomial(integral.level, -slope, bend))
    values = np.exp(log_residual - 0.5 * other) / (1 + np.exp(-other))
    moments = WeightedMoments.of(values, integral.nodes, -integral.loadings)
    return sign_of(block.y) * moments.monomials(eta.monomials, block.readings, block.error)
