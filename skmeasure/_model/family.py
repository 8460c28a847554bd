"""The law of the outcome given its linear predictor η."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from .._numerics.batched import Array
from .._numerics.normal_integral import NormalIntegral

#: One value a row, or one number for rows that share their outcome.
Y = float | Array


@dataclass(frozen=True)
class Outcome:
    y: Array
    #: The labels that 0 and 1 stand for, if y has classes.
    classes: Array | None = None


class Family(ABC):
    """A log-likelihood that is concave in η. Rows run along the last axis of ``eta``."""

    name: str
    #: How fast the likelihood turns with η, beside the logistic function. It sizes quadrature.
    steepness = 1.0
    #: The outcomes that a grid sums over, in rising order. A family without them has no grid.
    support: tuple[float, ...]

    @abstractmethod
    def read(self, y: Array, weights: Array) -> Outcome:
        """Refuse values that the family cannot take, and turn the rest into numbers."""

    @abstractmethod
    def mean(self, eta: Array) -> Array:
        """E[Y | η]."""

    @abstractmethod
    def log_likelihood(self, y: Y, eta: Array) -> Array:
        """Of each row."""

    @abstractmethod
    def score(self, y: Y, eta: Array) -> Array:
        """The log-likelihood's derivative in η."""

    @abstractmethod
    def curvature(self, y: Y, eta: Array, score: Array) -> Array:
        """Minus its second derivative."""

    def expansion(self, y: Y, eta: Array) -> tuple[Array, Array, Array]:
        """The log-likelihood, the score and the curvature."""
        score = self.score(y, eta)
        return self.log_likelihood(y, eta), score, self.curvature(y, eta, score)

    def likelihood(self, y: Y, eta: Array) -> tuple[Array, Array]:
        """The likelihood, kept above zero, and its derivative in η."""
        value = np.exp(self.log_likelihood(y, eta)) + 1e-300
        return value, value * self.score(y, eta)

    def perfect_fit(self, y: Y) -> Y:
        """+1 or −1 where an infinite η of that sign fits a row perfectly, and 0 elsewhere."""
        return 0.0

    def groups(self, y: Array, used: Array) -> list[tuple[Y, Array]]:
        """The used rows, in the groups that are computed together, each with its outcome."""
        return [(y[used], np.flatnonzero(used))]

    def predict(self, eta: Array) -> Array:
        """The prediction for a known η."""
        return self.mean(eta)

    def predict_average(self, mixture: Iterable[tuple[Array, NormalIntegral]]) -> Array:
        """The prediction where X has a mixture of normal laws, each with its probability."""
        means = [chance * law.mean(self.mean(law.eta())) for chance, law in mixture]
        return np.sum(means, axis=0)
