"""The distribution of the outcome y given its linear predictor η."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from .._numerics.batched import Array
from .._numerics.lattice import Axis
from .._numerics.normal_integral import NormalIntegral

#: One value a row, or one number for rows that share their outcome.
Y = float | Array
RISK_RATIO = "risk ratio"


@dataclass(frozen=True)
class Support:
    """The values of y that a grid sums over."""

    axis: Axis
    #: The range of η within which y stays on the axis. It covers every row.
    limits: tuple[float, float] = (-np.inf, np.inf)


class Family(ABC):
    """A log-likelihood that is concave in η. Rows run along the last axis of ``eta``.

    A "prediction" is the mean of y, except for a binary y, where it is the log odds.
    """

    name: str
    #: How fast the likelihood changes with η, relative to the logit's. It sizes quadrature rules.
    steepness: float = 1.0
    #: If y is a threshold of η plus noise, the variance of that noise. Error in η then flattens
    #: the slopes by the root of the ratio of the two variances' sum to this one.
    latent_variance = np.inf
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
    #: Without one, the first term is still present, and its coefficient is held at zero.
    has_intercept: bool = True

    @property
    def is_risk(self) -> bool:
        """Whether a binary y is fitted by the Poisson score, though it varies less than a count."""
        return self.effect == RISK_RATIO

    @abstractmethod
    def mean(self, eta: Array) -> Array:
        """Return E[Y | η]."""

    @abstractmethod
    def support(self, y: Array) -> Support:
        """Return a grid in y that covers rows with these outcomes."""

    @abstractmethod
    def log_likelihood(self, y: Y, eta: Array) -> Array:
        """Return each row's log-likelihood."""

    @abstractmethod
    def score(self, y: Y, eta: Array) -> Array:
        """Return the log-likelihood's derivative in η."""

    @abstractmethod
    def curvature(self, y: Y, eta: Array, score: Array) -> Array:
        """Return minus the log-likelihood's second derivative in η."""

    def expansion(self, y: Y, eta: Array) -> tuple[Array, Array, Array]:
        """Return the log-likelihood, up to a term in y alone, the score and the curvature."""
        score = self.score(y, eta)
        return self.log_likelihood(y, eta), score, self.curvature(y, eta, score)

    def likelihood(self, y: Y, eta: Array) -> tuple[Array, Array]:
        """Return the likelihood, kept above zero, and its derivative in η."""
        value = np.exp(self.log_likelihood(y, eta)) + 1e-300
        return value, value * self.score(y, eta)

    def with_log_dispersion(self, log_dispersion: float) -> Self:
        return self

    def dispersion_scores(self, y: Y, eta: Array) -> list[Array]:
        """List the log-likelihood's derivative in the log dispersion, if there is one."""
        return []

    def start(self, y: float) -> float:
        """Return an intercept from which to search, given the mean outcome."""
        return 0.0

    def row_scores(self, y: Array, eta: Array) -> Array:
        """Return the score where y differs by row, and may be an expected value."""
        return self.score(y, eta)

    def tabulated(self, outcomes: Axis, eta: Array) -> tuple[Array, Array]:
        """Return the probability and the score of each y on the grid, along a new first axis."""
        shape = (-1, *[1] * eta.ndim)
        y = outcomes.nodes.reshape(shape)
        logs = self.log_likelihood(y, eta)
        probabilities = outcomes.weights.reshape(shape) * np.exp(
            np.maximum(logs - logs.max(axis=0), -200)
        )
        return probabilities / probabilities.sum(axis=0), self.score(y, eta)

    def perfect_fit(self, y: Y) -> Y:
        """Return ±1 where an infinite η of that sign fits a row perfectly, and 0 elsewhere."""
        return 0.0

    def groups(self, y: Array, used: Array) -> list[tuple[Y, Array]]:
        """Split the used rows into groups that are computed together, as pairs (y, rows)."""
        return [(y[used], np.flatnonzero(used))]

    def soft_groups(self, means: Array) -> list[tuple[Y, Array]]:
        """Represent expected values of y as pairs (y, each row's weight) with the same score."""
        return [(means, np.ones(len(means)))]

    def predict(self, eta: Array) -> Array:
        """Return the prediction for a known η."""
        return self.mean(eta)

    def expected(self, predictions: Array) -> Array:
        """Convert predictions to means of y."""
        return predictions

    def mixed(self, logs: Array, predictions: Array) -> Array:
        """Mix predictions along the first axis, with weights proportional to exp(``logs``)."""
        return np.sum(special.softmax(logs, axis=0) * predictions, axis=0)

    @abstractmethod
    def log_predictive(self, y: float, predictions: Array, dispersion: float) -> Array:
        """Approximate the log probability of y given a prediction, up to a constant."""

    def shifted(self, mean: Array, shift: Array) -> Array:
        """Move a mean on a scale that keeps it in range, such as the logit's."""
        return mean + shift

    def shift_slope(self, mean: Array) -> Array:
        """Return the derivative of ``shifted`` at a shift of zero."""
        return np.ones_like(mean)

    def expectations(self, integral: NormalIntegral) -> Array:
        """Return the averages over a normal X that a prediction needs, as (averages, rows)."""
        return integral.mean(self.mean(integral.eta()))[None]

    def predict_average(self, expectations: Array) -> Array:
        """Predict from ``expectations``, once they are averaged over a mixture's components."""
        return expectations[0]
