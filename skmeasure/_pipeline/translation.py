"""Restate, for the outputs of a pipeline's steps, the error and the terms of the raw columns.

A predictor that becomes one output, a + b × itself, is *rescaled*: it keeps its kind of error, and
a variance is multiplied by b². If instead a step such as PCA *mixes* noisy columns, the outputs
have the error covariance J Σ Jᵀ, where J holds their slopes in the raw columns and Σ is the raw
error covariance.
"""

from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from .._error_model.estimation import stated_error
from .._error_model.parameters import ErrorParameters
from .._input.column import Text
from .._input.error_specs import EXACT, ErrorSpec, KnownReliability, KnownVariance, Substudy
from .._input.formula import InteractionFactor, StatedTerms
from .._input.header import Header
from .._input.model_spec import OUTCOME, ModelSpec
from .._input.predictor import Predictor
from .._input.readings import read_predictors
from .._input.recording import Restated
from .._input.resolve import SpecialColumns, resolve
from .._input.table import PipelineTable, Table
from .._input.validated import Misclassification
from .._numerics.batched import Array
from .._text import listing
from ..error_statements import ScaledError
from .tracing import Route

#: For each level of each raw text column, the values of the outputs that encode it.
Levels = dict[str, dict[str, dict[str, Any]]]


@dataclass(frozen=True)
class Rescaled:
    """A raw predictor that reaches the model as intercept + slope × itself."""

    predictor: Predictor
    output: int
    intercept: float
    slope: float

    def labels(self, names: tuple[str, ...]) -> list[str]:
        """Name its columns in the model's table: the output's name, then that name numbered."""
        name = names[self.output]
        return [name, *(f"{name} ({j})" for j in range(2, len(self.predictor.positions) + 1))]

    def column(self, raw: Table, position: int, is_reading: bool = False) -> Array | Text:
        """Put one of its raw columns, a reading or a variance, in the output's units."""
        if isinstance(self.predictor.error, Misclassification):
            return raw.columns[position]
        values = raw.numbers(position, gaps=True)
        if is_reading or position in self.predictor.readings:
            return self.intercept + self.slope * values
        return self.error_scaling[1] ** 2 * values

    @property
    def error_scaling(self) -> tuple[float, float]:
        """The intercept and slope on the error's scale. That of a logarithm is never rescaled."""
        is_logged = self.predictor.recording.is_multiplicative
        return (0.0, 1.0) if is_logged else (self.intercept, self.slope)


