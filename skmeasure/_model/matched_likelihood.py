"""The exact conditional likelihood of matched sets with any number of cases.

Given Δ = t + yΣb, a row's odds of being a case are exp(bᵀΔ − bᵀΣb / 2) times its set's constant,
whatever its true terms are. Conditioning on the number of cases removes that constant. With π the
probability that a row is then among the cases, the score is Σ (Δ − Σb)(y − π).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._numerics.batched import Array, sums_by
from .partial_likelihood import PartialLikelihood


@dataclass(frozen=True)
class MatchedLikelihood(PartialLikelihood):
    """With one case in each set this equals ``EfronLikelihood``, which is then faster."""

    @cached_property
    def _log_odds(self) -> Array:
        if self.shift is None:
            return self.eta
        return self.eta + (self.sets.events - 0.5) * (self.coef @ self.shift)

    @cached_property
    def _statistics(self) -> Array:
        """Shape (terms, rows): Δ − Σb."""
        return self.terms if self.shift is None else self.terms - ~self.sets.events * self.shift

    @cached_property
    def _probabilities_and_logs(self) -> tuple[Array, Array]:
        return self.sets.choice_of_cases.evaluate(self._log_odds)

    def _set_totals(self, values: Array) -> Array:
        """For each row, sum the values of its set."""
        groups = self.sets.follow_up.groups
        return sums_by(groups, values).take(groups, axis=-1)

    @cached_property
    def expected(self) -> Array:
        return self.sets.weights * self._probabilities_and_logs[0]

    @property
    def expected_before_event(self) -> Array:
        return np.where(self.sets.events, 0, self.expected)

    @cached_property
    def compensator_score(self) -> Array:
        choice = self.sets.choice_of_cases
        result = np.zeros(self.terms.shape)
        # The first term is the intercept, which is constant.
        result[1:] = choice.times_covariance(self._statistics[1:], self._log_odds)
        return result * self.sets.weights

    @cached_property
    def curvatures(self) -> tuple[Array, Array]:
        """Approximate the outcomes' covariance as Hájek (1964) does, keeping its trace.

        That is exact for a pair, and for any set whose rows have equal odds. Only the leverages and
        the like use it. The information itself is exact.
        """
        probabilities = self._probabilities_and_logs[0]
        variances = probabilities * (1 - probabilities)
        shares = variances / (self._set_totals(variances) + 1e-300)
        centred = self._statistics - self._set_totals(shares * self._statistics)
        centred[0] = 1
        # No row has over half of its set's variance, except by rounding.
        lost_by_centring = np.minimum(self._set_totals(shares**2), 0.5)
        return centred, self.sets.weights * variances / (1 - lost_by_centring)

    @cached_property
    def rate(self) -> float:
        """A set of n rows with k cases says as much as k(n − k) / (n − 1) sets with one case."""
        sets = self.sets
        sizes = np.bincount(sets.follow_up.groups)[sets.follow_up.groups[sets.cases]]
        n_controls = sizes - sets.n_tied[sets.case_sets]
        rate = sets.weights[sets.cases] @ (n_controls / np.maximum(sizes - 1, 1))
        # It must stay positive if separation has left no set with both a case and a control.
        return float(rate or sets.weights.min())

    @property
    def log_likelihood(self) -> float:
        logs = self._probabilities_and_logs[1]
        return float(self.sets.weights @ logs - self.rate * self.coef[0] ** 2 / 2)

    @property
    def score(self) -> Array:
        return self.pin_score(self._statistics @ self.martingale)

    @property
    def information(self) -> Array:
        # The gradients in b of the log odds.
        gradients = self._statistics
        if self.shift is not None:
            gradients = gradients + self.sets.events * self.shift
        return self.pin_information(self.compensator_score @ gradients.T)

    @property
    def residuals(self) -> Array:
        return self.curvatures[0] * self.martingale
