"""A solver's settings, its starting point and its result."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .._model.penalty import Penalty, Stabilizer
from .._model.problem import Problem
from .._numerics.batched import Array
from .._numerics.status import Status
from .._thresholds import RUNAWAY_RATIO

if TYPE_CHECKING:
    from .equation import Equation


@dataclass(frozen=True)
class Control:
    max_iter: int
    tol: float
    #: It returns a seed. Only a fit that draws calls it, so others leave the generator alone.
    seed: Callable[[], int] = int
    n_jobs: int | None = None
    #: The Monte-Carlo error to stop at, in standard errors.
    monte_carlo_tol: float = 0.05
    #: Whether the methods that have the stabilising penalty use it.
    stabilize: bool = False
    #: Whether the fit will predict. If not, a method may leave out what serves only for that.
    predicts: bool = True


@dataclass(frozen=True)
class Start:
    """The ordinary fit, which is the solution at zero error."""

    coef: Array
    information: Array
    #: The variance of the ordinary score over its information. It is 1 for a binary y.
    dispersion: float = 1.0
    #: As ``Loss.mean_curvature`` gives it. By default, it is the intercept's information.
    mean_curvature: float | None = None

    @property
    def curvature(self) -> float:
        return float(self.mean_curvature or self.information[0, 0])

    @cached_property
    def metric(self) -> Array:
        """The mean of the terms' products, weighted by each row's information about η."""
        return self.information / self.curvature

    def length(self, step: Array) -> float:
        """Return the root mean square change that a step makes in η, under those weights."""
        return float(abs(step @ self.metric @ step) ** 0.5)

    def ran_away(self, coef: Array) -> bool:
        """Whether η has moved by many times its own size, as it does towards infinity."""
        return self.length(coef - self.coef) > RUNAWAY_RATIO * (1 + self.length(self.coef))


@dataclass(frozen=True)
class Root:
    coef: Array
    jacobian: Array
    #: Each block's weighted scores: (terms, rows).
    contributions: list[Array]
    #: If not, ``max_iter`` ran out, and the point may be for only a fraction of the error.
    converged: bool
    penalty: Penalty
    #: As in ``Solution``.
    alpha_multiple: float = 1.0
    #: Whether its equation is a sum over the rows, with no lasso.
    is_by_rows: bool = False

    @property
    def active(self) -> Array:
        return self.penalty.active(self.coef)

    @cached_property
    def bread(self) -> Array:
        return inverse_among(-self.jacobian, self.active)


def inverse_among(information: Array, active: Array, hermitian: bool = False) -> Array:
    """Invert the information of the active terms. The others stay at zero whatever the scores."""
    among = np.ix_(active, active)
    inverse = np.zeros_like(information)
    inverse[among] = np.linalg.pinv(information[among], rtol=1e-15, hermitian=hermitian)
    return inverse


class Stabilization(NamedTuple):
    """The stabilising penalty of a solution."""

    stabilizer: Stabilizer
    #: Shape (terms, terms): the bread times the penalty's matrix. It takes the coefficients to the
    #: shift that the penalty causes.
    shrinkage: Array

    @classmethod
    def of(cls, penalty: Penalty, bread: Array) -> "Stabilization | None":
        if penalty.stabilizer is None or penalty.matrix is None:
            return None
        return cls(penalty.stabilizer, bread @ penalty.matrix)

    def of_first(self, n_terms: int) -> "Stabilization":
        """Drop the nuisance parameters, which follow the coefficients."""
        return Stabilization(self.stabilizer, self.shrinkage[:n_terms, :n_terms])


@dataclass(frozen=True)
class Solution:
    coef: Array
    #: Shape (terms, rows): each row's share of the error of ``coef``, as in ``Problem.rows``.
    influence: Array
    #: The first-order change in ``coef`` if the problem were this one instead. Differencing it
    #: carries the uncertainty of an estimated error into the standard errors.
    response: Callable[[Problem], Array]
    status: Status
    n_iter: int
    #: If ``response`` is not smooth: the step of a central difference, in SEs of an error
    #: parameter.
    difference_step: float | None = None
    #: The covariance that random draws add to ``coef``.
    monte_carlo: Array | None = None
    #: Shape (terms, any): a factor F, where FFᵀ is a covariance that the influences miss.
    extra_variance: Array | None = None
    #: The table's rows that ``influence`` covers, if they are more than the problem's.
    rows: Array | None = None
    stabilization: Stabilization | None = None
    #: It builds the same estimating equation for another problem, if ``coef`` is the root of one.
    equation: "Callable[[Problem], Equation] | None" = None
    #: Minus the inverse of that equation's Jacobian, which turns its value into ``response``.
    bread: Array | None = None
    #: The response if each row's score were multiplied by each row of a matrix, of shape (any, rows
    #: of the table). It gives the shape (terms, any), and exists only for a sum over the rows.
    multiplied_response: Callable[[Problem, Array], Array] | None = None
    #: Over 1 if the stated L1 penalty had no stable solution, and was multiplied by this.
    alpha_multiple: float = 1.0

    @property
    def standard_errors(self) -> Array:
        """The standard errors for independent rows and a known measurement error."""
        return np.sqrt(np.einsum("an,an->a", self.influence, self.influence))
