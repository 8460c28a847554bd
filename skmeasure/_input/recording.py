"""How a noisy predictor was recorded: on which scale its error adds, and within which limits.

The *error's scale* is the logarithm of the user's values under ``Multiplicative``, and is otherwise
the model's own units. The error model and the methods see the readings only on that scale.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._numerics.batched import Array
from .._text import refuse_rows
from ..error_statements import Censored, Multiplicative
from .table import Table

#: A reading this close to a limit, relative to its size, is at it. Single precision needs that.
_AT_LIMIT = 2e-7


@dataclass(frozen=True)
class Recording:
    is_multiplicative: bool = False
    #: Each limit is a number in the user's units, or the name of a column of such numbers.
    below: float | str | None = None
    above: float | str | None = None
    #: The model's value is intercept + slope × the user's, as a pipeline's scaler makes it.
    intercept: float = 0.0
    slope: float = 1.0

    @property
    def is_censored(self) -> bool:
        return self.below is not None or self.above is not None

    @property
    def is_plain(self) -> bool:
        return not (self.is_multiplicative or self.is_censored)

    @property
    def columns(self) -> list[str]:
        """The columns that hold limits."""
        return [limit for limit in (self.below, self.above) if isinstance(limit, str)]

    def to_error_scale(self, values: Array) -> Array:
        """Convert the model's values. Under a multiplicative error, a zero becomes −∞."""
        if not self.is_multiplicative:
            return values
        with np.errstate(divide="ignore"):
            return np.log(np.maximum((values - self.intercept) / self.slope, 0))

    def from_error_scale(self, values: Array) -> Array:
        return self.intercept + self.slope * np.exp(values) if self.is_multiplicative else values

    def limits(self, table: Table) -> Array:
        """Return the lower and upper limits in the model's units, with shape (2, rows)."""
        limits = np.empty((2, table.shape[0]))
        for row, limit, none in zip(
            limits, (self.below, self.above), (-np.inf, np.inf), strict=True
        ):
            if isinstance(limit, str):
                row[:] = table.numbers(table.header.position(limit, "Censored"), gaps=True)
                refuse_rows(
                    np.isnan(row),
                    f"The limit in {limit!r} is missing",
                    "Every row needs its limit, even if it was detected. Where that is not known, "
                    "give the highest limit of any row.",
                )
                refuse_rows(
                    (row <= 0) & self.is_multiplicative,
                    f"The limit in {limit!r} is not positive",
                    "A multiplicative error needs limits above zero, in the column's own units.",
                )
            else:
                row[:] = none if limit is None else limit
        refuse_rows(
            limits[0] >= limits[1],
            "The lower limit of a Censored column is not under its upper limit",
            "Check below= and above=.",
        )
        return np.sort(self.intercept + self.slope * limits, axis=0)

    def without_infinities(self, table: Table, positions: tuple[int, ...]) -> Table:
        """Put at its limit an infinite reading, such as the logarithm of a zero that stood in."""
        columns = list(table.columns)
        for position in positions if self.is_censored else ():
            column = columns[position]
            if isinstance(column, np.ndarray) and np.isinf(column).any():
                columns[position] = np.where(
                    np.isinf(column), np.clip(column, *self.limits(table)), column
                )
        return replace(table, columns=tuple(columns))

    def read(
        self, name: str, values: Array, n_readings: int, table: Table, used: Array | bool = True
    ) -> "RecordedValues":
        """Take a predictor's measuring columns, of which the first ``n_readings`` have limits."""
        as_recorded = values[:n_readings]
        values = values.copy()
        limits = None
        if self.is_censored:
            limits = self.limits(table)
            tolerances = _AT_LIMIT * np.nan_to_num(np.abs(limits - self.intercept), posinf=0)
            readings = np.where(as_recorded <= limits[0] + tolerances[0], limits[0], as_recorded)
            values[:n_readings] = np.where(
                readings >= limits[1] - tolerances[1], limits[1], readings
            )
        if not self.is_multiplicative:
            return RecordedValues(values, as_recorded, limits)

        signs = np.sign((values - self.intercept) * self.slope)
        refuse_rows(
            np.asarray((signs < 0).any(axis=0) & used),
            f"{name!r} has a multiplicative error, but is negative",
            "Give its raw values, and not logarithms or centred ones. If a negative value is a "
            "code for a missing one, make it NaN. If it stands for one under a detection limit, "
            "state that limit with Censored.",
        )
        zeros = np.asarray((signs <= 0).any(axis=0))
        refuse_rows(
            zeros & (signs > 0).any(axis=0) & used,
            f"{name!r} is zero in one of its columns and positive in another",
            "Under a multiplicative error a zero is a true zero, so that cannot happen. If a zero "
            "is under a detection limit, state that with Censored. Otherwise state an additive "
            "error.",
        )
        # A stand-in such as 0 or −9 has no logarithm.
        is_positive = (as_recorded - self.intercept) * self.slope > 0
        as_recorded = np.where(is_positive, as_recorded, values[:n_readings])
        logs = np.where(zeros, np.nan, self.to_error_scale(values))
        if limits is not None:
            limits = np.sort(self.to_error_scale(limits), axis=0)
        return RecordedValues(logs, as_recorded, limits, zeros if zeros.any() else None)

    def rescaled(self, intercept: float, slope: float) -> "Recording":
        return replace(self, intercept=intercept, slope=slope)


PLAIN = Recording()


@dataclass(frozen=True)
class RecordedValues:
    """One censored or multiplicative predictor, as it was read from a table."""

    #: Shape (columns, rows), on the error's scale. A censored reading is at its limit, and a true
    #: zero is NaN.
    values: Array
    #: Shape (readings, rows): the model's values, with whatever stands in for a censored one.
    as_recorded: Array
    #: Shape (2, rows), on the error's scale: the lower and the upper limits, which may be infinite.
    limits: Array | None = None
    #: A mask of the rows whose true value is zero, if there are any.
    zeros: Array | None = None


@dataclass(frozen=True)
class Restated:
    """An error and its recording, as a pipeline hands them to its model."""

    error: Any
    recording: Recording


def unwrapped(stated: Any) -> tuple[Any, Recording]:
    """Take a statement of an error out of any ``Censored`` and ``Multiplicative``."""
    match stated:
        case Restated():
            return stated.error, stated.recording
        case Multiplicative():
            error, recording = unwrapped(stated.error)
            return error, replace(recording, is_multiplicative=True)
        case Censored():
            error, recording = unwrapped(stated.error)
            return error, replace(recording, below=stated.below, above=stated.above)
    return stated, PLAIN
