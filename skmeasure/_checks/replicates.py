"""Find replicates that contradict the classical error model, by enough to bias a slope."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from .._error_model.parameters import ErrorParameters
from .._error_model.substudies.error_shape import heteroscedastic_bias
from .._error_model.substudies.observed_errors import resolution
from .._error_model.substudies.rows import Rows
from .._input.error_specs import Role
from .._numerics.batched import Array
from .._numerics.regression import residualize
from .._thresholds import (
    HETEROSCEDASTIC_REPLICATES_Z,
    MATERIAL_BIAS,
    SCALE_EVIDENCE,
    UNEQUAL_REPLICATES_Z,
)
from .columns import InputColumn
from .context import CheckContext, Finding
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
        roles = np.take(predictor.error.roles, predictor.error.present)
        columns = {c.index: c for c in context.columns if c.predictor is predictor}
        unbiased = [k for k, role in enumerate(roles) if role == Role.UNBIASED and k in columns]
        for a, b in combinations(unbiased, 2):
            values = context.study.readings.noisy[j][1][[a, b]]
            complete = np.isfinite(values).all(axis=0) & context.has_weight
            if complete.sum() >= _MIN_PAIRS:
                yield j, columns[a], columns[b], values[:, complete], complete


def find_copies(context: CheckContext) -> Finding | None:
    for j, first, second, values, _ in _pairs(context):
        n_ties = int(np.sum(values[0] == values[1]))
        n_pairs = values.shape[1]
        if n_ties == n_pairs or (n_ties and _ties_bias_slope(context, j, values, n_ties)):
            return _copy_finding(first, second, n_ties, n_pairs, "far more than rounding explains")
    for first, true, (reading, truth) in context.validated_pairs():
        n_ties = int(np.sum(reading == truth))
        if np.isfinite(truth).all() and n_ties > len(truth) / 2:
            reason = "and has no gaps, as if they had been filled from the reading"
            return _copy_finding(first, true, n_ties, len(truth), reason)
    return None


def _ties_bias_slope(context: CheckContext, j: int, values: Array, n_ties: int) -> bool:
    """Whether the pairs tie more often than rounding explains, by enough to bias the slope."""
    differences = np.abs(values[1] - values[0])
    step = resolution(values)
    # Under normal error, a difference of zero is this many times as likely as one of +1 step.
    density_ratio = np.exp(min(step**2 / (np.mean(differences**2) + 1e-300) / 2, 20))
    n_one_step = np.sum((differences > 0) & (differences < 1.5 * step)) / 2
    plausible = _HEAPING * density_ratio * (1 + n_one_step)
    if not (is_spike(n_ties, plausible) and j in context.study.builder.noisy_indices):
        return False
    # The true error variance exceeds its estimate by the odds of a copy.
    odds = (n_ties - plausible) / (len(differences) - n_ties + plausible)
    sensitivity = context.study.bias_sensitivity(j)
    return bool(2 * odds * sensitivity.unreliability * sensitivity.z >= MATERIAL_BIAS)


def _copy_finding(
    first: InputColumn, second: InputColumn, n_ties: int, n_rows: int, reason: str
) -> Finding:
    return Finding(
        f"Column {second.name!r} equals {first.name!r} in {n_ties:,} of {n_rows:,} rows, {reason}. "
        "A copy is no second measurement, and hides the error.",
        "Mark the copies as missing",
        f"{second.code} = np.where({second.code} == {first.code}, np.nan, {second.code})",
    )


def find_unequal_variances(context: CheckContext) -> Finding | None:
    study = context.study
    for j, first, second, values, complete in _pairs(context):
        # Selection by the first reading changes its variance, and is corrected.
        if j in study.estimation.by_reading or j not in study.builder.noisy_indices:
            continue
        share = study.sampling.weights[complete].sum()
        weights = study.sampling.weights[complete] / share
        first_squares, second_squares = (values - (values @ weights)[:, None]) ** 2
        if _z_score(second_squares - first_squares, weights) < UNEQUAL_REPLICATES_Z:
            continue
        rows = Rows.of(study.readings, study.outcome.y, study.sampling.weights)[complete]
        present = context.spec.noisy[j].error.present
        columns = rows.layout.columns(j)[[present[first.index], present[second.index]]]
        parameters = study.builder.parameters
        if _is_explained(rows, parameters, columns) and not _follows_scale(
            rows, parameters, columns
        ):
            continue
        sd_ratio = np.sqrt(weights @ second_squares / (weights @ first_squares + 1e-300))
        # The mean of a pair lies halfway between the two scales. A row with only the first reading
        # has an error unlike the pairs', and counts in full.
        if abs(sd_ratio - 1) * (1 - share / 2) * study.bias_sensitivity(j).z > MATERIAL_BIAS:
            key = context.key(context.spec.noisy[j])
            reference = f"Reference([{first.key!r}], readings=[{second.key!r}])"
            return Finding(
                f"Column {second.name!r} varies {sd_ratio:.2f} times as much as {first.name!r}, in "
                f"the {complete.sum():,} rows that hold both. A drift or unequal errors do not "
                "explain that. They may be on different scales, or from two instruments.",
                "Put them in the same units. If they are different instruments, name the unbiased "
                "one as the reference, in regression calibration",
                f"error_variance = {{{key!r}: skmeasure.{reference}}}",
            )
    return None


def _z_score(values: Array, weights: Array) -> float:
    """Return the absolute z-score of a weighted mean."""
    mean = np.average(values, weights=weights)
    return float(abs(mean) * weights.sum() / (np.linalg.norm(weights * (values - mean)) + 1e-300))


def _is_explained(rows: Rows, parameters: ErrorParameters, columns: Array) -> bool:
    """Whether the fitted drift and error variances account for two columns' unequal spreads."""
    values = rows.centred(parameters, columns)
    values -= np.average(values, axis=1, weights=rows.weights, keepdims=True)
    first, second = values**2 - rows.variances(parameters, columns)
    return _z_score(second - first, rows.weights) < UNEQUAL_REPLICATES_Z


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
    design = rows.design(parameters, list(range(rows.layout.outcome + 1)))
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


def find_heteroscedasticity(context: CheckContext) -> Finding | None:
    study = context.study
    parameters = study.builder.parameters
    for predictor, errors in context.observed_errors():
        j = errors.variable
        if j in parameters.heteroscedastic:
            continue
        slope, z = errors.heteroscedasticity(parameters)
        is_significant = abs(z) > HETEROSCEDASTIC_REPLICATES_Z
        if (
            is_significant
            and heteroscedastic_bias(study.bias_sensitivity(j), slope) > MATERIAL_BIAS
        ):
            keys = [column.key for column in context.columns if column.predictor is predictor]
            has_labels = context.first_column(predictor).header.labels
            code = f"X[{keys}]" if has_labels else f"X[:, {keys}]"
            return Finding(
                f"The error of {predictor.name!r} is heteroscedastic or skewed: in "
                f"{len(errors.members):,} rows its variance changes by {slope:+.0%} for each SD of "
                "the value.",
                "Use a scale on which that variance is constant, such as the logarithm. With "
                f"curves={{{context.key(predictor)!r}: np.exp}} the coefficient stays in the raw "
                "units",
                f"{code} = np.log({code})",
            )
    return None
