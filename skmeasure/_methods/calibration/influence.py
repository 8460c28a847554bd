"""What each row does to the coefficients through the fitted law of X.

That law is X = B z + N(0, C), where z holds the regressors. In the shapes below, q counts the
terms, k the noisy variables, r the regressors and n the rows of a block.
"""

from dataclasses import replace

import numpy as np

from ..._model.block import Block
from ..._model.problem import Problem
from ..._model.true_values import TrueValues
from ..._numerics import batched
from ..._numerics.basis import Eta
from ..._numerics.batched import Array
from ..._solve.solution import Solution
from .scores import Calibration, through_gain

_NUDGE = 1e-7


def add_calibration_influence(
    calibration: Calibration, problem: Problem, solution: Solution, bread: Array
) -> Solution:
    """``bread`` is minus the inverse Jacobian of the calibrated score."""
    derivatives = _score_derivatives(calibration, problem, solution.coef)
    return through_the_law(calibration.true_values, problem, solution, bread, *derivatives)


def through_the_law(
    true_values: TrueValues,
    problem: Problem,
    solution: Solution,
    bread: Array,
    by_slopes: Array,
    by_covariance: Array,
) -> Solution:
    """From the score's derivatives in B and in C."""
    size = problem.model.basis.n_noisy
    # A row with residual e moves B by e zᵀ (ZᵀZ)⁻¹, and C by e eᵀ − Var(e).
    by_slopes = np.tensordot(
        bread, by_slopes @ problem.for_x.regression_with_bars.precision, 1
    )  # (q, k, r)
    by_covariance = np.tensordot(bread, by_covariance, 1)  # (q, k, k)
    effects = np.zeros((len(bread), 1 + max(problem.rows.max(), problem.for_x.rows.max())))
    for block in problem.for_x.blocks(size):
        residuals = true_values.residuals(block)  # (k, n)
        variance = true_values.components.covariances + block.error  # (n or 1, k, k)
        per_residual = by_slopes @ block.regressors + by_covariance @ residuals  # (q, k, n)
        effect = np.einsum("qkn,kn->qn", per_residual, residuals)
        effect -= np.tensordot(by_covariance, variance, ((1, 2), (1, 2)))
        effects[:, block.rows] = effect * block.weights
    return replace(solution, influence=solution.influence + effects[:, problem.rows])


def _score_derivatives(
    calibration: Calibration, problem: Problem, coef: Array
) -> tuple[Array, Array]:
    """The summed score's derivatives in B, (q, k, r), and in C, (q, k, k)."""
    model, true_values = problem.model, calibration.true_values
    size, covariance = model.basis.n_noisy, true_values.components.covariances
    by_slopes = np.zeros((len(coef), size, len(problem.for_x.regression_with_bars.precision)))
    by_covariance = np.zeros((len(coef), size, size))
    for block in (problem.with_mean_outcomes or problem).blocks(max(size**2, calibration.nodes)):
        eta, weighted = model.eta(coef, block), block.factors * (block.weights / _NUDGE)
        base = calibration(eta, block)
        precision = batched.inverse(covariance + block.error)
        scaled_residuals = batched.apply(precision, true_values.residuals(block))  # (k, n)
        by_covariance += _through_posterior_variance(calibration, eta, block, precision)
        for j in model.classical:
            moved = _with_mean_moved(calibration, j)(eta, block)
            by_mean = model.per_term(moved - base, weighted)  # (q, n)
            by_slopes[:, j] += by_mean @ block.regressors.T
            # A change dC moves E[X | W] as a change of dC × scaled_residuals in X's mean would.
            by_covariance[:, j] += by_mean @ scaled_residuals.T
    return by_slopes, by_covariance


def _with_mean_moved(calibration: Calibration, variable: int) -> Calibration:
    true_values = calibration.true_values
    means = true_values.components.means.copy()
    means[0, variable] += _NUDGE
    moved = replace(true_values, components=replace(true_values.components, means=means))
    return replace(calibration, true_values=moved)


def _through_posterior_variance(
    calibration: Calibration, eta: Eta, block: Block, precision: Array
) -> Array:
    """The derivative in C by way of V = Var(X | W), which moves by G dC Gᵀ: (q, k, k)."""
    model, (posterior,) = calibration.model, calibration.true_values.posteriors(block)
    gain = block.error @ precision  # G: (n or 1, k, k)
    functions = eta.basis.expected(posterior.mean, posterior.covariance)
    predictor = calibration.predictor(eta, posterior, block)
    score = model.family.score(block.y, predictor)
    curvature = model.family.curvature(block.y, predictor, score)
    by_predictor = model.per_term(-curvature * block.weights * functions, block.factors)  # (q, n)
    result = calibration.by_covariance(eta, posterior, block, gain, by_predictor)
    for j, a, b, slope in eta.basis.by_covariance(posterior.mean, posterior.covariance):
        terms = model.function_of == j
        weights = block.factors[terms] * (score * slope * block.weights)
        result[terms] += through_gain(gain, a, b, weights)
    return result
