"""Solve the chains' equation by two stages of stochastic approximation (Tsiatis, section 5).

The first stage is the recursion (5.6), with the naive information as its Jacobian. The second, as
in (5.9), fits a linear function to the equation at perturbed coefficients and takes its root. It
adds chains until the Monte-Carlo error is small.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..._model.covariate_model import CovariateModel
from ..._model.problem import Problem
from ..._numerics.batched import Array
from ..._numerics.status import Status
from ..._solve.solution import Control, Solution, Stabilization, Start
from ..._solve.stabilization import equation_penalty
from ...exceptions import NoSolutionError
from ..limits import counted_rows
from .chains import Chains
from .simulation import BATCH_CHAINS, ChainAverages, Simulate, Simulator

#: The size limit of a pass: chains a row × rows × the values that a chain computes.
MAX_VALUES = 2e9
#: A larger t, or a larger weight of one step, would always pass that limit.
_MAX_T_OR_WEIGHT = 200
#: The first stage only has to come near the root.
_FIRST_STAGE_PASSES = 5
#: The second stage starts with at least this many chains a row.
_MIN_CHAINS = 32
#: The root mean square change in η that a perturbation makes.
_PERTURBATION = 0.15
#: The relative noise that the Jacobian may leave in a standard error during the search.
_ROUGH_JACOBIAN_TOL = 0.15
#: The same at the end, as a multiple of ``monte_carlo_tol``.
_FINAL_JACOBIAN_TOL = 0.6
#: The equation is taken as linear for a step of this many SEs plus this many Monte-Carlo errors.
_LINEAR_SES = 0.2
_LINEAR_MONTE_CARLO_ERRORS = 3
#: With this many times too few chains, a pass's point is too rough to be pooled with later ones.
_FAR_TOO_FEW = 6


@dataclass(frozen=True)
class _Jacobian:
    coef: Array
    #: Minus its inverse.
    bread: Array
    is_precise: bool


@dataclass(frozen=True)
class _NewtonStep:
    change: Array
    #: How many times as many chains would reach the Monte-Carlo tolerance.
    chains_factor: float
    #: Whether the root is near enough for the equation to be linear in between.
    is_local: bool


class _Search:
    def __init__(self, chains: Chains, simulator: Simulator, start: Start) -> None:
        self.chains = chains
        self.simulator = simulator
        self.start = start
        self.problem = simulator.problem
        self.penalty = equation_penalty(self.problem, is_calibrated=True)
        self.control = simulator.control
        self.n_iter = 0
        #: So many chains a row fill one batch, so fewer would be no quicker.
        self.batch_chains = BATCH_CHAINS / len(self.problem)
        values_per_chain = (chains.t + 2) * len(chains.model.basis) + self.problem.n_terms
        self.max_chains = MAX_VALUES / values_per_chain / counted_rows(self.problem)

    def value(self, coef: Array, n_chains: float) -> ChainAverages:
        """Estimate the penalised equation by one pass."""
        self.n_iter += 1
        averages = self.simulator.run(self.chains.scores, coef, n_chains)
        rows = self.penalty.apply_to_rows(averages.rows, coef, self.problem.weights)
        return replace(averages, rows=rows)

    def shortened(self, step: Array) -> Array:
        """Limit a step to a root mean square change of ½ in η."""
        return step / max(1.0, 2 * self.start.length(step))

    def first_stage(self) -> Array:
        coef = self.start.coef
        iterates, values = [], []
        for _ in range(min(_FIRST_STAGE_PASSES, self.control.max_iter - 1)):
            averages = self.value(coef, self.batch_chains)
            iterates.append(coef)
            values.append(averages.total)
            step = np.linalg.solve(self.start.information, np.mean(values, axis=0))
            coef = np.mean(iterates, axis=0) + self.shortened(step)
            # This refuses early if even these passes show that too many chains are needed.
            self.newton_step(averages, np.linalg.inv(self.start.information))
        return coef

    def jacobian(self, coef: Array, is_precise: bool = False) -> _Jacobian:
        """Difference along directions that the naive information makes orthogonal."""
        root = np.linalg.cholesky(self.start.metric)
        directions = _PERTURBATION * np.linalg.inv(root)
        differences: list[Simulate] = [partial(self.chains.difference, d) for d in directions]
        if is_precise:
            n_chains = self.batch_chains
            tolerance = _FINAL_JACOBIAN_TOL * self.control.monte_carlo_tol
        else:
            n_chains = self.batch_chains / 3
            tolerance = _ROUGH_JACOBIAN_TOL
        while True:
            if 2 * len(directions) * max(2, n_chains) > self.max_chains:
                raise _too_noisy(self.chains)
            passes = self.simulator.run_all(differences, coef, n_chains)
            changes = np.array([averages.total for averages in passes]).T
            bread = -np.linalg.inv(changes @ root.T / _PERTURBATION - self.penalty.hessian)
            # The delta method gives the relative variance that each pass adds to each SE.
            covariance = bread @ self.start.information @ bread.T
            noise = np.array([np.diag(bread @ p.covariance @ bread.T) for p in passes]).T
            sensitivity = covariance @ root / _PERTURBATION
            relative_variances = (noise * sensitivity**2).sum(axis=1) / np.diag(covariance) ** 2
            chains_factor = relative_variances.max() / tolerance**2
            if chains_factor < 1.5:
                break
            n_chains = passes[0].n_chains * min(chains_factor, 100)
        # A stable root's Jacobian has the sign of the naive one in every direction.
        if np.linalg.eigvals(bread @ self.start.information).real.min() <= 0:
            raise _no_root()
        return _Jacobian(coef, bread, is_precise)

    def newton_step(self, averages: ChainAverages, bread: Array) -> _NewtonStep:
        change = bread @ averages.total
        monte_carlo = np.diag(bread @ averages.covariance @ bread.T)
        # The sandwich variance includes the chains' noise; the rest is sampling error.
        sandwich = np.sum((bread @ averages.rows) ** 2, axis=1)
        sampling = np.maximum(sandwich - monte_carlo, sandwich / 10)
        chains_factor = (monte_carlo / sampling).max() / self.control.monte_carlo_tol**2
        if averages.n_chains * chains_factor > self.max_chains:
            raise _too_noisy(self.chains)
        limit = _LINEAR_SES * np.sqrt(sampling) + _LINEAR_MONTE_CARLO_ERRORS * np.sqrt(monte_carlo)
        return _NewtonStep(change, chains_factor, not (np.abs(change) > limit).any())

    def second_stage(self, coef: Array) -> tuple[Array, Array, ChainAverages, bool]:
        """Return the root, its bread, the pooled passes near it, and whether it converged.

        Each round mends the first thing that is lacking: nearness to the root, a rough precision
        of the value, a precise Jacobian, and then the full precision of the value.
        """
        jacobian = self.jacobian(coef)
        passes = [(coef, self.value(coef, max(_MIN_CHAINS, self.batch_chains)))]
        while True:
            centre, pooled = _pooled(passes)
            step = self.newton_step(pooled, jacobian.bread)
            coef = centre + self.shortened(step.change)
            converged = bool(step.is_local and jacobian.is_precise and step.chains_factor <= 1)
            if converged or self.n_iter >= self.control.max_iter:
                return coef, jacobian.bread, pooled, converged
            if not step.is_local:
                if self.start.ran_away(coef):
                    raise _no_root()
                if self.start.length(coef - jacobian.coef) > _PERTURBATION:
                    jacobian = self.jacobian(coef)
                passes = [(coef, self.value(coef, pooled.n_chains))]
            elif step.chains_factor > _FAR_TOO_FEW:
                passes = [(coef, self.value(coef, pooled.n_chains * step.chains_factor / 4))]
            elif not jacobian.is_precise:
                jacobian = self.jacobian(coef, is_precise=True)
            else:
                n_missing = pooled.n_chains * (1.03 * step.chains_factor - 1)
                passes.append((coef, self.value(coef, n_missing)))


def solve_by_chains(
    chains: Chains,
    covariate_model: CovariateModel,
    problem: Problem,
    start: Start,
    control: Control,
) -> tuple[Solution, Array]:
    """Return the solution, and its truncation bias under the fitted distribution of X."""
    if chains.t > _MAX_T_OR_WEIGHT or max(map(abs, chains.weights)) > _MAX_T_OR_WEIGHT:
        raise _too_noisy(chains)
    simulator = Simulator(problem, control)
    search = _Search(chains, simulator, start)
    try:
        with np.errstate(over="raise", invalid="raise", divide="raise"):
            coef, bread, pooled, converged = search.second_stage(search.first_stage())
            simulate_bias = partial(chains.truncation_bias, covariate_model)
            score_bias = simulator.run(simulate_bias, coef, pooled.n_chains / 8).total
    except (FloatingPointError, np.linalg.LinAlgError) as error:
        raise _no_root() from error

    def response(other: Problem) -> Array:
        # A new simulator repeats its seeds, so the two sides of a difference share their draws.
        averages = Simulator(other, control).run(chains.scores, coef, pooled.n_chains / 16)
        return bread @ averages.total

    solution = Solution(
        coef,
        bread @ pooled.rows,
        response,
        Status.CONVERGED if converged else Status.MAX_ITER,
        search.n_iter,
        difference_step=1.0,
        monte_carlo=bread @ pooled.covariance @ bread.T,
        stabilization=Stabilization.of(search.penalty, bread),
    )
    return solution, bread @ score_bias


def _pooled(passes: list[tuple[Array, ChainAverages]]) -> tuple[Array, ChainAverages]:
    """Average the passes and their points. For a linear equation, that is one pass at one point."""
    n_chains = np.array([averages.n_chains for _, averages in passes])
    weights = n_chains / n_chains.sum()
    return weights @ [coef for coef, _ in passes], ChainAverages(
        int(n_chains.sum()),
        np.tensordot(weights, [averages.rows for _, averages in passes], 1),
        np.tensordot(weights**2, [averages.covariance for _, averages in passes], 1),
    )


def _no_root() -> NoSolutionError:
    return NoSolutionError(
        "The data cannot bear the stated error: the Monte-Carlo search found no stable solution "
        "near the naive fit."
    )


def _too_noisy(chains: Chains) -> ValueError:
    return ValueError(
        f"With theta={chains.theta} and t={chains.t} the chains would pass their limit of "
        f"{MAX_VALUES:.0e} values. They grow with the terms, with the error, and as (1 + theta)^t. "
        "Use a smaller t or theta, a larger monte_carlo_tol, t='auto', or the quadrature solver."
    )
