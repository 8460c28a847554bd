"""What the families of numbers share."""

from abc import abstractmethod

import numpy as np

from .._numerics.batched import Array
from .family import Family

#: Gauss-Hermite rules find a normal likelihood as hard as a logistic one this many times as steep.
NORMAL_STEEPNESS = 1.45


class Quantity(Family):
    """Its link is canonical, so the score is linear in y and needs only the mean to be right."""

    @abstractmethod
    def cumulants(self, mean: Array) -> tuple[Array | float, ...]:
        """The second, third and fourth of y."""

    def numbers(self, y: Array) -> Array:
        """Checked to be values that this family can have."""
        return y.astype(float)

    def varying(self, y: Array, weights: Array) -> Array:
        if not np.ptp(used := (y := self.numbers(y))[weights > 0]):
            raise ValueError(
                f"y is constant: it is {used[0]:g} in every row with weight "
                f"(n_samples={len(used)}). A fit needs outcomes that vary."
            )
        return y
