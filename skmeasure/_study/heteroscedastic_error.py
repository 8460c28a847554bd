"""Judge whether an error variance that depends on the true value would bias a method."""

import numpy as np

from .._error_model.bias_sensitivity import last_slope
from .._model.problem import Problem
from .._numerics.batched import Array
from .._thresholds import BIAS_PER_ZERO_COUNT, MATERIAL_BIAS

#: Suppose that error bars are a fraction c of the reading, and are taken as known SDs. A slope's
#: relative bias is then about this many times c² Var(U) / Var(X), as simulated at c = 0.15 and 0.3.
_BIAS_IF_LINEAR = 5
_BIAS_IF_QUADRATIC = 25


def exact_regressors(problem: Problem) -> Array:
    """Return the covariate model's regressors, as (regressors, rows), without the error bars."""
    regressors = np.hstack([group.regressors for group in problem.groups])
    return np.delete(regressors, problem.model.measurement.bars, axis=0)


def materially_heteroscedastic(problem: Problem) -> list[int]:
    """List the noisy variables for which that bias is material."""
    curves = problem.model.measurement.error_curves
    # A curve from a sub-study was fitted only because it was material.
    return [j for j in curves if not curves[j].from_bars or _bars_are_material(problem, j)]


def small_counts(problem: Problem) -> dict[int, float]:
    """Find the counts that are too small for a normal error curve, each with its share of zeros.

    Such a curve takes a count of zero as nearly exact, though its true value may well be 2.
    """
    return {
        j: curve.zero_share
        for j, curve in problem.model.measurement.error_curves.items()
        if curve.zero_share
        and BIAS_PER_ZERO_COUNT * curve.zero_share * _effect_z(problem, j) > MATERIAL_BIAS
    }


def _effect_z(problem: Problem, j: int) -> float:
    """Return a reading's naive z-score, which turns a relative bias into standard errors."""
    block = problem.merged()
    z = 0.0
    for power in (1, 2) if problem.model.basis.pairs else (1,):
        design = np.vstack([exact_regressors(problem), block.readings[j] ** power])
        z = max(z, last_slope(design, np.asarray(block.y), block.weights).z)
    return z


def _bars_are_material(problem: Problem, j: int) -> bool:
    model = problem.model
    # Least squares on linear terms needs only an unbiased estimate of each row's error variance.
    is_linear = model.family.is_least_squares and len(model.basis) == 1 + model.basis.n_noisy
    if is_linear and model.measurement.error_curves[j].has_unbiased_bars:
        return False
    is_quadratic = bool(model.basis.pairs)
    z = _effect_z(problem, j)
    # The readings are standardised, so Var(X) is 1 − Var(U).
    error_variance = problem.covariate_sample.mean_error[j, j]
    factor = _BIAS_IF_QUADRATIC if is_quadratic else _BIAS_IF_LINEAR
    fraction = problem.model.measurement.error_curves[j].slope
    return bool(factor * fraction**2 * error_variance * z > MATERIAL_BIAS * (1 - error_variance))
