"""Checks of values that stand apart from a column's own: codes for missing, and slips."""

import re
from collections.abc import Iterator

import numpy as np

from .._numerics.batched import Array
from .._thresholds import CODE_GAP_P, OUTLIER_GAP_P
from .context import CheckContext, Finding, Tally
from .suspect_rows import SuspectRows, is_spike
from .tails import Outer, outer_values

#: 9, 99, 99.9, 7777, 997 and their like, with either sign.
_CODE = re.compile(r"-?([789]|([789])\2+(\.\2+)?|555+|666+|9\.99+|9+[78]|99+\d)")
_SHORT_COLUMN = 800
#: A gap is no accident if as wide a stretch just inside it holds this many rows.
_CROWD = 12


def codes(context: CheckContext) -> Finding | None:
    for tally in context.tallies:
        cuts = _codes_beyond(tally)
        found = np.unique(
            np.concatenate([*(o.values for o in cuts), _heaped_codes(context, tally)])
        )
        if not (len(found) and (suspects := SuspectRows.at(context, tally, found)).matter()):
            continue
        if not (cuts and all(map(_could_be_true, cuts))) or suspects.misfit():
            return suspects.finding("That looks like a code for a missing value.")
    return None


def wild(context: CheckContext) -> Finding | None:
    for tally in context.tallies:
        for outer in _wild_values(tally):
            suspects = (
                SuspectRows.at(context, tally, outer.values)
                if outer.few
                else SuspectRows.beyond(context, tally, outer.inner[-1], outer.values[-1])
            )
            # Many such values may be a second kind of subject, and then their outcomes fit.
            if suspects.matter() and ((outer.few and outer.share <= 0.5) or suspects.misfit()):
                low, high = sorted(outer.inner[[0, -1]])
                return suspects.finding(
                    f"The rest lie between {low:.4g} and {high:.4g}, and so it rules the fit."
                )
    return None


def stand_apart(tally: Tally, values: Array) -> bool:
    """Whether one of these two checks is the judge of the values."""
    return _among(values, [*_codes_beyond(tally), *_wild_values(tally)])


def _among(values: Array, cuts: list[Outer]) -> bool:
    return bool(np.isin(values, np.concatenate([[], *(outer.values for outer in cuts)])).all())


def _is_code(value: float) -> bool:
    return bool(_CODE.fullmatch(f"{value:.7g}"))


def _priced(value: float, others: Array) -> bool:
    """Whether most values end as this one does, as prices do in 99."""
    return bool(value % 1 and np.median(np.abs(others % 1 - value % 1)) < 1e-4)


def _could_be_true(outer: Outer) -> bool:
    """A reading may be zero, a common 7 may be the days in a week, and −1 may be a third level."""
    digits = outer.share > 0.1 and np.isin(outer.values, [7, 8, 9]).all()
    return bool(digits or not outer.values.any() or _beside_a_flag(outer))


def _beside_a_flag(outer: Outer) -> bool:
    return outer.share < 0.15 and [*outer.values, *outer.inner[:3]] == [-1, 1, 0]


def _codes_beyond(tally: Tally) -> list[Outer]:
    return [outer for outer in outer_values(tally) if _are_codes(outer, tally.given.is_noisy)]


def _are_codes(outer: Outer, noisy: bool) -> bool:
    values, inner = outer.values, outer.inner
    if abs(values[-1] - inner[-1]) < 1.5 * np.abs(np.diff(inner[-100:])).min():
        return _beside_a_flag(outer)
    # Most rows may hold a code, if the others show a range of their own.
    if outer.share > 0.5 and len(inner) < 10:
        return False
    below_zero = values.max() < 0 <= inner.min() or (noisy and values.max() <= 0 < inner.min())
    below_zero &= not (values % 1).any()
    if below_zero and outer.n_rows >= 3 * len(values):
        return True
    # Among whole numbers, a 7, an 8 or a 9 stands out only beside answers such as 1 to 5.
    fractions = len(inner) >= 10 and bool((inner[-100:] % 1).any())
    answers = len(inner) < 7 and np.ptp(inner) == len(inner) - 1
    telling = [abs(value) > 9.5 or below_zero for value in values]
    typical = all(_is_code(value) or (below_zero and value in (0, -1)) for value in values)
    if _priced(values[-1], inner) or not (typical and (all(telling) or answers or fractions)):
        return False
    # Many rows may be a ceiling. A negative whole number among fractions is evidence of its own.
    factor = 0.1 if outer.n_rows > 2 else 10 if fractions and below_zero else 1
    return outer.probability(outer.n_rows) < CODE_GAP_P * factor


def _heaped_codes(context: CheckContext, tally: Tally) -> Array:
    """Codes close to the range or within it, as 99 is for an age. `filled` sees a reading's."""
    values, counts = tally.values, tally.counts
    if tally.given.is_noisy or not 10 < len(counts) < len(tally.ordered):
        return values[:0]
    heaped = np.flatnonzero(counts >= max(5, counts.max() / 10))
    heaped = heaped[~np.isin(values[heaped], [7, 8, 9])]
    heaped = heaped[[_is_code(v) or v in range(-9, 0) for v in values[heaped].tolist()]]
    heaped = heaped[[not _priced(value, values) for value in values[heaped]]]
    # Codes such as 98 and 99 come side by side.
    runs = np.split(heaped, 1 + np.flatnonzero(np.diff(heaped) > 1))
    for run in [*(run for run in runs if 1 < len(run) < 4), *heaped[:, None]]:
        others = np.delete(counts, run)
        distances = np.abs(np.delete(values, run) - values[run, None]).min(axis=0)
        allowed = others[max(run[0] - 2, 0) : run[0] + 2].max()
        if run[0] == 0 or run[-1] == len(counts) - 1:
            # The values run up to a ceiling, and the tail below it accounts for its rows.
            gap = distances.min()
            crowd = others[distances < 2 * gap].sum()
            if gap > 2.5 * np.diff(np.sort(distances)[:5]).max() and crowd >= _CROWD:
                return values[run]
            tail = others[distances < np.average(distances, weights=others) / 6].sum()
            allowed = max(allowed, 6 * (2 + tail) / len(run))
        if (
            is_spike(counts[run].min(), allowed)
            and SuspectRows.at(context, tally, values[run]).misfit()
        ):
            return values[run]
    return values[:0]


def _wild_values(tally: Tally) -> Iterator[Outer]:
    """Codes are left to their own check, so that one waiver serves for one fault."""
    noisy = tally.given.is_noisy
    # A short column's tail looks heavier than it is, and one reading rules its variance.
    limit = OUTLIER_GAP_P * (5 if noisy and len(tally.numbers) < _SHORT_COLUMN else 1)
    for outer in outer_values(tally):
        probability = outer.probability(
            min(outer.n_rows // len(outer.values), 3) if outer.few else 3
        )
        # In an exact column, a zero well below the rest may mean "none".
        none = not (noisy or outer.values.all())
        apart = probability < limit and outer.ratio > (20 if none else 3 if outer.few else 2)
        apart &= outer.share <= (0.5 if none else 1 if outer.few else 0.1)
        if apart and len(outer.inner) >= 10 and not _among(outer.values, _codes_beyond(tally)):
            yield outer
