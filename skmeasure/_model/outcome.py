"""The outcome y as it was read, with any follow-up that places its events in risk sets."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .._numerics.batched import Array
from .comparisons import Comparisons
from .copies import pooled, summed
from .family import Family
from .risk_sets import FollowUp, RiskSets

#: It applies a summary, which is a function of the rows' sources, to the sources of some readings.
PerReading = Callable[[Callable[[Array], Array]], Array]


@dataclass(frozen=True)
class Outcome:
    #: Shape (rows,): the indicator of an event, a count, or a standardised continuous value. With
    #: several classes it indicates one side of a split of them, and ``codes`` is the whole outcome.
    y: Array
    #: The labels that 0, 1 and any further codes stand for, if y has classes.
    classes: Array | None = None
    #: The family with this y's centre and scale, if y is a count or continuous.
    family: Family | None = None
    #: When each row was at risk, in a cohort or in matched sets.
    follow_up: FollowUp | None = None
    #: The names of the columns of the time and the event, if y had names.
    names: tuple[str, ...] | None = None
    #: The recorded probabilities of the event, if y was made by thresholding them.
    probabilities: Array | None = None
    #: The risk sets under the study's weights. Differencing in the error parameters rebuilds the
    #: problem many times, and should not sort the rows each time.
    prepared_sets: RiskSets | None = None
    #: Shape (2, rows), if y is that of all the rows that share a reading: their summed time at
    #: risk, and their summed martingale residuals.
    totals: Array | None = None
    #: If there are more than two classes, or they are reweighted: each row's class, and the binary
    #: comparisons by which they are fitted.
    codes: Array | None = None
    comparisons: Comparisons | None = None
    #: Shape (2, rows), in place of ``codes`` for a binomial y: its failures and its successes.
    counts: Array | None = None

    def __getitem__(self, rows: Array) -> "Outcome":
        return replace(
            self,
            y=self.y[rows],
            follow_up=None if self.follow_up is None else self.follow_up[rows],
            probabilities=None if self.probabilities is None else self.probabilities[rows],
            prepared_sets=None,
            codes=None if self.codes is None else self.codes[rows],
            counts=None if self.counts is None else self.counts[:, rows],
        )

    @property
    def has_several_classes(self) -> bool:
        return self.classes is not None and len(self.classes) > 2

    @property
    def whole(self) -> Array:
        """The outcome as one number a row: y, the code of its class, or its share of successes."""
        if self.counts is not None:
            return np.asarray(self.counts[1] / self.counts.sum(axis=0))
        return np.asarray(self.codes) if self.has_several_classes else self.y

    @property
    def memberships(self) -> Array:
        """Shape (classes, rows): how many times each row counts in each class."""
        if self.counts is not None:
            return self.counts
        return np.asarray(self.codes == np.arange(len(np.asarray(self.classes)))[:, None])

    @property
    def is_split(self) -> bool:
        """Whether y is only a binary summary of the outcome."""
        return self.has_several_classes or self.counts is not None

    def splits(self) -> list["Outcome"]:
        """List the outcomes with each y that a test must try: a class, or a cut, at a time."""
        if not (self.comparisons and self.has_several_classes):
            return [self]
        return [replace(self, y=split[self.codes]) for split in self.comparisons.splits]

    def prepared_for(self, weights: Array) -> "Outcome":
        return replace(self, prepared_sets=self.risk_sets(weights))

    def risk_sets(self, weights: Array) -> RiskSets | None:
        """Return the risk sets of the rows with positive weight, or None without follow-up."""
        if self.follow_up is None:
            return None
        if self.prepared_sets and self.prepared_sets.has_weights(weights):
            return self.prepared_sets
        return RiskSets.of(self.follow_up, self.y, weights)

    def time_at_risk(self, weights: Array) -> Array | None:
        """Measure each row's follow-up by its cumulative hazard under the null model."""
        if self.totals is not None:
            return self.totals[0]
        sets = self.risk_sets(weights)
        return None if sets is None else np.bincount(sets.rows, sets.null_hazards, len(weights))

    def beyond_y(self, weights: Array) -> Array:
        """Return what y leaves out, with shape (1 or 0, rows): any time at risk."""
        time = self.time_at_risk(weights)
        return np.zeros((0, len(weights))) if time is None else time[None]

    def signal(self, weights: Array) -> Array:
        """Return y, or the null model's martingale residuals, to regress on a covariate."""
        if self.totals is not None:
            return self.totals[1]
        time = self.time_at_risk(weights)
        return self.y if time is None else self.y - time

    def pooled(self, weights: Array, per_reading: PerReading) -> "Outcome":
        """Give each row the outcome of all the rows that share its reading."""
        time = self.time_at_risk(weights)
        totals = None
        if time is not None:
            totals = np.array([per_reading(partial(summed, v)) for v in (time, self.y - time)])
        return replace(self, y=per_reading(partial(pooled, self.y)), totals=totals)

    def pooled_by(self, weights: Array, sources: Array) -> "Outcome":
        return self.pooled(weights, lambda summarise: summarise(sources))

    @property
    def is_cohort(self) -> bool:
        """Whether each row is a stretch of follow-up, which could as well be split in two."""
        return self.follow_up is not None and not self.follow_up.matched
