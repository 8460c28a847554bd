"""Fitted coefficients on the standardised scale, and their translation into the user's units."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._model.layout import CoefficientLayout
from .._numerics.batched import Array
from .._numerics.intervals import Wald
from .._solve.identifiability import Identified
from .._study.terms import Terms
from .covariance import Sandwich


@dataclass(frozen=True)
class Coefficients:
    """Its methods take ``coef`` for the kept terms, and ``combinations`` of all the terms.

    Where there are several linear predictors, "the terms" are all their coefficients.
    """

    terms: Terms
    layout: CoefficientLayout
    #: The next five are as in ``Identified``.
    kept: Array
    aliased: Array
    null_space: Array
    unbounded: Array
    at_infinity: Array
    #: In the user's units, η is centre + scale × the standardised η.
    centre: float
    scale: float
    has_intercept: bool

    @classmethod
    def of(cls, terms: Terms, layout: CoefficientLayout, identified: Identified) -> "Coefficients":
        family = identified.problem.model.family
        return cls(
            terms,
            layout,
            identified.kept,
            identified.aliased,
            identified.null_space,
            identified.unbounded,
            identified.at_infinity,
            family.centre,
            family.scale,
            family.has_intercept,
        )

    @property
    def reported(self) -> Array:
        """The terms that a user sees."""
        return self.layout.reported[0 if self.has_intercept else 1 :]

    @property
    def names(self) -> list[str]:
        return self.layout.names(self.terms.names)

    def standardised(self, coef: Array) -> Array:
        """Return a coefficient for every term, from those of the kept terms."""
        result = self.at_infinity.copy()
        result[self.kept] += coef
        return result

    @cached_property
    def _to_user(self) -> Array:
        matrix = self.layout.to_user_units(self.terms.to_user_units)
        if not len(self.aliased):
            return matrix
        # Centring a product adds to its factors' coefficients. An aliased factor's must stay zero,
        # so its part moves, along the null space, to the terms that it is aliased with.
        directions = matrix @ self.null_space
        matrix = matrix - directions @ np.linalg.solve(
            directions[self.aliased], matrix[self.aliased]
        )
        matrix[self.aliased] = 0
        return matrix

    def estimates(self, coef: Array) -> Array:
        return self.combined(self._to_user, coef)

    def combined(self, combinations: Array, coef: Array) -> Array:
        standardised = combinations @ self.standardised(coef)
        return self.scale * standardised + self.centre * combinations[:, 0]

    @property
    def derivatives(self) -> Array:
        """Shape (terms, kept terms): those of the user's coefficients in the estimated ones."""
        return self.scale * self._to_user[:, self.kept]

    def shift(self, change: Array) -> Array:
        """Translate a change in the kept terms' coefficients."""
        return self.derivatives @ change

    def covariance(self, covariance: Array) -> Array:
        """Translate it, with NaN for an aliased term and infinity for a separating one."""
        result = self.covariance_of(self._to_user, covariance)
        absent = self.aliased if self.has_intercept else [0, *self.aliased]
        result[absent] = np.nan
        result[:, absent] = np.nan
        return result

    def covariance_of(self, combinations: Array, covariance: Array) -> Array:
        if np.isnan(covariance).all():  # It was withheld, and may be large.
            return np.full((len(combinations),) * 2, np.nan)
        result = combinations[:, self.kept] @ covariance @ combinations[:, self.kept].T
        result = (result + result.T) * (self.scale**2 / 2)
        infinite = self._infinite(combinations)
        result[infinite] = np.nan
        result[:, infinite] = np.nan
        result[infinite, infinite] = np.inf
        return result

    def wald(self, coef: Array, sandwich: Sandwich) -> Wald:
        covariance = self.covariance(sandwich.covariance)
        shifts = self.shift(sandwich.shifts)
        profiles = sandwich.profiles(self._to_user[:, self.kept])
        estimates = self.estimates(coef)
        return Wald(estimates, covariance, shifts, sandwich.degrees, sandwich.df, profiles)

    def degrees(self, combinations: Array, sandwich: Sandwich) -> Array:
        """A combination's degrees of freedom are the harmonic mean of its coefficients'.

        The mean is weighted by their contributions to its variance.
        """
        if np.isinf(sandwich.df).all():
            return np.full(len(combinations), np.inf)
        to_user = self.layout.to_user_units(self.terms.to_user_units)
        in_user_units = np.linalg.solve(to_user.T, combinations.T).T
        variances = np.nan_to_num(np.diag(self.covariance(sandwich.covariance)), posinf=0)
        contributions = in_user_units**2 * np.abs(variances) + 1e-300
        return contributions.sum(axis=1) / (contributions @ (1 / np.minimum(sandwich.df, 1e10)))

    def _infinite(self, combinations: Array) -> Array:
        return np.flatnonzero(_moved_by(self.unbounded, combinations))

    def estimable(self, combinations: Array) -> Array:
        """Mark the combinations that do not depend on how the aliased terms were resolved."""
        return ~_moved_by(self.null_space, combinations)

    @property
    def separating(self) -> Array:
        """The terms that have no finite estimate."""
        return self._infinite(self._to_user)


def _moved_by(directions: Array, combinations: Array) -> Array:
    """Mark the combinations that change along any of these directions of the coefficients."""
    change = np.abs(combinations @ directions).max(axis=1, initial=0)
    return change > 1e-7 * np.abs(combinations).max(axis=1)
