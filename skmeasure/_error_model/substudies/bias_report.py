"""Report what a reading's bias was allowed to depend on, and what was taken as zero."""

from itertools import compress

import numpy as np

from ..._decision import Decision
from ..._input.error_specs import Role
from ..._numerics.forward_selection import Evidence
from ..._text import listing
from ..._thresholds import (
    MIN_SUBSTUDY_ROWS,
)
from ..stack import Stack
from .bias_terms import Kind, Term, extended, outcome_terms_of, outcome_threshold
from .measurement_regression import MeasurementRegression
from .rows import Rows


def record_decisions(
    stack: Stack, regression: MeasurementRegression, tests: dict[Term, Evidence]
) -> None:
    """Record whether the bias depends on other columns and on y, with each term's last test."""
    layout = stack.rows.layout
    variable = regression.variables[0]
    subject = layout.noisy[variable].name
    label = layout.labels[regression.column]

    def record(question: str, names: list[str], *kinds: Kind) -> None:
        answer = f"Yes, on {listing(names)}" if names else "No"
        made = [evidence for term, evidence in tests.items() if term.kind in kinds]
        if made:
            strongest = max(made, key=lambda evidence: evidence.margin)
            decision = Decision(subject, question, answer, "largest squared z-score", *strongest)
        elif names:
            decision = Decision(subject, question, f"{answer}, without a test")
        else:
            decision = Decision(subject, question, "No, as the sub-study cannot show that")
        stack.decisions.append(decision)

    of_columns = [tests.pop(Term(c)) for c in layout.outcome if Term(c) in tests]
    of_outcome = max(of_columns, default=None)
    if layout.exact or len(layout.noisy) > 1:
        names = [layout.noisy[j].name for j in regression.variables[1:]]
        names += [
            layout.covariates[c] for c in regression.covariates[1:] if c not in layout.outcome
        ]
        question = f"May the bias of {label} depend on other columns?"
        record(question, names, Kind.COVARIATE, Kind.VARIABLE)
    if layout.effect_modifiers(variable):
        question = f"May the slope of {label} depend on the columns that interact with {subject}?"
        record(question, [layout.covariates[c] for c in regression.modifiers], Kind.MODIFIER)
    if of_outcome:
        statement = "Validation" if len(layout.columns(variable, Role.TRUE)) else "Reference"
        answer, override = "No", f"pass differential=True to {statement}"
        if np.isnan(of_outcome.threshold):
            answer, override = "Yes, by default", f"pass differential=False to {statement}"
        elif outcome_terms_of(regression, stack.rows):
            answer = "Yes"
        if of_outcome.statistic > outcome_threshold(stack.rows):
            override = ""
        question = f"May the bias of {label} depend on the outcome?"
        stack.decisions.append(
            Decision(subject, question, answer, "squared z-score", *of_outcome, override)
        )


def note_omissions(stack: Stack, regression: MeasurementRegression, rows: Rows) -> None:
    """Tell the summary which biases are taken as zero, and how large a differential one looks."""
    layout = rows.layout
    variable = regression.variables[0]
    label = layout.labels[regression.column]
    columns = [c for c in range(1, layout.outcome.start) if c not in layout.products]
    unseen = [layout.covariates[c] for c in columns if not rows.varies(c, 1)]
    # The reference level of a category has no dummy to be missed.
    for term in stack.parameters.variance_terms:
        is_known = all(map(rows.is_complete, term.covariates))
        if (
            term.level == 0
            and is_known
            and not rows.variance_design(stack.parameters, [term]).any()
        ):
            unseen.append(term.name)
    if unseen:
        note = (
            f"a bias of {label} by {listing(unseen)} is taken as zero, and its slope as the same, "
            "as the sub-study has no values that could show otherwise."
        )
        stack.notes.append((variable, note))
    if variable in stack.parameters.single_reference:
        note = (
            f"a bias of {label} by the outcome is taken as zero, as one reference cannot show it."
        )
        stack.notes.append((variable, note))
        return
    if not rows.internal.all():
        return
    coding = layout.spec.outcome_coding
    n_terms = len(outcome_terms_of(regression, rows))
    if 0 < n_terms < len(coding.classes) - 1:
        is_scarce = coding.class_sizes(rows.outcome_columns) < MIN_SUBSTUDY_ROWS
        note = (
            f"the bias of {label} where y = {listing(compress(coding.classes, is_scarce))} is "
            "taken as another class's, as the sub-study has few such rows and shows no difference."
        )
        stack.notes.append((variable, note))
    if n_terms:
        return
    estimates = []
    for c in layout.outcome:
        larger = extended(regression, Term(c))
        if solution := larger.solve(rows, stack.parameters):
            position = larger.position(c)
            unit = layout.per_unit(stack.parameters, c)
            se = unit * solution.variances[position] ** 0.5
            estimates.append((layout.covariates[c], unit * solution.estimates[position], se))
    if estimates:
        name, estimate, se = max(estimates, key=lambda each: abs(each[1]) / (each[2] + 1e-300))
        note = (
            f"a bias of {label} by {name}, estimated as {estimate:.3g} (SE {se:.2g}), is "
            "left out. If one is plausible, pass differential=True."
        )
        stack.notes.append((variable, note))
