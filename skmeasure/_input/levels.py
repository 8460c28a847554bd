"""Match a statement of misclassification to the levels of a column, or of the outcome."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._numerics.batched import Array
from .._text import level_key, listing
from ..error_statements import Validation
from ..misclassified import Misclassified
from .column import MOST_ORDINAL_LEVELS, Text
from .error_specs import ExternalSample
from .header import Header
from .table import Table, read_table
from .validated import Misclassification

#: Validated numbers are levels if the readings and the true values share this many at most.
_MOST_CODES = 5


def _labels(table: Table, position: int, most: float = np.inf) -> tuple[str, ...] | None:
    """A column's levels in their order, unless it is a quantity with more than ``most`` values."""
    if isinstance(column := table.columns[position], Text):
        quantity = len(column.levels) - len(column.words) > MOST_ORDINAL_LEVELS
        return None if quantity and most < np.inf else column.levels
    for some in (column[:200], column):
        if len(values := np.unique(some[~np.isnan(some)])) > most:
            return None
    return tuple(map(level_key, values))


def as_category(table: Table, key: Any, stated: Any) -> Misclassification | None:
    """The model of a column's misclassification, if that is what was stated for it."""
    if not isinstance(stated, Misclassified | Validation):
        return None
    position = table.header.position(key, "error_variance")
    name, is_text = repr(table.names[position]), isinstance(table.columns[position], Text)
    if isinstance(stated, Misclassified):
        every = _labels(table, position) or ()
        return _matched(Misclassification(stated=stated), name, every, is_text or len(every) > 2)
    if not (labels := _labels(table, position, _MOST_CODES)):
        return None
    predictor = table if stated.data is None else read_table(stated.data, lenient=True)
    where = "X" if stated.data is None else "data"
    gold = predictor.header.position(stated.column, "error_variance", where)
    true = _labels(predictor, gold, _MOST_CODES)
    has_words = is_text and any(not label[-1:].isdigit() for label in labels)
    if true is None and not has_words:
        return None
    if predictor is table and gold == position:
        raise ValueError(f"{stated!r} uses a column twice. Give each column one role.")
    if is_text:
        # A level that is never true, such as "unsure", must not be the reference.
        seen = set(map(level_key, true or labels))
        labels = tuple(sorted(labels, key=lambda label: level_key(label) not in seen))
    error = _matched(_validated(table, stated), name, labels, is_text)
    if stated.data is None:
        return error
    own = table.header.key(position)
    positions = predictor.header.position(own, "error_variance", "data"), gold
    codes = np.array([error.codes(predictor, each) for each in positions])
    return replace(error, outside=ExternalSample(codes, predictor, 0))


def outcome_error(table: Table, stated: Any) -> Misclassification:
    """Its levels are matched once y has been read."""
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
    other = read_table(stated.data, lenient=True)
    gold = other.header.position(stated.column, "outcome_error", "data")
    rest = [j for j, name in enumerate(other.names) if j != gold and name not in table.names]
    if len(rest) != 1:
        raise ValueError(
            "For outcome_error, data must hold the true outcome, the recorded one, and otherwise "
            "only columns of X. Beside those it has "
            f"{listing(other.names[j] for j in rest) or 'none'}."
        )
    unread = Table(
        Header((other.names[rest[0]], other.names[gold])),
        (other.columns[rest[0]], other.columns[gold]),
    )
    return replace(error, outside=ExternalSample(np.zeros((2, 0)), other, 0), unread=unread)


def with_classes(error: Misclassification, classes: Array) -> Misclassification:
    if error.labels:
        return error
    error = _matched(error, "y", tuple(map(str, classes.tolist())), True)
    if error.outside and error.unread:
        codes = np.array([error.codes(error.unread, position) for position in (0, 1)])
        return replace(error, outside=replace(error.outside, readings=codes), unread=None)
    return error


def _validated(table: Table, stated: Validation) -> Misclassification:
    inside = stated.data is None or table.header.find(stated.column) is not None
    gold = (stated.column,) * inside
    return Misclassification(gold, None, stated.differential, stated.transport)


def _matched(
    error: Misclassification, name: str, labels: tuple[str, ...], dummies: bool
) -> Misclassification:
    keys, stated = list(map(level_key, labels)), error.stated
    given = [] if stated is None else list(map(level_key, stated.levels or ()))
    if given and set(given) != set(keys):
        raise ValueError(
            f"The misclassification matrix has the levels {listing(given, 20)}, but {name} holds "
            f"{listing(labels, 20)}. Label the matrix with exactly the levels that are recorded."
        )
    if len(keys) < 2:
        raise ValueError(
            f"{name} has only the level {listing(labels)}, so it has no effect. Drop it."
        )
    if stated and not given and len(keys) != 2:
        raise ValueError(
            f"A sensitivity and a specificity describe two levels, but {name} holds {len(keys):,}: "
            f"{listing(labels)}. For a category, give Misclassified a matrix; for a quantity, "
            "state a variance."
        )
    order = [given.index(key) for key in keys] if given else [0, 1]
    matrix = None if stated is None else np.array(stated.chances)[np.ix_(order, order)]
    return replace(error, labels=labels, dummies=dummies, matrix=matrix)
