"""P(Y = 1 | W, Z): the outcome model averaged over X given the readings."""

from dataclasses import dataclass

import numpy as np

from .._numerics import batched
from .._numerics.batched import Array
from .._numerics.normal_integral import NormalIntegral, integral_dimension
from .._numerics.quadrature import FixedRule
from .problem import Block, Model, Problem
from .true_values import TrueValues


@dataclass(frozen=True)
class PosteriorAverage:
    model: Model
    true_values: TrueValues
    rule: FixedRule

    @property
    def nodes(self) -> int:
        return self.rule.size(integral_dimension(self.model.monomials))

    def log_odds(self, coef: Array, block: Block) -> Array:
        eta = self.model.eta(coef, block.factors)
        shares, posteriors = self.true_values.weighted_posteriors(block)
        chances = np.zeros((2, len(block)))
        for share, posterior in zip(shares, posteriors, strict=True):
            factor = batched.cholesky(posterior.covariance)
            integral = NormalIntegral.of(eta, posterior.mean, factor, self.rule, block.rows)
            # Integrating the smaller of the two probabilities keeps both precise.
            likely = integral.level > 0
            smaller = integral.nodes.weights @ self.model.link.probability(
                integral.eta(1 - 2.0 * likely)
            )
            larger = 1 - smaller
            chances[0] += share * np.where(likely, smaller, larger)
            chances[1] += share * np.where(likely, larger, smaller)
        return np.log((chances[1] + 1e-300) / (chances[0] + 1e-300))


def rule_for(true_values: TrueValues, problem: Problem, coef: Array) -> FixedRule:
    """A rule fine enough for the spread of η given the readings, in all but a few rows."""
    spreads = []
    for group in problem.groups:
        block = group[:: 1 + len(group) // 500]
        eta = problem.model.eta(coef, block.factors)
        shares, posteriors = true_values.weighted_posteriors(block)
        variance = np.zeros(len(block))
        for share, posterior in zip(shares, posteriors, strict=True):
            factor = batched.cholesky(posterior.covariance)
            integral = NormalIntegral.of(eta, posterior.mean, factor, FixedRule(1), block.rows)
            variance += share * (integral.slope**2 + 3 * integral.bend**2).sum(axis=0)
        spreads.append(np.quantile(variance, 0.95) ** 0.5)
    return FixedRule.for_spread(max(spreads) * 1.7 / problem.model.link.normal_scale)
