"""Solve a study by a method, and keep what prediction and inference need."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic

import numpy as np
from scipy import special

from .._error_model.imputation import Guess
from .._error_model.measurement import Measurements, measure
from .._input.readings import Readings
from .._methods.method import Details, Method
from .._model.binomial import Binomial
from .._model.prediction import LevelAverage, Predictor, log_evidence
from .._model.problem import Problem
from .._numerics.batched import Array
from .._numerics.intervals import Wald
from .._numerics.status import Status
from .._solve.identifiability import Identified, identify, lone_separators
from .._solve.ordinary import MAX_ITER, maximise, ordinary_solution
from .._solve.solution import Control
from .._study.design_builder import Encoder
from .._study.study import Study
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

    encoder: Encoder
    units: Coefficients
    #: Of the standardised terms that were estimated, as are the next four.
    estimated: Array
    naive: Array
    sandwich: Sandwich
    naive_sandwich: Sandwich
    monte_carlo: Array | None
    #: None where predictions plug the readings in.
    predictor: Predictor | None
    status: Status
    n_iter: int
    separation: Separation | None
    details: Details
    #: In a two-phase fit, the true values given what is recorded.
    guess: Guess | None
    linearized: bool
    #: How many rows had weight, and which of fit's arguments gave the design.
    n_rows: int
    design_given: tuple[str, ...]
    #: Of the naive fit; and values that span y, where a reading follows it.
    dispersion: float
    outcomes: Array

    @cached_property
    def as_naive(self) -> "Fit[Details]":
        """The fit that ignores the error, with the same terms and design."""
        return replace(
            self, estimated=self.naive, sandwich=self.naive_sandwich, predictor=None, guess=None
        )

    @cached_property
    def coef(self) -> Array:
        """Of all the standardised terms."""
        return self.units.standardised(self.estimated)

    @cached_property
    def wald(self) -> Wald:
        """The coefficients in the user's units."""
        return self.units.wald(self.estimated, self.sandwich)

    @property
    def reported_names(self) -> list[str]:
        return [self.encoder.terms.names[j] for j in self.units.reported]

    @property
    def reported_keys(self) -> list[tuple[tuple[int, str], ...]]:
        """What tells a term in another fit of the model. Two terms may share a name."""
        terms, owners = self.encoder.terms, self.encoder.statement.owners
        features = list(zip([owners[j] for j in terms.parents], terms.feature_names, strict=True))
        return [tuple(features[f] for f in terms.products[j]) for j in self.units.reported]

    def predict(self, readings: Readings) -> Array:
        """As ``Family.predict`` does, in the units of the standardised y."""
        # A hazard is no chance of the outcome, by which Bayes's rule could weigh it.
        by_outcome = self.encoder.parameters.reads_by_class and self.units.has_intercept
        if not (self.predictor and by_outcome):
            return self._predict(measure(readings, self.encoder.parameters))
        logs = self.outcome_logs(readings)
        if isinstance(self.encoder.family, Binomial):
            return logs[1] - logs[0]
        return self.outcomes @ special.softmax(logs, axis=0)

    def outcome_logs(self, readings: Readings) -> Array:
        """A reading means something else under each outcome, so Bayes's rule weighs them."""
        assert self.predictor
        logs, family = [], self.encoder.family
        for y in self.outcomes:
            measured, model = measure(readings, self.encoder.parameters, y), self.encoder.model
            blocks = self.encoder.unlabelled(measured).split(self.predictor.nodes)
            density = np.hstack([log_evidence(model, self.predictor, b) for b in blocks])
            logs.append(
                density + family.log_predictive(y, self._predict(measured), self.dispersion)
            )
        return np.array(logs)

    def _predict(self, measured: Measurements) -> Array:
        if self.predictor is None:
            return self.predict_exact(measured.values, measured.offset)
        blocks = self.encoder.unlabelled(measured).split(self.predictor.nodes)
        return np.concatenate([self.predictor.predict(self.coef, block) for block in blocks])

    def predict_exact(self, values: Array, offset: Array | float | None) -> Array:
        return self.encoder.family.predict(
            self.with_offset(self.coef @ self.design(values), offset)
        )

    def with_offset(self, eta: Array, offset: Array | float | None) -> Array:
        return eta if offset is None else eta + offset / self.encoder.family.scale

    def design(self, values: Array) -> Array:
        return self.encoder.terms.design(self.encoder.terms.standardised(values))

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
    terms = study.encoder.terms
    # The ordinary fit is either the answer, or a start that max_iter should not cut short.
    max_iter = MAX_ITER if study.encoder.corrects else control.max_iter
    identified = identify(study.problem, min(control.tol, 1e-8), max_iter)
    units = Coefficients.of(terms, identified)
    _refuse_separated_levels(study, identified, units)
    result = method.fit(identified, control)
    solution, predictor = result.solution, None
    if (terms.corrected or result.prevalence is not None) and not identified.completely_separated:
        coef = units.standardised(solution.coef)
        predictor = method.predictor(study.problem, result.true_values, coef)
        if result.prevalence is not None:
            predictor = LevelAverage(study.problem.model, predictor, result.prevalence)
    plain, naive = identified.problem, identified.ordinary
    if study.plain is not None:
        plain = study.plain.restricted(
            identified.kept, _unseparated(study.plain, study.problem, identified)
        )
        naive = maximise(plain, plain.model.family.expansion)
    basis = (plain, naive) if study.whole else (identified.problem, identified.ordinary)
    to_user = units.shift(np.eye(len(solution.coef)))
    design = Design.of(study, basis[0], basis[1].start, to_user)
    own = sandwich(study, design, identified, solution)
    same = np.array_equal(naive.coef, solution.coef) and not study.estimation.estimated
    return Fit(
        encoder=study.encoder,
        units=units,
        estimated=solution.coef,
        naive=naive.coef,
        sandwich=own,
        naive_sandwich=own if same else design.ordinary(plain, ordinary_solution(plain, naive)),
        monte_carlo=solution.monte_carlo,
        predictor=predictor,
        status=solution.status,
        n_iter=solution.n_iter,
        separation=_separation(study, identified, units),
        details=result.details,
        guess=study.guess,
        dispersion=identified.ordinary.dispersion,
        outcomes=_spanning(study),
        n_rows=int(np.count_nonzero(design.sampling.weights)),
        design_given=design.sampling.given,
        linearized=study.sampling.cov_type == "linearized",
    )


