"""Draw a standard normal ξ exactly, given an outcome whose probability is F(u(ξ)).

F is the link's distribution function, and the margin u is η with the outcome's sign. Plain
rejection takes 1 / P(outcome) tries. Here log F, which is concave, is bounded by a tangent. As u is
quadratic, the envelope is then a normal density that sits on the target, however improbable the
outcome is.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..._model.binomial import Symmetric
from ..._numerics.batched import Array, columns, dot

#: After a rejection, a chain tries the random numbers of this many neighbours.
_BORROWED_TRIES = 2
#: The number of fresh tries then doubles this many times, before the sampler gives up.
_DOUBLINGS = 11
#: At this margin F is 1 and the tangent is flat, which gives plain rejection.
_CERTAIN = 40.0


@dataclass(frozen=True)
class Envelope:
    """Each chain's envelope, for the margin u = level + Σⱼ (slopeⱼ ξⱼ + ½ curvatureⱼ ξⱼ²)."""

    link: Symmetric
    #: Shapes (chains,), (variables, chains) and (variables, chains or 1).
    level: Array
    slope: Array
    curvature: Array
    #: The margin at which the tangent touches log F, and the tangent's slope.
    touch: Array
    tangent: Array

    @classmethod
    def of(cls, link: Symmetric, level: Array, slope: Array, curvature: Array) -> "Envelope":
        """Take one Newton step from the mean margin towards the tightest tangent."""
        centre = level + 0.5 * curvature.sum(axis=0)
        variance = dot(slope, slope)
        tangent = link.log_cdf_slope(centre)
        touch = centre + tangent * variance / (1 + link.curvature(1.0, centre, tangent) * variance)
        # Such an envelope would have a huge variance, or none.
        touch[tangent * curvature.max(axis=0) > 0.7] = _CERTAIN
        return cls(link, level, slope, curvature, touch, link.log_cdf_slope(touch))

    def __getitem__(self, chains: Array) -> "Envelope":
        margin = self.level[chains], columns(self.slope, chains), columns(self.curvature, chains)
        return Envelope(self.link, *margin, self.touch[chains], self.tangent[chains])

    def propose(self, normals: Array) -> Array:
        variance = 1 / (1 - self.tangent * self.curvature)
        return np.sqrt(variance) * normals + variance * self.tangent * self.slope

    def acceptance(self, draws: Array) -> Array:
        margin = self.level + dot(self.slope + 0.5 * self.curvature * draws, draws)
        log_ratio = self.link.log_cdf(margin) - self.tangent * (margin - self.touch)
        return np.exp(log_ratio - self._log_at_touch)

    @cached_property
    def _log_at_touch(self) -> Array:
        return self.link.log_cdf(self.touch)

    def draw(self, normals: Array, uniforms: Array) -> Array:
        """Return an exact draw, whose first try uses these numbers.

        The next tries borrow a neighbouring chain's, so that nearby margins give nearby draws.
        """
        draws = self.propose(normals)
        rejected = np.flatnonzero(uniforms > self.acceptance(draws))
        for shift in range(1, min(_BORROWED_TRIES + 1, len(uniforms))):
            envelope = self[rejected]
            draws[:, rejected] = envelope.propose(normals[:, rejected - shift])
            rejected = rejected[
                uniforms[rejected - shift] > envelope.acceptance(draws[:, rejected])
            ]
        if len(rejected):
            generator = np.random.default_rng(int(uniforms[0] * 2**52))
            draws[:, rejected] = self[rejected]._draw_afresh(generator)
        return draws

    def _draw_afresh(self, generator: np.random.Generator) -> Array:
        """Make ever more tries at once, and from the third round use the tightest tangent."""
        draws = np.empty(self.slope.shape)
        rejected = np.arange(len(self.level))
        envelope = self
        for attempt in range(_DOUBLINGS):
            if attempt == 2:
                touch = _best_touch(self.link, self.level, self.slope, self.curvature)
                envelope = replace(self, touch=touch, tangent=self.link.log_cdf_slope(touch))
            chains = np.repeat(rejected, max(2, min(8 * 2**attempt, 2**20 // len(rejected))))
            tries = envelope[chains]
            proposals = tries.propose(generator.standard_normal(tries.slope.shape))
            accepted = generator.random(len(chains)) < tries.acceptance(proposals)
            draws[:, chains[accepted]] = proposals[:, accepted]
            rejected = np.setdiff1d(rejected, chains[accepted])
            if not len(rejected):
                return draws
        raise FloatingPointError("The outcome is a step function of X at these coefficients.")


def _best_touch(link: Symmetric, level: Array, slope: Array, curvature: Array) -> Array:
    """Bisect for the tightest tangent, which touches at the mean margin under its envelope."""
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
        low = np.where(too_low, touch, low)
        high = np.where(too_low, high, touch)
    return high
