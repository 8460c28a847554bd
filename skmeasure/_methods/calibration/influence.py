"""Each row's influence on the coefficients through the fitted distribution of X.

That distribution is X = B z + D N(0, C), where z holds the regressors. D is diagonal, with the
scales of the variance function, whose coefficients are γ. In the shapes below, q counts the terms,
k the noisy variables, r the regressors and n the rows of a block.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._model.block import Block
from ..._model.covariate_fit import mean_scale_products, variance_equations
from ..._model.covariate_model import CovariateModel, Posterior
from ..._model.problem import Problem
from ..._model.variance_function import VarianceFunction, variance_design
from ..._numerics import batched
from ..._numerics.basis import Eta
from ..._numerics.batched import Array
from ..._progress import report
from ..._solve.loss import partial_likelihood
from ..._solve.solution import Solution
from ..._solve.whole_outcome import WholeOutcomeLoss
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


def class_sensitivities(loss: WholeOutcomeLoss, coef: Array) -> Iterator[Sensitivity]:
    """Yield the sensitivities of several classes' score to each of a row's comparisons."""
    for group, residuals, curvatures in loss.sensitivities(coef):
        for block in _blocks(replace(group, rows=np.arange(len(group)))):
            yield Sensitivity(block, residuals[block.rows], curvatures[:, block.rows])


def add_calibration_influence(
    solution: Solution,
    information: Array,
    calibration: Calibration,
    problem: Problem,
    sensitivities: Iterable[Sensitivity],
) -> Solution:
    """Add the influence through B, C and γ. ``information`` is minus the score's Jacobian."""
    sample = problem.covariate_sample
    covariate_model = calibration.covariate_model
    bread = np.linalg.pinv(information, rtol=1e-15)
    by_slopes, by_covariance, by_gamma = _score_derivatives(
        calibration, solution.coef, sensitivities
    )
    influence = np.zeros((len(bread), 1 + max(problem.rows.max(), sample.rows.max())))
    if by_gamma:
        # γ sets those variances. The rest of C is the residuals' mean product over the scales'.
        by_covariance /= mean_scale_products(covariate_model.variance_function, sample)
        by_covariance[:, list(by_gamma), list(by_gamma)] = 0
        direct, through_slopes = _through_gamma(covariate_model, sample, by_covariance, by_gamma)
        influence[:, sample.rows] = bread @ direct
        by_slopes += through_slopes
    # A row with residual e moves B by e zᵀ (ZᵀZ)⁻¹, and C by e eᵀ − Var(e).
    precision = sample.regression_with_bars.precision
    # Regressors beyond the regression's, such as a group's mean reading, have fixed slopes.
    n_fitted = len(precision)
    by_slopes = np.tensordot(bread, by_slopes[:, :, :n_fitted] @ precision, 1)  # (q, k, r)
    share = sample.regression.residual_share
    by_covariance = np.tensordot(bread, by_covariance, 1) / share  # (q, k, k)
    for block in sample.blocks(problem.model.basis.n_noisy):
        residuals = covariate_model.residuals(block)  # (k, n)
        variance = _reading_covariance(covariate_model, block)
        per_residual = by_slopes @ block.regressors[:n_fitted] + by_covariance @ residuals
        effect = np.einsum("qkn,kn->qn", per_residual, residuals)
        unfitted = 1 - sample.leverages[block.rows] if share < 1 else 1.0
        effect -= unfitted * np.tensordot(by_covariance, variance, ((1, 2), (1, 2)))
        influence[:, block.rows] += effect * block.weights
    return replace(solution, influence=solution.influence + influence[:, problem.rows])


def _reading_covariance(covariate_model: CovariateModel, block: Block) -> Array:
    """Return Var(W | Z), of shape (n or 1, k, k)."""
    scale_products = batched.outer(covariate_model.scales(block))
    return np.asarray(covariate_model.components.covariances * scale_products + block.error)


def _through_gamma(
    covariate_model: CovariateModel,
    sample: Problem,
    by_mean_products: Array,
    by_gamma: dict[int, Array],
) -> tuple[Array, Array]:
    """Return each row's effect on the score through γ, and the score's derivative in B through γ.

    ``by_mean_products`` is the score's derivative in the residuals' mean products, (q, k, k).
    """
    function = covariate_model.variance_function
    (covariance,) = covariate_model.components.covariances
    regressors = np.hstack([group.regressors for group in sample.groups])
    scales = function.scales(regressors)
    # Larger scales explain a mean product with a smaller entry of C.
    by_scale_products = -(by_mean_products + by_mean_products.mT) * covariance  # (q, k, k)
    direct = np.zeros((len(by_mean_products), len(sample)))
    by_slopes = np.zeros((len(by_mean_products), *covariate_model.slopes.shape))
    for j, equation in variance_equations(covariate_model, sample).items():
        selected = sample.model.variance_regressors[j]
        intercept = np.log(covariance[j, j]) + 2 * function.offsets[j]
        gamma = np.append(intercept, 2 * function.slopes[j, np.isin(function.used, selected)])
        by_weight, by_residual = equation.derivatives(gamma)
        log_scale_slopes = _log_scale_slopes(function, regressors, j, selected)
        scale_product_slopes = (scales * scales[j] * sample.weights) @ log_scale_slopes.T
        total = by_gamma[j] + by_scale_products[:, j] @ scale_product_slopes  # (q, γ)
        direct += total @ by_weight
        by_slopes[:, j] = -total @ (by_residual @ regressors.T)
    return direct, by_slopes


