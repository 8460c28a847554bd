"""Read y, where it holds one class or one number a row."""

from typing import Any

import numpy as np
from sklearn.utils import column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from .._model.binomial import LOGIT
from .._model.family import Family
from .._model.outcome import Outcome
from .._model.quantities import Quantity
from .._numerics.batched import Array
from .._text import listing, one_a_row, or_no_weight, refuse_rows
from .column import as_array, as_numbers, common_type, is_missing, read_column
from .weights import stand_ins_of, without_sas_zero


def read_outcome(y: Any, family: Family, weights: Array) -> Outcome:
    return checked_outcome(read_y(y, family, weights), family, weights)


def checked_outcome(y: Array, family: Family, weights: Array) -> Outcome:
    """Refuse values that the family cannot take, and code or standardise the rest."""
    if not isinstance(family, Quantity):
        return _two_classes(y, weights)
    y = checked_numbers(y, family)
    used = y[weights > 0]
    if not np.ptp(used):
        raise ValueError(
            f"y is constant: it is {used[0]:g} in every row with weight "
            f"(n_samples={len(used)}). A fit needs outcomes that vary."
        )
    family = family.adapted_to(y, weights)
    return Outcome((y - family.centre) / family.scale, family=family)


def checked_numbers(y: Array, family: Family) -> Array:
    y = np.asarray(y, dtype=float)
    if family.is_count:
        refuse_rows(
            y < 0,
            "y is negative",
            "Counts cannot be: drop any code for a missing one, or use family='gaussian'.",
        )
    return y


def _two_classes(y: Array, weights: Array) -> Outcome:
    # Two comparisons find two classes much faster than sorting does.
    differs = y != y[0]
    pair = y[[0, differs.argmax()]]
    if pair.dtype.kind not in "biu":
        check_classification_targets(pair)
    if (differs & (y != pair[1])).any():
        check_classification_targets(y)
        raise ValueError(
            "Only binary classification is supported, but y holds "
            f"{listing(np.unique(y).tolist())}. Merge classes, or wrap the model in "
            "OneVsRestClassifier."
        )
    classes = np.unique(pair)
    events = y == classes[-1]
    if not (weights @ events > 0 and weights @ ~events > 0):
        raise ValueError(
            "y holds only one class (among the rows with positive weight). "
            "A fit needs both events and non-events."
        )
    return Outcome(events, classes)


def read_probabilities(y: Any, weights: Array) -> Array | None:
    """Read y if it holds probabilities of an event. None if it holds classes."""
    values = read_y(y, LOGIT, weights)
    if values.dtype.kind != "f" or values.min() < 0 or values.max() > 1 or not np.ptp(values):
        return None
    return values if (values % 1).any() else None


def read_y(y: Any, family: Family, weights: Array) -> Array:
    """Read a class or a number in each row. A row with no weight copies one that has some."""
    y = one_a_row(column_or_1d(as_array(y), warn=True), len(weights), "y")
    y = y if weights.all() else y[stand_ins_of(weights)]
    if isinstance(family, Quantity):
        y = as_numbers("y", read_column("y", y))
    y = common_type(y)
    refuse_rows(
        is_missing(y),
        "Input y contains NaN or infinity",
        f"Drop the rows without an outcome{or_no_weight()}.",
    )
    if y.dtype == object and len({isinstance(value, str) for value in y}) > 1:
        raise ValueError(
            "y mixes numbers with text. Give each class one label, or every row a number."
        )
    return without_sas_zero(y)
