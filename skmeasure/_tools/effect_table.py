"""A table for a paper, with each predictor's effects both corrected and naive."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np

from .._docstrings import documented
from .._estimators.summary import awkward
from .._inference.rubin import combined
from .._numerics.intervals import Wald
from .._text import listing
from ..error_statements import Column
from ..report import Report, p_value_text
from .effect_table_rows import Comparison, TablePredictor, interacting_pairs, table_predictors
from .effects import to_ratios
from .pooling import distinct_notes, results_of
from .results import Results, assign

#: A row of the table compares one predictor with its reference, or two for an interaction.
Row = tuple[tuple[TablePredictor, Comparison], ...]
#: The names of the columns of each estimate and its two limits.
CORRECTED_COLUMNS = ("estimate", "lower", "upper")
NAIVE_COLUMNS = ("naive", "naive_lower", "naive_upper")


@documented
def effect_table(
    model: Any,
    per: Mapping[Column, Any] | None = None,
    *,
    at: Mapping[Column, Any] | None = None,
    level: float = 0.95,
) -> Report:
    """Tabulate each predictor's odds ratios, rate ratios or differences, beside the naive ones.

    A slope has one row, and a category one for each level but its reference. A spline or a square
    has rows for an SD either side of the mean, since its own coefficients are not odds ratios. An
    interaction has ratios of odds ratios. Under the probit link, all are differences on its scale.

    Parameters
    ----------
    per : dict, optional
        From a column to its step: a number, or "sd" for the SD of the true values. The default is
        1. A list of values, such as ``[120, 100, 140]``, compares each with the first.
    at : dict, optional
        Where a column's partners in interactions are held. By default, categories and 0/1 columns
        are at their reference, and quantities at their mean.

    Returns
    -------
    Report
        With the columns term, comparison, reference, estimate, lower, upper, p_value, naive,
        naive_lower and naive_upper. It prints, and ``to_frame(formatted=True)`` converts, as a
        manuscript's table, with a line for each reference level.

    Examples
    --------
    >>> import skmeasure as sm
    >>> data = sm.datasets.make_stoklosa(2000, random_state=0)
    >>> model = sm.LandweberFridmanClassifier(error_variance=0.3).fit(data.data, data.target)
    >>> sm.effect_table(model, per={0: 2}).to_frame(formatted=True).iloc[0, 1]
    '7.03 (5.30 to 9.34)'
    """
    if not isinstance(per, Mapping | None):
        raise ValueError(f"per is a dict from column to step, such as {{'sbp': 10}}; got {per!r}.")
    at = at or {}
    fits = results_of(model)
    if len(fits) == 1:
        fits[0].refuse_plain_pipeline()
    predictors = table_predictors(fits, per or {})
    if not predictors:
        raise ValueError("The model has only an intercept, and so no effects. Use its summary().")
    pairs = interacting_pairs(fits[0], predictors)
    rows: list[Row] = [
        tuple(zip(group, comparisons, strict=True))
        for group in [*((predictor,) for predictor in predictors), *pairs]
        for comparisons in product(*(predictor.comparisons for predictor in group))
    ]
    corrected = combined([_contrasts(fit, predictors, rows, at) for fit in fits])
    naive = combined([_contrasts(fit.as_naive(), predictors, rows, at) for fit in fits])
    family = fits[0].family

    def with_limits(names: Sequence[str], wald: Wald) -> dict[str, Any]:
        numbers = np.array([wald.estimates, *wald.interval(level).T])
        return dict(zip(names, to_ratios(numbers) if family.is_ratio else numbers, strict=True))

    columns: dict[str, Any] = {
        "term": [":".join(comparison.term for _, comparison in row) for row in rows],
        "comparison": [" × ".join(comparison.words for _, comparison in row) for row in rows],
        "reference": [" × ".join(p.heading for p, _ in row if p.heading) for row in rows],
        **with_limits(CORRECTED_COLUMNS, corrected),
        "p_value": corrected.p_values(),
        **with_limits(NAIVE_COLUMNS, naive),
    }
    footer = _describe(fits)
    if family.is_ratio and (names := awkward(columns["term"], corrected)):
        footer.append(
            f"The step of {listing(names)} is too large or too small to read. Choose one with per=."
        )
    if pairs:
        footer += [
            f"A product's row is the {'ratio' if family.is_ratio else 'difference'} of one "
            f"column's {family.effect} across the other's comparison.",
            f"Otherwise, each is held at: {_held_values(fits[0], pairs, at)}.",
        ]
    interval = f"({100 * level:g}% CI)"
    titles = "variable", "comparison", f"{family.effect} {interval}", "p", f"naive {interval}"
    lines = _printed_lines(rows, columns, null_effect=1 if family.is_ratio else 0)
    formatted = {title: [line[j] for line in lines] for j, title in enumerate(titles)}
    return Report(distinct_notes(fits), columns, footer, formatted=formatted)


def _contrasts(
    fit: Results, predictors: list[TablePredictor], rows: list[Row], at: Mapping[Column, Any]
) -> Wald:
    """Estimate each row's difference in η; for an interaction, the difference of differences."""
    base_point = fit.estimator.variable_means_.copy()
    for predictor in predictors:
        assign(base_point, predictor.settings(fit, predictor.reference))
    for column, value in at.items():
        assign(base_point, fit.settings(column, value))
    combinations = []
    for row in rows:
        # Each predictor is at its compared value (+1) or at its reference (−1).
        corners = np.array(list(product([1, -1], repeat=len(row))))
        points = np.tile(base_point, (len(corners), 1))
        for point, signs in zip(points, corners, strict=True):
            for (predictor, comparison), sign in zip(row, signs, strict=True):
                value = comparison.value if sign > 0 else predictor.reference
                assign(point, predictor.settings(fit, value))
        combinations.append(corners.prod(axis=1) @ fit.design(points))
    return fit.contrast_or_nan(np.array(combinations))


