"""Which rows of a table hold copies of one reading.

A reading that is copied down a subject's rows has one error. Its *source* is the earliest of those
rows, at which it was taken. A *visit* is a group of rows that share all their readings.
"""

from dataclasses import dataclass

import numpy as np

from .._numerics.batched import Array
from .._thresholds import REPEATED_READINGS_SHARE


@dataclass(frozen=True)
class Copies:
    """Each array gives, for every row of the table, the position of its source."""

    #: Shape (noisy predictors, rows).
    noisy: Array
    #: By position among the predictors: those that are misclassified, or validated in two phases.
    validated: dict[int, Array]
    #: Shape (rows,): the first row of each row's visit.
    visits: Array

    @property
    def are_common(self) -> bool:
        """Whether some predictor is copied in many rows, and does not just tie in a few."""
        shares = (1 - is_source(each).mean() for each in (*self.noisy, *self.validated.values()))
        return bool(max(shares, default=0) >= REPEATED_READINGS_SHARE)


def is_source(sources: Array) -> Array:
    """Mark the rows that hold a new reading, and not a copy, along the last axis."""
    return np.asarray(sources == np.arange(sources.shape[-1]))


def at_sources(weights: Array, sources: Array) -> Array:
    """Keep only the weights of the sources, and scale them to sum to one."""
    kept = weights * is_source(sources)
    return np.asarray(kept / kept.sum())


def spread(weights: Array, sources: Array) -> Array:
    """Share one row's weight among all the rows with its source, and scale to sum to one."""
    shared = weights / np.bincount(sources)[sources]
    return np.asarray(shared / shared.sum())


def summed(values: Array, sources: Array) -> Array:
    """Give each row the total of all the rows with its source."""
    return np.bincount(sources, values)[sources]


def pooled(y: Array, sources: Array) -> Array:
    """Give each row the outcome of all the rows with its source: any event, or else the mean."""
    totals = summed(y, sources)
    if np.isin(y, (0, 1)).all():
        return (totals > 0).astype(y.dtype)
    return np.asarray(totals / np.bincount(sources)[sources])
