"""Cox's partial likelihood with Efron's rule for ties, widened to the conditional score.

In the conditional score a row has other terms, and another risk, at its own event than while it
waits. The intercept has no estimate. It is held at zero, with the information that the events have
on a common rate, so that the layers above need not set it apart.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._numerics.batched import Array
from .risk_sets import RiskSets


@dataclass(frozen=True)
class PartialLikelihood:
    sets: RiskSets
    coef: Array
    #: Shape (terms, rows): at the readings.
    terms: Array
    eta: Array
    #: The same shape: Σb, where Σ is the covariance of the terms' errors. None without error.
    shift: Array | None = None

    @cached_property
    def level(self) -> Array:
        """What is taken from η, so that no risk overflows. It is one number in a group."""
        return self.sets.group_max(self.eta)

    @cached_property
    def _waiting(self) -> tuple[Array, Array]:
        """Each row's weighted risk, and its terms."""
        if self.shift is None:
            return self.sets.weights * np.exp(self.eta - self.level), self.terms
        logs = self.eta - self.level - self.coef @ self.shift / 2
        return self.sets.weights * np.exp(logs), self.terms - self.shift

    @cached_property
    def _failing(self) -> tuple[Array, Array]:
        """The same of each case, at its event."""
        cases = self.sets.cases
        factor = 1 if self.shift is None else np.exp(self.coef @ self.shift[:, cases])
        return self._waiting[0][cases] * factor, self.terms[:, cases]

    @property
    def risks(self) -> Array:
        return self._waiting[0]

    @cached_property
    def tiers(self) -> list[tuple[Array, Array]]:
        return self.sets.row_tiers(self.risks)

    @cached_property
    def _set_tiers(self) -> list[Array]:
        return self.sets.tiers(self.sets.over_cases(self.hazard_increments))

    def _sums(self, waiting: Array, failing: Array) -> Array:
        """For each case, over those at risk at its event."""
        sets = self.sets
        tied = sets.over_cases(waiting[..., sets.cases])
        whole = (
            sets.over_rows(waiting, self.tiers) + (sets.over_cases(failing) - tied) / sets.n_tied
        )
        return whole.take(sets.case_sets, axis=-1) - sets.efron_fraction * tied.take(
            sets.case_sets, axis=-1
        )

    def _shares(self, values: Array) -> tuple[Array, Array]:
        """The transpose of ``_sums``: what the cases' values bring to each row, and each case."""
        sets = self.sets
        waiting = sets.over_sets(sets.over_cases(values), self._set_tiers)
        failing = sets.tied_mean(values)
        efron_fraction = sets.over_cases(values * sets.efron_fraction).take(sets.case_sets, axis=-1)
        waiting[..., sets.cases] -= efron_fraction + failing
        return waiting, failing

    @cached_property
    def _totals(self) -> Array:
        # Rounding in the running sums must not leave less than the case's own risk.
        own = self.sets.tied_mean(self._failing[0]) + 1e-150
        return np.maximum(self._sums(self._waiting[0], self._failing[0]), own)

    @cached_property
    def hazard_increments(self) -> Array:
        """Each case's step in the cumulative hazard of a row whose η is the level."""
        return self.sets.case_weights / self._totals

    @cached_property
    def means(self) -> Array:
        """Shape (terms, cases): of those at risk, by their risks."""
        sums = self._sums(*(risks * terms for risks, terms in (self._waiting, self._failing)))
        return sums / self._totals

    @cached_property
    def _exposures(self) -> tuple[Array, Array]:
        return self._shares(self.hazard_increments)

    @cached_property
    def expected(self) -> Array:
        """Each row's weight times its expected number of events."""
        result = self._waiting[0] * self._exposures[0]
        result[self.sets.cases] += self._failing[0] * self._exposures[1]
        return np.maximum(result, 0)

    @cached_property
    def compensator_score(self) -> Array:
        """The same, with each event counted by how far the row's terms were from the set's."""
        (risks, terms), (own_risks, own_terms) = self._waiting, self._failing
        means, own_means = self._shares(self.hazard_increments * self.means)
        result = risks * (self._exposures[0] * terms - means)
        result[:, self.sets.cases] += own_risks * (self._exposures[1] * own_terms - own_means)
        return result

    @property
    def centred(self) -> Array:
        """Each row's terms, less the mean of those that it was at risk beside."""
        result = self.compensator_score / np.where(self.expected > 1e-200, self.expected, np.inf)
        result[0] = 1
        return result

    @property
    def rate(self) -> float:
        return float(self.sets.case_weights.sum())

    @property
    def log_likelihood(self) -> float:
        sets = self.sets
        own = sets.weights[sets.cases] @ (self.eta - self.level)[sets.cases]
        pin = self.rate * self.coef[0] ** 2 / 2
        return float(own - sets.case_weights @ np.log(self._totals) - pin)

    @property
    def score(self) -> Array:
        (risks, terms), (own_risks, own_terms) = self._waiting, self._failing
        own = self.sets.weights[self.sets.cases] - own_risks * self._exposures[1]
        result = own_terms @ own - terms @ (risks * self._exposures[0])
        return self.pin_score(result)

    def pin_score(self, score: Array) -> Array:
        """Overwrite the intercept's entry, in place, with one that holds the intercept at zero."""
        score[0] = -self.rate * self.coef[0]
        return score

    def pin_information(self, information: Array) -> Array:
        """Overwrite the intercept's row and column, in place, to match ``pin_score``."""
        information[0] = 0
        information[:, 0] = 0
        information[0, 0] = self.rate
        return information

    @property
    def information(self) -> Array:
        """Minus the score's Jacobian, but for Σ itself, which counts against it by
        ``expected_before_event``.
        """
        (_, terms), (own_risks, own_terms), sets = self._waiting, self._failing, self.sets
        slopes, own_slopes = self.means, own_terms
        if self.shift is not None:
            shift = self.shift[:, sets.cases]
            slopes = slopes + sets.tied_mean(own_risks * shift) / self._totals
            own_slopes = own_terms + shift
        result = (terms * self.expected_before_event) @ terms.T
        result += (own_terms * (own_risks * self._exposures[1])) @ own_slopes.T
        result -= (self.means * sets.case_weights) @ slopes.T
        return self.pin_information(result)

    @property
    def expected_before_event(self) -> Array:
        """The part of ``expected`` before a row's own event."""
        return self._waiting[0] * self._exposures[0]

    @cached_property
    def martingale(self) -> Array:
        """Each row's weighted events, less those expected."""
        return self.sets.weights * self.sets.events - self.expected

    @property
    def residuals(self) -> Array:
        """Each row's part in the score, as the derivative in its weight."""
        sets, result = self.sets, -self.compensator_score
        own = self._failing[1] - sets.tied_mean(self.means)
        result[:, sets.cases] += sets.weights[sets.cases] * own
        result[0] = self.martingale
        return result
