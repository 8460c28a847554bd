"""One term of the rows' likelihoods, for one true state and one component of the error and of X.

Within it X = centre + scales × d, where d is normal with mean zero, covariance V = LLᵀ + floor and
precision P. In the shapes, k counts the variables with classical error and n the rows. A term may
cover m of X's components at once, and its vectors then have m × n columns.
"""

from dataclasses import dataclass

import numpy as np

from ..._model.block import Block
from ..._model.covariate_model import Posterior
from ..._model.model import Model
from ..._model.variance_function import VarianceFunction
from ..._numerics import batched
from ..._numerics.batched import Array
from ..._numerics.normal_integral import NormalIntegral
from .outcome import OutcomeModel


@dataclass(frozen=True)
class RowSums:
    """Weighted sums over the rows, for each component. They keep a last axis of length one."""

    #: Shape (m, n).
    weights: Array

    def _by_component(self, vectors: Array) -> Array:
        count = len(self.weights)
        return vectors.reshape(len(vectors), count, vectors.shape[1] // count).swapaxes(0, 1)

    def of(self, vectors: Array) -> Array:
        weights = self.weights if vectors.shape[1] > 1 else self.weights.sum(axis=1, keepdims=True)
        return self._by_component(vectors) @ weights[:, :, None]

    def products(self, left: Array, right: Array) -> Array:
        """Sum each row's outer product of two vectors."""
        if right.shape[1] == 1:
            return self.of(left)[:, :, None] * right
        weighted = self._by_component(left) * self.weights[:, None]
        return (weighted @ self._by_component(right).mT)[..., None]


class RowContributions(RowSums):
    """The terms of those sums, one for each row along the last axis."""

    def of(self, vectors: Array) -> Array:
        return self._by_component(vectors) * self.weights[:, None]

    def products(self, left: Array, right: Array) -> Array:
        return self.of(left)[:, :, None] * self._by_component(right)[:, None]


@dataclass(frozen=True)
class ComponentPrior:
    """A block's rows, with a component's centre and scales given their regressors."""

    model: Model
    outcome: OutcomeModel
    variance_function: VarianceFunction
    block: Block
    #: n. The block repeats those rows m times.
    n_rows: int
    centre: Array
    scales: Array

    @property
    def classical(self) -> Array | slice:
        """An index of the variables with classical error. A slice spares NumPy a copy."""
        classical = self.model.measurement.classical
        return slice(None) if len(classical) == len(self.block.readings) else classical

    def unscaled(self, vectors: Array) -> Array:
        """Turn changes in X into changes in d."""
        return vectors / self.scales if len(self.variance_function.used) else vectors


@dataclass(frozen=True)
class LikelihoodTerm:
    prior: ComponentPrior
    #: Shape (m, n): the term's logarithm.
    logs: Array
    #: The derivative of ``mean_likelihood`` in each basis function's coefficient.
    basis_slopes: Array
    #: E[d] given y and the readings.
    mean: Array
    #: Var(d) given the readings alone. With the outer products of the pairs, it sums to E[d dᵀ]
    #: given y too. That form avoids a k × k matrix for each row.
    covariance: Array
    pairs: list[tuple[Array, Array]]
    #: The quadrature over X given the readings, and y's likelihood at its nodes and its mean.
    integral: NormalIntegral
    likelihood: Array
    mean_likelihood: Array

    @classmethod
    def of(
        cls, prior: ComponentPrior, point: Array, posterior: Posterior, integral: NormalIntegral
    ) -> "LikelihoodTerm":
        """Condition ``posterior``, which is X given the readings, on y with this ``point`` too."""
        classical = prior.classical
        likelihood, scores = prior.outcome.likelihood(
            prior.model, point, prior.block, integral, posterior.covariance
        )
        moments = integral.moments(likelihood)
        total = moments.total
        mean = moments.shift[classical] / total
        mean += posterior.mean[classical]
        mean -= prior.centre
        mean = prior.unscaled(mean)
        pairs = [
            (prior.unscaled(a[classical]), prior.unscaled(b[classical]))
            for a, b in moments.covariance_change()
        ]
        logs = np.log(total)
        logs += posterior.log_density
        logs -= len(mean) / 2 * np.log(2 * np.pi)
        return cls(
            prior,
            logs.reshape(-1, prior.n_rows),
            scores,
            mean,
            posterior.covariance[:, classical][:, :, classical] / batched.outer(prior.scales),
            [(mean, mean), *pairs],
            integral,
            likelihood,
            total,
        )

    def component_gradients(
        self, sums: RowSums, precisions: Array, roots: Array, triangle: Array
    ) -> tuple[Array, Array]:
        """Return the gradient in the mean, P E[d], and in L's triangle, P (E[d dᵀ] − V) P L."""
        count, size = roots.shape[:2]
        second = sums.of(self.covariance.reshape(len(self.covariance), size**2).T)
        width = second.shape[-1]
        second = second.reshape(count, size, size, width)
        for pair in self.pairs:
            second += sums.products(*pair)
        excess = (precisions @ second.reshape(count, size, size * width)).reshape(second.shape)
        diagonal = np.arange(size)
        excess[:, diagonal, diagonal] -= sums.of(np.ones((1, self.logs.size)))
        by_root = (precisions @ roots).mT[:, None] @ excess
        return precisions @ sums.of(self.mean), by_root[:, triangle]

    def row_scores(self, responsibilities: Array, precisions: Array, means: Array) -> list[Array]:
        """Return its part of each row's weighted scores, for what all the components share.

        Those are the basis functions' coefficients, and then X's mean and the logarithm of its
        scale if they depend on the row.
        """

        def summed(scores: Array, weights: Array) -> Array:
            if len(weights) == 1:
                return scores * weights[0]
            return np.einsum(
                "...mn,mn->...n", scores.reshape(*scores.shape[:-1], *weights.shape), weights
            )

        prior = self.prior
        per_likelihood = responsibilities / self.mean_likelihood.reshape(responsibilities.shape)
        result = [summed(self.basis_slopes, per_likelihood)]
        if len(prior.block.regressors) == 1:
            return result
        repeats = prior.n_rows if len(means) > 1 else 1
        precisions = np.repeat(precisions, repeats, axis=0)
        by_mean = batched.apply(precisions, self.mean)
        result.append(summed(prior.unscaled(by_mean), responsibilities))
        if not len(prior.variance_function.used):
            return result
        # The score of a log scale is the diagonal of P E[d (μ + d)ᵀ], less 1.
        by_scale = np.repeat(means, repeats, axis=0).T * by_mean
        by_scale += (precisions * self.covariance).sum(axis=2).T - 1
        by_scale += sum(batched.apply(precisions, a) * b for a, b in self.pairs)
        return [*result, summed(by_scale, responsibilities)]

    def component_hessians(self, responsibilities: Array, precisions: Array, roots: Array) -> Array:
        """Sum f″ / f over the rows, in each component's mean and root. f is this term."""
        integral = self.integral
        prior = self.prior
        classical = prior.classical
        loadings = integral.loadings[classical] / prior.scales[:, None]
        centre = (integral.centre[classical] - prior.centre) / prior.scales
        # At each node, d is still normal in the directions on which η does not depend.
        means = integral.nodes.placed(centre, loadings)
        remainder = self.covariance - np.einsum("adn,bdn->nab", loadings, loadings)
        weights = integral.weights(self.likelihood)
        weights *= responsibilities.ravel() / self.mean_likelihood
        slices = (slice(j, j + prior.n_rows) for j in range(0, responsibilities.size, prior.n_rows))
        result = []
        for rows, precision, root in zip(slices, precisions, roots, strict=True):
            q = precision - precision @ batched.select(remainder, rows) @ precision
            z = np.tensordot(precision, means[:, :, rows], 1)
            result.append(_second_derivatives(z, q, weights[:, rows], root))
        return np.array(result)


def _second_derivatives(z: Array, q: Array, weights: Array, root: Array) -> Array:
    """Sum f″ / f in the mean μ and in L, over nodes at which d is normal.

    z = P E[d] has shape (k, nodes, n), and Q = P − P Var(d) P has (n or 1, k, k). A change
    (δμ, δV) has the score s = δμᵀz + ½ (zᵀ δV z − tr δV Q). For two changes, f″ / f is

        s₁s₂ − (δμ₁ + δV₁z)ᵀ Q (δμ₂ + δV₂z) + ½ tr(δV₁ Q δV₂ Q),

    plus the score of V's second derivative in L.
    """
    size = len(root)
    i, j = np.tril_indices(size)
    totals = weights.sum(axis=0)
    scores = np.empty((size + len(i), *weights.shape))
    scores[:size] = z
    np.multiply(z[i], np.tensordot(root.T, z, 1)[j], out=scores[size:])
    scores[size:] -= (q @ root)[:, i, j].T[:, None]
    result = batched.gram(scores.reshape(len(scores), weights.size), weights.ravel())

    # For each parameter, δμ + δV z is this matrix times (1, z).
    changes = np.zeros((len(result), size, 1 + size))
    changes[:size, :, 0] = np.eye(size)
    half = np.eye(size)[i, :, None] * root.T[j, None]
    changes[size:, :, 1:] = half + half.mT
    padded = np.concatenate([np.ones((1, *weights.shape)), z])
    if len(q) == 1:
        # The rows share Q, so they can be summed first.
        products = batched.gram(padded.reshape(1 + size, weights.size), weights.ravel())[..., None]
        totals = totals.sum(keepdims=True)
    else:
        products = ((padded * weights).transpose(2, 0, 1) @ padded.T).T
    products[1:, 1:] -= q.T * totals / 2
    result -= np.einsum(
        "iac,cdab,jbd->ij", changes, batched.average(q, products), changes, optimize=True
    )
    by_covariance = products[1:, 1:].sum(axis=2) - batched.average(q, totals) / 2
    result[size:, size:] += by_covariance[np.ix_(i, i)] * (j[:, None] == j)
    return result
