"""The penalised mean log-likelihood, as a function of the free parameters."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from ..._model.block import Block
from ..._model.problem import Problem
from ..._numerics.ascent import MIN_INFORMATION, positive_inverse
from ..._numerics.batched import Array, gram
from ..._numerics.normal_integral import integral_size
from ..._numerics.quadrature import FixedRule
from ..._progress import counted
from ..._solve.stabilization import equation_penalty
from .component import RowContributions, RowSums
from .density import Density, Parameters

_DIFFERENCE_STEP = 1e-6
#: Analytic second derivatives are kept if they leave less relative error than this in a variance.
_VARIANCE_TOL = 3e-4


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

    def _by_block(self, point: Array, sums: type[RowSums]) -> Iterator[tuple[Block, Array, Array]]:
        parameters = self.parameters(point)
        covariate_model = self.density.covariate_model(parameters)
        for block in self.blocks:
            logs, gradients = self.density.evaluate(parameters, covariate_model, block, sums)
            yield block, logs, gradients[self.free]

    def evaluate(self, point: Array) -> tuple[float, Array]:
        """Return the value and the gradient."""
        value = -self.penalty.value(point)
        gradient = -self.penalty.gradient(point)
        for block, logs, summed in self._by_block(point, RowSums):
            value += block.weights @ logs
            gradient += summed[:, 0]
        return float(value), gradient

    def contributions(self, point: Array) -> tuple[float, list[Array]]:
        """Return the unpenalised value, and each block's weighted scores with the penalty."""
        value = 0.0
        contributions = []
        for block, logs, scores in self._by_block(point, RowContributions):
            value += float(block.weights @ logs)
            contributions.append(self.penalty.apply_to_rows(scores, point, block.weights))
        return value, contributions

    def outer_information(self, contributions: list[Array]) -> Array:
        """Estimate the information by the variance of the scores."""
        pairs = zip(contributions, self.blocks, strict=True)
        return sum((gram(c, 1 / block.weights) for c, block in pairs), self.penalty.hessian)

    def information(self, point: Array) -> Array:
        """Return the observed information.

        For a likelihood f it is the scores' outer product less f″ / f. Among the components' means
        and roots, which are most of the parameters, f″ is analytic and is zero between components.
        The other parameters need finite differences.
        """
        positions = (self.free.cumsum() - 1)[self.start.component_positions()]
        scores = [by_row for _, _, by_row in self._by_block(point, RowContributions)]
        gradient = sum((by_row.sum(axis=1) for by_row in scores), -self.penalty.gradient(point))
        result = self.outer_information(scores)
        if positions.size:
            for block in self.blocks:
                hessians = self.density.component_hessians(self.parameters(point), block)
                result[positions[:, :, None], positions[:, None]] -= hessians

        def difference(direction: Array) -> Array:
            """Return information × direction."""
            step = _DIFFERENCE_STEP / np.linalg.norm(direction)
            return (gradient - self.evaluate(point + step * direction)[1]) / step

        axes = np.eye(len(point))
        analytic = positions.ravel()
        others = np.setdiff1d(np.arange(len(point)), analytic)
        for j in counted("Standard errors", others.tolist(), "parameter"):
            result[:, j] = difference(axes[j])
        result[np.ix_(others, analytic)] = result[np.ix_(analytic, others)].T
        # The nodes may resolve a sharp likelihood's second derivatives too poorly.
        if analytic.size and self._variance_error(result, analytic, difference) > _VARIANCE_TOL:
            for j in counted("Standard errors", analytic.tolist(), "further parameter"):
                result[:, j] = difference(axes[j])
        return (result + result.T) / 2

    def _variance_error(
        self, information: Array, analytic: Array, difference: Callable[[Array], Array]
    ) -> float:
        """Estimate the relative error in the coefficients' variances, from one more difference."""
        count = int(self.free[: len(self.start.coef)].sum())
        bread = positive_inverse((information + information.T) / 2, MIN_INFORMATION)[:count]
        bread /= np.sqrt(np.diag(bread))[:, None]
        direction = np.zeros(len(information))
        # The cosines are an arbitrary combination, in which errors are unlikely to cancel.
        direction[analytic] = np.cos(np.arange(count)) @ bread[:, analytic]
        return float(np.abs(bread @ (difference(direction) - information @ direction)).max())
