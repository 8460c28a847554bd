"""Fit the predictions for censored rows to those rows' outcomes.

Their readings show only that X is in a tail, whose length is then an extrapolation. But their
outcomes show it too. So X is shifted in those rows, by one amount for each variable and limit.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .._numerics.batched import Array
from .._numerics.newton import newton
from .block import Block, joined
from .prediction import PosteriorAverage, PredictionRule
from .problem import Problem

#: The shifts are fitted to about this many censored rows, over the number of censored variables.
_MAX_ROWS = 3000
#: The SD of a normal prior on each shift, in SDs of the readings. It decides where y says little.
_PRIOR_SD = 0.5
_DIFFERENCE_STEP = 0.01
#: The search ends with a step that moves no shift by this many SDs, or after this many steps.
_TOL = 0.15
_MAX_STEPS = 4


def with_fitted_tails(
    rule: PredictionRule, problem: Problem, mean: Callable[[PredictionRule, Block], Array]
) -> PredictionRule:
    """Choose the shifts by which the mean prediction beyond each limit matches the mean outcome.

    ``mean`` predicts the problem's y for some rows, by a rule.
    """
    is_censored = bool(problem.model.measurement.censored)
    if not (is_censored and isinstance(rule, PosteriorAverage)) or problem.risk_sets:
        return rule
    rows = joined([group[np.flatnonzero(group.censored.any(axis=0))] for group in problem.groups])
    rows = rows[:: 1 + len(rows) * len(problem.model.measurement.censored) // _MAX_ROWS]
    beyond = np.array([rows.censored < 0, rows.censored > 0])  # (2, noisy variables, rows)
    is_used = beyond.any(axis=2)
    if not is_used.any():
        return rule
    weights = beyond[is_used] * rows.weights  # (shifts, rows)
    weights /= weights.sum(axis=1, keepdims=True)

    def shifted(point: Array) -> PosteriorAverage:
        shifts = np.zeros(is_used.shape)
        shifts[is_used] = point
        return replace(rule, tail_shifts=shifts)

    def residuals(point: Array) -> Array:
        return rows.y - mean(shifted(point), rows)

    def evaluate(point: Array) -> tuple[None, Array, Array]:
        base = residuals(point)
        # The variance of a mean residual is floored, in case a few rows happen to be fitted well.
        variances = weights**2 @ np.maximum(base**2, np.mean(base**2)) + 1e-12
        steps = _DIFFERENCE_STEP * np.eye(len(point))
        slopes = np.array([weights @ (base - residuals(point + step)) for step in steps])
        slopes /= _DIFFERENCE_STEP  # (shifts, means)
        gradient = slopes @ (weights @ base / variances) - point / _PRIOR_SD**2
        return None, gradient, slopes / variances @ slopes.T + np.eye(len(point)) / _PRIOR_SD**2

    def step_size(step: Array) -> float:
        return float(np.abs(step).max() / _PRIOR_SD)

    start = np.zeros(len(weights))
    return shifted(
        newton(evaluate, start, tol=_TOL, max_iter=_MAX_STEPS, step_size=step_size).point
    )
