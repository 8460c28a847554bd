"""Complete the censored readings with draws from beyond their limits.

No consistent estimating equation uses those draws, as it gives their rows no weight. They let all
else treat the readings as whole: the standardisation, the starting values, and the working model
for X. They also give the variance of the readings, which a ``Reliability`` is a share of.
"""

from dataclasses import replace

import numpy as np

from .._input.readings import Readings
from .._model.copies import at_sources, pooled
from .._numerics.batched import Array
from .._numerics.censored_regression import censored_regression, imputed, sides
from .._thresholds import MIN_UNCENSORED_ROWS

#: A tail is extrapolated from this fraction of the uncensored readings, those nearest to it.
_NEAR_SHARE = 0.5


def first_held(columns: Array) -> Array:
    """Return the position of each row's first finite value among columns of shape (some, rows)."""
    return np.asarray(np.isfinite(columns).argmax(axis=0))


def first_reading(readings: Readings, j: int) -> Array:
    """Return each row's first reading of the j-th noisy predictor, or NaN if it has none."""
    predictor, columns = readings.noisy[j]
    columns = columns[: predictor.error.n_limited_columns]
    return np.take_along_axis(columns, first_held(columns)[None], 0)[0]


def completed(readings: Readings, y: Array | None, weights: Array) -> Readings:
    """Complete each row's first reading. The later ones serve only the error model."""
    if not readings.limits:
        return readings
    spec = readings.spec
    columns = list(readings.columns)
    exact = [c for p, c in zip(spec.predictors, columns, strict=True) if not p.noisy]
    design = np.vstack([np.zeros((0, len(readings))), *exact, *readings.auxiliary])
    outcome = np.zeros((0, len(readings))) if y is None else spec.outcome_coding.columns(y)
    for j, limits in readings.limits.items():
        predictor, values = readings.noisy[j]
        values = values.copy()
        held = first_held(values[: predictor.error.n_limited_columns]), np.arange(len(readings))
        sources = readings.copies.noisy[j] if readings.copies else held[1]
        regressors = np.vstack([design, *(pooled(c, sources) for c in outcome)])
        shares = at_sources(weights, sources)
        whole = completed_column(predictor.name, values[held], limits, regressors, shares)
        values[held] = whole[sources]
        columns[spec.owners[spec.noisy_variables[j]]] = values
    return replace(readings, columns=tuple(columns))


def completed_column(
    name: str, values: Array, limits: Array, design: Array, weights: Array
) -> Array:
    """Draw each tail from a normal regression that is fitted to the readings near it.

    Censoring the far readings too keeps a skewed distribution's other tail from shaping this one.
    """
    weights = weights * np.isfinite(values)
    side = sides(values, limits)
    inside = (weights > 0) & (side == 0)
    if inside.sum() < MIN_UNCENSORED_ROWS or not np.ptp(values[inside]):
        raise ValueError(
            f"Only {inside.sum()} of the {np.count_nonzero(weights):,} readings of {name!r} lie "
            f"within its limits, with {len(np.unique(values[inside]))} distinct values. That is "
            "too few to correct. Check that the limits are in the column's own units, and that "
            "below= is the lower one."
        )
    result = values
    for end, sign in enumerate((-1, 1)):
        rows = (weights > 0) & (side == sign)
        if not rows.any():
            continue
        # Measured from this end inwards, so that the same code serves both ends.
        inwards = -sign * values[inside]
        cut = np.quantile(inwards, _NEAR_SHARE, weights=weights[inside], method="inverted_cdf")
        cut = -sign * inwards[inwards > cut].min(initial=np.inf)
        local = limits.copy()
        far = np.clip(cut, *limits)
        local[1 - end] = np.where(far == limits[end], limits[1 - end], far)
        mean, sd = censored_regression(values, local, design, weights)
        result = np.where(rows, imputed(values, limits, rows, mean, sd), result)
    return result
