"""A count with a Poisson distribution, under the log link. The same score fits a risk."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from .._numerics.batched import Array
from .._numerics.lattice import Axis
from .family import RISK_RATIO, Support, Y
from .quantities import NORMAL_STEEPNESS, Quantity

RATE_RATIO = "rate ratio"
#: The mean is capped here, so that its square does not overflow.
_LARGEST_ETA = 200.0
#: On a grid, the mean goes this many SDs beyond the observed y, and y as far again.
_MARGIN = 4.5
#: A grid has a node at every count up to about this.
_EVERY_COUNT = 12
#: Beyond that, its step is this many SDs, √y.
_STEP = 0.6


@dataclass(frozen=True)
class Poisson(Quantity):
    name = "poisson"
    is_count = True

    steepness: float = NORMAL_STEEPNESS
    effect: str = RATE_RATIO

    def adapted_to(self, y: Array, weights: Array) -> Self:
        # In η, the likelihood of a count y has a width of about 1 / √y.
        large_count = np.quantile(y[:: 1 + len(y) // 10_000], 0.9)
        steepness = NORMAL_STEEPNESS * float(np.sqrt(max(large_count, 0.5)))
        is_binary = ((y == 0) | (y == 1) | (weights == 0)).all()
        return replace(self, steepness=steepness, effect=RISK_RATIO if is_binary else RATE_RATIO)

    def start(self, y: float) -> float:
        return float(np.log(max(y, 1e-10)))

    def mean(self, eta: Array) -> Array:
        return np.exp(np.minimum(eta, _LARGEST_ETA))

    def cumulants(self, mean: Array) -> tuple[Array | float, ...]:
        return mean, mean, mean

    def log_likelihood(self, y: Y, eta: Array) -> Array:
        return y * eta - self.mean(eta) - special.gammaln(y + 1)

    def score(self, y: Y, eta: Array) -> Array:
        return y - self.mean(eta)

    def curvature(self, y: Y, eta: Array, score: Array) -> Array:
        return self.mean(eta)

    def expansion(self, y: Y, eta: Array) -> tuple[Array, Array, Array]:
        mean = self.mean(eta)
        return y * eta - mean, y - mean, mean

    def perfect_fit(self, y: Y) -> Y:
        return np.where(y == 0, -1.0, 0.0)

    def log_predictive(self, y: float, predictions: Array, dispersion: float) -> Array:
        if self.is_risk:
            risks = np.clip(predictions, 1e-100, 1 - 1e-9)
            return np.asarray(y * np.log(risks) + (1 - y) * np.log1p(-risks))
        # The negative binomial whose variance is the dispersion times its mean.
        probability = 1 / max(dispersion, 1.001)
        size = np.maximum(predictions, 1e-100) * probability / (1 - probability)
        return (
            size * np.log(probability)
            + y * np.log1p(-probability)
            - special.betaln(size, y + 1)
            - np.log(size + y)
        )

    def shifted(self, mean: Array, shift: Array) -> Array:
        return mean * np.exp(shift)

    def shift_slope(self, mean: Array) -> Array:
        return np.maximum(mean, 1e-100)

    def support(self, y: Array) -> Support:
        """Thin the large counts, and weight each node by its spacing."""
        # The square root of a count has an SD of about ½.
        roots = np.sqrt([y.min(), y.max()]) + np.outer([0.5, 1], [-_MARGIN, _MARGIN])
        (low, high), (first, last) = np.maximum(roots, 0) ** 2
        steps = np.arange(_EVERY_COUNT + 2 * np.sqrt(last) / _STEP)
        beyond = np.logaddexp(0, steps - _EVERY_COUNT)
        rate = _STEP**2 / 4
        nodes = steps + rate * beyond**2
        widths = 1 - 2 * rate * beyond * np.expm1(-beyond)  # The nodes' derivative in the step.
        kept = (first <= nodes) & (nodes <= last)
        axis = Axis(nodes[kept], widths[kept], widths[kept])
        return Support(axis, (np.log(low) if low else -np.inf, np.log(high)))
