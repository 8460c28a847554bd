"""Error bars that follow the value, which they can do in two ways.

A bar that follows the true value says something about it, so it joins X's regressors. A bar that
was computed from the reading, as "30% of it" is, says nothing more. It shows instead how the
error's SD depends on the true value, which makes p(w | x) no longer normal in x.
"""

from dataclasses import dataclass

import numpy as np

from .._numerics.batched import Array

#: With these powers of the variance, 0 for its logarithm, any power law is nearly linear.
_POWERS = (0.5, 0.0, 1.0)
#: A power enters with this squared z-score, if it also explains this fraction of what is left.
_ENTRY, _EXPLAINS = 16.0, 0.005
#: Bars that follow the true value differ at most 1.5 times as much at an error's width as at none.
_ROUGHNESS_RATIO = 4.0
_LOW = 0.4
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
    return float(explained) if size > 1e-6 and explained > _EXPLAINS and z2 > _ENTRY else 0.0


@dataclass(frozen=True)
class ErrorCurve:
    """The error's SD at a true value is a row's own level times this curve."""

    values: Array
    sds: Array
    #: The least and the greatest level, as variances.
    levels: tuple[float, float]
    #: The root mean square slope of the SD: 0.3 for an error of 30%.
    slope: float

    def __call__(self, x: Array) -> Array:
        return np.interp(x, self.values, self.sds)

    def level(self, readings: Array, variances: Array) -> Array:
        """Levels near the usual ones are taken to differ from them by rounding."""
        own, (low, high) = variances / self(readings) ** 2, self.levels
        # Where the curve is low, a bar says little: its reading may be near zero by chance.
        usual = ((low / 4 < own) & (own < 4 * high)) | (self(readings) < _LOW)
        return np.where(usual, np.clip(own, low, high), own)


def error_curve(readings: Array, variances: Array) -> ErrorCurve | None:
    """None unless the bars were computed from these readings, which are standardised."""
    rows = np.flatnonzero(variances > 0)[:: 1 + len(readings) // _SAMPLE_ROWS]
    # Rows that share a reading and a bar may be one unit, whatever the bar came from.
    w, logs = np.unique([readings[rows], np.log(variances[rows]) / 2], axis=1)
    if len(w) < _LEAST_ROWS or not _follow_readings(w, logs):
        return None
    # Narrow bins in the tails, where a few rows span much of the range.
    count = min(_MOST_KNOTS, len(w) // 5)
    edges = np.sin(np.linspace(0, np.pi / 2, count + 1)[1:-1]) ** 2 * len(w)
    bins = np.split(np.arange(len(w)), np.unique(np.clip(edges.astype(int), 2, len(w) - 2)))
    values, sds = np.array([(w[b].mean(), np.exp(logs[b]).mean()) for b in bins]).T
    # A reading near zero has a bar near zero, though its true value is seldom so small.
    sds = np.maximum(sds, np.exp(np.quantile(logs, 0.01)))
    for end, inner, side in ((0, 2, -1), (-1, -3, 1)):
        rise = max(0, (sds[end] - sds[inner]) / (abs(values[end] - values[inner]) + 1e-12))
        at = len(values) if side > 0 else 0
        values, sds = (
            np.insert(values, at, values[end] + 5 * side),
            np.insert(sds, at, sds[end] + 5 * rise),
        )
    levels = np.exp(2 * logs) / np.interp(w, values, sds) ** 2
    low, middle, high = np.quantile(levels, [0.05, 0.5, 0.95])
    limits = (middle, middle) if high < 2 * low else (low, high)
    true = w.mean() + (w - w.mean()) * np.sqrt(max(0.1, 1 - np.exp(2 * logs).mean() / w.var()))
    change = np.interp(true + 0.1, values, sds) - np.interp(true - 0.1, values, sds)
    # With a mean square of 1 over the true values, a row's level is its average error variance.
    size = np.mean(np.interp(true, values, sds) ** 2)
    slope = np.sqrt(np.mean(change**2) * np.clip(levels, *limits).mean()) / 0.2
    return ErrorCurve(values, sds / size**0.5, (size * limits[0], size * limits[1]), float(slope))


def _follow_readings(w: Array, logs: Array) -> bool:
    """Whether rows with like readings have closer bars than their true values could give them."""
    width = min(float(np.median(np.exp(logs))), 1.0)
    far = np.minimum(np.searchsorted(w, w[:-1] + width), len(w) - 1)
    paired = (w[far] - w[:-1] >= width) & (w[far] - w[:-1] < 2 * width)
    near, apart = np.diff(logs)[paired] ** 2, (logs[far] - logs[:-1])[paired] ** 2
    if np.count_nonzero(apart) < _LEAST_ROWS:
        return False
    # Rounded bars show in the mean, and those of a few instruments in the lowest quarter.
    lowest = np.quantile([near, apart], 0.2, axis=1)
    in_lowest = len(near) >= 10 * _LEAST_ROWS and lowest[1] > _ROUGHNESS_RATIO**2 * lowest[0] > 0
    return bool(apart.mean() > _ROUGHNESS_RATIO * near.mean() or in_lowest)
