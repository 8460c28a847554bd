"""The weighted corrected score for the logit link, which minimises a corrected exp(∓η / 2).

It rests on an unbiased estimate of exp(s η(X)) from W. Take axes in which the error is standard
normal and η has slopes bⱼ and curvatures λⱼ at W. The estimate is

    exp(s η(W)) Πⱼ Rⱼ^(−½) exp(−½ s² bⱼ² / Rⱼ),    where Rⱼ = 1 + s λⱼ must be positive.

The margin is η for an event, and −η otherwise. This is the WCS of Stoklosa, Hwang, Huang and
Furlan, extended here to any number of dimensions.
"""

from dataclasses import replace

import numpy as np

from .._model.binomial import Logit, sign_of
from .._model.block import Block
from .._model.family import Y
from .._model.problem import Problem
from .._numerics import batched
from .._numerics.basis import Eta, PrincipalAxes
from .._numerics.batched import Array
from .._solve.equation import OutOfRegion
from .._solve.loss import RowLoss
from .._solve.ordinary import maximise
from .._solve.refinement import solve
from .._solve.solution import Control, Start
from .method import STACKED_OUTCOMES, Feature, PlainMethod, Result


def determinants(curvature: Array, scale: float) -> Array:
    """Return Rⱼ on each axis, where ``scale`` is s."""
    determinant = 1 + scale * curvature
    if determinant.size and determinant.min() <= 0:
        raise OutOfRegion
    return determinant


def exponential_expansion(y: Y, eta: Array) -> tuple[Array, Array, Array]:
    """Return −exp(−margin / 2), the objective at zero error, with its score and curvature."""
    loss = np.exp(np.minimum(-sign_of(y) * eta / 2, 300.0))
    return -loss, sign_of(y) * loss / 2, loss / 4


def corrected_loss(eta: Eta, block: Block) -> tuple[Array, Array, Array]:
    """Estimate exp(−margin / 2), as ``corrected_exponential`` does."""
    return corrected_exponential(eta, block, -sign_of(block.y) / 2)


def corrected_exponential(eta: Eta, block: Block, s: float) -> tuple[Array, Array, Array]:
    """Return an unbiased estimate of exp(s η(X)) in each row, a mean and a covariance.

    That estimate times the normal expectation of h, with that mean and (negative) covariance, is
    unbiased for h(X) exp(s η(X)), where h is any basis function.
    """
    principal = PrincipalAxes.of(eta, block.error_factor)
    determinant = determinants(principal.curvature, s)
    value, gradient = eta.quadratic(block.readings)
    slope = principal.slope(gradient)
    shift = slope * (-s / determinant)
    estimate = np.exp(
        s * (value + 0.5 * batched.dot(slope, shift)) - 0.5 * np.log(determinant).sum(axis=0)
    )
    covariance = -(principal.axes / determinant.T[:, None]) @ principal.axes.mT
    return estimate, block.readings + batched.apply(principal.axes, shift), covariance


def weighted_corrected_scores(eta: Eta, block: Block) -> Array:
    """Return minus the gradient of the corrected loss."""
    loss, mean, covariance = corrected_loss(eta, block)
    scores = eta.basis.expected(mean, covariance)
    scores *= sign_of(block.y) / 2 * loss
    return scores


class WeightedCorrectedScore(PlainMethod):
    title = "Weighted corrected score"
    label = "WCS"
    families = (Logit,)
    features = STACKED_OUTCOMES | frozenset(
        {
            Feature.NOISY_PRODUCTS,
            Feature.DIFFERENTIAL_VARIANCE,
            Feature.DIFFERENTIAL_INFORMATIVE_BARS,
            Feature.MISCLASSIFICATION,
            Feature.UNVALIDATED,
            Feature.LASSO,
        }
    )
    solves_without_error = True

    def solve(self, problem: Problem, start: Start, control: Control) -> Result[None]:
        pilot = problem.recorded.pilot
        at_zero_error = maximise(pilot, loss=RowLoss(pilot, exponential_expansion))
        start = replace(start, coef=at_zero_error.coef)
        return Result(solve(lambda _: weighted_corrected_scores, problem, start, control), None)
