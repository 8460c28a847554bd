"""Read a data frame, array or list as columns of numbers or text."""

import datetime
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Real
from typing import Any, Self

import narwhals as nw
import numpy as np
from sklearn.utils import check_array

from .._numerics.batched import Array
from .._text import or_no_weight, refuse_rows
from .header import Header
from .weights import read_weights, stand_ins_of

MAX_LEVELS = 200
#: An ordered categorical with more numbers than this is a quantity. Stata's files read that way.
MOST_ORDINAL_LEVELS = 12
_TIMES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)
_GAPS = {"None", "nan", "<NA>", "NaT"}


@dataclass(frozen=True)
class Text:
    """A text column as positions in ``levels``; −1 is missing."""

    codes: Array
    levels: tuple[str, ...]
    #: Whether the column's type says that it holds categories.
    categorical: bool = False
    #: In a placeholder for too many levels: the column itself.
    whole: "Text | None" = None

    def take(self, rows: Array) -> "Text":
        return replace(self, codes=self.codes[rows], whole=self.whole and self.whole.take(rows))

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, row: int) -> str:
        return self.levels[self.codes[row]]

    @property
    def words(self) -> list[str]:
        """The levels that are not numbers."""
        return [level for level in self.levels if not _is_number(level)]

    def as_numbers(self) -> Array:
        return np.array([*map(float, self.levels), np.nan])[self.codes]


@dataclass(frozen=True)
class Table:
    header: Header
    columns: tuple[Array | Text, ...]
    #: The row labels, where the frame has any.
    index: Any = None
    #: The positions of a data frame's columns that held numbers as text.
    parsed: tuple[int, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return self.header.names

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.columns[0]), len(self.columns)

    def take(self, rows: Array) -> Self:
        """Its index stays that of the user's rows."""
        columns = (c.take(rows) if isinstance(c, Text) else c[rows] for c in self.columns)
        return replace(self, columns=tuple(columns))

    def numbers(self, position: int, *, gaps: bool = False) -> Array:
        """A numeric column, checked to be finite. With ``gaps`` it may hold NaN."""
        column, name = self.columns[position], self.names[position]
        if isinstance(column, Text):
            if column.words:
                raise ValueError(
                    f"Column {name!r} must hold numbers, but holds text such as "
                    f"{column.words[-1]!r}. Convert it, with NaN for a missing value."
                )
            column = column.as_numbers()
        refuse_rows(
            np.isinf(column) if gaps else ~np.isfinite(column),
            f"Column {name!r} holds {'infinity' if gaps else 'NaN or infinity'}",
            f"Drop or correct those rows{or_no_weight()}. Impute only exact columns.",
        )
        return column


@dataclass(frozen=True)
class PipelineTable(Table):
    """What a pipeline hands its last step, whose own parameters are for the raw columns."""

    #: The rows as the user gave them, which are the ones that the checks should speak of.
    raw: Table | None = None
    #: For each raw column that reaches the model as it was or rescaled: its position here, or
    #: None if it arrives mixed or encoded.
    reached: dict[int, int | None] = field(default_factory=dict)

    def take(self, rows: Array) -> Self:
        return replace(Table.take(self, rows), raw=self.raw and self.raw.take(rows))


def read_table(X: Any, sample_weight: Any = None, *, lenient: bool = False) -> Table:
    """A row without weight is not read: it gets a copy of the first that has some.

    With ``lenient``, a column that no fit could take is a placeholder: a step may mend it.
    """
    if isinstance(X, Table):
        return X if (rows := _stand_ins(X.shape[0], sample_weight)) is None else X.take(rows)
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise ValueError("X is a lazy frame, which holds no rows yet. Pass X.collect().")
    if isinstance(frame, nw.DataFrame):
        return _read_frame(frame, sample_weight, lenient)
    X = np.ma.filled(X.astype(float), np.nan) if np.ma.isMaskedArray(X) else X
    array = check_array(X, dtype=None, ensure_all_finite=False, input_name="X")
    array = array if (rows := _stand_ins(len(array), sample_weight)) is None else array[rows]
    header = Header(tuple(f"x{j}" for j in range(array.shape[1])))
    if array.dtype.kind in "biuf":
        return Table(header, tuple(np.ascontiguousarray(array.T, dtype=float)))
    readers = [
        partial(_read_objects, name, list(column))
        for name, column in zip(header.names, array.T, strict=True)
    ]
    return Table(header, _read_all(readers, len(array), lenient))


def _stand_ins(n_rows: int, sample_weight: Any) -> Array | None:
    if sample_weight is None or (weights := read_weights(n_rows, sample_weight)).all():
        return None
    return stand_ins_of(weights)


def with_gaps(X: Any, trained: Header, optional: list[int]) -> Any:
    """X with NaN in those of these training columns that it lacks, if it lacks no other."""
    if not optional:
        return X
    frame, width = nw.from_native(X, eager_only=True, pass_through=True), len(trained)
    if isinstance(frame, nw.DataFrame) and (labels := trained.labels):
        absent = [labels[p] for p in optional if labels[p] not in frame.columns]
        if not absent or frame.columns != [label for label in labels if label not in absent]:
            return X
        gaps = (nw.lit(np.nan).alias(label) for label in absent)
        return frame.with_columns(gaps).select(nw.col(*labels)).to_native()
    if isinstance(frame, nw.DataFrame) or np.shape(X)[1:] != (width - len(optional),):
        return X
    array = np.asarray(X)
    array = array.astype(float if array.dtype.kind in "biuf" else object)
    return np.insert(array, np.subtract(optional, range(len(optional))), np.nan, axis=1)


