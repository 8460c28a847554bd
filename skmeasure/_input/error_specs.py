"""One specification for each way of stating an error: which columns it takes, and their roles.

Nothing is estimated here. ``parse_error`` turns a user's statement into its specification.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from numbers import Real
from typing import Any, ClassVar, Literal, Self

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
from .recording import Recording, unwrapped
from .table import Table, read_table


class Role(IntEnum):
    """How a column measures its predictor."""

    #: A surrogate, whose mean is some linear function of the true value.
    BIASED = 0
    #: The true value plus an error of mean zero: a replicate, or a reference.
    UNBIASED = 1
    TRUE = 2


class ErrorSpec:
    """The error of one predictor. By default it has one column, and one variance for all rows."""

    #: Where the variance comes from, for the summary.
    origin: str = "as stated"
    #: Whether each row has an error bar, that is, a variance of its own.
    has_bars: ClassVar[bool] = False
    #: Whether the statement is in the column's units, and so is wrong once they change.
    has_units: ClassVar[bool] = True
    #: The role of each column that measures the predictor, in X or in an external sample.
    roles: tuple[Role, ...] = (Role.UNBIASED,)
    #: The positions, in ``roles``, of the columns that X holds.
    present: tuple[int, ...] = (0,)
    #: The error variance of one reading, where it is stated.
    variance: float = 0.0
    #: The mixture of normals that approximates a stated distribution.
    mixture: ErrorDistribution | None = None

    @property
    def noisy(self) -> bool:
        return True

    @property
    def present_roles(self) -> Array:
        """The roles of the columns that X holds."""
        return np.take(self.roles, self.present)

    @property
    def has_substudy(self) -> bool:
        """Whether some rows were measured again."""
        return len(self.roles) > 1

    @property
    def is_internal(self) -> bool:
        """Whether it has an internal validation sample: rows of X that hold the true value."""
        return False

    @property
    def interchangeable(self) -> bool:
        """Whether its columns are replicates, none of which is better than the rest."""
        return self.has_substudy and set(self.roles) == {Role.UNBIASED}

    @property
    def n_noisy_columns(self) -> int:
        """How many of its columns in X carry an error. They come first."""
        return sum(self.roles[j] != Role.TRUE for j in self.present)

    @property
    def berkson(self) -> float:
        """The Berkson variance: that of the true value around the recorded one."""
        return 0.0

    @property
    def mean(self) -> float:
        """The mean of the error, which only a stated distribution can make other than zero."""
        return 0.0

    def bound(self, key: Any, header: Header) -> Self:
        """Complete the specification for the column ``key`` of a table with this header."""
        return self

    def columns(self, key: Any) -> Sequence[Any]:
        """List the columns of X that it takes when it is stated for ``key``, the reading first."""
        return [key]

    def read(self, table: Table, positions: tuple[int, ...]) -> Array:
        """Read those columns as numbers, with shape (columns, rows)."""
        gaps = self.noisy and not self.berkson
        columns = [table.numbers(position, gaps=gaps) for position in positions]
        return columns[0][None] if len(columns) == 1 else np.array(columns)

    @property
    def n_limited_columns(self) -> int:
        """How many of its columns in X are readings or replicates, to which limits apply."""
        return sum(self.roles[j] == self.roles[0] for j in self.present)

    def with_recording(self, name: str, recording: Recording) -> Self:
        """Put any external sample on the error's scale."""
        return self

    def best(self, columns: Array) -> Array:
        """Average each row's columns of the best role that it has, to stand for the truth."""
        result = np.full(columns.shape[1], np.nan)
        roles = self.present_roles
        for role in np.unique(roles):
            means = np.ma.masked_invalid(columns[: len(roles)][roles == role]).mean(axis=0)
            result = np.where(np.ma.getmaskarray(means), result, np.ma.getdata(means))
        return result

    def restated(self, intercept: float, slope: float, labels: Sequence[str]) -> "ErrorSpec":
        """Carry it through a pipeline, whose ``labels`` hold intercept + slope × the raw values."""
        return self


