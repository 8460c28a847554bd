"""Find the matched sets whose rows, and not the sets themselves, are the independent units.

Frequency matching gives a few large sets, which as clusters would leave few degrees of freedom.
"""

from dataclasses import replace

import numpy as np

from .._model.outcome import Outcome
from .._thresholds import LARGE_SET_CASES, LARGE_SET_SHARE
from .sampling import Sampling
from .subjects import joined_sets

#: The ``cluster_kind`` of such a design, as the summary words it.
ROWS_OF_LARGE_SETS = "units (a row of a large set, or any other set)"


def with_large_sets_as_rows(sampling: Sampling, outcome: Outcome) -> Sampling:
    """Split each large set of a design whose clusters are the sets."""
    assert outcome.follow_up
    sets = outcome.follow_up.groups
    used = sampling.weights > 0
    n_cases = np.bincount(sets, used & outcome.y)
    n_controls = np.bincount(sets, used & ~outcome.y)
    # Up to a constant, this is a set's information where no term has an effect.
    control_shares = n_controls / np.maximum(n_cases + n_controls, 1)
    information = np.bincount(sets, sampling.weights * outcome.y) * control_shares
    has_many_of_each = np.minimum(n_cases, n_controls) >= LARGE_SET_CASES
    is_large = has_many_of_each & (information > LARGE_SET_SHARE * information.sum())
    if not is_large.any():
        return sampling
    units = np.where(is_large[sets], len(is_large) + np.arange(len(sets)), sets)
    if sampling.subjects is not None:
        joined = joined_sets(units, sampling.subjects, used)
        if joined is None:
            return sampling
        units = joined
    if sampling.strata is not None:
        # Rows without weight may name any set, and a cluster must lie in one stratum.
        units = units * (sampling.strata.max() + 1) + sampling.strata
    clusters = np.unique(units, return_inverse=True)[1]
    return replace(sampling, clusters=clusters, cluster_kind=ROWS_OF_LARGE_SETS)
