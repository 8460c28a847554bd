"""Choose the distance from each limit over which a censored variable's readings gain full weight.

A short one wastes few rows. But the scores hold the taper's derivatives, which then vary more, and
which rounded readings would sample too coarsely.
"""

import numpy as np

from .._error_model.measurement import Measurements
from .._input.model_spec import ModelSpec
from .._numerics.batched import Array
from .variables import Variables

#: The width is the largest of these multiples: of the error's SD, of the step between the rounded
#: readings near the limit, and of the readings' SD.
_ERROR_SDS = 1.0
_ROUNDING_STEPS = 2.5
LEAST_WIDTH = 0.05
#: That step is judged from this many distinct readings.
_NEAR_VALUES = 8


def taper_widths(spec: ModelSpec, measured: Measurements, variables: Variables) -> dict[int, Array]:
    """By censored variable, return the standardised widths at its lower and its upper limit."""
    widths = {}
    for j in measured.limits:
        variable = spec.noisy_variables[j]
        recording = spec.noisy[j].recording
        seen = recording.to_error_scale(variables.values[variable, ~variables.heaped[variable]])
        scale = variables.reading_scale[variable]
        least = max(_ERROR_SDS * variables.error_ratios[variable] ** 0.5, LEAST_WIDTH)
        widths[variable] = np.maximum(_ROUNDING_STEPS * steps_at_ends(seen) / scale, least)
    return widths


def steps_at_ends(values: Array) -> Array:
    """Return the usual step between the lowest few distinct values, and between the highest few."""
    steps = np.diff(np.unique(values))
    if not len(steps):
        return np.zeros(2)
    return np.median([steps[:_NEAR_VALUES], steps[-_NEAR_VALUES:]], axis=1)
