"""Take columns out of the user's table, and compute those that a formula derives from them.

Whatever library holds the table, they become pandas's, which formulaic brings.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import narwhals as nw
import numpy as np

from .._input.column import Text, as_array, declared_categories, label_text, read_column
from .._numerics.batched import Array
from .._text import level_key, listing
from .expression import Expression, Grades

if TYPE_CHECKING:
    import pandas as pd


class Data:
    """The user's table. A column is looked at only when it is asked for."""

    def __init__(self, table: Any) -> None:
        import pandas as pd

        if isinstance(table, Mapping):
            table = pd.DataFrame(table)
        if not isinstance(table, pd.DataFrame):
            table = nw.from_native(table, pass_through=True)
            if isinstance(table, nw.LazyFrame):
                raise ValueError("The table is a lazy frame, without rows yet. Call its collect().")
            if not isinstance(table, nw.DataFrame):
                raise TypeError(
                    "A formula needs a data frame, whose columns have names; got "
                    f"{type(table).__name__}."
                )
        self._table = table
        self.labels = list(table.columns)
        self.index = table.index if isinstance(table, pd.DataFrame) else pd.RangeIndex(len(table))

    def __contains__(self, name: Any) -> bool:
        return name in self.labels

    def __len__(self) -> int:
        return len(self.index)

    def require(self, name: Any) -> None:
        if self.labels.count(name) > 1:
            raise ValueError(f"The table has several columns called {name!r}. Keep one.")
        if name not in self:
            raise ValueError(
                f"The table has no column {name!r}. It has {listing(self.labels, 40)}. A formula "
                "sees no Python variable: add it to the table, or write its value into the formula."
            )

    def __getitem__(self, name: Any) -> "pd.Series":
        import pandas as pd

        self.require(name)
        if isinstance(self._table, pd.DataFrame):
            return self._table[name]
        series = self._table.get_column(name)
        values = as_array(series)
        if series.dtype in (nw.Categorical, nw.Enum):
            levels, is_ordered = declared_categories(series)
            values = pd.Categorical(values, levels or None, is_ordered)
        elif series.dtype.is_integer() and series.null_count():
            values = pd.array(values)
        return pd.Series(values, name=name)

    def series(self, values: Any, name: Any = None) -> "pd.Series":
        import pandas as pd

        return pd.Series(values, index=self.index, name=name)

    def frame(self, columns: Mapping[Any, "pd.Series"]) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame({name: c.array for name, c in columns.items()}, index=self.index)

    def take(self, rows: Array) -> Any:
        if isinstance(self._table, nw.DataFrame):
            return self._table[rows].to_native()
        return self._table.iloc[rows]

    def read(self, name: Any) -> Array | Text:
        values = self[name]
        column = read_column(f"Column {name!r}", values)
        if isinstance(column, Text) and getattr(values.dtype, "ordered", False):
            return Grades(**vars(column), order=tuple(map(str, values.cat.categories)))
        return column


@dataclass(frozen=True)
class Source:
    """How a column of X comes from the table."""

    expression: Expression
    is_category: bool = False
    #: The levels that a category begins with, of which the first is its reference.
    first_levels: tuple[Any, ...] = ()

    @property
    def columns(self) -> list[str]:
        return self.expression.columns

    def is_in(self, data: Data) -> bool:
        return all(column in data for column in self.columns)

    def values(self, data: Data) -> "pd.Series":
        expression = self.expression
        if expression.is_column:
            values = data[expression.value]
        elif expression.function == "strata":
            values = _combinations([Source(part).values(data) for part in expression.arguments])
        else:
            columns = {name: data.read(name) for name in self.columns}
            values = data.series(expression.evaluate(columns))
        return self._as_category(values) if self.is_category else values

    def gaps(self, data: Data) -> Array:
        """Mark the rows that lack a value. The logarithm of a negative number is no gap."""
        lacks_input = np.any([data[name].isna() for name in self.columns], axis=0)
        if self.expression.is_column or not lacks_input.any():
            return np.asarray(lacks_input)
        return np.asarray(lacks_input & self.values(data).isna().to_numpy())

    def _as_category(self, values: "pd.Series") -> "pd.Series":
        values = values.astype("category").cat.remove_unused_categories()
        # A gap turns 1 into 1.0, and True into an object, which must not rename the levels.
        labels = [c if isinstance(c, str) else _label(c) for c in values.cat.categories]
        first = [level_key(level) for level in self.first_levels]

        def rank(label: str) -> int:
            return first.index(level_key(label)) if level_key(label) in first else len(first)

        values = values.cat.rename_categories(labels)
        return values.cat.reorder_categories(sorted(labels, key=rank), ordered=False)


def _label(level: Any) -> str:
    return str(level) if isinstance(level, bool | np.bool_) else label_text(level)


def _combinations(columns: list["pd.Series"]) -> "pd.Series":
    """Label each combination of several columns' values, such as "1, north"."""
    texts = [column.astype(object).map(label_text, na_action="ignore") for column in columns]
    quoted = [text.map(_unambiguous, na_action="ignore").astype("string") for text in texts]
    return quoted[0].str.cat([text.to_numpy() for text in quoted[1:]], sep=", ")


def _unambiguous(label: str) -> str:
    return repr(label) if "," in label else label
