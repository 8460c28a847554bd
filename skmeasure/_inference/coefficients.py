"""Fitted coefficients on the standardised scale, and their translation into the user's units."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._numerics.batched import Array
from .._numerics.intervals import Wald
from .._solve.identifiability import Identified
from .._study.terms import Terms
from .covariance import Sandwich


@dataclass(frozen=True)
class Coefficients:
    terms: Terms
    kept: Array
    aliased: Array
    null_space: Array
    unbounded: Array
    at_infinity: Array
    #: Of η, where y was standardised.
    centre: float
    scale: float
    has_intercept: bool

    @classmethod
    def of(cls, terms: Terms, r: Identified) -> "Coefficients":
        family = r.problem.model.family
        parts = r.kept, r.aliased, r.null_space, r.unbounded, r.at_infinity
        return cls(terms, *parts, family.centre, family.scale, family.has_intercept)

    @property
    def reported(self) -> Array:
        """The terms that a user sees."""
        return np.arange(not self.has_intercept, len(self.at_infinity))

    def standardised(self, coef: Array) -> Array:
        """One coefficient for every term, from those of the terms kept."""
        result = self.at_infinity.copy()
        result[self.kept] += coef
        return result

    @cached_property
    def _to_user(self) -> Array:
        matrix = self.terms.to_user_units
        if not len(self.aliased):
            return matrix
        # Centring a product gives its factors a share; an aliased factor must hand that on.
        directions = matrix @ self.null_space
        matrix = matrix - directions @ np.linalg.solve(
            directions[self.aliased], matrix[self.aliased]
        )
        matrix[self.aliased] = 0
        return matrix

    def estimates(self, coef: Array) -> Array:
        return self.combined(self._to_user, coef)

    def combined(self, combinations: Array, coef: Array) -> Array:
        return (
            self.scale * (combinations @ self.standardised(coef)) + self.centre * combinations[:, 0]
        )

    def shift(self, change: Array) -> Array:
        return self.scale * self._to_user[:, self.kept] @ change

    def covariance(self, covariance: Array) -> Array:
        """NaN for an aliased term; an infinite variance for a separating one."""
        result = self.covariance_of(self._to_user, covariance)
        lacking = [*self.aliased, *range(not self.has_intercept)]
        result[lacking] = result[:, lacking] = np.nan
        return result

    def covariance_of(self, combinations: Array, covariance: Array) -> Array:
        """Of linear combinations of the standardised coefficients."""
        result = combinations[:, self.kept] @ covariance @ combinations[:, self.kept].T
        result = (result + result.T) * (self.scale**2 / 2)
        infinite = self._infinite(combinations)
        result[infinite] = result[:, infinite] = np.nan
        result[infinite, infinite] = np.inf
        return result

    def wald(self, coef: Array, sandwich: Sandwich) -> Wald:
        covariance, shifts = self.covariance(sandwich.covariance), self.shift(sandwich.shifts)
        return Wald(self.estimates(coef), covariance, shifts, sandwich.degrees, sandwich.df)

    def degrees(self, combinations: Array, sandwich: Sandwich) -> Array:
        """A combination's degrees of freedom are the harmonic mean of its coefficients'.

        Each counts by the variance that it brings, so a coefficient alone keeps its own.
        """
        if np.isinf(sandwich.df).all():
            return np.full(len(combinations), np.inf)
        own = np.linalg.solve(self.terms.to_user_units.T, combinations.T).T
        variances = np.nan_to_num(np.diag(self.covariance(sandwich.covariance)), posinf=0)
        parts = own**2 * np.abs(variances) + 1e-300
        return parts.sum(axis=1) / (parts @ (1 / np.minimum(sandwich.df, 1e10)))

    def _infinite(self, combinations: Array) -> Array:
        return np.flatnonzero(_moved_by(self.unbounded, combinations))

    def estimable(self, combinations: Array) -> Array:
        """Which combinations do not depend on how the aliased terms were resolved."""
        return ~_moved_by(self.null_space, combinations)

    @property
    def separating(self) -> Array:
        return self._infinite(self._to_user)


def _moved_by(directions: Array, combinations: Array) -> Array:
    reach = np.abs(combinations @ directions).max(axis=1, initial=0)
    return reach > 1e-7 * np.abs(combinations).max(axis=1)
