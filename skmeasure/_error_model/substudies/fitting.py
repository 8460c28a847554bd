"""Fit the sub-studies in order: the replicates, the measurement regressions, the correlations."""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from ..._decision import Decision
from ..._input.error_specs import Role
from ..._model.outcome import Outcome
from ..._refusal import Refusal
from ..._thresholds import (
    EXTRAPOLATION_SDS,
    MIN_ROWS_TO_RAKE,
    RANDOM_SUBSTUDY_P,
    SELECTED_BY_READING_Z,
)
from ..error_use import ErrorUse
from ..parameters import FIRST_TERM, ErrorParameters
from ..stack import Members, Stack
from .bias_report import note_omissions
from .bias_selection import Differential, choose_regression, complete_rows
from .censoring import without_censoring
from .correlations import fit_occasions, shrink_correlations
from .error_shape import MAX_ERROR_COMPONENTS
from .joint_likelihood import refit_by_likelihood
from .measurement_regression import (
    MeasurementRegression,
    fit_coefficients,
    fit_error_correlation,
    fit_error_variance,
)
from .observed_errors import ObservedErrors
from .replicates import ReplicateScope, fit_replicates
from .rows import Rows
from .selection import SubstudySelection, examine_selection, rake_substudy
from .stakes import Stakes
from .variance_function import VarianceScope


