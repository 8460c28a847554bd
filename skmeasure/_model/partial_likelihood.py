"""Cox's partial likelihood, extended to the conditional score.

Let a row have terms t, whose errors have covariance Σ, and let b hold the coefficients. In the
conditional score the row has the terms t − Σb and the risk exp(η − bᵀΣb / 2) before its event, and
the terms t and the risk exp(η + bᵀΣb / 2) at its event. With Σ = 0 this is the usual likelihood.

The intercept has no estimate. It is pinned at zero, with the information that the events have
about a common rate, so that other code can treat it like any other term.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._numerics.batched import Array
from .risk_sets import RiskSets


class _AtRisk(NamedTuple):
    #: Shape (rows,): the sampling weight times the relative risk.
    risks: Array
    #: Shape (terms, rows).
    terms: Array


@dataclass(frozen=True)
class PartialLikelihood(ABC):
    """The probability that the events fall on the rows that had them, given the risk sets."""

    sets: RiskSets
    coef: Array
    #: Shape (terms, rows): the terms at the readings.
    terms: Array
    eta: Array
    #: Shape (terms, rows): Σb. It is None for the ordinary partial likelihood.
    shift: Array | None = None

    @cached_property
    def level(self) -> Array:
        """The largest η in each row's group, which is subtracted so that no risk overflows."""
        return self.sets.group_max(self.eta)

    @property
    @abstractmethod
    def log_likelihood(self) -> float:
        """The weighted mean over the rows."""

    @property
    @abstractmethod
    def score(self) -> Array:
        """The conditional score. With no shift it is the log-likelihood's gradient."""

    @property
    @abstractmethod
    def information(self) -> Array:
        """Minus the score's Jacobian, except for the term −Σ × ``expected_before_event``."""

    @property
    @abstractmethod
    def residuals(self) -> Array:
        """Shape (terms, rows): each row's weight times its score residual."""

    @property
    @abstractmethod
    def expected(self) -> Array:
        """Each row's weight times its expected number of events."""

    @property
    @abstractmethod
    def expected_before_event(self) -> Array:
        """The part of ``expected`` before a row's own event."""

    @property
    @abstractmethod
    def compensator_score(self) -> Array:
        """Shape (terms, rows): minus the score's derivative in each row's η."""

    @property
    @abstractmethod
    def curvatures(self) -> tuple[Array, Array]:
        """Centred terms and row weights, whose Gram matrix is about the information."""

    @property
    @abstractmethod
    def rate(self) -> float:
        """The intercept's information."""

    @cached_property
    def martingale(self) -> Array:
        """Each row's weighted martingale residual: its events less those expected."""
        return self.sets.weights * self.sets.events - self.expected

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


