"""Corrected scores (Nakamura, 1990) for linear and Poisson regression, given only the mean of y.

Let U be drawn like the error, with covariance Σ. For a polynomial or an exponential f,
E[f(W + iU) | W] is unbiased for f(X). That is a normal expectation with the covariance −Σ, so
the usual closed forms give it. Under a multiplicative error the readings are logarithms, and the
powers of X are exponentials.

Where readings are censored, the score of a function h is that of q h, where q is the taper. For any
g, the function f(W − Σ∇) g is unbiased for f(X) E[g(W) | X]. So only the multipliers of y and of
η's parts change, by Leibniz's rule.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from .._decision import Decision
from .._model.binomial import Binomial
from .._model.block import Block
from .._model.family import Family
from .._model.gaussian import Gaussian
from .._model.outcome_bars import OutcomeBars
from .._model.penalty import Penalty
from .._model.poisson import Poisson
from .._model.problem import Problem
from .._model.taper import Taper
from .._numerics import batched
from .._numerics.basis import Basis, Eta
from .._numerics.batched import Array
from .._numerics.status import Status
from .._solve.equation import BlockwiseEquation
from .._solve.refinement import solve
from .._solve.solution import Control, Solution, Stabilization, Start
from .._solve.stabilization import IS_RAISED, greatest_rise
from .._thresholds import MAX_PENALTY_SHARE
from ..exceptions import NoSolutionError
from .method import Feature, PlainMethod, Result
from .weighted_corrected_score import corrected_exponential, corrected_loss

#: Where the penalty is raised, it passes the singular point by at least this part of its share.
_LEAST_MARGIN = 0.5


def _unbiased_functions(basis: Basis, block: Block) -> Array:
    """Return unbiased estimates of the basis functions h(X), with shape (functions, rows)."""
    if not basis.curves:
        return basis.expected(block.readings, -block.error)
    exponents = np.asarray(basis.curves.exponents)
    functions = basis.expected(block.readings)
    variances = np.einsum("ca,nab,cb->cn", exponents, block.error, exponents)
    functions[1 + basis.n_noisy :] *= np.exp(-variances / 2)
    return functions


def _unbiased_moments(eta: Eta, block: Block) -> tuple[Array, Array, Array]:
    """Return unbiased estimates of the basis functions h(X) and of η(X), and a correction.

    The product of the first two, plus the correction, is unbiased for h(X) η(X).
    """
    basis = eta.basis
    readings = block.readings
    functions = _unbiased_functions(basis, block)
    shift = batched.apply(block.error, eta.quadratic(readings)[1])  # Σ times η's gradient
    correction = np.zeros_like(functions)
    correction[1 : 1 + basis.n_noisy] = -shift
    curved_error = block.error[:, : basis.n_curved, : basis.n_curved]
    second_order = curved_error @ eta.hessian @ curved_error
    for row, (a, b) in zip(correction[1 + basis.n_noisy :], basis.pairs, strict=False):
        row += second_order[:, a, b] - readings[a] * shift[b] - readings[b] * shift[a]
    if basis.curves:
        exponents = np.asarray(basis.curves.exponents)
        exponentials = functions[1 + basis.n_noisy :]
        parts = eta.higher * exponentials  # Each exponential's part of η.
        correction[1 : 1 + basis.n_noisy] -= batched.apply(block.error, exponents.T @ parts)
        overlap = np.expm1(-exponents @ block.error @ exponents.T)
        correction[1 + basis.n_noisy :] = exponentials * (
            batched.apply(overlap, parts) - exponents @ shift
        )
    return functions, eta.of(functions), correction


def _tapered(taper: Taper, eta: Eta, block: Block) -> tuple[Eta, Block]:
    """Return the η and the y whose least-squares scores are the tapered scores of these."""
    basis = eta.basis
    readings = block.readings
    exponents = np.asarray(basis.curves.exponents if basis.curves else [])
    shifts = [-batched.apply(block.error, a[:, None]) for a in exponents]
    taper = taper.allowing(np.zeros((basis.n_noisy, 1)), *shifts)
    weight = taper(readings)
    gradient, hessian = taper.derivatives(readings)
    gradient = batched.apply(block.error, gradient)
    level = weight * eta.level - batched.dot(eta.slopes, gradient)
    slopes = weight * eta.slopes
    higher = eta.higher * ([taper(readings + shift) for shift in shifts] or weight)
    if basis.pairs:
        curved = slice(basis.n_curved)
        hessian = (block.error @ hessian @ block.error)[:, curved, curved]
        level += (eta.hessian * hessian).sum(axis=(1, 2)) / 2
        slopes[curved] -= batched.apply(eta.hessian, gradient[curved])
    return Eta(basis, level, slopes, higher), replace(block, y=weight * block.y)


def least_squares_scores(
    eta: Eta, block: Block, leverages: Array | None = None, bars: OutcomeBars | None = None
) -> Array:
    scores, value, correction = _unbiased_moments(eta, block)
    if bars:
        correction += bars.cross_moments(eta, block)
    if leverages is not None:
        correction *= 1 - leverages[block.rows]
    scores *= block.y - value
    scores -= correction
    return scores


def squared_residuals(eta: Eta, block: Block, bars: OutcomeBars) -> Array:
    """Estimate, without bias, the square of each row's true y less η at its true values."""
    _, value, correction = _unbiased_moments(eta, block)
    correction += 2 * bars.cross_moments(eta, block)
    return np.asarray((block.y - value) ** 2 + eta.of(correction) - bars.variances[block.rows])


