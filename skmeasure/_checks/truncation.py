"""Find readings that end more sharply than their error allows, as if rows were kept by them.

With normal error of SD σ, the density of n readings falls at their end by a factor of no less than
about f = exp(−√(2 log n) d / σ) over a distance d. So m readings lie within d of the last one with
a probability of about (1 − f)ᵐ⁻¹ at most.
"""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from .._error_model.substudies.observed_errors import resolution
from .._input.error_specs import Substudy
from .._numerics.batched import Array
from .._thresholds import MATERIAL_BIAS, TRUNCATION_P
from .context import CheckContext, Finding
from .filled import error_sd

#: The step of the rounding is found from about this many rows.
_SAMPLE_ROWS = 5000
#: The distance d, in SDs of the error.
_END_WIDTH = 0.25
#: An external sample's end is examined if this share of the main study's readings lie beyond it.
_SHARE_BEYOND = 0.02


class _NoisyColumn(NamedTuple):
    #: Its index among the noisy predictors.
    variable: int
    label: str
    values: Array
    error_sd: float
    clusters: Array | None = None
    #: The ends to examine.
    sides: tuple[str, ...] = ("lowest", "highest")


def find_truncation(context: CheckContext) -> Finding | None:
    for j, label, values, sd, clusters, sides in chain(_in_study(context), _external(context)):
        # A sensitivity analysis multiplies the error variance on purpose.
        sd /= max(1, context.spec.factor) ** 0.5
        step = resolution(values[:: 1 + len(values) // _SAMPLE_ROWS])
        fall = np.exp(-np.sqrt(2 * np.log(len(values))) * (_END_WIDTH + step / sd))
        width = _END_WIDTH * sd
        for side in sides:
            end = values.min() if side == "lowest" else values.max()
            near = np.flatnonzero(np.abs(values - end) <= width)
            # Rows that share an unrounded reading, or a cluster, may be one unit.
            units = near
            if not step:
                units = values[near]
            elif clusters is not None:
                units = clusters[near]
            if (1 - fall) ** (len(np.unique(units)) - 1) > TRUNCATION_P:
                continue
            density_at_end = len(near) / len(values) / (width + step / 2)
            # Truncation removes this fraction of the error variance from the readings' variance.
            lost = min(density_at_end * abs(end - values.mean()), 1)
            sensitivity = context.study.bias_sensitivity(j)
            reliability = 1 - sensitivity.unreliability
            bias = lost * sensitivity.unreliability * sensitivity.z
            # A reliability of zero is refused later, with a clearer message.
            if reliability > 0 and bias > MATERIAL_BIAS * reliability:
                return context.truncation_finding(
                    f"{label} ends more sharply than an error with SD {sd:.3g} allows: "
                    f"{len(near):,} rows lie within {width:.3g} of its {side} reading, "
                    f"{end:.6g}. Rows seem to have been kept by their reading, or else the error "
                    "is smaller there."
                )
    return None


def _in_study(context: CheckContext) -> Iterator[_NoisyColumn]:
    """Yield the corrected columns whose error is normal, with one variance for all rows."""
    builder = context.study.builder
    clusters = context.study.sampling.clusters
    exempt = {*builder.parameters.distributions, *builder.parameters.heteroscedastic}
    indices = {
        predictor.name: j
        for j, predictor in context.corrected_predictors()
        if not (predictor.error.has_bars or predictor.error.mixture or j in exempt)
    }
    for tally in context.tallies:
        predictor = tally.column.predictor
        if predictor and predictor.name in indices and (sd := error_sd(context, tally)):
            rows = context.has_weight & np.isfinite(tally.numbers)
            label = f"Column {tally.column.name!r}"
            row_clusters = None if clusters is None else clusters[rows]
            yield _NoisyColumn(
                indices[predictor.name], label, tally.numbers[rows], sd, row_clusters
            )


def _external(context: CheckContext) -> Iterator[_NoisyColumn]:
    """Yield the readings of the external sub-studies from which an error model is transported."""
    for j, predictor in context.corrected_predictors():
        error = predictor.error
        # A calibration line, unlike an error model, is valid in rows selected by their reading.
        if isinstance(error, Substudy) and error.outside and error.transport == "error":
            values = error.outside.readings[0]
            values = values[np.isfinite(values)]
            # Truncation can mimic heteroscedastic error, so the main study's range is consulted.
            main = context.study.readings.noisy[j][1][0]
            beyond = {"lowest": main < values.min(), "highest": main > values.max()}
            sides = tuple(side for side, rows in beyond.items() if rows.mean() > _SHARE_BEYOND)
            sd = context.study.reading_variance(j, 0) ** 0.5
            label = f"In data, the reading of {predictor.name!r}"
            yield _NoisyColumn(j, label, values, sd, sides=sides)
