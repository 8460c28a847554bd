"""Wald intervals, skewed where an estimate leans on a variance with few degrees of freedom."""

from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from .batched import Array


def _student(z: Array, df: Array | float) -> Array:
    """The t quantile with the same tail as this normal one."""
    return np.where(np.isinf(df), z, -special.stdtrit(np.minimum(df, 1e10), special.ndtr(-z)))


def critical_value(level: float, df: float = np.inf) -> float:
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95; got {level!r}.")
    return float(_student(special.ndtri((1 + level) / 2), df))


@dataclass(frozen=True)
class Wald:
    """Estimates whose errors are normal, apart from the parts that chi-squared variances cause.

    On each side, those parts take their size from the variance's own chi-squared limit, and all
    parts add in quadrature.
    """

    estimates: Array
    covariance: Array
    #: Shape (estimates, chi-squared variances): the effect of one standard error of each.
    shifts: Array
    degrees: Array
    #: Of the variances themselves; the normal part is then Student's t.
    df: Array

    @property
    def variances(self) -> Array:
        return np.abs(np.diag(self.covariance))

    def __getitem__(self, index: Array) -> "Wald":
        covariance = self.covariance[np.ix_(index, index)]
        return Wald(
            self.estimates[index], covariance, self.shifts[index], self.degrees, self.df[index]
        )

    def _reach(self, z: Array, side: Array | float) -> Array:
        tail, degrees = special.ndtr(-z)[:, None], self.degrees
        above = np.maximum(degrees / np.maximum(stats.chi2.ppf(tail, degrees), 1e-100) - 1, 0)
        below = 1 - degrees / stats.chi2.isf(tail, degrees)
        limits = np.where((self.shifts.T * side).T > 0, above, below) * np.sqrt(degrees / 2)
        normal = np.maximum(self.variances - (self.shifts**2).sum(axis=1), 0)
        skewed = np.sqrt(((self.shifts * limits) ** 2).sum(axis=1))
        return np.hypot(np.minimum(_student(z, self.df), 1e100) * np.sqrt(normal), skewed)

    def interval(self, level: float) -> Array:
        z = np.array([critical_value(level)])
        return np.column_stack([self.estimates + side * self._reach(z, side) for side in (-1, 1)])

    def p_values(self) -> Array:
        """One less the level at which each interval reaches zero."""
        low, high = np.zeros(len(self.estimates)), np.full(len(self.estimates), 37.0)
        for _ in range(50):
            z = (low + high) / 2
            short = self._reach(z, -np.sign(self.estimates)) < np.abs(self.estimates)
            low, high = np.where(short, z, low), np.where(short, high, z)
        return np.where(np.isfinite(self.variances), 2 * special.ndtr(-low), np.nan)
