"""Turn a table into variables with an error covariance for each row."""

from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from .._numerics.batched import Array
from .._text import listing, refuse_rows
from ..error_statements import Berkson, PerRow, Replicates, Validation
from .statement import Source, Statement
from .table import Table, Text

MAX_ERROR_BYTES = 2**31


@dataclass(frozen=True)
class ErrorParameters:
    """reading = shift + scale × truth + error, for each noisy source."""

    #: Of single readings' errors.
    covariance: Array
    shift: Array
    scale: Array


@dataclass(frozen=True)
class Measurements:
    #: Shape (variables, rows).
    values: Array
    #: The noisy variables' classical error covariances, as a stack.
    error: Array
    #: The noisy variables' Berkson variances.
    berkson: Array


def measure(table: Table, statement: Statement, parameters: ErrorParameters) -> Measurements:
    noisy = statement.noisy
    rows: list[Array] = []
    for source in statement.sources:
        if source.levels is not None:
            rows.extend(_dummies(table, source, source.positions[0]))
        elif isinstance(source.error, Replicates):
            rows.append(np.nanmean(readings_of(table, source), axis=0))
        elif isinstance(source.error, Validation):
            reading, truth = readings_of(table, source)
            j = noisy.index(source)
            rescaled = (reading - parameters.shift[j]) / parameters.scale[j]
            rows.append(np.where(np.isnan(truth), rescaled, truth))
        else:
            rows.append(table.numbers(source.positions[0]))
    covariance = parameters.covariance / np.outer(parameters.scale, parameters.scale)
    berkson = [s.error.variance if isinstance(s.error, Berkson) else 0.0 for s in noisy]
    return Measurements(
        np.array(rows).reshape(len(rows), table.shape[0]),
        statement.factor * covariance * _shares(table, noisy),
        statement.factor * np.array(berkson),
    )


def exact_values(table: Table, statement: Statement, names: tuple[str, ...]) -> Array:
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
    rows: list[Array] = []
    for j, source in enumerate(statement.sources):
        if as_trained:
            position = source.positions[0]
        else:
            position = table.names.index(source.name) if by_name else j
        if source.levels is not None:
            rows.extend(_dummies(table, source, position))
        elif as_trained and isinstance(source.error, Replicates):
            rows.append(np.nanmean(readings_of(table, source), axis=0))
        elif as_trained and isinstance(source.error, Validation):
            reading, truth = readings_of(table, source)
            rows.append(np.where(np.isnan(truth), reading, truth))
        else:
            rows.append(table.numbers(position))
    return np.array(rows).reshape(len(rows), table.shape[0])


def readings_of(table: Table, source: Source) -> Array:
    """The columns of a replicated or validated variable; each row must have one of them."""
    readings = np.array([table.numbers(position, gaps=True) for position in source.positions])
    refuse_rows(
        np.isnan(readings).all(axis=0),
        f"{source.name!r} has no reading, only NaN,",
        "Drop the rows without a reading.",
    )
    return readings


def shared_occasions(first: Source, second: Source) -> tuple[list[int], list[int]]:
    """Which readings of two replicated variables were taken together."""

    def occasions(source: Source) -> list[object]:
        assert isinstance(source.error, Replicates)
        count = len(source.positions)
        return list(source.error.occasions or [(count, j) for j in range(count)])

    ours, theirs = occasions(first), occasions(second)
    common = [occasion for occasion in ours if occasion in theirs]
    return [ours.index(o) for o in common], [theirs.index(o) for o in common]


def _shares(table: Table, noisy: list[Source]) -> Array:
    """What multiplies the covariance of single readings in each row."""
    size, varying = len(noisy), [j for j, source in enumerate(noisy) if len(source.positions) > 1]
    if not varying:
        return np.ones((1, size, size))
    if 8 * table.shape[0] * size**2 > MAX_ERROR_BYTES:
        raise ValueError(
            f"Row-by-row errors for {size} noisy columns and {table.shape[0]:,} rows would pass "
            f"the limit of {MAX_ERROR_BYTES / 2**30:.0f} GB. Use fewer rows or noisy columns."
        )
    shares = np.ones((table.shape[0], size, size))
    taken = {}
    for j in varying:
        if isinstance(noisy[j].error, PerRow):
            shares[:, j, j] = table.numbers(noisy[j].positions[1])
            refuse_rows(
                shares[:, j, j] < 0,
                f"Column {table.names[noisy[j].positions[1]]!r} holds a negative variance",
                "Correct it. If a scaler has centred this column, use skmeasure.make_pipeline.",
            )
        else:
            taken[j] = ~np.isnan(readings_of(table, noisy[j]))
    for a, b in combinations_with_replacement(taken, 2):
        if all(isinstance(noisy[j].error, Replicates) for j in (a, b)):
            ours, theirs = shared_occasions(noisy[a], noisy[b])
            together = (taken[a][ours] & taken[b][theirs]).sum(axis=0)
            share = together / (taken[a].sum(axis=0) * taken[b].sum(axis=0))
        else:
            share = ~(taken[a][1] | taken[b][1])
        shares[:, a, b] = shares[:, b, a] = share
    return shares[:1] if (shares == shares[0]).all() else shares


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
    return (codes == np.arange(1, len(source.levels))[:, None]).astype(float)
