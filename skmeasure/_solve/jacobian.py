"""Difference a method's scores, with few evaluations however many columns there are.

One difference for a basis function serves all its terms, so exact columns cost nothing. Nor do
straight noisy variables, those outside every product and curve. A method's scores are moments of X
under a tilted normal law, with a centre m and a covariance C. Move the straight slopes b by e,
where e is orthogonal to Cb and to the curved variables' covariances. Then every score moves as if
the level had, by e·m, and the straight variables' own scores move by a multiple of Ce too.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Protocol, runtime_checkable

import numpy as np

from .._model.block import Block
from .._model.model import Model
from .._numerics import batched
from .._numerics.basis import Eta
from .._numerics.batched import Array

_DIFFERENCE_STEP = 1e-7
#: With fewer straight variables than this beyond the directions, each takes its own difference.
_WORTHWHILE = 2

#: One score for each basis function and row. Without error it is about the ordinary score.
Scores = Callable[[Eta, Block], Array]


@dataclass(frozen=True)
class Tilt:
    """The law that the scores tilt. Unless they give their own, it is the reading's error."""

    centre: Array
    covariance: Array
    #: The C of the scores' own move, which may differ from that in the weight.
    reach: Array


@runtime_checkable
class Tilted(Protocol):
    def tilt(self, eta: Eta, block: Block) -> Tilt: ...


def linearised(model: Model, scores: Scores, coef: Array, block: Block) -> tuple[Array, Array]:
    """Each row's weighted scores, and the Jacobian of their sum."""
    eta, basis = model.eta(coef, block), model.basis
    base = scores(eta, block)
    jacobian, functions = np.zeros((len(coef),) * 2), np.unique(model.function_of)
    straight = (basis.n_curved < functions) & (functions <= basis.n_noisy)
    shared = straight.sum() > 2 * basis.n_curved + 2 + _WORTHWHILE
    for function in functions[~(straight & shared)]:
        terms = model.function_of == function
        step = _DIFFERENCE_STEP * max(1, np.abs(coef[terms]).max())
        change = scores(eta.perturbed(function, step), block) - base
        weights = block.factors[terms] * (block.weights / step)
        jacobian[:, terms] = model.sums(change, block.factors, weights)
        if shared and function == 0:
            own = np.isin(model.function_of, functions[straight])
            moves = _Straight(model, scores, eta, block, base, change / step)
            jacobian[:, own] = moves.jacobian(own)
    base *= block.weights
    return model.per_term(base, block.factors), jacobian


@dataclass(frozen=True)
class _Straight:
    model: Model
    scores: Scores
    eta: Eta
    block: Block
    base: Array
    #: The scores' derivative in the level.
    by_level: Array

    def jacobian(self, terms: Array) -> Array:
        """Its columns for the straight variables' terms."""
        model, block, curved = self.model, self.block, self.model.basis.n_curved
        tilt = Tilt(block.readings, block.error, block.error)
        tilt = self.scores.tilt(self.eta, block) if isinstance(self.scores, Tilted) else tilt
        *felt, free = self._directions(tilt)
        own, reach = slice(1 + curved, 1 + len(tilt.centre)), tilt.reach[:, curved:, curved:]
        # The multiple of Ce, which is the same for every e.
        size = batched.dot(free, batched.apply(reach, free))
        multiple = batched.dot(free, self._beyond_level(tilt, free)[own]) / (size + 1e-100)

        variables = model.function_of[terms] - 1 - curved
        factors = block.factors[terms] if self.eta.slopes.shape[1] > 1 else block.factors[:1]
        weights = factors * block.weights
        result = model.sums(self.by_level, block.factors, tilt.centre[curved + variables] * weights)
        for direction in filter(np.any, felt):
            change, along = self._beyond_level(tilt, direction), direction[variables]
            change[own] -= multiple * batched.apply(reach, direction)
            if along.shape[1] == 1:
                result += model.sums(change, block.factors, weights) * along.T
            else:
                result += model.sums(change, block.factors, weights * along)
        left, reach = weights * multiple, reach[:, variables[:, None], variables]
        if len(reach) == 1:
            result[terms] += left @ factors.T * reach[0]
        else:
            result[terms] += np.einsum("an,bn,nab->ab", left, factors, reach)
        return result

    def _beyond_level(self, tilt: Tilt, direction: Array) -> Array:
        """The derivative along a direction of the straight slopes, with η held at the centre."""
        eta, curved = self.eta, self.model.basis.n_curved
        step = _DIFFERENCE_STEP * np.pad(direction, ((curved, 0), (0, 0)))
        level = eta.level - batched.dot(step, tilt.centre)
        moved = self.scores(replace(eta, level=level, slopes=eta.slopes + step), self.block)
        moved -= self.base
        return np.multiply(moved, 1 / _DIFFERENCE_STEP, out=moved)

    def _directions(self, tilt: Tilt) -> Iterator[Array]:
        """Orthonormal in each row: those that the weight or a curve feels, then a free one."""
        curved, slopes = self.model.basis.n_curved, self.eta.slopes
        vectors = [batched.apply(tilt.covariance[:, curved:, curved:], slopes[curved:])]
        vectors += [
            c[:, curved:, j].T for c in (tilt.covariance, tilt.reach) for j in range(curved)
        ]
        found = list[Array]()
        for vector in (*vectors, np.cos(np.arange(len(slopes) - curved))[:, None]):
            least = 1e-16 * batched.dot(vector, vector)
            for other in found:
                vector = vector - other * batched.dot(other, vector)
            squares = batched.dot(vector, vector)
            found.append(vector / np.sqrt(np.where(squares > least, squares, np.inf)))
            yield found[-1]
