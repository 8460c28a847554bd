"""A corrected score on pseudo-replicates, averaged over the added noise."""

from functools import partial

import numpy as np

from .._model.binomial import Logit, sign_of
from .._model.block import Block
from .._model.problem import Problem
from .._numerics.basis import Eta
from .._numerics.batched import Array
from .._numerics.normal_integral import NormalIntegral, WeightedMoments, integral_dimension
from .._numerics.quadrature import Rule
from .._solve.jacobian import Scores
from .._solve.refinement import solve_integral
from .._solve.solution import Control, Start
from .limits import refuse_many_curved
from .method import Feature, PlainMethod, Result
from .weighted_corrected_score import determinants


def augmented_scores(rule: Rule, eta: Eta, block: Block) -> Array:
    """Split W into W + V and W − V, which are independent given X, and average over V.

    The first half, with twice the error, estimates the residual; the second gives the terms and
    the weight 1 / (2 cosh(η / 2)).
    """
    s = -sign_of(block.y) / 2
    integral = NormalIntegral.of(eta, block.readings, block.error_factor, rule, block.rows)
    slope, curvature = integral.slope, integral.curvature
    determinant = determinants(curvature, 2 * s)
    log_residual = integral.nodes.polynomial(
        s * integral.level - (slope**2 / (4 * determinant) + 0.5 * np.log(determinant)).sum(axis=0),
        slope * (s - curvature / (2 * determinant)),
        curvature * (s - curvature / (2 * determinant)),
    )
    other = np.abs(integral.nodes.polynomial(integral.level, -slope, curvature))
    values = np.exp(log_residual - 0.5 * other) / (1 + np.exp(-other))
    moments = WeightedMoments.of(values, integral.nodes, -integral.loadings)
    return sign_of(block.y) * moments.times_basis(eta.basis, block.readings, block.error)


class AugmentedScore(PlainMethod):
    title, label = "Augmented score", "augmented"
    families = (Logit,)
    features = frozenset({Feature.NOISY_PRODUCTS, Feature.MISCLASSIFICATION, Feature.UNVALIDATED})

    def refuse_too_large(self, problem: Problem) -> None:
        refuse_many_curved(problem)

    def solve(self, problem: Problem, start: Start, control: Control) -> Result[None]:
        def scores(rule: Rule, problem: Problem) -> Scores:
            return partial(augmented_scores, rule)

        dimension = integral_dimension(problem.model.basis)
        return Result(solve_integral(scores, dimension, problem, start, control), None)
