"""Shrink the rows of a large problem to bins or to a sample, on which a solver starts cheaply."""

from dataclasses import replace

import numpy as np

from .._numerics.binning import binned
from .._numerics.regression import hat_values
from .block import Block

#: A pilot sample has this many rows of each group. It is used from five times as many.
_PILOT_ROWS = 10_000
#: A category is taken whole into the pilot sample if sampling would leave fewer rows than this.
_MIN_SAMPLED_ROWS = 30
#: Binning saves little with fewer rows than this.
_MIN_BINNED_ROWS = 3000
#: Bins this narrow lose a negligible part of the reading's variance.
_BINS_PER_SD = 40
#: A bin with more than this share of the weight shows that an outlier has inflated the SD.
_MAX_BIN_SHARE = 0.08


def in_bins(groups: tuple[Block, ...]) -> list[Block] | None:
    """Bin the rows by their one reading, or return None if that would not pay or be accurate."""
    if sum(map(len, groups)) < _MIN_BINNED_ROWS:
        return None
    result = []
    for group in groups:
        values = group.readings
        if not group.shares_outcome:
            values = np.vstack([values, group.y])
        means, weights = binned(values, group.weights, _BINS_PER_SD)
        if weights.max() > _MAX_BIN_SHARE * weights.sum():
            return None
        template = group[: len(weights)]
        y = group.y if group.shares_outcome else means[1]
        result.append(replace(template, y=y, readings=means[:1], weights=weights))
    return result


def is_worth_sampling(n_rows: int) -> bool:
    return n_rows >= 5 * _PILOT_ROWS


def sampled(group: Block) -> Block:
    """Take evenly spaced rows, and all those of any rare category, which might separate y."""
    if len(group) <= _PILOT_ROWS:
        return group
    rare = np.zeros(len(group), bool)
    if len(group.regressors) > 1:
        # A row's leverage is one over the size of its category.
        leverage = hat_values(group.regressors, np.ones(len(group)))
        rare = leverage * _MIN_SAMPLED_ROWS * len(group) > _PILOT_ROWS
    common = np.flatnonzero(~rare)
    drawn = common[np.linspace(0, len(common) - 1, min(len(common), _PILOT_ROWS)).astype(int)]
    sample = group[np.append(drawn, np.flatnonzero(rare))]
    sample.weights[: len(drawn)] *= group.weights @ ~rare / (group.weights[drawn].sum() or 1)
    return sample
