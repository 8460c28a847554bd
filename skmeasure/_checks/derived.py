"""Find a column that was computed from a noisy reading, and so shares its error.

A column that follows only the true value cannot know the error. So it differs between rows with
equal readings about as much as between rows an error's width apart, and no relation holds between
it and the reading more closely than the error allows. A derived column breaks one or the other.
"""

from itertools import product
from typing import Any

import numpy as np
from scipy import linalg, special
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

from .._input.column import Text
from .._input.predictor import Predictor
from .._numerics import batched
from .._numerics.batched import Array
from .._thresholds import (
    DERIVED_RESIDUAL_P,
    DERIVED_RESIDUAL_RATIO,
    DERIVED_ROUGHNESS,
    DERIVED_ROWS_AT_END,
)
from ..curves import MAX_CUTS
from .context import CheckContext, Finding, dropping
from .sample import MOST_GROUPS, Sample, samples

#: The groupings within which a column may follow the reading.
_MOST_GROUPINGS = 6
#: A cut of the true value separates this many rows on either side with a chance of 1 in 10,000.
_LEAST_PAIRS = 14
#: The partial R² of a product from which that is tested.
_WORTH_TESTING = 0.3
#: The partial correlation with the reading from which a rule for a column is looked for.
_WORTH_LEARNING = 0.25


def derived(context: CheckContext) -> Finding | None:
    for predictor, sample in samples(context) if len(context.study.variables.names) > 1 else ():
        classical = () if predictor.error.berkson else (_ends, _decided)
        looks = (look(sample) for look in (_follows, _relates, _switches, *classical))
        if (found := next(filter(None, looks), None)) is None:
            continue
        column, *rest = context.predictors_of(sample.others.variables[list(found)])
        partners = [context.key(each) for each in rest if each is not column]
        key, others = context.key(predictor), "".join(f" and {each!r}" for each in partners)
        return Finding(
            f"Column {context.key(column)!r} was computed from the noisy column {key!r}{others}: "
            f"in "
            f"the {len(sample.reading):,} rows examined, it follows the reading more closely than "
            "the true value could. So it shares that error, and is not exact.",
            f"Have the model build it from the true value: "
            f"{_built(context, predictor, column, partners)}"
            ". Then drop it",
            dropping([context.first(column)]),
        )
    return None


def _built(
    context: CheckContext, predictor: Predictor, column: Predictor, partners: list[Any]
) -> str:
    """The parameter that puts such a column in the model."""
    key = context.key(predictor)
    if partners:
        return (
            f"interactions=[{(key, *partners)}] for a product, which also crosses any "
            f"curves={{{key!r}: ...}}"
        )
    if cuts := _cuts(context.first(predictor).column, context.first(column).column):
        return f"curves={{{key!r}: skmeasure.Steps({cuts})}}"
    return (
        f"curves={{{key!r}: skmeasure.Spline(4)}}, or its function in place of the spline, or "
        f"quadratic=[{key!r}] for a square"
    )


def _cuts(reading: Array | Text, column: Array | Text) -> list[float]:
    """The roundest numbers at which the column changes, if it is a few bands of the reading."""
    if isinstance(reading, Text):
        return []
    order = np.argsort(reading)[: np.isfinite(reading).sum()]
    bands = (column.codes if isinstance(column, Text) else column)[order]
    changes, cuts = np.flatnonzero(bands[1:] != bands[:-1]), list[float]()
    for j in changes if len(changes) <= MAX_CUTS else ():
        low, high = reading[order[j : j + 2]].tolist()
        rounded = (round((low + high) / 2, digits) for digits in range(-6, 17))
        cuts.append(next((cut + 0.0 for cut in rounded if low < cut <= high), high))
    return sorted(set(cuts))


def _follows(sample: Sample) -> tuple[int, ...] | None:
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
        for j in np.flatnonzero(apart @ paired > DERIVED_ROUGHNESS * (near @ paired)):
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


def _ends(sample: Sample) -> tuple[int, ...] | None:
    """A flag whose rows end at a reading, as those of "high and old" do. Error would blur that."""
    flags = np.flatnonzero(sample.others.n_values == 2)
    if not len(flags) or sample.resolution > (
        width := np.sqrt(np.quantile(sample.variances, 0.1)) / 4
    ):
        return None
    for j, level in product(flags.tolist(), (0, 1)):
        own = sample.reading[sample.others.groups[j] == level]
        for sign in (1, -1) if len(own) >= DERIVED_ROWS_AT_END else ():
            rising = own[::sign]
            crowded = abs(rising[-1] - rising[-DERIVED_ROWS_AT_END]) < width
            if (
                crowded
                and 2 * np.sum(sign * sample.reading > sign * rising[-1]) >= DERIVED_ROWS_AT_END
            ):
                return (j,)
    return None


def _decided(sample: Sample) -> tuple[int, ...] | None:
    """A flag or score that a rule gives from the reading and other columns.

    The rule is learnt on half of the rows. For an exact column, it would then be wrong in at least
    a third as many of the others as lie within half an error's SD of its cuts.
    """
    others, n = sample.others, len(sample.reading)
    few = np.flatnonzero((others.n_values > 1) & (others.n_values <= MOST_GROUPS))
    if not len(few) or n < 200:
        return None
    table = np.vstack([others.values, sample.reading])
    precision = np.linalg.inv(table @ table.T / n + 1e-6 * np.eye(len(table)))
    partial = np.abs(precision) / np.sqrt(np.outer(*[np.diag(precision)] * 2))
    j = few[partial[few, -1].argmax()]
    if partial[j, -1] < _WORTH_LEARNING or sample.resolution**2 > sample.variances.mean():
        return None
    partners = [k for k in np.argsort(-partial[j, :-1])[:4] if k != j]
    # In tenths of an SD, the logistic rule's default penalty is slight.
    X, classes = 10 * table[[-1, *partners]].T, others.groups[j]
    held = np.random.default_rng(0).random(n) < 0.5
    shift = np.outer(10 * np.sqrt(sample.variances[held]) / 2, np.eye(X.shape[1])[0])
    for rule in (
        DecisionTreeClassifier(max_depth=6, random_state=0),
        LogisticRegression(max_iter=1000),
    ):
        rule.fit(X[~held], classes[~held])
        low, here, high = (rule.predict(X[held] + sign * shift) for sign in (-1, 0, 1))
        near, wrong = np.sum(low != high), np.sum(here != classes[held])
        if near > max(0.03 * held.sum(), 6 * wrong) and special.pdtr(wrong, near / 3) < 1e-3:
            return (int(j),)
        if wrong > near or not near:
            break
    return None


def _switches(sample: Sample) -> tuple[int, ...] | None:
    """A column that is the reading in a few rows, and constant in the rest."""
    others = sample.others
    counts = others.groups.sum(axis=1) * (others.n_values > MOST_GROUPS)
    for j in np.flatnonzero((counts >= 7) & (counts < 0.1 * len(sample.reading))):
        if _too_close(sample, others.values[j], others.groups[j] * 1.0):
            return (int(j),)
    return None


def _relates(sample: Sample) -> tuple[int, ...] | None:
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


def _too_close(sample: Sample, c: Array, z: Array) -> bool:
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
        degrees > 2
        and ratio < DERIVED_RESIDUAL_RATIO
        and special.chdtr(degrees, degrees * ratio) < DERIVED_RESIDUAL_P
    )
