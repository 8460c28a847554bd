"""Find gaps that were filled with a constant, which a reading with error cannot repeat."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from .._numerics.batched import Array
from .._thresholds import NEGLIGIBLE_ERROR
from .codes import stand_apart
from .context import CheckContext, Finding, Tally, rows_text
from .suspect_rows import SuspectRows, is_spike

_MOST_SPIKES = 12


def filled(context: CheckContext) -> Finding | None:
    for tally in context.tallies:
        if sd := error_sd(context, tally):
            found = _group_means(tally)
            found = found if len(found) else _spikes(tally, sd)
            why = (
                "Readings with this error cannot pile up so. They look like gaps filled with a "
                "mean or a code."
            )
        else:
            found = _spike_in_truth(context, tally)
            why = "Their readings vary as anyone's do, so it looks like a filler for no value."
        if not len(found) or stand_apart(tally, found):
            continue
        suspects, clusters = SuspectRows.at(context, tally, found), context.study.sampling.clusters
        # One reading may serve a whole cluster.
        shared = clusters is not None and len(np.unique(clusters[suspects.rows])) <= len(found)
        if not shared and suspects.matter():
            if sd and np.isin(found, tally.values[[0, -1]]).all():
                return context.uncut(
                    f"Column {tally.given.name!r} reads {suspects.shown} in "
                    f"{rows_text(suspects.rows)}, and never beyond: it looks like a detection "
                    "limit."
                )
            return suspects.finding(why)
    return None


def error_sd(context: CheckContext, tally: Tally) -> float:
    """Of one reading, in the units of this column. Zero if it is not a noisy reading."""
    predictor, study = tally.given.predictor, context.study
    if predictor is None or not tally.given.is_noisy or len(tally.values) < 3:
        return 0.0
    j = context.spec.places[predictor.name]
    own = study.readings.noisy[j][1][tally.given.place]
    variance = study.reading_variance(j, tally.given.place)
    if not (own is tally.numbers or np.array_equal(own[:100], tally.numbers[:100], equal_nan=True)):
        variance = variance * np.nanvar(tally.numbers) / np.nanvar(own)
    # Distinct values give a spread that no spike inflates.
    lower, upper = tally.values[[len(tally.values) // 4, 3 * len(tally.values) // 4]]
    return (
        float(np.sqrt(variance))
        if variance > NEGLIGIBLE_ERROR * ((upper - lower) / 1.35) ** 2
        else 0.0
    )


def _spikes(tally: Tally, sd: float) -> Array:
    """Values with more rows than rounding explains."""
    values, counts = tally.values, tally.counts
    if len(counts) == len(tally.ordered) or counts.max() < 8:
        return values[:0]
    repeated = np.flatnonzero(counts >= min(2, np.partition(counts, -2)[-2]))
    order = repeated[np.argsort(-counts[repeated], kind="stable")[: _MOST_SPIKES + 1]]
    top = np.append(counts[order], 1)

    # Normal error smooths a density: one step from any value, it falls by this factor at most.
    step = np.median(np.diff(values[counts >= top[1] / 2]))
    neighbours = [(step, top[1]), *_neighbouring_heaps(tally, values[order[0]], step)]
    if is_spike(top[0], max(n * np.exp(min((s / sd) ** 2 / 2, 50)) for s, n in neighbours)):
        return values[order[:1]]

    # Several means, one a group, among readings that are otherwise hardly ever equal.
    drops = np.flatnonzero((top[1:] <= 3) & (top[:-1] >= 10 * top[1:]))
    if len(drops) and drops[0] < _MOST_SPIKES and counts.sum() - top[: drops[0] + 1].sum() > 20:
        found = np.sort(values[order[: drops[0] + 1]])
        if not _on_lattice(found):
            return found

    # A mean among rounded readings lies between their steps.
    if 10 < len(values) < counts.sum() / 3:
        j = np.argmin(values[2:] - values[:-2]) + 1
        if counts[j] >= 8 and _on_lattice(np.delete(values, j)):
            gaps = np.diff(values[j - 1 : j + 2])
            if gaps.min() < 0.99 * np.diff(np.delete(values, j)).min():
                return values[[j]]
    return values[:0]


def _neighbouring_heaps(tally: Tally, value: float, step: float) -> Iterator[tuple[float, int]]:
    """Where observers prefer round numbers, the distance and the count of the next ones."""
    values, counts = tally.values, tally.counts
    for coarse in (2 * step, 2.5 * step, 5 * step, 10 * step):
        if abs(value / coarse - round(value / coarse)) < 1e-3:
            for j in np.flatnonzero(np.abs(np.abs(values - value) - coarse) < 1e-3 * step):
                if counts[j] > 1.2 * counts.take([j - 1, j + 1], mode="clip").mean():
                    yield coarse, counts[j]


def _on_lattice(values: Array) -> bool:
    if len(values) < 3:
        return False
    steps = np.diff(values) / np.diff(values).min()
    return bool(np.abs(steps - steps.round()).max() < 0.01)


def _group_means(tally: Tally) -> Array:
    """Many means: values with long decimals that repeat, and that lie closer than the rest do."""
    values, counts = tally.values, tally.counts
    if counts.max() < 8:
        return values[:0]
    long = np.abs(values - values.round(2)) > 2e-7 * np.abs(values)
    means = long & (counts >= 5)
    n_rows, pairs = counts[means].sum(), counts[long & ~means & (counts > 1)].sum()
    if means.sum() < 2 or not max(50, 5 * pairs) < n_rows < 0.6 * counts.sum():
        return values[:0]
    within, rest = (np.repeat(values[part], counts[part]).var() for part in (means, ~means))
    return values[means] if within < rest / 2 and not _on_lattice(values[means]) else values[:0]


def _spike_in_truth(context: CheckContext, tally: Tally) -> Array:
    """A true value that many rows share leaves their readings only the error's variance."""
    given, none = tally.given, tally.values[:0]
    counts = tally.counts
    if not given.place or len(counts) <= 10:
        return none
    second, first = np.partition(counts, -2)[-2:]
    pairs = (pair for _, true, pair in context.validated() if true is given)
    if not is_spike(first, second) or (pair := next(pairs, None)) is None:
        return none
    value, truth, reading = tally.values[counts.argmax()], tally.numbers, pair[0]
    known = context.used & np.isfinite(truth + reading)
    spike, rest = reading[known & (truth == value)], known & (truth != value)
    if len(spike) < 8:
        return none
    spread = np.cov(reading[rest], truth[rest])
    ratio = spike.var(ddof=1) / max(spread[0, 0] - spread[0, 1] ** 2 / spread[1, 1], 1e-300)
    wide = ratio > 1.3 and special.fdtrc(len(spike) - 1, rest.sum() - 2, ratio) < 1e-5
    # The validated rows may have been chosen to vary more than the rest.
    alike = spike.var() > 0.7 * spread[0, 0] or (ratio > 2 and np.isfinite(truth).all())
    return np.array([value]) if wide and alike else none
