"""The labels of a table's columns, and what a user's reference to a column means."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from .._text import listing


@dataclass(frozen=True)
class At:
    """A column by its position, whatever the labels are."""

    position: int


def is_position(column: Any) -> bool:
    return isinstance(column, At | Integral) and not isinstance(column, bool)


@dataclass(frozen=True)
class Header:
    #: For messages and terms. An array's are invented, and no parameter can refer to those.
    names: tuple[str, ...]
    #: A data frame's own column labels, which need not be strings.
    labels: tuple[Any, ...] | None = None

    def __len__(self) -> int:
        return len(self.names)

    def find(self, column: Any) -> int | None:
        """Give the position of the column with this label, or None."""
        if self.labels is None or not isinstance(column, str | tuple | Real) or column is True:
            return None
        known = self.labels if column in self.labels else self.names
        return known.index(column) if column in known else None

    def position(self, column: Any, parameter: str, table: str = "X") -> int:
        """Give the position of a column that ``parameter`` refers to by label or by position."""
        if isinstance(column, At):
            return column.position
        labelled = self.find(column)
        in_range = is_position(column) and -len(self) <= column < len(self)
        counted = column % len(self) if in_range else None
        if labelled is not None and counted not in (None, labelled):
            raise ValueError(
                f"{parameter} refers to column {column}, which is the label of one column and "
                "could be the position of another. Give the columns text names."
            )
        position = counted if labelled is None else labelled
        if position is not None:
            return int(position)
        if self.labels is not None:
            known = f"The columns are {listing(self.labels, 40)}."
        elif is_position(column):
            known = f"{table} has {len(self)} columns, counted from 0."
        else:
            known = (
                f"{table} arrived as an array, without names. If a pipeline's step dropped them, "
                "build it with skmeasure.make_pipeline. If you pass the array yourself, pass a "
                "data frame, or give positions, counted from 0."
            )
        raise ValueError(
            f"{parameter} refers to {column!r}, which is not a column of {table}. {known}"
        )

    def refuse_other_labels(self, new: "Header") -> None:
        """Refuse new rows with other labels, which scikit-learn does only if all are strings."""
        if self.labels and new.labels and self.labels != new.labels:
            raise ValueError(
                f"X has the columns {listing(new.labels, 40)}, but the fit had "
                f"{listing(self.labels, 40)}. Select those, in that order."
            )

    def code(self, position: int) -> str:
        """Write the column as Python code, for a line of advice."""
        return f"X[:, {position}]" if self.labels is None else f"X[{self.labels[position]!r}]"

    def key(self, position: int) -> Any:
        """Give the label or the position by which a parameter refers to the column."""
        return position if self.labels is None else self.labels[position]
