"""Landweber-Fridman's M at a finite t, by Tsiatis's per-subject Monte-Carlo chains.

A chain draws x⁽⁰⁾ given the row, then (y, w) given x and x given (y, w) in turn. The mean of
Σₖ (−θ)ᵏ C(t + 1, k) S*(y⁽ᵏ⁾, x⁽ᵏ⁾) is M.

The weights are large and alternate, so each term's noise matters. If x̂ is a proposal of the
rejection sampler, a its chance of acceptance and x an exact draw, then

    E S*(y, x) = E S*(y, x̂) + E (1 − a)(S*(y, x) − S*(y, x̂)).

The second part is small, as a is near 1. The first is smooth, so it is summed over y and averaged
over an antithetic pair of random numbers that all the steps of a chain share.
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
    model: Model
    working: NormalModel
    theta: float
    t: int

    @property
    def weights(self) -> list[float]:
        return [(-self.theta) ** k * math.comb(self.t + 1, k) for k in range(self.t + 2)]

    def run(self, coef: Array, lanes: Block, seed: list[int]) -> Array:
        """One chain for each row of ``lanes``: its estimate of M."""
        walk = _Walk(self, coef, lanes, np.random.default_rng(seed))
        sign = np.full(len(lanes), sign_of(lanes.y))
        mean = lanes.readings + batched.apply(walk.shrink, walk.centre - lanes.readings)
        x, eta, total = walk.draw(sign, mean)
        envelope, normals = walk.envelope(sign, mean), walk.normals()
        for half in (normals, -normals):
            total += walk.score(sign, walk.point(mean, envelope.propose(half)))[0] / 2
        total += walk.onward(x, eta, self.weights[1:])
        return self.model.per_term(total, lanes.factors)

    def difference(self, step: Array, coef: Array, lanes: Block, seed: list[int]) -> Array:
        """∂M/∂β × step, from two chains with the same random numbers."""
        return (self.run(coef + step, lanes, seed) - self.run(coef - step, lanes, seed)) / 2

    def truncation_bias(
        self, covariate_model: CovariateModel, coef: Array, lanes: Block, seed: list[int]
    ) -> Array:
        """An estimate of E[M | X], which t leaves short of zero, for X drawn from this law."""
        generator = np.random.default_rng(seed)
        probabilities, posteriors = covariate_model.weighted_posteriors(lanes)
        chosen = (probabilities.cumsum(axis=0)[:-1] < generator.random(len(lanes))).sum(axis=0)
        noise = generator.standard_normal(lanes.readings.shape)
        draws = [p.mean + batched.apply(batched.cholesky(p.covariance), noise) for p in posteriors]
        walk, x = _Walk(self, coef, lanes, generator), np.choose(chosen, draws)
        return self.model.per_term(
            walk.onward(x, walk.eta.quadratic(x)[0], self.weights), lanes.factors
        )


class _Walk:
    def __init__(
        self, chains: Chains, coef: Array, lanes: Block, generator: np.random.Generator
    ) -> None:
        self.link, self.generator = chains.model.link, generator
        self.eta = chains.model.eta(coef, lanes)
        self.centre = chains.working.mean(lanes)
        self.shrink = lanes.error @ batched.inverse(chains.working.covariance + lanes.error)
        keep = np.eye(len(self.centre)) - self.shrink
        #: A factor of the covariance of E[X | w] given x.
        self.jitter = keep @ lanes.error_factor
        self.principal = PrincipalAxes.of(self.eta, batched.cholesky(keep @ lanes.error))

    def normals(self) -> Array:
        """Drawn before the rotation to principal axes, so that a flip of one changes nothing."""
        normals, curved = (
            self.generator.standard_normal(self.centre.shape),
            self.eta.basis.n_curved,
        )
        if curved > 1:
            normals[:curved] = batched.apply(self.principal.rotation.mT, normals[:curved])
        return normals

    def score(self, sign: Array | float, x: Array) -> tuple[Array, Array]:
        """S*(y, x) and η(x)."""
        functions = self.eta.basis.expected(x)
        eta = self.eta.of(functions)
        functions *= sign * self.link.log_cdf_slope(sign * eta)
        return functions, eta

    def envelope(self, sign: Array, mean: Array) -> Envelope:
        level, gradient = self.eta.quadratic(mean)
        slope = self.principal.slope(gradient)
        return Envelope.of(self.link, sign * level, sign * slope, sign * self.principal.curvature)

    def point(self, mean: Array, draws: Array) -> Array:
        return mean + batched.apply(self.principal.axes, draws)

    def draw(self, sign: Array, mean: Array) -> tuple[Array, Array, Array]:
        """x given y and a reading with this posterior mean, its η, and the small part."""
        envelope = self.envelope(sign, mean)
        x = self.point(mean, envelope.draw(self.normals(), self.generator.random(len(sign))))
        small, eta = self.score(sign, x)
        proposal = envelope.propose(self.normals())
        small -= self.score(sign, self.point(mean, proposal))[0]
        small *= 1 - envelope.acceptance(proposal)
        return x, eta, small

    def onward(self, x: Array, eta: Array, weights: list[float]) -> Array:
        """Σₖ weightₖ S*(y⁽ᵏ⁾, x⁽ᵏ⁾) over the steps after x."""
        link, normal = self.link, self.generator.standard_normal
        total = np.zeros((len(self.eta.basis), len(eta)))
        jitter, normals = batched.apply(self.jitter, normal(x.shape)), self.normals()
        for weight in weights:
            risk = link.cdf(eta)
            expected = x + batched.apply(self.shrink, self.centre - x)
            for mean, half in ((expected + jitter, normals), (expected - jitter, -normals)):
                level, gradient = self.eta.quadratic(mean)
                slope = self.principal.slope(gradient)
                for s, probability in ((1.0, risk), (-1.0, 1 - risk)):
                    envelope = Envelope.of(link, s * level, s * slope, s * self.principal.curvature)
                    score = self.score(s, self.point(mean, envelope.propose(half)))[0]
                    score *= weight / 2 * probability
                    total += score
            sign = 2.0 * (self.generator.random(len(eta)) < risk) - 1
            x, eta, small = self.draw(sign, expected + batched.apply(self.jitter, normal(x.shape)))
            total += weight * small
        return total
