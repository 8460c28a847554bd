"""The log-likelihood and its gradient where η is linear in X and the rows share a few errors.

A search needs these many times, and here they take no vector for each row and component. Let r be a
reading's residual from X's regression, Σ its error covariance, and β the slopes of η. In a
component with mean μ and covariance V, r has the precision P = (V + Σ)⁻¹. Given r, η is normal:

    η = η(reading) − aᵀ(r − μ) + s ξ,  with a = P Σ β,  s² = βᵀ V a  and a standard normal ξ.

With u = P (r − μ), b = a / s, and means that are also given y, the scores of μ and V are

    u + b E[ξ]  and  ½ (u uᵀ − P + (u bᵀ + b uᵀ) E[ξ] + b bᵀ E[ξ² − 1]).

So the gradient needs only weighted sums of p = (1, r) and of p pᵀ. In the shapes, g counts the
distinct errors, c the components, k the noisy variables and n the rows of a block.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..._model.block import Block
from ..._numerics import batched
from ..._numerics.batched import Array
from ..._numerics.mixture import NormalMixture
from ..._numerics.triangle import Triangle
from .density import Density, Parameters
from .outcome import WholeOutcome
from .partition import by_error

#: Without regressors, the products p pᵀ are kept between passes if there are no more than this.
_KEPT_PRODUCTS = 2_000_000


@dataclass(frozen=True)
class LinearLikelihood:
    density: Density
    #: Shape (g, 1, k, k).
    errors: Array
    #: Each block, with the position of its error.
    blocks: list[tuple[int, Block]]

    @classmethod
    def of(cls, density: Density, groups: Iterable[Block]) -> "LinearLikelihood | None":
        """Return None unless the model and the rows have that form."""
        problem = density.problem
        model = problem.model
        measurement = model.measurement
        k = model.basis.n_noisy
        has_plain_error = measurement.is_normal and len(measurement.classical) == k
        has_plain_rows = not (measurement.censored or problem.misclassified)
        has_plain_outcome = not isinstance(density.outcome, WholeOutcome)
        has_one_scale = not len(density.start.variance_function.used)
        if not (has_plain_error and has_plain_rows and has_plain_outcome and has_one_scale):
            return None
        if not k or model.basis.n_curved or model.slopes_differ_by_row:
            return None
        n_components = density.start.components.n_components
        # This many values for each row make blocks whose arrays stay in the cache.
        width = max(n_components * density.rule.size(1) // 2, k * k // 8)
        errors = list[Array]()
        blocks = []
        for group in groups:
            for _, part in by_error(group):
                if len(part.error) > 1:
                    return None
                blocks += [(len(errors), block) for block in part.split(width)]
                errors.append(part.error)
        return cls(density, np.array(errors), blocks)

    @property
    def _triangle(self) -> Triangle:
        """The triangle of the symmetric matrix p pᵀ. Its entries start with p itself."""
        return Triangle.of(1 + self.errors.shape[-1])

    @cached_property
    def _kept_products(self) -> dict[Block, Array]:
        problem = self.density.problem
        size = len(self._triangle.rows) * len(problem)
        if len(problem.groups[0].regressors) > 1 or size > _KEPT_PRODUCTS:
            return {}
        return {block: self._products(block, self.density.start.slopes) for _, block in self.blocks}

    def _products(self, block: Block, slopes: Array) -> Array:
        padded = np.ones((1 + len(slopes), len(block)))
        padded[1:] = block.readings - slopes @ block.regressors
        return padded[self._triangle.rows] * padded[self._triangle.columns]

    def evaluate(self, parameters: Parameters) -> tuple[float, Array]:
        """Return the weighted sum over the rows, and its gradient as in ``Parameters.flat``."""
        density = self.density
        model = density.problem.model
        coef = parameters.coef
        family = model.family.with_log_dispersion(coef[-1] if model.has_dispersion else 0.0)
        covariate_model = density.covariate_model(parameters)
        beta = model.eta(coef, self.blocks[0][1][:1]).slopes  # (k, 1)
        given = _GivenReadings.of(covariate_model.components, self.errors, beta)
        k = len(beta)
        log_density = self._triangle.coefficients(given.log_density)
        nodes = density.rule.fixed(1)
        spreads = given.sd[:, None, :, None] * nodes.points[0, :, None, None]  # (g, nodes, c, 1)

        value = 0.0
        # The weighted sums of p pᵀ, and those of p times E[ξ], E[ξ² − 1], E[ℓ′] and E[ℓ′ ξ], where
        # ℓ′ is y's score in η.
        of_products = np.zeros(log_density.shape)
        of_moments = np.zeros((len(self.errors), 4, *given.shift.shape[1:]))
        by_level = np.zeros(len(coef))
        by_function = np.zeros(len(model.basis) + 1)
        by_slope = np.zeros(parameters.slopes.shape)
        for g, block in self.blocks:
            products = self._kept_products.get(block)
            if products is None:
                products = self._products(block, covariate_model.slopes)
            padded = products[: 1 + k]
            centres = given.shift[g] @ padded
            centres += model.eta(coef, block).quadratic(block.readings)[0]
            eta = centres + spreads[g]  # (nodes, c, n)
            likelihood, derivative = family.likelihood(block.y, eta)
            flat = (len(eta), centres.size)
            moments = np.empty((5, centres.size))
            np.matmul(nodes.weighted_hermites, likelihood.reshape(flat), out=moments[:3])
            np.matmul(nodes.weighted_hermites[:2], derivative.reshape(flat), out=moments[3:])
            moments = moments.reshape(5, *centres.shape)

            joint = log_density[g] @ products
            top = joint.max(axis=0)
            joint -= top
            np.exp(joint, out=joint)
            total = np.einsum("cn,cn->n", joint, moments[0])
            value += block.weights @ (top + np.log(total))
            joint *= block.weights / total
            moments *= joint

            of_products[g] += moments[0] @ products.T
            of_moments[g] += (moments[1:].reshape(-1, len(block)) @ padded.T).reshape(4, -1, 1 + k)
            level_scores = moments[3].sum(axis=0)
            by_level += block.factors @ level_scores
            by_function[1 : 1 + k] += block.readings @ level_scores
            if model.has_dispersion:
                (score,) = family.dispersion_scores(block.y, eta)
                score *= likelihood
                by_function[-1] += np.vdot(nodes.weights @ score.reshape(flat), joint)
            if by_slope.size:
                by_row = np.einsum("apn,pn->an", given.u[g].transpose(1, 2, 0) @ moments[0], padded)
                by_row += given.b[g, :, :, 0].T @ moments[1]
                by_slope += by_row @ block.regressors[1:].T

        squares = self._triangle.matrices(of_products)
        masses, by_mean, by_covariance, by_beta = given.gradients(squares, of_moments)
        by_function[1 : 1 + k] += by_beta
        gradient = Parameters(
            np.where(model.function_of == 0, by_level, by_function[model.function_of]),
            by_slope,
            (masses - masses.sum() * covariate_model.components.proportions)[1:],
            by_mean,
            (2 * by_covariance @ density.roots(parameters))[:, density.triangle],
            np.zeros(0),
            np.zeros(0),
        )
        return float(value), gradient.flat()


@dataclass(frozen=True)
class _GivenReadings:
    """What does not depend on the row. Each shape starts with (g, c)."""

    errors: Array
    covariances: Array
    precisions: Array
    #: Shape (1 + k, 1 + k): the log density of the component and r is this quadratic form in p.
    log_density: Array
    #: Shapes (k, 1 + k) and (1 + k,): times p, they give u and the mean of η − η(reading).
    u: Array
    shift: Array
    #: s, and b with shape (k, 1).
    sd: Array
    b: Array

    @classmethod
    def of(cls, mixture: NormalMixture, errors: Array, beta: Array) -> "_GivenReadings":
        count, k = mixture.means.shape
        totals = mixture.covariances + errors
        precisions = batched.inverse(totals)
        deviation = np.empty((count, k, 1 + k))
        deviation[:, :, 0] = -mixture.means
        deviation[:, :, 1:] = np.eye(k)
        u = precisions @ deviation
        log_density = -0.5 * deviation.mT @ u
        log_density[..., 0, 0] += np.log(mixture.proportions)
        log_density[..., 0, 0] -= (batched.log_determinant(totals) + k * np.log(2 * np.pi)) / 2
        a = precisions @ (errors @ beta)
        variance = beta.T @ mixture.covariances @ a
        sd = np.sqrt(np.maximum(variance, 0))
        b = a / np.where(sd > 0, sd, np.inf)
        shift = -(a.mT @ deviation)[..., 0, :]
        return cls(errors, mixture.covariances, precisions, log_density, u, shift, sd[..., 0, 0], b)

    def gradients(self, squares: Array, moments: Array) -> tuple[Array, Array, Array, Array]:
        """Return the components' weights, and the gradients in μ, in V and in β.

        The last is only for X's departure from its reading, whose mean is −Σ u + V b ξ.
        """
        u = self.u
        b = self.b
        first, excess, score, score_first = moments.swapaxes(0, 1)[..., None]  # (g, c, 1 + k, 1)
        masses = squares[..., :1, :1]
        by_mean = u @ squares[..., :1] + b * first[..., :1, :]
        cross = (u @ first + b * excess[..., :1, :] / 2) @ b.mT
        twice = u @ squares @ u.mT - masses * self.precisions + cross + cross.mT
        by_beta = self.covariances @ b * score_first[..., :1, :] - self.errors @ u @ score
        return (
            masses.sum(axis=0).ravel(),
            by_mean.sum(axis=0)[..., 0],
            twice.sum(axis=0) / 2,
            by_beta.sum(axis=(0, 1)).ravel(),
        )
