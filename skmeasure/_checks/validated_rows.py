"""Checks of the error model against the rows that hold true values or references."""

from collections.abc import Callable, Iterator
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np
from scipy import special

from .._error_model.substudies.error_shape import curvature_bias
from .._error_model.substudies.observed_errors import ObservedErrors
from .._inference.solving import Solved, solve_study
from .._input.error_specs import Role, Substudy
from .._input.predictor import Predictor
from .._input.readings import read_predictors
from .._methods import TwoPhase
from .._methods.method import Consistency
from .._numerics.batched import Array
from .._solve.solution import Control
from .._study.two_phase import TwoPhaseStudy, prepare_phases
from .._thresholds import (
    CURVED_READING_Z,
    ROWS_PER_AUGMENTED_TERM,
    STRAY_RECORD_RATIO,
    STRAY_TRUE_VALUE_SDS,
    TWO_PHASE_DISTANCE_P,
)
from . import lines
from .columns import as_numbers
from .context import CheckContext, ColumnFinding, Finding
from .materiality import critical_z, fits_differ, is_material, variance_matters

#: The median absolute deviation of a normal variable, in SDs.
_NORMAL_MAD = 0.6745
#: Fewer validated rows cannot show that one of them is apart from the rest.
_MIN_ROWS = 20
#: More rows than this are no slips, but a tail of true values that the reading misses.
_MAX_STRAYS = 5
#: Two fits may be equal to first order. What is left of their difference is given this SD, in
#: standard errors of the two-phase fit.
_SECOND_ORDER = 0.25


def find_stray_records(context: CheckContext) -> Finding | None:
    """Find a few true values that are far both from their readings and from the other true values.

    A slip in a reading is part of the error, and is modelled. These are likelier slips in the true
    values, which every part of the error model takes at their word.
    """
    if not context.method.corrects():
        return None
    for sample in _validation_samples(context):
        values = sample.values
        rows = np.flatnonzero(np.isfinite(values).all(axis=0))
        if len(rows) < _MIN_ROWS:
            continue
        reading, truth = values[:, rows]
        is_stray = _robust_scores(truth) > np.maximum(
            STRAY_TRUE_VALUE_SDS, 2 * _robust_scores(reading)
        )
        if not (0 < is_stray.sum() <= _MAX_STRAYS and np.ptp(truth[~is_stray])):
            continue
        line = np.polynomial.Polynomial.fit(truth[~is_stray], reading[~is_stray], 1)
        squares = (reading - line(truth)) ** 2
        share = squares @ is_stray / (squares.sum() + 1e-300)
        strays = rows[is_stray].tolist()
        if share > STRAY_RECORD_RATIO * (1 - share) and _strays_matter(
            context, sample, strays, share
        ):
            is_marked = f"np.isin(np.arange({values.shape[1]}), {strays})"
            kind = ColumnFinding if sample.predictor.error.is_internal else Finding
            return kind(
                f"{sample.label} is far from the other true values, and from the reading, in these "
                f"rows, counting from 0: {strays}. They hold {share:.0%} of the squared error in "
                f"{len(rows):,} validated rows. A value may have been swapped with another "
                "column's, or mistyped.",
                "If so, correct them, or mark them as not validated",
                sample.assignment(f"np.where({is_marked}, np.nan, {sample.code})"),
            )
    return None


class _ValidationSample(NamedTuple):
    predictor: Predictor
    label: str
    #: The expression for its true values, and the function that writes their replacement.
    code: str
    assignment: Callable[[str], str]
    #: Shape (2, rows): the readings and the true values.
    values: Array


def _validation_samples(context: CheckContext) -> Iterator[_ValidationSample]:
    for _, true, values in context.validated_pairs():
        assert true.predictor
        with_weight = np.where(context.counted(true), values, np.nan)
        label = f"Column {true.name!r}"
        yield _ValidationSample(
            true.predictor, label, true.numeric_code, true.assignment, with_weight
        )
    for predictor in context.spec.noisy:
        error = predictor.error
        if isinstance(error, Substudy) and error.outside and Role.TRUE in error.roles:
            label = f"In data, the true value of {predictor.name!r}"
            code = _in_data(error, "stated.column")
            start = f"{lines.external_sample(context, predictor)}; {code} = "
            yield _ValidationSample(
                predictor, label, code, partial(add, start), error.outside.readings
            )


