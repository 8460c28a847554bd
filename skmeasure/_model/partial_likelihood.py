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

from .._numerics.batched import Array, gram
from .block import BLOCK_VALUES
from .risk_sets import RiskSets


class Shift(NamedTuple):
    """Σb, which is zero in the terms that have no error."""

    #: The positions of the other terms, and their values, with shape (those terms, rows).
    terms: Array
    values: Array


@dataclass(frozen=True)
class PartialLikelihood(ABC):
    """The probability that the events fall on the rows that had them, given the risk sets."""

    sets: RiskSets
    coef: Array
    #: Shape (terms, rows): the terms at the readings.
    terms: Array
    eta: Array
    #: It is None for the ordinary partial likelihood.
    noisy: Shift | None = None

    @cached_property
    def shift(self) -> Array | None:
        """Σb for all the terms, with shape (terms, rows)."""
        if self.noisy is None:
            return None
        result = np.zeros(self.terms.shape)
        result[self.noisy.terms] = self.noisy.values
        return result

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
    def _shift(self) -> Shift:
        return self.noisy or Shift(np.zeros(0, int), np.zeros((0, len(self.eta))))

    @cached_property
    def _error_variances(self) -> Array:
        """Each row's bᵀΣb."""
        return self.coef[self._shift.terms] @ self._shift.values

    @cached_property
    def risks(self) -> Array:
        """Each row's weight times its relative risk, at any time but that of its own event."""
        return self.sets.weights * np.exp(self.eta - self.level - self._error_variances / 2)

    @cached_property
    def _event_risks(self) -> Array:
        """The same for each case, at its own event."""
        cases = self.sets.cases
        return self.risks[cases] * np.exp(self._error_variances[cases])

    @cached_property
    def _case_terms(self) -> Array:
        return self.terms.take(self.sets.cases, axis=1)

    @cached_property
    def tiers(self) -> list[tuple[Array, Array]]:
        return self.sets.row_tiers(self.risks)

    @cached_property
    def _set_tiers(self) -> list[Array]:
        return self.sets.tiers(self.sets.over_cases(self.hazard_increments))

    def _over_risk_set(self, before_event: Array, at_event: Array) -> Array:
        """For each case, sum over its risk set by Efron's rule, given rows' and cases' values."""
        sets = self.sets
        tied = sets.over_cases(before_event.take(sets.cases, axis=-1))
        totals = sets.over_rows(before_event, self.tiers)
        if not sets.has_ties:
            return totals + (at_event - tied)
        totals = totals + (sets.over_cases(at_event) - tied) / sets.n_tied
        return sets.for_cases(totals) - sets.efron_fraction * sets.for_cases(tied)

    def _over_time_at_risk(self, values: Array) -> tuple[Array, Array]:
        """Sum the cases' values over each row's time before its event, and at each case's event.

        This is the transpose of ``_over_risk_set``.
        """
        sets = self.sets
        before_event = sets.over_sets(sets.over_cases(values), self._set_tiers)
        at_event = sets.tied_mean(values)
        not_before = at_event
        if sets.has_ties:
            not_before = at_event + sets.for_cases(sets.over_cases(values * sets.efron_fraction))
        sets.add_to_cases(before_event, -not_before)
        return before_event, at_event

    @cached_property
    def _total_risks(self) -> Array:
        # Rounding in the cumulative sums must not leave less than the case's own risk.
        floor = self.sets.tied_mean(self._event_risks) + 1e-150
        return np.maximum(self._over_risk_set(self.risks, self._event_risks), floor)

    @cached_property
    def hazard_increments(self) -> Array:
        """Each case's step in the cumulative hazard of a row whose η is ``level``."""
        return self.sets.case_weights / self._total_risks

    @cached_property
    def means(self) -> Array:
        """Shape (terms, cases): the risk-weighted mean of the terms in each case's set."""
        result = np.empty(self._case_terms.shape)
        for terms in self._batches:
            before_event = self.risks * self._before_event(terms)
            at_event = self._event_risks * self._case_terms[terms]
            result[terms] = self._over_risk_set(before_event, at_event) / self._total_risks
        return result

    @property
    def _batches(self) -> list[slice]:
        """Split the terms, so that the arrays of one batch stay in the cache."""
        size = max(BLOCK_VALUES // len(self.eta), 1)
        return [slice(start, start + size) for start in range(0, len(self.terms), size)]

    def _before_event(self, batch: slice) -> Array:
        """Return some of the terms t − Σb, which a row has at any time but that of its event."""
        noisy, shift = self._shift
        is_in_batch = (batch.start <= noisy) & (noisy < batch.stop)
        if not is_in_batch.any():
            return self.terms[batch]
        result = self.terms[batch].copy()
        result[noisy[is_in_batch] - batch.start] -= shift[is_in_batch]
        return result

    @cached_property
    def _cumulative_hazards(self) -> tuple[Array, Array]:
        return self._over_time_at_risk(self.hazard_increments)

    @cached_property
    def expected_before_event(self) -> Array:
        return self.risks * self._cumulative_hazards[0]

    @cached_property
    def _expected_at_event(self) -> Array:
        return self._event_risks * self._cumulative_hazards[1]

    @cached_property
    def expected(self) -> Array:
        result = self.expected_before_event.copy()
        self.sets.add_to_cases(result, self._expected_at_event)
        return np.maximum(result, 0)

    @cached_property
    def compensator_score(self) -> Array:
        """Shape (terms, rows): the integral of a row's terms less the set's mean, by its hazard."""
        hazard, event_hazard = self._cumulative_hazards
        result = np.empty(self.terms.shape)
        for terms in self._batches:
            means, event_means = self._over_time_at_risk(self.hazard_increments * self.means[terms])
            np.multiply(self.risks, hazard * self._before_event(terms) - means, out=result[terms])
            at_event = self._event_risks * (event_hazard * self._case_terms[terms] - event_means)
            self.sets.add_to_cases(result[terms], at_event)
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
        noisy, shift = self._shift
        result = self.terms @ self.martingale
        result[noisy] += shift @ self.expected_before_event
        return self.pin_score(result)

    @property
    def information(self) -> Array:
        sets = self.sets
        result = gram(self.terms, self.expected) - gram(self.means, sets.case_weights)
        if self.noisy is None:
            return self.pin_information(result)
        # The log risk's gradient in b is t − Σb before a row's event, and t + Σb at it.
        noisy, shift = self.noisy
        before_event = shift * self.expected_before_event
        by_terms = self.terms @ before_event.T  # (terms, noisy terms)
        result[noisy] -= by_terms.T
        result[:, noisy] -= by_terms
        result[np.ix_(noisy, noisy)] += shift @ before_event.T
        case_shift = shift.take(sets.cases, axis=1)
        result[:, noisy] += self._case_terms @ (case_shift * self._expected_at_event).T
        set_shift = sets.tied_mean(self._event_risks * case_shift)
        result[:, noisy] -= self.means @ (set_shift * self.hazard_increments).T
        return self.pin_information(result)

    @property
    def residuals(self) -> Array:
        sets = self.sets
        result = -self.compensator_score
        schoenfeld = self._case_terms - sets.tied_mean(self.means)
        sets.add_to_cases(result, sets.weights[sets.cases] * schoenfeld)
        result[0] = self.martingale
        return result
