"""Expectations of functions of η(X) for a normal X, in as few dimensions as η needs."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from . import batched
from .basis import Basis, Eta, PrincipalAxes
from .batched import Array
from .quadrature import FixedRule, Nodes, Rule


def integral_dimension(basis: Basis, rank: int = 1) -> int:
    """Count one axis for each curved variable, and ``rank`` for all the linear ones together."""
    return min(basis.n_noisy, basis.n_curved + rank)


def integral_size(basis: Basis, rule: Rule, rank: int = 1) -> int:
    """Count the nodes in one row's integral."""
    return rule.size(integral_dimension(basis, rank)) * basis.n_pieces


@dataclass(frozen=True)
class NormalIntegral:
    """A quadrature rule in a standard normal ξ, for each row of a block.

    X = centre + loadings ξ + an independent remainder on which η does not depend, and
    η = level + Σⱼ (slopeⱼ ξⱼ + ½ curvatureⱼ ξⱼ²) + curve_terms.
    """

    basis: Basis
    #: Shape (noisy variables, rows).
    centre: Array
    #: Shapes (rows,), (dimension, rows or 1) and (dimension, rows or 1).
    level: Array
    slope: Array
    curvature: Array
    #: Shape (noisy variables, dimension, rows or 1).
    loadings: Array
    nodes: Nodes
    #: Shape (curves, nodes, rows): the curves at the nodes.
    curves: Array | None = None
    #: Shape (nodes, rows): the curves' part of η, centred. Its mean is in ``level``.
    curve_terms: Array | None = None
    #: Shape (nodes or 1, rows or 1): the probability of the piece, between jumps, of each node.
    mass: Array | None = None

    @classmethod
    def of(
        cls, eta: Eta, centre: Array, factor: Array, rule: Rule, rows: Array
    ) -> "NormalIntegral":
        """Integrate over X ~ N(centre, factor factorᵀ). The row numbers seed a random rule."""
        basis = eta.basis
        principal = PrincipalAxes.of(eta, factor)
        level, gradient = eta.quadratic(centre)
        slope = principal.slope(gradient)
        curved = basis.n_curved
        dimension = integral_dimension(basis)
        loadings = principal.axes.transpose(1, 2, 0)
        if dimension < len(slope):
            # η depends on the linear axes only through one direction, that of its gradient.
            linear = slope[curved:]
            length = np.sqrt(batched.dot(linear, linear))
            direction = batched.apply(principal.axes[:, :, curved:], linear / (length + 1e-300))
            kept = np.broadcast_to(loadings[:, :curved], (len(slope), curved, len(length)))
            loadings = np.concatenate([kept, direction[:, None]], axis=1)
            slope = np.vstack([slope[:curved], length])
        nodes = rule.nodes(dimension, principal.rotation, rows)
        result = cls(basis, centre, level, slope, principal.curvature[:dimension], loadings, nodes)
        if not basis.curves:
            return result
        nodes, mass, curves = basis.curves.place(centre, factor, nodes)
        terms = np.einsum("cmn,cn->mn", curves, eta.higher)
        mean = nodes.weights @ (mass * terms)
        return replace(
            result,
            level=level + mean,
            nodes=nodes,
            curves=curves,
            curve_terms=terms - mean,
            mass=mass,
        )

    def eta(self, sign: float | Array = 1.0) -> Array:
        """Return sign × η at each node, with shape (nodes, rows)."""
        values = self.nodes.polynomial(sign * self.level, sign * self.slope, sign * self.curvature)
        return values if self.curve_terms is None else values + sign * self.curve_terms

    @property
    def shared_spread(self) -> Array | None:
        """η − level at the nodes, as (nodes, 1), if it is symmetric and the same in every row."""
        is_linear = not (self.basis.pairs or self.basis.curves)
        is_shared = self.slope.shape[1] == 1 and self.nodes.points.ndim == 2
        if not (is_linear and is_shared) or self.mass is not None:
            return None
        return self.nodes.points.T @ self.slope

    @cached_property
    def total(self) -> Array | float:
        """The rule's integral of 1."""
        return 1.0 if self.mass is None else self.mean(np.ones((len(self.nodes.weights), 1)))

    def mean(self, values: Array) -> Array:
        """Return E[f], from f's values of shape (nodes, rows)."""
        return self.nodes.weights @ self._times_mass(values)

    def moments(self, values: Array) -> "WeightedMoments":
        return WeightedMoments.of(self._times_mass(values), self.nodes, self.loadings)

    def times_basis(self, values: Array, covariance: Array) -> Array:
        """Return E[f h(X)] for each basis function h, where X has this covariance."""
        result = self.moments(values).times_basis(self.basis, self.centre, covariance)
        if self.curves is None:
            return result
        return np.vstack([result, np.einsum("cmn,mn->cn", self.curves, self.weights(values))])

    def weights(self, values: Array) -> Array:
        """Return each node's contribution to E[f]."""
        return self._times_mass(values) * self.nodes.weights[:, None]

    def _times_mass(self, values: Array) -> Array:
        return values if self.mass is None else values * self.mass


