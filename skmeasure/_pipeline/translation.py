"""Restate, for a pipeline's transformed columns, an error and terms given for the raw ones."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from .._error_model.estimation import stated_error
from .._input.column import Text
from .._input.error_specs import EXACT, ErrorSpec, KnownReliability, KnownVariance, Substudy
from .._input.formula import InteractionFactor, StatedTerms
from .._input.header import Header
from .._input.model_spec import OUTCOME, ModelSpec
from .._input.predictor import Predictor
from .._input.readings import read_predictors
from .._input.resolve import SpecialColumns, resolve
from .._input.table import PipelineTable, Table
from .._input.validated import Misclassification
from .._numerics.batched import Array
from .._text import listing
from ..error_statements import ScaledError
from .tracing import Route

#: For each level of each raw text column, the values of the outputs that it decides.
Levels = dict[str, dict[str, dict[str, Any]]]


@dataclass(frozen=True)
class Rescaled:
    """A raw predictor that reaches the model as intercept + slope × itself."""

    predictor: Predictor
    output: int
    intercept: float
    slope: float

    def labels(self, names: tuple[str, ...]) -> list[str]:
        """Its own name among the outputs, then names for its other columns."""
        own = names[self.output]
        return [own, *(f"{own} ({j})" for j in range(2, len(self.predictor.positions) + 1))]

    def column(self, raw: Table, position: int, is_reading: bool = False) -> Array | Text:
        """All its columns take its one change of units, whatever the steps did to them."""
        if isinstance(self.predictor.error, Misclassification):
            return raw.columns[position]
        values = raw.numbers(position, gaps=True)
        if is_reading or position in self.predictor.readings:
            return self.intercept + self.slope * values
        return self.slope**2 * values


@dataclass(frozen=True)
class Translation:
    """What the fitted steps do with the raw predictors."""

    #: For the raw columns, as are the keys of ``routes``.
    spec: ModelSpec
    routes: dict[int, Route]
    #: Of the outputs.
    names: tuple[str, ...]
    #: By their positions in ``spec.predictors``.
    rescaled: dict[int, Rescaled]
    #: The noisy sources that the steps mix with others, or copy.
    mixed: tuple[Predictor, ...]

    @classmethod
    def of(cls, spec: ModelSpec, routes: dict[int, Route], names: tuple[str, ...]) -> "Translation":
        rescaled, mixed = dict[int, Rescaled](), list[Predictor]()
        _refuse_mixing(spec, routes)
        for j, predictor in enumerate(spec.predictors):
            reached = [routes[p] for p in predictor.readings if p in routes and routes[p].outputs]
            if predictor.noisy:
                _refuse_lost_error(predictor, routes)
            if j in spec.misclassified:
                # The model makes its dummies at each true level, so it needs the raw column.
                outputs = routes[predictor.positions[0]].outputs
                rescaled |= {j: Rescaled(predictor, outputs[0], 0.0, 1.0)} if outputs else {}
            elif any(not route.line for route in reached):
                mixed += [predictor] * predictor.noisy
            elif reached:
                rescaled[j] = Rescaled(predictor, reached[0].outputs[0], *reached[0].line)
        own = {e.output: e.predictor.name for e in rescaled.values() if _is_handed(e.predictor)}
        names = tuple(own.get(j, name) for j, name in enumerate(names))
        return cls(spec, routes, names, rescaled, tuple(mixed))

    def table(self, transformed: Table, raw: Table) -> PipelineTable:
        """The outputs, with a variable's further readings or variances taken from the raw rows."""
        self._refuse_imputation(transformed, raw)
        several = list(filter(_is_handed, self.spec.predictors))
        spare = {j for s in several for p in s.positions for j in self.routes[p].outputs}
        spare |= {j for s in self.spec.special for j in self.routes[s.positions[0]].outputs}
        spare -= {each.output for each in self.rescaled.values()}
        columns = {
            self.names[j]: column for j, column in enumerate(transformed.columns) if j not in spare
        }
        for j, each in self.rescaled.items():
            values = (each.column(raw, position) for position in each.predictor.positions)
            if each.predictor in several:
                columns.update(zip(each.labels(self.names), values, strict=True))
            elif j in self.spec.formula.curves:
                # A step in single precision would move the values that lie on a cut.
                precise, name = np.asarray(next(values)), self.names[each.output]
                stepped = transformed.numbers(each.output, gaps=True)
                columns[name] = np.where(np.isnan(precise), stepped, precise)
        columns |= {s.labels[0]: raw.columns[s.positions[0]] for s in self.spec.special}
        names = tuple(columns)
        header, own = Header(names, names), tuple(columns.values())
        labels = {}
        if (groups := self.spec.groups) and groups.positions[0] in raw.labels:
            labels[names.index(groups.name)] = raw.labels[groups.positions[0]]
        reached = self._reached(names)
        return PipelineTable(header, own, raw.index, labels=labels, raw=raw, reached=reached)

    def restated(
        self, table: PipelineTable, raw: Table, weights: Array, levels: Levels
    ) -> ModelSpec:
        """The statement for the model's table."""
        spec, formula = self.spec, self.spec.formula
        squares = formula.squares
        error: Any
        if self.mixed or spec.covariance is not None:
            if categories := [
                s.name for s in spec.validated_predictors.values() if s in spec.predictors
            ]:
                raise ValueError(
                    f"A step mixes or copies the noisy column {self.mixed[0].name!r}, which cannot "
                    f"be carried beside the misclassified {listing(categories)}. Let the noisy "
                    "columns reach the model through scalers only."
                )
            places = np.equal.outer(np.array(table.names), np.array(self.names))
            error = places @ self._covariance(raw, weights) @ places.T
        else:
            error = {self.names[e.output]: self._error(e, levels) for e in self.rescaled.values()}
        if squares is True and self.mixed:
            raise _reshaped(self.mixed[0], "quadratic")
        quadratic = (
            squares
            if isinstance(squares, bool)
            else [name for j in squares for name in self._outputs(j, "quadratic")]
        )
        interactions = [
            pair
            for factors in formula.interactions
            for pair in product(*map(self._crossed, factors))
        ]
        curves = {
            name: replace(curve, intercept=self.rescaled[j].intercept, slope=self.rescaled[j].slope)
            for j, curve in formula.curves.items()
            for name in self._outputs(j, "curves")
        }
        auxiliary = [predictor.name for predictor in spec.auxiliary]
        terms = StatedTerms(quadratic, interactions, curves)
        outcome, probability_column = spec.outcome, spec.probability
        special = SpecialColumns(
            auxiliary,
            outcome and self._carried(outcome.error.restated(0, 1, outcome.labels), levels),
            probability_column and probability_column.name,
            None if spec.offset is None else auxiliary[spec.offset],
            OUTCOME in spec.misclassified,
            spec.entry and spec.entry.name,
            spec.groups and spec.groups.name,
        )
        return resolve(table, ScaledError(error, spec.factor), terms, special)

    def _error(self, each: Rescaled, levels: Levels) -> ErrorSpec:
        error = each.predictor.error.restated(each.intercept, each.slope, each.labels(self.names))
        return self._carried(error, levels)

    def _carried(self, error: ErrorSpec, levels: Levels) -> ErrorSpec:
        """With the exact columns of another sample as the steps would give them."""
        if not (isinstance(error, Substudy | Misclassification) and error.outside):
            return error
        raw, columns = error.outside.table, dict[str, Array | Text]()
        for predictor in (*self.spec.predictors, *self.spec.auxiliary):
            if predictor.error != EXACT or (position := raw.header.find(predictor.name)) is None:
                continue
            if predictor in self.spec.auxiliary:
                columns[predictor.name] = raw.columns[position]
            elif isinstance(column := raw.columns[position], Text):
                columns |= _encoded(column, levels.get(predictor.name, {}))
            for own in (e for e in self.rescaled.values() if e.predictor is predictor):
                columns[self.names[own.output]] = own.column(raw, position, is_reading=True)
        names = (*columns, "")
        table = Table(Header(names, names), (*columns.values(), np.zeros(raw.shape[0])))
        return replace(error, outside=replace(error.outside, table=table))

    def levels(self, transformed: Table, raw: Table) -> Levels:
        def outputs(position: int, row: int) -> dict[str, Any]:
            columns = {self.names[j]: transformed.columns[j] for j in self.routes[position].outputs}
            return {name: column[row] for name, column in columns.items()}

        return {
            raw.names[position]: {
                level: outputs(position, int(np.argmax(column.codes == code)))
                for code, level in enumerate(column.levels)
            }
            for position in self.routes
            if isinstance(column := raw.columns[position], Text)
        }

    def _reached(self, names: tuple[str, ...]) -> dict[int, int | None]:
        reached: dict[int, int | None] = {
            position: None
            for position, route in self.routes.items()
            if route.outputs and (route.slopes is not None or route.keeps_levels)
        }
        for each in self.rescaled.values():
            places = map(names.index, each.labels(self.names))
            reached.update(zip(each.predictor.positions, places, strict=True))
        return reached

    def _crossed(self, factor: InteractionFactor) -> list[str]:
        if factor.power == 1:
            return self._outputs(factor.predictor, "interactions")
        return [f"{name}^2" for name in self._outputs(factor.predictor, "a crossed square")]

    def _outputs(self, j: int, parameter: str) -> list[str]:
        """What stands for a source in a square, a curve or an interaction."""
        predictor = self.spec.predictors[j]
        route = self.routes[predictor.positions[0]]
        if j in self.rescaled:
            return [self.names[self.rescaled[j].output]]
        encoded = parameter == "interactions" and not predictor.noisy and route.slopes is None
        if route.outputs and not encoded:
            raise _reshaped(predictor, parameter)
        return [self.names[output] for output in route.outputs]

    def _covariance(self, raw: Table, weights: Array) -> Array:
        """The outputs' error covariance, J Σ Jᵀ."""
        noisy = self.spec.noisy
        jacobian = np.zeros((len(self.names), len(noisy)))
        for j, predictor in enumerate(noisy):
            error = predictor.error
            exactly = isinstance(error, KnownReliability) and not error.reliability.se
            if not (exactly or isinstance(error, KnownVariance)):
                raise ValueError(
                    f"A step mixes or copies the noisy column {self.mixed[0].name!r}. That can be "
                    "carried only when every error is a variance, a covariance matrix or a "
                    "Reliability without an se. Let the noisy columns reach the model through "
                    "scalers only."
                )
            route = self.routes[predictor.positions[0]]
            jacobian[list(route.outputs), j] = route.slopes
        readings = read_predictors(raw, replace(self.spec, predictors=tuple(noisy), auxiliary=()))
        return jacobian @ stated_error(readings, weights).parameters.stated @ jacobian.T

    def _refuse_imputation(self, transformed: Table, raw: Table) -> None:
        for position in (p for predictor in self.spec.noisy for p in predictor.readings):
            gaps = np.isnan(raw.numbers(position, gaps=True))
            outputs = (transformed.numbers(j, gaps=True) for j in self.routes[position].outputs)
            if any(np.isfinite(output[gaps]).any() for output in outputs):
                raise ValueError(
                    f"A step imputes the noisy column {raw.names[position]!r}, and an imputed "
                    "value does not have the stated error. Impute only exact columns, with a "
                    "ColumnTransformer, and drop the rows that have no reading."
                )


