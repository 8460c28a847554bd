"""The penalised mean log-likelihood, as a function of the free parameters."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from ..._model.problem import Problem
from ..._numerics.ascent import FLAT, positive_inverse
from ..._numerics.batched import Array, gram
from ..._numerics.normal_integral import integral_size
from ..._numerics.quadrature import FixedRule
from ..._progress import counted
from .component import ByRow, Sums
from .density import Density, Parameters

_DIFFERENCE_STEP, _AGREED = 1e-6, 3e-4


class Objective:
    def __init__(self, density: Density, template: Parameters, free: Array) -> None:
        self.density, self.template, self.free = density, template, free
        problem = density.problem
        self.penalty = problem.penalty.padded(len(free))[free]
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
        covariate_model = self.density.covariate_model(parameters)
        for block in self.blocks:
            logs, gradients = self.density.rows(parameters, covariate_model, block, sums)
            yield logs, gradients[self.free]

    def evaluate(self, point: Array) -> tuple[float, Array]:
        """The value and the gradient."""
        gradient = -self.penalty.gradient(point)
        value = -self.penalty.value(point)
        for block, (logs, own) in zip(self.blocks, self._rows(point, Sums), strict=True):
            value, gradient = value + block.weights @ logs, gradient + own[:, 0]
        return float(value), gradient

    def contributions(self, point: Array) -> tuple[float, list[Array]]:
        """The mean log-likelihood without the penalty, and each block's weighted gradients."""
        value, gradients = 0.0, []
        for block, (logs, own) in zip(self.blocks, self._rows(point, ByRow), strict=True):
            value += float(block.weights @ logs)
            gradients.append(self.penalty.apply_to_rows(own, point, block.weights))
        return value, gradients

    def outer_information(self, contributions: list[Array]) -> Array:
        """The information as the variance of the scores."""
        pairs = zip(contributions, self.blocks, strict=True)
        return sum((gram(c, 1 / block.weights) for c, block in pairs), self.penalty.hessian)

    def information(self, point: Array) -> Array:
        """Most parameters are the components' own, and as a rule only the rest need differences.

        Among the former it is the scores' products, less the likelihood's second derivatives over
        the likelihood, which are zero between components.
        """
        own = (self.free.cumsum() - 1)[self.template.of_components()]
        scores = [each for _, each in self._rows(point, ByRow)]
        result, steps = self.outer_information(scores), np.eye(len(point))
        gradient = sum((each.sum(axis=1) for each in scores), -self.penalty.gradient(point))
        for block in self.blocks if own.size else ():
            result[own[:, :, None], own[:, None]] -= self.density.own_curvatures(
                self.parameters(point), block
            )

        def along(direction: Array) -> Array:
            step = _DIFFERENCE_STEP / np.linalg.norm(direction)
            return (gradient - self.evaluate(point + step * direction)[1]) / step

        shared, own = np.setdiff1d(np.arange(len(point)), own), own.ravel()
        for j in counted("Standard errors", shared.tolist(), "parameter"):
            result[:, j] = along(steps[j])
        result[np.ix_(shared, own)] = result[np.ix_(own, shared)].T
        # The nodes may resolve a sharp likelihood's second derivatives too poorly.
        if own.size and self._misfit(result, own, along) > _AGREED:
            for j in counted("Standard errors", own.tolist(), "further parameter"):
                result[:, j] = along(steps[j])
        return (result + result.T) / 2

    def _misfit(self, information: Array, own: Array, along: Callable[[Array], Array]) -> float:
        """About the relative error that not differencing ``own`` leaves in the variances."""
        count = int(self.free[: len(self.template.coef)].sum())
        bread = positive_inverse((information + information.T) / 2, FLAT)[:count]
        bread /= np.sqrt(np.diag(bread))[:, None]
        direction = np.zeros(len(information))
        direction[own] = np.cos(np.arange(count)) @ bread[:, own]
        return float(np.abs(bread @ (along(direction) - information @ direction)).max())
