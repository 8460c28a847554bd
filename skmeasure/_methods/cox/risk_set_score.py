"""The score for risk sets, from any A and B as in ``risk_estimates``.

Multiply A and B by a row's weight and its terms' factors, and B also by the exponential of its
exact terms. A case i, with the rows j that it is compared with, then contributes

    uᵢ = Σⱼ (Aᵢ B₀ⱼ − A₀ᵢ Bⱼ) / Nᵢ.

Given the true values, the probability that i is the case is proportional to its risk. So a pair's
term cancels, on average, with that of the same pair with the roles exchanged. Nᵢ is the sum of |B₀|
over the risk set, which makes uᵢ the Schoenfeld residual where there is no error.

That Nᵢ depends on the errors, which biases uᵢ by about the case's share of its set. So the smallest
sets take Nᵢ from the exact terms alone. The derivation is this project's own.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..._model.problem import Problem
from ..._model.risk_sets import RiskSets
from ..._numerics.batched import Array, sums_by
from ..._solve.equation import Equation, OutOfRegion
from ..._solve.solution import Start
from ..._thresholds import RISK_SET_BIAS
from .risk_estimates import Estimates, RiskEstimates, RiskEstimator

#: A set's sum of B₀ counts as at least this share of the sum of |B₀|.
_LEAST_SHARE = 0.2


@dataclass(frozen=True)
class SmallSets:
    """The risk sets whose N must not depend on the errors."""

    #: A mask of their cases.
    cases: Array
    #: A mask of the terms that hold no noisy or misclassified variable.
    exact: Array
    #: The mean of |B₀| over the exponential of those terms, which puts N on one scale in all sets.
    typical_risk: float = 1.0

    @classmethod
    def of(cls, problem: Problem, estimator: RiskEstimator, start: Start) -> "SmallSets":
        recorded = problem.recorded
        (block,) = recorded.groups
        exact = problem.model.function_of == 0
        if block.states:
            exact &= ~np.ptp(block.states.factors, axis=0).any(axis=1)
        small = cls(small_set_cases(recorded, start), exact)
        if not small.cases.any():
            return small
        score = RiskSetScore(problem, estimator(problem), small, start.coef)
        exact_totals, totals = score.totals_of_both_kinds[:, small.cases]
        return cls(small.cases, exact, float(np.mean(totals / exact_totals)))


def small_set_cases(problem: Problem, start: Start) -> Array:
    """Mark the cases of the smallest sets, until the rest could bias the score by little."""
    sets = _sets_of(problem)
    # Tied cases share a set, and so a rule.
    shares = sets.tied_mean(case_shares(sets))
    ordered = np.sort(shares)
    noise = 1.0 if problem.misclassified else error_in_eta(problem, start)
    # The bias vanishes with the error. The score's SD is about the root of the number of cases.
    biases = noise * ordered.cumsum() / len(shares) ** 0.5
    return shares >= ordered[biases > RISK_SET_BIAS].min(initial=np.inf)


def case_shares(sets: RiskSets) -> Array:
    """Return each case's share of the weight of itself and the rows that outlast it."""
    weights = sets.weights[sets.cases]
    return weights / (sets.outlasting + weights)


def error_in_eta(problem: Problem, start: Start) -> float:
    """Return the SD that the continuous errors add to η at the ordinary fit, but at most 1."""
    (block,) = problem.groups
    eta = problem.model.eta(start.coef, block)
    functions = problem.model.basis.expected
    steps = np.diag(np.sqrt(np.diag(problem.covariate_sample.mean_error)))[:, :, None]
    changes = (eta.of(functions(block.readings + s) - functions(block.readings - s)) for s in steps)
    return min(1.0, sum(problem.visit_weights @ change**2 for change in changes) ** 0.5 / 2)


def _sets_of(problem: Problem) -> RiskSets:
    assert problem.risk_sets
    return problem.risk_sets


