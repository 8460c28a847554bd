"""Multinomial logistic regression with a ridge penalty. The first class has the logit zero.

Coefficients have the shape (classes − 1, terms), a design (terms, rows), and counts
(classes, rows). The penalty is ½ Σ ridge × coef², where ``ridge`` has an entry for each term.
"""

from dataclasses import dataclass

import numpy as np

from .ascent import ascend
from .batched import Array
from .newton import newton

#: The search ends with a Newton step, which leaves an error of about the square of this.
_TOL = 1e-5
_MAX_ITER = 100
#: A longer step in a logit could overshoot to where the information vanishes.
_MAX_STEP = 4.0


def log_sum_exp(logs: Array) -> Array:
    """Compute log Σ exp over the first axis, without the overhead of SciPy's checks."""
    top = logs.max(axis=0)
    return top + np.log(np.exp(logs - top).sum(axis=0))


def softmax(logs: Array) -> Array:
    """Compute probabilities proportional to exp(``logs``) along the first axis, likewise."""
    result = logs - logs.max(axis=0)
    np.exp(result, out=result)
    result /= result.sum(axis=0)
    return result


def log_probabilities(coef: Array, design: Array) -> Array:
    logits = np.vstack([np.zeros(design.shape[1]), coef @ design])
    return logits - log_sum_exp(logits)


def row_scores(coef: Array, design: Array, counts: Array) -> Array:
    """Return each row's score, with shape (flattened coefficients, rows)."""
    residuals = counts - counts.sum(axis=0) * np.exp(log_probabilities(coef, design))
    return (residuals[1:, None] * design).reshape(-1, design.shape[1])


def _information(probabilities: Array, design: Array, totals: Array, ridge: Array) -> Array:
    """Sum total × (diag(p) − ppᵀ) ⊗ xxᵀ over the rows, and add the ridge."""
    products = (probabilities[1:, None] * design).reshape(-1, len(totals))  # p ⊗ x
    result = np.diag(np.tile(ridge, len(probabilities) - 1))
    if len(probabilities) == 2:
        return result + (products * (totals * probabilities[0])) @ design.T
    result -= (products * totals) @ products.T
    for start in range(0, len(result), len(design)):
        block = slice(start, start + len(design))
        result[block, block] += (products[block] * totals) @ design.T
    return result


@dataclass(frozen=True)
class Multinomial:
    """A fitted regression. Its log-likelihood and its information include the penalty."""

    coef: Array
    log_likelihood: float
    information: Array

    @classmethod
    def of(cls, design: Array, counts: Array, ridge: Array) -> "Multinomial":
        """Fit the regression to counts, which may be fractions."""
        totals = counts.sum(axis=0)
        start = np.zeros((len(counts) - 1, len(design)))

        def evaluate(point: Array) -> tuple[float, Array, Array]:
            coef = point.reshape(start.shape)
            logs = log_probabilities(coef, design)
            probabilities = np.exp(logs)
            value = np.vdot(counts, logs) - np.sum(ridge * coef**2) / 2
            gradient = (counts - totals * probabilities)[1:] @ design.T - ridge * coef
            return value, gradient.ravel(), _information(probabilities, design, totals, ridge)

        result = newton(
            evaluate,
            start.ravel(),
            tol=_TOL,
            max_iter=_MAX_ITER,
            step_size=lambda step: np.abs(step).max() / _MAX_STEP,
            solve=np.linalg.solve,
        )
        assert result.value is not None
        return cls(result.point.reshape(start.shape), result.value, result.information)


def fit_latent(design: Array, log_likelihoods: Array, weights: Array, ridge: Array) -> Array:
    """Return the coefficients for a latent class, from each row's log-likelihood in each class."""
    total = weights.sum()
    shape = len(log_likelihoods) - 1, len(design)

    def evaluate(point: Array) -> tuple[float, Array]:
        coef = point.reshape(shape)
        log_prior = log_probabilities(coef, design)
        log_joint = log_prior + log_likelihoods
        log_marginal = log_sum_exp(log_joint)
        residuals = (np.exp(log_joint - log_marginal) - np.exp(log_prior))[1:] * weights
        value = weights @ log_marginal - np.sum(ridge * coef**2) / 2
        return float(value / total), (residuals @ design.T - ridge * coef).ravel() / total

    # One step of EM from equal prior probabilities gives the start.
    posterior = np.exp(log_likelihoods - log_sum_exp(log_likelihoods))
    start = Multinomial.of(design, weights * posterior, ridge)
    inverse = total * np.linalg.inv(start.information)
    return ascend(evaluate, start.coef.ravel(), inverse, total, 1e-7, _MAX_ITER)[0].reshape(shape)
