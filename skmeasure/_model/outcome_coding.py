"""The columns through which y enters the error model, where an error may depend on it."""

from dataclasses import dataclass
from itertools import compress

import numpy as np

from .._numerics.batched import Array
from .._refusal import Refusal
from .._text import listing
from .._thresholds import ROWS_PER_CLASS_ERROR
from .comparisons import Comparisons


@dataclass(frozen=True)
class OutcomeCoding:
    """Most outcomes are one column. Several classes are an indicator for each class or cut.

    The classes' indicators include the reference's, which comes last, so that a test can find any
    one class unlike the rest.
    """

    names: tuple[str, ...] = ("the outcome",)
    #: With several classes, shape (columns, classes): the columns' values in each class.
    by_class: tuple[tuple[bool, ...], ...] = ()
    classes: tuple[object, ...] = ()

    @classmethod
    def of_classes(cls, comparisons: Comparisons) -> "OutcomeCoding":
        layout = comparisons.layout(1)
        order = np.roll(np.arange(len(layout.labels)), -int(layout.has_reference))
        names = tuple(f"y {layout.relation} {layout.labels[j]}" for j in order)
        by_class = tuple(map(tuple, comparisons.splits[order].tolist()))
        return cls(names, by_class, tuple(comparisons.classes.tolist()))

    def columns(self, y: Array | float) -> Array:
        """Code ``Outcome.whole``, or one value of it, as columns of shape (columns, rows or 1)."""
        values = np.array(y, dtype=float, ndmin=1)
        if not self.by_class:
            return values[None]
        columns = np.array(self.by_class)[:, np.nan_to_num(values).astype(int)]
        return np.where(np.isnan(values), np.nan, columns)

    def estimable(self, columns: Array, min_rows: int) -> list[int]:
        """Choose the columns that these rows can give a term each, without a test.

        An indicator is chosen if it divides the rows further, and leaves ``min_rows`` in each
        group. So a rare class shares the last class's term, and a rare grade its neighbour's.
        """
        if not np.isfinite(columns).all():
            return []
        if not self.by_class:
            return [0] if np.sum(columns[0] != np.median(columns[0])) >= min_rows else []
        chosen = []
        groups = np.zeros(columns.shape[1], int)
        for j, column in enumerate(columns):
            _, finer, sizes = np.unique(
                2 * groups + column, return_inverse=True, return_counts=True
            )
            if len(sizes) > groups.max() + 1 and sizes.min() >= min_rows:
                chosen.append(j)
                groups = finer
        return chosen

    def class_sizes(self, columns: Array) -> Array:
        """Count the rows in each of several classes."""
        patterns = np.array(self.by_class).T[:, :, None]
        return np.asarray((columns == patterns).all(axis=1).sum(axis=1))

    def every_term(self, substudy: Array, study: Array, error: str) -> list[int]:
        """Choose the columns that give each class an error of its own, or refuse.

        Once an error is known to differ by the outcome, nothing says that a class is like another.
        The arrays are y's columns in the sub-study and in the whole study.
        """
        substudy, study = (columns[:, np.isfinite(columns[0])] for columns in (substudy, study))
        chosen = self.estimable(substudy, ROWS_PER_CLASS_ERROR)
        if len(chosen) >= max(len(self.estimable(study, 1)), 1):
            return chosen
        scarce = "one outcome"
        if self.by_class:
            is_scarce = self.class_sizes(substudy) < ROWS_PER_CLASS_ERROR
            scarce = f"y = {listing(compress(self.classes, is_scarce))}"
        raise Refusal(
            f"{error} depends on the outcome, and so needs a sub-study of every class. It has "
            f"fewer than {ROWS_PER_CLASS_ERROR} rows with {scarce}.",
            "Validate more such rows, or merge or leave out that class.",
        )