def _log_scale_slopes(
    function: VarianceFunction, regressors: Array, j: int, selected: Array
) -> Array:
    """Return the derivative of a variable's log scale in its γ, with shape (γ, rows)."""
    slopes = variance_design(regressors, selected) / 2
    slopes[1:] *= function.is_unclipped(regressors)[j]
    return slopes


def _score_derivatives(
    calibration: Calibration, coef: Array, sensitivities: Iterable[Sensitivity]
) -> tuple[Array, Array, dict[int, Array]]:
    """Return the total score's derivatives in B, (q, k, r), in C, (q, k, k), and in each γ."""
    model = calibration.model
    covariate_model = calibration.covariate_model
    function = covariate_model.variance_function
    n_noisy, n_regressors = covariate_model.slopes.shape
    by_slopes = np.zeros((len(coef), n_noisy, n_regressors))
    by_covariance = np.zeros((len(coef), n_noisy, n_noisy))
    by_gamma = {j: np.zeros((len(coef), 1 + len(s))) for j, s in model.variance_regressors.items()}
    n_done = 0
    for sensitivity in sensitivities:
        block, residuals, curvatures = sensitivity
        n_done += len(block)
        report("Standard errors", f"{n_done:,} rows")
        eta = model.eta(coef, block)
        (x,) = covariate_model.posteriors(block)
        scales = covariate_model.scales(block)
        precision = batched.inverse(_reading_covariance(covariate_model, block))
        mean_gain = block.error @ precision  # (n or 1, k, k)
        gain = mean_gain * scales.T[:, None]  # G

        # C acts through V = Var(X | W), which moves by G dC Gᵀ.
        by_covariance -= calibration.by_covariance(eta, x, block, gain, curvatures)
        for j, a, b, slope in model.basis.by_covariance(x.mean, x.covariance):
            terms = model.function_of == j
            weights = block.factors[terms] * (residuals * slope)
            by_covariance[terms] += covariance_derivative(gain, a, b, weights)

        # B and C act through E[X | W], which moves by G (D⁻¹ dB z + dC × scaled_deviations).
        score_change = _score_change(calibration, eta, x, sensitivity)
        scaled_deviations = scales * batched.apply(precision, covariate_model.residuals(block))
        for j in model.measurement.classical:
            moved = replace(x, mean=x.mean + _DIFFERENCE_STEP * mean_gain[:, :, j].T)
            by_mean = score_change(moved)  # (q, n)
            by_slopes[:, j] += by_mean @ block.regressors.T / _DIFFERENCE_STEP
            by_covariance[:, j] += by_mean @ (scales[j] * scaled_deviations).T / _DIFFERENCE_STEP

        # γ acts through one variable's log scale.
        for j, selected in model.variance_regressors.items():
            offsets = function.offsets + _DIFFERENCE_STEP * np.eye(n_noisy)[:, [j]]
            wider = replace(covariate_model, variance_function=replace(function, offsets=offsets))
            (moved,) = wider.posteriors(block)
            slopes = _log_scale_slopes(function, block.regressors, j, selected)
            by_gamma[j] += score_change(moved) @ slopes.T / _DIFFERENCE_STEP
    return by_slopes, by_covariance, by_gamma


def _score_change(
    calibration: Calibration, eta: Eta, x: Posterior, sensitivity: Sensitivity
) -> Callable[[Posterior], Array]:
    """Return the function from a posterior near x to the change in the rows' scores, (q, n)."""
    model = calibration.model
    block, residuals, curvatures = sensitivity
    functions = model.basis.expected(x.mean, x.covariance)
    linear_predictor = calibration.linear_predictor(eta, x, block)

    def change(moved: Posterior) -> Array:
        functions_change = model.basis.expected(moved.mean, moved.covariance) - functions
        result = model.per_term(functions_change * residuals, block.factors)
        result -= curvatures * (calibration.linear_predictor(eta, moved, block) - linear_predictor)
        return result

    return change
