"""Assemble the readings, the outcome and the sampling design into a problem."""

from dataclasses import dataclass, field, replace

import numpy as np

from .._model.error_bars import Bar, ErrorCurve, error_curve, telling_bars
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
    #: By variable: the regressors that its error bars give, or the curve that they trace.
    bars: tuple[tuple[int, Bar], ...] = ()
    error_curves: dict[int, ErrorCurve] = field(default_factory=dict)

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

        def variances(variable: int) -> Array:
            j = terms.noisy.index(variable)
            return np.broadcast_to(error[:, j, j], len(rows)) / self.statement.factor

        bars = [bar(variances(variable)) for variable, bar in self.bars]
        if levels := {
            v: c.level(standardised[v], variances(v)) for v, c in self.error_curves.items()
        }:
            error = np.broadcast_to(error, (len(rows), *error.shape[1:])).copy()
            own = [terms.noisy.index(variable) for variable in levels]
            error[:, own, own] = self.statement.factor * np.transpose(list(levels.values()))
            error = error[:1] if (error == error[0]).all() else error
        berkson = readings[self.model.berkson > 0]
        regressors = np.vstack([factors[terms.function_of == 0], *bars, berkson])
        return Block(y, rows, weights, readings, error, factors, regressors)

    def with_error_bars(self, problem: Problem) -> "Encoder":
        """The encoder that knows how this problem's error bars follow the value, if they do."""
        statement, terms, bars, curves = self.statement, self.terms, [], {}
        barred = [
            variable
            for source, variable in zip(statement.noisy, statement.noisy_variables, strict=True)
            if source.error.has_bars and variable in terms.noisy and not problem.shares_error
        ]
        for variable in barred:
            block, j = problem.pilot.merged(), terms.noisy.index(variable)
            readings, variances = block.readings[j], block.error[:, j, j] / statement.factor
            if curve := error_curve(readings, variances):
                curves[variable] = curve
            elif variances.any():
                found = telling_bars(
                    readings, variances, block.regressors, block.weights, problem.design_effect
                )
                bars += [(variable, bar) for bar in found]
        if not (bars or curves):
            return self
        terms, first = replace(terms, own_axes=tuple(curves)), np.sum(terms.function_of == 0)
        model = replace(
            _model(
                self.model.family,
                terms,
                dict(zip(self.terms.noisy, self.model.berkson, strict=True)),
            ),
            error_curves={terms.noisy.index(variable): c for variable, c in curves.items()},
            bars=tuple(range(first, first + len(bars))),
        )
        return Encoder(statement, self.parameters, terms, model, tuple(bars), curves)

    def unlabelled(self, measured: Measurements) -> Block:
        count = measured.values.shape[1]
        return self.block(measured, np.arange(count), np.ones(count))

    def correcting_all(self) -> "Encoder":
        """The encoder that takes every stated error as classical, even if the fit ignored it."""
        terms = replace(self.terms, corrected=tuple(self.statement.noisy_variables))
        model = _model(self.model.family, terms, dict.fromkeys(terms.corrected, 0.0))
        return Encoder(self.statement, self.parameters, terms, model)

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
    model = _model(family, terms, dict(enumerate(variables.berkson / variables.scale**2)))
    encoder = Encoder(statement, parameters, terms, model)

    problem = encoder.problem(measured, outcome, sampling.weights)
    if sampling.clusters is not None and corrected:
        problem = replace(problem, design_effect=_design_effect(problem, sampling.clusters))
    if (with_bars := encoder.with_error_bars(problem)) is not encoder:
        encoder, effect = with_bars, problem.design_effect
        problem = replace(
            encoder.problem(measured, outcome, sampling.weights), design_effect=effect
        )
    if alpha:
        problem = _penalised(problem, alpha)
    return Study(
        readings, outcome, sampling, variables, encoder, problem, estimated, measured.error
    )


def _model(family: Family, terms: Terms, berkson: dict[int, float]) -> Model:
    return Model(
        family, terms.basis, terms.function_of, np.array([berkson[j] for j in terms.noisy])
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