@dataclass(frozen=True)
class Substudies:
    """The sub-studies of all the noisy variables, and what decides how they are fitted."""

    rows: Rows
    start: ErrorParameters
    outcome: Outcome
    use: ErrorUse
    #: By variable: how the rows of its sub-study seem to have been selected, and its stakes.
    selections: dict[int, SubstudySelection]
    stakes: dict[int, Stakes]

    @classmethod
    def of(
        cls, rows: Rows, stated: ErrorParameters, outcome: Outcome, use: ErrorUse
    ) -> "Substudies":
        start = _starting_parameters(rows, stated)
        weights = rows.weights[rows.internal]
        beyond_y = outcome.beyond_y(weights)
        selections = {}
        stakes = {}
        for j, error in rows.layout.studied.items():
            needed = 2 if error.interchangeable else 1
            in_substudy = rows.count(rows.layout.reference_columns(j)) >= needed
            selections[j] = examine_selection(rows, start, j, in_substudy, beyond_y)
            stakes[j] = Stakes(rows, start, j, outcome.signal(weights))
            if (
                j in rows.limits
                and error.interchangeable
                and (selections[j].by_reading or error.transport == "calibration")
            ):
                raise ValueError(
                    f"The replicates of {rows.layout.noisy[j].name!r} are censored, and were "
                    "chosen by their first reading or are to carry over a calibration. The error "
                    "cannot be estimated from such rows. State its variance inside Censored."
                )
        return cls(without_censoring(rows), start, outcome, use, selections, stakes)

    @property
    def by_reading(self) -> tuple[int, ...]:
        """The variables whose sub-study was selected by the first reading."""
        return tuple(j for j, selection in self.selections.items() if selection.by_reading)

    def fit(self, heteroscedastic: set[int]) -> tuple[Stack, dict[int, ObservedErrors]]:
        """Fit them all. The error variances of these variables depend on their true values."""
        layout = self.rows.layout
        stack = Stack(self.rows, self.start)
        errors = {}
        for j, error in layout.studied.items():
            self._record_selection(stack, j)
            members = stack.members(self.rows.count(layout.columns(j, Role.UNBIASED)) > 1)
            if error.interchangeable and not len(members):
                raise ValueError(
                    f"No row has two readings of {layout.noisy[j].name!r}, so its error cannot be "
                    "estimated. Add repeated readings, or state the variance or a Reliability."
                )
            if len(members):
                fit_replicates(stack, j, members, self._replicate_scope(j), self._variance_scope(j))
            if error.interchangeable:
                errors[j] = ObservedErrors.of_replicates(stack.parameters, j, members)
        regressions = []
        for column in np.flatnonzero(layout.roles == Role.BIASED).tolist():
            j = int(layout.variables[column])
            regression, members = self._fit_regression(stack, column, j in heteroscedastic)
            regressions.append((regression, members))
            if j not in errors:
                errors[j] = ObservedErrors.of_regression(stack.parameters, regression, members)
        self._fit_correlations(stack, regressions)
        shrink_correlations(stack)
        for j in filter(self._needs_likelihood, layout.studied):
            refit_by_likelihood(stack, j, layout.studied[j].transport == "calibration")
        fit_occasions(stack)
        shrink_correlations(stack)
        return stack, errors

    def _needs_likelihood(self, j: int) -> bool:
        """Whether the sub-study's moments are biased, so that they only start a likelihood."""
        is_transported = self.rows.layout.studied[j].transport == "calibration"
        return is_transported or self.selections[j].by_reading

    def _may_depend_on_outcome(self, j: int) -> bool:
        # A single reference's error is not corrected for, so y always seems to predict the reading.
        y = self.outcome.y
        return self.use.corrects and y.min() < y.max() and j not in self.start.single_reference

    def _differential(self, j: int) -> Differential:
        stated = self.rows.layout.studied[j].differential
        if stated is True and self.use.corrects and j in self.start.single_reference:
            raise Refusal(
                f"A bias of {self.rows.layout.noisy[j].name!r} that depends on the outcome cannot "
                "be told from the error of a single reference.",
                "Take a second reference in some rows, or leave out differential=True.",
            )
        if not self._may_depend_on_outcome(j):
            return Differential.NEVER
        if stated is True:
            return Differential.AS_STATED
        if stated == "auto" and self.use.allows_differential(self.outcome):
            return Differential.BY_DEFAULT
        return Differential.IF_TESTED

    def _has_one_variance(self, j: int) -> bool:
        return self._needs_likelihood(j) or j in self.start.single_reference

    def _replicate_scope(self, j: int) -> ReplicateScope:
        is_exchangeable = self.rows.layout.studied[j].exchangeable
        return ReplicateScope(
            self.stakes[j],
            occasions=not (self._has_one_variance(j) or is_exchangeable),
            outcome=self._may_depend_on_outcome(j),
            outcome_is_correctable=not self.use.assumes_nondifferential,
        )

    def _variance_scope(self, j: int) -> VarianceScope:
        varies = not self._has_one_variance(j)
        # A continuous y would stand in for the true value, which does not matter to least squares.
        is_harmless = self.use.variance_only and not self.rows.is_binary[-1]
        return VarianceScope(
            self.stakes[j],
            covariates=varies,
            outcome=varies and self._may_depend_on_outcome(j) and not is_harmless,
            outcome_is_correctable=self.use.takes_differential_variance,
        )

    def _fit_regression(
        self, stack: Stack, column: int, is_heteroscedastic: bool
    ) -> tuple[MeasurementRegression, Members]:
        layout = self.rows.layout
        j = int(layout.variables[column])
        has_reference = self.rows.count(layout.reference_columns(j)) > 0
        members = stack.members(np.isfinite(self.rows.values[column]) & has_reference)
        members = complete_rows(stack, j, members)
        by_moments = not self._needs_likelihood(j)
        stakes = self.stakes[j] if by_moments else None
        regression = choose_regression(stack, column, members.rows, self._differential(j), stakes)
        if by_moments:
            members = rake_substudy(members, self.selections[j], self.rows.weights)
            self._record_raking(stack, column, members)
        scope = replace(self._variance_scope(j), true_value=is_heteroscedastic)
        # Least squares needs only the mean error variance, and after raking one calibration line is
        # exact. A line for each group would also need the variance of X in each.
        if self.use.variance_only and members.moments is not None and not layout.spec.crosses_noisy:
            scope = replace(scope, covariates=False, outcome=False)
        fit_coefficients(stack, regression, members)
        fit_error_variance(stack, regression, members, scope, self.use.variance_only)
        note_omissions(stack, regression, members.rows)
        return regression, members

    def _fit_correlations(
        self, stack: Stack, regressions: list[tuple[MeasurementRegression, Members]]
    ) -> None:
        for (first, members), (second, other_members) in combinations(regressions, 2):
            variables = {first.variables[0], second.variables[0]}
            if len(variables) > 1 and any(map(self._needs_likelihood, variables)):
                continue
            shared = np.intersect1d(members.positions, other_members.positions)
            # Keep any raked weights, unless some of their rows must go.
            if len(shared) < len(members):
                members = Members(shared, self.rows[shared])
            fit_error_correlation(stack, first, second, members, self.use.variance_only)

    def _record_selection(self, stack: Stack, j: int) -> None:
        selection = self.selections[j]
        if np.isnan(selection.z):
            return
        answer = "Yes, so it is fitted by likelihood" if selection.by_reading else "No"
        if not selection.by_reading and selection.z > SELECTED_BY_READING_Z:
            answer = "Too slightly to matter"
        subject = self.rows.layout.noisy[j].name
        question = "Was the sub-study selected by the reading?"
        evidence = "z-score", selection.z, SELECTED_BY_READING_Z
        stack.decisions.append(Decision(subject, question, answer, *evidence))

    def _record_raking(self, stack: Stack, column: int, members: Members) -> None:
        layout = self.rows.layout
        j = layout.variables[column]
        selection = self.selections[j]
        if np.isnan(selection.p_value):
            return
        if members.moments is not None:
            answer = "Yes, as the outcome chose it" if selection.by_outcome else "Yes"
        elif selection.moments is None:
            answer = "No, it is not a random sample"
        else:
            is_small = len(members) < MIN_ROWS_TO_RAKE
            answer = "No, it is too small" if is_small else "No, it is too unlike them"
        question = f"Is the sub-study of {layout.labels[column]} raked to all the rows?"
        evidence = "p-value of random selection", selection.p_value, RANDOM_SUBSTUDY_P
        stack.decisions.append(Decision(layout.noisy[j].name, question, answer, *evidence))