def _spanning(study: Study) -> Array:
    """The outcomes over which to average a reading whose meaning depends on y."""
    if study.outcome.classes is not None or not study.encoder.parameters.reads_by_class:
        return np.arange(2.0)
    low, high = np.quantile(study.outcome.y[study.problem.rows], [0.001, 0.999])
    whole = not study.encoder.family.is_location and high - low < _OUTCOMES
    return np.arange(np.floor(low), high + 1) if whole else np.linspace(low, high, _OUTCOMES)


def _unseparated(plain: Problem, problem: Problem, identified: Identified) -> Array | None:
    """A mask of the plain problem's rows that the fit did not set aside."""
    return None if identified.rows is None else ~np.isin(plain.rows, problem.rows[~identified.rows])


def _refuse_separated_levels(study: Study, identified: Identified, units: Coefficients) -> None:
    """Rows that their recorded level separates cannot be set aside, as it may not be their own."""
    if identified.rows is None or not study.encoder.has_states:
        return
    statement, terms = study.encoder.statement, units.terms
    for term in units.separating:
        if any(
            statement.owners[terms.parents[f]] in statement.doubtful for f in terms.products[term]
        ):
            raise NoSolutionError(
                f"The data cannot bear the stated error: as recorded, {terms.names[term]!r} "
                "already separates the classes."
            )


def _separation(study: Study, identified: Identified, units: Coefficients) -> Separation | None:
    if not identified.unbounded.size:
        return None
    involved, complete = units.separating[units.separating > 0], identified.completely_separated
    if complete and (alone := lone_separators(study.problem)).any():
        involved = np.flatnonzero(alone)
    statement, terms = study.encoder.statement, units.terms
    references, sound = list[str](), set[int]()
    for j, source in enumerate(statement.sources):
        if source.levels is None or identified.rows is None:
            continue
        # Shape (levels but the first, rows that are not separated).
        dummies = np.array(statement.variables_of(j), dtype=int)
        kept = np.isin(np.flatnonzero(study.sampling.weights), study.problem.rows[identified.rows])
        values = study.variables.values[np.ix_(dummies, kept)]
        if values.any(axis=0).all():
            references.append(f"{source.name}[{source.levels[0]}]")
            sound.update(dummies[values.any(axis=1)].tolist())
    blamed = [terms.names[j] for j in involved if sound.isdisjoint(terms.products[j])]
    return Separation(references + blamed, complete, references)
