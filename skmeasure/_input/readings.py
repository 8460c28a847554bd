"""Take the predictors' numbers out of a table, which is not needed after that."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from .._numerics.batched import Array
from .._text import listing, refuse_rows
from .column import Text
from .header import Header
from .model_spec import OUTCOME, ModelSpec
from .predictor import Predictor
from .table import Table
from .validated import Validated

#: Another sample may have levels of its own, but X must know this fraction of its rows'.
_MOSTLY = 0.7


@dataclass(frozen=True)
class Readings:
    spec: ModelSpec
    n_rows: int
    #: For each source, its columns or its dummies, with shape (columns, rows).
    columns: tuple[Array, ...]
    #: The same for the auxiliary columns.
    auxiliary: tuple[Array, ...] = ()
    #: For the statement's doubtful sources: what was recorded, and the truth or NaN.
    pairs: dict[int, Array] = field(default_factory=dict)
    probability: Array | None = None

    def __len__(self) -> int:
        return self.n_rows

    @cached_property
    def noisy(self) -> list[tuple[Predictor, Array]]:
        return [
            pair for pair in zip(self.spec.predictors, self.columns, strict=True) if pair[0].noisy
        ]

    @property
    def offset(self) -> Array | None:
        return None if self.spec.offset is None else self.auxiliary[self.spec.offset][0]

    def as_validated(self) -> "Readings":
        """With the true values in place of the recorded ones, where they are known."""
        columns = list(self.columns)
        for j, predictor in self.spec.validated_predictors.items():
            if j != OUTCOME:
                columns[j] = _best(predictor, self.pairs[j])
        return replace(self, columns=tuple(columns))

    def refuse_gaps(self, header: Header, used: Array | bool, remedy: str) -> None:
        """For a method that needs a reading in every row."""
        for predictor, columns in self.noisy:
            gaps = np.asarray(np.isnan(columns[: len(predictor.readings)]).all(axis=0) & used)
            labels = list(predictor.labels[: len(predictor.readings)])
            keep = (
                f"X[{labels}].notna().any(axis=1)"
                if header.labels
                else f"~np.isnan(X[:, {list(predictor.readings)}]).all(axis=1)"
            )
            line = f"keep = {keep}; X, y = X[keep], y[keep]"
            refuse_rows(
                gaps, f"{predictor.name!r} has no reading, only NaN,", f"{remedy}:\n    {line}"
            )


def read_predictors(table: Table, spec: ModelSpec, used: Array | bool = True) -> Readings:
    """Rows that are not ``used`` may hold levels that the statement lacks."""
    pairs, columns = dict[int, Array](), list[Array]()
    for j, predictor in enumerate(spec.predictors):
        if isinstance(error := predictor.error, Validated):
            pairs[j] = error.pair(table, predictor.positions, used)
            columns.append(error.variables(pairs[j][0]))
        else:
            columns.append(_read(table, predictor, predictor.positions, used))
    if spec.outcome:
        pairs[OUTCOME] = np.full((2, table.shape[0]), np.nan)
        for position in spec.outcome.positions:
            classes = spec.misclassified.get(OUTCOME)
            pairs[OUTCOME][1] = (
                classes.codes(table, position, used)
                if classes
                else table.numbers(position, gaps=True)
            )
    stated = spec.probability
    probability_column = table.numbers(stated.positions[0], gaps=True) if stated else None
    auxiliary = (_read(table, predictor, predictor.positions, used) for predictor in spec.auxiliary)
    return Readings(
        spec, table.shape[0], tuple(columns), tuple(auxiliary), pairs, probability_column
    )


def _best(predictor: Predictor, pair: Array) -> Array:
    assert isinstance(predictor.error, Validated)
    return predictor.error.variables(np.where(np.isnan(pair[1]), pair[0], pair[1]))


def read_if_there(table: Table, predictor: Predictor) -> Array:
    """An exact source's variables in another sample, with NaN wherever they are not known."""
    result = np.full((len(predictor.variables), table.shape[0]), np.nan)
    if (position := table.header.find(predictor.name)) is None:
        return result
    if predictor.levels is None:
        return table.numbers(position, gaps=True)[None]
    column = _as_text(table, predictor, position)
    known = np.isin(
        column.codes, [j for j, each in enumerate(column.levels) if each in predictor.levels]
    )
    if known.sum() < _MOSTLY * np.sum(column.codes >= 0):
        raise ValueError(
            f"In data, {predictor.name!r} holds {listing(column.levels)}, but in X it holds "
            f"{listing(predictor.levels)}. Code it alike in both."
        )
    for row, level in zip(result, predictor.levels[1:], strict=True):
        row[known] = np.array([each == level for each in column.levels])[column.codes[known]]
    return result


