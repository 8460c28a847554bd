"""Solve on the grid, at a stated t or at the first whose bias is small beside the SE."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from tqdm import tqdm

from ..._model.problem import Problem
from ..._model.true_values import TrueValues
from ..._numerics.batched import Array
from ..._solve.continuation import Root, RootFinder
from ..._solve.solution import Control, Solution, Start
from .bias import Bias, truncation_bias
from .grid_scores import GridEquation, Grids, GridTooLarge
from .working_model import WorkingModel

#: The values of t to choose among, and how many of them are judged at once.
LADDER, _IN_VIEW = [2**k - 1 for k in range(6, 21)], 6
#: In standard errors of the worst contrast. Where a curve jumps, a larger t costs much precision.
SMALL_BIAS, SMALL_AT_JUMPS = 0.2, 0.45


@dataclass(frozen=True)
class OnGrid:
    solution: Solution
    t: int
    #: Of the coefficients.
    bias: Bias
    #: That of the worst contrast, in standard errors.
    worst: float


class Ladder:
    def __init__(
        self,
        working: WorkingModel,
        size: int,
        theta: float,
        true_values: TrueValues,
        problem: Problem,
    ) -> None:
        self.working, self.size, self.theta, self.true_values = working, size, theta, true_values
        self.problem, self.grids = problem, Grids.of(working, size, problem)
        pilot = problem.pilot
        self.pilot = self.grids if pilot is problem else Grids.of(working, size, pilot)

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
        pairs = truncation_bias(self.pilot, self.true_values, coef, self.theta, ts, size)
        return [(bias, bias.in_standard_errors(covariance)) for bias, covariance in pairs]

    def solve(self, t: int | None, start: Start, control: Control, budget: float = 1.0) -> OnGrid:
        if not self.affordable(start.coef, [LADDER[2] if t is None else t], budget):
            raise GridTooLarge(f"the rows need {len(self.grids.grids):,} grids of that size")
        finder, root, judged = RootFinder(start, control), None, None
        if t is None:
            t, root, judged = self._climb(finder, budget)
        build = partial(self.build, t)
        root = finder.solve(build, self.problem, root)
        bias, worst = judged or self.judge(root.coef, [t])[0]
        bias = bias.through(-np.linalg.pinv(root.jacobian, rtol=1e-15))
        # Another error gets other grids, and a short step would see only that.
        return OnGrid(replace(finder.solution(build, root), probe=0.1), t, bias, worst)

    def _climb(self, finder: RootFinder, budget: float) -> tuple[int, Root, tuple[Bias, float]]:
        """On the pilot's rows. The roots on the way only say where to judge the next t."""
        rough = RootFinder(finder.start, replace(finder.control, tol=1e-3))
        t, root, jumps = LADDER[0], None, self.problem.model.basis.n_pieces > 1
        with tqdm(desc="Raising t", unit=" rounds", disable=not finder.control.verbose) as progress:
            while True:
                root = rough.solve(partial(self.build, t), self.pilot.problem, root)
                progress.update()
                ts = self.affordable(root.coef, LADDER[LADDER.index(t) :][:_IN_VIEW], budget) or [t]
                judged = self.judge(root.coef, ts)
                sizes = np.array([size for _, size in judged])
                small = sizes < (SMALL_AT_JUMPS if jumps else SMALL_BIAS)
                best = small.argmax() if small.any() else sizes.argmin()
                if not best or small.any() or not root.converged:
                    return ts[best], root, judged[best]
                t = ts[best]