def _is_handed(predictor: Predictor) -> bool:
    """Whether the model gets its columns from the raw rows, and not from the steps."""
    return len(predictor.positions) > 1 or isinstance(predictor.error, Misclassification)


def _refuse_mixing(spec: ModelSpec, routes: dict[int, Route]) -> None:
    """What the model gets raw must be in no other predictor."""
    for predictor in (*spec.special, *spec.validated_predictors.values()):
        others = (p for s in spec.predictors if s is not predictor for p in s.positions)
        taken = {j for p in others if p in routes for j in routes[p].outputs}
        for position, label in zip(predictor.positions, predictor.labels, strict=True):
            if taken.intersection(routes[position].outputs):
                raise ValueError(
                    f"A step mixes the {'auxiliary ' * (predictor in spec.auxiliary)}column "
                    f"{label!r} into the predictors. "
                    + (
                        "Let it pass alone, and state any product in interactions."
                        if predictor in spec.predictors
                        else "Leave it out of that step; the model still receives it."
                    )
                )


def _encoded(column: Text, levels: dict[str, dict[str, Any]]) -> dict[str, Array | Text]:
    """The outputs of a text column in other rows, which are missing for a new level."""
    result = dict[str, Array | Text]()
    if levels and not set(levels) & set(column.levels):
        raise ValueError(
            f"In data, a column holds {listing(column.levels)}, but in X it holds "
            f"{listing(levels)}. Code it alike in both."
        )
    for name, example in next(iter(levels.values()), {}).items():
        own = [levels[level][name] if level in levels else np.nan for level in column.levels]
        result[name] = column if isinstance(example, str) else np.append(own, np.nan)[column.codes]
    return result


def _refuse_lost_error(predictor: Predictor, routes: dict[int, Route]) -> None:
    for position in predictor.positions:
        route = routes[position]
        if position in predictor.readings and route.slopes is None:
            raise ValueError(
                f"A step is not affine in the noisy column {predictor.name!r}, so its error would "
                "no longer be normal. Transform the column beforehand and state the error on "
                "that scale; for squares and products, use quadratic and interactions."
            )
        if position not in predictor.readings and not route.line and len(route.outputs) > 1:
            raise ValueError(
                f"A step mixes the variances of {predictor.name!r} into the predictors. "
                "Leave that column out of the step; the model still receives it."
            )


def _reshaped(predictor: Predictor, parameter: str) -> ValueError:
    return ValueError(
        f"{parameter} names {predictor.name!r}, but the steps mix or reshape that column. "
        "Let it reach the model through scalers only."
    )
