"""Solve a study by a method, and keep what prediction and inference need."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic

import numpy as np
from scipy import special

from .._decision import Decision
from .._error_model.imputation import ImputationModel
from .._error_model.measurement import Measurements, measure
from .._input.readings import Readings
from .._methods.method import Details, Method
from .._model.binomial import Binomial
from .._model.prediction import LevelAverage, PredictionRule, log_recorded_density
from .._model.problem import Problem
from .._numerics.batched import Array
from .._numerics.intervals import Wald
from .._numerics.status import Status
from .._solve.identifiability import Identified, identify
from .._solve.loss import Loss
from .._solve.ordinary import MAX_ITER, maximise, ordinary_solution
from .._solve.solution import Control
from .._study.design_builder import DesignBuilder
from .._study.study import Study
from .._study.two_phase import TwoPhaseStudy
from ..exceptions import NoSolutionError
from .coefficients import Coefficients
from .covariance import Design, Sandwich, sandwich

_OUTCOMES = 31


@dataclass(frozen=True)
class Separation:
    #: The terms that have no finite estimate.
    terms: list[str]
    #: Nothing was left to correct.
    complete: bool
    #: The reference levels among them, against which no other level has a finite estimate.
    references: list[str]


@dataclass(frozen=True)
class Fit(Generic[Details]):
    """It holds no row of the training data."""

    builder: DesignBuilder
    units: Coefficients
    #: Of the standardised terms that were estimated, as are the next four.
    estimated: Array
    naive: Array
    sandwich: Sandwich
    naive_sandwich: Sandwich
    monte_carlo: Array | None
    #: None where predictions plug the readings in.
    prediction_rule: PredictionRule | None
    status: Status
    n_iter: int
    separation: Separation | None
    details: Details
    #: In a two-phase fit, the true values given what is recorded.
    imputation: ImputationModel | None
    linearized: bool
    #: How many rows had weight, and which of fit's arguments gave the design.
    n_rows: int
    design_given: tuple[str, ...]
    #: Of the naive fit; and values that span y, where a reading follows it.
    dispersion: float
    outcomes: Array
    #: The name of the equation that was solved.
    equation: str
    decisions: tuple[Decision, ...]

    @cached_property
    def as_naive(self) -> "Fit[Details]":
        """The fit that ignores the error, with the same terms and design."""
        return replace(
            self,
            estimated=self.naive,
            sandwich=self.naive_sandwich,
            prediction_rule=None,
            imputation=None,
        )

    @cached_property
    def coef(self) -> Array:
        """Of all the standardised terms."""
        return self.units.standardised(self.estimated)

    @cached_property
    def wald(self) -> Wald:
        """The coefficients in the user's units."""
        return self.units.wald(self.estimated, self.sandwich)

    def predict(self, readings: Readings) -> Array:
        """As ``Family.predict`` does, in the units of the standardised y."""
        # A hazard is no chance of the outcome, by which Bayes's rule could weigh it.
        by_outcome = self.builder.parameters.depends_on_outcome and self.units.has_intercept
        if not (self.prediction_rule and by_outcome):
            return self._predict(measure(readings, self.builder.parameters))
        logs = self.outcome_logs(readings)
        if isinstance(self.builder.family, Binomial):
            return logs[1] - logs[0]
        return self.outcomes @ special.softmax(logs, axis=0)

    def outcome_logs(self, readings: Readings) -> Array:
        """A reading means something else under each outcome, so Bayes's rule weighs them."""
        assert self.prediction_rule
        logs, family = [], self.builder.family
        for y in self.outcomes:
            measured, model = measure(readings, self.builder.parameters, y), self.builder.model
            blocks = self.builder.prediction_block(measured).split(self.prediction_rule.nodes)
            density = np.hstack(
                [log_recorded_density(model, self.prediction_rule, b) for b in blocks]
            )
            logs.append(
                density + family.log_predictive(y, self._predict(measured), self.dispersion)
            )
        return np.array(logs)

    def _predict(self, measured: Measurements) -> Array:
        if self.prediction_rule is None:
            return self.predict_exact(measured.values, measured.offset)
        blocks = self.builder.prediction_block(measured).split(self.prediction_rule.nodes)
        return np.concatenate([self.prediction_rule.predict(self.coef, block) for block in blocks])

    def predict_exact(self, values: Array, offset: Array | float | None) -> Array:
        return self.builder.family.predict(
            self.with_offset(self.coef @ self.design(values), offset)
        )

    def with_offset(self, eta: Array, offset: Array | float | None) -> Array:
        return eta if offset is None else eta + offset / self.builder.family.scale

    def design(self, values: Array) -> Array:
        return self.builder.terms.design(self.builder.terms.standardised(values))

    def contrast(self, combinations: Array) -> Wald:
        """Linear combinations of the standardised coefficients."""
        units, sandwich = self.units, self.sandwich
        return Wald(
            units.combined(combinations, self.estimated),
            units.covariance_of(combinations, sandwich.covariance),
            units.scale * combinations[:, units.kept] @ sandwich.shifts,
            sandwich.degrees,
            units.degrees(combinations, sandwich),
        )


