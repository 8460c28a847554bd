"""Checks of what comes beside X: is it paired with the right rows, and which class is the event?"""

import re
from typing import Any

import narwhals as nw
import numpy as np

from .._input.column import Text, as_series, columns_of, declared_categories
from .._input.weights import read_unscaled_weights
from .._model.outcome import Outcome
from .._thresholds import AGGREGATED_PAIRS
from .context import CheckContext, Finding

#: A bare "cens" marks the event in the published tables that have it, such as GBSG2.
_CENSORING = re.compile(
    r"cnsr|censor|^(is.|still.)?(alive|survived|survivor|event.?free|no.?event)$"
)
_NOT_CENSORING = re.compile(r"(?<![a-z])(un|non|not)[^a-z]?(cnsr|cens)")


def alignment(context: CheckContext) -> Finding | None:
    return misaligned(context.table.index, context.beside)


def misaligned(index: Any, beside: dict[str, Any]) -> Finding | None:
    for name, values in beside.items():
        labelled = nw.dependencies.is_pandas_series(values) or nw.dependencies.is_pandas_dataframe(
            values
        )
        if labelled and (count := _misplaced(index, values.index)):
            saw = (
                f"{name} has X's index labels in another order: {count:,} rows differ, and rows "
                "are paired by position."
            )
            if values.index.is_unique:
                return Finding(saw, "To pair them by label", f"{name} = {name}.loc[X.index]")
            return Finding(
                f"{saw} The labels repeat, so they cannot pair them.",
                "Take both from one table, before it is sorted",
                f"X, {name} = table[X.columns], table[{getattr(values, 'name', None) or name!r}]",
            )
    return None


def _misplaced(ours: Any, theirs: Any) -> int:
    if ours is None or len(ours) != len(theirs) or ours.equals(theirs):
        return 0
    ours, theirs = ours.to_flat_index(), theirs.to_flat_index()
    shared = ours[ours.isin(theirs)], theirs[theirs.isin(ours)]
    if len(shared[0]) != len(shared[1]) or shared[0].equals(shared[1]):
        return 0
    # Folds of misaligned tables share most of their labels. So does any index with a reset one.
    reset = any(index.tolist() == list(range(len(index))) for index in (ours, theirs))
    enough = len(ours) if reset else len(ours) / 2
    return int((ours != theirs).sum()) if len(shared[0]) >= enough else 0


def aggregated(context: CheckContext) -> Finding | None:
    """In a table of counts no row repeats, yet many come with both outcomes."""
    sampling, given = context.study.sampling, context.beside["sample_weight"]
    if (
        sampling.cov_type != "auto"
        or not sampling.weighted
        or sampling.n_clusters
        or sampling.n_strata
    ):
        return None
    if ((counts := read_unscaled_weights(context.table.shape[0], given)) % 1).any():
        return None
    keys = np.zeros(len(counts), int)
    for column in context.table.columns:
        values = column.codes if isinstance(column, Text) else column
        own = np.unique(values, return_inverse=True)[1]
        keys = np.unique(keys * len(keys) + own, return_inverse=True)[1]
        if keys.max() == len(keys) - 1:
            return None
    twins = len(keys) - 1 - keys.max()
    repeats = np.unique([keys, context.outcome.y], axis=1).shape[1] < len(keys)
    if repeats or twins < min(AGGREGATED_PAIRS, len(keys) / 4):
        return None
    return Finding(
        f"The table looks aggregated: none of its {len(keys):,} rows repeats, {twins:,} come again "
        "with another outcome, and the weights are whole numbers. They could count "
        f"{counts.sum():,.0f} subjects, or be the sampling weights of {len(keys):,}.",
        "If they are counts, say so",
        "model.set_params(cov_type='frequency')",
    )


def event(context: CheckContext) -> Finding | None:
    series = as_series(columns_of(context.beside["y"], "y")[0])
    declared = [] if series is None else declared_categories(series)[0]
    if not declared or (outcome := context.outcome).classes is None:
        return None
    classes = np.asarray(outcome.classes).tolist()
    declared_backwards = [level for level in declared if level in classes] == classes[::-1]
    event_sorts_last = classes[0] < classes[1]
    if not (declared_backwards and event_sorts_last):
        return None
    return Finding(
        f"y declares {classes[0]!r} ({np.sum(~outcome.y):,} rows) as its later class, but the "
        f"event is the class that sorts last, {classes[1]!r}. Every sign depends on which.",
        "Say which is the event",
        f"y = y == {classes[0]!r}",
    )


def censored(context: CheckContext) -> Finding | None:
    return marks_censoring(context.outcome)


def marks_censoring(outcome: Outcome) -> Finding | None:
    """Trial tables mark a censored row with 1, where a Cox model marks an event."""
    if outcome.names is None:
        return None
    time, name = outcome.names
    words = re.sub(r"([a-z])([A-Z])", r"\1 \2", name).lower()
    if not _CENSORING.search(words) or _NOT_CENSORING.search(words):
        return None
    return Finding(
        f"The event column of y is named {name!r}, which suggests that 1 marks a censored row. "
        f"But 1 is read as an event, here in {int(outcome.y.sum()):,} of "
        f"{len(outcome.y):,} rows.",
        "If it marks censoring, turn it round",
        f"y = np.column_stack([y[{time!r}], np.asarray(y[{name!r}]) == 0])",
    )
