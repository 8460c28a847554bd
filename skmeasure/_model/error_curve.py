"""The error curve c of a heteroscedastic error, whose SD at the true value x is s c(x).

c has a mean square of 1 over the true values, so s² is a row's average error variance.
"""

from dataclasses import dataclass

import numpy as np

from .._numerics.batched import Array
from .._numerics.regression import residualize

#: Where the curve is under this, a bar says little of s, as its reading may be low by accident.
_LOW_CURVE = 0.4
#: More rows or knots than these add time and no accuracy.
_SAMPLE_ROWS = 20_000
_MAX_KNOTS = 30
#: The curve is continued linearly for this many SDs beyond its outer knots.
_EXTENSION = 5
#: Variances are linear in the reading if a line misses them by under this fraction of their mean.
_LINEAR_MISFIT = 0.01
#: In units of the step between counts, a count of 1 has a variance of 1. Some users add to that.
_VARIANCE_OF_ONE = (0.5, 2.5)


@dataclass(frozen=True)
class ErrorCurve:
    #: c is linear between these standardised true values, at which it has these heights.
    knots: Array
    heights: Array
    #: The root mean square slope of the SD: 0.3 for an error of 30%.
    slope: float
    #: The usual range of s² in the training rows. None if the curve came from a sub-study.
    variance_range: tuple[float, float] | None = None
    #: Whether the bars' variances are linear in the reading, as those of counts are. Each is then
    #: unbiased for its row's error variance.
    has_unbiased_bars: bool = False
    #: If the readings are counts, the share of them that are zero.
    zero_share: float = 0.0

    @property
    def from_bars(self) -> bool:
        return self.variance_range is not None

    def __call__(self, x: Array) -> Array:
        return np.interp(x, self.knots, self.heights)

    def row_variances(self, readings: Array, bars: Array) -> Array:
        """Return each row's s², from the error variance that was computed from its reading."""
        assert self.variance_range
        low, high = self.variance_range
        heights = self(readings)
        variances = bars / heights**2
        # A value near the usual range is taken to differ from it by rounding.
        is_near = (low / 4 < variances) & (variances < 4 * high)
        return np.where(is_near | (heights < _LOW_CURVE), np.clip(variances, low, high), variances)


def fit_error_curve(readings: Array, variances: Array) -> ErrorCurve:
    """Smooth error bars against the standardised readings from which they were computed."""
    w, sds = sorted_bars(readings, variances)
    knots, heights = _binned_curve(w, sds)
    row_variances = (sds / np.interp(w, knots, heights))[sds > _LOW_CURVE * sds.mean()] ** 2
    low, median, high = np.quantile(row_variances, [0.05, 0.5, 0.95])
    if high < 2 * low:
        # So narrow a range comes from rounding.
        low = high = median
    # Readings that are shrunk to X's variance stand for the true values.
    x = w.mean() + (w - w.mean()) * np.sqrt(max(0.1, 1 - np.mean(sds**2) / w.var()))
    rises = np.interp(x + 0.1, knots, heights) - np.interp(x - 0.1, knots, heights)
    slope = np.sqrt(np.mean(rises**2) * np.clip(row_variances, low, high).mean()) / 0.2
    mean_square = np.mean(np.interp(x, knots, heights) ** 2)
    variance_range = (mean_square * low, mean_square * high)
    return ErrorCurve(
        knots,
        heights / mean_square**0.5,
        float(slope),
        variance_range,
        _is_linear(w, sds**2),
        _zero_share(w, sds**2),
    )


def _is_linear(w: Array, variances: Array) -> bool:
    misfit = residualize(variances, np.vstack([np.ones(len(w)), w]), np.ones(len(w)))
    return bool(misfit.std() < _LINEAR_MISFIT * variances.mean())


def _zero_share(w: Array, variances: Array) -> float:
    """Return the lowest reading's share, if the next has the bar of a count of 1. w is sorted."""
    n_lowest = int(np.searchsorted(w, w[0], side="right"))
    if n_lowest == len(w):
        return 0.0
    low, high = _VARIANCE_OF_ONE
    is_count = low < variances[n_lowest] / (w[n_lowest] - w[0]) ** 2 < high
    return n_lowest / len(w) if is_count else 0.0


def _binned_curve(w: Array, sds: Array) -> tuple[Array, Array]:
    """Return the mean reading and the mean SD in bins of sorted readings, extended at each end."""
    # Bins are narrow in the tails, where a few rows span much of the range. Ties share a bin.
    angles = np.linspace(0, np.pi / 2, min(_MAX_KNOTS, len(w) // 5) + 1)[1:-1]
    edges = (np.sin(angles) ** 2 * len(w)).astype(int)
    edges = np.searchsorted(w, w[np.clip(edges, 2, len(w) - 2)])
    bins = np.split(np.arange(len(w)), np.unique(edges[edges > 0]))
    knots, heights = np.array([(w[rows].mean(), sds[rows].mean()) for rows in bins]).T
    # A reading near zero has a bar near zero, though its true value is seldom so small.
    heights = np.maximum(heights, max(np.quantile(sds, 0.01), 0.1 * sds.mean()))
    inner = min(2, len(knots) - 1)
    left, right = (
        max(0, (heights[end] - heights[near]) / (abs(knots[end] - knots[near]) + 1e-12))
        for end, near in ((0, inner), (-1, -1 - inner))
    )
    return (
        np.hstack([knots[0] - _EXTENSION, knots, knots[-1] + _EXTENSION]),
        np.hstack([heights[0] + _EXTENSION * left, heights, heights[-1] + _EXTENSION * right]),
    )


def sorted_bars(readings: Array, variances: Array) -> tuple[Array, Array]:
    """Return a sample of the readings that have error, in order, and their error SDs."""
    is_zero = variances == 0
    # A zero marks an exact row, unless all such rows share a reading, as counts of zero do.
    zeros_are_counts = is_zero.any() and not np.ptp(readings[is_zero])
    rows = np.flatnonzero(~is_zero | zeros_are_counts)
    # Equal readings must come in no order of their bars.
    rows = np.random.default_rng(0).permutation(rows)[:_SAMPLE_ROWS]
    rows = rows[np.argsort(readings[rows], kind="stable")]
    return readings[rows], np.sqrt(variances[rows])
