"""What a check may look at, and what it returns."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._inference.fit import Fit, fit_study
from .._input.column import Text
from .._input.error_specs import EXACT
from .._input.header import Header
from .._input.model_spec import ModelSpec
from .._input.predictor import Predictor
from .._input.table import PipelineTable, Table
from .._input.validated import Misclassification
from .._methods import RegressionCalibration
from .._methods.method import Method
from .._model.outcome import Outcome
from .._numerics.batched import Array
from .._solve.solution import Control
from .._study.feasibility import refuse_infeasible
from .._study.study import Study
from .pipeline_columns import Arrival, arrivals

CONVERT_PIPELINE = "pipeline = skmeasure.MeasurementPipeline(pipeline.steps)"
_TALLY_ROWS, _LONGEST_STRIDE = 5000, 25


@dataclass(frozen=True)
class Finding:
    #: What was seen, in which column and in how many rows.
    saw: str
    #: What to do, leading up to ``mend``.
    advice: str
    #: One line of code, for pandas or NumPy.
    mend: str


@dataclass(frozen=True)
class InputColumn:
    """A column as the user gave it, before any pipeline's steps."""

    header: Header
    position: int
    column: Array | Text
    #: Its predictor in the model, and its place among that one's columns, unless steps mixed it.
    predictor: Predictor | None
    place: int
    #: Whether it was text that has been read as numbers.
    parsed: bool

    @property
    def name(self) -> str:
        return self.header.names[self.position]

    @property
    def is_noisy(self) -> bool:
        """Whether it is a reading with classical error."""
        error = self.predictor.error if self.predictor else EXACT
        return error.noisy and not error.berkson and self.place < error.n_noisy_columns

    @property
    def key(self) -> Any:
        return self.header.key(self.position)

    @property
    def code(self) -> str:
        return self.header.code(self.position)

    @property
    def numeric_code(self) -> str:
        return self.code + ".astype(float)" * (self.parsed or isinstance(self.column, Text))


