"""Solve a study by a method, and keep what prediction and inference need."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic

import numpy as np

from .._data.encoder import Encoder
from .._data.measurement import Measurements, measure
from .._data.readings import Readings
from .._data.study import Study
from .._methods.method import Details, Method
from .._model.binomial import LOGIT
from .._model.prediction import LevelAverage, Predictor, log_evidence
from .._numerics.batched import Array
from .._numerics.intervals import Wald
from .._numerics.status import Status
from .._solve.identifiability import Identified, identify, lone_separators
from .._solve.ordinary import MAX_ITER
from .._solve.solution import Control
from ..exceptions import NoSolutionError
from .coefficients import Coefficients
from .covariance import Sandwich, sandwich


@dataclass(frozen=True)
class Separation:
    #: The terms that have no finite estimate.
    terms: list[str]
    #: Nothing was left to correct.
    complete: bool


@dataclass(frozen=True)
class Fit(Generic[Details]):
    """It holds no row of the training data."""

    encoder: Encoder
    units: Coefficients
    #: Of the standardised terms that were estimated, as are the next three.
    estimated: Array
    naive: Array
    sandwich: Sandwich
    monte_carlo: Array | None
    #: None where predictions plug the readings in.
    predictor: Predictor | None
    status: Status
    n_iter: int
    separation: Separation | None
    details: Details

    @cached_property
    def coef(self) -> Array:
        """Of all the standardised terms."""
        return self.units.standardised(self.estimated)

    @cached_property
    def wald(self) -> Wald:
        """The coefficients in the user's units."""
        return self.units.wald(self.estimated, self.sandwich)

    def predict(self, readings: Readings) -> Array:
        parameters = self.encoder.parameters
        by_class = parameters.follows_outcome or any(m.follows_outcome for m in parameters.matrices)
        if not (self.predictor and by_class):
            return self._predict(measure(readings, parameters))
        # A reading means something else under each outcome, so Bayes's rule weighs the two.
        logs = []
        for y in (0.0, 1.0):
            measured, model = measure(readings, parameters, y), self.encoder.model
            blocks = self.encoder.unlabelled(measured).split(self.predictor.nodes)
            density = np.hstack([log_evidence(model, self.predictor, b) for b in blocks])
            logs.append(density + LOGIT.log_likelihood(y, self._predict(measured)))
        return logs[1] - logs[0]

    def _predict(self, measured: Measurements) -> Array:
        if self.predictor is None:
            return self.predict_exact(measured.values)
        blocks = self.encoder.unlabelled(measured).split(self.predictor.nodes)
        return np.concatenate([self.predictor.predict(self.coef, block) for block in blocks])

    def predict_exact(self, values: Array) -> Array:
        return self.encoder.model.family.predict(self.coef @ self.design(values))

    def design(self, values: Array) -> Array:
        return self.encoder.terms.design(self.encoder.terms.standardised(values))

    def contrast(self, combinations: Array) -> tuple[Wald, Array]:
        """Linear combinations of the standardised coefficients, and their covariance."""
        covariance = self.units.covariance_of(combinations, self.sandwich.covariance)
        shifts = combinations[:, self.units.kept] @ self.sandwich.shifts
        estimates, variances = combinations @ self.coef, np.abs(np.diag(covariance))
        wald = replace(self.wald, estimates=estimates, variances=variances, shifts=shifts)
        return wald, covariance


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
    return Fit(
        encoder=study.encoder,
        units=units,
        estimated=solution.coef,
        naive=identified.ordinary.coef if result.naive is None else result.naive,
        sandwich=sandwich(study, identified, solution),
        monte_carlo=solution.monte_carlo,
        predictor=predictor,
        status=solution.status,
        n_iter=solution.n_iter,
        separation=_separation(study, identified, units),
        details=result.details,
    )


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
    return Separation([units.terms.names[j] for j in involved], complete)
