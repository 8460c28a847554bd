"""Replace many weighted values by the centroids of narrow bins."""

import numpy as np

from .batched import Array


def binned(values: Array, weights: Array, bins_per_unit: int) -> tuple[Array, Array]:
    """The centroids, with shape (1, bins), and their weights. ``values`` has an SD near 1."""
    index = ((values - values.min()) * bins_per_unit).astype(np.intp)
    if index.max() > len(index):
        # A wild value must not create empty bins by the million.
        index = np.unique(index, return_inverse=True)[1]
    mass = np.bincount(index, weights)
    used = mass > 0
    return (np.bincount(index, weights * values)[used] / mass[used])[None], mass[used]
