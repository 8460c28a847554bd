"""The input that every check receives, and the finding that it may return."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._decision import Decision
from .._error_model.substudies.observed_errors import ObservedErrors
from .._inference.fit import Fit
from .._inference.solving import Solved, solve_study
from .._input.column import Text
from .._input.model_spec import ModelSpec
from .._input.predictor import Predictor
from .._input.readings import read_predictors
from .._input.table import PipelineTable, Table
from .._input.validated import Misclassification
from .._methods import RegressionCalibration
from .._methods.method import Method
from .._model.copies import is_source
from .._model.outcome import Outcome
from .._numerics.batched import Array
from .._solve.solution import Control
from .._study.feasibility import refuse_infeasible
from .._study.study import Study
from .._study.two_phase import prepare_phases
from .._thresholds import MIN_VALIDATED_ROWS
from .columns import InputColumn, Tally, as_numbers
from .materiality import fits_differ
from .pipeline_columns import TracedColumn, trace_columns

#: The parameters that state the model, whatever method fits it, and their defaults.
_MODEL_PARAMETERS = {
    "error_variance": None,
    "outcome_error": None,
    "auxiliary": None,
    "subjects": None,
    "offset": None,
    "trials": None,
    "quadratic": False,
    "interactions": None,
    "curves": None,
    "link": "logit",
    "family": "gaussian",
    "ordinal": False,
    "class_weight": None,
    "alpha": 0.0,
    "l1_ratio": 0.0,
    "cov_type": "auto",
    "waive": None,
}


@dataclass(frozen=True)
class Finding:
    #: What was seen, in which column and in how many rows, and then what may have caused it.
    evidence: str
    #: What to do, as a sentence that leads up to ``mend``.
    advice: str
    #: One line of code after which the model fits. It is empty if the repair needs what only the
    #: user has, such as the raw data.
    mend: str = ""

    def __str__(self) -> str:
        ending = f":\n    {self.mend}" if self.mend else "."
        return f"{self.evidence} {self.advice}{ending}"


class ColumnFinding(Finding):
    """A finding whose line names columns of X, which a plain ``Pipeline`` hides from the model."""


class Respecified(ValueError):
    """A check has corrected the statement of an error, and the study is to be prepared again."""

    def __init__(self, spec: ModelSpec, decisions: list[Decision]) -> None:
        super().__init__(spec, decisions)
        self.spec = spec
        self.decisions = decisions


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
    #: The estimator's parameters, as the user gave them.
    parameters: dict[str, Any]
    #: The method's fit, for the checks that run after it.
    solved: Solved | None = None
    #: What the checks have decided to let pass, for the fit to report.
    decisions: list[Decision] = field(default_factory=list)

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

    def counted(self, column: InputColumn) -> Array:
        """Mark the rows with weight in which a column's value is not a copy of an earlier row's."""
        copies = self.study.readings.copies
        predictor = column.predictor
        if copies and predictor and predictor.name in self.study.readings.spec.places:
            sources = copies.noisy[self.study.readings.spec.places[predictor.name]]
            return self.has_weight & is_source(sources)
        groups = self.study.sampling.subjects
        if groups is None and copies:
            groups = copies.visits
        if groups is None:
            return self.has_weight
        # Each of a subject's distinct values counts, so that a fault in a later row is seen.
        keys = groups + 1j * np.nan_to_num(as_numbers(column.values), nan=-1e300)
        first_rows = np.unique(keys, return_index=True)[1]
        return self.has_weight & (np.bincount(first_rows, minlength=len(keys)) > 0)

    @cached_property
    def columns(self) -> list[InputColumn]:
        """The columns to examine. Raw columns replace what skmeasure's pipeline made of them."""
        table = self.table
        owners: dict[int | None, tuple[Predictor | None, int]] = {
            position: (predictor, index)
            for predictor in self.spec.predictors
            for index, position in enumerate(predictor.positions)
        }
        if not (isinstance(table, PipelineTable) and table.raw):
            columns = [_column(table, j, *owners.get(j, (None, 0))) for j in range(table.shape[1])]
        else:
            raw = table.raw
            columns = [_column(raw, j, *owners.get(k, (None, 0))) for j, k in table.reached.items()]
            special = {j for p in self.spec.special for j in table.sources[p.positions[0]]}
            for j in sorted(set(range(raw.shape[1])) - set(table.reached)):
                columns.append(replace(_column(raw, j, None, 0), is_reshaped=j not in special))
        labels = [
            predictor.name
            for predictor in (self.spec.entry, *self.spec.labelling, *self.spec.bar_columns)
            if predictor
        ]
        labels += [name for predictor in self.spec.noisy for name in predictor.recording.columns]
        return [self._as_seen(column) for column in columns if column.name not in labels]

    def _as_seen(self, column: InputColumn) -> InputColumn:
        """Blank the true zeros and the stand-ins for censored readings, which are no readings."""
        predictor = column.predictor
        is_reading = predictor and column.index < len(predictor.readings)
        if not (predictor and is_reading and predictor.noisy) or predictor.recording.is_plain:
            return column
        alone = replace(self.spec, predictors=(predictor,), auxiliary=(), outcome=None)
        is_seen = read_predictors(self.table, alone, False).seen(0)[column.index]
        return replace(column, values=np.where(is_seen, as_numbers(column.values), np.nan))

    @property
    def pipeline_steps(self) -> list[Any]:
        """The steps before the model, in either kind of pipeline."""
        return [*self.steps, *getattr(self.table, "steps", ())]

    def text_columns(self) -> Iterator[tuple[InputColumn, Text]]:
        """Yield the columns that become dummies."""
        for column in self.columns:
            has_levels = not column.predictor or column.predictor.levels
            if isinstance(column.values, Text) and has_levels and not column.is_reshaped:
                yield column, column.values

    @cached_property
    def tallies(self) -> list[Tally]:
        """The frequency tables of the columns that enter the model as numbers."""
        return [
            Tally.of(column, self.counted(column))
            for column in self.columns
            if not isinstance(column.values, Text)
            or (column.predictor and column.predictor.levels is None)
        ]

    def first_column(self, predictor: Predictor) -> InputColumn:
        """Return the user's column that holds a predictor, or from which the steps made it."""
        for column in self.columns:
            if column.predictor is predictor and column.index == 0:
                return column
        table = self.table
        position = predictor.positions[0]
        if isinstance(table, PipelineTable) and table.raw and position in table.sources:
            # Of several sources, a computed column is likeliest to come last.
            return _column(table.raw, max(table.sources[position]), predictor, 0)
        return _column(table, position, predictor, 0)

    def validated_pairs(self) -> Iterator[tuple[InputColumn, InputColumn, Array]]:
        """Yield each validated quantity's reading and true column, with values (2, rows)."""
        for column in self.columns:
            predictor = column.predictor
            if not predictor or isinstance(predictor.error, Misclassification):
                continue
            if predictor.error.is_internal and column.index > 0:
                values = [as_numbers(self.table.columns[j]) for j in predictor.positions]
                if predictor.noisy and not predictor.recording.is_plain:
                    values = list(self.study.readings.as_seen(self.spec.places[predictor.name]))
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
        if self.spec.unvalidated or self.outcome.follow_up or self.in_calibrator:
            return False
        if self.outcome.comparisons:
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
        if self.in_calibrator and self.steps:
            return f"model[{len(self.steps)}]"
        return "model[-1]" if self.steps or isinstance(self.table, PipelineTable) else "model"

    def carried_parameters(self, **changes: str) -> str:
        """Write the arguments that give another estimator the same model, but for some changes."""
        codes = {
            name: f"{self.model_code}.{name}"
            for name, default in _MODEL_PARAMETERS.items()
            if repr(self.parameters.get(name, default)) != repr(default)
        }
        return ", ".join(f"{name}={code}" for name, code in (codes | changes).items())

    def estimator_code(self, name: str) -> str:
        """Write the line that fits the same model with the estimator of this name."""
        estimator = f"skmeasure.{name}({self.carried_parameters()})"
        if self.model_code == "model":
            return f"model = {estimator}"
        return f"model.steps[-1] = (model.steps[-1][0], {estimator})"

    @property
    def two_phase_code(self) -> str:
        return self.estimator_code(f"TwoPhase{self.kind}")

    @cached_property
    def full_fit(self) -> Fit[None] | None:
        return self.calibration_fit(True)

    @property
    def correction_matters(self) -> bool:
        """Whether the correction moves a slope materially. If not, nor can a fault in it."""
        fit = self.full_fit
        return fits_differ(fit and fit.as_naive, fit)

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


def _column(table: Table, j: int, predictor: Predictor | None, index: int) -> InputColumn:
    parsed = (table.header.labels is None and table.has_text) or j in table.parsed
    return InputColumn(table.header, j, table.columns[j], predictor, index, parsed)
