"""Find gaps that were filled with a constant.

Normal error with SD σ smooths the density of the readings, so that a value cannot be more than
about exp(d² / 2σ²) times as frequent as the values at a distance d. Real readings have higher heaps
all the same: at a floor, at round numbers, at twelve years of school. So a spike is suspect only
where a filler would be, at the mean or the median, in a column that has no other heaps; or where
its digits give it away as a mean.
"""

import numpy as np
from scipy import special

from .._numerics.batched import Array
from .._thresholds import FILLER_VARIANCE_P, FILLER_VARIANCE_RATIO, NEGLIGIBLE_ERROR, SPIKE_RATIO
from .codes import are_codes_or_outliers
from .columns import Tally
from .context import CheckContext, Finding
from .materiality import critical_z
from .suspect_rows import NO_VALUES, SuspectRows, is_spike, judge

#: A value in fewer rows than this cannot be told from a coincidence.
_MIN_SPIKE_ROWS = 8
#: Up to this many spikes are sought by their heights. More are left to ``_group_means``.
_MAX_SPIKES = 12
#: Away from the centre, a spike must be this many times as frequent as any other value.
_LONE_RATIO = 6
#: A filler is within this many SDs of the other readings' mean. It need not equal that, as rows may
#: have been dropped since.
_MEAN_TOLERANCE = 0.1
#: Or it is within this share of the rows of their median.
_MEDIAN_TOLERANCE = 0.04
#: A value is a heap if it outnumbers its neighbours by this z-score, in a single test.
_HEAP_Z = 2.5
#: The interquartile range of a standard normal.
NORMAL_IQR = 1.35


def find_filled_gaps(context: CheckContext) -> Finding | None:
    found = []
    clusters = context.study.sampling.clusters
    for tally in context.tallies:
        if len(tally.values) == len(tally.ordered) and tally.column.is_noisy:
            continue  # No reading is repeated.
        if sd := error_sd(context, tally):
            values = np.setdiff1d(_fillers_in_reading(tally, sd), tally.values[[0, -1]])
            values = values if len(values) else _lone_spike(tally)
        else:
            values = _filler_in_true_values(context, tally)
        if not len(values) or are_codes_or_outliers(tally, values):
            continue
        suspects = SuspectRows.at(context, tally, values)
        # One reading may serve a whole cluster.
        if clusters is None or len(np.unique(clusters[suspects.mask])) > len(values):
            found.append(suspects)
    reason = (
        "Measurements would not coincide so. They may be gaps that were filled with a constant, "
        "such as a mean or a median."
    )
    if any(suspects.tally.column.is_noisy for suspects in found):
        reason += (
            " They may also be at a detection limit of some batches, which Censored can state."
        )
    return judge(found, reason, "If they were filled", are_codes=True)


