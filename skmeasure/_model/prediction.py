"""Predictions for noisy rows: the outcome model averaged over X given the readings."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from .._numerics import batched
from .._numerics.batched import Array
from .._numerics.normal_integral import NormalIntegral, integral_size
from .._numerics.quadrature import FixedRule
from .problem import Block, Model, Problem
from .true_values import TrueValues

#: A spline has kinks and a piece between jumps is not normal, however little η varies.
_LEAST_FOR_CURVES = 12


class Predictor(Protocol):
    @property
    def true_values(self) -> TrueValues:
        """The law of X that it averages over."""

    @property
    def nodes(self) -> int:
        """How many values it holds for each row."""

    def predict(self, coef: Array, block: Block) -> Array:
        """On the scale of ``Family.predict``."""


@dataclass(frozen=True)
class PosteriorAverage:
    model: Model
    true_values: TrueValues
    rule: FixedRule

    @property
    def nodes(self) -> int:
        return integral_size(self.model.basis, self.rule)

    def predict(self, coef: Array, block: Block) -> Array:
        return self.model.family.predict_average(self.integrals(coef, block))

    def integrals(self, coef: Array, block: Block) -> Iterator[tuple[Array, NormalIntegral]]:
        """Each component's probability given the readings, and η over its posterior."""
        eta = self.model.eta(coef, block.factors)
        for chance, posterior in zip(*self.true_values.weighted_posteriors(block), strict=True):
            factor = batched.cholesky(posterior.covariance)
            yield chance, NormalIntegral.of(eta, posterior.mean, factor, self.rule, block.rows)


def rule_for(true_values: TrueValues, problem: Problem, coef: Array) -> FixedRule:
    """A rule fine enough for the spread of η given the readings, in all but a few rows."""
    average, spreads = PosteriorAverage(problem.model, true_values, FixedRule(3)), []
    for group in problem.groups:
        mixture = average.integrals(coef, group[:: 1 + len(group) // 500])
        variance = sum(p * _roughness(law) for p, law in mixture)
        spreads.append(np.quantile(variance, 0.95) ** 0.5)
    rule = FixedRule.for_spread(max(spreads) * problem.model.family.steepness)
    return FixedRule(max(rule.order, _LEAST_FOR_CURVES)) if problem.model.basis.curves else rule


def _roughness(law: NormalIntegral) -> Array:
    """About the variance of η."""
    if law.rest is not None:
        return law.mean((law.eta() - law.level) ** 2)
    return (law.slope**2 + 3 * law.bend**2).sum(axis=0)
