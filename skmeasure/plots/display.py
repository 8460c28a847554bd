"""What the displays share."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, Self

from .._docstrings import documented
from .._numerics.batched import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CORRECTED, NAIVE, FAILED = "#0072B2", "#D55E00", "0.88"


class Display(ABC):
    """What the displays share.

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

        self.ax_ = ax or plt.subplots(figsize=self._figure_size(), layout="constrained")[1]
        self.figure_ = self.ax_.figure
        self._draw(self.ax_)
        self.ax_.spines[["top", "right"]].set_visible(False)
        if self.ax_.get_legend_handles_labels()[0]:
            self._legend(self.ax_)
        return self

    def _figure_size(self) -> tuple[float, float] | None:
        return None

    def _legend(self, ax: "Axes") -> None:
        ax.legend(frameon=False)

    @abstractmethod
    def _draw(self, ax: "Axes") -> None: ...


def band(ax: "Axes", x: Array, rows: Any, middle: str, **style: Any) -> None:
    ax.fill_between(x, rows["lower"], rows["upper"], color=style["color"], alpha=0.15, lw=0)
    ax.plot(x, rows[middle], **style)
