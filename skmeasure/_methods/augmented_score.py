"""The augmented score: a corrected logistic score on pseudo-replicates.

If V is drawn like the error, W + V and W − V are independent given X, each with twice the error
variance. The first gives an unbiased estimate of the residual ±exp(∓η / 2). The second gives the
terms and the weight 1 / (2 cosh(η / 2)), with which that residual is y − P(y = 1) at zero error.
The product is averaged over V. The derivation is this project's own.
"""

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
from .limits import integration_decision, refuse_many_curved
from .method import STACKED_OUTCOMES, Feature, PlainMethod, Result
from .weighted_corrected_score import determinants


def augmented_scores(rule: Rule, eta: Eta, block: Block) -> Array:
    s = -sign_of(block.y) / 2
    integral = NormalIntegral.of(eta, block.readings, block.error_factor, rule, block.rows)
    slope = integral.slope
    curvature = integral.curvature
    # The corrected exp(s η) at W + V, whose logarithm is quadratic in V.
    determinant = determinants(curvature, 2 * s)
    log_residual = integral.nodes.polynomial(
        s * integral.level - (slope**2 / (4 * determinant) + 0.5 * np.log(determinant)).sum(axis=0),
        slope * (s - curvature / (2 * determinant)),
        curvature * (s - curvature / (2 * determinant)),
    )
    abs_eta = np.abs(integral.nodes.polynomial(integral.level, -slope, curvature))  # At W − V.
    values = np.exp(log_residual - 0.5 * abs_eta) / (1 + np.exp(-abs_eta))
    moments = WeightedMoments.of(values, integral.nodes, -integral.loadings)
    return sign_of(block.y) * moments.times_basis(eta.basis, block.readings, block.error)


class AugmentedScore(PlainMethod):
    title = "Augmented score"
    label = "augmented"
    families = (Logit,)
    features = STACKED_OUTCOMES | frozenset(
        {Feature.NOISY_PRODUCTS, Feature.MISCLASSIFICATION, Feature.UNVALIDATED, Feature.LASSO}
    )

    def refuse_too_large(self, problem: Problem) -> None:
        refuse_many_curved(problem)

    def solve(self, problem: Problem, start: Start, control: Control) -> Result[None]:
        def scores(rule: Rule, problem: Problem) -> Scores:
            return partial(augmented_scores, rule)

        dimension = integral_dimension(problem.model.basis)
        solution = solve_integral(scores, dimension, problem, start, control)
        return Result(solution, None, decisions=(integration_decision(problem),))