@dataclass(frozen=True)
class Translation:
    """How the raw predictors map to the outputs of the fitted steps."""

    #: The error and the terms, as stated for the raw columns.
    spec: ModelSpec
    #: The keys are positions of raw columns.
    routes: dict[int, Route]
    #: The names of the outputs.
    names: tuple[str, ...]
    #: The keys are positions in ``spec.predictors``.
    rescaled: dict[int, Rescaled]
    #: The noisy predictors that the steps mix with others, or copy.
    mixed: tuple[Predictor, ...]

    @classmethod
    def of(cls, spec: ModelSpec, routes: dict[int, Route], names: tuple[str, ...]) -> "Translation":
        _refuse_mixing(spec, routes)
        rescaled = {}
        mixed = []
        for j, predictor in enumerate(spec.predictors):
            kept = [routes[p] for p in predictor.readings if p in routes and routes[p].outputs]
            if predictor.noisy:
                _refuse_lost_error(predictor, routes)
            if j in spec.misclassified:
                # The model makes the dummies of each true level, so it needs the raw column.
                if outputs := routes[predictor.positions[0]].outputs:
                    rescaled[j] = Rescaled(predictor, outputs[0], 0.0, 1.0)
            elif kept and all(route.rescaling for route in kept):
                rescaled[j] = Rescaled(predictor, kept[0].outputs[0], *kept[0].rescaling)
            elif kept and predictor.noisy:
                mixed.append(predictor)
        raw_names = {
            r.output: r.predictor.name for r in rescaled.values() if _bypasses(r.predictor)
        }
        names = tuple(raw_names.get(j, name) for j, name in enumerate(names))
        return cls(spec, routes, names, rescaled, tuple(mixed))

    def table(self, outputs: Table, raw: Table) -> PipelineTable:
        """Build the model's table from the outputs and the raw columns that bypass the steps."""
        self._refuse_imputation(outputs, raw)
        bypassing = [p for s in self.spec.predictors if _bypasses(s) for p in s.positions]
        bypassing += [predictor.positions[0] for predictor in self.spec.special]
        unused = {j for position in bypassing for j in self.routes[position].outputs}
        unused -= {rescaled.output for rescaled in self.rescaled.values()}
        columns = {
            self.names[j]: column for j, column in enumerate(outputs.columns) if j not in unused
        }
        for j, rescaled in self.rescaled.items():
            values = (rescaled.column(raw, position) for position in rescaled.predictor.positions)
            if _bypasses(rescaled.predictor):
                columns.update(zip(rescaled.labels(self.names), values, strict=True))
            elif j in self.spec.formula.curves:
                # A step in single precision would move the values that lie on a cut point.
                precise = np.asarray(next(values))
                imputed = outputs.numbers(rescaled.output, gaps=True)
                columns[self.names[rescaled.output]] = np.where(np.isnan(precise), imputed, precise)
        columns |= {s.labels[0]: raw.columns[s.positions[0]] for s in self.spec.special}
        names = tuple(columns)
        labels = {
            names.index(column.name): raw.labels[column.positions[0]]
            for column in self.spec.labelling
            if column.positions[0] in raw.labels
        }
        header = Header(names, names)
        reached = self._reached(names)
        values_in_order = tuple(columns.values())
        table = PipelineTable(
            header, values_in_order, raw.index, labels=labels, raw=raw, reached=reached
        )
        return replace(table, sources=self._sources(names), was_sparse=raw.was_sparse)

    def restated(
        self, table: PipelineTable, raw: Table, weights: Array, levels: Levels
    ) -> ModelSpec:
        """Give the error, the terms and the special columns for the model's table."""
        error: Any
        if self.mixed or self.spec.covariance is not None:
            selection = np.equal.outer(np.array(table.names), np.array(self.names))
            error = selection @ self._covariance(raw, weights) @ selection.T
        else:
            error = {self.names[r.output]: self._error(r, levels) for r in self.rescaled.values()}
        scaled = ScaledError(error, self.spec.factor)
        return resolve(table, scaled, self._terms(), self._special_columns(levels))

    def _terms(self) -> StatedTerms:
        formula = self.spec.formula
        if formula.squares is True and self.mixed:
            raise _reshaped(self.mixed[0], "quadratic")
        quadratic: Any = formula.squares
        if not isinstance(quadratic, bool):
            quadratic = [name for j in quadratic for name in self._outputs(j, "quadratic")]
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
        return StatedTerms(quadratic, interactions, curves)

    def _special_columns(self, levels: Levels) -> SpecialColumns:
        spec = self.spec
        auxiliary = [predictor.name for predictor in spec.auxiliary]
        outcome_error: Any = None
        if spec.outcome_bars:
            outcome_error = spec.outcome_bars.restated(self._slopes())
        if spec.outcome:
            outcome_error = spec.outcome.error.restated(0, 1, spec.outcome.labels)
            outcome_error = self._with_transformed_sample(outcome_error, levels)
        return SpecialColumns(
            auxiliary=auxiliary,
            outcome_error=outcome_error,
            probability=spec.probability.name if spec.probability else None,
            offset=None if spec.offset is None else auxiliary[spec.offset],
            trials=None if spec.trials is None else auxiliary[spec.trials],
            has_classes=OUTCOME in spec.misclassified,
            entry=spec.entry.name if spec.entry else None,
            baseline=spec.groups.name if spec.groups else None,
            subjects=spec.subjects.name if spec.subjects else None,
        )

    def _slopes(self) -> dict[str, dict[str, float]]:
        """Give, by raw predictor, the slopes in it of the outputs that it reaches."""
        slopes: dict[str, dict[str, float]] = {p.name: {} for p in self.spec.predictors}
        for rescaled in self.rescaled.values():
            slopes[rescaled.predictor.name] = {self.names[rescaled.output]: rescaled.slope}
        for predictor in self.mixed:
            route = self.routes[predictor.positions[0]]
            names = (self.names[output] for output in route.outputs)
            slopes[predictor.name] = dict(zip(names, np.asarray(route.slopes), strict=True))
        return slopes

    def _error(self, rescaled: Rescaled, levels: Levels) -> Restated:
        labels = rescaled.labels(self.names)
        error = rescaled.predictor.error.restated(*rescaled.error_scaling, labels)
        recording = rescaled.predictor.recording.rescaled(rescaled.intercept, rescaled.slope)
        return Restated(self._with_transformed_sample(error, levels), recording)

    def _with_transformed_sample(self, error: ErrorSpec, levels: Levels) -> ErrorSpec:
        """Transform the exact columns of an external sub-study as the steps transform X's."""
        if not (isinstance(error, Substudy | Misclassification) and error.outside):
            return error
        raw = error.outside.table
        columns = dict[str, Array | Text]()
        for predictor in (*self.spec.predictors, *self.spec.auxiliary):
            if predictor.error != EXACT:
                continue
            position = raw.header.find(predictor.name)
            if position is None:
                continue
            column = raw.columns[position]
            if predictor in self.spec.auxiliary:
                columns[predictor.name] = column
            elif isinstance(column, Text):
                columns |= _encoded(column, levels.get(predictor.name, {}))
            for rescaled in self.rescaled.values():
                if rescaled.predictor is predictor:
                    name = self.names[rescaled.output]
                    columns[name] = rescaled.column(raw, position, is_reading=True)
        # An unnamed column keeps the number of rows, even if the sample has no exact column.
        names = (*columns, "")
        table = Table(Header(names, names), (*columns.values(), np.zeros(raw.shape[0])))
        return replace(error, outside=replace(error.outside, table=table))

    def levels(self, outputs: Table, raw: Table) -> Levels:
        """Read the encoding of each level of a text column from the first row that has it."""
        levels: Levels = {}
        for position, route in self.routes.items():
            column = raw.columns[position]
            if isinstance(column, Text):
                encodings = levels[raw.names[position]] = {}
                for code, level in enumerate(column.levels):
                    row = int(np.argmax(column.codes == code))
                    encodings[level] = {
                        self.names[j]: outputs.columns[j][row] for j in route.outputs
                    }
        return levels

    def _reached(self, names: tuple[str, ...]) -> dict[int, int | None]:
        """Give ``PipelineTable.reached`` for a table with these names."""
        reached: dict[int, int | None] = {
            position: None
            for position, route in self.routes.items()
            if route.outputs and (route.slopes is not None or route.keeps_levels)
        }
        for rescaled in self.rescaled.values():
            in_table = map(names.index, rescaled.labels(self.names))
            reached.update(zip(rescaled.predictor.positions, in_table, strict=True))
        return reached

    def _sources(self, names: tuple[str, ...]) -> dict[int, list[int]]:
        """Give ``PipelineTable.sources`` for a table with these names."""
        by_name = dict[str, list[int]]()
        for position, route in self.routes.items():
            for j in route.outputs:
                by_name.setdefault(self.names[j], []).append(position)
        by_name |= {s.labels[0]: [s.positions[0]] for s in self.spec.special}
        return {j: by_name[name] for j, name in enumerate(names) if name in by_name}

    def _crossed(self, factor: InteractionFactor) -> list[str]:
        if factor.power == 1:
            return self._outputs(factor.predictor, "interactions")
        return [f"{name}^2" for name in self._outputs(factor.predictor, "a crossed square")]

    def _outputs(self, j: int, parameter: str) -> list[str]:
        """Name the outputs that stand for predictor j in the terms of this parameter."""
        predictor = self.spec.predictors[j]
        route = self.routes[predictor.positions[0]]
        if j in self.rescaled:
            return [self.names[self.rescaled[j].output]]
        encoded = parameter == "interactions" and not predictor.noisy and route.slopes is None
        if route.outputs and not encoded:
            raise _reshaped(predictor, parameter)
        return [self.names[output] for output in route.outputs]

    def _covariance(self, raw: Table, weights: Array) -> Array:
        """Give the outputs' error covariance J Σ Jᵀ, of shape (n_outputs, n_outputs)."""
        validated = self.spec.validated_predictors.values()
        if misclassified := [s.name for s in validated if s in self.spec.predictors]:
            raise ValueError(
                f"A step mixes or copies the noisy column {self.mixed[0].name!r}, which cannot "
                f"be carried beside the misclassified {listing(misclassified)}. Let the noisy "
                "columns reach the model through scalers only."
            )
        for predictor in self.spec.noisy:
            error = predictor.error
            known_reliability = isinstance(error, KnownReliability) and not error.reliability.se
            is_variance = known_reliability or isinstance(error, KnownVariance)
            if not (is_variance and predictor.recording.is_plain):
                raise ValueError(
                    f"A step mixes or copies the noisy column {self.mixed[0].name!r}. That can be "
                    "carried only when every error is a variance, a covariance matrix or a "
                    "Reliability without an se, and none is Censored or Multiplicative. Let the "
                    "noisy columns reach the model through scalers only."
                )
        jacobian = self.jacobian()
        return jacobian @ self.raw_error(raw, weights).stated @ jacobian.T

    def jacobian(self) -> Array:
        """Give the outputs' slopes in the raw noisy columns, of shape (n_outputs, n_noisy)."""
        result = np.zeros((len(self.names), len(self.spec.noisy)))
        for j, predictor in enumerate(self.spec.noisy):
            route = self.routes[predictor.positions[0]]
            result[list(route.outputs), j] = route.slopes
        return result

    def raw_error(self, raw: Table, weights: Array) -> ErrorParameters:
        """Collect the stated errors of the raw columns."""
        spec = replace(self.spec, predictors=tuple(self.spec.noisy), auxiliary=())
        return stated_error(read_predictors(raw, spec), weights).parameters

    def _refuse_imputation(self, outputs: Table, raw: Table) -> None:
        for position in (p for predictor in self.spec.noisy for p in predictor.readings):
            gaps = np.isnan(raw.numbers(position, gaps=True))
            columns = (outputs.numbers(j, gaps=True) for j in self.routes[position].outputs)
            if any(np.isfinite(column[gaps]).any() for column in columns):
                raise ValueError(
                    f"A step imputes the noisy column {raw.names[position]!r}, and an imputed "
                    "value does not have the stated error. Impute only exact columns, with a "
                    "ColumnTransformer, and drop the rows that have no reading."
                )