def _strays_matter(
    context: CheckContext, sample: _ValidationSample, strays: list[int], share: float
) -> bool:
    """Judge rows that hold this share of the squared error."""
    if not sample.predictor.error.is_internal:
        return variance_matters(context.study, context.spec.places[sample.predictor.name], share)
    others = ~np.isin(np.arange(sample.values.shape[1]), strays)
    return fits_differ(context.full_fit, context.calibration_fit(others))


def _in_data(error: Substudy, column_code: str) -> str:
    """Return the expression for a column of an external sample."""
    assert error.outside
    is_frame = error.outside.table.header.labels is not None
    return f"stated.data[{column_code}]" if is_frame else f"stated.data[:, {column_code}]"


def _robust_scores(values: Array) -> Array:
    """Return the distances from the median, in SDs that are estimated without the outliers."""
    distances = np.abs(values - np.median(values))
    return distances / max(
        np.median(distances) / _NORMAL_MAD, np.quantile(distances, 0.9) / 2, 1e-300
    )


def find_curved_reading(context: CheckContext) -> Finding | None:
    study = context.study
    parameters = study.builder.parameters
    for predictor, errors in context.observed_errors():
        j = errors.variable
        if errors.paired or j in parameters.single_reference:
            continue
        curvature, z = errors.curvature(parameters)
        if z < critical_z(CURVED_READING_Z, len(context.spec.noisy)):
            continue
        sensitivity = study.bias_sensitivity(j)
        if not is_material(curvature_bias(sensitivity, curvature), sensitivity.z):
            continue
        evidence = (
            f"The reading of {predictor.name!r} does not follow one line in its true value: in "
            f"{len(errors.members):,} rows its slope changes by {2 * curvature:+.0%} for each SD "
            f"(z = {z:.1f}). It may be curved, or have another slope in some rows. Either would "
            "be mistaken for a curve in the outcome."
        )
        if context.two_phase_fit_takes_it:
            advice = "Use the two-phase fit, which assumes nothing about the error"
            return Finding(evidence, advice, context.two_phase_code)
        if not predictor.recording.is_plain:
            return Finding(evidence, "Transform the reading so that it follows one line")
        advice = (
            "The two-phase fit needs a binary, continuous or count outcome, a reading in every "
            "row, and rows with every true value. So straighten the reading instead"
        )
        line = _straightening_code(context, predictor, errors, curvature)
        return ColumnFinding(evidence, advice, line)
    return None


def _straightening_code(
    context: CheckContext, predictor: Predictor, errors: ObservedErrors, curvature: float
) -> str:
    """Return the line for an exponential of the reading whose curvature cancels the reading's."""
    parameters = context.study.builder.parameters
    j = errors.variable
    rate = -2 * curvature / (parameters.loadings[errors.column, j] * parameters.scales[j])
    centre = parameters.shifts[errors.column, 0]
    reading = context.first_column(predictor)
    # Behind a pipeline's steps the line is for the raw column, whose units differ.
    raw = as_numbers(reading.values)
    held = context.study.readings.noisy[j][1][0]
    has_reading = np.isfinite(held)
    intercept, slope = np.polynomial.polynomial.polyfit(held[has_reading], raw[has_reading], 1)
    straightened = f"np.exp({rate / slope:.3g} * ({{}} - {intercept + slope * centre:.6g}))"
    line = reading.assignment(straightened.format(reading.numeric_code))
    error = predictor.error
    if isinstance(error, Substudy) and error.outside:
        code = _in_data(error, repr(reading.key))
        line += f"; {lines.external_sample(context, predictor)}"
        line += f"; {code} = {straightened.format(code)}"
    return line


