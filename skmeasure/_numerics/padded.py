"""Stack groups of unequal size, padded with zeros, so that one call does the algebra of many."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from .batched import Array


@dataclass(frozen=True)
class Padded:
    """The members of some groups."""

    groups: Array
    #: Shape (groups, size of the largest), both: positions, and a mask of the real ones.
    positions: Array
    is_member: Array

    @classmethod
    def of(cls, codes: Array, groups: Array) -> "Padded":
        """``codes`` gives each position its group."""
        sizes = np.bincount(codes)
        offsets = np.arange(sizes[groups].max())
        is_member = offsets < sizes[groups, None]
        starts = (sizes.cumsum() - sizes)[groups, None]
        # NumPy sorts small integers by their digits, in linear time.
        order = np.argsort(codes.astype(np.min_scalar_type(len(sizes))), kind="stable")
        return cls(groups, order[starts + offsets * is_member], is_member)

    @classmethod
    def batches(cls, codes: Array, is_wanted: Array) -> Iterator["Padded"]:
        """Divide the wanted groups by size, so that padding at most doubles any of them."""
        groups = np.flatnonzero(is_wanted)
        sizes = np.bincount(codes)[groups]
        classes = np.log2(sizes.max(initial=1) / sizes).astype(int)
        return (cls.of(codes, groups[classes == size_class]) for size_class in np.unique(classes))

    def taken(self, values: Array) -> Array:
        """Turn values of shape (positions, any) into the shape (groups, members, any)."""
        result = values.take(self.positions, axis=0)
        result[~self.is_member] = 0
        return result

    def put(self, values: Array, stacked: Array) -> None:
        """Write a stack, of the shape that ``taken`` gives, into the members' places."""
        values[self.positions[self.is_member]] = stacked[self.is_member]
