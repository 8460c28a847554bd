"""Quadrature rules for E[f(ξ)] ≈ Σₖ weightₖ f(pointₖ), where ξ is a standard normal vector."""

import math
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from scipy import special
from scipy.stats import qmc

from .batched import Array

#: Beyond this dimension, a product of Gauss-Hermite rules has too many nodes.
MAX_PRODUCT_DIMENSION = 3
#: For each dimension, the most nodes on one axis. A product then has 4,096 nodes at most.
_MAX_ORDER = {1: 200, 2: 48, 3: 16}
#: The number of antithetic pairs of Sobol' points that replace a product.
_SOBOL_PAIRS = 256
#: The corners of a product, whose weights are under this, are dropped.
_NEGLIGIBLE_WEIGHT = 1e-13


@dataclass(frozen=True)
class Nodes:
    """Points of shape (dimension, nodes), or (dimension, nodes, rows) if they vary by row."""

    points: Array
    weights: Array

    def polynomial(self, level: Array, slope: Array, curvature: Array) -> Array:
        """Return level + Σⱼ (slopeⱼ ξⱼ + ½ curvatureⱼ ξⱼ²), with shape (nodes, rows)."""
        if self.points.ndim == 3:
            terms = (slope[:, None] + 0.5 * curvature[:, None] * self.points) * self.points
            return level + terms.sum(axis=0)
        size = len(slope)
        coefficients = np.empty((1 + 2 * size, len(level)))
        coefficients[0] = level
        coefficients[1 : 1 + size] = slope
        coefficients[1 + size :] = curvature
        return self._powers @ coefficients

    def placed(self, centre: Array, loadings: Array) -> Array:
        """Return centre + loadings ξ, with shape (variables, nodes, rows).

        ``loadings`` has shape (variables, k, rows or 1), and multiplies the first k entries of ξ.
        """
        points = self.points if self.points.ndim == 3 else self.points[:, :, None]
        axes = range(loadings.shape[1])
        return sum((loadings[:, j, None] * points[j] for j in axes), centre[:, None])

    @cached_property
    def _powers(self) -> Array:
        return np.vstack([np.ones_like(self.weights), self.points, 0.5 * self.points**2]).T

    @cached_property
    def weighted_hermites(self) -> Array:
        """The weights times 1, ξ and ξξᵀ − I, with a row for each entry."""
        products = self.points[:, None] * self.points - np.eye(len(self.points))[:, :, None]
        flat = products.reshape(len(self.points) ** 2, len(self.weights))
        return np.vstack([np.ones_like(self.weights), self.points, flat]) * self.weights

    def moments(self, values: Array) -> tuple[Array, Array, Array]:
        """Return E[f], E[f ξ] and E[f (ξξᵀ − I)], from f's values of shape (nodes, rows)."""
        size = len(self.points)
        if self.points.ndim == 3:
            weighted = self.points * (values * self.weights[:, None])
            total = self.weights @ values
            second = (weighted.transpose(2, 0, 1) @ self.points.T).transpose(1, 2, 0)
            return total, weighted.sum(axis=1), second - np.eye(size)[:, :, None] * total
        sums = self.weighted_hermites @ values
        return sums[0], sums[1 : 1 + size], sums[1 + size :].reshape(size, size, values.shape[1])


@dataclass(frozen=True)
class FixedRule:
    """Gauss-Hermite products in up to three dimensions, and fixed Sobol' points beyond."""

    order: int

    @classmethod
    def for_sd(cls, sd: float) -> "FixedRule":
        """Choose a rule accurate to about 1e-5 for the expit of a normal variable with this SD."""
        return cls(5 + math.ceil(3 * min(sd, 10.0) ** 2))

    def is_out_of_reach(self, dimension: int) -> bool:
        """Tell whether the limits on the nodes leave it far coarser than ``for_sd`` asked."""
        return self.order >= min(self.for_sd(math.inf).order, 3 * _MAX_ORDER.get(dimension, 8))

    def size(self, dimension: int) -> int:
        return len(self.fixed(dimension).weights)

    def fixed(self, dimension: int) -> Nodes:
        return _fixed_nodes(dimension, self.order)

    def nodes(self, dimension: int, rotation: Array, rows: Array) -> Nodes:
        return self.fixed(dimension)


@dataclass(frozen=True)
class RandomRule:
    """Antithetic draws, independent from row to row, so their errors average out."""

    pairs: int
    seed: int

    def size(self, dimension: int) -> int:
        return 2 * self.pairs

    def twin(self) -> "RandomRule":
        """Return an independent rule of the same size, to estimate the Monte-Carlo error."""
        return replace(self, seed=self.seed + 1)

    def nodes(self, dimension: int, rotation: Array, rows: Array) -> Nodes:
        # Keyed by the block's first row, so the draws do not depend on which worker makes them.
        generator = np.random.default_rng([self.seed, int(rows[0])])
        draws = generator.standard_normal((dimension, self.pairs, len(rows)))
        # Drawing before the rotation keeps the integral smooth where eigenvectors swap or flip.
        curved = rotation.shape[1]
        if len(rotation) == 1:
            draws[:curved] = np.tensordot(rotation[0].T, draws[:curved], 1)
        else:
            draws[:curved] = np.einsum("nab,amn->bmn", rotation, draws[:curved])
        weights = np.full(2 * self.pairs, 0.5 / self.pairs)
        return Nodes(np.concatenate([draws, -draws], axis=1), weights)


Rule = FixedRule | RandomRule


@cache
def _fixed_nodes(dimension: int, order: int) -> Nodes:
    if dimension == 0:
        return Nodes(np.zeros((0, 1)), np.ones(1))
    if dimension > MAX_PRODUCT_DIMENSION:
        uniform = qmc.Sobol(dimension, rng=0).random(_SOBOL_PAIRS)
        half = special.ndtri(uniform).T
        # Matching the second moments makes the rule exact for cubics.
        half = np.linalg.solve(np.linalg.cholesky(half @ half.T / _SOBOL_PAIRS), half)
        return Nodes(np.hstack([half, -half]), np.full(2 * _SOBOL_PAIRS, 0.5 / _SOBOL_PAIRS))
    points, weights = special.roots_hermitenorm(min(order, _MAX_ORDER[dimension]))
    index = np.indices((len(points),) * dimension).reshape(dimension, -1)
    product = (weights / weights.sum())[index].prod(axis=0)
    kept = product > _NEGLIGIBLE_WEIGHT
    return Nodes(points[index][:, kept], product[kept] / product[kept].sum())