def _starting_parameters(rows: Rows, stated: ErrorParameters) -> ErrorParameters:
    """Size the arrays for these sub-studies, and set the centres and scales."""
    layout = rows.layout
    centres = stated.centres.copy()
    scales = stated.scales.copy()
    single_reference = []
    for j in layout.studied:
        references = rows.values[layout.reference_columns(j)][:, rows.weights > 0]
        observed = np.isfinite(references)
        if observed.any():
            centres[j] = references[observed].mean()
            scales[j] = references[observed].std() or 1.0
        has_both = {Role.BIASED, Role.UNBIASED} <= set(layout.studied[j].roles)
        if has_both and observed.sum(axis=0).max() <= 1:
            single_reference.append(j)
    terms = rows.variance_terms()
    n_columns = len(layout.roles)
    shifts = np.zeros((n_columns, len(rows.covariates)))
    shifts[:, 0] = centres[layout.variables]
    return replace(
        _with_covariate_units(rows, stated),
        centres=centres,
        scales=scales,
        shifts=shifts,
        loadings=np.eye(len(centres))[layout.variables] * (layout.roles != Role.BIASED)[:, None],
        modifiers=np.zeros_like(shifts),
        n_outcome_columns=len(layout.outcome),
        variance_terms=terms,
        log_variances=np.zeros((n_columns, FIRST_TERM + len(terms))),
        correlations=np.eye(n_columns),
        single_reference=tuple(single_reference),
        used=~(np.isin(layout.variables, single_reference) & (layout.roles == Role.UNBIASED)),
        log_variance_slope=np.zeros(len(centres)),
        mixtures=np.zeros((len(centres), 3, MAX_ERROR_COMPONENTS)),
    )


def _with_covariate_units(rows: Rows, parameters: ErrorParameters) -> ErrorParameters:
    """Standardise the covariates in order, so that a product's factors come before it."""
    count = len(rows.covariates)
    means = np.zeros(count)
    sds = np.ones(count)
    limits = np.where(rows.is_binary, np.inf, EXTRAPOLATION_SDS)
    parameters = replace(
        parameters, covariate_means=means, covariate_sds=sds, covariate_limits=limits
    )
    main_study = rows.main_study
    for c in range(1, count):
        values = rows.design(parameters, [c])[0, main_study]
        means[c] = values.mean()
        sds[c] = values.std() or 1.0
    return parameters
