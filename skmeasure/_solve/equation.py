"""Sum a method's scores over the rows, to give the estimating equation and its Jacobian."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TypeVar

import numpy as np
from joblib import Parallel, delayed

from .._model.block import Block
from .._model.model import Model
from .._model.problem import Problem
from .._numerics.batched import Array
from .jacobian import Scores, Tilted, linearised, with_derivatives
from .stabilization import equation_penalty

T = TypeVar("T")


class OutOfRegion(ArithmeticError):
    """The scores do not exist at these coefficients."""


class Equation(ABC):
    """The weighted mean of the scores, less the penalty's gradient.

    ``is_calibrated`` says that the scores hold the terms' means given the readings.
    """

    def __init__(
        self, problem: Problem, blocks: Iterable[Block], is_calibrated: bool = False
    ) -> None:
        self.problem = problem
        self.is_calibrated = is_calibrated
        self.penalty = equation_penalty(problem, is_calibrated)
        self.blocks = list(blocks)

    def value(self, coef: Array) -> Array:
        return self._total(coef) - self.penalty.gradient(coef)

    def value_and_jacobian(self, coef: Array) -> tuple[Array, Array]:
        return self._penalised(coef, *self._total_and_jacobian(coef))

    def linearise(self, coef: Array) -> tuple[Array, Array, list[Array]]:
        """Return the value, the Jacobian, and each block's weighted scores: (terms, rows)."""
        total, jacobian, scores = self._linearise(coef)
        contributions = [
            self.penalty.apply_to_rows(rows, coef, block.weights)
            for block, rows in zip(self.blocks, scores, strict=True)
        ]
        return *self._penalised(coef, total, jacobian), contributions

    def _penalised(self, coef: Array, total: Array, jacobian: Array) -> tuple[Array, Array]:
        return total - self.penalty.gradient(coef), jacobian - self.penalty.hessian

    @abstractmethod
    def _total(self, coef: Array) -> Array:
        """Return ``value`` without the penalty."""

    @abstractmethod
    def _linearise(self, coef: Array) -> tuple[Array, Array, list[Array]]:
        """Return what ``linearise`` does, without the penalty."""

    def _total_and_jacobian(self, coef: Array) -> tuple[Array, Array]:
        return self._linearise(coef)[:2]


class RowEquation(Equation):
    """An equation in which a row's score needs no other row."""

    @abstractmethod
    def row_scores(self, coef: Array) -> Iterator[Array]:
        """Yield the unweighted scores (functions, rows), then their derivatives.

        Those are as ``with_derivatives`` gives them.
        """

    def multiplied_sums(self, coef: Array, multipliers: Array) -> Array:
        """Sum the scores times each row of ``multipliers``, which run over the table's rows."""
        problem = self.problem
        total = np.zeros((len(coef), len(multipliers)))
        by_group = problem.by_group(next(self.row_scores(coef)).T)
        for group, scores in zip(problem.groups, by_group, strict=True):
            # A stack numbers the copies of a row by adding multiples of the table's length.
            weights = multipliers.take(group.rows, axis=1, mode="wrap") * group.weights
            total += problem.model.sums(scores.T, group.factors, weights)
        return total


class BlockwiseEquation(RowEquation):
    """``nodes`` is the number of values that ``scores`` computes for a row. It sizes the blocks."""

    def __init__(
        self, problem: Problem, scores: Scores, nodes: int = 1, n_jobs: int | None = 1
    ) -> None:
        super().__init__(problem, problem.blocks(nodes), isinstance(scores, Tilted))
        self.scores = scores
        self.n_jobs = n_jobs

    def _map(self, work: Callable[..., T], coef: Array) -> Iterable[T]:
        task = partial(work, self.problem.model, self.scores, coef)
        if self.n_jobs == 1:
            return map(task, self.blocks)
        # NumPy releases the interpreter lock here, and threads need no copy of the rows.
        parallel = Parallel(self.n_jobs, prefer="threads", return_as="list")
        return parallel(delayed(task)(block) for block in self.blocks)

    def _total(self, coef: Array) -> Array:
        return np.sum(list(self._map(_total, coef)), axis=0)

    def _linearise(self, coef: Array) -> tuple[Array, Array, list[Array]]:
        total = np.zeros(len(coef))
        jacobian = np.zeros((len(coef), len(coef)))
        scores = []
        for block_scores, block_jacobian in self._map(linearised, coef):
            total += block_scores.sum(axis=1)
            jacobian += block_jacobian
            scores.append(block_scores)
        return total, jacobian, scores

    def row_scores(self, coef: Array) -> Iterator[Array]:
        def of_block(block: Block) -> Iterator[Array]:
            eta = self.problem.model.eta(coef, block)
            return with_derivatives(lambda moved: self.scores(moved, block), eta)

        return map(np.hstack, zip(*map(of_block, self.blocks), strict=True))

    def contributions(self, coef: Array) -> Array:
        """Return the weighted scores, without the penalty: (terms, rows)."""
        return np.hstack(list(self._map(_contributions, coef)))


def _contributions(model: Model, scores: Scores, coef: Array, block: Block) -> Array:
    per_function = scores(model.eta(coef, block), block)
    return model.per_term(per_function * block.weights, block.factors)


def _total(model: Model, scores: Scores, coef: Array, block: Block) -> Array:
    return model.sums(scores(model.eta(coef, block), block), block.factors, block.weights)
