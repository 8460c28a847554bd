"""Checks of y and the weights: their order, which class is the event, and what they count."""

import re
from typing import Any

import numpy as np
from narwhals.dependencies import is_pandas_dataframe, is_pandas_series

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


def find_misaligned_rows(context: CheckContext) -> Finding | None:
    return misaligned(context.table.index, context.fit_arguments)


def misaligned(index: Any, arguments: dict[str, Any]) -> Finding | None:
    """Find a pandas argument whose index is a permutation of X's."""
    for name, values in arguments.items():
        has_index = is_pandas_series(values) or is_pandas_dataframe(values)
        if has_index and (count := _count_misplaced(index, values.index)):
            evidence = (
                f"{name} has X's index labels in another order: {count:,} rows differ, and rows "
                "are paired by position."
            )
            if values.index.is_unique:
                return Finding(evidence, "To pair them by label", f"{name} = {name}.loc[X.index]")
            return Finding(
                f"{evidence} The labels repeat, so they cannot pair them.",
                "Take both from one table, before it is sorted",
            )
    return None


def _count_misplaced(index: Any, other: Any) -> int:
    """Count the rows whose labels differ, or return 0 if the two indexes are unrelated."""
    if index is None or len(index) != len(other) or index.equals(other):
        return 0
    index = index.to_flat_index()
    other = other.to_flat_index()
    shared = index[index.isin(other)]
    shared_in_other = other[other.isin(index)]
    if len(shared) != len(shared_in_other) or shared.equals(shared_in_other):
        return 0
    # Folds of misaligned tables share most of their labels. So does any index with a reset one.
    is_reset = list(range(len(index))) in (index.tolist(), other.tolist())
    enough = len(index) if is_reset else len(index) / 2
    return int((index != other).sum()) if len(shared) >= enough else 0


def find_aggregated_rows(context: CheckContext) -> Finding | None:
    """In a table of counts no row repeats, yet many covariate patterns have both outcomes."""
    sampling = context.study.sampling
    has_stated_design = sampling.cov_type != "auto" or sampling.n_clusters or sampling.n_strata
    if has_stated_design or not sampling.weighted:
        return None
    n_rows = context.table.shape[0]
    counts = read_unscaled_weights(n_rows, context.fit_arguments["sample_weight"])
    if (counts % 1).any():
        return None
    patterns = np.zeros(n_rows, int)
    for column in context.table.columns:
        values = column.codes if isinstance(column, Text) else column
        codes = np.unique(values, return_inverse=True)[1]
        patterns = np.unique(patterns * n_rows + codes, return_inverse=True)[1]
        if patterns.max() == n_rows - 1:
            return None
    n_repeated_patterns = n_rows - 1 - patterns.max()
    outcome = context.outcome
    y = outcome.y if outcome.comparisons is None else outcome.memberships
    has_repeated_rows = np.unique(np.vstack([patterns, y]), axis=1).shape[1] < n_rows
    if has_repeated_rows or n_repeated_patterns < min(AGGREGATED_PAIRS, n_rows / 4):
        return None
    return Finding(
        f"None of the table's {n_rows:,} rows repeats, {n_repeated_patterns:,} "
        "come again with another outcome, and the weights are whole numbers. They could count "
        f"{counts.sum():,.0f} subjects, or be the sampling weights of {n_rows:,}.",
        "If they are counts, say so",
        f"{context.model_code}.set_params(cov_type='frequency')",
    )


def find_ambiguous_event(context: CheckContext) -> Finding | None:
    series = as_series(columns_of(context.fit_arguments["y"], "y")[0])
    declared = [] if series is None else declared_categories(series)[0]
    outcome = context.outcome
    if not declared or outcome.classes is None or outcome.has_several_classes:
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


def find_censoring_indicator(context: CheckContext) -> Finding | None:
    return marks_censoring(context.outcome)


def marks_censoring(outcome: Outcome) -> Finding | None:
    """Find an event column named for censoring, since trial tables mark a censored row with 1."""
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
