"""Find codes for missing values, such as 999, and gross outliers, such as slips of a unit."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from .._numerics.batched import Array
from .._thresholds import CODE_GAP_P, OUTLIER_GAP_P, ZERO_GAP_IQRS
from .columns import Tally
from .context import CheckContext, Finding
from .extremes import Extremes, candidate_extremes, resolution_near_gap
from .suspect_rows import NO_VALUES, SuspectRows, is_spike, judge

#: 9, 99, 99.9, 7777, 997 and their like, with either sign.
_CODE = re.compile(r"-?([789]|([789])\2+(\.\2+)?|555+|666+|9\.99+|9+[78]|99+\d)")
#: Questionnaires use these as codes, but they are common true values too.
_ONE_DIGIT_CODES = (7, 8, 9)
#: A column with this many distinct values is a quantity, and not a set of answers.
_MANY_VALUES = 10
#: A one-digit code in over this share of the rows may be true, as 7 days a week is.
_COMMON_DIGIT_SHARE = 0.1
#: A −1 beside 0 and 1 in this share of the rows is taken for a third level.
_THIRD_LEVEL_SHARE = 0.15
#: A gap is no accident if as wide a stretch just inside it holds this many rows.
_CROWDED_ROWS = 12
#: Outliers hold at most this share of the rows, unless they are very far out.
_OUTLIER_SHARE = 0.1
#: A column of fewer rows looks heavier-tailed than it is, and one reading dominates its variance.
_SHORT_COLUMN = 800
#: A gap's p-value counts at most this many rows beyond it, since one cause may produce them all.
_MAX_INDEPENDENT_ROWS = 3


def find_missing_value_codes(context: CheckContext) -> Finding | None:
    found = []
    for tally in context.tallies:
        cuts = _codes_beyond_gaps(tally)
        values = np.concatenate([*(cut.values for cut in cuts), _heaped_codes(context, tally)])
        if context.table.was_sparse:
            values = values[values != 0]
        if not len(values):
            continue
        suspects = SuspectRows.at(context, tally, np.unique(values))
        could_be_true = bool(cuts) and all(map(_could_be_true, cuts))
        if not could_be_true or suspects.outcomes_differ():
            found.append(suspects)
    reason = "Such values stand out from the rest, and may be codes for a missing value."
    if any(suspects.tally.column.is_noisy for suspects in found):
        reason = (
            "Such values stand out from the rest. Unless they stand for readings beyond a "
            "detection limit, which Censored can state, they may be codes for a missing value."
        )
    return judge(found, reason, "If they are", are_codes=True)


def find_outliers(context: CheckContext) -> Finding | None:
    found = []
    for tally in context.tallies:
        for cut in _outliers(tally, len(context.tallies)):
            if cut.are_few:
                suspects = SuspectRows.at(context, tally, cut.values)
            else:
                suspects = SuspectRows.beyond(context, tally, cut.inner[-1], cut.values[-1])
            # A few wild readings distort the distribution of X, whatever their outcomes. Other
            # values do no harm if their outcomes fit, and then may well be true.
            distorts_x = tally.column.is_noisy and cut.are_few and cut.share <= 0.5
            if distorts_x or suspects.outcomes_differ():
                low, high = sorted(cut.inner[[0, -1]])
                rest = f", and the rest lie between {low:.4g} and {high:.4g}"
                found.append(replace(suspects, remark=rest))
                break
    reason = "Such values decide the fit. They may be slips, in other units, or true."
    return judge(found, reason, "Only if they are impossible", are_codes=False)


def are_codes_or_outliers(tally: Tally, values: Array) -> bool:
    return _are_among(values, [*_codes_beyond_gaps(tally), *_outliers(tally, 1)])


def _are_among(values: Array, cuts: list[Extremes]) -> bool:
    return bool(np.isin(values, np.concatenate([[], *(cut.values for cut in cuts)])).all())


def _is_code(value: float) -> bool:
    return bool(_CODE.fullmatch(f"{value:.7g}"))


def _is_price(value: float, others: Array) -> bool:
    """Whether most values have the same decimals as this one, as prices that end in .99 do."""
    return bool(value % 1 and np.median(np.abs(others % 1 - value % 1)) < 1e-4)


def _could_be_true(cut: Extremes) -> bool:
    is_common_digit = (
        cut.share > _COMMON_DIGIT_SHARE and np.isin(cut.values, _ONE_DIGIT_CODES).all()
    )
    is_zero = not cut.values.any()
    return bool(is_common_digit or is_zero or _is_minus_one_in_binary(cut))


def _is_minus_one_in_binary(cut: Extremes) -> bool:
    return cut.share < _THIRD_LEVEL_SHARE and [*cut.values, *cut.inner[:3]] == [-1, 1, 0]


def _codes_beyond_gaps(tally: Tally) -> list[Extremes]:
    # Every cut holds an end of the column, and a code is either whole or made of a code's digits.
    ends = [*tally.values[:1], *tally.values[-1:]]
    if all(end % 1 and not _is_code(end) for end in ends):
        return []
    return [cut for cut in candidate_extremes(tally) if _are_codes(cut, _zero_is_apart(tally))]


def _zero_is_apart(tally: Tally) -> bool:
    """Whether a noisy column stays far above zero, as a glucose does and an intake does not."""
    positive = tally.ordered[np.searchsorted(tally.ordered, 0, side="right") :]
    if not tally.column.is_noisy or len(positive) < _MANY_VALUES:
        return False
    low, lower, upper = positive[(len(positive) * np.array([0.01, 0.25, 0.75])).astype(int)]
    return bool(low > ZERO_GAP_IQRS * (upper - lower) > 0)


def _are_codes(cut: Extremes, zero_is_apart: bool) -> bool:
    values = cut.values
    inner = cut.inner
    continues_the_scale = abs(values[-1] - inner[-1]) < 1.5 * resolution_near_gap(inner)
    if continues_the_scale:
        return _is_minus_one_in_binary(cut)
    # Most rows may hold a code, but only if the others look like a quantity.
    is_quantity = len(inner) >= _MANY_VALUES
    if cut.share > 0.5 and not is_quantity:
        return False

    # Negative whole numbers below a non-negative column are codes, as is 0 far below a reading.
    wrong_sign = values.max() < 0 <= inner.min()
    wrong_sign |= zero_is_apart and values.max() <= 0 < inner.min()
    are_sign_codes = wrong_sign and not (values % 1).any()
    are_repeated = cut.n_rows >= 3 * len(values)
    if are_sign_codes and are_repeated:
        return True
    look_like_codes = all(_is_code(v) or (are_sign_codes and v in (0, -1)) for v in values)
    if not look_like_codes or _is_price(values[-1], inner):
        return False

    # A 7, an 8 or a 9 stands out only among fractions, or beside answers such as 1 to 5.
    has_fractions = is_quantity and bool((inner[-100:] % 1).any())
    is_rating_scale = len(inner) < 7 and np.ptp(inner) == len(inner) - 1
    has_one_digit = np.abs(values).min() <= 9.5
    if has_one_digit and not (are_sign_codes or has_fractions or is_rating_scale):
        return False

    level = CODE_GAP_P
    if cut.n_rows > 2:
        # Several equal rows may be a ceiling, so they need stronger evidence.
        level = CODE_GAP_P / 10
    elif has_fractions and are_sign_codes:
        # A negative whole number among fractions is itself evidence.
        level = CODE_GAP_P * 10
    return cut.p_value(cut.n_rows) < level


def _heaped_codes(context: CheckContext, tally: Tally) -> Array:
    """Find codes in or near a column's range, as 99 is for an age."""
    values = tally.values
    counts = tally.counts
    if not _MANY_VALUES < len(counts) < len(tally.ordered):
        return NO_VALUES
    frequent = np.flatnonzero(counts >= max(5, counts.max() / 10))
    heaped = frequent[~np.isin(values[frequent], _ONE_DIGIT_CODES)]
    heaped = heaped[[_is_code(v) or v in range(-9, 0) for v in values[heaped].tolist()]]
    heaped = heaped[[not _is_price(value, values) for value in values[heaped]]]
    # Two or three codes, such as 98 and 99, may be adjacent, and would then hide each other.
    runs = np.split(heaped, 1 + np.flatnonzero(np.diff(heaped) > 1))
    for run in [*(run for run in runs if len(run) in (2, 3)), *heaped[:, None]]:
        other_counts = np.delete(counts, run)
        # A true value could be as frequent as any of the two values on either side.
        plausible = other_counts[max(run[0] - 2, 0) : run[0] + 2].max()
        if run[0] == 0 or run[-1] == len(counts) - 1:
            distances = np.abs(np.delete(values, run) - values[run, None]).min(axis=0)
            if _is_detached(distances, other_counts):
                return values[run]
            # A ceiling holds the whole tail beyond it, which is extrapolated from the rows that
            # lie within a sixth of the mean distance.
            nearby = other_counts[distances < np.average(distances, weights=other_counts) / 6]
            plausible = max(plausible, 6 * (2 + nearby.sum()) / len(run))
        is_heap = is_spike(counts[run].min(), plausible)
        if is_heap and SuspectRows.at(context, tally, values[run]).outcomes_differ():
            return values[run]
    return NO_VALUES


