"""Combine each row's readings into one unbiased reading a variable, with its error covariance."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from .._input.error_specs import Role
from .._input.readings import Readings
from .._numerics.batched import Array
from .misclassification.true_levels import TrueLevels
from .parameters import ErrorParameters
from .substudies.rows import Rows

MAX_ERROR_BYTES = 2**30
#: In SDs of the true value, squared: a variance below this is rounding.
_TINY = 1e-11


@dataclass(frozen=True)
class Measurements:
    #: Shape (variables, rows).
    values: Array
    #: The noisy variables' classical error covariances, as a stack.
    error: Array
    #: The noisy variables' Berkson variances.
    berkson: Array
    #: Shape (noisy variables, rows): how many noisy readings each value rests on.
    counts: Array | None = None
    #: The same shape: where there is no reading at all. The value is then the centre.
    missing: Array | None = None
    #: Where something is misclassified; ``values`` has the recorded levels. They are large, so
    #: they wait until the size limits have been checked.
    true_levels: Callable[[], TrueLevels] | None = None
    offset: Array | None = None


def differs_by_row(readings: Readings) -> bool:
    """Whether each row needs its own error covariance. Too many are refused."""
    errors = [predictor.error for predictor in readings.spec.noisy]
    differs = any(error.has_bars or error.has_substudy for error in errors)
    if differs and 8 * len(readings) * len(errors) ** 2 > MAX_ERROR_BYTES:
        raise ValueError(
            f"Row-by-row errors for {len(errors)} noisy columns and {len(readings):,} rows would "
            f"pass the limit of {MAX_ERROR_BYTES / 2**30:.0f} GB. Use fewer rows or noisy columns."
        )
    return differs


def measure(
    readings: Readings,
    parameters: ErrorParameters,
    y: Array | float | None = None,
    first_only: tuple[int, ...] = (),
) -> Measurements:
    """``first_only`` lists the noisy variables whose later measurements are to be left out."""
    spec, size = readings.spec, len(readings.noisy)
    noisy, pairs = spec.noisy_variables, zip(spec.predictors, readings.columns, strict=True)
    first_columns = [c[:1] if predictor.noisy else c for predictor, c in pairs]
    values = np.vstack([np.empty((0, len(readings))), *first_columns])
    for variable, predictor in zip(noisy, spec.noisy, strict=True):
        if predictor.error.mean:
            values[variable] -= predictor.error.mean
    error, counts = parameters.stated[None], None
    if differs_by_row(readings):
        error = np.repeat(error, len(readings), axis=0)
        for j, (predictor, columns) in enumerate(readings.noisy):
            if predictor.error.has_bars:
                error[:, j, j] *= np.nan_to_num(columns[-1])
    if len(parameters.shifts):
        rows = Rows.of(readings, parameters.covariate_means[-1] if y is None else y)
        for j in first_only:
            rows.values[rows.layout.columns(j)[1:]] = np.nan
        joint, own, covariances = _combine(rows, parameters)
        values[np.array(noisy)[joint]], error[:, joint[:, None], joint] = own, covariances
        taken = np.isfinite(rows.values)
        counts = np.array([taken[rows.layout.columns(j)].sum(axis=0) for j in range(size)])
    missing = np.isnan(values[noisy])
    if missing.any():
        values[noisy] = np.where(missing, parameters.centres[:, None], values[noisy])
        error = error * ~(missing.T[:, :, None] | missing.T[:, None])
    return Measurements(
        values,
        spec.factor * (error[:1] if (error == error[0]).all() else error),
        spec.factor * np.array([predictor.error.berkson for predictor in spec.noisy]),
        counts,
        missing if missing.any() else None,
        cache(partial(TrueLevels.of, readings, parameters, y)) if parameters.matrices else None,
        readings.offset,
    )


def _combine(rows: Rows, parameters: ErrorParameters) -> tuple[Array, Array, Array]:
    """Generalised least squares, which loses nothing if the errors are normal.

    It gives the variables that the sub-studies involve, their values and their covariances.
    """
    layout = rows.layout
    studied = np.isin(layout.variables, list(layout.studied))
    joint = np.flatnonzero(parameters.loadings[studied].any(axis=0))
    columns = np.flatnonzero(np.isin(layout.variables, joint) & parameters.used)
    owners, scales = layout.variables[columns], parameters.scales[joint]
    units = np.abs(parameters.loadings[columns, owners]) * parameters.scales[owners]
    loadings = parameters.loadings[np.ix_(columns, joint)] * scales / units[:, None]
    centred = rows.centred(parameters, columns) / units[:, None]
    taken = np.isfinite(centred)
    sds = np.where(taken, np.sqrt(rows.variances(parameters, columns)) / units[:, None], -1.0)

    # Most rows are alike, and one number tells their kinds apart.
    keys = sum(sd * np.log(2.0 + j) for j, sd in enumerate(sds))
    _, examples, kinds = np.unique(keys, return_index=True, return_inverse=True)
    held, sds, size = taken[:, examples].T, np.maximum(sds[:, examples].T, 0), len(columns)
    lacking = ~(held @ (owners[:, None] == joint))
    system = np.zeros((len(examples), *[size + len(joint)] * 2))
    system[:, :size, :size] = (
        sds[:, :, None] * sds[:, None] * parameters.correlations[np.ix_(columns, columns)]
    )
    system[:, :size, size:] = held[:, :, None] * loadings
    system[:, size:, :size] = system[:, :size, size:].mT
    diagonal = np.arange(system.shape[1])
    system[:, diagonal, diagonal] += np.hstack([~held + _TINY / 100, -1.0 * lacking])
    inverse = np.linalg.inv(system)[:, size:]
    gains, covariances = inverse[:, :, :size], -inverse[:, :, size:]
    covariances = np.where(np.abs(covariances) > _TINY, covariances + covariances.mT, 0) / 2

    values = np.einsum("nkm,mn->kn", gains[kinds], np.where(taken, centred, 0))
    values = parameters.centres[joint, None] + scales[:, None] * values
    # A reading that follows another variable says little without that one.
    follows = (owners[:, None] == joint).T @ (loadings != 0)
    values[(lacking @ follows.T)[kinds].T] = np.nan
    for column in columns[layout.roles[columns] == Role.TRUE]:
        known, j = (
            np.isfinite(rows.values[column]),
            np.searchsorted(joint, layout.variables[column]),
        )
        values[j, known] = rows.values[column, known]
    return joint, values, (covariances * np.outer(scales, scales))[kinds]
