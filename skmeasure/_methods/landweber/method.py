"""Plan the routes by which to solve the Landweber-Fridman equation, and try them in order.

``LandweberFridman.plan`` yields the steps, and ``_follow`` returns the first that succeeds. The
plan is a generator, so the code after a ``yield`` runs only if that step has failed.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..._decision import Decision, DecisionLog
from ..._model.binomial import Logit, Symmetric
from ..._model.family import Family
from ..._model.model import Model
from ..._model.problem import Problem
from ..._model.proposal import count_error_components
from ..._model.quantities import Quantity
from ..._numerics.batched import Array
from ..._refusal import Refusal
from ..._solve.combination import pulled_back
from ..._solve.continuation import LostRoot
from ..._solve.identifiability import Identified
from ..._solve.solution import Control, Start
from ..._study.heteroscedastic_error import materially_heteroscedastic
from ..._thresholds import (
    CLOSED_FORM_INFORMATION_LOSS,
    EXTREME_CURVATURE,
    INFORMATIVE_OUTCOME_RATIO,
    RESOLVED_QUANTILE,
    STRONG_CURVATURE,
)
from ...exceptions import NoSolutionError
from ..conditional_score import information_lost
from ..corrected_score import CorrectedScore
from ..limits import refuse_many_curved
from ..method import GLM_FAMILIES, STACKED_OUTCOMES, Feature, Method, Result, with_stated_bars
from ..outcome_distribution import OutcomeDistribution
from .grid_equation import MAX_AXES, GridTooLarge, refuse_many_axes
from .routes import SUBJECT, WHICH_ROUTE, Iteration, Routes, as_substitute

#: The closed form integrates over this many non-linear noisy columns at most by quadrature.
MAX_QUADRATURE_CURVED = 2

#: A grid's steps shrink as y narrows X. Past this factor even its axes would not fit in memory.
_MAX_NARROWING = 1000

_OF_THE_GRID = (
    Feature.NOISY_CURVES,
    Feature.MULTIPLICATIVE_ERROR,
    Feature.HETEROSCEDASTIC_ERROR,
    Feature.NON_NORMAL_ERROR,
)
_GRID_FAILURES = (GridTooLarge, NoSolutionError)
_DIFFERENTIAL = "the error variance depends on the outcome"
_TO_CLOSED_FORM = "pass solver='monte_carlo', which takes the closed form"


class WrongDistribution(Refusal):
    """A regressor's y cannot be taken as normal or Poisson."""

    def __init__(self, reason: str) -> None:
        super().__init__(
            f"Landweber-Fridman needs the whole distribution of y, but {reason}. It gives the "
            "corrected score instead only with t='auto', in a model which that score takes.",
            "Use a square in place of a spline, or a logged column in place of Multiplicative.",
        )
        self.reason = reason


@dataclass(frozen=True)
class Step:
    """One route in a plan."""

    name: str
    solve: Callable[[], Result[Iteration]]
    #: Why it is tried. By default, that is the failure of the step before it.
    reason: str | None = None
    #: The failures after which the plan goes on to its next step. Any other ends the fit.
    fall_back_on: tuple[type[Exception], ...] = ()
    #: How the user can get another route, if that is possible.
    override: str = ""


