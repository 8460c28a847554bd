"""The linear predictor as a function of the noisy variables.

Every term of the model is an exact factor times a basis function of the noisy variables. Given a
row's exact columns, a method therefore sees only those functions, with that row's own
coefficients, and returns one score for each.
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
    """The constant, each noisy variable, then the products in ``pairs`` or else the ``curves``.

    Only the first ``n_curved`` variables appear in those.
    """

    n_noisy: int
    n_curved: int
    pairs: tuple[tuple[int, int], ...] = ()
    curves: Curves | None = None

    def __len__(self) -> int:
        return 1 + self.n_noisy + len(self.curves or self.pairs)

    @property
    def jumps(self) -> tuple[Array, ...]:
        """For each curved variable, the values at which a function jumps."""
        return self.curves.jumps if self.curves else (np.zeros(0),) * self.n_curved

    @property
    def n_pieces(self) -> int:
        return math.prod(1 + len(jumps) for jumps in self.jumps)

    def expected(self, mean: Array, covariance: Array | None = None) -> Array:
        """The functions' expectations for a normal X, or their values without a covariance."""
        result = np.empty((len(self), *mean.shape[1:]))
        result[0] = 1
        result[1 : 1 + self.n_noisy] = mean
        higher = result[1 + self.n_noisy :]
        if self.curves:
            curves = self.curves
            higher[:] = curves(mean) if covariance is None else curves.expected(mean, covariance)
        for row, (a, b) in zip(higher, self.pairs, strict=False):
            np.multiply(mean[a], mean[b], out=row)
            if covariance is not None:
                row += covariance[:, a, b]
        return result

    def by_covariance(
        self, mean: Array, covariance: Array
    ) -> Iterator[tuple[int, int, int, Array | float]]:
        """(j, a, b, slope), wherever function j's expectation moves with covariance[a, b]."""
        for j, (a, b) in enumerate(self.pairs):
            yield 1 + self.n_noisy + j, a, b, 1.0
        for j, a, b, slope in self.curves.by_covariance(mean, covariance) if self.curves else ():
            yield 1 + self.n_noisy + j, a, b, slope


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
    #: Of the outcome, where that is estimated. It counts as the function after the last.
    log_dispersion: float = 0.0

    @cached_property
    def hessian(self) -> Array:
        """The products' second derivatives in the curved variables, as a stack."""
        pairs, size = self.basis.pairs, self.basis.n_curved
        half = np.zeros((self.higher.shape[1] if pairs else 1, size, size))
        for (a, b), coefficients in zip(pairs, self.higher, strict=False):
            half[:, a, b] = coefficients
        return half + half.mT

    def quadratic(self, point: Array) -> tuple[Array, Array]:
        """The value and the gradient of all but the curves."""
        slope = self.slopes
        value = self.level + batched.dot(slope, point)
        if self.basis.pairs:
            curved = self.basis.n_curved
            curvature = batched.apply(self.hessian, point[:curved])
            value += 0.5 * batched.dot(curvature, point[:curved])
            slope = np.empty(point.shape)
            slope[:curved], slope[curved:] = self.slopes[:curved] + curvature, self.slopes[curved:]
        return value, slope

    def coefficient(self, function: int) -> Array:
        return (self.level, *self.slopes, *self.higher)[function]

    def of(self, functions: Array) -> Array:
        """The value, from the basis functions' values."""
        size = 1 + len(self.slopes)
        value = self.level * functions[0] + batched.dot(self.slopes, functions[1:size])
        return value + batched.dot(self.higher, functions[size:]) if len(self.higher) else value

    def perturbed(self, function: int, step: float) -> "Eta":
        """With ``step`` added to one basis function's coefficient."""
        if function == 0:
            return replace(self, level=self.level + step)
        if function == len(self.basis):
            return replace(self, log_dispersion=self.log_dispersion + step)
        steps = step * (np.arange(1, len(self.basis)) == function)[:, None]
        size = len(self.slopes)
        return replace(self, slopes=self.slopes + steps[:size], higher=self.higher + steps[size:])


@dataclass(frozen=True)
class PrincipalAxes:
    """Axes in which a normal vector is standard and the quadratic has no cross terms.

    With x = centre + axes ξ, η = η(centre) + Σⱼ (slopeⱼ ξⱼ + ½ bendⱼ ξⱼ²). Only the first
    ``n_curved`` axes bend.
    """

    axes: Array
    #: Shape (noisy variables, rows or 1).
    curvature: Array
    #: Turns the curved axes of the Cholesky factor into these.
    rotation: Array

    @classmethod
    def of(cls, eta: Eta, factor: Array) -> "PrincipalAxes":
        """``factor`` holds lower-triangular factors of the covariances."""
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
