"""Links, as functions of the margin: the linear predictor times +1 for an event, else −1."""

from abc import ABC, abstractmethod

import numpy as np
from scipy import special

from .._numerics.batched import Array

_LARGEST_EXPONENT = 700.0


class Loss(ABC):
    """A concave log-likelihood of the margin."""

    @abstractmethod
    def log_probability(self, margin: Array) -> Array:
        """The log-likelihood of a row."""

    @abstractmethod
    def residual(self, margin: Array) -> Array:
        """The derivative of the log-likelihood."""

    @abstractmethod
    def curvature(self, margin: Array, residual: Array) -> Array:
        """Minus its second derivative."""

    def expansion(self, margin: Array) -> tuple[Array, Array, Array]:
        """All three at once."""
        residual = self.residual(margin)
        return self.log_probability(margin), residual, self.curvature(margin, residual)


class Link(Loss):
    """A symmetric distribution function F with P(observed outcome) = F(margin)."""

    name: str
    #: F(u) is about Φ(u / normal_scale).
    normal_scale: float

    @abstractmethod
    def probability(self, margin: Array) -> Array:
        """F(margin)."""

    @abstractmethod
    def probability_and_density(self, margin: Array) -> tuple[Array, Array]:
        """F, kept above zero, and its derivative."""

    def log_odds(self, eta: Array) -> Array:
        return self.log_probability(eta) - self.log_probability(-eta)


class Logit(Link):
    name = "logit"
    normal_scale = 1.7

    def probability(self, margin: Array) -> Array:
        return self.residual(-margin)

    def probability_and_density(self, margin: Array) -> tuple[Array, Array]:
        probability = self.probability(margin)
        return probability, probability * (1 - probability)

    def log_probability(self, margin: Array) -> Array:
        return np.minimum(margin, 0) - np.log1p(np.exp(-np.abs(margin)))

    def residual(self, margin: Array) -> Array:
        # In place, this is twice as fast as scipy.special.expit.
        result = np.minimum(margin, _LARGEST_EXPONENT)
        np.exp(result, out=result)
        result += 1
        return np.reciprocal(result, out=result)

    def curvature(self, margin: Array, residual: Array) -> Array:
        return residual * (1 - residual)

    def expansion(self, margin: Array) -> tuple[Array, Array, Array]:
        residual = self.residual(margin)
        log_probability = np.log(residual) + np.minimum(margin, _LARGEST_EXPONENT)
        return log_probability, residual, self.curvature(margin, residual)

    def log_odds(self, eta: Array) -> Array:
        return eta


class Probit(Link):
    name = "probit"
    normal_scale = 1.0

    def probability(self, margin: Array) -> Array:
        return special.ndtr(margin)

    def probability_and_density(self, margin: Array) -> tuple[Array, Array]:
        margin = np.maximum(margin, -35.0)
        return special.ndtr(margin), np.exp(-0.5 * margin**2) / np.sqrt(2 * np.pi)

    def log_probability(self, margin: Array) -> Array:
        return special.log_ndtr(margin)

    def residual(self, margin: Array) -> Array:
        return np.sqrt(2 / np.pi) / special.erfcx(-margin / np.sqrt(2))

    def curvature(self, margin: Array, residual: Array) -> Array:
        return residual * (residual + margin)


class Exponential(Loss):
    """The loss exp(−margin / 2), which the weighted corrected score minimises at zero error."""

    def log_probability(self, margin: Array) -> Array:
        return -np.exp(np.minimum(-margin / 2, 300.0))

    def residual(self, margin: Array) -> Array:
        return -self.log_probability(margin) / 2

    def curvature(self, margin: Array, residual: Array) -> Array:
        return residual / 2


LOGIT = Logit()
LINKS: dict[str, Link] = {"logit": LOGIT, "probit": Probit()}
