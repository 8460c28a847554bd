"""Find a reliability that was stated for people, in a table with a row for each person-period.

The error variance is (1 − reliability) times the variance of the readings. Among person-periods,
that variance counts the survivors many times, so it is not the variance among people. The table
need not name the people: their rows share their readings, and hold one event at most.
"""

import numpy as np
from scipy import special

from .._input.error_specs import KnownReliability
from .._input.predictor import Predictor
from .._numerics.batched import Array
from .._study.study import Study
from .._thresholds import REPEATED_READINGS_SHARE
from ..error_statements import Reliability
from . import lines
from .context import CheckContext, Finding
from .materiality import variance_matters

#: The absence of second events is evidence only if unrelated rows would give this many.
_MIN_EXPECTED = 10
#: This share of exceptions is put down to different people whose values happen to be equal.
_COINCIDENCE_SHARE = 0.15


def find_person_periods(context: CheckContext) -> Finding | None:
    study = context.study
    stated = stated_reliabilities(context)
    y = study.outcome.y
    if not stated or not context.method.corrects() or study.outcome.follow_up or y.min() != 0:
        return None
    readings = np.array([columns[0] for _, columns in study.readings.noisy])
    used = context.has_weight & np.isfinite(readings).all(axis=0)
    readings = readings[:, used]
    weights = study.sampling.weights[used]
    events = y[used] > 0
    if len(np.unique(readings[0])) > (1 - REPEATED_READINGS_SHARE) * len(weights):
        return None
    is_first = _first_rows(_people(study, readings, used, events))
    if np.mean(~is_first) < REPEATED_READINGS_SHARE and events.mean() > 0.5:
        # The event's label may sort first.
        is_first = _first_rows(_people(study, readings, used, ~events))
    if np.mean(~is_first) < REPEATED_READINGS_SHARE:
        return None
    ratios = _variances(readings[:, is_first], weights[is_first]) / _variances(readings, weights)
    if not any(variance_matters(study, j, ratios[j] - 1) for j in stated):
        return None
    # Unlike a variance, a reliability holds in any units that steps give the column.
    among_rows = []
    for j, (predictor, reliability) in stated.items():
        value = 1 - (1 - reliability.value) * ratios[j]
        se = f", se={reliability.se * ratios[j]:.3g}" if reliability.se else ""
        statement = lines.with_recording(predictor, f"skmeasure.Reliability({value:.6g}{se})")
        among_rows.append((predictor, statement))
    restated = lines.error_variance(context, among_rows)
    waived = [*context.waived, "persons"]
    return Finding(
        f"{np.sum(~is_first):,} rows repeat the readings of others, as a person's later periods "
        "would. The Reliability is applied to the variance of the rows, and not of the people.",
        "If it was meant for the people, state the one that it implies among the rows",
        f"{context.model_code}.set_params(error_variance={restated}, waive={waived})",
    )


def stated_reliabilities(context: CheckContext) -> dict[int, tuple[Predictor, Reliability]]:
    """Return the predictors that have a ``Reliability``, by their indices among the noisy ones."""
    return {
        j: (predictor, predictor.error.reliability)
        for j, predictor in enumerate(context.spec.noisy)
        if isinstance(predictor.error, KnownReliability)
    }


def _variances(readings: Array, weights: Array) -> Array:
    return np.atleast_2d(np.cov(readings, aweights=weights)).diagonal()


def _first_rows(people: Array) -> Array:
    return np.bincount(np.unique(people, return_index=True)[1], minlength=len(people)) > 0


def _people(study: Study, readings: Array, used: Array, events: Array) -> Array:
    """Number each row's person: by the clusters, the order of the rows, or their equal values."""
    clusters = study.sampling.clusters
    keys = readings if clusters is None else np.vstack([readings, clusters[used]])
    by_keys = _pattern_numbers(keys)
    are_clusters = clusters is not None and by_keys.max() + 1 == len(np.unique(clusters[used]))
    if are_clusters and np.bincount(by_keys, events).max() <= 1:
        return by_keys
    values = study.variables.values[:, used[study.sampling.weights > 0]]
    if (by_order := _consecutive_people(keys, values, events)) is not None:
        return by_order
    # The other quantities tell apart people with the same rounded reading, but may include time.
    by_values = _pattern_numbers(np.vstack([keys, values[study.variables.many_valued]]))
    groupings = [by_keys, by_values]
    ratios = [_second_event_ratio(groups, events) for groups in groupings]
    if min(ratios) < _COINCIDENCE_SHARE:
        return groupings[np.argmin(ratios)]
    return np.arange(len(events))


def _pattern_numbers(values: Array) -> Array:
    """Number the distinct patterns in (variables, rows). A random projection sorts quickly."""
    direction = np.random.default_rng(0).uniform(1, 2, (len(values), 1))
    scales = np.abs(values).max(axis=1, keepdims=True, initial=1e-300)
    return np.unique((values * (direction / scales)).sum(axis=0), return_inverse=True)[1]


def _consecutive_people(keys: Array, values: Array, events: Array) -> Array | None:
    """Number the runs of equal keys, if events end them and their rows change as periods do."""
    next_is_same = ~np.diff(keys).any(axis=0)
    is_event = events[:-1]
    # If the rows were unrelated, this many events would be followed by the same keys.
    expected = next_is_same.mean() * is_event.sum()
    events_end_runs = expected >= _MIN_EXPECTED and np.sum(next_is_same & is_event) <= expected / 2
    if next_is_same.mean() < REPEATED_READINGS_SHARE or not events_end_runs:
        return None
    continues = next_is_same & ~is_event
    # From one period to the next, rows change in few ways: at most one for each time variable.
    changes = np.diff(values)[:, continues]
    patterns = _pattern_numbers(changes)
    has_changed = changes.any(axis=0)
    commonest = np.argsort(-np.bincount(patterns, has_changed))[: changes.any(axis=1).sum()]
    is_next_period = np.isin(patterns, commonest) & has_changed
    if is_next_period.mean() <= 1 - _COINCIDENCE_SHARE:
        return None
    continues[np.flatnonzero(continues)] = is_next_period
    return np.append(0, ~continues).cumsum()


def _second_event_ratio(groups: Array, events: Array) -> float:
    """Divide the number of groups with several events by its expectation for unrelated rows."""
    sizes = np.bincount(groups)
    counts = np.bincount(groups, events)[sizes > 1]
    sizes = sizes[sizes > 1]
    expected = special.bdtrc(1, sizes, counts.sum() / max(sizes.sum(), 1)).sum()
    return np.count_nonzero(counts > 1) / expected if expected > _MIN_EXPECTED else np.inf
