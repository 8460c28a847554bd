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
from ..._numerics.multinomial import log_probabilities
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

    def positions(self) -> "Parameters":
        """Return each parameter's position in ``flat``."""
        return self.from_flat(np.arange(len(self.flat())))

    def component_positions(self) -> Array:
        """Return a row for each component, with the positions of its mean and root in ``flat``."""
        positions = self.positions()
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
    def triangle(self) -> Array:
        return np.tri(len(self.floor), dtype=bool)

    def starting_parameters(self, coef: Array, prevalence: Array) -> Parameters:
        classical = self.problem.model.measurement.classical
        mixture = self.start.components.transformed(np.eye(len(self.start.slopes))[classical])
        logits, means, roots = mixture.starting_values(self.floor)
        slopes = self.start.slopes[classical, 1:]
        scale_slopes = self.start.variance_function.slopes[classical]
        roots = roots[:, self.triangle]
        coef = np.append(coef, self.outcome.extra)
        return Parameters(coef, slopes, logits[1:], means, roots, scale_slopes, prevalence)

    def roots(self, parameters: Parameters) -> Array:
        roots = np.zeros((len(parameters.means), *self.floor.shape))
        roots[:, self.triangle] = parameters.roots
        return roots

    def covariate_model(self, parameters: Parameters) -> CovariateModel:
        classical = self.problem.model.measurement.classical
        mixture = NormalMixture.from_unconstrained(
            np.append(0, parameters.logits), parameters.means, self.roots(parameters), self.floor
        )
        slopes = np.hstack([self.start.slopes[classical, :1], parameters.slopes])
        initial = self.start.variance_function
        scales = VarianceFunction(initial.used, parameters.scale_slopes, initial.offsets[classical])
        return CovariateModel.of(self.problem, slopes, mixture, scales)

    def e_steps(self, parameters: Parameters, blocks: list[Block]) -> Iterator["EStep"]:
        covariate_model = self.covariate_model(parameters)
        roots = self.roots(parameters)
        precisions = batched.inverse(roots @ roots.mT + self.floor)
        size = len(parameters.means)
        for block in blocks:
            states = self._states(block, size)
            terms = [
                list(self._terms(parameters, covariate_model, rows, len(block))) for rows in states
            ]
            joint = np.concatenate([term.logs for of_state in terms for term in of_state])
            joint = joint.reshape(len(states), -1, size, len(block))
            if block.states:
                prior = log_probabilities(parameters.prevalence, block.states.exact)  # (levels, n)
                of_states = block.states.log_probabilities + prior[:, None]
                joint += of_states.reshape(-1, 1, 1, len(block))
            top = joint.max(axis=(0, 1, 2))
            joint -= top
            np.exp(joint, out=joint)
            total = joint.sum(axis=(0, 1, 2))
            joint *= block.weights / total
            logs = top + np.log(total)
            yield EStep(
                self, parameters, covariate_model, roots, precisions, block, logs, joint, terms
            )

    @cached_property
    def _tiles(self) -> dict[Block, list[Block]]:
        return {}

    def _states(self, block: Block, n_components: int) -> list[Block]:
        """Return the rows in each true state. If they are few, repeat them for each component."""
        if len(block.readings) > 1 or not 1 < n_components <= _TILED_ROWS / len(block):
            return _at_states(block)
        if block not in self._tiles:
            self._tiles[block] = _at_states(block[np.tile(np.arange(len(block)), n_components)])
        return self._tiles[block]

    def _terms(
        self, parameters: Parameters, covariate_model: CovariateModel, block: Block, n_rows: int
    ) -> Iterator[LikelihoodTerm]:
        """Yield them by the error's component and then by X's, or for all of X's at once."""
        model = self.problem.model
        classical = model.measurement.classical
        means = parameters.means[:, :, None]
        if len(block) > n_rows:
            covariate_model = covariate_model.tiled(n_rows)
            means = np.repeat(parameters.means.T, n_rows, axis=1)[None]
        eta = self.outcome.eta(model, parameters.coef, block)
        variance_function = covariate_model.variance_function
        fitted = covariate_model.slopes[classical]
        if len(block.regressors) > 1:
            fitted = fitted @ block.regressors
        scales = variance_function.scales(block.regressors)[classical]
        integrals = posterior_integrals(model, covariate_model, eta, block, self.rule)
        for (posterior, integral), mean in zip(integrals, cycle(means)):
            centre = fitted + scales * mean
            prior = ComponentPrior(
                model, self.outcome, variance_function, block, n_rows, centre, scales
            )
            yield LikelihoodTerm.of(prior, parameters.coef, posterior, integral)


