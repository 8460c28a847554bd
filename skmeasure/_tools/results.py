"""Find a user's column in a fitted classifier or pipeline, and set it to a value or a level."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from .._input.error_specs import EXACT
from .._input.predictor import Predictor
from .._input.table import Table
from .._input.weights import read_weights
from .._numerics.batched import Array
from .._pipeline.pipeline import MeasurementPipeline
from .._text import level_key, listing, without_stand_ins
from ..error_statements import Column
from .refitting import final_step


@dataclass(frozen=True)
class Variable:
    """Where a user's column is in a model: value there = intercept + slope × value."""

    name: str
    position: int
    intercept: float = 0.0
    slope: float = 1.0

    def to_model(self, values: Any) -> Array:
        return self.intercept + self.slope * np.asarray(values, dtype=float)

    def to_user(self, values: Any) -> Array:
        return (np.asarray(values) - self.intercept) / self.slope


def predictor_of(model: Any, column: Column) -> tuple[Predictor, bool]:
    """The predictor as the user gave it, and whether steps stand between it and the model."""
    check_is_fitted(model)
    last = final_step(model)
    if not (isinstance(model, Pipeline) and len(model) > 1):
        return last._fit.builder.spec.predictor(last._header, column), False
    if not isinstance(model, MeasurementPipeline):
        raise ValueError(
            "A plain Pipeline does not know its columns' raw units. Build it with "
            "skmeasure.make_pipeline, or pass its last step and use the transformed units."
        )
    return model._translation.spec.predictor(model._header, column), True


def locate(model: Any, column: Column) -> Variable:
    check_is_fitted(model)
    names = final_step(model).variable_names_
    if column in names and not isinstance(model, Pipeline):
        return Variable(str(column), names.index(column))
    predictor, piped = predictor_of(model, column)
    if predictor.levels is not None:
        raise ValueError(f"{predictor.name!r} holds text. Compare its levels with odds_ratio.")
    name, intercept, slope = model.locate(column) if piped else (predictor.name, 0.0, 1.0)
    return Variable(predictor.name, names.index(name), intercept, slope)


def settings_at(model: Any, column: Column, value: Any) -> dict[int, float]:
    """The values that the model's variables take when a user's column has this value or level."""
    spec = final_step(model)._fit.builder.spec
    is_dummy = column in spec.variables and all(column != s.name for s in spec.predictors)
    if is_dummy or (found := predictor_of(model, column))[0].levels is None:
        variable = locate(model, column)
        return {variable.position: float(variable.to_model(value))}
    predictor, piped = found
    level, settings = _level(predictor, value), dict[int, float]()
    outputs = (
        model.levels_[predictor.name][level]
        if piped and predictor.error == EXACT
        else {predictor.name: level}
    )
    for j, own in enumerate(spec.predictors):
        if own.name in outputs:
            new = outputs[own.name]
            values = [each == _level(own, new) for each in own.levels[1:]] if own.levels else [new]
            settings.update(zip(spec.variables_of(j), map(float, values), strict=True))
    return settings


def _level(predictor: Predictor, value: Any) -> str:
    known = {level_key(level): level for level in predictor.levels or ()}
    if str(value) not in (predictor.levels or ()) and level_key(value) not in known:
        raise ValueError(
            f"{value!r} is not a level of {predictor.name!r} in the rows with weight, so its "
            f"effect "
            f"is not estimable. Use {listing(predictor.levels or (), 20)}."
        )
    return str(value) if str(value) in known.values() else known[level_key(value)]


def value_range(model: Any, variable: Variable) -> tuple[float, float]:
    low, high = np.sort(variable.to_user(final_step(model).variable_ranges_[:, variable.position]))
    return low, high


def points_at(model: Any, column: Column, values: Any, at: Mapping[Column, Any] | None) -> Array:
    check_is_fitted(model)
    points = np.tile(final_step(model).variable_means_, (len(values), 1))
    for point, value in zip(points, values, strict=True):
        for pair in [*(at or {}).items(), (column, value)]:
            settings = settings_at(model, *pair)
            point[list(settings)] = list(settings.values())
    if not np.isfinite(points).all():
        raise ValueError("The values at which to compute an effect must be finite.")
    return points


def stated_predictors(model: Any) -> tuple[Predictor, ...]:
    """As the user gave them. Those of a plain pipeline are the columns that reach its last step."""
    if isinstance(model, MeasurementPipeline) and len(model) > 1:
        return model._translation.spec.predictors
    return final_step(model)._fit.builder.spec.predictors


def variables_of(model: Any, column: Column) -> set[int]:
    """The positions of the model's variables that a column decides."""
    predictor = predictor_of(model, column)[0]
    if predictor.levels is None:
        return {locate(model, column).position}
    return set(settings_at(model, column, predictor.levels[0]))


def is_flag(model: Any, variable: Variable) -> bool:
    """Whether it takes two values only, which gives it the largest spread that its range allows."""
    last, j = final_step(model), variable.position
    low, high = last.variable_ranges_[:, j] - last.variable_means_[j]
    return bool(np.isclose(last._fit.builder.terms.scale[j] ** 2, -low * high, atol=0))


def true_sd(model: Any, variable: Variable) -> float:
    """In the user's units."""
    last, j = final_step(model), variable.position
    builder = last._fit.builder
    predictor = builder.spec.predictors[builder.spec.owners[j]]
    ratio = last.reliability_.get(predictor.name, 1.0) ** (-1 if predictor.error.berkson else 1)
    return float(builder.terms.scale[j] * np.sqrt(max(ratio, 0)) / abs(variable.slope))


def rows_for(model: Any, X: Any, sample_weight: Any) -> Table:
    """Raw rows as the last step reads them."""
    rows = model.restate(X, sample_weight) if isinstance(model, MeasurementPipeline) else X
    return final_step(model)._new_rows(rows, sample_weight)


def readings_of(
    model: Any, table: Table, variable: Variable, sample_weight: Any
) -> tuple[Array, Array]:
    """In the user's units, for the rows that have a reading and a weight; and those weights."""
    with without_stand_ins(weights := read_weights(table.shape[0], sample_weight)):
        readings = final_step(model)._readings(table)[:, variable.position]
    kept = np.isfinite(readings) & (weights > 0)
    return variable.to_user(readings[kept]), weights[kept]