@dataclass(frozen=True)
class LandweberFridman(Method[Iteration]):
    title = "Landweber-Fridman estimator"
    label = "Landweber-Fridman"
    families = GLM_FAMILIES
    features = STACKED_OUTCOMES | frozenset(
        {
            Feature.NOISY_PRODUCTS,
            Feature.NOISY_CURVES,
            Feature.MULTIPLICATIVE_ERROR,
            Feature.CENSORING,
            Feature.HETEROSCEDASTIC_ERROR,
            Feature.NON_NORMAL_ERROR,
            Feature.DIFFERENTIAL_VARIANCE,
            Feature.DIFFERENTIAL_INFORMATIVE_BARS,
            Feature.MISCLASSIFICATION,
            Feature.UNVALIDATED,
            Feature.LASSO,
        }
    )

    needs_outcome_distribution = True

    theta: float = 0.6
    #: None for "auto".
    t: int | None = None
    solver: str = "auto"
    working_model: str = "fitted"

    @classmethod
    def supports(cls, family: type[Family], features: Iterable[Feature] = ()) -> bool:
        needed = set(features)
        # Only the logit's closed form takes the lasso.
        is_closed_form = family is Logit and needed.isdisjoint(_OF_THE_GRID)
        if Feature.LASSO in needed and not is_closed_form:
            return False
        return super().supports(family, needed)

    @property
    def stabilizes(self) -> bool:
        # A stated t is the paper's estimator.
        return self.t is None

    def uncorrected(self, coef: Array) -> Iteration:
        # Every t then gives the ordinary fit.
        details = Iteration.fixed_point(coef)
        return details if self.t is None else replace(details, t=self.t)

    def known_bias(self, result: Result[Iteration]) -> Array:
        return result.details.bias.worst

    def takes_differential_variance(self, family: Family, needs_integral: bool) -> bool:
        # It does so by way of the weighted corrected score, or a regressor's corrected score.
        return self.t is None and isinstance(family, Logit | Quantity) and not needs_integral

    def refuse_too_large(self, problem: Problem) -> None:
        model = problem.model
        if not isinstance(model.family, Quantity):
            refuse_many_curved(problem)
        if model.basis.curves or model.measurement.distributions:
            refuse_many_axes(model.n_separate, model)
            count_error_components(model, problem.groups[0])

    def rehearse(self, identified: Identified, control: Control) -> None:
        problem = identified.problem
        is_regressor = isinstance(problem.model.family, Quantity)
        if is_regressor and CorrectedScore.takes(problem):
            return
        is_doubtful = is_regressor and OutcomeDistribution(identified, control).is_doubtful()
        if is_doubtful or problem.has_differential_error:
            self.fit_stabilized(identified, control)
        elif _why_only_the_grid(problem.model):
            start = identified.ordinary.start
            selector = self.routes(problem, start, control).iteration_selector()
            selector.refuse_unaffordable(self.t, start)

    def fit(self, identified: Identified, control: Control) -> Result[Iteration]:
        model = identified.problem.model
        is_regressor = isinstance(model.family, Quantity)
        if not (is_regressor and model.basis.n_noisy) or identified.has_nothing_to_correct:
            return super().fit(identified, control)
        routes = self.routes(identified.problem, identified.ordinary.start, control)
        outcome = OutcomeDistribution(identified, control, routes.decisions)
        return _follow(self.plan(routes, outcome), routes.decisions)

    def solve(self, problem: Problem, start: Start, control: Control) -> Result[Iteration]:
        model = problem.model
        is_heteroscedastic = bool(model.measurement.error_curves)
        if is_heteroscedastic and not (model.basis.curves or materially_heteroscedastic(problem)):
            # The error depends on the true value too little to bias the fit.
            return with_stated_bars(self.solve, problem, start, control)
        routes = self.routes(problem, start, control)
        if isinstance(model.family, Quantity):
            # This is the grid of a regressor's plan, which ``fit`` is following.
            return (
                _without_long_tails(routes) if model.measurement.multiplicative else routes.grid()
            )
        return _follow(self.plan(routes), routes.decisions)

    def routes(self, problem: Problem, start: Start, control: Control) -> Routes:
        return Routes(problem, start, control, self.theta, self.t, self.solver, self.working_model)

    def plan(self, routes: Routes, outcome: OutcomeDistribution | None = None) -> Iterator[Step]:
        """Yield the routes to try, best first. Only a regressor has an ``outcome`` to test."""
        model = routes.problem.model
        needs_grid = _why_only_the_grid(model)
        has_fixed_point = self.t is None and isinstance(model.family, Logit) and not needs_grid
        if model.measurement.censored and (model.basis.pairs or not has_fixed_point):
            has_fixed_point = False
            needs_grid = needs_grid or "some readings are censored"
        if self.working_model == "deconvolved":
            needs_grid = "the working model is deconvolved"

        has_lasso = routes.problem.penalty.has_lasso
        if has_lasso and (needs_grid or not has_fixed_point):
            raise Refusal(
                "Landweber-Fridman takes an L1 penalty only in its closed form, which it does not "
                f"have where {needs_grid or 't is stated'}."
            )

        if outcome:
            yield from self._regressor_plan(outcome)
        elif routes.problem.has_differential_error:
            if model.measurement.censored or not has_fixed_point:
                raise Refusal(
                    "The error variance depends on the outcome. Landweber-Fridman corrects for "
                    "that only with t='auto', the logit link, normal and uncensored error, and no "
                    "curves of noisy columns."
                )
            yield Step("Weighted corrected score", routes.weighted_corrected_score, _DIFFERENTIAL)
        elif needs_grid:
            if self.solver == "monte_carlo":
                raise ValueError(
                    "The chains do not take curves, censoring, an error that is multiplicative, is "
                    "not normal or depends on the true value, link='cloglog', or the deconvolved "
                    "working model. Use solver='auto'."
                )
            yield Step("Grid", routes.grid, needs_grid)
        elif has_fixed_point and model.measurement.censored:
            closed_form = partial(routes.closed_form, "quadrature")
            yield Step("Closed form", closed_form, "η is linear in the noisy columns")
        elif has_fixed_point:
            yield from self._closed_form_plan(routes)
        elif self.solver == "monte_carlo":
            yield Step("Chains", routes.chains, "solver='monte_carlo'")
        else:
            reason = "only the logit link has a closed form" if self.t is None else "t is stated"
            fall_back_on = (GridTooLarge,) if self.solver == "auto" else ()
            yield Step("Grid", routes.grid, reason, fall_back_on)
            yield Step("Chains", routes.chains)

    def _closed_form_plan(self, routes: Routes) -> Iterator[Step]:
        """Yield the closed form, after the grid wherever that would be more precise."""
        problem = routes.problem
        n_curved = problem.model.basis.n_curved
        by_draws = partial(routes.closed_form, "monte_carlo")
        if self.solver == "monte_carlo":
            yield Step("Closed form", by_draws, "solver='monte_carlo' rules out the grid")
            return
        if n_curved > MAX_QUADRATURE_CURVED:
            cause = f"{n_curved} noisy columns are squared or multiplied together"
            if self.solver == "quadrature":
                raise GridTooLarge.since(cause)
            yield Step("Closed form by Monte Carlo", by_draws, cause)
            return

        if problem.penalty.has_lasso:
            closed_form_alone = partial(routes.closed_form, "quadrature")
            yield Step("Closed form", closed_form_alone, "the grid takes no L1 penalty")
            return

        on_grid = partial(Step, "Grid", fall_back_on=_GRID_FAILURES, override=_TO_CLOSED_FORM)
        loses_information = n_curved > 0 and routes.decisions.exceeds(
            SUBJECT,
            "Would the closed form lose information by treating X as normal?",
            "fraction lost",
            information_lost(problem, routes.covariate_model, routes.start.coef),
            CLOSED_FORM_INFORMATION_LOSS,
        )
        if loses_information:
            yield on_grid(routes.cheap_grid, "X is far from normal")

        # Only the closed form's root, or the last one on the path to it, shows the curvature.
        def is_strong(curvature: float) -> bool:
            question = "Is the curvature too strong for the closed form?"
            return routes.decisions.exceeds(
                SUBJECT, question, "|2β₂σ²|", curvature, STRONG_CURVATURE
            )

        try:
            closed_form = routes.closed_form("quadrature")
        except LostRoot as lost:
            if is_strong(lost.bearable * routes.curvature(lost.coef)):
                screened_grid = partial(routes.grid, screen=True)
                yield Step("Grid", screened_grid, "the closed form has no root", _GRID_FAILURES)
            raise
        curvature = routes.curvature(closed_form.solution.coef)
        is_curved = n_curved > 0 and is_strong(curvature)
        if curvature > EXTREME_CURVATURE:
            yield on_grid(routes.grid, "the curvature is extreme")
        elif is_curved and not loses_information:
            yield on_grid(routes.cheap_grid, "the curvature is strong")
        if is_curved or loses_information:
            yield Step(
                "Closed form", lambda: closed_form, "the grid is too costly or does no better"
            )
            return
        reason = "it loses little information" if n_curved else "η is linear in the noisy columns"
        yield Step("Closed form", lambda: closed_form, reason, override=_to_grid(problem.model))

    def _regressor_plan(self, outcome: OutcomeDistribution) -> Iterator[Step]:
        """Yield the grid, which needs the distribution of y, and then the corrected score."""
        obstacle = outcome.not_counts()
        if not obstacle and outcome.identified.problem.has_differential_error:
            obstacle = _DIFFERENTIAL
        if not obstacle:
            obstacle = outcome.incidental_parameter_bias()
        by_grid = partial(self._fit_regressor_on_grid, outcome)

        if self.t is not None or outcome.corrected_score is None:
            if obstacle:
                raise WrongDistribution(obstacle)
            reason = "the corrected score is not available" if self.t is None else "t is stated"
            yield Step("Grid", by_grid, reason)
            return
        corrected = partial(as_substitute, outcome.corrected_score, CorrectedScore.title)
        if obstacle:
            yield Step("Corrected score", corrected, obstacle)
        elif outcome.decisions.exceeds(
            SUBJECT,
            "Does y say enough about X for its distribution to help?",
            "SD of X given its reading, over that given y too",
            outcome.narrowing,
            INFORMATIVE_OUTCOME_RATIO,
        ):
            reason = "the distribution of y adds precision"
            yield Step("Grid", by_grid, reason, (*_GRID_FAILURES, WrongDistribution))
            yield Step("Corrected score", corrected)
        else:
            reason = "y says next to nothing about the true values beyond their readings"
            override = _to_grid(outcome.identified.problem.model)
            yield Step("Corrected score", corrected, reason, override=override)

    def _fit_regressor_on_grid(self, outcome: OutcomeDistribution) -> Result[Iteration]:
        if not outcome.narrowing < _MAX_NARROWING:
            raise GridTooLarge.since("y fixes the true values too sharply for its nodes")
        result, family = outcome.fit(self)
        violation = outcome.violation(result, family)
        # Where the corrected score does not apply, a violation that moves nothing is let pass.
        if violation and (outcome.corrected_score or outcome.is_material(result.solution)):
            raise WrongDistribution(violation)
        bias = result.details.bias
        without_dispersion = bias.through(np.eye(len(result.solution.coef), len(bias.mean)))
        return replace(result, details=replace(result.details, bias=without_dispersion))