def poisson_scores(eta: Eta, block: Block) -> Array:
    mean, centre, covariance = corrected_exponential(eta, block, 1.0)
    scores = eta.basis.expected(block.readings, -block.error)
    scores *= block.y
    return scores - mean * eta.basis.expected(centre, covariance)


def tapered_scores(problem: Problem, eta: Eta, block: Block) -> Array:
    """Return the corrected scores of censored readings. For counts, η must be linear."""
    taper = problem.model.measurement.taper(block)
    if problem.model.family.is_least_squares:
        leverages = problem.recorded.leverages
        return least_squares_scores(*_tapered(taper, eta, block), leverages=leverages)
    shift = batched.apply(block.error, eta.slopes) / 2
    taper = taper.allowing(shift, -shift)
    mean, centre, _ = corrected_exponential(eta, block, 1.0)
    observed = block.y * taper(block.readings + shift) * eta.basis.expected(block.readings)
    return observed - mean * taper(block.readings - shift) * eta.basis.expected(centre)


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
    ridge = replace(problem.penalty, stabilizer=None)
    scores = partial(least_squares_scores, bars=problem.outcome_bars)
    equation = BlockwiseEquation(problem.with_groups(groups, penalty=ridge), scores)
    cross_products, jacobian = equation.value_and_jacobian(np.zeros(problem.n_terms))
    gram = -(jacobian + jacobian.T) / 2
    # The share h of each row's weight goes to the uncorrected products of its unbiased terms.
    for block in problem.blocks():
        terms = model.per_term(_unbiased_functions(model.basis, block), block.factors)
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


def _refuse_excess_error(problem: Problem, naive: Array, corrected: Array) -> None:
    """Refuse an error that leaves y a negative residual variance, beyond what chance explains."""
    # At this share of the error, the moment matrix of the terms and y would become singular.
    limit = _singular_share(naive, corrected)
    if limit < 1 - greatest_rise(problem):
        raise NoSolutionError(
            f"The data cannot bear the stated error: at about {limit:.0%} of it, the true "
            "values would explain y perfectly.",
            limit,
        )
    if not problem.penalty.stabilizer:
        limit = _singular_share(naive[:-1, :-1], corrected[:-1, :-1])
        if limit <= 1:
            raise NoSolutionError(
                f"The data cannot bear the stated error: at about {limit:.0%} of it, the true "
                "terms would be collinear.",
                limit,
            )


def _singular_share(naive: Array, corrected: Array) -> float:
    return float(1 / max(batched.relative_eigh(naive - corrected, naive)[0][-1], 1e-300))


def _fuller_penalty(problem: Problem, corrected: Array) -> tuple[Penalty, tuple[Decision, ...]]:
    """Raise the stabilising penalty until y keeps a residual variance, as Fuller does."""
    stabilizer = problem.penalty.stabilizer
    if not stabilizer:
        return problem.penalty, ()
    recorded = problem.recorded
    # The exact terms have fitted the rest of the error, which is not corrected.
    residual_share = recorded.residual_share
    error = problem.covariate_sample.mean_error
    variance = residual_share * stabilizer.derivatives.variance_of_eta(error, len(corrected))
    limit = 1 + batched.least_ratio(corrected, variance)
    threshold = 1 + 1 / ((recorded.total_count or recorded.effective_size) * residual_share)
    kept = max(1 - stabilizer.share / residual_share, 1 - MAX_PENALTY_SHARE)
    if limit < threshold:
        # A polynomial's limit can be negative, so the margin below it must not shrink with it.
        kept = limit / threshold - (1 - kept) * max(limit / threshold, _LEAST_MARGIN)
    stabilizer = replace(stabilizer, share=(1 - kept) * residual_share)
    decision = Decision(
        subject="stabilising penalty",
        question=IS_RAISED,
        answer="Yes" if limit < threshold else "No",
        test="multiple of the error variance at which X would explain y perfectly",
        statistic=limit,
        threshold=threshold,
    )
    return replace(problem.penalty, stabilizer=stabilizer).stabilized(error), (decision,)


