"""Solve on the grid, at a stated t or at the first whose bias is small beside the SE."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..._model.covariate_model import CovariateModel
from ..._model.problem import Problem
from ..._numerics import batched
from ..._numerics.batched import Array
from ..._progress import report
from ..._solve.continuation import LostRoot, Root, RootFinder
from ..._solve.solution import Control, Solution, Start
from ..._thresholds import TRUNCATION_BIAS, TRUNCATION_BIAS_AT_JUMPS
from .bias import Bias, truncation_bias
from .grid_scores import MAX_OPERATIONS, MAX_TABLE_BYTES, GridEquation, Grids, GridTooLarge
from .working_model import WorkingModel

#: The values of t to choose among, and how many of them are judged at once.
ITERATION_COUNTS, _IN_VIEW = [2**k - 1 for k in range(6, 21)], 6
#: This many SEs from its root, the equation must have risen by this much of what its slope says.
_PROBED, _STRAIGHT = 2.0, 0.75
_FEW_ROWS, _ROUGH_TOL = 20_000, 1e-3
_MANY_ROWS, _WELL_SHORT = 5000, 0.8


@dataclass(frozen=True)
class OnGrid:
    solution: Solution
    t: int
    #: Of the coefficients.
    bias: Bias
    #: That of the worst contrast, in standard errors.
    worst: float


class IterationSelector:
    def __init__(
        self,
        working: WorkingModel,
        size: int,
        theta: float,
        covariate_model: CovariateModel,
        problem: Problem,
    ) -> None:
        self.working, self.size, self.theta, self.covariate_model = (
            working,
            size,
            theta,
            covariate_model,
        )
        self.problem, self.grids = problem, Grids.of(working, size, problem)
        # Whether a root is steady is a matter of its own rows, which a sample of them cannot show.
        pilot = problem.pilot if problem.model.basis.n_pieces == 1 else problem.binned or problem
        self.pilot = self.grids if pilot is problem else self.grids.like(working, size, pilot)
        # Sums over rows that are alike are as quick as a pilot's.
        self.quick = len(problem) < _FEW_ROWS and all(part.is_alike for part in self.grids.parts)
        self.climbed = self.grids if self.quick else self.pilot

    def build(self, t: int, problem: Problem) -> GridEquation:
        known = (each for each in (self.grids, self.pilot) if each.problem is problem)
        grids = next(known, None) or Grids.of(self.working, self.size, problem)
        return GridEquation(grids, self.theta, t)

    def affordable(self, coef: Array, ts: list[int], budget: float) -> list[int]:
        """Those whose pass needs no more than this fraction of the limits."""
        while ts and self.pilot.load(coef, self.theta, ts[-1]) > budget:
            ts = ts[:-1]
        return ts

    def judge(self, coef: Array, ts: list[int]) -> list[tuple[Bias, float]]:
        """For each t, the scores' bias, and that of the worst contrast in standard errors."""
        size = self.problem.effective_size
        pairs = truncation_bias(self.pilot, self.covariate_model, coef, self.theta, ts, size)
        return [(bias, bias.in_standard_errors(covariance)) for bias, covariance in pairs]

    def solve(
        self,
        t: int | None,
        start: Start,
        control: Control,
        budget: float = 1.0,
        doubtful: bool = False,
    ) -> OnGrid:
        """If it is ``doubtful`` that a root exists, a coarse grid is asked first."""
        load = self.pilot.load(start.coef, self.theta, ITERATION_COUNTS[2] if t is None else t)
        if load > budget:
            raise GridTooLarge.since(
                f"a pass needs {load * MAX_OPERATIONS:.2g} operations, over {MAX_OPERATIONS:.0e}"
                if np.isfinite(load)
                else f"a table needs over {MAX_TABLE_BYTES // 2**20} MB"
            )
        if doubtful:
            self._refuse_hopeless(start, control)
        finder, root, judged = RootFinder(start, control), None, None
        final = self.climbed is self.grids
        if t is None:
            rough = RootFinder(start, replace(control, tol=_ROUGH_TOL))
            build, own = partial(self.build, ITERATION_COUNTS[0]), self.climbed.problem
            if self.quick:
                first = finder.follow(build, own, control.tol)
            else:
                first = (finder if final else rough).solve(build, own)
            t, root, judged = self._climb(rough, first, budget)
        build = partial(self.build, t)
        if not (root and final and t == ITERATION_COUNTS[0]):
            root = finder.solve(build, self.problem, root)
        bias, worst = judged or self.judge(root.coef, [t])[0]
        bias = bias.through(-np.linalg.pinv(root.jacobian, rtol=1e-15))
        # Another error gets other grids, and a short step would see only that.
        solution = replace(finder.solution(build, root), probe=0.1)
        if judged and worst > self.small:
            solution = replace(solution, extra_variance=np.column_stack([bias.mean, bias.spread]))
        return OnGrid(solution, t, bias, worst)

    def _refuse_hopeless(self, start: Start, control: Control) -> None:
        """If a coarse grid shows the root to end well short of the whole error."""
        pilot = self.climbed.problem
        if len(pilot) < _MANY_ROWS:
            # A small sample's path turns on finer detail, and is cheap to follow.
            return
        coarse = replace(pilot, model=replace(pilot.model, is_screening=True))
        try:
            RootFinder(start, control).follow(
                partial(self.build, ITERATION_COUNTS[0]), coarse, _ROUGH_TOL
            )
        except LostRoot as lost:
            if lost.bearable < _WELL_SHORT:
                raise

    @property
    def small(self) -> float:
        return (
            TRUNCATION_BIAS_AT_JUMPS if self.problem.model.basis.n_pieces > 1 else TRUNCATION_BIAS
        )

    def _climb(
        self, finder: RootFinder, first: Root, budget: float
    ) -> tuple[int, Root, tuple[Bias, float]]:
        """From the first t's root. The roots on the way only say where to judge the next t."""
        t, root = ITERATION_COUNTS[0], first
        # The first t is the quickest to judge, and most often enough.
        if (alone := self.judge(root.coef, [t])[0])[1] < self.small:
            return t, root, alone
        while True:
            ts = self.affordable(
                root.coef, ITERATION_COUNTS[ITERATION_COUNTS.index(t) :][:_IN_VIEW], budget
            ) or [t]
            report("Raising t", f"from {t:,}")
            judged = self.judge(root.coef, ts)
            sizes = np.array([size for _, size in judged])
            small = sizes < self.small
            wanted = best = int(small.argmax() if small.any() else sizes.argmin())
            while best and not (found := self._steady(finder, ts[best], root, first)):
                best -= 1
            t, root = ts[best], found if best and found else root
            if not best or best < wanted or small.any():
                return t, root, judged[best]

    def _steady(self, finder: RootFinder, t: int, guess: Root, first: Root) -> Root | None:
        """The root, if the equation is nearly linear over its interval and that of the first t.

        As t grows, the slope at the truth can vanish. Roots then appear on either side of it,
        each with a small SE.
        """
        equation = self.build(t, self.climbed.problem)
        if not (root := finder.near(equation, guess)):
            return None
        new, old = self._influences(root), self._influences(first)
        # The directions in which this t has changed the most.
        for direction in batched.relative_eigh((new - old) @ (new - old).T, old @ old.T)[1].T[-2:]:
            error, start = np.linalg.norm(direction @ new), direction @ (first.coef - root.coef)
            step, reach = (
                new @ (direction @ new) / error**2,
                _PROBED * np.linalg.norm(direction @ old),
            )
            for moved in (
                min(start - reach, -_PROBED * error),
                max(start + reach, _PROBED * error),
            ):
                back = np.linalg.solve(root.jacobian, equation.value(root.coef + moved * step))
                if not direction @ back / moved > _STRAIGHT:
                    return None
        return root

    def _influences(self, root: Root) -> Array:
        """Their products sum to the covariance that all the rows would give."""
        scores = np.linalg.solve(root.jacobian, np.hstack(root.contributions))
        return scores / np.sqrt(np.abs(self.climbed.problem.weights) * self.problem.effective_size)
