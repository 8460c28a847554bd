"""Estimate the errors' variances and correlations, and the shifts between replicates, by moments.

Row i has a sum of squared errors Sᵢ on dᵢ degrees of freedom: from its replicates about their mean,
or from its residual in a measurement regression. The variance has the model log σᵢ² = γᵀzᵢ, and γ
solves Σᵢ wᵢ zᵢ (Sᵢ / σᵢ² − dᵢ) = 0. Forward selection chooses the groups of rows that z holds.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from ..._decision import Decision
from ..._input.error_specs import Role
from ..._numerics import batched
from ..._numerics.batched import Array
from ..._numerics.forward_selection import Evidence, Selection, forward_select
from ..._numerics.newton import newton
from ..._numerics.regression import score_test
from ..._text import listing
from ..._thresholds import (
    CORRELATION_ROWS,
    DIFFERENTIAL_VARIANCE_CHI2,
    GROUP_VARIANCE_CHI2,
    GROUP_VARIANCE_DEGREES,
)
from ..parameters import Entry, ErrorParameters, Group
from ..stack import Members, Stack
from .rows import Rows

#: Each group costs a finite difference of the whole fit.
_MAX_GROUPS = 20
_MAX_SCORING_STEPS = 50
#: A correlation matrix is kept this far from singular.
_MIN_EIGENVALUE = 1e-3


@dataclass(frozen=True)
class SquaredErrors:
    """The data for one error variance, which these measuring columns share."""

    #: The variance's label in ``error_model_``.
    name: str
    columns: Array
    members: Members
    #: From the parameters to each row's S, its d, and its heteroscedastic variance multiplier.
    sums: Callable[[ErrorParameters], tuple[Array, Array, Array | float]]
    #: The noisy variables whose parameters enter those sums.
    variables: set[int]
    #: An estimate of each row's true value, in SDs from the centre.
    true_values: Array


def fit_replicates(stack: Stack, variable: int, members: Members, groups: list[int]) -> None:
    """Estimate the error variance from the rows with several unbiased readings or references."""
    rows = members.rows
    columns = rows.layout.columns(variable, Role.UNBIASED)
    are_replicates = rows.layout.studied[variable].interchangeable
    n_shifts = _fit_shifts(stack, variable, members) if are_replicates else 0

    def sums(parameters: ErrorParameters) -> tuple[Array, Array, float]:
        deviations, degrees = _deviations(rows.centred(parameters, columns))
        return (deviations**2).sum(axis=0) / (1 - n_shifts / degrees.sum()), degrees, 1.0

    means = np.nanmean(rows.centred(stack.parameters, columns), axis=0)
    true_values = np.clip(means / stack.parameters.scales[variable], -3, 3)
    name = "error variance of one " + ("reading" if are_replicates else "reference")
    fit_variance(
        stack, SquaredErrors(name, columns, members, sums, {variable}, true_values), groups
    )


def _deviations(values: Array) -> tuple[Array, Array]:
    """Return the deviations from each row's mean, with 0 for a gap, and the degrees of freedom."""
    observed = np.isfinite(values)
    count = np.maximum(observed.sum(axis=0), 1)
    return np.where(observed, values - np.nansum(values, axis=0) / count, 0), count - 1


def _fit_shifts(stack: Stack, variable: int, members: Members) -> int:
    """Estimate the later replicates' shifts from the first, within rows. Return how many."""
    rows = members.rows
    labels = rows.layout.labels
    columns = rows.layout.columns(variable, Role.UNBIASED)
    observed = np.isfinite(rows.values[columns])
    counts = observed.sum(axis=0)
    gram = np.diag(observed @ rows.weights) - (observed * rows.weights / counts) @ observed.T
    # A replicate that is never seen beside another has no estimable shift.
    shifted = 1 + np.flatnonzero(np.diag(batched.cholesky(gram[None, 1:, 1:], 1e-9)[0]))
    if not 0 < len(shifted) < (counts - 1).sum():
        return 0

    def scores(parameters: ErrorParameters) -> Array:
        return _deviations(rows.centred(parameters, columns))[0][shifted]

    centre = stack.parameters.centres[variable]
    scale = stack.parameters.scales[variable]
    first = labels[columns[0]]
    entries = [
        Entry(f"shift of {labels[r]} from {first}", variable, "shifts", (r, 0), scale, centre)
        for r in columns[shifted]
    ]
    totals = scores(stack.parameters) @ rows.weights
    stack.assign(entries, centre + np.linalg.solve(gram[np.ix_(shifted, shifted)], totals))
    stack.add(entries, scores, members, set())
    return len(shifted)


