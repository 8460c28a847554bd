"""Fit the sub-studies in order: the replicates, the measurement regressions, the correlations."""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from ..._decision import Decision
from ..._input.error_specs import Role
from ..._numerics.batched import Array
from ..._thresholds import RANDOM_SUBSTUDY_P, SELECTED_BY_READING_Z
from ..parameters import ErrorParameters
from ..stack import Members, Stack
from .bias_terms import choose_regression, complete_rows, note_omissions
from .error_shape import MAX_ERROR_COMPONENTS, ObservedErrors
from .joint_likelihood import refit_by_likelihood
from .measurement_regression import (
    MeasurementRegression,
    fit_coefficients,
    fit_error_correlation,
    fit_error_variance,
)
from .rows import Rows
from .selection import SubstudySelection, examine_selection, rake_substudy
from .variances import fit_occasions, fit_replicates, pair_errors, shrink_correlations


@dataclass(frozen=True)
class Substudies:
    """The sub-studies of all the noisy variables, and what decides how they are fitted."""

    rows: Rows
    start: ErrorParameters
    #: By variable, how the rows of its sub-study seem to have been selected.
    selections: dict[int, SubstudySelection]
    #: Whether an error may depend on the outcome.
    differential: bool
    #: Whether the outcome model is fitted by least squares, and is linear in the noisy variables.
    least_squares: bool

    @classmethod
    def of(
        cls,
        rows: Rows,
        stated: ErrorParameters,
        time_at_risk: Array | None,
        differential: bool,
        least_squares: bool,
    ) -> "Substudies":
        start = _starting_parameters(rows, stated)
        selections = {}
        for j, error in rows.layout.studied.items():
            needed = 2 if error.interchangeable else 1
            in_substudy = rows.count(rows.layout.reference_columns(j)) >= needed
            selections[j] = examine_selection(rows, start, j, in_substudy, time_at_risk)
        return cls(rows, start, selections, differential, least_squares)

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
                fit_replicates(stack, j, members, self._candidate_groups(j))
            if error.interchangeable:
                errors[j] = _replicate_errors(stack, j, members)
        regressions = []
        for column in np.flatnonzero(layout.roles == Role.BIASED).tolist():
            j = int(layout.variables[column])
            regression, members = self._fit_regression(stack, column, j in heteroscedastic)
            regressions.append((regression, members))
            if j not in errors:
                errors[j] = _regression_errors(stack, regression, members)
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

    def _allows_differential(self, j: int) -> bool:
        # A single reference's error is not corrected for, so y always seems to predict the reading.
        return self.differential and j not in self.start.single_reference

    def _candidate_groups(self, j: int) -> list[int]:
        """Return the groups by which a variable's error variance may differ."""
        if self._needs_likelihood(j) or j in self.start.single_reference:
            return []
        groups = list(range(len(self.start.groups)))
        return groups if self.differential else groups[:-1]

    def _fit_regression(
        self, stack: Stack, column: int, is_heteroscedastic: bool
    ) -> tuple[MeasurementRegression, Members]:
        layout = self.rows.layout
        j = int(layout.variables[column])
        has_reference = self.rows.count(layout.reference_columns(j)) > 0
        members = stack.members(np.isfinite(self.rows.values[column]) & has_reference)
        members = complete_rows(stack, j, members)
        by_moments = not self._needs_likelihood(j)
        regression = choose_regression(
            stack, column, members.rows, self._allows_differential(j), can_test=by_moments
        )
        if by_moments:
            members = rake_substudy(members, self.selections[j].moments, self.rows.weights)
            self._record_raking(stack, column, members)
        groups = self._candidate_groups(j)
        # Least squares needs only the mean error variance, and after raking one calibration line is
        # exact. A line for each group would also need the variance of X in each.
        if self.least_squares and members.moments is not None and not layout.spec.crosses_noisy:
            groups = []
        fit_coefficients(stack, regression, members)
        fit_error_variance(
            stack, regression, members, groups, is_heteroscedastic, self.least_squares
        )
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
            fit_error_correlation(stack, first, second, members, self.least_squares)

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
            answer = "Yes"
        elif selection.moments is None:
            answer = "No, it is not a random sample"
        else:
            answer = "No, it is too small or too unlike them"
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
    main_study = rows.main_study
    covariates = [covariate[main_study] for covariate in rows.covariates[1:]]
    groups = rows.groups()
    n_columns = len(layout.roles)
    shifts = np.zeros((n_columns, len(rows.covariates)))
    shifts[:, 0] = centres[layout.variables]
    return replace(
        stated,
        centres=centres,
        scales=scales,
        covariate_means=np.array([0, *(values.mean() for values in covariates)]),
        covariate_sds=np.array([1, *(values.std() or 1.0 for values in covariates)]),
        shifts=shifts,
        loadings=np.eye(len(centres))[layout.variables] * (layout.roles != Role.BIASED)[:, None],
        groups=groups,
        log_variances=np.zeros((n_columns, 1 + len(groups))),
        correlations=np.eye(n_columns),
        single_reference=tuple(single_reference),
        used=~(np.isin(layout.variables, single_reference) & (layout.roles == Role.UNBIASED)),
        log_variance_slope=np.zeros(len(centres)),
        mixtures=np.zeros((len(centres), 3, MAX_ERROR_COMPONENTS)),
    )


def _replicate_errors(stack: Stack, variable: int, members: Members) -> ObservedErrors:
    rows = members.rows
    columns = rows.layout.columns(variable)
    means = pair_errors(rows, stack.parameters, variable)[1]
    sd = np.sqrt(rows.variances(stack.parameters, columns[:1]).mean())

    def standardised(parameters: ErrorParameters) -> Array:
        return pair_errors(rows, parameters, variable)[0]

    step = resolution(rows.values[columns]) / sd
    return ObservedErrors(members, standardised, True, means / (means.std() or 1), step)


def _regression_errors(
    stack: Stack, regression: MeasurementRegression, members: Members
) -> ObservedErrors:
    rows = members.rows
    variable = regression.variables[0]
    column = np.array([regression.column])
    centred = rows.reference_mean(stack.parameters, variable)[0]
    sd = np.sqrt(rows.variances(stack.parameters, column).mean())

    def standardised(parameters: ErrorParameters) -> Array:
        multiplier = parameters.variance_multiplier(
            variable, centred + parameters.centres[variable]
        )
        variances = rows.variances(parameters, column)[0] * multiplier
        return regression.residuals(rows, parameters) / np.sqrt(variances)

    step = resolution(rows.values[column]) / sd
    true_values = centred / stack.parameters.scales[variable]
    return ObservedErrors(members, standardised, False, true_values, step)


def resolution(values: Array) -> float:
    """Return the step to which values were rounded, or 0 unless most of them repeat."""
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    if not 1 < len(distinct) < counts.sum() / 3:
        return 0.0
    common = distinct[counts >= np.sort(counts)[-2] / 4]
    return float(np.median(np.diff(common)))
