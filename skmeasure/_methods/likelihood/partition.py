"""Set apart the rows whose likelihoods take less work than the others' do."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..._model.block import Block
from ..._numerics.batched import Array

#: Some rows' positions in a block, and those rows.
Part = tuple[Array, Block]

#: Missing readings, true values and replicates give a study few distinct errors. Error bars do not.
_MAX_ERRORS = 8
#: The errors of this many rows cost as much as one more block does. They are matrices if there are
#: several noisy variables, and otherwise numbers.
_MATRICES_PER_BLOCK = 100
_NUMBERS_PER_BLOCK = 2000


def partition(group: Block) -> Iterator[Part]:
    """Only a censored row needs an integral over its reading, and equal errors share an inverse."""
    least = _MATRICES_PER_BLOCK if len(group.readings) > 1 else _NUMBERS_PER_BLOCK
    for rows, part in _by_censoring(group):
        for within, block in by_error(part, min(_MAX_ERRORS, len(part) // least)):
            yield rows[within], block


def _by_censoring(group: Block) -> list[Part]:
    is_censored = np.False_ if group.limits is None else group.censored.any(axis=0)
    if is_censored.all() or not is_censored.any():
        return [(np.arange(len(group)), group)]
    return [(rows, group[rows]) for rows in map(np.flatnonzero, (~is_censored, is_censored))]


def by_error(group: Block, most: int = _MAX_ERRORS) -> list[Part]:
    """Split the rows so that each part shares its error, unless that takes over ``most`` parts."""
    whole = [(np.arange(len(group)), group)]
    if len(group.error) == 1:
        return whole
    parts = list[Array]()
    is_left = np.ones(len(group), bool)
    while is_left.any():
        if len(parts) == most:
            return whole
        is_same = (group.error == group.error[is_left.argmax()]).all(axis=(1, 2))
        parts.append(np.flatnonzero(is_same))
        is_left &= ~is_same
    return [(rows, replace(group[rows], error=group.error[rows[:1]])) for rows in parts]
