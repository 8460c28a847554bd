"""Maximise the mixture likelihood over the coefficients and the mixture together."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ..._model.block import Block
from ..._model.deconvolved import VARIANCE_FLOOR, fit_mixture, residual_covariance
from ..._model.levels import Imputed
from ..._model.poisson import Poisson
from ..._model.prediction import rule_for
from ..._model.problem import Problem
from ..._model.quantities import Quantity
from ..._numerics.ascent import FLAT, ascend, positive_inverse, steadied
from ..._numerics.batched import Array
from ..._numerics.normal_integral import integral_size
from ..._numerics.quadrature import FixedRule
from ..._numerics.status import Status
from ..._solve.identifiability import Identified
from ..._solve.solution import Control, Solution, Start
from ...exceptions import NoSolutionError
from ..method import Consistency, Feature, Method, Result
from ..outcome_law import Law
from .density import Density, Parameters

MAX_PARAMETERS = 600
_NUDGE = 1e-6
#: Passes over all the rows stop 0.01 SE from the top, and then take one more step.
_POLISH_TOL = 1e-6
_FINEST = 50
#: The finest rule resolves an outcome that narrows X given its reading by this factor.
_SHARPEST = 7.0


class _Objective:
    """The penalised mean log-likelihood, as a function of the free parameters."""

    def __init__(self, density: Density, template: Parameters, free: Array) -> None:
        self.density, self.template, self.free = density, template, free
        problem = density.problem
        self.penalty = np.append(problem.penalty, np.zeros(len(free) - len(problem.penalty)))[free]
        self.blocks = problem.blocks(integral_size(problem.model.basis, density.rule))

    def parameters(self, point: Array) -> Parameters:
        flat = np.zeros(len(self.free))
        flat[self.free] = point
        return self.template.like(flat)

    def _rows(self, point: Array) -> Iterator[tuple[Block, Array, Array]]:
        parameters = self.parameters(point)
        true_values = self.density.true_values(parameters)
        return ((b, *self.density.rows(parameters, true_values, b)) for b in self.blocks)

    def evaluate(self, point: Array) -> tuple[float, Array]:
        """The value and the gradient."""
        gradient = -self.penalty * point
        value = 0.5 * gradient @ point
        for block, logs, scores in self._rows(point):
            value += block.weights @ logs
            gradient = gradient + (scores @ block.weights)[self.free]
        return float(value), gradient

    def contributions(self, point: Array) -> tuple[float, list[Array]]:
        """The mean log-likelihood without the penalty, and each block's weighted gradients."""
        value, gradients, shrink = 0.0, [], self.penalty * point
        for block, logs, scores in self._rows(point):
            value += float(block.weights @ logs)
            gradients.append((scores[self.free] - shrink[:, None]) * block.weights)
        return value, gradients

    def on(self, problem: Problem) -> "_Objective":
        return _Objective(replace(self.density, problem=problem), self.template, self.free)

    def information(self, point: Array) -> Array:
        gradient = self.evaluate(point)[1]
        moved = [self.evaluate(point + step)[1] for step in _NUDGE * np.eye(len(point))]
        differences = (gradient - np.array(moved)) / _NUDGE
        return (differences + differences.T) / 2

    def outer_information(self, contributions: list[Array]) -> Array:
        """The information as the variance of the scores."""
        pairs = zip(contributions, self.blocks, strict=True)
        return sum(((c / block.weights) @ c.T for c, block in pairs), np.diag(self.penalty))


def _climb(objective: _Objective, point: Array, control: Control) -> tuple[Array, Status, int]:
    """Most of the way on the small pilot problem, whose information then guides the rest."""
    problem = objective.density.problem
    pilot, size = objective.on(problem.pilot), problem.effective_size
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        inverse = positive_inverse(
            pilot.outer_information(pilot.contributions(point)[1]), 0.1 / size
        )
        point, inverse, status, steps = ascend(
            pilot.evaluate, point, inverse, size, control.tol, control.max_iter
        )
        if problem.pilot is not problem:
            tol = max(control.tol, _POLISH_TOL)
            point, _, status, _ = ascend(
                objective.evaluate, point, inverse, size, tol, control.max_iter
            )
    return point, status, steps


@dataclass(frozen=True)
class Maximum:
    #: Of the standardised readings and the outcomes.
    mean_log_likelihood: float
    n_components: int
    #: Of one row, for the coefficients that were free.
    inverse_information: Array
    #: A mask of the coefficients that were held at zero.
    fixed: Array


