"""Build a solution from others, with its influences, response and Monte-Carlo covariance."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from .._model.problem import Problem
from .._numerics.batched import Array
from .._numerics.status import Status
from .solution import Solution


def pulled_back(solution: Solution, transform: Callable[[Problem], Problem]) -> Solution:
    """Turn the solution of ``transform(problem)`` into one that responds to ``problem``."""
    response = solution.response
    equation = solution.equation
    multiplied = solution.multiplied_response
    return replace(
        solution,
        response=lambda other: response(transform(other)),
        equation=None if equation is None else lambda other: equation(transform(other)),
        multiplied_response=multiplied and (lambda other, by: multiplied(transform(other), by)),
    )


def linear_combination(weights: Array, fits: Sequence[Solution]) -> Solution:
    """Sum fits to the same rows, with weights of shape (fits, coefficients or 1)."""
    assert all(fit.extra_variance is None for fit in fits)
    responses = [fit.response for fit in fits]
    weighted = list(zip(weights, fits, strict=True))
    noise = [np.outer(w, w) * fit.monte_carlo for w, fit in weighted if fit.monte_carlo is not None]
    failures = (fit.status for fit in fits if fit.status is not Status.CONVERGED)
    return Solution(
        (weights * [fit.coef for fit in fits]).sum(axis=0),
        reduce(np.add, (w[:, None] * fit.influence for w, fit in weighted)),
        lambda other: (weights * [response(other) for response in responses]).sum(axis=0),
        next(failures, Status.CONVERGED),
        max(fit.n_iter for fit in fits),
        difference_step=max(filter(None, (fit.difference_step for fit in fits)), default=None),
        monte_carlo=np.sum(noise, axis=0) if noise else None,
    )
