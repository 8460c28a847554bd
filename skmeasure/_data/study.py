"""Assemble the readings, the outcome and the sampling design into a problem."""

from dataclasses import dataclass, replace

import numpy as np

from .._model.family import Family, Outcome, Y
from .._model.problem import Block, Model, Problem
from .._numerics import batched
from .._numerics.batched import Array
from .measurement import ErrorParameters, Estimated, Measurements, estimate_error, measure
from .readings import Readings
from .sampling import Sampling
from .statement import Statement
from .terms import Terms, fit_curves
from .variables import Variables


@dataclass(frozen=True)
class Encoder:
    """All that is needed to read new rows as the training rows were read."""

    statement: Statement
    parameters: ErrorParameters
    terms: Terms
    model: Model

    def block(self, measured: Measurements, rows: Array, weights: Array, y: Y = np.nan) -> Block:
        terms = self.terms
        standardised = terms.standardised(measured.values.take(rows, axis=1), terms.corrected)
        readings = standardised[terms.noisy]
        factors = terms.design(standardised, leave_out=terms.corrected)
        place = np.searchsorted(self.statement.noisy_variables, terms.noisy)
        scale = terms.scale[terms.noisy]
        error = batched.select(measured.error, rows)[:, place[:, None], place] / np.outer(
            scale, scale
        )
        regressors = np.vstack([factors[terms.function_of == 0], readings[self.model.berkson > 0]])
        return Block(y, rows, weights, readings, error, factors, regressors)

    def unlabelled(self, measured: Measurements) -> Block:
        count = measured.values.shape[1]
        return self.block(measured, np.arange(count), np.ones(count))

    def correcting_all(self) -> "Encoder":
        """The encoder that takes every stated error as classical, even if the fit ignored it."""
        terms = replace(self.terms, corrected=tuple(self.statement.noisy_variables))
        berkson = np.zeros(len(terms.corrected))
        model = Model(self.model.family, terms.basis, terms.function_of, berkson)
        return replace(self, terms=terms, model=model)

    def problem(
        self,
        measured: Measurements,
        outcome: Outcome,
        weights: Array,
    ) -> Problem:
        groups = (
            self.block(measured, rows, weights[rows], y)
            for y, rows in self.model.family.groups(outcome.y, weights > 0)
        )
        return Problem(self.model, tuple(groups), np.zeros(len(self.terms.products)))


@dataclass(frozen=True)
class Study:
    readings: Readings
    outcome: Outcome
    sampling: Sampling
    variables: Variables
    encoder: Encoder
    problem: Problem
    estimated: list[Estimated]
    #: The noisy variables' classical error covariances in the user's units, as a stack.
    error: Array

    @property
    def reliabilities(self) -> Array:
        """Var(X) / Var(W) of the noisy variables, or its reciprocal under Berkson error."""
        statement = self.encoder.statement
        ratios = self.variables.error_ratios[statement.noisy_variables]
        berkson = [source.error.berkson > 0 for source in statement.noisy]
        return np.where(berkson, 1 / (1 + ratios), 1 - ratios)

    @property
    def error_variances(self) -> Array:
        """Of the noisy variables, in the user's units, averaged over the rows."""
        return self.variables.error_variances[self.encoder.statement.noisy_variables]

    def with_parameters(self, parameters: ErrorParameters) -> Problem:
        measured, weights = measure(self.readings, parameters), self.sampling.weights
        problem = self.encoder.problem(measured, self.outcome, weights)
        return replace(problem, penalty=self.problem.penalty, shrinkage=self.problem.shrinkage)


def prepare(
    readings: Readings,
    outcome: Outcome,
    sampling: Sampling,
    family: Family,
    alpha: float = 0.0,
    correct: bool = True,
) -> Study:
    """Without ``correct`` the error is read and estimated, but the problem ignores it."""
    parameters, estimated = estimate_error(readings, sampling.weights)
    measured = measure(readings, parameters)
    variables = Variables.of(readings.statement, measured, sampling.weights)
    statement = fit_curves(readings.statement, variables)

    terms = Terms.of(statement, variables)
    wide = alpha == 0 and len(terms.products) > len(variables.weights)
    corrected = variables.correctable(wide) if correct else ()
    terms = replace(terms, corrected=corrected)
    berkson = variables.berkson[terms.noisy] / terms.scale[terms.noisy] ** 2
    model = Model(family, terms.basis, terms.function_of, berkson)
    encoder = Encoder(statement, parameters, terms, model)

    problem = encoder.problem(measured, outcome, sampling.weights)
    if alpha:
        problem = _penalised(problem, alpha)
    if sampling.clusters is not None and corrected:
        problem = replace(problem, design_effect=_design_effect(problem, sampling.clusters))
    return Study(
        readings, outcome, sampling, variables, encoder, problem, estimated, measured.error
    )


def _design_effect(problem: Problem, clusters: Array) -> float:
    """For the readings' variances, which stand for the shape of their distribution."""
    squares = np.hstack([group.readings**2 for group in problem.groups]).mean(axis=0)
    influence = (squares - 1) * problem.weights
    totals = np.bincount(clusters[problem.rows], influence)
    return max(1.0, float(totals @ totals / (influence @ influence + 1e-300)))


def _penalised(problem: Problem, alpha: float) -> Problem:
    variances = np.diag(problem.gram) - problem.gram[0] ** 2
    variances[0] = 0
    # With under ten rows a term, sample correlations understate every conditional variance.
    crowding = len(variances) / len(problem)
    shrinkage = crowding / (1 + crowding) if crowding > 0.1 else 0.0
    return replace(problem, penalty=alpha * np.maximum(variances, 0), shrinkage=shrinkage)
