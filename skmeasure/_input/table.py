"""Read a data frame, array or list as columns of numbers or text."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import narwhals as nw
import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from .._numerics.batched import Array
from .._text import or_no_weight, refuse_rows
from .column import Text, as_array, as_frame, as_numbers, frame_columns, read_column
from .header import Header
from .weights import read_weights, stand_ins_of

MAX_LEVELS = 200
#: A sparse X is made dense, which takes 8 bytes a cell, and a fit makes several copies.
MAX_SPARSE_CELLS = 50_000_000
MAX_SPARSE_COLUMNS = 20_000
_TRANSPOSED_ROWS = 1024


@dataclass(frozen=True)
class Table:
    """The columns of X, each as floats or as text."""

    header: Header
    columns: tuple[Array | Text, ...]
    #: The row labels, where the frame has any.
    index: Any = None
    #: The positions of a data frame's columns that held numbers as text.
    parsed: tuple[int, ...] = ()
    #: By position, the columns that name groups of rows, as they came.
    labels: dict[int, Array] = field(default_factory=dict)
    #: Whether X was sparse, which says that its zeros are ordinary values.
    was_sparse: bool = field(default=False, kw_only=True)

    @property
    def names(self) -> tuple[str, ...]:
        return self.header.names

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.columns[0]), len(self.columns)

    @cached_property
    def has_text(self) -> bool:
        return any(isinstance(column, Text) for column in self.columns)

    def take(self, rows: Array) -> Self:
        """Select rows. The index stays that of the user's table."""
        columns = (c.take(rows) if isinstance(c, Text) else c[rows] for c in self.columns)
        labels = {position: values[rows] for position, values in self.labels.items()}
        return replace(self, columns=tuple(columns), labels=labels)

    def numbers(self, position: int, *, gaps: bool = False) -> Array:
        """Give a numeric column, which must be finite. With ``gaps`` it may hold NaN."""
        column = self.columns[position]
        if not isinstance(column, Text) and np.count_nonzero(np.isfinite(column)) == len(column):
            return column
        name = f"Column {self.names[position]!r}"
        column = as_numbers(name, column)
        refuse_rows(
            np.isinf(column) if gaps else ~np.isfinite(column),
            f"{name} holds {'infinity' if gaps else 'NaN or infinity'}",
            f"Drop or correct those rows{or_no_weight()}. Impute only exact columns.",
        )
        return column


@dataclass(frozen=True)
class PipelineTable(Table):
    """What a pipeline hands its last step, whose own parameters are for the raw columns."""

    #: The rows as the user gave them, which are the ones that the checks should speak of.
    raw: Table | None = None
    #: By the position of each raw column that the steps keep: its position here if they only
    #: rescale it, and None if they mix or encode it.
    reached: dict[int, int | None] = field(default_factory=dict)
    #: By the position of each column here, those of the raw columns that it was made from.
    sources: dict[int, list[int]] = field(default_factory=dict)
    steps: tuple[Any, ...] = ()

    def take(self, rows: Array) -> Self:
        return replace(Table.take(self, rows), raw=self.raw and self.raw.take(rows))


def read_table(
    X: Any, sample_weight: Any = None, *, lenient: bool = False, labels: Sequence[Any] = ()
) -> Table:
    """Read X. A row without weight is not read: it gets a copy of the first that has some.

    With ``lenient``, a column that no fit could take becomes a placeholder, as a pipeline's step
    may yet mend or drop it.
    ``labels`` refers to the columns that name groups of rows, which may hold anything.
    """
    if isinstance(X, Table):
        return X if (rows := _stand_ins(X.shape[0], sample_weight)) is None else X.take(rows)
    if sparse.issparse(X):
        table = read_table(as_dense(X), sample_weight, lenient=lenient, labels=labels)
        return replace(table, was_sparse=True)
    frame = as_frame(X)
    if isinstance(frame, nw.LazyFrame):
        raise ValueError("X is a lazy frame, which holds no rows yet. Pass X.collect().")
    if isinstance(frame, nw.DataFrame):
        return _read_frame(frame, sample_weight, lenient, labels)
    if np.ma.isMaskedArray(X) or (labels and isinstance(X, list | tuple)):
        X = as_array(X)
    array = X
    if not (type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype == float):
        array = check_array(X, dtype=None, ensure_all_finite=False, input_name="X")
    array = array if (rows := _stand_ins(len(array), sample_weight)) is None else array[rows]
    header = Header(tuple(f"x{j}" for j in range(array.shape[1])))
    return _read_columns(header, list(_transposed(array)), lenient, labels)


