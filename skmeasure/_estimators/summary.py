"""The table that ``summary()`` returns."""

from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from .._inference.fit import Fit
from .._model.gaussian import Gaussian
from .._numerics.batched import Array
from .._numerics.intervals import Wald
from .._text import listing
from ..report import Report
from .error_description import reference_names
from .error_tables import MAX_LINES

#: A log ratio beyond this, a ratio of 10,000, is not printed as a ratio.
_HUGE_LOG_RATIO = 4 * np.log(10)
#: A ratio whose whole interval is this close to 1 prints as 1.
_TINY_LOG_RATIO = 0.002


def awkward(names: list[str], wald: Wald) -> list[str]:
    """Name the terms whose ratio for one unit is too large, or too close to 1, to read."""
    size = np.abs(wald.estimates)
    errors = np.sqrt(wald.variances)
    extreme = (size > _HUGE_LOG_RATIO) | (size + 2 * errors < _TINY_LOG_RATIO)
    return list(compress(names, extreme & np.isfinite(errors)))


def unbounded_effects(names: list[str], wald: Wald, level: float) -> list[str]:
    """Say which effects have an infinite limit, other than by separating the classes."""
    lower, upper = wald.unbounded_sides(level)
    kinds = {
        "only on one side, from below": upper & ~lower,
        "only on one side, from above": lower & ~upper,
        "on neither side": lower & upper,
    }
    lines = [
        f"The data bound the effect of {listing(list(compress(names, is_of_kind)))} {kind}."
        for kind, is_of_kind in kinds.items()
        if is_of_kind.any()
    ]
    if lines:
        lines.append(
            "With this much error, they cannot say how large such an effect may be. Report the "
            "interval, and not the estimate alone."
        )
    return lines


def summarise(
    fit: Fit[Any], wald: Wald, naive: Array, header: list[str], footer: list[str], level: float
) -> Report:
    """Tabulate ``wald``, which may be pooled over several fits with the terms of ``fit``."""
    family = fit.builder.family
    layout = fit.units.layout
    names = [fit.builder.terms.names[term] for term in layout.term_of]
    errors = np.sqrt(wald.variances)
    lower, upper = wald.interval(level).T
    has_ratio = (layout.term_of > 0) & np.isfinite(errors) & family.is_ratio
    huge = has_ratio & (np.abs(wald.estimates) > _HUGE_LOG_RATIO)
    renamed = reference_names(fit.builder)
    columns: dict[str, Any] = {
        "term": [":".join(renamed.get(v, v) for v in name.split(":")) for name in names],
        "estimate": wald.estimates,
        "se": errors,
        "lower": lower,
        "upper": upper,
        "p_value": wald.p_values(),
    }
    if not isinstance(family, Gaussian):
        # The probit has no ratio, but keeps the column so that all classifiers' tables are alike.
        ratio = family.effect.replace(" ", "_") if family.is_ratio else "odds_ratio"
        columns[ratio] = np.exp(np.where(has_ratio & ~huge, wald.estimates, np.nan))
    columns["naive"] = naive
    is_unbounded = np.isinf(lower) | np.isinf(upper)
    columns["note"] = np.select(
        [np.isnan(errors), np.isinf(errors), is_unbounded, huge],
        ["redundant", "separated", "unbounded", "see per="],
        "",
    )
    slopes = layout.slopes
    labels = columns["term"] if layout.is_single else fit.units.names
    header = [*header, *unbounded_effects([labels[j] for j in slopes], wald[slopes], level)]
    if layout.has_reference:
        columns = {"class": layout.owners(), **columns}
    elif not layout.is_single:
        columns["term"] = labels
    reported = fit.units.reported
    columns = {
        name: [values[j] for j in reported] if isinstance(values, list) else values[reported]
        for name, values in columns.items()
    }
    n_labels = 2 if layout.has_reference else 1
    if fit.has_lasso:
        shown = [*list(columns)[:n_labels], "estimate", "naive"]
        return _without_zeros(
            Report(header, {name: columns[name] for name in shown}, footer, n_labels)
        )
    footer = [*footer, f"Intervals are {100 * level:g}%."]
    if family.is_ratio:
        footer += _advice_on_ratios(fit, wald)
    if family.is_risk:
        # Programs may still read the ratio by its earlier name, which is not printed.
        return Report(header, {**columns, "rate_ratio": columns[ratio]}, footer, formatted=columns)
    return Report(header, columns, footer, n_labels)


def _without_zeros(table: Report) -> Report:
    """Print only the terms that the lasso kept, if the table is long."""
    kept = np.flatnonzero(table["estimate"])
    n_terms = len(table["estimate"])
    if n_terms <= MAX_LINES or len(kept) == n_terms:
        return table
    line = (
        f"Coefficients of zero are not printed: {n_terms - len(kept):,} of {n_terms:,}. "
        "summary().to_frame() has them all, with their naive estimates."
    )
    printed = {name: [values[j] for j in kept] for name, values in table.columns.items()}
    return replace(table, header=[*table.header, line], formatted=printed)


def _advice_on_ratios(fit: Fit[Any], wald: Wald) -> list[str]:
    terms = fit.builder.terms
    lines = []
    slopes = fit.units.layout.slopes
    of_slopes = [terms.names[term] for term in fit.units.layout.term_of[slopes]]
    if names := list(dict.fromkeys(awkward(of_slopes, wald[slopes]))):
        lines.append(
            f"One unit of {listing(names)} is too large or too small a step to read. Choose "
            "another with skmeasure.effect_table(model, per={column: step})."
        )
    if not terms.is_linear:
        tools = "skmeasure.effect_table"
        if fit.builder.family.effect == "odds ratio":
            tools += " or skmeasure.odds_ratio"
        lines.append(f"For a column with a square, a curve or an interaction, report {tools}.")
    return lines
