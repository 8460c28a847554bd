"""Choose the terms of a measurement regression, which are what a reading's bias depends on.

The exact covariates and the other validated variables enter without a test if the sub-study is
large enough. Forward selection by Wald tests then tries whatever is left, and the outcome.
"""

from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from ..._decision import Decision
from ..._input.error_specs import Role
from ..._numerics.forward_selection import Evidence, forward_select
from ..._numerics.regression import independent_terms
from ..._refusal import Refusal
from ..._text import listing
from ..._thresholds import (
    COMPLETE_SHARE,
    DIFFERENTIAL_BIAS_CHI2,
    FIRST_STAGE_SHARE,
    MIN_SUBSTUDY_ROWS,
    ROWS_PER_BIAS_TERM,
    SELECTION_CHI2,
    UNTESTED_BIAS_TERMS,
)
from ..parameters import ErrorParameters
from ..stack import Members, Stack
from .measurement_regression import MeasurementRegression
from .rows import Rows


class _Term(NamedTuple):
    """A covariate or, if it ``is_noisy``, the true value of another noisy variable."""

    position: int
    is_noisy: bool = False


def _extended(regression: MeasurementRegression, *terms: _Term) -> MeasurementRegression:
    return replace(
        regression,
        variables=(*regression.variables, *(t.position for t in terms if t.is_noisy)),
        covariates=(*regression.covariates, *(t.position for t in terms if not t.is_noisy)),
    )


def complete_rows(stack: Stack, variable: int, members: Members) -> Members:
    """Drop the few rows that lack a covariate, or another variable, that most of them hold."""
    rows = members.rows
    others = [j for j in range(len(rows.layout.noisy)) if j != variable]
    references = [rows.reference_mean(stack.parameters, j)[0] for j in others]
    kept = np.ones(len(members), dtype=bool)
    for values in (*rows.covariates[:-1], *references):
        complete = kept & np.isfinite(values)
        if complete.sum() >= COMPLETE_SHARE * len(members):
            kept = complete
    return members if kept.all() else Members(members.positions[kept], rows[kept])


def choose_regression(
    stack: Stack, column: int, rows: Rows, allows_differential: bool, can_test: bool
) -> MeasurementRegression:
    """Choose the terms for one biased reading, from the rows of its sub-study.

    ``can_test`` is false if those rows only start a likelihood, as when they were selected by their
    reading.
    """
    layout = rows.layout
    variable = int(layout.variables[column])
    label = layout.labels[column]
    regression = MeasurementRegression(column, (variable,))
    is_too_small = len(rows) < MIN_SUBSTUDY_ROWS or not np.ptp(rows.values[column])
    if is_too_small or not regression.solve(rows, stack.parameters):
        raise ValueError(
            f"{len(rows)} rows hold both the reading {label!r} and its true value or a reference. "
            f"That needs at least {MIN_SUBSTUDY_ROWS}, with values that vary by more than the "
            "references' error."
        )
    larger = _extended(regression, *_untested_covariates(rows, stack.parameters, variable))
    if larger.solve(rows, stack.parameters):
        regression = larger
    outcome = _Term(len(rows.covariates) - 1)
    if allows_differential and layout.studied[variable].differential:
        regression = _extended(regression, outcome)
        if not (can_test and regression.solve(rows, stack.parameters)):
            raise Refusal(
                f"A bias of {label!r} that depends on the outcome needs a sub-study of both "
                "classes that was not chosen by the reading.",
                "Add such rows or, if true values were chosen by the reading, use {TwoPhase}.",
                fallback="Add such rows.",
            )
    evidence: dict[_Term, Evidence] = {}
    if can_test:
        regression, evidence = _select(stack, regression, rows, allows_differential)
    _record(stack, regression, evidence)
    return regression


def _untested_covariates(rows: Rows, parameters: ErrorParameters, variable: int) -> list[_Term]:
    """Return the exact covariates that enter without a test: all the usable ones, or none.

    With a single reference the regression is the first stage of an instrumental-variable fit,
    reversed. It must then hold every covariate that the rows allow.
    """
    covariates = [c for c in range(1, len(rows.covariates) - 1) if rows.is_complete(c)]
    has_room = len(covariates) < FIRST_STAGE_SHARE * len(rows) - MIN_SUBSTUDY_ROWS
    if not (variable in parameters.single_reference and has_room):
        # A rare level would be fitted to its few rows' errors.
        off_median = {c: rows.covariates[c] != np.median(rows.covariates[c]) for c in covariates}
        covariates = [c for c in covariates if off_median[c].sum() >= MIN_SUBSTUDY_ROWS]
        if len(covariates) > min(UNTESTED_BIAS_TERMS, len(rows) / ROWS_PER_BIAS_TERM - 2):
            return []
    is_independent = independent_terms(rows.design(parameters, [0, *covariates]))[1:]
    return [_Term(c) for c in compress(covariates, is_independent)]


