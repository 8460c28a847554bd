"""One model for each way of stating an error: which columns it takes, and what each of them is.

``columns`` is always one predictor's columns as numbers, with shape (columns, rows).
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from scipy import stats

from .._model.error_distribution import ErrorDistribution
from .._numerics.batched import Array
from .._text import refuse_rows
from ..error_statements import (
    Berkson,
    PerRow,
    Reference,
    Reliability,
    Replicates,
    Validation,
)
from .header import Header
from .table import Table, read_table


class Role(IntEnum):
    """What a column is to its variable."""

    BIASED, UNBIASED, TRUE = range(3)


class ErrorSpec:
    """The defaults are those of a single column with one error variance for all its rows."""

    #: Where the variance comes from, for the summary.
    origin: str = "as stated"
    #: Whether each row states its own variance.
    has_bars: ClassVar[bool] = False
    #: Whether the statement is in the column's units, and so is wrong once they change.
    has_units: ClassVar[bool] = True
    #: Of its readings, of which X holds those in ``present``.
    roles: tuple[Role, ...] = (Role.UNBIASED,)
    present: tuple[int, ...] = (0,)
    #: The variance of one reading, where it is stated, and the shape of its error.
    variance: float = 0.0
    mixture: ErrorDistribution | None = None

    @property
    def noisy(self) -> bool:
        return True

    @property
    def has_substudy(self) -> bool:
        """Whether some rows were measured again."""
        return len(self.roles) > 1

    @property
    def is_internal(self) -> bool:
        """Whether some of X's own rows hold the true value, and nothing else is known."""
        return False

    @property
    def interchangeable(self) -> bool:
        """Whether its columns are like readings, none of them better than the rest."""
        return self.has_substudy and set(self.roles) == {Role.UNBIASED}

    @property
    def n_noisy_columns(self) -> int:
        """How many of its first columns carry an error."""
        return sum(self.roles[j] != Role.TRUE for j in self.present)

    @property
    def berkson(self) -> float:
        """The variance of the truth around the recorded value."""
        return 0.0

    @property
    def mean(self) -> float:
        """Of the error, where it is stated."""
        return 0.0

    def bound(self, key: Any, header: Header) -> Self:
        """The model for a table with this header."""
        return self

    def columns(self, key: Any) -> Sequence[Any]:
        """The columns that it takes when it is stated for ``key``, its own first."""
        return [key]

    def read(self, table: Table, positions: tuple[int, ...]) -> Array:
        gaps = self.noisy and not self.berkson
        columns = [table.numbers(position, gaps=gaps) for position in positions]
        return columns[0][None] if len(columns) == 1 else np.array(columns)

    def best(self, columns: Array) -> Array:
        """For columns that are taken as true: the mean of the best that each row has."""
        result, roles = np.full(columns.shape[1], np.nan), np.take(self.roles, self.present)
        for role in np.unique(roles):
            own = np.ma.masked_invalid(columns[: len(roles)][roles == role]).mean(axis=0)
            result = np.where(np.ma.getmaskarray(own), result, np.ma.getdata(own))
        return result

    def restated(self, intercept: float, slope: float, labels: Sequence[str]) -> "ErrorSpec":
        """For columns with these labels, which hold intercept + slope × the values."""
        return self


@dataclass(frozen=True)
class KnownVariance(ErrorSpec):
    variance: float = 0.0

    @property
    def noisy(self) -> bool:
        return self.variance > 0

    def restated(self, intercept: float, slope: float, labels: Sequence[str]) -> ErrorSpec:
        return replace(self, variance=self.variance * slope**2)


@dataclass(frozen=True)
class BerksonError(ErrorSpec):
    origin = "Berkson, as stated"
    scatter: float

    @property
    def noisy(self) -> bool:
        return self.scatter > 0

    @property
    def berkson(self) -> float:
        return self.scatter

    def restated(self, intercept: float, slope: float, labels: Sequence[str]) -> ErrorSpec:
        return BerksonError(self.scatter * slope**2)


@dataclass(frozen=True)
class KnownDistribution(ErrorSpec):
    origin = "that of the stated law"
    distribution: Any = field(compare=False)
    #: What a pipeline multiplies the error by.
    slope: float = 1.0
    variance: float = 0.0
    mixture: ErrorDistribution | None = field(default=None, compare=False)

    def bound(self, key: Any, header: Header) -> Self:
        continuous = isinstance(self.distribution.dist, stats.rv_continuous)
        if not (
            continuous and np.ndim(variance := self.distribution.var()) == 0 < variance < np.inf
        ):
            raise ValueError(
                f"The error law of {key!r} must be one continuous distribution with a finite "
                "variance, such as stats.laplace(scale=0.4) or stats.t(4, scale=0.3)."
            )
        mixture = ErrorDistribution.approximating(self.distribution, np.sign(self.slope))
        return replace(self, variance=float(variance) * self.slope**2, mixture=mixture)

    @property
    def mean(self) -> float:
        return self.slope * float(self.distribution.mean())

    def restated(self, intercept: float, slope: float, labels: Sequence[str]) -> ErrorSpec:
        return KnownDistribution(self.distribution, slope)


