"""Calibrate a sample's weights to known totals, as a survey does."""

import numpy as np
from scipy import special

from .batched import Array, gram
from .newton import newton
from .status import Status

_MAX_STEPS = 50


def rake(
    controls: Array,
    weights: Array,
    totals: Array,
    *,
    bounds: tuple[float, float] | None = None,
    scales: Array | float = 1.0,
    ridge: float = 0.0,
) -> tuple[Array, bool]:
    """Weights under which the controls, of shape (controls, rows), have these totals.

    Each weight is multiplied by g(scale × λᵀcontrols). g is the exponential or, with ``bounds``, a
    logistic curve between those. With a ``ridge`` on λ there is a solution wherever the totals lie.
    The second result says whether the search converged.
    """

    def multipliers(tilt: Array) -> tuple[Array, Array]:
        """g and its derivative."""
        index = scales * (tilt @ controls)
        if bounds is None:
            value = np.exp(np.minimum(index, 20))
            return value, value
        low, high = bounds
        share = special.expit(index + np.log((1 - low) / (high - 1)))
        return low + (high - low) * share, (high - low) * share * (1 - share)

    def evaluate(tilt: Array) -> tuple[None, Array, Array]:
        value, slope = multipliers(tilt)
        shortfall = totals - controls @ (weights * value) - ridge * tilt
        return None, shortfall, gram(controls, weights * slope * scales) + ridge * np.eye(len(tilt))

    result = newton(
        evaluate,
        np.zeros(len(controls)),
        tol=1e-10,
        max_iter=_MAX_STEPS,
        step_size=lambda step: np.abs(scales * (step @ controls)).max(initial=0),
    )
    return weights * multipliers(result.point)[0], result.status is Status.CONVERGED
