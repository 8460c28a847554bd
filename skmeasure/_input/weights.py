"""Read the weights, and choose rows by them."""

from typing import Any

import numpy as np

from .._numerics.batched import Array
from .._text import one_a_row, refuse_rows
from .column import as_numbers, columns_of, read_column

#: What pandas makes of a zero in a SAS transport file.
_SAS_ZERO = 16.0**-65


def read_weights(n_rows: int, sample_weight: Any) -> Array:
    """The weights, scaled to sum to one."""
    if sample_weight is None:
        return np.full(n_rows, 1 / n_rows)
    weights = read_unscaled_weights(n_rows, sample_weight)
    return weights / weights.sum()


def read_unscaled_weights(n_rows: int, sample_weight: Any, name: str = "sample_weight") -> Array:
    """The weights as they came, for where they may count subjects. One number serves every row."""
    columns = columns_of(sample_weight, name)
    if len(columns) != 1:
        raise ValueError(
            f"{name} has {len(columns)} columns. Give one weight a row. For a survey's replicate "
            "weights, use skmeasure.bootstrap(..., replicate_weights=, scale=)."
        )
    weights = without_sas_zero(as_numbers(name, read_column(name, columns[0])))
    if np.isscalar(sample_weight) or getattr(sample_weight, "shape", None) == ():
        weights = np.full(n_rows, weights[0])
    refuse_rows(
        ~(np.isfinite(one_a_row(weights, n_rows, name)) & (weights >= 0)),
        f"{name} is negative, NaN or infinite",
        "Give such rows a weight of 0, or drop them.",
    )
    if not weights.any():
        raise ValueError("Every sample weight is zero. At least one must be positive.")
    return weights


def stand_ins_of(weights: Array) -> Array:
    """Give each row's position or, for a row without weight, that of the first that has some.

    A row without weight may hold anything, so it is never read.
    """
    return np.where(weights > 0, np.arange(len(weights)), np.argmax(weights > 0))


def systematic_sample(weights: Array, size: int) -> tuple[Array, Array]:
    """Choose up to ``size`` rows evenly by weight, and give the share that each stands for."""
    if len(used := np.flatnonzero(weights)) <= size:
        return used, weights[used]
    steps = (np.arange(size) + 0.5) / size
    rows, counts = np.unique(np.searchsorted(weights.cumsum()[:-1], steps), return_counts=True)
    return rows, counts / size


def without_sas_zero(values: Array) -> Array:
    return np.where(values == _SAS_ZERO, 0.0, values) if values.dtype == float else values
