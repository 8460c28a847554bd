"""Newton's method, for a concave objective or for Fisher scoring."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .active_set import lasso_step
from .batched import Array
from .status import Status

#: From a point to the objective, the gradient and the information. Scoring needs no objective.
Evaluate = Callable[[Array], tuple[float | None, Array, Array]]

_MAX_HALVINGS = 50


@dataclass(frozen=True)
class NewtonResult:
    point: Array
    #: These two are from before the last step, which is negligible if the search converged.
    value: float | None
    information: Array
    status: Status
    n_iter: int


def _minimum_norm_step(information: Array, gradient: Array) -> Array:
    return np.linalg.lstsq(information, gradient, rcond=1e-15)[0]


def newton(
    evaluate: Evaluate,
    point: Array,
    *,
    tol: float,
    max_iter: int,
    step_size: Callable[[Array], float] | None = None,
    is_unbounded: Callable[[Array, Array, Array], bool] | None = None,
    solve: Callable[[Array, Array], Array] = _minimum_norm_step,
    lasso: Array | None = None,
) -> NewtonResult:
    """Step until no entry moves by ``tol``, which is relative to the largest entry beyond 1.

    A step is shortened to a ``step_size`` of 1, and is then halved while the objective falls.
    ``is_unbounded(point, gradient, step)`` stops a search that has no finite maximum.
    ``lasso`` has the strengths of an L1 penalty, which the objective holds and the gradient lacks.
    """
    value, gradient, information = evaluate(point)
    for iteration in range(1, max_iter + 1):
        if lasso is None:
            step = solve(information, gradient)
        else:
            step = lasso_step(information, gradient, point, lasso)
        if np.abs(step).max(initial=0) < tol * np.abs(point).max(initial=1):
            return NewtonResult(point + step, value, information, Status.CONVERGED, iteration)
        if is_unbounded and is_unbounded(point, gradient, step):
            return NewtonResult(point, value, information, Status.SEPARATED, iteration)
        if step_size:
            step /= max(1.0, step_size(step))
        for _ in range(_MAX_HALVINGS):
            trial = evaluate(point + step)
            if value is None or trial[0] is None or trial[0] >= value - 1e-13 * max(1, abs(value)):
                break
            step /= 2
        point = point + step
        value, gradient, information = trial
    return NewtonResult(point, value, information, Status.MAX_ITER, max_iter)
