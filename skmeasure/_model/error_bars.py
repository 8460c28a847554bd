"""Test how error bars, the error variances that rows state, are related to the value measured.

A bar that depends on the true value predicts it, so it joins X's regressors. A bar that was
computed from the reading, as "30% of it" is, adds nothing to the reading. It shows instead how the
error's SD depends on the true value, and gives an error curve.
"""

from dataclasses import dataclass

import numpy as np

from .._decision import Decision
from .._numerics.batched import Array, effective_size
from .._numerics.forward_selection import Evidence, Selection, forward_select
from .._numerics.regression import residualize
from .._thresholds import (
    ERROR_BAR_CHI2,
    ERROR_BAR_PAIRS,
    ERROR_BAR_R2,
    ERROR_BAR_ROUGHNESS,
    ERROR_BAR_SHORTFALL_Z,
    ERROR_BAR_VALUES,
)
from .block import Block
from .error_curve import ErrorCurve, fit_error_curve, sorted_bars

#: With these powers of the variance, 0 for its logarithm, any power law is nearly linear.
_POWERS = (0.5, 0.0, 1.0)


@dataclass(frozen=True)
class BarRegressor:
    """One power of a row's error variance, clipped to the training range and standardised."""

    power: float
    limits: tuple[float, float]
    centre: float = 0.0
    scale: float = 1.0

    def __call__(self, variances: Array) -> Array:
        clipped = np.clip(variances, *self.limits)
        values = clipped**self.power if self.power else np.log(clipped)
        return (values - self.centre) / self.scale


def examine_error_bars(
    name: str, block: Block, readings: Array, variances: Array, design_effect: float
) -> tuple[ErrorCurve | None, list[BarRegressor], list[Decision]]:
    """Return one variable's error curve or its bars' regressors, if any, and the decisions."""
    question = "Were the error bars computed from the readings?"
    test = "ratio of distant to adjacent differences"
    evidence = _smoothness(readings, variances)
    if not evidence.margin > 0:
        selection = _select_powers(block, readings, variances, design_effect)
        regressors = list(selection.entered)
        shortfall = _outcome_shortfall(block, readings, variances, regressors)
        if shortfall is None:
            not_computed = Decision(name, question, "No", test, *evidence)
            return None, regressors, [not_computed, *_prediction_decision(name, selection)]
        test = "z-score of the outcome's shortfall"
        evidence = shortfall
    curve = fit_error_curve(readings, variances)
    return curve, [], [Decision(name, question, "Yes", test, *evidence)]


def _prediction_decision(name: str, selection: Selection[BarRegressor]) -> list[Decision]:
    evidence = selection.strongest
    if evidence is None:
        return []
    answer = "Yes" if selection.entered else "No"
    test = "partial R²" if evidence.threshold == ERROR_BAR_R2 else "squared z-score"
    return [Decision(name, "Do the error bars predict the true value?", answer, test, *evidence)]


def _select_powers(
    block: Block, readings: Array, variances: Array, design_effect: float
) -> Selection[BarRegressor]:
    """Choose the powers that predict X's mean or its variance, beyond the regressors and y."""
    limits = (max(variances.min(), 1e-3 * np.mean(variances)), variances.max())
    candidates = dict[BarRegressor, Array]()
    for power in _POWERS:
        values = BarRegressor(power, limits)(variances)
        if values.std() > 1e-9 * np.abs(values).max():
            bar = BarRegressor(power, limits, float(values.mean()), float(values.std()))
            candidates[bar] = bar(variances)
    weights = block.weights
    root = np.sqrt(weights)
    efficiency = min(1, effective_size(weights) / design_effect / len(block))
    # Without y, a bar that depends only on y would seem to predict X.
    y = (block.y - np.mean(block.y)) / max(np.std(block.y), 1e-300)

    def test(entered: list[BarRegressor]) -> dict[BarRegressor, Evidence]:
        others = [bar for bar in candidates if bar not in entered]
        if not others:
            return {}
        design = np.vstack([block.regressors, y, *(candidates[bar] for bar in entered)])
        columns = np.array([readings, *(candidates[bar] for bar in others)])
        residual, *adjusted = residualize(columns, design, weights)
        excess_variance = residualize(residual**2 - variances, design, weights)
        responses = (root * residual, root * excess_variance)
        return {
            bar: max(
                (_partial_test(root * column, response, efficiency) for response in responses),
                key=lambda evidence: evidence.margin,
            )
            for bar, column in zip(others, adjusted, strict=True)
        }

    return forward_select(test, len(candidates))


