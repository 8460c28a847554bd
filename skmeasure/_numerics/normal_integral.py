"""Expectations of functions of η(X) for a normal X, in as few dimensions as η needs."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from . import batched
from .basis import Basis, Eta, PrincipalAxes
from .batched import Array
from .quadrature import Nodes, Rule


def integral_dimension(basis: Basis) -> int:
    """One axis for each curved variable, and one for all the linear variables together."""
    return min(basis.n_noisy, basis.n_curved + 1)


def integral_size(basis: Basis, rule: Rule) -> int:
    """How many nodes a row has."""
    return rule.size(integral_dimension(basis)) * basis.n_pieces


@dataclass(frozen=True)
class NormalIntegral:
    """X = centre + loadings ξ + a remainder on which η does not depend."""

    basis: Basis
    centre: Array
    #: η = level + Σⱼ (slopeⱼ ξⱼ + ½ bendⱼ ξⱼ²) + rest.
    level: Array
    slope: Array
    curvature: Array
    #: Shape (noisy variables, dimension, rows or 1).
    loadings: Array
    nodes: Nodes
    #: The curves at the nodes, and their part of η, less its mean.
    curves: Array | None = None
    curve_terms: Array | None = None
    #: What multiplies the nodes' weights: (nodes or 1, rows or 1).
    mass: Array | None = None

    @classmethod
    def of(
        cls, eta: Eta, centre: Array, factor: Array, rule: Rule, rows: Array
    ) -> "NormalIntegral":
        basis, principal = eta.basis, PrincipalAxes.of(eta, factor)
        level, gradient = eta.quadratic(centre)
        slope = principal.slope(gradient)
        curved, dimension = basis.n_curved, integral_dimension(basis)
        loadings = principal.axes.transpose(1, 2, 0)
        if dimension < len(slope):
            straight = slope[curved:]
            length = np.sqrt(batched.dot(straight, straight))
            direction = batched.apply(principal.axes[:, :, curved:], straight / (length + 1e-300))
            bent = np.broadcast_to(loadings[:, :curved], (len(slope), curved, len(length)))
            loadings = np.concatenate([bent, direction[:, None]], axis=1)
            slope = np.vstack([slope[:curved], length])
        nodes = rule.nodes(dimension, principal.rotation, rows)
        result = cls(basis, centre, level, slope, principal.curvature[:dimension], loadings, nodes)
        if not basis.curves:
            return result
        nodes, mass, curves = basis.curves.place(centre, factor, nodes)
        rest = np.einsum("cmn,cn->mn", curves, eta.higher)
        mean = nodes.weights @ (mass * rest)
        return replace(
            result,
            level=level + mean,
            nodes=nodes,
            curves=curves,
            curve_terms=rest - mean,
            mass=mass,
        )

    def eta(self, sign: float | Array = 1.0) -> Array:
        """sign × η at each node, with shape (nodes, rows)."""
        values = self.nodes.polynomial(sign * self.level, sign * self.slope, sign * self.curvature)
        return values if self.curve_terms is None else values + sign * self.curve_terms

    @cached_property
    def total(self) -> Array | float:
        """The integral of 1."""
        return 1.0 if self.mass is None else self.mean(np.ones((len(self.nodes.weights), 1)))

    def mean(self, values: Array) -> Array:
        """E[f], of the function f with these values at the nodes."""
        return self.nodes.weights @ self._weighed(values)

    def moments(self, values: Array) -> "WeightedMoments":
        return WeightedMoments.of(self._weighed(values), self.nodes, self.loadings)

    def times_basis(self, values: Array, covariance: Array) -> Array:
        """E[f × each basis function], where X has this covariance."""
        result = self.moments(values).times_basis(self.basis, self.centre, covariance)
        if self.curves is None:
            return result
        return np.vstack([result, np.einsum("cmn,mn->cn", self.curves, self.weights(values))])

    def weights(self, values: Array) -> Array:
        """Each node's part in E[f]."""
        return self._weighed(values) * self.nodes.weights[:, None]

    def _weighed(self, values: Array) -> Array:
        return values if self.mass is None else values * self.mass


@dataclass(frozen=True)
class WeightedMoments:
    """How a weight f(ξ) moves the first two moments of X = centre + loadings ξ + remainder."""

    total: Array
    #: E[f ξ] and E[f (ξξᵀ − I)].
    _first: Array
    _excess: Array
    _loadings: Array

    @classmethod
    def of(cls, values: Array, nodes: Nodes, loadings: Array) -> "WeightedMoments":
        return cls(*nodes.moments(values), loadings)

    @cached_property
    def shift(self) -> Array:
        """E[f (X − centre)]."""
        return batched.apply(self._loadings.transpose(2, 0, 1), self._first)

    def covariance_change(self) -> list[tuple[Array, Array]]:
        """Pairs of vectors, whose products sum to what f, as a density, adds to X's covariance."""
        mean, stack = self._first / self.total, self._loadings.transpose(2, 0, 1)
        change = self._excess / self.total - mean[:, None] * mean
        return [(batched.apply(stack, own), self._loadings[:, j]) for j, own in enumerate(change)]

    def excess_covariance(self, variables: Array) -> Array:
        """E[f ((X − centre)(X − centre)ᵀ − covariance)] for some variables."""
        loadings = self._loadings[variables]
        return np.einsum(
            "aen,ben->abn", np.einsum("adn,den->aen", loadings, self._excess), loadings
        )

    def times_basis(self, basis: Basis, centre: Array, covariance: Array) -> Array:
        """E[f × each basis function], apart from the curves."""
        size, shift = basis.n_noisy, self.shift
        result = replace(basis, curves=None).expected(centre, covariance)
        result *= self.total
        result[1 : 1 + size] += shift
        if basis.pairs:
            excess = self.excess_covariance(np.arange(basis.n_curved))
            for row, (a, b) in zip(result[1 + size :], basis.pairs, strict=True):
                row += centre[a] * shift[b] + centre[b] * shift[a] + excess[a, b]
        return result
