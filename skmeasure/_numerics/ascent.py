"""Climb a mean log-likelihood of about ``size`` rows, whose parameters have scales near 1."""

from collections.abc import Callable

import numpy as np
from scipy import linalg

from .._progress import report
from .batched import Array
from .status import Status

#: The value and the gradient.
Evaluate = Callable[[Array], tuple[float, Array]]

#: A direction with less than this information a row is one the data do not see.
FLAT = 1e-7
#: A search that stalls within a tenth of an SE of the top has reached it.
_NEAR_TOP = 1e-2
#: The error that quadrature may leave in a change of the whole log-likelihood.
_VALUE_ERROR = 2.0


def positive_inverse(information: Array, least: float) -> Array:
    """The inverse, with every direction given positive curvature of at least ``least``."""
    values, axes = np.linalg.eigh(information)
    return axes / np.maximum(np.abs(values), least) @ axes.T


def stabilized_information(information: Array, outer: Array) -> Array:
    """Keep the curvature at half the scores' variance or more, in every direction.

    The two agree in large samples. Where components nearly merge, the curvature can be close to
    zero by chance, and would blow up the sandwich.
    """
    outer = outer + FLAT * np.eye(len(outer))
    ratios, axes = linalg.eigh(information, outer)
    return outer @ (axes * np.maximum(np.abs(ratios), 0.5)) @ axes.T @ outer


def ascend(
    evaluate: Evaluate, point: Array, inverse: Array, size: float, tol: float, max_iter: int
) -> tuple[Array, Array, Status, int]:
    """BFGS with step halving, which also refines the guess at the inverse information."""
    value, gradient = evaluate(point)
    for iteration in range(1, max_iter + 1):
        report("Maximising a likelihood", f"step {iteration}")
        step = inverse @ gradient
        # This is the squared distance to the top, in standard errors.
        distance = size * gradient @ step
        if distance < 100 * tol:
            return point + step, inverse, Status.CONVERGED, iteration
        step /= max(1.0, np.abs(step).max())
        for _ in range(20):
            new_value, new_gradient = evaluate(point + step)
            change = gradient - new_gradient
            # Near the top, the quadrature's error in the value hides gains that the slope shows.
            levelling = abs(new_gradient @ step) < 0.9 * gradient @ step
            if new_value > value or (levelling and size * (value - new_value) < _VALUE_ERROR):
                break
            step /= 2
        else:
            status = Status.CONVERGED if distance < _NEAR_TOP else Status.IMPRECISE
            return point, inverse, status, iteration
        if (curvature := change @ step) > 0:
            moved = inverse @ change / curvature
            half = np.outer(step, step * (1 + change @ moved) / (2 * curvature) - moved)
            inverse = inverse + half + half.T
        point, value, gradient = point + step, new_value, new_gradient
    return point, inverse, Status.MAX_ITER, max_iter
