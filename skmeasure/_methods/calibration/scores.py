"""The calibrated score: Σ E[terms | W, Z] S(Y, η̃) = 0, for a normal X given Z.

The three forms differ in η̃, the one linear predictor that stands for a row's uncertain η. Each
also gives η̃'s derivative in C, the covariance of X, by way of V = Var(X | W). That moves by
G dC Gᵀ, where G is the gain. In the shapes, q counts the terms and k the noisy variables.
"""

from dataclasses import dataclass

import numpy as np

from ..._model.problem import Block, Model
from ..._model.true_values import Posterior, TrueValues
from ..._numerics import batched
from ..._numerics.batched import Array
from ..._numerics.normal_integral import NormalIntegral, WeightedMoments, integral_dimension
from ..._numerics.quadratic import Quadratic
from ..._numerics.quadrature import Rule


@dataclass(frozen=True)
class Calibration:
    """Plain calibration: η̃ = E[η]."""

    model: Model
    true_values: TrueValues

    def __call__(self, eta: Quadratic, block: Block) -> Array:
        (posterior,) = self.true_values.posteriors(block)
        monomials = eta.monomials.expected(posterior.mean, posterior.covariance)
        monomials *= self.model.family.score(block.y, self.predictor(eta, posterior, block))
        return monomials

    @property
    def nodes(self) -> int:
        return 1

    def predict(self, coef: Array, block: Block) -> Array:
        eta, (posterior,) = self.model.eta(coef, block.factors), self.true_values.posteriors(block)
        return self.model.family.predict(self.predictor(eta, posterior, block))

    def predictor(self, eta: Quadratic, posterior: Posterior, block: Block) -> Array:
        return eta.at(posterior.mean)[0] + 0.5 * _bend(eta, posterior).trace(axis1=1, axis2=2)

    def by_covariance(
        self, eta: Quadratic, posterior: Posterior, block: Block, gain: Array, weights: Array
    ) -> Array:
        """For each of q sets of weights on the rows, the weighted sum of ∂η̃/∂C: (q, k, k)."""
        # E[η] holds ½ tr(H V), where H is η's Hessian.
        curved = gain[:, : eta.monomials.n_curved]
        return batched.average(curved.mT @ eta.hessian @ curved, weights / 2)


@dataclass(frozen=True)
class ApproximateRefinement(Calibration):
    """The slides' formula: η̃ = E[η] / √(1 + Var(η) / c²), where F(u) ≈ Φ(u / c)."""

    def predictor(self, eta: Quadratic, posterior: Posterior, block: Block) -> Array:
        return super().predictor(eta, posterior, block) / self._divisor(eta, posterior)

    def by_covariance(
        self, eta: Quadratic, posterior: Posterior, block: Block, gain: Array, weights: Array
    ) -> Array:
        curved, divisor = eta.monomials.n_curved, self._divisor(eta, posterior)
        result = super().by_covariance(eta, posterior, block, gain, weights / divisor)
        by_variance = -weights * self.predictor(eta, posterior, block)
        by_variance /= 2 * (divisor * self.model.link.normal_scale) ** 2
        gradient = batched.apply(gain.mT, eta.at(posterior.mean)[1])
        result += (by_variance[:, None] * gradient) @ gradient.T
        bent, variance = eta.hessian @ gain[:, :curved], posterior.covariance[:, :curved, :curved]
        return result + batched.average(bent.mT @ variance @ bent, by_variance)

    def _divisor(self, eta: Quadratic, posterior: Posterior) -> Array:
        # Var(η) = gᵀ V g + ½ tr(H V H V), where g is η's gradient.
        gradient, bend = eta.at(posterior.mean)[1], _bend(eta, posterior)
        variance = batched.dot(gradient, batched.apply(posterior.covariance, gradient))
        variance += 0.5 * (bend * bend.mT).sum(axis=(1, 2))
        return np.sqrt(1 + variance / self.model.link.normal_scale**2)


@dataclass(frozen=True)
class Refinement(Calibration):
    """F(η̃) = E[F(η)], by quadrature."""

    rule: Rule

    @property
    def nodes(self) -> int:
        return self.rule.size(integral_dimension(self.model.monomials))

    def predictor(self, eta: Quadratic, posterior: Posterior, block: Block) -> Array:
        integral, sign, chances = self._chances(eta, posterior, block)
        return sign * self.model.link.quantile(_inside(integral.nodes.weights @ chances))

    def by_covariance(
        self, eta: Quadratic, posterior: Posterior, block: Block, gain: Array, weights: Array
    ) -> Array:
        # By Stein's identity, ∂E[f]/∂V = ½ V⁻¹ E[f ((X − m)(X − m)ᵀ − V)] V⁻¹. And V⁻¹ G = C⁻¹.
        link, classical = self.model.link, self.model.classical
        integral, sign, chances = self._chances(eta, posterior, block)
        moments = WeightedMoments.of(chances, integral.nodes, integral.loadings)
        chance = _inside(moments.total)
        density = chance * link.log_cdf_slope(link.quantile(chance))
        excess = np.tensordot(
            weights * (sign / density), moments.excess_covariance(classical), (1, 2)
        )
        precision = batched.inverse(self.true_values.components.covariances)[0][:, classical]
        return 0.5 * precision @ excess @ precision.T

    def _chances(
        self, eta: Quadratic, posterior: Posterior, block: Block
    ) -> tuple[NormalIntegral, Array, Array]:
        """F(sign × η) at the nodes. The sign picks the less likely class, for precision."""
        factor = batched.cholesky(posterior.covariance)
        integral = NormalIntegral.of(eta, posterior.mean, factor, self.rule, block.rows)
        sign = 1 - 2.0 * (integral.level > 0)
        return integral, sign, self.model.link.cdf(integral.eta(sign))


def _bend(eta: Quadratic, posterior: Posterior) -> Array:
    """H V, in the curved variables."""
    curved = eta.monomials.n_curved
    return eta.hessian @ posterior.covariance[:, :curved, :curved]


def _inside(probability: Array) -> Array:
    return np.clip(probability, 1e-300, 1 - 1e-16)