def _usable_variables(stack: Stack, variable: int, rows: Rows) -> list[int]:
    """Return the other noisy variables with a reading in all of X and a reference in these rows."""
    return [
        j
        for j, predictor in enumerate(rows.layout.noisy)
        if j != variable
        and not predictor.error.berkson
        and stack.rows.count(rows.layout.columns(j))[stack.rows.main_study].all()
        and np.isfinite(rows.reference_mean(stack.parameters, j)[0]).all()
    ]


def _select(
    stack: Stack, start: MeasurementRegression, rows: Rows, allows_differential: bool
) -> tuple[MeasurementRegression, dict[_Term, Evidence]]:
    """Add other variables, covariates and the outcome. Also return each term's last test."""
    parameters = stack.parameters
    others = _usable_variables(stack, start.variables[0], rows)
    if len(rows) / ROWS_PER_BIAS_TERM > len(others) + start.n_terms:
        is_first_stage = start.variables[0] in parameters.single_reference
        for j in others:
            larger = _extended(start, _Term(j, is_noisy=True))
            is_validated = len(rows.layout.columns(j, Role.TRUE)) > 0
            if (is_first_stage or is_validated) and larger.solve(rows, parameters):
                start = larger
    outcome = _Term(len(rows.covariates) - 1)
    covariates = range(1, outcome.position + allows_differential)
    terms = [_Term(j, is_noisy=True) for j in others if j not in start.variables]
    terms += [_Term(c) for c in covariates if c not in start.covariates and rows.is_complete(c)]
    last_tests = {}

    def test(entered: list[_Term]) -> dict[_Term, Evidence]:
        current = _extended(start, *entered)
        if current.n_terms >= len(rows) / MIN_SUBSTUDY_ROWS:
            return {}
        candidates = [term for term in terms if term not in entered]
        threshold = SELECTION_CHI2 + 2 * np.log(max(1, len(candidates) - allows_differential))
        evidence = {}
        for term in candidates:
            if solution := _extended(current, term).solve(rows, parameters):
                coef, variances = solution
                new = len(current.variables) if term.is_noisy else -1
                # The floor keeps rounding from looking significant in an exact fit.
                chi2 = coef[new] ** 2 / (variances[new] + 1e-18 * coef[0] ** 2)
                needed = DIFFERENTIAL_BIAS_CHI2 if term == outcome else threshold
                evidence[term] = Evidence(chi2, needed)
        last_tests.update(evidence)
        return evidence

    return _extended(start, *forward_select(test, len(terms)).entered), last_tests


def _record(stack: Stack, regression: MeasurementRegression, tests: dict[_Term, Evidence]) -> None:
    layout = stack.rows.layout
    subject = layout.noisy[regression.variables[0]].name
    label = layout.labels[regression.column]
    outcome = len(layout.covariates) - 1
    of_outcome = tests.pop(_Term(outcome), None)
    if layout.exact or len(layout.noisy) > 1:
        names = [layout.noisy[j].name for j in regression.variables[1:]]
        names += [layout.covariates[c] for c in regression.covariates[1:] if c != outcome]
        question = f"Does the bias of {label} depend on other columns?"
        answer = f"Yes, on {listing(names)}" if names else "No"
        if tests:
            strongest = max(tests.values(), key=lambda evidence: evidence.margin)
            decision = Decision(subject, question, answer, "largest squared z-score", *strongest)
        else:
            decision = Decision(subject, question, f"{answer}, without a test")
        stack.decisions.append(decision)
    if of_outcome:
        question = f"Does the bias of {label} depend on the outcome?"
        answer = "Yes" if outcome in regression.covariates else "No"
        stack.decisions.append(
            Decision(subject, question, answer, "squared z-score", *of_outcome, "differential=True")
        )


def note_omissions(stack: Stack, regression: MeasurementRegression, rows: Rows) -> None:
    """Tell the summary which biases are taken as zero, and how large a differential one looks."""
    layout = rows.layout
    variable = regression.variables[0]
    label = layout.labels[regression.column]
    outcome = len(rows.covariates) - 1
    # The least and the greatest value of a covariate with gaps are NaN.
    varies = [values.min() < values.max() for values in rows.covariates]
    unseen = [c for c in range(1, outcome) if not varies[c]]
    if unseen:
        note = (
            f"the sub-study shows no bias of {label} by "
            f"{listing(layout.covariates[c] for c in unseen)}, as it lacks them or they do not "
            "vary in it. It is taken as zero."
        )
        stack.notes.append((variable, note))
    is_estimable = rows.internal.all() and variable not in stack.parameters.single_reference
    if outcome in regression.covariates or not is_estimable:
        return
    if solution := _extended(regression, _Term(outcome)).solve(rows, stack.parameters):
        estimate = solution.estimates[-1] / stack.parameters.covariate_sds[-1]
        se = solution.variances[-1] ** 0.5 / stack.parameters.covariate_sds[-1]
        note = (
            f"a bias of {label} by the outcome, estimated as {estimate:.3g} (SE {se:.2g}), is "
            "left out. If one is plausible, pass differential=True."
        )
        stack.notes.append((variable, note))
