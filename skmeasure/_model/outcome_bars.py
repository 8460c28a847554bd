"""The error bars of a continuous y, on the standardised scale."""

from dataclasses import dataclass

import numpy as np

from .._numerics import batched
from .._numerics.basis import Eta
from .._numerics.batched import Array
from .block import Block


@dataclass(frozen=True, eq=False)
class OutcomeBars:
    """Rows run along the last axis, by their positions in the user's table."""

    #: Shape (rows,): the variance of y's error.
    variances: Array
    #: Shape (noisy variables, rows): its covariance with each reading's error.
    covariances: Array
    #: Shape (rows,), once the fit has chosen them: what multiplies each row's sampling weight.
    precisions: Array | None = None

    def cross_moments(self, eta: Eta, block: Block) -> Array:
        """Estimate the covariance of y's error with each corrected basis function.

        By Stein's lemma it is cᵀ∇h(X), for the covariances c. The shape is (functions, rows).
        """
        basis = eta.basis
        covariances = self.covariances[:, block.rows]
        result = np.zeros((len(basis), len(block)))
        result[1 : 1 + basis.n_noisy] = covariances
        for row, (a, b) in zip(result[1 + basis.n_noisy :], basis.pairs, strict=False):
            row += covariances[a] * block.readings[b] + covariances[b] * block.readings[a]
        return result

    def residual_noise(self, eta: Eta, block: Block) -> Array:
        """Return the variance that all the errors add to each residual, without using a reading.

        For slopes b it is v − 2bᵀc + bᵀΣb. Under squares and products the slopes depend on X, and
        this is averaged over standard normal values.
        """
        slopes = np.broadcast_to(eta.slopes, block.readings.shape)
        shift = batched.apply(block.error, slopes) - 2 * self.covariances[:, block.rows]
        noise = self.variances[block.rows] + np.sum(slopes * shift, axis=0)
        if eta.basis.pairs:
            curved = block.error[:, : eta.basis.n_curved, : eta.basis.n_curved]
            noise += np.trace(eta.hessian @ curved @ eta.hessian, axis1=1, axis2=2)
        return np.maximum(noise, 0)
