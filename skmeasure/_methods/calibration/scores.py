"""Regression calibration, plain and refined: replace the terms by their expectations."""

from dataclasses import dataclass, replace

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

    def through_spread(self, eta: Quadratic, block: Block) -> Array:
        """∂(summed scores)/∂C by way of Var(X | W), with shape (terms, noisy, noisy).

        C is the covariance of X given the exact terms, and dVar(X | W) = G dC Gᵀ.
        """
        model, curved = self.model, eta.monomials.n_curved
        (posterior,) = self.true_values.posteriors(block)
        gain = block.error @ batched.inverse(self.true_values.components.covariances + block.error)
        monomials, predictor, divisor = self.predictor(eta, block)
        score = model.family.score(block.y, predictor)
        curvature = model.family.curvature(block.y, predictor, score)
        by_predictor = model.per_term(-curvature * block.weights * monomials, block.factors)
        bent = eta.hessian @ gain[:, :curved]
        result = batched.average(gain[:, :curved].mT @ bent, by_predictor / (2 * divisor))
        if self.refined:
            by_variance = -by_predictor * predictor / (2 * (divisor * model.link.normal_scale) ** 2)
            gradient = batched.apply(gain.mT, eta.at(posterior.mean)[1])
            result += (by_variance[:, None] * gradient) @ gradient.T
            result += batched.average(
                bent.mT @ posterior.covariance[:, :curved, :curved] @ bent, by_variance
            )
        for j, (a, b) in enumerate(eta.monomials.pairs, 1 + eta.monomials.n_noisy):
            products = gain[:, a, :, None] * gain[:, b, None, :]
            result[model.monomial_of == j] += batched.average(products, score * block.weights)
        return result

    def with_mean_moved(self, a: int, step: float) -> "Calibration":
        means = self.true_values.components.means.copy()
        means[0, a] += step
        components = replace(self.true_values.components, means=means)
        return replace(self, true_values=replace(self.true_values, components=components))
