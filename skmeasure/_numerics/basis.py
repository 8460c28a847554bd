"""The linear predictor η as a function of the noisy variables x.

Every term of the model is a function of the exact columns times a basis function hⱼ(x). Within a
row the exact columns are constants, so η(x) = Σⱼ cⱼ hⱼ(x), with coefficients cⱼ for that row. A
method therefore needs only the basis functions, and returns one score for each of them.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from . import batched
from .batched import Array
from .curves import Curves


@dataclass(frozen=True)
class Basis:
    """The functions 1 and xⱼ, then either the products xₐ x_b in ``pairs`` or the ``curves``.

    The first ``n_curved`` variables are "curved": only they appear in products or curves.
    """

    n_noisy: int
    n_curved: int
    pairs: tuple[tuple[int, int], ...] = ()
    curves: Curves | None = None

    def __len__(self) -> int:
        return 1 + self.n_noisy + len(self.curves or self.pairs)

    @property
    def jumps(self) -> tuple[Array, ...]:
        """For each curved variable, the values at which a basis function is discontinuous."""
        return self.curves.jumps if self.curves else (np.zeros(0),) * self.n_curved

    @property
    def n_pieces(self) -> int:
        return math.prod(1 + len(jumps) for jumps in self.jumps)

    def expected(self, mean: Array, covariance: Array | None = None) -> Array:
        """Return E[h(X)] for a normal X, or h(mean) without a covariance: (functions, rows)."""
        result = np.empty((len(self), *mean.shape[1:]))
        result[0] = 1
        result[1 : 1 + self.n_noisy] = mean
        higher = result[1 + self.n_noisy :]
        if curves := self.curves:
            higher[:] = curves(mean) if covariance is None else curves.expected(mean, covariance)
        for row, (a, b) in zip(higher, self.pairs, strict=False):
            np.multiply(mean[a], mean[b], out=row)
            if covariance is not None:
                row += covariance[:, a, b]
        return result

    def by_covariance(
        self, mean: Array, covariance: Array
    ) -> Iterator[tuple[int, int, int, Array | float]]:
        """Yield (j, a, b, ∂E[hⱼ(X)] / ∂covariance[a, b]) wherever that derivative is not zero."""
        for j, (a, b) in enumerate(self.pairs):
            yield 1 + self.n_noisy + j, a, b, 1.0
        if self.curves:
            for j, a, b, derivative in self.curves.by_covariance(mean, covariance):
                yield 1 + self.n_noisy + j, a, b, derivative


@dataclass(frozen=True)
class Eta:
    """η(x) = level + slope·x + higher·(the products or curves), with each row's coefficients."""

    basis: Basis
    #: Shape (rows,).
    level: Array
    #: Shapes (noisy variables, rows) and (products or curves, rows). Where the rows do not differ,
    #: the last axis has length one.
    slopes: Array
    higher: Array
    #: The outcome's log dispersion, if it is estimated. ``perturbed`` numbers it ``len(basis)``.
    log_dispersion: float = 0.0

    @cached_property
    def hessian(self) -> Array:
        """The Hessian of the products' part of η, with shape (rows or 1, n_curved, n_curved)."""
        pairs = self.basis.pairs
        size = self.basis.n_curved
        half = np.zeros((self.higher.shape[1] if pairs else 1, size, size))
        for (a, b), coefficients in zip(pairs, self.higher, strict=False):
            half[:, a, b] = coefficients
        return half + half.mT

    def quadratic(self, point: Array) -> tuple[Array, Array]:
        """Return η and its gradient at a point of shape (variables, rows), omitting curves."""
        value = self.level + batched.dot(self.slopes, point)
        if not self.basis.pairs:
            return value, self.slopes
        curved = self.basis.n_curved
        product_gradient = batched.apply(self.hessian, point[:curved])
        value += 0.5 * batched.dot(product_gradient, point[:curved])
        gradient = np.empty(point.shape)
        gradient[:curved] = self.slopes[:curved] + product_gradient
        gradient[curved:] = self.slopes[curved:]
        return value, gradient

    def coefficient(self, function: int) -> Array:
        return (self.level, *self.slopes, *self.higher)[function]

    def of(self, functions: Array) -> Array:
        """Return η from the basis functions' values, which have shape (functions, rows)."""
        size = 1 + len(self.slopes)
        value = self.level * functions[0] + batched.dot(self.slopes, functions[1:size])
        return value + batched.dot(self.higher, functions[size:]) if len(self.higher) else value

    def perturbed(self, function: int, step: float) -> "Eta":
        """Add ``step`` to one basis function's coefficient, for a finite difference."""
        if function == 0:
            return replace(self, level=self.level + step)
        if function == len(self.basis):
            return replace(self, log_dispersion=self.log_dispersion + step)
        steps = step * (np.arange(1, len(self.basis)) == function)[:, None]
        size = len(self.slopes)
        return replace(self, slopes=self.slopes + steps[:size], higher=self.higher + steps[size:])


@dataclass(frozen=True)
class PrincipalAxes:
    """Coordinates ξ in which a normal X is standard normal and a quadratic η has no cross terms.

    With x = centre + axes ξ, η = η(centre) + Σⱼ (slopeⱼ ξⱼ + ½ curvatureⱼ ξⱼ²). Only the first
    ``n_curved`` axes have curvature.
    """

    #: Shape (rows or 1, noisy variables, noisy variables).
    axes: Array
    #: Shape (noisy variables, rows or 1).
    curvature: Array
    #: The rotation from the first ``n_curved`` columns of the Cholesky factor to those of ``axes``.
    rotation: Array

    @classmethod
    def of(cls, eta: Eta, factor: Array) -> "PrincipalAxes":
        """``factor`` is the stack of Cholesky factors of X's covariance."""
        curved = eta.basis.n_curved
        if not eta.basis.pairs:
            return cls(factor, np.zeros((factor.shape[1], 1)), np.eye(curved)[None])
        corner = factor[:, :curved, :curved]
        values, rotation = batched.eigh(corner.mT @ eta.hessian @ corner)
        curvature = np.zeros((factor.shape[1], len(values)))
        curvature[:curved] = values.T
        axes = np.broadcast_to(factor, (len(values), *factor.shape[1:])).copy()
        axes[:, :, :curved] = factor[:, :, :curved] @ rotation
        return cls(axes, curvature, rotation)

    def slope(self, gradient: Array) -> Array:
        return batched.apply(self.axes.mT, gradient)
