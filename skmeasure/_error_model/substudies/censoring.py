"""Make the censored readings of a sub-study fit for the equations that estimate the error.

Replicates with a normal error differ independently of their mean. So the rows whose mean is well
within the limits show the error, whatever the distribution of X, and the others are left out. A
biased reading is instead completed from its censored regression on the true value.
"""

from dataclasses import replace

import numpy as np

from ..._input.error_specs import Role
from ..._numerics.batched import Array
from ..._numerics.censored_regression import censored_regression, imputed, sides
from ..._thresholds import CLEAR_OF_LIMIT_SDS, MIN_UNCENSORED_ROWS, ROWS_PER_BIAS_TERM
from ..completion import completed_column
from .rows import Rows


def without_censoring(rows: Rows) -> Rows:
    values = rows.values.copy()
    for j in rows.limits.keys() & rows.layout.studied.keys():
        if rows.layout.studied[j].interchangeable:
            values[rows.layout.columns(j)] = _clear_replicates(rows, j)
            continue
        for column in rows.layout.columns(j, Role.BIASED):
            values[column] = _completed_reading(rows, j, column)
    return replace(rows, values=values)


def uncensored_share(rows: Rows, j: int) -> float:
    """Return the share of a sub-study's readings that were seen, and not completed by draws."""
    if j not in rows.limits or rows.layout.studied[j].interchangeable:
        return 1.0
    reading = rows.first_reading(j)
    weights = rows.weights * _has_reference(rows, j, reading)
    return float(np.average(sides(reading, rows.limits[j]) == 0, weights=weights))


def _has_reference(rows: Rows, j: int, reading: Array) -> Array:
    has_reference = rows.count(rows.layout.reference_columns(j)) > 0
    return has_reference & np.isfinite(reading) & (rows.weights > 0)


def _refuse_few(rows: Rows, j: int, count: int, what: str) -> None:
    if count < MIN_UNCENSORED_ROWS:
        raise ValueError(
            f"Only {count} rows of the sub-study of {rows.layout.noisy[j].name!r} have {what}, too "
            "few to estimate its error. State the error's variance inside Censored instead."
        )


def _clear_replicates(rows: Rows, j: int) -> Array:
    """Return the replicates, without the later ones of each row that is near a limit."""
    lower, upper = rows.limits[j]
    values = rows.values[rows.layout.columns(j)]
    at_limits = np.ma.masked_invalid(np.clip(values, lower, upper))
    counts = at_limits.count(axis=0)
    is_repeated = (counts > 1) & (rows.weights > 0)
    is_whole = is_repeated & ~sides(values, rows.limits[j]).any(axis=0)
    _refuse_few(rows, j, is_whole.sum(), "all their readings within the limits")
    variance = np.average(
        at_limits[:, is_whole].var(axis=0, ddof=1), weights=rows.weights[is_whole]
    )
    # This is the SD of a reading about its row's mean.
    margin = CLEAR_OF_LIMIT_SDS * np.sqrt(variance * (1 - 1 / np.maximum(counts, 1)))
    means = at_limits.mean(axis=0).filled(np.nan)
    is_clear = is_repeated & (lower + margin < means) & (means < upper - margin)
    _refuse_few(rows, j, is_clear.sum(), "readings well within the limits")
    is_first = np.isfinite(values).cumsum(axis=0) == 1
    return np.where(is_clear, at_limits.filled(np.nan), np.where(is_first, values, np.nan))


def _completed_reading(rows: Rows, j: int, column: int) -> Array:
    values = rows.values[column]
    limits = rows.limits[j]
    in_substudy = _has_reference(rows, j, values)
    is_censored = in_substudy & (sides(values, limits) != 0)
    if not is_censored.any():
        return values
    _refuse_few(rows, j, np.sum(in_substudy & ~is_censored), "a reading within the limits")
    references = np.ma.masked_invalid(rows.values[rows.layout.reference_columns(j)])
    # The draws must keep any bias that the measurement regression could find, that by y above all.
    covariates = [c for c in rows.covariates[:0:-1] if np.isfinite(c[in_substudy]).all()]
    if len(covariates) * ROWS_PER_BIAS_TERM > in_substudy.sum():
        covariates = covariates[:1]
    reference = references.mean(axis=0).filled(np.nan)
    weights = rows.weights * in_substudy
    if Role.TRUE in rows.layout.studied[j].roles:
        mean, sd = censored_regression(values, limits, np.array([reference, *covariates]), weights)
        return imputed(values, limits, is_censored, mean, sd)
    # Given a noisy reference, the reading of a skewed X is neither linear nor of one variance.
    square = (reference - np.nanmean(reference)) ** 2
    design = np.array([reference, square, *covariates])
    return completed_column(rows.layout.noisy[j].name, values, limits, design, weights)
