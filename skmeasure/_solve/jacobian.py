"""Find the Jacobian of a method's scores by finite differences, with few evaluations.

One difference for a basis function serves all its terms, so exact columns cost nothing. The linear
noisy variables, those outside every product and curve, also need only a few differences in all.

That is because a method's scores are moments of X under a normal distribution, with a mean m and a
covariance C, that is tilted by a function of η. Move the linear variables' slopes b by e, where e
is orthogonal to Cb and to their covariances with the non-linear variables. Then every score changes
as if the intercept had moved by e·m, and the linear variables' scores also change by a multiple of
De, where D is usually C. That multiple is the same for every such e. So one such e, and the few
directions that it is orthogonal to, give the derivatives in all of b.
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

#: It is near the square root of the rounding error, as suits a forward difference.
_DIFFERENCE_STEP = 1e-7
#: The linear variables share their differences only if that saves more than this many.
_MIN_SAVING = 2

#: From η and some rows to their scores: (basis functions, rows).
Scores = Callable[[Eta, Block], Array]


@dataclass(frozen=True, kw_only=True)
class Tilt:
    """The distribution that the scores tilt. By default it is the error's, about the reading."""

    #: m in the module's docstring: (variables, rows).
    mean: Array
    #: C and D there: (rows or 1, variables, variables).
    covariance: Array
    score_covariance: Array


@runtime_checkable
class Tilted(Protocol):
    """Scores that state which distribution they tilt."""

    def tilt(self, eta: Eta, block: Block) -> Tilt: ...


def with_derivatives(function: Callable[[Eta], Array], eta: Eta) -> Iterator[Array]:
    """Yield a function of η, and then its derivative in each basis function's coefficient.

    The constant function comes last.
    """
    base = function(eta)
    yield base
    for j in (*range(1, len(eta.basis)), 0):
        step = _DIFFERENCE_STEP * max(1, np.abs(eta.coefficient(j)).max())
        yield (function(eta.perturbed(j, step)) - base) / step


def linearised(model: Model, scores: Scores, coef: Array, block: Block) -> tuple[Array, Array]:
    """Return the weighted scores (terms, rows), and the Jacobian of their sum."""
    basis = model.basis
    eta = model.eta(coef, block)
    base = scores(eta, block)
    jacobian = np.zeros((len(coef), len(coef)))
    functions = np.unique(model.function_of)
    is_linear = (basis.n_curved < functions) & (functions <= basis.n_noisy)
    n_directions = 2 * basis.n_curved + 2
    # A taper is no function of η alone.
    is_tilted = not model.measurement.censored
    shares_differences = is_tilted and is_linear.sum() > n_directions + _MIN_SAVING
    for function in functions[~is_linear] if shares_differences else functions:
        terms = model.function_of == function
        step = _DIFFERENCE_STEP * max(1, np.abs(coef[terms]).max())
        change = scores(eta.perturbed(function, step), block) - base
        weights = block.factors[terms] * (block.weights / step)
        jacobian[:, terms] = model.sums(change, block.factors, weights)
        if shares_differences and function == 0:
            linear_terms = np.isin(model.function_of, functions[is_linear])
            differences = _SharedDifferences(model, scores, eta, block, base, change / step)
            jacobian[:, linear_terms] = differences.jacobian(linear_terms)
    base *= block.weights
    return model.per_term(base, block.factors), jacobian


@dataclass(frozen=True)
class _SharedDifferences:
    model: Model
    scores: Scores
    eta: Eta
    block: Block
    #: The scores at η, and their derivative in the intercept: (basis functions, rows).
    base: Array
    by_intercept: Array

    def jacobian(self, terms: Array) -> Array:
        """Return the Jacobian's columns for the linear variables' terms, which are a mask."""
        model, block = self.model, self.block
        n_curved = model.basis.n_curved
        if isinstance(self.scores, Tilted):
            tilt = self.scores.tilt(self.eta, block)
        else:
            tilt = Tilt(mean=block.readings, covariance=block.error, score_covariance=block.error)
        *special_directions, e = self._directions(tilt)
        linear = slice(1 + n_curved, 1 + len(tilt.mean))
        d = tilt.score_covariance[:, n_curved:, n_curved:]
        multiple = batched.dot(e, self._derivative(tilt, e)[linear])
        multiple = multiple / (batched.dot(e, batched.apply(d, e)) + 1e-100)

        variables = model.function_of[terms] - 1 - n_curved
        factors = block.factors[terms] if self.eta.slopes.shape[1] > 1 else block.factors[:1]
        weights = factors * block.weights
        # First the part that acts through the intercept.
        means = tilt.mean[n_curved + variables]
        result = model.sums(self.by_intercept, block.factors, means * weights)
        # Then what each special direction adds to that and to the multiple of De.
        for direction in filter(np.any, special_directions):
            change = self._derivative(tilt, direction)
            change[linear] -= multiple * batched.apply(d, direction)
            loadings = direction[variables]
            if loadings.shape[1] == 1:
                result += model.sums(change, block.factors, weights) * loadings.T
            else:
                result += model.sums(change, block.factors, weights * loadings)
        # Last the multiple of De.
        d_by_term = d[:, variables[:, None], variables]
        if len(d_by_term) == 1:
            result[terms] += (weights * multiple) @ factors.T * d_by_term[0]
        else:
            result[terms] += np.einsum("an,bn,nab->ab", weights * multiple, factors, d_by_term)
        return result

    def _derivative(self, tilt: Tilt, direction: Array) -> Array:
        """Differentiate along a direction of the linear variables' slopes, holding η(m) fixed."""
        eta = self.eta
        step = _DIFFERENCE_STEP * np.pad(direction, ((eta.basis.n_curved, 0), (0, 0)))
        level = eta.level - batched.dot(step, tilt.mean)
        change = self.scores(replace(eta, level=level, slopes=eta.slopes + step), self.block)
        change -= self.base
        change *= 1 / _DIFFERENCE_STEP
        return change

    def _directions(self, tilt: Tilt) -> list[Array]:
        """Return each row's orthonormal basis for Cb and those covariances, and then an e."""
        n_curved = self.model.basis.n_curved
        slopes = self.eta.slopes[n_curved:]
        vectors = [batched.apply(tilt.covariance[:, n_curved:, n_curved:], slopes)]
        for covariance in (tilt.covariance, tilt.score_covariance):
            vectors += [covariance[:, n_curved:, j].T for j in range(n_curved)]
        # Any vector outside their span will do for e.
        vectors.append(np.cos(np.arange(len(slopes)))[:, None])
        directions = list[Array]()
        for vector in vectors:
            rounding = 1e-16 * batched.dot(vector, vector)
            for earlier in directions:
                vector = vector - earlier * batched.dot(earlier, vector)
            squares = batched.dot(vector, vector)
            # A vector in the span of the earlier ones becomes zero.
            directions.append(vector / np.sqrt(np.where(squares > rounding, squares, np.inf)))
        return directions
