"""Find an error whose variance changes with the value, where no validated rows can model that."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from .._decision import Decision
from .._error_model.substudies.error_shape import heteroscedastic_bias
from .._input.error_specs import Substudy
from .._input.predictor import Predictor
from .._input.resolve import unscaled
from .._input.table import PipelineTable
from .._methods.method import Feature
from .._numerics.batched import Array
from .._numerics.regression import score_test
from .._thresholds import CORRECTABLE_BIAS, HETEROSCEDASTIC_REPLICATES_Z
from . import lines
from .columns import InputColumn, as_numbers
from .context import CheckContext, ColumnFinding, Finding, Respecified
from .materiality import critical_z, is_material

#: The question of the decision that an error, which was stated as additive, is not.
AS_MULTIPLICATIVE = "Is its error taken as multiplicative?"


def find_heteroscedasticity(context: CheckContext) -> Finding | None:
    parameters = context.study.builder.parameters
    for predictor, errors in context.observed_errors():
        j = errors.variable
        if j in parameters.heteroscedastic:
            continue
        slope, z = errors.heteroscedasticity(parameters)
        is_correctable = (
            _takes_multiplicative(context) and _bias(context, j, slope, z) > CORRECTABLE_BIAS
        )
        if is_correctable and (decision := _as_multiplicative(context, predictor, j)):
            recording = replace(predictor.recording, is_multiplicative=True)
            predictors = tuple(
                replace(each, recording=recording) if each.name == predictor.name else each
                for each in context.spec.predictors
            )
            raise Respecified(replace(context.spec, predictors=predictors), [decision])
        if _matters(context, j, slope, z):
            scale = "its logarithm" if predictor.recording.is_multiplicative else "the value"
            evidence = (
                f"In {len(errors.members):,} rows, the error variance of {predictor.name!r} "
                f"changes by {slope:+.0%} for each SD of {scale}. The error may be "
                "heteroscedastic, or skewed."
            )
            return _with_advice(context, predictor, j, evidence)
    return None


def _bias(context: CheckContext, j: int, slope: float, z: float) -> float:
    """Return the bias, in SEs, from a slope of the j-th error's log variance, if that is clear."""
    if abs(z) < critical_z(HETEROSCEDASTIC_REPLICATES_Z, len(context.spec.noisy)):
        return 0.0
    return heteroscedastic_bias(context.study.bias_sensitivity(j), slope)


def _matters(context: CheckContext, j: int, slope: float, z: float) -> bool:
    bias = _bias(context, j, slope, z)
    return bool(bias and is_material(bias, context.study.bias_sensitivity(j).z))


def _takes_multiplicative(context: CheckContext) -> bool:
    family = type(context.study.builder.family)
    return context.method.supports(family, [Feature.MULTIPLICATIVE_ERROR])


def _raw_columns(context: CheckContext, predictor: Predictor) -> tuple[list[InputColumn], Array]:
    columns = [column for column in context.columns if column.predictor is predictor]
    return columns, np.array([as_numbers(column.values) for column in columns])


def _with_advice(context: CheckContext, predictor: Predictor, j: int, evidence: str) -> Finding:
    """Offer the log scale only if this check would pass there, so that no advice is circular."""
    columns, values = _raw_columns(context, predictor)
    if predictor.recording.is_plain and _logarithm_suits(context, j, values):
        evidence += " On the log scale it is even enough."
        takes_it = _takes_multiplicative(context)
        if context.kind == "Cox" and not takes_it and _as_multiplicative(context, predictor, j):
            advice = "Use the method that takes a multiplicative error"
            return Finding(evidence, advice, f"{context.model_code}.set_params(method='auto')")
        if takes_it:
            statement = f"skmeasure.Multiplicative({lines.stated_error(context, predictor)})"
            stated = lines.error_variance(context, [(predictor, statement)])
            line = f"{context.model_code}.set_params(error_variance={stated})"
            advice = "State it as multiplicative, which keeps the coefficients in the raw units"
            return Finding(evidence, advice, line)
        # A curve's knots or cuts may be in the raw units.
        has_curve = context.spec.predictors.index(predictor) in context.spec.formula.curves
        if not (has_curve or (values == 0).any()):
            advice = (
                "This method does not take skmeasure.Multiplicative, so take logarithms. The "
                "coefficient is then that of the logarithm"
            )
            line = "; ".join(c.assignment(f"np.log({c.numeric_code})") for c in columns)
            return ColumnFinding(evidence, advice, line)
    return Finding(
        evidence,
        "Use a scale on which that variance is constant. Or pass each row's mean reading, with its "
        "variance in PerRow, or with its error's distribution from SciPy",
    )


def _as_multiplicative(context: CheckContext, predictor: Predictor, j: int) -> Decision | None:
    """Take the error as multiplicative, unless that changes what the true value is.

    A reading that is unbiased for log X has the mean X exp(σ² / 2). Where that factor could matter,
    only the user can say which scale is meant.
    """
    stated = unscaled(context.parameters["error_variance"])[0]
    is_named = isinstance(stated, Mapping) and predictor.name in stated
    is_reshaped = context.steps or (
        isinstance(context.table, PipelineTable) and not context.table.raw
    )
    error = predictor.error
    are_replicates = isinstance(error, Substudy) and error.interchangeable and not error.outside
    if is_reshaped or not (is_named and are_replicates and predictor.recording.is_plain):
        return None
    values = _raw_columns(context, predictor)[1]
    if (values == 0).any() or not _logarithm_suits(context, j, values):
        return None
    log_variance = np.var(np.ma.masked_invalid(np.log(values[1] / values[0]))) / 2
    bias = context.study.bias_sensitivity(j).z * log_variance / 2
    if bias > CORRECTABLE_BIAS:
        return None
    return Decision(
        predictor.name,
        AS_MULTIPLICATIVE,
        "Yes. Its error grows with its value, but is constant on the log scale, so it is fitted as "
        "Multiplicative",
        "change that this makes to the meaning of the true value (median, not mean), in SEs",
        float(bias),
        CORRECTABLE_BIAS,
        "pass waive=['growing']",
    )


def _logarithm_suits(context: CheckContext, j: int, values: Array) -> bool:
    """Whether these values, of shape (columns, rows), would pass this check as logarithms."""
    is_positive = (values > 0).any(axis=0)
    # A multiplicative error leaves a zero at zero, in every column.
    if len(values) < 2 or (values < 0).any() or (values[:, is_positive] == 0).any():
        return False
    pair = np.log(values[:2, (values[:2] > 0).all(axis=0) & (context.study.reading_weights(j) > 0)])
    if not (pair.size and pair.std(axis=1).all()):
        return False
    pair = (pair - pair.mean(axis=1, keepdims=True)) / pair.std(axis=1, keepdims=True)
    sizes = np.abs(pair[1] - pair[0])
    levels = pair.mean(axis=0) / pair.mean(axis=0).std()
    slope = np.mean(levels * sizes**2) / np.mean(sizes**2)
    ones = np.ones(len(levels))
    z = score_test(sizes / sizes.mean() - 1, ones, ones[None], levels, ones)
    return not _matters(context, j, slope, z)