def _follow(plan: Iterator[Step], tests: DecisionLog) -> Result[Iteration]:
    """Return the result of the first step that succeeds, with the decisions that led to it."""
    last_failure = ""
    for step in plan:
        try:
            result = step.solve()
        except step.fall_back_on as failure:
            last_failure = _explain(failure)
            continue
        answer = f"{step.name}, because {step.reason or last_failure}"
        route = Decision(SUBJECT, WHICH_ROUTE, answer, override=step.override)
        return replace(result, decisions=(*tests, route, *result.decisions))
    raise AssertionError("A plan must end in a step that has no fallback.")


def _without_long_tails(routes: Routes) -> Result[Iteration]:
    """Solve on the grid, as if the highest readings with a multiplicative error were censored.

    There a step in log X moves a count or a continuous y by far more than its SD, and no grid could
    follow. The taper keeps the score unbiased.
    """
    problem = routes.problem
    readings = problem.covariate_sample.merged().readings
    limits = {
        j: float(np.quantile(readings[j], RESOLVED_QUANTILE))
        for j in problem.model.measurement.multiplicative
    }
    censor = partial(Problem.censored_above, limits=limits)
    result = replace(routes, problem=censor(problem)).grid()
    question = "Does the grid give the highest multiplicative readings no weight?"
    answer = f"Yes, the top {1 - RESOLVED_QUANTILE:.0%}, where it cannot resolve y"
    decisions = (*result.decisions, Decision(SUBJECT, question, answer))
    return replace(result, solution=pulled_back(result.solution, censor), decisions=decisions)


def _to_grid(model: Model) -> str:
    """Give the override that takes the grid. A stated t needs an axis for each noisy variable."""
    return "pass t=63, which takes the grid" if model.basis.n_noisy <= MAX_AXES else ""


def _explain(failure: Exception) -> str:
    if isinstance(failure, WrongDistribution):
        return failure.reason
    if isinstance(failure, GridTooLarge):
        return "the model is too large for the grid"
    return "the grid has no solution"


def _why_only_the_grid(model: Model) -> str | None:
    """Name what the closed forms and the chains cannot take in this model, if anything."""
    if not isinstance(model.family, Symmetric):
        return "the link is not symmetric"
    if model.measurement.multiplicative:
        return "an error is multiplicative"
    if model.basis.curves:
        return "a noisy column has a curve"
    if model.measurement.distributions:
        return "the error is not normal"
    if model.measurement.error_curves:
        return "the error variance depends on the true value"
    return None
