"""Find an error whose variance changes with the value, where no validated rows can model that."""

import numpy as np

from .._error_model.substudies.error_shape import heteroscedastic_bias
from .._input.predictor import Predictor
from .._numerics.batched import Array
from .._numerics.regression import score_test
from .._thresholds import HETEROSCEDASTIC_REPLICATES_Z
from .columns import as_numbers
from .context import CheckContext, ColumnFinding, Finding
from .materiality import critical_z, is_material


def find_heteroscedasticity(context: CheckContext) -> Finding | None:
    parameters = context.study.builder.parameters
    for predictor, errors in context.observed_errors():
        j = errors.variable
        if j in parameters.heteroscedastic:
            continue
        slope, z = errors.heteroscedasticity(parameters)
        if not _matters(context, j, slope, z):
            continue
        evidence = (
            f"In {len(errors.members):,} rows, the error variance of {predictor.name!r} changes by "
            f"{slope:+.0%} for each SD of the value. The error may be multiplicative, otherwise "
            "heteroscedastic, or skewed."
        )
        columns = [column for column in context.columns if column.predictor is predictor]
        values = np.array([as_numbers(column.values) for column in columns])
        if _logarithm_suits(context, predictor, j, values):
            line = "; ".join(c.assignment(f"np.log({c.numeric_code})") for c in columns)
            return ColumnFinding(evidence, "It is even enough on the log scale, so use that", line)
        return Finding(
            evidence,
            "Use a scale on which that variance is constant. Or pass each row's mean reading, with "
            "its variance in PerRow, or its error's distribution from SciPy",
        )
    return None


def _matters(context: CheckContext, j: int, slope: float, z: float) -> bool:
    """Whether a slope of the j-th error's log variance is both significant and material."""
    if abs(z) < critical_z(HETEROSCEDASTIC_REPLICATES_Z, len(context.spec.noisy)):
        return False
    sensitivity = context.study.bias_sensitivity(j)
    return bool(is_material(heteroscedastic_bias(sensitivity, slope), sensitivity.z))


def _logarithm_suits(context: CheckContext, predictor: Predictor, j: int, values: Array) -> bool:
    """Whether the logarithms of these values, of shape (columns, rows), would pass this check."""
    if len(values) < 2 or (values <= 0).any():
        return False
    pair = np.log(values[:2, np.isfinite(values[:2]).all(axis=0) & context.has_weight])
    if not (pair.size and pair.std(axis=1).all()):
        return False
    pair = (pair - pair.mean(axis=1, keepdims=True)) / pair.std(axis=1, keepdims=True)
    sizes = np.abs(pair[1] - pair[0])
    levels = pair.mean(axis=0) / pair.mean(axis=0).std()
    slope = np.mean(levels * sizes**2) / np.mean(sizes**2)
    ones = np.ones(len(levels))
    z = score_test(sizes / sizes.mean() - 1, ones, ones[None], levels, ones)
    return not _matters(context, j, slope, z)