class RiskSetScore:
    """The score at some coefficients.

    A misclassified row has a *copy* at each of its possible true states, and any other row is its
    own only copy. The risk sets hold the rows, whose A and B are the sums over their copies.
    """

    def __init__(
        self, problem: Problem, estimates: RiskEstimates, small: SmallSets, coef: Array
    ) -> None:
        self.problem = problem
        self.small = small
        self.coef = coef
        self.sets = sets = _sets_of(problem)
        (self.block,) = problem.groups
        #: The copies with an event.
        self.events = np.flatnonzero(self.block.y)
        #: Each copy's row, and the case of each copy with an event.
        self.copy_rows: Array | slice = slice(None)
        self.copy_cases: Array | slice = slice(None)
        if problem.recorded is not problem:
            order = np.argsort(sets.rows)
            self.copy_rows = order[np.searchsorted(sets.rows, self.block.rows, sorter=order)]
            self.copy_cases = np.searchsorted(sets.cases, self.copy_rows[self.events])

        (rows,) = problem.recorded.groups
        exact_level = rows.with_offset((coef * small.exact) @ rows.factors)
        # Subtracting the largest level in each group keeps the risks from overflow.
        largest = sets.group_max(exact_level)
        self._exact_risks = sets.weights * np.exp(exact_level - largest)
        level = problem.model.eta(coef, self.block).level - largest[self.copy_rows]
        self._risk_weights = self.block.weights * np.exp(level)
        self._centres = estimates.centres(len(coef))
        #: For each row, the η at which B estimates a relative risk of 1.
        self.level = largest + self._centres @ coef

        self._estimates = estimates(coef)
        #: A and B of the copies, with shapes (terms, copies with an event) and (terms, copies).
        self.copies = self._per_term(next(self._estimates))
        #: The same for the cases and for the rows.
        self.at_event = _fold(self.copies.at_event, self.copy_cases, len(sets.cases))
        self.at_risk = _fold(self.copies.at_risk, self.copy_rows, len(sets.rows))
        self._sizes = _fold(np.abs(self.copies.at_risk[0]), self.copy_rows, len(sets.rows))
        self._row_tiers = sets.row_tiers(np.maximum(self._sizes, self._exact_risks))

    def _per_term(self, estimates: Estimates) -> Estimates:
        per_term = self.problem.model.per_term
        factors = self.block.factors
        return Estimates(
            per_term(estimates.at_event * self.block.weights[self.events], factors[:, self.events]),
            per_term(estimates.at_risk * self._risk_weights, factors),
        )

    def _over_controls(self, values: Array) -> Array:
        """For each case, sum the values of the rows that it is compared with.

        In a cohort, either of two tied cases may have come first, so each counts half for the
        other. In a matched set, a case is compared with the controls alone.
        """
        sets = self.sets
        own = values[..., sets.cases]
        tied = sets.over_cases(own)
        sums = sets.over_rows(values, self._row_tiers) - (1 - self._tied_share) * tied
        return sums.take(sets.case_sets, axis=-1) - self._tied_share * own

    def _over_cases(self, values: Array) -> Array:
        """For each row, sum the values of the cases that are compared with it."""
        sets = self.sets
        by_set = sets.over_cases(values)
        sums = sets.over_sets(by_set, self._set_tiers)
        tied = by_set.take(sets.case_sets, axis=-1)
        sums[..., sets.cases] -= (1 - self._tied_share) * tied + self._tied_share * values
        return sums

    @property
    def _tied_share(self) -> float:
        return 0.0 if self.sets.follow_up.matched else 0.5

    def over_risk_set(self, values: Array) -> Array:
        """For each case, sum over itself and the rows that it is compared with, or a whole set."""
        sets = self.sets
        if sets.follow_up.matched:
            return sets.over_rows(values, self._row_tiers).take(sets.case_sets, axis=-1)
        return self._over_controls(values) + values[..., sets.cases]

    def over_time_at_risk(self, values: Array) -> Array:
        """Apply the transpose of ``over_risk_set``."""
        sets = self.sets
        if sets.follow_up.matched:
            return sets.over_sets(sets.over_cases(values), self._set_tiers)
        sums = self._over_cases(values)
        sums[..., sets.cases] += values
        return sums

    @cached_property
    def totals_of_both_kinds(self) -> Array:
        """Shape (2, cases): the sums of the exact terms' risks, and of |B₀|, over each set."""
        return self.over_risk_set(np.array([self._exact_risks, self._sizes]))

    @cached_property
    def totals(self) -> Array:
        """N for each case."""
        exact, with_errors = self.totals_of_both_kinds
        # Every row of a set may be censored, and have a B₀ of zero.
        with_errors = np.maximum(with_errors, 1e-9 * exact)
        return np.where(self.small.cases, self.small.typical_risk * exact, with_errors) + 1e-150

    @cached_property
    def _set_tiers(self) -> list[Array]:
        return self.sets.tiers(self.sets.over_cases(1 / self.totals))

    @cached_property
    def _partners(self) -> Array:
        """Shape (terms, cases): Σⱼ Bⱼ / Nᵢ."""
        return self._over_controls(self.at_risk) / self.totals

    @cached_property
    def schoenfeld(self) -> Array:
        """Shape (terms, cases): u, the corrected Schoenfeld residuals times the cases' weights."""
        return _crossed(self.at_event, self._partners)

    @property
    def rate(self) -> float:
        """The weighted proportion of events, with which the intercept is pinned at zero."""
        return float(self.sets.case_weights.sum())

    def _derivatives(self) -> Iterator[tuple[Array, Array, Estimates]]:
        """Yield the derivatives of the copies' A and B in each basis function's coefficient.

        Each follows a mask of the terms that move that coefficient, and their factors in each copy.
        """
        function_of = self.problem.model.function_of
        factors = self.block.factors
        is_exact = function_of == 0
        yield is_exact, factors[is_exact], Estimates(0 * self.copies.at_event, self.copies.at_risk)
        for function in range(1, len(self.problem.model.basis)):
            terms = function_of == function
            yield terms, factors[terms], self._per_term(next(self._estimates))
        if (terms := self._centres != 0).any():
            shifts = np.outer(-self._centres[terms], np.ones(len(self.block)))
            yield terms, shifts, self._per_term(next(self._estimates))

    def linearised(self, multipliers: Array) -> tuple[Array, Array]:
        """Expand the sums of u times each row of ``multipliers``, which has shape (sums, cases).

        Return the copies' influences (sums, terms, copies) and the Jacobians (sums, terms, terms).
        Only one of this and ``hazard_gradients`` can be called, and only once.
        """
        is_small = self.small.cases
        scaled = multipliers[:, None] / self.totals  # (sums, 1, cases)
        partners = (multipliers[:, None] * self._partners)[..., self.copy_cases]
        cases = self._over_cases(scaled * self.at_event)[..., self.copy_rows]
        # These are minus the derivatives of the sums in a row's share of N, of either kind.
        by_risk = self.over_time_at_risk(scaled * self.schoenfeld * ~is_small)
        by_risk = by_risk[..., self.copy_rows] * np.sign(self.copies.at_risk[0])

        def change(estimates: Estimates) -> Array:
            """Return what a change in each copy's A and B adds to the sums, to first order."""
            result = _crossed(cases, estimates.at_risk) - by_risk * estimates.at_risk[0]
            result[..., self.events] += _crossed(estimates.at_event, partners)
            return result

        influences = change(self.copies)
        factors = self.block.factors
        jacobians = np.zeros((len(multipliers), len(factors), len(factors)))
        for terms, loadings, derivative in self._derivatives():
            jacobians[..., terms] += change(derivative) @ loadings.T
        if is_small.any():
            by_exact_risk = self.over_time_at_risk(scaled * self.schoenfeld * is_small)
            by_exact_risk *= self.small.typical_risk * self._exact_risks / self.sets.weights
            through_exact = by_exact_risk[..., self.copy_rows] * self.block.weights
            influences -= through_exact
            jacobians -= through_exact @ factors.T * self.small.exact
        return influences, jacobians

    @cached_property
    def risk_totals(self) -> Array:
        """For each case, the sum of B₀ over its set, which estimates that of the true risks.

        In a small set that sum can be near zero, and is then replaced by a share of N.
        """
        # The case's own B₀ can be zero where its A₀ is not, at the edge of a taper.
        cases = self.sets.cases
        typical_risk = self._sizes[cases].sum() / self._exact_risks[cases].sum()
        own_risks = (
            np.abs(self.at_event[0]) * typical_risk * (self._exact_risks / self.sets.weights)[cases]
        )
        totals = np.maximum(
            self.over_risk_set(self.at_risk[0]), _LEAST_SHARE * self.totals_of_both_kinds[1]
        )
        return np.where(totals > 1e-3 * own_risks, totals, own_risks) + 1e-150

    def hazard_gradients(self) -> Array:
        """Shape (terms, cases): the gradients of A₀ / ``risk_totals``, the hazard's increments."""
        of_events = np.zeros(self.copies.at_event.shape)
        of_risks = np.zeros(self.copies.at_risk.shape)
        for terms, loadings, derivative in self._derivatives():
            of_events[terms] += derivative.at_event[0] * loadings[:, self.events]
            of_risks[terms] += derivative.at_risk[0] * loadings
        of_events = _fold(of_events, self.copy_cases, len(self.sets.cases))
        of_totals = self.over_risk_set(_fold(of_risks, self.copy_rows, len(self.sets.rows)))
        of_log_totals = of_totals / self.risk_totals + self._centres[:, None]
        return (of_events - self.at_event[0] * of_log_totals) / self.risk_totals

    @property
    def martingale(self) -> Array:
        """Each copy's A₀ at its event, less its B₀ times its cumulative hazard."""
        hazards = self.over_time_at_risk(self.at_event[0] / self.totals)
        result = -hazards[self.copy_rows] * self.copies.at_risk[0]
        result[self.events] += self.copies.at_event[0]
        return result


