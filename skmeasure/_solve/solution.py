"""What a solver is told, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from .._model.problem import Problem
from .._model.true_values import TrueValues
from .._numerics.batched import Array


@dataclass(frozen=True)
class Control:
    max_iter: int
    tol: float
    seed: int = 0
    n_jobs: int | None = None
    verbose: bool = False
    #: The Monte-Carlo error to stop at, in standard errors.
    monte_carlo_tol: float = 0.05


@dataclass(frozen=True)
class Start:
    """The solution at zero error."""

    coef: Array
    information: Array

    @cached_property
    def metric(self) -> Array:
        return self.information / self.information[0, 0]

    def size(self, step: Array) -> float:
        """The root mean square change that a step makes in the informative rows' η."""
        return float(abs(step @ self.metric @ step) ** 0.5)


@dataclass(frozen=True)
class Solution:
    coef: Array
    #: Each row's contribution to the error of ``coef``, in the order of ``Problem.rows``.
    influence: Array
    #: The first-order change in ``coef`` if the problem were this one instead.
    response: Callable[[Problem], Array]
    converged: bool
    n_iter: int
    #: A step, in SEs of an error parameter, over which ``response`` can be differenced.
    probe: float = 1e-3
    #: The covariance that random draws add to ``coef``.
    monte_carlo: Array | None = None
    #: The distribution of X, where the method has fitted its own.
    true_values: TrueValues | None = None
    notes: tuple[str, ...] = ()
    #: Results that only one method has.
    details: dict[str, Any] = field(default_factory=dict)
