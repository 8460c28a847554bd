"""What the rows' errors follow, where that decides which methods are valid."""

import numpy as np

from .._error_model.bias_sensitivity import last_slope
from .._model.problem import Problem
from .._numerics.batched import Array
from .._thresholds import (
    MATERIAL_BIAS,
)

#: Taken as the variances, bars of a fraction c of the reading bias a slope by about this many
#: times c² Var(U) / Var(X) of itself: without a square, and with one. Measured at c = 0.15 and 0.3.
_BIAS_OF_BARS = (5, 25)


def exact_regressors(problem: Problem) -> Array:
    return np.delete(
        np.hstack([g.regressors for g in problem.groups]), problem.model.measurement.bars, axis=0
    )


def materially_heteroscedastic(problem: Problem) -> list[int]:
    """The noisy variables whose error follows the value by enough to bias a corrected score."""
    found = []
    for j, curve in problem.model.measurement.error_curves.items():
        block, error = problem.merged(), problem.covariate_sample.mean_error[j, j]
        powers = (1, 2) if problem.model.basis.pairs else (1,)
        designs = (np.vstack([exact_regressors(problem), block.readings[j] ** p]) for p in powers)
        z = max(last_slope(design, np.asarray(block.y), block.weights)[1] for design in designs)
        bias = _BIAS_OF_BARS[len(powers) - 1] * curve.slope**2 * error * z
        found += [j] * bool(bias > MATERIAL_BIAS * (1 - error) or not curve.from_bars)
    return found
