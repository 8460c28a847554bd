"""Read what comes beside X: the outcome, the weights and the clusters."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import narwhals as nw
import numpy as np
from sklearn.utils import column_or_1d

from .._model.family import Family, Outcome
from .._numerics.batched import Array
from .._text import refuse_rows
from .table import as_text, is_gap

FEW_CLUSTERS = 20
#: What pandas makes of a zero in a SAS transport file.
_SAS_ZERO = 16.0**-65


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

    def __getitem__(self, rows: Array) -> "Sampling":
        clusters = None if self.clusters is None else self.clusters[rows]
        return Sampling(self.weights[rows], self.weighted, clusters)

    def among(self, rows: Array | bool) -> "Sampling":
        """With no weight outside these rows."""
        return replace(self, weights=read_weights(len(self.weights), self.weights * rows))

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
    if y.dtype.kind in "OS":
        # Objects take the type that they all share.
        values = [as_text(value) for value in y.tolist()]
        if len({isinstance(value, str) for value in values}) > 1:
            raise ValueError("y mixes numbers with text. Give each class one label.")
        y = np.array(values, dtype=object if isinstance(values[0], str) else None)
    return family.read(_without_sas_zero(y), weights)


def read_weights(n_rows: int, sample_weight: Any) -> Array:
    if sample_weight is None:
        return np.full(n_rows, 1 / n_rows)
    weights = _without_sas_zero(np.asarray(sample_weight, dtype=float))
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
    for labels in _label_columns(clusters):
        missing = _missing(_one_a_row(labels, len(weights), "clusters"))
        if labels.dtype.kind == "f":
            refuse_rows(
                ~missing & (np.abs(labels) >= 2.0 ** (np.finfo(labels.dtype).nmant + 1)),
                "clusters is a floating-point number too long to keep its last digits",
                "Read the labels as text or as integers.",
            )
        comparable = labels.astype(str) if labels.dtype.kind in "OS" else labels
        if comparable.dtype.kind == "U":
            missing |= np.isin(np.char.strip(comparable), ["", "nan", "<NA>", "NaT"])
        refuse_rows(missing, "clusters is missing (NaN)", "Give every row a cluster.")
        within = np.unique(comparable, return_inverse=True)[1]
        codes = np.unique(codes * len(weights) + within, return_inverse=True)[1]
    if not np.ptp(codes[weights > 0]):
        raise ValueError("All rows are in one cluster. Standard errors need several, ideally 30.")
    return codes


def _label_columns(clusters: Any) -> list[Array]:
    """Each in its own type: beside a column of floats, long integers would be rounded."""
    frame = nw.from_native(clusters, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        return [series.to_numpy() for series in frame.iter_columns()]
    dtype = object if isinstance(clusters, list | tuple) else None
    return list(np.atleast_2d(np.asarray(clusters, dtype=dtype).T))


def _without_sas_zero(values: Array) -> Array:
    return np.where(values == _SAS_ZERO, 0.0, values) if values.dtype == float else values


def _missing(labels: Array) -> Array:
    if labels.dtype.kind in "fmM":
        return ~np.isfinite(labels)
    if labels.dtype != object:
        return np.zeros(len(labels), dtype=bool)
    return np.array([is_gap(label) for label in labels])


def _one_a_row(values: Array, n_rows: int, name: str) -> Array:
    if values.shape != (n_rows,):
        raise ValueError(
            f"X has {n_rows} rows, but {name} has shape {values.shape}. Give one value a row."
        )
    return values
