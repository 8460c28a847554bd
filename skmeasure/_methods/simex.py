"""Simulation-extrapolation: fit with more and more error, then extrapolate back to none."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.optimize import minimize_scalar

from .._model.family import Family
from .._model.problem import Block, Problem
from .._numerics.batched import Array
from .._numerics.normal_integral import NormalIntegral, WeightedMoments, integral_dimension
from .._numerics.quadratic import Quadratic
from .._numerics.quadrature import Rule
from .._solve.equation import Scores
from .._solve.ordinary import OrdinaryFit, ordinary_solution
from .._solve.refinement import solve_integral
from .._solve.solution import Control, Solution, Start

PARAMETERS = {"linear": 2, "quadratic": 3, "rational": 3}
#: The rational curve's κ stays below this, which keeps its pole away from λ = −1.
_MAX_KAPPA = 0.95


def polynomial_weights(lambdas: Array, at: Array, size: int) -> Array:
    """Shape (at, lambdas)."""
    return np.vander(at, size) @ np.linalg.pinv(np.vander(lambdas, size))


def rational_weights(lambdas: Array, path: Array, at: Array) -> Array | None:
    """For a + bλ / (1 + κλ), or None if the best such curve has a pole in or near the range."""

    def basis(points: Array, kappa: float) -> Array:
        shrunk = points / (1 + kappa * points)
        return np.array([np.ones_like(points), shrunk, shrunk**2]).T

    def misfit(kappa: float) -> float:
        columns = basis(lambdas, kappa)[:, :2]
        return float(np.linalg.norm(path - columns @ np.linalg.lstsq(columns, path)[0]))

    bounds = (-_MAX_KAPPA / lambdas.max(), _MAX_KAPPA)
    kappa = minimize_scalar(misfit, bounds=bounds, options={"xatol": 1e-10}).x
    if min(kappa - bounds[0], bounds[1] - kappa) < 1e-4:
        return None
    # The third column is the curve's derivative in κ. At the optimum its coefficient is zero,
    # so these weights give the curve itself, and to first order its response to the path.
    return basis(at, kappa) @ np.linalg.pinv(basis(lambdas, kappa))


def noise_added_scores(family: Family, rule: Rule, eta: Quadratic, block: Block) -> Array:
    """The score averaged over added noise whose covariance is ``block.error``."""
    integral = NormalIntegral.of(eta, block.readings, block.error_factor, rule, block.rows)
    moments = WeightedMoments.of(
        family.score(block.y, integral.eta()), integral.nodes, integral.loadings
    )
    return moments.monomials(eta.monomials, block.readings, block.error)


def _method(rule: Rule, problem: Problem) -> Scores:
    return partial(noise_added_scores, problem.model.family, rule)


def solve_simex(
    extrapolant: str, added: Array, problem: Problem, start: Start, control: Control
) -> Solution:
    dimension = integral_dimension(problem.model.monomials)
    lambdas = np.append(0.0, added)
    # The first row is λ = −1, the estimate; the rest draw the curve.
    curve_lambdas = np.linspace(-1, lambdas[-1], 61)
    weights = polynomial_weights(lambdas, curve_lambdas, PARAMETERS[extrapolant])
    # Extrapolation magnifies each fit's Monte-Carlo error.
    tighter = control.monte_carlo_tol / np.linalg.norm(weights[0, 1:])
    fits = [ordinary_solution(problem, OrdinaryFit(start.coef, start.information, True, 1))]
    for j, share in enumerate(added):
        own = replace(control, seed=control.seed + 2 * j, monte_carlo_tol=float(tighter))
        fits.append(
            solve_integral(_method, dimension, problem.with_error_scaled(share), start, own)
        )

    path = np.array([fit.coef for fit in fits])
    by_coef, poles = np.repeat(weights[:, :, None], path.shape[1], axis=2), []
    for j in range(path.shape[1]) if extrapolant == "rational" else ():
        if (rational := rational_weights(lambdas, path[:, j], curve_lambdas)) is None:
            poles.append(j)
        else:
            by_coef[:, :, j] = rational
    curve, final = (by_coef * path).sum(axis=1), list(zip(by_coef[0], fits, strict=True))

    def response(other: Problem) -> Array:
        problems = (other.with_error_scaled(share) for share in lambdas)
        return np.sum(
            [w * f.response(p) for (w, f), p in zip(final, problems, strict=True)], axis=0
        )

    noise = [np.outer(w, w) * fit.monte_carlo for w, fit in final if fit.monte_carlo is not None]
    return Solution(
        curve[0],
        sum(
            (w[:, None] * fit.influence for w, fit in final[1:]),
            final[0][0][:, None] * fits[0].influence,
        ),
        response,
        all(fit.converged for fit in fits),
        max(fit.n_iter for fit in fits),
        monte_carlo=np.sum(noise, axis=0) if noise else None,
        details={"path": path, "curve": curve, "curve_lambdas": curve_lambdas, "poles": poles},
    )
