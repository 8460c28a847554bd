"""Solve the chains' equation by two stages of stochastic approximation (Tsiatis, section 5).

The first stage is the recursion (5.6), with the naive information as its slope. The second, as
in (5.9), fits a linear function to the equation at perturbed coefficients and takes its root. It
adds chains until the Monte-Carlo error is small.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from tqdm.auto import tqdm

from ..._model.problem import Problem
from ..._model.true_values import TrueValues
from ..._numerics.batched import Array
from ..._solve.solution import Control, Solution, Start
from ...exceptions import NoSolutionError
from .chains import Chains
from .simulation import LANES, ChainAverages, Simulate, Simulator

MAX_CHAINS = 200_000
_FIRST_STAGE_PASSES, _SEARCH_CHAINS = 5, 32
#: The root mean square change in η that a perturbation makes.
_PERTURBATION = 0.15
#: The relative noise allowed in a standard error: while searching, and at the end as a multiple
#: of ``monte_carlo_tol``.
_ROUGH_SLOPE, _FINAL_SLOPE = 0.15, 0.6


@dataclass(frozen=True)
class _Slope:
    at: Array
    #: Minus the inverse of the Jacobian.
    bread: Array
    precise: bool


class _Search:
    def __init__(self, chains: Chains, run: Simulator, start: Start) -> None:
        self.chains, self.run, self.start = chains, run, start
        self.penalty, self.lanes = run.problem.penalty, LANES / len(run.problem)
        self.n_iter = 0

    def value(self, coef: Array, number: float) -> ChainAverages:
        self.n_iter += 1
        result = self.run(self.chains.run, coef, number)
        weights = self.run.problem.weights
        return ChainAverages(
            result.chains, result.rows - np.outer(self.penalty * coef, weights), result.noise
        )

    def limited(self, step: Array) -> Array:
        return step / max(1.0, 2 * self.start.size(step))

    def first_stage(self) -> Array:
        coef, iterates, values = self.start.coef, [], []
        for _ in range(min(_FIRST_STAGE_PASSES, self.run.control.max_iter - 1)):
            iterates.append(coef)
            values.append(self.value(coef, self.lanes).total)
            step = np.linalg.solve(self.start.information, np.mean(values, axis=0))
            coef = np.mean(iterates, axis=0) + self.limited(step)
        return coef

    def slope(self, coef: Array, precise: bool = False) -> _Slope:
        """Perturb each way along directions that the naive information makes orthogonal."""
        root = np.linalg.cholesky(self.start.metric)
        directions = _PERTURBATION * np.linalg.inv(root)
        number = self.lanes if precise else self.lanes / 3
        tolerance = _FINAL_SLOPE * self.run.control.monte_carlo_tol if precise else _ROUGH_SLOPE
        while True:
            differences: list[Simulate] = [partial(self.chains.difference, d) for d in directions]
            passes = self.run.several(differences, coef, number)
            changes = np.array([each.total for each in passes]).T
            bread = -np.linalg.inv(changes @ root.T / _PERTURBATION - np.diag(self.penalty))
            # How the noise of each direction's pass moves each standard error.
            covariance = bread @ self.start.information @ bread.T
            noise = np.array([np.diag(bread @ each.noise @ bread.T) for each in passes]).T
            reach = covariance @ root / _PERTURBATION
            excess = (
                (noise * reach**2).sum(axis=1) / np.diag(covariance) ** 2
            ).max() / tolerance**2
            if excess < 1.5:
                break
            number = passes[0].chains * min(excess, 100)
            if number > MAX_CHAINS / 10:
                raise _too_noisy(self.chains)
        if np.linalg.eigvals(bread @ self.start.information).real.min() <= 0:
            raise _no_root()
        return _Slope(coef, bread, precise)

    def second_stage(self, coef: Array) -> tuple[Array, _Slope, ChainAverages, bool]:
        """The root, its slope, the pooled passes near it, and whether it is precise enough."""
        control, slope = self.run.control, self.slope(coef)
        number, near = max(_SEARCH_CHAINS, self.lanes), []
        while True:
            if number:
                near.append((coef, self.value(coef, number)))
            centre, pooled = _pooled(near)
            step = slope.bread @ pooled.total
            noise = np.diag(slope.bread @ pooled.noise @ slope.bread.T)
            # The rows' scatter includes their chains' noise; the rest is sampling error.
            scatter = np.sum((slope.bread @ pooled.rows) ** 2, axis=1)
            sampling = np.maximum(scatter - noise, scatter / 10)
            excess = (noise / sampling).max() / control.monte_carlo_tol**2
            if pooled.chains * excess > MAX_CHAINS:
                raise _too_noisy(self.chains)
            coef = centre + self.limited(step)
            far = (np.abs(step) > 0.2 * np.sqrt(sampling) + 3 * np.sqrt(noise)).any()
            done = bool(excess <= 1 and slope.precise and not far)
            if done or self.n_iter >= control.max_iter:
                return coef, slope, pooled, done
            if far:
                if self.start.size(coef - self.start.coef) > 5 * (
                    1 + self.start.size(self.start.coef)
                ):
                    raise _no_root()
                if self.start.size(coef - slope.at) > _PERTURBATION:
                    slope = self.slope(coef)
                number, near = pooled.chains, []
            elif excess > 6:
                number, near = pooled.chains * excess / 4, []
            elif not slope.precise:
                number, slope = 0, self.slope(coef, precise=True)
            else:
                number = pooled.chains * (1.03 * excess - 1)


def solve_by_chains(
    chains: Chains, true_values: TrueValues, problem: Problem, start: Start, control: Control
) -> Solution:
    """``true_values`` serves only to estimate the bias that the finite t leaves."""
    if chains.t > 200 or max(map(abs, chains.weights)) > 200:
        raise _too_noisy(chains)
    hidden = not control.verbose
    with tqdm(desc="Monte Carlo", unit=" chains", unit_scale=True, disable=hidden) as progress:
        search = _Search(chains, Simulator(problem, control, progress), start)
        try:
            with np.errstate(over="raise", invalid="raise", divide="raise"):
                coef, slope, pooled, converged = search.second_stage(search.first_stage())
                remainder = search.run(
                    partial(chains.truncation_bias, true_values), coef, pooled.chains / 8
                )
        except (FloatingPointError, np.linalg.LinAlgError) as error:
            raise _no_root() from error
    bread, number = slope.bread, pooled.chains / 16
    return Solution(
        coef,
        bread @ pooled.rows,
        # Fresh passes repeat their seeds, so the two sides of a difference share their draws.
        lambda other: bread @ Simulator(other, control)(chains.run, coef, number).total,
        converged,
        search.n_iter,
        probe=1.0,
        monte_carlo=bread @ pooled.noise @ bread.T,
        details={"bias": bread @ remainder.total},
    )


def _pooled(near: list[tuple[Array, ChainAverages]]) -> tuple[Array, ChainAverages]:
    """For a linear equation, the mean of the values is the value at the mean of the points."""
    sizes = np.array([each.chains for _, each in near])
    shares = sizes / sizes.sum()
    return shares @ [coef for coef, _ in near], ChainAverages(
        int(sizes.sum()),
        np.tensordot(shares, [each.rows for _, each in near], 1),
        np.tensordot(shares**2, [each.noise for _, each in near], 1),
    )


def _no_root() -> NoSolutionError:
    return NoSolutionError(
        "The data cannot bear the stated error: the Monte-Carlo search found no stable solution "
        "near the naive fit."
    )


def _too_noisy(chains: Chains) -> ValueError:
    return ValueError(
        f"With theta={chains.theta} and t={chains.t} the chains would pass their limit of "
        f"{MAX_CHAINS:,} runs a row. Their noise grows as (1 + theta)^t, and with the error. "
        "Use a smaller t or theta, a larger monte_carlo_tol, t='auto', or the quadrature solver."
    )
