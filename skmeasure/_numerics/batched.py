"""Linear algebra on one small matrix a row.

Vectors have shape (size, rows), so that NumPy's inner loops run along the rows. A stack of
matrices has shape (rows, size, size). What all the rows share has one row.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
_WIDE = 30


def apply(stack: Array, vectors: Array) -> Array:
    """Multiply each row's vector by its matrix."""
    if stack.shape[2] == 1:
        return stack[:, :, 0].T * vectors
    if len(stack) == 1:
        return stack[0] @ vectors
    return np.einsum("nab,bn->an", stack, vectors)


def dot(left: Array, right: Array) -> Array:
    """Each row's inner product."""
    if len(left) == 1:
        return left[0] * right[0]
    if left.shape[1] == 1:
        return left[:, 0] @ right
    return np.einsum("an,an->n", left, right)


def outer(vectors: Array) -> Array:
    """Each row's vector times itself, as a stack."""
    return vectors.T[:, :, None] * vectors.T[:, None, :]


def select(stack: Array, rows: slice | Array) -> Array:
    """The matrices of some rows."""
    return stack if len(stack) == 1 else stack[rows]


def columns(vectors: Array, rows: slice | Array) -> Array:
    """The vectors of some rows."""
    return vectors if vectors.shape[1] == 1 else vectors[:, rows]


def average(stack: Array, weights: Array) -> Array:
    """The weighted sum of the rows' matrices, for each set of weights."""
    if len(stack) == 1:
        return np.multiply.outer(weights.sum(axis=-1), stack[0])
    return np.tensordot(weights, stack, 1)


def gram(vectors: Array, weights: Array) -> Array:
    """The weighted sum of each row's vector times itself."""
    if len(vectors) < _WIDE or weights.min(initial=0) < 0:
        return (vectors * weights) @ vectors.T
    # NumPy computes only half of a matrix times its own transpose.
    return (halves := vectors * np.sqrt(weights)) @ halves.T


def times_joined(matrix: Array, parts: Sequence[Array]) -> Array:
    """One matrix times the vectors of several blocks, with no copy between."""
    ends = np.cumsum([part.shape[1] for part in parts])
    result = np.empty((len(matrix), ends[-1]))
    for part, end in zip(parts, ends, strict=True):
        np.matmul(matrix, part, out=result[:, end - part.shape[1] : end])
    return result


def inverse(stack: Array) -> Array:
    return 1 / stack if stack.shape[-1] == 1 else np.linalg.inv(stack)


def log_determinant(stack: Array) -> Array:
    return np.log(stack[..., 0, 0]) if stack.shape[-1] == 1 else np.linalg.slogdet(stack)[1]


def eigh(stack: Array) -> tuple[Array, Array]:
    if stack.shape[-1] == 1:
        return stack[..., 0], np.ones_like(stack)
    values, vectors = np.linalg.eigh(stack)
    return values, vectors


def cholesky(stack: Array, tolerance: float = 1e-12) -> Array:
    """Lower-triangular factors that allow singular matrices, as zero variances make them."""
    if stack.shape[-1] == 1:
        return np.sqrt(np.maximum(stack, 0))
    with suppress(np.linalg.LinAlgError):
        factor = np.linalg.cholesky(stack)
        if (factor.diagonal(0, 1, 2) ** 2 > tolerance * stack.diagonal(0, 1, 2)).all():
            return factor
    factor = np.zeros_like(stack)
    for j in range(stack.shape[-1]):
        column = stack[:, j:, j] - (factor[:, j:, :j] @ factor[:, j, :j, None])[:, :, 0]
        pivot = column[:, :1]
        usable = pivot > tolerance * np.abs(stack[:, j, j, None])
        factor[:, j:, j] = column / np.sqrt(np.where(usable, pivot, np.inf))
    return factor


def relative_eigh(matrix: Array, reference: Array) -> tuple[Array, Array]:
    """Rising eigenvalues of one matrix beside another, where rounding leaves that one positive."""
    values, axes = np.linalg.eigh(reference)
    usable = values > 1e-12 * abs(values[-1])
    whiten = axes[:, usable] / np.sqrt(values[usable])
    ratios, rotation = np.linalg.eigh(whiten.T @ matrix @ whiten)
    return ratios, whiten @ rotation


def sums_by(codes: Array, values: Array, size: int = 0) -> Array:
    """Along the last axis, the sum for each code, and for at least ``size`` codes."""
    sums = [np.bincount(codes, row, size) for row in np.atleast_2d(values)]
    return np.reshape(sums, (*values.shape[:-1], max(size, codes.max(initial=-1) + 1)))