def _describe(fits: Sequence[Results]) -> list[str]:
    """Return the lines of the summary that bear on the effects."""
    description = fits[0].description
    lines = [f"{description.title}.", description.outcome, description.standard_errors]
    if len(fits) > 1:
        lines.append(f"Pooled over {len(fits)} imputed tables.")
    return lines + [line for line in (description.degrees_of_freedom, description.penalty) if line]


def _held_values(
    fit: Results, pairs: list[tuple[TablePredictor, TablePredictor]], at: Mapping[Column, Any]
) -> str:
    """Say where each interacting predictor is held while its partner is compared."""
    stated = {fit.predictor(column).name: value for column, value in at.items()}
    values = {
        predictor.name: stated.get(predictor.name, predictor.heading or predictor.reference)
        for pair in pairs
        for predictor in pair
    }
    return ", ".join(
        f"{name} {value:.4g}" if isinstance(value, float) else f"{name} {value}"
        for name, value in values.items()
    )


def _printed_lines(
    rows: list[Row], columns: dict[str, Any], null_effect: int
) -> list[tuple[str, ...]]:
    """Return the cells of each row, with a line for the reference above a predictor's levels."""
    lines: list[tuple[str, ...]] = []
    at_reference = f"{null_effect} (reference)"
    for j, row in enumerate(rows):
        first, comparison = row[0]
        if len(row) == 1 and first.heading and comparison is first.comparisons[0]:
            lines.append((first.name, first.heading, at_reference, "", at_reference))
        name = " × ".join(predictor.name for predictor, _ in row)
        corrected = _with_interval(*(columns[column][j] for column in CORRECTED_COLUMNS))
        naive = _with_interval(*(columns[column][j] for column in NAIVE_COLUMNS))
        p_value = p_value_text(columns["p_value"][j])
        lines.append((name, columns["comparison"][j], corrected, p_value, naive))
    return lines


def _with_interval(estimate: float, lower: float, upper: float) -> str:
    """Format an estimate and its limits to two decimals, or to as many as they need."""
    if not np.isfinite([estimate, lower, upper]).all():
        return "not estimable"
    if upper < 100:
        smallest = min(upper - lower, abs(estimate)) if lower > 0 else upper - lower
        decimals = max(2, int(np.ceil(np.log10(3 / (smallest + 1e-300)))))
    else:
        decimals = 1 if lower < 100 else 0
    form = ".3g" if decimals > 6 or upper > 1e6 else f".{decimals}f"
    return f"{estimate:{form}} ({lower:{form}} to {upper:{form}})"
