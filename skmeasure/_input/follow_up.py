"""Read times and events, or matched sets and their cases."""

from dataclasses import replace
from typing import Any

import narwhals as nw
import numpy as np

from .._model.binomial import LOGIT
from .._model.outcome import Outcome
from .._model.risk_sets import FollowUp
from .._numerics.batched import Array
from .._text import listing, or_no_weight, reads_backwards, refuse_rows
from .column import read_labels
from .outcome import read_outcome
from .sampling import Sampling
from .table import Table, read_table

#: Times that differ by less than this fraction are tied.
_ROUNDING = 1e-12
_LAYOUT = "Give y two columns: the time, then 1 for an event or 0 for a censored row."


def read_groups(table: Table, position: int | None) -> tuple[Array, Array]:
    """Give each row's position among the labels, and the labels. With no column, all are one."""
    if position is None:
        return np.zeros(table.shape[0], int), np.zeros(1)
    name = f"Column {table.names[position]!r}"
    if position not in table.labels:
        raise ValueError(f"{name} is absent. Give every row its group.")
    return read_labels(name, table.labels[position])


def _column_names(y: Any) -> tuple[str, ...] | None:
    """Name the columns of a table or a structured array, the time's first."""
    if fields := getattr(getattr(y, "dtype", None), "names", None):
        # scikit-survival has the event first, as the only boolean.
        return tuple(sorted(fields, key=lambda field: y.dtype[field].kind == "b"))
    frame = nw.from_native(y, eager_only=True, pass_through=True)
    is_named = isinstance(frame, nw.DataFrame) and all(isinstance(c, str) for c in frame.columns)
    return tuple(frame.columns) if is_named else None


def times_and_events(y: Any, sampling: Sampling) -> tuple[Array, Array]:
    """Read a survival y as its times, and 1 or 0 for an event or a censored row."""
    if isinstance(y, np.ndarray) and (fields := _column_names(y)):
        y = np.ma.column_stack([y[field] for field in fields])
    shape = y.shape if hasattr(y, "shape") else np.shape(y)
    if tuple(shape) != (len(sampling.weights), 2):
        raise ValueError(f"X has {len(sampling.weights)} rows, and y the shape {shape}. {_LAYOUT}")
    try:
        table = read_table(y, sampling.weights)
        times = table.numbers(0, gaps=True)
        events = table.numbers(1, gaps=True)
    except ValueError as error:
        raise ValueError(f"In y: {error} {_LAYOUT}") from None
    refuse_rows(
        np.isnan(times + events),
        "The time or the event is missing (NaN)",
        f"Drop those rows{or_no_weight()}.",
    )
    if not np.isin(events, (0, 1)).all():
        values = np.unique(events).tolist()
        times_are_codes = len(np.unique(times)) <= 3 and len(values) > 3
        if np.isin(times, (0, 1)).all() or times_are_codes:
            raise ValueError(f"The time and the event seem to be swapped. {_LAYOUT}")
        raise ValueError(
            f"The event column holds {listing(values)}. {_LAYOUT} If the numbers are causes or "
            "codes, compare the column with the one that is the event, such as status == 2."
        )
    refuse_rows(times < 0, "The time is negative", "Drop any code for a missing one.")
    if not events.any():
        raise ValueError(f"y has no event in a row with weight. {_LAYOUT}")
    return times, events


def _merge_near_ties(times: Array) -> Array:
    """Give one value to the times that differ only by rounding, as 0.1 + 0.2 and 0.3 do."""
    distinct = np.unique(times)
    is_new = np.diff(distinct, prepend=-np.inf) > _ROUNDING * np.abs(distinct)
    if is_new.all():
        return times
    kept = distinct[is_new]
    return kept[np.searchsorted(kept, times, side="right") - 1]


def read_times(
    y: Any, sampling: Sampling, table: Table, entry: int | None, groups: int | None
) -> Outcome:
    """Read a cohort's outcome. ``entry`` and ``groups`` are positions of columns in the table."""
    times, events = times_and_events(y, sampling)
    if entry is None:
        # An event at time 0 must come after the entry.
        start = np.full(len(times), -1.0)
        times = _merge_near_ties(times)
    else:
        name = table.names[entry]
        start, times = _merge_near_ties(np.array([table.numbers(entry), times]))
        refuse_rows(
            start > times,
            f"The entry, {name!r}, is after the exit",
            "Drop any visit that came after the event. Both must be on one scale: with age at "
            "entry, y's time is the age at exit.",
        )
        refuse_rows(
            (start == times) & (events > 0),
            f"The event is at the time of entry, {name!r},",
            "Such a row was never at risk. Drop it, or move its event a little later.",
        )
    follow_up = FollowUp(start, times, *read_groups(table, groups))
    return Outcome(events, follow_up=follow_up, names=_column_names(y))


def read_cases(y: Any, sampling: Sampling) -> Outcome:
    """Read which rows are cases: the later class, unless that is a word such as "control"."""
    outcome = read_outcome(y, LOGIT, sampling.weights)
    assert outcome.classes is not None
    backwards = reads_backwards(*map(str, outcome.classes))
    return Outcome(~outcome.y, outcome.classes[::-1]) if backwards else outcome


def read_sets(y: Any, sampling: Sampling, table: Table, position: int) -> Outcome:
    """Read the cases of matched sets, whose labels are in the column at this position."""
    outcome = read_cases(y, sampling)
    used = sampling.weights > 0
    sets, labels = read_groups(table, position)
    cases = np.bincount(sets, outcome.y & used)
    if not (cases * np.bincount(sets, ~outcome.y & used)).any():
        raise ValueError(
            f"No set of {table.names[position]!r} has both a case and a control. Name the column "
            "that a case shares with its controls."
        )
    # A matched set is one risk set, whose rows all enter at time 0 and leave at time 1.
    follow_up = FollowUp(np.zeros(len(sets)), np.ones(len(sets)), sets, labels, True)
    return replace(outcome, follow_up=follow_up)


def refuse_split_sets(sets: Array, sampling: Sampling) -> None:
    """Refuse a design that differs within a matched set, as a set is sampled as a whole."""
    used = sampling.weights > 0
    design = {
        "sample_weight": sampling.weights,
        "clusters": sampling.clusters,
        "strata": sampling.strata,
    }
    for name, values in design.items():
        if values is not None:
            shared = np.zeros(sets.max() + 1)
            shared[sets[used]] = values[used]
            refuse_rows(
                used & (np.abs(values - shared[sets]) > 1e-9 * values),
                f"{name} differs within a matched set",
                "Give all the rows of a set one value, such as its case's.",
            )
