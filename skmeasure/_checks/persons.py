"""Find a reliability that is stated for people, in rows that are their periods."""

import numpy as np
from scipy import special

from .._data.error_models import KnownReliability
from .._data.study import Study
from .._numerics.batched import Array
from .case import MATERIAL, Case, Finding
from .periods import as_variances

#: The share of repeated rows from which people are told from rows.
_REPEATED = 0.2
#: How often chance must put rows with equal numbers after an event, before their lack tells.
_TELLING = 10
#: The share of exceptions that is put down to people whose numbers are equal by chance.
_MERGED = 0.15


def persons(case: Case) -> Finding | None:
    """A reliability is that among people, but their periods count the survivors many times."""
    study, noisy = case.study, case.study.readings.noisy
    stated = [
        j for j, (source, _) in enumerate(noisy) if isinstance(source.error, KnownReliability)
    ]
    if not stated or case.naive or study.outcome.follow_up:
        return None
    if not np.isin(study.outcome.y, (0, 1)).all():
        return None
    readings = np.array([columns[0] for _, columns in noisy])
    weights = study.sampling.weights * np.isfinite(readings).all(axis=0)
    used = weights > 0
    readings, weights = readings[:, used], weights[used]
    if len(np.unique(readings[0])) > (1 - _REPEATED) * len(weights):
        return None
    first = np.unique(_people(study, readings, used), return_index=True)[1]
    again = np.bincount(first, minlength=len(weights)) == 0
    people, rows = (
        np.atleast_2d(np.cov(readings[:, w > 0], aweights=w[w > 0])).diagonal()
        for w in (weights * ~again, weights)
    )
    changes = np.abs(people / rows - 1)
    if again.mean() < _REPEATED or not any(_matters(study, j, changes[j]) for j in stated):
        return None
    error = as_variances(case, study.error_variances * people / rows)
    return Finding(
        f"{again.sum():,} rows repeat the readings of others, as a person's later periods do. The "
        "Reliability would be applied to the variance of the rows, and not of the people.",
        "State the variance that it implies among the people",
        f"model.set_params(error_variance={error})",
    )


def _matters(study: Study, j: int, change: float) -> bool:
    """Whether so large a relative change in its error's variance would move a variable's slope."""
    if j not in study.encoder.places:
        return False
    stakes = study.stakes(j)
    return bool(change * stakes.unreliability * stakes.z > MATERIAL * (1 - stakes.unreliability))


def _people(study: Study, readings: Array, used: Array) -> Array:
    """Each row's person. A person's rows share their readings, and hold one event at most."""
    clusters, events = study.sampling.clusters, study.outcome.y[used] > 0
    values = study.variables.values[:, used[study.sampling.weights > 0]]
    keys = readings if clusters is None else np.vstack([readings, clusters[used]])
    # The other numbers tell apart people with one rounded reading, but may include the time.
    every = np.vstack([keys, values[study.variables.many_valued]])
    groupings = [_kinds(keys), _kinds(every)]
    are_clusters = clusters is not None and groupings[0].max() + 1 == len(np.unique(clusters[used]))
    if are_clusters and np.bincount(groupings[0], events).max() <= 1:
        return groupings[0]
    if (in_order := _people_in_order(keys, values, events)) is not None:
        return in_order
    shares = [_second_events(groups, events) for groups in groupings]
    return groupings[np.argmin(shares)] if min(shares) < _MERGED else np.arange(len(events))


def _kinds(values: Array) -> Array:
    """Number the distinct columns, by one mix of their entries: sorting them whole is slow."""
    mix = np.random.default_rng(0).uniform(1, 2, (len(values), 1))
    sizes = np.abs(values).max(axis=1, keepdims=True, initial=1e-300)
    return np.unique((values * (mix / sizes)).sum(axis=0), return_inverse=True)[1]


def _people_in_order(keys: Array, values: Array, events: Array) -> Array | None:
    """Runs of equal keys, if events end them, and their rows change in few ways, as periods do."""
    same, ended = ~np.diff(keys).any(axis=0), events[:-1]
    by_chance = same.mean() * ended.sum()
    if same.mean() < _REPEATED or by_chance < _TELLING or 2 * np.sum(same & ended) > by_chance:
        return None
    later = same & ~ended
    changes = np.diff(values)[:, later]
    kinds, changed = _kinds(changes), changes.any(axis=0)
    commonest = np.argsort(-np.bincount(kinds, changed))[: changes.any(axis=1).sum()]
    usual = np.isin(kinds, commonest) & changed
    later[np.flatnonzero(later)] = usual
    return np.append(0, ~later).cumsum() if usual.mean() > 1 - _MERGED else None


def _second_events(groups: Array, events: Array) -> float:
    """The groups with several events, over those that chance would give."""
    sizes, counts = np.bincount(groups), np.bincount(groups, events)
    sizes, counts = sizes[sizes > 1], counts[sizes > 1]
    by_chance = special.bdtrc(1, sizes, counts.sum() / max(sizes.sum(), 1)).sum()
    return np.count_nonzero(counts > 1) / by_chance if by_chance > _TELLING else np.inf
