"""Error bars that follow the value."""

from dataclasses import dataclass, replace

import numpy as np

from .._numerics.batched import Array


@dataclass(frozen=True)
class ErrorCurve:
    """The error's SD as a function of the true value."""

    values: Array
    sds: Array

    def __call__(self, x: Array) -> Array:
        return np.interp(x, self.values, self.sds)

    def scaled(self, factor: float) -> "ErrorCurve":
        """With the variance multiplied."""
        return replace(self, sds=self.sds * factor**0.5)
