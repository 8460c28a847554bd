"""Find the values at either end of a column that lie beyond a gap, and judge that gap.

The rest of the column is taken to have a Pareto tail, whose reciprocal index γ is estimated by
Hill's method from its k outermost rows. On the log scale, the gap below the m-th largest value is
then exponential with mean γ / m. Allowing for the error in γ, it exceeds g with probability
(1 + m g / (k γ))⁻ᵏ.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from .._numerics.batched import Array
from .columns import Tally

#: Every cut of up to this many distinct values is tried. Beyond them, only the widest gap is.
FEW_VALUES = 9
#: The most rows, k, from which the tail's index is estimated.
_TAIL_ROWS = 30
#: The least γ. A light tail would otherwise make a modest gap look impossible.
_LIGHTEST_TAIL = 0.12
#: A cut must leave this many rows, from which to judge the tail.
_MIN_INNER_ROWS = 10
#: A gap under this fraction of its distance from the median is ordinary. Most cuts end there.
_NARROW_GAP = 0.3


@dataclass(frozen=True)
class Extremes:
    """The distinct values that one cut separates from the rest of a column."""

    #: From the end inwards, so that the last is beside the gap.
    values: Array
    #: The number and the share of the rows that hold them.
    n_rows: int
    share: float
    #: The remaining distinct values, ordered so that the last is beside the gap.
    inner: Array
    #: The ratio of the distances of the gap's two sides, from an origin just behind the median.
    ratio: float
    #: g / γ, where g is that ratio's logarithm.
    standardised_gap: float
    tail_rows: int

    @property
    def are_few(self) -> bool:
        return len(self.values) <= FEW_VALUES

    def p_value(self, n_rows: int) -> float:
        """Return the probability of so wide a gap below the top ``n_rows`` of a Pareto tail."""
        return float((1 + n_rows * self.standardised_gap / self.tail_rows) ** -self.tail_rows)


def resolution_near_gap(inner: Array) -> float:
    """Return the least spacing of the last hundred values."""
    return np.abs(np.diff(inner[-100:])).min()


def candidate_extremes(tally: Tally, least_ratio: float = 1) -> Iterator[Extremes]:
    """Yield the ways to cut off each end, beginning with the cut that takes the most values.

    To save time, it may leave out those whose ``ratio`` is under ``least_ratio``.
    """
    if len(tally.values) <= 2:
        return
    for sign in (1, -1):
        # Reversing the order turns the lower end into an upper one.
        values, counts, ordered = (a[::sign] for a in (tally.values, tally.counts, tally.ordered))
        small_cuts = range(min(FEW_VALUES, len(values) - 2), 0, -1)
        for size in (*_cut_at_widest_gap(values), *small_cuts):
            n_outer = int(counts[-size:].sum())
            n_inner = len(ordered) - n_outer
            edge = values[-size - 1]
            beyond = values[-size]
            median = ordered[n_inner // 2]
            is_narrow = abs(beyond - edge) < _NARROW_GAP * abs(edge - median)
            crosses_zero = beyond <= 0 <= edge
            if n_inner < _MIN_INNER_ROWS or (is_narrow and not crosses_zero):
                continue
            if abs(beyond - edge) < (least_ratio - 1) * abs(edge - median):
                continue
            inner = values[:-size]
            k = min(_TAIL_ROWS, n_inner // 4)
            quartile_range = abs(ordered[3 * n_inner // 4] - ordered[n_inner // 4])
            origin = median - sign * max(quartile_range, resolution_near_gap(inner))
            logs = np.log(sign * (ordered[n_inner - k - 1 : n_inner + 1] - origin))
            hill = max(np.mean(logs[1:-1] - logs[0]), _LIGHTEST_TAIL)
            gap = logs[-1] - logs[-2]
            outer = values[: -size - 1 : -1]
            share = n_outer / len(ordered)
            yield Extremes(outer, n_outer, share, inner, np.exp(gap), gap / hill, k)


def _cut_at_widest_gap(values: Array) -> list[int]:
    """Count the values beyond the relatively widest gap in the upper half, if they are many."""
    half = len(values) // 2
    upper = values[half : len(values) - FEW_VALUES + 1]
    if len(upper) < 2:
        return []
    relative_gaps = np.diff(upper) / (upper[:-1] - values[half // 2])
    size = len(values) - half - 1 - int(relative_gaps.argmax())
    return [size] if size > FEW_VALUES else []
