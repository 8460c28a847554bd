"""Fitted coefficients on the standardised scale, and their translation into the user's units."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._data.terms import Terms
from .._numerics.batched import Array
from .._numerics.intervals import Wald
from .._solve.identifiability import Identified
from .covariance import Sandwich


@dataclass(frozen=True)
class Coefficients:
    terms: Terms
    kept: Array
    redundant: Array
    neutral: Array
    unbounded: Array
    far: Array

    @classmethod
    def of(cls, terms: Terms, r: Identified) -> "Coefficients":
        return cls(terms, r.kept, r.redundant, r.neutral, r.unbounded, r.far)

    def standardised(self, coef: Array) -> Array:
        """One coefficient for every term, from those of the terms kept."""
        result = self.far.copy()
        result[self.kept] += coef
        return result

    @cached_property
    def _to_user(self) -> Array:
        matrix = self.terms.to_user_units
        if not len(self.redundant):
            return matrix
        # Centring a product gives its factors a share; a redundant factor must hand that on.
        directions = matrix @ self.neutral
        matrix = matrix - directions @ np.linalg.solve(
            directions[self.redundant], matrix[self.redundant]
        )
        matrix[self.redundant] = 0
        return matrix

    def estimates(self, coef: Array) -> Array:
        return self._to_user @ self.standardised(coef)

    def shift(self, change: Array) -> Array:
        return self._to_user[:, self.kept] @ change

    def covariance(self, covariance: Array) -> Array:
        """NaN for a redundant term; an infinite variance for a separating one."""
        result = self.covariance_of(self._to_user, covariance)
        result[self.redundant] = result[:, self.redundant] = np.nan
        return result

    def covariance_of(self, combinations: Array, covariance: Array) -> Array:
        """Of linear combinations of the standardised coefficients."""
        result = combinations[:, self.kept] @ covariance @ combinations[:, self.kept].T
        result = (result + result.T) / 2
        infinite = self._infinite(combinations)
        result[infinite] = result[:, infinite] = np.nan
        result[infinite, infinite] = np.inf
        return result

    def wald(self, coef: Array, sandwich: Sandwich) -> Wald:
        variances = np.abs(np.diag(self.covariance(sandwich.covariance)))
        return Wald(self.estimates(coef), variances, self.shift(sandwich.moves), sandwich.degrees)

    def _infinite(self, combinations: Array) -> Array:
        reach = np.abs(combinations @ self.unbounded).max(axis=1, initial=0)
        return np.flatnonzero(reach > 1e-7 * np.abs(combinations).max(axis=1))

    @property
    def separating(self) -> Array:
        return self._infinite(self._to_user)
