"""The corrected scores of least squares and of counts, which assume only the mean of y.

For a polynomial or an exponential f, E[f(W + iU) | W] is unbiased for f(X). That is a normal
expectation with the covariance −Σ, so the usual closed forms give it.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from .._model.binomial import Binomial
from .._model.block import Block
from .._model.family import Family
from .._model.gaussian import Gaussian
from .._model.poisson import Poisson
from .._model.problem import Problem
from .._numerics import batched
from .._numerics.basis import Eta
from .._numerics.batched import Array
from .._numerics.status import Status
from .._solve.equation import Equation
from .._solve.refinement import solve
from .._solve.solution import Control, Solution, Start
from .._thresholds import NEGATIVE_RESIDUAL_VARIANCE
from ..exceptions import NoSolutionError
from .method import Feature, PlainMethod, Result
from .weighted_corrected_score import corrected_exponential, corrected_loss

#: Fuller's constant. With it the estimates have finite moments, and about the least squared error.
_FULLER = 4


def _moments(eta: Eta, block: Block) -> tuple[Array, Array, Array]:
    """Unbiased estimates of the functions and of η, and what their product needs beside those."""
    basis, readings, error = eta.basis, block.readings, block.error
    functions = basis.expected(readings, -error)
    shift, excess = batched.apply(error, eta.quadratic(readings)[1]), np.zeros_like(functions)
    excess[1 : 1 + basis.n_noisy] = -shift
    corner = error[:, : basis.n_curved, : basis.n_curved]
    bent = corner @ eta.hessian @ corner
    for row, (a, b) in zip(excess[1 + basis.n_noisy :], basis.pairs, strict=True):
        row += bent[:, a, b] - readings[a] * shift[b] - readings[b] * shift[a]
    return functions, eta.of(functions), excess


def least_squares_scores(
    share: float, eta: Eta, block: Block, leverages: Array | None = None
) -> Array:
    """That share of the corrected score, and the rest of the ordinary one."""
    functions, value, excess = _moments(eta, block)
    if leverages is not None:
        excess *= 1 - leverages[block.rows]
    functions *= share * (block.y - value)
    functions -= share * excess
    if share < 1:
        plain = eta.basis.expected(block.readings)
        functions += plain * ((1 - share) * (block.y - eta.of(plain)))
    return functions


def poisson_scores(eta: Eta, block: Block) -> Array:
    mean, centre, covariance = corrected_exponential(eta, block, 1.0)
    scores = eta.basis.expected(block.readings, -block.error)
    scores *= block.y
    return scores - mean * eta.basis.expected(centre, covariance)


def true_loss(family: Family, eta: Eta, block: Block) -> Array:
    """An unbiased estimate of each row's loss on its true values."""
    if isinstance(family, Binomial):
        return corrected_loss(eta, block)[0]
    _, value, excess = _moments(eta, block)
    if family.is_least_squares:
        return ((block.y - value) ** 2 + eta.of(excess)) * family.scale**2
    return corrected_exponential(eta, block, 1.0)[0] - block.y * value


def _normal_equations(problem: Problem, leverages: Array) -> tuple[Array, Array]:
    """The matrix and the right side, in which a row's error counts by one less its leverage."""
    model = problem.model
    groups = (replace(g, weights=g.weights * (1 - leverages[g.rows])) for g in problem.groups)
    equation = Equation(problem.with_groups(groups), partial(least_squares_scores, 1.0))
    right, slope = equation.value_and_jacobian(np.zeros(problem.n_terms))
    matrix = -(slope + slope.T) / 2
    # The rest of each row's weight goes to the products of its unbiased terms, as they stand.
    for block in problem.blocks():
        terms = model.per_term(model.basis.expected(block.readings, -block.error), block.factors)
        weights = block.weights * leverages[block.rows]
        matrix += batched.gram(terms, weights)
        right += terms @ (weights * (block.y - block.with_offset(np.zeros(1))))
    return matrix, right


def _least_squares(problem: Problem) -> Solution:
    """With Fuller's modification, extended to polynomials."""
    recorded = problem.recorded
    size = (recorded.n_subjects or recorded.effective_size) * recorded.residual_share
    matrix, right = _normal_equations(problem.with_mean_outcomes or problem, recorded.leverages)
    ys = [block.y - block.with_offset(np.zeros(1)) for block, _ in problem.designs]
    pairs = list(zip(problem.designs, ys, strict=True))
    # The trace of scatter keeps an exact fit from hiding an impossible error.
    squares = (1 + 1e-9) * sum(block.weights @ y**2 for (block, _), y in pairs)
    crossed = np.sum([design @ (block.weights * y) for (block, design), y in pairs], axis=0)
    plain, corrected = (
        np.block([[gram, cross[:, None]], [cross, squares]])
        for gram, cross in (
            (problem.gram + problem.penalty.hessian, crossed),
            (matrix, right),
        )
    )
    # The share of the correction at which the terms and y would lose all their scatter.
    bearable = 1 / max(batched.relative_eigh(plain - corrected, plain)[0][-1], 1e-300)
    if bearable < 1 - NEGATIVE_RESIDUAL_VARIANCE / size**0.5:
        raise NoSolutionError(
            f"The data cannot bear the stated error: at about {bearable:.0%} of it, the true "
            "values would explain y perfectly.",
            bearable,
        )
    share = max(1 - _FULLER / size, 0.5) * min(1, bearable * size / (size + 1))
    moments = plain + share * (corrected - plain)
    bread = np.linalg.pinv(moments[:-1, :-1], rtol=1e-15, hermitian=True)
    coef = bread @ moments[-1, :-1]
    scores = partial(least_squares_scores, share, leverages=recorded.leverages)
    rows = Equation(problem, scores).contributions(coef)
    rows = problem.penalty.apply_to_rows(rows, coef, problem.weights)
    # One step on all the rows takes out what binning left.
    coef = coef + bread @ rows.sum(axis=1)
    return Solution(
        coef,
        bread @ rows,
        lambda other: bread @ Equation(other, scores).value(coef),
        Status.CONVERGED,
        1,
    )


class CorrectedScore(PlainMethod):
    title, label = "Corrected score", "corrected score"
    families = (Gaussian, Poisson)
    features = frozenset(
        {
            Feature.NOISY_PRODUCTS,
            Feature.DIFFERENTIAL_VARIANCE,
            Feature.DIFFERENTIAL_INFORMATIVE_BARS,
            Feature.MISCLASSIFICATION,
            Feature.UNVALIDATED,
        }
    )

    @staticmethod
    def takes(problem: Problem) -> bool:
        model = problem.model
        return model.has_corrected_loss and not (
            problem.marginal or model.measurement.berkson.any()
        )

    def solve(self, problem: Problem, start: Start, control: Control) -> Result[None]:
        if problem.model.family.is_least_squares:
            return Result(_least_squares(problem), None)
        return Result(solve(lambda _: poisson_scores, problem, start, control), None)
