"""The penalties that are subtracted from a method's objective or estimating equation.

The ridge and the lasso are the user's. The stabilising penalty is proportional to the variance that
the measurement error adds to η, which is bᵀΣb for slopes b and the mean of η′(W)ᵀ Σ η′(W) for a
curve. It is free of the columns' units, vanishes with the error, and is of order 1 / n. In least
squares it is Fuller's modification.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from .._numerics.batched import Array, gram, sums_by
from .block import Block
from .model import Model

#: A standardised term with less variance than this is constant, apart from rounding.
_CONSTANT = 1e-12


@dataclass(frozen=True)
class TermDerivatives:
    """The derivatives of the terms in the noisy variables, apart from those that are always 0."""

    #: Shape (derivatives,): the term and the variable of each.
    terms: Array
    variables: Array
    #: Shape (derivatives, derivatives): the weighted means of their products.
    products: Array

    @classmethod
    def of(cls, model: Model, blocks: Iterable[Block], error_sds: Array) -> "TermDerivatives":
        """Difference each term over an error's SD either side, so that a jump counts too."""
        basis = model.basis
        linear = np.flatnonzero(model.linear_variable_of >= 0)
        curved = np.flatnonzero(model.function_of > basis.n_noisy)
        steps = np.diag(np.maximum(error_sds, 1e-6))[: basis.n_curved, :, None]
        terms = np.concatenate([linear, np.tile(curved, basis.n_curved)])
        curved_variables = np.repeat(np.arange(basis.n_curved), len(curved))
        variables = np.concatenate([model.linear_variable_of[linear], curved_variables])
        products = np.zeros((len(terms), len(terms)))
        total = 0.0
        for block in blocks:
            total += block.weights.sum()
            derivatives = [block.factors[linear]]
            for step in steps:
                rise = basis.expected(block.readings + step) - basis.expected(block.readings - step)
                slopes = rise[model.function_of[curved]] / (2 * step.sum())
                derivatives.append(slopes * block.factors[curved])
            products += gram(np.vstack(derivatives), block.weights)
        return cls(terms, variables, products / total)

    def variance_of_eta(self, covariance: Array, n_terms: int) -> Array:
        """Return Ω, where βᵀΩβ is the variance that noise with this covariance adds to η."""
        entries = self.products * covariance[np.ix_(self.variables, self.variables)]
        return sums_by(self.terms, sums_by(self.terms, entries, n_terms).T, n_terms)


@dataclass(frozen=True)
class Stabilizer:
    """The penalty ½ share × curvature × βᵀΩβ, whatever the error covariance in Ω."""

    derivatives: TermDerivatives
    #: For a straight line in least squares, this share of the error is left uncorrected.
    share: float
    #: The mean curvature of the ordinary loss in η, such as the mean of p(1 − p).
    curvature: float


@dataclass(frozen=True)
class Penalty:
    """The penalty ½ Σ strength × coef² + ½ coefᵀ matrix coef + Σ lasso × |coef|.

    It is on the scale of the mean loss. The lasso has no derivative at zero, so ``gradient`` and
    ``hessian`` leave it out, and the solvers take it into their steps.
    """

    #: Shape (terms,): those of the ridge.
    strengths: Array
    #: Shape (terms,): those of the L1 penalty.
    lasso: Array
    #: It has no effect until ``stabilized`` turns it into ``matrix``. So an ordinary fit, which has
    #: no error to correct, is never stabilised.
    stabilizer: Stabilizer | None = None
    #: Shape (terms, terms).
    matrix: Array | None = None

    @classmethod
    def none(cls, n_terms: int) -> "Penalty":
        return cls(np.zeros(n_terms), np.zeros(n_terms))

    @classmethod
    def elastic_net(
        cls, alpha: float, l1_ratio: float, variances: Array, outcome_scale: float
    ) -> "Penalty":
        """Return scikit-learn's penalty for terms with these variances, once they are standardised.

        A continuous y has been divided by ``outcome_scale``. That divides the loss and the ridge by
        its square, but the lasso only by itself.
        """
        ridge = alpha * (1 - l1_ratio) * np.maximum(variances, 0)
        sds = np.sqrt(np.where(variances > _CONSTANT, variances, 0))
        return cls(ridge, alpha * l1_ratio * sds / outcome_scale)

    def __bool__(self) -> bool:
        """Tell whether the ridge or the lasso penalises any term."""
        return bool(self.strengths.any()) or self.has_lasso

    @property
    def has_lasso(self) -> bool:
        return bool(self.lasso.any())

    def active(self, coef: Array) -> Array:
        """Return the positions of the terms that the lasso does not hold at zero."""
        return np.flatnonzero((coef != 0) | (self.lasso == 0))

    def __getitem__(self, terms: Array) -> "Penalty":
        """Keep some of the terms. A stabilizer is chosen after any have been set aside."""
        matrix = None if self.matrix is None else self.matrix[np.ix_(terms, terms)]
        return Penalty(self.strengths[terms], self.lasso[terms], self.stabilizer, matrix)

    def padded(self, size: int) -> "Penalty":
        """Extend it to a longer vector of parameters, whose further entries are not penalised."""
        added = (0, size - len(self.strengths))
        matrix = None if self.matrix is None else np.pad(self.matrix, added)
        return Penalty(
            np.pad(self.strengths, added), np.pad(self.lasso, added), self.stabilizer, matrix
        )

    def scaled(self, factor: float) -> "Penalty":
        stabilizer = self.stabilizer
        if stabilizer:
            stabilizer = replace(stabilizer, curvature=factor * stabilizer.curvature)
        matrix = None if self.matrix is None else factor * self.matrix
        return Penalty(factor * self.strengths, factor * self.lasso, stabilizer, matrix)

    def stabilized(self, covariance: Array) -> "Penalty":
        """Apply the stabilizer to this covariance of the noisy variables."""
        stabilizer = self.stabilizer
        assert stabilizer
        variance = stabilizer.derivatives.variance_of_eta(covariance, len(self.strengths))
        return replace(self, matrix=stabilizer.share * stabilizer.curvature * variance)

    def value(self, coef: Array) -> float:
        return float(self.gradient(coef) @ coef / 2 + self.lasso @ np.abs(coef))

    def gradient(self, coef: Array) -> Array:
        ridge = self.strengths * coef
        return ridge if self.matrix is None else ridge + self.matrix @ coef

    @property
    def hessian(self) -> Array:
        ridge = np.diag(self.strengths)
        return ridge if self.matrix is None else ridge + self.matrix

    def apply_to_rows(self, scores: Array, coef: Array, weights: Array) -> Array:
        """Share the gradient among weighted scores of shape (terms, rows), by the rows' weights."""
        if not self and self.matrix is None:
            return scores
        return scores - np.outer(self.gradient(coef), weights)
