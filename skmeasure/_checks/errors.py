"""Find readings that contradict the error model, by enough to move a slope."""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from .._error_model.substudies.error_shape import heteroscedastic_bias
from .._error_model.substudies.fitting import resolution
from .._input.error_specs import Role, Substudy
from .._input.predictor import Predictor
from .._numerics.batched import Array
from .._thresholds import (
    HETEROSCEDASTIC_REPLICATES_Z,
    MATERIAL_BIAS,
    TRUNCATION_P,
    UNEQUAL_REPLICATES_Z,
)
from .context import CheckContext, Finding, InputColumn
from .filled import error_sd
from .suspect_rows import is_spike

_LEAST_PAIRS, _SAMPLE_ROWS = 20, 5000
#: Rounding and a liking for round numbers can make ties this many times as common as a step.
_HEAPING = 2.0
#: The end of a column is this many SDs of the error wide, and too full at this chance.
_END = 0.25
# The share of the study's readings past the end of another sample's that makes it a cut.
_BEYOND = 0.02


def _corrected(context: CheckContext) -> Iterator[tuple[int, Predictor]]:
    study = context.study
    return ((j, context.spec.noisy[j]) for j in sorted(study.builder.noisy_indices))


def _columns(context: CheckContext, predictor: Predictor, role: Role) -> list[InputColumn]:
    roles = np.take(predictor.error.roles, predictor.error.present)
    own = (
        each for each in context.given if each.predictor is predictor and each.place < len(roles)
    )
    return sorted((each for each in own if roles[each.place] == role), key=lambda each: each.place)


def _pairs(context: CheckContext) -> Iterator[tuple[int, InputColumn, InputColumn, Array, Array]]:
    """Each two replicates or references: the variable, the columns, their values and a mask."""
    for j, predictor in enumerate(context.spec.noisy):
        for first, second in combinations(_columns(context, predictor, Role.UNBIASED), 2):
            values = context.study.readings.noisy[j][1][[first.place, second.place]]
            if (both := np.isfinite(values).all(axis=0) & context.used).sum() >= _LEAST_PAIRS:
                yield j, first, second, values[:, both], both


def copied(context: CheckContext) -> Finding | None:
    for j, first, second, values, _ in _pairs(context):
        gaps, step = np.abs(values[1] - values[0]), resolution(values)
        if not (ties := int(np.sum(gaps == 0))):
            continue
        # Under normal error, a gap of one step is this much rarer than none.
        fall = np.exp(min(step**2 / (np.mean(gaps**2) + 1e-300) / 2, 20))
        allowed = _HEAPING * fall * (1 + np.sum((gaps > 0) & (gaps < 1.5 * step)) / 2)
        if ties < len(gaps):
            if not (is_spike(ties, allowed) and j in context.study.builder.noisy_indices):
                continue
            bias_sensitivity, odds = (
                context.study.bias_sensitivity(j),
                (ties - allowed) / (len(gaps) - ties + allowed),
            )
            if 2 * odds * bias_sensitivity.unreliability * bias_sensitivity.z < MATERIAL_BIAS:
                continue
        return _copies(first, second, ties, len(gaps), "far more than rounding explains")
    for first, true, (reading, values) in context.validated():
        if np.isfinite(values).all() and (ties := int(np.sum(reading == values))) > len(values) / 2:
            why = "and has no gaps, as if they had been filled from the reading"
            return _copies(first, true, ties, len(values), why)
    return None


def _copies(first: InputColumn, second: InputColumn, ties: int, count: int, why: str) -> Finding:
    return Finding(
        f"Column {second.name!r} equals {first.name!r} in {ties:,} of {count:,} rows, {why}. A "
        "copy is no second measurement, and hides the error.",
        "Mark the copies as missing",
        f"{second.code} = np.where({second.code} == {first.code}, np.nan, {second.code})",
    )


class _Tails(NamedTuple):
    """Readings whose ends should be soft."""

    variable: int
    name: str
    values: Array
    sd: float
    clusters: Array | None
    #: Those of "lowest" and "highest" that are in question.
    sides: tuple[str, ...] = ("lowest", "highest")


def _tails(context: CheckContext) -> Iterator[_Tails]:
    study = context.study
    parameters, clusters = study.builder.parameters, study.sampling.clusters
    plain = {
        predictor.name: j
        for j, predictor in _corrected(context)
        if not (predictor.error.has_bars or predictor.error.mixture)
        and j not in {*parameters.distributions, *parameters.heteroscedastic}
    }
    for tally in context.tallies:
        predictor = tally.given.predictor
        if predictor and predictor.name in plain and (sd := error_sd(context, tally)):
            rows, name = context.used & np.isfinite(tally.numbers), f"Column {tally.given.name!r}"
            own = None if clusters is None else clusters[rows]
            yield _Tails(plain[predictor.name], name, tally.numbers[rows], sd, own)
    for j, predictor in _corrected(context):
        # A calibration line is right for rows that were chosen by their reading.
        if (
            isinstance(error := predictor.error, Substudy)
            and error.outside
            and error.transport == "error"
        ):
            values, name = error.outside.readings[0], f"In data, the reading of {predictor.name!r}"
            values, ours = values[np.isfinite(values)], study.readings.noisy[j][1][0]
            # The cut itself can pass for a growing error, so the study's readings judge it.
            beyond = {"lowest": ours < values.min(), "highest": ours > values.max()}
            sides = tuple(side for side, rows in beyond.items() if rows.mean() > _BEYOND)
            yield _Tails(j, name, values, study.reading_variance(j, 0) ** 0.5, None, sides)


