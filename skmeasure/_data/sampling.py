"""Read what comes beside X: the outcome, the weights and the clusters."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.utils import column_or_1d

from .._model.family import Family, Outcome
from .._numerics.batched import Array
from .._text import refuse_rows

FEW_CLUSTERS = 20


@dataclass(frozen=True)
class Sampling:
    #: They sum to one.
    weights: Array
    weighted: bool
    #: Each row's cluster, numbered from 0.
    clusters: Array | None

    @cached_property
    def n_clusters(self) -> int:
        """How many have weight; 0 if the rows are independent."""
        return 0 if self.clusters is None else len(np.flatnonzero(self.totals(self.weights)))

    @property
    def degrees_of_freedom(self) -> float:
        """Of a variance between the units. Infinite unless they are few clusters."""
        return self.n_clusters - 1 if 0 < self.n_clusters < FEW_CLUSTERS else np.inf

    def totals(self, values: Array) -> Array:
        """The sum of the values in each independent unit."""
        return values if self.clusters is None else np.bincount(self.clusters, values)


def read_sampling(n_rows: int, sample_weight: Any = None, clusters: Any = None) -> Sampling:
    weights = read_weights(n_rows, sample_weight)
    weighted = sample_weight is not None and bool(np.ptp(weights[weights > 0]))
    return Sampling(weights, weighted, _read_clusters(clusters, weights))


def read_outcome(y: Any, family: Family, weights: Array) -> Outcome:
    y = _one_a_row(column_or_1d(y, warn=True), len(weights), "y")
    refuse_rows(
        _missing(y), "Input y contains NaN or infinity", "Drop the rows without an outcome."
    )
    return family.read(y, weights)


def read_weights(n_rows: int, sample_weight: Any) -> Array:
    if sample_weight is None:
        return np.full(n_rows, 1 / n_rows)
    weights = np.asarray(sample_weight, dtype=float)
    weights = np.full(n_rows, weights) if weights.ndim == 0 else weights
    refuse_rows(
        ~(np.isfinite(_one_a_row(weights, n_rows, "sample_weight")) & (weights >= 0)),
        "sample_weight is negative, NaN or infinite",
        "Give such rows a weight of 0, or drop them.",
    )
    if not weights.any():
        raise ValueError("Every sample weight is zero. At least one must be positive.")
    return weights / weights.sum()


def _read_clusters(clusters: Any, weights: Array) -> Array | None:
    """Number the clusters. With several columns, each combination is a cluster."""
    if clusters is None:
        return None
    codes = np.zeros(len(weights), dtype=int)
    for labels in np.atleast_2d(np.asarray(clusters).T):
        missing = _missing(_one_a_row(labels, len(weights), "clusters"))
        refuse_rows(missing, "clusters is missing (NaN)", "Give every row a cluster.")
        comparable = labels.astype(str) if labels.dtype == object else labels
        within = np.unique(comparable, return_inverse=True)[1]
        codes = np.unique(codes * len(weights) + within, return_inverse=True)[1]
    if not np.ptp(codes[weights > 0]):
        raise ValueError("All rows are in one cluster. Standard errors need several, ideally 30.")
    return codes


def _missing(labels: Array) -> Array:
    if labels.dtype.kind == "f":
        return ~np.isfinite(labels)
    if labels.dtype != object:
        return np.zeros(len(labels), dtype=bool)
    gaps = {"None", "nan", "<NA>", "NaT"}
    return np.array([not isinstance(label, str) and str(label) in gaps for label in labels])


def _one_a_row(values: Array, n_rows: int, name: str) -> Array:
    if values.shape != (n_rows,):
        raise ValueError(
            f"X has {n_rows} rows, but {name} has shape {values.shape}. Give one value a row."
        )
    return values
