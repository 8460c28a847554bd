"""What each row does to the coefficients through the fitted law of X.

That law is X = B z + N(0, C), where z holds the regressors. In the shapes below, q counts the
terms, k the noisy variables, r the regressors and n the rows of a block.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from ..._model.block import Block
from ..._model.covariate_model import TrueValues
from ..._model.problem import Problem
from ..._numerics import batched
from ..._numerics.batched import Array
from ..._progress import report
from ..._solve.solution import Solution
from .scores import Calibration, through_gain

_NUDGE, _LEAST_ROWS = 1e-7, 256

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
        (x,) = calibration.true_values.posteriors(block)
        predictor = calibration.predictor(model.eta(solution.coef, block), x, block)
        score = model.family.score(block.y, predictor)
        curvature = model.family.curvature(block.y, predictor, score) * block.weights
        functions = model.basis.expected(x.mean, x.covariance)
        return block, score * block.weights, model.per_term(functions * curvature, block.factors)

    parts = map(linearised, blocks_for(calibration, problem.with_mean_outcomes or problem))
    derivatives = score_derivatives(calibration, solution.coef, parts)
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
    share = problem.for_x.regression.share
    by_covariance = np.tensordot(bread, by_covariance, 1) / share  # (q, k, k)
    effects = np.zeros((len(bread), 1 + max(problem.rows.max(), problem.for_x.rows.max())))
    for block in problem.for_x.blocks(size):
        residuals = true_values.residuals(block)  # (k, n)
        variance = true_values.components.covariances + block.error  # (n or 1, k, k)
        per_residual = by_slopes @ block.regressors + by_covariance @ residuals  # (q, k, n)
        effect = np.einsum("qkn,kn->qn", per_residual, residuals)
        left = 1 - problem.for_x.leverages[block.rows] if share < 1 else 1.0
        effect -= left * np.tensordot(by_covariance, variance, ((1, 2), (1, 2)))
        effects[:, block.rows] = effect * block.weights
    return replace(solution, influence=solution.influence + effects[:, problem.rows])


def score_derivatives(
    calibration: Calibration, coef: Array, parts: Iterable[Linearised]
) -> tuple[Array, Array]:
    """The summed score's derivatives in B, (q, k, r), and in C, (q, k, k)."""
    model, true_values = calibration.model, calibration.true_values
    (size, count), done = true_values.slopes.shape, 0
    by_slopes, by_covariance = np.zeros((len(coef), size, count)), np.zeros((len(coef), size, size))
    for block, score, pull in parts:
        report("Standard errors", f"{(done := done + len(block)):,} rows")
        eta, (x,) = model.eta(coef, block), true_values.posteriors(block)
        precision = batched.inverse(true_values.components.covariances + block.error)
        gain = block.error @ precision  # G: (n or 1, k, k)
        # By way of V = Var(X | W), which moves by G dC Gᵀ.
        by_covariance -= calibration.by_covariance(eta, x, block, gain, pull)
        for j, a, b, slope in model.basis.by_covariance(x.mean, x.covariance):
            terms = model.function_of == j
            by_covariance[terms] += through_gain(gain, a, b, block.factors[terms] * (score * slope))

        functions = model.basis.expected(x.mean, x.covariance)
        predictor = calibration.predictor(eta, x, block)
        scaled_residuals = batched.apply(precision, true_values.residuals(block))  # (k, n)
        for j in model.classical:
            moved = replace(x, mean=x.mean + _NUDGE * gain[:, :, j].T)
            change = model.basis.expected(moved.mean, x.covariance) - functions
            by_mean = model.per_term(change * score, block.factors)  # (q, n)
            by_mean -= pull * (calibration.predictor(eta, moved, block) - predictor)
            by_slopes[:, j] += by_mean @ block.regressors.T / _NUDGE
            # A change dC moves E[X | W] as a change of dC × scaled_residuals in X's mean would.
            by_covariance[:, j] += by_mean @ scaled_residuals.T / _NUDGE
    return by_slopes, by_covariance
