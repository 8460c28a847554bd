"""The simulation step of SIMEX for risk sets.

The partial likelihood is not a sum over rows, so the added noise cannot be integrated out row by
row. It is drawn instead, in antithetic pairs ±V, and the same draws serve every λ.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from ..._model.problem import Problem
from ..._numerics import batched
from ..._numerics.batched import Array
from ..._numerics.status import Status
from ..._progress import report
from ..._solve.combination import linear_combination, pulled_back
from ..._solve.ordinary import maximise, ordinary_solution
from ..._solve.solution import Control, Solution

#: Fewer pairs cannot estimate their own Monte-Carlo error.
_MIN_PAIRS = 5
#: Each pair costs two fits at every λ.
_MAX_PAIRS = 200
#: Bands of a noisy column make the score jump, so differences in an error parameter span this
#: many of its standard errors.
_DIFFERENCE_STEP = 0.5
#: Joined to the seeds, so that data simulated from a small seed do not meet their own noise again.
_STREAM = 0x5EED_51E8


def fits_with_drawn_noise(
    problem: Problem, naive: Solution, lambdas: Array, weights: Array, control: Control
) -> list[Solution]:
    """Return the mean fit at each λ, the first of which is zero.

    Drawing stops once the extrapolation, with ``weights`` of shape (lambdas,), is precise enough.
    """
    means = [naive] * len(lambdas)
    extrapolated_pairs = []
    for seed in range(_MAX_PAIRS):
        report("Monte Carlo", f"pair of draws {seed + 1}")
        path = [naive.coef]
        shares = np.array([[seed], [0.5], [0.5]]) / (seed + 1)
        for j, sd in enumerate(np.sqrt(lambdas[1:]), start=1):
            pair = [_noisier_fit(problem, naive, seed, factor, control) for factor in (-sd, sd)]
            if any(fit.status is not Status.CONVERGED for fit in pair):
                return [replace(naive, status=Status.MAX_ITER)] * len(lambdas)
            path.append((pair[0].coef + pair[1].coef) / 2)
            means[j] = linear_combination(shares, [means[j], *pair])
        extrapolated_pairs.append(weights @ path)
        if len(extrapolated_pairs) >= _MIN_PAIRS:
            monte_carlo_error = np.std(extrapolated_pairs, axis=0, ddof=1) / np.sqrt(seed + 1)
            influence = linear_combination(weights[:, None], means).influence
            if problem.copies:
                influence = batched.sums_by(problem.copies.visits[problem.rows], influence)
            standard_errors = np.linalg.norm(influence, axis=1)
            # The first term is the intercept, which has no estimate.
            if (monte_carlo_error < control.monte_carlo_tol * standard_errors)[1:].all():
                return means
    return [replace(mean, status=Status.IMPRECISE) for mean in means]


def _noisier_fit(
    problem: Problem, naive: Solution, seed: int, factor: float, control: Control
) -> Solution:
    add_noise = partial(_with_noise, seed=seed, factor=factor)
    noisier = add_noise(problem)
    fit = ordinary_solution(noisier, maximise(noisier, control.tol, control.max_iter, naive.coef))
    return replace(
        pulled_back(fit, add_noise), n_iter=naive.n_iter, difference_step=_DIFFERENCE_STEP
    )


def _with_noise(problem: Problem, seed: int, factor: float) -> Problem:
    """Add ``factor`` times a draw from the error's distribution to the readings."""
    (block,) = problem.groups
    # The copies of a reading share its error, and so its draw.
    sources = block.rows[None] if problem.copies is None else problem.copies.noisy[:, block.rows]
    # Draws go in the table's order, so that a row keeps its draw however the risk sets sort it.
    ranks = np.cumsum(np.bincount(sources.ravel()) > 0)[sources] - 1
    shape = len(block.readings), ranks.max() + 1
    draws = np.random.default_rng([_STREAM, seed]).standard_normal(shape)
    noise = batched.apply(block.error_factor, np.take_along_axis(draws, ranks, 1))
    return problem.with_groups([replace(block, readings=block.readings + factor * noise)])
