"""Read the weights, the clusters and the strata into a sampling design."""

from typing import Any

import numpy as np

from .._numerics.batched import Array
from .._text import listing, one_a_row, refuse_rows
from .column import as_array, columns_of, read_labels
from .sampling import Sampling
from .weights import read_unscaled_weights, read_weights

#: The arguments of ``fit`` that give the sampling design.
DESIGN = ("sample_weight", "clusters", "strata")
COV_TYPES = ("auto", "linearized", "frequency")
#: Frequency weights are expanded into about this many rows at most.
_MOST_COPIES = 1_000_000


def read_sampling(
    n_rows: int,
    sample_weight: Any = None,
    clusters: Any = None,
    strata: Any = None,
    cov_type: str = "auto",
) -> Sampling:
    """Read the design, and refuse one under which a variance cannot be estimated."""
    weights = read_weights(n_rows, sample_weight)
    weighted = sample_weight is not None and bool(np.ptp(weights[weights > 0]))
    stratum_codes = _read_groups(strata, n_rows, "strata")
    cluster_codes = _read_clusters(clusters, n_rows)
    if stratum_codes is not None and cluster_codes is not None:
        # Surveys reuse the labels of their sampling units in each stratum.
        cluster_codes = _combined([stratum_codes, cluster_codes])
    sampling = Sampling(weights, weighted, cluster_codes, stratum_codes, None, cov_type)
    if stratum_codes is not None and (sampling.stratum_sizes < 2).any():
        rows = np.unique(stratum_codes, return_index=True)[1][sampling.stratum_sizes < 2]
        labels = [as_array(column)[rows].tolist() for column in columns_of(strata, "strata")]
        names = labels[0] if len(labels) == 1 else zip(*labels, strict=True)
        raise ValueError(
            f"The stratum {listing(names)} has only one {'row' if clusters is None else 'cluster'},"
            " so its variance is unknown. Merge it with a like stratum. For a subgroup, keep every "
            "row, and give the rest a weight of 0."
        )
    if clusters is not None and sampling.design_degrees < 1:
        where = "one cluster" if strata is None else "one cluster of each stratum"
        raise ValueError(
            f"All rows are in {where}, among those with weight. Standard errors need several, "
            "ideally 30."
        )
    return sampling


def unfold_counts(sampling: Sampling, sample_weight: Any) -> tuple[Array, Sampling]:
    """For frequency weights, give the positions of the repeated rows, and the design of those.

    Every part of the fit then sees the subjects as rows. Past a million, a row stands for several.
    """
    counts = read_unscaled_weights(len(sampling.weights), sample_weight)
    refuse_rows(
        np.abs(counts - counts.round()) > 1e-6,
        "sample_weight is not a whole number",
        "cov_type='frequency' takes counts of subjects. For sampling weights, use cov_type='auto'.",
    )
    counts = counts.round()
    copies = np.ceil(counts * min(1, _MOST_COPIES / counts.sum())).astype(int)
    rows = np.repeat(np.arange(len(counts)), copies)
    each = counts[rows] / copies[rows]
    repeated = sampling[rows]
    clusters, strata = (
        None if codes is None else _combined([codes])
        for codes in (repeated.clusters, repeated.strata)
    )
    return rows, Sampling(each / each.sum(), False, clusters, strata, each, "frequency")


def _read_clusters(clusters: Any, n_rows: int) -> Array | None:
    if clusters is not None and (count := len(columns_of(clusters, "clusters"))) > 1:
        raise ValueError(
            f"clusters has {count} columns, which could be strata with their sampling units, or "
            "crossed groups such as district and year. For a survey, pass the stratum as strata= "
            "and the unit as clusters=. For crossed groups, pass the one within which rows depend "
            "most. To make each combination a cluster:\n"
            "    clusters = pd.MultiIndex.from_frame(pd.DataFrame(clusters)).factorize()[0]"
        )
    return _read_groups(clusters, n_rows, "clusters")


def _read_groups(labels: Any, n_rows: int, name: str) -> Array | None:
    """Number the groups. With several columns, each combination is one."""
    if labels is None:
        return None
    columns = (one_a_row(as_array(column), n_rows, name) for column in columns_of(labels, name))
    codes = [read_labels(name, column)[0] for column in columns]
    return codes[0] if len(codes) == 1 else _combined(codes)


def _combined(columns: list[Array]) -> Array:
    """Number the combinations of these codes from 0, with no number left out."""
    codes = np.unique(columns[0], return_inverse=True)[1]
    for column in columns[1:]:
        codes = _combined([codes * len(codes) + _combined([column])])
    return codes
