"""Read a survey's replicate weights, and the scale that turns their refits into a variance."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._input.column import columns_of
from .._input.weights import read_unscaled_weights
from .._numerics.batched import Array
from ..exceptions import MeasurementWarning

_SCALES = (
    "For R replicates, it is 1 / R for balanced half-samples or a bootstrap, 1 / (R (1 − ρ)²) for "
    "Fay's method, (R − 1) / R for a delete-one jackknife, 1 for a paired jackknife, and 4 / R for "
    "successive differences."
)
#: Calibration, and a finite population, can move the scale that the weights imply by this factor.
_SCALE_TOLERANCE = 1.75


@dataclass(frozen=True)
class Replication:
    """The variance of an estimate b is Σ scales[r] (b[r] − b)², where b[r] uses weights[r]."""

    #: Shape (rows,).
    main_weights: Array
    #: Shape (replicates, rows).
    weights: Array
    #: Shape (replicates,).
    scales: Array

    @property
    def degrees_of_freedom(self) -> int:
        """The number of independent ways in which the replicates differ from the main weights."""
        deviations = self.weights - self.main_weights
        # Published weights are rounded, which must not count as a further direction.
        rank = np.linalg.matrix_rank(deviations @ deviations.T, rtol=1e-6, hermitian=True)
        return int(min(rank, len(self.scales) - 1))


def read_replication(
    n_rows: int, sample_weight: Any, replicate_weights: Any, scale: Any
) -> Replication:
    main_weights = read_unscaled_weights(n_rows, 1.0 if sample_weight is None else sample_weight)
    columns = columns_of(replicate_weights, "replicate_weights")
    if len(columns) < 2 or len(columns[0]) != n_rows:
        raise ValueError(
            f"replicate_weights has shape {(len(columns[0]), len(columns))}. Give a table with a "
            f"row for each of X's {n_rows} rows, and a column for each of two or more replicates."
        )
    weights = np.array(
        [
            read_unscaled_weights(n_rows, column, f"Column {r} of replicate_weights")
            for r, column in enumerate(columns)
        ]
    )
    # A subgroup is chosen by giving the other rows a main weight of zero.
    used = main_weights > 0
    weights *= used
    factors = weights[:, used] / main_weights[used]
    _refuse_other_weights(factors)
    return Replication(main_weights, weights, _read_scales(scale, factors))


def _refuse_other_weights(factors: Array) -> None:
    """Under every scheme, a row's replicate weights average about its main weight."""
    distance = np.median(np.abs(factors.mean(axis=0) - 1))
    # A bootstrap's median distance is about two thirds of this standard error.
    standard_error = np.median(factors.std(axis=0)) / len(factors) ** 0.5
    if distance > 0.05 + 1.25 * standard_error:
        raise ValueError(
            f"In half the rows, the replicate weights' mean is {distance:.0%} or more away from "
            "sample_weight, which is 1 if you gave none. Pass the main weight that goes with them, "
            "in the same units and order of rows. If the table holds factors, multiply each column "
            "by the main weight."
        )
    # A bootstrap of R replicates misses a unit in all of them with a probability of 2⁻ᴿ or less.
    is_never_used = ~factors.any(axis=0)
    if is_never_used.mean() > 0.01 + 4 * 0.5 ** len(factors):
        raise ValueError(
            f"{is_never_used.sum():,} rows have a main weight, but none in any replicate. To leave "
            "them out, give them a sample_weight of 0."
        )
    if np.allclose(factors, 1):
        raise ValueError(
            "Every column of replicate_weights equals sample_weight in the rows with weight, so "
            "they give no variance. Check which columns were selected."
        )


def _read_scales(scale: Any, factors: Array) -> Array:
    """Check the scale by the variance that it gives one row's factor, which should be about 1."""
    squares = (factors - 1) ** 2
    # A row that was certain to be sampled has the same weight in every replicate.
    squares = squares[:, squares.max(axis=0) > 1e-8]
    suggestion = f"These weights suggest about {1 / np.median(squares.sum(axis=0)):.3g}."
    if scale is None:
        raise ValueError(
            "replicate_weights needs scale, the multiplier of the refits' squared deviations. "
            f"Take it from the survey's documentation. {_SCALES} {suggestion}"
        )
    scales = np.asarray(scale)
    is_valid = scales.dtype.kind in "fiu" and scales.shape in ((), (len(factors),))
    if not (is_valid and np.isfinite(scales).all() and scales.min() >= 0 and scales.any()):
        raise ValueError(
            f"scale must be a positive number, or one for each of the {len(factors)} replicates, "
            f"not {scale!r}."
        )
    scales = np.broadcast_to(scales, len(factors)).astype(float)
    ratio = np.median(scales @ squares)
    if not 1 / _SCALE_TOLERANCE < ratio < _SCALE_TOLERANCE:
        warnings.warn(
            f"scale gives standard errors {ratio**0.5:.2g} times those that the spread of the "
            f"weights implies. Check it in the survey's documentation. {_SCALES} {suggestion}",
            MeasurementWarning,
            stacklevel=4,
        )
    return scales
