"""Find the values at either end of a column that lie beyond a gap."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from .._numerics.batched import Array
from .context import Tally

#: Every cut of up to this many values is tried, and beyond them the widest gap.
FEW_VALUES = 9
#: How many of the outermost ordinary rows show the weight of the tail.
_TAIL_ROWS = 30
#: No tail is taken to be lighter than a Pareto law with this reciprocal index.
_LIGHTEST_TAIL = 0.12


@dataclass(frozen=True)
class Outer:
    """The outermost values at one end of a column, from that end inwards."""

    values: Array
    n_rows: int
    share: float
    #: The ordinary values, rising towards that end.
    inner: Array
    #: How many times farther out they begin than the ordinary ones end.
    ratio: float
    #: That ratio's logarithm, in units of what the tail's own spacings lead one to expect.
    surprise: float
    tail_rows: int

    @property
    def few(self) -> bool:
        return len(self.values) <= FEW_VALUES

    def probability(self, n_rows: int) -> float:
        """Of such a gap below the top ``n_rows`` of a Pareto tail: the ratio of two spacings."""
        return float((1 + n_rows * self.surprise / self.tail_rows) ** -self.tail_rows)


def outer_values(tally: Tally) -> Iterator[Outer]:
    """The ways to cut off either end, the cut that takes most values first."""
    for sign in (1, -1) if len(tally.values) > 2 else ():
        # Both ends are handled as the upper one.
        values, counts, ordered = (a[::sign] for a in (tally.values, tally.counts, tally.ordered))
        few = range(min(FEW_VALUES, len(values) - 2), 0, -1)
        for size in (*_beyond_widest_gap(values), *few):
            rest = len(ordered) - int(counts[-size:].sum())
            nearest, edge, middle = values[-size], values[-size - 1], ordered[rest // 2]
            # Most cuts end here: the gap is small beside the distance already covered.
            narrow = abs(nearest - edge) < 0.3 * abs(edge - middle)
            if rest < 10 or (narrow and not nearest <= 0 <= edge):
                continue
            inner, k = values[:-size], min(_TAIL_ROWS, rest // 4)
            spread = abs(ordered[3 * rest // 4] - ordered[rest // 4])
            origin = middle - sign * max(spread, np.abs(np.diff(inner[-100:])).min())
            logs = np.log(sign * (ordered[rest - k - 1 : rest + 1] - origin))
            hill = max(np.mean(logs[1:-1] - logs[0]), _LIGHTEST_TAIL)
            step = logs[-1] - logs[-2]
            outer, n_rows = values[: -size - 1 : -1], len(ordered) - rest
            yield Outer(outer, n_rows, n_rows / len(ordered), inner, np.exp(step), step / hill, k)


def _beyond_widest_gap(values: Array) -> list[int]:
    """How many values lie beyond the widest gap for its distance, if they are more than a few."""
    half = len(values) // 2
    if len(upper := values[half : len(values) - FEW_VALUES + 1]) < 2:
        return []
    gaps = (upper[1:] - upper[:-1]) / (upper[:-1] - values[half // 2])
    return [size] if (size := len(values) - half - 1 - int(gaps.argmax())) > FEW_VALUES else []
