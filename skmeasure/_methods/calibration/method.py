"""Solve a calibration equation, and stack the calibration step into its influence."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from ..._model.problem import Block, Problem
from ..._model.true_values import fit_normal
from ..._numerics import batched
from ..._numerics.batched import Array
from ..._solve.continuation import RootFinder
from ..._solve.equation import Equation
from ..._solve.ordinary import maximise, ordinary_solution
from ..._solve.solution import Control, Solution, Start
from .scores import Calibration

_NUDGE = 1e-7


class _Calibrated(Problem):
    """Plain calibration is the ordinary fit on expected terms, which has one root."""

    @classmethod
    def of(cls, problem: Problem) -> "_Calibrated":
        parts = problem.model, problem.groups, problem.penalty, problem.shrinkage
        return cls(*parts, same_readings=problem)

    @cached_property
    def designs(self) -> list[tuple[Block, Array]]:
        true_values, model = fit_normal(self), self.model
        return [
            (block, model.per_term(model.monomials.expected(x.mean, x.covariance), block.factors))
            for block in self.blocks()
            for x in true_values.posteriors(block)
        ]


def _refined_equation(problem: Problem) -> Equation:
    return Equation(problem, Calibration.of(problem, refined=True))


def solve_calibration(refined: bool, problem: Problem, start: Start, control: Control) -> Solution:
    if refined:
        finder = RootFinder(start, control)
        root = finder.solve(_refined_equation, problem)
        solution, information = finder.solution(_refined_equation, root), -root.jacobian
    else:
        calibrated = _Calibrated.of(problem)
        fit = maximise(calibrated, problem.model.family.expansion, control.tol, control.max_iter)
        plain, information = ordinary_solution(calibrated, fit), fit.information
        solution = replace(plain, response=lambda other: plain.response(_Calibrated.of(other)))
    calibration = Calibration.of(problem, refined)
    _add_calibration_step(calibration, problem, solution, np.linalg.pinv(information, rtol=1e-15))
    return replace(solution, true_values=calibration.true_values)


def _add_calibration_step(
    calibration: Calibration, problem: Problem, solution: Solution, bread: Array
) -> None:
    """Add to the influence what each row does through the fitted slopes and covariance."""
    model, coef, true_values = problem.model, solution.coef, calibration.true_values
    size, covariance = model.monomials.n_noisy, true_values.components.covariances
    by_slope = np.zeros((len(coef), size, len(problem.regression.precision)))
    by_covariance = np.zeros((len(coef), size, size))
    for block in (problem.binned or problem).blocks(size):
        eta, weighted = model.eta(coef, block.factors), block.factors * (block.weights / _NUDGE)
        base = calibration(eta, block)
        pull = batched.apply(
            batched.inverse(covariance + block.error), true_values.residuals(block)
        )
        by_covariance += calibration.through_spread(eta, block)
        for a in model.classical:
            moved = calibration.with_mean_moved(a, _NUDGE)(eta, block)
            change = model.per_term(moved - base, weighted)
            by_slope[:, a] += change @ block.regressors.T
            # A change dC moves E[X | W] as a change of dC × pull in X's mean would.
            by_covariance[:, a] += change @ pull.T
    by_slope = np.tensordot(bread, by_slope @ problem.regression.precision, 1)
    by_covariance = np.tensordot(bread, by_covariance, 1)
    done = 0
    for block in problem.blocks(size):
        residuals = true_values.residuals(block)
        linear = by_slope @ block.regressors + by_covariance @ residuals
        expected = np.tensordot(by_covariance, covariance + block.error, ((1, 2), (1, 2)))
        effect = np.einsum("qan,an->qn", linear, residuals) - expected
        solution.influence[:, done : done + len(block)] += effect * block.weights
        done += len(block)
