"""A numeric column of the user's table, as one variable of a fitted model."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._estimators.base import MeasurementErrorEstimator
from .._input.predictor import Predictor
from .._numerics.batched import Array
from .._study.terms import Terms


@dataclass(frozen=True)
class Variable:
    """Its values are in the user's units, which a pipeline's scalers may have changed.

    The estimator saw ``intercept + slope × value``.
    """

    name: str
    #: Its position in the estimator's ``variable_names_``.
    position: int
    intercept: float
    slope: float
    estimator: MeasurementErrorEstimator
    terms: Terms
    #: The estimator's predictor that it belongs to.
    predictor: Predictor

    def to_model(self, values: Any) -> Array:
        return self.intercept + self.slope * np.asarray(values, dtype=float)

    def to_user(self, values: Any) -> Array:
        return (np.asarray(values) - self.intercept) / self.slope

    @property
    def mean(self) -> float:
        return float(self.to_user(self.estimator.variable_means_[self.position]))

    @property
    def range(self) -> Array:
        """The least and the greatest value in the training rows."""
        return np.sort(self.to_user(self.estimator.variable_ranges_[:, self.position]))

    @property
    def sd(self) -> float:
        """The SD of the readings in the training rows."""
        return float(self.terms.scale[self.position] / abs(self.slope))

    @property
    def true_sd(self) -> float:
        """The SD of the true values, which a Berkson error makes larger than the readings'."""
        if self.predictor.recording.is_multiplicative:
            return self._true_sd_under_multiplicative_error
        reliability = self.estimator.reliability_.get(self.predictor.name, 1.0)
        variance_ratio = 1 / reliability if self.predictor.error.berkson else reliability
        return self.sd * float(np.sqrt(max(variance_ratio, 0)))

    @property
    def _true_sd_under_multiplicative_error(self) -> float:
        """A lognormal error with variance σ² multiplies the p-th moment by exp(p² σ² / 2)."""
        variance = self.estimator.error_variance_[self.predictor.name]
        factor = np.exp(variance if self.predictor.error.berkson else -variance)
        square = (self.sd**2 + self.mean**2) * factor**2
        return float(np.sqrt(max(square - self.mean**2 * factor, 0)))

    @property
    def is_binary(self) -> bool:
        """Only a variable with two values has the largest variance that its range allows."""
        low, high = self.range - self.mean
        return bool(np.isclose(self.sd**2, -low * high, atol=0))

    @property
    def has_square(self) -> bool:
        return (self.position, self.position) in self.terms.products

    @property
    def is_curved(self) -> bool:
        return self.curve is not None or self.has_square

    @property
    def has_interaction(self) -> bool:
        by_term = ({self.terms.parents[f] for f in term} for term in self.terms.products)
        return any(self.position in variables and len(variables) > 1 for variables in by_term)

    @property
    def curve(self) -> Any:
        """Its fitted spline, steps or function, or None."""
        return self.terms.curves.get(self.position)

    def grid(self, count: int) -> Array:
        """Return values across its range, and on both sides of each jump, to draw that upright."""
        low, high = self.range
        values = np.linspace(low, high, count)
        jumps = self.curve.jumps if self.curve else ()
        sides = [(jump - 1e-6 * (high - low), jump) for jump in jumps if low < jump < high]
        return np.sort(np.append(values, sides))
