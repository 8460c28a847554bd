"""Find a reliability that is stated for people, in rows that are their periods."""

from typing import Any

import numpy as np
from scipy import special

from .._input.error_specs import KnownReliability
from .._input.model_spec import OUTCOME
from .._input.predictor import Predictor
from .._numerics.batched import Array
from .._study.study import Study
from .._thresholds import MATERIAL_BIAS, REPEATED_READINGS_SHARE
from ..error_statements import Reliability
from .context import CheckContext, Finding

#: How often chance must put rows with equal numbers after an event, before their lack tells.
_TELLING = 10
#: The share of exceptions that is put down to people whose numbers are equal by chance.
_MERGED = 0.15


def persons(context: CheckContext) -> Finding | None:
    """A reliability is that among people, but their periods count the survivors many times."""
    study, stated, y = context.study, reliabilities(context), context.study.outcome.y
    if not stated or context.naive or study.outcome.follow_up or y.min() != 0:
        return None
    readings = np.array([columns[0] for _, columns in study.readings.noisy])
    weights = study.sampling.weights * np.isfinite(readings).all(axis=0)
    used = weights > 0
    readings, weights, events = readings[:, used], weights[used], y[used] > 0
    if len(np.unique(readings[0])) > (1 - REPEATED_READINGS_SHARE) * len(weights):
        return None
    again = _later_rows(study, readings, used, events)
    if again.mean() < REPEATED_READINGS_SHARE and events.mean() > 0.5:
        # The event's label may sort first.
        again = _later_rows(study, readings, used, ~events)
    if again.mean() < REPEATED_READINGS_SHARE:
        return None
    people, rows = (
        np.atleast_2d(np.cov(readings[:, w > 0], aweights=w[w > 0])).diagonal()
        for w in (weights * ~again, weights)
    )
    ratios = people / rows
    if not any(_matters(study, j, abs(ratios[j] - 1)) for j in stated):
        return None
    # Unlike a variance, this holds in any units that steps give the column, and keeps its SE.
    among_rows = {
        context.key(predictor): f"skmeasure.Reliability({1 - (1 - own.value) * ratios[j]:.6g}"
        + f", se={own.se * ratios[j]:.3g}" * bool(own.se)
        + ")"
        for j, (predictor, own) in stated.items()
    }
    return Finding(
        f"{again.sum():,} rows repeat the readings of others, as a person's later periods do. The "
        "Reliability would be applied to the variance of the rows, and not of the people.",
        "State the one that it implies among the rows",
        f"model.set_params(error_variance={restating(context, among_rows)}, "
        f"waive={[*context.waived, 'persons']})",
    )


def reliabilities(context: CheckContext) -> dict[int, tuple[Predictor, Reliability]]:
    """By their places among the noisy variables."""
    return {
        j: (predictor, predictor.error.reliability)
        for j, predictor in enumerate(context.spec.noisy)
        if isinstance(predictor.error, KnownReliability)
    }


def restating(context: CheckContext, errors: dict[Any, str]) -> str:
    """Code for the user's statement, with these errors in place of some."""
    own = [f"{key!r}: {error}" for key, error in errors.items()]
    categories = bool(set(context.spec.validated_predictors) - {OUTCOME})
    rest = ["**model.error_variance"] * (len(own) < len(context.spec.noisy) or categories)
    return f"{{{', '.join(rest + own)}}}" if own else "model.error_variance"


def _matters(study: Study, j: int, change: float) -> bool:
    """Whether so large a relative change in its error's variance would move a variable's slope."""
    if j not in study.builder.noisy_indices:
        return False
    bias_sensitivity = study.bias_sensitivity(j)
    return bool(
        change * bias_sensitivity.unreliability * bias_sensitivity.z
        > MATERIAL_BIAS * (1 - bias_sensitivity.unreliability)
    )


def _later_rows(study: Study, readings: Array, used: Array, events: Array) -> Array:
    first = np.unique(_people(study, readings, used, events), return_index=True)[1]
    return np.bincount(first, minlength=len(events)) == 0


def _people(study: Study, readings: Array, used: Array, events: Array) -> Array:
    """Each row's person. A person's rows share their readings, and hold one event at most."""
    clusters = study.sampling.clusters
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
    if (
        same.mean() < REPEATED_READINGS_SHARE
        or by_chance < _TELLING
        or 2 * np.sum(same & ended) > by_chance
    ):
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
