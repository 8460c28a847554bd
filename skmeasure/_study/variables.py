"""The variables of the rows that have weight, with their centres, scales and errors."""

from dataclasses import dataclass

import numpy as np

from .._error_model.measurement import Measurements
from .._input.model_spec import ModelSpec
from .._numerics import batched
from .._numerics.batched import Array
from .._thresholds import NEGLIGIBLE_ERROR

#: Squares and products of larger or smaller numbers would leave floating point's range.
MAX_MAGNITUDE = 1e60
_FIRST_ROWS = 200


@dataclass(frozen=True)
class Variables:
    """Every array has one entry a variable."""

    names: tuple[str, ...]
    #: Shape (variables, rows).
    values: Array
    #: Of those rows.
    weights: Array
    #: Shape (2, variables): the least and the greatest values.
    ranges: Array
    centre: Array
    scale: Array
    #: Whether it takes more than two values.
    many_valued: Array
    #: Averaged over the rows, whether classical or Berkson.
    error_variances: Array
    berkson: Array
    #: By variable, where some rows have no reading: a mask of those, whose value is a filler.
    missing: dict[int, Array]

    @classmethod
    def of(cls, spec: ModelSpec, measured: Measurements, weights: Array) -> "Variables":
        names, values = tuple(spec.variables), measured.values
        classical, berkson = np.zeros((2, len(names)))
        classical[spec.noisy_variables] = np.diag(batched.average(measured.error, weights))
        berkson[spec.noisy_variables] = measured.berkson
        gaps = zip(
            spec.noisy_variables,
            [] if measured.missing is None else measured.missing,
            strict=False,
        )
        missing = {j: mask[weights > 0] for j, mask in gaps if mask @ weights}
        if not weights.all():
            values, weights = values[:, weights > 0], weights[weights > 0]
        seen = np.array(
            [1 - weights @ missing[j] if j in missing else 1 for j in range(len(names))]
        )
        ranges = np.array([values.min(axis=1), values.max(axis=1)])
        size = np.abs(ranges).max(axis=0)
        varies = ranges[1] - ranges[0] > 1e-14 * size
        if (extreme := (size > MAX_MAGNITUDE) | (varies & (size < 1 / MAX_MAGNITUDE))).any():
            raise ValueError(
                f"Column {names[extreme.argmax()]!r} holds numbers of size {size[extreme][0]:.0e}, "
                "beyond 1e±60. Rescale it, or drop the rows that hold a code."
            )
        centre = np.where(varies, values @ weights, ranges[0])
        variance = [(row - mean) ** 2 @ weights for row, mean in zip(values, centre, strict=True)]
        scale = np.where(varies, np.sqrt(variance / seen), np.maximum(size, 1))
        many_valued = _many_valued(values, ranges)
        return cls(
            names,
            values,
            weights,
            ranges,
            centre,
            scale,
            many_valued,
            classical / seen + berkson,
            berkson,
            missing,
        )

    @property
    def error_ratios(self) -> Array:
        """The error variance over the variable's own."""
        return self.error_variances / self.scale**2

    def correctable(self, spec: ModelSpec, wide: bool) -> tuple[int, ...]:
        """The noisy variables, less those whose negligible error would stop a fit.

        One whose error is zero in all these rows is among them, as new rows may have some.
        """
        noisy = np.zeros(len(self.names), dtype=bool)
        noisy[spec.noisy_variables] = spec.factor > 0
        negligible = self.error_ratios < NEGLIGIBLE_ERROR
        if (noisy & negligible).any():
            noisy &= ~(negligible & (wide | ~self.many_valued | self._collinear()))
        noisy[list(self.missing)] = True
        return tuple(np.flatnonzero(noisy).tolist())

    def _collinear(self) -> Array:
        """Which are constant, or take part in an exact linear relation."""
        standardised = (self.values - self.centre[:, None]) / self.scale[:, None]
        variances, axes = np.linalg.eigh((standardised * self.weights) @ standardised.T)
        return (axes[:, variances < 1e-10] ** 2).sum(axis=1) > 1e-8


def _many_valued(values: Array, ranges: Array) -> Array:
    def has_inner_value(rows: Array, ends: Array) -> Array:
        return np.asarray(((rows > ends[0, :, None]) & (rows < ends[1, :, None])).any(axis=1))

    result = has_inner_value(values[:, :_FIRST_ROWS], ranges)
    result[~result] = has_inner_value(values[~result], ranges[:, ~result])
    return result
