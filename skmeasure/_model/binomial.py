"""A binary outcome under the logit, the probit or the complementary log-log link."""

from abc import abstractmethod

import numpy as np
from scipy import special

from .._numerics.batched import Array
from .._numerics.lattice import Axis
from .._numerics.multinomial import log_sum_exp
from .._numerics.normal_integral import NormalIntegral
from .family import Family, Support, Y

#: A larger exponent would overflow.
_LARGEST_EXPONENT = 700.0
_CLASSES = Axis(np.arange(2.0), *np.ones((2, 2)))


def sign_of(y: Y) -> float:
    """Return +1 for a block of events, and −1 for a block of non-events."""
    return 2 * float(y) - 1


class Binomial(Family):
    """A binary y. Each block holds one class, so ``y`` is a single number, 0 or 1."""

    def groups(self, y: Array, used: Array) -> list[tuple[Y, Array]]:
        return [(0.0, np.flatnonzero(used & ~y)), (1.0, np.flatnonzero(used & y))]

    def soft_groups(self, means: Array) -> list[tuple[Y, Array]]:
        return [(0.0, 1 - means), (1.0, means)]

    def support(self, y: Array) -> Support:
        return Support(_CLASSES)

    def tabulated(self, outcomes: Axis, eta: Array) -> tuple[Array, Array]:
        pairs = np.array([self.likelihood(y, eta) for y in outcomes.nodes])
        probabilities = np.maximum(pairs[:, 0], 1e-100)
        return probabilities, pairs[:, 1] / probabilities

    def row_scores(self, y: Array, eta: Array) -> Array:
        return y * self.score(1.0, eta) + (1 - y) * self.score(0.0, eta)

    def perfect_fit(self, y: Y) -> Y:
        return sign_of(y)

    def predict(self, eta: Array) -> Array:
        """Return the log odds, which keep both classes' probabilities precise."""
        return self.log_likelihood(1.0, eta) - self.log_likelihood(0.0, eta)

    def expectations(self, integral: NormalIntegral) -> Array:
        """Return the probabilities of an event and of none."""
        eta = integral.eta()
        return np.array([integral.mean(self.likelihood(y, eta)[0]) for y in (1.0, 0.0)])

    def predict_average(self, expectations: Array) -> Array:
        event, non_event = expectations + 1e-300
        return np.log(event / non_event)

    def expected(self, predictions: Array) -> Array:
        return special.expit(predictions)

    def mixed(self, logs: Array, predictions: Array) -> Array:
        logs = logs - logs.max(axis=0)
        log_event = log_sum_exp(logs + LOGIT.log_cdf(predictions))
        return log_event - log_sum_exp(logs + LOGIT.log_cdf(-predictions))

    def log_predictive(self, y: float, predictions: Array, dispersion: float) -> Array:
        return LOGIT.log_likelihood(y, predictions)

    def shifted(self, mean: Array, shift: Array) -> Array:
        return special.expit(special.logit(mean) + shift)

    def shift_slope(self, mean: Array) -> Array:
        return np.maximum(mean * (1 - mean), 1e-100)


class Symmetric(Binomial):
    """P(y | η) = F(margin), where F is a symmetric distribution function and margin = ±η."""

    #: F(u) is about Φ(u / normal_scale).
    normal_scale: float

    @abstractmethod
    def cdf(self, margin: Array) -> Array:
        """Evaluate F."""

    @abstractmethod
    def log_cdf(self, margin: Array) -> Array:
        """Evaluate log F."""

    @abstractmethod
    def log_cdf_slope(self, margin: Array) -> Array:
        """Evaluate the derivative of log F."""

    @abstractmethod
    def quantile(self, probability: Array) -> Array:
        """Invert F."""

    def mean(self, eta: Array) -> Array:
        return self.cdf(eta)

    def log_likelihood(self, y: Y, eta: Array) -> Array:
        return self.log_cdf(sign_of(y) * eta)

    def score(self, y: Y, eta: Array) -> Array:
        return sign_of(y) * self.log_cdf_slope(sign_of(y) * eta)

    def expectations(self, integral: NormalIntegral) -> Array:
        # Integrating the smaller of the two probabilities keeps both precise.
        is_likely = (integral.level > 0).astype(float)
        sign = 2 * is_likely - 1
        smaller = sign * integral.mean(self._upper_tail(integral, sign))
        total = integral.total
        return np.array([total * is_likely - smaller, total * (1 - is_likely) + smaller])

    def _upper_tail(self, integral: NormalIntegral, sign: Array) -> Array:
        """Return 1 − F(sign × η) at the nodes."""
        return self.cdf(integral.eta(-sign))


