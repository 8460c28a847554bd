"""Read which rows belong to one subject, and find the independent units that follow."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from .._model.risk_sets import FollowUp
from .._numerics.batched import Array
from .._thresholds import LARGEST_JOINED_SETS
from .column import label_text
from .follow_up import read_groups
from .model_spec import ModelSpec
from .sampling import Sampling
from .table import Table


def read_subjects(table: Table, position: int, sampling: Sampling) -> Array:
    """Number each row's subject. Refuse a subject who is in two clusters or strata."""
    name = table.names[position]
    if sampling.cov_type == "frequency":
        raise ValueError(
            f"cov_type='frequency' counts identical rows, but {name!r} names each subject. Repeat "
            "a counted subject's rows under new labels, or pass sampling weights with 'auto'."
        )
    subjects, labels = read_groups(table, position)
    used = sampling.weights > 0
    n_subjects = len(np.unique(subjects[used]))
    if n_subjects < 2:
        raise ValueError(
            f"{name!r} names only one subject, among the rows with weight. Standard errors need "
            "several, ideally 30."
        )
    for kind, groups in (("strata", sampling.strata), ("clusters", sampling.clusters)):
        if groups is not None and len(split := _in_several(subjects[used], groups[used])):
            raise ValueError(
                f"Subject {label_text(labels[split[0]])!r} of {name!r} has rows in several {kind}, "
                f"as {len(split):,} of the subjects do. Give all of a subject's rows the same one. "
                f"If labels are reused in different {kind}, make them unique."
            )
    # The labels of the rows without weight are not read, but a survey's variance counts those
    # subjects. They are taken to have as many rows each as the others.
    rows_each = used.sum() / n_subjects
    subjects[~used] = len(labels) + np.arange(np.sum(~used)) // rows_each
    return subjects


def _in_several(subjects: Array, groups: Array) -> Array:
    """List the subjects whose rows are not all in one group."""
    last_group = np.zeros(subjects.max() + 1, int)
    last_group[subjects] = groups
    return np.unique(subjects[groups != last_group[subjects]])


def joined_sets(sets: Array, subjects: Array, used: Array) -> Array | None:
    """Label the rows so that sets which share a subject are one unit.

    Return None if such links chain much of the table into one unit, which leaves no variance.
    """
    n_sets = sets.max() + 1
    size = n_sets + subjects.max() + 1
    links = (np.ones(used.sum()), (sets[used], n_sets + subjects[used]))
    components = connected_components(sparse.coo_array(links, (size, size)), directed=False)[1]
    units = components[sets]
    in_largest = used & (units == np.bincount(units[used]).argmax())
    is_chain = np.ptp(sets[in_largest]) > 0 and np.ptp(subjects[in_largest]) > 0
    return None if is_chain and in_largest.sum() > LARGEST_JOINED_SETS * used.sum() else units


def overlaps(subjects: Array, follow_up: FollowUp) -> Array:
    """Mark the rows that enter before the exit of the same subject's previous row."""
    order = np.lexsort((follow_up.exit, follow_up.entry, subjects))
    previous, rows = order[:-1], order[1:]
    result = np.zeros(len(subjects), bool)
    is_early = follow_up.entry[rows] < follow_up.exit[previous]
    result[rows] = is_early & (subjects[rows] == subjects[previous])
    return result


def refuse_overlaps(table: Table, spec: ModelSpec, sampling: Sampling, follow_up: FollowUp) -> None:
    """Refuse a subject who is at risk twice at once under the same baseline hazard."""
    if spec.subjects is None or sampling.subjects is None:
        return
    keys = sampling.subjects * len(follow_up.labels) + follow_up.groups
    overlapping = overlaps(keys, follow_up) & (sampling.weights > 0)
    if not overlapping.any():
        return
    label = label_text(table.labels[spec.subjects.positions[0]][overlapping.argmax()])
    remedy = "Each row must start at or after the end of the last."
    if spec.entry is None:
        remedy = "Put the time at which each row starts in a column of X, and name that in entry."
    raise ValueError(
        f"Subject {label!r} of {spec.subjects.name!r} has rows that overlap in time, as "
        f"{len(np.unique(sampling.subjects[overlapping])):,} of the subjects do. {remedy} If rows "
        "are at risk side by side, as two eyes are, pass the labels to fit as clusters instead."
    )
