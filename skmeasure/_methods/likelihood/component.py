"""One term of a row's likelihood, for a state and for components of the error and of X.

There X = centre + scales × d, and d has the covariance V = LLᵀ + floor and the precision P. In the
shapes, k counts the classical variables and n the rows. A part may hold m of X's components, and
its vectors then run over those and then the rows.
"""

from dataclasses import dataclass

import numpy as np
from sklearn.utils import gen_even_slices

from ..._model.block import Block
from ..._model.covariate_model import Posterior
from ..._model.family import Family
from ..._model.model import Model
from ..._model.variance_function import VarianceFunction
from ..._numerics import batched
from ..._numerics.batched import Array
from ..._numerics.normal_integral import NormalIntegral


@dataclass(frozen=True)
class Sums:
    """Weighted sums over the rows, for each component. A last axis of length one is left."""

    #: Shape (m, n).
    weights: Array

    def _split(self, vectors: Array) -> Array:
        count = len(self.weights)
        return vectors.reshape(len(vectors), count, vectors.shape[1] // count).swapaxes(0, 1)

    def of(self, vectors: Array) -> Array:
        weights = self.weights if vectors.shape[1] > 1 else self.weights.sum(axis=1, keepdims=True)
        return self._split(vectors) @ weights[:, :, None]

    def products(self, left: Array, right: Array) -> Array:
        if right.shape[1] == 1:
            return self.of(left)[:, :, None] * right
        return ((self._split(left) * self.weights[:, None]) @ self._split(right).mT)[..., None]


class ByRow(Sums):
    """The same, with each row's term kept apart on that axis."""

    def of(self, vectors: Array) -> Array:
        return self._split(vectors) * self.weights[:, None]

    def products(self, left: Array, right: Array) -> Array:
        return self.of(left)[:, :, None] * self._split(right)[:, None]


@dataclass(frozen=True)
class ComponentPosterior:
    model: Model
    spread: VarianceFunction
    block: Block
    n_rows: int
    centre: Array
    scales: Array


@dataclass(frozen=True)
class Component:
    given: ComponentPosterior
    #: Shape (m, n).
    logs: Array
    by_function: Array
    #: E[d] given the row. E[d dᵀ] is the stack plus the sum of the pairs' products.
    mean: Array
    stack: Array
    pairs: list[tuple[Array, Array]]
    #: X given the readings, and y's likelihood at its nodes over that of the row.
    integral: NormalIntegral
    ratios: Array

    @classmethod
    def of(
        cls,
        given: ComponentPosterior,
        family: Family,
        posterior: Posterior,
        integral: NormalIntegral,
    ) -> "Component":
        """``posterior`` is X given the readings alone."""
        model, y, classical, scales = (
            given.model,
            given.block.y,
            given.model.measurement.classical,
            given.scales,
        )
        likelihood, slope = family.likelihood(y, eta := integral.eta())
        given_y = integral.moments(likelihood)
        by_function = integral.times_basis(slope, posterior.covariance)
        for scores in family.dispersion_scores(y, eta) if model.has_dispersion else ():
            by_function = np.vstack([by_function, integral.mean(likelihood * scores)])
        mean = ((posterior.mean + given_y.shift / given_y.total)[classical] - given.centre) / scales
        pairs = [
            (a[classical] / scales, b[classical] / scales) for a, b in given_y.covariance_change()
        ]
        logs = (
            posterior.log_density + np.log(given_y.total) - len(classical) / 2 * np.log(2 * np.pi)
        )
        return cls(
            given,
            logs.reshape(-1, given.n_rows),
            by_function / given_y.total,
            mean,
            posterior.covariance[:, classical[:, None], classical] / batched.outer(scales),
            [(mean, mean), *pairs],
            integral,
            likelihood / given_y.total,
        )

    def own_gradients(self, sums: Sums, precisions: Array, roots: Array) -> tuple[Array, Array]:
        """The mean's is P E[d], and L's is P (E[d dᵀ] − V) P L."""
        count, size = roots.shape[:2]
        second = sums.of(self.stack.reshape(len(self.stack), size**2).T)
        width = second.shape[-1]
        second = second.reshape(count, size, size, width)
        for pair in self.pairs:
            second += sums.products(*pair)
        excess = (precisions @ second.reshape(count, size, size * width)).reshape(second.shape)
        excess -= np.eye(size)[:, :, None] * sums.of(np.ones((1, self.logs.size)))[:, None]
        return precisions @ sums.of(self.mean), (precisions @ roots).mT[:, None] @ excess

    def shared_gradients(
        self, sums: Sums, precisions: Array, means: Array
    ) -> tuple[Array, Array, Array]:
        """Of the coefficients, of X's slopes, and of those of the logarithms of its scales."""
        given, regressors = self.given, self.given.block.regressors
        coef = sums.of(given.model.per_term(self.by_function, given.block.factors)).sum(axis=0)
        if len(regressors) == 1:
            return coef, np.zeros(0), np.zeros(0)
        repeats = given.n_rows if len(means) > 1 else 1
        precisions, means = (np.repeat(each, repeats, axis=0) for each in (precisions, means))
        by_mean = batched.apply(precisions, self.mean)
        slopes = sums.products(by_mean / given.scales, regressors[1:]).sum(axis=0)
        if not len(given.spread.used):
            return coef, slopes, np.zeros(0)
        by_scale = means.T * by_mean + (precisions * self.stack).sum(axis=2).T - 1
        by_scale += sum(batched.apply(precisions, a) * b for a, b in self.pairs)
        by_scale *= given.spread.is_free(regressors)[given.model.measurement.classical]
        return coef, slopes, sums.products(by_scale, given.spread.design(regressors)).sum(axis=0)

    def own_curvatures(self, shares: Array, precisions: Array, roots: Array) -> Array:
        """For each component, the summed second derivatives of its likelihood, over that."""
        integral, given, classical = (
            self.integral,
            self.given,
            self.given.model.measurement.classical,
        )
        loadings = integral.loadings[classical] / given.scales[:, None]
        nodes = integral.nodes.placed(
            (integral.centre[classical] - given.centre) / given.scales, loadings
        )
        remainder = self.stack - np.einsum("adn,bdn->nab", loadings, loadings)
        weights, result = integral.weights(self.ratios) * shares.ravel(), []
        for rows, precision, root in zip(
            gen_even_slices(shares.size, len(shares)), precisions, roots, strict=True
        ):
            curvature = precision - precision @ batched.select(remainder, rows) @ precision
            z = np.tensordot(precision, nodes[:, :, rows], 1)
            result.append(_second_derivatives(z, curvature, weights[:, rows], root))
        return np.array(result)


def _second_derivatives(z: Array, curvature: Array, weights: Array, root: Array) -> Array:
    """In the mean and L. At each node d is normal, with z = P E[d] and Q = P − P Var(d) P.

    A move (δμ, δV) has the score s = δμᵀz + ½ (zᵀ δV z − tr δV Q). Two of them have the second
    derivative s₁s₂ − (δμ₁ + δV₁z)ᵀ Q (δμ₂ + δV₂z) + ½ tr(δV₁ Q δV₂ Q), and V's own in L.
    """
    size, (i, j), totals = len(root), np.tril_indices(len(root)), weights.sum(axis=0)
    by_root = z[i] * np.tensordot(root.T, z, 1)[j] - (curvature @ root)[:, i, j].T[:, None]
    result = batched.gram(
        np.concatenate([z, by_root]).reshape(size + len(i), weights.size), weights.ravel()
    )

    # Each move, as a matrix that multiplies (1, z).
    moves, half = (
        np.zeros((len(result), size, 1 + size)),
        np.eye(size)[i, :, None] * root.T[j, None],
    )
    moves[:size, :, 0], moves[size:, :, 1:] = np.eye(size), half + half.mT
    padded = np.concatenate([np.ones((1, *weights.shape)), z])
    products = ((padded * weights).transpose(2, 0, 1) @ padded.T).T
    products[1:, 1:] -= curvature.T * totals / 2
    result -= np.einsum(
        "iac,cdab,jbd->ij", moves, batched.average(curvature, products), moves, optimize=True
    )
    by_covariance = products[1:, 1:].sum(axis=2) - batched.average(curvature, totals) / 2
    result[size:, size:] += by_covariance[np.ix_(i, i)] * (j[:, None] == j)
    return result