def _is_detached(distances: Array, counts: Array) -> bool:
    """Whether the other values, at these distances and frequencies, stop well short of an end."""
    gap = distances.min()
    usual_spacing = np.diff(np.sort(distances)[:5]).max()
    return gap > 2.5 * usual_spacing and counts[distances < 2 * gap].sum() >= _CROWDED_ROWS


def _outliers(tally: Tally, n_columns: int) -> Iterator[Extremes]:
    """Yield gross outliers other than codes, so that one fault needs only one waiver."""
    level = OUTLIER_GAP_P / n_columns
    if tally.column.is_noisy and len(tally.numbers) < _SHORT_COLUMN:
        level *= 5
    varying = tally
    if len(tally.counts) > _MANY_VALUES:
        mode = int(tally.counts.argmax())
        # Where most rows are zero, as in a spline's basis, only the others show the tail.
        if tally.counts[mode] > len(tally.ordered) / 2 and tally.values[mode] == 0:
            varying = tally.without(mode)
    for cut in candidate_extremes(varying, least_ratio=2):
        n_rows = _MAX_INDEPENDENT_ROWS
        if cut.are_few:
            n_rows = min(cut.n_rows // len(cut.values), n_rows)
        if not cut.values.all():
            # A zero well below the rest may mean "none".
            is_apart = cut.ratio > 20 and cut.share <= 0.5
        elif cut.share > _OUTLIER_SHARE:
            # Many rows beyond a gap may be a second mode.
            is_apart = cut.ratio > 20 and cut.are_few
        else:
            is_apart = cut.ratio > (3 if cut.are_few else 2)
        is_outlying = is_apart and len(cut.inner) >= _MANY_VALUES and cut.p_value(n_rows) < level
        if is_outlying and not _are_among(cut.values, _codes_beyond_gaps(tally)):
            yield cut
