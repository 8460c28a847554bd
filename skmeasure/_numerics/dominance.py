"""Weighted counts of smaller values among the first items of a list, in n log n time."""

import numpy as np

from .batched import Array


def weight_below(ranks: Array, weights: Array, lengths: Array, bounds: Array) -> Array:
    """For each length and bound, the weight of those first items whose rank is under the bound.

    This is a wavelet matrix: the items are split by one bit of their ranks after another.
    """
    result, ends = np.zeros(len(bounds)), np.array([0 * lengths, lengths])
    for bit in reversed(range(int(max(ranks.max(), bounds.max())).bit_length())):
        low, passed = ranks >> bit & 1 == 0, bounds >> bit & 1 == 1
        counts, totals = (np.append(0, each.cumsum()) for each in (low, weights * low))
        result += passed * (totals[ends[1]] - totals[ends[0]])
        ends = np.where(passed, counts[-1] + ends - counts[ends], counts[ends])
        ranks, weights = (np.append(each[low], each[~low]) for each in (ranks, weights))
    return result
