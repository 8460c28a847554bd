"""Each row's likelihood of y and the readings w, given the exact columns z, and its gradient.

    f(y, w | z) = ∫ f(y | x, z) p(w | x) f(x | z) dx.

f(x | z) is a mixture of normals, and so may p(w | x) be. The integral is a sum of one term for each
pair of their components, and for each true state of whatever is misclassified. In the shapes, k
counts the variables with classical error, c X's components and n the rows of a block.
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
from ..._numerics.mixture import NormalMixture
from ..._numerics.multinomial import log_probabilities, log_sum_exp
from ..._numerics.quadrature import FixedRule
from .component import ComponentPrior, LikelihoodTerm, RowSums
from .outcome import OutcomeModel

#: Up to this many rows × components, one pass over all the components saves NumPy's overhead.
_TILED_ROWS = 4096


@dataclass(frozen=True)
class Parameters:
    """The unconstrained parameters of the outcome model and of the covariate model."""

    #: The coefficients, and then any further parameters of y.
    coef: Array
    #: Of X's regression, without the intercept, for which the components' means stand.
    slopes: Array
    #: The mixture's parameters, without the first logit, which is zero.
    logits: Array
    means: Array
    #: Shape (c, k (k + 1) / 2): the lower triangle of each root L.
    roots: Array
    #: Of the variance function.
    scale_slopes: Array
    #: Of the multinomial logit of the true levels, where some are misclassified.
    prevalence: Array

    def flat(self) -> Array:
        return np.concatenate([array.ravel() for array in vars(self).values()])

    def from_flat(self, flat: Array) -> "Parameters":
        """Return parameters with these shapes and those values."""
        arrays = vars(self).values()
        pairs = zip(arrays, accumulate(array.size for array in arrays), strict=True)
        return Parameters(*(flat[end - a.size : end].reshape(a.shape) for a, end in pairs))

    def component_positions(self) -> Array:
        """Return a row for each component, with the positions of its mean and root in ``flat``."""
        positions = self.from_flat(np.arange(len(self.flat())))
        return np.hstack([positions.means, positions.roots])


@dataclass(frozen=True)
class Density:
    problem: Problem
    rule: FixedRule
    #: The least covariance of a component. Without it, one could collapse onto an exact row.
    floor: Array
    #: The starting values. They also fix X's intercept, and the variance function's regressors.
    start: CovariateModel
    outcome: OutcomeModel

    @cached_property
    def _triangle(self) -> Array:
        return np.tri(len(self.floor), dtype=bool)

    def starting_parameters(self, coef: Array, prevalence: Array) -> Parameters:
        classical = self.problem.model.measurement.classical
        mixture = self.start.components.transformed(np.eye(len(self.start.slopes))[classical])
        logits, means, roots = mixture.starting_values(self.floor)
        slopes = self.start.slopes[classical, 1:]
        scale_slopes = self.start.variance_function.slopes[classical]
        roots = roots[:, self._triangle]
        coef = np.append(coef, self.outcome.extra)
        return Parameters(coef, slopes, logits[1:], means, roots, scale_slopes, prevalence)

    def _roots(self, parameters: Parameters) -> Array:
        roots = np.zeros((len(parameters.means), *self.floor.shape))
        roots[:, self._triangle] = parameters.roots
        return roots

    def _precisions(self, roots: Array) -> Array:
        return batched.inverse(roots @ roots.mT + self.floor)

    def covariate_model(self, parameters: Parameters) -> CovariateModel:
        classical = self.problem.model.measurement.classical
        mixture = NormalMixture.from_unconstrained(
            np.append(0, parameters.logits), parameters.means, self._roots(parameters), self.floor
        )
        slopes = np.hstack([self.start.slopes[classical, :1], parameters.slopes])
        initial = self.start.variance_function
        scales = VarianceFunction(initial.used, parameters.scale_slopes, initial.offsets[classical])
        return CovariateModel.of(self.problem, slopes, mixture, scales)

    def evaluate(
        self,
        parameters: Parameters,
        covariate_model: CovariateModel,
        block: Block,
        sums: type[RowSums],
    ) -> tuple[Array, Array]:
        """Return each row's log-likelihood, and the weighted gradient as ``sums`` gathers it.

        The gradient is the complete data's, averaged over X given the row (Fisher's identity). It
        has shape (parameters, 1 or n), in the order of ``Parameters.flat``.
        """
        logs, responsibilities, terms = self._e_step(parameters, covariate_model, block)
        roots = self._roots(parameters)
        precisions = self._precisions(roots)
        unweighted = sums(np.ones((1, len(block))))
        expected = covariate_model.components.proportions[:, None] * block.weights
        by_logit = unweighted.of((responsibilities.sum(axis=(0, 1)) - expected)[1:])
        by_mean = np.zeros((*roots.shape[:2], by_logit.shape[-1]))
        by_root = np.zeros((*roots.shape, by_logit.shape[-1]))
        shared = []
        for term, c, weights in terms:
            shared.append(term.shared_gradients(sums(weights), precisions[c], parameters.means[c]))
            of_mean, of_root = term.component_gradients(sums(weights), precisions[c], roots[c])
            by_mean[c] += of_mean
            by_root[c] += of_root
        by_coef, by_slope, by_scale = (reduce(np.add, g) for g in zip(*shared, strict=True))
        by_prevalence = np.zeros(0)
        if block.states:
            prior = np.exp(log_probabilities(parameters.prevalence, block.states.exact))
            posterior = responsibilities.reshape(len(prior), -1, len(block)).sum(axis=1)
            residuals = posterior - prior * block.weights
            by_prevalence = unweighted.products(residuals[1:], block.states.exact)
        by_root = by_root[:, self._triangle]
        gradient = Parameters(
            by_coef, by_slope, by_logit, by_mean, by_root, by_scale, by_prevalence
        )
        return logs, gradient.flat().reshape(-1, by_coef.shape[-1])

    def component_hessians(self, parameters: Parameters, block: Block) -> Array:
        """Sum f″ / f over the rows, in each component's mean and root. f is the likelihood."""
        roots = self._roots(parameters)
        precisions = self._precisions(roots)
        count, size = parameters.component_positions().shape
        result = np.zeros((count, size, size))
        _, _, terms = self._e_step(parameters, self.covariate_model(parameters), block)
        for term, c, weights in terms:
            result[c] += term.component_hessians(weights, precisions[c], roots[c])
        return result

    def _e_step(
        self, parameters: Parameters, covariate_model: CovariateModel, block: Block
    ) -> tuple[Array, Array, list[tuple[LikelihoodTerm, slice, Array]]]:
        """Return the rows' log-likelihoods, the responsibilities, and the likelihood's terms.

        A responsibility is a term's fraction of a row's likelihood, times the row's weight. They
        have shape (states, the error's components, c, n). Each term comes with the slice of X's
        components that it covers, and with its responsibilities.
        """
        size = len(parameters.means)
        states = block.at_states() if block.states else [block]
        terms = [t for state in states for t in self._terms(parameters, covariate_model, state)]
        joint = np.concatenate([term.logs for term in terms]).reshape(
            len(states), -1, size, len(block)
        )
        if block.states:
            prior = log_probabilities(parameters.prevalence, block.states.exact)  # (levels, n)
            joint += (block.states.log_probabilities + prior[:, None]).reshape(-1, 1, 1, len(block))
        logs = log_sum_exp(joint.reshape(-1, len(block)))
        responsibilities = np.exp(joint - logs) * block.weights
        width = len(terms[0].logs)
        components = cycle(slice(start, start + width) for start in range(0, size, width))
        by_term = responsibilities.reshape(len(terms), width, -1)
        return logs, responsibilities, list(zip(terms, components, by_term, strict=False))

    def _terms(
        self, parameters: Parameters, covariate_model: CovariateModel, block: Block
    ) -> Iterator[LikelihoodTerm]:
        """Yield them by the error's component and then by X's, or for all of X's at once."""
        model = self.problem.model
        classical = model.measurement.classical
        means = parameters.means[:, :, None]
        n_rows = len(block)
        if len(block.readings) == 1 and n_rows < len(means) * n_rows <= _TILED_ROWS:
            block = block[np.tile(np.arange(n_rows), len(means))]
            covariate_model = covariate_model.tiled(n_rows)
            means = np.repeat(parameters.means.T, n_rows, axis=1)[None]
        eta = self.outcome.eta(model, parameters.coef, block)
        variance_function = covariate_model.variance_function
        fitted = batched.apply(covariate_model.slopes[None, classical], block.regressors)
        scales = variance_function.scales(block.regressors)[classical]
        integrals = posterior_integrals(model, covariate_model, eta, block, self.rule)
        for (posterior, integral), mean in zip(integrals, cycle(means)):
            centre = fitted + scales * mean
            prior = ComponentPrior(
                model, self.outcome, variance_function, block, n_rows, centre, scales
            )
            yield LikelihoodTerm.of(prior, parameters.coef, posterior, integral)
