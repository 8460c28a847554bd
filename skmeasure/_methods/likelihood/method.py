"""Maximise the mixture likelihood over the coefficients and the mixture together."""

from dataclasses import replace

import numpy as np
from scipy import linalg

from ..._model.prediction import rule_for
from ..._model.problem import Problem
from ..._model.true_values import VARIANCE_FLOOR, fit_mixture, true_covariance
from ..._numerics.batched import Array
from ..._numerics.normal_integral import integral_dimension
from ..._solve.solution import Control, Solution, Start
from ...exceptions import NoSolutionError
from .density import Likelihood, Parameters

MAX_PARAMETERS = 600
_NUDGE = 1e-6
#: Passes over all the rows stop 0.01 SE from the top, and then take one more step.
_POLISH_TOL = 1e-6
#: A direction of the mixture with less than this information a row is one the data do not see.
_FLAT = 1e-7


class _Objective:
    """The penalised mean log-likelihood, as a function of the free parameters."""

    def __init__(self, likelihood: Likelihood, template: Parameters, free: Array) -> None:
        self.likelihood, self.template, self.free = likelihood, template, free
        problem = likelihood.problem
        self.penalty = np.append(problem.penalty, np.zeros(len(free) - len(problem.penalty)))[free]
        self.blocks = problem.blocks(
            likelihood.rule.size(integral_dimension(problem.model.monomials))
        )

    def parameters(self, point: Array) -> Parameters:
        flat = np.zeros(len(self.free))
        flat[self.free] = point
        return self.template.like(flat)

    def evaluate(self, point: Array, keep: list[Array] | None = None) -> tuple[float, Array]:
        """``keep`` receives each block's weighted gradients."""
        parameters, shrink = self.parameters(point), self.penalty * point
        true_values = self.likelihood.true_values(parameters)
        value, gradient = -0.5 * shrink @ point, -shrink
        for block in self.blocks:
            logs, rows = self.likelihood.rows(parameters, true_values, block)
            value, gradient = (
                value + block.weights @ logs,
                gradient + (rows @ block.weights)[self.free],
            )
            if keep is not None:
                keep.append((rows[self.free] - shrink[:, None]) * block.weights)
        return float(value), gradient

    def information(self, point: Array) -> Array:
        gradient = self.evaluate(point)[1]
        moved = [self.evaluate(point + step)[1] for step in _NUDGE * np.eye(len(point))]
        differences = (gradient - np.array(moved)) / _NUDGE
        return (differences + differences.T) / 2

    def outer_information(self, point: Array) -> Array:
        rows: list[Array] = []
        self.evaluate(point, rows)
        return _outer(self, rows)


def _inverse(information: Array, least: float) -> Array:
    """The inverse, with every direction given positive curvature of at least ``least``."""
    values, axes = np.linalg.eigh(information)
    return axes / np.maximum(np.abs(values), least) @ axes.T


def _outer(objective: _Objective, rows: list[Array]) -> Array:
    """The information as the variance of the scores."""
    pairs = zip(rows, objective.blocks, strict=True)
    return sum(((r / block.weights) @ r.T for r, block in pairs), np.diag(objective.penalty))


def _steadied(information: Array, outer: Array) -> Array:
    """Keep the curvature at half the scores' variance or more, in every direction.

    The two agree in large samples. Where components nearly merge, the curvature can be close to
    zero by chance, and would blow up the sandwich.
    """
    outer = outer + _FLAT * np.eye(len(outer))
    ratios, axes = linalg.eigh(information, outer)
    return outer @ (axes * np.maximum(np.abs(ratios), 0.5)) @ axes.T @ outer


