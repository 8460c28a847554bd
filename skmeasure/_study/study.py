"""Assemble the readings, the outcome and the sampling design into a problem."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._decision import Decision
from .._error_model.bias_sensitivity import BiasSensitivity
from .._error_model.estimation import (
    VARIANCE_ONLY,
    ErrorUse,
    Estimation,
    estimate_error,
    with_matrices,
)
from .._error_model.measurement import Measurements, measure
from .._error_model.misclassification.true_levels import refuse_too_many
from .._error_model.parameters import ErrorParameters
from .._error_model.substudies.rows import Rows
from .._input.error_specs import Role
from .._input.readings import Readings
from .._input.sampling import Sampling
from .._model.family import Family
from .._model.outcome import Outcome
from .._model.penalty import Penalty
from .._model.problem import Problem
from .._numerics.batched import Array
from .._thresholds import LARGE_LEAST_SQUARES_ROWS
from .design_builder import DesignBuilder
from .terms import Terms, fit_curves
from .variables import Variables

_LEAST_COMPLETE = 5


@dataclass(frozen=True)
class Study:
    readings: Readings
    outcome: Outcome
    sampling: Sampling
    variables: Variables
    builder: DesignBuilder
    problem: Problem
    estimation: Estimation
    #: The noisy variables' classical error covariances in the user's units, as a stack.
    error_covariances: Array
    #: The noisy variables whose error has a size that follows the outcome.
    differential_variables: tuple[str, ...] = ()
    #: Whether the error's mean variance is all that matters of its law.
    variance_only: bool = False
    #: What a plain fit would be given, where that is not the problem's own readings.
    naive_problem: Problem | None = None
    #: Those that were made after the error model's own.
    decisions: tuple[Decision, ...] = ()

    @property
    def full_sampling(self) -> Sampling:
        """The design of all the rows. It differs from ``sampling`` only in a two-phase study."""
        return self.sampling

    @property
    def full_problem(self) -> Problem:
        """The problem that holds all the rows, likewise."""
        return self.problem

    @property
    def needs_leverage(self) -> bool:
        """In a corrected least squares, a few far rows decide a bend, even in a plain sample."""
        own = self.builder.family.is_least_squares and self.builder.corrects
        own = (own and len(self.problem) < LARGE_LEAST_SQUARES_ROWS) or self.problem.is_crowded
        return own or not self.full_sampling.is_plain

    @property
    def reliabilities(self) -> Array:
        """Var(X) / Var(W) of the noisy variables, or its reciprocal under Berkson error."""
        spec = self.builder.spec
        ratios = self.variables.error_ratios[spec.noisy_variables]
        berkson = [predictor.error.berkson > 0 for predictor in spec.noisy]
        return np.where(berkson, 1 / (1 + ratios), 1 - ratios)

    @cached_property
    def error_variances(self) -> Array:
        """Of the noisy variables, in the user's units, averaged over the rows."""
        return self.variables.error_variances[self.builder.spec.noisy_variables]

    def reading_variance(self, j: int, place: int) -> float:
        """The mean error variance of one column of the j-th noisy variable, in its own units."""
        predictor, parameters = self.builder.spec.noisy[j], self.builder.parameters
        if not predictor.error.has_substudy:
            return float(self.error_variances[j])
        rows = Rows.of(self.readings, self.outcome.y)
        column = rows.layout.columns(j)[[predictor.error.present[place]]]
        return (
            float(rows.variances(parameters, column)[0] @ self.sampling.weights)
            * self.builder.spec.factor
        )

    def bias_sensitivity(self, j: int) -> BiasSensitivity:
        """Of the j-th noisy variable."""
        measured = measure(self.readings, self.builder.parameters, self.outcome.y)
        return BiasSensitivity.of(
            self.builder.spec, measured, j, self.outcome, self.sampling.weights
        )

    def with_parameters(self, parameters: ErrorParameters) -> Problem:
        builder, own = replace(self.builder, parameters=parameters), self.problem
        measured = measure(self.readings, parameters, self.outcome.y)
        problem = _problem(
            builder, self.readings, measured, self.outcome, self.sampling, self.estimation
        )
        return _like(problem, penalty=own.penalty, shrinkage=own.shrinkage)