class JointIntegral(NormalIntegral):
    """One rule for several η. The fields that describe η have a first axis for them."""

    def eta(self, sign: float | Array = 1.0) -> Array:
        pairs = zip(self.level, self.slope, strict=True)
        values = np.array([self.nodes.polynomial(*pair, self.curvature) for pair in pairs])
        return sign * (values if self.curve_terms is None else values + self.curve_terms)


@dataclass(frozen=True)
class JointEta:
    """Several linear predictors of the same rows."""

    etas: list[Eta]
    #: Their slopes in the linear variables span no more than this many directions.
    rank: int

    def integral(self, centre: Array, factor: Array, rule: FixedRule) -> JointIntegral:
        """Integrate over X ~ N(centre, factor factorᵀ)."""
        basis = self.etas[0].basis
        curved = basis.n_curved
        dimension = integral_dimension(basis, self.rank)
        slopes = np.array([eta.slopes for eta in self.etas]).transpose(2, 0, 1)
        axes = factor  # (rows or 1, noisy variables, dimension)
        if dimension < basis.n_noisy:
            # Turn the linear variables' axes so that only the first few move any η.
            directions = np.linalg.svd(slopes @ factor[:, :, curved:], full_matrices=False).Vh
            turned = factor[:, :, curved:] @ directions[:, : self.rank].mT
            kept = np.broadcast_to(factor[:, :, :curved], (*turned.shape[:2], curved))
            axes = np.concatenate([kept, turned], axis=2)
        loadings = axes.transpose(1, 2, 0)
        nodes = rule.fixed(dimension)
        higher = curves = mass = terms = None
        if basis.curves:
            nodes, mass, curves = basis.curves.place(centre, factor, nodes)
            higher = curves
        elif basis.pairs:
            x = nodes.placed(centre[:curved], loadings[:curved, :curved])
            higher = np.array([x[a] * x[b] for a, b in basis.pairs])
        if higher is not None:
            terms = np.array([np.einsum("cmn,cn->mn", higher, eta.higher) for eta in self.etas])
        level = np.array([eta.level + batched.dot(eta.slopes, centre) for eta in self.etas])
        slope = (slopes @ axes).transpose(1, 2, 0)
        flat = np.zeros((dimension, 1))
        return JointIntegral(
            basis, centre, level, slope, flat, loadings, nodes, curves, terms, mass
        )


@dataclass(frozen=True)
class WeightedMoments:
    """Two moments of X = centre + loadings ξ + remainder, weighted by a function f(ξ)."""

    #: E[f].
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
        """Return pairs (a, b) such that tilting X's density by f adds Σ a bᵀ to its covariance."""
        mean = self._first / self.total
        change = self._excess / self.total - mean[:, None] * mean
        stack = self._loadings.transpose(2, 0, 1)
        return [(batched.apply(stack, row), self._loadings[:, j]) for j, row in enumerate(change)]

    def excess_covariance(self, variables: Array) -> Array:
        """Return E[f ((X − centre)(X − centre)ᵀ − covariance)] for some variables."""
        loadings = self._loadings[variables]
        return np.einsum(
            "aen,ben->abn", np.einsum("adn,den->aen", loadings, self._excess), loadings
        )

    def times_basis(self, basis: Basis, centre: Array, covariance: Array) -> Array:
        """Return E[f h(X)] for each basis function h other than the curves."""
        size = basis.n_noisy
        shift = self.shift
        result = replace(basis, curves=None).expected(centre, covariance)
        result *= self.total
        result[1 : 1 + size] += shift
        if basis.pairs:
            excess = self.excess_covariance(np.arange(basis.n_curved))
            for row, (a, b) in zip(result[1 + size :], basis.pairs, strict=True):
                row += centre[a] * shift[b] + centre[b] * shift[a] + excess[a, b]
        return result
