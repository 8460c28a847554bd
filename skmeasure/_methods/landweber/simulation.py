"""Average chains over every row, in blocks that joblib spreads over its workers."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, count, islice, product, starmap

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs
from sklearn.utils import gen_even_slices

from ..._model.block import Block
from ..._model.problem import Problem
from ..._numerics.batched import Array
from ..._progress import counted
from ..._solve.solution import Control

#: From coefficients, rows and a seed to one chain's result for each row: (terms, rows).
Simulate = Callable[[Array, Block, list[int]], Array]
#: The arguments of ``_sums``.
_Task = tuple[Simulate, Array, Block, int, list[int]]

#: So many chains advance together at most, with so many values, to stay in the processor's cache.
BATCH_CHAINS = 8192
_BATCH_VALUES = 40_000
#: So few tasks take less time to run than to send to a worker.
_FEW_TASKS = 2
#: A worker is sent no more tasks than this at once, so that progress is reported.
_MAX_TASKS_SENT = 64


@dataclass(frozen=True)
class ChainAverages:
    """The result of a pass, which runs ``n_chains`` chains for every row."""

    n_chains: int
    #: Shape (terms, rows): each row's weighted average.
    rows: Array
    #: The Monte-Carlo covariance of their sum.
    covariance: Array

    @property
    def total(self) -> Array:
        return self.rows.sum(axis=1)


class Simulator:
    """Runs the simulation's passes. Its blocks and seeds do not depend on the number of workers."""

    def __init__(self, problem: Problem, control: Control) -> None:
        self.problem = problem
        self.control = control
        self._streams = count()

    def run(self, simulate: Simulate, coef: Array, n_chains: float) -> ChainAverages:
        return self.run_all([simulate], coef, n_chains)[0]

    def run_all(
        self, simulations: list[Simulate], coef: Array, n_chains: float
    ) -> list[ChainAverages]:
        """Run a pass of each simulation, all queued at once so that no worker waits."""
        n_chains = max(2, math.ceil(n_chains))
        batch = min(BATCH_CHAINS, _BATCH_VALUES // len(self.problem.model.basis))
        n_batches = len(self.problem) * n_chains * len(simulations) / batch
        chains_per_block = batch * int(np.clip(n_batches / 16, 1, 6))
        blocks = []
        for group in self.problem.groups:
            n_blocks = math.ceil(len(group) * n_chains / chains_per_block)
            blocks += [group[rows] for rows in gen_even_slices(len(group), n_blocks)]

        # A block's chains are divided among tasks of about one batch each.
        seed = self.control.seed()
        tasks = list[_Task]()
        task_counts = []
        for simulate, block in product(simulations, blocks):
            n_tasks = min(n_chains, math.ceil(n_chains * len(block) / (1.1 * batch)))
            stream = next(self._streams)
            for j, chains in enumerate(gen_even_slices(n_chains, n_tasks)):
                tasks.append((simulate, coef, block, chains.stop - chains.start, [seed, stream, j]))
            task_counts.append(n_tasks)

        n_workers = effective_n_jobs(self.control.n_jobs) if len(tasks) > _FEW_TASKS else 1
        bundles = list(_bundles(tasks, n_workers))
        shown = counted("Monte Carlo", bundles, f"{n_chains:,} chains a row, part")
        sums = chain(*Parallel(n_workers, batch_size=1)(map(delayed(_run_bundle), shown)))
        by_block = (_average(islice(sums, n_tasks), n_chains) for n_tasks in task_counts)
        passes = []
        for _ in simulations:
            means, covariances = zip(*islice(by_block, len(blocks)), strict=True)
            passes.append(ChainAverages(n_chains, np.hstack(means), np.sum(covariances, axis=0)))
        return passes


def _bundles(tasks: list[_Task], n_workers: int) -> Iterator[list[_Task]]:
    """Yield long bundles at first, to spare messages, and then short ones, so that none waits."""
    while tasks:
        size = min(math.ceil(len(tasks) / (1.5 * n_workers)), _MAX_TASKS_SENT)
        yield tasks[:size]
        tasks = tasks[size:]


def _run_bundle(tasks: list[_Task]) -> list[tuple[Array, Array]]:
    return list(starmap(_sums, tasks))


@np.errstate(over="raise", invalid="raise", divide="raise")
def _sums(
    simulate: Simulate, coef: Array, block: Block, n_chains: int, seed: list[int]
) -> tuple[Array, Array]:
    """Return each row's sum over this many chains, and the sum of all the chains' products."""
    repeated = block[np.tile(np.arange(len(block)), n_chains)]
    values = simulate(coef, repeated, seed) * repeated.weights
    return values.reshape(len(coef), n_chains, -1).sum(axis=1), values @ values.T


def _average(task_sums: Iterator[tuple[Array, Array]], n_chains: int) -> tuple[Array, Array]:
    """Return a block's averages, and the Monte-Carlo covariance of their sum."""
    sums, products = (np.sum(values, axis=0) for values in zip(*task_sums, strict=True))
    return sums / n_chains, (products - sums @ sums.T / n_chains) / (n_chains * (n_chains - 1))