@dataclass(frozen=True)
class KnownVariance(ErrorSpec):
    variance: float = 0.0
    origin: str = field(default="as stated", compare=False)

    @property
    def noisy(self) -> bool:
        return self.variance > 0

    def restated(self, intercept: float, slope: float, labels: Sequence[str]) -> ErrorSpec:
        origin = self.origin if np.isclose(slope**2, 1) else "as stated, in the transformed units"
        return replace(self, variance=self.variance * slope**2, origin=origin)


@dataclass(frozen=True)
class NoError(ErrorSpec):
    """A censored reading that is otherwise exact. It is noisy, as its limits need a method."""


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
    origin = "that of the stated distribution"
    distribution: Any = field(compare=False)
    #: What a pipeline multiplies the error by.
    slope: float = 1.0
    variance: float = 0.0
    mixture: ErrorDistribution | None = field(default=None, compare=False)

    def bound(self, key: Any, header: Header) -> Self:
        is_continuous = isinstance(self.distribution.dist, stats.rv_continuous)
        variance = self.distribution.var()
        if not (is_continuous and np.ndim(variance) == 0 and 0 < variance < np.inf):
            raise ValueError(
                f"The error of {key!r} must have one continuous distribution with a finite "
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
    origin = "from the stated reliability"
    has_units = False
    reliability: Reliability

    @property
    def noisy(self) -> bool:
        return self.reliability.value < 1


@dataclass(frozen=True)
class RowVariances(ErrorSpec):
    origin = "mean of the error bars"
    has_bars = True
    #: Each row's error bar multiplies this.
    variance = 1.0
    column: Any

    def columns(self, key: Any) -> Sequence[Any]:
        return [key, self.column]

    def read(self, table: Table, positions: tuple[int, ...]) -> Array:
        columns = super().read(table, positions)
        if len(positions) == 1:
            # A table of true values needs no variances.
            return columns
        name = table.names[positions[1]]
        refuse_rows(
            np.isnan(columns[1]) & ~np.isnan(columns[0]),
            f"Column {name!r} holds NaN for a reading's variance",
            "Fill in those variances, or drop the rows.",
        )
        refuse_rows(
            columns[1] < 0,
            f"Column {name!r} holds a negative variance",
            "Correct it. If a scaler has centred this column, use skmeasure.make_pipeline.",
        )
        return np.where(np.isnan(columns[0]), np.nan, columns)

    def restated(self, intercept: float, slope: float, labels: Sequence[str]) -> ErrorSpec:
        return RowVariances(labels[1])


@dataclass(frozen=True, eq=False)
class ExternalSample:
    """A sub-study that was passed as ``data=``, whose rows are not those of X."""

    #: Shape (roles, rows of that sample).
    readings: Array
    table: Table
    #: Predictors whose samples have the same fingerprint were studied in the same rows.
    fingerprint: int
    #: Shape (2, rows of that sample), if the readings are censored.
    limits: Array | None = None


@dataclass(frozen=True)
class Substudy(ErrorSpec):
    """Replicates, validated rows or references: several columns, whose error is estimated."""

    has_units = False
    origin: str = ""
    roles: tuple[Role, ...] = ()
    #: How the user refers to each column. None is the one for which the error is stated.
    references: tuple[Any, ...] = ()
    #: Unbiased readings of different predictors may have correlated errors if these are equal.
    occasions: tuple[Hashable, ...] = ()
    data: Any = field(default=None, compare=False, repr=False)
    transport: str = "error"
    present: tuple[int, ...] = ()
    differential: bool | Literal["auto"] = False
    #: Whether the user stated that the replicates differ by no more than a constant shift.
    exchangeable: bool = False
    outside: ExternalSample | None = None

    @property
    def is_internal(self) -> bool:
        return Role.TRUE in self.roles and self.outside is None

    def columns(self, key: Any) -> Sequence[Any]:
        return [key if self.references[j] is None else self.references[j] for j in self.present]

    def bound(self, key: Any, header: Header) -> Self:
        if self.data is None:
            return self
        table = read_table(self.data, lenient=True)
        references = list(self.columns(key))
        positions = [table.header.position(c, "error_variance", "data") for c in references]
        readings = np.array([table.numbers(position, gaps=True) for position in positions])
        present = tuple(j for j, column in enumerate(references) if header.find(column) is not None)
        if not present:
            # X has one reading, which may go by the predictor's name.
            present = (0,)
            references[0] = references[0] if header.find(key) is None else key
        arrays = (c if isinstance(c, np.ndarray) else c.codes for c in table.columns)
        sample = ExternalSample(readings, table, hash(tuple(array.tobytes() for array in arrays)))
        return replace(
            self, references=tuple(references), data=None, present=present, outside=sample
        )

    def with_recording(self, name: str, recording: Recording) -> Self:
        if self.outside is None:
            return self
        n_limited = self.roles.count(self.roles[0])
        read = recording.read(name, self.outside.readings, n_limited, self.outside.table)
        return replace(
            self, outside=replace(self.outside, readings=read.values, limits=read.limits)
        )

    def with_limit(self, side: int, limit: float) -> Self:
        """Censor any external sample's readings at a lower (−1) or upper (1) limit too."""
        if self.outside is None:
            return self
        readings = self.outside.readings.copy()
        limits = np.outer([-np.inf, np.inf], np.ones(readings.shape[1]))
        if self.outside.limits is not None:
            limits = self.outside.limits.copy()
        limits[(1 + side) // 2] = limit
        limited = slice(self.roles.count(self.roles[0]))
        readings[limited] = np.clip(readings[limited], *limits)
        return replace(self, outside=replace(self.outside, readings=readings, limits=limits))

    def restated(self, intercept: float, slope: float, labels: Sequence[str]) -> ErrorSpec:
        renamed = dict(zip(self.present, labels, strict=True))
        references = tuple(renamed.get(j, column) for j, column in enumerate(self.references))
        outside = self.outside
        if outside:
            outside = replace(outside, readings=intercept + slope * outside.readings)
        if outside and outside.limits is not None:
            outside = replace(outside, limits=np.sort(intercept + slope * outside.limits, axis=0))
        return replace(self, references=references, outside=outside)


EXACT = KnownVariance()


def _substudy(
    origin: str, stated: Replicates | Validation | Reference, roles: dict[Any, Role], count: int
) -> Substudy:
    """Build a sub-study from the role of each of its ``count`` columns."""
    if len(roles) < count:
        raise ValueError(f"{stated!r} uses a column twice. Give each column one role.")
    occasions = tuple(getattr(stated, "occasions", None) or ((origin, j) for j in range(count)))
    return Substudy(
        f"mean over rows, estimated from {origin}",
        tuple(roles.values()),
        tuple(roles),
        occasions,
        stated.data,
        stated.transport,
        tuple(range(count)),
        getattr(stated, "differential", False),
        getattr(stated, "exchangeable", False),
    )


def parse_error(stated: Any) -> ErrorSpec | None:
    """Give the specification of a user's statement, or None if it is no statement of an error."""
    stated, recording = unwrapped(stated)
    match stated:
        case ErrorSpec():
            return stated
        case Reliability(value=1) | Real(real=0) if recording.is_censored:
            return NoError()
        case Reliability():
            return KnownReliability(stated)
        case PerRow() if stated.covariance or stated.weighted != "auto":
            raise ValueError(
                f"{stated!r} describes the error of y, so it belongs in outcome_error. In "
                "error_variance, PerRow takes only a column."
            )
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
        case stats.distributions.rv_frozen():
            return KnownDistribution(stated)
    return None
