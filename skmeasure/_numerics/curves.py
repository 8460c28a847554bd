"""Splines, steps and other functions of the noisy variables, and their normal expectations."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np
from scipy import special

from . import batched
from .batched import Array
from .quadrature import FixedRule, Nodes

#: This rule gives a spline's expectation to about 1e-4 of its size.
_RULE = FixedRule(14)
#: The step of a forward difference in a covariance, relative to the product of the two SDs.
_DIFFERENCE_STEP = 1e-6
#: Rows are integrated in chunks of about this many points, which stay in the cache.
_CHUNK_POINTS = 2**15


@dataclass(frozen=True)
class Curves:
    #: For each curved variable, a map from n values to an array of shape (functions, n).
    functions: tuple[Callable[[Array], Array], ...]
    #: For each curved variable, the values at which its functions jump, in increasing order.
    jumps: tuple[Array, ...]
    #: Each curve is a product of factors. A factor is (variable, index of one of its functions).
    products: tuple[tuple[tuple[int, int], ...], ...]
    #: Shape (curves, noisy variables): the vectors a, if each curve is a multiple of exp(aᵀx).
    exponents: Array | None = None

    def __len__(self) -> int:
        return len(self.products)

    def __call__(self, x: Array) -> Array:
        """Evaluate the curves, from shape (variables, ...) to (curves, ...)."""
        factors = [function(x[j].ravel()) for j, function in enumerate(self.functions)]
        result = np.empty((len(self), x[0].size))
        for row, ((variable, function), *others) in zip(result, self.products, strict=True):
            row[:] = factors[variable][function]
            for variable, function in others:
                row *= factors[variable][function]
        return result.reshape(len(self), *x.shape[1:])

    def place(self, centre: Array, factor: Array, nodes: Nodes) -> tuple[Nodes, Array, Array]:
        """Return nodes ξ for X = centre + factor ξ, multipliers of their weights, and the curves.

        Quadrature is inaccurate across a jump. So each piece between jumps gets the whole rule,
        mapped to the normal distribution truncated to that piece and weighted by its probability.
        """
        points = nodes.points if nodes.points.ndim == 3 else nodes.points[:, :, None]
        weights = nodes.weights
        mass = np.ones((1, 1))
        for j, jumps in enumerate(self.jumps):
            if not len(jumps):
                continue
            shape = (len(weights), centre.shape[1])
            # The mean of Xⱼ given the earlier variables, with shape (nodes or 1, rows).
            mean = centre[j] + sum(factor[:, j, i] * points[i] for i in range(j)) + np.zeros((1, 1))
            edges = np.concatenate([[-np.inf], jumps, [np.inf]])[:, None, None]
            cdf = special.ndtr((edges - mean) / (factor[:, j, j] + 1e-100))
            pieces = np.diff(cdf, axis=0)
            uniform = np.clip(cdf[:-1] + pieces * special.ndtr(points[j]), 1e-300, 1 - 1e-16)
            points = np.tile(np.broadcast_to(points, (len(points), *shape)), (1, len(pieces), 1))
            points[j] = special.ndtri(uniform).reshape(-1, shape[1])
            mass = np.broadcast_to(pieces * mass, (len(pieces), *shape)).reshape(-1, shape[1])
            weights = np.tile(weights, len(pieces))
            nodes = Nodes(points, weights)
        size = len(self.functions)
        x = nodes.placed(centre[:size], factor[:, :size, :size].transpose(1, 2, 0))
        return nodes, mass, self(x)

    @cached_property
    def _margins(self) -> list[tuple[list[int], list[int], "Curves"]]:
        """The curves grouped by their variables, as (variables, curves' indices, those curves)."""
        groups: dict[tuple[int, ...], list[int]] = {}
        for j, factors in enumerate(self.products):
            groups.setdefault(tuple(sorted({variable for variable, _ in factors})), []).append(j)
        margins = []
        for variables, indices in groups.items():
            products = tuple(
                tuple((variables.index(v), f) for v, f in self.products[j]) for j in indices
            )
            functions = tuple(self.functions[v] for v in variables)
            jumps = tuple(self.jumps[v] for v in variables)
            margins.append((list(variables), indices, Curves(functions, jumps, products)))
        return margins

    def expected(self, mean: Array, covariance: Array) -> Array:
        """Integrate each curve over the marginal normal distribution of its variables."""
        result = np.empty((len(self), mean.shape[1]))
        for variables, indices, curves in self._margins:
            factor = batched.cholesky(covariance[:, variables][:, :, variables])
            rule = _RULE.fixed(len(variables))
            n_pieces = math.prod(1 + len(jumps) for jumps in curves.jumps)
            chunk = max(16, _CHUNK_POINTS // (n_pieces * len(rule.weights)))
            for start in range(0, mean.shape[1], chunk):
                rows = slice(start, start + chunk)
                centre = mean[variables, rows]
                nodes, mass, values = curves.place(centre, batched.select(factor, rows), rule)
                result[indices, rows] = nodes.weights @ (mass * values)
        return result

    def by_covariance(
        self, mean: Array, covariance: Array
    ) -> Iterator[tuple[int, int, int, Array]]:
        """Yield (j, a, b, ∂E[curve j] / ∂covariance[a, b]) for a ≤ b, by forward differences."""
        base = self.expected(mean, covariance)
        sd = np.diagonal(covariance, 0, 1, 2).T ** 0.5
        for a, b in combinations_with_replacement(range(len(self.functions)), 2):
            affected = [j for j, p in enumerate(self.products) if {a, b} <= {v for v, _ in p}]
            if affected:
                step = _DIFFERENCE_STEP * sd[a] * sd[b] + 1e-200
                perturbed = covariance.copy()
                perturbed[:, a, b] = perturbed[:, b, a] = covariance[:, a, b] + step
                derivatives = (self.expected(mean, perturbed) - base) / step
                yield from ((j, a, b, derivatives[j]) for j in affected)
