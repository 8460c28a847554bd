"""Invert a score test whose numerator is linear, and whose variance is quadratic, along a path.

Let u be the distance along the path from a penalised estimate, in standard errors. A point is
accepted at the critical value z if the penalised score or the unpenalised one accepts it:

    |u| ≤ z √V(u)    or    |shift − (1 − penalty share) u| ≤ z √V(u).

Neither will do alone. The penalty biases the first, but it also offsets a bias of the second that
grows with the number of noisy columns. The interval is the accepted stretch around the estimate.
"""

from dataclasses import dataclass

import numpy as np

from .batched import Array


@dataclass(frozen=True, kw_only=True)
class ScorePath:
    """A path through each of several estimates. Each array has an entry for each."""

    #: The first two are in the module's docstring, where V(u) = 1 + 2 linear u + quadratic u².
    shift: Array
    penalty_share: Array
    variance_linear: Array
    variance_quadratic: Array
    #: The value at u is (estimate + slope u) / √(1 − 2 linear u − quadratic u²). The path ends at
    #: infinity, where that root is zero.
    estimate: Array
    slope: Array
    saturation_linear: Array
    saturation_quadratic: Array

    def __getitem__(self, index: Array | slice) -> "ScorePath":
        return ScorePath(**{name: values[index] for name, values in vars(self).items()})

    def reach(self, z: Array, side: Array | float) -> Array:
        """Return how far below (side −1) or above (+1) the estimate the accepted values go."""
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            # The value can turn once, and the turn may be the furthest that it goes.
            linear = self.saturation_linear
            turn = (self.slope + self.estimate * linear) / (
                self.slope * linear - self.estimate * self.saturation_quadratic
            )
            lower = -self._accepted(z, -1)
            upper = self._accepted(z, 1)
            points = np.array([lower, upper, np.clip(np.nan_to_num(turn), lower, upper)])
            return np.maximum(np.nanmax(side * (self._value(points) - self.estimate), axis=0), 0)

    def statistic_at_zero(self) -> Array:
        """Return the critical value from which the penalised score accepts the value 0."""
        u = -self.estimate / self.slope
        variance = 1 + 2 * self.variance_linear * u + self.variance_quadratic * u**2
        return np.abs(u) / np.sqrt(variance)

    def _accepted(self, z: Array, way: int) -> Array:
        """Return the accepted length of the path, backwards (−1) or forwards (+1)."""
        penalised = self._first_rejected(z, way, 1.0, 0.0)
        unpenalised = self._first_rejected(z, way, 1 - self.penalty_share, way * self.shift)
        linear = way * self.saturation_linear
        end = 1 / (linear + np.sqrt(linear**2 + np.abs(self.saturation_quadratic)))
        return np.minimum(np.maximum(penalised, unpenalised), np.abs(end))

    def _first_rejected(
        self, z: Array, way: int, slope: Array | float, lag: Array | float
    ) -> Array:
        """Find the least x ≥ 0 at which slope × x − lag reaches z √V(way × x)."""
        # Squaring both sides gives a x² − 2 b x + c = 0.
        linear = way * self.variance_linear
        quadratic = self.variance_quadratic
        a = slope**2 - z**2 * quadratic
        b = slope * lag + z**2 * linear
        c = lag**2 - z**2
        # This is (b² − a c) / z², without the terms that cancel.
        discriminant = slope**2 + 2 * linear * slope * lag + quadratic * lag**2
        discriminant -= z**2 * (quadratic - linear**2)
        larger = b + np.copysign(z * np.sqrt(discriminant), b)
        roots = np.array([larger / a, c / larger])
        is_valid = (roots >= 0) & (slope * roots - lag >= -1e-12 * np.abs(lag))
        return np.where(z <= -lag, 0.0, np.where(is_valid, roots, np.inf).min(axis=0))

    def _value(self, u: Array) -> Array:
        # Without saturation, an endless path has room all the way.
        room = 1 - np.nan_to_num(u * (2 * self.saturation_linear + self.saturation_quadratic * u))
        numerator = self.estimate + np.where(self.slope, self.slope * u, 0)
        value = numerator / np.sqrt(np.where(room > 1e-9, room, 0))
        return np.where(numerator, value, 0)


@dataclass(frozen=True)
class ScoreProfile:
    """The paths along which each estimate's limits are sought, in units of its standard error."""

    #: The first goes through the estimate. Another may go through a second estimate.
    paths: tuple[ScorePath, ...]
    #: Up to this distance from each estimate, the interval is also at least Wald's.
    wald_until: Array

    def __getitem__(self, index: Array | slice) -> "ScoreProfile":
        return ScoreProfile(tuple(path[index] for path in self.paths), self.wald_until[index])

    def reach(self, z: Array, side: Array | float) -> Array:
        """Return the distance to the lower (side −1) or upper (+1) limit. Wald's is z."""
        estimate = self.paths[0].estimate
        reaches = [path.reach(z, side) + side * (path.estimate - estimate) for path in self.paths]
        reach = np.max(reaches, axis=0)
        return np.maximum(reach, np.minimum(z, self.wald_until))