@dataclass(frozen=True)
class EfronLikelihood(PartialLikelihood):
    """The partial likelihood with Efron's rule for ties."""

    @cached_property
    def _before_event(self) -> _AtRisk:
        """Every row's risk and terms, at any time but that of its own event."""
        if self.shift is None:
            return _AtRisk(self.sets.weights * np.exp(self.eta - self.level), self.terms)
        logs = self.eta - self.level - self.coef @ self.shift / 2
        return _AtRisk(self.sets.weights * np.exp(logs), self.terms - self.shift)

    @cached_property
    def _at_event(self) -> _AtRisk:
        """Each case's risk and terms at its own event."""
        cases = self.sets.cases
        factor = 1 if self.shift is None else np.exp(self.coef @ self.shift[:, cases])
        return _AtRisk(self.risks[cases] * factor, self.terms[:, cases])

    @property
    def risks(self) -> Array:
        return self._before_event.risks

    @cached_property
    def tiers(self) -> list[tuple[Array, Array]]:
        return self.sets.row_tiers(self.risks)

    @cached_property
    def _set_tiers(self) -> list[Array]:
        return self.sets.tiers(self.sets.over_cases(self.hazard_increments))

    def _over_risk_set(self, before_event: Array, at_event: Array) -> Array:
        """For each case, sum over its risk set by Efron's rule, given rows' and cases' values."""
        sets = self.sets
        tied = sets.over_cases(before_event[..., sets.cases])
        totals = sets.over_rows(before_event, self.tiers)
        totals = totals + (sets.over_cases(at_event) - tied) / sets.n_tied
        departed = sets.efron_fraction * tied.take(sets.case_sets, axis=-1)
        return totals.take(sets.case_sets, axis=-1) - departed

    def _over_time_at_risk(self, values: Array) -> tuple[Array, Array]:
        """Sum the cases' values over each row's time before its event, and at each case's event.

        This is the transpose of ``_over_risk_set``.
        """
        sets = self.sets
        before_event = sets.over_sets(sets.over_cases(values), self._set_tiers)
        at_event = sets.tied_mean(values)
        departed = sets.over_cases(values * sets.efron_fraction).take(sets.case_sets, axis=-1)
        before_event[..., sets.cases] -= departed + at_event
        return before_event, at_event

    @cached_property
    def _total_risks(self) -> Array:
        # Rounding in the cumulative sums must not leave less than the case's own risk.
        floor = self.sets.tied_mean(self._at_event.risks) + 1e-150
        return np.maximum(self._over_risk_set(self.risks, self._at_event.risks), floor)

    @cached_property
    def hazard_increments(self) -> Array:
        """Each case's step in the cumulative hazard of a row whose η is ``level``."""
        return self.sets.case_weights / self._total_risks

    @cached_property
    def means(self) -> Array:
        """Shape (terms, cases): the risk-weighted mean of the terms in each case's set."""
        before_event = self.risks * self._before_event.terms
        at_event = self._at_event.risks * self._at_event.terms
        return self._over_risk_set(before_event, at_event) / self._total_risks

    @cached_property
    def _cumulative_hazards(self) -> tuple[Array, Array]:
        return self._over_time_at_risk(self.hazard_increments)

    @property
    def expected_before_event(self) -> Array:
        return self.risks * self._cumulative_hazards[0]

    @property
    def _expected_at_event(self) -> Array:
        return self._at_event.risks * self._cumulative_hazards[1]

    @cached_property
    def expected(self) -> Array:
        result = self.expected_before_event
        result[self.sets.cases] += self._expected_at_event
        return np.maximum(result, 0)

    @cached_property
    def compensator_score(self) -> Array:
        """Shape (terms, rows): the integral of a row's terms less the set's mean, by its hazard."""
        hazard, event_hazard = self._cumulative_hazards
        means, event_means = self._over_time_at_risk(self.hazard_increments * self.means)
        result = self.risks * (hazard * self._before_event.terms - means)
        event_risks, event_terms = self._at_event
        result[:, self.sets.cases] += event_risks * (event_hazard * event_terms - event_means)
        return result

    @property
    def curvatures(self) -> tuple[Array, Array]:
        """A row's terms are centred at the mean of the terms in the risk sets that it was in."""
        result = self.compensator_score / np.where(self.expected > 1e-200, self.expected, np.inf)
        result[0] = 1
        return result, self.expected

    @property
    def rate(self) -> float:
        """The weighted proportion of events."""
        return float(self.sets.case_weights.sum())

    @property
    def log_likelihood(self) -> float:
        sets = self.sets
        numerator = sets.weights[sets.cases] @ (self.eta - self.level)[sets.cases]
        pin = self.rate * self.coef[0] ** 2 / 2
        return float(numerator - sets.case_weights @ np.log(self._total_risks) - pin)

    @property
    def score(self) -> Array:
        at_event = self.sets.weights[self.sets.cases] - self._expected_at_event
        before_event = self._before_event.terms @ self.expected_before_event
        return self.pin_score(self._at_event.terms @ at_event - before_event)

    @property
    def information(self) -> Array:
        sets = self.sets
        terms = self._before_event.terms
        event_risks, event_terms = self._at_event
        # The gradients in b of the log risk: of each case's set, and of the case at its event.
        set_gradients = self.means
        event_gradients = event_terms
        if self.shift is not None:
            shift = self.shift[:, sets.cases]
            set_gradients = self.means + sets.tied_mean(event_risks * shift) / self._total_risks
            event_gradients = event_terms + shift
        result = (terms * self.expected_before_event) @ terms.T
        result += (event_terms * self._expected_at_event) @ event_gradients.T
        result -= (self.means * sets.case_weights) @ set_gradients.T
        return self.pin_information(result)

    @property
    def residuals(self) -> Array:
        sets = self.sets
        result = -self.compensator_score
        schoenfeld = self._at_event.terms - sets.tied_mean(self.means)
        result[:, sets.cases] += sets.weights[sets.cases] * schoenfeld
        result[0] = self.martingale
        return result
