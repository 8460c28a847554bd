"""Interpolation between the nodes of an unbounded lattice, organised node by node."""

from collections.abc import Iterator

import numpy as np

from .batched import Array

#: For one feature: the candidate values of each row and their weights, both (options, rows).
Stencil = tuple[Array, Array]


def exact(values: Array) -> Stencil:
    return values[None], np.ones((1, len(values)))


def quintic(position: Array, lowest: float = -np.inf) -> Stencil:
    """The six integers around each position, and their Lagrange weights."""
    offsets = np.arange(6)
    nodes = np.maximum(np.floor(position) - 2, lowest) + offsets[:, None]
    gaps = position - nodes
    weights = [
        gaps[offsets != j].prod(axis=0) / (j - offsets[offsets != j]).prod() for j in offsets
    ]
    return nodes, np.array(weights)


def by_node(stencils: list[Stencil]) -> Iterator[tuple[Array, Array, Array]]:
    """Each combination of values in use, with the rows that use it and their weights."""
    n_rows = stencils[0][0].shape[1]
    choices = np.indices([len(values) for values, _ in stencils]).reshape(len(stencils), -1)
    pairs = list(zip(stencils, choices, strict=True))
    nodes = np.array([values[choice].ravel() for (values, _), choice in pairs])
    weights = np.prod([each[choice].ravel() for (_, each), choice in pairs], axis=0)
    varying = nodes[np.ptp(nodes, axis=1) > 0]
    order = np.lexsort(varying) if len(varying) else np.arange(len(weights))
    order = order[weights[order] != 0]
    starts = np.flatnonzero(np.diff(varying[:, order], axis=1).any(axis=0)) + 1
    for members in np.split(order, starts):
        yield nodes[:, members[0]], members % n_rows, weights[members]