def _ascend(
    objective: _Objective, point: Array, inverse: Array, size: float, control: Control
) -> tuple[Array, Array, bool, int]:
    """BFGS with step halving, which also refines the guess at the inverse information."""
    value, gradient = objective.evaluate(point)
    for iteration in range(1, control.max_iter + 1):
        step = inverse @ gradient
        # This is the squared distance to the top, in standard errors.
        distance = size * gradient @ step
        if distance < 100 * control.tol:
            return point + step, inverse, True, iteration
        step /= max(1.0, np.abs(step).max())
        for _ in range(20):
            new_value, new_gradient = objective.evaluate(point + step)
            change = gradient - new_gradient
            # Near the top, the quadrature's error in the value hides gains that the slope shows.
            levelling = distance < 1 and abs(new_gradient @ step) < 0.9 * gradient @ step
            if new_value > value or levelling:
                break
            step /= 2
        else:
            return point, inverse, bool(distance < 1e-2), iteration
        if (curvature := change @ step) > 0:
            mix = np.eye(len(point)) - np.outer(step, change) / curvature
            inverse = mix @ inverse @ mix.T + np.outer(step, step) / curvature
        point, value, gradient = point + step, new_value, new_gradient
    return point, inverse, False, control.max_iter


def solve_likelihood(
    components: int | None, pinned: Array, problem: Problem, start: Start, control: Control
) -> Solution:
    """``pinned`` marks coefficients held at zero, for a likelihood-ratio test."""
    true_values = fit_mixture(problem, components, sharp=True)
    floor = VARIANCE_FLOOR * true_covariance(problem)
    likelihood = Likelihood(problem, rule_for(true_values, problem, start.coef), floor)
    parameters = likelihood.parameters(start.coef, true_values)
    free = np.append(~pinned, np.ones(len(parameters.flat()) - len(pinned), dtype=bool))
    if len(free) > MAX_PARAMETERS:
        raise ValueError(
            f"The likelihood has {len(free):,} parameters; the limit is {MAX_PARAMETERS}. "
            "Use fewer columns or components, or LandweberFridmanClassifier."
        )
    point, n_iter, size = parameters.flat()[free], 0, problem.effective_size
    while True:
        # Most of the climb is made on the small stand-in, whose information then guides the rest.
        objective = _Objective(replace(likelihood, problem=problem.pilot), parameters, free)
        budget = replace(control, max_iter=max(1, control.max_iter - n_iter))
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            inverse = _inverse(objective.outer_information(point), 0.1 / size)
            point, inverse, converged, steps = _ascend(objective, point, inverse, size, budget)
            if problem.pilot is not problem:
                objective = _Objective(likelihood, parameters, free)
                polish = replace(budget, tol=max(control.tol, _POLISH_TOL))
                point, _, converged, _ = _ascend(objective, point, inverse, size, polish)
        parameters, n_iter = objective.parameters(point), n_iter + steps
        if start.size(parameters.coef - start.coef) > 10 * (1 + start.size(start.coef)):
            raise NoSolutionError(
                "The data cannot bear the stated error: the likelihood keeps rising as the "
                "coefficients grow."
            )
        true_values = likelihood.true_values(parameters)
        rule = rule_for(true_values, problem, parameters.coef)
        if not converged or rule.order < 1.4 * likelihood.rule.order:
            break
        likelihood = replace(likelihood, rule=rule)

    rows: list[Array] = []
    value = objective.evaluate(point, rows)[0]
    faithful = replace(likelihood, problem=problem.binned or problem)
    information = _Objective(faithful, parameters, free).information(point)
    if len(parameters.logits):
        information = _steadied(information, _outer(objective, rows))
    bread = np.zeros((len(pinned), len(point)))
    bread[~pinned] = _inverse(information, _FLAT)[: np.sum(~pinned)]

    def response(other: Problem) -> Array:
        moved = _Objective(replace(likelihood, problem=other), parameters, free)
        return bread @ moved.evaluate(point)[1]

    return Solution(
        parameters.coef,
        np.hstack([bread @ each for each in rows]),
        response,
        converged,
        n_iter,
        true_values=true_values,
        details={
            "mean_log_likelihood": value + 0.5 * objective.penalty @ point**2,
            "inverse_information": bread[:, : np.sum(~pinned)],
        },
    )
