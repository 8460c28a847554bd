"""Who is at risk at each event time, and sums over those sets in linear time."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from .._numerics.batched import Array, sums_by
from .._numerics.dominance import weight_below

_TIER = 14.0


@dataclass(frozen=True)
class FollowUp:
    """A row is at risk after its entry, up to and at its exit, among the rows of its group."""

    entry: Array
    exit: Array
    #: Positions in ``labels``.
    groups: Array
    labels: Array
    #: Whether the groups are matched sets, whose rows share one time.
    matched: bool = False

    def __getitem__(self, rows: Array) -> "FollowUp":
        parts = self.entry[rows], self.exit[rows], self.groups[rows]
        return FollowUp(*parts, self.labels, self.matched)


def _count_up_to(ordered: Array, values: Array) -> Array:
    """Searched in order, which keeps a long search within the cache."""
    order, counts = np.argsort(values), np.empty(len(values), np.intp)
    counts[order] = np.searchsorted(ordered, values[order], "right")
    return counts


@dataclass(frozen=True)
class RiskSets:
    """There is one set for each event time of each group, in that order."""

    #: Positions among the rows that it was made from. All the rest is in this order.
    rows: Array
    follow_up: FollowUp
    weights: Array
    #: The rows that had an event.
    cases: Array
    #: Each row is in the sets from its start to just before its stop.
    start: Array
    stop: Array
    size: int

    @classmethod
    def of(cls, follow_up: FollowUp, events: Array, weights: Array) -> "RiskSets":
        """Of the rows with weight, in the order of the sets: scattered sums miss the cache."""
        used = np.flatnonzero(weights)
        rows = used[np.lexsort((follow_up.exit[used], follow_up.groups[used]))]
        follow_up, cases = follow_up[rows], np.flatnonzero(events[rows])
        times = np.unique(follow_up.exit[cases])
        entry, exit = (
            follow_up.groups * (len(times) + 1) + _count_up_to(times, each)
            for each in (follow_up.entry, follow_up.exit)
        )
        sets = exit[cases][np.diff(exit[cases], prepend=-1) > 0]
        start, stop = (_count_up_to(sets, each) for each in (entry, exit))
        return cls(rows, follow_up, weights[rows], cases, start, stop, len(sets))

    def has_weights(self, weights: Array) -> bool:
        """Tell whether these weights of the source rows are those that the sets were built with."""
        same_rows = np.count_nonzero(weights) == len(self.rows)
        return bool(same_rows) and np.array_equal(weights[self.rows], self.weights)

    def among(self, rows: Array, weights: Array) -> "RiskSets":
        """Of these rows, which keep their order."""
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
        """For each set, one of its cases."""
        result = np.empty(self.size, int)
        result[self.case_sets] = self.cases
        return result

    @cached_property
    def n_tied(self) -> Array:
        """Each set's number of cases."""
        return np.bincount(self.case_sets, minlength=self.size)

    @cached_property
    def efron_fraction(self) -> Array:
        """By Efron's rule, the k-th of d tied cases finds the share k / d of them gone."""
        order, ranks = np.argsort(self.case_sets), np.empty(len(self.case_sets))
        ranks[order] = (
            np.arange(len(order)) - (self.n_tied.cumsum() - self.n_tied)[self.case_sets[order]]
        )
        return ranks / self.n_tied[self.case_sets]

    @cached_property
    def case_weights(self) -> Array:
        return self.tied_mean(self.weights[self.cases])

    def over_cases(self, values: Array) -> Array:
        """For each set, the sum of its cases' values."""
        return sums_by(self.case_sets, values, self.size)

    def tied_mean(self, values: Array) -> Array:
        """For each case, the mean value of those tied with it."""
        return (self.over_cases(values) / self.n_tied).take(self.case_sets, axis=-1)

    @cached_property
    def nested(self) -> bool:
        """Whether each set holds all the later ones, so that a running sum subtracts nothing."""
        return not self.start.any()

    def tiers(self, sizes: Array) -> list[Array]:
        """Masks of like sizes, or none if they can share a running sum and keep their digits."""
        if self.nested:
            return []
        logs = np.log(np.nan_to_num(sizes) + 1e-150)
        tiers = ((logs.max() - logs) / _TIER).astype(int)
        return [tiers == tier for tier in np.flatnonzero(np.bincount(tiers))] * bool(tiers.any())

    def row_tiers(self, sizes: Array) -> list[tuple[Array, Array]]:
        """Each tier's rows, and the sets that have any of them."""
        return [(tier, self.over_rows(1.0 * tier) > 0) for tier in self.tiers(sizes)]

    def over_rows(self, values: Array, tiers: Sequence[tuple[Array, Array]] = ()) -> Array:
        """For each set, the sum of the values of the rows at risk."""
        if tiers:
            return reduce(np.add, (self.over_rows(values * rows) * sets for rows, sets in tiers))
        changes = sums_by(self.stop, values, self.size + 1)
        if not self.nested:
            changes -= sums_by(self.start, values, self.size + 1)
        return changes[..., :0:-1].cumsum(axis=-1)[..., ::-1]

    def over_sets(self, values: Array, tiers: Sequence[Array] = ()) -> Array:
        """For each row, the sum of the values of the sets that it is in."""
        if tiers:
            return reduce(np.add, (self.over_sets(values * tier) for tier in tiers))
        totals = np.insert(values, 0, 0, axis=-1).cumsum(axis=-1)
        return totals.take(self.stop, axis=-1) - totals.take(self.start, axis=-1)

    def per_group_weight(self, values: Array) -> Array:
        """For each group, the sum of its rows' values over that of their weights."""
        groups, size = self.follow_up.groups, len(self.follow_up.labels)
        return sums_by(groups, values, size) / (sums_by(groups, self.weights, size) + 1e-300)

    def group_max(self, values: Array, rows: Array | slice = slice(None)) -> Array:
        """For each row, the largest value among these rows of its group."""
        groups = self.follow_up.groups
        result = np.full(len(self.follow_up.labels), -np.inf)
        np.maximum.at(result, groups[rows], values[rows])
        return result[groups]

    def ranked(self, values: Array) -> tuple[Array, Array]:
        """For each case, the weight of those who outlast it with a lower value, and a higher."""
        ranks, count = np.unique(values, return_inverse=True)[1], len(self.cases)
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
        """For each case, the weight of the rest of its set, apart from those tied with it."""
        return (self.over_rows(self.weights) - self.over_cases(self.weights[self.cases]))[
            self.case_sets
        ]

    @cached_property
    def null_hazards(self) -> Array:
        """Each row's cumulative hazard, if no covariate mattered."""
        hazards = self.over_cases(self.weights[self.cases]) / self.over_rows(self.weights)
        return self.over_sets(hazards)
