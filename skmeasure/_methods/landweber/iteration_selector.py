"""Solve on the grid, at a stated t or at the first whose truncation bias is negligible.

A larger t has less bias, but costs more and can flatten the equation near its root. So t is doubled
only while the grid is affordable and the root is stable.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..._model.covariate_model import CovariateModel
from ..._model.problem import Problem
from ..._numerics import batched
from ..._numerics.batched import Array
from ..._progress import report
from ..._solve.continuation import LostRoot, RootFinder
from ..._solve.solution import Control, Root, Solution, Start
from ..._thresholds import GRID_LINEARITY, SCREENED_ERROR, TRUNCATION_BIAS, TRUNCATION_BIAS_AT_JUMPS
from .bias import Bias, truncation_bias
from .grid_equation import MAX_OPERATIONS, MAX_TABLE_BYTES, GridEquation, Grids, GridTooLarge
from .working_model import WorkingModel

#: The values of t to choose among.
ITERATION_COUNTS = [2**k - 1 for k in range(6, 21)]
#: One pass estimates the bias of this many values of t.
_CANDIDATES_AT_ONCE = 6
#: The equation's linearity is tested this many standard errors from its root.
_LINEAR_RANGE = 2.0
#: The tolerance for roots that only say where to estimate the bias.
_ROUGH_TOL = 1e-3
#: Near a root, a Newton step with a fresh Jacobian divides the error by at least this.
_NEWTON_GAIN = 1000
#: The Jacobian and the influences may come from a point this far from the root.
_MAX_SEARCH_TOL = 1e-5
#: With fewer rows than this, sums over rows that share η are as quick as a pilot's.
_FEW_ROWS = 20_000
#: With fewer rows than this, the path of roots turns on finer detail than a coarse grid shows.
_MIN_ROWS_TO_SCREEN = 5000
#: In SEs of an error parameter. Another error gets other grids, and a shorter difference would see
#: only that.
_DIFFERENCE_STEP = 0.1


@dataclass(frozen=True)
class GridFit:
    solution: Solution
    t: int
    #: The truncation bias of the coefficients, and its largest size in any contrast.
    bias: Bias
    bias_in_ses: float


class IterationSelector:
    """The first ``n_separate`` noisy variables get an axis each, and the rest share one."""

    def __init__(
        self,
        working: WorkingModel,
        n_separate: int,
        theta: float,
        covariate_model: CovariateModel,
        problem: Problem,
    ) -> None:
        self.make_grids = partial(Grids.of, working, n_separate)
        self.theta = theta
        self.covariate_model = covariate_model
        self.problem = problem
        self.grids = self.make_grids(problem)
        has_jumps = problem.model.basis.n_pieces > 1
        self.bias_tolerance = TRUNCATION_BIAS_AT_JUMPS if has_jumps else TRUNCATION_BIAS
        # Beside a jump, a root's stability depends on the very rows, which a sample cannot show.
        pilot = (problem.binned or problem) if has_jumps else problem.pilot
        #: These estimate the cost and the bias.
        self.pilot_grids = self.grids.for_pilot(pilot)
        self.is_quick = len(problem) < _FEW_ROWS and self.grids.share_eta
        #: These give the roots on the way to the chosen t.
        self.search_grids = self.grids if self.is_quick else self.pilot_grids

    def equation(self, t: int, problem: Problem) -> GridEquation:
        for grids in (self.grids, self.pilot_grids):
            if grids.problem is problem:
                return GridEquation(grids, self.theta, t)
        return GridEquation(self.make_grids(problem, self.grids), self.theta, t)

    def solve(
        self, t: int | None, start: Start, control: Control, budget: float, screen: bool
    ) -> GridFit:
        """Choose t if it is None, and solve on all the rows.

        A pass may use the fraction ``budget`` of the size limits. With ``screen``, a coarse grid
        first checks that a root may exist.
        """
        self.refuse_unaffordable(t, start, budget)
        if screen:
            self._refuse_without_coarse_root(start, control)
        # The search ends with a Jacobian, and one Newton step with that gives the last digits.
        search_tol = max(control.tol, min(_NEWTON_GAIN * control.tol, _MAX_SEARCH_TOL))
        finder = RootFinder(start, replace(control, tol=search_tol))
        is_chosen = t is None
        if t is None:
            t, root, (score_bias, bias_in_ses) = self._choose(finder, budget)
        else:
            root = finder.solve(partial(self.equation, t), self.problem)
            score_bias, bias_in_ses = self._biases(root.coef, [t])[0]
        bias = score_bias.through(-np.linalg.pinv(root.jacobian, rtol=1e-15))
        if root.converged:
            value = np.sum([rows.sum(axis=1) for rows in root.contributions], axis=0)
            root = replace(root, coef=root.coef + root.bread @ value)
        solution = finder.solution(partial(self.equation, t), root)
        solution = replace(solution, difference_step=_DIFFERENCE_STEP)
        if is_chosen and bias_in_ses > self.bias_tolerance:
            solution = replace(solution, extra_variance=np.column_stack([bias.mean, bias.spread]))
        return GridFit(solution, t, bias, bias_in_ses)

    def refuse_unaffordable(self, t: int | None, start: Start, budget: float = 1.0) -> None:
        t = ITERATION_COUNTS[2] if t is None else t
        cost = self.pilot_grids.cost(start.coef, self.theta, t)
        if np.isinf(cost):
            raise GridTooLarge.since(f"a table needs over {MAX_TABLE_BYTES // 2**20} MB")
        if cost > budget:
            raise GridTooLarge.since(
                f"a pass needs {cost * MAX_OPERATIONS:.2g} operations, over {MAX_OPERATIONS:.0e}"
            )

    def _refuse_without_coarse_root(self, start: Start, control: Control) -> None:
        problem = self.search_grids.problem
        if len(problem) < _MIN_ROWS_TO_SCREEN:
            return
        coarse = replace(problem, model=replace(problem.model, is_screening=True))
        build = partial(self.equation, ITERATION_COUNTS[0])
        try:
            RootFinder(start, control).follow(build, coarse, _ROUGH_TOL)
        except LostRoot as lost:
            if lost.bearable < SCREENED_ERROR:
                raise

    def _biases(self, coef: Array, ts: list[int]) -> list[tuple[Bias, float]]:
        """Return each t's bias in the scores, and its largest size in any contrast, in SEs."""
        n_rows = self.problem.effective_size
        row_weights = self._row_weights(self.pilot_grids.problem)
        pairs = truncation_bias(
            self.pilot_grids, self.covariate_model, coef, self.theta, ts, n_rows, row_weights
        )
        return [(bias, bias.in_standard_errors(covariance)) for bias, covariance in pairs]

    def _choose(self, finder: RootFinder, budget: float) -> tuple[int, Root, tuple[Bias, float]]:
        """Return t, its root on all the rows, and its bias."""
        rough = RootFinder(finder.start, replace(finder.control, tol=_ROUGH_TOL))
        build = partial(self.equation, ITERATION_COUNTS[0])
        has_all_rows = self.search_grids is self.grids
        if self.is_quick:
            first = finder.follow(build, self.problem, finder.control.tol)
        elif has_all_rows:
            first = finder.solve(build, self.problem)
        else:
            first = rough.solve(build, self.search_grids.problem)
        t, root, bias = self._raise_t(rough, first, budget)
        if not has_all_rows or t > ITERATION_COUNTS[0]:
            root = finder.solve(partial(self.equation, t), self.problem, root)
        return t, root, bias

    def _raise_t(
        self, finder: RootFinder, first: Root, budget: float
    ) -> tuple[int, Root, tuple[Bias, float]]:
        """Return t, a rough root and the bias. ``first`` is the root at the smallest t."""
        t = ITERATION_COUNTS[0]
        root = first
        # The smallest t is the quickest to assess, and most often enough.
        biases = self._biases(root.coef, [t])
        if biases[0][1] < self.bias_tolerance:
            return t, root, biases[0]
        while True:
            ts = ITERATION_COUNTS[ITERATION_COUNTS.index(t) :][:_CANDIDATES_AT_ONCE]
            while len(ts) > 1 and self.pilot_grids.cost(root.coef, self.theta, ts[-1]) > budget:
                ts.pop()
            report("Raising t", f"from {t:,}")
            biases = self._biases(root.coef, ts)
            sizes = np.array([size for _, size in biases])
            negligible = sizes < self.bias_tolerance
            wanted = int(negligible.argmax() if negligible.any() else sizes.argmin())
            # Take the largest t, up to the wanted one, that has a stable root.
            taken = 0
            for j in range(wanted, 0, -1):
                if stable := self._stable_root(finder, ts[j], root, first):
                    taken = j
                    root = stable
                    break
            t = ts[taken]
            if taken == 0 or taken < wanted or negligible.any():
                return t, root, biases[taken]

    def _stable_root(self, finder: RootFinder, t: int, guess: Root, first: Root) -> Root | None:
        """Return the root, if the equation is nearly linear over its interval and the first t's.

        As t grows, the slope at the truth can vanish. Roots then appear on either side of it,
        each with a small SE.
        """
        equation = self.equation(t, self.search_grids.problem)
        root = finder.near(equation, guess)
        if root is None:
            return None
        new = self._influences(root)
        old = self._influences(first)
        # Test the two contrasts whose influences have changed the most since the first t.
        for contrast in batched.relative_eigh((new - old) @ (new - old).T, old @ old.T)[1].T[-2:]:
            se = np.linalg.norm(contrast @ new)
            first_se = np.linalg.norm(contrast @ old)
            first_offset = contrast @ (first.coef - root.coef)
            lower = min(first_offset - _LINEAR_RANGE * first_se, -_LINEAR_RANGE * se)
            upper = max(first_offset + _LINEAR_RANGE * first_se, _LINEAR_RANGE * se)
            # The likeliest change of the coefficients that raises the contrast by 1.
            direction = new @ (contrast @ new) / se**2
            for offset in (lower, upper):
                value = equation.value(root.coef + offset * direction)
                linear_offset = contrast @ np.linalg.solve(root.jacobian, value)
                if not linear_offset / offset > GRID_LINEARITY:
                    return None
        return root

    def _influences(self, root: Root) -> Array:
        """Return influences (terms, rows) whose products sum to the whole sample's covariance."""
        influences = np.linalg.solve(root.jacobian, np.hstack(root.contributions))
        problem = self.search_grids.problem
        return influences * np.sqrt(self._row_weights(problem) / np.abs(problem.weights))

    def _row_weights(self, sample: Problem) -> Array:
        """For each row of a pilot, give the typical weight of one real row of its class.

        The classes' weights may differ greatly, and the cases may hold most of the information.
        """
        weights = [group.weights for group in self.problem.recorded.groups]
        typical = [each @ each / each.sum() for each in weights]
        return np.repeat(typical, [len(group) for group in sample.groups])
