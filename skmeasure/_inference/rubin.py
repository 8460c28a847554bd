"""Rubin's rules, for one quantity's estimates from several imputed tables."""

from collections.abc import Sequence

import numpy as np

from .._numerics.batched import Array
from .._numerics.intervals import Wald


def variance_parts(each: Sequence[Wald]) -> tuple[Array, Array]:
    """The covariance within the tables, and what imputing adds to it."""
    between = np.atleast_2d(np.cov([wald.estimates for wald in each], rowvar=False))
    return np.mean([wald.covariance for wald in each], axis=0), (1 + 1 / len(each)) * between


def combined(each: Sequence[Wald]) -> Wald:
    """The degrees of freedom are Barnard and Rubin's, which are Rubin's for large tables."""
    if len(each) == 1:
        return each[0]
    within, added = variance_parts(each)
    missing = np.nan_to_num(np.diag(added) / (np.diag(within + added) + 1e-300))
    # As reciprocals, since either may be infinite.
    complete = np.mean([1 / wald.df for wald in each], axis=0)
    observed = complete * (1 + 3 * complete) / (1 + complete) / np.maximum(1 - missing, 1e-10)
    with np.errstate(divide="ignore"):
        df = 1 / (missing**2 / (len(each) - 1) + observed)
    estimates = np.mean([wald.estimates for wald in each], axis=0)
    return Wald(estimates, within + added, np.zeros((len(df), 0)), np.zeros(0), df)