def fit_variance(
    stack: Stack, errors: SquaredErrors, candidates: list[int], is_heteroscedastic: bool = False
) -> None:
    """Fit the log-linear model for a variance, with those of the candidate groups that differ."""
    rows = errors.members.rows
    weights = rows.weights
    columns = errors.columns
    variable = int(rows.layout.variables[columns[0]])
    groups = stack.parameters.groups
    sums, degrees, _ = errors.sums(stack.parameters)
    pooled = weights @ sums / (weights @ degrees)
    # A variance of zero, in all the rows or in a group, has no logarithm.
    unit = stack.parameters.loadings[columns[0], variable] * stack.parameters.scales[variable]
    floor = 1e-6 * abs(pooled) + 1e-13 * unit**2

    def residuals(parameters: ErrorParameters) -> Array:
        sums, degrees, multiplier = errors.sums(parameters)
        variances = rows.variances(parameters, columns[:1])[0] * multiplier
        return (sums + floor * degrees) / variances - degrees

    entries = [Entry(errors.name, variable, "log_variances", (columns, 0))]
    design = np.ones((1, len(rows)))
    stack.assign(entries, [np.log(floor + pooled)])
    if is_heteroscedastic:
        name = "rise in its logarithm for each true SD"
        entries.append(Entry(name, variable, "log_variance_slope", variable))
        design = np.vstack([design, errors.true_values])
    dummies = _testable_groups(rows, {g: groups[g] for g in candidates}, degrees)
    threshold = GROUP_VARIANCE_CHI2 + 2 * np.log(max(1, len(dummies) - 1))

    def evaluate(point: Array) -> tuple[None, Array, Array]:
        stack.assign(entries, point)
        gradient = design @ (weights * residuals(stack.parameters))
        return None, gradient, (design * weights * degrees) @ design.T

    def test(entered: list[int]) -> dict[int, Evidence]:
        nonlocal design
        if entered:
            name = f"{errors.name} in {groups[entered[-1]].name}, as a multiple"
            entries.append(Entry(name, variable, "log_variances", (columns, 1 + entered[-1])))
            design = np.vstack([design, dummies.pop(entered[-1])])
        if len(entries) > 1:
            start = np.array([entry.value(stack.parameters) for entry in entries])
            result = newton(evaluate, start, tol=1e-9, max_iter=_MAX_SCORING_STEPS, step_size=_size)
            stack.assign(entries, result.point)
        current = residuals(stack.parameters)
        evidence = {}
        for g, dummy in dummies.items():
            if g == len(groups) - 1:
                # A variance that depends on the true value would seem to depend on the outcome.
                adjusted = np.vstack([design, errors.true_values, errors.true_values**2])
                z = score_test(current, degrees, adjusted, dummy, weights)
                evidence[g] = Evidence(z**2, DIFFERENTIAL_VARIANCE_CHI2)
            else:
                z = score_test(current, degrees, design, dummy, weights)
                evidence[g] = Evidence(z**2, threshold)
        return evidence

    selection = forward_select(test, _MAX_GROUPS + 1 - len(entries))
    _record_groups(stack, variable, errors.name, selection)
    stack.add(entries, lambda moved: design * residuals(moved), errors.members, errors.variables)


def _size(step: Array) -> float:
    return float(np.abs(step).max())


def _testable_groups(rows: Rows, groups: dict[int, Group], degrees: Array) -> dict[int, Array]:
    """Return a mask for each group that is known in every row, and neither too small nor large."""
    masks = {}
    for g, group in groups.items():
        mask = rows.in_group(group)
        is_known = all(map(rows.is_complete, group.covariates))
        if is_known and min(degrees @ mask, degrees @ ~mask) >= GROUP_VARIANCE_DEGREES:
            masks[g] = mask
    return masks


