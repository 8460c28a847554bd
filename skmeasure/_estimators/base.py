"""The flow of a fit, which every estimator shares."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted, validate_data

from .._checks import FIT_CHECKS, read_waived, run_checks
from .._docstrings import documented
from .._inference.fit import Fit
from .._inference.nuisance import Statistics
from .._inference.solving import Estimate, Solved, solve_study
from .._inference.true_distribution import Distributions
from .._input.formula import StatedTerms
from .._input.model_spec import ModelSpec
from .._input.resolve import SpecialColumns
from .._input.survey_design import COV_TYPES
from .._input.table import PipelineTable, Table
from .._methods.method import Method
from .._numerics.batched import Array
from .._progress import shown
from .._refusal import Refusal
from .._solve.identifiability import identify
from .._solve.ordinary import MAX_ITER
from .._solve.solution import Control
from .._study.cautions import substudy_cautions
from .._study.feasibility import refuse_infeasible
from .._study.study import Study
from ..exceptions import FailedCheckError, NoSolutionError
from . import messages
from .alternatives import (
    NoRoot,
    asks_for_another_method,
    fallbacks,
    rehearsals,
    with_alternatives,
    without_line,
)
from .attributes import FittedAttributes
from .description import describe
from .fitted import FittedModel
from .parameters import is_count, is_number, require, require_one_of, with_parameters
from .study_reader import FitInput
from .support import estimator_name, method_name

#: The notes that a fit did not converge, and its other cautions.
Warnings = tuple[list[str], list[str]]

#: By name, the classes among which ``estimator_name`` finds a method's estimator.
_ESTIMATORS: dict[str, type["MeasurementErrorEstimator"]] = {}


@with_parameters
class MeasurementErrorEstimator(FittedAttributes, FittedModel):
    """The base of the classifiers, the regressors and the models for risk sets.

    ``StudyReader`` turns the input into a study, ``solve_study`` solves it, ``FittedAttributes``
    stores the results, and ``FittedModel`` predicts and reports from them.
    """

    #: The methods to choose among, and to recommend, for this kind of outcome. The best is first.
    _preferred: ClassVar[tuple[type[Method[Any]], ...]] = ()
    #: A tool sets it on a copy of its own, whose ``fit`` then ends by raising ``Stopped``.
    _estimates_only = False

    offset: Any = None
    quadratic: Any = False
    interactions: Any = None
    curves: Any = None
    alpha: float = 0.0
    l1_ratio: float = 0.0
    stabilize: bool = True
    cov_type: str = "auto"
    max_iter: int = 500
    tol: float = 1e-8

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        _ESTIMATORS.setdefault(cls.__name__, cls)

    @documented
    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        clusters: Any = None,
        strata: Any = None,
    ) -> Self:
        """Estimate the coefficients of the true covariates.

        Returns
        -------
        self
            The fitted estimator.

        Raises
        ------
        NoSolutionError
            If the stated error is too large for these data, so that the equation has no root.
        """
        if isinstance(X, PipelineTable):
            raise ValueError("These rows came from a pipeline's restate. Fit the pipeline instead.")
        self._forget()
        design = {"sample_weight": sample_weight, "clusters": clusters, "strata": strata}
        if self.formula is not None:
            return self._fit_formula(X, y, design)
        table = self._read_table(X, sample_weight)
        validate_data(self, X, y, skip_check_array=True)
        spec = self._spec(table, sample_weight)
        return self._fit_table(table, spec, y, **design)

    def _fit_table(self, table: Table, spec: ModelSpec, y: Any, **design: Any) -> Self:
        """Fit a table whose columns are matched with the parameters. A pipeline enters here."""
        with shown(self.verbose):
            failures, cautions = self._fit_input(self._input(table, spec, y, **design))
        messages.warn(failures, cautions)
        return self

    def _fit_input(self, given: FitInput) -> Warnings:
        with self._advising(given):
            return self._fit_by_method(given)

    def _fit_by_method(self, given: FitInput) -> Warnings:
        """Fit by this estimator's own method. If that refuses the study, name no other."""
        method = self._method()
        study, context = self._admit(given)
        cautions = substudy_cautions(study)
        solved = self._solve(study, method)
        run_checks(replace(context, solved=solved), FIT_CHECKS)
        nondifferential = self._nondifferential_fit(study, method)

        fit = solved.fit
        self._remember(given.table, fit, method)
        self.method_ = method_name(type(method), self._kind)
        self._set_attributes(study, fit)
        self._keep(solved)
        waived = read_waived(self.waive)
        remarks = self._remarks(fit)
        self._description = describe(
            study, fit, method, self.alpha, waived, self.error_model_, remarks, nondifferential
        )
        self.alpha_ = self.alpha * fit.alpha_multiple
        cautions += [*fit.cautions, *messages.raised_penalty(self.alpha, self.alpha_)]
        failures = messages.failures(fit, self.max_iter)
        self.converged_ = not failures
        self.notes_ = failures + cautions
        return failures, cautions

    def _solve(self, study: Study, method: Method[Any]) -> Solved[Any]:
        try:
            return solve_study(
                study, method, self._control(), self._further_statistics, self._estimates_only
            )
        except NoSolutionError as error:
            raise NoRoot(error, study) from None

    def _further_statistics(self, estimate: Estimate) -> Statistics | None:
        """Give any statistics, beside the coefficients, whose sampling error a fit must keep."""
        return None

    def _keep(self, solved: Solved[Any]) -> None:
        """Keep the summaries of the training rows that the tools need."""
        self._distributions = Distributions.of(solved)

    @contextmanager
    def _advising(self, given: FitInput) -> Iterator[None]:
        """Complete a refusal, or the news that there is no root, with the estimators to use."""
        try:
            with super()._advising(given):
                yield
        except NoRoot as error:
            raise error.advised(fallbacks(self, given)) from None
        except FailedCheckError as failure:
            if asks_for_another_method(failure, self._kind):
                objections = rehearsals(self, given, self._preferred)
                if objections and None not in objections.values():
                    raise without_line(failure) from None
            raise

    def _explain(self, refusal: Refusal, given: FitInput) -> str:
        return with_alternatives(refusal, self, given)

    def _with_method(self, method: type[Method[Any]]) -> "MeasurementErrorEstimator":
        """Return another method's estimator, with the parameters that it shares with this one."""
        other = _ESTIMATORS[estimator_name(method, self._kind)]()
        own = self.get_params(deep=False)
        return other.set_params(**{name: own[name] for name in other.get_params() if name in own})

    def _rehearse(self, given: FitInput) -> None:
        """Raise what a fit would, short of an equation without a root, but do not solve."""
        study, _ = self._admit(given)
        method = self._method()
        # Most methods have nothing to rehearse, and are spared the ordinary fit.
        if type(method).rehearse is not Method.rehearse:
            identified = identify(study.outcome_problem, self.tol, MAX_ITER)
            if not identified.has_nothing_to_correct:
                control = Control(self.max_iter, self.tol, stabilize=bool(self.stabilize))
                method.rehearse(identified, control)

    def _nondifferential_fit(self, study: Study, method: Method[Any]) -> Fit[Any] | None:
        """Fit again under ``differential=False``, if that differs, for the summary's comparison."""
        # The tools' refits are quiet, and nobody reads their summaries.
        if not study.estimation.has_precaution or messages.is_quiet() or self._has_lasso:
            return None
        try:
            other = study.prepared_again(without_precautions=True, first_only=())
            refuse_infeasible(other)
            other = self._for_method(other)
            return solve_study(other, method, self._control(), is_comparison=True).fit
        except ValueError:
            return None

    def _control(self) -> Control:
        return Control(self.max_iter, self.tol, stabilize=bool(self.stabilize))

    def _remarks(self, fit: Fit[Any]) -> list[str]:
        """Give the lines that this method adds to the summary."""
        return []

    def _spec(self, table: Table, sample_weight: Any = None) -> ModelSpec:
        if not isinstance(table, PipelineTable):
            return super()._spec(table, sample_weight)
        # The pipeline restated the parameters for this table when it was fitted.
        self._check_parameters()
        check_is_fitted(self)
        return self._fit.builder.spec

    def _check_parameters(self) -> None:
        super()._check_parameters()
        require_one_of(COV_TYPES, "cov_type", self.cov_type)
        require(is_number(self.alpha) and self.alpha >= 0, "alpha", self.alpha, "0 or more")
        is_share = is_number(self.l1_ratio) and 0 <= self.l1_ratio <= 1
        require(is_share, "l1_ratio", self.l1_ratio, "between 0 and 1")
        is_flag = isinstance(self.stabilize, bool | np.bool_)
        require(is_flag, "stabilize", self.stabilize, "True or False")
        require(is_number(self.tol) and self.tol > 0, "tol", self.tol, "a positive number")
        require(is_count(self.max_iter, 1), "max_iter", self.max_iter, "a positive integer")

    def _resolve(self, table: Table, error_variance: Any) -> ModelSpec:
        if self.error_variance is None and self.outcome_error is None and self._method().corrects():
            raise ValueError(
                f"{type(self).__name__} needs error_variance, such as {{'bmi': 0.3}} for a known "
                "variance, {'bmi': Reliability(0.8)}, or {'sbp': Replicates(['sbp1', 'sbp2'])}. "
                "For a fit that ignores the error, use a Naive estimator, or method='naive'."
            )
        return super()._resolve(table, error_variance)

    def _stated_terms(self) -> StatedTerms:
        return StatedTerms(self.quadratic, self.interactions, self.curves)

    def _special_columns(self) -> SpecialColumns:
        return replace(super()._special_columns(), offset=self.offset)

    def _implied_clusters(self, X: Any, sample_weight: Any) -> Array | None:
        """Label the subjects or the matched sets that X names, which a resample keeps together."""
        if not self._special_columns().labels:
            return None
        table = self._read_table(X, sample_weight, lenient=True)
        spec = self._spec(table, sample_weight)
        return self._sampling(table, spec, sample_weight, None, None).clusters

    @property
    def penalty(self) -> str | None:
        """The kind of penalty: None, "l2", "elasticnet" or "l1".

        ``SelectFromModel`` reads it, and under "l1" keeps the columns that are not at zero.
        """
        if not self.alpha:
            return None
        return {0.0: "l2", 1.0: "l1"}.get(self.l1_ratio, "elasticnet")

    @property
    def _label(self) -> str:
        """The name of the method in a comparison of models."""
        return type(self).__name__.removesuffix(self._kind)
