"""Replace many weighted values by the centroids of narrow bins."""

import numpy as np

from .batched import Array, sums_by


def binned(values: Array, weights: Array, bins_per_unit: int) -> tuple[Array, Array]:
    """Bin values of shape (variables, rows) by the first variable, whose SD is near 1.

    Return each variable's weighted mean in each occupied bin, and the bins' weights.
    """
    index = ((values[0] - values[0].min()) * bins_per_unit).astype(np.intp)
    if index.max() > len(index):
        # An outlier must not create empty bins by the million.
        index = np.unique(index, return_inverse=True)[1]
    mass = np.bincount(index, weights)
    used = mass > 0
    return sums_by(index, weights * values)[:, used] / mass[used], mass[used]
