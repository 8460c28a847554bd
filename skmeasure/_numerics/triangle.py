"""Keep each distinct entry of a symmetric matrix once, which halves the work on products v vᵀ."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from .batched import Array


@dataclass(frozen=True)
class Triangle:
    """The upper triangle, row by row. Matrices and their entries lie along the last axes."""

    rows: Array
    columns: Array
    #: How often each entry occurs in the matrix, and which entry each of the matrix's cells holds.
    _counts: Array
    _positions: Array

    @staticmethod
    @cache
    def of(size: int) -> "Triangle":
        rows, columns = np.triu_indices(size)
        positions = np.empty((size, size), int)
        positions[rows, columns] = np.arange(len(rows))
        positions[columns, rows] = np.arange(len(rows))
        return Triangle(rows, columns, np.where(rows == columns, 1.0, 2.0), positions)

    def entries(self, matrices: Array) -> Array:
        return matrices[..., self.rows, self.columns]

    def coefficients(self, matrices: Array) -> Array:
        """Return what multiplies the entries of v vᵀ in the quadratic form vᵀ M v."""
        if len(self.rows) == 1:
            return matrices[..., 0]
        return np.asarray(self.entries(matrices) * self._counts)

    def matrices(self, entries: Array) -> Array:
        return entries.take(self._positions, axis=-1)
