"""The calibrated score, Σ E[terms | W, Z] S(Y, η̃), where X given the exact columns Z is normal.

S is the ordinary score, and η̃ is the one value that stands for a row's uncertain η. The three
forms differ in η̃. Each also gives η̃'s derivative in C, where Var(X | Z) = D C D and D is diagonal
with the row's scales. That acts through V = Var(X | W, Z), which moves by G dC Gᵀ, where the gain
G is Σ (D C D + Σ)⁻¹ D for the error covariance Σ. F is the inverse link. In the shapes, q counts
the terms and k the noisy variables.
"""

from dataclasses import dataclass

import numpy as np

from ..._model.block import Block
from ..._model.covariate_model import CovariateModel, Posterior
from ..._model.model import Model
from ..._numerics import batched
from ..._numerics.basis import Eta
from ..._numerics.batched import Array
from ..._numerics.normal_integral import NormalIntegral, integral_size
from ..._numerics.quadrature import Rule
from ..._solve.jacobian import Tilt


@dataclass(frozen=True)
class Calibration:
    """Plain calibration: η̃ = E[η]."""

    model: Model
    covariate_model: CovariateModel

    def __call__(self, eta: Eta, block: Block) -> Array:
        (posterior,) = self.covariate_model.posteriors(block)
        functions = eta.basis.expected(posterior.mean, posterior.covariance)
        functions *= self.model.family.score(block.y, self.linear_predictor(eta, posterior, block))
        return functions

    def tilt(self, eta: Eta, block: Block) -> Tilt:
        (posterior,) = self.covariate_model.posteriors(block)
        return Tilt(
            mean=posterior.mean,
            covariance=posterior.covariance,
            score_covariance=np.zeros_like(posterior.covariance),
        )

    @property
    def nodes(self) -> int:
        """The number of quadrature nodes in each row."""
        return 1

    def predict(self, coef: Array, block: Block) -> Array:
        eta = self.model.eta(coef, block)
        (posterior,) = self.covariate_model.posteriors(block)
        return self.model.family.predict(self.linear_predictor(eta, posterior, block))

    def linear_predictor(self, eta: Eta, posterior: Posterior, block: Block) -> Array:
        return eta.of(eta.basis.expected(posterior.mean, posterior.covariance))

    def by_covariance(
        self, eta: Eta, posterior: Posterior, block: Block, gain: Array, weights: Array
    ) -> Array:
        """Sum ∂η̃/∂C over the rows, with weights of shape (q, rows), to give (q, k, k)."""
        result = np.zeros((len(weights), *gain.shape[1:]))
        for j, a, b, slope in eta.basis.by_covariance(posterior.mean, posterior.covariance):
            result += covariance_derivative(gain, a, b, weights * (slope * eta.coefficient(j)))
        return result


@dataclass(frozen=True)
class ApproximateRefinement(Calibration):
    """Refined calibration in closed form: η̃ = E[η] / √(1 + Var(η) / c²), where F(u) ≈ Φ(u / c)."""

    def linear_predictor(self, eta: Eta, posterior: Posterior, block: Block) -> Array:
        return super().linear_predictor(eta, posterior, block) / self._divisor(eta, posterior)

    def by_covariance(
        self, eta: Eta, posterior: Posterior, block: Block, gain: Array, weights: Array
    ) -> Array:
        curved = eta.basis.n_curved
        divisor = self._divisor(eta, posterior)
        result = super().by_covariance(eta, posterior, block, gain, weights / divisor)
        by_variance = -weights * self.linear_predictor(eta, posterior, block)
        by_variance /= 2 * (divisor * self.model.link.normal_scale) ** 2
        gradient = batched.apply(gain.mT, eta.quadratic(posterior.mean)[1])
        result += batched.average(batched.outer(gradient), by_variance)
        hessian_gain = eta.hessian @ gain[:, :curved]
        variance = posterior.covariance[:, :curved, :curved]
        return result + batched.average(hessian_gain.mT @ variance @ hessian_gain, by_variance)

    def _divisor(self, eta: Eta, posterior: Posterior) -> Array:
        # Var(η) = gᵀ V g + ½ tr(H V H V), where η has the gradient g and the Hessian H.
        curved = eta.basis.n_curved
        gradient = eta.quadratic(posterior.mean)[1]
        curvature = eta.hessian @ posterior.covariance[:, :curved, :curved]
        variance = batched.dot(gradient, batched.apply(posterior.covariance, gradient))
        variance += 0.5 * (curvature * curvature.mT).sum(axis=(1, 2))
        return np.sqrt(1 + variance / self.model.link.normal_scale**2)


@dataclass(frozen=True)
class Refinement(Calibration):
    """Refined calibration by quadrature: F(η̃) = E[F(η)]."""

    rule: Rule

    @property
    def nodes(self) -> int:
        return integral_size(self.model.basis, self.rule)

    def linear_predictor(self, eta: Eta, posterior: Posterior, block: Block) -> Array:
        integral, sign, probabilities = self._probabilities(eta, posterior, block)
        return sign * self.model.link.quantile(_clipped(integral.mean(probabilities)))

    def by_covariance(
        self, eta: Eta, posterior: Posterior, block: Block, gain: Array, weights: Array
    ) -> Array:
        # By Stein's identity, ∂E[f]/∂V = ½ V⁻¹ E[f ((X − m)(X − m)ᵀ − V)] V⁻¹.
        # And V⁻¹ G = D⁻¹ C⁻¹.
        link = self.model.link
        classical = self.model.measurement.classical
        integral, sign, probabilities = self._probabilities(eta, posterior, block)
        moments = integral.moments(probabilities)
        probability = _clipped(moments.total)
        density = probability * link.log_cdf_slope(link.quantile(probability))
        scales = self.covariate_model.scales(block)[classical]
        by_row = moments.excess_covariance(classical) / (scales[:, None] * scales)
        excess = np.tensordot(weights * (sign / density), by_row, (1, 2))
        precision = batched.inverse(self.covariate_model.components.covariances)[0][:, classical]
        return 0.5 * precision @ excess @ precision.T

    def _probabilities(
        self, eta: Eta, posterior: Posterior, block: Block
    ) -> tuple[NormalIntegral, Array, Array]:
        """Return the rule, a sign and F(sign × η) at the nodes.

        The sign picks the less likely class, whose probability keeps its precision.
        """
        factor = batched.cholesky(posterior.covariance)
        integral = NormalIntegral.of(eta, posterior.mean, factor, self.rule, block.rows)
        sign = 1 - 2.0 * (integral.level > 0)
        return integral, sign, self.model.link.cdf(integral.eta(sign))


def covariance_derivative(gain: Array, a: int, b: int, weights: Array) -> Array:
    """Sum ∂V[a, b]/∂C over the rows, with each set of weights."""
    return batched.average(gain[:, a, :, None] * gain[:, b, None, :], weights)


def _clipped(probability: Array) -> Array:
    return np.clip(probability, 1e-300, 1 - 1e-16)
