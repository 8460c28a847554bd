"""The table of a sensitivity analysis, which holds every coefficient and prints a few effects."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._estimators.summary import awkward
from .._numerics.batched import Array
from .._numerics.intervals import Wald
from .._text import listing
from ..error_statements import Column
from ..report import Report, cell_text, decimals_of, interval_text
from .comparison import fit_status
from .effect_table_contrasts import contrasts
from .effect_table_rows import (
    Row,
    TablePredictor,
    interacting_pairs,
    read_labels,
    row_term,
    table_predictors,
    table_rows,
)
from .effects import to_ratios
from .results import Results

#: Unless the user chose the terms, no further effect is printed past this many lines.
_MAX_LINES = 40


@dataclass(frozen=True, repr=False, kw_only=True)
class SensitivityReport(Report):
    """Its columns hold the coefficients of each fit, and it prints some of their ``effects``."""

    #: Every effect in each fit, but those that a lasso left out of all. The printed ones are first.
    effects: Report
    #: What kind they are, such as "odds ratio".
    effect_name: str
    #: The coefficient behind the first of them.
    first_term: str


def with_effects(
    table: Report,
    fits: Mapping[Any, Any],
    stated: Any,
    terms: Any,
    per: Mapping[Column, Any],
    stated_labels: Mapping[Column, str] | None,
    varied: Column | None,
    level: float,
) -> Report:
    """Give a table of the fits' coefficients the effects to print.

    The fit ``stated`` sets the steps and the values to compare, so that they are the same in all.
    ``varied`` is the column whose misclassification a grid varies, and "y" is the outcome.
    """
    first = Results(stated).in_known_units()
    slopes = first.coefficients[first.layout.slopes]
    if not (first.has_lasso or (~np.isnan(slopes.variances)).any()):
        # A model of a share or a rate has only its intercept to print.
        return replace(table, footer=[f"Intervals are {100 * level:g}%.", *table.footer])
    predictors = table_predictors([first], per, {})
    rows = table_rows(predictors, interacting_pairs(first, predictors))
    solved = {
        key: Results(fit).in_known_units()
        for key, fit in fits.items()
        if not isinstance(fit, ValueError)
    }
    kept = _not_zero(list(solved.values()), rows)
    chosen = _concerned(first, kept, varied) if terms is None else _named(first, rows, terms)
    rows = list({id(row): row for row in chosen + kept}.values())
    # The columns before "term" identify the fit.
    labels = list(table.columns)[: table.n_labels - 1]
    shown_as = read_labels(first, stated_labels, predictors)
    effects, walds = _effects(labels, fits, solved, predictors, shown_as, rows, level)
    n_classes = len(first.compared_classes) or 1
    n_shown = len(chosen)
    if terms is None:
        n_shown = min(n_shown, max(1, _MAX_LINES // (len(fits) * n_classes)))
    title = first.family.effect + ("" if first.has_lasso else f" ({100 * level:g}% CI)")
    printed = _printed(effects, labels, n_shown * n_classes, len(fits), title)
    footer = [*table.footer, *_remarks(first, rows, n_shown, walds[0])]
    if first.model is not stated:
        footer.insert(0, "The steps are in the units that the pipeline gives its last step.")
    holding = [t for j in _variables(rows[0]) for t in first.terms.holding(j)]
    coefficient = np.flatnonzero(first.layout.term_of[first.reported] == min(holding))[0]
    return SensitivityReport(
        **vars(replace(table, footer=footer, formatted=printed)),
        effects=effects,
        effect_name=first.family.effect,
        first_term=first.reported_names[coefficient],
    )


def _variables(row: Row) -> set[int]:
    return {j for predictor, _ in row for j in predictor.variables}


def _named(fit: Results, rows: list[Row], terms: Any) -> list[Row]:
    """Return the rows that the user's columns, effects or terms stand for, in that order."""
    columns = {predictor.name for predictor in fit.predictors}
    chosen: dict[int, Row] = {}
    for name in fit.as_list(terms):
        is_name = isinstance(name, str) and name not in columns
        found = [row for row in rows if is_name and row_term(row) == name]
        is_term = is_name and name in fit.terms.names
        positions = [fit.terms.position(name)] if is_term else fit.written_terms(name)
        if not found and positions:
            features = (feature for j in positions for feature in fit.terms.products[j])
            variables = {fit.terms.parents[feature] for feature in features}
            found = [row for row in rows if variables and variables <= _variables(row)]
        elif not found:
            variables = fit.variables_of(name)
            found = [row for row in rows if variables & _variables(row)]
        chosen |= {id(row): row for row in found}
    if not chosen:
        raise ValueError(
            f"terms must name some of {listing(map(row_term, rows), 40)}; got {terms!r}."
        )
    return list(chosen.values())


def _not_zero(fits: list[Results], rows: list[Row]) -> list[Row]:
    """Drop the rows that a lasso left out of every fit, unless it left out all."""
    first = fits[0]
    if not first.has_lasso:
        return rows
    is_kept = np.any([fit.coefficients.estimates != 0 for fit in fits], axis=0)
    features = {f for term in first.layout.term_of[is_kept] for f in first.terms.products[term]}
    variables = {first.terms.parents[feature] for feature in features}
    return [row for row in rows if variables & _variables(row)] or rows


