"""Choose the route by which to solve the Landweber-Fridman equation."""

import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from tqdm import tqdm

from ..._model.binomial import Logit
from ..._model.problem import Problem
from ..._model.true_values import fit_mixture
from ..._numerics.batched import Array
from ..._solve.continuation import Build, LostRoot, RootFinder
from ..._solve.equation import Equation
from ..._solve.refinement import solve_by_draws, solve_by_quadrature
from ..._solve.solution import Control, Start
from ...exceptions import NoSolutionError
from ..conditional_score import ConditionalScores, largest_bend
from ..method import Feature, Method, Result
from .chains import Chains
from .grid_scores import GridScores, GridTooLarge
from .stochastic_approximation import solve_by_chains
from .working_model import WorkingModel

MAX_QUADRATURE_CURVED = 2
#: The closed form loses precision as the bend grows. Past the first value the grid takes over if
#: it costs under _CHEAP of its limit; past the second, wherever it fits.
_STRONG_BEND, _EXTREME_BEND, _CHEAP = 0.4, 0.65, 0.02
#: Values of θ (t + 1) that ``t="auto"`` climbs on the grid, until the next would move no
#: estimate by _SETTLED standard errors.
_LADDER, _SETTLED = (4, 15, 60, 240, 960, 3840, 15360), 0.05
_CHAIN_T = 4
#: ``t="auto"`` refuses to leave a bias of this many standard errors.
_MATERIAL = 0.5
#: A large t is stable only if the working model has heavier tails than the data.
_WIDE = 4.0


@dataclass(frozen=True)
class Iteration:
    #: Infinite for the closed form.
    t: float
    by_draws: bool
    #: What the finite t leaves in each coefficient; NaN where it is not estimated.
    bias: Array
    #: In SEs, how far the estimates still moved when t could be raised no further.
    unsettled: float = 0.0


@dataclass(frozen=True)
class LandweberFridman(Method[Iteration]):
    title, label = "Landweber-Fridman estimator", "Landweber-Fridman"
    features = frozenset({Feature.NOISY_PRODUCTS, Feature.PROBIT})

    theta: float = 0.6
    #: None for the limit.
    t: int | None = None
    solver: str = "auto"
    working_model: str = "fitted"

    def uncorrected(self, coef: Array) -> Iteration:
        # Every t then gives the ordinary fit.
        return Iteration(math.inf if self.t is None else self.t, False, np.zeros_like(coef))

    def solve(self, problem: Problem, start: Start, control: Control) -> Result[Iteration]:
        if self.t is None and isinstance(problem.model.family, Logit):
            return self._limit(problem, start, control)
        if self.solver != "monte_carlo":
            try:
                return _settled(self._by_grid(problem, start, control))
            except GridTooLarge:
                if self.solver == "quadrature":
                    raise
        return self._by_chains(problem, start, control)

    def _limit(self, problem: Problem, start: Start, control: Control) -> Result[Iteration]:
        """The closed form, unless it bends so much that the grid does better."""
        curved = problem.model.basis.n_curved
        if self.solver == "quadrature" and curved > MAX_QUADRATURE_CURVED:
            raise GridTooLarge(f"{curved} noisy columns are squared or multiplied together")
        if self.solver == "monte_carlo" or curved > MAX_QUADRATURE_CURVED:
            solution = solve_by_draws(ConditionalScores, curved, problem, start, control)
            return Result(solution, Iteration(math.inf, True, np.zeros_like(solution.coef)))
        try:
            solution = solve_by_quadrature(ConditionalScores, curved, problem, start, control)
        except LostRoot as lost:
            if lost.bearable * _bend(problem, lost.coef) > _STRONG_BEND:
                with suppress(GridTooLarge, LostRoot):
                    result = self._by_grid(problem, start, control)
                    if result.details.unsettled < _MATERIAL:
                        return result
            raise
        if (bend := _bend(problem, solution.coef)) > _STRONG_BEND:
            budget = 1.0 if bend > _EXTREME_BEND else _CHEAP
            with suppress(GridTooLarge, LostRoot):
                result = self._by_grid(problem, start, control, budget)
                if not result.details.unsettled:
                    return result
        return Result(solution, self.uncorrected(solution.coef))

    def _by_grid(
        self, problem: Problem, start: Start, control: Control, budget: float = 1.0
    ) -> Result[Iteration]:
        """At the stated t, or up the ladder until one Newton step at the next would barely move."""
        ladder = [math.ceil(reach / self.theta) - 1 for reach in _LADDER]
        t, *rungs = ladder if self.t is None else [self.t]
        finder, build = RootFinder(start, control), self._grid_equation(t, problem, start, budget)
        root = finder.solve(build, problem)
        moved = np.inf if rungs and root.converged else 0.0
        for higher in tqdm(rungs, "Raising t", disable=not control.verbose) if moved else ():
            try:
                next_build = self._grid_equation(higher, problem, start, budget)
            except GridTooLarge:
                break
            move = np.linalg.solve(root.jacobian, next_build(problem).value(root.coef))
            moved = float(np.max(np.abs(move) / finder.solution(build, root).standard_errors))
            if moved < _SETTLED:
                break
            t, build, root = higher, next_build, finder.solve(next_build, problem, root)
        unknown = np.full_like(root.coef, np.nan)
        details = Iteration(
            t, False, unknown, moved if moved >= _SETTLED and root.converged else 0.0
        )
        return Result(finder.solution(build, root), details)

    def _grid_equation(self, t: int, problem: Problem, start: Start, budget: float) -> Build:
        """The problem's own grids are laid out once, for the check of their cost and for use."""
        working = self._working(problem, t)
        own = GridScores(working, self.theta, t, problem)
        own.check_cost(start.coef, budget)

        def build(other: Problem) -> Equation:
            scores = own if other is problem else GridScores(working, self.theta, t, other)
            return Equation(other, scores)

        return build

    def _by_chains(self, problem: Problem, start: Start, control: Control) -> Result[Iteration]:
        t, true_values = _CHAIN_T if self.t is None else self.t, fit_mixture(problem)
        chains = Chains(problem.model, self._working(problem, t), self.theta, t)
        solution, bias = solve_by_chains(chains, true_values, problem, start, control)
        worst = np.max(np.abs(bias) / solution.standard_errors)
        if self.t is None and worst > _MATERIAL:
            raise ValueError(
                f"This model is too large for the grid, and the chains' t={t} leaves a bias of "
                f"about {worst:.1f} SEs. Use LikelihoodClassifier or the logit link, or pass t={t} "
                "to accept that bias."
            )
        return Result(solution, Iteration(t, True, bias), true_values)

    def _working(self, problem: Problem, t: int) -> WorkingModel:
        if self.working_model == "independent":
            return WorkingModel.independent(problem)
        return WorkingModel.fitted(problem, float(np.clip(self.theta * (t + 1) / 4, 1, _WIDE)))


def _settled(result: Result[Iteration]) -> Result[Iteration]:
    if result.details.unsettled >= _MATERIAL:
        raise NoSolutionError(
            f"The data cannot bear the stated error: the estimates had not settled by "
            f"t={result.details.t}. Pass that t to see them, biased as they may be."
        )
    return result


def _bend(problem: Problem, coef: Array) -> float:
    etas = (problem.model.eta(coef, group.factors) for group in problem.pilot.groups)
    return max(largest_bend(eta, problem.mean_error) for eta in etas)
