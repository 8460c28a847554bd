"""Fit the sub-studies' parts in order: the replicates, the lines, then the correlations."""

from dataclasses import replace
from itertools import combinations

import numpy as np

from ..._input.error_specs import Role
from ..._numerics.batched import Array
from ..parameters import ErrorParameters
from ..stack import Members, Stack
from . import error_shape as shape
from . import measurement_regression as lines
from . import variances as scatter
from .rows import Rows
from .selection import examine_selection, rake_substudy, refit_by_likelihood


def starting_parameters(rows: Rows, stated: ErrorParameters) -> ErrorParameters:
    layout, used = rows.layout, rows.weights > 0
    centres, scales = stated.centres.copy(), stated.scales.copy()
    for j in layout.studied:
        values = rows.values[layout.reference_columns(j)][:, used]
        if (values := values[np.isfinite(values)]).size:
            centres[j], scales[j] = values.mean(), values.std() or 1.0
    main = used & rows.internal
    standards = np.transpose(
        [(each[main].mean(), each[main].std() or 1.0) for each in rows.covariates]
    )
    standards[:, 0], groups = (0, 1), rows.groups()
    count, size, biased = len(layout.roles), len(centres), layout.roles == Role.BIASED
    shifts = np.zeros((count, len(rows.covariates)))
    shifts[:, 0] = centres[layout.variables]
    repeated = [
        np.isfinite(rows.values[layout.reference_columns(j)][:, used]).sum(axis=0).max() > 1
        for j in range(size)
    ]
    single_reference = [
        j for j in layout.studied if len(layout.columns(j, Role.BIASED)) and not repeated[j]
    ]
    return replace(
        stated,
        centres=centres,
        scales=scales,
        covariate_means=standards[0],
        covariate_sds=standards[1],
        shifts=shifts,
        loadings=np.eye(size)[layout.variables] * ~biased[:, None],
        groups=groups,
        log_variances=np.zeros((count, 1 + len(groups))),
        correlations=np.eye(count),
        used=~(np.isin(layout.variables, single_reference) & (layout.roles == Role.UNBIASED)),
        single_reference=tuple(
            j for j in single_reference if len(layout.columns(j, Role.UNBIASED))
        ),
        log_variance_slope=np.zeros(size),
        mixtures=np.zeros((size, 3, shape.MAX_ERROR_COMPONENTS)),
    )


