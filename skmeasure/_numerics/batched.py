"""Linear algebra on one small matrix a row.

Vectors have shape (size, rows), so that NumPy's inner loops run along the rows. A stack of
matrices has shape (rows, size, size), or (1, size, size) when all rows share one matrix.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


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
    return np.einsum("an,an->n", left, right)


def outer(vectors: Array) -> Array:
    """Each row's vector times itself, as a stack."""
    return vectors.T[:, :, None] * vectors.T[:, None, :]


def select(stack: Array, rows: slice | Array) -> Array:
    """The matrices of some rows."""
    return stack if len(stack) == 1 else stack[rows]


def average(stack: Array, weights: Array) -> Array:
    """The weighted sum of the rows' matrices, for each set of weights."""
    if len(stack) == 1:
        return np.multiply.outer(weights.sum(axis=-1), stack[0])
    return np.tensordot(weights, stack, 1)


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
