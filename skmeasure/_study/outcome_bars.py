"""Check the error bars of y, and put them on the standardised scale."""

import numpy as np

from .._input.readings import Readings
from .._model.outcome_bars import OutcomeBars
from .._numerics import batched
from .._numerics.batched import Array
from .._text import refuse_rows
from .design_builder import DesignBuilder

#: Rounding in a published table may take a squared correlation this far beyond 1.
_ROUNDING = 0.02


def standardised_bars(
    builder: DesignBuilder, readings: Readings, error: Array, used: Array
) -> OutcomeBars | None:
    """``error`` is the stack of the noisy predictors' error covariances, in the user's units."""
    if readings.outcome_bars is None:
        return None
    stated = np.where(used, readings.outcome_bars, 0)  # (1 + noisy predictors, rows)
    refuse_rows(
        np.asarray(~np.isfinite(stated).all(axis=0)),
        "The variance or a covariance of y's error is missing (NaN)",
        "Fill it in, with 0 for no error, or drop the rows.",
    )
    refuse_rows(
        stated[0] < 0,
        "The variance of y's error is negative",
        "Correct it. If a scaler has centred its column, use skmeasure.make_pipeline.",
    )
    indices = builder.noisy_indices
    scale = builder.terms.reading_scale[builder.terms.noisy]
    variances = stated[0] / builder.family.scale**2
    # A factor on the readings' error variances leaves y's variance, and the correlations, alone.
    covariances = stated[1 + indices] * builder.spec.factor**0.5
    covariances /= builder.family.scale * scale[:, None]
    if covariances.any():
        error = error[:, indices[:, None], indices] / np.outer(scale, scale)
        inverse = batched.inverse(error + 1e-14 * np.eye(len(scale)))
        explained = batched.dot(covariances, batched.apply(inverse, covariances))
        refuse_rows(
            explained > (1 + _ROUNDING) * variances,
            "The covariance of y's error with the readings' errors is more than their variances "
            "allow, as it implies a correlation beyond ±1,",
            "Give variances, not SDs, and a covariance, not a correlation: it is the correlation "
            "times both SDs.",
        )
    return OutcomeBars(variances, covariances)