def _transposed(array: Array) -> Array:
    """Make each column contiguous, a few rows at a time so that they stay in the cache."""
    if array.flags.f_contiguous:
        return array.T
    result = np.empty(array.shape[::-1], array.dtype)
    for start in range(0, len(array), _TRANSPOSED_ROWS):
        rows = slice(start, start + _TRANSPOSED_ROWS)
        result[:, rows] = array[rows].T
    return result


def as_dense(X: Any) -> Any:
    """Turn a SciPy sparse matrix or array into a NumPy array, and leave any other X as it is."""
    if not sparse.issparse(X):
        return X
    if math.prod(X.shape) > MAX_SPARSE_CELLS or X.shape[-1] > MAX_SPARSE_COLUMNS:
        raise ValueError(
            f"X is sparse, with shape {X.shape}, and would have to be made dense. The limits for "
            f"that are {MAX_SPARSE_CELLS:,} cells and {MAX_SPARSE_COLUMNS:,} columns. Select "
            "fewer columns, or predict for fewer rows at a time."
        )
    return X.toarray()


def _stand_ins(n_rows: int, sample_weight: Any) -> Array | None:
    if sample_weight is None or (weights := read_weights(n_rows, sample_weight)).all():
        return None
    return stand_ins_of(weights)


def with_gaps(X: Any, trained: Header, optional: list[int]) -> Any:
    """Add the ``optional`` training columns that X lacks, as NaN, unless it lacks others too."""
    if not optional:
        return X
    X = as_dense(X)
    frame = as_frame(X)
    if isinstance(frame, nw.DataFrame) and (labels := trained.labels):
        absent = [labels[p] for p in optional if labels[p] not in frame.columns]
        if not absent or frame.columns != [label for label in labels if label not in absent]:
            return X
        gaps = (nw.lit(np.nan).alias(label) for label in absent)
        return frame.with_columns(gaps).select(nw.col(*labels)).to_native()
    is_frame = isinstance(frame, nw.DataFrame | nw.LazyFrame)
    if is_frame or np.shape(X)[1:] != (len(trained) - len(optional),):
        return X
    array = np.asarray(X)
    array = array.astype(float if array.dtype.kind in "biuf" else object)
    return np.insert(array, np.subtract(optional, range(len(optional))), np.nan, axis=1)


def _read_frame(
    frame: nw.DataFrame[Any], sample_weight: Any, lenient: bool, labels: Sequence[Any]
) -> Table:
    if 0 in frame.shape:
        raise ValueError(
            f"X has shape {frame.shape}; it needs at least one row and column. To fit an intercept "
            "alone, give it a column of ones."
        )
    header = Header(tuple(map(str, frame.columns)), tuple(frame.columns))
    rows = _stand_ins(len(frame), sample_weight)
    series = frame_columns(frame if rows is None else frame[rows])
    table = _read_columns(header, series, lenient, labels)
    parsed = tuple(
        j
        for j, (original, column) in enumerate(zip(series, table.columns, strict=True))
        if isinstance(original, nw.Series)
        and not (original.dtype.is_numeric() or isinstance(column, Text))
        and original.dtype not in (nw.Categorical, nw.Enum)
        and any(isinstance(value, str | bytes) for value in original.drop_nulls().head(1).to_list())
    )
    return replace(table, index=nw.maybe_get_index(frame), parsed=parsed)


def _read_columns(header: Header, given: list[Any], lenient: bool, labels: Sequence[Any]) -> Table:
    labelled = {}
    for reference in labels:
        # A reference to no column is refused later, with its parameter's name.
        with suppress(ValueError):
            position = header.position(reference, "labels")
            labelled[position] = as_array(given[position])
    columns = []
    for position, (name, column) in enumerate(zip(header.names, given, strict=True)):
        read = _or_placeholder if lenient or position in labelled else read_column
        columns.append(read(f"Column {name!r}", column))
    return Table(header, tuple(columns), labels=labelled)


def _or_placeholder(name: str, given: Any) -> Array | Text:
    with suppress(TypeError, ValueError):
        column = read_column(name, given)
        if not isinstance(column, Text) or len(column.levels) <= MAX_LEVELS:
            return column
    return Text(np.zeros(len(given), dtype=int), ("text",), is_placeholder=True)
