"""Estimate the error, and turn the readings into variables with an error covariance a row."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from .._numerics.batched import Array
from .._text import listing
from .readings import Readings
from .sources import Source

MAX_ERROR_BYTES = 2**31


@dataclass(frozen=True)
class ErrorParameters:
    """reading = shift + scale × truth + error, for each noisy source."""

    #: Of single readings' errors.
    covariance: Array
    #: Shape (2, noisy sources): the shifts, then the scales.
    lines: Array


@dataclass(frozen=True)
class Estimated:
    """One estimated entry of the error parameters."""

    #: Its place in their ``covariance``, or else in their ``lines``.
    index: tuple[int, int]
    in_covariance: bool
    #: Each row's contribution to the estimate's error.
    influence: Array
    #: A variance of residuals, which may have few degrees of freedom.
    chi_squared: bool = False

    def moved(self, parameters: ErrorParameters, step: float) -> ErrorParameters:
        covariance, lines = parameters.covariance.copy(), parameters.lines.copy()
        if self.in_covariance:
            covariance[self.index] = covariance[self.index[::-1]] = covariance[self.index] + step
        else:
            lines[self.index] += step
        return ErrorParameters(covariance, lines)


@dataclass(frozen=True)
class Measurements:
    #: Shape (variables, rows).
    values: Array
    #: The noisy variables' classical error covariances, as a stack.
    error: Array
    #: The noisy variables' Berkson variances.
    berkson: Array


def estimate_error(readings: Readings, weights: Array) -> tuple[ErrorParameters, list[Estimated]]:
    """``weights`` sum to one."""
    noisy, stated = readings.statement.noisy, readings.statement.covariance
    lines = np.array([np.zeros(len(noisy)), np.ones(len(noisy))])
    if stated is not None:
        return ErrorParameters(stated, lines), []
    evidence = [s.error.estimate(s.name, columns, weights) for s, columns in readings.noisy]
    covariance, estimated = np.diag([each.variance for each in evidence]), []
    for j, each in enumerate(evidence):
        if each.line is not None:
            lines[:, j], influence = each.line
            estimated += [Estimated((part, j), False, influence[part]) for part in (0, 1)]
    for a, b in _related(noisy):
        ours, theirs, error = evidence[a].residuals, evidence[b].residuals, noisy[a].error
        if ours is None or theirs is None:
            continue
        products, degrees = error.products(ours, noisy[b].error, theirs)
        if (total := np.sum(weights * degrees)) > 0:
            covariance[a, b] = covariance[b, a] = value = weights @ products / total
            influence = weights * (products - value * degrees) / total
            estimated.append(Estimated((a, b), True, influence, a == b and error.has_substudy))
    _check_definite(covariance, [source.name for source in noisy if source.error.has_substudy])
    return ErrorParameters(covariance, lines), estimated


def measure(readings: Readings, parameters: ErrorParameters) -> Measurements:
    statement, lines = readings.statement, iter(parameters.lines.T)
    values = [
        source.error.value(columns, *next(lines)) if source.noisy else columns
        for source, columns in zip(statement.sources, readings.columns, strict=True)
    ]
    covariance = parameters.covariance / np.outer(parameters.lines[1], parameters.lines[1])
    return Measurements(
        np.vstack(values, dtype=float),
        statement.factor * covariance * _multipliers(readings),
        statement.factor * np.array([source.error.berkson for source in statement.noisy]),
    )


def _related(noisy: list[Source]) -> Iterator[tuple[int, int]]:
    """Each source with itself, and the pairs whose sub-studies can show a correlation."""
    yield from ((j, j) for j in range(len(noisy)))
    studied = [j for j, source in enumerate(noisy) if source.error.has_substudy]
    for a, b in combinations(studied, 2):
        if type(noisy[a].error) is type(noisy[b].error):
            yield a, b


def _multipliers(readings: Readings) -> Array:
    """What multiplies the covariance of single readings in each row, as a stack."""
    noisy, size = readings.noisy, len(readings.noisy)
    if all(len(columns) == 1 for _, columns in noisy):
        return np.ones((1, size, size))
    if 8 * len(readings) * size**2 > MAX_ERROR_BYTES:
        raise ValueError(
            f"Row-by-row errors for {size} noisy columns and {len(readings):,} rows would pass "
            f"the limit of {MAX_ERROR_BYTES / 2**30:.0f} GB. Use fewer rows or noisy columns."
        )
    result = np.ones((len(readings), size, size))
    for a, b in _related(readings.statement.noisy):
        (first, ours), (second, theirs) = noisy[a], noisy[b]
        result[:, a, b] = result[:, b, a] = first.error.multiplier(ours, second.error, theirs)
    return result[:1] if (result == result[0]).all() else result


def _check_definite(covariance: Array, names: list[str]) -> None:
    sd = np.sqrt(np.diag(covariance)) + 1e-150
    if len(names) > 1 and np.linalg.eigvalsh(covariance / np.outer(sd, sd))[0] < -1e-6:
        raise ValueError(
            f"The estimated errors of {listing(names)} have a correlation beyond ±1, because too "
            "few rows hold them together. Add such rows, or give Replicates distinct occasions."
        )
