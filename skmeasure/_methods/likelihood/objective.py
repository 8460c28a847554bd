"""The penalised mean log-likelihood, as a function of the free parameters."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..._model.problem import Problem
from ..._numerics.batched import Array, gram
from ..._numerics.normal_integral import integral_size
from ..._numerics.quadrature import FixedRule
from ..._solve.stabilization import equation_penalty
from .component import RowContributions, RowSums
from .density import Density, EStep, Parameters


class Objective:
    """``free`` is a mask over ``start.flat()``. A point holds those parameters; the rest are 0."""

    def __init__(self, density: Density, start: Parameters, free: Array) -> None:
        self.density = density
        self.start = start
        self.free = free
        problem = density.problem
        self.penalty = equation_penalty(problem, is_calibrated=True).padded(len(free))[free]
        self.blocks = problem.blocks(
            integral_size(problem.model.basis, density.rule, density.outcome.rank)
        )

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
