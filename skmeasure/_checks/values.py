"""Checks of single values that are no measurement: codes, slips and filled gaps."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from .._data.variables import NEGLIGIBLE
from .._numerics.batched import Array
from .case import Case, Finding, Tally, rows_text

#: 9, 99, 99.9, 7777, 997 and their like, with either sign.
_CODE = re.compile(r"-?([789]|([789])\2+(\.\2+)?|555+|666+|9\.99+|9+[78]|99+\d)")
#: The most different codes at one end of a column, as in 97, 98 and 99.
_MOST_OUTER = 6
#: How many of the outermost ordinary rows show the weight of the tail.
_TAIL_ROWS = 30
#: No tail is taken to be lighter than a Pareto law with this reciprocal index.
_LIGHTEST_TAIL = 0.12
#: The chance of so wide a gap, below which a value is suspect if it looks like a code, or if not.
_CODE_CHANCE, _WILD_CHANCE = 1e-2, 1e-4
_SHORT_COLUMN = 800
#: A spike has this many times the rows that it could have, and this many Poisson SDs more.
_SPIKE_RATIO, _SPIKE_Z = 1.5, 6.0
_MOST_SPIKES = 12
_MISFIT_Z = 3.5
#: A gap is no accident if as wide a stretch just inside it holds this many rows.
_CROWD = 12


@dataclass(frozen=True)
class _Outer:
    """The few outermost values at one end of a column, beyond a gap."""

    values: Array
    n_rows: int
    #: The ordinary values, rising towards that end.
    inner: Array
    #: How many times farther out they begin than the ordinary ones end.
    ratio: float
    #: That ratio's logarithm, in units of what the tail's own spacings lead one to expect.
    surprise: float
    tail_rows: int

    def chance(self, n_rows: int) -> float:
        """Of such a gap below the top ``n_rows`` of a Pareto tail: the ratio of two spacings."""
        return float((1 + n_rows * self.surprise / self.tail_rows) ** -self.tail_rows)


def _outer_values(tally: Tally) -> Iterator[_Outer]:
    """The ways to cut off either end, the cut that takes most values first."""
    for sign in (1, -1) if len(tally.values) > 2 else ():
        # Both ends are handled as the upper one.
        values, counts, ordered = (a[::sign] for a in (tally.values, tally.counts, tally.ordered))
        outermost = values[: -_MOST_OUTER - 2 : -1].tolist()
        beyond = list(accumulate(counts[: -_MOST_OUTER - 1 : -1].tolist()))
        for size in range(min(len(outermost) - 1, len(values) - 2), 0, -1):
            rest = len(ordered) - beyond[size - 1]
            nearest, edge = outermost[size - 1], outermost[size]
            middle = ordered[rest // 2]
            # Most cuts end here: the gap is small beside the distance already covered.
            narrow = abs(nearest - edge) < 0.3 * abs(edge - middle)
            if rest < max(len(ordered) / 2, 10) or (narrow and not nearest <= 0 <= edge):
                continue
            inner, k = values[:-size], min(_TAIL_ROWS, rest // 4)
            spread = abs(ordered[3 * rest // 4] - ordered[rest // 4])
            origin = middle - sign * max(spread, np.abs(np.diff(inner[-100:])).min())
            logs = np.log(sign * (ordered[rest - k - 1 : rest + 1] - origin))
            hill = max(np.mean(logs[1:-1] - logs[0]), _LIGHTEST_TAIL)
            step = logs[-1] - logs[-2]
            outer = np.array(outermost[:size])
            yield _Outer(outer, beyond[size - 1], inner, np.exp(step), step / hill, k)


def _is_code(value: float) -> bool:
    return bool(_CODE.fullmatch(f"{value:.7g}"))


def _are_codes(outer: _Outer, noisy: bool) -> bool:
    values, inner = outer.values, outer.inner
    if abs(values[-1] - inner[-1]) < 1.5 * np.abs(np.diff(inner[-100:])).min():
        return False
    below_zero = values.max() < 0 <= inner.min() or (noisy and values.max() <= 0 < inner.min())
    below_zero &= not (values % 1).any()
    if below_zero and outer.n_rows >= 3 * len(values):
        return True
    # Among whole numbers, a 7, an 8 or a 9 stands out only beside answers such as 1 to 5.
    fractions = bool((inner[-100:] % 1).any())
    answers = len(inner) < 7 and np.ptp(inner) == len(inner) - 1
    telling = [abs(value) > 9.5 or below_zero for value in values]
    typical = all(_is_code(value) or (below_zero and value in (0, -1)) for value in values)
    if not (typical and (all(telling) or answers or fractions)):
        return False
    # Many rows may be a ceiling. A negative whole number among fractions is evidence of its own.
    factor = 0.1 if outer.n_rows > 2 else 10 if fractions and below_zero else 1
    return outer.chance(outer.n_rows) < _CODE_CHANCE * factor


def _codes_beyond(tally: Tally) -> list[Array]:
    return [o.values for o in _outer_values(tally) if _are_codes(o, tally.given.is_noisy)]


def codes(case: Case) -> Finding | None:
    for tally in case.tallies:
        found = np.unique(np.concatenate([*_codes_beyond(tally), _heaped_codes(case, tally)]))
        if len(found) and case.matter(rows := np.isin(tally.numbers, found) & case.used):
            return _finding(tally, found, rows, "That looks like a code for a missing value.")
    return None


def _heaped_codes(case: Case, tally: Tally) -> Array:
    """Codes close to the range or within it, as 99 is for an age. `filled` sees a reading's."""
    values, counts = tally.values, tally.counts
    if tally.given.is_noisy or not 10 < len(counts) < len(tally.ordered):
        return values[:0]
    heaped = np.flatnonzero(counts >= max(5, counts.max() / 10))
    heaped = heaped[~np.isin(values[heaped], [7, 8, 9])]
    for j in (j for j in heaped.tolist() if _is_code(values[j]) or values[j] in range(-9, 0)):
        others, distances = np.delete(counts, j), np.abs(np.delete(values, j) - values[j])
        if j in (0, len(counts) - 1):
            # The values run up to a ceiling, and the tail below it accounts for its rows.
            gap = distances.min()
            crowd = others[distances < 2 * gap].sum()
            if gap > 2.5 * np.diff(np.sort(distances)[:5]).max() and crowd >= _CROWD:
                return values[[j]]
            allowed = 6 * (2 + others[distances < np.average(distances, weights=others) / 6].sum())
        else:
            allowed = others[max(j - 2, 0) : j + 2].max()
        if _is_spike(counts[j], allowed) and _misfit(case, tally.numbers == values[j]):
            return values[[j]]
    return values[:0]


