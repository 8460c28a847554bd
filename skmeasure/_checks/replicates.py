"""Find replicates that contradict the classical error model, by enough to bias a slope."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from .._error_model.parameters import ErrorParameters
from .._error_model.substudies.observed_errors import resolution
from .._error_model.substudies.rows import Rows
from .._input.error_specs import Role
from .._numerics.batched import Array
from .._numerics.regression import residualize
from .._thresholds import (
    RESCALED_RATIO,
    SCALE_EVIDENCE,
    UNEQUAL_REPLICATES_Z,
)
from .columns import InputColumn, as_numbers
from .context import CheckContext, ColumnFinding, Finding
from .materiality import critical_z, is_material, variance_matters
from .suspect_rows import is_spike

#: Two columns are compared if this many rows hold both.
_MIN_PAIRS = 20
#: A preference for round numbers can make ties this many times as common as rounding alone does.
_HEAPING = 2.0


def _pairs(context: CheckContext) -> Iterator[tuple[int, InputColumn, InputColumn, Array, Array]]:
    """Yield each pair of unbiased measurements of a noisy predictor.

    That is the predictor's index, the two columns, their values of shape (2, complete rows), and
    the mask of those rows.
    """
    for j, predictor in enumerate(context.spec.noisy):
        if len(predictor.error.present) < 2:
            continue
        roles = predictor.error.present_roles
        columns = {c.index: c for c in context.columns if c.predictor is predictor}
        unbiased = [k for k, role in enumerate(roles) if role == Role.UNBIASED and k in columns]
        for a, b in combinations(unbiased, 2):
            values = context.study.readings.as_seen(j)[[a, b]]
            complete = np.isfinite(values).all(axis=0) & context.counted(columns[a])
            if complete.sum() >= _MIN_PAIRS:
                yield j, columns[a], columns[b], values[:, complete], complete


def find_copies(context: CheckContext) -> Finding | None:
    if not context.method.corrects():
        return None
    for j, first, second, values, _ in _pairs(context):
        # Readings agree at a floor or a ceiling, as a non-drinker's zeros do.
        values = values[:, ~np.isin(values, [values.min(), values.max()]).all(axis=0)]
        n_ties = int(np.sum(values[0] == values[1]))
        n_pairs = values.shape[1]
        if not n_ties:
            continue
        if n_ties == n_pairs or _ties_bias_slope(context, j, values, n_ties):
            return _copy_finding(first, second, n_ties, n_pairs, "far more than rounding explains")
    for first, true, values in context.validated_pairs():
        reading, truth = (
            values[:, context.counted(first)] if context.study.readings.copies else values
        )
        is_inner = (truth.min() < truth) & (truth < truth.max())
        n_ties = int(np.sum(is_inner & (reading == truth)))
        if np.isfinite(truth).all() and n_ties > is_inner.sum() / 2:
            return _copy_finding(first, true, n_ties, int(is_inner.sum()), "and has no gaps")
    return None


def _ties_bias_slope(context: CheckContext, j: int, values: Array, n_ties: int) -> bool:
    """Whether the pairs tie more often than rounding explains, by enough to bias the slope."""
    differences = np.abs(values[1] - values[0])
    step = resolution(values)
    # Under normal error, a difference of zero is this many times as likely as one of +1 step.
    density_ratio = np.exp(min(step**2 / (np.mean(differences**2) + 1e-300) / 2, 20))
    n_one_step = np.sum((differences > 0) & (differences < 1.5 * step)) / 2
    plausible = _HEAPING * density_ratio * (1 + n_one_step)
    if not is_spike(n_ties, plausible):
        return False
    # The true error variance exceeds its estimate by the odds of a copy.
    odds = (n_ties - plausible) / (len(differences) - n_ties + plausible)
    # In the mean of a pair, a copy also fails to halve the error.
    return variance_matters(context.study, j, 2 * odds)


def _copy_finding(
    first: InputColumn, second: InputColumn, n_ties: int, n_rows: int, reason: str
) -> Finding:
    evidence = (
        f"Column {second.name!r} equals {first.name!r} in {n_ties:,} of {n_rows:,} rows, {reason}. "
        "It may have been copied, or filled from it, which would hide the error."
    )
    assert first.predictor
    if n_ties == n_rows and len(first.predictor.positions) <= first.index + 2:
        return Finding(evidence, "If so, no row shows the error: state it in another way")
    marked = f"np.where({second.code} == {first.code}, np.nan, {second.numeric_code})"
    return ColumnFinding(evidence, "If so, mark the copies as missing", second.assignment(marked))


def find_unequal_variances(context: CheckContext) -> Finding | None:
    study = context.study
    pairs = list(_pairs(context))
    threshold = critical_z(UNEQUAL_REPLICATES_Z, len(pairs))
    for j, first, second, values, complete in pairs:
        # Selection by the first reading changes its variance, and is corrected.
        if j in study.estimation.by_reading or j not in study.builder.noisy_indices:
            continue
        share = study.reading_weights(j)[complete].sum()
        weights = study.reading_weights(j)[complete] / share
        first_squares, second_squares = (values - (values @ weights)[:, None]) ** 2
        if _z_score(second_squares - first_squares, weights) < threshold:
            continue
        sd_ratio = np.sqrt(weights @ second_squares / (weights @ first_squares + 1e-300))
        # A true value spreads a little between exams, or gains a tail. Other units stretch it all.
        first_range, second_range = np.ptp(np.quantile(values, [0.1, 0.9], axis=1), axis=0)
        ratios = np.array([sd_ratio, (second_range + 1e-300) / (first_range + 1e-300)])
        if not ((ratios > RESCALED_RATIO).all() or (ratios < 1 / RESCALED_RATIO).all()):
            continue
        y = study.readings.outcome_of_readings(study.outcome.whole)
        rows = Rows.of(study.readings, y, study.sampling.weights)[complete]
        present = context.spec.noisy[j].error.present
        columns = rows.layout.columns(j)[[present[first.index], present[second.index]]]
        parameters = study.builder.parameters
        is_explained = _unexplained_z(rows, parameters, columns) < threshold
        if is_explained and not _follows_scale(rows, parameters, columns):
            continue
        # The mean of a pair lies halfway between the two scales. A row with only the first reading
        # has an error unlike the pairs', and counts in full.
        z = study.bias_sensitivity(j).z
        if is_material((sd_ratio - 1) * (1 - share / 2) * z, z):
            first_mean, second_mean = (
                as_numbers(c.values)[complete] @ weights for c in (first, second)
            )
            converted = (
                f"{first_mean:.6g} + ({second.numeric_code} {-second_mean:+.6g}) / {sd_ratio:.6g}"
            )
            return ColumnFinding(
                f"Column {second.name!r} varies {sd_ratio:.2f} times as much as {first.name!r}, in "
                f"the {complete.sum():,} rows that hold both. A drift or unequal errors do not "
                "explain that. They may be in different units, or from two instruments.",
                "For two instruments, name the unbiased one in skmeasure.Reference. For units, "
                "convert them by the known factor, or else match their means and spreads",
                second.assignment(converted) if context.spec.noisy[j].recording.is_plain else "",
            )
    return None


def _z_score(values: Array, weights: Array) -> float:
    """Return the absolute z-score of a weighted mean."""
    mean = np.average(values, weights=weights)
    return float(abs(mean) * weights.sum() / (np.linalg.norm(weights * (values - mean)) + 1e-300))


def _unexplained_z(rows: Rows, parameters: ErrorParameters, columns: Array) -> float:
    """Test whether the fitted drift and error variances account for two unequal spreads."""
    values = rows.centred(parameters, columns)
    values -= np.average(values, axis=1, weights=rows.weights, keepdims=True)
    first, second = values**2 - rows.variances(parameters, columns)
    return _z_score(second - first, rows.weights)


def _follows_scale(rows: Rows, parameters: ErrorParameters, columns: Array) -> bool:
    """Whether a difference of scale fits two columns clearly better than a drift or unequal errors.

    Split their mean into its regression on the covariates and y, and the residual. Under another
    scale their difference has one slope on both parts. Under a drift it has none on the residual,
    and under unequal errors none on the regression.
    """
    weights = rows.weights / rows.weights.sum()
    first, second = rows.values[columns] - (rows.values[columns] @ weights)[:, None]
    difference = second - first
    mean = (first + second) / 2
    design = rows.design(parameters, list(range(len(rows.covariates))))
    residual = residualize(mean, design, weights)
    parts = np.array([mean - residual, residual])
    # The true values' variance in each part. The residual also holds the mean's error.
    variances = parts**2 @ weights - [0, weights @ difference**2 / 4]
    if not (variances > 1e-9 * weights @ mean**2).all():
        return False
    slopes = parts @ (weights * difference) / variances
    slope_variances = (parts * difference) ** 2 @ weights**2 / variances**2
    against_scale = (slopes[0] - slopes[1]) ** 2 / slope_variances.sum()
    return bool(np.min(slopes**2 / slope_variances) - against_scale > SCALE_EVIDENCE)
