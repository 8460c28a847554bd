"""Read one column as numbers, text or labels, whatever library holds it.

The columns of X, y, the weights, the clusters and the strata all pass through ``as_array``, so a
missing value is recognised in the same way in each.
"""

import datetime
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from numbers import Integral, Real
from types import NoneType
from typing import Any
from uuid import UUID

import narwhals as nw
import numpy as np

from .._numerics.batched import Array
from .._text import refuse_rows

#: An ordered categorical with more numbers than this is a quantity. Stata's files read that way.
MOST_ORDINAL_LEVELS = 12
_TIMES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)
_MISSING_OBJECTS = {"None", "nan", "NaN", "<NA>", "NaT"}
#: What a missing label becomes in a file, or under ``astype(str)``.
_MISSING_LABELS = ["", "nan", "<NA>", "NaT"]


@dataclass(frozen=True)
class Text:
    """A text column as positions in ``levels``; −1 is missing."""

    codes: Array
    levels: tuple[str, ...]
    #: Whether the column's type says that it holds categories.
    categorical: bool = False
    #: Whether it stands in for a column that no fit could take as a predictor.
    is_placeholder: bool = False

    def take(self, rows: Array) -> "Text":
        return replace(self, codes=self.codes[rows])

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


def as_series(values: Any) -> nw.Series[Any] | None:
    """Wrap a column of pandas, polars or Arrow. None for anything else."""
    if isinstance(values, np.ndarray):
        return None
    pandas, pyarrow = nw.dependencies.get_pandas(), nw.dependencies.get_pyarrow()
    if pandas and isinstance(values, pandas.Categorical | pandas.CategoricalIndex):
        values = pandas.Series(values)
    elif pyarrow and isinstance(values, pyarrow.Array):
        values = pyarrow.chunked_array([values])
    series = nw.from_native(values, allow_series=True, pass_through=True)
    return series if isinstance(series, nw.Series) else None


def as_frame(values: Any) -> Any:
    """Wrap a data frame. An array is told apart first, as asking every library about it is slow."""
    return values if isinstance(values, np.ndarray) else nw.from_native(values, pass_through=True)


def columns_of(values: Any, name: str) -> list[Any]:
    """Split an argument, which may be one column or a table. Each column keeps its type."""
    if isinstance(values, str):
        raise ValueError(f"{name} takes the values themselves, such as table[{values!r}].")
    if isinstance(frame := as_frame(values), nw.DataFrame):
        return list(frame.iter_columns())
    if (series := as_series(values)) is not None:
        return [series]
    return list(np.atleast_2d(as_array(values).T))


def frame_columns(frame: nw.DataFrame[Any]) -> list[Array | nw.Series[Any]]:
    """Split a frame. Pandas's plain numbers come as arrays, as it is slow to wrap each of them."""
    if not frame.implementation.is_pandas():
        return list(frame.iter_columns())
    return [
        column.to_numpy() if _holds_plain_numbers(column) else frame[:, position]
        for position, (_, column) in enumerate(frame.to_native().items())
    ]


def _holds_plain_numbers(column: Any) -> bool:
    return isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf"


def as_array(values: Any) -> Array:
    """Convert values, keeping their shape and type, with NaN or None where one is missing."""
    if (series := as_series(values)) is not None:
        plain = series.dtype.is_integer() or series.dtype == nw.Boolean
        if series.dtype.is_float() or (plain and not series.null_count()):
            return np.asarray(series.to_numpy())
        return np.fromiter(series.to_list(), object, len(series))
    if isinstance(frame := as_frame(values), nw.DataFrame):
        return np.column_stack([as_array(column) for column in frame.iter_columns()])
    if np.ma.isMaskedArray(values) and np.ma.is_masked(values):
        filler: Any = np.nan if values.dtype.kind == "f" else None
        return np.where(values.mask, filler, values.data)
    # NumPy would turn a list's NaN into text beside text, and round its long integers.
    array = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
    return array.astype(object) if array.dtype.kind in "ST" else array


def is_missing(values: Array) -> Array:
    """Mark the missing or infinite values in one column from ``as_array``."""
    if values.dtype.kind in "fmM":
        return ~np.isfinite(values)
    if values.dtype != object:
        return np.zeros(len(values), dtype=bool)
    return np.array([_is_missing_object(value) for value in values], dtype=bool)


def common_type(values: Array) -> Array:
    """Convert objects to NumPy's numbers if all are numbers, and otherwise decode any bytes."""
    if values.dtype != object:
        return values
    kinds = set(map(type, values))
    if all(issubclass(kind, Real | np.bool_) for kind in kinds):
        return np.array(values.tolist())
    if all(issubclass(kind, Real | Decimal) for kind in kinds):
        # Databases give whole numbers as decimals too, and a float could round a long one.
        is_whole = all(np.isfinite(float(value)) and value == int(value) for value in values)
        return np.array(list(map(int if is_whole else float, values)))
    return np.fromiter(map(_decoded, values), object, len(values))


def read_column(name: str, column: Any) -> Array | Text:
    """Read floats, with NaN where one is missing, or else text. ``name`` is for a refusal."""
    if type(column) is np.ndarray and column.dtype.kind in "biuf":
        # Asking whether it is a series is slow, for each of a thousand columns.
        return np.ascontiguousarray(column, float)
    if (series := as_series(column)) is not None:
        if series.dtype.is_numeric() or series.dtype == nw.Boolean:
            return np.asarray(series.cast(nw.Float64).to_numpy(), dtype=float)
        if series.dtype in (nw.Categorical, nw.Enum):
            return _read_categorical(series)
    values = as_array(column) if series is None else series
    if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
        return values.astype(float, copy=False)
    distinct, positions = _distinct(values)
    return _read_objects(name, distinct).take(positions)


