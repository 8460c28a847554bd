"""Fit the distribution of the true values to the readings, without using the outcome.

The slopes are by least squares. The variance function is fitted to the squared residuals, and the
mixture to the scaled residuals. In the shapes, k counts the variables with classical error.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import eigvalsh
from scipy.special import chdtri, ndtri, softmax

from .._decision import Decision
from .._numerics import batched
from .._numerics.active_set import is_positive
from .._numerics.batched import Array
from .._numerics.deconvolution import deconvolve
from .._numerics.mixture import NormalMixture
from .._numerics.normal_integral import WeightedMoments
from .._numerics.quadrature import FixedRule
from .._text import listing
from .._thresholds import EXCESS_ERROR_P, MIXTURE_GAIN, NON_NORMAL_GAIN_FACTOR, RELIABILITY_FLOOR
from .block import Block
from .covariate_model import CovariateModel
from .problem import Problem
from .proposal import least_order, proposals
from .variance_function import (
    VarianceEquation,
    VarianceFunction,
    fit_variance_function,
    variance_design,
)

#: The subject of the decisions on X's distribution.
TRUE_VALUES = "true values"
MAX_COMPONENTS = 6
#: No component has less than this fraction of the overall variance, in any direction.
VARIANCE_FLOOR = 0.01
#: The error bars are taken to leave at least this fraction of X's variance unexplained.
_MIN_LEFT_BY_BARS = 0.005
#: In more dimensions a component has too many parameters, so X is taken as normal.
_MAX_MIXTURE_DIMENSION = 12
#: EM by quadrature is slow, so it takes this many steps on about this many rows.
_EM_STEPS = 30
_EM_ROWS = 3000
#: Its start treats the readings as having this fraction of their error variance.
_START_ERROR = 0.05
#: Readings with under this multiple of their error variance are an exact combination of columns.
_REDUNDANT = 1e-6


def moment_covariance(problem: Problem) -> Array:
    """Return Var(W given the exact terms) less the error's, (k, k). It may be indefinite."""
    sample = problem.covariate_sample
    return sample.regression.residual_covariance - _classical_error(sample)


def _classical_error(sample: Problem) -> Array:
    classical = sample.model.measurement.classical
    return sample.mean_error[np.ix_(classical, classical)]


def true_covariance(problem: Problem) -> Array:
    """Return Var(X given the exact terms), with shape (k, k).

    Where the true values are nearly collinear, the readings can by chance vary less than the error
    alone would. Then no direction gets a reliability that its sampling error would hide.
    """
    sample = problem.covariate_sample
    covariance = moment_covariance(problem)
    if is_positive(covariance, slack=0):
        return covariance
    readings = sample.regression.residual_covariance
    floor = min(RELIABILITY_FLOOR, (2 * len(covariance) / sample.degrees_of_freedom) ** 0.5)
    reliabilities, axes = batched.relative_eigh(covariance, readings)
    return covariance + batched.gram(readings @ axes, np.maximum(floor - reliabilities, 0))


def covariance_given_readings(problem: Problem) -> Array:
    """Return Var(X given W and the exact terms) for a normal X, over all the noisy variables."""
    sample = problem.covariate_sample
    classical = sample.model.measurement.classical
    error = _classical_error(sample)
    result = np.zeros_like(sample.mean_error)
    explained = error @ np.linalg.solve(true_covariance(problem) + error, error)
    result[np.ix_(classical, classical)] = error - explained
    return result


