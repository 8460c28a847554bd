"""What a solver is told, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._model.problem import Problem
from .._numerics.batched import Array
from .._numerics.status import Status
from .._thresholds import RUNAWAY_RATIO


@dataclass(frozen=True)
class Control:
    max_iter: int
    tol: float
    #: Called only where there are draws, so that other fits leave the generator alone.
    seed: Callable[[], int] = int
    n_jobs: int | None = None
    #: The Monte-Carlo error to stop at, in standard errors.
    monte_carlo_tol: float = 0.05


@dataclass(frozen=True)
class Start:
    """The solution at zero error."""

    coef: Array
    information: Array
    #: The variance of the ordinary score over its information. It is 1 for classes.
    dispersion: float = 1.0

    @cached_property
    def metric(self) -> Array:
        return self.information / self.information[0, 0]

    def length(self, step: Array) -> float:
        """The root mean square change that a step makes in the informative rows' η."""
        return float(abs(step @ self.metric @ step) ** 0.5)

    def ran_away(self, coef: Array) -> bool:
        """Whether η has moved by many times its own size, as it does towards infinity."""
        return self.length(coef - self.coef) > RUNAWAY_RATIO * (1 + self.length(self.coef))


@dataclass(frozen=True)
class Solution:
    coef: Array
    #: Each row's contribution to the error of ``coef``, in the order of ``Problem.rows``.
    influence: Array
    #: The first-order change in ``coef`` if the problem were this one instead.
    response: Callable[[Problem], Array]
    status: Status
    n_iter: int
    #: If ``response`` is not smooth: the step each way, in SEs of an error parameter, that shows
    #: its slope.
    difference_step: float | None = None
    #: The covariance that random draws add to ``coef``.
    monte_carlo: Array | None = None
    #: Its columns are errors of ``coef`` that the influences miss, and so widen the intervals.
    extra_variance: Array | None = None
    #: The rows that ``influence`` is of, if they are more than the problem's.
    rows: Array | None = None

    @property
    def standard_errors(self) -> Array:
        """Those that independent rows and a known error would give."""
        return np.sqrt(np.einsum("an,an->a", self.influence, self.influence))
