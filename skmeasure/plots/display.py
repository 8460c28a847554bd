"""The displays' base class, colours and confidence band."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, Self

from .._docstrings import documented
from .._numerics.batched import Array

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

    def _figure_size(self) -> tuple[float, float] | None:
        return None

    def _legend(self, ax: "Axes") -> None:
        ax.legend(frameon=False)

    @abstractmethod
    def _draw(self, ax: "Axes") -> None: ...


def band(ax: "Axes", x: Array, line: Array, lower: Array, upper: Array, **style: Any) -> None:
    """Draw a corrected line, and shade between its limits."""
    ax.fill_between(x, lower, upper, color=CORRECTED, alpha=0.15, lw=0)
    ax.plot(x, line, color=CORRECTED, **style)