def _concerned(fit: Results, rows: list[Row], varied: Column | None) -> list[Row]:
    """Return the rows of the columns with error, and then the rest if the outcome has error too."""
    spec = fit.spec
    is_of_outcome = varied == "y" and spec.outcome is not None
    if varied is None or is_of_outcome:
        variables = {
            variable
            for j, predictor in enumerate(spec.predictors)
            if predictor.noisy or j in spec.misclassified
            for variable in spec.variables_of(j)
        }
    else:
        variables = fit.variables_of(varied)
    with_error = [row for row in rows if variables & _variables(row)]
    if is_of_outcome or (varied is None and spec.outcome):
        return with_error + [row for row in rows if not variables & _variables(row)]
    return with_error or rows


def _effects(
    labels: list[str],
    fits: Mapping[Any, Any],
    solved: Mapping[Any, Results],
    predictors: list[TablePredictor],
    shown_as: dict[str, str],
    rows: list[Row],
    level: float,
) -> tuple[Report, list[Wald]]:
    """Tabulate each row's effect in each fit, and return those of the solved fits as they came."""
    first = next(iter(solved.values()))
    classes = first.compared_classes or [None]
    # Shape (rows, classes, fits, 3): each estimate and its limits.
    numbers = np.full((len(rows), len(classes), len(fits), 3), np.nan)
    walds = []
    for k, key in enumerate(fits):
        for c, label in enumerate(classes if key in solved else []):
            wald = contrasts(solved[key].of_class(label), predictors, rows, {})
            numbers[:, c, k] = np.column_stack([wald.estimates, wald.interval(level)])
            walds.append(wald)
    numbers = to_ratios(numbers) if first.family.is_ratio else numbers
    statuses = [fit_status(fit) for fit in fits.values()]
    columns: dict[str, Any] = defaultdict(list)
    for row in rows:
        words = [f"{c.words} against {p.heading}" if p.heading else c.words for p, c in row]
        name = " × ".join(shown_as[predictor.name] for predictor, _ in row)
        for label in classes:
            prefix = "" if label is None else f"y = {label}: "
            for j, heading in enumerate(labels):
                columns[heading] += [key[j] if len(labels) > 1 else key for key in fits]
            columns["term"] += [prefix + row_term(row)] * len(fits)
            columns["variable"] += [prefix + name] * len(fits)
            columns["comparison"] += [" × ".join(words)] * len(fits)
    columns |= zip(("estimate", "lower", "upper"), numbers.reshape(-1, 3).T, strict=True)
    columns["status"] = statuses * (len(rows) * len(classes))
    header = [f"The {first.family.effect} of each comparison, with its {100 * level:g}% interval."]
    return Report(header, dict(columns), n_labels=len(labels) + 3), walds


def _printed(
    effects: Report, labels: list[str], n_effects: int, n_fits: int, title: str
) -> dict[str, list[str]]:
    """Return the text of the first few ``effects``, each of which has a line for each fit."""
    shown = {name: values[: n_effects * n_fits] for name, values in effects.columns.items()}
    numbers = np.column_stack([shown["estimate"], shown["lower"], shown["upper"]])
    cells = []
    for of_effect in numbers.reshape(n_effects, n_fits, 3):
        decimals = _shared_decimals(of_effect[np.isfinite(of_effect).all(axis=1)])
        cells += [
            cell_text(estimate)
            if np.isnan([lower, upper]).all()
            else interval_text(estimate, lower, upper, is_estimable=True, decimals=decimals)
            for estimate, lower, upper in of_effect
        ]
    if_solved = np.where(np.isnan(numbers[:, 0]), "not estimable", "")
    statuses = np.where(np.equal(shown["status"], "ok"), if_solved, shown["status"]).tolist()
    return {
        "effect": list(map("{}: {}".format, shown["variable"], shown["comparison"])),
        **{label: [f"{value:g}" for value in shown[label]] for label in labels},
        title: cells,
        "status": statuses,
    }


def _shared_decimals(lines: Array) -> int | None:
    """Choose the decimals for one effect's estimates and limits, which have shape (fits, 3)."""
    if not len(lines):
        return None
    decimals = max(decimals_of(*line) for line in lines)
    # Estimates far smaller than their intervals would all round to zero, and hide their trend.
    is_hidden = np.abs(lines[:, 0]).max() < 10.0**-decimals
    return decimals + 1 if is_hidden else decimals


def _remarks(fit: Results, rows: list[Row], n_shown: int, wald: Wald) -> list[str]:
    lines = []
    shown = rows[:n_shown]
    if fit.compared_classes:
        lines.append(
            f"Each class is compared with {fit.outcome_name.equal_to(fit.layout.labels[0])}."
        )
    if any(len(row) > 1 and _variables(row) & _variables(own) for row in rows for own in shown):
        lines.append("A column's partners in interactions are held as in effect_table.")
    if fit.family.is_ratio and (
        names := awkward(list(map(row_term, shown)), wald[np.arange(n_shown)])
    ):
        lines.append(
            f"The step of {listing(names)} is too large or too small to read. Choose one with per=."
        )
    if hidden := [row_term(row) for row in rows[n_shown:]]:
        lines.append(f"Not printed: {listing(hidden, 4)}. Choose with terms=.")
    return [*lines, "The attribute effects has every effect, and to_frame() every coefficient."]
