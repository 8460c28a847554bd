"""Estimate Landweber-Fridman's M at a finite t, by Tsiatis's per-subject Monte-Carlo chains.

A chain draws x⁽⁰⁾ given the row, then (y, w) given x and x given (y, w) in turn. The mean of
Σₖ (−θ)ᵏ C(t + 1, k) S*(y⁽ᵏ⁾, x⁽ᵏ⁾) is M.

The weights are large and alternate, so each term's noise matters. If x̂ is a proposal of the
rejection sampler, a its probability of acceptance and x an exact draw, then

    E S*(y, x) = E S*(y, x̂) + E (1 − a)(S*(y, x) − S*(y, x̂)).

The second part, the remainder, is small because a is near 1. The first is smooth, so it is summed
over y and averaged over an antithetic pair of random numbers that all the steps of a chain share.
"""

import math
from dataclasses import dataclass

import numpy as np

from ..._model.binomial import sign_of
from ..._model.block import Block
from ..._model.covariate_model import CovariateModel
from ..._model.model import Model
from ..._numerics import batched
from ..._numerics.basis import PrincipalAxes
from ..._numerics.batched import Array
from .rejection import Envelope
from .working_model import NormalModel


@dataclass(frozen=True)
class Chains:
    """Its methods run one chain for each row of ``rows``, and return the shape (terms, rows)."""

    model: Model
    working: NormalModel
    theta: float
    t: int

    @property
    def weights(self) -> list[float]:
        return [(-self.theta) ** k * math.comb(self.t + 1, k) for k in range(self.t + 2)]

    def scores(self, coef: Array, rows: Block, seed: list[int]) -> Array:
        """Estimate M."""
        sampler = _Sampler(self, coef, rows, np.random.default_rng(seed))
        sign = np.full(len(rows), sign_of(rows.y))
        mean = sampler.posterior_mean(rows.readings)
        x, eta, total = sampler.draw(sign, mean)
        envelope = sampler.envelope(sign, mean)
        normals = sampler.normals()
        for antithetic in (normals, -normals):
            total += sampler.score(sign, sampler.to_x(mean, envelope.propose(antithetic)))[0] / 2
        total += sampler.later_steps(x, eta, self.weights[1:])
        return self.model.per_term(total, rows.factors)

    def difference(self, step: Array, coef: Array, rows: Block, seed: list[int]) -> Array:
        """Estimate ∂M/∂β × step, from two chains with the same random numbers."""
        return (self.scores(coef + step, rows, seed) - self.scores(coef - step, rows, seed)) / 2

    def truncation_bias(
        self, covariate_model: CovariateModel, coef: Array, rows: Block, seed: list[int]
    ) -> Array:
        """Estimate E[M | X], for an X drawn given each reading from the fitted distribution."""
        generator = np.random.default_rng(seed)
        probabilities, posteriors = covariate_model.weighted_posteriors(rows)
        component = (probabilities.cumsum(axis=0)[:-1] < generator.random(len(rows))).sum(axis=0)
        noise = generator.standard_normal(rows.readings.shape)
        draws = [p.mean + batched.apply(batched.cholesky(p.covariance), noise) for p in posteriors]
        x = np.choose(component, draws)
        sampler = _Sampler(self, coef, rows, generator)
        total = sampler.later_steps(x, sampler.eta.quadratic(x)[0], self.weights)
        return self.model.per_term(total, rows.factors)


class _Sampler:
    """The draws of a chain. ``sign`` is y as ±1, and ``mean`` is E[X | w] in the working model."""

    def __init__(
        self, chains: Chains, coef: Array, rows: Block, generator: np.random.Generator
    ) -> None:
        self.link = chains.model.link
        self.generator = generator
        self.eta = chains.model.eta(coef, rows)
        self.prior_mean = chains.working.mean(rows)
        self.shrinkage = rows.error @ batched.inverse(chains.working.covariance + rows.error)
        reliability = np.eye(len(self.prior_mean)) - self.shrinkage
        #: A factor of the covariance of E[X | w] given x.
        self.mean_factor = reliability @ rows.error_factor
        #: On these axes, X given w is standard normal and η has no cross-products.
        self.principal = PrincipalAxes.of(self.eta, batched.cholesky(reliability @ rows.error))

    def posterior_mean(self, readings: Array) -> Array:
        return readings + batched.apply(self.shrinkage, self.prior_mean - readings)

    def normals(self) -> Array:
        """Draw before rotating to the principal axes, so that flipping one changes nothing."""
        normals = self.generator.standard_normal(self.prior_mean.shape)
        n_curved = self.eta.basis.n_curved
        if n_curved > 1:
            normals[:n_curved] = batched.apply(self.principal.rotation.mT, normals[:n_curved])
        return normals

    def score(self, sign: Array | float, x: Array) -> tuple[Array, Array]:
        """Return S*(y, x) and η(x)."""
        functions = self.eta.basis.expected(x)
        eta = self.eta.of(functions)
        functions *= sign * self.link.log_cdf_slope(sign * eta)
        return functions, eta

    def envelope(self, sign: Array, mean: Array) -> Envelope:
        level, gradient = self.eta.quadratic(mean)
        slope = self.principal.slope(gradient)
        return Envelope.of(self.link, sign * level, sign * slope, sign * self.principal.curvature)

    def to_x(self, mean: Array, standardised: Array) -> Array:
        return mean + batched.apply(self.principal.axes, standardised)

    def draw(self, sign: Array, mean: Array) -> tuple[Array, Array, Array]:
        """Return an exact x given (y, w), its η, and the remainder (1 − a)(S*(x) − S*(x̂))."""
        envelope = self.envelope(sign, mean)
        x = self.to_x(mean, envelope.draw(self.normals(), self.generator.random(len(sign))))
        remainder, eta = self.score(sign, x)
        proposal = envelope.propose(self.normals())
        remainder -= self.score(sign, self.to_x(mean, proposal))[0]
        remainder *= 1 - envelope.acceptance(proposal)
        return x, eta, remainder

    def _reading_noise(self) -> Array:
        """Draw what a new reading's error adds to E[X | w]."""
        normals = self.generator.standard_normal(self.prior_mean.shape)
        return batched.apply(self.mean_factor, normals)

    def later_steps(self, x: Array, eta: Array, weights: list[float]) -> Array:
        """Return Σₖ weightₖ S*(y⁽ᵏ⁾, x⁽ᵏ⁾) over the steps that follow x."""
        link, curvature = self.link, self.principal.curvature
        total = np.zeros((len(self.eta.basis), len(eta)))
        noise = self._reading_noise()
        normals = self.normals()
        for weight in weights:
            risk = link.cdf(eta)
            centre = self.posterior_mean(x)
            # The smooth part, over the antithetic pair and both outcomes.
            for mean, antithetic in ((centre + noise, normals), (centre - noise, -normals)):
                level, gradient = self.eta.quadratic(mean)
                slope = self.principal.slope(gradient)
                for s, probability in ((1.0, risk), (-1.0, 1 - risk)):
                    envelope = Envelope.of(link, s * level, s * slope, s * curvature)
                    score = self.score(s, self.to_x(mean, envelope.propose(antithetic)))[0]
                    score *= weight / 2 * probability
                    total += score
            sign = 2.0 * (self.generator.random(len(eta)) < risk) - 1
            x, eta, remainder = self.draw(sign, centre + self._reading_noise())
            total += weight * remainder
        return total
