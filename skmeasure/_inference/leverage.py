"""What few effective units call for: each unit's one-step jackknife, and degrees of freedom.

Both come from the ordinary model's information, of which a unit holds the share L. Leaving the unit
out moves the coefficients by (I − L)⁻¹ times its influence.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._input.sampling import Sampling
from .._model.problem import Problem
from .._numerics import batched
from .._numerics.batched import Array, sums_by
from .._solve.loss import Loss
from .._solve.solution import Start

#: A unit that alone decides a direction has no residual there, and would be divided by zero.
_MOST_LEVERAGE = 0.85
#: Below this total leverage, a stratum is left as it is, and a cluster needs only the first order.
_SLIGHT = 0.02
#: If no unit has this much, no standard error would move by that share.
_NONE = 0.005


@dataclass(frozen=True)
class Leverage:
    sampling: Sampling
    #: Takes white coordinates, in which the information is the identity, to the coefficients.
    colour: Array
    whiten: Array
    #: Shape (white coordinates, rows). A row's L is its column times itself.
    roots: Array
    #: Whether many terms, such as group effects, give most rows a large leverage.
    crowded: bool

    @classmethod
    def of(cls, problem: Problem, fit: Start, sampling: Sampling) -> "Leverage":
        colour = batched.relative_eigh(*[fit.information] * 2)[1]
        roots = np.zeros((colour.shape[1], len(sampling.weights)))
        for block, design, curvature in Loss.of(problem).curvatures(fit.coef):
            roots[:, block.rows] = colour.T @ design * np.sqrt(np.abs(curvature))
        return cls(sampling, colour, colour.T @ fit.information, roots, problem.is_crowded)

    @cached_property
    def _sizes(self) -> Array:
        """Each row's leverage."""
        return batched.dot(self.roots, self.roots)

    @cached_property
    def _most(self) -> float:
        return float(self.sampling.totals(self._sizes).max())

    @cached_property
    def _strata(self) -> list[tuple[Array | slice, Array, Array]]:
        """Those that matter: the rows, a change of coordinates, and the rows' roots in those.

        With a unit left out, the rest of its stratum take its weight. That leaves the information
        A − m L, where A = I + m × the stratum's mean L, and m = n / (n − 1). Here A becomes I.
        """
        strata, sizes, result = self.sampling.strata, self.sampling.stratum_sizes, []
        shares = [1.0] if strata is None else np.bincount(strata, self._sizes)
        for stratum in np.flatnonzero(np.greater(shares, _SLIGHT)):
            rows = slice(None) if strata is None else np.flatnonzero(strata == stratum)
            roots = self.roots if isinstance(rows, slice) else self.roots.take(rows, axis=1)
            count = sizes[stratum]
            spread = np.eye(len(roots)) + roots @ roots.T / (count - 1)
            change = np.linalg.inv(np.linalg.cholesky(spread))
            result.append((rows, change, np.sqrt(count / (count - 1)) * change @ roots))
        return result

    def jackknife(self, deviations: Array) -> Array:
        """From the units' deviations, as ``Sampling.deviations`` gives them."""
        if self._most < _NONE:
            return deviations
        if self.crowded and self.sampling.clusters is None:
            # The jackknife would overstate a variance by 1 / (1 − h). This is HC2, which does not.
            return deviations / np.sqrt(1 - np.minimum(self._sizes, _MOST_LEVERAGE))
        white, clusters = self.whiten @ deviations, self.sampling.clusters
        result = white.copy()
        for rows, change, roots in self._strata:
            if clusters is None:
                own, leverage = change @ white[:, rows], batched.dot(roots, roots)
                own += roots * (batched.dot(roots, own) * _gain(leverage))
                result[:, rows] = change.T @ own
            else:
                units, members = np.unique(clusters[rows], return_inverse=True)
                result[:, units] = change.T @ _by_cluster(change @ white[:, units], roots, members)
        return deviations + self.colour @ (result - white)

    def degrees(self, combinations: Array) -> Array:
        """Satterthwaite's, for each linear combination, from the units' model-based variances."""
        sampling, sizes = self.sampling, self.sampling.stratum_sizes
        parts = combinations @ self.colour @ self.roots
        parts *= parts
        parts *= sampling.weights
        parts = sampling.totals(parts)
        totals = sampling.by_stratum(parts)
        squares = sampling.by_stratum(np.square(parts, out=parts))
        inverse = ((1 - 2 / sizes) * squares + (totals / sizes) ** 2) @ (sizes / (sizes - 1)) ** 2
        result = (totals.sum(axis=1) ** 2 + 1e-290) / (inverse + 1e-300)
        return np.clip(result, 1, max(sampling.design_degrees, 1))


def _gain(leverage: Array) -> Array:
    """(1 / (1 − leverage) − 1) / leverage."""
    held = np.minimum(leverage, _MOST_LEVERAGE)
    return np.where(leverage > held, held / np.maximum(leverage, _MOST_LEVERAGE), 1) / (1 - held)


def _by_cluster(deviations: Array, roots: Array, members: Array) -> Array:
    """(I − L)⁻¹ times each cluster's deviation. ``members`` has each row's cluster."""
    result, large = deviations.copy(), np.bincount(members, batched.dot(roots, roots)) > _SLIGHT
    if not large.all():
        along = batched.dot(roots, deviations[:, members])
        result += sums_by(members, roots * along)
    order, sizes = np.argsort(members, kind="stable"), np.bincount(members)
    ends = sizes.cumsum()
    for unit in np.flatnonzero(large):
        own = roots.take(order[ends[unit] - sizes[unit] : ends[unit]], axis=1)
        if sizes[unit] > len(own):
            leverage, axes = np.linalg.eigh(own @ own.T)
        else:
            axes, singular, _ = np.linalg.svd(own, full_matrices=False)
            leverage = singular**2
        gains = leverage * _gain(leverage)
        result[:, unit] = deviations[:, unit] + axes @ (gains * (deviations[:, unit] @ axes))
    return result
