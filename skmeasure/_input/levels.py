"""Match a statement of misclassification to the levels of a column, or of the outcome."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._numerics.batched import Array
from .._text import level_key, listing
from .._thresholds import CATEGORY_VALUES
from ..error_statements import Validation
from ..misclassified import Misclassified
from .column import MOST_ORDINAL_LEVELS, Text
from .error_specs import ExternalSample
from .header import Header
from .table import Table, read_table
from .validated import Misclassification


def _labels(table: Table, position: int, most: float = np.inf) -> tuple[str, ...] | None:
    """List a column's levels in order. None if it is a quantity with more than ``most`` values."""
    column = table.columns[position]
    if isinstance(column, Text):
        is_quantity = len(column.levels) - len(column.words) > MOST_ORDINAL_LEVELS
        return None if is_quantity and most < np.inf else column.levels
    # The first rows usually show a quantity, which saves sorting the whole column.
    for rows in (column[:200], column):
        values = np.unique(rows[~np.isnan(rows)])
        if len(values) > most:
            return None
    return tuple(map(level_key, values))


def as_category(table: Table, key: Any, stated: Any) -> Misclassification | None:
    """Specify a column's misclassification. None if the statement is of a quantity's error."""
    if not isinstance(stated, Misclassified | Validation):
        return None
    position = table.header.position(key, "error_variance")
    name = repr(table.names[position])
    is_text = isinstance(table.columns[position], Text)
    if isinstance(stated, Misclassified):
        levels = _labels(table, position) or ()
        return with_levels(
            Misclassification(stated=stated), name, levels, is_text or len(levels) > 2
        )

    labels = _labels(table, position, CATEGORY_VALUES)
    if not labels:
        return None
    is_internal = stated.data is None
    sample = table if is_internal else read_table(stated.data, lenient=True)
    gold = sample.header.position(stated.column, "error_variance", "X" if is_internal else "data")
    true_labels = _labels(sample, gold, CATEGORY_VALUES)
    has_words = is_text and any(not label[-1:].isdigit() for label in labels)
    if true_labels is None and not has_words:
        return None
    if is_internal and gold == position:
        raise ValueError(f"{stated!r} uses a column twice. Give each column one role.")
    if is_text:
        # A level that is never true, such as "unsure", must not be the reference.
        ever_true = set(map(level_key, true_labels or labels))
        labels = tuple(sorted(labels, key=lambda label: level_key(label) not in ever_true))
    error = with_levels(_validated(table, stated), name, labels, is_text)
    if is_internal:
        return error
    recorded = sample.header.position(table.header.key(position), "error_variance", "data")
    codes = np.array([error.codes(sample, recorded), error.codes(sample, gold)])
    return replace(error, outside=ExternalSample(codes, sample, 0))


def outcome_error(table: Table, stated: Any) -> Misclassification:
    """Specify the outcome's misclassification. ``with_classes`` completes it once y is read."""
    if isinstance(stated, Misclassification):
        return stated
    if isinstance(stated, Misclassified):
        return Misclassification(stated=stated)
    if not isinstance(stated, Validation):
        raise ValueError(
            "outcome_error must be Misclassified(sensitivity=..., specificity=...), "
            f"Misclassified(matrix) or Validation('column of true outcomes'); got {stated!r}."
        )
    error = _validated(table, stated)
    if stated.data is None:
        return error
    sample = read_table(stated.data, lenient=True)
    gold = sample.header.position(stated.column, "outcome_error", "data")
    recorded = [j for j, name in enumerate(sample.names) if j != gold and name not in table.names]
    if len(recorded) != 1:
        raise ValueError(
            "For outcome_error, data must hold the true outcome, the recorded one, and otherwise "
            "only columns of X. Beside those it has "
            f"{listing(sample.names[j] for j in recorded) or 'none'}."
        )
    unread = Table(
        Header((sample.names[recorded[0]], sample.names[gold])),
        (sample.columns[recorded[0]], sample.columns[gold]),
    )
    return replace(error, outside=ExternalSample(np.zeros((2, 0)), sample, 0), unread=unread)


def with_classes(error: Misclassification, classes: Array) -> Misclassification:
    """Match the outcome's misclassification, and any external sample, to y's classes."""
    if error.labels:
        return error
    error = with_levels(error, "y", tuple(map(str, classes.tolist())), True)
    if error.outside and error.unread:
        codes = np.array([error.codes(error.unread, position) for position in (0, 1)])
        return replace(error, outside=replace(error.outside, readings=codes), unread=None)
    return error


def _validated(table: Table, stated: Validation) -> Misclassification:
    is_in_table = stated.data is None or table.header.find(stated.column) is not None
    gold = (stated.column,) if is_in_table else ()
    return Misclassification(gold, None, stated.differential, stated.transport)


def with_levels(
    error: Misclassification, name: str, labels: tuple[str, ...], dummies: bool
) -> Misclassification:
    """Give the error these recorded levels, and put any stated matrix in their order."""
    keys = list(map(level_key, labels))
    stated = error.stated
    stated_keys = [] if stated is None else list(map(level_key, stated.levels or ()))
    if stated_keys and set(stated_keys) != set(keys):
        raise ValueError(
            f"The misclassification matrix has the levels {listing(stated_keys, 20)}, but {name} "
            f"holds {listing(labels, 20)}. Label the matrix with exactly the levels that are "
            "recorded."
        )
    if len(keys) < 2:
        raise ValueError(
            f"{name} has only the level {listing(labels)}, so it has no effect. Drop it."
        )
    if stated and not stated_keys and len(keys) != 2:
        raise ValueError(
            f"A sensitivity and a specificity describe two levels, but {name} holds {len(keys):,}: "
            f"{listing(labels)}. For a category, give Misclassified a matrix; for a quantity, "
            "state a variance."
        )
    order = [stated_keys.index(key) for key in keys] if stated_keys else [0, 1]
    matrix = None if stated is None else np.array(stated.probabilities)[np.ix_(order, order)]
    return replace(error, labels=labels, dummies=dummies, matrix=matrix)