def _distinct(column: Array | nw.Series[Any]) -> tuple[list[Any], Array]:
    """Give the values to be read, so that each is read once, and each row's position among them."""
    if isinstance(column, nw.Series) and column.implementation.is_pandas():
        native = column.to_native()
        if native.dtype.name in ("str", "string", "category"):
            positions, labels = native.factorize(use_na_sentinel=False)
            return labels.tolist(), positions
    values = column.to_list() if isinstance(column, nw.Series) else list(column)
    # Other objects may have no hash, or be equal though they are spelled differently, as 1 and 1.0.
    if set(map(type, values)) - {str, NoneType} not in (set(), {int}, {float}):
        return values, np.arange(len(values))
    position = {value: j for j, value in enumerate(dict.fromkeys(values))}
    return list(position), np.fromiter(map(position.__getitem__, values), int, len(values))


def _advice_on_limits(column: Text) -> str:
    if not any(word.lstrip().startswith(("<", ">", "≤", "≥")) for word in column.words):
        return ""
    return " A reading beyond a limit is not missing: give it the limit, and state Censored."


def as_numbers(name: str, column: Array | Text) -> Array:
    """Refuse a column from ``read_column`` unless it holds numbers."""
    if not isinstance(column, Text):
        return column
    if column.words:
        raise ValueError(
            f"{name} must hold numbers, but holds text such as {column.words[-1]!r}. Convert it, "
            f"with NaN for a missing value.{_advice_on_limits(column)}"
        )
    return column.as_numbers()


def read_labels(name: str, values: Array) -> tuple[Array, Array]:
    """Give each row's position among the sorted labels, and those labels.

    Text is never read as a number, so "1.1" and "1.10" name different groups.
    """
    remedy = "Give every row a label."
    refuse_rows(is_missing(values), f"{name} is missing (NaN)", remedy)
    values = common_type(values)
    if values.dtype == object:
        values = np.array([label_text(value) for value in values])
    if values.dtype.kind == "U":
        blank = np.isin(np.char.strip(values), _MISSING_LABELS)
        refuse_rows(blank, f"{name} is missing (NaN)", remedy)
    if values.dtype.kind == "f":
        refuse_rows(
            np.abs(values) >= 2.0 ** (np.finfo(values.dtype).nmant + 1),
            f"{name} is a floating-point number too long to keep its last digits",
            "Read the labels as text or as integers.",
        )
    labels, codes = np.unique(values, return_inverse=True)
    return codes, labels


def label_text(label: Any) -> str:
    """Spell a label, so that the numbers 1, 1.0 and True are all "1"."""
    is_whole_float = isinstance(label, float | np.floating) and float(label).is_integer()
    if is_whole_float or isinstance(label, Integral | np.bool_):
        return str(int(label))
    return str(label)


def declared_categories(series: nw.Series[Any]) -> tuple[list[Any], bool]:
    """Give a categorical's levels, if the user chose their order, and whether it is ordinal."""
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


def _read_categorical(series: nw.Series[Any]) -> Array | Text:
    declared, ordered = declared_categories(series)
    distinct, positions = _distinct(series)
    text = replace(_encode(distinct, declared).take(positions), categorical=True)
    n_numbers = sum(isinstance(level, Real) for level in declared)
    is_quantity = ordered and n_numbers > MOST_ORDINAL_LEVELS and not text.words
    return text.as_numbers() if is_quantity else text


def _read_objects(name: str, values: list[Any]) -> Array | Text:
    if any(issubclass(kind, _TIMES) for kind in set(map(type, values))):
        raise ValueError(f"{name} holds dates or times. Convert it to a number of days.")
    if all(map(_is_number, {value for value in values if isinstance(value, str | bytes | UUID)})):
        try:
            return np.array([np.nan if _is_missing_object(v) else float(v) for v in values])
        except TypeError as error:
            raise TypeError(f"{name} must hold numbers or text: {error}.") from None
    text = _encode(values, ())
    if len(text.levels) - len(text.words) > max(len(text.words), 5):
        raise ValueError(
            f"{name} mixes numbers with text such as {min(text.words)!r}. Convert it to "
            "numbers, with NaN for a missing value, or give it a categorical dtype."
            f"{_advice_on_limits(text)}"
        )
    return text


def _encode(values: list[Any], declared: Sequence[Any]) -> Text:
    texts = [None if _is_missing_object(value) else str(_decoded(value)) for value in values]
    seen = {text for text in texts if text is not None}
    levels = [text for level in declared if (text := str(_decoded(level))) in seen] or sorted(seen)
    code = {None: -1} | {level: j for j, level in enumerate(levels)}
    return Text(np.array([code[text] for text in texts]), tuple(levels))


def _is_missing_object(value: Any) -> bool:
    return value is np.ma.masked or (not isinstance(value, str) and str(value) in _MISSING_OBJECTS)


def _decoded(value: Any) -> Any:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value


def _is_number(word: str | bytes | UUID) -> bool:
    text = str(_decoded(word))
    try:
        float(text)
    except ValueError:
        return False
    # Python reads '2009_10' as 200910.
    return "_" not in text
