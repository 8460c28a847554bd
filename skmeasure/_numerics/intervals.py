"""Wald intervals, made asymmetric where an estimate depends on an imprecise variance.

An estimate's error is split into a normal part and one part for each estimated variance s² with ν
degrees of freedom. The latter take their size, on each side, from the chi-squared confidence limit
ν s² / χ². The half-width is the root of the sum of the parts' squares, as in the method of variance
estimates recovery (MOVER). Where the data say little, that half-width over the standard error is
the critical value of a score test, which ``score_interval`` inverts.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from .batched import Array
from .roots import bounded_roots
from .score_interval import ScoreProfile

#: The normal tail underflows soon after this z-score.
_MAX_Z = 37.0
#: The fourth power of this is still finite.
_MAX_CRITICAL_VALUE = 1e50


def _t_quantile(z: Array, df: Array | float) -> Array:
    """Return the t quantile that has the same tail probability as the normal quantile z."""
    return np.where(np.isinf(df), z, -special.stdtrit(np.minimum(df, 1e10), special.ndtr(-z)))


def critical_value(level: float, df: float = np.inf) -> float:
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95; got {level!r}.")
    return float(_t_quantile(special.ndtri((1 + level) / 2), df))


@dataclass(frozen=True)
class SidedProfile:
    """Stretches each side of an interval, before any score test is inverted."""

    #: Shape (2, estimates): the factors for the lower and the upper half-width.
    ratios: Array
    score: ScoreProfile | None

    def __getitem__(self, index: Array | slice) -> "SidedProfile":
        return SidedProfile(self.ratios[:, index], self.score[index] if self.score else None)

    def reach(self, z: Array, side: Array | float) -> Array:
        z = z * np.where(side > 0, self.ratios[1], self.ratios[0])
        return np.where(np.isinf(z), z, self.score.reach(z, side)) if self.score else z


Profile = ScoreProfile | SidedProfile


@dataclass(frozen=True)
class Wald:
    """Estimates, with what their confidence intervals and p-values need."""

    estimates: Array
    covariance: Array
    #: Shape (estimates, chi-squared variances): the effect of one standard error of each variance.
    shifts: Array
    #: Shape (chi-squared variances,): their degrees of freedom.
    degrees: Array
    #: Shape (estimates,): the degrees of freedom of Student's t for the normal part.
    df: Array
    #: Where the intervals are not Wald's: their profile in one fit, or in each imputed table.
    profiles: tuple[Profile, ...] = ()

    @property
    def variances(self) -> Array:
        return np.abs(np.diag(self.covariance))

    def __getitem__(self, index: Array) -> "Wald":
        covariance = self.covariance[np.ix_(index, index)]
        return Wald(
            self.estimates[index],
            covariance,
            self.shifts[index],
            self.degrees,
            self.df[index],
            tuple(profile[index] for profile in self.profiles),
        )

    def _half_width(self, z: Array, side: Array | float, index: Array | slice) -> Array:
        """Return the distance to the lower (side −1) or upper (+1) limit of some estimates."""
        shifts = self.shifts[index]
        degrees = self.degrees
        tail = special.ndtr(-z)[:, None]
        lower_quantile = np.maximum(2 * special.gammaincinv(degrees / 2, tail), 1e-100)
        above = np.maximum(degrees / lower_quantile - 1, 0)
        below = 1 - degrees / special.chdtri(degrees, tail)
        # A variance's relative standard error is √(2 / ν).
        limits = np.where((shifts.T * side).T > 0, above, below) * np.sqrt(degrees / 2)
        skewed_part = np.sqrt(((shifts * limits) ** 2).sum(axis=1))
        normal_variance = np.maximum(self.variances[index] - (shifts**2).sum(axis=1), 0)
        # In the far tail, SciPy's t quantile overflows to an infinity of either sign.
        quantile = np.minimum(np.abs(_t_quantile(z, self.df[index])), 1e100)
        half_width = np.hypot(quantile * np.sqrt(normal_variance), skewed_part)
        if not self.profiles:
            return half_width
        errors = np.sqrt(self.variances[index])
        with np.errstate(invalid="ignore"):
            critical = np.minimum(half_width / errors, _MAX_CRITICAL_VALUE)
            reach = np.mean([profile[index].reach(critical, side) for profile in self.profiles], 0)
            return np.where(np.isfinite(critical), reach * errors, half_width)

    def interval(self, level: float) -> Array:
        z = np.array([critical_value(level)])
        lower = self.estimates - self._half_width(z, -1, slice(None))
        upper = self.estimates + self._half_width(z, 1, slice(None))
        return np.column_stack([lower, upper])

    def unbounded_sides(self, level: float) -> Array:
        """Mark the infinite limits of the estimates whose variance is finite: (2, estimates)."""
        return np.isinf(self.interval(level).T) & np.isfinite(self.variances)

    def p_values(self) -> Array:
        """Return one minus the confidence level at which each interval ends at zero."""
        is_finite = np.isfinite(self.variances)
        finite = self[np.flatnonzero(is_finite)]

        def overshoot(z: Array, index: Array) -> Array:
            estimates = finite.estimates[index]
            excess = finite._half_width(z, -np.sign(estimates), index) - np.abs(estimates)
            return np.where(np.isposinf(excess), np.abs(estimates) + 1e-300, excess)

        z = np.full(len(is_finite), np.nan)
        z[is_finite] = bounded_roots(overshoot, np.full(len(finite.estimates), _MAX_Z), 1e-13)
        return 2 * special.ndtr(-z)
