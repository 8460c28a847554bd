"""Interpolate a smooth function of some coefficients, where those lie on one line."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.polynomial import chebyshev

from .batched import Array

#: The relative size of the last Chebyshev coefficients at which a function is resolved. The error
#: is about that of the first one that is left out, which is several times smaller.
_TOLERANCE = 3e-5
#: The least number of anchors, and those added for each unit that η moves from the line's middle.
_ANCHORS = 5
_ANCHORS_PER_UNIT = 3


@dataclass(frozen=True)
class ChebyshevLine:
    #: The coefficients at which to evaluate the function, along the first axis.
    anchors: Array
    #: Shape (degrees, anchors): it takes values at the anchors to Chebyshev coefficients.
    to_series: Array
    #: Shape (distinct points, anchors): it takes them to the values at the points.
    to_points: Array
    #: Each point's position among the distinct ones, so that equal points get equal values.
    positions: Array

    @classmethod
    def through(cls, points: Array) -> Self | None:
        """Take standardised coefficients of shape (points, linear predictors, terms).

        Return None if they are not on a line, or if it would need about as many anchors.
        """
        offsets = (points - points[0]).reshape(len(points), -1)
        direction = offsets[np.argmax(np.abs(offsets).sum(axis=1))]
        if not (len(points) > _ANCHORS and direction.any()):
            return None
        along = np.sum(offsets * direction, axis=1) / (direction @ direction)
        if not np.allclose(offsets, np.outer(along, direction), 0, 1e-10 * np.abs(direction).max()):
            return None
        middle = (along.max() + along.min()) / 2
        half = np.ptp(along) / 2
        direction = direction.reshape(points.shape[1:])
        reach = half * np.abs(direction).sum(axis=1).max()
        count = _ANCHORS + int(np.ceil(_ANCHORS_PER_UNIT * reach))
        if count > 0.8 * len(points):
            return None
        nodes = chebyshev.chebpts1(count)
        to_series = np.linalg.inv(chebyshev.chebvander(nodes, count - 1))
        distinct, positions = np.unique((along - middle) / half, return_inverse=True)
        anchors = points[0] + np.multiply.outer(middle + half * nodes, direction)
        to_points = chebyshev.chebvander(distinct, count - 1) @ to_series
        return cls(anchors, to_series, to_points, positions)

    def resolves(self, values: Array) -> bool:
        """Tell whether functions with these values, of shape (functions, anchors), are resolved."""
        last = np.abs(values @ self.to_series[-1])
        # A symmetric function lacks every other coefficient.
        last = np.maximum(last, np.abs(values @ self.to_series[-2]) / 10)
        return bool((last <= _TOLERANCE * np.abs(values).min(axis=1)).all())

    def interpolated(self, values: Array) -> Array:
        """Go from the shape (functions, anchors, ...) to (functions, points, ...)."""
        n_functions, n_anchors, *rest = values.shape
        at_points = self.to_points @ values.reshape(n_functions, n_anchors, -1)
        return at_points[:, self.positions].reshape(n_functions, len(self.positions), *rest)
