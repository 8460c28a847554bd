"""Exact draws of a standard normal ξ given an outcome whose probability is F(u(ξ)).

Plain rejection takes 1 / P(outcome) tries. Here log F, which is concave, is bounded by a
tangent. As u is quadratic, the envelope is a shifted normal that sits on the target however
improbable the outcome is.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..._model.binomial import Symmetric
from ..._numerics.batched import Array, columns, dot

_BORROWED_TRIES, _DOUBLINGS = 2, 11
#: A margin at which the tangent is flat, which is plain rejection.
_CERTAIN = 40.0


@dataclass(frozen=True)
class Envelope:
    """One a column, for the margin u = level + Σⱼ (slopeⱼ ξⱼ + ½ bendⱼ ξⱼ²)."""

    link: Symmetric
    level: Array
    slope: Array
    curvature: Array
    #: The margin at which the tangent touches, and its slope.
    touch: Array
    tangent: Array

    @classmethod
    def of(cls, link: Symmetric, level: Array, slope: Array, curvature: Array) -> "Envelope":
        """One Newton step towards the tightest tangent."""
        centre, variance = level + 0.5 * curvature.sum(axis=0), dot(slope, slope)
        tangent = link.log_cdf_slope(centre)
        touch = centre + tangent * variance / (1 + link.curvature(1.0, centre, tangent) * variance)
        touch[tangent * curvature.max(axis=0) > 0.7] = _CERTAIN
        return cls(link, level, slope, curvature, touch, link.log_cdf_slope(touch))

    def __getitem__(self, lanes: Array) -> "Envelope":
        margin = self.level[lanes], columns(self.slope, lanes), columns(self.curvature, lanes)
        return Envelope(self.link, *margin, self.touch[lanes], self.tangent[lanes])

    def propose(self, normals: Array) -> Array:
        variance = 1 / (1 - self.tangent * self.curvature)
        return np.sqrt(variance) * normals + variance * self.tangent * self.slope

    def acceptance(self, draws: Array) -> Array:
        margin = self.level + dot(self.slope + 0.5 * self.curvature * draws, draws)
        logs = self.link.log_cdf(margin) - self.tangent * (margin - self.touch)
        return np.exp(logs - self._log_at_touch)

    @cached_property
    def _log_at_touch(self) -> Array:
        return self.link.log_cdf(self.touch)

    def draw(self, normals: Array, uniforms: Array) -> Array:
        """An exact draw, whose first try uses these numbers.

        The next tries borrow a neighbouring column's, so that nearby margins give nearby draws.
        """
        draws = self.propose(normals)
        left = np.flatnonzero(uniforms > self.acceptance(draws))
        for shift in range(1, min(_BORROWED_TRIES + 1, len(uniforms))):
            rest = self[left]
            draws[:, left] = rest.propose(normals[:, left - shift])
            left = left[uniforms[left - shift] > rest.acceptance(draws[:, left])]
        if len(left):
            draws[:, left] = self[left]._persist(np.random.default_rng(int(uniforms[0] * 2**52)))
        return draws

    def _persist(self, generator: np.random.Generator) -> Array:
        """Ever more tries at once, up to a limit."""
        draws, left, envelope = np.empty(self.slope.shape), np.arange(len(self.level)), self
        for attempt in range(_DOUBLINGS):
            if attempt == 2:
                touch = _best_touch(self.link, self.level, self.slope, self.curvature)
                envelope = replace(self, touch=touch, tangent=self.link.log_cdf_slope(touch))
            lanes = np.repeat(left, max(2, min(8 * 2**attempt, 2**20 // len(left))))
            tries = envelope[lanes]
            more = tries.propose(generator.standard_normal(tries.slope.shape))
            good = generator.random(len(lanes)) < tries.acceptance(more)
            draws[:, lanes[good]] = more[:, good]
            if not len(left := np.setdiff1d(left, lanes[good])):
                return draws
        raise FloatingPointError("The outcome is a step function of X at these coefficients.")


def _best_touch(link: Symmetric, level: Array, slope: Array, curvature: Array) -> Array:
    """The tightest tangent touches at the envelope's own mean margin. Found by bisection."""
    low = level + 0.5 * curvature.sum(axis=0)
    high = np.maximum(low, 0) + _CERTAIN
    for _ in range(25):
        touch = (low + high) / 2
        tangent = link.log_cdf_slope(touch)
        precision = 1 - tangent * curvature
        variance = 1 / np.maximum(precision, 1e-9)
        shift = tangent * slope * variance
        mean = level + (slope * shift + 0.5 * curvature * (shift**2 + variance)).sum(axis=0)
        too_low = (mean > touch) | (precision.min(axis=0) < 1e-9)
        low, high = np.where(too_low, touch, low), np.where(too_low, high, touch)
    return high
