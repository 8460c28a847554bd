"""Linear algebra with one small vector or matrix for each row of the data.

Vectors have shape (size, rows), so that NumPy's inner loops run along the rows. A stack of
matrices has shape (rows, size, size). If all the rows share a value, that axis has length one.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
#: From this many terms, the symmetric matrix product repays the square roots that it needs.
_WIDE = 16
#: From this size, it pays to look whether a matrix is diagonal.
_LARGE = 100
#: A pivot or an eigenvalue of this relative size is rounding error.
_ROUNDING = 1e-12


def apply(stack: Array, vectors: Array) -> Array:
    """Multiply each row's vector by its matrix."""
    if stack.shape[2] == 1:
        return stack[:, :, 0].T * vectors
    if len(stack) == 1:
        return stack[0] @ vectors
    return np.einsum("nab,bn->an", stack, vectors)


def dot(left: Array, right: Array) -> Array:
    """Return the inner product of each row's two vectors."""
    if len(left) == 1:
        return left[0] * right[0]
    if left.shape[1] == 1:
        return left[:, 0] @ right
    return np.einsum("an,an->n", left, right)


def outer(vectors: Array) -> Array:
    """Return the stack of each row's v vᵀ."""
    return vectors.T[:, :, None] * vectors.T[:, None, :]


def select(stack: Array, rows: slice | Array) -> Array:
    """Select some rows' matrices, unless all the rows share one."""
    return stack if len(stack) == 1 else stack[rows]


def columns(vectors: Array, rows: slice | Array) -> Array:
    """Select some rows' vectors, unless all the rows share one."""
    return vectors if vectors.shape[1] == 1 else vectors[:, rows]


def average(stack: Array, weights: Array) -> Array:
    """Sum the rows' matrices with weights of shape (..., rows), which are not normalised."""
    if len(stack) == 1:
        return np.multiply.outer(weights.sum(axis=-1), stack[0])
    return np.tensordot(weights, stack, 1)


def gram(vectors: Array, weights: Array) -> Array:
    """Return Σᵢ weightᵢ vᵢ vᵢᵀ."""
    if len(vectors) < _WIDE or weights.min(initial=0) < 0:
        return (vectors * weights) @ vectors.T
    # NumPy computes only half of a matrix times its own transpose.
    scaled = vectors * np.sqrt(weights)
    return scaled @ scaled.T


def times_joined(matrix: Array, blocks: Sequence[Array]) -> Array:
    """Return ``matrix @ np.hstack(blocks)``, without copying the blocks."""
    ends = np.cumsum([block.shape[1] for block in blocks])
    result = np.empty((len(matrix), ends[-1]))
    for block, end in zip(blocks, ends, strict=True):
        np.matmul(matrix, block, out=result[:, end - block.shape[1] : end])
    return result


def _is_large_diagonal(stack: Array) -> bool:
    """Tell whether it is one large diagonal matrix, such as many independent errors share."""
    if stack.shape[-1] < _LARGE or stack.shape[:-2] != (1,) or stack[0, 1:, 0].any():
        return False
    return bool(np.count_nonzero(stack != 0) == np.count_nonzero(stack[0].diagonal()))


def product(*stacks: Array) -> Array:
    """Multiply each row's matrices, from the left."""
    result = stacks[0]
    for stack in stacks[1:]:
        if stack.shape[-2] == 1:
            result = result * stack
        elif _is_large_diagonal(stack):
            result = result * stack[0].diagonal()
        elif _is_large_diagonal(result):
            result = result[0].diagonal()[:, None] * stack
        else:
            result = result @ stack
    return result


def inverse(stack: Array) -> Array:
    if _is_large_diagonal(stack) and stack[0].diagonal().all():
        return np.diag(1 / stack[0].diagonal())[None]
    return 1 / stack if stack.shape[-1] == 1 else np.linalg.inv(stack)


def pseudo_inverse(symmetric: Array, tolerance: float) -> Array:
    """Invert one symmetric matrix, without the eigenvalues under this fraction of the largest.

    NumPy's ``pinv`` gives the same, but takes several times as long for a small matrix.
    """
    values, axes = np.linalg.eigh(symmetric)
    sizes = np.abs(values)
    return (axes / np.where(sizes > tolerance * sizes.max(initial=0), values, np.inf)) @ axes.T


def log_determinant(stack: Array) -> Array:
    return np.log(stack[..., 0, 0]) if stack.shape[-1] == 1 else np.linalg.slogdet(stack)[1]


def eigh(stack: Array) -> tuple[Array, Array]:
    if stack.shape[-1] == 1:
        return stack[..., 0], np.ones_like(stack)
    return np.linalg.eigh(stack)


def cholesky(stack: Array, tolerance: float = _ROUNDING) -> Array:
    """Return lower-triangular factors. A singular matrix gets a zero column for each zero pivot."""
    if stack.shape[-1] == 1 or _is_large_diagonal(stack):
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
    """Solve matrix v = λ reference v within the range of ``reference``, with λ increasing."""
    values, axes = np.linalg.eigh(reference)
    usable = values > _ROUNDING * abs(values[-1])
    whiten = axes[:, usable] / np.sqrt(values[usable])
    ratios, rotation = np.linalg.eigh(whiten.T @ matrix @ whiten)
    return ratios, whiten @ rotation


def least_ratio(matrix: Array, reference: Array) -> float:
    """Return the greatest c that leaves matrix − c × reference positive semi-definite.

    ``reference`` may be singular, and ``matrix`` must be positive on its null space.
    """
    values, axes = np.linalg.eigh(reference)
    usable = values > _ROUNDING * abs(values[-1])
    whiten = axes[:, usable] / np.sqrt(values[usable])
    null = axes[:, ~usable]
    cross = null.T @ matrix @ whiten
    explained = cross.T @ np.linalg.pinv(null.T @ matrix @ null, rtol=1e-15, hermitian=True) @ cross
    return float(np.linalg.eigvalsh(whiten.T @ matrix @ whiten - explained).min(initial=np.inf))


def sums_by(codes: Array, values: Array, size: int = 0) -> Array:
    """Sum the last axis within the groups that ``codes`` number, giving at least ``size`` sums."""
    if values.ndim == 1:
        return np.bincount(codes, values, size)
    size = max(size, codes.max(initial=-1) + 1)
    sums = np.empty((math.prod(values.shape[:-1]), size))
    for total, row in zip(sums, values.reshape(len(sums), len(codes)), strict=True):
        total[:] = np.bincount(codes, row, size)
    return sums.reshape(*values.shape[:-1], size)


def quantile(values: Array, share: float) -> float:
    """Return NumPy's default quantile, whose own function is slow for a few thousand values."""
    ordered = np.sort(values)
    below, fraction = divmod(share * (len(ordered) - 1), 1)
    neighbours = ordered[int(below) : int(below) + 2]
    return float(neighbours[0] + fraction * (neighbours[-1] - neighbours[0]))


def effective_size(weights: Array) -> float:
    """Return Kish's effective number of rows."""
    return float(weights.sum() ** 2 / (weights @ weights))