def _partial_test(column: Array, response: Array, efficiency: float) -> Evidence:
    """Judge a column by its squared z-score and, if that passes, by its partial R²."""
    products = column * response
    if column @ column <= 1e-6:
        return Evidence(0.0, ERROR_BAR_CHI2)
    # The variance is the sandwich, since a row's bar sets how far its reading scatters.
    z2 = products.sum() ** 2 / (products @ products + 1e-300) * efficiency
    if z2 <= ERROR_BAR_CHI2:
        return Evidence(float(z2), ERROR_BAR_CHI2)
    r2 = products.sum() ** 2 / ((column @ column) * (response @ response))
    return Evidence(float(r2), ERROR_BAR_R2)


def _smoothness(readings: Array, variances: Array) -> Evidence:
    """Compare how the bars differ between readings an error SD apart, and between adjacent ones.

    Such readings have much the same true values, so the ratio is large only if the bars are a
    function of the readings.
    """
    w, sds = sorted_bars(readings, variances)
    # Rows that share a reading and a bar may be one unit, whatever the bar came from.
    distinct = np.sort(np.unique([w, sds], axis=1, return_index=True)[1])
    w = w[distinct]
    sds = sds[distinct]
    if len(w) < ERROR_BAR_VALUES:
        return Evidence(np.nan, ERROR_BAR_ROUGHNESS)
    # Counts have few values, each with its one bar.
    if np.diff(w).all() and (np.diff(sds) > 0).all():
        return Evidence(np.inf, ERROR_BAR_ROUGHNESS)
    logs = np.log(sds + 0.1 * sds.mean())
    width = min(float(np.median(sds)), 1.0)
    partners = np.minimum(np.searchsorted(w, w[1:-1] + width), len(w) - 1)
    has_partner = w[partners] - w[1:-1] < 2 * width + 2 * np.median(np.diff(w))
    distant = (logs[partners] - logs[1:-1])[has_partner] ** 2
    # Rounding keeps adjacent readings apart, so a bar is compared with its neighbours' line.
    position = (w[1:-1] - w[:-2] + 1e-12) / (w[2:] - w[:-2] + 2e-12)
    adjacent = (logs[1:-1] - logs[:-2] - position * (logs[2:] - logs[:-2]))[has_partner] ** 2 / 0.8
    shortage = max(1, ERROR_BAR_PAIRS / max(int(np.sum(distant > 0)), 1))
    with np.errstate(divide="ignore", invalid="ignore"):
        return Evidence(float(distant.sum() / adjacent.sum()), ERROR_BAR_ROUGHNESS * shortage**2)


def _outcome_shortfall(
    block: Block, readings: Array, variances: Array, bars: list[BarRegressor]
) -> Evidence | None:
    """Return the evidence that y ignores bars that seem to predict X, or None if it does not.

    Let v be the bars' prediction of the reading w. If the bars depended on X, then
    E[X | w, bars] = (1 − a) w + a v, and y's slopes on w and v would be in those proportions. If
    each bar is a row's particular fraction of its reading, v has no slope.
    """
    if not bars:
        return None
    root = np.sqrt(block.weights)
    columns = np.vstack([readings, block.y, *(bar(variances) for bar in bars)])
    adjusted = root * residualize(columns, block.regressors, block.weights)
    w, y = adjusted[:2]
    unexplained = residualize(w, adjusted[2:], np.ones(len(w)))
    a = min(1, block.weights @ variances / (unexplained @ unexplained))
    design = np.column_stack([w, w - unexplained])
    to_slopes = np.linalg.pinv(design.T @ design) @ design.T
    slopes = to_slopes @ y
    contrast = np.array([-a, 1 - a])
    se = np.linalg.norm(contrast @ to_slopes * (y - design @ slopes))
    shortfall = -np.sign(slopes.sum()) * contrast @ slopes
    expected_slope = a * abs(slopes.sum())
    tolerance = max(ERROR_BAR_SHORTFALL_Z * se, expected_slope / 2)
    # A far larger shortfall is a slope of the opposite sign: the bars then predict y themselves.
    if tolerance < shortfall < expected_slope + tolerance:
        return Evidence(float(shortfall / se), float(tolerance / se))
    return None
