"""What all the classifiers share: their parameters and the flow of a fit."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from .._data.sampling import read_outcome, read_sampling
from .._data.statement import Statement, resolve
from .._data.study import Study, prepare
from .._data.substudy import Findings, examine
from .._data.table import Restated, Table, read_table
from .._methods.calibration.scores import Calibration
from .._model.binomial import LINKS
from .._model.prediction import PosteriorAverage, rule_for
from .._model.problem import Problem
from .._model.true_values import fit_mixture
from .._solve.identifiability import Identified, identify
from .._solve.ordinary import MAX_ITER, ordinary_solution
from .._solve.solution import Control, Solution, Start
from .._text import listing
from ..error_statements import Berkson, PerRow, Replicates, ScaledError, Validation
from ..exceptions import MeasurementWarning, NoSolutionError
from . import messages
from .coefficients import Coefficients
from .covariance import sandwich
from .fitted import FittedModel
from .parameters import is_count, is_number, require


class MeasurementErrorClassifier(ClassifierMixin, FittedModel, ABC):
    """The base of skmeasure's classifiers. It lists what they all take and report.

    Parameters
    ----------
    error_variance : float, sequence, matrix or dict
        A variance, never an SD: one number for every column, one a column, a covariance matrix,
        or a dict from column to number in which unlisted columns are exact. A
        :class:`Reliability`, :class:`Replicates`, :class:`PerRow`, :class:`Validation` or
        :class:`Berkson` may stand for a number. A column is a name or a position.
    quadratic : bool or list of columns, default=False
        The columns to square. True squares every column with more than two values.
    interactions : list of pairs of columns, optional
        The products to add. Either column may be noisy.
    alpha : float, default=0
        The ridge penalty: ``alpha / 2`` times the sum of the squared coefficients of the
        standardised terms is added to the mean loss.
    link : {"logit", "probit"}, default="logit"
        The corrected and conditional scores take only the logit link.
    max_iter : int, default=500
        The most iterations of one search for a root.
    tol : float, default=1e-8
        The search stops when the linear predictor is this close to the solution's.

    Attributes
    ----------
    intercept_ : ndarray of shape (1,)
    coef_ : ndarray of shape (1, n_terms)
        For the true covariates, in their own units: columns, squares, then interactions.
    term_names_ : list of str
    covariance_ : ndarray of shape (1 + n_terms, 1 + n_terms)
        The sandwich covariance, intercept first, with everything estimated on the way. A
        redundant term has NaN, and a term that separates the classes an infinite variance.
    standard_errors_ : ndarray of shape (1 + n_terms,)
    naive_estimates_ : ndarray of shape (1 + n_terms,)
        The fit that ignores the error, intercept first.
    variable_names_ : list of str
        The predictors, with replicates merged and text expanded into dummies.
    levels_ : dict
        The levels of each text column; the first is the reference.
    variable_means_ : ndarray of shape (n_variables,)
    variable_ranges_ : ndarray of shape (2, n_variables)
    error_variance_, reliability_ : dict
        For each noisy variable, averaged over the rows.
    converged_ : bool
    n_iter_ : int
    notes_ : list of str
        The warnings of the fit, which :meth:`summary` repeats.
    classes_ : ndarray of shape (2,)
        The second is the event.
    """

    _links: ClassVar[tuple[str, ...]] = ("logit", "probit")
    _takes_berkson: ClassVar[bool] = False
    #: Whether it stays valid when, say, only the cases were measured twice.
    _error_may_follow_outcome: ClassVar[bool] = False
    _corrects: ClassVar[bool] = True

    def __init__(
        self,
        *,
        error_variance: Any = None,
        quadratic: Any = False,
        interactions: Any = None,
        alpha: float = 0.0,
        link: str = "logit",
        max_iter: int = 500,
        tol: float = 1e-8,
    ) -> None:
        self.error_variance = error_variance
        self.quadratic = quadratic
        self.interactions = interactions
        self.alpha = alpha
        self.link = link
        self.max_iter = max_iter
        self.tol = tol

    @abstractmethod
    def _solve(self, problem: Problem, start: Start, control: Control) -> Solution:
        """Correct a problem that has noisy variables."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None, clusters: Any = None) -> Self:
        """Estimate the coefficients of the true covariates.

        Parameters
        ----------
        X : data frame or array of shape (n_rows, n_columns)
            The readings. Text columns become dummies.
        y : array of shape (n_rows,)
            Two classes.
        sample_weight : array of shape (n_rows,), optional
            Sampling weights. Their scale does not matter.
        clusters : array of shape (n_rows,) or (n_rows, n_labels), optional
            Labels of the groups within which rows may be dependent.

        Raises
        ------
        NoSolutionError
            If the data cannot bear the stated error.
        """
        self._check_parameters()
        # A failed fit must not leave the last fit's results beside the new column names.
        for name in [name for name in vars(self) if name.endswith("_") and name[0] != "_"]:
            delattr(self, name)
        table = read_table(X)
        validate_data(self, X, y, skip_check_array=True)
        family, sampling = LINKS[self.link], read_sampling(table.shape[0], sample_weight, clusters)
        outcome = read_outcome(y, family, sampling.weights)
        statement = self._statement(table)
        study = prepare(table, outcome, sampling, statement, family, self.alpha, self._corrects)
        self._check_study(study)
        findings = examine(study)
        self._refuse_error_tied_to_outcome(findings)
        study.notes.extend(findings.cautions)
        noisy = bool(study.encoder.terms.corrected)
        identified = identify(
            study.problem, min(self.tol, 1e-8), MAX_ITER if noisy else self.max_iter
        )
        try:
            solution = self._correct(identified, self._control())
        except NoSolutionError as error:
            raise NoSolutionError(f"{error} {messages.lost_root(study)}", error.bearable) from None
        self._record(study, identified, solution, findings)
        return self

    def _check_parameters(self) -> None:
        require(self.link in self._links, "link", self.link, f"one of {self._links} in this method")
        require(is_number(self.alpha) and self.alpha >= 0, "alpha", self.alpha, "0 or more")
        require(is_number(self.tol) and self.tol > 0, "tol", self.tol, "a positive number")
        require(is_count(self.max_iter, 1), "max_iter", self.max_iter, "a positive integer")

    def _statement(self, table: Table) -> Statement:
        stated = table if isinstance(table, Restated) else self
        if stated.error_variance is None and self._corrects:
            raise ValueError(
                f"{type(self).__name__} needs error_variance, such as {{'bmi': 0.3}} for a known "
                "variance, {'bmi': Reliability(0.8)}, or {'sbp': Replicates(['sbp1', 'sbp2'])}. "
                "To ignore the error, use NaiveClassifier."
            )
        error = 0.0 if stated.error_variance is None else stated.error_variance
        statement = resolve(table, error, stated.quadratic, stated.interactions)
        berkson = [s.name for s in statement.noisy if isinstance(s.error, Berkson)]
        if berkson and not self._takes_berkson:
            raise ValueError(
                f"{type(self).__name__} corrects classical error only, and {listing(berkson)} has "
                "Berkson error. Use LikelihoodClassifier, RefinedCalibrationClassifier or "
                "RegressionCalibrationClassifier."
            )
        return statement

    def _check_study(self, study: Study) -> None:
        """Refuse a model that this method cannot fit."""

    def _refuse_error_tied_to_outcome(self, findings: Findings) -> None:
        # An instrument's error bars may follow the true value, and only seem to follow the outcome.
        designed = [s for s in findings.tied_to_outcome if not isinstance(s.error, PerRow)]
        if designed and not self._error_may_follow_outcome:
            raise ValueError(messages.tied_to_outcome(designed))

    def _control(self) -> Control:
        return Control(self.max_iter, self.tol)

    def _correct(self, identified: Identified, control: Control) -> Solution:
        problem = identified.problem
        if identified.completely_separated or not self._differs_from_naive(problem):
            return ordinary_solution(problem, identified.ordinary)
        return self._solve(problem, identified.ordinary.start, control)

    def _differs_from_naive(self, problem: Problem) -> bool:
        return problem.model.monomials.n_noisy > 0

    def _predictor_for(
        self, problem: Problem, solution: Solution
    ) -> PosteriorAverage | Calibration:
        true_values = solution.true_values or fit_mixture(problem)
        return PosteriorAverage(
            problem.model, true_values, rule_for(true_values, problem, self._coef)
        )

    def _record(
        self, study: Study, identified: Identified, solution: Solution, findings: Findings
    ) -> None:
        terms, statement = study.encoder.terms, study.encoder.statement
        self._encoder, self._columns = study.encoder, study.table.names
        self._units = Coefficients.of(terms, identified)
        self._coef = self._units.standardised(solution.coef)
        self._sandwich = sandwich(study, identified, solution)
        self._wald = self._units.wald(solution.coef, self._sandwich)
        corrected = terms.corrected and not identified.completely_separated
        self._predictor = self._predictor_for(study.problem, solution) if corrected else None

        estimates = self._wald.estimates.copy()
        self.classes_ = study.outcome.classes
        self.intercept_, self.coef_ = estimates[:1], estimates[None, 1:]
        self.term_names_ = terms.names[1:]
        self.covariance_ = self._units.covariance(self._sandwich.covariance)
        self.standard_errors_ = np.sqrt(self._wald.variances)
        self.naive_estimates_ = self._units.estimates(identified.ordinary.coef)
        self.variable_names_ = list(terms.variables)
        self.levels_ = {s.name: list(s.levels) for s in statement.sources if s.levels}
        self.variable_means_, self.variable_ranges_ = terms.centre, study.ranges
        noisy = [source.name for source in statement.noisy]
        self.error_variance_ = dict(zip(noisy, study.error_variances.tolist(), strict=True))
        self.reliability_ = dict(zip(noisy, study.reliabilities.tolist(), strict=True))
        failures = messages.failures(study, identified, solution, self._units, self.max_iter)
        cautions = messages.cautions(study, solution)
        self.converged_, self.n_iter_ = not failures, solution.n_iter
        self._description = messages.description(study, self.link, self.alpha)
        if findings.tied_to_outcome and not self._error_may_follow_outcome:
            self._description.append(messages.tied_to_outcome(findings.tied_to_outcome))
        cautions += self._record_details(study, solution)
        self.notes_ = failures + cautions
        for note in self.notes_:
            category = ConvergenceWarning if note in failures else MeasurementWarning
            warnings.warn(note, category, stacklevel=3)

    def _record_details(self, study: Study, solution: Solution) -> list[str]:
        """Store what only this method reports, and return any further cautions."""
        return []

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        stated = self.error_variance
        while isinstance(stated, ScaledError):
            stated = stated.error_variance
        errors = stated.values() if isinstance(stated, Mapping) else ()
        tags.input_tags.allow_nan = any(isinstance(e, Replicates | Validation) for e in errors)
        return tags
