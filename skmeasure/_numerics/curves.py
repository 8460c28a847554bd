"""Any functions of the curved variables, and where to evaluate them under a normal law."""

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

#: It gives a spline's expectation to about 1e-4 of its size.
_RULE = FixedRule(14)
_DIFFERENCE_STEP = 1e-6


@dataclass(frozen=True)
class Curves:
    #: For each curved variable, from n values to its own functions, with shape (functions, n).
    functions: tuple[Callable[[Array], Array], ...]
    #: For each curved variable, the values at which those jump, in rising order.
    jumps: tuple[Array, ...]
    #: Each curve is a product of factors: a variable, and one of its functions.
    products: tuple[tuple[tuple[int, int], ...], ...]

    def __len__(self) -> int:
        return len(self.products)

    def __call__(self, x: Array) -> Array:
        """From shape (variables, ...) to (curves, ...)."""
        own = [function(x[j].ravel()) for j, function in enumerate(self.functions)]
        result = np.empty((len(self), x[0].size))
        for row, ((variable, function), *others) in zip(result, self.products, strict=True):
            row[:] = own[variable][function]
            for variable, function in others:
                row *= own[variable][function]
        return result.reshape(len(self), *x.shape[1:])

    def place(self, centre: Array, factor: Array, nodes: Nodes) -> tuple[Nodes, Array, Array]:
        """Nodes ξ for X = centre + factor ξ, what multiplies their weights, and the curves there.

        A rule cannot see where a jump lies between its nodes. So each piece between jumps gets
        the whole rule, mapped to the normal law within that piece.
        """
        points = nodes.points if nodes.points.ndim == 3 else nodes.points[:, :, None]
        weights, mass = nodes.weights, np.ones((1, 1))
        for j, jumps in enumerate(self.jumps):
            if not len(jumps):
                continue
            shape = (len(weights), centre.shape[1])
            mean = centre[j] + sum(factor[:, j, i] * points[i] for i in range(j)) + np.zeros((1, 1))
            edges = np.concatenate([[-np.inf], jumps, [np.inf]])[:, None, None]
            below = special.ndtr((edges - mean) / (factor[:, j, j] + 1e-100))
            pieces = np.diff(below, axis=0)
            within = np.clip(below[:-1] + pieces * special.ndtr(points[j]), 1e-300, 1 - 1e-16)
            points = np.tile(np.broadcast_to(points, (len(points), *shape)), (1, len(pieces), 1))
            points[j] = special.ndtri(within).reshape(-1, shape[1])
            mass = np.broadcast_to(pieces * mass, (len(pieces), *shape)).reshape(-1, shape[1])
            weights = np.tile(weights, len(pieces))
            nodes = Nodes(points, weights)
        size = len(self.functions)
        x = nodes.placed(centre[:size], factor[:, :size, :size].transpose(1, 2, 0))
        return nodes, mass, self(x)

    @cached_property
    def _margins(self) -> list[tuple[list[int], list[int], "Curves"]]:
        """For each set of variables that some curves hold: those, the curves' places, and them."""
        places: dict[tuple[int, ...], list[int]] = {}
        for j, factors in enumerate(self.products):
            places.setdefault(tuple(sorted({variable for variable, _ in factors})), []).append(j)
        margins = []
        for held, own in places.items():
            products = tuple(tuple((held.index(v), f) for v, f in self.products[j]) for j in own)
            functions, jumps = (
                tuple(self.functions[v] for v in held),
                tuple(self.jumps[v] for v in held),
            )
            margins.append((list(held), own, Curves(functions, jumps, products)))
        return margins

    def expected(self, mean: Array, covariance: Array) -> Array:
        """Each curve is integrated over its own variables alone."""
        result = np.empty((len(self), mean.shape[1]))
        for held, own, curves in self._margins:
            factor, rule = batched.cholesky(covariance[:, held][:, :, held]), _RULE.fixed(len(held))
            pieces = math.prod(1 + len(jumps) for jumps in curves.jumps)
            step = max(16, 2**15 // (pieces * len(rule.weights)))
            for start in range(0, mean.shape[1], step):
                rows = slice(start, start + step)
                nodes, mass, values = curves.place(
                    mean[held, rows], batched.select(factor, rows), rule
                )
                result[own, rows] = nodes.weights @ (mass * values)
        return result

    def by_covariance(
        self, mean: Array, covariance: Array
    ) -> Iterator[tuple[int, int, int, Array]]:
        """(j, a, b, slope) of curve j's expectation in covariance[a, b], for a ≤ b."""
        base, sd = self.expected(mean, covariance), np.diagonal(covariance, 0, 1, 2).T ** 0.5
        for a, b in combinations_with_replacement(range(len(self.functions)), 2):
            held = [j for j, p in enumerate(self.products) if {a, b} <= {v for v, _ in p}]
            if held:
                step, moved = _DIFFERENCE_STEP * sd[a] * sd[b] + 1e-200, covariance.copy()
                moved[:, a, b] = moved[:, b, a] = covariance[:, a, b] + step
                slopes = (self.expected(mean, moved) - base) / step
                yield from ((j, a, b, slopes[j]) for j in held)
