"""The regression of the readings on the regressors, from which X's distribution is fitted."""

from dataclasses import dataclass

import numpy as np

from .._numerics import batched
from .._numerics.batched import Array


@dataclass(frozen=True)
class ReadingRegression:
    """Least squares of the classical readings on the regressors."""

    #: Shape (classical variables, regressors).
    slopes: Array
    #: Var(W given the regressors).
    residual_covariance: Array
    #: The inverse of the regressors' Gram matrix.
    precision: Array
    #: The divisor of the residuals' mean square, which allows for their degrees of freedom.
    residual_share: float

    @classmethod
    def of(cls, gram: Array, size: int, share: float) -> "ReadingRegression":
        """Fit from the Gram matrix of ``size`` regressors followed by the readings."""
        # A constant regressor must take no share of the intercept, as it may vary in other rows.
        squares = np.diag(gram)[:size]
        varies = squares * gram[0, 0] - gram[0, :size] ** 2 > 1e-11 * squares
        varies[0] = True
        kept = gram[:size, :size] * np.outer(varies, varies)
        precision = batched.pseudo_inverse(kept, 1e-11)
        slopes = gram[size:, :size] @ precision
        covariance = (gram[size:, size:] - slopes @ gram[:size, size:]) / share
        return cls(slopes, covariance, precision, share)
