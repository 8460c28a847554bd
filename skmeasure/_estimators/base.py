"""What all the estimators share: their parameters and the flow of a fit."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from .._checks import read_waived, run_checks
from .._checks.context import CheckContext
from .._docstrings import documented
from .._inference.differential_error import with_differential_error
from .._inference.fit import Fit, fit_study
from .._inference.importances import column_importances
from .._input.formula import StatedTerms
from .._input.model_spec import ModelSpec
from .._input.outcome import read_outcome
from .._input.readings import Readings, read_predictors
from .._input.resolve import SpecialColumns, allows_gaps, references, resolve
from .._input.sampling import Sampling
from .._input.survey_design import COV_TYPES, read_sampling, unfold_counts
from .._input.table import PipelineTable, Table, read_table
from .._input.weights import read_weights
from .._methods.method import Feature, Method
from .._methods.naive import Naive
from .._model.family import Family, Outcome
from .._numerics.batched import Array
from .._progress import shown
from .._solve.solution import Control
from .._study.cautions import substudy_cautions
from .._study.feasibility import refuse_infeasible
from .._study.study import Study, prepare
from .._text import without_stand_ins
from ..curves import Spline
from ..error_statements import Validation
from ..exceptions import NoSolutionError
from . import messages
from .decision_report import DecisionReport
from .description import describe
from .fitted import FittedModel
from .parameters import is_count, is_number, require, require_one_of, with_parameters
from .summary import error_lines, error_model, misclassification
from .support import (
    alternatives,
    error_use,
    estimator_name,
    needs,
    refuse_unsupported,
    stated_needs,
)
from .wrappers import SelectorGuard


@with_parameters
class MeasurementErrorEstimator(SelectorGuard, FittedModel, ABC):
    """What the classifiers and the regressors share.

    Attributes
    ----------
    intercept_ : ndarray of shape (1,)
        The value of η where every variable is zero.
    coef_ : ndarray of shape (1, n_terms)
        In the covariates' own units: columns or their curves, squares, then interactions.
    feature_importances_ : ndarray of shape (n_columns,)
        For scikit-learn's selectors: the SD of the terms that hold a column, over the column's
        own. It is the size of the coefficient if there is one such term.
    term_names_ : list of str
        The names of those terms.
    covariance_ : ndarray of shape (1 + n_terms, 1 + n_terms)
        The sandwich covariance, intercept first, with everything estimated on the way. A
        redundant term has NaN, and a term that separates the classes an infinite variance.
    standard_errors_ : ndarray of shape (1 + n_terms,)
        The square roots of its diagonal.
    degrees_of_freedom_ : ndarray of shape (1 + n_terms,)
        Of the t distribution in each coefficient's interval and test, or infinite.
    naive_estimates_ : ndarray of shape (1 + n_terms,)
        The plain fit to the readings as they came, intercept first.
    variable_names_ : list of str
        The predictors, with replicates merged and text expanded into dummies.
    levels_ : dict
        The levels of each text column; the first is the reference.
    knots_ : dict
        The knots of each :class:`Spline`.
    variable_means_ : ndarray of shape (n_variables,)
        Their weighted means.
    variable_ranges_ : ndarray of shape (2, n_variables)
        Their least and greatest values.
    error_variance_ : dict
        Of each noisy variable, averaged over the rows.
    reliability_ : dict
        Var(X) / Var(W) of each noisy variable.
    error_model_ : Report
        Each estimated part of the error model, with the columns variable, part, estimate, se and
        rows.
    misclassification_ : dict
        For each misclassified column, and for ``"the outcome"``, a :class:`Report` with a row for
        each true level and a column for each recorded one. It is averaged over the rows.
    decisions_ : Report
        Each choice that the fit made from the data, with the columns subject, question, answer,
        test, statistic, threshold and override.
    converged_ : bool
        False if the search stopped short, or a term separates the classes.
    n_iter_ : int
        The iterations of the last search.
    notes_ : list of str
        The warnings of the fit, which :meth:`summary` repeats.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_columns,)
        Their names, if those are all strings.
    """

    _is_calibrator: ClassVar[bool] = False

    error_variance: Any = None
    auxiliary: Any = None
    offset: Any = None
    quadratic: Any = False
    interactions: Any = None
    curves: Any = None
    alpha: float = 0.0
    cov_type: str = "auto"
    max_iter: int = 500
    tol: float = 1e-8
    waive: Sequence[str] | None = None
    verbose: bool = False
    # The classifiers and the regressors make this a parameter.
    outcome_error = None

    @abstractmethod
    def _family(self) -> Family:
        """The one that the parameters name, which it checks."""

    @abstractmethod
    def _method(self) -> Method[Any]:
        """The method with this estimator's options, which it checks."""

    @documented
    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, clusters: Any = None, strata: Any = None
    ) -> Self:
        """Estimate the coefficients of the true covariates.

        Returns
        -------
        self
            The fitted estimator.

        Raises
        ------
        NoSolutionError
            If the data cannot bear the stated error.
        """
        if isinstance(X, PipelineTable):
            raise ValueError("These rows came from a pipeline's restate. Fit the pipeline instead.")
        self._forget()
        table = self._read_table(X, sample_weight)
        validate_data(self, X, y, skip_check_array=True)
        return self._fit_table(
            table,
            self._spec(table, sample_weight),
            y,
            sample_weight=sample_weight,
            clusters=clusters,
            strata=strata,
        )

    def _read_table(self, X: Any, sample_weight: Any, lenient: bool = False) -> Table:
        return read_table(X, sample_weight, lenient=lenient, labels=self._special_columns().labels)

    def _references(self) -> list[Any]:
        return references(self.error_variance, self._stated_terms(), self._special_columns())

    def _special_columns(self) -> SpecialColumns:
        return SpecialColumns(self.auxiliary, self.outcome_error, offset=self.offset)

    def _stated_terms(self) -> StatedTerms:
        return StatedTerms(self.quadratic, self.interactions, self.curves)

    def _fit_table(self, table: Table, spec: ModelSpec, y: Any, **design: Any) -> Self:
        method, self.n_features_in_ = self._method(), len(table.names)
        with shown(self.verbose):
            study, cautions = self._study(table, spec, y, **design)
            self._fit, self._header = self._solve(study, method), table.header
        self._in_pipeline = isinstance(table, PipelineTable)
        builder = study.builder
        all_corrected = len(builder.terms.corrected) == len(builder.spec.noisy)
        self._takes_gaps = Feature.NO_READING in method.features and all_corrected
        self._set_attributes(study, self._fit)
        self._description = describe(study, self._fit, method, self.alpha, read_waived(self.waive))
        self._description.footer.extend(error_lines(self.error_model_) + self._remarks(self._fit))
        failures = messages.failures(self._fit, self.max_iter)
        self.converged_, self.notes_ = not failures, failures + cautions
        messages.warn(failures, cautions)
        return self

    def _check_parameters(self) -> None:
        read_waived(self.waive)
        self._family()
        require_one_of(COV_TYPES, "cov_type", self.cov_type)
        require(is_number(self.alpha) and self.alpha >= 0, "alpha", self.alpha, "0 or more")
        require(is_number(self.tol) and self.tol > 0, "tol", self.tol, "a positive number")
        require(is_count(self.max_iter, 1), "max_iter", self.max_iter, "a positive integer")

    def _spec(self, table: Table, sample_weight: Any = None) -> ModelSpec:
        self._check_parameters()
        if isinstance(table, PipelineTable):
            check_is_fitted(self)
            return self._fit.builder.spec
        if self.error_variance is None and self.outcome_error is None and self._method().corrects():
            raise ValueError(
                f"{type(self).__name__} needs error_variance, such as {{'bmi': 0.3}} for a known "
                "variance, {'bmi': Reliability(0.8)}, or {'sbp': Replicates(['sbp1', 'sbp2'])}. "
                f"To ignore the error, use {estimator_name(Naive, self._kind)}."
            )
        error = 0.0 if self.error_variance is None else self.error_variance
        with without_stand_ins(read_weights(table.shape[0], sample_weight)):
            spec = self._resolve(table, error)
        refuse_unsupported(self._method(), self._family(), stated_needs(spec))
        return spec

    def _resolve(self, table: Table, error_variance: Any) -> ModelSpec:
        return resolve(table, error_variance, self._stated_terms(), self._special_columns())

    def _prepare(self, readings: Readings, outcome: Outcome, sampling: Sampling) -> Study:
        family = outcome.family or self._family()
        use = error_use(self._method(), readings.spec, family)
        return prepare(readings, outcome, sampling, family, self.alpha, use)

    def _sampling(self, table: Table, spec: ModelSpec, *design: Any) -> Sampling:
        weights, clusters, strata = design
        return read_sampling(table.shape[0], weights, clusters, strata, self.cov_type)

    def _outcome(self, y: Any, sampling: Sampling, table: Table, spec: ModelSpec) -> Outcome:
        return read_outcome(y, self._family(), sampling.weights)

    def _sets(self, X: Any, sample_weight: Any) -> Array | None:
        """The rows that belong together whatever the design, as labels."""
        return None

    @property
    def _label(self) -> str:
        """The method, in a comparison."""
        return type(self).__name__.removesuffix(self._kind)

    def _study(
        self,
        table: Table,
        spec: ModelSpec,
        y: Any,
        sample_weight: Any = None,
        clusters: Any = None,
        strata: Any = None,
    ) -> tuple[Study, list[str]]:
        """A study that this method can fit, and any cautions about it."""
        with self._reading(table, spec, y, sample_weight, clusters, strata) as context:
            run_checks(context)
            refuse_infeasible(context.study)
        study = with_differential_error(context.study)
        refuse_unsupported(self._method(), self._family(), needs(study))
        return study, substudy_cautions(study)

    @contextmanager
    def _reading(
        self,
        table: Table,
        spec: ModelSpec,
        y: Any,
        sample_weight: Any = None,
        clusters: Any = None,
        strata: Any = None,
    ) -> Iterator[CheckContext]:
        """Within this, refusals count only the rows with weight."""
        sampling = self._sampling(table, spec, sample_weight, clusters, strata)
        beside = {"y": y, "sample_weight": sample_weight, "clusters": clusters, "strata": strata}
        with without_stand_ins(sampling.weights), messages.naming_estimators(self._kind):
            yield self._check_context(table, spec, sampling, beside)

    def _check_context(
        self, table: Table, spec: ModelSpec, sampling: Sampling, beside: dict[str, Any]
    ) -> CheckContext:
        """The input as the checks see it, which prepares its study when first asked."""
        method, family = self._method(), self._family()
        y, sample_weight = beside["y"], beside["sample_weight"]
        outcome = self._outcome(y, sampling, table, spec)
        spec = spec.for_classes(outcome.classes)
        if self.cov_type == "frequency" and sample_weight is not None:
            # Read first as it came, so that a refusal counts the user's own rows.
            read_predictors(table, spec)
            copies, sampling = unfold_counts(sampling, sample_weight)
            table, outcome = table.take(copies), outcome[copies]

        def study_of(rows: Array | bool) -> Study:
            kept = sampling if rows is True else sampling.among(rows)
            used = kept.weights > 0
            # A fit to some of the rows is compared with the whole one, so it keeps those knots.
            whole = spec if rows is True else context.study.builder.spec
            readings = read_predictors(table, whole.for_rows(table, used), used)
            if Feature.NO_READING not in method.features:
                able = alternatives(family, [Feature.NO_READING, *stated_needs(spec)])
                readings.refuse_gaps(
                    table.header,
                    used,
                    f"Use {able} for such rows. Or drop them, with weights if they were sampled "
                    "out by y",
                )
            study = self._prepare(readings, outcome, kept)
            method.refuse_too_large(study.problem)
            return study

        context = CheckContext(
            table,
            spec,
            outcome,
            beside,
            self._references(),
            self._take_earlier_steps(),
            study_of,
            method,
            read_waived(self.waive),
            self._is_calibrator,
            self._kind,
        )
        return context

    def _control(self) -> Control:
        return Control(self.max_iter, self.tol)

    def _solve(self, study: Study, method: Method[Any]) -> Fit[Any]:
        try:
            with messages.naming_estimators(self._kind):
                return fit_study(study, method, self._control())
        except NoSolutionError as error:
            advice = messages.lost_root(study, method, self._kind)
            raise NoSolutionError(f"{error} {advice}", error.bearable) from None

    def _set_attributes(self, study: Study, fit: Fit[Any]) -> None:
        terms, spec = fit.builder.terms, fit.builder.spec
        noisy = [predictor.name for predictor in spec.noisy]
        single = all(len(predictor.positions) == 1 for predictor in spec.predictors)
        plain = terms.is_linear and len(terms.variables) == self.n_features_in_
        self._one_term_a_column = single and plain
        self.feature_importances_ = column_importances(study, fit)
        self.term_names_ = terms.names[1:]
        wald = fit.wald[fit.units.reported]
        self.covariance_, self.degrees_of_freedom_ = wald.covariance, wald.df
        self.standard_errors_ = np.sqrt(wald.variances)
        self.naive_estimates_ = fit.units.estimates(fit.naive)[fit.units.reported]
        self.variable_names_ = list(terms.variables)
        self.levels_ = {s.name: list(s.levels) for s in spec.predictors if s.levels}
        self.knots_ = {
            terms.variables[j]: np.array(curve.stated.knots)
            for j, curve in terms.curves.items()
            if isinstance(curve.stated, Spline)
        }
        self.variable_means_, self.variable_ranges_ = study.variables.centre, study.variables.ranges
        self.error_variance_ = dict(zip(noisy, study.error_variances.tolist(), strict=True))
        self.reliability_ = dict(zip(noisy, study.reliabilities.tolist(), strict=True))
        self.error_model_ = error_model(study, fit.sandwich.errors)
        self.decisions_ = DecisionReport.of(fit.decisions)
        self.misclassification_ = misclassification(study)
        self.n_iter_ = fit.n_iter

    def _remarks(self, fit: Fit[Any]) -> list[str]:
        """The method's own lines for the summary."""
        return []

    def _method_takes_gaps(self) -> bool:
        # The tags are read before any parameter is checked.
        return Feature.NO_READING in type(self)()._method().features

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = allows_gaps(self.error_variance, self._method_takes_gaps())
        tags.input_tags.allow_nan |= isinstance(self.outcome_error, Validation)
        return tags
