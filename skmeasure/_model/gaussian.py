"""A continuous outcome with a normal residual."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .._numerics.batched import Array
from .._numerics.lattice import Axis
from .family import Support, Y
from .quantities import NORMAL_STEEPNESS, Quantity

#: A grid's step in y, in residual SDs.
_STEP = 0.6
#: On a grid, η goes this many residual SDs beyond the observed y, and y as far again.
_MARGIN = 4.5


@dataclass(frozen=True)
class Gaussian(Quantity):
    name = "gaussian"
    effect = "difference"
    is_ratio = False
    has_dispersion = True
    is_least_squares = True

    centre: float = 0.0
    scale: float = 1.0
    dispersion: float = 1.0
    steepness: float = NORMAL_STEEPNESS

    def adapted_to(self, y: Array, weights: Array) -> Self:
        centre = float(weights @ y)
        return replace(self, centre=centre, scale=float(np.sqrt(weights @ (y - centre) ** 2)))

    def with_log_dispersion(self, log_dispersion: float) -> Self:
        dispersion = float(np.exp(np.clip(log_dispersion, -25, 25)))
        return replace(self, dispersion=dispersion, steepness=NORMAL_STEEPNESS / dispersion**0.5)

    def mean(self, eta: Array) -> Array:
        return eta

    def cumulants(self, mean: Array) -> tuple[Array | float, ...]:
        return self.dispersion, 0.0, 0.0

    def log_likelihood(self, y: Y, eta: Array) -> Array:
        return -0.5 * ((y - eta) ** 2 / self.dispersion + np.log(2 * np.pi * self.dispersion))

    def score(self, y: Y, eta: Array) -> Array:
        return (y - eta) / self.dispersion

    def curvature(self, y: Y, eta: Array, score: Array) -> Array:
        return np.full(np.shape(score), 1 / self.dispersion)

    def dispersion_scores(self, y: Y, eta: Array) -> list[Array]:
        return [0.5 * ((y - eta) ** 2 / self.dispersion - 1)]

    def log_predictive(self, y: float, predictions: Array, dispersion: float) -> Array:
        return -0.5 * (y - predictions) ** 2 / dispersion

    def support(self, y: Array) -> Support:
        sd = self.dispersion**0.5
        limits = y.min() - _MARGIN * sd, y.max() + _MARGIN * sd
        first, last = np.array(limits) / sd + [-_MARGIN, _MARGIN]
        # Multiples of the step, so that the nodes stay where they are while y moves.
        nodes = _STEP * sd * np.arange(np.floor(first / _STEP), last / _STEP + 1)
        return Support(Axis(nodes, *np.full((2, len(nodes)), _STEP * sd)), limits)
