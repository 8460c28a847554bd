"""Choose how to solve the Landweber-Fridman equation."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from tqdm.auto import tqdm

from ..._model.binomial import LOGIT
from ..._model.problem import Problem
from ..._model.true_values import fit_mixture
from ..._numerics.batched import Array
from ..._solve.continuation import Build, LostRoot, RootFinder
from ..._solve.equation import Equation
from ..._solve.refinement import solve_by_draws, solve_by_quadrature, standard_errors
from ..._solve.solution import Control, Solution, Start
from ..conditional_score import ConditionalScores, largest_bend
from .chains import Chains
from .grid_scores import GridScores, GridTooLarge
from .stochastic_approximation import solve_by_chains
from .working_model import WorkingModel

MAX_QUADRATURE_CURVED = 2
#: The closed form loses precision as the bend grows. Past the first value the grid takes over if
#: it is cheap; past the second, wherever it fits.
_STRONG_BEND, _EXTREME_BEND = 0.4, 0.65
#: Values of θ (t + 1) that ``t="auto"`` climbs on the grid, until the next would move no
#: estimate by _SETTLED standard errors.
_LADDER, _SETTLED = (4, 15, 60, 240, 960, 3840, 15360), 0.05
_CHAIN_T = 4
#: A large t is stable only if the working model has heavier tails than the data.
_WIDE = 4.0


@dataclass(frozen=True)
class Landweber:
    theta: float
    #: None for the limit.
    t: int | None
    solver: str
    working_model: str

    def __call__(self, problem: Problem, start: Start, control: Control) -> Solution:
        if self.t is None and problem.model.family is LOGIT:
            return self._limit(problem, start, control)
        if self.solver != "monte_carlo":
            try:
                if self.t is None:
                    return self._climb(problem, start, control)
                build, finder = self._on_grid(self.t, problem, start), RootFinder(start, control)
                solution = finder.solution(build, finder.solve(build, problem))
                return _labelled(solution, "quadrature", self.t)
            except GridTooLarge:
                if self.solver == "quadrature":
                    raise
        t = _CHAIN_T if self.t is None else self.t
        true_values = fit_mixture(problem)
        chains = Chains(problem.model, self._working(problem, t), self.theta, t)
        solution = solve_by_chains(chains, true_values, problem, start, control)
        return _labelled(replace(solution, true_values=true_values), "monte_carlo", t)

    def _working(self, problem: Problem, t: int) -> WorkingModel:
        if self.working_model == "independent":
            return WorkingModel.independent(problem)
        return WorkingModel.fitted(problem, float(np.clip(self.theta * (t + 1) / 4, 1, _WIDE)))

    def _limit(self, problem: Problem, start: Start, control: Control) -> Solution:
        curved = problem.model.monomials.n_curved
        if self.solver == "quadrature" and curved > MAX_QUADRATURE_CURVED:
            raise GridTooLarge(f"{curved} noisy columns are squared or multiplied together")
        drawn = self.solver == "monte_carlo" or curved > MAX_QUADRATURE_CURVED
        integrate = solve_by_draws if drawn else solve_by_quadrature
        outcome: Solution | LostRoot
        try:
            outcome = integrate(ConditionalScores, curved, problem, start, control)
        except LostRoot as lost:
            outcome = lost
        share = outcome.bearable if isinstance(outcome, LostRoot) else 1.0
        bend = share * _bend(problem, outcome.coef)
        if not drawn and bend > _STRONG_BEND:
            needed = isinstance(outcome, LostRoot) or bend > _EXTREME_BEND
            with suppress(GridTooLarge, LostRoot):
                climbed = self._climb(problem, start, control, 1.0 if needed else 0.02)
                if isinstance(outcome, LostRoot) or not climbed.notes:
                    return climbed
        if isinstance(outcome, LostRoot):
            raise outcome
        outcome = replace(outcome, details={"bias": np.zeros_like(outcome.coef)})
        return _labelled(outcome, "monte_carlo" if drawn else "quadrature", math.inf)

    def _on_grid(self, t: int, problem: Problem, start: Start, budget: float = 1.0) -> Build:
        working = self._working(problem, t)

        def build(problem: Problem) -> Equation:
            return Equation(problem, GridScores(working, self.theta, t, problem))

        GridScores(working, self.theta, t, problem).check_cost(problem, start.coef, budget)
        return build

    def _climb(
        self, problem: Problem, start: Start, control: Control, budget: float = 1.0
    ) -> Solution:
        """Solve at each t of the ladder, until one Newton step at the next would barely move."""
        t, *rest = (math.ceil(reach / self.theta) - 1 for reach in _LADDER)
        finder, build = RootFinder(start, control), self._on_grid(t, problem, start, budget)
        root, settled = finder.solve(build, problem), False
        for further in (
            tqdm(rest, "Raising t", disable=not control.verbose) if root.converged else ()
        ):
            try:
                next_build = self._on_grid(further, problem, start, budget)
            except GridTooLarge:
                break
            move = np.linalg.solve(root.jacobian, next_build(problem).value(root.coef))
            errors = standard_errors(finder.solution(build, root))
            if settled := bool((np.abs(move) < _SETTLED * errors).all()):
                break
            t, build, root = further, next_build, finder.solve(next_build, problem, root)
        note = (
            f"The estimates had not settled by t={t}, so some bias may remain. Plot them against "
            "t, and compare them with LikelihoodClassifier's."
        )
        notes = (note,) if root.converged and not settled else ()
        return _labelled(replace(finder.solution(build, root), notes=notes), "quadrature", t)


def _bend(problem: Problem, coef: Array) -> float:
    eta = problem.model.eta(coef, problem.groups[0].factors[:, :1])
    return largest_bend(eta, problem.mean_error)


def _labelled(solution: Solution, solver: str, t: float) -> Solution:
    return replace(solution, details={**solution.details, "solver": solver, "t": t})
