"""What the families of numbers share."""

from abc import abstractmethod
from typing import Self

from .._numerics.batched import Array
from .family import Family

#: Gauss-Hermite rules find a normal likelihood as hard as a logistic one this many times as steep.
NORMAL_STEEPNESS = 1.45


class Quantity(Family):
    """Its link is canonical, so the score is linear in y and needs only the mean to be right."""

    @abstractmethod
    def cumulants(self, mean: Array) -> tuple[Array | float, ...]:
        """The second, third and fourth of y."""

    @abstractmethod
    def adapted_to(self, y: Array, weights: Array) -> Self:
        """Return the family with the centre, scale and steepness that suit these outcomes."""
