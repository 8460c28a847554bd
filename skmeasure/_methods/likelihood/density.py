"""The likelihood of (Y, W) given the exact columns, with X integrated out over a mixture.

In the shapes, k counts the classical variables, c the components and n the rows of a block.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import accumulate, cycle

import numpy as np

from ..._model.block import Block
from ..._model.covariate_model import CovariateModel
from ..._model.prediction import posterior_integrals
from ..._model.problem import Problem
from ..._model.variance_function import VarianceFunction
from ..._numerics import batched
from ..._numerics.batched import Array
from ..._numerics.deconvolution import NormalMixture
from ..._numerics.multinomial import log_probabilities, log_sum_exp
from ..._numerics.quadrature import FixedRule
from .component import Component, ComponentPosterior, Sums

_TILED_ROWS = 4096


@dataclass(frozen=True)
class Parameters:
    """The model in unconstrained form. The means stand for the intercept of X's regression."""

    coef: Array
    slopes: Array
    #: Of each component's proportion against the first's.
    logits: Array
    means: Array
    #: Lower triangles of L, where a component's covariance is LLᵀ plus a floor.
    roots: Array
    #: The slopes of the logarithms of the scales.
    spread: Array
    #: Of the multinomial logit of the true levels, where some are misclassified.
    prevalence: Array

    def flat(self) -> Array:
        return np.concatenate([part.ravel() for part in vars(self).values()])

    def of_components(self) -> Array:
        """Shape (c, parameters of one): where each component's own are in ``flat``."""
        places = self.like(np.arange(len(self.flat())))
        return np.hstack([places.means, places.roots])

    def like(self, flat: Array) -> "Parameters":
        parts = vars(self).values()
        pairs = zip(parts, accumulate(part.size for part in parts), strict=True)
        return Parameters(*(flat[end - part.size : end].reshape(part.shape) for part, end in pairs))


