"""Multinomial logistic regression, whose first class has the logit zero.

Coefficients have the shape (classes − 1, terms), and a design (terms, rows).
"""

from dataclasses import dataclass

import numpy as np

from .ascent import ascend
from .batched import Array

_TOL, _MAX_ITER, _LONGEST_STEP = 1e-9, 100, 4.0


def log_sum_exp(logs: Array) -> Array:
    """log Σ exp over the first axis."""
    top = logs.max(axis=0)
    return top + np.log(np.exp(logs - top).sum(axis=0))


def log_probabilities(coef: Array, design: Array) -> Array:
    logits = np.vstack([np.zeros(design.shape[1]), coef @ design])
    return logits - log_sum_exp(logits)


def row_scores(coef: Array, design: Array, counts: Array) -> Array:
    """Each row's gradient, in the order of the flattened coefficients."""
    residuals = counts - counts.sum(axis=0) * np.exp(log_probabilities(coef, design))
    return (residuals[1:, None] * design).reshape(-1, design.shape[1])


def _information(probabilities: Array, design: Array, totals: Array, ridge: Array) -> Array:
    spread, size = (probabilities[1:, None] * design).reshape(-1, len(totals)), len(design)
    result = np.diag(np.tile(ridge, len(probabilities) - 1))
    if len(probabilities) == 2:
        return result + (spread * (totals * probabilities[0])) @ design.T
    result -= (spread * totals) @ spread.T
    for start in range(0, len(result), size):
        own = slice(start, start + size)
        result[own, own] += (spread[own] * totals) @ design.T
    return result


@dataclass(frozen=True)
class Multinomial:
    coef: Array
    #: Less the penalty, ½ Σ ridge × coef².
    log_likelihood: float
    information: Array

    @classmethod
    def of(cls, design: Array, counts: Array, ridge: Array) -> "Multinomial":
        """``counts`` has the shape (classes, rows), and may hold fractions."""
        totals, coef = counts.sum(axis=0), np.zeros((len(counts) - 1, len(design)))

        def evaluate(coef: Array) -> tuple[float, Array]:
            logs = log_probabilities(coef, design)
            return float(np.vdot(counts, logs) - np.sum(ridge * coef**2) / 2), np.exp(logs)

        value, probabilities = evaluate(coef)
        for _ in range(_MAX_ITER):
            gradient = (counts - totals * probabilities)[1:] @ design.T - ridge * coef
            information = _information(probabilities, design, totals, ridge)
            step = np.linalg.solve(information, gradient.ravel()).reshape(coef.shape)
            if np.vdot(gradient, step) < _TOL:
                return cls(coef + step, value, information)
            step /= max(1, np.abs(step).max() / _LONGEST_STEP)
            while (trial := evaluate(coef + step))[0] < value - _TOL * (1 + abs(value)):
                step /= 2
            coef, (value, probabilities) = coef + step, trial
        return cls(coef, value, information)


def fit_latent(design: Array, logs: Array, weights: Array, ridge: Array) -> Array:
    """The coefficients where no class is seen, only each row's log-likelihood under each."""
    size, shape = weights.sum(), (len(logs) - 1, len(design))

    def evaluate(point: Array) -> tuple[float, Array]:
        coef = point.reshape(shape)
        prior = log_probabilities(coef, design)
        evidence = log_sum_exp(prior + logs)
        residuals = (np.exp(prior + logs - evidence) - np.exp(prior))[1:] * weights
        value = weights @ evidence - np.sum(ridge * coef**2) / 2
        return float(value / size), (residuals @ design.T - ridge * coef).ravel() / size

    start = Multinomial.of(design, weights * np.exp(logs - log_sum_exp(logs)), ridge)
    inverse = size * np.linalg.inv(start.information)
    return ascend(evaluate, start.coef.ravel(), inverse, size, 1e-7, _MAX_ITER)[0].reshape(shape)
