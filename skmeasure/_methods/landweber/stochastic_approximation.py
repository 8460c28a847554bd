"""Solve the chains' equation by two stages of stochastic approximation (Tsiatis, section 5).

The first stage is the recursion (5.6), with the naive information as its slope. The second, as
in (5.9), fits a linear function to the equation at perturbed coefficients and takes its root. It
adds chains until the Monte-Carlo error is small.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ..._model.covariate_model import CovariateModel
from ..._model.problem import Problem
from ..._numerics.batched import Array
from ..._numerics.status import Status
from ..._solve.solution import Control, Solution, Start
from ...exceptions import NoSolutionError
from ..limits import counted_rows
from .chains import Chains
from .simulation import LANES, ChainAverages, Simulate, Simulator

#: Of chains a row × rows × the values that a chain computes.
MAX_VALUES = 2e9
_FIRST_STAGE_PASSES, _SEARCH_CHAINS = 5, 32
#: The root mean square change in η that a perturbation makes.
_PERTURBATION = 0.15
#: The relative noise allowed in a standard error: while searching, and at the end as a multiple
#: of ``monte_carlo_tol``.
_ROUGH_SLOPE, _FINAL_SLOPE = 0.15, 0.6
#: A line is trusted for a step of this many SEs plus this many Monte-Carlo errors.
_TRUSTED_SES, _TRUSTED_NOISE = 0.2, 3
#: With this many times too few chains, the point is too rough to be worth pooling later passes.
_FAR_TOO_FEW = 6


@dataclass(frozen=True)
class _Slope:
    at: Array
    #: Minus the inverse of the Jacobian.
    bread: Array
    precise: bool


@dataclass(frozen=True)
class _Step:
    """A Newton step from the centre of some pooled passes."""

    change: Array
    #: How many times more chains would reach the Monte-Carlo tolerance.
    shortfall: float
    #: Whether the root is near enough for the equation to be linear in between.
    local: bool


class _Search:
    def __init__(self, chains: Chains, run: Simulator, start: Start) -> None:
        self.chains, self.run, self.start = chains, run, start
        self.penalty, self.lanes = run.problem.penalty, LANES / len(run.problem)
        self.n_iter = 0
        values = (chains.t + 2) * len(chains.model.basis) + run.problem.n_terms
        self.most = MAX_VALUES / values / counted_rows(run.problem)

    def value(self, coef: Array, number: float) -> ChainAverages:
        self.n_iter += 1
        result = self.run(self.chains.run, coef, number)
        weights = self.run.problem.weights
        return ChainAverages(
            result.chains, self.penalty.apply_to_rows(result.rows, coef, weights), result.noise
        )

    def limited(self, step: Array) -> Array:
        return step / max(1.0, 2 * self.start.length(step))

    def first_stage(self) -> Array:
        coef, iterates, values = self.start.coef, [], []
        naive = _Slope(coef, np.linalg.inv(self.start.information), False)
        for _ in range(min(_FIRST_STAGE_PASSES, self.run.control.max_iter - 1)):
            iterates.append(coef)
            values.append((averages := self.value(coef, self.lanes)).total)
            step = np.linalg.solve(self.start.information, np.mean(values, axis=0))
            coef = np.mean(iterates, axis=0) + self.limited(step)
            # It refuses now if even these passes are too noisy.
            self.newton_step(averages, naive)
        return coef

    def slope(self, coef: Array, precise: bool = False) -> _Slope:
        """Perturb each way along directions that the naive information makes orthogonal."""
        root = np.linalg.cholesky(self.start.metric)
        directions = _PERTURBATION * np.linalg.inv(root)
        number = self.lanes if precise else self.lanes / 3
        tolerance = _FINAL_SLOPE * self.run.control.monte_carlo_tol if precise else _ROUGH_SLOPE
        while True:
            if 2 * len(directions) * max(2, number) > self.most:
                raise _too_noisy(self.chains)
            differences: list[Simulate] = [partial(self.chains.difference, d) for d in directions]
            passes = self.run.several(differences, coef, number)
            changes = np.array([each.total for each in passes]).T
            bread = -np.linalg.inv(changes @ root.T / _PERTURBATION - self.penalty.hessian)
            # How the noise of each direction's pass moves each standard error.
            covariance = bread @ self.start.information @ bread.T
            noise = np.array([np.diag(bread @ each.noise @ bread.T) for each in passes]).T
            reach = covariance @ root / _PERTURBATION
            shortfall = (
                (noise * reach**2).sum(axis=1) / np.diag(covariance) ** 2
            ).max() / tolerance**2
            if shortfall < 1.5:
                break
            number = passes[0].chains * min(shortfall, 100)
        if np.linalg.eigvals(bread @ self.start.information).real.min() <= 0:
            raise _no_root()
        return _Slope(coef, bread, precise)

    def newton_step(self, pooled: ChainAverages, slope: _Slope) -> _Step:
        change = slope.bread @ pooled.total
        noise = np.diag(slope.bread @ pooled.noise @ slope.bread.T)
        # The rows' scatter includes their chains' noise; the rest is sampling error.
        scatter = np.sum((slope.bread @ pooled.rows) ** 2, axis=1)
        sampling = np.maximum(scatter - noise, scatter / 10)
        shortfall = (noise / sampling).max() / self.run.control.monte_carlo_tol**2
        if pooled.chains * shortfall > self.most:
            raise _too_noisy(self.chains)
        trusted = _TRUSTED_SES * np.sqrt(sampling) + _TRUSTED_NOISE * np.sqrt(noise)
        return _Step(change, shortfall, not (np.abs(change) > trusted).any())

    def second_stage(self, coef: Array) -> tuple[Array, _Slope, ChainAverages, bool]:
        """The root, its slope, the pooled passes near it, and whether it is precise enough.

        Each round mends the first thing that is lacking: the place, a rough precision, the
        slope, and then the full precision.
        """
        slope = self.slope(coef)
        passes = [(coef, self.value(coef, max(_SEARCH_CHAINS, self.lanes)))]
        while True:
            centre, pooled = _pooled(passes)
            step = self.newton_step(pooled, slope)
            coef = centre + self.limited(step.change)
            done = bool(step.local and slope.precise and step.shortfall <= 1)
            if done or self.n_iter >= self.run.control.max_iter:
                return coef, slope, pooled, done
            if not step.local:
                if self.start.ran_away(coef):
                    raise _no_root()
                if self.start.length(coef - slope.at) > _PERTURBATION:
                    slope = self.slope(coef)
                passes = [(coef, self.value(coef, pooled.chains))]
            elif step.shortfall > _FAR_TOO_FEW:
                passes = [(coef, self.value(coef, pooled.chains * step.shortfall / 4))]
            elif not slope.precise:
                slope = self.slope(coef, precise=True)
            else:
                missing = pooled.chains * (1.03 * step.shortfall - 1)
                passes.append((coef, self.value(coef, missing)))


def solve_by_chains(
    chains: Chains,
    covariate_model: CovariateModel,
    problem: Problem,
    start: Start,
    control: Control,
) -> tuple[Solution, Array]:
    """The solution, and the bias that the finite t leaves if X has the law ``covariate_model``."""
    if chains.t > 200 or max(map(abs, chains.weights)) > 200:
        raise _too_noisy(chains)
    search = _Search(chains, Simulator(problem, control), start)
    try:
        with np.errstate(over="raise", invalid="raise", divide="raise"):
            coef, slope, pooled, converged = search.second_stage(search.first_stage())
            remainder = search.run(
                partial(chains.truncation_bias, covariate_model), coef, pooled.chains / 8
            )
    except (FloatingPointError, np.linalg.LinAlgError) as error:
        raise _no_root() from error
    bread, number = slope.bread, pooled.chains / 16
    solution = Solution(
        coef,
        bread @ pooled.rows,
        # Fresh passes repeat their seeds, so the two sides of a difference share their draws.
        lambda other: bread @ Simulator(other, control)(chains.run, coef, number).total,
        Status.CONVERGED if converged else Status.MAX_ITER,
        search.n_iter,
        difference_step=1.0,
        monte_carlo=bread @ pooled.noise @ bread.T,
    )
    return solution, bread @ remainder.total


def _pooled(passes: list[tuple[Array, ChainAverages]]) -> tuple[Array, ChainAverages]:
    """For a linear equation, the mean of the values is the value at the mean of the points."""
    sizes = np.array([each.chains for _, each in passes])
    weights = sizes / sizes.sum()
    return weights @ [coef for coef, _ in passes], ChainAverages(
        int(sizes.sum()),
        np.tensordot(weights, [each.rows for _, each in passes], 1),
        np.tensordot(weights**2, [each.noise for _, each in passes], 1),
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
