"""Breslow's baseline hazard of a Cox model, with its sampling error.

A fitted model keeps no rows, so the error of each group's log Λ(t) is summarised in two parts. One
is linear in the coefficients' error. The other is independent of it, and has Aalen's variance times
a design effect. The sandwich gives the slopes and the design effect at a few *knots* in time, so
both allow for weights, clusters and an estimated measurement error.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._input.column import label_text
from .._methods.cox.conditional_score import conditional
from .._methods.cox.risk_set_score import RiskSetEquation
from .._model.partial_likelihood import EfronLikelihood
from .._model.problem import Problem
from .._model.risk_sets import RiskSets
from .._numerics.batched import Array, sums_by
from .._solve.identifiability import Identified
from .._solve.loss import partial_likelihood
from .._text import listing
from .paths import Paths
from .solving import Estimate, Solved

#: The shares of the events that precede each knot. Where groups have fewer events, the last serve.
_KNOT_SHARES = np.array([0.02, 0.06, 0.15, 0.3, 0.5, 0.7, 0.9, 1.0])


@dataclass(frozen=True)
class _Steps:
    """The hazard's steps. A case's step is the sum of its events over that of its set's risks."""

    sets: RiskSets
    #: Each row's position in the user's table, and its weighted risk.
    rows: Array
    risks: Array
    #: For each case: those two sums, and the η that was subtracted from the risks against overflow.
    events: Array
    totals: Array
    level: Array
    #: It gives the gradients of ``events / totals`` in the estimated coefficients: (terms, cases).
    gradients: Callable[[], Array]
    #: The coefficients' response to this problem, if the same sums gave it.
    response: Array | None = None

    @cached_property
    def scale(self) -> Array:
        return np.exp(np.minimum(-self.level, 300))

    @cached_property
    def increments(self) -> Array:
        """The steps for true values at which the standardised η is zero."""
        return self.events / self.totals * self.scale

    @classmethod
    def of(cls, estimate: Estimate, problem: Problem) -> "_Steps":
        """Take the risks of the fit's own score, or else the best that its method allows."""
        identified = estimate.identified
        build = estimate.solution.equation
        equation = build(identified.apply(problem)) if build and _has_own_risks(estimate) else None
        if isinstance(equation, RiskSetEquation):
            score = equation.at(estimate.solution.coef)
            cases = score.sets.cases
            rows = equation.problem.recorded.rows
            # Where rows were set aside, the infinite coefficients add a constant to each set's η.
            at_infinity = np.bincount(problem.rows, identified.at_infinity @ problem.design)
            level = score.level[cases] + at_infinity[rows[cases]]
            sums = score.at_risk[0], score.at_event[0], score.risk_totals
            response = np.asarray(estimate.solution.bread) @ equation.value_of(score)
            return cls(score.sets, rows, *sums, level, score.hazard_gradients, response)
        likelihood = _with_mean_risks(estimate, problem)
        sets = likelihood.sets
        increments = likelihood.hazard_increments
        return cls(
            sets,
            problem.rows,
            likelihood.risks,
            sets.case_weights,
            sets.case_weights / increments,
            likelihood.level[sets.cases],
            lambda: -increments * likelihood.means[identified.kept],
        )


def _has_own_risks(estimate: Estimate) -> bool:
    """Tell whether the closed forms of ``_with_mean_risks`` could differ from the fit's own."""
    problem = estimate.study.problem
    measurement = problem.model.measurement
    is_plain = measurement.is_normal and not (measurement.censored or problem.misclassified)
    return not (is_plain and has_corrected_risks(problem))


def has_corrected_risks(problem: Problem) -> bool:
    """Tell whether η is linear in the noisy variables, and every row has a classical reading."""
    is_linear = len(problem.model.basis) == 1 + len(problem.model.measurement.classical)
    return is_linear and not problem.lacks_readings


def _with_mean_risks(estimate: Estimate, problem: Problem) -> EfronLikelihood:
    """Return a partial likelihood whose sums over the risk sets estimate the true risks' sums."""
    rule = estimate.prediction_rule
    coef = estimate.coef
    if rule is None:
        likelihood = partial_likelihood(problem, coef)
    elif has_corrected_risks(problem):
        has_curves = problem.model.measurement.error_curves
        likelihood = conditional(problem.with_stated_bars() if has_curves else problem, coef)
    else:
        assert problem.risk_sets
        risks = np.hstack([rule.predict(coef, block) for block in problem.blocks(rule.nodes)])
        return EfronLikelihood(problem.risk_sets, coef, problem.design, np.log(risks + 1e-300))
    assert isinstance(likelihood, EfronLikelihood)
    return likelihood


