"""A paper's table: each predictor's odds ratios, corrected and naive."""

from collections.abc import Mapping
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from .._docstrings import documented
from .._estimators.summary import awkward
from .._numerics.batched import Array
from .._numerics.intervals import Wald
from .._pipeline.pipeline import MeasurementPipeline
from .._text import listing
from ..error_statements import Column
from ..report import Report, p_value_text
from .effect_table_rows import Comparisons, crossed_pairs, table_predictors
from .effects import ratio_of
from .pooling import as_naive, members, pooled
from .refitting import final_step
from .results import predictor_of, settings_at

#: Each predictor in it, with the value that it is moved to.
Row = tuple[tuple[Comparisons, tuple[str, str, Any]], ...]


def _estimates(
    found: list[Comparisons], rows: list[Row], at: Mapping[Column, Any], model: Any
) -> Wald:
    """Each row is a difference in η; for two predictors, a difference of those."""
    last = final_step(model)
    base = last.variable_means_.copy()
    held = [each.settings(model, each.reference) for each in found]
    for settings in [*held, *(settings_at(model, *pair) for pair in at.items())]:
        base[list(settings)] = list(settings.values())
    combinations = []
    for row in rows:
        points, signs = np.tile(base, (2 ** len(row), 1)), np.ones(2 ** len(row))
        for corner, moved in enumerate(product([True, False], repeat=len(row))):
            for (each, (_, _, value)), is_moved in zip(row, moved, strict=True):
                settings = each.settings(model, value if is_moved else each.reference)
                points[corner, list(settings)] = list(settings.values())
                signs[corner] *= 1 if is_moved else -1
        combinations.append(last._fit.design(points.T) @ signs)
    wald, known = (
        last._fit.contrast(np.array(combinations)),
        last._fit.units.estimable(np.array(combinations)),
    )
    wald.estimates[~known] = wald.covariance[~known] = wald.covariance[:, ~known] = np.nan
    return wald


def _with_interval(estimate: float, lower: float, upper: float) -> str:
    """Two decimals, or as many as the interval needs."""
    if not np.isfinite([estimate, lower, upper]).all():
        return "not estimable"
    size = min(upper - lower, abs(estimate) if lower > 0 else np.inf) + 1e-300
    digits = max(2, int(np.ceil(np.log10(3 / size)))) if upper < 100 else 1 if lower < 100 else 0
    form = ".3g" if digits > 6 or upper > 1e6 else f".{digits}f"
    return f"{estimate:{form}} ({lower:{form}} to {upper:{form}})"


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
    if (
        isinstance(model, Pipeline)
        and not isinstance(model, MeasurementPipeline)
        and len(model) > 1
    ):
        predictor_of(model, 0)  # It says why a plain pipeline will not do.
    fits = members(model)
    last, found = final_step(fits[0]), table_predictors(fits, per or {})
    if not found:
        raise ValueError("The model has only an intercept, and so no effects. Use its summary().")
    pairs = list(crossed_pairs(last, found))
    rows: list[Row] = [((each, row),) for each in found for row in each.rows]
    rows += [
        ((a, first), (b, second)) for a, b in pairs for first, second in product(a.rows, b.rows)
    ]
    ours, naive = (
        pooled(each, partial(_estimates, found, rows, at or {}))
        for each in (model, as_naive(model))
    )
    is_ratio, kind = last._fit.builder.family.is_ratio, last._fit.builder.family.effect
    numbers = np.array(
        [each for wald in (ours, naive) for each in (wald.estimates, *wald.interval(level).T)]
    )
    numbers = ratio_of(numbers) if is_ratio else numbers
    columns: dict[str, Any] = {
        "term": [":".join(own[0] for _, own in row) for row in rows],
        "comparison": [" × ".join(own[1] for _, own in row) for row in rows],
        "reference": [" × ".join(each.heading for each, _ in row if each.heading) for row in rows],
        **dict(zip(("estimate", "lower", "upper"), numbers[:3], strict=True)),
        "p_value": ours.p_values(),
        **dict(zip(("naive", "naive_lower", "naive_upper"), numbers[3:], strict=True)),
    }
    header = [*dict.fromkeys(note for fit in fits for note in final_step(fit).notes_)]
    footer = [f"{last._description.header[0]}.", *last._description.header[1:]]
    footer += [f"Pooled over {len(fits)} imputed tables."] * (len(fits) > 1)
    footer += filter(None, [last._description.degrees_of_freedom, last._description.penalty])
    if is_ratio and (names := awkward(columns["term"], ours)):
        footer.append(
            f"The step of {listing(names)} is too large or too small to read. Choose one with per=."
        )
    if pairs:
        footer.append(
            f"A product's row is the {'ratio' if is_ratio else 'difference'} of one column's "
            f"{kind} across the other's comparison."
        )
        footer.append(f"Otherwise, each is held at: {_held(fits[0], pairs, at or {})}.")
    titles = f"{kind} ({100 * level:g}% CI)", f"naive ({100 * level:g}% CI)"
    return Report(
        header, columns, footer, formatted=_formatted(rows, columns, numbers, titles, is_ratio)
    )


def _held(
    model: Any, pairs: list[tuple[Comparisons, Comparisons]], at: Mapping[Column, Any]
) -> str:
    given = {predictor_of(model, column)[0].name: value for column, value in at.items()}
    places = {
        each.name: given.get(each.name, each.heading or each.reference)
        for pair in pairs
        for each in pair
    }
    return ", ".join(
        f"{name} {value:.4g}" if isinstance(value, float) else f"{name} {value}"
        for name, value in places.items()
    )


def _formatted(
    rows: list[Row],
    columns: dict[str, Any],
    numbers: Array,
    titles: tuple[str, str],
    is_ratio: bool,
) -> dict[str, list[str]]:
    lines, null = [], f"{int(is_ratio)} (reference)"
    for j, row in enumerate(rows):
        first, own = row[0]
        if len(row) == 1 and first.heading and own is first.rows[0]:
            lines.append((first.name, first.heading, null, "", null))
        name, p_value = (
            " × ".join(each.name for each, _ in row),
            p_value_text(columns["p_value"][j]),
        )
        ours, naive = _with_interval(*numbers[:3, j]), _with_interval(*numbers[3:, j])
        lines.append((name, columns["comparison"][j], ours, p_value, naive))
    names = ("variable", "comparison", titles[0], "p", titles[1])
    return {name: [line[j] for line in lines] for j, name in enumerate(names)}
