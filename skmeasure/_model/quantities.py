"""What the families of counts and of continuous outcomes share."""

from abc import abstractmethod
from typing import Self

from .._numerics.batched import Array
from .family import Family

#: A standard normal likelihood needs the same Gauss-Hermite rule as a logit with this slope.
NORMAL_STEEPNESS = 1.45


class Quantity(Family):
    """A numeric y under its canonical link. The score is unbiased whenever the mean is right."""

    @abstractmethod
    def cumulants(self, mean: Array) -> tuple[Array | float, ...]:
        """Return the second, third and fourth cumulants of y."""

    @abstractmethod
    def adapted_to(self, y: Array, weights: Array) -> Self:
        """Return the family with the centre, scale and steepness that suit these outcomes."""
