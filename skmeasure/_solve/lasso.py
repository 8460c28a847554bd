"""Solve an estimating equation under an L1 penalty.

The score of each coefficient that is not zero must equal its penalty, with its sign, and no other
score may exceed its penalty. Taking the error out of the information can leave that indefinite, and
always does where the terms outnumber the rows. So the solution is a local one, at which the
information is positive among the active terms. As the penalty falls more terms enter, and the path
of such solutions may end. The fit then keeps a penalty a little above the one at which it ended.
"""

from dataclasses import dataclass

import numpy as np

from .._numerics.active_set import is_positive, lasso_step
from .._numerics.batched import Array
from .._progress import report
from ..exceptions import NoSolutionError
from .equation import Equation, OutOfRegion
from .solution import Control, Root, Start

#: The path's first step divides the penalty by this. A failure takes its square root.
_FIRST_RATIO = 2.0
#: The path ends where it cannot advance by this ratio.
_LEAST_RATIO = 1.05
#: Near that end the information is nearly singular, so the fit keeps this multiple of the penalty.
_MARGIN = 1.2
#: The solutions on the way are only starting points, so this tolerance is enough.
_WAYPOINT_TOL = 1e-3
#: Each Newton step must be under this fraction of the one before.
_CONTRACTION = 0.75
#: A step this short that fails to contract is rounding noise.
_ROUNDING_STEP = 1e-7
#: The fit of the unpenalised terms takes at most this many steps, each of which moves η by up to 1.
_NULL_STEPS = 50


@dataclass(frozen=True)
class _Point:
    """A solution for a multiple of the stated penalty."""

    multiple: float
    coef: Array
    #: Minus the equation's Jacobian, or an approximation to it.
    information: Array
    is_exact: bool = False
    converged: bool = True


class LassoPath:
    """The solutions of one equation at multiples of its penalty."""

    def __init__(self, equation: Equation, start: Start, control: Control) -> None:
        self.equation = equation
        self.penalty = equation.penalty
        self.start = start
        self.control = control
        self.n_iter = 0

    def solve(self, guess: Array) -> Root:
        """Start from ``guess``, and failing that from a penalty that keeps every term out."""
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            return self._root(_Point(1.0, guess, self.start.information), 1.0) or self._follow()

    def _follow(self) -> Root:
        path = [self._null_point()]
        ratio = _FIRST_RATIO
        while ratio >= _LEAST_RATIO:
            last = path[-1]
            target = max(1.0, last.multiple / ratio)
            if target == 1 and (root := self._root(last, target)):
                return root
            point = None if target == 1 else self._newton(last, target, _WAYPOINT_TOL)
            if point is None:
                ratio = (last.multiple / target) ** 0.5
            elif point.converged:
                path.append(point)
            else:
                return self._linearised(point)
        least = _MARGIN * path[-1].multiple
        for point in reversed(path):
            root = self._root(point, max(least, point.multiple))
            if root and root.coef[self.penalty.lasso > 0].any():
                return root
        raise _no_solution()

    def _null_point(self) -> _Point:
        """Fit the unpenalised terms alone, and find the least penalty that keeps the others out."""
        is_free = self.penalty.lasso == 0
        coef = np.where(is_free, self.start.coef, 0)
        try:
            for _ in range(_NULL_STEPS):
                value, jacobian = self.equation.value_and_jacobian(coef)
                step = np.zeros_like(coef)
                step[is_free] = -np.linalg.solve(jacobian[np.ix_(is_free, is_free)], value[is_free])
                length = self.start.length(step)
                if length < _WAYPOINT_TOL:
                    ratios = np.abs(value[~is_free]) / self.penalty.lasso[~is_free]
                    return _Point(float(ratios.max(initial=1)), coef, -jacobian, is_exact=True)
                coef = coef + step / max(1.0, length)
        except (OutOfRegion, np.linalg.LinAlgError):
            pass
        raise _no_solution()

    def _root(self, guess: _Point, multiple: float) -> Root | None:
        """Return the solution near ``guess``, or None if there is none or it is unstable."""
        point = self._newton(guess, multiple, self.control.tol)
        if point is None:
            return None
        root = self._linearised(point)
        is_stable = is_positive(-root.jacobian[np.ix_(root.active, root.active)])
        return root if is_stable or not root.converged else None

    def _linearised(self, point: _Point) -> Root:
        _, jacobian, contributions = self.equation.linearise(point.coef)
        jacobian = jacobian - np.diag((point.multiple - 1) * self.penalty.strengths)
        return Root(
            point.coef, jacobian, contributions, point.converged, self.penalty, point.multiple
        )

    def _step(self, information: Array, value: Array, coef: Array, multiple: float) -> Array:
        """Return Newton's step. The equation holds the stated ridge, and the rest is added here."""
        if not np.isfinite(value).all():
            raise OutOfRegion
        ridge = (multiple - 1) * self.penalty.strengths
        if ridge.any():
            information = information + np.diag(ridge)
        return lasso_step(information, value - ridge * coef, coef, multiple * self.penalty.lasso)

    def _newton(self, guess: _Point, multiple: float, tol: float) -> _Point | None:
        """Take Newton steps with Broyden's updates, as long as they contract.

        A step that fails is tried again with a fresh Jacobian, and then gives None.
        """
        coef = guess.coef
        information = guess.information
        is_exact = guess.is_exact
        value = None
        step = None
        while True:
            try:
                value = self.equation.value(coef) if value is None else value
                step = self._step(information, value, coef, multiple) if step is None else step
                length = self.start.length(step)
                if length < tol:
                    return _Point(multiple, coef + step, information)
                if self.n_iter >= self.control.max_iter:
                    return _Point(multiple, coef, information, converged=False)
                self.n_iter += 1
                report("Solving", f"step {self.n_iter}")
                new_value = self.equation.value(coef + step)
                moved = np.flatnonzero(step)
                surprise = value - new_value - information[:, moved] @ step[moved]
                direction = self.start.metric[:, moved] @ step[moved] / length**2
                updated = information + np.outer(surprise, direction)
                next_step = self._step(updated, new_value, coef + step, multiple)
                if self.start.length(next_step) < _CONTRACTION * length:
                    coef, value, information, step = coef + step, new_value, updated, next_step
                    is_exact = False
                    continue
                if length < _ROUNDING_STEP:
                    return _Point(multiple, coef, information)
            except (OutOfRegion, np.linalg.LinAlgError):
                pass
            if is_exact or value is None:
                return None
            information = -self.equation.value_and_jacobian(coef)[1]
            is_exact = True
            step = None


def _no_solution() -> NoSolutionError:
    return NoSolutionError(
        "The data cannot bear the stated error: under the L1 penalty, no alpha gives a stable fit "
        "with any term in it."
    )
