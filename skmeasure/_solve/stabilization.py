"""Choose the strength of the stabilising penalty, and put it on the scale of a method's scores."""

from dataclasses import replace

import numpy as np

from .._model.covariate_fit import covariance_given_readings
from .._model.penalty import Penalty, Stabilizer, TermDerivatives
from .._model.problem import Problem
from .._thresholds import FULLER_ALPHA, MAX_PENALTY_RISE, MAX_PENALTY_SHARE
from .loss import Loss
from .solution import Start

#: The question of the decision that the stated error is more than these data bear.
IS_RAISED = "Must it be raised for a solution to exist?"


def choose_stabilizer(problem: Problem, start: Start) -> Stabilizer:
    """Give the penalty one unit of information for each noisy variable, as far as the cap allows.

    For a logit, the summed scores then lose c Σ b, where c is the number of noisy variables but at
    most half of Σ p(1 − p). A row of a continuous y or of large counts holds more than one unit, so
    the penalty also has at least one row's worth for each variable, and at least Fuller's α.
    """
    error = problem.covariate_sample.mean_error
    # An exact column that a pipeline has mixed with the noisy ones does not count.
    n_noisy = np.linalg.matrix_rank(error, rtol=1e-9, hermitian=True)
    n_rows = problem.n_visits
    curvature = start.curvature
    information = _informative_rows(problem, start) * curvature / start.dispersion
    share = min(max(n_noisy / information, max(n_noisy, FULLER_ALPHA) / n_rows), MAX_PENALTY_SHARE)
    error_sds = np.sqrt(np.diag(error))
    curvatures = Loss.of(problem.binned or problem).curvatures(start.coef)
    blocks = (replace(block, weights=weights) for block, _, weights in curvatures)
    derivatives = TermDerivatives.of(problem.model, blocks, error_sds)
    return Stabilizer(derivatives, float(share), curvature)


def _informative_rows(problem: Problem, start: Start) -> float:
    """Count the equally weighted rows that would say as much about the level of η."""
    weights = problem.weights
    is_uniform = problem.model.family.is_least_squares or not np.ptp(weights)
    if problem.total_count or is_uniform or not problem.model.has_constant:
        return problem.total_count or problem.effective_size
    # Kish's size would be far too small where the cases, which hold the information, weigh little.
    scores = np.concatenate([rows[0] for _, rows in Loss.of(problem).row_scores(start.coef)])
    squares = scores**2 + 1e-100 * weights**2
    return float((squares / weights).sum() / squares.sum())


def greatest_rise(problem: Problem) -> float:
    """Return the share of the error that sampling error could make too much for the data."""
    recorded = problem.recorded
    n_rows = recorded.n_visits * recorded.residual_share
    # The least eigenvalue of a sample covariance falls with its dimension.
    dimension = 2 * (problem.model.basis.n_noisy**0.5 - 1)
    return (MAX_PENALTY_RISE + max(dimension, 0)) / n_rows**0.5


def with_stabilizer(problem: Problem, stabilizer: Stabilizer) -> Problem:
    penalty = replace(problem.penalty, stabilizer=stabilizer)
    return replace(problem, penalty=penalty, same_readings=problem)


def equation_penalty(problem: Problem, is_calibrated: bool = False) -> Penalty:
    """Return the problem's penalty, with any stabilizer applied to its present error.

    A calibrated score has E[X | W] where another has W, which multiplies it by the reliability.
    The same factor turns the error's covariance into Var(X | W), so the root is the same.
    """
    if not problem.penalty.stabilizer:
        return problem.penalty
    if is_calibrated:
        return problem.penalty.stabilized(covariance_given_readings(problem))
    return problem.penalty.stabilized(problem.covariate_sample.mean_error)
