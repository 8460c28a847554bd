"""Expectations of functions of η(X) for a normal X, in as few dimensions as η needs."""

from dataclasses import dataclass

import numpy as np

from . import batched
from .batched import Array
from .quadratic import Monomials, PrincipalAxes, Quadratic
from .quadrature import Nodes, Rule


def integral_dimension(monomials: Monomials) -> int:
    """One axis for each curved variable, and one for all the linear variables together."""
    return min(monomials.n_noisy, monomials.n_curved + 1)


@dataclass(frozen=True)
class NormalIntegral:
    """X = centre + loadings ξ + a remainder on which η does not depend."""

    level: Array
    slope: Array
    bend: Array
    #: Shape (noisy variables, dimension, rows or 1).
    loadings: Array
    nodes: Nodes

    @classmethod
    def of(
        cls, eta: Quadratic, centre: Array, factor: Array, rule: Rule, rows: Array
    ) -> "NormalIntegral":
        principal = PrincipalAxes.of(eta, factor)
        level, gradient = eta.at(centre)
        slope = principal.slope(gradient)
        curved, dimension = eta.monomials.n_curved, integral_dimension(eta.monomials)
        loadings = principal.axes.transpose(1, 2, 0)
        if dimension < len(slope):
            straight = slope[curved:]
            length = np.sqrt(batched.dot(straight, straight))
            direction = batched.apply(principal.axes[:, :, curved:], straight / (length + 1e-300))
            bent = np.broadcast_to(loadings[:, :curved], (len(slope), curved, len(level)))
            loadings = np.concatenate([bent, direction[:, None]], axis=1)
            slope = np.vstack([slope[:curved], length])
        nodes = rule.nodes(dimension, principal.rotation, rows)
        return cls(level, slope, principal.bend[:dimension], loadings, nodes)

    def eta(self, sign: float | Array = 1.0) -> Array:
        """sign × η at each node, with shape (nodes, rows)."""
        return self.nodes.polynomial(sign * self.level, sign * self.slope, sign * self.bend)


@dataclass(frozen=True)
class WeightedMoments:
    """How a weight f(ξ) moves the first two moments of X = centre + loadings ξ + remainder."""

    total: Array
    #: E[f (X − centre)].
    shift: Array
    _excess: Array
    _loadings: Array

    @classmethod
    def of(cls, values: Array, nodes: Nodes, loadings: Array) -> "WeightedMoments":
        total, first, excess = nodes.moments(values)
        return cls(total, np.einsum("adn,dn->an", loadings, first), excess, loadings)

    def excess_covariance(self, variables: Array) -> Array:
        """E[f ((X − centre)(X − centre)ᵀ − covariance)] for some variables."""
        loadings = self._loadings[variables]
        return np.einsum(
            "aen,ben->abn", np.einsum("adn,den->aen", loadings, self._excess), loadings
        )

    def monomials(self, monomials: Monomials, centre: Array, covariance: Array) -> Array:
        """E[f × each monomial of X]."""
        result = monomials.expected(centre, covariance)
        result *= self.total
        result += monomials.derivative(centre, self.shift)
        if monomials.pairs:
            excess_covariance = self.excess_covariance(np.arange(monomials.n_curved))
            for row, pair in zip(result[1 + monomials.n_noisy :], monomials.pairs, strict=True):
                row += excess_covariance[pair]
        return result
