"""Make the ordinary fit, which takes the readings as true, and diagnose separation."""

from dataclasses import dataclass
from itertools import count

import numpy as np

from .._model.problem import Problem
from .._numerics.batched import Array
from .._numerics.newton import newton
from .._numerics.status import Status
from .._progress import report
from .loss import SEPARATING_STEP, Loss
from .solution import Solution, Start, inverse_among

MAX_ITER = 200
#: A gain in the mean log-likelihood under this counts as none.
_NO_GAIN = 1e-10
#: So does a move of a row's η under this.
_NO_MOVE = 1e-5
#: In a search from zero, a row with a standardised term this large would look separated.
_EXTREME_TERM = 1e4


@dataclass(frozen=True)
class OrdinaryFit:
    coef: Array
    information: Array
    status: Status
    n_iter: int
    #: A mask over ``Problem.rows`` of the rows that the terms fit perfectly, if any.
    separated: Array | None = None
    dispersion: float = 1.0
    mean_curvature: float | None = None

    @property
    def start(self) -> Start:
        return Start(self.coef, self.information, self.dispersion, self.mean_curvature)


def maximise(
    problem: Problem,
    tol: float = 1e-8,
    max_iter: int = MAX_ITER,
    start: Array | None = None,
    loss: Loss | None = None,
) -> OrdinaryFit:
    """Maximise the problem's penalised likelihood, or else another loss for its rows."""
    loss = loss or Loss.of(problem)
    steps = count(1)
    separated = None

    def is_separated(coef: Array, gradient: Array, step: Array) -> bool:
        nonlocal separated
        report("Ordinary fit", f"step {next(steps)}")
        separated = _separated_rows(loss, coef, gradient, step)
        return separated is not None

    start = _start(loss) if start is None else start
    lasso = problem.penalty.lasso if problem.penalty.has_lasso else None
    result = newton(
        loss.penalised, start, tol=tol, max_iter=max_iter, is_unbounded=is_separated, lasso=lasso
    )
    coef, information = result.point, result.information
    dispersion = loss.dispersion(coef, information)
    curvature = loss.mean_curvature(coef, information)
    return OrdinaryFit(
        coef, information, result.status, result.n_iter, separated, dispersion, curvature
    )


def _start(loss: Loss) -> Array:
    """Start from the fit to the rows without an extreme term, or else to the pilot's."""
    problem = loss.problem
    initial = loss.initial()
    if not loss.is_sum_over_rows:
        # A sample of the rows would have other risk sets.
        return initial
    easier = problem.pilot
    if problem.gram.max() > _EXTREME_TERM:
        sizes = np.concatenate([np.abs(design).max(axis=0) for _, design in problem.designs])
        usual = sizes < _EXTREME_TERM
        if not usual.all() and all(mask.any() for mask in problem.by_group(usual)):
            easier = problem.restricted(np.arange(problem.n_terms), usual)
    if easier is problem:
        return initial
    fit = maximise(easier, loss=loss.on(easier))
    if fit.status is not Status.CONVERGED:
        return initial
    if easier is problem.pilot:
        return fit.coef
    return max(initial, fit.coef, key=lambda coef: loss.penalised(coef)[0])


def _separated_rows(loss: Loss, coef: Array, gradient: Array, step: Array) -> Array | None:
    """Return a mask of the rows that the terms fit perfectly, if this Newton step shows separation.

    Such a step gains no likelihood, yet moves some rows towards a perfect fit and none away.
    """
    if gradient @ step < _NO_GAIN and not loss.problem.penalty:
        gains = loss.gains(step)
        if gains.max() > SEPARATING_STEP and gains.min() > -_NO_MOVE:
            return gains > 1e-3
    return np.ones(len(loss.problem), bool) if loss.has_diverged(coef) else None


def ordinary_solution(problem: Problem, fit: OrdinaryFit, loss: Loss | None = None) -> Solution:
    """Add each row's influence to an ordinary fit, or to the maximum of another loss."""
    loss = loss or Loss.of(problem)
    inverse = inverse_among(fit.information, problem.penalty.active(fit.coef), hermitian=True)
    influences = [
        inverse @ problem.penalty.apply_to_rows(scores, fit.coef, block.weights)
        for block, scores in loss.row_scores(fit.coef)
    ]
    return Solution(
        fit.coef,
        np.hstack(influences),
        lambda other: inverse @ loss.on(other).penalised(fit.coef)[1],
        fit.status,
        fit.n_iter,
    )