def _crossed(at_event: Array, at_risk: Array) -> Array:
    """Return A B₀ − A₀ B, for arrays whose last two axes are the terms and the rows."""
    return at_event * at_risk[..., :1, :] - at_event[..., :1, :] * at_risk


def _fold(values: Array, owners: Array | slice, size: int) -> Array:
    return values if isinstance(owners, slice) else sums_by(owners, values, size)


class RiskSetEquation(Equation):
    """The sum of u. The intercept is pinned at zero, as in ``PartialLikelihood``."""

    def __init__(self, estimator: RiskEstimator, small: SmallSets, problem: Problem) -> None:
        self.estimates = estimator(problem)
        self.small = small
        super().__init__(problem, problem.groups, self.estimates.is_calibrated)

    def at(self, coef: Array) -> RiskSetScore:
        return RiskSetScore(self.problem, self.estimates, self.small, coef)

    def value_of(self, score: RiskSetScore) -> Array:
        """Return ``value`` from a score that has already been evaluated."""
        return _pinned_total(score) - self.penalty.gradient(score.coef)

    def _total(self, coef: Array) -> Array:
        return _pinned_total(self.at(coef))

    def _linearise(self, coef: Array) -> tuple[Array, Array, list[Array]]:
        score = self.at(coef)
        total = _pinned_total(score)
        (influences,), (jacobian,) = score.linearised(np.ones((1, len(score.sets.cases))))
        influences[0] = score.martingale
        jacobian[:, 0] = 0
        jacobian[0, 0] = -score.rate
        return total, jacobian, [influences]


def _pinned_total(score: RiskSetScore) -> Array:
    total = score.schoenfeld.sum(axis=1)
    if not np.isfinite(total).all():
        raise OutOfRegion
    total[0] = -score.rate * score.coef[0]
    return total
