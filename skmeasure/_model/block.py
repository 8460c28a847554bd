"""The arrays of a block of rows, which the scores take one block at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._numerics import batched
from .._numerics.batched import Array
from .._numerics.censored_regression import sides
from .family import Y

#: The most rows in a block, so that its arrays stay within the processor's cache.
BLOCK_ROWS = 8192
#: The most values in an array of shape (nodes, rows), for the same reason.
BLOCK_VALUES = 65536


@dataclass(frozen=True)
class LatentClasses:
    """The true states that a row may have, if its categories or its outcome are misclassified.

    In the shapes, c counts the combinations of true levels and n the rows. o counts the outcome's
    classes where it is misclassified, and is otherwise 1.

    In a stack, another true class may put a row in other comparisons. ``factors``, ``regressors``
    and ``indicators`` then go on with c more entries for each of those.
    """

    #: Shape (c, size, n): a block's factors and regressors at each combination.
    factors: Array
    regressors: Array
    #: Shape (size, n): the regressors in the model for the true levels.
    exact: Array
    #: Shape (c, o, n): an unbiased estimate of the true state's indicator, which may be negative.
    indicators: Array
    #: Shape (c, o, n): the log probability of the recorded state, given each true one.
    log_probabilities: Array
    #: Shape (n,): the recorded combination.
    recorded: Array

    def __getitem__(self, index: slice | Array) -> "LatentClasses":
        return LatentClasses(*(array[..., index] for array in vars(self).values()))


@dataclass(frozen=True, eq=False)
class Block:
    """Rows that are computed together. They run along the last axis, except in ``error``."""

    y: Y
    #: Positions in the user's table.
    rows: Array
    weights: Array
    #: Shape (noisy variables, rows).
    readings: Array
    #: Shape (rows or 1, noisy variables, noisy variables): the classical error's covariance.
    error: Array
    #: Shape (terms, rows): the function of the exact columns that multiplies each basis function.
    factors: Array
    #: Shape (regressors, rows): what predicts X. In order, those are the exact terms, the error
    #: bars, the offset, the selected products of exact terms, the indicators of true zeros, and
    #: the Berkson readings.
    regressors: Array
    #: Shape (noisy variables, rows): the replicates in each mean, if some error is not normal.
    counts: Array | None = None
    states: LatentClasses | None = None
    #: A part of η that has no coefficient.
    offset: Array | None = None
    #: Shape (2, noisy variables, rows), if some are censored: the lower and the upper limits. A
    #: reading at or beyond one is only a working value.
    limits: Array | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: slice | Array) -> "Block":
        if isinstance(index, np.ndarray) and index.dtype == bool:
            index = np.flatnonzero(index)

        def rows_of(values: Array) -> Array:
            # Indexing by an array is slower than ``take``, and leaves the rows strided.
            return values[:, index] if isinstance(index, slice) else values.take(index, axis=1)

        return Block(
            self.y[index] if isinstance(self.y, np.ndarray) else self.y,
            self.rows[index],
            self.weights[index],
            rows_of(self.readings),
            batched.select(self.error, index),
            rows_of(self.factors),
            rows_of(self.regressors),
            None if self.counts is None else rows_of(self.counts),
            None if self.states is None else self.states[index],
            None if self.offset is None else self.offset[index],
            None if self.limits is None else self.limits[..., index],
        )

    @cached_property
    def censored(self) -> Array:
        """Shape (noisy variables, rows): −1 under the lower limit, 1 over the upper, and else 0."""
        if self.limits is None:
            return np.zeros(self.readings.shape, int)
        return sides(self.readings, self.limits)

    @property
    def shares_outcome(self) -> bool:
        """Whether y is one number for all the rows, as it is in a block of one class."""
        return not isinstance(self.y, np.ndarray)

    def with_offset(self, eta: Array) -> Array:
        return eta if self.offset is None else eta + self.offset

    def at_levels(self) -> list["Block"]:
        """Return the rows as they would be with each combination of true levels."""
        assert self.states
        return self._with_each_state()[: len(self.states.log_probabilities)]

    def _with_each_state(self) -> list["Block"]:
        assert self.states
        pairs = zip(self.states.factors, self.states.regressors, strict=True)
        return [replace(self, factors=f, regressors=r, states=None) for f, r in pairs]

    def at_states(self) -> list["Block"]:
        """Return the rows in each true state of the levels and the outcome, the outcome fastest."""
        assert self.states
        n_classes = self.states.indicators.shape[1]
        outcomes = np.arange(float(n_classes)).tolist() if n_classes > 1 else [self.y]
        return [replace(block, y=y) for block in self._with_each_state() for y in outcomes]

    def with_terms(self, terms: Array) -> "Block":
        states = self.states
        if states is not None:
            states = replace(states, factors=states.factors[:, terms])
        return replace(self, factors=self.factors[terms], states=states)

    @cached_property
    def error_factor(self) -> Array:
        """The Cholesky factors of ``error``."""
        return batched.cholesky(self.error)

    def split(self, nodes: int = 1, min_rows: int = 16) -> Iterator["Block"]:
        """Split into blocks that fit in the cache with this many values for each row."""
        size = rows_in_block(nodes, min_rows)
        return (self[start : start + size] for start in range(0, len(self), size))


def rows_in_block(nodes: int = 1, min_rows: int = 16) -> int:
    return max(min_rows, min(BLOCK_ROWS, BLOCK_VALUES // nodes))


def no_limits(readings: Array) -> Array:
    return np.multiply.outer([-np.inf, np.inf], np.ones(readings.shape))


def share_error(blocks: Sequence[Block]) -> bool:
    return all(len(b.error) == 1 and (b.error == blocks[0].error).all() for b in blocks)


def joined(blocks: Sequence[Block], y: Y | None = None) -> Block:
    """Join several blocks, without their states. Each row keeps its y unless one is given."""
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
        None if blocks[0].limits is None else np.dstack([np.asarray(b.limits) for b in blocks]),
    )