@dataclass(frozen=True)
class Density:
    problem: Problem
    rule: FixedRule
    #: The least covariance of a component. Without it, rows measured exactly could each take one.
    floor: Array
    #: Where the search starts. It fixes the regression's intercept, and the spread's regressors.
    start: CovariateModel

    @cached_property
    def triangle(self) -> Array:
        return np.tri(len(self.floor), dtype=bool)

    def parameters(self, coef: Array, prevalence: Array) -> Parameters:
        classical, mixture = self.problem.model.measurement.classical, self.start.components
        slopes, spread = (
            self.start.slopes[classical],
            self.start.variance_function.slopes[classical],
        )
        covariances = mixture.covariances[:, classical[:, None], classical]
        # Starting on the floor would leave L at a stationary point.
        roots = np.linalg.cholesky(covariances - self.floor / 2)
        means = mixture.means[:, classical]
        logits = np.log(mixture.proportions[1:] / mixture.proportions[0])
        roots = roots[:, self.triangle]
        return Parameters(coef, slopes[:, 1:], logits, means, roots, spread, prevalence)

    def _roots(self, parameters: Parameters) -> Array:
        roots = np.zeros((len(parameters.means), *self.floor.shape))
        roots[:, self.triangle] = parameters.roots
        return roots

    def covariate_model(self, parameters: Parameters) -> CovariateModel:
        logits, roots = np.append(0, parameters.logits), self._roots(parameters)
        odds = np.exp(logits - logits.max()) + 1e-200
        mixture = NormalMixture(odds / odds.sum(), parameters.means, roots @ roots.mT + self.floor)
        classical, first = self.problem.model.measurement.classical, self.start.variance_function
        slopes = np.hstack([self.start.slopes[classical, :1], parameters.slopes])
        spread = VarianceFunction(first.used, parameters.spread, first.offsets[classical])
        return CovariateModel.of(self.problem, slopes, mixture, spread)

    def _weighed(
        self, parameters: Parameters, covariate_model: CovariateModel, block: Block
    ) -> tuple[Array, Array, list[tuple[Component, slice, Array]]]:
        """The rows' log-likelihoods, and the weighted shares of those that their terms have.

        The shares come whole, with the shape (states, the error's components, c, n), and by part,
        with its components.
        """
        versions, size = block.at_states() if block.states else [block], len(parameters.means)
        parts = [
            part for each in versions for part in self._parts(parameters, covariate_model, each)
        ]
        joint = np.concatenate([part.logs for part in parts]).reshape(
            len(versions), -1, size, len(block)
        )
        if states := block.states:
            prior = log_probabilities(parameters.prevalence, states.exact)  # (levels, n)
            joint += (states.log_probabilities + prior[:, None]).reshape(-1, 1, 1, len(block))
        logs = log_sum_exp(joint.reshape(-1, len(block)))
        shares, width = np.exp(joint - logs) * block.weights, len(parts[0].logs)
        members = cycle(slice(start, start + width) for start in range(0, size, width))
        return (
            logs,
            shares,
            list(zip(parts, members, shares.reshape(len(parts), width, -1), strict=False)),
        )

    def rows(
        self,
        parameters: Parameters,
        covariate_model: CovariateModel,
        block: Block,
        sums: type[Sums],
    ) -> tuple[Array, Array]:
        """Each row's log-likelihood, and weighted gradients in the order of ``Parameters.flat``.

        The gradient is the complete data's, averaged over X given the row (Fisher's identity).
        """
        logs, shares, parts = self._weighed(parameters, covariate_model, block)
        roots, precisions = self._precisions(parameters)
        whole, by_component = sums(np.ones((1, len(block)))), shares.sum(axis=(0, 1))
        total, prevalence = block.weights, np.zeros(0)
        logits = whole.of(
            (by_component - covariate_model.components.proportions[:, None] * total)[1:]
        )
        means, by_root = (
            np.zeros((*shape, logits.shape[-1])) for shape in (roots.shape[:2], roots.shape)
        )
        shared = []
        for part, own, weights in parts:
            shared.append(
                part.shared_gradients(sums(weights), precisions[own], parameters.means[own])
            )
            gradients = part.own_gradients(sums(weights), precisions[own], roots[own])
            means[own] += gradients[0]
            by_root[own] += gradients[1]
        coef, slopes, spread = (reduce(np.add, each) for each in zip(*shared, strict=True))
        if states := block.states:
            prior = np.exp(log_probabilities(parameters.prevalence, states.exact))
            by_level = shares.reshape(len(prior), -1, len(block)).sum(axis=1)
            prevalence = whole.products((by_level - prior * total)[1:], states.exact)
        gradient = Parameters(
            coef, slopes, logits, means, by_root[:, self.triangle], spread, prevalence
        )
        return logs, gradient.flat().reshape(-1, coef.shape[-1])

    def own_curvatures(self, parameters: Parameters, block: Block) -> Array:
        """For each component's own parameters, the likelihood's second derivatives over itself."""
        roots, precisions = self._precisions(parameters)
        count, size = parameters.of_components().shape
        result = np.zeros((count, size, size))
        for part, own, weights in self._weighed(
            parameters, self.covariate_model(parameters), block
        )[2]:
            result[own] += part.own_curvatures(weights, precisions[own], roots[own])
        return result

    def _precisions(self, parameters: Parameters) -> tuple[Array, Array]:
        """Each component's L, and its precision."""
        roots = self._roots(parameters)
        return roots, batched.inverse(roots @ roots.mT + self.floor)

    def _parts(
        self, parameters: Parameters, covariate_model: CovariateModel, block: Block
    ) -> Iterator[Component]:
        """By the error's component, then by X's. A few rows take all of the latter at once."""
        model, means, count = self.problem.model, parameters.means[:, :, None], len(block)
        if len(block.readings) == 1 < len(means) and len(means) * count <= _TILED_ROWS:
            block, covariate_model = (
                block[np.tile(np.arange(count), len(means))],
                covariate_model.tiled(count),
            )
            means = np.repeat(parameters.means.T, count, axis=1)[None]
        eta, classical = model.eta(parameters.coef, block), model.measurement.classical
        fitted = batched.apply(covariate_model.slopes[None, classical], block.regressors)
        scales = covariate_model.variance_function.scales(block.regressors)[classical]
        integrals = posterior_integrals(model, covariate_model, eta, block, self.rule)
        for (posterior, integral), mean in zip(integrals, cycle(means)):
            given = ComponentPosterior(
                model,
                covariate_model.variance_function,
                block,
                count,
                fitted + scales * mean,
                scales,
            )
            yield Component.of(
                given, model.family.with_log_dispersion(eta.log_dispersion), posterior, integral
            )
