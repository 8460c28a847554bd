"""The likelihood of (Y, W) given the exact columns, with X integrated out over a mixture."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..._model.problem import Block, Problem
from ..._model.true_values import TrueValues
from ..._numerics import batched
from ..._numerics.batched import Array
from ..._numerics.deconvolution import Components
from ..._numerics.normal_integral import NormalIntegral, WeightedMoments
from ..._numerics.quadrature import FixedRule


@dataclass(frozen=True)
class Parameters:
    """The model in unconstrained form. The intercept of X's regression is in the means."""

    coef: Array
    slopes: Array
    #: Of each component's share against the first's.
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
class Likelihood:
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
        shares = np.exp(logits - logits.max()) + 1e-200
        mixture = Components(shares / shares.sum(), parameters.means, roots @ roots.mT + self.floor)
        slopes = np.hstack([np.zeros((len(self.floor), 1)), parameters.slopes])
        return TrueValues.of(self.problem, slopes, mixture)

    def rows(
        self, parameters: Parameters, true_values: TrueValues, block: Block
    ) -> tuple[Array, Array]:
        """Each row's log-likelihood and its gradient, in the order of ``Parameters.flat``.

        The gradient is the complete data's, averaged over X given the row (Fisher's identity).
        """
        model, mixture = self.problem.model, true_values.components
        classical, size = model.classical, len(self.floor)
        eta = model.eta(parameters.coef, block.factors)
        centre = (block.readings - true_values.residuals(block))[classical]
        logs, by_coef, by_mean, by_root = [], [], [], []
        for j, (posterior, root) in enumerate(
            zip(true_values.posteriors(block), self._roots(parameters), strict=True)
        ):
            factor = batched.cholesky(posterior.covariance)
            integral = NormalIntegral.of(eta, posterior.mean, factor, self.rule, block.rows)
            chance, density = model.family.likelihood(block.y, integral.eta())
            given = WeightedMoments.of(chance, integral.nodes, integral.loadings)
            score = WeightedMoments.of(density, integral.nodes, integral.loadings)
            scale = 1 / given.total
            logs.append(posterior.log_density + np.log(given.total))
            by_coef.append(
                score.monomials(eta.monomials, posterior.mean, posterior.covariance) * scale
            )

            offset = posterior.mean[classical] - centre - mixture.means[j, classical, None]
            shift = given.shift[classical] * scale
            covariance = mixture.covariances[j][np.ix_(classical, classical)]
            excess = offset[:, None] * (offset + shift) + shift[:, None] * offset
            excess += (posterior.covariance[:, classical[:, None], classical] - covariance).T
            excess += given.excess_covariance(classical) * scale
            precision = np.linalg.inv(covariance)
            by_mean.append(batched.apply(precision[None], offset + shift))
            chain = np.einsum("ia,bj->ijab", precision, precision @ root)[self.triangle]
            flat = excess.reshape(size * size, len(block))
            by_root.append(batched.apply(chain.reshape(1, len(chain), size * size), flat))

        top = np.max(logs, axis=0)
        shares = np.exp(logs - top)
        total = shares.sum(axis=0)
        shares /= total
        coef_rows, mean_rows, root_rows = (
            np.array(part) * shares[:, None] for part in (by_coef, by_mean, by_root)
        )
        gradient = [
            model.per_term(coef_rows.sum(axis=0), block.factors),
            mean_rows.sum(axis=0)[:, None] * block.regressors[1:],
            (shares - mixture.proportions[:, None])[1:],
            mean_rows,
            root_rows,
        ]
        log_likelihood = top + np.log(total) - size / 2 * np.log(2 * np.pi)
        return log_likelihood, np.vstack([part.reshape(-1, len(block)) for part in gradient])