def _least_squares(problem: Problem) -> Result[None]:
    """Solve the corrected normal equations, whose stabilising penalty is Fuller's modification."""
    naive, corrected = _moment_matrices(problem)
    _refuse_excess_error(problem, naive, corrected)
    penalty, decisions = _fuller_penalty(problem, corrected)
    gram = corrected[:-1, :-1]  # It holds the ridge.
    if penalty.matrix is not None:
        gram = gram + penalty.matrix
    bread = np.linalg.pinv(gram, rtol=1e-15, hermitian=True)
    coef = bread @ corrected[-1, :-1]
    scores = partial(
        least_squares_scores, leverages=problem.recorded.leverages, bars=problem.outcome_bars
    )
    contributions = BlockwiseEquation(problem, scores).contributions(coef)
    contributions = penalty.apply_to_rows(contributions, coef, problem.weights)
    # One Newton step on all the rows removes the error of binning.
    coef = coef + bread @ contributions.sum(axis=1)

    def response(other: Problem) -> Array:
        return bread @ BlockwiseEquation(other, scores).value(coef)

    def multiplied_response(other: Problem, multipliers: Array) -> Array:
        return bread @ BlockwiseEquation(other, scores).multiplied_sums(coef, multipliers)

    solution = Solution(
        coef,
        bread @ contributions,
        response,
        Status.CONVERGED,
        n_iter=1,
        stabilization=Stabilization.of(penalty, bread),
        multiplied_response=multiplied_response,
    )
    return Result(solution, None, decisions=decisions)


class CorrectedScore(PlainMethod):
    title = "Corrected score"
    label = "corrected score"
    families = (Gaussian, Poisson)
    features = frozenset(
        {
            Feature.NOISY_PRODUCTS,
            Feature.MULTIPLICATIVE_ERROR,
            Feature.CENSORING,
            Feature.DIFFERENTIAL_VARIANCE,
            Feature.DIFFERENTIAL_INFORMATIVE_BARS,
            Feature.MISCLASSIFICATION,
            Feature.OUTCOME_BARS,
            Feature.SMALL_COUNTS,
            Feature.UNVALIDATED,
            Feature.LASSO,
        }
    )

    @classmethod
    def supports(cls, family: type[Family], features: Iterable[Feature] = ()) -> bool:
        needed = set(features)
        # A taper's mean depends on the error variance, which must then not depend on y.
        excluded = [{Feature.CENSORING, Feature.DIFFERENTIAL_VARIANCE}]
        # A row's precision must be free of its readings and of its recorded levels.
        unweighted = (Feature.CENSORING, Feature.MULTIPLICATIVE_ERROR, Feature.MISCLASSIFICATION)
        excluded += [{Feature.OUTCOME_BARS, feature} for feature in unweighted]
        if family is Poisson:
            excluded.append({Feature.OUTCOME_BARS})
            # The corrected exp(exp(X)) has an infinite variance, and a taper has no complex values.
            excluded += [
                {Feature.MULTIPLICATIVE_ERROR},
                {Feature.CENSORING, Feature.NOISY_PRODUCTS},
            ]
        return not any(each <= needed for each in excluded) and super().supports(family, needed)

    @classmethod
    def takes(cls, problem: Problem) -> bool:
        """Tell whether another method can fall back on this one for the problem."""
        model = problem.model
        measurement = model.measurement
        curves = model.basis.curves
        is_linear = not (model.basis.pairs or curves or measurement.censored)
        is_straight_line = is_linear and model.family.is_least_squares
        is_needed = {
            Feature.NOISY_PRODUCTS: model.basis.pairs,
            Feature.NOISY_CURVES: curves and curves.exponents is None,
            Feature.MULTIPLICATIVE_ERROR: measurement.multiplicative,
            Feature.CENSORING: measurement.censored,
            Feature.BERKSON: measurement.berkson.any(),
            Feature.NON_NORMAL_ERROR: not (measurement.is_normal or is_straight_line),
            Feature.DIFFERENTIAL_VARIANCE: problem.has_differential_error,
            Feature.NO_READING: problem.lacks_readings,
        }
        return cls.supports(type(model.family), filter(is_needed.get, is_needed))

    def solve(self, problem: Problem, start: Start, control: Control) -> Result[None]:
        if problem.model.measurement.censored:
            return Result(
                solve(lambda rows: partial(tapered_scores, rows), problem, start, control), None
            )
        if problem.model.family.is_least_squares:
            if problem.penalty.has_lasso:
                scores = partial(least_squares_scores, bars=problem.outcome_bars)
                return Result(solve(lambda _: scores, problem, start, control), None)
            return _least_squares(problem)
        return Result(solve(lambda _: poisson_scores, problem, start, control), None)
