"""Maximum likelihood for a few parameters, from each row's log-likelihood alone."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from .ascent import FLAT, ascend, positive_inverse, stabilized_information
from .batched import Array

_DIFFERENCE_STEP, _WIDE_NUDGE, _TOL, _MAX_ITER = 1e-7, 1e-4, 1e-5, 150


@dataclass(frozen=True)
class MaximumLikelihood:
    #: From parameters with scales near 1, to each row's log-likelihood.
    logs: Callable[[Array], Array]
    #: They sum to one.
    weights: Array
    point: Array
    #: How many rows they stand for.
    size: float

    @classmethod
    def of(
        cls, logs: Callable[[Array], Array], weights: Array, start: Array, size: float = 0
    ) -> "MaximumLikelihood":
        """By default the size is Kish's effective number of rows."""
        size = size or float(weights.sum() ** 2 / (weights @ weights))
        first = cls(logs, weights / weights.sum(), start, size)
        with np.errstate(all="ignore"):
            inverse = positive_inverse(first._outer(first.scores(start)[1]), 0.1 / first.size)
            point = ascend(first._evaluate, start, inverse, first.size, _TOL, _MAX_ITER)[0]
            return max(first, replace(first, point=point), key=lambda m: np.fmax(m.total, -np.inf))

    @property
    def total(self) -> float:
        """The log-likelihood of that many."""
        return self.size * float(self.weights @ self.logs(self.point))

    def scores(self, point: Array) -> tuple[Array, Array]:
        """Each row's log-likelihood and its gradient."""
        base = self.logs(point)
        moved = np.array(
            [self.logs(point + step) for step in _DIFFERENCE_STEP * np.eye(len(point))]
        )
        return base, (moved - base) / _DIFFERENCE_STEP

    def _evaluate(self, point: Array) -> tuple[float, Array]:
        base, scores = self.scores(point)
        return float(self.weights @ base), scores @ self.weights

    def _outer(self, scores: Array) -> Array:
        return (scores * self.weights) @ scores.T

    def bread(self) -> Array:
        """The inverse information, kept steady where components nearly merge."""
        scores, steps = self.scores(self.point)[1], _WIDE_NUDGE * np.eye(len(self.point))
        moved = np.array([self._evaluate(self.point + step)[1] for step in steps])
        information = (scores @ self.weights - moved) / _WIDE_NUDGE
        information = stabilized_information((information + information.T) / 2, self._outer(scores))
        return positive_inverse(information, FLAT)
