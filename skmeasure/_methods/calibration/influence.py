"""Each row's influence on the coefficients through the fitted distribution of X.

That distribution is X = B z + N(0, C), where z holds the regressors. In the shapes below, q counts
the terms, k the noisy variables, r the regressors and n the rows of a block.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._model.block import Block
from ..._model.covariate_fit import fit_normal
from ..._model.problem import Problem
from ..._numerics import batched
from ..._numerics.batched import Array
from ..._progress import report
from ..._solve.loss import partial_likelihood
from ..._solve.solution import Solution
from .scores import Calibration, covariance_derivative

_DIFFERENCE_STEP = 1e-7
#: With many noisy variables, smaller blocks would spend their time in Python.
_MIN_BLOCK_ROWS = 256


class Sensitivity(NamedTuple):
    """How the total score responds to the calibrated values of a block's rows."""

    block: Block
    #: Shape (n,): its derivative in a row's terms, which is that row's weighted residual.
    residuals: Array
    #: Shape (q, n): minus its derivative in a row's calibrated linear predictor η̃.
    curvatures: Array


def _blocks(group: Block, nodes: int = 1) -> Iterator[Block]:
    for block in group.split(len(group.readings) ** 2, _MIN_BLOCK_ROWS):
        yield from block.split(nodes)


def row_sensitivities(
    calibration: Calibration, problem: Problem, coef: Array
) -> Iterator[Sensitivity]:
    """Yield the sensitivities of a score that is a sum over the rows."""
    model = problem.model
    # They are linear in y, so bins of rows serve where there are any.
    for group in (problem.with_mean_outcomes or problem).groups:
        for block in _blocks(group, calibration.nodes):
            (x,) = calibration.covariate_model.posteriors(block)
            linear_predictor = calibration.linear_predictor(model.eta(coef, block), x, block)
            score = model.family.score(block.y, linear_predictor)
            curvature = model.family.curvature(block.y, linear_predictor, score) * block.weights
            functions = model.basis.expected(x.mean, x.covariance)
            curvatures = model.per_term(functions * curvature, block.factors)
            yield Sensitivity(block, score * block.weights, curvatures)


def risk_set_sensitivities(calibrated: Problem, coef: Array) -> Iterator[Sensitivity]:
    """Yield the sensitivities of the partial likelihood's score at the calibrated terms."""
    (group,) = calibrated.groups
    partial = partial_likelihood(calibrated, coef)
    for block in _blocks(replace(group, rows=np.arange(len(group)))):
        rows = block.rows
        yield Sensitivity(block, partial.martingale[rows], partial.compensator_score[:, rows])


def add_calibration_influence(
    solution: Solution,
    information: Array,
    calibration: Calibration,
    problem: Problem,
    sensitivities: Iterable[Sensitivity],
) -> Solution:
    """Add the influence through B and C. ``information`` is minus the score's Jacobian."""
    sample = problem.covariate_sample
    covariate_model = fit_normal(problem)
    bread = np.linalg.pinv(information, rtol=1e-15)
    by_slopes, by_covariance = _score_derivatives(calibration, solution.coef, sensitivities)
    # A row with residual e moves B by e zᵀ (ZᵀZ)⁻¹, and C by e eᵀ − Var(e).
    precision = sample.regression_with_bars.precision
    # Regressors beyond the sample's, such as a group's mean reading, have fixed slopes.
    by_slopes = np.tensordot(bread, by_slopes[:, :, : len(precision)] @ precision, 1)  # (q, k, r)
    share = sample.regression.residual_share
    by_covariance = np.tensordot(bread, by_covariance, 1) / share  # (q, k, k)
    influence = np.zeros((len(bread), 1 + max(problem.rows.max(), sample.rows.max())))
    for block in sample.blocks(problem.model.basis.n_noisy):
        residuals = covariate_model.residuals(block)  # (k, n)
        variance = covariate_model.components.covariances + block.error  # (n or 1, k, k)
        per_residual = by_slopes @ block.regressors + by_covariance @ residuals  # (q, k, n)
        effect = np.einsum("qkn,kn->qn", per_residual, residuals)
        unfitted = 1 - sample.leverages[block.rows] if share < 1 else 1.0
        effect -= unfitted * np.tensordot(by_covariance, variance, ((1, 2), (1, 2)))
        influence[:, block.rows] = effect * block.weights
    return replace(solution, influence=solution.influence + influence[:, problem.rows])


def _score_derivatives(
    calibration: Calibration, coef: Array, sensitivities: Iterable[Sensitivity]
) -> tuple[Array, Array]:
    """Return the total score's derivatives in B, (q, k, r), and in C, (q, k, k)."""
    model = calibration.model
    covariate_model = calibration.covariate_model
    n_noisy, n_regressors = covariate_model.slopes.shape
    by_slopes = np.zeros((len(coef), n_noisy, n_regressors))
    by_covariance = np.zeros((len(coef), n_noisy, n_noisy))
    n_done = 0
    for block, residuals, curvatures in sensitivities:
        n_done += len(block)
        report("Standard errors", f"{n_done:,} rows")
        eta = model.eta(coef, block)
        (x,) = covariate_model.posteriors(block)
        precision = batched.inverse(covariate_model.components.covariances + block.error)
        gain = block.error @ precision  # G: (n or 1, k, k)

        # C acts through V = Var(X | W), which moves by G dC Gᵀ.
        by_covariance -= calibration.by_covariance(eta, x, block, gain, curvatures)
        for j, a, b, slope in model.basis.by_covariance(x.mean, x.covariance):
            terms = model.function_of == j
            weights = block.factors[terms] * (residuals * slope)
            by_covariance[terms] += covariance_derivative(gain, a, b, weights)

        # B and C act through E[X | W], which moves by G (dB z + dC × scaled_deviations).
        functions = model.basis.expected(x.mean, x.covariance)
        linear_predictor = calibration.linear_predictor(eta, x, block)
        scaled_deviations = batched.apply(precision, covariate_model.residuals(block))  # (k, n)
        for j in model.measurement.classical:
            moved = replace(x, mean=x.mean + _DIFFERENCE_STEP * gain[:, :, j].T)
            functions_change = model.basis.expected(moved.mean, x.covariance) - functions
            eta_change = calibration.linear_predictor(eta, moved, block) - linear_predictor
            by_mean = model.per_term(functions_change * residuals, block.factors)  # (q, n)
            by_mean -= curvatures * eta_change
            by_slopes[:, j] += by_mean @ block.regressors.T / _DIFFERENCE_STEP
            by_covariance[:, j] += by_mean @ scaled_deviations.T / _DIFFERENCE_STEP
    return by_slopes, by_covariance