def fit_substudies(
    rows: Rows,
    start: ErrorParameters,
    time: Array | None,
    follows_y: bool,
    least_squares: bool,
    growing: set[int],
) -> tuple[Stack, dict[int, shape.ObservedErrors], tuple[int, ...]]:
    """``least_squares`` says that the fit is by those, and linear in the noisy variables."""
    stack, layout, taken = Stack(rows, start), rows.layout, np.isfinite(rows.values)
    # A plane needs only the mean variance.
    pooled = least_squares and not layout.spec.crosses_noisy
    chosen = {j: examine_selection(rows, start, j, _again(rows, j), time) for j in layout.studied}
    by_reading = tuple(j for j, selection in chosen.items() if selection.by_reading)
    by_likelihood = {
        j for j, e in layout.studied.items() if j in by_reading or e.transport == "calibration"
    }
    errors, fitted = {}, list[tuple[lines.MeasurementRegression, Members]]()

    def by_outcome(j: int) -> bool:
        # Beside a lone reference, whose error is not taken out, y always seems to add something.
        return follows_y and j not in start.single_reference

    def groups(j: int) -> list[int]:
        """Those that a variance may differ by. The last is that of the events."""
        if j in by_likelihood or j in start.single_reference:
            return []
        return list(range(len(start.groups) - (not by_outcome(j))))

    for j, error in layout.studied.items():
        columns = layout.columns(j, Role.UNBIASED)
        members = stack.members(taken[columns].sum(axis=0) > 1)
        if len(members):
            scatter.fit_replicates(stack, j, members, error.interchangeable, groups(j))
        elif error.interchangeable:
            raise ValueError(
                f"No row has two readings of {layout.noisy[j].name!r}, so its error cannot be "
                "estimated. Add repeated readings, or state the variance or a Reliability."
            )
        if error.interchangeable:
            errors[j] = _paired_errors(stack, j, members)
    for j in layout.studied:
        anchored = taken[layout.reference_columns(j)].any(axis=0)
        for column in layout.columns(j, Role.BIASED):
            members = stack.members(taken[column] & anchored)
            line, members = lines.choose_line(
                stack, int(column), members, by_outcome(j), j in by_likelihood
            )
            if j not in by_likelihood:
                members = rake_substudy(members, chosen[j].moments, rows.weights)
            # One calibration line is then exact. One for each group needs X's spread in each too.
            alike = pooled and members.moments is not None
            lines.fit_line(
                stack, line, members, [] if alike else groups(j), j in growing, least_squares
            )
            fitted.append((line, members))
            stack.notes += [
                (j, note) for note in lines.left_out(line, members.rows, stack.parameters)
            ]
            errors.setdefault(j, _line_errors(stack, line, members))
    for (first, ours), (second, theirs) in combinations(fitted, 2):
        pair = {first.variables[0], second.variables[0]}
        if len(pair) == 1 or not pair & by_likelihood:
            both = np.isin(np.arange(len(rows)), np.intersect1d(ours.positions, theirs.positions))
            members = ours if both.sum() == len(ours) else stack.members(both)
            lines.fit_shared_error(stack, first, second, members, least_squares)
    stack.parameters = replace(
        stack.parameters, correlations=scatter.possible(stack.parameters.correlations)
    )
    for j in sorted(by_likelihood):
        refit_by_likelihood(stack, j, layout.studied[j].transport == "calibration")
    scatter.fit_occasions(stack)
    stack.parameters = replace(
        stack.parameters, correlations=scatter.possible(stack.parameters.correlations)
    )
    return stack, errors, by_reading


def _again(rows: Rows, variable: int) -> Array:
    """A mask of the rows that are in a variable's sub-study."""
    counts = np.isfinite(rows.values[rows.layout.reference_columns(variable)]).sum(axis=0)
    return counts > rows.layout.studied[variable].interchangeable


def _paired_errors(stack: Stack, variable: int, members: Members) -> shape.ObservedErrors:
    rows, parameters = members.rows, stack.parameters
    means = scatter.pair_errors(rows, parameters, variable)[1]
    step = resolution(rows.values[rows.layout.columns(variable)])
    sd = np.sqrt(rows.variances(parameters, rows.layout.columns(variable)[:1]).mean())
    return shape.ObservedErrors(
        members,
        lambda each: scatter.pair_errors(rows, each, variable)[0],
        True,
        means / (means.std() or 1),
        step / sd,
    )


def _line_errors(
    stack: Stack, line: lines.MeasurementRegression, members: Members
) -> shape.ObservedErrors:
    rows, parameters, variable = members.rows, stack.parameters, line.variables[0]
    true, column = rows.reference_mean(parameters, variable)[0], np.array([line.column])

    def standardised(each: ErrorParameters) -> Array:
        variances = rows.variances(each, column)[0] * each.variance_multiplier(
            variable, true + each.centres[variable]
        )
        return line.residuals(rows, each) / np.sqrt(variances)

    step = resolution(rows.values[column]) / np.sqrt(rows.variances(parameters, column).mean())
    return shape.ObservedErrors(
        members, standardised, False, true / parameters.scales[variable], step
    )


def resolution(values: Array) -> float:
    """The usual step between distinct values, if rounding has made most of them repeat."""
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    if not 1 < len(distinct) < counts.sum() / 3:
        return 0.0
    common = distinct[counts >= np.sort(counts)[-2] / 4]
    return float(np.median(np.diff(common)))
