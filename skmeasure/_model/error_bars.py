"""Error bars that follow the value, which they can do in two ways.

A bar that follows the true value says something about it, so it joins X's regressors. A bar that
was computed from the reading, as "30% of it" is, says nothing more. It shows instead how the
error's SD depends on the true value, which makes p(w | x) no longer normal in x.
"""

from dataclasses import dataclass

import numpy as np

from .._numerics.batched import Array
from .._thresholds import ERROR_BAR_CHI2, ERROR_BAR_R2, ERROR_BAR_ROUGHNESS, ERROR_BAR_SHORTFALL_Z

#: With these powers of the variance, 0 for its logarithm, any power law is nearly linear.
_POWERS = (0.5, 0.0, 1.0)
_LOW, _LEAST_VALUES = 0.4, 6
_LEAST_ROWS, _SAMPLE_ROWS, _MOST_KNOTS = 20, 20_000, 30


@dataclass(frozen=True)
class Bar:
    """One power of a row's error variance, standardised, and held within the training range."""

    power: float
    limits: tuple[float, float]
    centre: float = 0.0
    scale: float = 1.0

    def __call__(self, variances: Array) -> Array:
        held = np.clip(variances, *self.limits)
        return ((held**self.power if self.power else np.log(held)) - self.centre) / self.scale


def telling_bars(
    readings: Array, variances: Array, regressors: Array, weights: Array, design_effect: float
) -> list[Bar]:
    """The powers that predict the true value's mean or spread, beyond the regressors."""
    limits = (max(variances.min(), 1e-3 * np.mean(variances)), variances.max())
    candidates, chosen = [], list[Bar]()
    for power in _POWERS:
        values = Bar(power, limits)(variances)
        if (scale := float(values.std())) > 1e-9 * np.abs(values).max():
            candidates.append(Bar(power, limits, float(values.mean()), scale))
    root, count = np.sqrt(weights), weights.sum() ** 2 / (weights @ weights) / design_effect
    while candidates:
        design = (np.vstack([regressors, *(bar(variances) for bar in chosen)]) * root).T
        columns = (np.array([readings, *(bar(variances) for bar in candidates)]) * root).T
        residual, *own = (columns - design @ np.linalg.lstsq(design, columns)[0]).T
        excess = (residual**2 / weights - variances) * root
        excess -= design @ np.linalg.lstsq(design, excess)[0]
        gains = [max(_gain(each, residual, count), _gain(each, excess, count)) for each in own]
        if not max(gains):
            break
        chosen.append(candidates.pop(int(np.argmax(gains))))
    return chosen


def _gain(column: Array, response: Array, count: float) -> float:
    """The partial R², or zero if that is slight or could be chance."""
    products, size = column * response, column @ column
    explained = products.sum() ** 2 / (size * (response @ response) + 1e-300)
    # The sandwich, since a row's bar sets how far its reading scatters.
    z2 = products.sum() ** 2 / (products @ products + 1e-300) * min(1, count / len(column))
    return (
        float(explained)
        if size > 1e-6 and explained > ERROR_BAR_R2 and z2 > ERROR_BAR_CHI2
        else 0.0
    )


@dataclass(frozen=True)
class ErrorCurve:
    """The error's SD at a true value is a row's own level times this curve."""

    values: Array
    sds: Array
    #: The least and the greatest level, as variances.
    levels: tuple[float, float]
    #: The root mean square slope of the SD: 0.3 for an error of 30%.
    slope: float
    #: Otherwise a sub-study showed it.
    from_bars: bool = True

    def __call__(self, x: Array) -> Array:
        return np.interp(x, self.values, self.sds)

    def level(self, readings: Array, variances: Array) -> Array:
        """Levels near the usual ones are taken to differ from them by rounding."""
        own, (low, high) = variances / self(readings) ** 2, self.levels
        # Where the curve is low, a bar says little: its reading may be near zero by chance.
        usual = ((low / 4 < own) & (own < 4 * high)) | (self(readings) < _LOW)
        return np.where(usual, np.clip(own, low, high), own)


