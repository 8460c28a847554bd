"""Turn times that fall in a few periods into a binary table."""

from typing import Any

import narwhals as nw
import numpy as np

from .._checks.rows import marks_censoring
from .._docstrings import documented
from .._input.column import label_text
from .._input.follow_up import read_times
from .._input.survey_design import read_sampling
from .._input.table import MAX_LEVELS, read_table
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
    stated = {"entry": entry, "baseline": baseline}
    first, group = (
        None if c is None else table.header.position(c, name) for name, c in stated.items()
    )
    sampling = read_sampling(table.shape[0])
    outcome = read_times(y, sampling, table, first, group)
    if finding := marks_censoring(outcome):
        raise FailedCheckError(
            f"{finding.saw} {finding.advice}:\n    {finding.mend}\n"
            "If 1 does mark an event, rename the column.",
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
    as_given = np.argsort(sets.rows)
    counts = (sets.stop - sets.start)[as_given]
    persons = np.repeat(as_given, counts)
    periods = np.arange(len(persons)) - np.repeat(counts.cumsum(), counts) + sets.stop[persons]
    events = sets.events[persons] & (periods == sets.stop[persons] - 1)
    # A period that no one survives says nothing about the covariates.
    kept = _whole(sets, persons, periods)
    kept &= np.bincount(periods, kept & ~events)[periods] > 0
    persons, periods, events = sets.rows[persons[kept]], periods[kept], events[kept]
    spent = [position for position in (first, group) if position is not None]
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        rows = np.asarray(X)[persons]
        rows[:, spent] = 0
        return np.hstack([rows, periods[:, None] == np.unique(periods)[1:]]), events, persons
    frame = nw.maybe_reset_index(
        frame[persons, [j for j in range(table.shape[1]) if j not in spent]]
    )
    if "period" in frame.columns:
        raise ValueError("X already has a column 'period'. Rename it.")
    follow_up, names = sets.follow_up, np.empty(sets.size, object)
    for own, row in enumerate(sets.example_cases):
        label = "" if group is None else f"{label_text(follow_up.labels[follow_up.groups[row]])} "
        names[own] = f"{label}to {follow_up.exit[row]:.10g}"
    labels = nw.new_series(
        "period", names[periods].tolist(), nw.String, backend=frame.implementation
    )
    return frame.with_columns(labels.cast(nw.Categorical)).to_native(), events, persons


def _whole(sets: RiskSets, persons: Array, periods: Array) -> Array:
    """Whether each person was at risk from each period's start."""
    follow_up, cases = sets.follow_up, sets.example_cases
    first = np.diff(follow_up.groups[cases], prepend=-1) > 0
    starts = np.where(
        first, -sets.group_max(-follow_up.entry)[cases], np.roll(follow_up.exit[cases], 1)
    )
    return follow_up.entry[persons] <= starts[periods]