@dataclass(frozen=True)
class Likelihood(Method[Maximum]):
    title, label = "Maximum likelihood", "likelihood"
    features = frozenset(Feature) - {Feature.ONE_REFERENCE, Feature.BARS_BY_BOTH}
    assumes, consistency = "a mixture of normals", Consistency.IF_X_FITS
    # Even then, this route gives the log-likelihood and its test.
    solves_without_error = needs_law = True

    #: None for as many as the readings support.
    n_components: int | None = None
    #: The terms whose coefficients are held at zero, in the null model of a test.
    fixed: tuple[int, ...] = ()

    def fit(self, identified: Identified, control: Control) -> Result[Maximum]:
        among_kept = tuple(np.flatnonzero(np.isin(identified.kept, self.fixed)).tolist())
        method, model = replace(self, fixed=among_kept), identified.problem.model
        if not isinstance(model.family, Quantity) or identified.has_nothing_to_correct:
            return Method.fit(method, identified, control)
        law, count = Law(identified, control), len(identified.kept)
        if law.sharpness[1] > _SHARPEST:
            raise ValueError(
                "y says so much more about the true values than their readings do that the "
                "likelihood's quadrature cannot follow it. Use CorrectedScoreRegressor."
            )
        result = Method.fit(method, extended := law.extended(), control)
        # Without an error the coefficients need only the mean. A null model is wrong on purpose.
        if (model.basis.n_noisy or identified.problem.misclassified) and not self.fixed:
            reason = law.breach(result) if law.is_possible else "the counts are not whole numbers"
            if reason and law.matters(result.solution):
                raise ValueError(
                    f"LikelihoodRegressor needs the whole law of y, but {reason}, and that moves "
                    "the estimates. Use CorrectedScoreRegressor, which needs only the mean; or, "
                    "where it does not apply, RegressionCalibrationRegressor."
                )
        own = result.details
        details = replace(
            own,
            inverse_information=own.inverse_information[:count, : count - len(among_kept)],
            fixed=own.fixed[:count],
        )
        return replace(
            result, solution=law.trimmed(result.solution, extended.problem), details=details
        )

    def uncorrected(self, coef: Array) -> Maximum:
        return Maximum(np.nan, 1, np.full((len(coef),) * 2, np.nan), np.zeros(len(coef), bool))

    def solve(self, problem: Problem, start: Start, control: Control) -> Result[Maximum]:
        return self._maximise(problem, np.zeros((0, 0)), start, control)

    def over_states(
        self, problem: Problem, imputed: Imputed, start: Start, control: Control
    ) -> Result[Maximum]:
        problem = replace(problem, marginal=imputed.problem)
        return self._maximise(problem, imputed.prevalence, start, control)

    def _maximise(
        self, problem: Problem, prevalence: Array, start: Start, control: Control
    ) -> Result[Maximum]:
        objective = self._objective(problem, prevalence, start)
        point, n_iter = objective.template.flat()[objective.free], 0
        while True:
            budget = replace(control, max_iter=max(1, control.max_iter - n_iter))
            point, status, steps = _climb(objective, point, budget)
            parameters, n_iter = objective.parameters(point), n_iter + steps
            if start.ran_away(parameters.coef):
                raise NoSolutionError(
                    "The data cannot bear the stated error: the likelihood keeps rising as the "
                    "coefficients grow."
                )
            density = objective.density
            rule = rule_for(density.true_values(parameters), problem, parameters.coef)
            if status is Status.IMPRECISE and density.rule.order < _FINEST:
                # The search stalls where the rule's error sets the value against the gradient.
                rule = FixedRule(max(rule.order, 2 * density.rule.order))
            elif status is not Status.CONVERGED or rule.order < 1.4 * density.rule.order:
                return _result(objective, point, status, n_iter)
            objective = _Objective(replace(density, rule=rule), parameters, objective.free)

    def _objective(self, problem: Problem, prevalence: Array, start: Start) -> _Objective:
        """Its template holds the starting values."""
        true_values = fit_mixture(problem, self.n_components, sharp=True)
        counts = isinstance(problem.model.family, Poisson)
        if counts and self.n_components is None and len(true_values.components.means) == 2:
            # Counts show more of a skewed X than the readings do, and two would bias a bend.
            true_values = fit_mixture(problem, 3, sharp=True)
        floor = VARIANCE_FLOOR * residual_covariance(problem)
        density = Density(problem, rule_for(true_values, problem, start.coef), floor, true_values)
        parameters = density.parameters(start.coef, prevalence)
        free = ~np.isin(np.arange(len(parameters.flat())), self.fixed)
        if len(free) > MAX_PARAMETERS:
            raise ValueError(
                f"The likelihood has {len(free):,} parameters; the limit is {MAX_PARAMETERS}. "
                "Use fewer columns or components, or LandweberFridmanClassifier."
            )
        return _Objective(density, parameters, free)


def _result(objective: _Objective, point: Array, status: Status, n_iter: int) -> Result[Maximum]:
    problem, parameters = objective.density.problem, objective.parameters(point)
    value, contributions = objective.contributions(point)
    information = objective.on(problem.binned or problem).information(point)
    if len(parameters.logits):
        information = steadied(information, objective.outer_information(contributions))
    free = objective.free[: len(parameters.coef)]
    bread = np.zeros((len(free), len(point)))
    bread[free] = positive_inverse(information, FLAT)[: free.sum()]
    solution = Solution(
        parameters.coef,
        np.hstack([bread @ each for each in contributions]),
        lambda other: bread @ objective.on(other).evaluate(point)[1],
        status,
        n_iter,
    )
    details = Maximum(value, len(parameters.means), bread[:, : free.sum()], ~free)
    prevalence = parameters.prevalence if problem.misclassified else None
    return Result(solution, details, objective.density.true_values(parameters), prevalence)
