"""The columns that every row records, validated or not, and regressors that are built from them.

They serve the models of misclassification, of the probability of validation, and of imputation.
A column's *owner* is the position of the predictor that it comes from, or OUTCOME or AUXILIARY.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._input.model_spec import OUTCOME, ModelSpec
from .._input.readings import Readings, read_if_there
from .._input.table import Table
from .._model.copies import pooled
from .._model.outcome_coding import OutcomeCoding
from .._numerics.batched import Array

AUXILIARY = -2
#: Standardised values are clipped here, at three SDs, so that no outlier decides a fit.
_CLIP = 1.5


class RegressorFactor(NamedTuple):
    """A column as (value − centre) / scale or, with a cut-off, as the indicator of value > cut."""

    column: int
    centre: float = 0.0
    scale: float = 1.0
    cut: float | None = None


#: A regressor is a product of factors. The constant is the empty product.
Regressor = tuple[RegressorFactor, ...]


class RecordedColumn(NamedTuple):
    name: str
    owner: int
    #: For a dummy of a misclassified predictor or outcome, the levels that it indicates.
    levels: tuple[int, ...] = ()
    #: Whether it indicates a reference level, and so is collinear with the other dummies.
    is_reference: bool = False


@dataclass(frozen=True)
class Recorded:
    """A table whose last columns are y's. All samples for one model have the same columns."""

    columns: list[RecordedColumn]
    #: Each has shape (rows,), with NaN for a missing value.
    values: list[Array]
    coding: OutcomeCoding

    @classmethod
    def of(cls, readings: Readings, y: Array | float | None) -> "Recorded":
        codes = {j: pair[0] for j, pair in readings.pairs.items()}
        y = np.broadcast_to(np.nan if y is None else y, len(readings))
        return cls._build(readings.spec, [*readings.columns, *readings.auxiliary], codes, y)

    @classmethod
    def as_taken(cls, readings: Readings, y: Array | float | None, owner: int) -> "Recorded":
        """Give each row what was recorded where this misclassified column's level was read."""
        sources = readings.copies.validated.get(owner) if readings.copies else None
        recorded = cls.of(readings, y)
        if sources is None:
            return recorded
        if isinstance(y, np.ndarray):
            for j in recorded.outcome:
                recorded.values[j] = pooled(recorded.values[j], sources)
        return recorded[sources]

    @classmethod
    def external(cls, spec: ModelSpec, table: Table, owner: int, codes: Array) -> "Recorded":
        """Read an external validation sample's exact columns, beside these recorded levels."""
        missing = np.full(table.shape[0], np.nan)
        validated = spec.validated_predictors
        variables = [
            missing[None] if j in validated or predictor.noisy else read_if_there(table, predictor)
            for j, predictor in enumerate((*spec.predictors, *spec.auxiliary))
        ]
        levels = dict.fromkeys(validated, missing) | {owner: codes}
        return cls._build(spec, variables, levels, codes if owner == OUTCOME else missing)

    @classmethod
    def _build(
        cls, spec: ModelSpec, variables: list[Array], codes: dict[int, Array], y: Array
    ) -> "Recorded":
        """Build it from each predictor's variables or, if it is misclassified, its level codes."""
        columns = list[RecordedColumn]()
        values = list[Array]()
        for j, predictor in enumerate((*spec.predictors, *spec.auxiliary)):
            owner = j if j < len(spec.predictors) else AUXILIARY
            if error := spec.misclassified.get(j):
                for level, label in enumerate(error.labels[1:], 1):
                    columns.append(RecordedColumn(f"{predictor.name}[{label}]", owner, (level,)))
                    values.append(np.where(np.isnan(codes[j]), np.nan, codes[j] == level))
                continue
            for name, variable in zip(predictor.variables, variables[j], strict=False):
                columns.append(RecordedColumn(name, owner))
                values.append(1.0 * variable)
            if predictor.levels and len(predictor.variables) > 1:
                name = f"{predictor.name}[{predictor.levels[0]}]"
                columns.append(RecordedColumn(name, owner, is_reference=True))
                values.append(1.0 - variables[j].sum(axis=0))
        coding = spec.outcome_coding
        for name, by_class in zip(coding.names, coding.by_class or [(0, 1)], strict=True):
            columns.append(RecordedColumn(name, OUTCOME, tuple(np.flatnonzero(by_class).tolist())))
        return cls(columns, [*values, *coding.columns(y)], coding)

    def __len__(self) -> int:
        return len(self.values[-1])

    def __getitem__(self, rows: Array) -> "Recorded":
        return replace(self, values=[values[rows] for values in self.values])

    @property
    def outcome(self) -> range:
        """The positions of y's columns."""
        return range(len(self.columns) - len(self.coding.names), len(self.columns))

    def outcome_terms(self, min_rows: int) -> list[int]:
        """List the columns of y that can each have a term, with this many rows on either side."""
        return [self.outcome[j] for j in self.coding.estimable(self.outcome_columns, min_rows)]

    @property
    def outcome_columns(self) -> Array:
        return np.array(self.values[self.outcome.start :])

    def is_y(self, regressor: Regressor) -> bool:
        return len(regressor) == 1 and regressor[0].column in self.outcome

    def concatenate(self, other: "Recorded") -> "Recorded":
        return replace(self, values=list(map(np.append, self.values, other.values)))

    def at_level(self, owner: int, level: int) -> "Recorded":
        """Return the table as if every row had recorded this level of a misclassified variable."""
        changed = [
            np.full(len(self), float(level in column.levels)) if column.owner == owner else values
            for column, values in zip(self.columns, self.values, strict=True)
        ]
        return replace(self, values=changed)

    @cached_property
    def is_binary(self) -> list[bool]:
        """Whether each column takes at most two values."""
        return [
            not ((values > np.fmin.reduce(values)) & (values < np.fmax.reduce(values))).any()
            for values in self.values
        ]

    def factors(self, weights: Array) -> dict[int, RegressorFactor]:
        """Standardise each column that varies: a binary one by its range, others by two SDs."""
        result = {}
        for j, column in enumerate(self.values):
            known = np.isfinite(column)
            values = column[known]
            span = np.ptp(values) if known.any() else 0
            if span:
                centre = np.average(values, weights=weights[known])
                sd = np.sqrt(np.average((values - centre) ** 2, weights=weights[known]))
                scale = span if self.is_binary[j] else 2 * sd
                result[j] = RegressorFactor(j, float(centre), float(scale))
        return result

    def design(self, regressors: Sequence[Regressor]) -> Array:
        """Return shape (regressors, rows). A missing value counts as its column's centre."""
        result = np.ones((len(regressors), len(self)))
        for product, regressor in zip(result, regressors, strict=True):
            for column, centre, scale, cut in regressor:
                values = self.values[column]
                if cut is None:
                    standardised = ((values - centre) / scale).clip(-_CLIP, _CLIP)
                    standardised[np.isnan(standardised)] = 0
                    product *= standardised
                else:
                    product *= values > cut
        return result

    def name(self, regressor: Regressor) -> str:
        return " × ".join(
            self.columns[factor.column].name
            + ("" if factor.cut is None else f" > {factor.cut:.4g}")
            for factor in regressor
        )
