"""Restate, for a pipeline's transformed columns, an error and terms given for the raw ones."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from .._data.measurement import estimate_error
from .._data.readings import read_predictors
from .._data.statement import Source, Statement
from .._data.table import Restated, Table, Text
from .._numerics.batched import Array
from ..error_statements import ScaledError
from .tracing import Route


@dataclass(frozen=True)
class Rescaled:
    """A raw predictor that reaches the model as intercept + slope × itself."""

    source: Source
    output: int
    intercept: float
    slope: float


@dataclass(frozen=True)
class Translation:
    """Fitted once; restates the table of every later call."""

    names: tuple[str, ...]
    #: The outputs that reach the model. Those of further readings and of variances do not.
    kept: tuple[int, ...]
    rescaled: tuple[Rescaled, ...]
    #: Outputs that must be missing wherever the raw reading is.
    watched: dict[int, tuple[int, ...]]
    error_variance: Any
    quadratic: Any
    interactions: list[tuple[str, str]]

    def restate(self, transformed: Table, raw: Table) -> Restated:
        for position, outputs in self.watched.items():
            gaps = np.isnan(raw.numbers(position, gaps=True))
            if any(np.isfinite(transformed.numbers(j, gaps=True)[gaps]).any() for j in outputs):
                raise ValueError(
                    f"A step imputes the noisy column {raw.names[position]!r}, and an imputed "
                    "value does not have the stated error. Impute only exact columns, with a "
                    "ColumnTransformer, and drop the rows that have no reading."
                )
        columns: dict[str, Array | Text] = {
            self.names[j]: transformed.columns[j] for j in self.kept
        }
        for each in self.rescaled:
            # A variable's own columns all take its one change of units, whatever the steps did.
            labels = [self.names[each.output], *_companions(each, self.names)]
            for j, position in enumerate(each.source.positions if len(labels) > 1 else ()):
                values = raw.numbers(position, gaps=True)
                is_variance = position not in each.source.readings
                columns[labels[j]] = (
                    each.slope**2 * values if is_variance else each.intercept + each.slope * values
                )
        return Restated(
            tuple(columns),
            tuple(columns.values()),
            error_variance=self.error_variance,
            quadratic=self.quadratic,
            interactions=self.interactions,
        )


def _companions(each: Rescaled, names: tuple[str, ...]) -> list[str]:
    return [f"{names[each.output]} ({j})" for j in range(2, len(each.source.positions) + 1)]


def carry(
    statement: Statement,
    routes: dict[int, Route],
    names: tuple[str, ...],
    raw: Table,
    weights: Array,
) -> Translation:
    rescaled, spare, watched, mixed = {}, set[int](), {}, []
    for j, source in enumerate(statement.sources):
        readings = source.readings
        reached = [routes[p] for p in readings if p in routes and routes[p].outputs]
        if source.noisy:
            watched.update({p: routes[p].outputs for p in readings})
            if any(route.slopes is None for route in reached):
                raise ValueError(
                    f"A step is not affine in the noisy column {source.name!r}, so its error would "
                    "no longer be normal. Transform the column beforehand and state the error on "
                    "that scale; for squares and products, use quadratic and interactions."
                )
        if any(not route.line for route in reached):
            mixed += [source] * source.noisy
        elif reached:
            first = reached[0]
            rescaled[j] = Rescaled(source, first.outputs[0], *first.line)
        if len(source.positions) > 1:
            spare.update(output for p in source.positions for output in routes[p].outputs)
            if len(readings) == 1 and routes[source.positions[1]].outputs:
                _refuse_mixed_variance(source, routes[source.positions[1]])
    spare -= {each.output for each in rescaled.values()}
    kept = tuple(j for j in range(len(names)) if j not in spare)
    renamed = {e.output: e.source.name for e in rescaled.values() if len(e.source.positions) > 1}
    names = tuple(renamed.get(j, name) for j, name in enumerate(names))

    error: Any
    if mixed or statement.covariance is not None:
        error = _matrix(statement, routes, raw, weights, len(names), mixed)
    else:
        error = {names[e.output]: _in_new_units(e, names) for e in rescaled.values()}

    def outputs_of(j: int, parameter: str) -> list[str]:
        source = statement.sources[j]
        route = routes[source.positions[0]]
        if j in rescaled:
            return [names[rescaled[j].output]]
        encoded = parameter == "interactions" and not source.noisy and route.slopes is None
        if route.outputs and not encoded:
            raise ValueError(
                f"{parameter} names {source.name!r}, but the steps mix or reshape that column. "
                "Let it reach the model through scalers only."
            )
        return [names[output] for output in route.outputs]

    if statement.squares is True and mixed:
        outputs_of(statement.sources.index(mixed[0]), "quadratic")
    squares = statement.squares
    quadratic = (
        squares
        if isinstance(squares, bool)
        else [name for j in squares for name in outputs_of(j, "quadratic")]
    )
    interactions = [
        pair
        for a, b in statement.interactions
        for pair in product(outputs_of(a, "interactions"), outputs_of(b, "interactions"))
    ]
    error = ScaledError(error, statement.factor)
    return Translation(
        names, kept, tuple(rescaled.values()), watched, error, quadratic, interactions
    )


def encoded_levels(
    raw: Table, transformed: Table, routes: dict[int, Route], names: tuple[str, ...]
) -> dict[str, dict[str, dict[str, Any]]]:
    """For each level of each raw text column, the values of the outputs that it decides."""

    def value(output: int, row: int) -> Any:
        column = transformed.columns[output]
        return column.levels[column.codes[row]] if isinstance(column, Text) else column[row]

    return {
        raw.names[position]: {
            level: {names[j]: value(j, int(np.argmax(column.codes == code))) for j in route.outputs}
            for code, level in enumerate(column.levels)
        }
        for position, route in routes.items()
        if isinstance(column := raw.columns[position], Text)
    }


def _refuse_mixed_variance(source: Source, route: Route) -> None:
    if not route.line and len(route.outputs) > 1:
        raise ValueError(
            f"A step mixes the variances of {source.name!r} into the predictors. "
            "Leave that column out of the step; the model still receives it."
        )


def _in_new_units(each: Rescaled, names: tuple[str, ...]) -> Any:
    return each.source.error.restated(each.slope, [names[each.output], *_companions(each, names)])


def _matrix(
    statement: Statement,
    routes: dict[int, Route],
    raw: Table,
    weights: Array,
    size: int,
    mixed: list[Source],
) -> Array:
    """The outputs' error covariance, J Σ Jᵀ."""
    jacobian = np.zeros((size, len(statement.noisy)))
    for j, source in enumerate(statement.noisy):
        if len(source.positions) > 1 or source.error.berkson:
            raise ValueError(
                f"A step mixes or copies the noisy column {mixed[0].name!r}. That can be carried "
                "only when every error is a variance, a covariance matrix or a Reliability. "
                "Let the noisy columns reach the model through scalers only."
            )
        route = routes[source.positions[0]]
        jacobian[list(route.outputs), j] = route.slopes
    return (
        jacobian
        @ estimate_error(
            read_predictors(raw, replace(statement, sources=tuple(statement.noisy))), weights
        )[0].covariance
        @ jacobian.T
    )
