"""The linear predictor as a quadratic in the noisy variables.

Every term of the model is an exact factor times a monomial in the noisy variables. Given a
row's exact columns, a method therefore sees only a quadratic with that row's own coefficients,
and returns one score a monomial.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from . import batched
from .batched import Array


@dataclass(frozen=True)
class Monomials:
    """The constant, each noisy variable, then the products in ``pairs``.

    The first ``n_curved`` variables are those that appear in a product.
    """

    n_noisy: int
    n_curved: int
    pairs: tuple[tuple[int, int], ...]

    def __len__(self) -> int:
        return 1 + self.n_noisy + len(self.pairs)

    def expected(self, mean: Array, covariance: Array | None = None) -> Array:
        """The monomials' expectations, or their values where there is no covariance."""
        result = np.empty((len(self), mean.shape[1]))
        result[0] = 1
        result[1 : 1 + self.n_noisy] = mean
        for row, (a, b) in zip(result[1 + self.n_noisy :], self.pairs, strict=True):
            np.multiply(mean[a], mean[b], out=row)
            if covariance is not None:
                row += covariance[:, a, b]
        return result

    def derivative(self, point: Array, direction: Array) -> Array:
        """The monomials' derivatives at ``point`` along ``direction``."""
        result = np.empty((len(self), point.shape[1]))
        result[0] = 0
        result[1 : 1 + self.n_noisy] = direction
        for row, (a, b) in zip(result[1 + self.n_noisy :], self.pairs, strict=True):
            row[:] = point[a] * direction[b] + point[b] * direction[a]
        return result


@dataclass(frozen=True)
class Quadratic:
    """η(x) = level + slope·x + ½ xᵀ hessian x, with a level and a slope for each row."""

    monomials: Monomials
    #: Shape (1 + noisy variables, rows): the level, then the slopes.
    linear: Array
    #: One coefficient for each of ``monomials.pairs``.
    products: Array

    @cached_property
    def hessian(self) -> Array:
        """Second derivatives in the curved variables."""
        half = np.zeros((self.monomials.n_curved,) * 2)
        for pair, coefficient in zip(self.monomials.pairs, self.products, strict=True):
            half[pair] = coefficient
        return half + half.T

    def at(self, point: Array) -> tuple[Array, Array]:
        """The value and the gradient."""
        slope = self.linear[1:]
        value = self.linear[0] + batched.dot(slope, point)
        if curved := self.monomials.n_curved:
            bend = batched.apply(self.hessian[None], point[:curved])
            value += 0.5 * batched.dot(bend, point[:curved])
            slope = slope.copy()
            slope[:curved] += bend
        return value, slope

    def of(self, monomials: Array) -> Array:
        """The value, from the monomials' values."""
        size = len(self.linear)
        return batched.dot(self.linear, monomials[:size]) + np.dot(self.products, monomials[size:])

    def nudged(self, monomial: int, step: float) -> "Quadratic":
        """The quadratic with ``step`` added to one monomial's coefficient."""
        if monomial < len(self.linear):
            linear = self.linear.copy()
            linear[monomial] += step
            return replace(self, linear=linear)
        products = self.products.copy()
        products[monomial - len(self.linear)] += step
        return replace(self, products=products)


@dataclass(frozen=True)
class PrincipalAxes:
    """Axes in which a normal vector is standard and the quadratic has no cross terms.

    With x = centre + axes ξ, η = η(centre) + Σⱼ (slopeⱼ ξⱼ + ½ bendⱼ ξⱼ²). Only the first
    ``n_curved`` axes bend.
    """

    axes: Array
    #: Shape (noisy variables, rows or 1).
    bend: Array
    #: Turns the curved axes of the Cholesky factor into these.
    rotation: Array

    @classmethod
    def of(cls, eta: Quadratic, factor: Array) -> "PrincipalAxes":
        """``factor`` holds lower-triangular factors of the covariances."""
        curved = eta.monomials.n_curved
        bend = np.zeros((factor.shape[1], len(factor)))
        corner = factor[:, :curved, :curved]
        if not curved:
            return cls(factor, bend, corner)
        values, rotation = batched.eigh(corner.mT @ eta.hessian @ corner)
        bend[:curved] = values.T
        axes = factor.copy()
        axes[:, :, :curved] = factor[:, :, :curved] @ rotation
        return cls(axes, bend, rotation)

    def slope(self, gradient: Array) -> Array:
        return batched.apply(self.axes.mT, gradient)
