"""Error bars on a continuous y: match them to the columns of X, and read them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np

from .._numerics.batched import Array
from ..error_statements import PerRow
from .header import Header
from .predictor import Predictor, find_predictor
from .table import Table


@dataclass(frozen=True)
class Covariance:
    """A part of the covariance of y's error with that of one predictor."""

    predictor: Any
    #: A column, or a float that all the rows share.
    source: Any
    #: What a pipeline multiplies the predictor by.
    slope: float = 1.0


@dataclass(frozen=True)
class StatedBars:
    """The error of y. Once it is bound, a column is a ``Predictor``, and a predictor is a name."""

    #: A column, or a float that all the rows share.
    variance: Any
    covariances: tuple[Covariance, ...] = ()
    weighted: bool | Literal["auto"] = "auto"

    @classmethod
    def parse(cls, stated: Any) -> "StatedBars | None":
        """Read ``outcome_error``. None if it states something other than error bars."""
        match stated:
            case StatedBars():
                return stated
            case PerRow():
                pairs = (stated.covariance or {}).items()
                covariances = tuple(Covariance(key, _source(value)) for key, value in pairs)
                return cls(_source(stated.column), covariances, stated.weighted)
            case Real() if not isinstance(stated, bool):
                return cls(float(stated))
        return None

    @property
    def columns(self) -> list[Any]:
        sources = [self.variance, *(part.source for part in self.covariances)]
        return list(dict.fromkeys(source for source in sources if not isinstance(source, float)))

    def with_columns(self, table: Table) -> "StatedBars":
        """Find its columns in a table."""

        def find(source: Any) -> Any:
            if isinstance(source, float):
                return source
            key = source.name if isinstance(source, Predictor) else source
            position = table.header.position(key, "outcome_error")
            return Predictor(table.names[position], (position,), (table.names[position],))

        if isinstance(self.variance, float) and not 0 <= self.variance < np.inf:
            raise ValueError(
                f"The error variance of y must be finite, and zero or more; got {self.variance}."
            )
        covariances = tuple(replace(part, source=find(part.source)) for part in self.covariances)
        return replace(self, variance=find(self.variance), covariances=covariances)

    def with_predictors(self, header: Header, predictors: tuple[Predictor, ...]) -> "StatedBars":
        """Name the predictor of each covariance."""
        covariances = []
        for part in self.covariances:
            j = find_predictor(header, predictors, part.predictor, "The covariance of y's error")
            covariances.append(replace(part, predictor=predictors[j].name))
        return replace(self, covariances=tuple(covariances))

    def restated(self, slopes: Mapping[str, Mapping[str, float]]) -> "StatedBars":
        """Carry it through a pipeline, given each output's slope in each raw predictor."""
        covariances = tuple(
            Covariance(output, part.source, part.slope * slope)
            for part in self.covariances
            for output, slope in slopes[part.predictor].items()
            if slope
        )
        return replace(self, covariances=covariances)

    def read(self, table: Table, noisy: Sequence[Predictor]) -> Array:
        """Read y's variance, then its covariance with each noisy predictor: (1 + noisy, rows).

        New rows need no bars, so these may be NaN.
        """

        def values(source: Predictor | float) -> Array | float:
            if isinstance(source, Predictor):
                return table.numbers(source.positions[0], gaps=True)
            return source

        result = np.zeros((1 + len(noisy), table.shape[0]))
        result[0] = values(self.variance)
        rows = {predictor.name: j for j, predictor in enumerate(noisy, 1)}
        for part in self.covariances:
            if part.predictor in rows:
                result[rows[part.predictor]] += part.slope * values(part.source)
        return result

    def refuse_covariances(self, predictors: Sequence[Predictor]) -> None:
        """Refuse a covariance with a predictor whose error is not a stated, classical one."""
        correlated = {part.predictor for part in self.covariances}
        for predictor in (p for p in predictors if p.name in correlated):
            if not predictor.noisy:
                raise ValueError(
                    f"outcome_error has a covariance with {predictor.name!r}, which has no error "
                    "variance. State that in error_variance, or leave the covariance out."
                )
            if predictor.error.has_substudy:
                raise ValueError(
                    f"outcome_error has a covariance with {predictor.name!r}, whose error is "
                    "estimated from a sub-study, so it is not clear which measurement is meant. "
                    "Give it one reading, with a variance, a Reliability or a PerRow."
                )


def _source(stated: Any) -> Any:
    """An integer is a column's position, and any other number is shared by all the rows."""
    is_shared = isinstance(stated, Real) and not isinstance(stated, Integral)
    return float(stated) if is_shared else stated
