"""Find columns that a pipeline or a scaler has moved or rescaled since their error was stated."""

from collections import defaultdict
from typing import Any

import numpy as np

from .._input.header import is_position
from .._input.predictor import Predictor
from .._numerics.batched import Array
from . import lines
from .columns import Tally
from .context import CheckContext, Finding

#: A smaller variance is taken as a stand-in for none, whatever the units.
_MIN_VARIANCE = 1e-7
#: Numbers this close are equal. That is loose enough for single precision.
_TOLERANCE = 2e-6
#: What a RobustScaler leaves: (tail probability, range between the two quantiles). The last is that
#: of ``unit_variance=True``.
_ROBUST_RANGES = [*((tail, 1.0) for tail in (0.25, 0.2, 0.1, 0.05, 0.025, 0.01)), (0.25, 1.3489795)]
_UNIT_SD = "an SD of exactly 1"


def find_moved_columns(context: CheckContext) -> Finding | None:
    if not context.steps:
        return None
    traced = context.traced_columns
    if mentioned := context.mentioned_columns:
        header = context.table.header
        positions = [
            header.position(key, "error_variance") for key in mentioned if is_position(key)
        ]
        moved = [j for j in positions if traced[j].origin != j]
    else:
        # One error for every column survives a change of order, but not new columns.
        positions = [predictor.positions[0] for predictor in context.spec.noisy]
        moved = [j for j in positions if traced[j].name and traced[j].origin is None]
    if not moved:
        return None
    name = traced[moved[0]].name
    content = repr(name) if name else "a column that they do not name"
    return Finding(
        f"The pipeline's steps have moved or mixed the columns: in all {context.table.shape[0]:,} "
        f"rows, position {moved[0]} now holds {content}. The parameters could be for the raw "
        "columns, or for those that arrive.",
        *_pipeline_advice(context, "For the raw columns"),
    )


def subsets(wrapper: Any) -> Finding:
    """Report parameters that name a column, under a wrapper that fits subsets of the columns."""
    return Finding(
        f"{type(wrapper).__name__} fits subsets of the columns, in every row and without their "
        "names, so error_variance, quadratic or interactions would fall on the wrong ones.",
        "Give every column the same error, or select with one fit to all the columns",
        "import sklearn.feature_selection; "
        "selector = sklearn.feature_selection.SelectFromModel(model).fit(X, y)",
    )


def behind_steps(context: CheckContext, finding: Finding) -> Finding:
    """Replace a line that would name the outputs of a plain pipeline's steps, which X lacks."""
    evidence = f"{finding.evidence} That is after the pipeline's steps."
    return Finding(evidence, *_pipeline_advice(context, "To have the raw columns checked"))


def _pipeline_advice(context: CheckContext, condition: str) -> tuple[str, str]:
    """Return the advice and the code with which the model receives a pipeline's raw columns."""
    if context.in_calibrator:
        return (
            f"{condition}, put the calibrator first, and the other steps after it",
            "model.steps.sort(key=lambda step: not isinstance(step[1], skmeasure.Calibrator)); "
            "model[0].set_output(transform='pandas')",
        )
    return (
        f"{condition}, use skmeasure.make_pipeline in place of scikit-learn's. Or convert it",
        "model = skmeasure.MeasurementPipeline(model.steps)",
    )


def find_scaled_columns(context: CheckContext) -> Finding | None:
    spec = context.spec
    offset = None if spec.offset is None else spec.auxiliary[spec.offset]
    for predictor in filter(None, (offset, spec.entry)):
        if scaler := context.scaler_of(predictor.positions[0]):
            return Finding(
                f"Column {predictor.name!r} has been through {scaler}, but must keep its units.",
                *_pipeline_advice(context, "To hand it over as it is"),
            )
    study = context.study
    if not study.builder.terms.corrected:
        return None
    tallies_of = defaultdict(list)
    for tally in context.tallies:
        tallies_of[id(tally.column.predictor)].append(tally)
    for j, predictor in enumerate(spec.noisy):
        has_stated_variance = predictor.error.has_units and study.error_variances[j] > _MIN_VARIANCE
        # The variance of a logarithm has no units.
        has_stated_variance &= not predictor.recording.is_multiplicative
        if not (has_stated_variance or predictor.error.interchangeable):
            continue
        readings = tallies_of[id(predictor)][: predictor.error.n_noisy_columns]
        signs = [_sign_of_scaling(context, tally) for tally in readings]
        if not (signs and all(signs)):
            continue
        first = readings[0]
        evidence = f"Column {first.column.name!r} {signs[0]}, over its {len(first.numbers):,} rows."
        if has_stated_variance:
            evidence += " Its error variance could be in the raw units or in scaled ones."
            return Finding(evidence, *_advice_on_units(context, predictor, j))
        evidence += " So has each other replicate, and they may no longer share a scale."
        if context.steps:
            return Finding(evidence, *_pipeline_advice(context, "To scale them together"))
        return Finding(evidence, "Pass the raw columns as X, and scale them in a pipeline")
    return None


