"""Rows that are computed together."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._numerics import batched
from .._numerics.batched import Array
from .family import Y

#: Rows in a block, and values in a block × nodes array: both stay within the processor's cache.
BLOCK_ROWS = 8192
BLOCK_VALUES = 65536


@dataclass(frozen=True)
class LatentClasses:
    """What a row may truly be, if some of its categories or its outcome are misclassified.

    In the shapes, c counts the combinations of true levels and n the rows. o is 2 where the outcome
    is in doubt, and otherwise 1.
    """

    #: Shape (c, size, n): as in a block.
    factors: Array
    regressors: Array
    #: Shape (size, n): what the true levels are regressed on.
    exact: Array
    #: Shape (c, o, n): an unbiased estimate of the true state's indicator, which may be negative.
    indicators: Array
    #: The same shape: the log chance of what was recorded.
    log_probabilities: Array
    #: Shape (n,): the recorded combination.
    recorded: Array

    def __getitem__(self, index: slice | Array) -> "LatentClasses":
        return LatentClasses(*(each[..., index] for each in vars(self).values()))


@dataclass(frozen=True)
class Block:
    """Rows that are computed together. Vectors have shape (size, rows)."""

    y: Y
    #: Positions in the user's table.
    rows: Array
    weights: Array
    readings: Array
    #: Classical error covariances of the readings, as a stack.
    error: Array
    #: The exact factor of each term.
    factors: Array
    #: What the noisy variables are regressed on: exact terms, error bars, Berkson readings.
    regressors: Array
    #: Where some error is not normal: of how many readings each variable's is the mean.
    counts: Array | None = None
    states: LatentClasses | None = None
    #: A part of η that has no coefficient.
    offset: Array | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: slice | Array) -> "Block":
        return Block(
            self.y[index] if isinstance(self.y, np.ndarray) else self.y,
            self.rows[index],
            self.weights[index],
            self.readings[:, index],
            batched.select(self.error, index),
            self.factors[:, index],
            self.regressors[:, index],
            None if self.counts is None else self.counts[:, index],
            self.states and self.states[index],
            None if self.offset is None else self.offset[index],
        )

    @property
    def shares_outcome(self) -> bool:
        """Whether y is one number for all the rows, as it is in a block of one class."""
        return not isinstance(self.y, np.ndarray)

    def with_offset(self, eta: Array) -> Array:
        return eta if self.offset is None else eta + self.offset

    def at_levels(self) -> list["Block"]:
        """The rows as they would be with each combination of true levels."""
        assert self.states
        pairs = zip(self.states.factors, self.states.regressors, strict=True)
        return [replace(self, factors=f, regressors=r, states=None) for f, r in pairs]

    def at_states(self) -> list["Block"]:
        """The same with each true outcome, in the order of the flattened states."""
        assert self.states
        outcomes = (0.0, 1.0) if self.states.indicators.shape[1] > 1 else (self.y,)
        return [replace(block, y=y) for block in self.at_levels() for y in outcomes]

    def with_terms(self, terms: Array) -> "Block":
        states = self.states and replace(self.states, factors=self.states.factors[:, terms])
        return replace(self, factors=self.factors[terms], states=states)

    @cached_property
    def error_factor(self) -> Array:
        return batched.cholesky(self.error)

    def split(self, nodes: int = 1, least: int = 16) -> Iterator["Block"]:
        size = max(least, min(BLOCK_ROWS, BLOCK_VALUES // nodes))
        return (self[start : start + size] for start in range(0, len(self), size))


def share_error(blocks: Sequence[Block]) -> bool:
    return all(len(b.error) == 1 and (b.error == blocks[0].error).all() for b in blocks)


def joined(blocks: Sequence[Block], y: Y | None = None) -> Block:
    """The rows of several blocks, without their states. By default each keeps its own y."""
    errors = [np.broadcast_to(b.error, (len(b), *b.error.shape[1:])) for b in blocks]
    return Block(
        np.concatenate([np.broadcast_to(b.y, len(b)) for b in blocks]) if y is None else y,
        np.concatenate([block.rows for block in blocks]),
        np.concatenate([block.weights for block in blocks]),
        np.hstack([block.readings for block in blocks]),
        blocks[0].error if share_error(blocks) else np.vstack(errors),
        np.hstack([block.factors for block in blocks]),
        np.hstack([block.regressors for block in blocks]),
        None if blocks[0].counts is None else np.hstack([np.asarray(b.counts) for b in blocks]),
        None,
        None if blocks[0].offset is None else np.hstack([np.asarray(b.offset) for b in blocks]),
    )
