"""Checks that the error was stated for the columns that arrived, and in their units."""

from typing import Any

import numpy as np

from .._input.header import is_position
from .._input.predictor import Predictor
from .._numerics.batched import Array
from .context import CONVERT_PIPELINE, CheckContext, Finding, Tally

#: A smaller variance is taken as a stand-in for none, whatever the units.
_LEAST_VARIANCE = 1e-7
#: Loose enough for single precision.
_EXACTLY = 2e-6
#: The tail left out on each side, and the width of the rest. The last is that of N(0, 1).
_ROBUST_RANGES = [*((tail, 1.0) for tail in (0.25, 0.2, 0.1, 0.05, 0.025, 0.01)), (0.25, 1.3489795)]
_UNIT_SD = "an SD of exactly 1"


def positions(context: CheckContext) -> Finding | None:
    if not context.steps:
        return None
    header, arrived = context.table.header, context.arrivals
    if context.references:
        used = [header.position(c, "error_variance") for c in context.references if is_position(c)]
        moved = [j for j in used if arrived[j].origin != j]
    else:
        noisy = (predictor.positions[0] for predictor in context.spec.noisy)
        moved = [j for j in noisy if arrived[j].name and arrived[j].origin is None]
    if not moved:
        return None
    held = repr(name) if (name := arrived[moved[0]].name) else "a column that they do not name"
    return Finding(
        f"The pipeline's steps have moved or mixed the columns: in all {context.table.shape[0]:,} "
        f"rows, position {moved[0]} now holds {held}. The parameters could be for the raw columns, "
        "or for those that arrive.",
        *_carrying(context, "For the raw columns"),
    )


def subsets(wrapper: Any) -> Finding:
    """For parameters that single out a column, under a wrapper that fits subsets of them."""
    return Finding(
        f"{type(wrapper).__name__} fits subsets of the columns, in every row and without their "
        "names, so error_variance, quadratic or interactions would fall on the wrong ones.",
        "Give every column the same error, or select with one fit to all the columns",
        "selector = sklearn.feature_selection.SelectFromModel(model).fit(X, y)",
    )


def _carrying(context: CheckContext, condition: str) -> tuple[str, str]:
    """The advice, and the line, for a pipeline that takes the raw columns."""
    if context.in_calibrator and context.steps:
        return (
            f"{condition}, put the calibrator first, and the other steps after it",
            "pipeline.steps.sort(key=lambda step: not isinstance(step[1], skmeasure.Calibrator)); "
            "pipeline[0].set_output(transform='pandas')",
        )
    if context.in_calibrator:
        return (
            f"{condition}, pass the raw columns as X, and scale them afterwards",
            "model = sklearn.pipeline.make_pipeline(model, StandardScaler())",
        )
    if context.steps:
        return (
            f"{condition}, use skmeasure.make_pipeline in place of scikit-learn's. Or convert it",
            CONVERT_PIPELINE,
        )
    return (
        f"{condition}, pass the raw columns as X, and let a pipeline scale them",
        "model = skmeasure.make_pipeline(StandardScaler(), model)",
    )


def scaled(context: CheckContext) -> Finding | None:
    spec = context.spec
    offset = None if spec.offset is None else spec.auxiliary[spec.offset]
    for predictor in filter(None, (offset, spec.entry) if context.steps else ()):
        if scaler := context.arrivals[predictor.positions[0]].scaler:
            return Finding(
                f"Column {predictor.name!r} has been through {scaler}, but must keep its own "
                f"units.",
                *_carrying(context, "To hand it over as it is"),
            )
    study, tallies = context.study, context.tallies
    for j, predictor in enumerate(context.spec.noisy):
        fixed = predictor.error.has_units and study.error_variances[j] > _LEAST_VARIANCE
        if not (study.builder.terms.corrected and (fixed or predictor.error.interchangeable)):
            continue
        own = [t for t in tallies if t.given.predictor is predictor][
            : predictor.error.n_noisy_columns
        ]
        signs = [_sign_of_scaler(context, tally, tallies) for tally in own]
        if not all(signs):
            continue
        saw = f"Column {own[0].given.name!r} {signs[0]}, over its {len(own[0].numbers):,} rows."
        if not fixed:
            return Finding(
                f"{saw} So has each replicate on its own, and they no longer share a scale.",
                *_carrying(context, "To scale them together"),
            )
        return Finding(
            f"{saw} Its error variance could be in the raw units or in the scaled ones.",
            *_carrying(
                context, f"{_if_in_scaled_units(context, predictor, j)}If it is in the raw units"
            ),
        )
    return None


def _if_in_scaled_units(context: CheckContext, predictor: Predictor, j: int) -> str:
    reliability = context.study.reliabilities[j]
    if len(predictor.positions) > 1 or predictor.error.berkson or reliability <= 0:
        return ""
    spec = f"{{{context.key(predictor)!r}: Reliability({reliability:.6g})}}"
    return f"If it is in the scaled units, error_variance={spec} says the same. "


def _sign_of_scaler(context: CheckContext, tally: Tally, tallies: list[Tally]) -> str | None:
    if context.steps and tally.given.predictor:
        position = tally.given.predictor.positions[tally.given.place]
        if scaler := context.arrivals[position].scaler:
            return f"has been through {scaler}"
    if (mark := _fingerprint(tally)) is None:
        return None
    # Rounded readings meet such a mark by chance, but not in two columns at once.
    rounded = _decimals(_some(tally.values), 3).mean() > 0.8
    if rounded and mark != _UNIT_SD:
        others = (t for t in tallies if t.given.predictor is not tally.given.predictor)
        marks = {_fingerprint(each) for each in others if len(each.values) > 10}
        return f"has {mark}" if marks == {mark} else None
    return f"has {mark}"


def _fingerprint(tally: Tally) -> str | None:
    """What a scaler leaves behind, and data do not have by nature."""
    values, ordered = tally.values, tally.ordered
    if len(values) < 5:
        return None
    low, high, rows = values[0], values[-1], tally.numbers
    rows = rows[np.isfinite(rows)] if np.isnan(rows.sum()) else rows
    squares = rows @ rows - rows.sum() ** 2 / len(rows)
    if any(abs(squares / (len(rows) - ddof) - 1) < 2 * _EXACTLY for ddof in (0, 1)):
        return _UNIT_SD
    if abs(low) + abs(high - 1) < _EXACTLY:
        return "a range of exactly 0 to 1"
    if abs(max(-low, high) - 1) < _EXACTLY:
        return "a largest size of exactly 1"
    round_ends = (high - low <= 10 or low == 0) and _decimals(values[[0, -1]], 1).all()
    if round_ends and _decimals(_some(values[1:-1]), 1).mean() < 0.15:
        return f"a range of exactly {low:g} to {high:g}"
    for tail, width in _ROBUST_RANGES:
        levels = np.array([tail, 1 - tail])
        lower, upper = ordered[(levels * (len(ordered) - 1)).round().astype(int)]
        # The tally may be a sample, so it only says where the exact range is worth finding.
        is_near = abs(upper - lower - width) < 4 / np.sqrt(len(ordered) * tail)
        # NumPy sorts faster than it selects.
        if is_near and abs(np.ptp(np.quantile(np.sort(rows), levels)) - width) < _EXACTLY:
            return f"an interquantile range of exactly {width:.4g}"
    return None


def _some(values: Array) -> Array:
    return values[:: 1 + len(values) // 50]


def _decimals(values: Array, count: int) -> Array:
    """Which have at most this many."""
    return np.abs(values - values.round(count)) < _EXACTLY * np.maximum(np.abs(values), 1)
