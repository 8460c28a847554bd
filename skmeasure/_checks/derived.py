"""Find a column that was computed from a noisy reading, and so shares its error.

A column that follows only the true value cannot know the error. So it differs between rows with
equal readings about as much as between rows an error's width apart, and no relation holds between
it and the reading more closely than the error allows. A derived column breaks one or the other.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import linalg, special

from .._data.statement import Source
from .._data.variables import NEGLIGIBLE
from .._numerics import batched
from .._numerics.batched import Array
from .case import Case, Finding, dropping

#: The rows examined: this many, or one in 50.
_SAMPLE_ROWS = 1200
#: The columns examined beside each reading, and the groupings within which they may follow it.
_MOST_COLUMNS, _MOST_GROUPINGS, _MOST_GROUPS = 100, 6, 6
#: A function of the true value differs at most 1.5 times as much at an error's width as at none.
_ROUGHNESS_RATIO = 8
#: A cut of the true value separates this many rows on either side with a chance of 1 in 10,000.
_LEAST_PAIRS = 14
#: A relation is too close if it leaves this fraction of the error, with this chance or less.
_CLOSE, _CHANCE = 0.4, 1e-9
#: A normal tail has this many rows in its last quarter of an SD with a chance of 1 in 100,000.
_CROWD_AT_END = 20


@dataclass(frozen=True)
class _Sample:
    """Some rows, in random order."""

    reading: Array
    variances: Array
    #: The other variables' positions, and their values with mean 0 and variance 1.
    variables: Array
    others: Array
    #: The step to which the readings are rounded.
    resolution: float


def derived(case: Case) -> Finding | None:
    for source, sample in _samples(case) if len(case.study.variables.names) > 1 else ():
        found = _follows(sample) or _relates(sample) or _switches(sample)
        if (found := found or (None if source.error.berkson else _ends(sample))) is None:
            continue
        column, *rest = (_owner(case, sample.variables[j]) for j in found)
        partners = [case.key(each) for each in rest if each is not column]
        key, others = case.key(source), "".join(f" and {each!r}" for each in partners)
        return Finding(
            f"Column {case.key(column)!r} was computed from the noisy column {key!r}{others}: in "
            f"the {len(sample.reading):,} rows examined, it follows the reading more closely than "
            "the true value could. So it shares that error, and is not exact.",
            f"Build a square with quadratic=[{key!r}], and a product with "
            f"interactions=[{(key, *(partners or ['group']))}]. For any other function, use that "
            "column in place of the reading, with its own error. To drop it",
            dropping([case.first(column)]),
        )
    return None


def _owner(case: Case, variable: int) -> Source:
    statement = case.study.encoder.statement
    owners = [j for j, source in enumerate(statement.sources) for _ in source.variables]
    return case.statement.sources[owners[variable]]


def _samples(case: Case) -> Iterator[tuple[Source, _Sample]]:
    """One for each noisy reading, and for the mean of replicates."""
    study, statement = case.study, case.study.encoder.statement
    variables, used = study.variables, np.flatnonzero(case.used)
    size = min(len(used), max(_SAMPLE_ROWS, len(used) // 50))
    rows = np.random.default_rng(0).choice(len(used), size, replace=False)
    values = _standardised(variables.values[:, rows])
    mean_error = batched.average(study.error, study.sampling.weights) + np.diag(
        variables.berkson[statement.noisy_variables]
    )
    sd = np.sqrt(np.diag(mean_error)) + 1e-150
    # The part of each error that the other columns' errors do not reveal.
    own = 1 / np.diag(np.linalg.inv(mean_error / np.outer(sd, sd) + 1e-9 * np.eye(len(sd))))
    for j, (source, columns) in enumerate(study.readings.noisy):
        variable = statement.noisy_variables[j]
        if (
            variable not in study.encoder.terms.corrected
            or variables.error_ratios[variable] < NEGLIGIBLE
        ):
            continue
        variances = batched.select(study.error, used[rows])[:, j, j] + variables.berkson[variable]
        readings = [(variables.values[variable, rows], variances)]
        if source.error.has_substudy:
            single = study.encoder.parameters.covariance[j, j] * statement.factor
            noisy = columns[: source.error.n_noisy_columns, used[rows]]
            readings = readings[: source.error.interchangeable] + [(w, single) for w in noisy]
        others = np.delete(np.arange(len(values)), variable)
        if len(others) > _MOST_COLUMNS:
            closeness = np.abs(values[others] @ values[variable])
            others = np.sort(others[np.argsort(-closeness)[:_MOST_COLUMNS]])
        for reading, variance in readings:
            variance = np.broadcast_to(own[j] * variance, reading.shape)
            kept, resolution = _distinct(
                reading, np.flatnonzero(np.isfinite(reading) & (variance > 0))
            )
            if len(kept) >= 20 and (scale := reading[kept].std()):
                yield (
                    case.statement.noisy[j],
                    _Sample(
                        (reading[kept] - reading[kept].mean()) / scale,
                        variance[kept] / scale**2,
                        others,
                        _standardised(values[others][:, kept]),
                        resolution / scale,
                    ),
                )


def _standardised(rows: Array) -> Array:
    centred = rows - rows.mean(axis=1, keepdims=True)
    size = np.sqrt(np.einsum("an,an->a", centred, centred) / rows.shape[1])[:, None]
    return centred / np.where(size > 1e-12 * np.abs(rows[:, :1]), size, np.inf)


def _distinct(reading: Array, rows: Array) -> tuple[Array, float]:
    """Rows with one reading are one unit, such as a district, unless rounding made them equal."""
    values, first = np.unique(reading[rows], return_index=True)
    if len(values) == len(rows):
        return rows, 0.0
    steps = np.diff(values)
    if len(steps) >= 8 and np.mean(steps < 1.01 * steps.min()) > 0.6:
        return rows, float(steps.min())
    return rows[np.sort(first)], 0.0


def _follows(sample: _Sample) -> tuple[int, ...] | None:
    """A column that is a function of the reading, perhaps within the groups of another."""
    reading, others = sample.reading, sample.others
    # An error beyond what one column leaves is refused anyway; this names the cause.
    left = 1 - np.max((others @ reading / len(reading)) ** 2)
    width = min(np.sqrt(sample.variances).mean(), np.sqrt(max(left, 0)))
    order = np.argsort(reading, kind="stable")
    reading, others = reading[order], others[:, order]
    ordered = np.sort(others, axis=1)
    ranks = np.array([np.searchsorted(a, b) for a, b in zip(ordered, others, strict=True)], float)
    for partner, groups in _groupings(ranks, ordered):
        regroup = np.argsort(groups, kind="stable")
        place = (reading + groups * (np.ptp(reading) + 3 * width))[regroup]
        far = np.searchsorted(place, place + width)
        starts = np.flatnonzero(far < len(place))
        starts = starts[place[far[starts]] < place[starts] + 2 * width]
        own = ranks[:, regroup]
        here = own[:, starts]
        near, apart = (
            (own[:, ends] - here) ** 2
            for ends in (np.minimum(starts + 1, len(place) - 1), far[starts])
        )
        for j in np.flatnonzero(apart.sum(axis=1) > _ROUGHNESS_RATIO * near.sum(axis=1)):
            telling = apart[j, ~_between_modes(place, place[starts] + width / 2, width)]
            if telling.sum() ** 2 > _LEAST_PAIRS * (telling @ telling):
                return (int(j), *partner)
    return None


def _between_modes(ordered: Array, points: Array, width: float) -> Array:
    """There a reading says much about which mode the true value is in, and steps are natural."""
    edges = np.searchsorted(ordered, points + width * np.array([-3, -1, 1, 3])[:, None])
    left, middle, right = np.diff(edges, axis=0)
    return np.sqrt(left * right) > 1.5 * middle


def _groupings(ranks: Array, ordered: Array) -> Iterator[tuple[tuple[int, ...], Array]]:
    """No groups; then each column's few values, or else its commonest against the rest."""
    yield (), np.zeros(ranks.shape[1], dtype=int)
    ties = (ordered[:, 1:] == ordered[:, :-1]).sum(axis=1)
    found = 0
    for j in np.flatnonzero((ties > 0.02 * ranks.shape[1]) & (ties < ranks.shape[1] - 1)):
        counts = np.bincount(ranks[j].astype(int))
        if ranks.shape[1] - ties[j] <= _MOST_GROUPS:
            groups = np.cumsum(counts > 0)[ranks[j].astype(int)]
        elif counts.max() > max(ties[j] / 2, 0.02 * ranks.shape[1]):
            groups = (ranks[j] == counts.argmax()).astype(int)
        else:
            continue
        yield (int(j),), groups.astype(np.int16)
        if (found := found + 1) == _MOST_GROUPINGS:
            return


