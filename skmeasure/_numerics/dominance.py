"""Sum the weights of small values within prefixes of a list, in n log n time."""

import numpy as np

from .batched import Array


def weight_below(ranks: Array, weights: Array, lengths: Array, bounds: Array) -> Array:
    """For each query q, sum ``weights[i]`` over i < ``lengths[q]`` with ranks[i] < ``bounds[q]``.

    This is a wavelet matrix. The items are stably sorted by one bit of their ranks at a time, from
    the highest. Each query follows the range of items that agree with its bound in the bits so far.
    """
    result = np.zeros(len(bounds))
    ranges = np.array([np.zeros_like(lengths), lengths])
    for bit in reversed(range(int(max(ranks.max(), bounds.max())).bit_length())):
        item_has_zero = (ranks >> bit) & 1 == 0
        bound_has_one = (bounds >> bit) & 1 == 1
        counts = np.append(0, item_has_zero.cumsum())
        totals = np.append(0, (weights * item_has_zero).cumsum())
        result += bound_has_one * (totals[ranges[1]] - totals[ranges[0]])
        ranges = np.where(bound_has_one, counts[-1] + ranges - counts[ranges], counts[ranges])
        ranks = np.append(ranks[item_has_zero], ranks[~item_has_zero])
        weights = np.append(weights[item_has_zero], weights[~item_has_zero])
    return result
