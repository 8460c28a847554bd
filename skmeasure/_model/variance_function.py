"""A log-linear model for how the variance of the true values depends on the regressors z.

A reading's residual r has E[r²] = exp(γᵀz) + σ², where σ² is its error variance. γ is fitted to
the squared residuals by Fisher scoring, and its regressors are chosen by forward selection.
"""

from dataclasses import dataclass

import numpy as np

from .._numerics.batched import Array
from .._numerics.forward_selection import Evidence, Selection, forward_select
from .._numerics.newton import newton
from .._numerics.regression import residualize
from .._thresholds import SELECTION_CHI2

#: The regressors are clipped at this many SDs, so that an outlier gets no extreme variance.
_MAX_REGRESSOR = 4.0
#: No SD is multiplied or divided by more than e to this power.
_MAX_LOG_SCALE = 3.0
_MAX_SELECTED = 20
_MAX_SCORING_STEPS = 30
#: A final fit is differenced in the error's parameters, so it needs more digits than a selection.
_FINAL_TOL = 1e-11
_MAX_FINAL_STEPS = 100


@dataclass(frozen=True)
class VarianceFunction:
    """Each variable's SD is multiplied by exp(offset + slopes × some of the regressors)."""

    #: The positions of those regressors.
    used: Array
    #: Shape (variables, used).
    slopes: Array
    #: Shape (variables, 1).
    offsets: Array

    @classmethod
    def constant(cls, n_variables: int) -> "VarianceFunction":
        return cls(np.zeros(0, dtype=int), np.zeros((n_variables, 0)), np.zeros((n_variables, 1)))

    @classmethod
    def of(cls, coef: Array, variances: Array) -> "VarianceFunction":
        """Turn each variable's γ into scales that are relative to its overall variance."""
        used = 1 + np.flatnonzero(coef[:, 1:].any(axis=0))
        return cls(used, coef[:, used] / 2, (coef[:, :1] - np.log(variances)[:, None]) / 2)

    def design(self, regressors: Array) -> Array:
        return np.clip(regressors[self.used], -_MAX_REGRESSOR, _MAX_REGRESSOR)

    def scales(self, regressors: Array) -> Array:
        """Return the multipliers, of shape (variables, rows) or, if constant, (variables, 1)."""
        if not len(self.used):
            return np.ones((len(self.slopes), 1))
        logs = np.clip(self.slopes @ self.design(regressors), -_MAX_LOG_SCALE, _MAX_LOG_SCALE)
        return np.exp(self.offsets + logs)

    def is_unclipped(self, regressors: Array) -> Array:
        """Return a mask of the scales that have a derivative in the slopes."""
        return np.abs(self.slopes @ self.design(regressors)) < _MAX_LOG_SCALE


def fit_variance_function(
    residuals: Array,
    errors: Array,
    regressors: Array,
    weights: Array,
    variances: Array,
    design_effect: float,
) -> tuple[VarianceFunction, Evidence]:
    """Fit the scales, and return them with the strongest evidence for any regressor.

    ``residuals`` and their error variances ``errors`` have shape (variables, rows). The first
    regressor is the constant. The scales are relative to the true values' overall ``variances``.
    """
    design = np.clip(regressors, -_MAX_REGRESSOR, _MAX_REGRESSOR)
    threshold = design_effect * (SELECTION_CHI2 + 2 * np.log(len(residuals) * (len(design) - 1)))
    fits = [
        _select(squares, error, design, weights, variance, float(threshold))
        for squares, error, variance in zip(residuals**2, errors, variances, strict=True)
    ]
    coef = np.array([gamma for gamma, _ in fits])
    strongest = max(selection.strongest for _, selection in fits if selection.strongest)
    return VarianceFunction.of(coef, variances), strongest


def variance_design(regressors: Array, selected: Array) -> Array:
    """Return the constant and the selected regressors, as the variance function takes them."""
    clipped = np.clip(regressors[selected], -_MAX_REGRESSOR, _MAX_REGRESSOR)
    return np.vstack([np.ones(regressors.shape[1]), clipped])


