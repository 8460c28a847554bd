"""The form of the outcome model: its family, its terms and the kinds of error."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._numerics.basis import Basis, Eta
from .._numerics.batched import Array
from .binomial import Symmetric
from .block import Block
from .family import Family
from .measurement_model import MeasurementModel


@dataclass(frozen=True)
class Model:
    """The form of the outcome model, apart from any data."""

    family: Family
    basis: Basis
    #: Each term's basis function.
    function_of: Array
    measurement: MeasurementModel
    #: How many times finer than usual a grid must be, if the family's steepness does not say.
    grid_refinement: float | None = None
    #: Whether it only shows if a root exists, so that a coarse grid will do.
    is_screening: bool = False

    @property
    def has_corrected_loss(self) -> bool:
        """Whether its terms and errors allow an unbiased estimate of the loss on true values."""
        plane = self.family.is_least_squares and not self.basis.pairs
        return not self.basis.curves and (self.measurement.is_normal or plane)

    @property
    def link(self) -> Symmetric:
        """The family, for a method that is derived for a symmetric link."""
        assert isinstance(self.family, Symmetric)
        return self.family

    def with_measurement(self, **changes: Any) -> "Model":
        return replace(self, measurement=replace(self.measurement, **changes))

    @cached_property
    def _parts(self) -> list[tuple[Array, bool]]:
        """For the slopes, then the higher functions: their terms, and whether any is crossed."""
        membership = self.function_of == np.arange(1, len(self.basis))[:, None]
        parts = np.split(membership, [self.basis.n_noisy])
        return [(part, bool((part.sum(axis=1) > 1).any())) for part in parts]

    def eta(self, coef: Array, block: Block) -> Eta:
        slopes, higher = (
            (terms * coef) @ block.factors if crossed else (terms @ coef)[:, None]
            for terms, crossed in self._parts
        )
        level = block.with_offset((coef * (self.function_of == 0)) @ block.factors)
        log_dispersion = float(coef[-1]) if self.has_dispersion else 0.0
        return Eta(self.basis, level, slopes, higher, log_dispersion)

    @property
    def has_dispersion(self) -> bool:
        """Whether the last coefficient is the logarithm of that, with a score after the basis's."""
        return bool(self.function_of[-1] == len(self.basis))

    def per_term(self, per_function: Array, factors: Array) -> Array:
        result = per_function[self.function_of]
        result *= factors
        return result

    @cached_property
    def _factored(self) -> Array:
        """The terms whose factor may be other than 1."""
        crossed = np.bincount(self.function_of)[self.function_of] > 1
        return np.flatnonzero(crossed | (self.function_of == 0))

    def sums(self, per_function: Array, factors: Array, weights: Array) -> Array:
        """Of ``per_term`` over the rows, with one set of weights or with a column for each."""
        terms = self._factored
        if 2 * len(terms) > len(factors):
            return self.per_term(per_function, factors) @ weights.T
        result = (per_function @ weights.T)[self.function_of]
        result[terms] = per_function[self.function_of[terms]] * factors[terms] @ weights.T
        return result
