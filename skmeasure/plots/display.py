"""The displays' base class, colours and confidence band."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from .._docstrings import documented
from .._numerics.batched import Array
from ..report import cell_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: Blue and orange, which colour-blind readers can tell apart.
CORRECTED = "#0072B2"
NAIVE = "#D55E00"


class Display(ABC):
    """The base class of the displays.

    Attributes
    ----------
    ax_ : matplotlib Axes
        The drawing, after :meth:`plot`.
    figure_ : matplotlib Figure
        The figure that holds it.
    """

    @documented
    def plot(self, ax: "Axes | None" = None) -> Self:
        """Draw the display.

        Returns
        -------
        self
            With ``ax_`` and ``figure_`` set.
        """
        import matplotlib.pyplot as plt

        if ax is None:
            _, ax = plt.subplots(figsize=self._figure_size(), layout="constrained")
        self.ax_ = ax
        self.figure_ = ax.figure
        self._draw(ax)
        ax.spines[["top", "right"]].set_visible(False)
        handles, _ = ax.get_legend_handles_labels()
        if handles:
            self._legend(ax)
        return self

    def __repr__(self) -> str:
        name = type(self).__name__
        if not hasattr(self, "ax_"):
            return f"<{name}, which plot() draws>"
        labels = filter(None, [self.ax_.get_ylabel(), self.ax_.get_xlabel()])
        return f"<{name}: {cell_text(' by '.join(labels))}>"

    def _figure_size(self) -> tuple[float, float] | None:
        return None

    def _legend(self, ax: "Axes") -> None:
        ax.legend(frameon=False)

    @abstractmethod
    def _draw(self, ax: "Axes") -> None: ...


def ratio_axis(ax: "Axes", name: str) -> None:
    """Make the "x" or the "y" axis logarithmic, with plain numbers however it is later zoomed."""
    from .ratio_ticks import RatioLocator, tick_text

    ax.set(**{f"{name}scale": "log"})
    axis = ax.xaxis if name == "x" else ax.yaxis
    axis.set_major_locator(RatioLocator())
    axis.set_major_formatter(tick_text)
    axis.set_ticks([], minor=True)


def within_view(
    estimates: Array, lower: Array, upper: Array, is_ratio: bool = False
) -> tuple[Array, Array]:
    """Replace the infinite limits, which Matplotlib would omit, by values beyond all the others."""
    numbers = np.array([estimates, lower, upper], dtype=float)
    with np.errstate(divide="ignore"):
        numbers = np.log(numbers) if is_ratio else numbers
    finite = numbers[np.isfinite(numbers)]
    if not (np.isinf(numbers).any() and finite.size):
        return lower, upper
    margin = (np.ptp(finite) or 1) / 2
    numbers = np.clip(numbers, finite.min() - margin, finite.max() + margin)
    lower, upper = np.exp(np.clip(numbers[1:], -230, 230)) if is_ratio else numbers[1:]
    return lower, upper


def whiskers(
    ax: "Axes", y: Array, numbers: Array, colour: str, is_ratio: bool = False
) -> tuple[Array, Array]:
    """Draw intervals, with an arrow for an infinite limit, and return the ends that were drawn.

    ``numbers`` holds the estimates, the lower limits and the upper limits.
    """
    estimates, lower, upper = numbers
    ends = within_view(estimates, lower, upper, is_ratio)
    ax.hlines(y, *ends, color=colour)
    is_open = (lower == (0 if is_ratio else -np.inf), upper == np.inf)
    for end, arrows, marker in zip(ends, is_open, "<>", strict=True):
        if arrows.any():
            ax.plot(end[arrows], y[arrows], marker, color=colour, ms=4.5)
    return ends


def band(
    ax: "Axes",
    x: Array,
    line: Array,
    lower: Array,
    upper: Array,
    is_ratio: bool = False,
    colour: str = CORRECTED,
    **style: Any,
) -> None:
    """Draw a corrected line, and shade between its limits. An open band runs off the axes."""
    low, high = within_view(line, lower, upper, is_ratio)
    shading = ax.fill_between(x, low, high, color=colour, alpha=0.15, lw=0)
    if np.any(lower == (0 if is_ratio else -np.inf)):
        shading.sticky_edges.y.append(np.nanmin(low))
    if np.isposinf(upper).any():
        shading.sticky_edges.y.append(np.nanmax(high))
    ax.plot(x, line, color=colour, **style)
