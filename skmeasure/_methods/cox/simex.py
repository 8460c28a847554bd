"""Simulation-extrapolation for risk sets, whose score is no sum over rows and so needs draws."""

from collections.abc import Callable
from dataclasses import replace
from itertools import product

import numpy as np

from ..._model.hazards import Hazards
from ..._model.problem import Problem
from ..._numerics import batched
from ..._numerics.batched import Array
from ..._numerics.status import Status
from ..._progress import report
from ..._solve.ordinary import OrdinaryFit, maximise, ordinary_solution
from ..._solve.solution import Control, Start
from ..method import PlainMethod, Result
from ..simex import Simex, polynomial_weights

_LEAST_PAIRS, _MOST_PAIRS = 5, 200
#: Steps of a noisy column move the score in jumps, so the error is nudged by much of an SE.
_PROBE = 0.5
#: Data that were simulated from a small seed must not meet their own draws again.
_STREAM = 0x5EED_51E8


def _noisier(problem: Problem, seed: int, factor: float) -> Problem:
    (rows,) = problem.groups
    draws = np.random.default_rng([_STREAM, seed]).standard_normal(rows.readings.shape)
    # Dealt in the table's order, so that a row keeps its draw however the sets sort it.
    ranks = np.bincount(rows.rows).cumsum()[rows.rows] - 1
    noise = batched.apply(rows.error_factor, draws.take(ranks, axis=1))
    return problem.with_groups([replace(rows, readings=rows.readings + factor * noise)])


class CoxSimex(PlainMethod):
    title, label = "Simulation-extrapolation for risk sets", "simex"
    families = (Hazards,)
    features = Simex.features
    consistency = Simex.consistency

    def solve(self, problem: Problem, start: Start, control: Control) -> Result[None]:
        """Each draw serves every λ, and with both signs, which cancels most of its noise."""
        lambdas = np.array(Simex.lambdas)
        first, *weights = polynomial_weights(lambdas, np.array([-1.0]), 3)[0]
        naive = ordinary_solution(
            problem, OrdinaryFit(start.coef, start.information, Status.CONVERGED, 1)
        )
        pairs, influence = list[Array](), 0 * naive.influence
        responses: list[tuple[float, Callable[[Problem], Array], tuple[int, float]]] = []
        solution = replace(naive, status=Status.IMPRECISE, difference_step=_PROBE)

        def response(other: Problem) -> Array:
            changes = (w * own(_noisier(other, *draw)) for w, own, draw in responses)
            return first * naive.response(other) + sum(changes) / len(pairs)

        for seed in range(_MOST_PAIRS):
            report("Monte Carlo", f"pair of draws {seed + 1}")
            pairs.append(first * start.coef)
            for (weight, added), sign in product(zip(weights, lambdas[1:], strict=True), (-1, 1)):
                noisier = _noisier(problem, *(draw := (seed, sign * added**0.5)))
                own = ordinary_solution(
                    noisier, maximise(noisier, control.tol, control.max_iter, start.coef)
                )
                if own.status is not Status.CONVERGED:
                    return Result(replace(naive, status=Status.MAX_ITER), None)
                pairs[-1] += weight / 2 * own.coef
                influence += weight / 2 * own.influence
                responses.append((weight / 2, own.response, draw))
            solution = replace(
                solution,
                coef=np.mean(pairs, axis=0),
                influence=first * naive.influence + influence / len(pairs),
                response=response,
            )
            noise = np.std(pairs, axis=0) / max(seed, 1) ** 0.5
            if (
                len(pairs) >= _LEAST_PAIRS
                and (noise < control.monte_carlo_tol * solution.standard_errors)[1:].all()
            ):
                return Result(replace(solution, status=Status.CONVERGED), None)
        return Result(solution, None)