def _ends(sample: _Sample) -> tuple[int, ...] | None:
    """A flag whose rows end at a reading, as those of "high and old" do. Error would blur that."""
    width = np.sqrt(np.quantile(sample.variances, 0.1)) / 4
    if sample.resolution > width:
        return None
    for j, column in enumerate(sample.others):
        high = column == column.max()
        if not (high | (column == column.min())).all():
            continue
        for rows, sign in product((high, ~high), (1, -1)) if not high.all() else ():
            readings = sign * sample.reading
            end = readings[rows].max()
            crowd = np.sum(readings[rows] > end - width)
            if min(crowd, 2 * np.sum(readings > end)) >= _CROWD_AT_END:
                return (j,)
    return None


def _switches(sample: _Sample) -> tuple[int, ...] | None:
    """A column that is the reading in a few rows, and constant in the rest."""
    others = sample.others
    switched = others != np.median(others[:, :101], axis=1, keepdims=True)
    counts = switched.sum(axis=1)
    for j in np.flatnonzero((counts >= 7) & (counts < 0.1 * len(sample.reading))):
        on = switched[j]
        if np.ptp(others[j, on]) and _too_close(sample, others[j], on * 1.0):
            return (int(j),)
    return None


def _relates(sample: _Sample) -> tuple[int, ...] | None:
    """A column and its partner, where one of them or the reading is a product of the other two."""
    if len(sample.others) < 2:
        return None
    for gains in _product_gains(sample.reading, sample.others):
        column, partner = np.unravel_index(np.argmax(gains), gains.shape)
        if gains[column, partner] > 0.3 and _too_close(sample, *sample.others[[column, partner]]):
            # Either could come from the other. A computed column has more digits, or comes later.
            pair = sorted((len(np.unique(sample.others[j])), int(j)) for j in (column, partner))
            return pair[1][1], pair[0][1]
    return None


