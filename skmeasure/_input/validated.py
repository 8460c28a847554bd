"""The specifications of a column whose error is not additive: a category, or any surrogate.

Such a column is read as recorded, beside its true values where the rows have them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from .._numerics.batched import Array
from .._text import level_key, listing, refuse_rows
from ..misclassified import Misclassified
from .column import Text
from .error_specs import ErrorSpec, ExternalSample
from .table import Table


@dataclass(frozen=True)
class Validated(ErrorSpec):
    """A surrogate with no error model, as a two-phase fit has. It does not count as noisy."""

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
        """Read the recorded and the true values, with shape (2, rows) and NaN where unknown."""
        return np.array([table.numbers(positions[0]), table.numbers(positions[1], gaps=True)])

    def variables(self, values: Array) -> Array:
        """Turn the recorded or the true values into variables, of shape (variables, rows)."""
        return values[None]

    def restated(self, intercept: float, slope: float, labels: Sequence[str]) -> ErrorSpec:
        return replace(self, gold=tuple(labels[len(labels) - len(self.gold) :]))


@dataclass(frozen=True)
class Misclassification(Validated):
    """A misclassified category. Its values are positions in ``labels``."""

    #: None if the matrix is to be estimated from validated rows.
    stated: Misclassified | None = None
    differential: bool | Literal["auto"] = False
    transport: str = "error"
    labels: tuple[str, ...] = ()
    #: Whether it becomes dummies. If not, the labels are numbers, and it keeps one slope.
    dummies: bool = True
    #: Shape (true levels, recorded levels): the stated matrix, in the order of the labels.
    matrix: Array | None = field(default=None, compare=False)
    outside: ExternalSample | None = None
    #: The external sample's recorded and true outcomes, until y's classes are known.
    unread: Table | None = field(default=None, compare=False)

    @property
    def is_internal(self) -> bool:
        return bool(self.gold) and self.outside is None

    def codes(self, table: Table, position: int, used: Array | bool = True) -> Array:
        """Give each row's position in ``labels``, or NaN. An unused row may hold any level."""
        if isinstance(column := table.columns[position], Text):
            labels, codes = column.levels, column.codes
        else:
            values, codes = np.unique(column, return_inverse=True)
            labels = tuple(map(level_key, values[~np.isnan(values)]))
        known = {level_key(label): j for j, label in enumerate(self.labels)}
        # Blank text is missing, and any other unknown level is marked by −1.
        places = (known.get(level_key(label), -1 if label.strip() else np.nan) for label in labels)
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
        true = codes[1] if len(codes) > 1 else np.full(len(codes[0]), np.nan)
        return np.array([codes[0], true])

    def variables(self, values: Array) -> Array:
        if self.dummies:
            return 1.0 * (values == np.arange(1, len(self.labels))[:, None])
        return np.array(self.labels, dtype=float)[None, values.astype(int)]
