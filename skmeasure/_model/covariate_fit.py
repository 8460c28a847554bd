"""Fit the law of the true values to the readings."""

import numpy as np
from scipy.linalg import eigvalsh
from scipy.special import softmax

from .._numerics import batched
from .._numerics.batched import Array
from .._numerics.deconvolution import NormalMixture, deconvolve, floored
from .._numerics.normal_integral import WeightedMoments
from .._numerics.quadrature import FixedRule
from .._thresholds import MIXTURE_GAIN
from .block import Block
from .covariate_model import CovariateModel
from .problem import Problem
from .proposal import least_order, proposals
from .variance_function import VarianceFunction, constant_spread, fit_spread

#: No component has less than this fraction of the overall variance, in any direction.
VARIANCE_FLOOR = 0.01
#: What error bars are taken to leave of X's variance, at least.
_LEFT_BY_BARS = 0.005
_MAX_MIXTURE_DIMENSION = 12
_EM_ROWS, _EM_STEPS, _ERROR_KEPT = 3000, 30, 0.05


def true_covariance(problem: Problem) -> Array:
    """Var(X given the exact terms), for the classical variables."""
    classical, problem = problem.model.measurement.classical, problem.covariate_sample
    return problem.regression.residual_covariance - problem.mean_error[np.ix_(classical, classical)]


def residual_covariance(problem: Problem) -> Array:
    """The same given the error bars too, which may leave nothing but sampling error."""
    covariance, problem = true_covariance(problem), problem.covariate_sample
    if not problem.model.measurement.bars:
        return covariance
    explained = (
        problem.regression.residual_covariance - problem.regression_with_bars.residual_covariance
    )
    fractions, axes = batched.relative_eigh(covariance - explained, covariance)
    return covariance @ axes * np.maximum(fractions, _LEFT_BY_BARS) @ axes.T @ covariance


def fit_normal(problem: Problem) -> CovariateModel:
    covariance, slopes = (
        residual_covariance(problem),
        problem.covariate_sample.regression_with_bars.slopes,
    )
    single = NormalMixture(np.ones(1), np.zeros((1, len(covariance))), covariance[None])
    return CovariateModel.of(problem, slopes, single, constant_spread(len(covariance)))


def fit_mixture(problem: Problem, size: int | None = None, sharp: bool = False) -> CovariateModel:
    """``size`` components, or as many as the readings support.

    Unless ``sharp``, none is much narrower than the error: the readings cannot resolve such
    detail, predictions do not need it, and it would show as false peaks in a plot.
    """
    normal, classical, problem = (
        fit_normal(problem),
        problem.model.measurement.classical,
        problem.covariate_sample,
    )
    if not len(classical) or (size is None and len(classical) > _MAX_MIXTURE_DIMENSION):
        return normal
    groups, weights = problem.groups, problem.weights
    residuals = np.hstack([normal.residuals(group)[classical] for group in groups])
    error = groups[0].error if problem.shares_error else np.vstack([_errors(g) for g in groups])
    error, covariance = error[:, classical[:, None], classical], residual_covariance(problem)
    blur = eigvalsh(problem.mean_error[np.ix_(classical, classical)], covariance)[0]

    spread = constant_spread(len(classical))
    if len(groups[0].regressors) > 1:
        # Predictions need no more of the spread than the pilot's rows show.
        spread = _spread(problem if sharp else problem.pilot, normal, covariance)
    if len(spread.used):
        scales = np.hstack([spread.scales(group.regressors) for group in groups])
        residuals, error = residuals / scales, error / batched.outer(scales)

    floor = VARIANCE_FLOOR if sharp else float(np.clip(0.4 * blur, VARIANCE_FLOOR, 0.15))
    price = MIXTURE_GAIN * problem.design_effect
    if not problem.model.measurement.is_normal:
        # These errors are not normal in x, so the start is the shape of the readings themselves.
        kept = np.where(
            np.isin(
                classical,
                [*problem.model.measurement.error_curves, *problem.model.measurement.distributions],
            ),
            _ERROR_KEPT,
            1,
        )
        variances = np.diag(problem.mean_error)[classical]
        shrink = (np.diag(covariance) + kept * variances) / (np.diag(covariance) + variances)
        residuals, error = (
            residuals * np.sqrt(shrink)[:, None],
            error * np.sqrt(np.outer(kept, kept)),
        )
        # With so little error left, they would show more detail than the true errors allow.
        floor, price = VARIANCE_FLOOR, 5 * price
    components = deconvolve(
        residuals, error, weights, covariance, size=size, price=price, floor=floor
    )
    fitted = CovariateModel.of(problem, problem.regression_with_bars.slopes, components, spread)
    if not problem.model.measurement.is_normal:
        sample = problem.pilot.merged()
        sample = sample[:: 1 + len(sample) // _EM_ROWS]
        for _ in range(_EM_STEPS):
            components = _em_step(problem, fitted, sample, floor * covariance)
            fitted = CovariateModel.of(
                problem, problem.regression_with_bars.slopes, components, spread
            )
    return fitted


def _em_step(
    problem: Problem, covariate_model: CovariateModel, block: Block, floor: Array
) -> NormalMixture:
    """For errors that are not normal in x, by quadrature over the curved variables."""
    model, size = problem.model, len(covariate_model.components.means)
    nodes, classical = (
        FixedRule(least_order(model)).fixed(model.basis.n_curved),
        model.measurement.classical,
    )
    scales = covariate_model.variance_function.scales(block.regressors)[classical]
    centres, logs, firsts, seconds = covariate_model.slopes @ block.regressors, [], [], []
    for proposal, x in (
        (p, x) for p in proposals(model, block) for x in p.posteriors(covariate_model)
    ):
        loadings = batched.cholesky(x.covariance)[:, :, : model.basis.n_curved].transpose(1, 2, 0)
        moments = WeightedMoments.of(proposal.mass(nodes, x.mean, loadings), nodes, loadings)
        shift = moments.shift[classical] / moments.total
        variance = sum((a[:, None] * b for a, b in moments.covariance_change()), x.covariance.T)
        variance = variance[classical[:, None], classical]
        logs.append(x.log_density + np.log(moments.total))
        firsts.append(((x.mean - centres)[classical] + shift) / scales)
        seconds.append(variance / (scales[:, None] * scales) + firsts[-1][:, None] * firsts[-1])
    shares = softmax(logs, axis=0) * block.weights + 1e-200
    # The sums run over the rows, and over the error's components.
    totals = shares.reshape(-1, size, len(block)).sum(axis=(0, 2))
    shares /= np.resize(totals, len(shares))[:, None]
    means, covariances = (
        np.einsum("c...n,cn->c...", each, shares).reshape(-1, size, *each[0].shape[:-1]).sum(axis=0)
        for each in (firsts, seconds)
    )
    covariances -= means[:, :, None] * means[:, None]
    root = np.linalg.cholesky(floor)
    white = np.linalg.solve(root, np.linalg.solve(root, covariances).mT)
    return NormalMixture(totals / totals.sum(), means, root @ floored(white, 1) @ root.T)


def _errors(block: Block) -> Array:
    return np.broadcast_to(block.error, (len(block), *block.error.shape[1:]))


def _spread(problem: Problem, normal: CovariateModel, covariance: Array) -> VarianceFunction:
    groups, classical = problem.groups, problem.model.measurement.classical
    return fit_spread(
        np.hstack([normal.residuals(group)[classical] for group in groups]),
        np.hstack([_errors(group)[:, classical, classical].T for group in groups]),
        np.hstack([group.regressors for group in groups]),
        problem.weights,
        np.diag(covariance),
        problem.design_effect,
    )
