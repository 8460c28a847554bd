"""The fit that takes the readings as true, and the diagnosis of separation."""

from dataclasses import dataclass

import numpy as np

from .._model.binomial import Loss
from .._model.problem import Problem
from .._numerics.batched import Array
from .solution import Solution, Start

MAX_ITER = 200


@dataclass(frozen=True)
class OrdinaryFit:
    coef: Array
    information: Array
    converged: bool
    n_iter: int
    #: A mask over ``Problem.rows`` of the rows that the terms classify perfectly, if any.
    separated: Array | None = None

    @property
    def start(self) -> Start:
        return Start(self.coef, self.information)


def _evaluate(problem: Problem, loss: Loss, coef: Array) -> tuple[float, Array, Array]:
    gradient, information = -problem.penalty * coef, np.diag(problem.penalty)
    objective = 0.5 * gradient @ coef
    for block, design in problem.designs:
        logs, residual, curvature = loss.expansion((block.sign * coef) @ design)
        objective += block.weights @ logs
        gradient += block.sign * (design @ (block.weights * residual))
        information += (design * (block.weights * curvature)) @ design.T
    return float(objective), gradient, information


def maximise(
    problem: Problem, loss: Loss, tol: float = 1e-8, max_iter: int = MAX_ITER
) -> OrdinaryFit:
    """Newton's method with step halving."""
    coef = np.zeros(len(problem.penalty))
    if problem.pilot is not problem and (pilot := maximise(problem.pilot, loss)).converged:
        coef = pilot.coef
    objective, gradient, information = _evaluate(problem, loss, coef)
    for iteration in range(1, max_iter + 1):
        step = np.linalg.lstsq(information, gradient, rcond=1e-15)[0]
        if np.abs(step).max() < tol * max(1, np.abs(coef).max()):
            return OrdinaryFit(coef + step, information, True, iteration)
        if gradient @ step < 1e-10 and not problem.penalty.any():
            # Nothing is left to gain, yet the step still improves some rows and harms none.
            gains = np.concatenate([block.sign * step @ d for block, d in problem.designs])
            if gains.max() > 0.03 and gains.min() > -1e-5:
                return OrdinaryFit(coef, information, False, iteration, gains > 1e-3)
        for _ in range(50):
            trial = _evaluate(problem, loss, coef + step)
            if trial[0] >= objective - 1e-13:
                break
            step /= 2
        coef, (objective, gradient, information) = coef + step, trial
    return OrdinaryFit(coef, information, False, max_iter)


def ordinary_solution(problem: Problem, fit: OrdinaryFit) -> Solution:
    link, inverse = problem.model.link, np.linalg.pinv(fit.information, rtol=1e-15, hermitian=True)
    shrink = (problem.penalty * fit.coef)[:, None]
    influence = [
        inverse @ (block.weights * (block.sign * link.residual(margin) * design - shrink))
        for block, design in problem.designs
        for margin in [(block.sign * fit.coef) @ design]
    ]
    return Solution(
        fit.coef,
        np.hstack(influence),
        lambda other: inverse @ _evaluate(other, link, fit.coef)[1],
        fit.converged,
        fit.n_iter,
    )
