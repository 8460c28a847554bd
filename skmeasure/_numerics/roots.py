"""Solve many monotone scalar equations at once."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import elementwise

from .batched import Array


def bounded_roots(function: Callable[[Array, Array], Array], upper: Array, tol: float) -> Array:
    """Return the roots of increasing functions, each clipped to lie from 0 to its ``upper`` bound.

    ``function(x, indices)`` evaluates the functions with those indices, one at each x.
    """
    indices = np.arange(len(upper))
    is_above_zero = function(np.zeros(len(upper)), indices) < 0
    is_above_upper = function(upper, indices) <= 0
    roots = np.where(is_above_zero & is_above_upper, upper, 0.0)
    bracketed = np.flatnonzero(is_above_zero & ~is_above_upper)
    if len(bracketed):
        search = elementwise.find_root(
            function, (0.0, upper[bracketed]), args=(bracketed,), tolerances={"xatol": tol}
        )
        roots[bracketed] = search.x
    return roots
