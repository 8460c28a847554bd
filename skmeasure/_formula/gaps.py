"""Leave out the rows with a gap, by a weight of zero.

They then keep their place in a survey's design, and messages count the rows as the user does.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from .._input.column import as_array, as_numbers, columns_of, read_column
from .._numerics.batched import Array
from .._text import one_a_row
from .columns import Data, Source


class Gaps:
    """The rows of a table that lack something, by the column that they lack."""

    def __init__(self, data: Data) -> None:
        self._data = data
        self._by_column = dict[Any, Array]()

    def __str__(self) -> str:
        return ", ".join(f"{rows.sum():,} in {name!r}" for name, rows in self._by_column.items())

    @property
    def rows(self) -> Array:
        return np.asarray(np.any([np.zeros(len(self._data)), *self._by_column.values()], axis=0))

    def add(self, name: Any, rows: Array) -> None:
        if rows.any():
            self._by_column[name] = rows | self._by_column.get(name, False)

    def add_sources(self, sources: Iterable[Source]) -> None:
        """Add the gaps of some columns of X or y, among those that the table can give."""
        data = self._data
        for source in (each for each in sources if each.is_in(data)):
            rows = source.gaps(data)
            for name in source.columns if rows.any() else ():
                self.add(name, rows & data[name].isna().to_numpy())

    def add_argument(self, name: str, values: Any) -> Array:
        """Add and return an argument's gaps. One of a wrong length is left for a fit to refuse."""
        found = np.zeros(len(self._data), bool)
        is_structured = getattr(getattr(values, "dtype", None), "names", None)
        for column in [] if values is None or is_structured else columns_of(values, name):
            if len(column) == len(found):
                rows = self._data.series(as_array(column)).isna().to_numpy()
                self.add(getattr(column, "name", None) or name, rows)
                found |= rows
        return found

    def leave_out(self, design: dict[str, Any]) -> dict[str, Any]:
        """Add the design's own gaps, and give the design with weight only in complete rows."""
        data = self._data
        self.add_argument("sample_weight", design["sample_weight"])
        # Without clusters each row is a unit of its stratum, so a gap there stays to be refused.
        has_clusters = design.get("clusters") is not None
        labels = [
            key for key in ("clusters", "strata") if has_clusters and design.get(key) is not None
        ]
        unlabelled = np.any([self.add_argument(key, design[key]) for key in labels], axis=0)
        complete = ~self.rows
        if complete.all():
            return design
        if not complete.any():
            raise ValueError(f"Every row has a gap: {self}. Leave out a column that has many.")
        design = design | {"sample_weight": np.where(complete, self._weights(design), 0)}
        for key in labels if unlabelled.any() else ():
            # Such a row joins a complete row's cluster, to whose total it adds nothing.
            rows = np.where(unlabelled, complete.argmax(), np.arange(len(data)))
            filled = (data.series(as_array(each)[rows]) for each in columns_of(design[key], key))
            design[key] = data.frame(dict(enumerate(filled)))
        return design

    def _weights(self, design: dict[str, Any]) -> Array:
        """Read the weights with their gaps. The fit refuses any other fault in them."""
        name = "sample_weight"
        stated = 1.0 if design[name] is None else design[name]
        columns = [as_numbers(name, read_column(name, c)) for c in columns_of(stated, name)]
        if np.isscalar(stated):
            return columns[0]
        return one_a_row(np.squeeze(np.transpose(columns)), len(self._data), name)
