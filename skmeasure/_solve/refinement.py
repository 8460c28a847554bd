"""Solve an estimating equation, refining any integral in it until its error is negligible."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from .._model.problem import Problem
from .._numerics.batched import Array
from .._numerics.quadrature import MAX_PRODUCT_DIMENSION, FixedRule, RandomRule, Rule
from .._numerics.status import Status
from .._progress import report
from .continuation import LostRoot, RootFinder
from .equation import BlockwiseEquation
from .jacobian import Scores
from .solution import Control, Solution, Start

IntegralScores = Callable[[Rule, Problem], Scores]

#: How far, in standard errors, a finer quadrature rule may still move a coefficient.
_QUADRATURE_TOL = 0.003
#: Nor may it move a standardised coefficient by more than this, unless a curve makes digits dear.
_ABSOLUTE_TOL = 1e-4
#: The first quadrature rule has this many nodes an axis, and each later one twice as many.
_FIRST_ORDER = 6
#: Monte Carlo starts with this many antithetic pairs of draws a row, and stops at the second.
_FIRST_PAIRS = 2
_MAX_PAIRS = 2048


def solve(
    scores: Callable[[Problem], Scores], problem: Problem, start: Start, control: Control
) -> Solution:
    """Solve with scores that hold no integral."""

    def build(problem: Problem) -> BlockwiseEquation:
        return BlockwiseEquation(problem, scores(problem))

    finder = RootFinder(start, control)
    return finder.solution(build, finder.solve(build, problem))


def solve_integral(
    scores: IntegralScores, dimension: int, problem: Problem, start: Start, control: Control
) -> Solution:
    integrate = solve_by_draws if dimension > MAX_PRODUCT_DIMENSION else solve_by_quadrature
    return integrate(scores, dimension, problem, start, control)


def _equation(
    scores: IntegralScores, rule: Rule, dimension: int, n_jobs: int | None, problem: Problem
) -> BlockwiseEquation:
    pieces = problem.model.basis.n_pieces
    return BlockwiseEquation(problem, scores(rule, problem), rule.size(dimension) * pieces, n_jobs)


def solve_by_quadrature(
    scores: IntegralScores, dimension: int, problem: Problem, start: Start, control: Control
) -> Solution:
    return refine(scores, dimension, problem, start, control)[0]


def refine(
    scores: IntegralScores, dimension: int, problem: Problem, start: Start, control: Control
) -> tuple[Solution, FixedRule, Array]:
    """Return the solution by quadrature, the rule that it needed, and its Jacobian.

    The rule is chosen on the small pilot problem, so all the rows are solved only once.
    """
    if problem.penalty.has_lasso:
        # The information may be singular. Each term's alone gives the least that its SE could be.
        variances = start.dispersion / np.diag(start.information)
    else:
        variances = np.diag(np.linalg.pinv(start.information)) * start.dispersion
    tolerance = _QUADRATURE_TOL * np.sqrt(variances / problem.effective_size)
    if not problem.model.basis.curves:
        tolerance = np.minimum(tolerance, _ABSOLUTE_TOL)
    finder = RootFinder(start, control)
    rule = FixedRule(_FIRST_ORDER)
    sample = problem if problem.penalty.has_lasso else problem.pilot
    root = None
    while True:
        build = partial(_equation, scores, rule, dimension, 1)
        try:
            root = finder.solve(build, sample, root)
        except LostRoot:
            if sample is problem:
                raise
            sample = problem
            root = finder.follow(build, problem, control.tol)
        finer = FixedRule(2 * rule.order)
        if not root.converged or finer.size(dimension) == rule.size(dimension):
            break
        change = _equation(scores, finer, dimension, 1, sample).value(root.coef)
        if problem.penalty.has_lasso:
            change -= build(sample).value(root.coef)  # The scores are not zero at such a root.
        if (np.abs(root.bread @ change) < tolerance).all():
            break
        rule = finer
    if sample is not problem:
        root = finder.solve(build, problem, root)
    return finder.solution(build, root), rule, root.jacobian


def solve_by_draws(
    scores: IntegralScores, dimension: int, problem: Problem, start: Start, control: Control
) -> Solution:
    """Add draws until the Monte-Carlo error, judged from a second set of draws, is small."""
    finder = RootFinder(start, control)
    rule = RandomRule(_FIRST_PAIRS, control.seed())
    root = None
    while True:
        build = partial(_equation, scores, rule, dimension, control.n_jobs)
        root = finder.solve(build, problem, root)
        solution = finder.solution(build, root)
        twin = _equation(scores, rule.twin(), dimension, control.n_jobs, problem)
        gaps = build(problem).contributions(root.coef) - twin.contributions(root.coef)
        noise = root.bread @ gaps
        covariance = noise @ noise.T / 2
        error = (
            np.diag(covariance)[root.active] ** 0.5 / solution.standard_errors[root.active]
        ).max()
        report("Monte Carlo", f"{2 * rule.pairs} draws a row leave {error:.3f} SE")
        precise = error <= control.monte_carlo_tol
        if precise or not root.converged or rule.pairs == _MAX_PAIRS:
            status = Status.IMPRECISE if root.converged and not precise else solution.status
            return replace(solution, monte_carlo=covariance, status=status)
        needed = 1.2 * rule.pairs * (error / control.monte_carlo_tol) ** 2
        rule = replace(rule, pairs=min(math.ceil(needed), _MAX_PAIRS))
