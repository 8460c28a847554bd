"""Follow the root of an estimating equation from zero error up to the stated error.

These equations have false roots far out. A step along the path counts only if Newton's method
contracts quickly from the last root, the new root is stable as the first one was, and the rows'
scores cancel there rather than vanish.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .._model.problem import Problem
from .._numerics.batched import Array, gram, times_joined
from .._numerics.status import Status
from .._progress import report
from ..exceptions import NoSolutionError
from .equation import Equation, OutOfRegion
from .solution import Control, Solution, Start

Build = Callable[[Problem], Equation]

_SHORTEST_STRIDE = 1 / 200
_CONTRACTION = 0.6
#: How well the roots on the way are found, and the rounding noise of a step.
_WAYPOINT_TOL, _NOISE = 1e-3, 1e-7
#: At a true root the scores' variance is near their slope. In small groups it can fall to a tenth
#: of that; where all the rows' weights have decayed, it falls as they do.
_VANISHED = 0.01


class LostRoot(NoSolutionError):
    def __init__(self, bearable: float, coef: Array) -> None:
        super().__init__(
            "The data cannot bear the stated error: followed up from zero error, the solution "
            f"ends at about {bearable:.0%} of that error.",
            bearable,
        )
        #: The last root on the path.
        self.coef = coef

    def __reduce__(self) -> tuple[type, tuple[float, Array]]:
        return type(self), (self.bearable, self.coef)


@dataclass(frozen=True)
class Root:
    coef: Array
    jacobian: Array
    contributions: list[Array]
    converged: bool


class RootFinder:
    def __init__(self, start: Start, control: Control) -> None:
        self.start, self.control, self.n_iter = start, control, 0

    def solve(self, build: Build, problem: Problem, guess: Root | None = None) -> Root:
        """``guess`` is the root of nearly the same equation."""
        if guess is None and problem.pilot is not problem and not problem.risk_sets:
            try:
                guess = self.follow(build, problem.pilot, _WAYPOINT_TOL)
            except LostRoot:
                guess = None
        root = guess and self.near(build(problem), guess)
        return root or self.follow(build, problem, self.control.tol)

    def near(self, equation: Equation, guess: Root) -> Root | None:
        """The root that Newton's method reaches from that of nearly the same equation, if any."""
        return self._newton(equation, guess.coef, self.control.tol, guess.jacobian)

    def solution(self, build: Build, root: Root) -> Solution:
        bread = -np.linalg.pinv(root.jacobian, rtol=1e-15)
        return Solution(
            root.coef,
            times_joined(bread, root.contributions),
            lambda other: bread @ build(other).value(root.coef),
            Status.CONVERGED if root.converged else Status.MAX_ITER,
            self.n_iter,
        )

    def follow(self, build: Build, problem: Problem, tol: float) -> Root:
        """From zero error."""
        reached, stride, coef, velocity = 0.0, 1.0, self.start.coef, 0 * self.start.coef
        while stride >= _SHORTEST_STRIDE:
            target = min(1.0, reached + stride)
            root = self._newton(
                build(problem.with_error_scaled(target)),
                coef + (target - reached) * velocity,
                tol if target == 1 else _WAYPOINT_TOL,
            )
            if root is None:
                stride = (target - reached) / 2
            elif target == 1 or not root.converged:
                return root
            else:
                velocity = (root.coef - coef) / (target - reached)
                reached, stride, coef = target, 1.5 * stride, root.coef
        raise LostRoot(reached, coef)

    def _newton(
        self, equation: Equation, coef: Array, tol: float, jacobian: Array | None = None
    ) -> Root | None:
        """Newton's method with Broyden's updates. None if it does not contract."""
        report("Solving", f"step {self.n_iter}")
        try:
            with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
                found = self._iterate(equation, coef, tol, jacobian)
                if found is None:
                    return None
                _, jacobian, contributions = equation.linearise(found[0])
                growth = np.linalg.eigvals(np.linalg.solve(self.start.metric, jacobian)).real
                if found[1] and (
                    growth.max() >= 0
                    or _vanishes(equation, self.start.dispersion * jacobian, contributions)
                ):
                    return None
        except (OutOfRegion, np.linalg.LinAlgError):
            return None
        return Root(found[0], jacobian, contributions, found[1])

    def _iterate(
        self, equation: Equation, coef: Array, tol: float, jacobian: Array | None
    ) -> tuple[Array, bool] | None:
        fresh, longest = jacobian is None, max(1.0, self.start.length(coef) / 3)
        if jacobian is None:
            value, jacobian = equation.value_and_jacobian(coef)
        else:
            value = equation.value(coef)
        length = 0.0
        while True:
            step = -np.linalg.solve(jacobian, value)
            last, length = length, self.start.length(step)
            # The error after this step is about its length times the rate of contraction.
            if length < tol or length**2 < tol * last:
                self.n_iter = max(self.n_iter, 1)
                return coef + step, True
            if self.n_iter >= self.control.max_iter:
                return coef, False
            self.n_iter += 1
            report("Solving", f"step {self.n_iter}")
            if length < longest:
                moved = equation.value(coef + step)
                if self.start.length(np.linalg.solve(jacobian, moved)) < _CONTRACTION * length:
                    direction = self.start.metric @ step / length**2
                    jacobian = jacobian + np.outer(moved, direction)
                    coef, value, fresh = coef + step, moved, False
                    continue
            if length < _NOISE:
                return coef, True
            if fresh:
                return None
            (value, jacobian), fresh, length = equation.value_and_jacobian(coef), True, 0.0


def _vanishes(equation: Equation, jacobian: Array, contributions: list[Array]) -> bool:
    """Whether, in some direction, the equation holds only because every row's score is zero."""
    model = equation.problem.model
    # The scores of least squares cannot fade, though a small group's residuals can all be zero.
    is_least_squares = model.family.is_least_squares and not model.has_dispersion
    if is_least_squares or equation.problem.penalty:
        return False
    pairs = zip(contributions, equation.blocks, strict=True)
    variance = sum(gram(rows, 1 / np.abs(block.weights)) for rows, block in pairs)
    return bool(np.abs(np.linalg.eigvals(np.linalg.solve(jacobian, variance))).min() < _VANISHED)