def _bypasses(predictor: Predictor) -> bool:
    """Say whether the model gets the predictor's columns from the raw rows, not from the steps.

    A scaler would give each replicate, reference or column of variances a different unit. One in
    single precision would move a reading off its limit, or off zero.
    """
    if not predictor.recording.is_plain:
        return True
    return len(predictor.positions) > 1 or isinstance(predictor.error, Misclassification)


def _refuse_mixing(spec: ModelSpec, routes: dict[int, Route]) -> None:
    """Refuse steps that mix a special or misclassified column into another predictor."""
    for predictor in (*spec.special, *spec.validated_predictors.values()):
        others = (p for s in spec.predictors if s is not predictor for p in s.positions)
        outputs_of_others = {j for p in others if p in routes for j in routes[p].outputs}
        for position, label in zip(predictor.positions, predictor.labels, strict=True):
            if outputs_of_others.isdisjoint(routes[position].outputs):
                continue
            kind = "auxiliary column" if predictor in spec.auxiliary else "column"
            remedy = "Leave it out of that step; the model still receives it."
            if predictor in spec.predictors:
                remedy = "Let it pass alone, and state any product in interactions."
            raise ValueError(f"A step mixes the {kind} {label!r} into the predictors. {remedy}")


def _encoded(column: Text, levels: dict[str, dict[str, Any]]) -> dict[str, Array | Text]:
    """Encode a text column of an external sample as the steps would. A new level becomes NaN."""
    result = dict[str, Array | Text]()
    if levels and not set(levels) & set(column.levels):
        raise ValueError(
            f"In data, a column holds {listing(column.levels)}, but in X it holds "
            f"{listing(levels)}. Code it alike in both."
        )
    for name, example in next(iter(levels.values()), {}).items():
        if isinstance(example, str):
            result[name] = column
        else:
            values = [levels[level][name] if level in levels else np.nan for level in column.levels]
            # The code of a missing value is −1, which selects the last entry.
            result[name] = np.append(values, np.nan)[column.codes]
    return result


def _refuse_lost_error(predictor: Predictor, routes: dict[int, Route]) -> None:
    """Refuse steps after which the stated error no longer describes a noisy predictor."""
    for position in predictor.positions:
        route = routes[position]
        if position in predictor.readings and route.slopes is None:
            raise ValueError(
                f"A step is not affine in the noisy column {predictor.name!r}, so its error would "
                "no longer be normal. Transform the column beforehand and state the error on "
                "that scale; for squares and products, use quadratic and interactions."
            )
        if position not in predictor.readings and not route.rescaling and len(route.outputs) > 1:
            raise ValueError(
                f"A step mixes the variances of {predictor.name!r} into the predictors. "
                "Leave that column out of the step; the model still receives it."
            )


def _reshaped(predictor: Predictor, parameter: str) -> ValueError:
    return ValueError(
        f"{parameter} names {predictor.name!r}, but the steps mix or reshape that column. "
        "Let it reach the model through scalers only."
    )