def find_dependent_errors(context: CheckContext) -> Finding | None:
    solved = context.solved
    if not (solved and solved.study.builder.has_states):
        return None
    categories = solved.study.estimation.categories
    if not (categories and categories.links):
        return None
    other = _two_phase_fit(context, solved) if context.has_two_phases else None
    if other and not fits_differ(solved.fit, other.fit):
        return None
    j, name = categories.links[0]
    return Finding(
        f"In the validated rows, the errors of {context.spec.validated_predictors[j].name!r} "
        f"depend on {name}, which is misclassified too. This method takes the two as independent.",
        "Use the two-phase fit, which does not. It needs rows that hold every true value",
        context.two_phase_code if context.two_phase_fit_takes_it else "",
    )


def find_distance_from_two_phases(context: CheckContext) -> Finding | None:
    """Compare a consistent method's fit with the two-phase fit, as in Hausman's (1978) test.

    Both estimate the same coefficients if the error model is right, but only the first needs it.
    """
    solved = context.solved
    is_consistent = context.method.consistency in (Consistency.ALWAYS, Consistency.IF_X_FITS)
    if not (solved and is_consistent and solved.fit.builder.corrects and context.has_two_phases):
        return None
    # A penalised fit, and one under a scaled error, do not claim to estimate those coefficients.
    if solved.study.problem.penalty or solved.fit.builder.spec.factor != 1:
        return None
    other = _two_phase_fit(context, solved)
    if other is None:
        return None

    # The comparison is in the first fit's standardised terms, so that no column's origin matters.
    units = solved.fit.units
    to_standard = np.linalg.pinv(solved.to_user)
    estimates = solved.fit.estimated
    difference = to_standard @ (other.fit.wald.estimates - solved.fit.wald.estimates)
    deviations = to_standard @ other.to_user @ other.deviations
    other_variances = np.diag(
        to_standard @ np.nan_to_num(other.fit.wald.covariance) @ to_standard.T
    )
    variances = np.diag(solved.fit.sandwich.covariance)
    # Only the part of each variance that comes from the sampling units is shared.
    shared = np.sum(deviations * solved.deviations, axis=1)
    least = _SECOND_ORDER**2 * other_variances
    z = np.abs(difference) / np.sqrt(
        np.maximum(variances + other_variances - 2 * shared, 0) + least
    )
    matters = is_material(difference / np.sqrt(variances), estimates / np.sqrt(variances))
    compared = np.arange(1 if len(z) > 1 else 0, len(z))
    worst = compared[np.argmax((z * matters)[compared])]
    threshold = -special.stdtrit(
        other.fit.sandwich.df.min(), TWO_PHASE_DISTANCE_P / len(compared) / 2
    )
    if not (matters[worst] and z[worst] > threshold):
        return None
    term = units.kept[worst]
    return Finding(
        f"The validated rows contradict the error model. It gives {units.terms.names[term]!r} the "
        f"coefficient {solved.fit.wald.estimates[term]:.3g}, where the two-phase fit, which "
        f"assumes nothing about the error, gives {other.fit.wald.estimates[term]:.3g} (z = "
        f"{z[worst]:.1f}). The error may depend on other columns, or on the outcome, in a way "
        "that the model lacks; or the outcome's model may lack a term.",
        "Use the two-phase fit",
        context.two_phase_code,
    )


def _two_phase_fit(context: CheckContext, solved: Solved) -> Solved | None:
    """Fit the same terms in two phases. Return None if that fit is no standard to judge by."""
    study = solved.study
    spec = study.builder.spec.for_two_phases()
    try:
        readings = read_predictors(context.table, spec, study.sampling.weights > 0)
        phases = prepare_phases(readings, study.outcome, study.sampling, study.builder.family, 0.0)
        assert isinstance(phases, TwoPhaseStudy)
        rows_per_term = min(map(len, phases.problem.groups)) / phases.problem.n_terms
        if rows_per_term < ROWS_PER_AUGMENTED_TERM or phases.first_phase.validated.all():
            return None
        method = TwoPhase(phases.first_phase)
        other = solve_study(phases, method, Control(100, 1e-6), is_comparison=True)
    except ValueError:
        return None
    has_same_terms = other.fit.units.terms.names == solved.fit.units.terms.names
    is_comparable = has_same_terms and np.array_equal(other.fit.units.kept, solved.fit.units.kept)
    return other if is_comparable and not (other.fit.separation or solved.fit.separation) else None