def error_curve(readings: Array, variances: Array) -> ErrorCurve:
    """For bars that were computed from these readings, which are standardised."""
    w, sds = _barred(readings, variances)
    # Narrow bins in the tails, where a few rows span much of the range. Ties share a bin.
    edges = np.sin(np.linspace(0, np.pi / 2, min(_MOST_KNOTS, len(w) // 5) + 1)[1:-1]) ** 2 * len(w)
    edges = np.searchsorted(w, w[np.clip(edges.astype(int), 2, len(w) - 2)])
    bins = np.split(np.arange(len(w)), np.unique(edges[edges > 0]))
    values, means = np.array([(w[b].mean(), sds[b].mean()) for b in bins]).T
    # A reading near zero has a bar near zero, though its true value is seldom so small.
    means = np.maximum(means, max(np.quantile(sds, 0.01), 0.1 * sds.mean()))
    inner = min(2, len(values) - 1)
    rises = [
        max(0, (means[end] - means[near]) / (abs(values[end] - values[near]) + 1e-12))
        for end, near in ((0, inner), (-1, -1 - inner))
    ]
    values = np.concatenate([[values[0] - 5], values, [values[-1] + 5]])
    means = np.concatenate([[means[0] + 5 * rises[0]], means, [means[-1] + 5 * rises[1]]])
    levels = (sds / np.interp(w, values, means))[sds > _LOW * sds.mean()] ** 2
    low, middle, high = np.quantile(levels, [0.05, 0.5, 0.95])
    limits = (middle, middle) if high < 2 * low else (low, high)
    true = w.mean() + (w - w.mean()) * np.sqrt(max(0.1, 1 - np.mean(sds**2) / w.var()))
    change = np.interp(true + 0.1, values, means) - np.interp(true - 0.1, values, means)
    # With a mean square of 1 over the true values, a row's level is its average error variance.
    size = np.mean(np.interp(true, values, means) ** 2)
    slope = np.sqrt(np.mean(change**2) * np.clip(levels, *limits).mean()) / 0.2
    return ErrorCurve(values, means / size**0.5, (size * limits[0], size * limits[1]), float(slope))


def _barred(readings: Array, variances: Array) -> tuple[Array, Array]:
    """Readings in order, and their SDs. A zero marks an exact row, unless it is a count of none."""
    exact = variances == 0
    rows = np.flatnonzero(~exact | (exact.any() and not np.ptp(readings[exact])))
    # Equal readings must come in no order of their bars.
    rows = np.random.default_rng(0).permutation(rows)[:_SAMPLE_ROWS]
    rows = rows[np.argsort(readings[rows], kind="stable")]
    return readings[rows], np.sqrt(variances[rows])


def are_functions(readings: Array, variances: Array) -> bool:
    """Whether rows with like readings have closer bars than their true values could give them."""
    every, sds = _barred(readings, variances)
    # Rows that share a reading and a bar may be one unit, whatever the bar came from.
    rows = np.sort(np.unique([every, sds], axis=1, return_index=True)[1])
    w, sds = every[rows], sds[rows]
    if len(w) < _LEAST_VALUES:
        return False
    # Counts have few values, each with its one bar.
    if np.diff(w).all() and (np.diff(sds) > 0).all():
        return True
    logs, width = np.log(sds + 0.1 * sds.mean()), min(float(np.median(sds)), 1.0)
    far = np.minimum(np.searchsorted(w, w[1:-1] + width), len(w) - 1)
    paired = w[far] - w[1:-1] < 2 * width + 2 * np.median(np.diff(w))
    # Each bar less the line through its neighbours, which rounded readings keep far apart.
    share = (w[1:-1] - w[:-2] + 1e-12) / (w[2:] - w[:-2] + 2e-12)
    near = (logs[1:-1] - logs[:-2] - share * (logs[2:] - logs[:-2]))[paired] ** 2 / 0.8
    apart = (logs[far] - logs[1:-1])[paired] ** 2
    # Few values are believed only if the bars are very smooth in them.
    ratio = ERROR_BAR_ROUGHNESS * max(1, _LEAST_ROWS / max(int(np.sum(apart > 0)), 1)) ** 2
    return bool(apart.sum() > ratio * near.sum())


def say_nothing_more(
    readings: Array, bars: Array, variances: Array, regressors: Array, y: Array, weights: Array
) -> bool:
    """Whether bars only echo the reading, as they do if each is a row's own fraction of it.

    If they followed the true value, y would lean on them as much as E[X | reading, bars] does.
    """
    root = np.sqrt(weights)
    design, columns = (regressors * root).T, (np.vstack([readings, y, bars]) * root).T
    columns -= design @ np.linalg.lstsq(design, columns)[0]
    w, outcome, own = columns[:, 0], columns[:, 1], columns[:, 2:]
    fitted = own @ np.linalg.lstsq(own, w)[0]
    # The share of the reading's remaining variance that is error: the bars' due weight.
    due = min(1, weights @ variances / np.sum((w - fitted) ** 2))
    pair = np.column_stack([w, fitted])
    inverse = np.linalg.pinv(pair.T @ pair) @ pair.T
    slopes = inverse @ outcome
    gap = np.array([-due, 1 - due])
    error = np.linalg.norm(gap @ inverse * (outcome - pair @ slopes))
    shortfall = -np.sign(slopes.sum()) * gap @ slopes
    # Bars that y leans against predict it in their own right.
    whole = due * abs(slopes.sum())
    return bool(
        max(ERROR_BAR_SHORTFALL_Z * error, whole / 2)
        < shortfall
        < whole + max(ERROR_BAR_SHORTFALL_Z * error, whole / 2)
    )
