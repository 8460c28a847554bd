"""The columns of X as the user passed them, and the frequencies of their values."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from .._input.column import Text
from .._input.error_specs import EXACT
from .._input.header import Header
from .._input.predictor import Predictor
from .._numerics.batched import Array

#: A long column is thinned to about this many rows, to keep the checks cheap.
_TALLY_ROWS = 5000
#: At least one row in this many is kept, so that a spike of a small share still shows.
_MAX_STRIDE = 25


@dataclass(frozen=True)
class InputColumn:
    """A column as the user passed it, before any steps of skmeasure's pipeline."""

    header: Header
    position: int
    values: Array | Text
    #: Its predictor in the model, or None if a pipeline's steps mixed it with other columns.
    predictor: Predictor | None
    #: Its index among that predictor's columns. Replicates and true values come after the first.
    index: int
    #: Whether it was text that has been read as numbers, or shares an array with text.
    parsed: bool
    #: Whether a pipeline's steps drop it, or change it other than linearly and so may repair it.
    is_reshaped: bool = False

    @property
    def name(self) -> str:
        return self.header.names[self.position]

    @property
    def is_noisy(self) -> bool:
        """Whether it is a reading with classical error."""
        error = self.predictor.error if self.predictor else EXACT
        return error.noisy and not error.berkson and self.index < error.n_noisy_columns

    @property
    def allows_gaps(self) -> bool:
        """Whether it is a replicate, a reference or a true value, which a row may lack."""
        error = self.predictor.error if self.predictor else EXACT
        is_extra = self.index > 0 and (error.has_substudy or error.is_internal)
        return is_extra or error.interchangeable

    @property
    def key(self) -> Any:
        return self.header.key(self.position)

    @property
    def code(self) -> str:
        """The expression for this column in the user's program, such as ``X['bmi']``."""
        return self.header.code(self.position)

    @property
    def numeric_code(self) -> str:
        was_text = self.parsed or isinstance(self.values, Text)
        return f"{self.code}.astype(float)" if was_text else self.code

    @property
    def series_code(self) -> str:
        """The expression for it as a pandas Series, which has the methods for text."""
        return self.code if self.header.labels else f"pd.Series({self.code})"

    def assignment(self, numbers_code: str) -> str:
        """Write the statement that replaces it by numbers, which may be fractions or NaN."""
        statement = f"{self.code} = {numbers_code}"
        if self.header.labels or (as_numbers(self.values) % 1 != 0).any():
            return statement
        # An array of whole numbers may have an integer dtype.
        return f"X = X.astype(np.result_type(X, float)); {statement}"


@dataclass(frozen=True)
class Tally:
    """The frequency table of a numeric column, over the rows with positive weight.

    A long column is represented by a systematic sample, and by every row outside its range.
    """

    column: InputColumn
    #: The whole column, with the rows that have no weight.
    numbers: Array
    #: The distinct finite values in increasing order, and their frequencies.
    values: Array
    counts: Array
    #: The same values, each repeated as often as it is counted.
    ordered: Array

    @classmethod
    def of(cls, column: InputColumn, has_weight: Array) -> "Tally":
        numbers = as_numbers(column.values)
        rows = numbers if has_weight.all() else numbers[has_weight]
        stride = max(1, min(len(rows) // _TALLY_ROWS, _MAX_STRIDE))
        ordered = np.sort(rows[::stride])
        ordered = ordered[: np.searchsorted(ordered, np.inf)]
        if stride > 1 and len(ordered):
            below = np.sort(rows[rows < ordered[0]])
            above = np.sort(rows[rows > ordered[-1]])
            ordered = np.concatenate([below, ordered, above[np.isfinite(above)]])
        # Values that differ only by floating-point error count as one.
        is_new = ordered[1:] - ordered[:-1] > 1e-13 * np.abs(ordered[1:])
        if is_new.all():
            return cls(column, numbers, ordered, np.ones(len(ordered), dtype=int), ordered)
        starts = np.append(0, 1 + np.flatnonzero(is_new))
        return cls(column, numbers, ordered[starts], np.diff(starts, append=len(ordered)), ordered)

    def without(self, j: int) -> "Tally":
        """Leave out the j-th distinct value."""
        values = np.delete(self.values, j)
        counts = np.delete(self.counts, j)
        return Tally(self.column, self.numbers, values, counts, np.repeat(values, counts))


def as_numbers(values: Array | Text) -> Array:
    return values.as_numbers() if isinstance(values, Text) else values


def new_label(header: Header, name: str) -> Any:
    """Label a new column of a frame. scikit-learn refuses a mixture of integers and text."""
    numbers = [label for label in header.labels or () if isinstance(label, Integral)]
    return int(max(numbers)) + 1 if numbers else name


def describe_rows(mask: Array) -> str:
    """Say how many rows are marked, and which is the first."""
    count = int(mask.sum())
    return f"row {mask.argmax()}" if count == 1 else f"{count:,} rows, from row {mask.argmax()}"
