"""The penalised mean log-likelihood, as a function of the free parameters."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..._model.problem import Problem
from ..._numerics.batched import Array, gram
from ..._numerics.normal_integral import integral_size
from ..._numerics.quadrature import FixedRule
from ..._progress import counted
from .density import Density, Parameters
from .part import ByRow, Sums

_NUDGE = 1e-6


class Objective:
    def __init__(self, density: Density, template: Parameters, free: Array) -> None:
        self.density, self.template, self.free = density, template, free
        problem = density.problem
        self.penalty = np.append(problem.penalty, np.zeros(len(free) - len(problem.penalty)))[free]
        self.blocks = problem.blocks(integral_size(problem.model.basis, density.rule))

    def on(self, problem: Problem, rule: FixedRule | None = None) -> "Objective":
        return Objective(
            replace(self.density, problem=problem, rule=rule or self.density.rule),
            self.template,
            self.free,
        )

    def parameters(self, point: Array) -> Parameters:
        flat = np.zeros(len(self.free))
        flat[self.free] = point
        return self.template.like(flat)

    def _rows(self, point: Array, sums: type[Sums]) -> Iterator[tuple[Array, Array]]:
        parameters = self.parameters(point)
        true_values = self.density.true_values(parameters)
        for block in self.blocks:
            logs, gradients = self.density.rows(parameters, true_values, block, sums)
            yield logs, gradients[self.free]

    def evaluate(self, point: Array) -> tuple[float, Array]:
        """The value and the gradient."""
        gradient = -self.penalty * point
        value = 0.5 * gradient @ point
        for block, (logs, own) in zip(self.blocks, self._rows(point, Sums), strict=True):
            value, gradient = value + block.weights @ logs, gradient + own[:, 0]
        return float(value), gradient

    def contributions(self, point: Array) -> tuple[float, list[Array]]:
        """The mean log-likelihood without the penalty, and each block's weighted gradients."""
        value, gradients, shrink = 0.0, [], self.penalty * point
        for block, (logs, own) in zip(self.blocks, self._rows(point, ByRow), strict=True):
            value += float(block.weights @ logs)
            gradients.append(own - np.outer(shrink, block.weights) if shrink.any() else own)
        return value, gradients

    def outer_information(self, contributions: list[Array]) -> Array:
        """The information as the variance of the scores."""
        pairs = zip(contributions, self.blocks, strict=True)
        return sum((gram(c, 1 / block.weights) for c, block in pairs), np.diag(self.penalty))

    def information(self, point: Array) -> Array:
        """Most parameters are the components' own, and only the rest need differences.

        Among the former it is the scores' products, less the likelihood's second derivatives over
        the likelihood, which are zero between components.
        """
        own = (self.free.cumsum() - 1)[self.template.of_components()]
        scores = [each for _, each in self._rows(point, ByRow)]
        result = self.outer_information(scores)
        gradient = sum((each.sum(axis=1) for each in scores), -self.penalty * point)
        for block in self.blocks if own.size else ():
            result[own[:, :, None], own[:, None]] -= self.density.own_curvatures(
                self.parameters(point), block
            )
        shared = np.setdiff1d(np.arange(len(point)), own)
        for j in counted("Standard errors", shared.tolist(), "parameter"):
            moved = self.evaluate(point + _NUDGE * (np.arange(len(point)) == j))[1]
            result[:, j] = (gradient - moved) / _NUDGE
        result[np.ix_(shared, own.ravel())] = result[np.ix_(own.ravel(), shared)].T
        return (result + result.T) / 2
