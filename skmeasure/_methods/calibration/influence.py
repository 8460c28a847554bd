"""What each row does to the coefficients through the fitted law of X.

That law is X = B z + N(0, C), where z holds the regressors. In the shapes below, q counts the
terms, k the noisy variables, r the regressors and n the rows of a block.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from ..._model.block import Block
from ..._model.covariate_model import CovariateModel
from ..._model.problem import Problem
from ..._numerics import batched
from ..._numerics.batched import Array
from ..._progress import report
from ..._solve.solution import Solution
from .scores import Calibration, through_gain

_DIFFERENCE_STEP, _LEAST_ROWS = 1e-7, 256

#: Rows, and how the summed score moves with each one's terms, (n,), and against its η̃, (q, n).
Linearised = tuple[Block, Array, Array]


def blocks_for(calibration: Calibration, problem: Problem) -> Iterator[Block]:
    for group in problem.groups:
        for block in group.split(problem.model.basis.n_noisy**2, _LEAST_ROWS):
            yield from block.split(calibration.nodes)


def add_calibration_influence(
    calibration: Calibration, problem: Problem, solution: Solution, bread: Array
) -> Solution:
    """``bread`` is minus the inverse Jacobian of the calibrated score."""
    model = problem.model

    def linearised(block: Block) -> Linearised:
        (x,) = calibration.covariate_model.posteriors(block)
        linear_predictor = calibration.linear_predictor(model.eta(solution.coef, block), x, block)
        score = model.family.score(block.y, linear_predictor)
        curvature = model.family.curvature(block.y, linear_predictor, score) * block.weights
        functions = model.basis.expected(x.mean, x.covariance)
        return block, score * block.weights, model.per_term(functions * curvature, block.factors)

    parts = map(linearised, blocks_for(calibration, problem.with_mean_outcomes or problem))
    derivatives = score_derivatives(calibration, solution.coef, parts)
    return through_the_law(calibration.covariate_model, problem, solution, bread, *derivatives)


def through_the_law(
    covariate_model: CovariateModel,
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
        bread, by_slopes @ problem.covariate_sample.regression_with_bars.precision, 1
    )  # (q, k, r)
    share = problem.covariate_sample.regression.share
    by_covariance = np.tensordot(bread, by_covariance, 1) / share  # (q, k, k)
    effects = np.zeros(
        (len(bread), 1 + max(problem.rows.max(), problem.covariate_sample.rows.max()))
    )
    for block in problem.covariate_sample.blocks(size):
        residuals = covariate_model.residuals(block)  # (k, n)
        variance = covariate_model.components.covariances + block.error  # (n or 1, k, k)
        per_residual = by_slopes @ block.regressors + by_covariance @ residuals  # (q, k, n)
        effect = np.einsum("qkn,kn->qn", per_residual, residuals)
        left = 1 - problem.covariate_sample.leverages[block.rows] if share < 1 else 1.0
        effect -= left * np.tensordot(by_covariance, variance, ((1, 2), (1, 2)))
        effects[:, block.rows] = effect * block.weights
    return replace(solution, influence=solution.influence + effects[:, problem.rows])


def score_derivatives(
    calibration: Calibration, coef: Array, parts: Iterable[Linearised]
) -> tuple[Array, Array]:
    """The summed score's derivatives in B, (q, k, r), and in C, (q, k, k)."""
    model, covariate_model = calibration.model, calibration.covariate_model
    (size, count), done = covariate_model.slopes.shape, 0
    by_slopes, by_covariance = np.zeros((len(coef), size, count)), np.zeros((len(coef), size, size))
    for block, score, compensator_score in parts:
        report("Standard errors", f"{(done := done + len(block)):,} rows")
        eta, (x,) = model.eta(coef, block), covariate_model.posteriors(block)
        precision = batched.inverse(covariate_model.components.covariances + block.error)
        gain = block.error @ precision  # G: (n or 1, k, k)
        # By way of V = Var(X | W), which moves by G dC Gᵀ.
        by_covariance -= calibration.by_covariance(eta, x, block, gain, compensator_score)
        for j, a, b, slope in model.basis.by_covariance(x.mean, x.covariance):
            terms = model.function_of == j
            by_covariance[terms] += through_gain(gain, a, b, block.factors[terms] * (score * slope))

        functions = model.basis.expected(x.mean, x.covariance)
        linear_predictor = calibration.linear_predictor(eta, x, block)
        scaled_residuals = batched.apply(precision, covariate_model.residuals(block))  # (k, n)
        for j in model.measurement.classical:
            moved = replace(x, mean=x.mean + _DIFFERENCE_STEP * gain[:, :, j].T)
            change = model.basis.expected(moved.mean, x.covariance) - functions
            by_mean = model.per_term(change * score, block.factors)  # (q, n)
            by_mean -= compensator_score * (
                calibration.linear_predictor(eta, moved, block) - linear_predictor
            )
            by_slopes[:, j] += by_mean @ block.regressors.T / _DIFFERENCE_STEP
            # A change dC moves E[X | W] as a change of dC × scaled_residuals in X's mean would.
            by_covariance[:, j] += by_mean @ scaled_residuals.T / _DIFFERENCE_STEP
    return by_slopes, by_covariance
