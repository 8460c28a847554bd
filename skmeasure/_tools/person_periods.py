"""Expand survival times into person-period rows, for a discrete-time hazard model."""

from typing import Any

import narwhals as nw
import numpy as np

from .._checks.rows import marks_censoring
from .._docstrings import documented
from .._input.column import label_text
from .._input.follow_up import read_times
from .._input.survey_design import read_sampling
from .._input.table import MAX_LEVELS, Table, as_dense, read_table
from .._model.risk_sets import RiskSets
from .._numerics.batched import Array
from ..error_statements import Column
from ..exceptions import FailedCheckError


@documented
def person_periods(
    X: Any, y: Any, *, entry: Column | None = None, baseline: Column | None = None
) -> tuple[Any, Array, Array]:
    """Give each person a row for every period in which they were at risk.

    A classifier with ``link="cloglog"`` then fits proportional hazards exactly, however coarse the
    times are. Each event time ends a period, and a person who is censored at it survived it.
    One who enters within a period counts from the next.

    Parameters
    ----------
    y : table or array of shape (n_rows, 2)
        The time and the event, as :class:`CoxRegressor` takes them.
    entry : str or int, optional
        The column of entry times.
    baseline : str or int, optional
        The column whose groups each get periods of their own.

    Returns
    -------
    rows : data frame or array
        X's rows, with a categorical column ``period`` in place of those two. An array gets dummies
        at its end, and zeros in those two, so that its positions stay.
    events : ndarray of bool
        Whether each period ended in the event.
    persons : ndarray of int
        The row of X that each came from. Pass it as ``clusters``.

    Examples
    --------
    >>> import skmeasure as sm
    >>> rows, events, persons = sm.person_periods([[0.5], [0.7], [0.2]], [[1, 1], [2, 1], [2, 0]])
    >>> events.astype(int), persons
    (array([1, 0, 1, 0, 0]), array([0, 1, 1, 2, 2]))
    """
    table = read_table(X, lenient=True, labels=[baseline])
    entry_position = None if entry is None else table.header.position(entry, "entry")
    group_position = None if baseline is None else table.header.position(baseline, "baseline")
    # Each risk set is one period.
    sets = _risk_sets(table, y, entry_position, group_position)
    persons, periods, events = _expand(sets)
    dropped = [position for position in (entry_position, group_position) if position is not None]
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        rows = np.asarray(as_dense(X))[persons]
        rows[:, dropped] = 0
        dummies = periods[:, None] == np.unique(periods)[1:]
        return np.hstack([rows, dummies]), events, persons
    kept = [j for j in range(table.shape[1]) if j not in dropped]
    frame = nw.maybe_reset_index(frame[persons, kept])
    if "period" in frame.columns:
        raise ValueError("X already has a column 'period'. Rename it.")
    names = _period_names(sets, has_groups=baseline is not None)
    labels = nw.new_series(
        "period", names[periods].tolist(), nw.String, backend=frame.implementation
    )
    return frame.with_columns(labels.cast(nw.Categorical)).to_native(), events, persons


def _risk_sets(table: Table, y: Any, entry: int | None, group: int | None) -> RiskSets:
    sampling = read_sampling(table.shape[0])
    outcome = read_times(y, sampling, table, entry, group)
    if finding := marks_censoring(outcome):
        raise FailedCheckError(
            f"{finding}\nIf 1 does mark an event, rename the column.",
            "censored",
            finding.mend,
        )
    sets = outcome.risk_sets(sampling.weights)
    assert sets
    if sets.size > MAX_LEVELS:
        raise ValueError(
            f"The events fall in {sets.size:,} periods; the limit is {MAX_LEVELS}. Round the "
            "times up to coarser ones, or use CoxRegressor."
        )
    return sets


def _expand(sets: RiskSets) -> tuple[Array, Array, Array]:
    """Return each person-period's row of X, its period, and whether it ended in the event."""
    in_order_of_x = np.argsort(sets.rows)
    counts = (sets.stop - sets.start)[in_order_of_x]
    persons = np.repeat(in_order_of_x, counts)
    periods = np.arange(len(persons)) - np.repeat(counts.cumsum(), counts) + sets.stop[persons]
    events = sets.events[persons] & (periods == sets.stop[persons] - 1)
    kept = sets.follow_up.entry[persons] <= _period_starts(sets)[periods]
    # A period that no one survives says nothing about the covariates.
    survivors = np.bincount(periods, kept & ~events)
    kept &= survivors[periods] > 0
    return sets.rows[persons[kept]], periods[kept], events[kept]


def _period_starts(sets: RiskSets) -> Array:
    """Return each period's start: its group's previous event time, or its group's first entry."""
    follow_up = sets.follow_up
    is_first = np.diff(follow_up.groups[sets.example_cases], prepend=-1) > 0
    first_entries = -sets.group_max(-follow_up.entry)[sets.example_cases]
    return np.where(is_first, first_entries, np.roll(follow_up.exit[sets.example_cases], 1))


def _period_names(sets: RiskSets, has_groups: bool) -> Array:
    follow_up = sets.follow_up
    names = []
    for case in sets.example_cases:
        group = f"{label_text(follow_up.labels[follow_up.groups[case]])} " if has_groups else ""
        names.append(f"{group}to {follow_up.exit[case]:.10g}")
    return np.array(names, dtype=object)