def _product_gains(w: Array, others: Array) -> tuple[Array, Array]:
    """For columns c (rows) and z (columns): the partial R² of w z for c, and that of c z for w."""
    n, squares = len(w), others**2
    r, with_w, three_way = others @ others.T / n, others @ w / n, (others * w) @ others.T / n
    skew = squares @ others.T / n

    def gain(ab: Array, at: Array, bt: Array, aab: Array, abb: Array, aabb: Array) -> Array:
        """The partial R² of a b for t, given a and b, from the moments that the names spell."""

        def given_both(xa: Array, xb: Array, ya: Array, yb: Array) -> Array:
            return (xa * ya + xb * yb - ab * (xa * yb + xb * ya)) / np.maximum(1 - ab**2, 1e-12)

        shared = three_way - given_both(aab, abb, at, bt)
        spread = aabb - ab**2 - given_both(aab, abb, aab, abb)
        target = 1 - given_both(at, bt, at, bt)
        usable = (spread > 1e-9) & (target > 1e-10) & (ab**2 < 1 - 1e-9)
        return np.where(usable, shared**2 / np.where(usable, spread * target, 1), 0)

    column = with_w[:, None]
    return (
        gain(with_w, column, r, others @ w**2 / n, squares @ w / n, squares @ w**2 / n),
        gain(r, column, with_w, skew, skew.T, squares @ squares.T / n),
    )


def _too_close(sample: _Sample, c: Array, z: Array) -> bool:
    """For exact c and z, any A(c, z) + w B(c, z) has a mean square of σ² B² or more."""
    one = np.ones_like(c)
    # Weighting by exact columns keeps the bound, and stops one far row from deciding it.
    damping = 1 / (1 + c**2 + z**2)
    slopes = np.array([one, c, z]) * damping
    levels = linalg.orth((np.array([one, c, z, c * z, z**2, c * z**2]) * damping).T, 1e-9)
    linear = linalg.orth(np.array([one, c, z]).T, 1e-9)
    left = 1 - np.sum((sample.reading @ linear) ** 2) / len(c)
    variances = sample.variances * min(1, left / sample.variances.mean())
    variances = variances * (1 - (levels**2).sum(axis=1))
    residuals = slopes * sample.reading
    residuals -= residuals @ levels @ levels.T
    ratios, directions = batched.relative_eigh(
        residuals @ residuals.T, (slopes * variances) @ slopes.T
    )
    if not len(ratios):
        return False
    parts = variances * (directions[:, 0] @ slopes) ** 2
    degrees = parts.sum() ** 2 / (parts @ parts) - len(slopes)
    ratio = max(ratios[0], sample.resolution**2 / (24 * sample.variances.mean()), 1e-12)
    return bool(
        degrees > 2 and ratio < _CLOSE and special.chdtr(degrees, degrees * ratio) < _CHANCE
    )