@dataclass(frozen=True)
class KnownReliability(ErrorSpec):
    origin, has_units = "from the stated reliability", False
    reliability: Reliability

    @property
    def noisy(self) -> bool:
        return self.reliability.value < 1


@dataclass(frozen=True)
class RowVariances(ErrorSpec):
    origin, has_bars, variance = "mean of the rows' own", True, 1.0
    column: Any

    def columns(self, key: Any) -> Sequence[Any]:
        return [key, self.column]

    def read(self, table: Table, positions: tuple[int, ...]) -> Array:
        columns, name = super().read(table, positions), table.names[positions[-1]]
        refuse_rows(
            np.isnan(columns[-1]) & ~np.isnan(columns[0]),
            f"Column {name!r} holds NaN for a reading's variance",
            "Fill in those variances, or drop the rows.",
        )
        refuse_rows(
            columns[1:].min(axis=0, initial=0) < 0,
            f"Column {name!r} holds a negative variance",
            "Correct it. If a scaler has centred this column, use skmeasure.make_pipeline.",
        )
        return np.where(np.isnan(columns[0]), np.nan, columns)

    def restated(self, intercept: float, slope: float, labels: Sequence[str]) -> ErrorSpec:
        return RowVariances(labels[1])


@dataclass(frozen=True, eq=False)
class ExternalSample:
    """A sub-study in another sample."""

    #: One row for each role.
    readings: Array
    table: Table
    #: Variables whose samples have the same fingerprint were studied in the same rows.
    fingerprint: int


@dataclass(frozen=True)
class Substudy(ErrorSpec):
    """Replicates, validated rows or references: several columns, whose error is estimated."""

    has_units = False
    origin: str = ""
    roles: tuple[Role, ...] = ()
    #: How the user refers to each; None stands for the column for which this is stated.
    references: tuple[Any, ...] = ()
    #: Unbiased readings of different variables may have correlated errors if these are equal.
    occasions: tuple[Hashable, ...] = ()
    data: Any = field(default=None, compare=False, repr=False)
    transport: str = "error"
    present: tuple[int, ...] = ()
    differential: bool = False
    outside: ExternalSample | None = None

    @property
    def is_internal(self) -> bool:
        return Role.TRUE in self.roles and self.outside is None

    def columns(self, key: Any) -> Sequence[Any]:
        return [key if self.references[j] is None else self.references[j] for j in self.present]

    def bound(self, key: Any, header: Header) -> Self:
        if self.data is None:
            return self
        table, references = read_table(self.data, lenient=True), self.columns(key)
        positions = [table.header.position(c, "error_variance", "data") for c in references]
        readings = np.array([table.numbers(position, gaps=True) for position in positions])
        present = tuple(j for j, column in enumerate(references) if header.find(column) is not None)
        # X may call its one reading by the variable's name.
        own = (references[0] if present or header.find(key) is None else key, *references[1:])
        numbers = (c if isinstance(c, np.ndarray) else c.codes for c in table.columns)
        outside = ExternalSample(readings, table, hash(tuple(each.tobytes() for each in numbers)))
        return replace(self, references=own, data=None, present=present or (0,), outside=outside)

    def restated(self, intercept: float, slope: float, labels: Sequence[str]) -> ErrorSpec:
        own = dict(zip(self.present, labels, strict=True))
        references = tuple(own.get(j, column) for j, column in enumerate(self.references))
        outside = self.outside and replace(
            self.outside, readings=intercept + slope * self.outside.readings
        )
        return replace(self, references=references, outside=outside)


EXACT = KnownVariance()


def _substudy(
    origin: str, stated: Replicates | Validation | Reference, roles: dict[Any, Role], count: int
) -> Substudy:
    if len(roles) < count:
        raise ValueError(f"{stated!r} uses a column twice. Give each column one role.")
    own = [(origin, j) for j in range(count)]
    occasions = tuple(getattr(stated, "occasions", None) or own)
    return Substudy(
        f"mean over rows, estimated from {origin}",
        tuple(roles.values()),
        tuple(roles),
        occasions,
        stated.data,
        stated.transport,
        tuple(range(count)),
        getattr(stated, "differential", False),
    )


def parse_error(stated: Any) -> ErrorSpec | None:
    """The one place that tells the kinds of statement apart. None if it is not one."""
    match stated:
        case ErrorSpec():
            return stated
        case Reliability():
            return KnownReliability(stated)
        case PerRow():
            return RowVariances(stated.column)
        case Replicates():
            roles = dict.fromkeys(stated.columns, Role.UNBIASED)
            return _substudy("replicates", stated, roles, len(roles))
        case Validation():
            roles = {None: Role.BIASED, stated.column: Role.TRUE}
            return _substudy("validated rows", stated, roles, 2)
        case Reference():
            biased = dict.fromkeys(stated.readings or [None], Role.BIASED)
            roles = biased | dict.fromkeys(stated.columns, Role.UNBIASED)
            return _substudy("references", stated, roles, len(biased) + len(stated.columns))
        case Berkson():
            return BerksonError(stated.variance)
        case Real() if not isinstance(stated, bool) and 0 <= float(stated) < np.inf:
            return KnownVariance(float(stated))
    return KnownDistribution(stated) if isinstance(stated, stats.distributions.rv_frozen) else None
