"""Read a data frame, array or list as named columns of numbers or text."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import narwhals as nw
import numpy as np
from sklearn.utils import check_array

from .._numerics.batched import Array
from .._text import listing, refuse_rows

MAX_LEVELS = 200


@dataclass(frozen=True)
class Text:
    """A text column as positions in ``levels``; −1 is missing."""

    codes: Array
    levels: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, row: int) -> str:
        return self.levels[self.codes[row]]


@dataclass(frozen=True)
class Table:
    names: tuple[str, ...]
    columns: tuple[Array | Text, ...]
    #: A data frame's own column labels, which need not be strings.
    labels: tuple[Any, ...] | None = None
    #: The positions of a data frame's columns that held numbers as text.
    parsed: tuple[int, ...] = ()

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.columns[0]), len(self.columns)

    def position(self, column: Any, parameter: str) -> int:
        """The position of a column that ``parameter`` gives by name or position."""
        if isinstance(column, str) and column in self.names:
            return self.names.index(column)
        if isinstance(column, Integral) and not isinstance(column, bool):
            position = int(column)
            if self.labels and column in self.labels and self.labels.index(column) != position:
                raise ValueError(
                    f"{parameter} refers to column {column}, which is the label of one column and "
                    "could be the position of another. Give the columns text names."
                )
            if -len(self.names) <= position < len(self.names):
                return position % len(self.names)
        hint = "" if self.labels else " X has no column names: use positions, or pass a data frame."
        raise ValueError(
            f"{parameter} refers to {column!r}, which is not a column of X. "
            f"The columns are {listing(self.names, 40)}.{hint}"
        )

    def numbers(self, position: int, *, gaps: bool = False) -> Array:
        """A numeric column, checked to be finite. With ``gaps`` it may hold NaN."""
        column, name = self.columns[position], self.names[position]
        if isinstance(column, Text):
            if column.levels:
                raise ValueError(
                    f"Column {name!r} must hold numbers, but holds text such as "
                    f"{column.levels[-1]!r}. Convert it, with NaN for a missing value."
                )
            column = np.full(len(column), np.nan)
        refuse_rows(
            np.isinf(column) if gaps else ~np.isfinite(column),
            f"Column {name!r} holds {'infinity' if gaps else 'NaN or infinity'}",
            "Drop or correct those rows; imputing a noisy column would misstate its error.",
        )
        return column


class PipelineTable(Table):
    """What a pipeline hands its last step, whose own parameters are for the raw columns."""


def read_table(X: Any, *, lenient: bool = False) -> Table:
    """With ``lenient``, a column that no fit could take is a placeholder: a step may mend it."""
    if isinstance(X, Table):
        return X
    frame, labels = nw.from_native(X, eager_only=True, pass_through=True), None
    parsed: tuple[int, ...] = ()
    if isinstance(frame, nw.DataFrame):
        if 0 in frame.shape:
            raise ValueError(f"X has shape {frame.shape}; it needs at least one row and column.")
        labels, n_rows = tuple(frame.columns), len(frame)
        names = tuple(map(str, labels))
        readers = [partial(_read_series, series) for series in frame.iter_columns()]
        parsed = tuple(j for j, dtype in enumerate(frame.schema.values()) if dtype == nw.String)
    else:
        X = np.ma.filled(X.astype(float), np.nan) if np.ma.isMaskedArray(X) else X
        array = check_array(X, dtype=None, ensure_all_finite=False, input_name="X")
        names, n_rows = tuple(f"x{j}" for j in range(array.shape[1])), len(array)
        if array.dtype.kind in "biuf":
            return Table(names, tuple(array.astype(float, copy=False).T))
        readers = [
            partial(_read_objects, *pair) for pair in zip(names, array.T.tolist(), strict=True)
        ]
    columns = (_or_placeholder(read, n_rows) if lenient else read() for read in readers)
    return Table(names, tuple(columns), labels, parsed)


def _or_placeholder(read: Callable[[], Array | Text], n_rows: int) -> Array | Text:
    with suppress(TypeError, ValueError):
        if not isinstance(column := read(), Text) or len(column.levels) <= MAX_LEVELS:
            return column
    return Text(np.zeros(n_rows, dtype=int), ("text",))


def _read_series(series: Any) -> Array | Text:
    name, dtype = str(series.name), series.dtype
    if dtype.is_numeric() or dtype == nw.Boolean:
        return np.asarray(series.cast(nw.Float64).to_numpy(), dtype=float)
    if dtype.is_temporal():
        raise ValueError(f"Column {name!r} holds dates or times. Convert it to a number of days.")
    missing = series.is_null().to_list()
    values = [None if gap else value for value, gap in zip(series.to_list(), missing, strict=True)]
    if dtype == nw.Enum:
        return _encode(values, dtype.categories)
    if dtype == nw.Categorical:
        # Only pandas keeps an order of its own choosing for unordered categories.
        declared = series.to_native().cat.categories if series.implementation.is_pandas() else ()
        return _encode(values, list(declared))
    return _read_objects(name, values)


def _read_objects(name: str, values: list[Any]) -> Array | Text:
    words = {value for value in values if isinstance(value, str) and not _is_number(value)}
    if not words:
        return np.array([np.nan if value is None else float(value) for value in values])
    present = [value if value == value else None for value in values]
    numbers = {value for value in present if value is not None} - words
    if len(numbers) > max(len(words), 5):
        raise ValueError(
            f"Column {name!r} mixes numbers with text such as {min(words)!r}. Convert it to "
            "numbers, with NaN for a missing value, or give it a categorical dtype."
        )
    return _encode(present, ())


def _is_number(word: str) -> bool:
    try:
        float(word)
    except ValueError:
        return False
    return True


def _encode(values: list[Any], declared: Sequence[Any]) -> Text:
    seen = {str(value) for value in values if value is not None}
    levels = [str(level) for level in declared if str(level) in seen] or sorted(seen)
    code = {level: j for j, level in enumerate(levels)}
    codes = np.array([-1 if value is None else code[str(value)] for value in values])
    return Text(codes, tuple(levels))
