"""The fit that takes the readings as true, and the diagnosis of separation."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from .._model.family import Y
from .._model.problem import Problem
from .._model.risk_sets import RiskSets
from .._numerics.batched import Array, gram
from .._numerics.status import Status
from .._progress import report
from .solution import Solution, Start

MAX_ITER = 200
#: A Newton step that gains less log-likelihood than the first, yet moves some row's η towards a
#: perfect fit by the second and none away by the third, shows separation.
_NO_GAIN, _TOWARDS, _AWAY = 1e-10, 0.03, 1e-5
#: From zero, a row with a standardised term this large would pass for a separated one.
_WILD = 1e4
#: Log hazards this far apart are on their way to infinity, and soon past a float's range.
_ENDLESS = 250.0

#: A concave objective in η, with its score and curvature, as ``Family.expansion`` gives them.
Expansion = Callable[[Y, Array], tuple[Array, Array, Array]]


@dataclass(frozen=True)
class OrdinaryFit:
    coef: Array
    information: Array
    status: Status
    n_iter: int
    #: A mask over ``Problem.rows`` of the rows that the terms fit perfectly, if any.
    separated: Array | None = None
    dispersion: float = 1.0

    @property
    def start(self) -> Start:
        return Start(self.coef, self.information, self.dispersion)


def _evaluate(problem: Problem, expansion: Expansion, coef: Array) -> tuple[float, Array, Array]:
    gradient, information = -problem.penalty * coef, np.diag(problem.penalty)
    objective = 0.5 * gradient @ coef
    if problem.risk_sets:
        own = problem.partial(coef)
        return objective + own.log_likelihood, gradient + own.score, information + own.information
    for block, design in problem.designs:
        logs, score, curvature = expansion(block.y, block.with_offset(coef @ design))
        objective += block.weights @ logs
        gradient += design @ (block.weights * score)
        information += gram(design, block.weights * curvature)
    return float(objective), gradient, information


def _start(problem: Problem, expansion: Expansion) -> Array:
    zero, easier, first = np.zeros(len(problem.penalty)), problem.pilot, problem.groups[0]
    if problem.risk_sets:
        return zero
    if np.ndim(first.y):
        offset = 0.0 if first.offset is None else np.quantile(first.offset, 0.9)
        zero[0] = problem.model.family.start(float(np.mean(first.y))) - offset
    if problem.gram.max() > _WILD:
        tame = np.concatenate([np.abs(design).max(axis=0) < _WILD for _, design in problem.designs])
        if not tame.all() and all(mask.any() for mask in problem.by_group(tame)):
            easier = problem.restricted(np.arange(len(zero)), tame)
    if easier is problem or (fit := maximise(easier, expansion)).status is not Status.CONVERGED:
        return zero
    if easier is problem.pilot:
        return fit.coef
    return max(zero, fit.coef, key=lambda coef: _evaluate(problem, expansion, coef)[0])


def maximise(
    problem: Problem,
    expansion: Expansion,
    tol: float = 1e-8,
    max_iter: int = MAX_ITER,
    start: Array | None = None,
) -> OrdinaryFit:
    """Newton's method with step halving."""
    fit, family = (
        _newton(
            problem,
            expansion,
            tol,
            max_iter,
            _start(problem, expansion) if start is None else start,
        ),
        problem.model.family,
    )
    if problem.risk_sets or not np.ndim(problem.groups[0].y):
        return fit
    scores = (
        (b, family.score(b.y, b.with_offset(fit.coef @ design))) for b, design in problem.designs
    )
    squares = sum(block.weights @ own**2 for block, own in scores)
    return replace(fit, dispersion=max(squares / fit.information[0, 0], 1e-12))


def _newton(
    problem: Problem, expansion: Expansion, tol: float, max_iter: int, coef: Array
) -> OrdinaryFit:
    objective, gradient, information = _evaluate(problem, expansion, coef)
    for iteration in range(1, max_iter + 1):
        report("Ordinary fit", f"step {iteration}")
        step = np.linalg.lstsq(information, gradient, rcond=1e-15)[0]
        if np.abs(step).max() < tol * max(1, np.abs(coef).max()):
            return OrdinaryFit(coef + step, information, Status.CONVERGED, iteration)
        if gradient @ step < _NO_GAIN and not problem.penalty.any():
            gains = _towards_perfect_fit(problem, step)
            if gains.max() > _TOWARDS and gains.min() > -_AWAY:
                return OrdinaryFit(coef, information, Status.SEPARATED, iteration, gains > 1e-3)
        if (sets := problem.risk_sets) and np.ptp((coef @ problem.design)[sets.cases]) > _ENDLESS:
            every = np.ones(len(problem), bool)
            return OrdinaryFit(coef, information, Status.SEPARATED, iteration, every)
        for _ in range(50):
            trial = _evaluate(problem, expansion, coef + step)
            if trial[0] >= objective - 1e-13 * max(1, abs(objective)):
                break
            step /= 2
        coef, (objective, gradient, information) = coef + step, trial
    return OrdinaryFit(coef, information, Status.MAX_ITER, max_iter)


def _towards_perfect_fit(problem: Problem, step: Array) -> Array:
    """How far a step moves each row's η that way. Where no way is perfect, any move is away."""
    if sets := problem.risk_sets:
        return _towards_certain_cases(sets, step @ problem.design)
    gains = []
    for block, design in problem.designs:
        side, change = problem.model.family.perfect_fit(block.y), step @ design
        gains.append(np.where(side, side * change, -np.abs(change)))
    return np.concatenate(gains)


def _towards_certain_cases(sets: RiskSets, change: Array) -> Array:
    """Rows that fall behind all their group's cases can be set aside. No other move can."""
    behind = np.where(sets.start < sets.stop, sets.largest(change, sets.cases) - change, 0)
    if np.abs(behind[sets.cases]).max() > _TOWARDS or behind.min() < -_TOWARDS:
        return np.ones(len(change))
    return np.maximum(behind, 0)


def ordinary_solution(problem: Problem, fit: OrdinaryFit) -> Solution:
    family = problem.model.family
    inverse = np.linalg.pinv(fit.information, rtol=1e-15, hermitian=True)
    shrink = (problem.penalty * fit.coef)[:, None]
    scores: Iterable[Array] = (
        block.weights
        * (family.score(block.y, block.with_offset(fit.coef @ design)) * design - shrink)
        for block, design in problem.designs
    )
    if problem.risk_sets:
        scores = [problem.partial(fit.coef).residuals - shrink * problem.weights]
    return Solution(
        fit.coef,
        np.hstack([inverse @ each for each in scores]),
        lambda other: inverse @ _evaluate(other, family.expansion, fit.coef)[1],
        fit.status,
        fit.n_iter,
    )
