"""The likelihood of (Y, W) given the exact columns, with X integrated out over a mixture.

In the shapes, k counts the classical variables, c the components and n the rows of a block.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..._model.problem import Block, Problem
from ..._model.true_values import Posterior, TrueValues
from ..._numerics import batched
from ..._numerics.batched import Array
from ..._numerics.deconvolution import Components
from ..._numerics.normal_integral import NormalIntegral, WeightedMoments
from ..._numerics.quadratic import Quadratic
from ..._numerics.quadrature import FixedRule


@dataclass(frozen=True)
class Parameters:
    """The model in unconstrained form. The intercept of X's regression is in the means."""

    coef: Array
    slopes: Array
    #: Of each component's proportion against the first's.
    logits: Array
    means: Array
    #: Lower triangles of L, where a component's covariance is LLᵀ plus a floor.
    roots: Array

    def flat(self) -> Array:
        return np.concatenate([part.ravel() for part in vars(self).values()])

    def like(self, flat: Array) -> "Parameters":
        parts = vars(self).values()
        pieces = np.split(flat, np.cumsum([part.size for part in parts])[:-1])
        return Parameters(*(p.reshape(part.shape) for p, part in zip(pieces, parts, strict=True)))


@dataclass(frozen=True)
class _Component:
    """The log-likelihood of the rows with one component, and its gradients."""

    log_likelihood: Array
    #: Shape (monomials, n).
    by_monomial: Array
    #: Shape (k, n).
    by_mean: Array
    #: Shape (entries of the lower triangle, n).
    by_root: Array


@dataclass(frozen=True)
class Density:
    problem: Problem
    rule: FixedRule
    #: The least covariance of a component. Without it, rows measured exactly could each take one.
    floor: Array

    @cached_property
    def triangle(self) -> Array:
        return np.tri(len(self.floor), dtype=bool)

    def parameters(self, coef: Array, true_values: TrueValues) -> Parameters:
        classical, mixture = self.problem.model.classical, true_values.components
        slopes = true_values.slopes[classical]
        covariances = mixture.covariances[:, classical[:, None], classical]
        # Starting on the floor would leave L at a stationary point.
        roots = np.linalg.cholesky(covariances - self.floor / 2)
        means = mixture.means[:, classical] + slopes[:, 0]
        logits = np.log(mixture.proportions[1:] / mixture.proportions[0])
        return Parameters(coef, slopes[:, 1:], logits, means, roots[:, self.triangle])

    def _roots(self, parameters: Parameters) -> Array:
        roots = np.zeros((len(parameters.means), *self.floor.shape))
        roots[:, self.triangle] = parameters.roots
        return roots

    def true_values(self, parameters: Parameters) -> TrueValues:
        logits, roots = np.append(0, parameters.logits), self._roots(parameters)
        odds = np.exp(logits - logits.max()) + 1e-200
        mixture = Components(odds / odds.sum(), parameters.means, roots @ roots.mT + self.floor)
        slopes = np.hstack([np.zeros((len(self.floor), 1)), parameters.slopes])
        return TrueValues.of(self.problem, slopes, mixture)

    def rows(
        self, parameters: Parameters, true_values: TrueValues, block: Block
    ) -> tuple[Array, Array]:
        """Each row's log-likelihood and its gradient, in the order of ``Parameters.flat``.

        The gradient is the complete data's, averaged over X given the row (Fisher's identity).
        """
        model, mixture = self.problem.model, true_values.components
        eta = model.eta(parameters.coef, block.factors)
        fitted = block.readings - true_values.residuals(block)
        components = [
            self._component(eta, block, posterior, posterior.mean - fitted - mean[:, None], root)
            for posterior, mean, root in zip(
                true_values.posteriors(block), mixture.means, self._roots(parameters), strict=True
            )
        ]
        logs = np.array([each.log_likelihood for each in components])
        top = logs.max(axis=0)
        responsibilities = np.exp(logs - top)  # (c, n)
        total = responsibilities.sum(axis=0)
        responsibilities /= total

        def weighted(gradients: list[Array]) -> Array:
            return np.array(gradients) * responsibilities[:, None]

        by_monomial = weighted([each.by_monomial for each in components]).sum(axis=0)
        by_means = weighted([each.by_mean for each in components])  # (c, k, n)
        gradient = Parameters(
            coef=model.per_term(by_monomial, block.factors),
            slopes=by_means.sum(axis=0)[:, None] * block.regressors[1:],
            logits=(responsibilities - mixture.proportions[:, None])[1:],
            means=by_means,
            roots=weighted([each.by_root for each in components]),
        )
        log_likelihood = top + np.log(total) - len(self.floor) / 2 * np.log(2 * np.pi)
        return log_likelihood, gradient.flat().reshape(-1, len(block))

    def _component(
        self, eta: Quadratic, block: Block, posterior: Posterior, offset: Array, root: Array
    ) -> _Component:
        """``posterior`` is X given the readings alone, which move its mean by ``offset``."""
        model, size = self.problem.model, len(root)
        classical = model.classical
        factor = batched.cholesky(posterior.covariance)
        integral = NormalIntegral.of(eta, posterior.mean, factor, self.rule, block.rows)
        given_y, score = (
            WeightedMoments.of(values, integral.nodes, integral.loadings)
            for values in model.family.likelihood(block.y, integral.eta())
        )
        scale = 1 / given_y.total

        # With d = X − E[X], P the precision, the mean's score is P E[d], and the covariance's
        # is ½ P (E[d dᵀ] − covariance) P. The readings move E[d] by offset, and then y by shift.
        covariance = root @ root.T + self.floor
        precision = np.linalg.inv(covariance)
        offset, shift = offset[classical], given_y.shift[classical] * scale
        excess = offset[:, None] * (offset + shift) + shift[:, None] * offset  # (k, k, n)
        excess += (posterior.covariance[:, classical[:, None], classical] - covariance).T
        excess += given_y.excess_covariance(classical) * scale
        # From the excess to the score of each entry of the root: (triangle, k, k).
        to_root = np.einsum("ia,bj->ijab", precision, precision @ root)[self.triangle]
        return _Component(
            posterior.log_density + np.log(given_y.total),
            score.monomials(eta.monomials, posterior.mean, posterior.covariance) * scale,
            batched.apply(precision[None], offset + shift),
            batched.apply(
                to_root.reshape(1, len(to_root), size**2), excess.reshape(size**2, len(block))
            ),
        )
