"""Find where a noisy column's readings end more sharply than their error allows, and the bias.

With normal error of SD σ, the density of n readings falls at their end by a factor of no less than
about f = exp(−√(2 log n) d / σ) over a distance d. So m readings lie within d of the last one with
a probability of about (1 − f)ᵐ⁻¹ at most. Readings that were *censored* leave a heap at their end.
Readings that were *truncated*, as when rows are kept by them, just stop.

Adding a normal error also spreads any two quantiles at least as far apart as the error's own. The
low readings of a skewed positive quantity are often *crowded* more closely than that.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from .._error_model.completion import completed_column
from .._error_model.substudies.observed_errors import resolution
from .._input.error_specs import KnownReliability
from .._numerics.batched import Array
from .._numerics.regression import residualize
from .._study.study import Study
from .._thresholds import TRUNCATION_P
from .suspect_rows import is_spike

#: The step of the rounding is found from about this many rows.
_SAMPLE_ROWS = 5000
#: The distance d, in SDs of the error.
_END_WIDTH = 0.25
#: A heap is compared with this many of the next distinct values.
_NEIGHBOURS = 3
#: A heap that is within this many error SDs of the next reading is at the limit itself.
_NO_GAP = 0.02
#: The quantiles that are tested for crowding.
_CROWDED_LEVELS = np.array([0, 0.1, 0.25, 0.5])


def are_crowded(values: Array, sd: float) -> bool:
    """Whether any two low quantiles are nearer to each other than an error with this SD allows."""
    n = len(values)
    ranks = np.maximum(np.ceil(_CROWDED_LEVELS * n).astype(int), 1)
    quantiles = np.partition(values, ranks - 1)[ranks - 1]
    lower, upper = np.triu_indices(len(ranks), 1)
    distances = quantiles[upper] - quantiles[lower] + resolution(values[:: 1 + n // _SAMPLE_ROWS])
    # These bound the true probability below each quantile.
    tails = np.where(ranks == 1, TRUNCATION_P, TRUNCATION_P**0.5)
    most = special.ndtri(special.betaincinv(ranks, n + 1 - ranks, 1 - tails))
    least = special.ndtri(special.betaincinv(ranks, n + 1 - ranks, tails))
    return bool((distances < sd * (least[upper] - most[lower])).any())


@dataclass(frozen=True)
class SharpEnd:
    """One end of some readings, on the scale of their error."""

    #: −1 for the lower end, and 1 for the upper.
    side: int
    value: float
    is_heap: bool
    #: The rows in the heap or, if there is none, those within ``width`` of the end.
    n_rows: int
    width: float
    #: A value between the end and the readings that the limit did not touch.
    limit: float
    #: For a heap, the distance to the next value.
    gap: float = 0.0

    @classmethod
    def of(cls, values: Array, side: int, sd: float, clusters: Array | None = None) -> Self | None:
        """Examine one end of finite readings whose error has this SD. None if it is ordinary."""
        end = values.min() if side < 0 else values.max()
        distances = np.abs(values - end)
        near = np.flatnonzero(distances <= _END_WIDTH * sd)
        if not is_spike(len(near), 1):
            return None

        def n_units(rows: Array) -> int:
            """Count the rows, or their clusters, as one reading may serve a whole cluster."""
            return len(rows if clusters is None else np.unique(clusters[rows]))

        step = resolution(values[:: 1 + len(values) // _SAMPLE_ROWS])
        at_end = np.flatnonzero(distances == 0)
        if is_spike(n_units(at_end), 1):
            gaps, counts = np.unique(distances[distances > 0], return_counts=True)
            if len(gaps) and is_spike(len(at_end), counts[:_NEIGHBOURS].max()):
                # A stand-in such as half the limit lies well beyond the first real reading.
                inside = gaps[0] - min(gaps[0], np.diff(gaps[:2]).min(initial=gaps[0])) / 2
                limit = end - side * inside * (gaps[0] > _NO_GAP * sd)
                return cls(side, end, True, len(at_end), 0.0, limit, gaps[0])
        fall = np.exp(-np.sqrt(2 * np.log(len(values))) * (_END_WIDTH + step / sd))
        # Rows that share an unrounded reading may be one unit too.
        count = n_units(near) if step else len(np.unique(values[near]))
        if (1 - fall) ** (count - 1) > TRUNCATION_P:
            return None
        return cls(side, end, False, len(near), _END_WIDTH * sd + step / 2, end + side * step / 2)

    def bias(self, study: Study, j: int, values: Array, weights: Array) -> float:
        """Return the slope's relative bias, if the j-th noisy variable is taken as it stands."""
        if self.is_heap:
            return self._censoring_bias(study, j, values, weights)
        unreliability = study.bias_sensitivity(j).unreliability
        seen = values[weights > 0]
        # Truncation removes this fraction of the error variance from the readings' variance.
        lost = min(self.n_rows / len(seen) / self.width * abs(self.value - seen.mean()), 1)
        return lost * unreliability / max(1 - unreliability, 1e-9)

    def _censoring_bias(self, study: Study, j: int, values: Array, weights: Array) -> float:
        """Compare the moment estimates from the readings as they stand and as completed.

        The outcome is taken as linear in the completed readings. It is not used itself, so its
        noise cannot decide the matter.
        """
        spec = study.builder.spec
        predictor = spec.noisy[j]
        used = study.sampling.weights > 0
        values = values[used]
        weights = weights[used] / weights.sum()
        variables = study.variables
        others = np.delete(variables.values, spec.noisy_variables[j], axis=0)
        others = others - others.mean(axis=1, keepdims=True)
        others /= others.std(axis=1, keepdims=True) + 1e-300
        limits = np.multiply.outer([-np.inf, np.inf], np.ones(len(values)))
        limits[(1 + self.side) // 2] = self.limit
        whole = completed_column(predictor.name, values, limits, others, weights)
        pair = np.nan_to_num([values, whole])
        residuals = residualize(pair, np.vstack([np.ones(len(values)), others]), weights)
        (as_is, shared), (_, completed) = (residuals * weights) @ residuals.T

        error = study.reading_variance(j, 0)
        whole_error = error
        if isinstance(predictor.error, KnownReliability):
            variances = np.diag(np.cov(pair, aweights=weights))
            whole_error = error * variances[1] / variances[0]
        elif predictor.error.has_substudy:
            whole_error = error / (weights @ (values != self.value))
        bias = abs(shared / completed * (completed - whole_error) / max(as_is - error, 1e-300) - 1)
        if study.bias_sensitivity(j).curved:
            # A curve can also follow the part of the heap that a straight line ignores.
            bias += np.sqrt(max(1 - shared**2 / (as_is * completed), 0))
        return float(bias)
