"""The two rules that every statistical check shares: what matters, and what is significant."""

from typing import Any

import numpy as np
from scipy import special

from .._inference.fit import Fit
from .._numerics.batched import Array
from .._study.study import Study
from .._thresholds import GROSS_BIAS, MATERIAL_BIAS, MATERIAL_SHARE


def is_material(bias: Array | float, coefficient: Array | float) -> Array:
    """Whether a bias deserves a refusal. It and the coefficient are in standard errors.

    A large sample resolves biases that change no conclusion, so a moderate one must also be a fair
    share of its coefficient. Pass a coefficient of zero to judge by the standard error alone.
    """
    size = np.abs(bias)
    limit = np.clip(MATERIAL_SHARE * np.abs(coefficient), MATERIAL_BIAS, GROSS_BIAS)
    return np.asarray(size > limit)


def fits_differ(fit: Fit[Any] | None, other: Fit[Any] | None, by_code: bool = False) -> bool:
    """Whether some slope differs materially between two fits, or they cannot be compared.

    ``by_code`` says that a missing-value code is the cause. Removing one costs nothing, so it
    matters whatever share of the coefficient it moves.
    """
    if not fit or not other or fit.builder.terms.names != other.builder.terms.names:
        return True
    slopes = fit.units.layout.slopes
    se = np.minimum(fit.yardsticks, other.yardsticks)[slopes] + 1e-300
    bias = (fit.wald.estimates - other.wald.estimates)[slopes] / se
    return bool(is_material(bias, 0.0 if by_code else other.wald.estimates[slopes] / se).any())


def variance_matters(study: Study, j: int, change: float) -> bool:
    """Whether this relative change in the j-th noisy variable's error variance is material."""
    if j not in study.builder.noisy_indices:
        return False
    sensitivity = study.bias_sensitivity(j)
    odds = sensitivity.unreliability / max(1 - sensitivity.unreliability, 1e-9)
    return bool(is_material(change * odds * sensitivity.z, sensitivity.z))


def critical_z(z: float, n_tests: int) -> float:
    """Return the z-score at which so many tests have the level of one at z, by Bonferroni."""
    return float(-special.ndtri(special.ndtr(-z) / max(n_tests, 1)))
