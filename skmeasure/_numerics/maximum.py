"""Maximum likelihood for a few parameters, by BFGS, with finite differences for any scores."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .ascent import MIN_INFORMATION, ascend, positive_inverse, stabilized_information
from .batched import Array, effective_size

_SCORE_STEP = 1e-7
#: The information is a difference of differences, so it needs a wider step.
_INFORMATION_STEP = 1e-4
#: The search stops about 0.03 standard errors from the maximum, and takes one more step.
_TOL = 1e-5
_MAX_ITER = 150


@dataclass(frozen=True)
class MaximumLikelihood:
    #: It maps parameters, whose scales are near 1, to each row's log-likelihood.
    log_densities: Callable[[Array], Array]
    #: The rows' weights, which sum to one.
    weights: Array
    point: Array
    effective_size: float
    #: It gives the scores of the last parameters, which then need no differences.
    last_scores: Callable[[Array], Array] | None = None

    @classmethod
    def of(
        cls,
        log_densities: Callable[[Array], Array],
        weights: Array,
        start: Array,
        size: float = 0,
        last_scores: Callable[[Array], Array] | None = None,
    ) -> "MaximumLikelihood":
        """Maximise from ``start``. By default the size is Kish's effective number of rows."""
        if not size:
            size = effective_size(weights)
        initial = cls(log_densities, weights / weights.sum(), start, size, last_scores)
        with np.errstate(all="ignore"):
            inverse = positive_inverse(initial._outer_product(initial.scores(start)), 0.1 / size)
            point = ascend(initial._evaluate, start, inverse, size, _TOL, _MAX_ITER)[0]
            # A search that ends at NaN loses to its start.
            final = replace(initial, point=point)
            return max(initial, final, key=lambda fit: np.fmax(fit.log_likelihood, -np.inf))

    @cached_property
    def log_likelihood(self) -> float:
        return self.effective_size * float(self.weights @ self.log_densities(self.point))

    def scores(self, point: Array, at_point: Array | None = None) -> Array:
        """Return shape (parameters, rows). ``at_point`` are the log densities, if already known."""
        if at_point is None:
            at_point = self.log_densities(point)
        last = self.last_scores(point) if self.last_scores else np.zeros((0, len(at_point)))
        steps = _SCORE_STEP * np.eye(len(point) - len(last), len(point))
        first = [(self.log_densities(point + step) - at_point) / _SCORE_STEP for step in steps]
        return np.vstack([*first, last])

    def _evaluate(self, point: Array) -> tuple[float, Array]:
        logs = self.log_densities(point)
        return float(self.weights @ logs), self.scores(point, logs) @ self.weights

    def _outer_product(self, scores: Array) -> Array:
        return (scores * self.weights) @ scores.T

    def inverse_information(self) -> Array:
        """Invert one row's observed information, after ``stabilized_information``."""
        scores = self.scores(self.point)
        steps = _INFORMATION_STEP * np.eye(len(self.point))
        moved = np.array([self._evaluate(self.point + step)[1] for step in steps])
        observed = (scores @ self.weights - moved) / _INFORMATION_STEP
        information = stabilized_information(
            (observed + observed.T) / 2, self._outer_product(scores)
        )
        return positive_inverse(information, MIN_INFORMATION)
