"""Read the outcome, the weights and the clusters."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils import column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from .._numerics.batched import Array
from .table import listing, refuse_rows


@dataclass(frozen=True)
class Outcome:
    classes: Array
    #: True where y is the second class.
    events: Array
    #: They sum to one.
    weights: Array
    weighted: bool
    #: Each row's cluster, numbered from 0.
    clusters: Array | None


def read_outcome(n_rows: int, y: Any, sample_weight: Any = None, clusters: Any = None) -> Outcome:
    y = _one_a_row(column_or_1d(y, warn=True), n_rows, "y")
    refuse_rows(
        _missing(y), "Input y contains NaN or infinity", "Drop the rows without an outcome."
    )
    if y.dtype == object and isinstance(y[0], bool):
        y = y.astype(bool)
    weights = read_weights(n_rows, sample_weight)
    # Two comparisons find two classes much faster than sorting does.
    differs = y != y[0]
    pair = y[[0, differs.argmax()]]
    check_classification_targets(pair)
    if (differs & (y != pair[1])).any():
        check_classification_targets(y)
        raise ValueError(
            f"Only binary classification is supported, but y holds {listing(np.unique(y).tolist())}"
            ". Merge classes, or wrap the model in OneVsRestClassifier."
        )
    classes = np.unique(pair)
    events = y == classes[-1]
    if not (weights @ events > 0 and weights @ ~events > 0):
        raise ValueError(
            "y holds only one class (among the rows with positive weight). "
            "A fit needs both events and non-events."
        )
    weighted = bool(np.ptp(weights[weights > 0])) if sample_weight is not None else False
    return Outcome(classes, events, weights, weighted, read_clusters(clusters, weights))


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


def read_clusters(clusters: Any, weights: Array) -> Array | None:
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
