"""Judge, without a corrected fit, how far a wrong model for one error could bias its slope."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._input.model_spec import ModelSpec
from .._input.readings import Readings
from .._model.copies import at_sources
from .._model.outcome import Outcome
from .._numerics.batched import Array
from .._numerics.regression import residualize
from .measurement import measure
from .parameters import ErrorParameters


@dataclass(frozen=True)
class BiasSensitivity:
    """The figures that set the size of that bias, from a linear regression of y on the readings."""

    #: Var(U) / Var(W | the other variables), which is one minus the attenuation factor.
    unreliability: float
    #: The z-score of the naive effect, and its rough size in logits for each SD of the reading.
    z: float
    slope: float
    #: Whether the variable has a square, a curve or a product with another noisy variable.
    curved: bool

    @classmethod
    def of(
        cls,
        readings: Readings,
        parameters: ErrorParameters,
        j: int,
        outcome: Outcome,
        weights: Array,
    ) -> "BiasSensitivity":
        """Compute the sensitivity of the j-th noisy variable."""
        spec = readings.spec
        measured = measure(readings, parameters, outcome.whole)
        variable = spec.noisy_variables[j]
        if readings.copies:
            outcome = outcome.pooled_by(weights, readings.copies.noisy[j])
            weights = at_sources(weights, readings.copies.noisy[j])
        y = outcome.signal(weights)
        if measured.unmeasured is not None:
            weights = weights * ~measured.unmeasured[j]
        weights = weights / weights.sum()
        values = measured.on_error_scale(spec)
        values = values - (values @ weights)[:, None]
        sds = np.sqrt(values**2 @ weights) + 1e-300
        values /= sds[:, None]
        reading = values[variable]
        design = np.vstack([np.ones(len(weights)), np.delete(values, variable, axis=0), reading])
        slope, z, variance = last_slope(design, y, weights)
        curved = _is_curved(spec, spec.owners[variable])
        if curved:
            z = float(np.hypot(z, last_slope(np.vstack([design, reading**2]), y, weights).z))
        error = weights @ np.broadcast_to(measured.error[:, j, j], len(weights))
        unreliability = min(error / sds[variable] ** 2 / (variance + 1e-300), 1)
        y_variance = weights @ (y - weights @ y) ** 2 + 1e-300
        return cls(float(unreliability), z, abs(slope) * variance**0.5 / y_variance, curved)


def _is_curved(spec: ModelSpec, predictor: int) -> bool:
    formula = spec.formula
    if spec.predictors[predictor].recording.is_multiplicative:
        return True
    if formula.squares is True or predictor in (*(formula.squares or ()), *formula.curves):
        return True
    return any(
        all(spec.predictors[factor.predictor].noisy for factor in pair) or (predictor, 2) in pair
        for pair in formula.interactions
        if predictor in (pair[0].predictor, pair[1].predictor)
    )


class Slope(NamedTuple):
    estimate: float
    #: The absolute z-score.
    z: float
    #: The variance of the term, given the other terms.
    term_variance: float


def last_slope(design: Array, response: Array, weights: Array) -> Slope:
    """Estimate the last coefficient of a weighted regression on a design of shape (terms, rows)."""
    pair = np.array([design[-1], response], dtype=float)
    term, adjusted_response = residualize(pair, design[:-1], weights)
    sum_of_squares = weights @ term**2
    if sum_of_squares < 1e-9 * weights.sum():
        return Slope(0.0, 0.0, 0.0)
    slope = weights @ (term * adjusted_response) / sum_of_squares
    multipliers = (weights * term) ** 2
    squares = (adjusted_response - slope * term) ** 2
    # The sandwich alone is too small where a few rows decide the slope.
    model_based = multipliers.sum() * np.average(squares, weights=weights)
    se = np.sqrt(max(multipliers @ squares, model_based)) / sum_of_squares
    z = abs(slope) / (se + 1e-12 * np.abs(response).max() + 1e-300)
    return Slope(float(slope), float(z), float(sum_of_squares / weights.sum()))
