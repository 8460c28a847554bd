"""Learn how fitted pipeline steps treat each raw column, by shuffling it and watching."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import narwhals as nw
import numpy as np
from sklearn.utils import _safe_indexing

from .._input.column import Text
from .._input.table import Table
from .._numerics.batched import Array

_PROBE_ROWS = 300
#: Loose enough for steps that work in single precision.
_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Route:
    """What the steps do with one raw column."""

    #: The output columns that depend on it.
    outputs: tuple[int, ...]
    #: Their slopes in it, or None if one of them is not affine in it.
    slopes: tuple[float, ...] | None
    #: The intercept and slope, if there is one output and nothing else enters it.
    line: tuple[float, ...] = ()
    #: For text, whether the outputs tell every level from every other.
    keeps_levels: bool = False


def trace(
    transform: Callable[[Any], Table], X: Any, raw: Table, positions: Iterable[int]
) -> dict[int, Route]:
    positions = list(positions)
    rows = [np.linspace(0, raw.shape[0] - 1, _PROBE_ROWS).astype(int)]
    for position in positions:
        # The extremes expose clipping, and the rare levels of a dummy.
        if not isinstance(column := raw.columns[position], Text) and np.isfinite(column).any():
            rows.append(np.array([np.nanargmin(column), np.nanargmax(column)]))
    chosen = np.unique(np.concatenate(rows))
    sample = _safe_indexing(X, chosen)
    before = _as_numbers(transform(sample))
    routes = {}
    for position in positions:
        column = raw.columns[position]
        values = None if isinstance(column, Text) else column[chosen]
        order = np.arange(len(chosen))
        present = order.copy() if values is None else np.flatnonzero(np.isfinite(values))
        predictor, probe, base = chosen, sample, before
        if values is None:
            # A rare category may be missing from the sample, so text is shuffled in full.
            predictor, probe, base = np.arange(raw.shape[0]), X, _as_numbers(transform(X))
            order = present = predictor.copy()
        cycle = np.random.default_rng(0).permutation(present)
        order[cycle] = np.roll(cycle, 1)
        after = _as_numbers(transform(_shuffled(probe, position, order)))
        route = routes[position] = _route(base, after, values, order)
        if isinstance(column, Text) and route.outputs:
            examples = np.unique(column.codes, return_index=True)[1]
            distinct = np.unique(base[:, examples][list(route.outputs)], axis=1).shape[1]
            routes[position] = replace(route, keeps_levels=distinct == len(examples))
    return routes


def _as_numbers(table: Table) -> Array:
    return np.array([c.codes if isinstance(c, Text) else c for c in table.columns], dtype=float)


def _shuffled(X: Any, position: int, order: Array) -> Any:
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        return frame.with_columns(frame.get_column(frame.columns[position])[order]).to_native()
    array = np.array(X)
    array[:, position] = array[order, position]
    return array


def _route(before: Array, after: Array, values: Array | None, order: Array) -> Route:
    spread = np.nan_to_num(np.fmax.reduce(before, axis=1) - np.fmin.reduce(before, axis=1))
    change = np.nan_to_num(after - before)
    outputs = np.flatnonzero(np.abs(change).max(axis=1) > 1e-10 * spread)
    if values is None or not len(outputs):
        return Route(tuple(outputs.tolist()), None if len(outputs) else ())
    moved = np.nan_to_num(values[order] - values)
    slopes = change[outputs] @ moved / (moved @ moved)
    allowed = _TOLERANCE * spread[outputs]
    misfit = np.abs(change[outputs] - np.outer(slopes, moved)).max(axis=1)
    if (misfit > allowed).any():
        return Route(tuple(outputs.tolist()), None)
    rest = before[outputs[0]] - slopes[0] * values
    alone = len(outputs) == 1 and np.nanmax(rest) - np.nanmin(rest) <= allowed[0]
    line = (float(np.nanmean(rest)), float(slopes[0])) if alone else ()
    return Route(tuple(outputs.tolist()), tuple(slopes.tolist()), line)
