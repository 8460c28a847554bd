"""Decide what a sharp end of a noisy column means for the fit, and refuse if it cannot be fitted.

A floor at zero is natural, and is fitted as it stands. So is any other end that would bias little.
The rest are treated as limits, as if ``Censored`` had stated them.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from .._decision import Decision
from .._error_model.completion import first_reading
from .._input.error_specs import Role, Substudy
from .._input.predictor import Predictor
from .._input.table import PipelineTable
from .._methods.method import Feature
from .._numerics.batched import Array
from .._numerics.censored_regression import sides
from .._thresholds import FLOOR_SDS, MATERIAL_BIAS, MIN_VALUES_TO_CENSOR, NEGLIGIBLE_ERROR
from . import lines
from .context import CheckContext, ColumnFinding, Finding, Respecified
from .ends import SharpEnd, are_crowded
from .materiality import is_material

#: The summary repeats the answers to these questions, from after their "Yes." or "No."
FLOOR = "Are its low readings crowded?"
SHARP_END = "Is the sharp end of its readings treated as a limit?"
#: An external sample's end is examined if this share of the main study's readings lie beyond it.
_SHARE_BEYOND = 0.02
#: A scaler in single precision moves a zero by less than this many SDs of the error.
_ROUNDING = 1e-4
_BIAS_TEST = "bias from fitting it as it stands, in SEs"


@dataclass(frozen=True)
class _Column:
    """A corrected predictor's first readings, on the scale of their error."""

    context: CheckContext
    index: int
    predictor: Predictor
    #: Shape (rows,), both. A row without a reading has no weight.
    values: Array
    weights: Array
    #: The SD of one reading's error.
    sd: float

    def ends(self) -> Iterator[SharpEnd]:
        """Yield the sharp ends that no stated limit accounts for."""
        study = self.context.study
        rows = self.weights > 0
        clusters = study.sampling.clusters
        limits = study.readings.limits.get(self.index)
        for side in (-1, 1):
            if limits is not None and (sides(self.values, limits)[rows] == side).sum() > 1:
                continue
            end = SharpEnd.of(
                self.values[rows], side, self.sd, None if clusters is None else clusters[rows]
            )
            if end is None or not (end.is_heap or self._has_one_normal_error):
                continue
            gaps = np.inf if limits is None else np.abs(limits[(1 + side) // 2, rows] - end.limit)
            if end.is_heap or np.min(gaps) > end.width or not self.is_correctable(end):
                yield end

    @property
    def _has_one_normal_error(self) -> bool:
        """Any other error may be small at an end, which can then be sharp."""
        parameters = self.context.study.builder.parameters
        is_modelled = self.index in (*parameters.distributions, *parameters.heteroscedastic)
        return not (is_modelled or self.predictor.error.has_bars or self.predictor.error.mixture)

    def to_user(self, value: float) -> float:
        recording = self.predictor.recording
        in_model = float(recording.from_error_scale(np.array(value)))
        return (in_model - recording.intercept) / recording.slope

    def user_side(self, end: SharpEnd) -> int:
        recording = self.predictor.recording
        return end.side if recording.is_multiplicative or recording.slope > 0 else -end.side

    def is_floor(self, end: SharpEnd) -> bool:
        """Whether this end is the natural limit of a quantity that cannot change its sign."""
        recording = self.predictor.recording
        if self.user_side(end) > 0:
            return end.is_heap and not recording.is_multiplicative and self.is_zero(end.value)
        # These are the distances from zero of the end, and of the next value, in the model's units.
        values = recording.from_error_scale(end.value - end.side * np.array([0, end.gap]))
        first, second = np.sign(recording.slope) * (values - self._zero)
        # Whole numbers may well be commonest at 1. Above true zeros, there can be no lower limit.
        is_first_step = end.is_heap and abs(second - 2 * first) < _ROUNDING * first
        if recording.is_multiplicative:
            return is_first_step or self.index in self.context.study.readings.zeros
        reach = _ROUNDING if end.is_heap else FLOOR_SDS
        return bool(is_first_step or -_ROUNDING < first / self.sd < reach)

    @property
    def _zero(self) -> float:
        """What any scalers have made of the user's zero."""
        if self.context.steps:
            return self.context.traced_columns[self.predictor.positions[0]].zero
        return self.predictor.recording.intercept

    def is_zero(self, value: float) -> bool:
        return abs(value - self._zero) < _ROUNDING * self.sd

    def is_crowded(self) -> bool:
        """Whether it is a positive quantity, whose low readings have less than the stated error."""
        recording = self.predictor.recording
        values = np.sign(recording.slope) * (self.values[self.weights > 0] - self._zero)
        is_positive = recording.is_plain and values.min() > -_ROUNDING * self.sd
        return is_positive and self._has_one_normal_error and are_crowded(values, self.sd)

    def is_correctable(self, end: SharpEnd) -> bool:
        context = self.context
        builder = context.study.builder
        needed = [Feature.CENSORING]
        if builder.terms.nonlinear_names:
            needed.append(Feature.NOISY_PRODUCTS)
        if self.is_mixed or not context.method.supports(type(builder.family), needed):
            return False
        # Truncation leaves no trace of how many rows it took, which any model for X would need. So
        # would a biased reading's regression on the true value.
        return end.is_heap or (context.method.assumes == "nothing" and not self.is_biased)

    @property
    def is_biased(self) -> bool:
        return Role.BIASED in self.predictor.error.roles

    @property
    def is_mixed(self) -> bool:
        """Whether a pipeline's step mixes it with other columns before the model sees it."""
        table = self.context.table
        return isinstance(table, PipelineTable) and table.raw is None

    def seen(self, end: SharpEnd) -> str:
        """Say what the end looks like, in the user's units."""
        extreme = "lowest" if self.user_side(end) < 0 else "highest"
        place = f"its {extreme} value, {self.to_user(end.value):.6g}"
        if end.is_heap:
            return f"{end.n_rows:,} readings are heaped at {place}"
        return f"{end.n_rows:,} readings are close to {place}, where they stop abruptly"


def _columns(context: CheckContext) -> Iterator[_Column]:
    study = context.study
    for j, predictor in context.corrected_predictors():
        # Least squares needs only a biased reading's best linear fit to the true value.
        is_harmless = study.error_use.variance_only and Role.BIASED in predictor.error.roles
        ratio = study.variables.error_ratios[context.spec.noisy_variables[j]]
        if predictor.error.berkson or is_harmless or ratio < NEGLIGIBLE_ERROR:
            continue
        values = first_reading(study.readings, j)
        # A sensitivity analysis multiplies the error variance on purpose.
        sd = (study.reading_variance(j, 0) / max(1, context.spec.factor)) ** 0.5
        weights = study.reading_weights(j) * np.isfinite(values)
        yield _Column(context, j, study.builder.spec.noisy[j], values, weights, sd)


def find_cut_offs(context: CheckContext) -> Finding | None:
    """Log a decision for each sharp end. Raise ``Respecified`` if any is to be a limit."""
    spec = context.spec
    predictors = list(spec.predictors)
    censoring = []
    for column in _columns(context):
        name = column.predictor.name
        ends = list(column.ends())
        floor = next(filter(column.is_floor, ends), None)
        has_lower_end = any(column.user_side(end) < 0 for end in ends)
        has_floor = floor is not None or (not has_lower_end and column.is_crowded())
        if has_floor and not column.predictor.recording.is_multiplicative:
            context.decisions.append(Decision(name, FLOOR, _floor_answer(column, floor)))
        for end in (end for end in ends if end is not floor):
            # A short scale ends sharply by its nature, and a taper would leave little of it.
            if len(np.unique(column.values[column.weights > 0])) < MIN_VALUES_TO_CENSOR:
                continue
            sensitivity = context.study.bias_sensitivity(column.index)
            # An error that leaves X no variance is refused later, with a clearer message.
            if sensitivity.unreliability >= 1 and not (end.is_heap and column.is_correctable(end)):
                continue
            z = sensitivity.z
            bias = z * end.bias(context.study, column.index, column.values, column.weights)
            evidence = _BIAS_TEST, bias, MATERIAL_BIAS
            if bias > MATERIAL_BIAS and column.is_correctable(end):
                owner = spec.owners[spec.noisy_variables[column.index]]
                predictors[owner], statement = _with_limit(predictors[owner], column, end)
                answer = f"Yes. {column.seen(end)}, so it is fitted as Censored(..., {statement})"
                override = "pass waive=['cut_off']"
                censoring.append(Decision(name, SHARP_END, answer, *evidence, override))
            elif is_material(bias, z):
                return _refusal(column, end, bias)
            else:
                answer = f"No. {column.seen(end)}, but that biases the fit too little to matter"
                override = "state a limit with Censored"
                context.decisions.append(Decision(name, SHARP_END, answer, *evidence, override))
    if censoring:
        raise Respecified(replace(spec, predictors=tuple(predictors)), censoring)
    return _truncated_sample(context)


def _floor_answer(column: _Column, end: SharpEnd | None) -> str:
    if not (end and end.is_heap and column.is_zero(end.value)):
        return (
            "Yes. Its lowest readings lie closer together than the stated error allows, but every "
            "row is fitted with that error. If the error grows with the value, state that with "
            "Multiplicative. State any detection limit with Censored"
        )
    return (
        f"Yes. {end.n_rows:,} readings are zero. They are taken as true zeros and not as a limit, "
        "so every row is fitted with the stated error. If they are under a detection limit, state "
        "it with Censored. If the error grows with the value, state that with Multiplicative"
    )


def _with_limit(predictor: Predictor, column: _Column, end: SharpEnd) -> tuple[Predictor, str]:
    """Give a predictor a limit at this end, and write that as the user would."""
    if isinstance(predictor.error, Substudy):
        predictor = replace(predictor, error=predictor.error.with_limit(end.side, end.limit))
    recording = predictor.recording
    limit = column.to_user(end.limit)
    if column.user_side(end) < 0:
        return replace(predictor, recording=replace(recording, below=limit)), f"below={limit:.6g}"
    return replace(predictor, recording=replace(recording, above=limit)), f"above={limit:.6g}"


def _refusal(column: _Column, end: SharpEnd, bias: float) -> Finding:
    """Refuse an end that matters, and that this method cannot treat as a limit."""
    context = column.context
    cause = "It may be a detection limit, or a cap on the answers"
    if not end.is_heap:
        cause = "Rows may have been kept by their reading, or the error may be smaller there"
    evidence = (
        f"In {column.predictor.name!r}, {column.seen(end)}. {cause}. If so, this fit would be "
        f"biased by about {bias:.1f} standard errors."
    )
    if column.is_mixed:
        return Finding(evidence, "Let that column reach the model through scalers only")
    if (
        not end.is_heap
        and context.spec.noisy_variables[column.index] in context.study.variables.missing
    ):
        reading = context.first_column(column.predictor)
        code = reading.numeric_code
        value = column.to_user(end.value)
        advice = "If its missing readings are the ones beyond that value, give them that value"
        line = reading.assignment(f"np.where(np.isnan({code}), {value!r}, {code})")
        return ColumnFinding(evidence, advice, line)
    if column.is_biased and context.two_phase_fit_takes_it:
        advice = "Use the two-phase fit, which assumes nothing about the error"
        return Finding(evidence, advice, context.two_phase_code)
    if not end.is_heap and (column.is_biased or context.in_calibrator):
        return Finding(
            evidence, "This model cannot allow for that, and needs the rows left out too"
        )
    advice = "This method cannot allow for that, so use one that does"
    if context.kind == "Cox":
        return Finding(evidence, advice, f"{context.model_code}.set_params(method='auto')")
    return Finding(evidence, advice, context.estimator_code(f"MeasurementError{context.kind}"))


def _truncated_sample(context: CheckContext) -> Finding | None:
    """Find an external sub-study that lacks the readings at one end of the main study's."""
    study = context.study
    for j, predictor in context.corrected_predictors():
        error = predictor.error
        # A calibration line, unlike an error model, is valid in rows selected by their reading.
        if not (isinstance(error, Substudy) and error.outside and error.transport == "error"):
            continue
        values = error.outside.readings[0]
        values = values[np.isfinite(values)]
        main = study.readings.noisy[j][1][0]
        sd = study.reading_variance(j, 0) ** 0.5
        # Truncation can mimic heteroscedastic error, so the main study's range is consulted.
        for side, is_beyond in ((-1, main < values.min()), (1, main > values.max())):
            is_tested = is_beyond.mean() > _SHARE_BEYOND and j not in study.readings.limits
            if not (is_tested and (end := SharpEnd.of(values, side, sd))) or end.is_heap:
                continue
            z = study.bias_sensitivity(j).z
            if is_material(z * end.bias(study, j, values, np.ones(len(values))), z):
                return _transport_finding(context, predictor, float(is_beyond.mean()))
    return None


def _transport_finding(context: CheckContext, predictor: Predictor, share: float) -> Finding:
    evidence = (
        f"In data, the readings of {predictor.name!r} stop abruptly, and {share:.0%} of those in X "
        "lie beyond them. That sample may have been chosen by its readings."
    )
    advice = "If so, and it is from the same population, carry over its calibration"
    statement = lines.with_recording(predictor, "replace(stated, transport='calibration')")
    errors = lines.error_variance(context, [(predictor, statement)])
    start = f"from dataclasses import replace; {lines.external_sample(context, predictor)}"
    line = f"{start}; {context.model_code}.set_params(error_variance={errors})"
    return Finding(evidence, advice, line)
