"""Choose the rows that a pipeline's steps see.

They see only the rows with weight, because a row without weight may hold anything.
"""

from collections.abc import Iterator, Mapping, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing

from .._input.table import Table
from .._input.weights import stand_ins_of
from .._numerics.batched import Array

_ORIGINAL_WEIGHTS = ContextVar[Any]("original_weights")


@contextmanager
def resampling(original_weights: Any) -> Iterator[None]:
    """Let the steps learn from the original sample, so that every resample has the same units."""
    token = _ORIGINAL_WEIGHTS.set(original_weights)
    try:
        yield
    finally:
        _ORIGINAL_WEIGHTS.reset(token)


def weights_for_steps(sample_weight: Any) -> Any:
    """Give the original weights within ``resampling``, and otherwise those of this fit."""
    return _ORIGINAL_WEIGHTS.get(sample_weight)


def select_rows(data: Any, mask: Array) -> Any:
    """Apply a mask to an argument that has one entry a row. Return any other as it is."""
    if hasattr(data, "shape"):
        one_a_row = tuple(data.shape[:1]) == mask.shape
    else:
        is_list = isinstance(data, Sized) and not isinstance(data, str | Mapping)
        one_a_row = is_list and len(data) == len(mask)
    if mask.all() or not one_a_row:
        return data
    return _safe_indexing(data, np.flatnonzero(mask))


def restore_rows(table: Table, mask: Array, weights: Array) -> Table:
    """Undo ``select_rows``. Each row without weight is filled with the first row that has some."""
    if weights.all():
        return table
    positions_in_table = mask.cumsum() - 1
    return table.take(positions_in_table[stand_ins_of(weights)])
