"""How the spread of the true values follows the exact columns: a log-linear scale."""

from dataclasses import dataclass

import numpy as np

from .._numerics.batched import Array
from .._thresholds import SELECTION_CHI2

#: A far row's regressors count as this many SDs out, and no scale passes e to this power.
_FARTHEST, _WIDEST = 4.0, 3.0
_MOST_REGRESSORS, _SCORING_STEPS = 20, 30


@dataclass(frozen=True)
class VarianceFunction:
    """Each variable's SD is multiplied by exp(offset + slopes × some of the regressors)."""

    #: Positions among the regressors.
    used: Array
    #: Shape (variables, used).
    slopes: Array
    #: Shape (variables, 1).
    offsets: Array

    def design(self, regressors: Array) -> Array:
        return np.clip(regressors[self.used], -_FARTHEST, _FARTHEST)

    def scales(self, regressors: Array) -> Array:
        """Shape (variables, rows), or (variables, 1) if the rows do not differ."""
        if not len(self.used):
            return np.ones((len(self.slopes), 1))
        return np.exp(
            self.offsets + np.clip(self.slopes @ self.design(regressors), -_WIDEST, _WIDEST)
        )

    def is_free(self, regressors: Array) -> Array:
        """Where a scale still moves with the slopes."""
        return np.abs(self.slopes @ self.design(regressors)) < _WIDEST


def constant_spread(n_variables: int) -> VarianceFunction:
    return VarianceFunction(
        np.zeros(0, dtype=int), np.zeros((n_variables, 0)), np.zeros((n_variables, 1))
    )


def fit_spread(
    residuals: Array,
    errors: Array,
    regressors: Array,
    weights: Array,
    variances: Array,
    design_effect: float,
) -> VarianceFunction:
    """The scales that leave the true values with their overall variances.

    ``residuals`` are the readings', with the error variances ``errors``. The first regressor is
    the constant, and ``variances`` are those overall variances.
    """
    design = np.clip(regressors, -_FARTHEST, _FARTHEST)
    entry = design_effect * (SELECTION_CHI2 + 2 * np.log(len(residuals) * (len(design) - 1)))
    coef = np.array(
        [
            _select(squares, error, design, weights, variance, entry)
            for squares, error, variance in zip(residuals**2, errors, variances, strict=True)
        ]
    )
    used = 1 + np.flatnonzero(coef[:, 1:].any(axis=0))
    return VarianceFunction(used, coef[:, used] / 2, (coef[:, :1] - np.log(variances)[:, None]) / 2)


def _select(
    squares: Array, error: Array, design: Array, weights: Array, variance: float, entry: float
) -> Array:
    """Forward selection in E[squares] = exp(coef × design) + error, by studentised score tests."""
    coef, chosen = np.zeros(len(design)), [0]
    coef[0] = np.log(variance)
    while len(chosen) < min(len(design), 1 + _MOST_REGRESSORS):
        misfit, reliability = _working(squares, error, coef[chosen] @ design[chosen], coef[0])
        # The information, less the part that the chosen regressors already hold.
        information = weights * reliability**2
        cross = (design[chosen] * information) @ design.T
        explained = np.linalg.lstsq(cross[:, chosen], cross)[0]
        own = (design - explained.T @ design[chosen]) * (weights * reliability)
        noise = np.einsum("rn,rn->r", own, own) * (weights @ misfit**2)
        statistics = (own @ misfit) ** 2 / np.maximum(noise, 1e-10 * (weights @ weights))
        if statistics.max() < entry:
            break
        chosen.append(int(statistics.argmax()))
        coef[chosen] = _score(squares, error, design[chosen], weights, coef[chosen])
    return coef


def _working(
    squares: Array, error: Array, log_variance: Array, centre: float
) -> tuple[Array, Array]:
    """Each row's relative residual, and the part of its variance that is the true value's."""
    variance = np.exp(np.clip(log_variance, centre - 2 * _WIDEST, centre + 2 * _WIDEST))
    return squares / (variance + error) - 1, variance / (variance + error)


def _score(squares: Array, error: Array, design: Array, weights: Array, coef: Array) -> Array:
    """Fisher scoring. A slight ridge holds a group whose readings vary less than their error."""
    ridge = weights @ weights * np.diag(np.arange(len(coef)) > 0)
    for _ in range(_SCORING_STEPS):
        misfit, reliability = _working(squares, error, coef @ design, coef[0])
        slopes = design * reliability
        gradient = slopes @ (weights * misfit) - ridge @ coef
        step = np.linalg.lstsq((slopes * weights) @ slopes.T + ridge, gradient)[0]
        coef = coef + step / max(1.0, np.abs(step @ design).max())
        if np.abs(step).max() < 1e-7:
            break
    return coef
