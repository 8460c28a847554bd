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
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

from .._data.statement import Source
from .._data.study import Study
from .._data.variables import NEGLIGIBLE
from .._numerics import batched
from .._numerics.batched import Array
from .case import Case, Finding, dropping

#: The rows examined: this many, or one in 100.
_SAMPLE_ROWS = 1200
#: The columns examined beside each reading, and the groupings within which they may follow it.
_MOST_COLUMNS, _MOST_GROUPINGS, _MOST_GROUPS = 100, 6, 6
#: A function of the true value differs at most 1.5 times as much at an error's width as at none.
_ROUGHNESS_RATIO = 8
#: A cut of the true value separates this many rows on either side with a chance of 1 in 10,000.
_LEAST_PAIRS = 14
#: A relation is too close if it leaves this fraction of the error, with this chance or less.
_CLOSE, _CHANCE = 0.4, 1e-9
#: The partial R² of a product from which that is tested.
_WORTH_TESTING = 0.3
#: The partial correlation with the reading from which a rule for a column is looked for.
_WORTH_LEARNING = 0.25
#: A normal tail has this many rows in its last quarter of an SD with a chance of 1 in 100,000.
_CROWD_AT_END = 20


@dataclass(frozen=True)
class _Columns:
    """Some rows of the variables. Arrays have shape (variables, rows)."""

    variables: Array
    #: With mean 0 and variance 1.
    values: Array
    #: Equal values have equal ranks.
    ranks: Array
    #: For a variable with few values, those, counted from 0. For one with a value that is much
    #: commoner than the rest, 0 there and 1 elsewhere. Otherwise 0.
    groups: Array
    n_values: Array

    @classmethod
    def of(cls, values: Array) -> "_Columns":
        order = np.argsort(values, axis=1)
        new = np.diff(np.take_along_axis(values, order, 1), axis=1, prepend=-np.inf) > 0
        ranks, groups = np.zeros(values.shape, np.float32), np.zeros(values.shape, np.int8)
        n_values, n = new.sum(axis=1), values.shape[1]
        np.put_along_axis(ranks, order, np.maximum.accumulate(new * np.arange(n), axis=1), 1)
        for j in np.flatnonzero(n_values < 0.98 * n):
            counts = np.bincount(ranks[j].astype(int))
            if n_values[j] <= _MOST_GROUPS:
                groups[j, order[j]] = new[j].cumsum() - 1
            elif counts.max() > (n - n_values[j]) / 2:
                groups[j] = ranks[j] != counts.argmax()
        return cls(np.arange(len(values)), _standardised(values), ranks, groups, n_values)

    def subset(self, variables: Array, rows: Array) -> "_Columns":
        values, ranks, groups = (
            each[variables].take(rows, axis=1) for each in (self.values, self.ranks, self.groups)
        )
        values = values if len(rows) == self.values.shape[1] else _standardised(values)
        return _Columns(variables, values, ranks, groups, self.n_values[variables])


@dataclass(frozen=True)
class _Sample:
    """Rows in the order of a standardised reading, and in random order where that ties."""

    reading: Array
    variances: Array
    #: The step to which the readings are rounded.
    resolution: float
    others: _Columns