def bearable_error(problem: Problem, error_df: float = np.inf) -> tuple[float, bool]:
    """Return the multiple of the error that would leave X no variance in some direction.

    With it comes whether chance explains a multiple under 1. If X had no variance, the readings'
    covariance would be Wishart about the error's, which is itself estimated on ``error_df`` degrees
    of freedom. The test is of each diagonal entry, and of the least eigenvalue.
    """
    sample = problem.covariate_sample
    error = _classical_error(sample)
    readings = sample.regression.residual_covariance
    size = len(error)
    if not error.any():
        return np.inf, True
    variances, axes = np.linalg.eigh(readings)
    whiten = axes / np.sqrt(np.maximum(variances, 1e-14))
    multiple = float(1 / np.linalg.eigvalsh(whiten.T @ error @ whiten)[-1])
    df = 1 / (1 / sample.degrees_of_freedom + 1 / error_df)
    least_variance = least_variance_ratio(df, size)
    # The root of the least eigenvalue is about 1 − √(k / df), with an SD under 1 / √(2 df).
    margin = size**0.5 - 1 - ndtri(EXCESS_ERROR_P) / 2**0.5
    least_eigenvalue = max(1 - margin / df**0.5, 0) ** 2
    is_each_possible = (np.diag(readings) >= least_variance * np.diag(error)).all()
    return multiple, bool(is_each_possible and multiple > max(least_eigenvalue, _REDUNDANT))


def least_variance_ratio(df: float, n_variables: int) -> float:
    """Return how far below its true value chance could take the least of some sample variances."""
    return float(chdtri(df, 1 - EXCESS_ERROR_P / n_variables) / df)


def residual_covariance(problem: Problem) -> Array:
    """Return Var(X given the exact terms and the error bars), kept positive definite."""
    covariance = true_covariance(problem)
    sample = problem.covariate_sample
    if not sample.model.measurement.bars:
        return covariance
    explained = (
        sample.regression.residual_covariance - sample.regression_with_bars.residual_covariance
    )
    fractions, axes = batched.relative_eigh(covariance - explained, covariance)
    return covariance @ axes * np.maximum(fractions, _MIN_LEFT_BY_BARS) @ axes.T @ covariance


def fit_normal(problem: Problem) -> CovariateModel:
    covariance = residual_covariance(problem)
    slopes = problem.covariate_sample.regression_with_bars.slopes
    constant = VarianceFunction.constant(len(covariance))
    return CovariateModel.of(problem, slopes, NormalMixture.normal(covariance), constant)


def select_variance_regressors(problem: Problem) -> tuple[dict[int, Array], list[Decision]]:
    """Choose calibration's ``variance_regressors``, as the likelihood chooses its own."""
    sample = problem.covariate_sample
    measurement = problem.model.measurement
    classical = measurement.classical
    # Calibration takes an error curve at its mean, and would read its variation as X's.
    if measurement.error_curves or len(classical) > _MAX_MIXTURE_DIMENSION:
        return {}, []
    function, decisions = _variance_function(
        sample, fit_normal(problem), residual_covariance(problem)
    )
    pairs = zip(classical.tolist(), function.slopes, strict=True)
    selected = {j: function.used[slopes != 0] for j, slopes in pairs if slopes.any()}
    question = "Does the calibration's variance depend on exact columns?"
    return selected, [replace(decision, question=question) for decision in decisions]


def fit_calibration(problem: Problem) -> CovariateModel:
    """Fit a normal X, whose variance depends on the model's ``variance_regressors``."""
    return with_variance_function(fit_normal(problem), problem.covariate_sample)


def with_variance_function(normal: CovariateModel, sample: Problem) -> CovariateModel:
    """Fit the scales, and then the covariances that keep each pair's mean product."""
    selected = sample.model.variance_regressors
    if not selected:
        return normal
    (covariance,) = normal.components.covariances
    variances = np.diag(covariance)
    coef = np.zeros(normal.slopes.shape)
    coef[:, 0] = np.log(variances)
    for j, equation in variance_equations(normal, sample).items():
        coef[j, [0, *selected[j]]] = equation.solve(variances[j])
    function = VarianceFunction.of(coef, variances)
    scaled = covariance / mean_scale_products(function, sample)
    np.fill_diagonal(scaled, variances)
    fractions, axes = batched.relative_eigh(scaled, covariance)
    if fractions[0] < VARIANCE_FLOOR:
        scaled = covariance @ axes * np.maximum(fractions, VARIANCE_FLOOR) @ axes.T @ covariance
    return replace(normal, components=NormalMixture.normal(scaled), variance_function=function)