def prepare(
    readings: Readings,
    outcome: Outcome,
    sampling: Sampling,
    family: Family,
    alpha: float,
    error_use: ErrorUse,
) -> Study:
    outcome = outcome.prepared_for(sampling.weights)
    estimation = estimate_error(readings, outcome, sampling.weights, error_use)
    estimation = with_matrices(estimation, readings, outcome.y, sampling)
    parameters = estimation.parameters
    measured = measure(readings, parameters, outcome.y)
    variables = Variables.of(readings.spec, measured, sampling.weights)
    spec = fit_curves(readings.spec, variables)

    terms = Terms.of(spec, variables)
    wide = alpha == 0 and len(terms.products) > len(variables.weights)
    corrected = variables.correctable(spec, wide) if error_use.corrects else ()
    not_normal = {
        spec.noisy_variables[j] for j in (*parameters.distributions, *parameters.heteroscedastic)
    }
    terms = replace(
        terms, corrected=corrected, treated_as_curved=tuple(not_normal.intersection(corrected))
    )
    terms.refuse_too_many()
    has_states = error_use.corrects and bool(parameters.matrices)
    if has_states:
        refuse_too_many(spec, len(readings), len(terms.products))
    builder = DesignBuilder(spec, parameters, terms, family, has_states=has_states)
    if (offset := readings.offset) is not None:
        builder = replace(
            builder, offset=(offset.mean(), offset.std() or 1.0, offset.min(), offset.max())
        )

    problem = _problem(builder, readings, measured, outcome, sampling, estimation)
    if sampling.clusters is not None and corrected:
        problem = _like(problem, design_effect=_design_effect(problem, sampling.clusters))
    if (with_bars := builder.with_error_bars(problem)) is not builder:
        builder, effect = with_bars, problem.design_effect
        problem = _problem(builder, readings, measured, outcome, sampling, estimation)
        problem = _like(problem, design_effect=effect)
    if alpha:
        problem = _penalised(problem, alpha)
    study = Study(
        readings, outcome, sampling, variables, builder, problem, estimation, measured.error
    )
    return replace(
        study, naive_problem=_plain(study, measured), variance_only=error_use == VARIANCE_ONLY
    )


def _plain(study: Study, measured: Measurements) -> Problem | None:
    """The readings as they came, with their bias, in the rows that have them."""
    spec, raw = study.builder.spec, dict[int, Array]()
    for variable, (predictor, columns) in zip(
        spec.noisy_variables, study.readings.noisy, strict=True
    ):
        biased = np.take(predictor.error.roles, predictor.error.present) == Role.BIASED
        if biased.any():
            own = np.ma.masked_invalid(columns[biased]).mean(axis=0).filled(np.nan)
            scale = study.variables.centre[variable], study.variables.scale[variable]
            if variable not in study.builder.terms.curves or on_one_scale(own, *scale):
                raw[variable] = own
    if not raw and measured.missing is None:
        return None
    values, weights = measured.values.copy(), study.sampling.weights
    if measured.missing is not None:
        weights = weights * ~measured.missing.any(axis=0)
    for variable, own in raw.items():
        values[variable], weights = np.nan_to_num(own), weights * np.isfinite(own)
    builder = replace(study.builder, has_states=False)
    problem = builder.problem(
        replace(measured, values=values), study.outcome, weights / weights.sum()
    )
    return replace(problem, penalty=study.problem.penalty)


def on_one_scale(readings: Array, centre: float, scale: float) -> bool:
    """Whether readings are near enough to true values with this centre and scale for one curve."""
    return bool(abs(np.nanmean(readings) - centre) < scale < 2 * np.nanstd(readings) < 4 * scale)


def _problem(
    builder: DesignBuilder,
    readings: Readings,
    measured: Measurements,
    outcome: Outcome,
    sampling: Sampling,
    estimation: Estimation,
) -> Problem:
    problem, weights = builder.problem(measured, outcome, sampling.weights), sampling.weights
    if estimation.by_reading:
        measured = measure(readings, builder.parameters, outcome.y, estimation.by_reading)
    if measured.missing is not None:
        weights = weights * ~measured.missing.any(axis=0)
        if np.count_nonzero(weights) < _LEAST_COMPLETE:
            raise ValueError(
                f"Only {np.count_nonzero(weights)} rows have a reading of every noisy variable, "
                "too few to show how those vary together. Drop the variable with the most gaps."
            )
    if estimation.by_reading or (weights != sampling.weights).any():
        marginal = builder.problem(measured, outcome, weights / weights.sum())
        problem = replace(problem, marginal=marginal)
    return _like(problem, n_subjects=sampling.n_subjects)


def _like(problem: Problem, **changes: Any) -> Problem:
    marginal = problem.marginal and replace(problem.marginal, **changes)
    return replace(problem, marginal=marginal, **changes)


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
    return _like(problem, penalty=Penalty(alpha * np.maximum(variances, 0)), shrinkage=shrinkage)