def derived(case: Case) -> Finding | None:
    for source, sample in _samples(case) if len(case.study.variables.names) > 1 else ():
        classical = () if source.error.berkson else (_ends, _decided)
        looks = (look(sample) for look in (_follows, _relates, _switches, *classical))
        if (found := next(filter(None, looks), None)) is None:
            continue
        column, *rest = (_owner(case, sample.others.variables[j]) for j in found)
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
    study, used = case.study, np.flatnonzero(case.used)
    size = min(len(used), max(_SAMPLE_ROWS, len(used) // 100))
    rows = np.random.default_rng(0).choice(len(used), size, replace=False)
    columns = _Columns.of(study.variables.values[:, rows])
    for j, variable, reading, variance in _readings(study, rows, used[rows]):
        others = np.delete(columns.variables, variable)
        if len(others) > _MOST_COLUMNS:
            closeness = np.abs(columns.values[others] @ columns.values[variable])
            others = np.sort(others[np.argsort(-closeness)[:_MOST_COLUMNS]])
        variance = np.broadcast_to(variance, reading.shape)
        kept, step = _distinct(reading, np.flatnonzero(np.isfinite(reading) & (variance > 0)))
        if len(kept) >= 20 and (scale := reading[kept].std()):
            own = (reading[kept] - reading[kept].mean()) / scale
            sample = _Sample(
                own, variance[kept] / scale**2, step / scale, columns.subset(others, kept)
            )
            yield case.statement.noisy[j], sample


def _readings(
    study: Study, among_used: Array, rows: Array
) -> Iterator[tuple[int, int, Array, Array]]:
    """Each noisy column and each mean of replicates: its source, variable, values and variances."""
    statement, variables = study.encoder.statement, study.variables
    errors = batched.select(study.error, rows)
    mean_error = errors.mean(axis=0) + np.diag(variables.berkson[statement.noisy_variables])
    sd = np.sqrt(np.diag(mean_error)) + 1e-150
    # The part of each error that the other columns' errors do not reveal.
    own = 1 / np.diag(np.linalg.inv(mean_error / np.outer(sd, sd) + 1e-9 * np.eye(len(sd))))
    pairs = zip(study.readings.noisy, statement.noisy_variables, strict=True)
    for j, ((source, columns), variable) in enumerate(pairs):
        corrected = variable in study.encoder.terms.corrected
        if not corrected or variables.error_ratios[variable] < NEGLIGIBLE:
            continue
        if source.error.interchangeable or not source.error.has_substudy:
            variances = errors[:, j, j] + variables.berkson[variable]
            yield j, variable, variables.values[variable, among_used], own[j] * variances
        if source.error.has_substudy:
            single = study.encoder.parameters.covariance[j, j] * statement.factor
            for reading in columns[: source.error.n_noisy_columns, rows]:
                yield j, variable, reading, own[j] * single


def _standardised(rows: Array) -> Array:
    centred = rows - rows.mean(axis=1, keepdims=True)
    size = np.sqrt(np.einsum("an,an->a", centred, centred) / rows.shape[1])[:, None]
    return centred / np.where(size > 1e-12 * np.abs(rows[:, :1]), size, np.inf)


def _distinct(reading: Array, rows: Array) -> tuple[Array, float]:
    """The rows in order, and the step of the rounding.

    Rows with one reading are one unit, such as a district, unless rounding made them equal.
    """
    rows = rows[np.argsort(reading[rows], kind="stable")]
    gaps = np.diff(reading[rows], prepend=-np.inf)
    steps = gaps[1:][gaps[1:] > 0]
    if 8 <= len(steps) < len(rows) - 1 and np.mean(steps < 1.01 * steps.min()) > 0.6:
        return rows, float(steps.min())
    return rows[gaps > 0], 0.0


def _follows(sample: _Sample) -> tuple[int, ...] | None:
    """A column that is a function of the reading, perhaps within the groups of another."""
    reading, others = sample.reading, sample.others
    # An error beyond what one column leaves is refused anyway; this names the cause.
    left = 1 - np.max((others.values @ reading / len(reading)) ** 2)
    width = min(np.sqrt(sample.variances).mean(), np.sqrt(max(left, 0)))
    grouping = np.flatnonzero(others.groups.any(axis=1))[:_MOST_GROUPINGS].tolist()
    for partner in [(), *zip(grouping)]:
        place, ranks = reading, others.ranks
        if partner:
            groups = others.groups[partner]
            order = np.argsort(groups, kind="stable")
            place = (reading + groups * (np.ptp(reading) + 7 * width))[order]
            ranks = ranks.take(order, axis=1)
        far = np.minimum(np.searchsorted(place, place[:-1] + width), len(place) - 1)
        distance = place[far] - place[:-1]
        paired = ((distance >= width) & (distance < 2 * width)).astype(np.float32)
        near, apart = np.diff(ranks, axis=1) ** 2, (ranks.take(far, axis=1) - ranks[:, :-1]) ** 2
        for j in np.flatnonzero(apart @ paired > _ROUGHNESS_RATIO * (near @ paired)):
            ends = (_between_modes(place, end, width) for end in (place[:-1], place[far]))
            between = np.logical_or(*ends)
            telling = (apart[j] * paired)[~between].astype(float)
            if telling.sum() ** 2 > _LEAST_PAIRS * (telling @ telling):
                return (int(j), *partner)
    return None


def _between_modes(ordered: Array, points: Array, width: float) -> Array:
    """There a reading says much about which mode the true value is in, and steps are natural."""
    edges = np.searchsorted(ordered, points + width * np.array([-3, -1, 1, 3])[:, None])
    left, middle, right = np.diff(edges, axis=0)
    return np.sqrt(left * right) > 1.5 * middle


def _ends(sample: _Sample) -> tuple[int, ...] | None:
    """A flag whose rows end at a reading, as those of "high and old" do. Error would blur that."""
    flags = np.flatnonzero(sample.others.n_values == 2)
    if not len(flags) or sample.resolution > (
        width := np.sqrt(np.quantile(sample.variances, 0.1)) / 4
    ):
        return None
    for j, level in product(flags.tolist(), (0, 1)):
        own = sample.reading[sample.others.groups[j] == level]
        for sign in (1, -1) if len(own) >= _CROWD_AT_END else ():
            rising = own[::sign]
            crowded = abs(rising[-1] - rising[-_CROWD_AT_END]) < width
            if crowded and 2 * np.sum(sign * sample.reading > sign * rising[-1]) >= _CROWD_AT_END:
                return (j,)
    return None


def _decided(sample: _Sample) -> tuple[int, ...] | None:
    """A flag or score that a rule gives from the reading and other columns.

    The rule is learnt on half of the rows. For an exact column, it would then be wrong in at least
    a third as many of the others as lie within half an error's SD of its cuts.
    """
    others, n = sample.others, len(sample.reading)
    few = np.flatnonzero((others.n_values > 1) & (others.n_values <= _MOST_GROUPS))
    if not len(few) or n < 200:
        return None
    table = np.vstack([others.values, sample.reading])
    precision = np.linalg.inv(table @ table.T / n + 1e-6 * np.eye(len(table)))
    partial = np.abs(precision) / np.sqrt(np.outer(*[np.diag(precision)] * 2))
    j = few[partial[few, -1].argmax()]
    if partial[j, -1] < _WORTH_LEARNING or sample.resolution**2 > sample.variances.mean():
        return None
    partners = [k for k in np.argsort(-partial[j, :-1])[:4] if k != j]
    X, classes = table[[-1, *partners]].T, others.groups[j]
    held = np.random.default_rng(0).random(n) < 0.5
    shift = np.outer(np.sqrt(sample.variances[held]) / 2, np.eye(X.shape[1])[0])
    for rule in (
        DecisionTreeClassifier(max_depth=6, random_state=0),
        LogisticRegression(C=100, max_iter=1000),
    ):
        rule.fit(X[~held], classes[~held])
        low, here, high = rule.predict(np.vstack(X[held] + [-shift, 0 * shift, shift])).reshape(
            3, -1
        )
        near, wrong = np.sum(low != high), np.sum(here != classes[held])
        if near > max(0.03 * held.sum(), 6 * wrong) and special.pdtr(wrong, near / 3) < 1e-3:
            return (int(j),)
        if wrong > near or not near:
            break
    return None


def _switches(sample: _Sample) -> tuple[int, ...] | None:
    """A column that is the reading in a few rows, and constant in the rest."""
    others = sample.others
    counts = others.groups.sum(axis=1) * (others.n_values > _MOST_GROUPS)
    for j in np.flatnonzero((counts >= 7) & (counts < 0.1 * len(sample.reading))):
        if _too_close(sample, others.values[j], others.groups[j] * 1.0):
            return (int(j),)
    return None


def _relates(sample: _Sample) -> tuple[int, ...] | None:
    """A column and its partner, where one of them or the reading is a product of the other two."""
    values = sample.others.values
    for gains in _product_gains(sample.reading, values) if len(values) > 1 else ():
        pair = np.unravel_index(np.argmax(gains), gains.shape)
        if gains[pair] > _WORTH_TESTING and _too_close(sample, *values[list(pair)]):
            # Either could come from the other. A computed column has more digits, or comes later.
            partner, column = sorted(map(int, pair), key=lambda j: (sample.others.n_values[j], j))
            return column, partner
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