def variance_equations(normal: CovariateModel, sample: Problem) -> dict[int, VarianceEquation]:
    """Return the equation of each variable whose variance is not constant."""
    groups = sample.groups
    residuals = np.hstack([normal.residuals(group) for group in groups])
    residuals /= np.sqrt(sample.regression.residual_share)
    return {
        j: VarianceEquation(
            residuals[j],
            np.hstack([_row_errors(group)[:, j, j] for group in groups]),
            sample.weights,
            np.hstack([variance_design(group.regressors, selected) for group in groups]),
        )
        for j, selected in sample.model.variance_regressors.items()
    }


def mean_scale_products(function: VarianceFunction, sample: Problem) -> Array:
    """Return the mean of s sᵀ over the rows, where s holds the variables' scales."""
    scales = np.hstack([function.scales(group.regressors) for group in sample.groups])
    return batched.gram(scales, sample.weights)


def fit_mixture(
    problem: Problem, n_components: int | None = None, for_likelihood: bool = False
) -> CovariateModel:
    """Fit ``n_components`` components, or as many as the readings support.

    Unless the fit is to start the likelihood, none is much narrower than the error. The readings
    cannot resolve such detail, predictions do not need it, and a plot would show false peaks.
    """
    normal = fit_normal(problem)
    problem = problem.covariate_sample
    measurement = problem.model.measurement
    classical = measurement.classical
    if not len(classical) or (n_components is None and len(classical) > _MAX_MIXTURE_DIMENSION):
        return normal
    covariance = residual_covariance(problem)
    variance_function, decisions = _variance_function(
        problem if for_likelihood else problem.pilot, normal, covariance
    )
    residuals, error = _scaled_residuals(problem, normal, variance_function)

    floor = VARIANCE_FLOOR
    n_parameters = (len(classical) + 1) * (len(classical) + 2) / 2
    required_gain = MIXTURE_GAIN * problem.design_effect * n_parameters
    if not measurement.is_normal:
        residuals, error = _as_nearly_exact(problem, residuals, error, covariance)
        required_gain *= NON_NORMAL_GAIN_FACTOR
    elif not for_likelihood:
        error_ratio = eigvalsh(problem.mean_error[np.ix_(classical, classical)], covariance)[0]
        floor = float(np.clip(0.4 * error_ratio, VARIANCE_FLOOR, 0.15))
    if n_components is None:
        required_gains = [required_gain] * (MAX_COMPONENTS - 1)
    else:
        required_gains = [-np.inf] * (n_components - 1)
    mixture, gains = deconvolve(
        residuals, error, problem.weights, covariance, required_gains, floor
    )
    if n_components is None:
        decisions.append(
            Decision(
                TRUE_VALUES,
                "Do they need a mixture of normals?",
                f"Yes, of {mixture.n_components}" if mixture.n_components > 1 else "No",
                "log-likelihood gain of a second component",
                *gains[0],
                override=f"pass n_components={2 if mixture.n_components == 1 else 1}"
                if for_likelihood
                else "",
            )
        )

    slopes = problem.regression_with_bars.slopes
    fitted = CovariateModel.of(problem, slopes, mixture, variance_function)
    if not measurement.is_normal:
        sample = problem.pilot.merged()
        # The censored readings have been completed.
        sample = replace(sample[:: 1 + len(sample) // _EM_ROWS], limits=None)
        root = np.linalg.cholesky(covariance)
        for _ in range(_EM_STEPS):
            whitened = _em_step(problem, fitted, sample).transformed(np.linalg.inv(root))
            mixture = whitened.floored(floor).transformed(root)
            fitted = CovariateModel.of(problem, slopes, mixture, variance_function)
    return replace(fitted, decisions=tuple(decisions))


def _variance_function(
    problem: Problem, normal: CovariateModel, covariance: Array
) -> tuple[VarianceFunction, list[Decision]]:
    groups = problem.groups
    classical = problem.model.measurement.classical
    if len(groups[0].regressors) == 1:
        return VarianceFunction.constant(len(classical)), []
    function, evidence = fit_variance_function(
        np.hstack([normal.residuals(group)[classical] for group in groups]),
        np.hstack([_row_errors(group)[:, classical, classical].T for group in groups]),
        np.hstack([group.regressors for group in groups]),
        problem.weights,
        np.diag(covariance),
        problem.design_effect,
    )
    names = [problem.model.regressor_names[j] for j in function.used]
    answer = f"Yes, on {listing(names)}" if names else "No"
    question = "Does their variance depend on exact columns?"
    return function, [Decision(TRUE_VALUES, question, answer, "squared z-score", *evidence)]


def _row_errors(block: Block) -> Array:
    return np.broadcast_to(block.error, (len(block), *block.error.shape[1:]))


def _scaled_residuals(
    problem: Problem, normal: CovariateModel, variance_function: VarianceFunction
) -> tuple[Array, Array]:
    """Return the residuals (k, rows) and their error covariances, in units of each row's scales."""
    groups = problem.groups
    classical = problem.model.measurement.classical
    residuals = np.hstack([normal.residuals(group)[classical] for group in groups])
    error = groups[0].error if problem.shares_error else np.vstack([_row_errors(g) for g in groups])
    error = error[:, classical[:, None], classical]
    if not len(variance_function.used):
        return residuals, error
    scales = np.hstack([variance_function.scales(group.regressors) for group in groups])
    return residuals / scales, error / batched.outer(scales)


def _as_nearly_exact(
    problem: Problem, residuals: Array, error: Array, covariance: Array
) -> tuple[Array, Array]:
    """Shrink the readings whose error is not normal in x to about X's variance.

    Deconvolution cannot handle such error, so EM starts from the shape of the readings themselves.
    """
    measurement = problem.model.measurement
    not_normal = [*measurement.error_curves, *measurement.distributions]
    kept = np.where(np.isin(measurement.classical, not_normal), _START_ERROR, 1)
    variances = np.diag(problem.mean_error)[measurement.classical]
    shrinkage = (np.diag(covariance) + kept * variances) / (np.diag(covariance) + variances)
    return residuals * np.sqrt(shrinkage)[:, None], error * np.sqrt(np.outer(kept, kept))


def _em_step(problem: Problem, covariate_model: CovariateModel, block: Block) -> NormalMixture:
    """Take one step of EM for errors that are not normal in x, with an E-step by quadrature."""
    model = problem.model
    classical = model.measurement.classical
    n_curved = model.basis.n_curved
    nodes = FixedRule(least_order(model)).fixed(n_curved)
    scales = covariate_model.variance_function.scales(block.regressors)[classical]
    centres = covariate_model.slopes @ block.regressors
    # For each component of the error, and then of X: the log density, E[D] and E[DDᵀ].
    logs, firsts, seconds = [], [], []
    for proposal in proposals(model, block):
        for x in proposal.posteriors(covariate_model):
            loadings = batched.cholesky(x.covariance)[:, :, :n_curved].transpose(1, 2, 0)
            ratios = proposal.importance_ratios(nodes, x.mean, loadings)
            moments = WeightedMoments.of(ratios, nodes, loadings)
            mean = (x.mean - centres + moments.shift / moments.total)[classical] / scales
            variance = sum((a[:, None] * b for a, b in moments.covariance_change()), x.covariance.T)
            variance = variance[classical[:, None], classical] / (scales[:, None] * scales)
            logs.append(x.log_density + np.log(moments.total))
            firsts.append(mean)
            seconds.append(variance + mean[:, None] * mean)
    shape = (-1, covariate_model.components.n_components, len(block))
    responsibilities = (softmax(logs, axis=0) * block.weights + 1e-200).reshape(shape)
    totals = responsibilities.sum(axis=(0, 2))
    responsibilities /= totals[:, None]

    def average(moments: list[Array]) -> Array:
        by_component = np.reshape(moments, (*shape[:2], *moments[0].shape))
        return np.einsum("ec...n,ecn->c...", by_component, responsibilities)

    means = average(firsts)
    covariances = average(seconds) - means[:, :, None] * means[:, None]
    return NormalMixture(totals / totals.sum(), means, covariances)
