"""One model for each way of stating an error: how it is read, estimated and rescaled.

In every model, reading = shift + scale × truth + error. ``columns`` is always one predictor's
columns as numbers, with shape (columns, rows).
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np

from .._numerics.batched import Array
from .._text import refuse_rows
from ..error_statements import Berkson, PerRow, Reliability, Replicates, Validation
from .table import Table

MIN_VALIDATED = 5


@dataclass(frozen=True)
class Evidence:
    """What one predictor's own columns say about its error."""

    #: The variance of one reading, where it is stated.
    variance: float = 0.0
    #: Where it is estimated, what :meth:`ErrorModel.products` takes.
    residuals: Array | None = None
    #: The shift and the scale, if they are estimated, and each row's influence on them.
    line: tuple[Array, Array] | None = None


class ErrorModel:
    """The defaults are those of a single column with one error variance for all its rows."""

    #: Where the variance comes from, for the summary.
    origin: ClassVar[str] = "as stated"
    #: Whether some rows were measured again, so that its columns have gaps.
    has_substudy: ClassVar[bool] = False
    #: Whether its columns are like readings, none of them better than the rest.
    interchangeable: ClassVar[bool] = False
    #: Whether each row states its own variance.
    has_bars: ClassVar[bool] = False
    #: Whether the statement is in the column's units, and so is wrong once they change.
    has_units: ClassVar[bool] = True

    @property
    def noisy(self) -> bool:
        return True

    @property
    def n_noisy_columns(self) -> int:
        """How many of its first columns carry the error."""
        return 1

    @property
    def berkson(self) -> float:
        """The variance of the truth around the recorded value."""
        return 0.0

    def columns(self, key: Any) -> Sequence[Any]:
        """The columns that it takes when it is stated for ``key``, its own first."""
        return [key]

    def readings(self, positions: tuple[int, ...]) -> tuple[int, ...]:
        """Those of its columns that are values of the variable."""
        return positions

    def read(self, table: Table, name: str, positions: tuple[int, ...]) -> Array:
        if len(positions) == 1:
            return table.numbers(positions[0])[None]
        columns = np.array([table.numbers(position, gaps=True) for position in positions])
        refuse_rows(
            np.isnan(columns).all(axis=0),
            f"{name!r} has no reading, only NaN,",
            "Drop the rows without a reading.",
        )
        return columns

    def value(self, columns: Array, shift: float = 0.0, scale: float = 1.0) -> Array:
        """Each row's one unbiased reading."""
        return columns[0]

    def estimate(self, name: str, columns: Array, weights: Array) -> Evidence:
        return Evidence()

    def products(self, ours: Array, other: Self, theirs: Array) -> tuple[Array, Array | float]:
        """Each row's sum of products of two variables' residuals, and its degrees of freedom."""
        products = ours * theirs
        return np.nan_to_num(products), ~np.isnan(products)

    def multiplier(self, ours: Array, other: Self, theirs: Array) -> Array | float:
        """What turns the covariance of two variables' single readings into each row's."""
        return 1.0

    def restated(self, slope: float, labels: Sequence[str]) -> Any:
        """The public statement for columns with these labels, in units ``slope`` times larger."""
        raise NotImplementedError


@dataclass(frozen=True)
class KnownVariance(ErrorModel):
    variance: float = 0.0

    @property
    def noisy(self) -> bool:
        return self.variance > 0

    def estimate(self, name: str, columns: Array, weights: Array) -> Evidence:
        return Evidence(self.variance)

    def restated(self, slope: float, labels: Sequence[str]) -> Any:
        return self.variance * slope**2


@dataclass(frozen=True)
class BerksonError(KnownVariance):
    origin = "Berkson, as stated"

    @property
    def berkson(self) -> float:
        return self.variance

    def estimate(self, name: str, columns: Array, weights: Array) -> Evidence:
        return Evidence()

    def restated(self, slope: float, labels: Sequence[str]) -> Any:
        return Berkson(self.variance * slope**2)


@dataclass(frozen=True)
class KnownReliability(ErrorModel):
    origin, has_units = "from the stated reliability", False
    statement: Reliability

    @property
    def noisy(self) -> bool:
        return self.statement.value < 1

    def estimate(self, name: str, columns: Array, weights: Array) -> Evidence:
        return Evidence(residuals=columns[0] - weights @ columns[0])

    def products(self, ours: Array, other: Self, theirs: Array) -> tuple[Array, Array | float]:
        return (1 - self.statement.value) * ours**2, 1.0

    def restated(self, slope: float, labels: Sequence[str]) -> Any:
        return self.statement


@dataclass(frozen=True)
class RowVariances(ErrorModel):
    origin, has_bars = "mean of the rows' own", True
    statement: PerRow

    def columns(self, key: Any) -> Sequence[Any]:
        return [key, self.statement.column]

    def readings(self, positions: tuple[int, ...]) -> tuple[int, ...]:
        return positions[:1]

    def read(self, table: Table, name: str, positions: tuple[int, ...]) -> Array:
        columns = np.array([table.numbers(position) for position in positions])
        refuse_rows(
            columns[1:].min(axis=0, initial=0) < 0,
            f"Column {table.names[positions[-1]]!r} holds a negative variance",
            "Correct it. If a scaler has centred this column, use skmeasure.make_pipeline.",
        )
        return columns

    def estimate(self, name: str, columns: Array, weights: Array) -> Evidence:
        return Evidence(1.0)

    def multiplier(self, ours: Array, other: Self, theirs: Array) -> Array | float:
        return ours[1]

    def restated(self, slope: float, labels: Sequence[str]) -> Any:
        return PerRow(labels[1])


