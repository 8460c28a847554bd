"""Choose the terms of a measurement regression, which are what a reading's bias depends on.

What the outcome model could mistake for an effect enters without a test, if the sub-study has the
rows for it: the exact columns and their products, the other validated variables, a slope for each
column that interacts with the noisy one, and the outcome. Forward selection by Wald tests then
tries whatever is left.
"""

from dataclasses import replace
from enum import Enum, auto

import numpy as np

from ..._input.error_specs import Role
from ..._numerics.forward_selection import Evidence, forward_select
from ..._numerics.regression import independent_terms, residualize, score_test
from ..._refusal import Refusal
from ..._text import listing
from ..._thresholds import (
    COMPLETE_SHARE,
    FIRST_STAGE_SHARE,
    MIN_SLOPE_SHARE,
    MIN_SUBSTUDY_ROWS,
    ONE_SLOPE_CHI2,
    ROWS_PER_BIAS_TERM,
    SELECTION_CHI2,
    UNTESTED_BIAS_TERMS,
)
from ..parameters import ErrorParameters
from ..stack import Members, Stack
from .bias_report import record_decisions
from .bias_terms import Kind, Term, extended, outcome_terms_of, outcome_threshold
from .measurement_regression import MeasurementRegression
from .rows import Rows
from .stakes import Stakes, threshold_for


class Differential(Enum):
    """How a bias by the outcome enters a measurement regression."""

    NEVER = auto()
    IF_TESTED = auto()
    #: It enters without a test, unless the sub-study cannot estimate it.
    BY_DEFAULT = auto()
    AS_STATED = auto()


def complete_rows(stack: Stack, variable: int, members: Members) -> Members:
    """Drop the few rows that lack a covariate, or another variable, that most of them hold."""
    rows = members.rows
    others = [j for j in range(len(rows.layout.noisy)) if j != variable]
    references = [rows.reference_mean(stack.parameters, j)[0] for j in others]
    kept = np.ones(len(members), dtype=bool)
    for values in (*rows.covariates[: rows.layout.outcome.start], *references):
        complete = kept & np.isfinite(values)
        if complete.sum() >= COMPLETE_SHARE * len(members):
            kept = complete
    return members if kept.all() else Members(members.positions[kept], rows[kept])


def choose_regression(
    stack: Stack, column: int, rows: Rows, differential: Differential, stakes: Stakes | None
) -> MeasurementRegression:
    """Choose the terms for one biased reading, from the rows of its sub-study.

    ``stakes`` is None if the sub-study's rows only start a likelihood, as when they were selected
    by their reading. Nothing is tested then.
    """
    layout = rows.layout
    parameters = stack.parameters
    variable = int(layout.variables[column])
    label = layout.labels[column]
    regression = MeasurementRegression(column, (variable,))
    is_too_small = len(rows) < MIN_SUBSTUDY_ROWS or not np.ptp(rows.values[column])
    if is_too_small or not regression.solve(rows, parameters):
        raise ValueError(
            f"{len(rows)} rows hold both the reading {label!r} and its true value or a reference. "
            f"That needs at least {MIN_SUBSTUDY_ROWS}, with values that vary by more than the "
            "references' error."
        )

    def with_untested(terms: list[Term]) -> MeasurementRegression:
        larger = extended(regression, *terms)
        return larger if terms and _is_usable(stack, larger, rows) else regression

    regression = with_untested(_untested_covariates(rows, parameters, variable))
    if differential is Differential.AS_STATED:
        if stakes is None:
            raise Refusal(
                f"A bias of {label!r} that depends on the outcome needs a sub-study of every "
                "class that was not chosen by the reading.",
                "Add such rows.",
            )
        regression = _with_every_class(stack, regression, rows)
    modifiers = _modifiers(rows, parameters, variable)
    if modifiers and (stakes is None or variable in parameters.single_reference):
        _require_one_slope(stack, regression, rows, modifiers)
        modifiers = []
    if stakes is None:
        record_decisions(stack, regression, {})
        return regression

    has_room = len(rows) >= ROWS_PER_BIAS_TERM * 2
    if differential is Differential.BY_DEFAULT and has_room:
        regression = with_untested(list(map(Term, rows.outcome_terms(MIN_SUBSTUDY_ROWS))))
    untested = outcome_terms_of(regression, rows)
    if len(rows) >= ROWS_PER_BIAS_TERM * (len(modifiers) + 2):
        regression = with_untested(modifiers)
    others = _usable_variables(stack, variable, rows)
    if len(rows) > ROWS_PER_BIAS_TERM * (len(others) + regression.n_terms):
        for term in others:
            is_validated = len(layout.columns(term.position, Role.TRUE)) > 0
            if is_validated or variable in parameters.single_reference:
                regression = with_untested([term])

    candidates = [term for term in others if term.position not in regression.variables]
    candidates += [term for term in modifiers if term.position not in regression.modifiers]
    stop = layout.outcome.start if differential is Differential.NEVER else layout.outcome.stop
    omitted = [c for c in range(1, stop) if c not in regression.covariates]
    candidates += [Term(c) for c in omitted if rows.is_complete(c)]
    regression, evidence = _select(stack, regression, rows, candidates, stakes)
    if not _is_usable(stack, regression, rows):
        raise Refusal(
            f"The slope of {label!r} in its true value depends on "
            f"{listing(layout.covariates[c] for c in regression.modifiers)}, so strongly that the "
            "reading says next to nothing in some rows.",
            "Leave out those rows.",
        )
    if untested:
        evidence = {t: e for t, e in evidence.items() if not _is_outcome(t, rows)}
    is_differential = bool(outcome_terms_of(regression, rows))
    if untested and differential is Differential.BY_DEFAULT:
        chi2 = max(_chi2(regression, term, rows, parameters) or 0.0 for term in untested)
        evidence[untested[0]] = Evidence(chi2, np.nan)
        was_found = len(outcome_terms_of(regression, rows)) > len(untested)
        is_differential = was_found or chi2 >= outcome_threshold(rows)
        stack.has_precaution |= not is_differential
    if is_differential:
        regression = _with_every_class(stack, regression, rows)
    record_decisions(stack, regression, evidence)
    return regression