def error_sd(context: CheckContext, tally: Tally) -> float:
    """Return one reading's error SD in the column's units, or zero if its error is negligible."""
    column = tally.column
    if column.predictor is None or not column.is_noisy or len(tally.values) < 3:
        return 0.0
    j = context.spec.places[column.predictor.name]
    variance = context.study.reading_variance(j, column.index)
    # The variance is that of the model's column, which a pipeline may have rescaled.
    in_model = context.study.readings.noisy[j][1][column.index]
    if not np.array_equal(in_model[:100], tally.numbers[:100], equal_nan=True):
        variance = variance * np.nanvar(tally.numbers) / np.nanvar(in_model)
    # No spike distorts the quartiles of the distinct values.
    lower, upper = tally.values[[len(tally.values) // 4, 3 * len(tally.values) // 4]]
    if variance > NEGLIGIBLE_ERROR * ((upper - lower) / NORMAL_IQR) ** 2:
        return float(np.sqrt(variance))
    return 0.0


def _fillers_in_reading(tally: Tally, sd: float) -> Array:
    if tally.counts.max() < _MIN_SPIKE_ROWS:
        return NO_VALUES
    if len(mean := _exact_mean(tally)):
        return mean
    if len(means := _group_means(tally)):
        return means
    if len(spikes := _spikes(tally, sd)):
        return spikes
    return _value_between_steps(tally)


def _exact_mean(tally: Tally) -> Array:
    """Find a repeated value that is the column's mean to many digits, even among heaps."""
    mean = np.nanmean(tally.numbers)
    j = np.abs(tally.values - mean).argmin()
    is_mean = abs(tally.values[j] - mean) < 1e-6 * tally.ordered.std()
    is_repeated = tally.counts[j] >= _MIN_SPIKE_ROWS and len(tally.values) > _MAX_SPIKES
    # Rounded readings may have their mean on the lattice by chance, so they are judged by that.
    is_filler = is_mean and is_repeated and not _on_lattice(np.delete(tally.values, j))
    return tally.values[[j]] if is_filler else NO_VALUES


def _spikes(tally: Tally, sd: float) -> Array:
    """Find the most frequent values, if rounding cannot explain their frequencies."""
    values = tally.values
    counts = tally.counts
    repeated = np.flatnonzero(counts >= min(2, np.partition(counts, -2)[-2]))
    order = repeated[np.argsort(-counts[repeated], kind="stable")[: _MAX_SPIKES + 1]]
    heights = np.append(counts[order], 1)

    step = np.median(np.diff(values[counts >= heights[1] / 2]))
    if is_spike(heights[0], heights[1] * np.exp(min((step / sd) ** 2 / 2, 50))):
        others = tally.without(order[0])
        if _is_central(values[order[0]], others) and not _has_heaps(others):
            return values[order[:1]]

    # The means of a few groups are each ten times as frequent as the readings, which hardly tie.
    drops = np.flatnonzero((heights[1:] <= 3) & (heights[:-1] >= 10 * heights[1:]))
    if not len(drops) or drops[0] >= _MAX_SPIKES:
        return NO_VALUES
    spikes = np.sort(order[: drops[0] + 1])
    has_other_readings = counts.sum() - counts[spikes].sum() > 20
    # A mean has long decimals, and a true heap is a round number.
    are_means = len(spikes) > 1 and _has_long_decimals(values[spikes]).any()
    is_filler = has_other_readings and are_means and not _on_lattice(values[spikes])
    return values[spikes] if is_filler else NO_VALUES


def _lone_spike(tally: Tally) -> Array:
    """Find one value, wherever it lies, that is many times as frequent as any reading.

    The ends are for ``cut_off`` to judge, and a zero may well be true.
    """
    candidates = np.flatnonzero(tally.values[1:-1]) + 1
    if len(candidates) <= _MAX_SPIKES:
        return NO_VALUES
    runner_up, highest = candidates[np.argsort(tally.counts[candidates])[-2:]]
    is_lone = is_spike(tally.counts[highest], _LONE_RATIO * tally.counts[runner_up])
    if not is_lone:
        return NO_VALUES
    # Among other heaps it is a favourite answer, such as 40 hours a week.
    others = tally.without(highest)
    return NO_VALUES if _has_heaps(others.without(-1).without(0)) else tally.values[[highest]]


def _has_long_decimals(values: Array) -> Array:
    return np.abs(values - values.round(2)) > 2e-7 * np.abs(values)


def _is_central(value: float, others: Tally) -> bool:
    """Whether a value could be the mean or the median of the others, perhaps rounded."""
    ordered = others.ordered
    j = int(np.searchsorted(others.values, value))
    if j in (0, len(others.values)):
        return False
    half_step = (others.values[j] - others.values[j - 1]) / 4
    is_mean = abs(value - ordered.mean()) < _MEAN_TOLERANCE * ordered.std() + half_step
    # A rounded median has taken with it the readings that truly had its value.
    tolerance = _MEDIAN_TOLERANCE + others.counts[j - 1 : j + 1].mean() / len(ordered) / 2
    return bool(is_mean or abs(np.mean(ordered < value) - 0.5) < tolerance)


def _has_heaps(tally: Tally) -> bool:
    """Whether some inner value is far more frequent than its two neighbours."""
    counts = tally.counts[1:-1]
    expected = (tally.counts[:-2] + tally.counts[2:]) / 2
    z = (counts - expected) / np.sqrt(counts + expected / 2)
    return bool(((counts > SPIKE_RATIO * expected) & (z > critical_z(_HEAP_Z, len(z)))).any())


def _value_between_steps(tally: Tally) -> Array:
    """Find a mean among rounded readings, as the one value that is off their lattice."""
    values = tally.values
    is_rounded = 10 < len(values) < tally.counts.sum() / 3
    if not is_rounded:
        return NO_VALUES
    # It is at one end of the least gap.
    least = int(np.diff(values).argmin())
    for j in (least, least + 1):
        others = np.delete(values, j)
        is_off_lattice = values[least + 1] - values[least] < 0.99 * np.diff(others).min()
        if tally.counts[j] >= _MIN_SPIKE_ROWS and is_off_lattice and _on_lattice(others):
            return values[[j]]
    return NO_VALUES


def _on_lattice(values: Array) -> bool:
    """Whether all the gaps between sorted values are multiples of the least, as after rounding."""
    if len(values) < 3:
        return False
    steps = np.diff(values) / np.diff(values).min()
    return bool(np.abs(steps - steps.round()).max() < 0.01)


def _group_means(tally: Tally) -> Array:
    """Find the means of many groups: values with long decimals that repeat, and vary little."""
    values = tally.values
    counts = tally.counts
    has_long_decimals = _has_long_decimals(values)
    is_mean = has_long_decimals & (counts >= 5)
    n_filled = counts[is_mean].sum()
    # If such values often tie by coincidence too, or fill most rows, the column is just discrete.
    n_coincidences = counts[has_long_decimals & ~is_mean & (counts > 1)].sum()
    if is_mean.sum() < 2 or not max(50, 5 * n_coincidences) < n_filled < 0.6 * counts.sum():
        return NO_VALUES
    variance_of_means = np.repeat(values[is_mean], counts[is_mean]).var()
    variance_of_others = np.repeat(values[~is_mean], counts[~is_mean]).var()
    if variance_of_means < variance_of_others / 2 and not _on_lattice(values[is_mean]):
        return values[is_mean]
    return NO_VALUES


def _filler_in_true_values(context: CheckContext, tally: Tally) -> Array:
    """Find a common true value whose readings vary by more than the error alone would make them."""
    counts = tally.counts
    if tally.column.index == 0 or len(counts) <= 10:
        return NO_VALUES
    runner_up, highest = np.partition(counts, -2)[-2:]
    readings = (pair[0] for _, true, pair in context.validated_pairs() if true is tally.column)
    if not is_spike(highest, runner_up) or (reading := next(readings, None)) is None:
        return NO_VALUES
    mode = tally.values[counts.argmax()]
    truth = tally.numbers
    is_validated = context.counted(tally.column) & np.isfinite(truth + reading)
    at_mode = reading[is_validated & (truth == mode)]
    if len(at_mode) < _MIN_SPIKE_ROWS:
        return NO_VALUES
    others = is_validated & (truth != mode)
    covariance = np.cov(reading[others], truth[others])
    error_variance = covariance[0, 0] - covariance[0, 1] ** 2 / covariance[1, 1]
    ratio = at_mode.var(ddof=1) / max(error_variance, 1e-300)
    p_value = special.fdtrc(len(at_mode) - 1, others.sum() - 2, ratio)
    exceeds_error = ratio > FILLER_VARIANCE_RATIO and p_value < FILLER_VARIANCE_P
    # A filler's readings vary about as much as the others, unless those were validated for being
    # extreme. So a column with no gaps at all needs only twice the error variance.
    vary_as_others = at_mode.var() > 0.7 * covariance[0, 0]
    is_filler = vary_as_others or (ratio > 2 and np.isfinite(truth).all())
    return np.array([mode]) if exceeds_error and is_filler else NO_VALUES