def _misfit(case: Case, rows: Array) -> bool:
    """A score test of a dummy for these rows."""
    study, rest = case.study, case.quick_fit(~rows)
    if rest is None or len(rest.units.terms.names) != len(study.encoder.terms.names):
        return False
    design = rest.design(study.variables.values)
    eta, family = rest.units.standardised(rest.naive) @ design, study.encoder.model.family
    total, variance, gradient = 0.0, 0.0, np.zeros(len(design))
    for y, members in family.groups(study.outcome.y[case.used], rows[case.used]):
        weights, score = study.variables.weights[members], family.score(y, eta[members])
        information = weights * family.curvature(y, eta[members], score)
        total, variance = total + weights @ score, variance + weights @ information
        gradient += design[:, members] @ information
    return bool(total**2 > _MISFIT_Z**2 * (variance + rest.contrast(gradient[None])[1][0, 0]))


def _wild_values(tally: Tally) -> Iterator[_Outer]:
    """Codes are left to their own check, so that one waiver serves for one fault."""
    noisy = tally.given.is_noisy
    # A short column's tail looks heavier than it is, and one reading rules its variance.
    limit = _WILD_CHANCE * (5 if noisy and len(tally.numbers) < _SHORT_COLUMN else 1)
    for outer in _outer_values(tally):
        chance = outer.chance(min(outer.n_rows // len(outer.values), 3))
        # In an exact column, a zero well below the rest may mean "none".
        apart = chance < limit and outer.ratio > (3 if noisy or outer.values.all() else 20)
        if apart and len(outer.inner) >= 10 and not _among(outer.values, _codes_beyond(tally)):
            yield outer


def _among(values: Array, others: list[Array]) -> bool:
    return bool(np.isin(values, np.concatenate([[], *others])).all())


def wild(case: Case) -> Finding | None:
    for tally in case.tallies:
        for outer in _wild_values(tally):
            if case.matter(rows := np.isin(tally.numbers, outer.values) & case.used):
                low, high = sorted(outer.inner[[0, -1]])
                why = f"The rest lie between {low:.4g} and {high:.4g}, and so it rules the fit."
                return _finding(tally, outer.values, rows, why)
    return None


def filled(case: Case) -> Finding | None:
    for tally in case.tallies:
        if not (sd := _error_sd(case, tally)) or not len(found := _spikes(tally, sd)):
            continue
        if _among(found, [*_codes_beyond(tally), *(o.values for o in _wild_values(tally))]):
            continue
        rows, clusters = np.isin(tally.numbers, found) & case.used, case.study.sampling.clusters
        # One reading may serve a whole cluster.
        shared = clusters is not None and len(np.unique(clusters[rows])) <= len(found)
        if not shared and case.matter(rows):
            why = (
                "Readings with this error cannot pile up so. They look like gaps filled with a "
                "mean or a code, or like a detection limit."
            )
            return _finding(tally, found, rows, why)
    return None


def _error_sd(case: Case, tally: Tally) -> float:
    """Of one reading, in the units of this column. Zero if it is not a noisy reading."""
    source, study = tally.given.source, case.study
    if source is None or not tally.given.is_noisy or len(tally.values) < 3:
        return 0.0
    j = case.statement.noisy.index(source)
    own = study.readings.noisy[j][1][tally.given.place]
    variance = study.encoder.parameters.covariance[j, j] * case.statement.factor
    variance = variance if source.error.has_substudy else study.error_variances[j]
    if study.variables.error_ratios[study.encoder.statement.noisy_variables[j]] < NEGLIGIBLE:
        return 0.0
    if own is tally.numbers or np.array_equal(own[:100], tally.numbers[:100], equal_nan=True):
        return float(np.sqrt(variance))
    return float(np.sqrt(variance) * np.nanstd(tally.numbers) / np.nanstd(own))


def _is_spike(count: float, allowed: float) -> bool:
    return (
        count > _SPIKE_RATIO * allowed and count - allowed > _SPIKE_Z * np.sqrt(count + allowed) / 2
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
    if _is_spike(top[0], max(n * np.exp(min((s / sd) ** 2 / 2, 50)) for s, n in neighbours)):
        return values[order[:1]]

    # Several means, one a group, among readings that are otherwise hardly ever equal.
    drops = np.flatnonzero((top[1:] <= 3) & (top[:-1] >= 10 * top[1:]))
    if len(drops) and drops[0] < _MOST_SPIKES and counts.sum() - top[: drops[0] + 1].sum() > 20:
        found = np.sort(values[order[: drops[0] + 1]])
        if len(found) < 3 or not _on_lattice(found):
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
    steps = np.diff(values) / np.diff(values).min()
    return bool(np.abs(steps - steps.round()).max() < 0.01)


def _finding(tally: Tally, values: Array, rows: Array, why: str) -> Finding:
    given, source = tally.given, tally.given.source
    shown = " or ".join(f"{value + 0:.6g}" for value in np.sort(values))
    saw = f"Column {given.name!r} reads {shown} in {rows_text(rows)}. {why}"
    found = f"np.isin({given.code}, {np.sort(values).tolist()})"
    if source is not None and source.error.has_substudy:
        return Finding(
            saw, "Mark them as missing", f"{given.code} = np.where({found}, np.nan, {given.code})"
        )
    return Finding(
        saw, "Correct those rows, or drop them", f"keep = ~{found}; X, y = X[keep], y[keep]"
    )
