"""Checks of times in a few periods, for which Efron's rule for ties is biased.

The exact model for times that were rounded up is binary, with the complementary log-log link. The
two models' scores are compared at the naive fit.
"""

import numpy as np
from scipy import special

from .._data.error_models import KnownReliability
from .._data.study import Study
from .._model.partial import Partial
from .._numerics.batched import Array
from .._solve.identifiability import identify
from .case import MATERIAL, Case, Finding

#: With fewer tied cases, the exact model's own intercept for a set would bias it.
_MANY_TIED = 5
#: In SEs. The corrected slope is steeper than the naive one, and so loses more.
_MATERIAL = 0.35
#: The share of repeated rows, and the change in a variance, from which people are told from rows.
_REPEATED, _CHANGED = 0.2, 0.02
#: How often chance must put rows with equal numbers after an event, before their lack tells.
_TELLING = 10
#: The share of exceptions that is put down to people whose numbers are equal by chance.
_MERGED = 0.15


def ties(case: Case) -> Finding | None:
    study, statement = case.study, case.statement
    sets = study.problem.risk_sets
    if not sets or case.naive or sets.tied.max() < _MANY_TIED:
        return None
    identified = identify(study.problem, 1e-6, 100)
    if identified.completely_separated:
        return None
    problem, inverse = identified.problem, np.linalg.pinv(identified.ordinary.information)
    moves = inverse @ _score_gap(problem.partial(identified.ordinary.coef))
    errors = np.sqrt(np.diag(inverse) * problem.design_effect / problem.effective_size)
    if (bias := np.abs(moves / errors)[1:].max(initial=0)) < (
        _MATERIAL if study.encoder.corrects else MATERIAL
    ):
        return None
    columns = {"entry": statement.entry, "baseline": statement.groups}
    named = "".join(f", {name}=model.{name}" for name, source in columns.items() if source)
    formula = statement.formula
    stated = {
        "quadratic": formula.squares,
        "interactions": formula.interactions,
        "curves": formula.curves,
        "auxiliary": len(statement.auxiliary) > (statement.offset is not None),
        "offset": statement.offset is not None,
    }
    settings = f"error_variance={_as_variances(case, study.error_variances)}, " + "".join(
        f"{name}=model.{name}, " for name, given in stated.items() if given
    )
    design = {"clusters": "persons"} | {
        name: f"np.asarray({name})[persons]"
        for name, given in case.beside.items()
        if name != "y" and given is not None
    }
    return Finding(
        f"The {len(sets.cases):,} events fall at {sets.size:,} times, up to {sets.tied.max():,} at "
        f"one. Efron's rule for so many ties would leave a bias of {bias:.1f} SEs or more.",
        "Use finer times if you have them. Otherwise fit the same hazards to each period",
        f"rows, events, persons = skmeasure.person_periods(X, y{named}); "
        f"model = skmeasure.LandweberFridmanClassifier({settings}link='cloglog')"
        f".fit(rows, events, {', '.join(f'{name}={value}' for name, value in design.items())})",
    )


def _as_variances(case: Case, variances: Array) -> str:
    """The user's statement, with these variances in place of its reliabilities."""
    pairs = list(zip(case.statement.noisy, variances, strict=True))
    own = [f"{case.key(s)!r}: {v:.6g}" for s, v in pairs if isinstance(s.error, KnownReliability)]
    rest = ["**model.error_variance"] * (len(own) < len(pairs))
    return f"{{{', '.join(rest + own)}}}" if own else "model.error_variance"


def persons(case: Case) -> Finding | None:
    """A reliability is that among people, but their periods count the survivors many times."""
    study, noisy = case.study, case.study.readings.noisy
    stated = [
        j for j, (source, _) in enumerate(noisy) if isinstance(source.error, KnownReliability)
    ]
    if study.encoder.family.name != "cloglog" or not stated or case.naive:
        return None
    readings = np.array([columns[0] for _, columns in noisy])
    weights = study.sampling.weights * np.isfinite(readings).all(axis=0)
    used = weights > 0
    readings, weights = readings[:, used], weights[used]
    first = np.unique(_people(study, readings, used), return_index=True)[1]
    again = np.bincount(first, minlength=len(weights)) == 0
    people, rows = (
        np.atleast_2d(np.cov(readings[:, w > 0], aweights=w[w > 0])).diagonal()
        for w in (weights * ~again, weights)
    )
    if again.mean() < _REPEATED or np.abs(people / rows - 1)[stated].max() < _CHANGED:
        return None
    error = _as_variances(case, study.error_variances * people / rows)
    return Finding(
        f"{again.sum():,} rows repeat the readings of others, as a person's later periods do. The "
        "Reliability would be applied to the variance of the rows, and not of the people.",
        "State the variance that it implies among the people",
        f"model.set_params(error_variance={error})",
    )


def _people(study: Study, readings: Array, used: Array) -> Array:
    """Each row's person. A person's rows share their readings, and hold one event at most."""
    clusters, events = study.sampling.clusters, study.outcome.y[used]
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
    return np.unique(values, return_inverse=True, axis=1)[1].ravel()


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
    later[later.copy()] = usual = np.isin(kinds, commonest) & changed
    return np.append(0, ~later).cumsum() if usual.mean() > 1 - _MERGED else None


def _second_events(groups: Array, events: Array) -> float:
    """The groups with several events, over those that chance would give."""
    sizes, counts = np.bincount(groups), np.bincount(groups, events)
    sizes, counts = sizes[sizes > 1], counts[sizes > 1]
    by_chance = special.bdtrc(1, sizes, counts.sum() / max(sizes.sum(), 1)).sum()
    return np.count_nonzero(counts > 1) / by_chance if by_chance > _TELLING else np.inf


def _score_gap(partial: Partial) -> Array:
    """The exact model's score less Efron's, over the sets with many cases."""
    sets, risks, terms = partial.sets, partial.risks, partial.terms
    weights, own_terms = sets.weights[sets.cases], terms[:, sets.cases]
    own, every = risks[sets.cases] / weights, sets.over_rows(risks, partial.tiers)
    rest = every - sets.over_cases(risks[sets.cases])
    rest_terms = sets.over_rows(risks * terms, partial.tiers) - sets.over_cases(
        risks[sets.cases] * own_terms
    )
    # Each period's hazard, by bisection up from Breslow's.
    hazards = sets.over_cases(weights) / (np.abs(every) + 1e-150)
    for step in np.exp(8 / 2 ** np.arange(30)):
        trial = hazards * step
        too_low = sets.over_cases(weights / special.exprel(trial[sets.own] * own)) > trial * rest
        hazards = np.where(too_low, trial, hazards)
    exact = own_terms * weights / special.exprel(hazards[sets.own] * own)
    efron = own_terms * weights - partial.means * sets.case_weights
    return (sets.over_cases(exact - efron) - hazards * rest_terms) @ (sets.tied >= _MANY_TIED)
