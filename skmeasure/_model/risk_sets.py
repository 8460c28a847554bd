"""The rows at risk at each event time, and sums over those risk sets in linear time.

A row belongs to consecutive sets, so each sum is a difference of cumulative sums. A "case" is a row
with an event, and a "group" is a matched set or a stratum with its own baseline hazard.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from .._numerics.batched import Array, sums_by
from .._numerics.conditional_bernoulli import ConditionalBernoulli
from .._numerics.dominance import weight_below

#: Values within a factor of exp(this) can share a cumulative sum and keep about ten digits.
_TIER_WIDTH = 14.0


@dataclass(frozen=True)
class FollowUp:
    """A row is at risk in the interval (entry, exit], among the rows of its group."""

    entry: Array
    exit: Array
    #: Each row's group, as a position in ``labels``.
    groups: Array
    labels: Array
    #: Whether the groups are matched sets, whose rows share one time.
    matched: bool = False

    def __getitem__(self, rows: Array) -> "FollowUp":
        return replace(self, entry=self.entry[rows], exit=self.exit[rows], groups=self.groups[rows])


def _count_up_to(ordered: Array, values: Array) -> Array:
    """Count the entries of ``ordered`` that are at most each value."""
    # Searching in order keeps a long search within the cache.
    order = np.argsort(values)
    counts = np.empty(len(values), np.intp)
    counts[order] = np.searchsorted(ordered, values[order], "right")
    return counts


@dataclass(frozen=True)
class RiskSets:
    """One set for each event time of each group, ordered by group and then by time."""

    #: Positions among the source rows. Every array over rows is in this order.
    rows: Array
    follow_up: FollowUp
    weights: Array
    #: The rows that had an event.
    cases: Array
    #: Each row is in the sets from its start to just before its stop.
    start: Array
    stop: Array
    #: The number of sets.
    size: int

    @classmethod
    def of(cls, follow_up: FollowUp, events: Array, weights: Array) -> "RiskSets":
        """Take the rows with weight, sorted like the sets so that sums stay within the cache."""
        used = np.flatnonzero(weights)
        rows = used[np.lexsort((follow_up.exit[used], follow_up.groups[used]))]
        follow_up = follow_up[rows]
        cases = np.flatnonzero(events[rows])
        times = np.unique(follow_up.exit[cases])
        # One integer key orders the pairs (group, event time).
        group_keys = follow_up.groups * (len(times) + 1)
        entry_keys = group_keys + _count_up_to(times, follow_up.entry)
        exit_keys = group_keys + _count_up_to(times, follow_up.exit)
        sets = exit_keys[cases][np.diff(exit_keys[cases], prepend=-1) > 0]
        start = _count_up_to(sets, entry_keys)
        stop = _count_up_to(sets, exit_keys)
        return cls(rows, follow_up, weights[rows], cases, start, stop, len(sets))

    def has_weights(self, weights: Array) -> bool:
        """Tell whether these weights of the source rows are those that the sets were built with."""
        same_rows = np.count_nonzero(weights) == len(self.rows)
        return bool(same_rows) and np.array_equal(weights[self.rows], self.weights)

    def among(self, rows: Array, weights: Array) -> "RiskSets":
        """Return the risk sets of these rows, which keep their order."""
        return RiskSets.of(self.follow_up[rows], self.events[rows], weights)

    @cached_property
    def events(self) -> Array:
        return np.bincount(self.cases, minlength=len(self.weights)) > 0

    @cached_property
    def case_sets(self) -> Array:
        """Each case's set."""
        return self.stop[self.cases] - 1

    @cached_property
    def example_cases(self) -> Array:
        """The row of one case in each set."""
        result = np.empty(self.size, int)
        result[self.case_sets] = self.cases
        return result

    @cached_property
    def n_tied(self) -> Array:
        """Each set's number of cases."""
        return np.bincount(self.case_sets, minlength=self.size)

    @property
    def has_ties(self) -> bool:
        return len(self.cases) > self.size

    @cached_property
    def has_several_cases(self) -> bool:
        """Whether these are matched sets, and one of them has more than one case."""
        return self.follow_up.matched and self.has_ties

    @cached_property
    def choice_of_cases(self) -> ConditionalBernoulli:
        """The distribution of the cases of matched sets, given their number in each."""
        # A set's rows share a weight. One with only a trace of it, being censored, is left out.
        members = self.weights > self.group_max(self.weights) / 2
        return ConditionalBernoulli.of(self.follow_up.groups, self.events, members)

    @cached_property
    def efron_fraction(self) -> Array:
        """By Efron's rule, the share k / d of d tied cases has left before case k = 0, 1, …"""
        order = np.argsort(self.case_sets)
        ranks = np.empty(len(order))
        ranks[order] = (
            np.arange(len(order)) - (self.n_tied.cumsum() - self.n_tied)[self.case_sets[order]]
        )
        return ranks / self.n_tied[self.case_sets]

    @cached_property
    def case_weights(self) -> Array:
        """Each case's weight in Efron's rule: the mean weight of the cases tied with it."""
        return self.tied_mean(self.weights[self.cases])

    def over_cases(self, values: Array) -> Array:
        """For each set, sum its cases' values. Without ties, those are returned as they are."""
        return sums_by(self.case_sets, values, self.size) if self.has_ties else values

    def for_cases(self, values: Array) -> Array:
        """For each case, take the value of its set."""
        return values.take(self.case_sets, axis=-1) if self.has_ties else values

    def add_to_cases(self, totals: Array, values: Array) -> None:
        """Add the cases' values to the rows' totals, in place. Both may have a first axis."""
        for total, row in zip(np.atleast_2d(totals), np.atleast_2d(values), strict=True):
            np.add.at(total, self.cases, row)

    def tied_mean(self, values: Array) -> Array:
        """For each case, average the values of the cases in its set."""
        return self.for_cases(self.over_cases(values) / self.n_tied) if self.has_ties else values

    @cached_property
    def nested(self) -> bool:
        """Whether each set holds all the later ones, so that a cumulative sum subtracts nothing."""
        return not self.start.any()

    def tiers(self, sizes: Array) -> list[Array]:
        """Split values into masks of similar magnitude, or return none if one sum will do.

        Subtracting a large value from a cumulative sum would erase the small ones.
        """
        if self.nested:
            return []
        logs = np.log(np.nan_to_num(sizes) + 1e-150)
        tiers = ((logs.max() - logs) / _TIER_WIDTH).astype(int)
        if not tiers.any():
            return []
        return [tiers == tier for tier in np.flatnonzero(np.bincount(tiers))]

    def row_tiers(self, sizes: Array) -> list[tuple[Array, Array]]:
        """Return a mask of each tier's rows, with a mask of the sets that hold any of them."""
        return [(tier, self.over_rows(1.0 * tier) > 0) for tier in self.tiers(sizes)]

    def over_rows(self, values: Array, tiers: Sequence[tuple[Array, Array]] = ()) -> Array:
        """For each set, sum the values of the rows at risk."""
        if tiers:
            return reduce(np.add, (self.over_rows(values * rows) * sets for rows, sets in tiers))
        changes = sums_by(self.stop, values, self.size + 1)
        if not self.nested:
            changes -= sums_by(self.start, values, self.size + 1)
        return changes[..., :0:-1].cumsum(axis=-1)[..., ::-1]

    def over_sets(self, values: Array, tiers: Sequence[Array] = ()) -> Array:
        """For each row, sum the values of the sets that it is in."""
        if tiers:
            return reduce(np.add, (self.over_sets(values * tier) for tier in tiers))
        totals = np.zeros((*values.shape[:-1], self.size + 1))
        values.cumsum(axis=-1, out=totals[..., 1:])
        result = totals.take(self.stop, axis=-1)
        if not self.nested:
            result -= totals.take(self.start, axis=-1)
        return result

    def per_group_weight(self, values: Array) -> Array:
        """For each group, divide the sum of its rows' values by the sum of their weights."""
        groups = self.follow_up.groups
        size = len(self.follow_up.labels)
        return sums_by(groups, values, size) / (sums_by(groups, self.weights, size) + 1e-300)

    def group_max(self, values: Array, rows: Array | slice = slice(None)) -> Array:
        """For each row, find the largest value among these rows of its group."""
        groups = self.follow_up.groups
        result = np.full(len(self.follow_up.labels), -np.inf)
        np.maximum.at(result, groups[rows], values[rows])
        return result[groups]

    def ranked(self, values: Array) -> tuple[Array, Array]:
        """For each case, weigh the rows that outlast it with a lower value, and with a higher."""
        ranks = np.unique(values, return_inverse=True)[1]
        count = len(self.cases)
        # A row counts from the last set that it outlasts, and stops counting before its first.
        ends = np.append(self.stop - self.events, self.start)
        order = np.argsort(-ends)
        lengths = np.searchsorted(-ends[order], -self.case_sets)
        weights = np.append(self.weights, -self.weights)[order]
        bounds = np.append(ranks[self.cases], ranks[self.cases] + 1)
        below = weight_below(np.tile(ranks, 2)[order], weights, np.tile(lengths, 2), bounds)
        return below[:count], self.outlasting - below[count:]

    @cached_property
    def outlasting(self) -> Array:
        """For each case, the total weight of the rows in its set that have no event then."""
        return (self.over_rows(self.weights) - self.over_cases(self.weights[self.cases]))[
            self.case_sets
        ]

    @cached_property
    def null_hazards(self) -> Array:
        """Each row's cumulative hazard, under the null model (Nelson-Aalen)."""
        hazards = self.over_cases(self.weights[self.cases]) / self.over_rows(self.weights)
        return self.over_sets(hazards)
