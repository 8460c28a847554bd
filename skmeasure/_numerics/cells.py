"""One variable's distribution, as about a thousand narrow cells in rising order."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from .batched import Array

#: The number of cells of equal probability. Most numbers of bands divide it.
_EQUAL_CELLS = 600
#: The outermost cells are cut finer and finer, as a curve may be steep across a long tail.
_TAIL = 0.7 ** np.arange(1, 20) / _EQUAL_CELLS
#: The cumulative probabilities at which the cells end.
CELL_ENDS = np.sort(np.r_[_TAIL, np.arange(1, _EQUAL_CELLS + 1) / _EQUAL_CELLS, 1 - _TAIL])
#: Cumulative probabilities that differ by less than this differ only by rounding.
ROUNDING = 1e-9


@dataclass(frozen=True)
class Cells:
    """Every array has shape (cells,). A cell whose least and greatest values agree is an atom."""

    lows: Array
    means: Array
    highs: Array
    #: The cumulative probability at each cell's end.
    ends: Array

    @classmethod
    def of_sample(cls, values: Array, weights: Array) -> Self:
        """Summarise weighted values. Ties stay together, and a heap has a cell to itself."""
        if np.ptp(weights):
            order = np.argsort(values)
            values = values[order]
            weights = weights[order]
        else:
            values = np.sort(values)
        cumulative = np.cumsum(weights)
        cumulative /= cumulative[-1]
        quantiles = values[np.searchsorted(cumulative, CELL_ENDS - ROUNDING)]
        firsts = np.searchsorted(values, quantiles, "left")
        stops = np.searchsorted(values, quantiles, "right")
        is_start = np.zeros(len(values) + 1, bool)
        is_start[np.concatenate([[0], firsts[stops - firsts > 1], stops])] = True
        starts = np.flatnonzero(is_start[:-1])
        lasts = np.append(starts[1:], len(values)) - 1
        means = np.add.reduceat(values * weights, starts) / np.add.reduceat(weights, starts)
        # Rounding must not move an atom's mean, which may lie on a jump of a curve.
        means = np.clip(means, values[starts], values[lasts])
        return cls(values[starts], means, values[lasts], cumulative[lasts])

    @property
    def starts(self) -> Array:
        return np.append(0, self.ends[:-1])

    @property
    def shares(self) -> Array:
        return self.ends - self.starts

    def containing(self, probabilities: Array) -> Array:
        """Return the first cell in which the distribution function reaches each probability."""
        return np.searchsorted(self.ends, probabilities - ROUNDING)

    def transformed(self, intercept: float, slope: float) -> Self:
        """Return the distribution of intercept + slope × the variable."""
        lows, means, highs = intercept + slope * np.array([self.lows, self.means, self.highs])
        if slope > 0:
            return type(self)(lows, means, highs, self.ends)
        return type(self)(highs[::-1], means[::-1], lows[::-1], 1 - self.starts[::-1])
