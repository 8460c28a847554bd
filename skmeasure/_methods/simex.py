"""SIMEX (Cook and Stefanski, 1994): add λ times the error, refit, and extrapolate to λ = −1.

In place of the mean of many refits, the fit at each λ solves Σᵢ E[S(Yᵢ, Wᵢ + √λ V)] = 0, where S is
the ordinary score and V is distributed like the error. The expectation is by quadrature or, in
many dimensions, by Monte Carlo. Risk sets have no such sum over rows, so they are refitted to drawn
noise. Every extrapolant is written as weights on the fits, so the same weights give the estimate's
influences.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.optimize import minimize_scalar

from .._decision import Decision
from .._model.block import Block
from .._model.family import Family
from .._model.hazards import Hazards
from .._model.problem import Problem
from .._numerics.basis import Eta
from .._numerics.batched import Array
from .._numerics.normal_integral import NormalIntegral, integral_dimension
from .._numerics.quadrature import Rule
from .._numerics.status import Status
from .._solve.combination import linear_combination, pulled_back
from .._solve.jacobian import Scores
from .._solve.loss import Loss
from .._solve.ordinary import OrdinaryFit, ordinary_solution
from .._solve.refinement import solve_integral
from .._solve.solution import Control, Solution, Start
from .._thresholds import RATIONAL_POLE
from .cox.simex_draws import fits_with_drawn_noise
from .limits import integration_decision, refuse_large_integral
from .method import GLM_FAMILIES, Consistency, Feature, Method, Result

#: The number of parameters of each extrapolant.
EXTRAPOLANTS = {"linear": 2, "quadratic": 3, "rational": 3}
DEFAULT_LAMBDAS = (0.5, 1.0, 1.5, 2.0)
#: The extrapolant is reported at this many values of λ, for plotting.
_CURVE_POINTS = 61
#: A κ this near a bound of its search has stopped at that bound.
_AT_BOUND = 1e-4


def polynomial_weights(lambdas: Array, at: Array, n_parameters: int) -> Array:
    """Return the weights, (at, lambdas), that evaluate a least-squares polynomial."""
    return np.vander(at, n_parameters) @ np.linalg.pinv(np.vander(lambdas, n_parameters))


def rational_weights(lambdas: Array, path: Array, at: Array) -> Array | None:
    """Return the weights for a + bλ / (1 + κλ), or None if its pole is in or near the range.

    That is the usual a + b / (c + λ) with κ = 1 / c, so that a straight line is κ = 0.
    """

    def basis(points: Array, kappa: float) -> Array:
        shrunk = points / (1 + kappa * points)
        return np.array([np.ones_like(points), shrunk, shrunk**2]).T

    def residual_norm(kappa: float) -> float:
        columns = basis(lambdas, kappa)[:, :2]
        return float(np.linalg.norm(path - columns @ np.linalg.lstsq(columns, path)[0]))

    bounds = (-RATIONAL_POLE / lambdas.max(), RATIONAL_POLE)
    kappa = minimize_scalar(residual_norm, bounds=bounds, options={"xatol": 1e-10}).x
    if min(kappa - bounds[0], bounds[1] - kappa) < _AT_BOUND:
        return None
    # The third column is the curve's derivative in κ. At the optimum its coefficient is zero,
    # so these weights give the curve itself, and to first order its response to the path.
    return basis(at, kappa) @ np.linalg.pinv(basis(lambdas, kappa))


def noise_added_scores(family: Family, rule: Rule, eta: Eta, block: Block) -> Array:
    """Average the ordinary score over added noise whose covariance is ``block.error``."""
    integral = NormalIntegral.of(eta, block.readings, block.error_factor, rule, block.rows)
    return integral.times_basis(family.score(block.y, integral.eta()), block.error)


def _fit_with_integrated_noise(
    problem: Problem, multiple: float, start: Start, control: Control
) -> Solution:
    def scores(rule: Rule, problem: Problem) -> Scores:
        return partial(noise_added_scores, problem.model.family, rule)

    dimension = integral_dimension(problem.model.basis)
    fit = solve_integral(scores, dimension, problem.with_error_scaled(multiple), start, control)
    return pulled_back(fit, lambda other: other.with_error_scaled(multiple))


def _fit_at_each_lambda(
    problem: Problem, lambdas: Array, weights: Array, start: Start, control: Control
) -> list[Solution]:
    """Fit at each λ, with a Monte-Carlo error that stays small under these weights."""
    naive = ordinary_solution(
        problem, OrdinaryFit(start.coef, start.information, Status.CONVERGED, 1)
    )
    if not Loss.of(problem).is_sum_over_rows:
        return fits_with_drawn_noise(problem, naive, lambdas, weights, control)

    def seed(j: int) -> int:
        # control.seed() is the same at every call. A fit that draws also uses the next seed, to
        # estimate its Monte-Carlo error.
        return control.seed() + 2 * j

    # Extrapolation magnifies each fit's Monte-Carlo error.
    tolerance = float(control.monte_carlo_tol / np.linalg.norm(weights[1:]))
    fits = [naive]
    # In least squares, p exact terms would absorb p / n of any drawn noise, as they do of the
    # error. So λ is multiplied by (n − p) / n. In other families that factor is 1.
    for j, multiple in enumerate(lambdas[1:] * problem.residual_share):
        tighter = replace(control, seed=partial(seed, j), monte_carlo_tol=tolerance)
        fits.append(_fit_with_integrated_noise(problem, multiple, start, tighter))
    return fits


def _pole_decision(n_poles: int, n_terms: int) -> Decision:
    fallback = f"Yes, for {n_poles} of {n_terms} coefficients, which take the quadratic"
    return Decision(
        subject="the extrapolant",
        question="Does the rational curve have a pole near the range of λ?",
        answer=fallback if n_poles else "No",
    )


@dataclass(frozen=True)
class SimexPath:
    """The estimates at each λ, and the extrapolant from λ = −1, as (lambdas, coefficients)."""

    lambdas: Array
    path: Array
    curve_lambdas: Array
    curve: Array
    #: The coefficients whose rational curve has a pole, and which take the quadratic.
    poles: tuple[int, ...] = ()


@dataclass(frozen=True)
class Simex(Method[SimexPath]):
    title = "Simulation-extrapolation"
    label = "SIMEX"
    families = (*GLM_FAMILIES, Hazards)
    features = frozenset(
        {
            Feature.CLASS_WEIGHTS,
            Feature.NOISY_PRODUCTS,
            Feature.NOISY_CURVES,
            Feature.MULTIPLICATIVE_ERROR,
            Feature.UNVALIDATED,
            Feature.DIFFERENTIAL_VARIANCE,
            Feature.DIFFERENTIAL_INFORMATIVE_BARS,
        }
    )
    consistency = Consistency.APPROXIMATE

    extrapolant: str = "quadratic"
    #: Zero, then the multiples of the error to add, in rising order.
    lambdas: tuple[float, ...] = (0.0, *DEFAULT_LAMBDAS)

    def refuse_too_large(self, problem: Problem) -> None:
        if Loss.of(problem).is_sum_over_rows:
            refuse_large_integral(problem)

    def uncorrected(self, coef: Array) -> SimexPath:
        path = np.tile(coef, (len(self.lambdas), 1))
        ends = np.array([-1, self.lambdas[-1]])
        return SimexPath(np.array(self.lambdas), path, ends, np.tile(coef, (2, 1)))

    def solve(self, problem: Problem, start: Start, control: Control) -> Result[SimexPath]:
        lambdas = np.array(self.lambdas)
        curve_lambdas = np.linspace(-1, lambdas[-1], _CURVE_POINTS)
        at_minus_one = 0  # The estimate's position in curve_lambdas.
        # The rational weights depend on the fits. So the quadratic's set the number of draws, and
        # are kept for any coefficient with a pole.
        name = "quadratic" if self.extrapolant == "rational" else self.extrapolant
        polynomial = polynomial_weights(lambdas, curve_lambdas, EXTRAPOLANTS[name])
        fits = _fit_at_each_lambda(problem, lambdas, polynomial[at_minus_one], start, control)
        decisions = [integration_decision(problem)] if Loss.of(problem).is_sum_over_rows else []
        path = np.array([fit.coef for fit in fits])
        # Shape (curve_lambdas, lambdas, coefficients).
        weights = np.repeat(polynomial[:, :, None], problem.n_terms, axis=2)
        poles = []
        if self.extrapolant == "rational":
            for j, estimates in enumerate(path.T):
                rational = rational_weights(lambdas, estimates, curve_lambdas)
                if rational is None:
                    poles.append(j)
                else:
                    weights[:, :, j] = rational
            decisions.append(_pole_decision(len(poles), problem.n_terms))
        curve = (weights * path).sum(axis=1)
        details = SimexPath(lambdas, path, curve_lambdas, curve, tuple(poles))
        solution = linear_combination(weights[at_minus_one], fits)
        return Result(solution, details, decisions=tuple(decisions))
