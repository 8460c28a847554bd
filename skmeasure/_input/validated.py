"""The models of a column that is read as recorded, beside its true values in some rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .._numerics.batched import Array
from .._text import level_key, listing, refuse_rows
from ..misclassified import Misclassified
from .column import Text
from .error_specs import ErrorSpec, ExternalSample
from .table import Table


@dataclass(frozen=True)
class Validated(ErrorSpec):
    """A column that the model for the noisy variables takes as exact, beside its true values."""

    has_units = False
    #: The column of X that holds the true values, if there is one.
    gold: tuple[Any, ...] = ()

    @property
    def noisy(self) -> bool:
        return False

    @property
    def is_internal(self) -> bool:
        return bool(self.gold)

    def columns(self, key: Any) -> Sequence[Any]:
        return [key, *self.gold]

    def pair(self, table: Table, positions: tuple[int, ...], used: Array | bool) -> Array:
        """What was recorded, and the truth, which is NaN where it is not known."""
        return np.array([table.numbers(positions[0]), table.numbers(positions[1], gaps=True)])

    def variables(self, values: Array) -> Array:
        """The predictor's variables, from one row of a pair."""
        return values[None]

    def restated(self, intercept: float, slope: float, labels: Sequence[str]) -> ErrorSpec:
        return replace(self, gold=tuple(labels[len(labels) - len(self.gold) :]))


@dataclass(frozen=True)
class Misclassification(Validated):
    """Its values are positions in ``labels``."""

    stated: Misclassified | None = None
    differential: bool = False
    transport: str = "error"
    labels: tuple[str, ...] = ()
    #: If not, the labels are numbers, and the column keeps its one slope.
    dummies: bool = True
    #: As stated, in the order of the labels.
    matrix: Array | None = field(default=None, compare=False)
    outside: ExternalSample | None = None
    #: That sample's recorded and true outcomes, until y's classes are known.
    unread: Table | None = field(default=None, compare=False)

    @property
    def is_internal(self) -> bool:
        return bool(self.gold) and self.outside is None

    def codes(self, table: Table, position: int, used: Array | bool = True) -> Array:
        """NaN for a gap."""
        if isinstance(column := table.columns[position], Text):
            labels, codes = column.levels, column.codes
        else:
            values, codes = np.unique(column, return_inverse=True)
            labels = tuple(map(level_key, values[~np.isnan(values)]))
        known = {level_key(label): j for j, label in enumerate(self.labels)}
        places = (known.get(level_key(each), -1 if each.strip() else np.nan) for each in labels)
        result = np.array([*places, np.nan])[codes]
        if len(unknown := np.unique(codes[(result < 0) & used])):
            raise ValueError(
                f"Column {table.names[position]!r} holds {listing(labels[j] for j in unknown)}, "
                f"but the recorded levels are {listing(self.labels, 20)}. Code the true and the "
                "recorded levels alike, with NaN where there is no true one."
            )
        return np.where(result < 0, 0, result)

    def pair(self, table: Table, positions: tuple[int, ...], used: Array | bool) -> Array:
        codes = [self.codes(table, position, used) for position in positions]
        refuse_rows(
            np.isnan(codes[0]),
            f"Column {table.names[positions[0]]!r} is missing (NaN)",
            "Drop those rows: a misclassified column needs a recorded level in each.",
        )
        return np.array([*codes, codes[0] * np.nan][:2])

    def variables(self, values: Array) -> Array:
        if self.dummies:
            return 1.0 * (values == np.arange(1, len(self.labels))[:, None])
        return np.array(self.labels, dtype=float)[None, values.astype(int)]
