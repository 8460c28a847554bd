"""Corrected scores (Nakamura, 1990) for linear and Poisson regression, given only the mean of y.

Let U be drawn like the error, with covariance Σ. For a polynomial or an exponential f,
E[f(W + iU) | W] is unbiased for f(X). That is a normal expectation with the covariance −Σ, so
the usual closed forms give it.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from .._decision import Decision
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
from .._solve.equation import BlockwiseEquation
from .._solve.refinement import solve
from .._solve.solution import Control, Solution, Start
from .._thresholds import NEGATIVE_RESIDUAL_VARIANCE
from ..exceptions import NoSolutionError
from .method import Feature, PlainMethod, Result
from .weighted_corrected_score import corrected_exponential, corrected_loss

#: Fuller's modification removes the share 1 − α / n of the error. With this α the estimates have
#: finite moments, and nearly the least mean squared error.
_FULLER_ALPHA = 4


def _unbiased_moments(eta: Eta, block: Block) -> tuple[Array, Array, Array]:
    """Return unbiased estimates of the basis functions h(X) and of η(X), and a correction.

    The product of the first two, plus the correction, is unbiased for h(X) η(X).
    """
    basis = eta.basis
    readings = block.readings
    functions = basis.expected(readings, -block.error)  # (basis functions, rows)
    shift = batched.apply(block.error, eta.quadratic(readings)[1])  # Σ times η's gradient
    correction = np.zeros_like(functions)
    correction[1 : 1 + basis.n_noisy] = -shift
    curved_error = block.error[:, : basis.n_curved, : basis.n_curved]
    second_order = curved_error @ eta.hessian @ curved_error
    for row, (a, b) in zip(correction[1 + basis.n_noisy :], basis.pairs, strict=True):
        row += second_order[:, a, b] - readings[a] * shift[b] - readings[b] * shift[a]
    return functions, eta.of(functions), correction


def least_squares_scores(
    share: float, eta: Eta, block: Block, leverages: Array | None = None
) -> Array:
    """Return ``share`` times the corrected score, plus 1 − ``share`` times the naive score."""
    scores, value, correction = _unbiased_moments(eta, block)
    if leverages is not None:
        correction *= 1 - leverages[block.rows]
    scores *= share * (block.y - value)
    scores -= share * correction
    if share < 1:
        naive = eta.basis.expected(block.readings)
        scores += naive * ((1 - share) * (block.y - eta.of(naive)))
    return scores


def poisson_scores(eta: Eta, block: Block) -> Array:
    mean, centre, covariance = corrected_exponential(eta, block, 1.0)
    scores = eta.basis.expected(block.readings, -block.error)
    scores *= block.y
    return scores - mean * eta.basis.expected(centre, covariance)


def true_loss(family: Family, eta: Eta, block: Block) -> Array:
    """Estimate, without bias, the loss that each row would have at its true values."""
    if isinstance(family, Binomial):
        return corrected_loss(eta, block)[0]
    _, value, correction = _unbiased_moments(eta, block)
    if family.is_least_squares:
        return ((block.y - value) ** 2 + eta.of(correction)) * family.scale**2
    return corrected_exponential(eta, block, 1.0)[0] - block.y * value


def _less_offset(block: Block) -> Array:
    return block.y - block.with_offset(np.zeros(1))


def _normal_equations(problem: Problem, leverages: Array) -> tuple[Array, Array]:
    """Return the corrected XᵀX and Xᵀy. A row with leverage h is corrected for 1 − h of its Σ."""
    model = problem.model
    groups = (replace(g, weights=g.weights * (1 - leverages[g.rows])) for g in problem.groups)
    equation = BlockwiseEquation(problem.with_groups(groups), partial(least_squares_scores, 1.0))
    cross_products, jacobian = equation.value_and_jacobian(np.zeros(problem.n_terms))
    gram = -(jacobian + jacobian.T) / 2
    # The share h of each row's weight goes to the uncorrected products of its unbiased terms.
    for block in problem.blocks():
        terms = model.per_term(model.basis.expected(block.readings, -block.error), block.factors)
        weights = block.weights * leverages[block.rows]
        gram += batched.gram(terms, weights)
        cross_products += terms @ (weights * _less_offset(block))
    return gram, cross_products


def _moment_matrices(problem: Problem) -> tuple[Array, Array]:
    """Return the naive and the corrected second moments of the terms and, last, y."""
    y_squared = 0.0
    cross_products = np.zeros(problem.n_terms)
    for block, design in problem.designs:
        y = _less_offset(block)
        y_squared += block.weights @ y**2
        cross_products += design @ (block.weights * y)
    # A trace of residual variance keeps an exact fit from hiding an impossible error.
    y_squared *= 1 + 1e-9

    def bordered(gram: Array, border: Array) -> Array:
        return np.block([[gram, border[:, None]], [border, y_squared]])

    corrected = _normal_equations(problem.with_mean_outcomes or problem, problem.recorded.leverages)
    return bordered(problem.gram + problem.penalty.hessian, cross_products), bordered(*corrected)


def _fuller_share(naive: Array, corrected: Array, n: float) -> tuple[float, Decision]:
    """Choose the share of the correction to apply, given the two moment matrices."""
    # At this share, the moment matrix of the terms and y would become singular.
    limit = 1 / max(batched.relative_eigh(naive - corrected, naive)[0][-1], 1e-300)
    if limit < 1 - NEGATIVE_RESIDUAL_VARIANCE / n**0.5:
        raise NoSolutionError(
            f"The data cannot bear the stated error: at about {limit:.0%} of it, the true "
            "values would explain y perfectly.",
            limit,
        )
    threshold = 1 + 1 / n
    share = max(1 - _FULLER_ALPHA / n, 0.5) * min(1, limit / threshold)
    return share, Decision(
        subject="Fuller's modification",
        question="Must the correction be cut to leave a positive residual variance?",
        answer=f"Yes, to {share:.1%}" if limit < threshold else "No",
        test="multiple of the error variance at which X would explain y perfectly",
        statistic=limit,
        threshold=threshold,
    )


def _least_squares(problem: Problem) -> Result[None]:
    """Solve the corrected normal equations, with Fuller's modification extended to polynomials."""
    recorded = problem.recorded
    residual_df = (recorded.n_subjects or recorded.effective_size) * recorded.residual_share
    naive, corrected = _moment_matrices(problem)
    share, decision = _fuller_share(naive, corrected, residual_df)
    moments = naive + share * (corrected - naive)
    bread = np.linalg.pinv(moments[:-1, :-1], rtol=1e-15, hermitian=True)
    coef = bread @ moments[-1, :-1]
    scores = partial(least_squares_scores, share, leverages=recorded.leverages)
    contributions = BlockwiseEquation(problem, scores).contributions(coef)
    contributions = problem.penalty.apply_to_rows(contributions, coef, problem.weights)
    # One Newton step on all the rows removes the error of binning.
    coef = coef + bread @ contributions.sum(axis=1)

    def response(other: Problem) -> Array:
        return bread @ BlockwiseEquation(other, scores).value(coef)

    solution = Solution(coef, bread @ contributions, response, Status.CONVERGED, 1)
    return Result(solution, None, decisions=(decision,))


class CorrectedScore(PlainMethod):
    title = "Corrected score"
    label = "corrected score"
    families = (Gaussian, Poisson)
    features = frozenset(
        {
            Feature.NOISY_PRODUCTS,
            Feature.DIFFERENTIAL_VARIANCE,
            Feature.DIFFERENTIAL_INFORMATIVE_BARS,
            Feature.MISCLASSIFICATION,
            Feature.SMALL_COUNTS,
            Feature.UNVALIDATED,
        }
    )

    @staticmethod
    def takes(problem: Problem) -> bool:
        """Tell whether another method can fall back on this one for the problem."""
        if problem.marginal or problem.model.measurement.berkson.any():
            return False
        return problem.model.has_corrected_loss

    def solve(self, problem: Problem, start: Start, control: Control) -> Result[None]:
        if problem.model.family.is_least_squares:
            return _least_squares(problem)
        return Result(solve(lambda _: poisson_scores, problem, start, control), None)
