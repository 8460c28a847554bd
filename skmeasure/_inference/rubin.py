"""Rubin's rules, for one quantity's estimates from several imputed tables."""

from collections.abc import Sequence

import numpy as np

from .._numerics.batched import Array
from .._numerics.intervals import Wald


def variance_parts(fits: Sequence[Wald]) -> tuple[Array, Array]:
    """Return the covariance within the imputations, and what their differences add to it."""
    between = np.atleast_2d(np.cov([fit.estimates for fit in fits], rowvar=False))
    return np.mean([fit.covariance for fit in fits], axis=0), (1 + 1 / len(fits)) * between


def combined(fits: Sequence[Wald]) -> Wald:
    """Pool the estimates, with Barnard and Rubin's degrees of freedom."""
    if len(fits) == 1:
        return fits[0]
    within, added = variance_parts(fits)
    # The fraction of information that is missing.
    missing = np.nan_to_num(np.diag(added) / (np.diag(within + added) + 1e-300))
    # The reciprocals of the complete-data and observed-data degrees, as either may be infinite.
    complete = np.mean([1 / fit.df for fit in fits], axis=0)
    observed = complete * (1 + 3 * complete) / (1 + complete) / np.maximum(1 - missing, 1e-10)
    with np.errstate(divide="ignore"):
        df = 1 / (missing**2 / (len(fits) - 1) + observed)
    estimates = np.mean([fit.estimates for fit in fits], axis=0)
    # The pooled interval is as lopsided as the mean of those that invert the score test.
    profiles = tuple(profile for fit in fits for profile in fit.profiles)
    return Wald(estimates, within + added, np.zeros((len(df), 0)), np.zeros(0), df, profiles)