@dataclass(frozen=True)
class CheckContext:
    table: Table
    spec: ModelSpec
    outcome: Outcome
    #: y, sample_weight, clusters and strata, as they came.
    beside: dict[str, Any]
    #: The columns that the parameters single out.
    references: list[Any]
    #: The steps of scikit-learn's pipelines that the rows have been through.
    steps: list[Any]
    #: The study of the rows in a mask. Checks of the table alone come before it is needed.
    prepare: Callable[[Array | bool], Study]
    method: Method[Any]
    waived: tuple[str, ...]
    #: Whether the rows are for ``Calibrator``, which cannot end one of skmeasure's pipelines.
    in_calibrator: bool
    #: "Classifier", "Regressor" or "Cox", for the estimator that a line of advice names.
    kind: str

    @property
    def naive(self) -> bool:
        """Whether the user asked for the fit that ignores the error."""
        return not self.method.corrects()

    @cached_property
    def study(self) -> Study:
        return self.prepare(True)

    @cached_property
    def arrivals(self) -> list[Arrival]:
        return arrivals(self.steps, len(self.table.names))

    @cached_property
    def used(self) -> Array:
        return self.study.sampling.weights > 0

    @cached_property
    def given(self) -> list[InputColumn]:
        table, predictors = self.table, self.spec.predictors
        owners: dict[int | None, tuple[Predictor | None, int]] = {
            p: (predictor, j) for predictor in predictors for j, p in enumerate(predictor.positions)
        }
        origins = [(table, position, position) for position in range(len(table.names))]
        raw: list[tuple[Table, int, int | None]] = []
        if isinstance(table, PipelineTable) and table.raw is not None:
            raw = [(table.raw, position, own) for position, own in table.reached.items()]
            origins = [each for each in origins if each[2] not in table.reached.values()]
        labels = [predictor.name for predictor in (self.spec.entry, self.spec.groups) if predictor]
        return [
            InputColumn(t.header, p, t.columns[p], *owners.get(own, (None, 0)), p in t.parsed)
            for t, p, own in (*raw, *origins)
            if t.names[p] not in labels
        ]

    def texts(self) -> Iterator[tuple[InputColumn, Text]]:
        """The columns that become dummies."""
        for given in self.given:
            if isinstance(given.column, Text) and (not given.predictor or given.predictor.levels):
                yield given, given.column

    @cached_property
    def tallies(self) -> list["Tally"]:
        return [
            Tally.of(
                given,
                given.column.as_numbers() if isinstance(given.column, Text) else given.column,
                self.used,
            )
            for given in self.given
            if not isinstance(given.column, Text)
            or (given.predictor and given.predictor.levels is None)
        ]

    def first(self, predictor: Predictor) -> InputColumn:
        """A predictor's own column."""
        return next(each for each in self.given if each.predictor is predictor and not each.place)

    def validated(self) -> Iterator[tuple[InputColumn, InputColumn, Array]]:
        """Each validated quantity's reading and true column, and their values in every row."""
        for true in self.given:
            if (predictor := true.predictor) and predictor.error.is_internal and true.place:
                pair = [self.table.columns[position] for position in predictor.positions]
                if not isinstance(predictor.error, Misclassification):
                    values = [c.as_numbers() if isinstance(c, Text) else c for c in pair]
                    yield self.first(predictor), true, np.array(values)

    @property
    def two_phase_line(self) -> str:
        return (
            f"model = skmeasure.TwoPhase{self.kind}(error_variance=model.error_variance, "
            "outcome_error=model.outcome_error)"
        )

    def uncut(self, saw: str) -> Finding:
        """For readings that stop short of where their error would take them."""
        advice = (
            "Dropping those rows would not help. Use the readings as they were before any cut-off "
            "or limit, even if some are negative. Without those, "
        )
        if self.spec.unvalidated or self.outcome.follow_up:
            advice += "only the effect of the reading itself can be fitted"
            naive = f"model = skmeasure.Naive{self.kind}()"
            return Finding(
                saw, advice, "model.set_params(method='naive')" if self.outcome.follow_up else naive
            )
        return Finding(
            saw,
            advice + "assume nothing about the error; add your terms to this",
            self.two_phase_line,
        )

    def predictors_of(self, variables: Array) -> list[Predictor]:
        owners = self.study.builder.spec.owners
        return [self.spec.predictors[owners[variable]] for variable in variables]

    def key(self, predictor: Predictor) -> Any:
        """How the user's parameters refer to a predictor."""
        named = predictor.error.interchangeable or predictor.name not in predictor.labels
        return predictor.name if named else self.first(predictor).key

    @cached_property
    def whole_fit(self) -> Fit[None] | None:
        return self.quick_fit(True)

    def quick_fit(self, rows: Array | bool) -> Fit[None] | None:
        """Regression calibration stands in for every method. None if there is no such fit."""
        if not (self.outcome.follow_up or np.ptp(1.0 * self.outcome.y)):
            return None
        try:
            study = self.study if rows is True else self.prepare(rows)
            refuse_infeasible(study)
            calibration = RegressionCalibration()
            calibration.refuse_too_large(study.problem)
            return fit_study(study, calibration, Control(100, 1e-6))
        except ValueError:
            return None


@dataclass(frozen=True)
class Tally:
    """The distinct values of a column in the rows with weight, rising, and their counts.

    A long column is represented by a sample, and by every row outside that sample's range.
    """

    given: InputColumn
    #: Every row's number.
    numbers: Array
    values: Array
    counts: Array
    #: The same values, each as often as it is counted.
    ordered: Array

    @classmethod
    def of(cls, given: InputColumn, numbers: Array, used: Array) -> "Tally":
        rows = numbers if used.all() else numbers[used]
        stride = max(1, min(len(rows) // _TALLY_ROWS, _LONGEST_STRIDE))
        ordered = np.sort(rows[::stride])
        ordered = ordered[: np.searchsorted(ordered, np.inf)]
        if stride > 1 and len(ordered):
            below, above = np.sort(rows[rows < ordered[0]]), np.sort(rows[rows > ordered[-1]])
            ordered = np.concatenate([below, ordered, above[np.isfinite(above)]])
        # Arithmetic can reach one rounded value by two routes.
        changes = ordered[1:] - ordered[:-1] > 1e-13 * np.abs(ordered[1:])
        if changes.all():
            return cls(given, numbers, ordered, np.ones(len(ordered), dtype=int), ordered)
        starts = np.append(0, 1 + np.flatnonzero(changes))
        counts = np.diff(starts, append=len(ordered))
        return cls(given, numbers, ordered[starts], counts, ordered)


def dropping(columns: list[InputColumn]) -> str:
    """The line that drops these columns."""
    keys = [given.key for given in columns]
    return (
        f"X = X.drop(columns={keys})"
        if columns[0].header.labels
        else f"X = np.delete(X, {keys}, 1)"
    )


def rows_text(mask: Array) -> str:
    """How many rows, and the first of them."""
    count = int(mask.sum())
    return f"row {mask.argmax()}" if count == 1 else f"{count:,} rows, from row {mask.argmax()}"
