"""Read y, where it holds one class or one number a row."""

from typing import Any

import numpy as np
from sklearn.utils import column_or_1d

from .._model.binomial import LOGIT
from .._model.family import Family, Outcome
from .._model.quantities import Quantity
from .._numerics.batched import Array
from .._text import one_a_row, or_no_weight, refuse_rows
from .column import as_array, as_numbers, common_type, is_missing, read_column
from .weights import stand_ins_of, without_sas_zero


def read_outcome(y: Any, family: Family, weights: Array) -> Outcome:
    return family.read(read_y(y, family, weights), weights)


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