def _advice_on_units(context: CheckContext, predictor: Predictor, j: int) -> tuple[str, str]:
    """Advise on both readings of a variance. The line is for the one that X as it is can serve."""
    reliability = context.study.reliabilities[j]
    has_equivalent = len(predictor.positions) == 1 and not predictor.error.berkson
    statement = f"Reliability({reliability:.6g})" if has_equivalent and reliability > 0 else ""
    if context.steps:
        if_scaled = (
            f"If it is in the scaled units, {statement} says the same. " if statement else ""
        )
        return _pipeline_advice(context, f"{if_scaled}If it is in the raw units")
    advice = "If it is in the raw units, pass the raw columns as X, and scale them in a pipeline"
    if not statement or context.spec.covariance is not None:
        return advice, ""
    statement = lines.with_recording(predictor, f"skmeasure.{statement}")
    restated = lines.error_variance(context, [(predictor, statement)])
    return (
        f"{advice}. Only if it is in the units that X has now, state it without units",
        f"{context.model_code}.set_params(error_variance={restated})",
    )


def _sign_of_scaling(context: CheckContext, tally: Tally) -> str | None:
    """Say what shows that a column was scaled, if anything does."""
    predictor = tally.column.predictor
    if predictor and (scaler := context.scaler_of(predictor.positions[tally.column.index])):
        return f"has been through {scaler}"
    if (fingerprint := _fingerprint(tally)) is None:
        return None
    # Rounded readings can have a round range by coincidence, but not in every column at once.
    is_rounded = _is_round(_thinned(tally.values), 3).mean() > 0.8
    if is_rounded and fingerprint != _UNIT_SD:
        others = (other for other in context.tallies if other.column.predictor is not predictor)
        if {_fingerprint(other) for other in others if len(other.values) > 10} != {fingerprint}:
            return None
    return f"has {fingerprint}"


def _fingerprint(tally: Tally) -> str | None:
    """Describe a property that a scaler leaves behind, and that raw data hardly ever have."""
    values = tally.values
    ordered = tally.ordered
    if len(values) < 5:
        return None
    low, high = values[[0, -1]]
    rows = tally.numbers
    rows = rows[np.isfinite(rows)] if np.isnan(rows.sum()) else rows
    squares = rows @ rows - rows.sum() ** 2 / len(rows)
    if any(abs(squares / (len(rows) - ddof) - 1) < 2 * _TOLERANCE for ddof in (0, 1)):
        return _UNIT_SD
    if abs(low) + abs(high - 1) < _TOLERANCE:
        return "a range of exactly 0 to 1"
    if abs(max(-low, high) - 1) < _TOLERANCE:
        return "a largest absolute value of exactly 1"
    # A MinMaxScaler's range is short or starts at 0, and only its ends are round numbers.
    has_round_ends = (high - low <= 10 or low == 0) and _is_round(values[[0, -1]], 1).all()
    if has_round_ends and _is_round(_thinned(values[1:-1]), 1).mean() < 0.15:
        return f"a range of exactly {low:g} to {high:g}"
    # Quartiles of raw readings are 1 apart by chance, but then their median is seldom zero too.
    if not np.mean(rows < -_TOLERANCE) <= 0.5 <= np.mean(rows < _TOLERANCE):
        return None
    for tail, width in _ROBUST_RANGES:
        levels = np.array([tail, 1 - tail])
        lower, upper = ordered[(levels * (len(ordered) - 1)).round().astype(int)]
        # The tally may be a sample, so it only says where the exact range is worth finding.
        is_near = abs(upper - lower - width) < 4 / np.sqrt(len(ordered) * tail)
        # NumPy sorts faster than it selects.
        if is_near and abs(np.ptp(np.quantile(np.sort(rows), levels)) - width) < _TOLERANCE:
            return f"a median of 0 and an interquantile range of exactly {width:.4g}"
    return None


def _thinned(values: Array) -> Array:
    return values[:: 1 + len(values) // 50]


def _is_round(values: Array, decimals: int) -> Array:
    return np.abs(values - values.round(decimals)) < _TOLERANCE * np.maximum(np.abs(values), 1)
