"""The penalty that is subtracted from every method's objective or estimating equation."""

from dataclasses import dataclass

import numpy as np

from .._numerics.batched import Array


@dataclass(frozen=True)
class Penalty:
    """The ridge penalty ½ Σ strength × coef², on the scale of the mean loss."""

    #: Shape (terms,).
    strengths: Array

    @classmethod
    def none(cls, n_terms: int) -> "Penalty":
        return cls(np.zeros(n_terms))

    def __bool__(self) -> bool:
        """Tell whether it penalises any term."""
        return bool(self.strengths.any())

    def __getitem__(self, terms: Array) -> "Penalty":
        return Penalty(self.strengths[terms])

    def padded(self, size: int) -> "Penalty":
        """Extend it to a longer vector of parameters, whose further entries are not penalised."""
        return Penalty(np.pad(self.strengths, (0, size - len(self.strengths))))

    def scaled(self, factor: float) -> "Penalty":
        return Penalty(factor * self.strengths)

    def value(self, coef: Array) -> float:
        return float(self.gradient(coef) @ coef / 2)

    def gradient(self, coef: Array) -> Array:
        return self.strengths * coef

    @property
    def hessian(self) -> Array:
        return np.diag(self.strengths)

    def apply_to_rows(self, scores: Array, coef: Array, weights: Array) -> Array:
        """Share the gradient among weighted scores of shape (terms, rows), by the rows' weights."""
        return scores - np.outer(self.gradient(coef), weights) if self else scores
