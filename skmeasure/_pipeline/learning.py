"""The rows that a pipeline's steps see: those with weight, as the rest may hold anything."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing

from .._data.table import Table
from .._data.weights import stand_ins_of
from .._numerics.batched import Array

_SAMPLE = ContextVar[Array | None]("sample", default=None)


@contextmanager
def resampling(weights: Array) -> Iterator[None]:
    """The steps then learn from the sample with these weights, and so keep its units."""
    token = _SAMPLE.set(weights)
    try:
        yield
    finally:
        _SAMPLE.reset(token)


def rows_to_learn_from(weights: Array) -> Array:
    return (weights if (sample := _SAMPLE.get()) is None else sample) > 0


def among(data: Any, rows: Array) -> Any:
    """Those rows of anything that has one entry a row."""
    shape = (len(data),) if isinstance(data, list | tuple) else getattr(data, "shape", ())
    if rows.all() or tuple(shape[:1]) != rows.shape:
        return data
    return _safe_indexing(data, np.flatnonzero(rows))


def with_stand_ins(table: Table, rows: Array, weights: Array) -> Table:
    """From a table of those rows, one of every row."""
    return table if weights.all() else table.take(rows.cumsum()[stand_ins_of(weights)] - 1)
