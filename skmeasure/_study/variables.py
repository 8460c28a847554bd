"""Summarise the model's variables in the rows that have weight: centres, scales and errors.

A variable is a numeric column, a noisy predictor's combined reading, or one dummy of a category.
"""

from dataclasses import dataclass

import numpy as np

from .._decision import Decision
from .._error_model.measurement import Measurements
from .._input.model_spec import ModelSpec
from .._numerics import batched
from .._numerics.batched import Array
from .._numerics.censored_regression import sides
from .._thresholds import NEGLIGIBLE_ERROR

#: Squares and products of larger or smaller numbers would leave floating point's range.
MAX_MAGNITUDE = 1e60
#: So many rows usually show that a variable has over two values, without a pass over them all.
_FIRST_ROWS = 200
_KEPT = "No, as the column is neither binary nor redundant, and the rows outnumber the terms"


@dataclass(frozen=True)
class Variables:
    """An array has one entry a variable, unless its shape is given."""

    names: tuple[str, ...]
    #: Shapes (variables, rows) and (rows,).
    values: Array
    weights: Array
    #: Shape (2, variables): the least and the greatest values.
    ranges: Array
    centre: Array
    scale: Array
    #: Whether it takes more than two values.
    many_valued: Array
    #: The variance of its error, classical or Berkson, averaged over the rows with a reading.
    error_variances: Array
    berkson: Array
    #: For each variable that has rows with no reading: a mask of those. Their value is a filler.
    missing: dict[int, Array]
    #: The mean and SD of its readings on the error's scale. They differ from ``centre`` and
    #: ``scale`` only under a multiplicative error.
    reading_centre: Array
    reading_scale: Array
    #: For each variable that has true zeros or limits: a mask of the zero or censored rows.
    heaped: dict[int, Array]

    @classmethod
    def of(cls, spec: ModelSpec, measured: Measurements, weights: Array) -> "Variables":
        names = tuple(spec.variables)
        classical, berkson = np.zeros((2, len(names)))
        classical[spec.noisy_variables] = np.diag(batched.average(measured.error, weights))
        berkson[spec.noisy_variables] = measured.berkson
        used = weights > 0
        missing = {}
        if measured.missing is not None:
            masks = zip(spec.noisy_variables, measured.missing, strict=True)
            missing = {j: mask[used] for j, mask in masks if mask @ weights}
        values = measured.values
        if not weights.all():
            values = values[:, used]
            weights = weights[used]
        observed_share = np.ones(len(names))
        for j, mask in missing.items():
            observed_share[j] -= weights @ mask
        ranges = np.array([values.min(axis=1), values.max(axis=1)])
        size = np.abs(ranges).max(axis=0)
        varies = ranges[1] - ranges[0] > 1e-14 * size
        extreme = (size > MAX_MAGNITUDE) | (varies & (size < 1 / MAX_MAGNITUDE))
        if extreme.any():
            raise ValueError(
                f"Column {names[extreme.argmax()]!r} holds numbers of size {size[extreme][0]:.0e}, "
                "beyond 1e±60. Rescale it, or drop the rows that hold a code."
            )
        centre = np.where(varies, values @ weights, ranges[0])
        variance = [(row - mean) ** 2 @ weights for row, mean in zip(values, centre, strict=True)]
        scale = np.where(varies, np.sqrt(variance / observed_share), np.maximum(size, 1))
        many_valued = _has_inner_value(values[:, :_FIRST_ROWS], ranges)
        many_valued[~many_valued] = _has_inner_value(values[~many_valued], ranges[:, ~many_valued])

        heaped = {spec.noisy_variables[j]: mask[used] for j, mask in measured.zeros.items()}
        reading_centre = centre.copy()
        reading_scale = scale.copy()
        for j, logs in measured.logs.items():
            variable = spec.noisy_variables[j]
            is_filler = heaped.get(variable, np.False_) | missing.get(variable, np.False_)
            shares = weights * ~is_filler
            observed_share[variable] = shares.sum()
            reading_centre[variable] = np.average(logs[used], weights=shares)
            squares = (logs[used] - reading_centre[variable]) ** 2
            reading_scale[variable] = np.sqrt(np.average(squares, weights=shares)) or 1.0
        for j, limits in measured.limits.items():
            variable = spec.noisy_variables[j]
            is_censored = sides(measured.logs.get(j, measured.values[variable]), limits)[used] != 0
            heaped[variable] = is_censored | heaped.get(variable, np.False_)
            seen = values[variable, ~is_censored]
            ranges[:, variable] = seen.min(initial=np.inf), seen.max(initial=-np.inf)
        errors = classical / observed_share + berkson
        return cls(
            names,
            values,
            weights,
            ranges,
            centre,
            scale,
            many_valued,
            errors,
            berkson,
            missing,
            reading_centre,
            reading_scale,
            heaped,
        )

    @property
    def error_ratios(self) -> Array:
        """The error variance over the variance of the readings."""
        return self.error_variances / self.reading_scale**2

    def correctable(
        self, spec: ModelSpec, has_more_terms_than_rows: bool
    ) -> tuple[tuple[int, ...], tuple[Decision, ...]]:
        """Choose the noisy variables to correct, and record the choice for each negligible error.

        Such an error is dropped only if correcting it would stop the fit. Otherwise even an error
        of zero is kept, as new rows may have a larger one.
        """
        noisy = spec.noisy_variables if spec.factor > 0 else []
        ratios = self.error_ratios
        incomplete = {*self.missing}
        incomplete.update(
            j
            for j, p in zip(spec.noisy_variables, spec.noisy, strict=True)
            if p.recording.is_censored
        )
        negligible = [j for j in noisy if ratios[j] < NEGLIGIBLE_ERROR and j not in incomplete]
        dropped = set()
        if negligible:
            stops_fit = has_more_terms_than_rows | ~self.many_valued | self._collinear()
            dropped = {j for j in negligible if stops_fit[j]}
        decisions = tuple(
            Decision(
                self.names[j],
                "Is its negligible error dropped?",
                "Yes, as it could not be corrected" if j in dropped else _KEPT,
                "error variance over the column's variance",
                ratios[j],
                NEGLIGIBLE_ERROR,
                "" if j in dropped else f"leave {self.names[j]!r} out of error_variance",
            )
            for j in negligible
        )
        return tuple(sorted({*noisy, *incomplete} - dropped)), decisions

    def _collinear(self) -> Array:
        """Return a mask of the variables that are constant, or are in an exact linear relation."""
        standardised = (self.values - self.centre[:, None]) / self.scale[:, None]
        variances, axes = np.linalg.eigh((standardised * self.weights) @ standardised.T)
        return (axes[:, variances < 1e-10] ** 2).sum(axis=1) > 1e-8


def _has_inner_value(values: Array, ranges: Array) -> Array:
    return np.asarray(((values > ranges[0, :, None]) & (values < ranges[1, :, None])).any(axis=1))
