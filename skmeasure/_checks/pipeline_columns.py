"""Follow columns through the fitted steps of scikit-learn's ``Pipeline``."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn import preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion, Pipeline

from .._numerics.batched import Array

_SCALERS = (
    preprocessing.StandardScaler,
    preprocessing.MinMaxScaler,
    preprocessing.MaxAbsScaler,
    preprocessing.RobustScaler,
    preprocessing.QuantileTransformer,
    preprocessing.PowerTransformer,
    preprocessing.Normalizer,
)


@dataclass(frozen=True)
class TracedColumn:
    """What one column holds after the steps. Nothing is known of it by default."""

    name: str | None = None
    #: Its position among the raw columns, if it is one of them.
    origin: int | None = None
    #: The class of the last scaler that it went through.
    scaler: str | None = None
    #: What the linear scalers have made of a zero.
    zero: float = 0.0


def trace_columns(steps: list[Any], width: int) -> list[TracedColumn]:
    """Describe the ``width`` columns that come out of the steps."""
    first = next((step for step in steps if hasattr(step, "n_features_in_")), None)
    default_names = [f"x{j}" for j in range(getattr(first, "n_features_in_", width))]
    names = getattr(first, "feature_names_in_", default_names)
    columns = [TracedColumn(name, j) for j, name in enumerate(names)]
    return _unknown_unless_width(width, _through_all(steps, columns))


def _unknown_unless_width(width: int, columns: list[TracedColumn]) -> list[TracedColumn]:
    return columns if len(columns) == width else [TracedColumn()] * width


def _through_all(steps: list[Any], columns: list[TracedColumn]) -> list[TracedColumn]:
    for step in steps:
        width = getattr(step, "n_features_in_", len(columns))
        columns = _through(step, _unknown_unless_width(width, columns))
    return columns


def _through(step: Any, columns: list[TracedColumn]) -> list[TracedColumn]:
    if step == "drop":
        return []
    if isinstance(step, Pipeline):
        return _through_all([inner for _, inner in step.steps], columns)
    if isinstance(step, FeatureUnion):
        return [out for _, inner in step.transformer_list for out in _through(inner, columns)]
    if isinstance(step, ColumnTransformer):
        result: list[TracedColumn] = []
        for name, inner, key in step.transformers_:
            if width := step.output_indices_[name].stop - step.output_indices_[name].start:
                selected = [columns[j] for j in _selected_positions(step, key)]
                result += _unknown_unless_width(width, _through(inner, selected))
        return result
    if isinstance(step, _SCALERS):
        zeros = _scaled(step, np.array([column.zero for column in columns]))
        columns = [replace(c, zero=zero) for c, zero in zip(columns, zeros, strict=True)]
    only_centres = not getattr(step, "with_std", getattr(step, "with_scaling", True))
    if isinstance(step, _SCALERS) and not only_centres:
        return [replace(column, scaler=type(step).__name__) for column in columns]
    default_names = [f"x{j}" for j in range(len(columns))]
    names = list(getattr(step, "feature_names_in_", default_names))
    try:
        produced = step.get_feature_names_out(names)
    except (AttributeError, TypeError, ValueError):
        # A step that names no output, such as a function, is taken to keep the order.
        return columns
    known = dict(zip(names, columns, strict=True))
    return [known.get(name, TracedColumn(name)) for name in produced]


def _scaled(scaler: Any, values: Array) -> Array:
    """Apply a linear scaler to one row. Its ``transform`` would want the columns' names."""
    if isinstance(scaler, preprocessing.MinMaxScaler):
        return values * scaler.scale_ + scaler.min_
    is_centred = getattr(scaler, "with_mean", False)
    centre = scaler.mean_ if is_centred else getattr(scaler, "center_", None)
    scale = getattr(scaler, "scale_", None)
    return (values - (0 if centre is None else centre)) / (1 if scale is None else scale)


def _selected_positions(step: ColumnTransformer, key: Any) -> list[int]:
    """Resolve the names, slice or mask that selects one transformer's columns."""
    positions = {name: j for j, name in enumerate(getattr(step, "feature_names_in_", ()))}
    if isinstance(key, slice):
        stop = positions[key.stop] + 1 if key.stop in positions else key.stop
        key = slice(positions.get(key.start, key.start), stop, key.step)
    else:
        key = [positions.get(column, column) for column in np.atleast_1d(key).tolist()]
    return np.arange(step.n_features_in_)[key].tolist()
