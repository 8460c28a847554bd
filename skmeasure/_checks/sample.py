"""The rows and columns that are examined for having been computed from a reading."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._input.predictor import Predictor
from .._numerics import batched
from .._numerics.batched import Array
from .._study.study import Study
from .._thresholds import NEGLIGIBLE_ERROR
from .context import CheckContext

#: The rows examined: this many, or one in 100.
_SAMPLE_ROWS = 1200
#: The exact and the noisy columns examined beside each reading.
_MOST_EXACT, _MOST_NOISY = 100, 12
#: The values of a column that can form groups.
MOST_GROUPS = 6


@dataclass(frozen=True)
class Columns:
    """Some rows of the variables. Arrays have shape (variables, rows)."""

    variables: Array
    #: With mean 0 and variance 1.
    values: Array
    #: Equal values have equal ranks.
    ranks: Array
    #: For a variable with few values, those, counted from 0. For one with a value that is much
    #: commoner than the rest, 0 there and 1 elsewhere. Otherwise 0.
    groups: Array
    n_values: Array

    @classmethod
    def of(cls, values: Array) -> "Columns":
        order = np.argsort(values, axis=1)
        new = np.diff(np.take_along_axis(values, order, 1), axis=1, prepend=-np.inf) > 0
        ranks, groups = np.zeros(values.shape, np.float32), np.zeros(values.shape, np.int8)
        n_values, n = new.sum(axis=1), values.shape[1]
        np.put_along_axis(ranks, order, np.maximum.accumulate(new * np.arange(n), axis=1), 1)
        for j in np.flatnonzero(n_values < 0.98 * n):
            counts = np.bincount(ranks[j].astype(int))
            if n_values[j] <= MOST_GROUPS:
                groups[j, order[j]] = new[j].cumsum() - 1
            elif counts.max() > (n - n_values[j]) / 2:
                groups[j] = ranks[j] != counts.argmax()
        return cls(np.arange(len(values)), _standardised(values), ranks, groups, n_values)

    @cached_property
    def _closeness(self) -> Array:
        """Partial correlations show a product's factors, and those of sizes show centred ones."""
        (count, n), found = self.values.shape, []
        for values in (self.values, _standardised(np.abs(self.values))):
            found.append(correlations := values @ values.T / n)
            precision = np.linalg.inv(correlations + (count / n) ** 2 * np.eye(count))
            found.append(precision / np.sqrt(np.outer(*[np.diag(precision)] * 2)))
        return np.abs(found).max(axis=0)

    def beside(self, variable: int, noisy: Array) -> Array:
        """The other variables or, if they are too many, those that are closest to it."""
        chosen = []
        for kind, most in ((~noisy, _MOST_EXACT), (noisy, _MOST_NOISY)):
            own = np.flatnonzero(kind & (self.variables != variable))
            if len(own) > most:
                own = own[np.argsort(-self._closeness[variable, own])[:most]]
            chosen.append(own)
        return np.sort(np.concatenate(chosen))

    def subset(self, variables: Array, rows: Array) -> "Columns":
        values, ranks, groups = (
            each[variables].take(rows, axis=1) for each in (self.values, self.ranks, self.groups)
        )
        values = values if len(rows) == self.values.shape[1] else _standardised(values)
        return Columns(variables, values, ranks, groups, self.n_values[variables])


@dataclass(frozen=True)
class Sample:
    """Rows in the order of a standardised reading, and in random order where that ties."""

    reading: Array
    variances: Array
    #: The step to which the readings are rounded.
    resolution: float
    others: Columns


def samples(context: CheckContext) -> Iterator[tuple[Predictor, Sample]]:
    study, used = context.study, np.flatnonzero(context.used)
    size = min(len(used), max(_SAMPLE_ROWS, len(used) // 100))
    rows = np.random.default_rng(0).choice(len(used), size, replace=False)
    columns = Columns.of(study.variables.values[:, rows])
    noisy = np.isin(columns.variables, study.builder.terms.corrected)
    for j, variable, reading, variance in _readings(study, rows, used[rows]):
        others = columns.beside(variable, noisy)
        variance = np.broadcast_to(variance, reading.shape)
        kept, step = _distinct(reading, np.flatnonzero(np.isfinite(reading) & (variance > 0)))
        if len(kept) >= 20 and (scale := reading[kept].std()):
            own = (reading[kept] - reading[kept].mean()) / scale
            sample = Sample(
                own, variance[kept] / scale**2, step / scale, columns.subset(others, kept)
            )
            yield context.spec.noisy[j], sample


def _readings(
    study: Study, among_used: Array, rows: Array
) -> Iterator[tuple[int, int, Array, Array]]:
    """Each noisy column and each mean of replicates: its source, variable, values and variances."""
    spec, variables = study.builder.spec, study.variables
    errors = batched.select(study.error_covariances, rows)
    mean_error = errors.mean(axis=0) + np.diag(variables.berkson[spec.noisy_variables])
    sd = np.sqrt(np.diag(mean_error)) + 1e-150
    # The part of each error that the other columns' errors do not reveal.
    own = 1 / np.diag(np.linalg.inv(mean_error / np.outer(sd, sd) + 1e-9 * np.eye(len(sd))))
    pairs = zip(study.readings.noisy, spec.noisy_variables, strict=True)
    for j, ((predictor, columns), variable) in enumerate(pairs):
        corrected = variable in study.builder.terms.corrected
        if not corrected or variables.error_ratios[variable] < NEGLIGIBLE_ERROR:
            continue
        if predictor.error.interchangeable or not predictor.error.has_substudy:
            variances = errors[:, j, j] + variables.berkson[variable]
            yield j, variable, variables.values[variable, among_used], own[j] * variances
        if predictor.error.has_substudy:
            for place, reading in enumerate(columns[: predictor.error.n_noisy_columns, rows]):
                yield j, variable, reading, own[j] * study.reading_variance(j, place)


def _standardised(rows: Array) -> Array:
    centred = rows - rows.mean(axis=1, keepdims=True)
    size = np.sqrt(np.einsum("an,an->a", centred, centred) / rows.shape[1])[:, None]
    return centred / np.where(size > 1e-12 * np.abs(rows[:, :1]), size, np.inf)


def _distinct(reading: Array, rows: Array) -> tuple[Array, float]:
    """The rows in order, and the step of the rounding.

    Rows with one reading are one unit, such as a district, unless rounding made them equal.
    """
    rows = rows[np.argsort(reading[rows], kind="stable")]
    gaps = np.diff(reading[rows], prepend=-np.inf)
    steps = gaps[1:][gaps[1:] > 0]
    if 8 <= len(steps) < len(rows) - 1 and np.mean(steps < 1.01 * steps.min()) > 0.6:
        return rows, float(steps.min())
    return rows[gaps > 0], 0.0