@dataclass(frozen=True)
class VarianceEquation:
    """The estimating equation for one variable's γ, once its regressors have been selected."""

    #: Shape (rows,), all three.
    residuals: Array
    error: Array
    weights: Array
    #: Shape (1 + selected, rows).
    design: Array

    def solve(self, variance: float) -> Array:
        """Return γ, starting from this constant variance."""
        start = np.log(variance) * np.eye(len(self.design))[0]
        arguments = (self.residuals**2, self.error, self.design, self.weights, start)
        return _fisher_scoring(*arguments, _FINAL_TOL, _MAX_FINAL_STEPS)

    def derivatives(self, coef: Array) -> tuple[Array, Array]:
        """Return γ's derivatives in each row's log weight and residual, as (γ, rows) both."""
        misfit, reliability = _misfit(self.residuals**2, self.error, coef, self.design)
        slopes = self.design * (self.weights * reliability)
        curvature = reliability * (misfit + 1) - (1 - reliability) * misfit
        curvature *= np.abs(coef[1:] @ self.design[1:]) < 2 * _MAX_LOG_SCALE
        information = (slopes * curvature) @ self.design.T + _ridge(self.weights, len(coef))
        by_misfit = np.linalg.pinv(information) @ slopes
        total = _true_variance(coef, self.design) + self.error
        return by_misfit * misfit, by_misfit * (2 * self.residuals / total)


def _select(
    squares: Array, error: Array, design: Array, weights: Array, variance: float, threshold: float
) -> tuple[Array, Selection[int]]:
    """Choose one variable's regressors by studentised score tests, and return γ."""
    coef = np.zeros(len(design))
    coef[0] = np.log(variance)

    def test(entered: list[int]) -> dict[int, Evidence]:
        chosen = [0, *entered]
        if entered:
            coef[chosen] = _fisher_scoring(squares, error, design[chosen], weights, coef[chosen])
        others = [j for j in range(len(design)) if j not in chosen]
        if not others:
            return {}
        misfit, reliability = _misfit(squares, error, coef[chosen], design[chosen])
        multipliers = residualize(design[others], design[chosen], weights * reliability**2)
        multipliers *= weights * reliability
        score_variances = np.einsum("rn,rn->r", multipliers, multipliers) * (weights @ misfit**2)
        score_variances = np.maximum(score_variances, 1e-10 * (weights @ weights))
        statistics = (multipliers @ misfit) ** 2 / score_variances
        return {j: Evidence(float(z2), threshold) for j, z2 in zip(others, statistics, strict=True)}

    return coef, forward_select(test, _MAX_SELECTED)


def _true_variance(coef: Array, design: Array) -> Array:
    limit = 2 * _MAX_LOG_SCALE
    return np.asarray(np.exp(np.clip(coef @ design, coef[0] - limit, coef[0] + limit)))


def _misfit(squares: Array, error: Array, coef: Array, design: Array) -> tuple[Array, Array]:
    """Return each row's r² / E[r²] − 1, and its reliability."""
    variance = _true_variance(coef, design)
    return squares / (variance + error) - 1, variance / (variance + error)


def _ridge(weights: Array, size: int) -> Array:
    """A slight ridge keeps γ finite for a group whose readings vary less than their error."""
    return np.asarray(weights @ weights * np.diag(np.arange(size) > 0))


def _fisher_scoring(
    squares: Array,
    error: Array,
    design: Array,
    weights: Array,
    start: Array,
    tol: float = 1e-7,
    max_iter: int = _MAX_SCORING_STEPS,
) -> Array:
    ridge = _ridge(weights, len(start))

    def evaluate(coef: Array) -> tuple[None, Array, Array]:
        misfit, reliability = _misfit(squares, error, coef, design)
        slopes = design * reliability
        gradient = slopes @ (weights * misfit) - ridge @ coef
        return None, gradient, (slopes * weights) @ slopes.T + ridge

    return newton(
        evaluate,
        start,
        tol=tol,
        max_iter=max_iter,
        step_size=lambda step: np.abs(step @ design).max(),
    ).point
