"""Follow the root of an estimating equation by homotopy, from zero error up to the stated error.

These equations have false roots far out. A step along the path counts only if Newton's method
contracts quickly from the last root, every eigenvalue of the new root's Jacobian has a negative
real part as at the ordinary fit, and the rows' scores cancel there rather than vanish.
"""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from .._model.problem import Problem
from .._numerics.batched import Array, gram, times_joined
from .._numerics.status import Status
from .._progress import report
from .._thresholds import VANISHED_SCORES
from ..exceptions import NoSolutionError
from .equation import Equation, OutOfRegion, RowEquation
from .lasso import LassoPath
from .loss import Loss
from .solution import Control, Root, Solution, Stabilization, Start

Build = Callable[[Problem], Equation]

#: The path ends where it cannot advance by this fraction of the error.
_MIN_STRIDE = 1 / 200
#: The stride is multiplied by this after a success, and halved after a failure.
_STRIDE_GROWTH = 1.5
#: The trust radius: a Newton step may change η by 1, or by this fraction of its size if more.
_TRUST_FRACTION = 1 / 3
#: Each Newton step must be under this fraction of the one before.
_CONTRACTION = 0.6
#: The roots on the way are only starting points, so this tolerance is enough.
_WAYPOINT_TOL = 1e-3
#: A step this short that fails to contract is rounding noise.
_ROUNDING_STEP = 1e-7


class LostRoot(NoSolutionError):
    """The path ends at the fraction ``bearable`` of the stated error."""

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


class RootFinder:
    """Searches for the roots of estimating equations. All its searches share one ``max_iter``."""

    def __init__(self, start: Start, control: Control) -> None:
        self.start = start
        self.control = control
        self.n_iter = 0

    def solve(self, build: Build, problem: Problem, guess: Root | None = None) -> Root:
        """Start from ``guess`` or from the pilot's root, and failing that from zero error."""
        if problem.penalty.has_lasso:
            path = LassoPath(build(problem), self.start, self.control)
            solved = path.solve(guess.coef if guess else self.start.coef)
            self.n_iter += max(path.n_iter, 1)
            return solved
        if guess is None and problem.pilot is not problem and Loss.of(problem).is_sum_over_rows:
            with suppress(LostRoot):
                guess = self.follow(build, problem.pilot, _WAYPOINT_TOL)
        if guess and (root := self.near(build(problem), guess)):
            return root
        return self.follow(build, problem, self.control.tol)

    def near(self, equation: Equation, guess: Root) -> Root | None:
        """Return the root that Newton's method reaches from a similar equation's root, if any."""
        return self._newton(equation, guess.coef, self.control.tol, guess.jacobian)

    def solution(self, build: Build, root: Root) -> Solution:
        bread = root.bread

        def multiplied_response(other: Problem, multipliers: Array) -> Array:
            equation = build(other)
            assert isinstance(equation, RowEquation)
            return bread @ equation.multiplied_sums(root.coef, multipliers)

        return Solution(
            root.coef,
            times_joined(bread, root.contributions),
            lambda other: bread @ build(other).value(root.coef),
            Status.CONVERGED if root.converged else Status.MAX_ITER,
            self.n_iter,
            stabilization=Stabilization.of(root.penalty, bread),
            equation=build,
            bread=bread,
            multiplied_response=multiplied_response if root.is_by_rows else None,
            alpha_multiple=root.alpha_multiple,
        )

    def follow(self, build: Build, problem: Problem, tol: float) -> Root:
        """Raise the fraction of the error from 0 to 1, extrapolating each root from the last."""
        reached = 0.0
        stride = 1.0
        coef = self.start.coef
        velocity = np.zeros_like(coef)
        while stride >= _MIN_STRIDE:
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
                reached = target
                stride *= _STRIDE_GROWTH
                coef = root.coef
        raise LostRoot(reached, coef)

    def _newton(
        self, equation: Equation, coef: Array, tol: float, jacobian: Array | None = None
    ) -> Root | None:
        """Return the root near ``coef``, or None if there is none or it is false."""
        report("Solving", f"step {self.n_iter}")
        try:
            with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
                end = self._iterate(equation, coef, tol, jacobian)
                if end is None:
                    return None
                coef, converged = end
                _, jacobian, contributions = equation.linearise(coef)
                slopes = np.linalg.eigvals(np.linalg.solve(self.start.metric, jacobian)).real
                if converged and slopes.max() >= 0:
                    return None
                if converged and _vanish(equation, jacobian, contributions, self.start.dispersion):
                    return None
        except (OutOfRegion, np.linalg.LinAlgError):
            return None
        is_by_rows = isinstance(equation, RowEquation)
        return Root(
            coef, jacobian, contributions, converged, equation.penalty, is_by_rows=is_by_rows
        )

    def _iterate(
        self, equation: Equation, coef: Array, tol: float, jacobian: Array | None
    ) -> tuple[Array, bool] | None:
        """Take Newton steps with Broyden's updates. Return the point and whether it converged.

        A step that does not contract is tried again with a fresh Jacobian, and then gives None.
        """
        is_fresh = jacobian is None
        max_length = max(1.0, _TRUST_FRACTION * self.start.length(coef))
        if jacobian is None:
            value, jacobian = equation.value_and_jacobian(coef)
        else:
            value = equation.value(coef)
        last_length = 0.0
        while True:
            step = -np.linalg.solve(jacobian, value)
            length = self.start.length(step)
            # The error after this step is about its length times the rate of contraction.
            if length < tol or length**2 < tol * last_length:
                self.n_iter = max(self.n_iter, 1)  # scikit-learn requires n_iter_ >= 1.
                return coef + step, True
            if self.n_iter >= self.control.max_iter:
                return coef, False
            self.n_iter += 1
            report("Solving", f"step {self.n_iter}")
            if length < max_length:
                value = equation.value(coef + step)
                if self.start.length(np.linalg.solve(jacobian, value)) < _CONTRACTION * length:
                    # After a full Newton step, the secant equation's residual is the new value.
                    jacobian = jacobian + np.outer(value, self.start.metric @ step / length**2)
                    coef = coef + step
                    last_length = length
                    is_fresh = False
                    continue
            if length < _ROUNDING_STEP:
                return coef, True
            if is_fresh:
                return None
            value, jacobian = equation.value_and_jacobian(coef)
            last_length = 0.0
            is_fresh = True


def _vanish(
    equation: Equation, jacobian: Array, contributions: list[Array], dispersion: float
) -> bool:
    """Whether, in some direction, the equation holds only because every row's score is zero."""
    model = equation.problem.model
    # The scores of least squares cannot fade, though a small group's residuals can all be zero.
    # A penalty's gradient does not fade either, so it leaves no root at infinity.
    is_least_squares = model.family.is_least_squares and not model.has_dispersion
    if is_least_squares or equation.problem.penalty:
        return False
    pairs = zip(contributions, equation.blocks, strict=True)
    # A contribution holds its row's weight, so its square holds it once too often. A weight is
    # negative where it undoes misclassification.
    variance = sum(gram(rows, 1 / np.abs(block.weights)) for rows, block in pairs)
    # By the information identity, these ratios are about 1 at a true root.
    ratios = np.abs(np.linalg.eigvals(np.linalg.solve(dispersion * jacobian, variance)))
    return bool(ratios.min() < VANISHED_SCORES)