def _reciprocal_logistic(exponent: Array, numerator: float = 1.0) -> Array:
    """Compute numerator / (1 + exp(exponent)) in one array, twice as fast as SciPy's expit."""
    result = np.minimum(exponent, _LARGEST_EXPONENT)
    np.exp(result, out=result)
    result += 1
    return np.divide(numerator, result, out=result)


class Logit(Symmetric):
    name = "logit"
    latent_variance = np.pi**2 / 3
    effect = "odds ratio"
    normal_scale = 1.7

    def cdf(self, margin: Array) -> Array:
        return _reciprocal_logistic(-margin)

    def log_cdf(self, margin: Array) -> Array:
        return np.minimum(margin, 0) - np.log1p(np.exp(-np.abs(margin)))

    def log_cdf_slope(self, margin: Array) -> Array:
        return _reciprocal_logistic(margin)

    def quantile(self, probability: Array) -> Array:
        return np.log(probability / (1 - probability))

    def score(self, y: Y, eta: Array) -> Array:
        return _reciprocal_logistic(eta if y else -eta, sign_of(y))

    def curvature(self, y: Y, eta: Array, score: Array) -> Array:
        return score * (sign_of(y) - score)

    def expansion(self, y: Y, eta: Array) -> tuple[Array, Array, Array]:
        margin = np.minimum(eta if y else -eta, _LARGEST_EXPONENT)
        residual = 1 / (1 + np.exp(margin))  # |y − P(event)|
        return np.log(residual) + margin, residual if y else -residual, residual * (1 - residual)

    def likelihood(self, y: Y, eta: Array) -> tuple[Array, Array]:
        probability = _reciprocal_logistic(-eta if y else eta)
        return probability, probability * (1 - probability if y else probability - 1)

    def predict(self, eta: Array) -> Array:
        return eta

    def _upper_tail(self, integral: NormalIntegral, sign: Array) -> Array:
        spread = integral.shared_spread
        margins = sign * integral.level
        if spread is None or margins.max() + spread.max() > _LARGEST_EXPONENT:
            return _reciprocal_logistic(integral.eta(sign))
        # The exponential factorises, so a row needs one, and not one for each node.
        result = np.exp(spread) * np.exp(margins)
        result += 1
        return np.divide(1, result, out=result)


class Probit(Symmetric):
    name = "probit"
    effect = "probit difference"
    is_ratio = False
    normal_scale = 1.0
    latent_variance = 1.0
    steepness = 1.7

    def cdf(self, margin: Array) -> Array:
        return special.ndtr(margin)

    def log_cdf(self, margin: Array) -> Array:
        return special.log_ndtr(margin)

    def log_cdf_slope(self, margin: Array) -> Array:
        return np.sqrt(2 / np.pi) / special.erfcx(-margin / np.sqrt(2))

    def quantile(self, probability: Array) -> Array:
        return special.ndtri(probability)

    def curvature(self, y: Y, eta: Array, score: Array) -> Array:
        return score * (score + eta)

    def likelihood(self, y: Y, eta: Array) -> tuple[Array, Array]:
        margin = np.maximum(sign_of(y) * eta, -35.0)
        return special.ndtr(margin), np.exp(-0.5 * margin**2) / (sign_of(y) * np.sqrt(2 * np.pi))


class Cloglog(Binomial):
    """P(event) = 1 − exp(−exp(η)): proportional hazards over one period."""

    name = "cloglog"
    latent_variance = np.pi**2 / 6
    effect = "hazard ratio"
    steepness = 1.7

    def mean(self, eta: Array) -> Array:
        return -np.expm1(-_hazard(eta))

    def log_likelihood(self, y: Y, eta: Array) -> Array:
        return np.log(self.mean(eta)) if y else -_hazard(eta)

    def score(self, y: Y, eta: Array) -> Array:
        return 1 / special.exprel(_hazard(eta)) if y else -_hazard(eta)

    def curvature(self, y: Y, eta: Array, score: Array) -> Array:
        return score * (score + _hazard(eta) - 1) if y else -score


def _hazard(eta: Array) -> Array:
    return np.exp(np.clip(eta, -_LARGEST_EXPONENT, 200))


LOGIT = Logit()
LINKS: dict[str, Binomial] = {"logit": LOGIT, "probit": Probit(), "cloglog": Cloglog()}
