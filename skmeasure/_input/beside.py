"""Read what comes beside X: the outcome, the weights, the clusters and the strata."""

from typing import Any

import numpy as np
from sklearn.utils import column_or_1d

from .._model.binomial import LOGIT
from .._model.family import Family, Outcome
from .._model.quantities import Quantity
from .._numerics.batched import Array
from .._text import listing, one_a_row, or_no_weight, refuse_rows
from .column import (
    as_array,
    as_numbers,
    columns_of,
    common_type,
    is_missing,
    read_column,
    read_labels,
)
from .sampling import Sampling
from .weights import read_unscaled_weights, read_weights, stand_ins_of, without_sas_zero

COV_TYPES = ("auto", "linearized", "frequency")
_MOST_COPIES = 1_000_000


def read_sampling(
    n_rows: int,
    sample_weight: Any = None,
    clusters: Any = None,
    strata: Any = None,
    cov_type: str = "auto",
) -> Sampling:
    weights = read_weights(n_rows, sample_weight)
    weighted = sample_weight is not None and bool(np.ptp(weights[weights > 0]))
    layers, units = _read_labels(strata, n_rows, "strata"), _read_clusters(clusters, n_rows)
    if layers is not None and units is not None:
        units = _combined([layers, units])
    sampling = Sampling(weights, weighted, units, layers, None, cov_type)
    if layers is not None and len(lonely := np.flatnonzero(sampling.stratum_sizes < 2)):
        rows = np.unique(layers, return_index=True)[1][lonely]
        labels = (as_array(column)[rows].tolist() for column in columns_of(strata, "strata"))
        names = zip(*labels, strict=True)
        raise ValueError(
            f"The stratum {listing(name if name[1:] else name[0] for name in names)} has only one "
            f"{'row' if units is None else 'cluster'}, so its variance is unknown. Merge it with a "
            "like stratum. For a subgroup, keep every row, and give the rest a weight of 0."
        )
    if units is not None and sampling.design_degrees < 1:
        raise ValueError(
            f"All rows are in one cluster{' of each stratum' * (layers is not None)}, among those "
            "with weight. Standard errors need several, ideally 30."
        )
    return sampling


def unfold_counts(sampling: Sampling, sample_weight: Any) -> tuple[Array, Sampling]:
    """For weights that count subjects: the rows to repeat, and the design of those.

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
    subjects, repeated = counts[rows] / copies[rows], sampling[rows]
    clusters, strata = (
        None if each is None else _combined([each]) for each in (repeated.clusters, repeated.strata)
    )
    return rows, Sampling(subjects / subjects.sum(), False, clusters, strata, subjects, "frequency")


def read_outcome(y: Any, family: Family, weights: Array) -> Outcome:
    return family.read(read_y(y, family, weights), weights)


def read_probabilities(y: Any, weights: Array) -> Array | None:
    """y, if it holds probabilities of an event and not two classes."""
    values = read_y(y, LOGIT, weights)
    if values.dtype.kind != "f" or values.min() < 0 or values.max() > 1 or not np.ptp(values):
        return None
    return values if (values % 1).any() else None


def read_y(y: Any, family: Family, weights: Array) -> Array:
    """A label or a number in every row, with a stand-in where there is no weight."""
    y = one_a_row(column_or_1d(as_array(y), warn=True), len(weights), "y")
    y = y if weights.all() else y[stand_ins_of(weights)]
    if isinstance(family, Quantity):
        y = as_numbers("y", read_column("y", y))
    missing = is_missing(y)
    if not missing.any():
        y = common_type(y)
        missing = np.isinf(y) if y.dtype.kind == "f" else missing
    refuse_rows(
        missing,
        "Input y contains NaN or infinity",
        f"Drop the rows without an outcome{or_no_weight()}.",
    )
    if y.dtype == object and len({isinstance(value, str) for value in y}) > 1:
        raise ValueError(
            "y mixes numbers with text. Give each class one label, or every row a number."
        )
    return without_sas_zero(y)


def _read_clusters(clusters: Any, n_rows: int) -> Array | None:
    if clusters is not None and (count := len(columns_of(clusters, "clusters"))) > 1:
        raise ValueError(
            f"clusters has {count} columns, which could be strata with their sampling units, or "
            "crossed groups such as district and year. For a survey, pass the stratum as strata= "
            "and the unit as clusters=. For crossed groups, pass the one within which rows depend "
            "most. To make each combination a cluster:\n"
            "    clusters = pd.MultiIndex.from_frame(pd.DataFrame(clusters)).factorize()[0]"
        )
    return _read_labels(clusters, n_rows, "clusters")


def _read_labels(given: Any, n_rows: int, name: str) -> Array | None:
    """Number the groups. With several columns, each combination is one."""
    if given is None:
        return None
    columns = (one_a_row(as_array(column), n_rows, name) for column in columns_of(given, name))
    codes = [read_labels(name, column)[0] for column in columns]
    return codes[0] if len(codes) == 1 else _combined(codes)


def _combined(columns: list[Array]) -> Array:
    codes = np.unique(columns[0], return_inverse=True)[1]
    for column in columns[1:]:
        codes = _combined([codes * len(codes) + _combined([column])])
    return codes