def fit_study(study: Study, method: Method[Details], control: Control) -> Fit[Details]:
    terms = study.builder.terms
    # The ordinary fit is either the answer, or a start that max_iter should not cut short.
    max_iter = MAX_ITER if study.builder.corrects else control.max_iter
    identified = identify(study.problem, min(control.tol, 1e-8), max_iter)
    units = Coefficients.of(terms, identified)
    _refuse_separated_levels(study, identified, units)
    result = method.fit(identified, control)
    solution, prediction_rule = result.solution, None
    if (terms.corrected or result.prevalence is not None) and not identified.completely_separated:
        coef = units.standardised(solution.coef)
        prediction_rule = method.prediction_rule(study.problem, result.covariate_model, coef)
        if result.prevalence is not None:
            prediction_rule = LevelAverage(study.problem.model, prediction_rule, result.prevalence)
    plain, naive = identified.problem, identified.ordinary
    if study.naive_problem is not None:
        plain = study.naive_problem.restricted(
            identified.kept, _unseparated(study.naive_problem, study.problem, identified)
        )
        naive = maximise(plain)
    basis = (
        (plain, naive)
        if isinstance(study, TwoPhaseStudy)
        else (identified.problem, identified.ordinary)
    )
    to_user = units.shift(np.eye(len(solution.coef)))
    design = Design.of(study, basis[0], basis[1].start, to_user)
    own = sandwich(study, design, identified, solution)
    same = np.array_equal(naive.coef, solution.coef) and not study.estimation.estimated
    return Fit(
        builder=study.builder,
        units=units,
        estimated=solution.coef,
        naive=naive.coef,
        sandwich=own,
        naive_sandwich=own if same else design.ordinary(plain, ordinary_solution(plain, naive)),
        monte_carlo=solution.monte_carlo,
        prediction_rule=prediction_rule,
        status=solution.status,
        n_iter=solution.n_iter,
        separation=_separation(study, identified, units),
        details=result.details,
        equation=result.equation or method.title,
        decisions=(
            *study.estimation.decisions,
            *study.decisions,
            *(prediction_rule.covariate_model.decisions if prediction_rule else ()),
            *result.decisions,
            *own.decisions,
        ),
        imputation=study.imputation if isinstance(study, TwoPhaseStudy) else None,
        dispersion=identified.ordinary.dispersion,
        outcomes=_spanning(study),
        n_rows=int(np.count_nonzero(design.sampling.weights)),
        design_given=design.sampling.given,
        linearized=study.sampling.cov_type == "linearized",
    )


def _spanning(study: Study) -> Array:
    """The outcomes over which to average a reading whose meaning depends on y."""
    if study.outcome.classes is not None or not study.builder.parameters.depends_on_outcome:
        return np.arange(2.0)
    low, high = np.quantile(study.outcome.y[study.problem.rows], [0.001, 0.999])
    whole = study.builder.family.is_count and high - low < _OUTCOMES
    return np.arange(np.floor(low), high + 1) if whole else np.linspace(low, high, _OUTCOMES)


def _unseparated(plain: Problem, problem: Problem, identified: Identified) -> Array | None:
    """A mask of the plain problem's rows that the fit did not set aside."""
    return None if identified.rows is None else ~np.isin(plain.rows, problem.rows[~identified.rows])


def _refuse_separated_levels(study: Study, identified: Identified, units: Coefficients) -> None:
    """Rows that their recorded level separates cannot be set aside, as it may not be their own."""
    if identified.rows is None or not study.builder.has_states:
        return
    spec, terms = study.builder.spec, units.terms
    for term in units.separating:
        if any(
            spec.owners[terms.parents[f]] in spec.validated_predictors for f in terms.products[term]
        ):
            raise NoSolutionError(
                f"The data cannot bear the stated error: as recorded, {terms.names[term]!r} "
                "already separates the classes."
            )


def _separation(study: Study, identified: Identified, units: Coefficients) -> Separation | None:
    if not identified.unbounded.size:
        return None
    involved, complete = units.separating[units.separating > 0], identified.completely_separated
    if complete and (alone := Loss.of(study.problem).separating_terms()).any():
        involved = np.flatnonzero(alone)
    spec, terms = study.builder.spec, units.terms
    references, sound = list[str](), set[int]()
    for j, predictor in enumerate(spec.predictors):
        if predictor.levels is None or identified.rows is None:
            continue
        # Shape (levels but the first, rows that are not separated).
        dummies = np.array(spec.variables_of(j), dtype=int)
        kept = np.isin(np.flatnonzero(study.sampling.weights), study.problem.rows[identified.rows])
        values = study.variables.values[np.ix_(dummies, kept)]
        if values.any(axis=0).all():
            references.append(f"{predictor.name}[{predictor.levels[0]}]")
            sound.update(dummies[values.any(axis=1)].tolist())
    blamed = [terms.names[j] for j in involved if sound.isdisjoint(terms.products[j])]
    return Separation(references + blamed, complete, references)
