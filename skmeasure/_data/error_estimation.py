"""Estimate the error from replicates, validated rows or a reliability, with its influence."""

from dataclasses import dataclass, replace
from itertools import combinations_with_replacement

import numpy as np

from .._numerics.batched import Array
from .._text import listing
from ..error_statements import PerRow, Reliability, Replicates, Validation
from .measurement import ErrorParameters, readings_of, shared_occasions
from .statement import Source, Statement
from .table import Table

MIN_VALIDATED = 5


@dataclass(frozen=True)
class Estimated:
    """One estimated entry of the error parameters."""

    field: str
    index: tuple[int, ...]
    #: Each row's contribution to the estimate's error.
    influence: Array
    #: A variance of residuals, which may have few degrees of freedom.
    chi_squared: bool = False

    def moved(self, parameters: ErrorParameters, step: float) -> ErrorParameters:
        values = getattr(parameters, self.field).copy()
        values[self.index] = values[self.index[::-1]] = values[self.index] + step
        return replace(parameters, **{self.field: values})


def estimate_error(
    table: Table, statement: Statement, weights: Array
) -> tuple[ErrorParameters, list[Estimated]]:
    """``weights`` sum to one."""
    noisy = statement.noisy
    size = len(noisy)
    parameters = ErrorParameters(np.zeros((size, size)), np.zeros(size), np.ones(size))
    if statement.covariance is not None:
        return replace(parameters, covariance=statement.covariance), []
    estimated = []

    def pool(a: int, b: int, products: Array, degrees: Array | float) -> None:
        total = np.sum(weights * degrees)
        if total > 0:
            value = weights @ products / total
            parameters.covariance[a, b] = parameters.covariance[b, a] = value
            influence = weights * (products - value * degrees) / total
            residual = a == b and not isinstance(noisy[a].error, Reliability)
            estimated.append(Estimated("covariance", (a, b), influence, residual))

    replicates, residuals = {}, {}
    for j, source in enumerate(noisy):
        if isinstance(source.error, float | PerRow):
            parameters.covariance[j, j] = 1.0 if isinstance(source.error, PerRow) else source.error
        elif isinstance(source.error, Reliability):
            reading = table.numbers(source.positions[0])
            pool(j, j, (1 - source.error.value) * (reading - weights @ reading) ** 2, 1.0)
        elif isinstance(source.error, Replicates):
            replicates[j] = _replicated(table, source, weights)
        elif isinstance(source.error, Validation):
            line, influence, residuals[j] = _validation_line(table, source, weights)
            parameters.shift[j], parameters.scale[j] = line
            estimated.append(Estimated("shift", (j,), influence[0]))
            estimated.append(Estimated("scale", (j,), influence[1]))
    for a, b in combinations_with_replacement(replicates, 2):
        ours, theirs = shared_occasions(noisy[a], noisy[b])
        pool(a, b, *_within_row_products(replicates[a][ours], replicates[b][theirs]))
    for a, b in combinations_with_replacement(residuals, 2):
        products = residuals[a] * residuals[b]
        pool(a, b, np.nan_to_num(products), ~np.isnan(products))
    _check_definite(parameters.covariance, [noisy[j].name for j in (*replicates, *residuals)])
    return parameters, estimated


def _replicated(table: Table, source: Source, weights: Array) -> Array:
    readings = readings_of(table, source)
    if not weights[np.isfinite(readings).sum(axis=0) > 1].any():
        raise ValueError(
            f"No row has two readings of {source.name!r}, so its error cannot be estimated. "
            "Add repeated readings, or state the variance or a Reliability."
        )
    return readings


def _within_row_products(first: Array, second: Array) -> tuple[Array, Array]:
    """Each row's sum of products about its own means, and its degrees of freedom."""
    both = ~np.isnan(first + second)
    count = np.maximum(both.sum(axis=0), 1)
    first, second = (np.where(both, readings, 0) for readings in (first, second))
    deviations = both * (first - first.sum(axis=0) / count) * (second - second.sum(axis=0) / count)
    return deviations.sum(axis=0), count - 1


def _validation_line(table: Table, source: Source, weights: Array) -> tuple[Array, Array, Array]:
    """The regression of the reading on the truth, its influence, and its residuals."""
    reading, truth = readings_of(table, source)
    both = ~np.isnan(reading + truth) & (weights > 0)
    if both.sum() < MIN_VALIDATED or np.ptp(truth[both]) == 0 or np.ptp(reading[both]) == 0:
        raise ValueError(
            f"{both.sum()} rows hold both a reading of {source.name!r} and its true value. "
            f"Validation needs at least {MIN_VALIDATED}, with values that vary."
        )
    share = weights[both] / weights[both].sum()
    mean = share @ truth[both]
    centred = truth[both] - mean
    leverage = share * centred / (share @ centred**2)
    scale = leverage @ reading[both]
    shift = share @ reading[both] - scale * mean
    residuals = np.where(both, reading - shift - scale * truth, np.nan)
    influence = np.zeros((2, len(weights)))
    influence[:, both] = np.array([share - mean * leverage, leverage]) * residuals[both]
    if abs(scale) < 1e-8 * np.ptp(reading[both]) / np.ptp(centred):
        raise ValueError(
            f"The reading of {source.name!r} does not follow its true value. Check both columns."
        )
    return np.array([shift, scale]), influence, residuals


def _check_definite(covariance: Array, names: list[str]) -> None:
    sd = np.sqrt(np.diag(covariance)) + 1e-150
    if len(names) > 1 and np.linalg.eigvalsh(covariance / np.outer(sd, sd))[0] < -1e-6:
        raise ValueError(
            f"The estimated errors of {listing(names)} have a correlation beyond ±1, because too "
            "few rows hold them together. Add such rows, or give Replicates distinct occasions."
        )
