"""The ticks of a logarithmic axis of ratios, such as 0.5, 1, 2 and 4.

This module needs Matplotlib, so the displays import it only when they draw.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib import ticker

from .._numerics.batched import Array

_MIN_TICKS = 4
_MAX_TICKS = 8


class RatioLocator(ticker.LogLocator):
    """Takes the first series that has a readable number of ticks in view."""

    def tick_values(self, vmin: float, vmax: float) -> Any:
        low, high = np.clip(sorted([vmin, vmax]), 1e-300, 1e300)
        for ticks in _candidates(low, high):
            # The margin keeps a tick that lies on a limit.
            ticks = ticks[(low * (1 - 1e-12) <= ticks) & (ticks <= high * (1 + 1e-12))]
            if _MIN_TICKS <= len(ticks) <= _MAX_TICKS:
                break
        return ticks


def _candidates(low: float, high: float) -> Iterator[Array]:
    """Yield series of ticks from the most preferred. Each passes through 1."""
    if low > 1 / 16 and high < 128:
        yield 2.0 ** np.arange(-3, 7)
    exponents = np.arange(np.floor(np.log10(low)), np.ceil(np.log10(high)) + 1)
    for stride in range(1, len(exponents) // _MAX_TICKS + 2):
        yield 10 ** exponents[exponents % stride == 0]
    for multiples in ([1, 3], [1, 2, 5], [1, 1.5, 2, 3, 5, 7]):
        if high > 3 * low:
            yield np.outer(10**exponents, multiples).ravel()
    # Over a narrow range the axis is nearly linear.
    yield np.asarray(ticker.MaxNLocator(_MAX_TICKS, steps=[1, 2, 5, 10]).tick_values(low, high))


def tick_text(value: float, position: float | None = None) -> str:
    if not 1e-6 <= value <= 1e6:
        return f"{value:g}"
    return f"{value:.12f}".rstrip("0") if value < 1e-4 else f"{value:,.12g}"
