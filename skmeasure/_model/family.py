"""The law of the outcome given its linear predictor η."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from .._numerics.batched import Array
from .._numerics.lattice import Axis
from .._numerics.normal_integral import NormalIntegral

#: One value a row, or one number for rows that share their outcome.
Y = float | Array


@dataclass(frozen=True)
class Support:
    """The outcomes that a grid sums over."""

    axis: Axis
    #: Beyond these values of η, the outcome would leave the axis. No row lies there.
    limits: tuple[float, float] = (-np.inf, np.inf)


class Family(ABC):
    """A log-likelihood that is concave in η. Rows run along the last axis of ``eta``."""

    name: str
    #: How fast the likelihood turns with η, beside the logistic function. It sizes quadrature.
    steepness: float = 1.0
    #: What a change in η is called, and whether it is reported as its exponential.
    effect: str
    is_ratio: bool = True
    #: The methods see (y − centre) / scale, and η in those units.
    centre: float = 0.0
    scale: float = 1.0
    #: Whether y's variance is a nuisance parameter.
    has_dispersion: bool = False
    #: Whether y is η plus a residual, so that the ordinary fit is least squares.
    is_least_squares: bool = False
    is_count: bool = False
    has_intercept: bool = True

    @abstractmethod
    def mean(self, eta: Array) -> Array:
        """E[Y | η]."""

    @abstractmethod
    def support(self, y: Array) -> Support:
        """For rows with these outcomes."""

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

    def with_log_dispersion(self, log_dispersion: float) -> Self:
        return self

    def dispersion_scores(self, y: Y, eta: Array) -> list[Array]:
        """The log-likelihood's derivative in the logarithm of the dispersion, if there is one."""
        return []

    def start(self, y: float) -> float:
        """An intercept from which to search, given the mean outcome."""
        return 0.0

    def row_scores(self, y: Array, eta: Array) -> Array:
        """The score where each row has its own y, or its own mean of y."""
        return self.score(y, eta)

    def tabulated(self, outcomes: Axis, eta: Array) -> tuple[Array, Array]:
        """The chance of each outcome, and its score, along a first axis."""
        y, masses = (
            each.reshape(-1, *[1] * eta.ndim) for each in (outcomes.nodes, outcomes.weights)
        )
        logs = self.log_likelihood(y, eta)
        probabilities = masses * np.exp(np.maximum(logs - logs.max(axis=0), -200))
        return probabilities / probabilities.sum(axis=0), self.score(y, eta)

    def perfect_fit(self, y: Y) -> Y:
        """+1 or −1 where an infinite η of that sign fits a row perfectly, and 0 elsewhere."""
        return 0.0

    def groups(self, y: Array, used: Array) -> list[tuple[Y, Array]]:
        """The used rows, in the groups that are computed together, each with its outcome."""
        return [(y[used], np.flatnonzero(used))]

    def soft_groups(self, means: Array) -> list[tuple[Y, Array]]:
        """Outcomes, each with every row's share, whose fit is that of these means of y."""
        return [(means, np.ones(len(means)))]

    def predict(self, eta: Array) -> Array:
        """The prediction for a known η."""
        return self.mean(eta)

    def expected(self, predictions: Array) -> Array:
        """The mean of y that predictions stand for."""
        return predictions

    def mixed(self, logs: Array, predictions: Array) -> Array:
        """The prediction for a mixture, from its parts' and their log weights on a first axis."""
        return np.sum(special.softmax(logs, axis=0) * predictions, axis=0)

    @abstractmethod
    def log_predictive(self, y: float, predictions: Array, dispersion: float) -> Array:
        """About the log chance of y given a prediction, up to what depends on neither."""

    def link_interval(self, mean: Array, reach: Array) -> Array:
        """mean + reach, made to keep within the range of a mean."""
        return mean + reach

    def predict_average(self, mixture: Iterable[tuple[Array, NormalIntegral]]) -> Array:
        """The prediction where X has a mixture of normal laws, each with its probability."""
        means = [probability * law.mean(self.mean(law.eta())) for probability, law in mixture]
        return np.sum(means, axis=0)
