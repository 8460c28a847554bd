"""Average chains over every subject, in blocks that joblib spreads over its workers."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, count, islice, product, starmap
from typing import Any

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs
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
#: So few tasks take less time than sending them; and the most that a worker is sent at once.
_FEW_TASKS, _LONGEST_SHARE = 2, 64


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
        size = lanes * int(np.clip(len(problem) * chains * len(simulations) / lanes / 16, 1, 6))
        blocks = [
            group[rows]
            for group in problem.groups
            for rows in gen_even_slices(len(group), math.ceil(len(group) * chains / size))
        ]
        seed, tasks, counts = self.control.seed(), [], []
        for simulate, block in product(simulations, blocks):
            counts.append(min(chains, math.ceil(chains * len(block) / (1.1 * lanes))))
            place, slices = next(self.index), gen_even_slices(chains, counts[-1])
            tasks += [
                (simulate, coef, block, s.stop - s.start, [seed, place, j])
                for j, s in enumerate(slices)
            ]
        workers = effective_n_jobs(self.control.n_jobs) if len(tasks) > _FEW_TASKS else 1
        shares = counted(
            "Monte Carlo", list(_shares(tasks, workers)), f"{chains:,} chains a row, part"
        )
        sums = chain(*Parallel(workers, batch_size=1)(map(delayed(_each), shares)))
        parts = [_average(list(islice(sums, number)), chains) for number in counts]
        return [
            ChainAverages(
                chains, np.hstack([m for m, _ in own]), np.sum([c for _, c in own], axis=0)
            )
            for own in (parts[j : j + len(blocks)] for j in range(0, len(parts), len(blocks)))
        ]


def _shares(tasks: list[Any], workers: int) -> Iterator[list[Any]]:
    """Long at first, to spare messages, and short at the end, so that no worker waits."""
    while tasks:
        size = min(math.ceil(len(tasks) / (1.5 * workers)), _LONGEST_SHARE)
        yield tasks[:size]
        tasks = tasks[size:]


def _each(tasks: list[Any]) -> list[tuple[Array, Array]]:
    return list(starmap(_sums, tasks))


@np.errstate(over="raise", invalid="raise", divide="raise")
def _sums(
    simulate: Simulate, coef: Array, block: Block, chains: int, seed: list[int]
) -> tuple[Array, Array]:
    """Each row's sum over this many chains, and the sum of all the chains' products."""
    lanes = block[np.tile(np.arange(len(block)), chains)]
    values = simulate(coef, lanes, seed) * lanes.weights
    return values.reshape(len(coef), chains, -1).sum(axis=1), values @ values.T


def _average(parts: list[tuple[Array, Array]], chains: int) -> tuple[Array, Array]:
    sums, squares = (np.sum(each, axis=0) for each in zip(*parts, strict=True))
    return sums / chains, (squares - sums @ sums.T / chains) / (chains * (chains - 1))