def cut_off(context: CheckContext) -> Finding | None:
    for j, name, values, sd, clusters, sides in _tails(context):
        # A sensitivity analysis multiplies the error on purpose.
        sd /= max(1, context.spec.factor) ** 0.5
        step = resolution(values[:: 1 + len(values) // _SAMPLE_ROWS])
        # Normal error makes a tail fall by no more than this factor over the end.
        fall = np.exp(-np.sqrt(2 * np.log(len(values))) * (_END + step / sd))
        for side in sides:
            end = values.min() if side == "lowest" else values.max()
            near = np.flatnonzero(np.abs(values - end) <= _END * sd)
            # Rows that share an unrounded reading, or a cluster, may be one unit.
            units = values[near] if not step else near if clusters is None else clusters[near]
            if (1 - fall) ** (len(np.unique(units)) - 1) > TRUNCATION_P:
                continue
            # A cut takes this fraction of the error out of the readings' variance.
            lost = len(near) / len(values) / (_END * sd + step / 2) * abs(end - values.mean())
            bias_sensitivity = context.study.bias_sensitivity(j)
            bias = min(lost, 1) * bias_sensitivity.unreliability * bias_sensitivity.z
            # An error that leaves the true value no variance has a refusal of its own.
            if 0 < 1 - bias_sensitivity.unreliability < bias / MATERIAL_BIAS:
                return context.uncut(
                    f"{name} ends more sharply than an error with SD {sd:.3g} allows: "
                    f"{len(near):,} rows lie within {_END * sd:.3g} of its {side} reading, "
                    f"{end:.6g}. Rows seem to have been kept by their reading, or else the error "
                    "is smaller there."
                )
    return None


def rescaled(context: CheckContext) -> Finding | None:
    study = context.study
    for j, first, second, values, both in _pairs(context):
        weights = study.sampling.weights[both]
        share, weights = weights.sum(), weights / weights.sum()
        ours, theirs = values - (values @ weights)[:, None]
        parts = weights * (theirs**2 - ours**2)
        z = abs(parts.sum()) / (np.linalg.norm(parts - weights * parts.sum()) + 1e-300)
        if (
            j in study.estimation.by_reading
            or j not in study.builder.noisy_indices
            or z < UNEQUAL_REPLICATES_Z
        ):
            continue
        ratio = np.sqrt(weights @ theirs**2 / (weights @ ours**2 + 1e-300))
        # Either their mean is on a scale between the two, or the rows with only the first have
        # another error than the pairs show.
        if abs(ratio - 1) * (1 - share / 2) * study.bias_sensitivity(j).z > MATERIAL_BIAS:
            key = context.key(context.spec.noisy[j])
            reference = f"Reference([{first.key!r}], readings=[{second.key!r}])"
            return Finding(
                f"Column {second.name!r} varies {ratio:.2f} times as much as {first.name!r}, in "
                f"the {both.sum():,} rows that hold both. They are on different scales, their "
                "errors differ in size, or one is shifted in some rows, so they are no replicates.",
                "Put them in the same units. If they are different instruments, name the unbiased "
                "one as the reference, in regression calibration",
                f"error_variance = {{{key!r}: skmeasure.{reference}}}",
            )
    return None


def growing(context: CheckContext) -> Finding | None:
    study = context.study
    for j, predictor in () if study.variance_only else _corrected(context):
        parameters, errors = study.builder.parameters, study.estimation.errors.get(j)
        if errors is None or j in parameters.heteroscedastic or j in study.estimation.by_reading:
            continue
        slope, z = errors.heteroscedasticity(parameters)
        if (
            abs(z) > HETEROSCEDASTIC_REPLICATES_Z
            and heteroscedastic_bias(study.bias_sensitivity(j), slope) > MATERIAL_BIAS
        ):
            keys = [each.key for each in context.given if each.predictor is predictor]
            code = f"X[{keys}]" if context.first(predictor).header.labels else f"X[:, {keys}]"
            return Finding(
                f"The error of {predictor.name!r} follows the value, or is skewed: in "
                f"{len(errors.members):,} rows its variance changes by {slope:+.0%} for each SD.",
                "Use a scale on which it is even, such as the logarithm. With "
                f"curves={{{context.key(predictor)!r}: np.exp}} the coefficient stays in the raw "
                f"units",
                f"{code} = np.log({code})",
            )
    return None