def read_true_values(table: Table, spec: ModelSpec, trained: Header) -> Array:
    """Variables from a table that has the training columns, or one for each predictor."""
    rows = [np.empty((0, table.shape[0]))]
    for predictor, positions in zip(
        spec.predictors, _true_columns(table.header, spec, trained), strict=True
    ):
        if isinstance(predictor.error, Validated):
            # One column alone is the truth.
            rows.append(
                _best(predictor, predictor.error.pair(table, (*positions, *positions)[:2], True))
            )
            continue
        columns = _read(table, predictor, positions, True)
        rows.append(
            columns if predictor.levels or len(columns) == 1 else predictor.error.best(columns)
        )
        gaps = np.asarray(np.isnan(np.atleast_2d(rows[-1])).any(axis=0))
        refuse_rows(gaps, f"{predictor.name!r} is NaN", "Give every row its true value.")
    return np.vstack(rows, dtype=float)


def find_special_column(table: Table, predictor: Predictor, trained: Header) -> int | None:
    """Where a table of true values has a column with no coefficient."""
    if table.header.labels is not None:
        return table.names.index(predictor.name) if predictor.name in table.names else None
    return predictor.positions[0] if len(table.header) == len(trained) else None


def read_offset(table: Table, spec: ModelSpec, trained: Header) -> Array | float:
    """From a table of true values, which must hold it if the fit had one."""
    if spec.offset is None:
        return 0.0
    predictor = spec.auxiliary[spec.offset]
    if (position := find_special_column(table, predictor, trained)) is not None:
        return table.numbers(position)
    raise ValueError(
        f"X lacks the offset, {predictor.name!r}. Add it; zeros give a rate for one unit."
    )


def _true_columns(header: Header, spec: ModelSpec, trained: Header) -> list[tuple[int, ...]]:
    predictors, names = spec.predictors, [predictor.name for predictor in spec.predictors]
    if header.labels is not None and set(trained.names) <= set(header.names):
        return [tuple(header.names.index(trained.names[p]) for p in s.readings) for s in predictors]
    if header.labels is not None and set(names) <= set(header.names):
        return [(header.names.index(name),) for name in names]
    if header.labels is None and len(header) == len(trained):
        return [predictor.readings for predictor in predictors]
    if header.labels is None and len(header) == len(predictors):
        return [(j,) for j in range(len(predictors))]
    raise ValueError(
        f"X has the columns {listing(header.names, 40)}. True values need the training "
        f"columns, or one column for each predictor: {listing(names, 40)}."
    )


def _read(
    table: Table, predictor: Predictor, positions: tuple[int, ...], used: Array | bool
) -> Array:
    if predictor.levels is not None:
        return _dummies(table, predictor, positions[0], used)
    return predictor.error.read(table, positions)


def _as_text(table: Table, predictor: Predictor, position: int) -> Text:
    if isinstance(column := table.columns[position], Text):
        return column
    # Categories such as 1, 2 and 3 may come back as plain numbers.
    values, codes = np.unique(table.numbers(position), return_inverse=True)
    known = predictor.levels or ()
    return Text(codes, tuple(str(v) if str(v) in known else f"{v:.15g}" for v in values.tolist()))


def _dummies(table: Table, predictor: Predictor, position: int, used: Array | bool) -> Array:
    assert predictor.levels is not None
    column = _as_text(table, predictor, position)
    refuse_rows(
        column.codes < 0,
        f"Text column {predictor.name!r} is missing (NaN)",
        "Drop those rows, or give them a level such as 'unknown'.",
    )
    known = {level: j for j, level in enumerate(predictor.levels)}
    codes = np.array([known.get(level, -1) for level in column.levels])[column.codes]
    if len(unseen := np.unique(column.codes[(codes < 0) & used])):
        raise ValueError(
            f"Column {predictor.name!r} holds {listing(column.levels[j] for j in unseen)}, which "
            f"the "
            f"fit did not see in a row with weight. Its levels are "
            f"{listing(predictor.levels, 20)}. "
            "Leave out the other rows."
        )
    return codes == np.arange(1, len(predictor.levels))[:, None]