def is_gap(value: Any) -> bool:
    """Whether one object stands for a missing value."""
    return not isinstance(value, str) and str(value) in _GAPS


def as_text(value: Any) -> Any:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value


def declared_categories(series: nw.Series[Any]) -> tuple[list[Any], bool]:
    """A categorical's own levels, if it has chosen their order, and whether that is a ranking."""
    native = series.to_native()
    if series.implementation.is_pandas() and hasattr(native, "cat"):
        return list(native.cat.categories), native.cat.ordered
    if isinstance(series.dtype, nw.Enum):
        return list(series.dtype.categories), True
    # Elsewhere, an unordered column lists its levels as it happened to meet them.
    if series.dtype == nw.Categorical and not series.implementation.is_polars():
        arrow = series.to_arrow()
        return (arrow.dictionary.to_pylist(), True) if arrow.type.ordered else ([], False)
    return [], False


def _read_frame(frame: nw.DataFrame[Any], sample_weight: Any, lenient: bool) -> Table:
    if 0 in frame.shape:
        raise ValueError(f"X has shape {frame.shape}; it needs at least one row and column.")
    header = Header(tuple(map(str, frame.columns)), tuple(frame.columns))
    rows = _stand_ins(len(frame), sample_weight)
    series = list((frame if rows is None else frame[rows]).iter_columns())
    readers = [partial(_read_series, *pair) for pair in zip(header.names, series, strict=True)]
    columns = _read_all(readers, len(frame), lenient)
    parsed = tuple(
        j
        for j, (each, column) in enumerate(zip(series, columns, strict=True))
        if not (each.dtype.is_numeric() or isinstance(column, Text))
        and each.dtype not in (nw.Categorical, nw.Enum)
        and any(isinstance(value, str | bytes) for value in each.drop_nulls().head(1).to_list())
    )
    return Table(header, columns, nw.maybe_get_index(frame), parsed)


def _read_all(
    readers: Sequence[Callable[[], Array | Text]], n_rows: int, lenient: bool
) -> tuple[Array | Text, ...]:
    return tuple(_or_placeholder(read, n_rows) if lenient else read() for read in readers)


def _or_placeholder(read: Callable[[], Array | Text], n_rows: int) -> Array | Text:
    # As labels, a column that cannot be read is missing.
    whole = Text(np.full(n_rows, -1), ())
    with suppress(TypeError, ValueError):
        if not isinstance(column := read(), Text) or len(column.levels) <= MAX_LEVELS:
            return column
        whole = column
    return Text(np.zeros(n_rows, dtype=int), ("text",), whole=whole)


def _read_series(name: str, series: nw.Series[Any]) -> Array | Text:
    if series.dtype.is_numeric() or series.dtype == nw.Boolean:
        return np.asarray(series.cast(nw.Float64).to_numpy(), dtype=float)
    if series.dtype not in (nw.Categorical, nw.Enum):
        return _read_objects(name, series.to_list())
    declared, ordered = declared_categories(series)
    text = replace(_encode(series.to_list(), declared), categorical=True)
    n_numbers = sum(isinstance(level, Real) for level in declared)
    is_quantity = ordered and n_numbers > MOST_ORDINAL_LEVELS and not text.words
    return text.as_numbers() if is_quantity else text


def _read_objects(name: str, values: list[Any]) -> Array | Text:
    if any(issubclass(kind, _TIMES) for kind in set(map(type, values))):
        raise ValueError(f"Column {name!r} holds dates or times. Convert it to a number of days.")
    if all(map(_is_number, {value for value in values if isinstance(value, str | bytes)})):
        try:
            return np.array([np.nan if is_gap(value) else float(value) for value in values])
        except TypeError as error:
            raise TypeError(f"Column {name!r} must hold numbers or text: {error}.") from None
    text = _encode(values, ())
    if len(text.levels) - len(text.words) > max(len(text.words), 5):
        raise ValueError(
            f"Column {name!r} mixes numbers with text such as {min(text.words)!r}. Convert it to "
            "numbers, with NaN for a missing value, or give it a categorical dtype."
        )
    return text


def _is_number(word: str | bytes) -> bool:
    try:
        float(word)
    except ValueError:
        return False
    # Python reads '2009_10' as 200910.
    return "_" not in as_text(word)


def _encode(values: list[Any], declared: Sequence[Any]) -> Text:
    texts = [None if is_gap(value) else str(as_text(value)) for value in values]
    seen = {text for text in texts if text is not None}
    levels = [text for level in declared if (text := str(as_text(level))) in seen] or sorted(seen)
    code = {None: -1} | {level: j for j, level in enumerate(levels)}
    return Text(np.array([code[text] for text in texts]), tuple(levels))