@dataclass(frozen=True)
class EStep:
    """The terms of a block's likelihoods at some parameters, from which the derivatives follow."""

    density: Density
    parameters: Parameters
    covariate_model: CovariateModel
    #: Shape (c, k, k): each component's root L, and the inverse of its covariance.
    roots: Array
    precisions: Array
    block: Block
    #: Shape (n,): each row's log-likelihood.
    logs: Array
    #: Shape (states, the error's components, c, n): each term's fraction of a row's likelihood,
    #: times the row's weight.
    responsibilities: Array
    #: A list for each true state.
    terms: list[list[LikelihoodTerm]]

    def _of_state(self, state: int) -> Iterator[tuple[LikelihoodTerm, slice, Array]]:
        """Yield each term, the slice of X's components that it covers, and its responsibilities."""
        terms = self.terms[state]
        width = len(terms[0].logs)
        components = cycle(slice(j, j + width) for j in range(0, len(self.roots), width))
        by_term = self.responsibilities[state].reshape(len(terms), width, -1)
        return zip(terms, components, by_term, strict=False)

    def gradient(self, sums: type[RowSums]) -> Array:
        """Return the weighted gradient as ``sums`` gathers it.

        It is the complete data's, averaged over X given the row (Fisher's identity). It has shape
        (parameters, 1 or n), in the order of ``Parameters.flat``.
        """
        block = self.block
        unweighted = sums(np.ones((1, len(block))))
        expected = self.covariate_model.components.proportions[:, None] * block.weights
        by_logit = unweighted.of((self.responsibilities.sum(axis=(0, 1)) - expected)[1:])
        by_mean = np.zeros((*self.roots.shape[:2], by_logit.shape[-1]))
        by_root = np.zeros((*self.parameters.roots.shape, by_logit.shape[-1]))
        shared = []
        for state, rows in enumerate(_at_states(block)):
            scores = []
            for term, c, weights in self._of_state(state):
                precisions = self.precisions[c]
                scores.append(term.row_scores(weights, precisions, self.parameters.means[c]))
                of_mean, of_root = term.component_gradients(
                    sums(weights), precisions, self.roots[c], self.density.triangle
                )
                by_mean[c] += of_mean
                by_root[c] += of_root
            shared.append(self._shared_gradients(unweighted, rows, *_totals(scores)))
        by_coef, by_slope, by_scale = _totals(shared)
        by_prevalence = np.zeros(0)
        if block.states:
            prior = np.exp(log_probabilities(self.parameters.prevalence, block.states.exact))
            posterior = self.responsibilities.reshape(len(prior), -1, len(block)).sum(axis=1)
            residuals = posterior - prior * block.weights
            by_prevalence = unweighted.products(residuals[1:], block.states.exact)
        gradient = Parameters(
            by_coef, by_slope, by_logit, by_mean, by_root, by_scale, by_prevalence
        )
        return gradient.flat().reshape(-1, by_coef.shape[-1])

    def _shared_gradients(
        self,
        sums: RowSums,
        rows: Block,
        by_function: Array,
        by_mean: Array | None = None,
        by_scale: Array | None = None,
    ) -> list[Array]:
        """Turn ``row_scores`` into the gradients in the coefficients and both kinds of slopes."""
        model = self.density.problem.model
        function = self.covariate_model.variance_function
        coef = sums.of(self.density.outcome.per_parameter(model, by_function, rows))
        slopes = scale_slopes = np.zeros(0)
        if by_mean is not None:
            slopes = sums.products(by_mean, rows.regressors[1:])
        if by_scale is not None:
            is_unclipped = function.is_unclipped(rows.regressors)[model.measurement.classical]
            scale_slopes = sums.products(by_scale * is_unclipped, function.design(rows.regressors))
        return [coef, slopes, scale_slopes]

    def component_hessians(self) -> Array:
        """Sum f″ / f over the rows, in each component's mean and root. f is the likelihood."""
        count, size = self.parameters.component_positions().shape
        result = np.zeros((count, size, size))
        for state in range(len(self.terms)):
            for term, c, weights in self._of_state(state):
                result[c] += term.component_hessians(weights, self.precisions[c], self.roots[c])
        return result


def _at_states(block: Block) -> list[Block]:
    return block.at_states() if block.states else [block]


def _totals(lists: list[list[Array]]) -> list[Array]:
    return [reduce(np.add, arrays) for arrays in zip(*lists, strict=True)]
