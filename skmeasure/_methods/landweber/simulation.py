"""Average chains over every subject, in blocks that joblib spreads over its workers."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count, product

import numpy as np
from joblib import Parallel, delayed
from sklearn.utils import gen_even_slices

from ..._model.block import Block
from ..._model.problem import Problem
from ..._numerics.batched import Array
from ..._progress import counted
from ..._solve.solution import Control

#: One chain's result for each row of a block, given coefficients and a seed.
Simulate = Callable[[Array, Block, list[int]], Array]

#: The most chains, and the most of their values, that are advanced together, within the cache.
LANES, _LANE_VALUES = 8192, 40_000


@dataclass(frozen=True)
class ChainAverages:
    """Averages over ``chains`` chains a row."""

    chains: int
    #: Each row's weighted average.
    rows: Array
    #: The Monte-Carlo covariance of their sum.
    noise: Array

    @property
    def total(self) -> Array:
        return self.rows.sum(axis=1)


class Simulator:
    """Blocks and seeds depend on the data alone, never on the number of workers."""

    def __init__(self, problem: Problem, control: Control) -> None:
        self.problem, self.control, self.index = problem, control, count()

    def __call__(self, simulate: Simulate, coef: Array, chains: float) -> ChainAverages:
        return self.several([simulate], coef, chains)[0]

    def several(
        self, simulations: list[Simulate], coef: Array, chains: float
    ) -> list[ChainAverages]:
        """One pass of each, all queued at once so that no worker waits."""
        chains, problem = max(2, math.ceil(chains)), self.problem
        lanes = min(LANES, _LANE_VALUES // len(problem.model.basis))
        # Long tasks spare the cost of sending them, as long as there are enough to share out.
        task = lanes * int(np.clip(len(problem) * chains * len(simulations) / lanes / 16, 1, 6))
        blocks = [
            group[rows]
            for group in problem.groups
            for rows in gen_even_slices(len(group), math.ceil(len(group) * chains / task))
        ]
        seed = self.control.seed()
        tasks = list(product(simulations, blocks))
        parts = Parallel(self.control.n_jobs)(
            delayed(_average)(simulate, coef, block, chains, lanes, [seed, next(self.index)])
            for simulate, block in counted("Monte Carlo", tasks, f"{chains:,} chains a row, task")
        )
        return [
            ChainAverages(
                chains, np.hstack([m for m, _ in own]), np.sum([c for _, c in own], axis=0)
            )
            for own in (parts[j : j + len(blocks)] for j in range(0, len(parts), len(blocks)))
        ]


@np.errstate(over="raise", invalid="raise", divide="raise")
def _average(
    simulate: Simulate, coef: Array, block: Block, chains: int, width: int, seed: list[int]
) -> tuple[Array, Array]:
    sums, squares = np.zeros((len(coef), len(block))), np.zeros((len(coef),) * 2)
    batches = min(chains, math.ceil(chains * len(block) / (1.1 * width)))
    for j, batch in enumerate(np.array_split(np.arange(chains), batches)):
        lanes = block[np.tile(np.arange(len(block)), len(batch))]
        values = simulate(coef, lanes, [*seed, j]) * lanes.weights
        sums += values.reshape(len(coef), len(batch), -1).sum(axis=1)
        squares += values @ values.T
    return sums / chains, (squares - sums @ sums.T / chains) / (chains * (chains - 1))
