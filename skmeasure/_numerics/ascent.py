"""Maximise a mean log-likelihood by BFGS, a quasi-Newton method. Parameters have scales near 1."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
from scipy import linalg

from .._progress import report
from .batched import Array
from .status import Status

#: It maps a point to the value and the gradient.
Evaluate = Callable[[Array], tuple[float, Array]]

#: A direction with less information than this, for each row, is not identified.
MIN_INFORMATION = 1e-7
#: A search that stalls within this squared distance of the maximum, in SEs, has converged.
_NEAR_MAXIMUM = 1e-2
#: The error that quadrature may leave in a change of the whole log-likelihood.
_VALUE_ERROR = 2.0
_MAX_HALVINGS = 20
#: Beyond this size, a matrix's eigenvalues are worth avoiding.
_LARGE = 20


def positive_inverse(information: Array, least: float) -> Array:
    """Invert it after making every eigenvalue positive, and at least ``least``."""
    if len(information) > _LARGE:
        with suppress(linalg.LinAlgError):
            # This factor exists if no eigenvalue needs to change, and is far quicker to find.
            np.linalg.cholesky(information - least * np.eye(len(information)))
            return np.linalg.inv(information)
    values, axes = np.linalg.eigh(information)
    return axes / np.maximum(np.abs(values), least) @ axes.T


def stabilized_information(information: Array, score_variance: Array) -> Array:
    """Keep the observed information at half the scores' variance or more, in every direction.

    The two agree in large samples. Where a mixture's components nearly merge, the observed
    information can be close to zero by accident, and would blow up the sandwich.
    """
    variance = score_variance + MIN_INFORMATION * np.eye(len(information))
    ratios, axes = linalg.eigh(information, variance)
    return variance @ (axes * np.maximum(np.abs(ratios), 0.5)) @ axes.T @ variance


def ascend(
    evaluate: Evaluate, point: Array, inverse: Array, size: float, tol: float, max_iter: int
) -> tuple[Array, Array, Status, int]:
    """Return the maximum, the updated ``inverse``, the status and the number of steps.

    ``inverse`` approximates the inverse information of one row, and there are ``size`` rows.
    """
    value, gradient = evaluate(point)
    for iteration in range(1, max_iter + 1):
        report("Maximising a likelihood", f"step {iteration}")
        step = inverse @ gradient
        # This is the squared distance to the maximum, in standard errors.
        distance = size * gradient @ step
        if distance < 100 * tol:
            return point + step, inverse, Status.CONVERGED, iteration
        step /= max(1.0, np.abs(step).max())
        for _ in range(_MAX_HALVINGS):
            new_value, new_gradient = evaluate(point + step)
            # Near the maximum, quadrature error in the value hides gains that the gradient shows.
            is_flatter = abs(new_gradient @ step) < 0.9 * gradient @ step
            if new_value > value or (is_flatter and size * (value - new_value) < _VALUE_ERROR):
                break
            step /= 2
        else:
            status = Status.CONVERGED if distance < _NEAR_MAXIMUM else Status.IMPRECISE
            return point, inverse, status, iteration
        inverse = _bfgs_update(inverse, step, gradient - new_gradient)
        point = point + step
        value = new_value
        gradient = new_gradient
    return point, inverse, Status.MAX_ITER, max_iter


def _bfgs_update(inverse: Array, step: Array, gradient_fall: Array) -> Array:
    curvature = gradient_fall @ step
    if not curvature > 0:
        return inverse
    moved = inverse @ gradient_fall / curvature
    pair = np.array([step, step * (1 + gradient_fall @ moved) / (2 * curvature) - moved])
    result = pair.T @ pair[::-1].copy()
    result += inverse
    return result
