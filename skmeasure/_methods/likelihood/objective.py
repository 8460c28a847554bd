"""The penalised mean log-likelihood, as a function of the free parameters."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from ..._model.block import Block
from ..._model.problem import Problem
from ..._numerics.batched import Array, gram
from ..._numerics.normal_integral import integral_size
from ..._numerics.quadrature import FixedRule
from ..._solve.stabilization import equation_penalty
from .component import RowContributions, RowSums
from .density import Density, EStep, Parameters
from .linear import LinearLikelihood
from .partition import Part, partition


class Objective:
    """``free`` is a mask over ``start.flat()``. A point holds those parameters; the rest are 0."""

    def __init__(self, density: Density, start: Parameters, free: Array) -> None:
        self.density = density
        self.start = start
        self.free = free
        problem = density.problem
        self.penalty = equation_penalty(problem, is_calibrated=True).padded(len(free))[free]

    @cached_property
    def _parts(self) -> list[list[Part]]:
        return [list(partition(group)) for group in self.density.problem.groups]

    @property
    def _rows(self) -> Iterator[Block]:
        for parts in self._parts:
            yield from (part for _, part in parts)

    @cached_property
    def blocks(self) -> list[Block]:
        density = self.density
        nodes = integral_size(density.problem.model.basis, density.rule, density.outcome.rank)
        return [block for part in self._rows for block in part.split(nodes)]

    def in_row_order(self, values: Array) -> Array:
        """Put a last axis that runs over the blocks' rows in the order of the problem's."""
        if all(len(parts) == 1 for parts in self._parts):
            return values
        positions = list[Array]()
        for parts in self._parts:
            start = sum(map(len, positions))
            positions += [start + rows for rows, _ in parts]
        return values[..., np.argsort(np.concatenate(positions))]

    @cached_property
    def _linear(self) -> LinearLikelihood | None:
        return LinearLikelihood.of(self.density, self._rows)

    def on(self, problem: Problem, rule: FixedRule | None = None) -> "Objective":
        """Return the same objective on other rows, or with another quadrature rule."""
        density = replace(self.density, problem=problem, rule=rule or self.density.rule)
        return Objective(density, self.start, self.free)

    def parameters(self, point: Array) -> Parameters:
        flat = np.zeros(len(self.free))
        flat[self.free] = point
        return self.start.from_flat(flat)

    def e_steps(self, point: Array) -> Iterator[EStep]:
        return self.density.e_steps(self.parameters(point), self.blocks)

    def of_free(self, gradient: Array) -> Array:
        return gradient if self.free.all() else gradient[self.free]

    def evaluate(self, point: Array) -> tuple[float, Array]:
        """Return the value and the gradient."""
        value = -self.penalty.value(point)
        gradient = -self.penalty.gradient(point)
        if self._linear:
            total, summed = self._linear.evaluate(self.parameters(point))
            return value + total, gradient + self.of_free(summed)
        for step in self.e_steps(point):
            value += step.block.weights @ step.logs
            gradient += self.of_free(step.gradient(RowSums))[:, 0]
        return float(value), gradient

    def scores(self, point: Array) -> tuple[float, list[Array]]:
        """Return the value and each block's weighted scores, both without the penalty."""
        value = 0.0
        scores = []
        for step in self.e_steps(point):
            value += float(step.block.weights @ step.logs)
            scores.append(self.of_free(step.gradient(RowContributions)))
        return value, scores

    def multiplied_sums(self, point: Array, multipliers: Array) -> Array:
        """Sum the scores times each row of ``multipliers``, which run over the table's rows."""
        pairs = zip(self.scores(point)[1], self.blocks, strict=True)
        # A stack numbers the copies of a row by adding multiples of the table's length.
        products = [s @ multipliers.take(block.rows, axis=1, mode="wrap").T for s, block in pairs]
        return np.sum(products, axis=0)

    def outer_information(self, scores: list[Array]) -> Array:
        """Estimate the information by the variance of the scores."""
        pairs = zip(scores, self.blocks, strict=True)
        return sum((gram(s, 1 / block.weights) for s, block in pairs), self.penalty.hessian)