@dataclass(frozen=True)
class Replicated(ErrorModel):
    origin, has_substudy, has_units = "mean over rows, estimated from replicates", True, False
    interchangeable = True
    statement: Replicates

    def columns(self, key: Any) -> Sequence[Any]:
        return self.statement.columns

    @property
    def n_noisy_columns(self) -> int:
        return len(self.statement.columns)

    def value(self, columns: Array, shift: float = 0.0, scale: float = 1.0) -> Array:
        return np.nanmean(columns, axis=0)

    def estimate(self, name: str, columns: Array, weights: Array) -> Evidence:
        if not weights[np.isfinite(columns).sum(axis=0) > 1].any():
            raise ValueError(
                f"No row has two readings of {name!r}, so its error cannot be estimated. "
                "Add repeated readings, or state the variance or a Reliability."
            )
        return Evidence(residuals=columns)

    def products(self, ours: Array, other: Self, theirs: Array) -> tuple[Array, Array | float]:
        first, second = self._same_occasions(ours, other, theirs)
        both = ~np.isnan(first + second)
        count = np.maximum(both.sum(axis=0), 1)
        first, second = (np.where(both, readings, 0) for readings in (first, second))
        first, second = (readings - readings.sum(axis=0) / count for readings in (first, second))
        return (both * first * second).sum(axis=0), count - 1

    def multiplier(self, ours: Array, other: Self, theirs: Array) -> Array | float:
        ours, theirs = ~np.isnan(ours), ~np.isnan(theirs)
        together = np.logical_and(*self._same_occasions(ours, other, theirs)).sum(axis=0)
        return together / (ours.sum(axis=0) * theirs.sum(axis=0))

    def restated(self, slope: float, labels: Sequence[str]) -> Any:
        return replace(self.statement, columns=labels)

    @property
    def _occasions(self) -> list[Hashable]:
        count = len(self.statement.columns)
        return list(self.statement.occasions or [(count, j) for j in range(count)])

    def _same_occasions(self, ours: Array, other: Self, theirs: Array) -> tuple[Array, Array]:
        own, others = self._occasions, other._occasions
        common = [occasion for occasion in own if occasion in others]
        return ours[list(map(own.index, common))], theirs[list(map(others.index, common))]


@dataclass(frozen=True)
class Validated(ErrorModel):
    origin, has_substudy, has_units = "mean over rows, estimated from validated rows", True, False
    statement: Validation

    def columns(self, key: Any) -> Sequence[Any]:
        return [key, self.statement.column]

    def value(self, columns: Array, shift: float = 0.0, scale: float = 1.0) -> Array:
        reading, truth = columns
        return np.where(np.isnan(truth), (reading - shift) / scale, truth)

    def estimate(self, name: str, columns: Array, weights: Array) -> Evidence:
        """The regression of the reading on the truth."""
        reading, truth = columns
        both = ~np.isnan(reading + truth) & (weights > 0)
        if both.sum() < MIN_VALIDATED or np.ptp(truth[both]) == 0 or np.ptp(reading[both]) == 0:
            raise ValueError(
                f"{both.sum()} rows hold both a reading of {name!r} and its true value. "
                f"Validation needs at least {MIN_VALIDATED}, with values that vary."
            )
        own_weights = weights[both] / weights[both].sum()
        mean = own_weights @ truth[both]
        centred = truth[both] - mean
        leverage = own_weights * centred / (own_weights @ centred**2)
        scale = leverage @ reading[both]
        shift = own_weights @ reading[both] - scale * mean
        if abs(scale) < 1e-8 * np.ptp(reading[both]) / np.ptp(centred):
            raise ValueError(
                f"The reading of {name!r} does not follow its true value. Check both columns."
            )
        residuals = np.where(both, reading - shift - scale * truth, np.nan)
        influence = np.zeros((2, len(weights)))
        influence[:, both] = np.array([own_weights - mean * leverage, leverage]) * residuals[both]
        return Evidence(residuals=residuals, line=(np.array([shift, scale]), influence))

    def multiplier(self, ours: Array, other: Self, theirs: Array) -> Array | float:
        return np.isnan(ours[1]) & np.isnan(theirs[1])

    def restated(self, slope: float, labels: Sequence[str]) -> Any:
        return Validation(labels[1])


EXACT = KnownVariance()


def parse_error(stated: Any) -> ErrorModel | None:
    """The one place that tells the kinds of statement apart. None if it is not one."""
    match stated:
        case Reliability():
            return KnownReliability(stated)
        case PerRow():
            return RowVariances(stated)
        case Replicates():
            return Replicated(stated)
        case Validation():
            return Validated(stated)
        case Berkson():
            return BerksonError(stated.variance)
        case Real() if not isinstance(stated, bool) and 0 <= float(stated) < np.inf:
            return KnownVariance(float(stated))
    return None
