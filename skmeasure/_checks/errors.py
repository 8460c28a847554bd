"""Find readings that contradict the error model, by enough to move a slope."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from .._data.estimation import resolution
from .._data.sources import Source
from .._data.substudies.shape import growth_bias
from .._numerics.batched import Array
from .case import MATERIAL, UNCUT, Case, Finding, Given
from .filled import error_sd
from .suspects import is_spike

_SIGNIFICANT, _LEAST_PAIRS = 4.5, 20
#: Rounding and a liking for round numbers can make ties this many times as common as a step.
_HEAPING = 2.0
#: The end of a column is this many SDs of the error wide, and too full at this chance.
_END, _CHANCE = 0.25, 1e-6


def _corrected(case: Case) -> Iterator[tuple[int, Source]]:
    study = case.study
    return ((j, case.statement.noisy[j]) for j in sorted(study.encoder.places))


def _pairs(case: Case) -> Iterator[tuple[int, Given, Given, Array, Array]]:
    """Each two columns of replicates: the variable, the columns, their values and a mask."""
    for j, source in _corrected(case):
        own = [each for each in case.given if each.source is source] * source.error.interchangeable
        for first, second in combinations(sorted(own, key=lambda each: each.place), 2):
            values = case.study.readings.noisy[j][1][[first.place, second.place]]
            if (both := np.isfinite(values).all(axis=0) & case.used).sum() >= _LEAST_PAIRS:
                yield j, first, second, values[:, both], both


def copied(case: Case) -> Finding | None:
    for j, first, second, values, _ in _pairs(case):
        gaps, step = np.abs(values[1] - values[0]), resolution(values)
        ties = int(np.sum(gaps == 0))
        if not 0 < ties < len(gaps):
            continue
        # Under normal error, a gap of one step is this much rarer than none.
        fall = np.exp(min(step**2 / np.mean(gaps**2) / 2, 20))
        allowed = _HEAPING * fall * (1 + np.sum((gaps > 0) & (gaps < 1.5 * step)) / 2)
        share, stakes = (ties - allowed) / len(gaps), case.study.stakes
        if (
            is_spike(ties, allowed)
            and 2 * share / (1 - share) * stakes(j).unreliability * stakes(j).z > MATERIAL
        ):
            return Finding(
                f"Column {second.name!r} equals {first.name!r} in {ties:,} of {len(gaps):,} rows, "
                "far more than rounding explains. A copy is no second reading, and hides the "
                "error.",
                "Mark the copies as missing",
                f"{second.code} = np.where({second.code} == {first.code}, np.nan, {second.code})",
            )
    return None


def cut_off(case: Case) -> Finding | None:
    study = case.study
    for tally in case.tallies:
        source = tally.given.source
        if not (source and (sd := error_sd(case, tally))) or source.error.has_bars:
            continue
        j, parameters = case.statement.noisy.index(source), study.encoder.parameters
        if (
            j not in study.encoder.places
            or source.error.law
            or j in parameters.laws
            or j in parameters.grown_over
        ):
            continue
        # A sensitivity analysis multiplies the error on purpose.
        rows, sd = case.used & np.isfinite(tally.numbers), sd / max(1, case.statement.factor) ** 0.5
        values, step = tally.numbers[rows], resolution(tally.ordered)
        # Normal error makes a tail fall by no more than this factor over the end.
        fall = np.exp(-np.sqrt(2 * np.log(len(values))) * (_END + step / sd))
        for end, side in ((values.min(), "lowest"), (values.max(), "highest")):
            near = np.abs(values - end) <= _END * sd
            clusters = study.sampling.clusters
            units = (
                values
                if not step
                else np.arange(len(values))
                if clusters is None
                else clusters[rows]
            )
            if (1 - fall) ** (len(np.unique(units[near])) - 1) > _CHANCE:
                continue
            # A cut takes this fraction of the error out of the readings' variance.
            lost = near.mean() / (_END * sd + step / 2) * abs(end - values.mean())
            stakes = study.stakes(j)
            # An error that leaves the true value no variance has a refusal of its own.
            left = 1 - stakes.unreliability
            if 0 < left < min(lost, 1) * stakes.unreliability * stakes.z / MATERIAL:
                return Finding(
                    f"Column {tally.given.name!r} ends more sharply than an error with SD "
                    f"{sd:.3g} allows: {near.sum():,} rows lie within {_END * sd:.3g} of its "
                    f"{side} reading, {end:.6g}. Rows seem to have been kept by their reading, or "
                    "else the error is smaller there.",
                    *UNCUT,
                )
    return None


def rescaled(case: Case) -> Finding | None:
    study = case.study
    for j, first, second, values, both in _pairs(case):
        weights = study.sampling.weights[both]
        share, weights = weights.sum(), weights / weights.sum()
        ours, theirs = values - (values @ weights)[:, None]
        parts = weights * (theirs**2 - ours**2)
        z = abs(parts.sum()) / (np.linalg.norm(parts - weights * parts.sum()) + 1e-300)
        if j in study.estimation.by_reading or z < _SIGNIFICANT:
            continue
        ratio = np.sqrt(weights @ theirs**2 / (weights @ ours**2 + 1e-300))
        # The mean is on a scale between the two, and the gap between them counts as error.
        if (abs(ratio - 1) * share + (ratio - 1) ** 2) / 2 * study.stakes(j).z > MATERIAL:
            key = case.key(case.statement.noisy[j])
            reference = f"Reference([{first.key!r}], readings=[{second.key!r}])"
            return Finding(
                f"Column {second.name!r} varies {ratio:.2f} times as much as {first.name!r}, in "
                f"the {both.sum():,} rows that hold both. They are on different scales, or their "
                "errors differ in size, so they are no replicates.",
                "Put them in the same units. If they are different instruments, name the unbiased "
                "one as the reference",
                f"error_variance = {{{key!r}: skmeasure.{reference}}}",
            )
    return None


def growing(case: Case) -> Finding | None:
    study = case.study
    for j, source in _corrected(case):
        parameters, errors = study.encoder.parameters, study.estimation.errors.get(j)
        if errors is None or j in parameters.grown_over or j in study.estimation.by_reading:
            continue
        slope, z = errors.growth(parameters)
        if abs(z) > _SIGNIFICANT and growth_bias(study.stakes(j), slope) > MATERIAL:
            keys = [each.key for each in case.given if each.source is source]
            code = f"X[{keys}]" if case.first(source).header.labels else f"X[:, {keys}]"
            return Finding(
                f"The error of {source.name!r} follows the value, or is skewed: in "
                f"{len(errors.members):,} rows its variance changes by {slope:+.0%} for each SD.",
                "Use a scale on which it is even, such as the logarithm. With "
                f"curves={{{case.key(source)!r}: np.exp}} the coefficient stays in the raw units",
                f"{code} = np.log({code})",
            )
    return None
