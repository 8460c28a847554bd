"""A table for a paper, with each predictor's effects both corrected and naive."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._docstrings import documented
from .._estimators.summary import awkward, unbounded_effects
from .._inference.rubin import combined
from .._inference.true_distribution import SampleDistribution
from .._numerics.batched import Array
from .._numerics.intervals import Wald
from .._text import listing
from ..error_statements import Column
from ..report import Report, cell_text, interval_text, p_value_text
from .bands import Bands
from .by_class import joined_by_class
from .effect_table_contrasts import contrasts
from .effect_table_rows import (
    Comparison,
    Row,
    TablePredictor,
    interacting_pairs,
    read_labels,
    row_term,
    table_predictors,
    table_rows,
)
from .effects import to_ratios
from .pooling import distinct_notes, results_of
from .results import Results

#: The names of the columns of each estimate and its two limits.
CORRECTED_COLUMNS = ("estimate", "lower", "upper")
NAIVE_COLUMNS = ("naive", "naive_lower", "naive_upper")
TREND_TITLE = "p for trend"


@documented
def effect_table(
    model: Any,
    per: Mapping[Column, Any] | None = None,
    *,
    quantiles: Mapping[Column, Any] | None = None,
    labels: Mapping[Column, str] | None = None,
    at: Mapping[Column, Any] | None = None,
    level: float = 0.95,
) -> Report:
    """Tabulate each predictor's odds, risk or rate ratios, or differences, beside the naive ones.

    A slope has one row, and a category one for each level but its reference. A spline or a square
    has rows for an SD either side of the mean, since its own coefficients are not odds ratios. An
    interaction has ratios of odds ratios. Under the probit link, all are differences on its scale.

    Parameters
    ----------
    per : dict, optional
        From a column to its step: a number, "sd" or "iqr" for the SD or the interquartile range of
        the true values, or "doubling". A column that you logged beforehand takes "ln doubling",
        "log10 doubling" or "log2 doubling". The default is 1, and a column with two values compares
        those. A list of values, such as ``[120, 100, 140]``, compares each with the first.
    quantiles : dict, optional
        From a column to a number of bands, such as 5 for quintiles, or to the probabilities between
        them. η is averaged within each band of the column's true distribution, and compared with
        the lowest. The intervals allow for the estimation of that distribution.
    labels : dict, optional
        From a column to the name that is printed and plotted. The column term keeps the model's.
    at : dict, optional
        Where a column's partners in interactions are held. By default, categories and columns
        with two values are at their reference, a column with bands is in its lowest, and other
        quantities are at their mean.

    Returns
    -------
    Report
        With the columns term, comparison, reference, estimate, lower, upper, p_value, naive,
        naive_lower and naive_upper. It prints, and ``to_frame(formatted=True)`` converts, as a
        manuscript's table, with a line for each reference level. ``quantiles`` adds the columns
        band_lower, band_upper and p_trend. Unordered classes add the column class, and have these
        rows for each class against the reference.

    Examples
    --------
    >>> import skmeasure as sm
    >>> data = sm.datasets.make_stoklosa(2000, random_state=0)
    >>> model = sm.LandweberFridmanClassifier(error_variance=0.3).fit(data.data, data.target)
    >>> sm.effect_table(model, per={0: 2}).to_frame(formatted=True).iloc[0, 1]
    '7.02 (5.29 to 9.31)'
    >>> sm.effect_table(model, quantiles={0: 3})["estimate"].round(1)
    array([3. , 8.8])
    """
    if not isinstance(per, Mapping | None):
        raise ValueError(f"per is a dict from column to step, such as {{'sbp': 10}}; got {per!r}.")
    if not isinstance(quantiles, Mapping | None):
        raise ValueError(
            "quantiles is a dict from column to number of bands, such as {'sbp': 5}; got "
            f"{quantiles!r}."
        )
    per = per or {}
    quantiles = quantiles or {}
    at = at or {}
    fits = results_of(model)
    if len(fits) == 1:
        fits[0].refuse_plain_pipeline()
    tables = {
        label: _table([fit.of_class(label) for fit in fits], per, quantiles, labels, at, level)
        for label in fits[0].compared_classes or [None]
    }
    return joined_by_class(tables) if fits[0].compared_classes else tables[None]


def _table(
    fits: list[Results],
    per: Mapping[Column, Any],
    quantiles: Mapping[Column, Any],
    stated_labels: Mapping[Column, str] | None,
    at: Mapping[Column, Any],
    level: float,
) -> Report:
    """Tabulate the effects on one linear predictor."""
    predictors = table_predictors(fits, per, quantiles)
    if not predictors:
        raise ValueError("The model has only an intercept, and so no effects. Use its summary().")
    labels = read_labels(fits[0], stated_labels, predictors)
    pairs = interacting_pairs(fits[0], predictors)
    rows = table_rows(predictors, pairs)
    corrected = combined([contrasts(fit, predictors, rows, at) for fit in fits])
    naive = combined([contrasts(fit.as_naive(), predictors, rows, at) for fit in fits])
    family = fits[0].family

    def with_limits(names: Sequence[str], wald: Wald) -> dict[str, Any]:
        numbers = np.array([wald.estimates, *wald.interval(level).T])
        return dict(zip(names, to_ratios(numbers) if family.is_ratio else numbers, strict=True))

    columns: dict[str, Any] = {
        "term": [row_term(row) for row in rows],
        "comparison": [" × ".join(comparison.words for _, comparison in row) for row in rows],
        "reference": [" × ".join(p.heading for p, _ in row if p.heading) for row in rows],
        **with_limits(CORRECTED_COLUMNS, corrected),
        "p_value": corrected.p_values(),
        **with_limits(NAIVE_COLUMNS, naive),
    }
    footer = _describe(fits)
    footer += [f"{labels[p.name]}: {p.note}" for p in predictors if p.note]
    if quantiles:
        columns |= _band_columns(fits, predictors, rows, at)
        banded = [p.bands for p in predictors if p.bands is not None]
        footer += [_describe_bands(fits[0], bands, labels[bands.name]) for bands in banded]
        footer.append("The test for trend is of the slope of the bands' effects on their medians.")
    with_step = np.flatnonzero([all(p.bands is None for p, _ in row) for row in rows])
    terms = [columns["term"][j] for j in with_step]
    if family.is_ratio and (names := awkward(terms, corrected[with_step])):
        footer.append(
            f"The step of {listing(names)} is too large or too small to read. Choose one with per=."
        )
    if pairs:
        footer += [
            f"A row with × gives the {'factor' if family.is_ratio else 'amount'} by which the "
            f"first column's {family.effect} changes when the second changes as shown.",
            "In their own rows, each such column is compared with the other held at: "
            f"{_held_values(fits[0], pairs, at, labels)}.",
        ]
    interval = "" if fits[0].has_lasso else f" ({100 * level:g}% CI)"
    titles = "variable", "comparison", f"{family.effect}{interval}", "p", f"naive{interval}"
    lines = _printed_lines(rows, columns, labels, 1 if family.is_ratio else 0, bool(interval))
    formatted = {title: [line[j] for line in lines] for j, title in enumerate(titles)}
    if quantiles:
        formatted[TREND_TITLE] = [line[-1] for line in lines]
    unbounded = unbounded_effects(columns["term"], corrected, level)
    return Report([*distinct_notes(fits), *unbounded], columns, footer, formatted=formatted)


def _band_columns(
    fits: Sequence[Results],
    predictors: list[TablePredictor],
    rows: list[Row],
    at: Mapping[Column, Any],
) -> dict[str, Array]:
    """Give each band's row its limits, and its predictor's test for trend."""
    lower, upper, p_trend = np.full((3, len(rows)), np.nan)
    for predictor in predictors:
        bands = predictor.bands
        if bands is None:
            continue
        trend: Row = ((predictor, Comparison("", "", predictor.reference + bands.trend)),)
        # Where the curve is flat, as the null hypothesis says, the bands' places do not matter.
        wald = combined(
            [contrasts(fit, predictors, [trend], at, bands_are_known=True) for fit in fits]
        )
        own = [len(row) == 1 and row[0][0] is predictor for row in rows]
        lower[own] = bands.limits[1:-1]
        upper[own] = bands.limits[2:]
        p_trend[own] = wald.p_values()
    return {"band_lower": lower, "band_upper": upper, "p_trend": p_trend}


def _describe_bands(fit: Results, bands: Bands, label: str) -> str:
    variable = fit.variable(bands.name)
    distribution = fit.distribution(variable)
    is_latent = not isinstance(distribution, SampleDistribution)
    has_readings = fit.as_naive().distribution(variable) is not distribution
    values = "true values" if is_latent or has_readings else "values"
    if reference_name := fit.reference_names.get(bands.name):
        values += f", in the units of {reference_name}"
    text = f"{label}: the fitted effect is averaged within {len(bands)} bands of its {values}"
    if is_latent:
        text += ", whose distribution is deconvolved"
    text += "."
    if bands.has_ties:
        shares = ", ".join(f"{share:.0%}" for share in bands.shares)
        text += f" Tied values stay together, so the bands hold {shares}."
    if has_readings:
        text += " The naive effect is averaged within the same quantiles of the readings."
    if not variable.is_curved:
        text += " The model makes it a straight line. To let the bands show a bend, fit a Spline."
    return text


def _describe(fits: Sequence[Results]) -> list[str]:
    """Return the lines of the summary that bear on the effects."""
    description = fits[0].description
    lines = [f"{description.title}.", description.outcome, description.standard_errors]
    if len(fits) > 1:
        lines.append(f"Pooled over {len(fits)} imputed tables.")
    remarks = description.degrees_of_freedom, description.penalty, description.naive
    return lines + [line for line in remarks if line]


def _held_values(
    fit: Results,
    pairs: list[tuple[TablePredictor, TablePredictor]],
    at: Mapping[Column, Any],
    labels: dict[str, str],
) -> str:
    """Say where each interacting predictor is held while its partner is compared."""
    stated = {fit.predictor(column).name: value for column, value in at.items()}
    values = {
        predictor.name: stated.get(predictor.name, predictor.heading or predictor.reference)
        for pair in pairs
        for predictor in pair
    }
    return ", ".join(f"{labels[name]} {cell_text(value)}" for name, value in values.items())


def _printed_lines(
    rows: list[Row],
    columns: dict[str, Any],
    labels: dict[str, str],
    null_effect: int,
    has_intervals: bool,
) -> list[tuple[str, ...]]:
    """Return the cells of each row, with a line for the reference above a predictor's levels.

    The last cell is the test for trend, which stands on the line of the lowest band.
    """
    lines: list[tuple[str, ...]] = []
    at_reference = f"{null_effect} (reference)"
    for j, row in enumerate(rows):
        first, comparison = row[0]
        if len(row) == 1 and first.heading and comparison is first.comparisons[0]:
            trend = "" if first.bands is None else p_value_text(columns["p_trend"][j])
            lines.append((labels[first.name], first.heading, at_reference, "", at_reference, trend))
        name = " × ".join(labels[predictor.name] for predictor, _ in row)
        estimate, lower, upper = (columns[column][j] for column in CORRECTED_COLUMNS)
        # Only an estimate with a finite variance has a p-value.
        corrected = interval_text(estimate, lower, upper, not np.isnan(columns["p_value"][j]))
        naive = interval_text(*(columns[column][j] for column in NAIVE_COLUMNS))
        if not has_intervals:
            corrected = f"{estimate:.3g}"
            naive = f"{columns[NAIVE_COLUMNS[0]][j]:.3g}"
        p_value = p_value_text(columns["p_value"][j])
        lines.append((name, columns["comparison"][j], corrected, p_value, naive, ""))
    return lines