class HazardAtKnots:
    """At each knot, the mean of the groups' log Λ, weighted by their events and linearised."""

    def __init__(self, estimate: Estimate) -> None:
        self.estimate = estimate
        self.steps = steps = _Steps.of(estimate, estimate.study.problem)
        follow_up = steps.sets.follow_up
        self.times = follow_up.exit[steps.sets.cases]
        self.groups = follow_up.groups[steps.sets.cases]
        self.n_groups = len(follow_up.labels)
        shares = _KNOT_SHARES[-max(len(self.times) // self.n_groups, 1) :]
        self.knots = np.unique(np.quantile(self.times, shares, method="inverted_cdf"))
        self._next_knots = np.searchsorted(self.knots, self.times)
        #: Shape (groups, knots).
        self.hazards = self.up_to_knots(steps.increments)
        events = self.up_to_knots(steps.sets.case_weights)
        weights = events / events.sum(axis=0) / np.where(self.hazards > 0, self.hazards, np.inf)
        #: Shape (knots, cases): each statistic's weights on the increments.
        self.weights = weights[self.groups].T * (self.times <= self.knots[:, None])

    def up_to_knots(self, values: Array) -> Array:
        """Sum the cases' values in each group up to each knot, giving (..., groups, knots)."""
        shape = self.n_groups, len(self.knots)
        cells = np.ravel_multi_index((self.groups, self._next_knots), shape)
        sums = sums_by(cells, values, shape[0] * shape[1])
        return sums.reshape(*values.shape[:-1], *shape).cumsum(axis=-1)

    @property
    def influence(self) -> Array:
        steps = self.steps
        sets = steps.sets
        at_events = self.weights * steps.increments
        per_risk = sets.over_cases(at_events / steps.totals)
        of_rows = -steps.risks * sets.over_sets(per_risk, sets.tiers(np.abs(per_risk[-1])))
        of_rows[:, sets.cases] += at_events
        result = np.zeros((len(of_rows), len(self.estimate.study.sampling.weights)))
        result[:, steps.rows] = of_rows
        return result

    def after_response(self, problem: Problem) -> Array:
        steps = _Steps.of(self.estimate, problem)
        response = steps.response
        if response is None:
            response = self.estimate.solution.response(self.estimate.identified.apply(problem))
        return np.append(response, self.weights @ steps.increments)


@dataclass(frozen=True)
class Horizon:
    """The baseline hazard of some groups at one time."""

    #: Shape (groups,): log Λ, which is −∞ before a group's first event.
    log_hazards: Array
    #: Shape (terms, groups): the slopes of its error on that of the standardised coefficients.
    slopes: Array
    #: Shape (groups,): the variance of the rest of its error.
    variances: Array
    #: Shape (estimated terms,): the covariance of that rest with the terms' weighted means.
    with_term_means: Array


@dataclass(frozen=True)
class Baseline:
    """The cumulative hazard Λ, for true values at which the standardised η is zero."""

    #: The distinct times in y.
    times: Array
    #: By each group's label, its position in the rest.
    labels: dict[str, int]
    #: Each group's events lie between two of these edges, in the order of their times.
    edges: Array
    #: For each event: its time, its step in Λ, and so the square root of its step in the variance.
    event_times: Array
    increments: Array
    #: Shapes (knots,), (terms, groups, knots) and (knots,).
    knots: Array
    slopes: Array
    design_effects: Array
    #: Shape (estimated terms, knots).
    with_term_means: Array
    #: Shape (2, groups): each group's first entry and last exit.
    spans: Array
    paths: Paths

    @classmethod
    def of(cls, solved: Solved[Any]) -> "Baseline":
        at_knots = solved.statistics
        sandwich = solved.fit.sandwich
        assert isinstance(at_knots, HazardAtKnots)
        assert sandwich.statistics
        covariance, with_coefficients, with_term_means = sandwich.statistics
        # The intercept is pinned, and has no error.
        regression = np.zeros_like(with_coefficients)  # (knots, estimated terms)
        if not solved.fit.has_lasso:  # Its covariance is NaN, and so will every limit be.
            inverse = np.linalg.pinv(sandwich.covariance[1:, 1:], rtol=1e-14, hermitian=True)
            regression[:, 1:] = with_coefficients[:, 1:] @ inverse
        left = np.diag(covariance) - np.sum(regression * with_coefficients, axis=1)
        if sandwich.term_means:
            with_term_means = with_term_means - regression @ sandwich.term_means[1]
        increments = at_knots.steps.increments
        aalen = np.sum((at_knots.weights * increments) ** 2, axis=1)
        problem = solved.study.problem
        assert problem.risk_sets
        follow_up = problem.risk_sets.follow_up
        spans = np.outer([np.inf, -np.inf], np.ones(at_knots.n_groups))
        np.minimum.at(spans[0], follow_up.groups, follow_up.entry)
        np.maximum.at(spans[1], follow_up.groups, follow_up.exit)
        return cls(
            np.unique(follow_up.exit),
            {label_text(follow_up.labels[j]): j for j in np.unique(follow_up.groups).tolist()},
            np.searchsorted(at_knots.groups, np.arange(at_knots.n_groups + 1)),
            at_knots.times,
            increments,
            at_knots.knots,
            _slopes(at_knots, regression),
            np.maximum(left, 0) / (aalen + 1e-300),
            with_term_means.T,
            spans,
            Paths.of(solved),
        )

    def positions(self, groups: Array, labels: Array) -> Array:
        """Find the baseline of each of some new rows, whose groups have these labels."""
        used, rows = np.unique(groups, return_inverse=True)
        keys = [label_text(labels[j]) for j in used]
        if unseen := [key for key in keys if key not in self.labels]:
            raise ValueError(
                f"The fit has no baseline hazard for {listing(unseen)}, only for "
                f"{listing(self.labels)}. Leave out those rows."
            )
        return np.array([self.labels[key] for key in keys])[rows]

    def steps(self, group: int) -> tuple[Array, Array]:
        """Return a group's event times, and Λ: 0, and then at each."""
        events = slice(*self.edges[group : group + 2])
        # A corrected increment can be slightly negative.
        hazards = np.maximum.accumulate(np.append(0, self.increments[events].cumsum()))
        return self.event_times[events], hazards

    def at(self, time: float) -> Horizon:
        n_groups = len(self.edges) - 1
        groups = np.repeat(np.arange(n_groups), np.diff(self.edges))
        increments = self.increments * (self.event_times <= time * (1 + 1e-11))
        hazards = np.maximum(np.bincount(groups, increments, n_groups), 0)
        shares = increments / np.where(hazards > 0, hazards, np.inf)[groups]
        nearness = [np.interp(time, self.knots, unit) for unit in np.eye(len(self.knots))]
        variances = np.bincount(groups, shares**2, n_groups) * (self.design_effects @ nearness)
        with np.errstate(divide="ignore"):
            return Horizon(
                np.log(hazards), self.slopes @ nearness, variances, self.with_term_means @ nearness
            )


def _slopes(at_knots: HazardAtKnots, regression: Array) -> Array:
    """Add the gradient of each group's log Λ to the regression of its error on the coefficients'.

    The result covers all the terms. One that was set aside is, within every set, a combination of
    the others and a constant, so its slope follows from theirs and from the cases' own terms.
    """
    steps = at_knots.steps
    estimate = at_knots.estimate
    problem = estimate.study.problem
    places = np.bincount(problem.rows, np.arange(len(problem))).astype(int)
    terms = problem.design[:, places[steps.rows[steps.sets.cases]]]  # (all terms, cases)
    hazards = np.where(at_knots.hazards > 0, at_knots.hazards, np.nan)
    own = at_knots.up_to_knots(terms * steps.increments) / hazards
    gradients = at_knots.up_to_knots(steps.gradients() * steps.scale) / hazards
    rest = gradients + own[estimate.identified.kept] + regression.T[:, None]
    slopes = np.tensordot(_extension(estimate.identified), rest, 1) - own
    # Before a group's first event, its first slopes stand in.
    first = np.isfinite(hazards).argmax(axis=1)[:, None]
    knots = np.maximum(np.arange(hazards.shape[1]), first)
    return np.nan_to_num(np.take_along_axis(slopes, knots[None], axis=2))


def _extension(identified: Identified) -> Array:
    """Return the matrix that extends contrasts of the estimated terms to estimable ones of all."""
    kept = identified.kept
    result = np.eye(len(identified.at_infinity))[:, kept]
    others = np.setdiff1d(np.arange(len(result)), kept)
    unbounded = identified.unbounded[:, : len(others) - len(identified.aliased)]
    directions = np.hstack([identified.null_space, unbounded])
    result[others] = -np.linalg.solve(directions[others].T, directions[kept].T)
    return result
