"""The input that every check receives, and the finding that it may return."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._error_model.substudies.observed_errors import ObservedErrors
from .._inference.fit import Fit, Solved, solve_study
from .._input.column import Text
from .._input.model_spec import ModelSpec
from .._input.predictor import Predictor
from .._input.readings import read_predictors
from .._input.table import PipelineTable, Table
from .._input.validated import Misclassification
from .._methods import RegressionCalibration
from .._methods.method import Method
from .._model.outcome import Outcome
from .._numerics.batched import Array
from .._solve.solution import Control
from .._study.feasibility import refuse_infeasible
from .._study.study import Study
from .._study.two_phase import prepare_phases
from .._thresholds import MIN_VALIDATED_ROWS
from .columns import InputColumn, Tally, as_numbers
from .pipeline_columns import TracedColumn, trace_columns

CONVERT_PIPELINE = "pipeline = skmeasure.MeasurementPipeline(pipeline.steps)"


@dataclass(frozen=True)
class Finding:
    #: What was seen, in which column and in how many rows.
    evidence: str
    #: What to do, as a sentence that leads up to ``mend``.
    advice: str
    #: One line of code that repairs the input, for pandas or NumPy.
    mend: str


@dataclass(frozen=True)
class CheckContext:
    """The arguments of one fit. Whatever several checks derive from them is computed once."""

    table: Table
    spec: ModelSpec
    outcome: Outcome
    #: y, sample_weight, clusters and strata, as the user passed them.
    fit_arguments: dict[str, Any]
    #: The names and positions of the columns that the estimator's parameters mention.
    mentioned_columns: list[Any]
    #: The fitted steps of scikit-learn's pipelines that the rows have been through.
    steps: list[Any]
    #: Builds the study of the rows in a mask, or of all rows for True. It refuses some tables, so
    #: the checks that can name a clearer cause run before the first use of ``study``.
    prepare: Callable[[Array | bool], Study]
    method: Method[Any]
    waived: tuple[str, ...]
    #: Whether the rows are for ``Calibrator``, which cannot end one of skmeasure's pipelines.
    in_calibrator: bool
    #: "Classifier", "Regressor" or "Cox", for the estimator that a line of advice names.
    kind: str
    #: The method's fit, for the checks that run after it.
    solved: Solved | None = None

    @cached_property
    def study(self) -> Study:
        return self.prepare(True)

    @cached_property
    def traced_columns(self) -> list[TracedColumn]:
        return trace_columns(self.steps, len(self.table.names))

    def scaler_of(self, position: int) -> str | None:
        return self.traced_columns[position].scaler if self.steps else None

    @cached_property
    def has_weight(self) -> Array:
        return self.study.sampling.weights > 0

    @cached_property
    def columns(self) -> list[InputColumn]:
        """The columns to examine. Raw columns replace what skmeasure's pipeline made of them."""
        table = self.table
        owners: dict[int | None, tuple[Predictor | None, int]] = {
            position: (predictor, index)
            for predictor in self.spec.predictors
            for index, position in enumerate(predictor.positions)
        }
        # An origin is a table, a position in it, and that column's position in the model's table.
        origins: list[tuple[Table, int, int | None]] = []
        if isinstance(table, PipelineTable) and table.raw is not None:
            origins = [(table.raw, raw, final) for raw, final in table.reached.items()]
        replaced = {final for _, _, final in origins}
        origins += [(table, j, j) for j in range(len(table.names)) if j not in replaced]
        labels = [predictor.name for predictor in (self.spec.entry, self.spec.groups) if predictor]
        return [
            InputColumn(t.header, j, t.columns[j], *owners.get(final, (None, 0)), j in t.parsed)
            for t, j, final in origins
            if t.names[j] not in labels
        ]

    def text_columns(self) -> Iterator[tuple[InputColumn, Text]]:
        """Yield the columns that become dummies."""
        for column in self.columns:
            has_levels = not column.predictor or column.predictor.levels
            if isinstance(column.values, Text) and has_levels:
                yield column, column.values

    @cached_property
    def tallies(self) -> list[Tally]:
        """The frequency tables of the columns that enter the model as numbers."""
        return [
            Tally.of(column, self.has_weight)
            for column in self.columns
            if not isinstance(column.values, Text)
            or (column.predictor and column.predictor.levels is None)
        ]

    def first_column(self, predictor: Predictor) -> InputColumn:
        return next(c for c in self.columns if c.predictor is predictor and c.index == 0)

    def validated_pairs(self) -> Iterator[tuple[InputColumn, InputColumn, Array]]:
        """Yield each validated quantity's reading and true column, with values (2, rows)."""
        for column in self.columns:
            predictor = column.predictor
            if not predictor or isinstance(predictor.error, Misclassification):
                continue
            if predictor.error.is_internal and column.index > 0:
                values = [as_numbers(self.table.columns[j]) for j in predictor.positions]
                yield self.first_column(predictor), column, np.array(values)

    def corrected_predictors(self) -> list[tuple[int, Predictor]]:
        """List the predictors whose error is corrected, with their indices among the noisy ones."""
        return [(j, self.spec.noisy[j]) for j in sorted(self.study.builder.noisy_indices)]

    def observed_errors(self) -> Iterator[tuple[Predictor, ObservedErrors]]:
        """Yield the sub-studies whose errors could depart from the model in a way that matters."""
        estimation = self.study.estimation
        # Least squares with a straight line needs only the best linear approximation to the
        # reading, and the error's mean variance.
        if self.study.error_use.variance_only:
            return
        for j, predictor in self.corrected_predictors():
            if j in estimation.errors and j not in estimation.by_reading:
                yield predictor, estimation.errors[j]

    def predictors_of(self, variables: Array) -> list[Predictor]:
        owners = self.study.builder.spec.owners
        return [self.spec.predictors[owners[variable]] for variable in variables]

    def key(self, predictor: Predictor) -> Any:
        """Return the name or position by which the user's parameters refer to a predictor."""
        is_named = predictor.error.interchangeable or predictor.name not in predictor.labels
        return predictor.name if is_named else self.first_column(predictor).key

    @cached_property
    def has_two_phases(self) -> bool:
        """Whether some rows hold every true value, and the table suits a two-phase fit."""
        if self.spec.unvalidated or self.outcome.follow_up:
            return False
        try:
            pairs = read_predictors(self.table, self.spec.for_two_phases(), self.has_weight).pairs
        except ValueError:  # Some rows have no reading.
            return False
        validated = np.all([np.isfinite(true) for _, true in pairs.values()], axis=0)
        return bool(np.sum(validated & self.has_weight) >= MIN_VALIDATED_ROWS)

    @cached_property
    def two_phase_fit_takes_it(self) -> bool:
        """Whether the two-phase fit also accepts the way in which the rows were validated."""
        if not self.has_two_phases:
            return False
        study = self.study
        readings = read_predictors(self.table, study.builder.spec.for_two_phases(), self.has_weight)
        try:
            prepare_phases(readings, study.outcome, study.sampling, study.builder.family, 0.0)
        except ValueError:
            return False
        return True

    @property
    def model_code(self) -> str:
        """The expression for the estimator, if the user's ``model`` is what they fitted."""
        return "model[-1]" if self.steps or isinstance(self.table, PipelineTable) else "model"

    def external_code(self, predictor: Predictor) -> str:
        """Return a statement that binds ``stated`` to a predictor's statement of its error."""
        return f"stated = {self.model_code}.error_variance[{self.key(predictor)!r}]"

    @property
    def two_phase_code(self) -> str:
        """A line that makes the two-phase estimator of the same model."""
        spec = self.spec
        is_stated = {
            "error_variance": True,
            "outcome_error": spec.outcome,
            "auxiliary": len(spec.auxiliary) > (spec.offset is not None),
            "offset": spec.offset is not None,
            "quadratic": spec.formula.squares,
            "interactions": spec.formula.interactions,
            "curves": spec.formula.curves,
            "link" if self.kind == "Classifier" else "family": not self.in_calibrator,
        }
        stated = (f"{name}={self.model_code}.{name}" for name in is_stated if is_stated[name])
        estimator = f"skmeasure.TwoPhase{self.kind}({', '.join(stated)})"
        if self.model_code == "model":
            return f"model = {estimator}"
        return f"model.steps[-1] = ('two_phase', {estimator})"

    def truncation_finding(self, evidence: str) -> Finding:
        """Add the advice for readings that were truncated or censored."""
        advice = (
            "Dropping those rows would not help. Use the readings as they were before any cut-off "
            "or limit, even if some are negative. Without those, "
        )
        if self.two_phase_fit_takes_it:
            advice += "assume nothing about the error"
            return Finding(evidence, advice, self.two_phase_code)
        advice += "only the effect of the reading itself can be fitted"
        if self.outcome.follow_up:
            return Finding(evidence, advice, "model.set_params(method='naive')")
        return Finding(evidence, advice, f"model = skmeasure.Naive{self.kind}()")

    @cached_property
    def full_fit(self) -> Fit[None] | None:
        return self.calibration_fit(True)

    def calibration_fit(self, rows: Array | bool) -> Fit[None] | None:
        """Fit the rows in a mask, or all rows for True. Return None if they cannot be fitted."""
        if not self.outcome.follow_up and self.outcome.y.min() == self.outcome.y.max():
            return None
        try:
            study = self.study if rows is True else self.prepare(rows)
            refuse_infeasible(study)
            # Regression calibration is cheap, so in the checks it stands in for every method.
            calibration = RegressionCalibration()
            calibration.refuse_too_large(study.problem)
            return solve_study(study, calibration, Control(100, 1e-6)).fit
        except ValueError:
            return None
