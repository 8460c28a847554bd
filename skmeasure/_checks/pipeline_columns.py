"""Follow columns through the fitted steps of scikit-learn's own pipeline."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn import preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion, Pipeline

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
class Arrival:
    """What one column holds after the steps. Nothing is known of it by default."""

    name: str | None = None
    #: Its position among the raw columns, if it is one of them.
    origin: int | None = None
    scaler: str | None = None


def arrivals(steps: list[Any], width: int) -> list[Arrival]:
    """The ``width`` columns that the steps give."""
    first = next((step for step in steps if hasattr(step, "n_features_in_")), None)
    invented = [f"x{j}" for j in range(getattr(first, "n_features_in_", width))]
    names = getattr(first, "feature_names_in_", invented)
    columns = [Arrival(name, j) for j, name in enumerate(names)]
    return _exactly(width, _through_all(steps, columns))


def _exactly(width: int, columns: list[Arrival]) -> list[Arrival]:
    return columns if len(columns) == width else [Arrival()] * width


def _through_all(steps: list[Any], columns: list[Arrival]) -> list[Arrival]:
    for step in steps:
        columns = _through(step, _exactly(getattr(step, "n_features_in_", len(columns)), columns))
    return columns


def _through(step: Any, columns: list[Arrival]) -> list[Arrival]:
    if step == "drop":
        return []
    if isinstance(step, Pipeline):
        return _through_all([each for _, each in step.steps], columns)
    if isinstance(step, FeatureUnion):
        return [out for _, part in step.transformer_list for out in _through(part, columns)]
    if isinstance(step, ColumnTransformer):
        result: list[Arrival] = []
        for name, part, key in step.transformers_:
            if width := step.output_indices_[name].stop - step.output_indices_[name].start:
                result += _exactly(width, _through(part, [columns[j] for j in _taken(step, key)]))
        return result
    if isinstance(step, _SCALERS) and getattr(step, "with_std", getattr(step, "with_scaling", 1)):
        return [replace(column, scaler=type(step).__name__) for column in columns]
    invented = [f"x{j}" for j in range(len(columns))]
    names = list(getattr(step, "feature_names_in_", invented))
    try:
        produced = step.get_feature_names_out(names)
    except (AttributeError, TypeError, ValueError):
        # A step that does not say, such as a function, is taken to keep the order.
        return columns
    known = dict(zip(names, columns, strict=True))
    return [known.get(name, Arrival(name)) for name in produced]


def _taken(step: ColumnTransformer, key: Any) -> list[int]:
    """The positions that one part of the transformer selects."""
    places = {name: j for j, name in enumerate(getattr(step, "feature_names_in_", ()))}
    if isinstance(key, slice):
        stop = places[key.stop] + 1 if key.stop in places else key.stop
        key = slice(places.get(key.start, key.start), stop, key.step)
    else:
        key = [places.get(each, each) for each in np.atleast_1d(key).tolist()]
    return np.arange(step.n_features_in_)[key].tolist()
