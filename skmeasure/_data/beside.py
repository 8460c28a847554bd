"""Read what comes beside X: the outcome, the weights, the clusters and the strata."""

from typing import Any

import narwhals as nw
import numpy as np
from sklearn.utils import column_or_1d

from .._model.family import Family, Outcome
from .._numerics.batched import Array
from .._text import listing, one_a_row, or_no_weight, refuse_rows
from .sampling import Sampling
from .table import as_text, is_gap
from .weights import read_weights, stand_ins_of, without_sas_zero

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
        rows = [int(np.argmax(layers == stratum)) for stratum in lonely]
        names = zip(*(column[rows].tolist() for column in _label_columns(strata)), strict=True)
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
    counts = np.broadcast_to(np.asarray(sample_weight, dtype=float), len(sampling.weights))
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
    return family.read(read_y(y, weights), weights)


def read_y(y: Any, weights: Array) -> Array:
    """A label or a number in every row, with a stand-in where there is no weight."""
    y = one_a_row(column_or_1d(y, warn=True), len(weights), "y")
    y = y if weights.all() else y[stand_ins_of(weights)]
    refuse_rows(
        _missing(y),
        "Input y contains NaN or infinity",
        f"Drop the rows without an outcome{or_no_weight()}.",
    )
    if y.dtype.kind in "OS":
        # Objects take the type that they all share.
        values = [as_text(value) for value in y.tolist()]
        if len({isinstance(value, str) for value in values}) > 1:
            raise ValueError(
                "y mixes numbers with text. Give each class one label, or every row a number."
            )
        y = np.array(values, dtype=object if isinstance(values[0], str) else None)
    return without_sas_zero(y)


def _read_clusters(clusters: Any, n_rows: int) -> Array | None:
    if clusters is not None and (count := len(_label_columns(clusters))) > 1:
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
    if isinstance(given, str):
        raise ValueError(f"{name} takes the labels themselves, such as table[{given!r}].")
    columns = []
    for labels in _label_columns(given):
        missing = _missing(one_a_row(labels, n_rows, name))
        if labels.dtype.kind == "f":
            refuse_rounded(labels, name)
        comparable = labels.astype(str) if labels.dtype.kind in "OS" else labels
        if comparable.dtype.kind == "U":
            missing |= np.isin(np.char.strip(comparable), ["", "nan", "<NA>", "NaT"])
        refuse_rows(missing, f"{name} is missing (NaN)", "Give every row a label.")
        columns.append(comparable)
    return _combined(columns)


def refuse_rounded(labels: Array, name: str) -> None:
    refuse_rows(
        np.isfinite(labels) & (np.abs(labels) >= 2.0 ** (np.finfo(labels.dtype).nmant + 1)),
        f"{name} is a floating-point number too long to keep its last digits",
        "Read the labels as text or as integers.",
    )


def _combined(columns: list[Array]) -> Array:
    codes = np.unique(columns[0], return_inverse=True)[1]
    for column in columns[1:]:
        codes = _combined([codes * len(codes) + _combined([column])])
    return codes


def _label_columns(clusters: Any) -> list[Array]:
    """Each in its own type: beside a column of floats, long integers would be rounded."""
    frame = nw.from_native(clusters, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        return [series.to_numpy() for series in frame.iter_columns()]
    dtype = object if isinstance(clusters, list | tuple) else None
    return list(np.atleast_2d(np.asarray(clusters, dtype=dtype).T))


def _missing(labels: Array) -> Array:
    if labels.dtype.kind in "fmM":
        return ~np.isfinite(labels)
    if labels.dtype != object:
        return np.zeros(len(labels), dtype=bool)
    return np.array([is_gap(label) for label in labels])
