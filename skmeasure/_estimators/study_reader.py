"""From an estimator's parameters and the arguments of ``fit`` to a checked ``Study``."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
from sklearn.utils import Tags

from .._checks import read_waived, run_checks
from .._checks.context import CheckContext, Respecified
from .._checks.lines import keep_readings
from .._decision import Decision
from .._error_model.error_use import ErrorUse
from .._inference.differential_error import from_first_readings, with_differential_error
from .._input.formula import StatedTerms
from .._input.model_spec import ModelSpec
from .._input.outcome import read_outcome
from .._input.readings import Readings, read_predictors
from .._input.resolve import SpecialColumns, allows_gaps, references, resolve
from .._input.sampling import Sampling
from .._input.subjects import read_subjects
from .._input.survey_design import DESIGN, read_sampling, unfold_counts
from .._input.table import Table, read_table
from .._input.weights import read_weights
from .._methods.limits import refuse_large_stack, refuse_many_noisy
from .._methods.method import Feature, Method
from .._model.family import Family
from .._model.outcome import Outcome
from .._numerics.batched import Array
from .._refusal import Refusal
from .._study.covariate_terms import with_covariate_terms
from .._study.feasibility import refuse_infeasible
from .._study.study import Study, prepare
from .._text import without_stand_ins
from ..error_statements import Validation
from .parameters import with_parameters
from .support import error_use, estimator_name, needs, refuse_unsupported, stated_needs
from .wrappers import WrapperGuard


@dataclass(frozen=True)
class FitInput:
    """The arguments of one fit, with the work on them that the methods can share.

    A copy by ``dataclasses.replace`` starts that work afresh.
    """

    table: Table
    spec: ModelSpec
    y: Any
    #: Any of ``sample_weight``, ``clusters`` and ``strata``.
    design: dict[str, Any]
    #: The fitted steps of scikit-learn's pipelines that the rows have been through.
    steps: list[Any]
    #: The decisions by which ``spec`` has limits, or a scale of error, that the user did not state.
    decisions: tuple[Decision, ...] = ()
    #: Methods that use the error model alike have the same study, or the same refusal of it.
    studies: dict[ErrorUse, Study | ValueError] = field(default_factory=dict, init=False)
    #: By the key of each study that has passed the checks, what they decided.
    checked: dict[ErrorUse, list[Decision]] = field(default_factory=dict, init=False)

    def study(self, use: ErrorUse, prepare_study: Callable[[], Study]) -> Study:
        if use not in self.studies:
            try:
                self.studies[use] = prepare_study()
            except ValueError as refusal:
                self.studies[use] = refusal
        study = self.studies[use]
        if isinstance(study, ValueError):
            raise study
        return study


@with_parameters
class StudyReader(WrapperGuard, ABC):
    """Reads and checks the input, and estimates its error model, for an estimator or a Calibrator.

    ``_read_table``, ``_spec`` and ``_study`` are the three steps. A subclass adapts them through
    the methods that follow those.
    """

    #: "Classifier", "Regressor" or "Cox": the kind of estimator that advice names.
    _kind: ClassVar[str]
    _is_calibrator: ClassVar[bool] = False

    error_variance: Any = None
    auxiliary: Any = None
    subjects: Any = None
    waive: Sequence[str] | None = None
    verbose: bool = False
    # These are fixed here. A subclass that annotates one makes it a parameter.
    outcome_error = None
    alpha = 0.0
    l1_ratio = 0.0
    cov_type = "auto"

    def _read_table(self, X: Any, sample_weight: Any, lenient: bool = False) -> Table:
        return read_table(X, sample_weight, lenient=lenient, labels=self._special_columns().labels)

    def _spec(self, table: Table, sample_weight: Any = None) -> ModelSpec:
        """Check the parameters, and match the columns that they name with the table's."""
        self._check_parameters()
        error_variance = 0.0 if self.error_variance is None else self.error_variance
        with without_stand_ins(read_weights(table.shape[0], sample_weight)):
            spec = self._resolve(table, error_variance)
        if not self._has_lasso:
            refuse_many_noisy(len(spec.noisy))
        return spec

    @property
    def _has_lasso(self) -> bool:
        return bool(self.alpha and self.l1_ratio)

    def _input(self, table: Table, spec: ModelSpec, y: Any, **design: Any) -> FitInput:
        return FitInput(table, spec, y, design, self._take_earlier_steps())

    def _study(
        self, table: Table, spec: ModelSpec, y: Any, **design: Any
    ) -> tuple[Study, CheckContext]:
        """Prepare the study, and refuse it if it fails a check or the method cannot fit it.

        ``design`` holds any of ``sample_weight``, ``clusters`` and ``strata``. The context is for
        the checks that follow the fit.
        """
        given = self._input(table, spec, y, **design)
        with self._advising(given):
            return self._admit(given)

    @contextmanager
    def _advising(self, given: FitInput) -> Iterator[None]:
        """Turn a ``Refusal`` into the error that the user sees."""
        try:
            yield
        except Refusal as refusal:
            raise ValueError(self._explain(refusal, given)) from None

    def _explain(self, refusal: Refusal, given: FitInput) -> str:
        return str(refusal)

    def _admit(self, given: FitInput) -> tuple[Study, CheckContext]:
        """Do all that precedes the solver, the cheapest first. Each step may refuse the study."""
        self._refuse_statements(given.spec)
        with self._checking(given) as context:
            use = self._error_use(context.spec, context.outcome)
            if use not in given.checked:
                try:
                    run_checks(context)
                except Respecified as found:
                    decisions = (*given.decisions, *found.decisions)
                    return self._admit(replace(given, spec=found.spec, decisions=decisions))
                refuse_infeasible(context.study)
                given.checked[use] = context.decisions
            study = context.study
        study = self._for_method(study)
        decisions = (*given.decisions, *given.checked[use], *study.decisions)
        return replace(study, decisions=decisions), context

    def _for_method(self, study: Study) -> Study:
        """Adapt a feasible study to the method, or refuse it if the method lacks what it needs."""
        study = self._without_outcome_selection(with_differential_error(study))
        self._refuse_unsupported(needs(study))
        method = self._method()
        # A Calibrator cannot know the terms of the model that follows it.
        if self._is_calibrator or method.needs_covariate_terms(study.problem):
            study = with_covariate_terms(study, is_calibration=method.assumes == "normal")
        return study

    def _without_outcome_selection(self, study: Study) -> Study:
        """Keep a sub-study that was chosen by y to the error model, unless the method takes it."""
        model = study.builder.model
        needs_integral = bool(model.basis.curves) or not model.measurement.is_normal
        is_taken = self._method().takes_differential_variance(model.family, needs_integral)
        # A taper's mean depends on the error variance, which must then not depend on y.
        is_taken = is_taken and not model.measurement.censored
        # A Calibrator's output must use all of a row's readings.
        if is_taken or self._is_calibrator:
            return study
        return from_first_readings(study)

    @abstractmethod
    def _family(self) -> Family:
        """Check the parameter that names the outcome's family, and return that family."""

    @abstractmethod
    def _method(self) -> Method[Any]:
        """Check the options of the correction method, and return the method with them."""

    def _check_parameters(self) -> None:
        read_waived(self.waive)
        self._family()

    def _stated_terms(self) -> StatedTerms:
        return StatedTerms()

    def _special_columns(self) -> SpecialColumns:
        return SpecialColumns(self.auxiliary, self.outcome_error, subjects=self.subjects)

    def _references(self) -> list[Any]:
        return references(self.error_variance, self._stated_terms(), self._special_columns())

    def _resolve(self, table: Table, error_variance: Any) -> ModelSpec:
        return resolve(table, error_variance, self._stated_terms(), self._special_columns())

    def _sampling(
        self, table: Table, spec: ModelSpec, sample_weight: Any, clusters: Any, strata: Any
    ) -> Sampling:
        """Read the design. Without clusters, any subjects or sets that X names take their place."""
        read = partial(read_sampling, table.shape[0], sample_weight, cov_type=self.cov_type)
        sampling = read(clusters, strata)
        with without_stand_ins(sampling.weights):
            if spec.subjects:
                subjects = read_subjects(table, spec.subjects.positions[0], sampling)
                sampling = replace(sampling, subjects=subjects)
            kind, units = self._units(table, spec, sampling)
        if units is None or clusters is not None:
            return sampling
        return replace(read(units, strata), cluster_kind=kind, subjects=sampling.subjects)

    def _units(self, table: Table, spec: ModelSpec, sampling: Sampling) -> tuple[str, Array | None]:
        """Name the kind of independent unit that X's columns imply, and label each row's."""
        subjects = sampling.subjects
        has_one_row_each = subjects is None or np.bincount(subjects).max() == 1
        return "subjects", None if has_one_row_each else subjects

    def _outcome(self, y: Any, sampling: Sampling, table: Table, spec: ModelSpec) -> Outcome:
        return read_outcome(y, self._family(), sampling.weights)

    def _sampling_given(self, outcome: Outcome, sampling: Sampling) -> Sampling:
        """Revise the independent units, where they depend on y."""
        return sampling

    def _prepare(self, readings: Readings, outcome: Outcome, sampling: Sampling) -> Study:
        family = outcome.family or self._family()
        use = self._error_use(readings.spec, outcome)
        return prepare(readings, outcome, sampling, family, self.alpha, use, self.l1_ratio)

    def _error_use(self, spec: ModelSpec, outcome: Outcome) -> ErrorUse:
        return error_use(self._method(), spec, outcome.family or self._family())

    @property
    def _name(self) -> str:
        """How a refusal refers to this estimator."""
        if self._is_calibrator:
            return "Calibrator"
        return estimator_name(type(self._method()), self._kind)

    def _refuse_statements(self, spec: ModelSpec) -> None:
        """Refuse what the parameters alone show that the method cannot take."""
        self._refuse_unsupported(stated_needs(spec))

    def _refuse_unsupported(self, needed: Mapping[Feature, str]) -> None:
        if self._has_lasso:
            needed = {Feature.LASSO: f"l1_ratio={self.l1_ratio:g}", **needed}
        refuse_unsupported(self._method(), self._family(), needed, self._name)

    def _refuse_missing_readings(
        self, readings: Readings, context: CheckContext, used: Array
    ) -> None:
        if Feature.NO_READING not in self._method().features:
            remedy = "Drop those rows, with weights if they were sampled by y"
            readings.refuse_gaps(used, lambda p: remedy + keep_readings(context, p), of_method=True)

    @contextmanager
    def _checking(self, given: FitInput) -> Iterator[CheckContext]:
        """Yield the input as the checks see it. Refusals then count only rows with weight."""
        design = {name: given.design.get(name) for name in DESIGN}
        sampling = self._sampling(given.table, given.spec, **design)
        with without_stand_ins(sampling.weights):
            yield self._check_context(given, sampling, {"y": given.y, **design})

    def _check_context(
        self, given: FitInput, sampling: Sampling, arguments: dict[str, Any]
    ) -> CheckContext:
        """Gather the input for the checks. The study is prepared when a check first needs it."""
        method = self._method()
        table = given.table
        outcome = self._outcome(given.y, sampling, table, given.spec)
        sampling = self._sampling_given(outcome, sampling)
        spec = given.spec.for_outcome(outcome)
        use = self._error_use(spec, outcome)
        if self.cov_type == "frequency" and arguments["sample_weight"] is not None:
            # Read the table before its rows are repeated, so that a refusal counts the user's rows.
            read_predictors(table, spec)
            copies, sampling = unfold_counts(sampling, arguments["sample_weight"])
            table = table.take(copies)
            outcome = outcome[copies]

        def prepare_rows(rows: Array | bool) -> Study:
            """Prepare the study of the rows in a mask, or of all the rows if it is True."""
            kept = sampling if rows is True else sampling.among(rows)
            used = kept.weights > 0
            # A fit to a subset is compared with the full fit, so it keeps the full fit's knots.
            full_spec = spec if rows is True else context.study.builder.spec
            readings = read_predictors(table, full_spec.for_rows(table, used), used)
            self._refuse_missing_readings(readings, context, used)
            prepare_kept = partial(self._prepare, readings, outcome, kept)
            study = given.study(use, prepare_kept) if rows is True else prepare_kept()
            refuse_large_stack(study.problem, outcome.comparisons)
            method.refuse_too_large(study.problem)
            return study

        context = CheckContext(
            table,
            spec,
            outcome,
            arguments,
            self._references(),
            given.steps,
            prepare_rows,
            method,
            read_waived(self.waive),
            self._is_calibrator,
            self._kind,
            self.get_params(deep=False),
        )
        return context

    def _method_takes_gaps(self) -> bool:
        # The tags are read before any parameter is checked, so this uses the default options.
        return Feature.NO_READING in type(self)()._method().features

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = allows_gaps(self.error_variance, self._method_takes_gaps())
        tags.input_tags.allow_nan |= isinstance(self.outcome_error, Validation)
        tags.input_tags.sparse = True
        return tags
