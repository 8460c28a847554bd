"""Simulation-extrapolation: fit with more and more error, then extrapolate back to none."""

from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np
from scipy.optimize import minimize_scalar

from .._model.block import Block
from .._model.family import Family
from .._model.problem import Problem
from .._numerics.basis import Eta
from .._numerics.batched import Array
from .._numerics.normal_integral import NormalIntegral, integral_dimension
from .._numerics.quadrature import Rule
from .._numerics.status import Status
from .._solve.jacobian import Scores
from .._solve.ordinary import OrdinaryFit, ordinary_solution
from .._solve.refinement import solve_integral
from .._solve.solution import Control, Solution, Start
from .limits import refuse_large_integral
from .method import GLM_FAMILIES, Consistency, Feature, Method, Result

#: How many parameters each curve has.
EXTRAPOLANTS = {"linear": 2, "quadratic": 3, "rational": 3}
#: The rational curve's κ stays below this, which keeps its pole away from λ = −1.
_MAX_KAPPA = 0.95


def polynomial_weights(lambdas: Array, at: Array, size: int) -> Array:
    """An extrapolant as weights on the path, which also carry its errors: (at, lambdas)."""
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


def noise_added_scores(family: Family, rule: Rule, eta: Eta, block: Block) -> Array:
    """The score averaged over added noise whose covariance is ``block.error``."""
    integral = NormalIntegral.of(eta, block.readings, block.error_factor, rule, block.rows)
    return integral.times_basis(family.score(block.y, integral.eta()), block.error)


def _scores(rule: Rule, problem: Problem) -> Scores:
    return partial(noise_added_scores, problem.model.family, rule)


@dataclass(frozen=True)
class SimexPath:
    """The estimates at each λ, and the extrapolant from λ = −1. One row a λ."""

    lambdas: Array
    path: Array
    curve_lambdas: Array
    curve: Array
    #: The coefficients whose rational curve has a pole, and which take the quadratic.
    poles: tuple[int, ...] = ()


@dataclass(frozen=True)
class Simex(Method[SimexPath]):
    title, label = "Simulation-extrapolation", "SIMEX"
    families = GLM_FAMILIES
    features = frozenset(
        {
            Feature.NOISY_PRODUCTS,
            Feature.NOISY_CURVES,
            Feature.UNVALIDATED,
            Feature.DIFFERENTIAL_VARIANCE,
            Feature.DIFFERENTIAL_INFORMATIVE_BARS,
        }
    )
    consistency = Consistency.APPROXIMATE

    extrapolant: str = "quadratic"
    #: Zero, then the multiples of the error to add, in rising order.
    lambdas: tuple[float, ...] = (0.0, 0.5, 1.0, 1.5, 2.0)

    def refuse_too_large(self, problem: Problem) -> None:
        refuse_large_integral(problem)

    def uncorrected(self, coef: Array) -> SimexPath:
        lambdas, ends = np.array(self.lambdas), np.array([-1, self.lambdas[-1]])
        return SimexPath(lambdas, np.tile(coef, (len(lambdas), 1)), ends, np.tile(coef, (2, 1)))

    def solve(self, problem: Problem, start: Start, control: Control) -> Result[SimexPath]:
        lambdas, curve_lambdas = np.array(self.lambdas), np.linspace(-1, self.lambdas[-1], 61)
        polynomial = polynomial_weights(lambdas, curve_lambdas, EXTRAPOLANTS[self.extrapolant])
        # Extrapolation magnifies each fit's Monte-Carlo error.
        tighter = float(control.monte_carlo_tol / np.linalg.norm(polynomial[0, 1:]))
        # The exact terms would absorb as much of drawn noise as they do of the error itself.
        added = lambdas * problem.residual_share
        fits = self._simulate(problem, added, start, replace(control, monte_carlo_tol=tighter))
        path, poles = np.array([fit.coef for fit in fits]), []
        # Shape (curve_lambdas, lambdas, coefficients).
        weights = np.repeat(polynomial[:, :, None], path.shape[1], axis=2)
        for j in range(path.shape[1]) if self.extrapolant == "rational" else ():
            if (rational := rational_weights(lambdas, path[:, j], curve_lambdas)) is None:
                poles.append(j)
            else:
                weights[:, :, j] = rational
        curve = (weights * path).sum(axis=1)
        details = SimexPath(lambdas, path, curve_lambdas, curve, tuple(poles))
        return Result(self._extrapolate(fits, added, weights[0]), details)

    def _simulate(
        self, problem: Problem, lambdas: Array, start: Start, control: Control
    ) -> list[Solution]:
        dimension = integral_dimension(problem.model.basis)
        naive = OrdinaryFit(start.coef, start.information, Status.CONVERGED, 1)
        fits = [ordinary_solution(problem, naive)]

        def seed(j: int) -> int:
            # Each fit takes two: its own and its twin's.
            return control.seed() + 2 * j

        for j, added in enumerate(lambdas[1:]):
            noisier, own = (
                problem.with_error_scaled(added),
                replace(control, seed=partial(seed, j)),
            )
            fits.append(solve_integral(_scores, dimension, noisier, start, own))
        return fits

    def _extrapolate(self, fits: list[Solution], lambdas: Array, weights: Array) -> Solution:
        """The weighted sum of the fits, and of all that describes their errors."""
        weighted = list(zip(weights, fits, strict=True))

        def response(other: Problem) -> Array:
            changes = [
                fit.response(other.with_error_scaled(added))
                for fit, added in zip(fits, lambdas, strict=True)
            ]
            return (weights * changes).sum(axis=0)

        noise = [np.outer(w, w) * f.monte_carlo for w, f in weighted if f.monte_carlo is not None]
        failed = (fit.status for fit in fits if fit.status is not Status.CONVERGED)
        return Solution(
            (weights * [fit.coef for fit in fits]).sum(axis=0),
            reduce(np.add, (w[:, None] * fit.influence for w, fit in weighted)),
            response,
            next(failed, Status.CONVERGED),
            max(fit.n_iter for fit in fits),
            monte_carlo=np.sum(noise, axis=0) if noise else None,
        )
