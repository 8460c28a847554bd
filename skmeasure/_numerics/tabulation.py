"""Evaluate a costly function of one variable at many points, by interpolating a table of it."""

from collections.abc import Callable

import numpy as np

from .batched import Array

_CELLS = 2048
#: With fewer points than this, the table would save little.
MIN_POINTS = 5 * _CELLS
#: A cell is not interpolated if the error there may be larger than this.
_TOLERANCE = 1e-8
#: The cubic through four equally spaced values errs by up to this times their fourth difference.
_ERROR_PER_DIFFERENCE = 3 / 128
#: It takes the values at −1, 0, 1 and 2 to that cubic's coefficients, from the highest power.
_TO_CUBIC = np.linalg.inv(np.vander(np.arange(-1, 3)))
#: The points are interpolated this many at a time, so that they stay in the cache.
_CHUNK = 8192


def tabulated(function: Callable[[Array], Array], points: Array) -> Array:
    """Return ``function(points)``, to within the tolerance. Rough stretches are not tabulated."""
    low = points.min()
    step = (points.max() - low) / (_CELLS - 1) or 1.0
    values = function(low + step * np.arange(-2, _CELLS + 3))
    cubics = _TO_CUBIC @ np.lib.stride_tricks.sliding_window_view(values[1:-1], 4).T
    errors = _ERROR_PER_DIFFERENCE * np.abs(np.diff(values, 4))
    cubics[:, ~(np.maximum(errors[:-1], errors[1:]) < _TOLERANCE)] = np.nan

    result = np.zeros(len(points))
    for start in range(0, len(points), _CHUNK):
        places = (points[start : start + _CHUNK] - low) / step
        cells = places.astype(np.intp)
        places -= cells
        total = result[start : start + _CHUNK]
        for coefficients in cubics:
            total *= places
            total += coefficients.take(cells)
    rough = np.flatnonzero(np.isnan(result))
    if len(rough):
        result[rough] = function(points[rough])
    return result
