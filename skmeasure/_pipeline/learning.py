"""The rows that a pipeline's steps see: those with weight, as the rest may hold anything."""

from collections.abc import Iterator, Mapping, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing

from .._input.table import Table
from .._input.weights import stand_ins_of
from .._numerics.batched import Array

_SAMPLE = ContextVar[Any]("sample")


@contextmanager
def resampling(sample_weight: Any) -> Iterator[None]:
    """The steps then learn from the sample with these weights, and so keep its units."""
    token = _SAMPLE.set(sample_weight)
    try:
        yield
    finally:
        _SAMPLE.reset(token)


def weights_for_steps(sample_weight: Any) -> Any:
    return _SAMPLE.get(sample_weight)


def among(data: Any, rows: Array) -> Any:
    """Those rows of anything that has one entry a row."""
    listed = isinstance(data, Sized) and not isinstance(data, str | Mapping)
    shape = data.shape if hasattr(data, "shape") else (len(data),) if listed else ()
    if rows.all() or tuple(shape[:1]) != rows.shape:
        return data
    return _safe_indexing(data, np.flatnonzero(rows))


def with_stand_ins(table: Table, rows: Array, weights: Array) -> Table:
    """From a table of those rows, one of every row."""
    return table if weights.all() else table.take(rows.cumsum()[stand_ins_of(weights)] - 1)
