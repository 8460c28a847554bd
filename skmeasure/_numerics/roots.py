"""Solve many monotone scalar equations at once."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import elementwise

from .batched import Array


def bounded_roots(function: Callable[[Array, Array], Array], size: int, upper: float) -> Array:
    """Return the roots of ``size`` increasing functions, clipped to lie from 0 to ``upper``.

    ``function(x, indices)`` evaluates the functions with those indices, one at each x.
    """
    indices = np.arange(size)
    is_positive = function(np.zeros(size), indices) < 0
    is_beyond = function(np.full(size, upper), indices) <= 0
    roots = np.where(is_positive & is_beyond, upper, 0.0)
    bracketed = np.flatnonzero(is_positive & ~is_beyond)
    if len(bracketed):
        search = elementwise.find_root(
            function, (0.0, upper), args=(bracketed,), tolerances={"xatol": 1e-13}
        )
        roots[bracketed] = search.x
    return roots
