"""Take the predictors' numbers out of a table, which is not needed after that."""

from dataclasses import dataclass

import numpy as np

from .._numerics.batched import Array
from .._text import listing, refuse_rows
from .statement import Source, Statement
from .table import Table, Text


@dataclass(frozen=True)
class Readings:
    statement: Statement
    #: For each source, its columns or its dummies, with shape (columns, rows).
    columns: tuple[Array, ...]

    def __len__(self) -> int:
        return self.columns[0].shape[1]

    @property
    def noisy(self) -> list[tuple[Source, Array]]:
        return [
            pair for pair in zip(self.statement.sources, self.columns, strict=True) if pair[0].noisy
        ]


def read_predictors(table: Table, statement: Statement) -> Readings:
    return Readings(statement, tuple(_read(table, s, s.positions) for s in statement.sources))


def read_true_values(table: Table, statement: Statement, names: tuple[str, ...]) -> Array:
    """Variables from a table of true values.

    It has the training columns, ``names``, or else one column for each predictor.
    """
    predictors = [source.name for source in statement.sources]
    by_name = table.labels is not None and set(predictors) <= set(table.names)
    as_trained = table.names == names or (table.labels is None and len(table.names) == len(names))
    if not (as_trained or by_name or (not table.labels and len(table.names) == len(predictors))):
        raise ValueError(
            f"X has the columns {listing(table.names, 40)}. True values need the training "
            f"columns, or one column for each predictor: {listing(predictors, 40)}."
        )
    rows = []
    for j, source in enumerate(statement.sources):
        own = table.names.index(source.name) if by_name else j
        columns = _read(table, source, source.readings if as_trained else (own,))
        rows.append(columns if source.levels or len(columns) == 1 else source.error.value(columns))
    return np.vstack(rows, dtype=float)


def _read(table: Table, source: Source, positions: tuple[int, ...]) -> Array:
    if source.levels is not None:
        return _dummies(table, source, positions[0])
    return source.error.read(table, source.name, positions)


def _dummies(table: Table, source: Source, position: int) -> Array:
    assert source.levels is not None
    column = table.columns[position]
    if not isinstance(column, Text):
        # Categories such as 1, 2 and 3 may come back as plain numbers.
        values, codes = np.unique(table.numbers(position), return_inverse=True)
        labels = [str(v) if str(v) in source.levels else f"{v:.15g}" for v in values.tolist()]
        column = Text(codes, tuple(labels))
    refuse_rows(
        column.codes < 0,
        f"Text column {source.name!r} is missing (NaN)",
        "Drop those rows, or give them a level such as 'unknown'.",
    )
    if unseen := [level for level in column.levels if level not in source.levels]:
        raise ValueError(
            f"Column {source.name!r} holds {listing(unseen)}, which the fit did not see. "
            f"Its levels are {listing(source.levels, 20)}."
        )
    codes = np.array([source.levels.index(level) for level in column.levels])[column.codes]
    return codes == np.arange(1, len(source.levels))[:, None]