def _record_groups(stack: Stack, variable: int, name: str, selection: Selection[int]) -> None:
    subject = stack.rows.layout.noisy[variable].name
    groups = stack.parameters.groups
    entered = dict(selection.entered)
    rejected = dict(selection.rejected)
    events = len(groups) - 1
    of_events = entered.pop(events, rejected.pop(events, None))
    test = "squared z-score"
    if strongest := Selection(entered, rejected).strongest:
        answer = f"Yes, in {listing(groups[g].name for g in entered)}" if entered else "No"
        question = f"Does the {name} differ by group?"
        stack.decisions.append(Decision(subject, question, answer, test, *strongest))
    if of_events:
        answer = "Yes" if events in selection.entered else "No"
        question = f"Does the {name} differ between events and non-events?"
        stack.decisions.append(Decision(subject, question, answer, test, *of_events))


def fit_occasions(stack: Stack) -> None:
    """Estimate the error correlation of each two variables that are read on the same occasions."""
    layout = stack.rows.layout
    usable = (layout.roles == Role.UNBIASED) & stack.parameters.used
    by_occasion = {}
    for j, error in layout.studied.items():
        pairs = zip(error.occasions, layout.columns(j), strict=True)
        by_occasion[j] = {occasion: column for occasion, column in pairs if usable[column]}
    for first, second in combinations(by_occasion.values(), 2):
        shared = [(first[occasion], second[occasion]) for occasion in first if occasion in second]
        if len(shared) > 1:
            _fit_shared_occasions(stack, np.transpose(shared))


def _fit_shared_occasions(stack: Stack, columns: Array) -> None:
    """``columns`` has shape (2 variables, occasions)."""
    first, second = stack.rows.layout.variables[columns[:, 0]].tolist()
    members = stack.members(np.isfinite(stack.rows.values[columns]).all(axis=0).sum(axis=0) > 1)
    rows = members.rows

    def products(parameters: ErrorParameters) -> tuple[Array, Array]:
        pair = [
            rows.centred(parameters, c) / np.sqrt(rows.variances(parameters, c)) for c in columns
        ]
        both_observed = np.where(np.isfinite(pair).all(axis=0), pair, np.nan)
        deviations, degrees = _deviations(both_observed[0])
        return (deviations * _deviations(both_observed[1])[0]).sum(axis=0), degrees

    name = f"correlation with the error of {rows.layout.noisy[second].name}"
    fit_correlation(stack, name, columns, products, members, {first, second})


def fit_correlation(
    stack: Stack,
    name: str,
    columns: Array,
    products: Callable[[ErrorParameters], tuple[Array, Array]],
    members: Members,
    variables: set[int],
) -> None:
    """Estimate one correlation that these pairs of columns, of shape (2, pairs), share.

    ``products`` gives each row's sum of products of standardised errors, and its d.
    """
    if len(members) < CORRELATION_ROWS:
        return
    variable = int(stack.rows.layout.variables[columns[0, 0]])
    entry = Entry(name, variable, "correlations", (columns.ravel(), columns[::-1].ravel()))
    sums, degrees = products(stack.parameters)
    stack.assign([entry], [members.rows.weights @ sums / (members.rows.weights @ degrees)])

    def scores(parameters: ErrorParameters) -> Array:
        return np.array([products(parameters)[0] - entry.value(parameters) * degrees])

    stack.add([entry], scores, members, variables)


def shrink_correlations(stack: Stack) -> None:
    """Shrink the correlations, which were estimated pair by pair, to a positive definite matrix."""
    correlations = stack.parameters.correlations
    least = np.linalg.eigvalsh(correlations)[0]
    if least < _MIN_EIGENVALUE:
        identity = np.eye(len(correlations))
        shrunk = identity + (correlations - identity) * (1 - _MIN_EIGENVALUE) / (1 - least)
        stack.parameters = replace(stack.parameters, correlations=shrunk)


def pair_errors(rows: Rows, parameters: ErrorParameters, variable: int) -> tuple[Array, Array]:
    """Return the standardised difference of each row's first two replicates, and their mean."""
    columns = rows.layout.columns(variable, Role.UNBIASED)
    values = rows.centred(parameters, columns)
    order = np.argsort(np.isnan(values), axis=0, kind="stable")[:2]
    first, second = np.take_along_axis(values, order, 0)
    sds = np.sqrt(2 * rows.variances(parameters, columns[:1])[0])
    return (second - first) / sds, (first + second) / 2