def _with_every_class(
    stack: Stack, regression: MeasurementRegression, rows: Rows
) -> MeasurementRegression:
    """Give each class a bias of its own, in place of any that some classes share."""
    layout = rows.layout
    error = f"The bias of {layout.labels[regression.column]!r}"
    in_study = stack.rows.outcome_columns[:, stack.rows.main_study]
    chosen = layout.spec.outcome_coding.every_term(rows.outcome_columns, in_study, error)
    others = [c for c in regression.covariates if c not in layout.outcome]
    larger = replace(regression, covariates=(*others, *(layout.outcome[j] for j in chosen)))
    if not _is_usable(stack, larger, rows):
        raise Refusal(
            f"{error} depends on the outcome, which in the sub-study cannot be told from the "
            "other columns.",
            "Validate more rows.",
        )
    return larger


def _is_outcome(term: Term, rows: Rows) -> bool:
    return term.kind is Kind.COVARIATE and term.position in rows.layout.outcome


def _require_one_slope(
    stack: Stack, regression: MeasurementRegression, rows: Rows, modifiers: list[Term]
) -> None:
    """Refuse a sub-study that can give only one slope, if its rows show that they need several.

    The test regresses the reference on the reading, which selection by the reading leaves valid.
    """
    layout = rows.layout
    variable = regression.variables[0]
    label = layout.labels[regression.column]
    covariates = [term.position for term in modifiers]
    exact = rows.design(stack.parameters, list({*regression.covariates, *covariates}))
    reading = rows.values[regression.column]
    reading = (reading - reading.mean()) / reading.std()
    design = np.vstack([exact, reading])
    residuals = residualize(
        rows.reference_mean(stack.parameters, variable)[0], design, rows.weights
    )
    for c, values in zip(
        covariates, rows.clipped_design(stack.parameters, covariates), strict=True
    ):
        z = abs(score_test(residuals, np.ones(len(rows)), design, values * reading, rows.weights))
        if z**2 > ONE_SLOPE_CHI2 + 2 * np.log(len(covariates)):
            raise Refusal(
                f"The slope of the true value on {label!r} depends on {layout.covariates[c]!r} "
                f"(z = {z:.1f}), which would be mistaken for their interaction. A sub-study gives "
                "only one slope if it was chosen by the reading, has a single reference, or has "
                "transport='calibration'.",
                "Fit each group separately.",
            )
    names = listing(layout.covariates[c] for c in covariates)
    note = f"the slope of {label} is taken not to depend on {names}, as a test allows."
    stack.notes.append((variable, note))


def _is_usable(stack: Stack, regression: MeasurementRegression, rows: Rows) -> bool:
    """Whether the regression is identified, with a slope well away from zero in every row of X."""
    solution = regression.solve(rows, stack.parameters)
    if solution is None or not regression.modifiers:
        return solution is not None
    design = stack.rows.clipped_design(stack.parameters, list(regression.modifiers))
    changes = solution.estimates[-len(design) :] @ design[:, stack.rows.main_study]
    return bool(np.min(1 + changes / solution.estimates[0]) > MIN_SLOPE_SHARE)


