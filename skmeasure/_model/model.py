"""The form of the outcome model, without any data.

The linear predictor is η = Σⱼ βⱼ fⱼ(z) gⱼ(x). A term's factor f depends only on the exact columns,
and its basis function g only on the noisy variables. Basis function 0 is the constant.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._numerics.basis import Basis, Eta
from .._numerics.batched import Array
from .binomial import Symmetric
from .block import Block
from .family import Family
from .measurement_model import MeasurementModel

#: The most noisy columns that a fit takes without the lasso, and with it. Between the two, some
#: steps take short cuts.
MAX_NOISY = 300
MAX_NOISY_FOR_LASSO = 1500


@dataclass(frozen=True)
class Model:
    family: Family
    basis: Basis
    #: Shape (terms,): the position of each term's basis function, in the order of ``Basis``.
    function_of: Array
    measurement: MeasurementModel
    #: The names of a block's regressors.
    regressor_names: tuple[str, ...] = ()
    #: For calibration: the noisy variables whose variance is not constant, each with the positions
    #: of the regressors that it depends on.
    variance_regressors: dict[int, Array] = field(default_factory=dict)
    #: A grid's usual step is divided by this. By default the family's steepness sets it.
    grid_refinement: float | None = None
    #: Whether the fit only screens for the existence of a root, for which a coarse grid will do.
    is_screening: bool = False
    #: In a stack of comparisons, the first term need not be the constant, and a term that is alone
    #: with its basis function may still have a factor, its sign in the comparison.
    has_constant: bool = True
    has_signed_terms: bool = False

    @property
    def has_corrected_loss(self) -> bool:
        """Whether its terms and errors allow an unbiased estimate of the loss on true values."""
        is_linear = self.family.is_least_squares and not self.basis.pairs
        if self.basis.curves or self.measurement.censored:
            return False
        return self.measurement.is_normal or is_linear

    @property
    def n_separate(self) -> int:
        """How many noisy variables need an axis of their own on a grid. They come first."""
        return len({*range(self.basis.n_curved), *self.measurement.censored})

    @property
    def link(self) -> Symmetric:
        """The family, for a method that is derived for a symmetric link."""
        assert isinstance(self.family, Symmetric)
        return self.family

    def with_measurement(self, **changes: Any) -> "Model":
        return replace(self, measurement=replace(self.measurement, **changes))

    @cached_property
    def _membership(self) -> list[tuple[Array, bool]]:
        """A mask of shape (functions, terms) for the linear functions, and one for the others.

        Each comes with whether some function has several terms, so that its slope differs by row.
        """
        membership = self.function_of == np.arange(1, len(self.basis))[:, None]
        masks = np.split(membership, [self.basis.n_noisy])
        most = 0 if self.has_signed_terms else 1
        linear, higher = (bool((mask.sum(axis=1) > most).any()) for mask in masks)
        return [(masks[0], linear), (masks[1], higher or bool(self.measurement.multiplicative))]

    @property
    def slopes_differ_by_row(self) -> bool:
        """Whether an exact column multiplies a noisy variable."""
        (_, differs_by_row), _ = self._membership
        return differs_by_row

    @property
    def curvature_differs_by_row(self) -> bool:
        """Whether an exact column multiplies a product or a curve of the noisy variables."""
        _, (_, differs_by_row) = self._membership
        return differs_by_row

    @property
    def linear_variable_of(self) -> Array:
        """Shape (terms,): the noisy variable that is each term's basis function, or else −1."""
        return np.where(self.function_of <= self.basis.n_noisy, self.function_of - 1, -1)

    def eta(self, coef: Array, block: Block) -> Eta:
        sums = np.bincount(self.function_of, coef, len(self.basis))[1 : len(self.basis), None]
        n_noisy = self.basis.n_noisy
        parts = zip(self._membership, (sums[:n_noisy], sums[n_noisy:]), strict=True)
        slopes, higher = (
            (terms * coef) @ block.factors if differs_by_row else shared
            for (terms, differs_by_row), shared in parts
        )
        level = block.with_offset((coef * (self.function_of == 0)) @ block.factors)
        log_dispersion = float(coef[-1]) if self.has_dispersion else 0.0
        return Eta(self.basis, level, slopes, higher, log_dispersion)

    @property
    def has_dispersion(self) -> bool:
        """Whether the last coefficient is the log dispersion, which counts as one more function."""
        return bool(self.function_of[-1] == len(self.basis))

    def per_term(self, per_function: Array, factors: Array) -> Array:
        """Turn scores of shape (functions, rows) into the terms' scores, (terms, rows)."""
        result = per_function[self.function_of]
        result *= factors
        return result

    @cached_property
    def _factored(self) -> Array:
        """The terms whose factor may be other than 1."""
        interacts = np.bincount(self.function_of)[self.function_of] > 1
        interacts |= self.has_signed_terms
        may_be_zero = (
            self.function_of > self.basis.n_noisy if self.measurement.multiplicative else False
        )
        return np.flatnonzero(interacts | (self.function_of == 0) | may_be_zero)

    def sums(self, per_function: Array, factors: Array, weights: Array) -> Array:
        """Sum ``per_term`` over the rows, with weights of shape (rows,) or (sets, rows)."""
        terms = self._factored
        if 2 * len(terms) > len(factors):
            return self.per_term(per_function, factors) @ weights.T
        result = (per_function @ weights.T)[self.function_of]
        result[terms] = per_function[self.function_of[terms]] * factors[terms] @ weights.T
        return result
