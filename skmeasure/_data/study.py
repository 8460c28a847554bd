"""Assemble the user's table, outcome and statement into a problem."""

from dataclasses import dataclass, replace

import numpy as np

from .._model.family import Family, Outcome, Y
from .._model.problem import Block, Model, Problem
from .._numerics import batched
from .._numerics.batched import Array
from ..error_statements import Berkson
from . import diagnosis
from .error_estimation import Estimated, estimate_error
from .measurement import ErrorParameters, Measurements, measure
from .sampling import Sampling
from .statement import Statement, misclassification_error, refuse_digit_codes
from .table import Table
from .terms import Terms, list_terms

#: An error under this share of a column's variance is dropped where it could not be corrected.
NEGLIGIBLE = 1e-3


@dataclass(frozen=True)
class Encoder:
    """All that is needed to read new rows as the training rows were read."""

    statement: Statement
    parameters: ErrorParameters
    terms: Terms
    model: Model

    def block(self, measured: Measurements, rows: Array, weights: Array, y: Y = np.nan) -> Block:
        terms = self.terms
        standardised = terms.standardised(measured.values.take(rows, axis=1))
        readings = standardised[terms.noisy]
        factors = terms.design(standardised, leave_out=terms.corrected)
        place = np.searchsorted(self.statement.noisy_variables, terms.noisy)
        scale = terms.scale[terms.noisy]
        error = batched.select(measured.error, rows)[:, place[:, None], place] / np.outer(
            scale, scale
        )
        regressors = np.vstack([factors[terms.monomial_of == 0], readings[self.model.berkson > 0]])
        return Block(y, rows, weights, readings, error, factors, regressors)

    def unlabelled(self, measured: Measurements) -> Block:
        count = measured.values.shape[1]
        return self.block(measured, np.arange(count), np.ones(count))

    def correcting_all(self) -> "Encoder":
        """The encoder that takes every stated error as classical, even if the fit ignored it."""
        terms = replace(self.terms, corrected=tuple(self.statement.noisy_variables))
        berkson = np.zeros(len(terms.corrected))
        model = Model(self.model.family, terms.monomials, terms.monomial_of, berkson)
        return replace(self, terms=terms, model=model)

    def problem(
        self,
        measured: Measurements,
        outcome: Outcome,
        weights: Array,
        penalty: Array,
        shrinkage: float,
    ) -> Problem:
        groups = (
            self.block(measured, rows, weights[rows], y)
            for y, rows in self.model.family.groups(outcome.y, np.flatnonzero(weights))
        )
        return Problem(self.model, tuple(groups), penalty, shrinkage)


@dataclass(frozen=True)
class Study:
    table: Table
    outcome: Outcome
    sampling: Sampling
    encoder: Encoder
    problem: Problem
    estimated: list[Estimated]
    #: Of the noisy variables, in the user's units, averaged over the rows.
    error_variances: Array
    #: Each variable's least and greatest value.
    ranges: Array
    notes: list[str]

    @property
    def reliabilities(self) -> Array:
        """Var(X) / Var(W) of the noisy variables, or its reciprocal under Berkson error."""
        statement = self.encoder.statement
        shares = self.error_variances / self.encoder.terms.scale[statement.noisy_variables] ** 2
        berkson = [isinstance(source.error, Berkson) for source in statement.noisy]
        return np.where(berkson, 1 / (1 + shares), 1 - shares)

    def with_parameters(self, parameters: ErrorParameters) -> Problem:
        measured = measure(self.table, self.encoder.statement, parameters)
        return self.encoder.problem(
            measured,
            self.outcome,
            self.sampling.weights,
            self.problem.penalty,
            self.problem.shrinkage,
        )


def prepare(
    table: Table,
    outcome: Outcome,
    sampling: Sampling,
    statement: Statement,
    family: Family,
    alpha: float,
    correct: bool,
) -> Study:
    """Without ``correct`` the error is read and checked, but the problem ignores it."""
    refuse_digit_codes(table, statement)
    parameters, estimated = estimate_error(table, statement, sampling.weights)
    measured = measure(table, statement, parameters)
    rows = np.flatnonzero(sampling.weights)
    values = measured.values if len(rows) == table.shape[0] else measured.values[:, rows]
    weights = sampling.weights[rows]
    noisy = statement.noisy_variables
    variances = np.diag(batched.average(measured.error, sampling.weights)) + measured.berkson
    ranges = np.array([values.min(axis=1), values.max(axis=1)])
    many_valued = diagnosis.many_valued(values)
    terms = _exact_terms(statement, values, weights, ranges, many_valued)
    wide = alpha == 0 and len(terms.products) > len(rows)
    notes = diagnosis.wild_values(table, statement.noisy, rows)

    shares = dict(zip(noisy, variances / terms.scale[noisy] ** 2, strict=True))
    berkson = dict(zip(noisy, measured.berkson, strict=True))
    corrected = [j for j in noisy if shares[j] > 0]
    if any(shares[j] < NEGLIGIBLE for j in corrected):
        fragile = wide | ~many_valued | diagnosis.collinear(terms.standardised(values), weights)
        corrected = [j for j in corrected if shares[j] >= NEGLIGIBLE or not fragile[j]]
    for j in corrected:
        if not many_valued[j] and ranges[0, j] < ranges[1, j] and not berkson[j]:
            others = (name for name, ok in zip(terms.variables, many_valued, strict=True) if ok)
            raise misclassification_error(terms.variables[j], "has only two values", others)
    if wide:
        message = (
            f"The model has {len(terms.products)} terms but only {len(rows)} rows. "
            "Set alpha > 0, or use fewer terms."
        )
        if correct and corrected:
            raise ValueError(message)
        notes.append(message)
    if correct:
        diagnosis.refuse_hidden_products(values, terms.variables, corrected)
        terms = replace(terms, corrected=tuple(corrected))

    scatter = np.array([berkson[j] for j in terms.noisy]) / terms.scale[terms.noisy] ** 2
    model = Model(family, terms.monomials, terms.monomial_of, scatter)
    encoder = Encoder(statement, parameters, terms, model)
    problem = encoder.problem(
        measured, outcome, sampling.weights, np.zeros(len(terms.products)), 0.0
    )
    if alpha:
        problem = _penalised(problem, alpha)
    if sampling.clusters is not None and terms.corrected:
        problem = replace(problem, design_effect=_design_effect(problem, sampling.clusters))
    try:
        diagnosis.refuse_impossible_error(problem, terms)
    except ValueError as error:
        error.args = (" ".join([str(error), *notes]),)
        raise
    return Study(table, outcome, sampling, encoder, problem, estimated, variances, ranges, notes)


def _exact_terms(
    statement: Statement, values: Array, weights: Array, ranges: Array, many_valued: Array
) -> Terms:
    names = tuple(statement.variables)
    size = np.abs(ranges).max(axis=0)
    varies = ranges[1] - ranges[0] > 1e-14 * size
    if (extreme := (size > 1e60) | (varies & (size < 1e-60))).any():
        raise ValueError(
            f"Column {names[extreme.argmax()]!r} holds numbers of size {size[extreme][0]:.0e}, "
            "beyond 1e±60. Rescale it, or drop the rows that hold a code."
        )
    centre = np.where(varies, values @ weights, ranges[0])
    variance = np.array([(row - c) ** 2 @ weights for row, c in zip(values, centre, strict=True)])
    scale = np.where(varies, np.sqrt(variance), np.maximum(size, 1))
    return Terms(names, list_terms(statement, many_valued), centre, scale, ())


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
