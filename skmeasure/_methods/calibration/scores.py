"""The calibrated score: the terms are replaced by their expectations given the readings."""

from dataclasses import dataclass

import numpy as np

from ..._model.problem import Block, Model, Problem
from ..._model.true_values import TrueValues, fit_normal
from ..._numerics import batched
from ..._numerics.batched import Array
from ..._numerics.quadratic import Quadratic


@dataclass(frozen=True)
class Calibration:
    """Σ E[terms | W, Z] (Y − p̃) = 0 for a normal X given Z.

    Plain calibration takes p̃ = F(E[η]). The refined form divides E[η] by √(1 + Var(η) / c²),
    where F(u) ≈ Φ(u / c).
    """

    model: Model
    true_values: TrueValues
    refined: bool

    @classmethod
    def of(cls, problem: Problem, refined: bool) -> "Calibration":
        return cls(problem.model, fit_normal(problem), refined)

    def __call__(self, eta: Quadratic, block: Block) -> Array:
        monomials, predictor, _ = self.predictor(eta, block)
        monomials *= self.model.family.score(block.y, predictor)
        return monomials

    def predictor(self, eta: Quadratic, block: Block) -> tuple[Array, Array, Array | float]:
        """The expected monomials, the argument of F, and what E[η] was divided by to get it."""
        (posterior,) = self.true_values.posteriors(block)
        mean, covariance = posterior.mean, posterior.covariance
        value, gradient = eta.at(mean)
        curved = eta.monomials.n_curved
        bend = eta.hessian @ covariance[:, :curved, :curved]
        value += 0.5 * bend.trace(axis1=1, axis2=2)
        divisor: Array | float = 1.0
        if self.refined:
            variance = batched.dot(gradient, batched.apply(covariance, gradient))
            variance += 0.5 * (bend * bend.mT).sum(axis=(1, 2))
            divisor = np.sqrt(1 + variance / self.model.link.normal_scale**2)
        return eta.monomials.expected(mean, covariance), value / divisor, divisor

    @property
    def nodes(self) -> int:
        return 1

    def predict(self, coef: Array, block: Block) -> Array:
        eta = self.model.eta(coef, block.factors)
        return self.model.family.predict(self.predictor(eta, block)[1])