def _independent(rows: Rows, parameters: ErrorParameters, covariates: list[int]) -> list[int]:
    is_independent = independent_terms(rows.design(parameters, [0, *covariates]))[1:]
    return np.compress(is_independent, covariates).tolist()


def _untested_covariates(rows: Rows, parameters: ErrorParameters, variable: int) -> list[Term]:
    """Return the exact covariates that enter without a test: all, all but the products, or none.

    With a single reference the regression is the first stage of an instrumental-variable fit,
    reversed. It must then hold every covariate that the rows allow.
    """
    covariates = [c for c in range(1, rows.layout.outcome.start) if rows.is_complete(c)]
    has_room = len(covariates) < FIRST_STAGE_SHARE * len(rows) - MIN_SUBSTUDY_ROWS
    if not (variable in parameters.single_reference and has_room):
        # A rare level would be fitted to its few rows' errors.
        covariates = [c for c in covariates if rows.varies(c, MIN_SUBSTUDY_ROWS)]
        limit = min(UNTESTED_BIAS_TERMS, len(rows) / ROWS_PER_BIAS_TERM - 2)
        if len(covariates) > limit:
            covariates = [c for c in covariates if c not in rows.layout.products]
        if len(covariates) > limit:
            return []
    return list(map(Term, _independent(rows, parameters, covariates)))


def _modifiers(rows: Rows, parameters: ErrorParameters, variable: int) -> list[Term]:
    """Return the covariates by which the reading's slope may differ."""
    covariates = rows.layout.effect_modifiers(variable)
    covariates = [c for c in covariates if rows.varies(c, ROWS_PER_BIAS_TERM)]
    return [Term(c, Kind.MODIFIER) for c in _independent(rows, parameters, covariates)]


def _usable_variables(stack: Stack, variable: int, rows: Rows) -> list[Term]:
    """Return the other noisy variables with a reading in all of X and a reference in these rows."""
    return [
        Term(j, Kind.VARIABLE)
        for j, predictor in enumerate(rows.layout.noisy)
        if j != variable
        and not predictor.error.berkson
        and stack.rows.count(rows.layout.columns(j))[stack.rows.main_study].all()
        and np.isfinite(rows.reference_mean(stack.parameters, j)[0]).all()
    ]


def _chi2(
    regression: MeasurementRegression, term: Term, rows: Rows, parameters: ErrorParameters
) -> float | None:
    """Return the squared Wald z-score of a covariate, or of the last variable or modifier."""
    solution = regression.solve(rows, parameters)
    if solution is None:
        return None
    position = -1
    if term.kind is Kind.VARIABLE:
        position = len(regression.variables) - 1
    elif term.kind is Kind.COVARIATE:
        position = regression.position(term.position)
    # The floor keeps rounding from looking significant in an exact fit.
    variance = solution.variances[position] + 1e-18 * solution.estimates[0] ** 2
    return float(solution.estimates[position] ** 2 / variance)


def _select(
    stack: Stack,
    start: MeasurementRegression,
    rows: Rows,
    terms: list[Term],
    stakes: Stakes,
) -> tuple[MeasurementRegression, dict[Term, Evidence]]:
    """Add those of the terms that pass their tests. Also return each term's last test."""
    parameters = stack.parameters
    solution = start.solve(rows, parameters)
    assert solution
    stake = stakes.of_bias(start.column, solution.residual_sd, rows).by_column
    last_tests = {}

    def threshold(term: Term, n_terms: int, n_tried: int) -> float:
        if _is_outcome(term, rows):
            return outcome_threshold(rows)
        strict = SELECTION_CHI2 + 2 * np.log(max(1, n_tried))
        has_room = n_terms < min(UNTESTED_BIAS_TERMS, len(rows) / ROWS_PER_BIAS_TERM)
        if not (has_room and term.kind is Kind.COVARIATE):
            return float(strict)
        return threshold_for(stake, strict)

    def test(entered: list[Term]) -> dict[Term, Evidence]:
        current = extended(start, *entered)
        if current.n_terms >= len(rows) / MIN_SUBSTUDY_ROWS:
            return {}
        candidates = [term for term in terms if extended(current, term).n_terms > current.n_terms]
        candidates = [term for term in candidates if term not in entered]
        n_tried = sum(not _is_outcome(term, rows) for term in candidates)
        evidence = {}
        for term in candidates:
            if (chi2 := _chi2(extended(current, term), term, rows, parameters)) is not None:
                evidence[term] = Evidence(chi2, threshold(term, current.n_terms, n_tried))
        last_tests.update(evidence)
        return evidence

    return extended(start, *forward_select(test, len(terms)).entered), last_tests
