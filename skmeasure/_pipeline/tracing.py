"""Find how the outputs of a pipeline's fitted steps depend on each raw column.

The steps are treated as a black box. One raw column is shuffled across the rows, and the change in
each output is regressed on the change in that column. An exact fit shows that the output is affine
in the column, and gives the slope.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import narwhals as nw
import numpy as np
from sklearn.utils import _safe_indexing

from .._input.column import Text
from .._input.table import Table
from .._numerics.batched import Array

#: A numeric column is shuffled within about this many rows, to keep the tracing quick.
_PROBE_ROWS = 300
#: An affine output may misfit by this share of its range, as steps may work in single precision.
_AFFINE_TOLERANCE = 1e-4
#: An output that moves by less than this share of its range has changed only by rounding.
_CHANGE_TOLERANCE = 1e-10


@dataclass(frozen=True)
class Route:
    """How the outputs depend on one raw column."""

    #: The positions of the outputs that depend on it.
    outputs: tuple[int, ...]
    #: Their slopes in it, or None if one of them is not affine in it.
    slopes: tuple[float, ...] | None
    #: The intercept and slope, if it has one output and that depends on no other column.
    rescaling: tuple[float, ...] = ()
    #: For a text column, whether the outputs distinguish every level from every other.
    keeps_levels: bool = False
    #: As ``rescaling``, where the one output is affine in the column's logarithm.
    log_rescaling: tuple[float, ...] = ()


def trace(
    transform: Callable[[Any], Table], X: Any, raw: Table, positions: list[int]
) -> dict[int, Route]:
    """Give the route of the raw column at each position. ``raw`` is X read as a table."""
    rows = _probe_rows(raw, positions)
    sample = _safe_indexing(X, rows)
    before = _as_numbers(transform(sample))
    routes = {}
    for position in positions:
        column = raw.columns[position]
        if isinstance(column, Text):
            routes[position] = _text_route(transform, X, position, column)
        else:
            values = column[rows]
            order = _cyclic_order(np.isfinite(values))
            after = _as_numbers(transform(_shuffled(sample, position, order)))
            route = _numeric_route(before, after, values, order)
            if route.slopes is None and not (values <= 0).any():
                logged = _numeric_route(before, after, np.log(values), order)
                route = replace(route, log_rescaling=logged.rescaling)
            routes[position] = route
    return routes


def _probe_rows(raw: Table, positions: list[int]) -> Array:
    """Choose evenly spaced rows, and the extremes, which expose clipping and rare dummies."""
    rows = [np.linspace(0, raw.shape[0] - 1, _PROBE_ROWS).astype(int)]
    for position in positions:
        column = raw.columns[position]
        if not isinstance(column, Text) and np.isfinite(column).any():
            rows.append(np.array([np.nanargmin(column), np.nanargmax(column)]))
    return np.unique(np.concatenate(rows))


def _cyclic_order(movable: Array) -> Array:
    """Give a permutation of the rows that moves every row in the mask, and no other."""
    order = np.arange(len(movable))
    cycle = np.random.default_rng(0).permutation(np.flatnonzero(movable))
    order[cycle] = np.roll(cycle, 1)
    return order


def _as_numbers(table: Table) -> Array:
    """Give an array of shape (n_outputs, n_rows), with text as its codes."""
    return np.array([c.codes if isinstance(c, Text) else c for c in table.columns], dtype=float)


def _shuffled(X: Any, position: int, order: Array) -> Any:
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        return frame.with_columns(frame.get_column(frame.columns[position])[order]).to_native()
    array = np.array(X)
    array[:, position] = array[order, position]
    return array


def _ranges(outputs: Array) -> Array:
    return np.nan_to_num(np.fmax.reduce(outputs, axis=1) - np.fmin.reduce(outputs, axis=1))


def _changed_outputs(before: Array, after: Array) -> Array:
    largest_changes = np.abs(np.nan_to_num(after - before)).max(axis=1)
    return np.flatnonzero(largest_changes > _CHANGE_TOLERANCE * _ranges(before))


def _text_route(transform: Callable[[Any], Table], X: Any, position: int, column: Text) -> Route:
    # A rare level may be missing from a sample, so all the rows are shuffled.
    before = _as_numbers(transform(X))
    order = _cyclic_order(np.ones(len(column.codes), dtype=bool))
    outputs = _changed_outputs(before, _as_numbers(transform(_shuffled(X, position, order))))
    if not len(outputs):
        return Route((), ())
    row_of_level = np.unique(column.codes, return_index=True)[1]
    n_distinct = np.unique(before[np.ix_(outputs, row_of_level)], axis=1).shape[1]
    return Route(tuple(outputs.tolist()), None, keeps_levels=n_distinct == len(row_of_level))


def _numeric_route(before: Array, after: Array, values: Array, order: Array) -> Route:
    outputs = _changed_outputs(before, after)
    if not len(outputs):
        return Route((), ())
    input_change = np.nan_to_num(values[order] - values)
    output_change = np.nan_to_num(after[outputs] - before[outputs])
    slopes = output_change @ input_change / (input_change @ input_change)
    misfit = np.abs(output_change - np.outer(slopes, input_change)).max(axis=1)
    tolerance = _AFFINE_TOLERANCE * _ranges(before[outputs])
    if (misfit > tolerance).any():
        return Route(tuple(outputs.tolist()), None)
    route = Route(tuple(outputs.tolist()), tuple(slopes.tolist()))
    # These are constant unless another column enters the output.
    intercepts = before[outputs[0]] - slopes[0] * values
    if len(outputs) == 1 and np.nanmax(intercepts) - np.nanmin(intercepts) <= tolerance[0]:
        return replace(route, rescaling=(float(np.nanmean(intercepts)), float(slopes[0])))
    return route
