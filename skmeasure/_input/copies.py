"""Find the readings that are copied down the rows of a subject, or of a cluster."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from .._decision import Decision
from .._model.copies import Copies, is_source
from .._model.outcome import Outcome
from .._numerics.batched import Array
from .._thresholds import CHANCE_TIES_SHARE, MIN_COPIES, REPEATED_READINGS_SHARE
from .model_spec import OUTCOME
from .readings import Readings
from .sampling import Sampling
from .subjects import overlaps

#: The question of the decision that the clusters, and not ``subjects``, showed some copies.
COPIED_IN_CLUSTERS = "Does a reading that repeats within a cluster count once?"
#: Ties are counted in a sample of a long table's clusters, with at least so many rows and clusters.
_SAMPLE_ROWS = 20_000
_SAMPLE_CLUSTERS = 20


def with_copies(readings: Readings, outcome: Outcome, sampling: Sampling) -> Readings:
    """Mark the copies among these readings, if there are any and they are not yet marked."""
    groups = sampling.subjects_or_clusters
    # Frequency weights repeat a row for different subjects, whose errors are separate.
    if readings.copies or groups is None or sampling.counts is not None:
        return readings
    if sampling.subjects is None and not (readings.noisy or readings.pairs):
        return readings
    rows = _Groups(groups, sampling.weights > 0, outcome)
    are_subjects = sampling.subjects is not None or rows.follow_each_other()
    spec = readings.spec

    def sources_of(columns: Array, is_seen: Array) -> Array:
        if are_subjects or rows.repeat_beyond_chance(columns[0], is_seen):
            return rows.of_quantity(columns, is_seen)
        return rows.alone

    noisy = [
        sources_of(columns, np.asarray(readings.seen(j)[: len(p.readings)].any(axis=0)))
        for j, (p, columns) in enumerate(readings.noisy)
    ]
    pairs = {j: pair for j, pair in readings.pairs.items() if j != OUTCOME}
    validated = {
        j: sources_of(pair, np.isfinite(pair[0]))
        for j, pair in pairs.items()
        if j not in spec.misclassified
    }
    visits = rows.sharing([*noisy, *validated.values()])
    # A category cannot be told from its copy by equality, and to count only its changes would bias
    # a sensitivity. So it is read once in the largest groups of rows within which it never changes.
    for j in pairs.keys() & spec.misclassified.keys():
        candidates = (rows.first, visits) if are_subjects or rows.are_many else (rows.alone,)
        constant = (each for each in candidates if _is_constant(pairs[j], each).all())
        validated[j] = next(constant, rows.alone)
    visits = rows.sharing([*noisy, *validated.values()])
    if all(is_source(each).all() for each in (visits, *noisy, *validated.values())):
        return readings
    if not (are_subjects or rows.could_be_follow_up(visits)):
        # One reading may serve all the people of a district, who are still the population.
        visits = rows.alone
    copies = Copies(np.array(noisy, int).reshape(-1, len(readings)), validated, visits)
    return replace(readings, copies=copies)


def copy_decisions(readings: Readings, sampling: Sampling) -> list[Decision]:
    """Record each predictor whose copies were found from the clusters."""
    if readings.copies is None or sampling.subjects is not None:
        return []
    spec = readings.spec
    by_name = dict(zip(spec.places, readings.copies.noisy, strict=True))
    by_name |= {spec.predictors[j].name: each for j, each in readings.copies.validated.items()}
    used = sampling.weights > 0
    counts = {name: np.sum(is_source(sources) & used) for name, sources in by_name.items()}
    override = "name each row's subject, in subjects"
    return [
        Decision(name, COPIED_IN_CLUSTERS, f"Yes, so there are {count:,}", override=override)
        for name, count in counts.items()
        if count < used.sum()
    ]


def _is_constant(columns: Array, sources: Array) -> Array:
    """Mark the rows that equal their source in all these columns, where NaN equals NaN."""
    copied = columns[:, sources]
    return np.asarray(((columns == copied) | (np.isnan(columns) & np.isnan(copied))).all(axis=0))


def _n_pairs(*keys: Array) -> float:
    """Count the pairs of rows that are equal in all these keys."""
    order = np.lexsort(keys)
    starts = np.flatnonzero(np.diff(np.array(keys)[:, order]).any(axis=0))
    sizes = np.diff(starts, prepend=-1, append=len(order) - 1)
    return float(sizes @ (sizes - 1) / 2)


class _Groups:
    """The rows of each subject or cluster. Its arrays of sources have shape (rows,)."""

    def __init__(self, groups: Array, used: Array, outcome: Outcome) -> None:
        #: The sources if nothing is copied.
        self.alone = np.arange(len(groups))
        # A row without weight holds no reading, and so shares none.
        self.groups = np.where(used, groups, -1 - self.alone)
        self.used = used
        self.outcome = outcome
        follow_up = outcome.follow_up
        self.times = np.zeros(len(groups)) if follow_up is None else follow_up.entry
        #: The sources if everything is copied.
        self.first = self._first_rows()

    def _first_rows(self) -> Array:
        """Find each group's earliest row. Most tables need nothing more, so this avoids a sort."""
        rows = np.flatnonzero(self.used)
        if self.times.any():
            rows = rows[np.argsort(self.times[rows], kind="stable")]
        groups = self.groups[rows]
        places = np.full(groups.max() + 1, len(rows))
        np.minimum.at(places, groups, np.arange(len(rows)))
        first = self.alone.copy()
        first[rows] = rows[places[groups]]
        return first

    def _earliest(self, keys: Array) -> Array:
        """Find the earliest row of the same group with the same keys, of shape (keys, rows)."""
        keys = np.vstack([np.nan_to_num(keys, nan=np.inf), self.groups])
        order = np.lexsort((self.times, *keys))
        ordered = keys[:, order]
        is_new = np.append(True, (ordered[:, 1:] != ordered[:, :-1]).any(axis=0))
        sources = np.empty(len(order), int)
        sources[order] = order[is_new][is_new.cumsum() - 1]
        return sources

    def of_quantity(self, columns: Array, is_seen: Array) -> Array:
        """Take equal rows of a group as one reading. ``columns`` has shape (columns, rows)."""
        if _is_constant(columns, self.first).all():
            return self.first
        sources = self._earliest(columns)
        # Readings that are missing, censored or zero tie without being copies. They count as
        # copies only in a variable whose other readings mostly are.
        are_new = is_source(sources)[is_seen & ~is_source(self.first)]
        return (
            np.where(is_seen, sources, self.alone) if 2 * are_new.sum() > len(are_new) else sources
        )

    def sharing(self, sources: list[Array]) -> Array:
        """Find the earliest row that shares all of each row's readings."""
        changing = [each for each in sources if each is not self.first]
        if any(each is self.alone for each in changing):
            return self.alone
        return self._earliest(np.array(changing)) if changing else self.first

    @cached_property
    def are_many(self) -> bool:
        """Whether so many rows follow their group's first that chance would not make all alike."""
        needed = max(MIN_COPIES, REPEATED_READINGS_SHARE * self.used.sum())
        return bool(np.sum(~is_source(self.first)) >= needed)

    def repeat_beyond_chance(self, values: Array, is_seen: Array) -> bool:
        """Whether the clusters' rows tie far more often than rounding would make them."""
        if not self.are_many:
            return False
        if _is_constant(values[None], self.first).all():
            return True
        stride = max(min(len(values) // _SAMPLE_ROWS, self.groups.max() // _SAMPLE_CLUSTERS), 1)
        kept = is_seen & self.used & np.isfinite(values) & (self.groups % stride == 0)
        values = values[kept]
        groups = self.groups[kept]
        most_distinct = (1 - REPEATED_READINGS_SHARE) * len(values)
        if len(np.unique(values)) >= most_distinct:
            return False
        if len(np.unique(groups + 1j * values)) > most_distinct:
            return False
        tied = _n_pairs(values, groups)
        pairs = _n_pairs(groups)
        pairs_across = len(values) * (len(values) - 1) / 2 - pairs
        expected = pairs * (_n_pairs(values) - tied) / max(pairs_across, 1)
        return expected < CHANCE_TIES_SHARE * tied

    def follow_each_other(self) -> bool:
        """Whether each cluster's rows are at risk one after another, as one subject's are."""
        follow_up = self.outcome.follow_up
        if follow_up is None or follow_up.matched or not self.are_many:
            return False
        return not overlaps(self.groups, follow_up).any()

    def could_be_follow_up(self, visits: Array) -> bool:
        """Whether the rows of each visit could be the periods in which one person was at risk."""
        follow_up = self.outcome.follow_up
        if follow_up is not None:
            return not overlaps(visits, follow_up).any()
        y = self.outcome.y
        # The event's label may sort first.
        return any(np.bincount(visits, events).max() <= 1 for events in (y != 0, y != 1))
