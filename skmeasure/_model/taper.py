"""The weight q(w) with which a censored variable's readings enter an estimating equation.

A reading beyond a limit says nothing of the coefficients unless the distribution of X is modelled
there. So a consistent score gives it no weight, and allows for that in the other rows. q rises
smoothly from 0 at a limit to 1 further in, so the scores have derivatives in all their parameters.
With several censored variables it is a product. In the shapes, k counts the noisy variables.
"""

from dataclasses import dataclass, replace

import numpy as np

from .._numerics.batched import Array

#: The direction from the lower and from the upper limit into the readings' range.
_INWARDS = np.array([1.0, -1.0])[:, None, None]


@dataclass(frozen=True)
class Taper:
    #: Shape (2, k, rows or 1): where q starts to rise, from below and from above.
    limits: Array
    #: Shape (2, k, 1): the distance over which it reaches 1.
    widths: Array

    def allowing(self, *shifts: Array) -> "Taper":
        """Narrow it, so that q(w + shift) is zero for a censored w at each of these shifts."""
        stacked = np.array(np.broadcast_arrays(*shifts))
        return replace(self, limits=self.limits + np.array([stacked.max(0), stacked.min(0)]))

    def _progress(self, readings: Array) -> Array:
        return np.clip(_INWARDS * (readings - self.limits) / self.widths, 0, 1)

    def __call__(self, readings: Array) -> Array:
        """Return q, with shape (rows,), at readings of shape (k, rows)."""
        return _ramp(self._progress(readings)).prod(axis=(0, 1))

    def derivatives(self, readings: Array) -> tuple[Array, Array]:
        """Return q's gradient (k, rows) and its Hessian (rows, k, k)."""
        progress = self._progress(readings)
        ramps = _ramp(progress)
        # These are the first two derivatives of each ramp, over its value.
        divisor = np.where(ramps > 0, ramps, np.inf) * self.widths
        first = _INWARDS * (1 - np.cos(2 * np.pi * progress)) / divisor
        second = 2 * np.pi * np.sin(2 * np.pi * progress) / (divisor * self.widths)
        value = ramps.prod(axis=(0, 1))
        slopes = first.sum(axis=0)
        hessian = slopes.T[:, :, None] * slopes.T[:, None]
        hessian += (second - first**2).sum(axis=0).T[:, :, None] * np.eye(len(slopes))
        return value * slopes, value[:, None, None] * hessian


def _ramp(progress: Array) -> Array:
    """Rise from 0 to 1, with two derivatives that vanish at both ends."""
    result = progress.copy()
    rising = (progress > 0) & (progress < 1)
    result[rising] -= np.sin(2 * np.pi * progress[rising]) / (2 * np.pi)
    return result
