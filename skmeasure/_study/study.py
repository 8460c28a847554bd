"""Assemble the readings, the outcome, the sampling design and the error model into a study."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._decision import Decision
from .._error_model.bias_sensitivity import BiasSensitivity
from .._error_model.completion import completed
from .._error_model.error_use import ERROR_IGNORED, ErrorUse
from .._error_model.estimation import Estimation, estimate_error, with_matrices
from .._error_model.leading_split import leading_split
from .._error_model.measurement import Measurements, Measurer, measure
from .._error_model.misclassification.true_levels import refuse_too_many
from .._error_model.parameters import ErrorParameters
from .._error_model.substudies.rows import Rows
from .._input.copies import copy_decisions, with_copies
from .._input.error_specs import Role
from .._input.readings import Readings
from .._input.sampling import Sampling
from .._model.copies import at_sources, spread
from .._model.family import Family
from .._model.outcome import Outcome
from .._model.problem import Problem
from .._model.stack import StackedProblem
from .._numerics.batched import Array
from .._thresholds import (
    LARGE_LEAST_SQUARES_ROWS,
    SAME_SCALE_RATIO,
)
from .design_builder import DesignBuilder
from .outcome_bars import standardised_bars
from .problems import (
    build_problem,
    penalised,
    replace_in_both,
    shrinkage_decision,
    with_design_effect,
)
from .tapers import taper_widths
from .terms import Terms, fit_curves
from .variables import Variables


@dataclass(frozen=True)
class Study:
    """The data, the estimated error model, and the problem that a method solves."""

    readings: Readings
    outcome: Outcome
    sampling: Sampling
    variables: Variables
    builder: DesignBuilder
    problem: Problem
    estimation: Estimation
    #: The noisy variables' classical error covariances in the user's units, as a stack.
    error_covariances: Array
    #: The noisy variables whose error variance depends on the outcome.
    differential_variables: tuple[str, ...] = ()
    error_use: ErrorUse = ERROR_IGNORED
    #: The penalty and the lasso's share of it, as the user stated them.
    alpha: float = 0.0
    l1_ratio: float = 0.0
    #: The problem for the naive fit, where its readings or rows are not those of ``problem``.
    naive_problem: Problem | None = None
    #: The decisions that are not among those of ``estimation``.
    decisions: tuple[Decision, ...] = ()

    @property
    def full_sampling(self) -> Sampling:
        """The design of all the rows. It differs from ``sampling`` only in a two-phase study."""
        return self.sampling

    @property
    def full_problem(self) -> Problem:
        """The problem of all the rows. It differs from ``problem`` only in a two-phase study."""
        return self.problem

    def stacked(self, problem: Problem) -> Problem:
        """Turn a problem of these rows into the outcome's comparisons, if it has any."""
        return StackedProblem.of(problem, self.outcome) if self.outcome.comparisons else problem

    @cached_property
    def outcome_problem(self) -> Problem:
        """The problem that gives the coefficients. All that concerns X alone uses ``problem``."""
        return self.stacked(self.problem)

    def splits(self) -> list["Study"]:
        """List the studies with each y that a test must try, as ``Outcome.splits`` does."""
        if not self.outcome.has_several_classes:
            return [self]
        studies = [replace(self, outcome=outcome) for outcome in self.outcome.splits()]
        return [replace(s, problem=s.rebuilt()) for s in studies]

    @property
    def needs_leverage(self) -> bool:
        """Whether the sandwich is corrected for leverage.

        Corrected least squares needs that even in a simple random sample, since a few extreme rows
        decide its estimates of curvature.
        """
        if self.problem.outcome_bars:
            return True  # A few precise rows may have most of the weight.
        comparisons = self.outcome.comparisons
        has_class_weights = comparisons is not None and comparisons.class_weights is not None
        if has_class_weights or self.outcome.counts is not None:
            return True  # So may a rare class, or the rows with most trials.
        if self.problem.is_crowded or not (self.full_sampling.is_plain or self._is_plain_cohort):
            return True
        is_corrected_least_squares = self.builder.family.is_least_squares and self.builder.corrects
        return is_corrected_least_squares and len(self.problem) < LARGE_LEAST_SQUARES_ROWS

    @property
    def _is_plain_cohort(self) -> bool:
        """Whether it is a simple random sample of subjects, however their follow-up is split."""
        sampling = self.sampling
        is_simple = sampling.cluster_kind == "subjects" and sampling.strata is None
        if not (is_simple and self.outcome.is_cohort) or sampling.weighted:
            return False
        # A subject with recurrent events has more leverage than any one row could have.
        return bool(sampling.totals(self.outcome.y * (sampling.weights > 0)).max() <= 1)

    @property
    def visit_weights(self) -> Array:
        """The sampling weights that count each visit once, at its first row."""
        copies = self.readings.copies
        weights = self.sampling.weights
        return weights if copies is None else at_sources(weights, copies.visits)

    def reading_weights(self, j: int) -> Array:
        """Return the weights that count each reading of the j-th noisy variable once."""
        copies = self.readings.copies
        weights = self.full_sampling.weights
        return weights if copies is None else at_sources(weights, copies.noisy[j])

    @property
    def reliabilities(self) -> Array:
        """Var(X) / Var(W) of the noisy variables, or its reciprocal under Berkson error."""
        spec = self.builder.spec
        ratios = self.variables.error_ratios[spec.noisy_variables]
        berkson = [predictor.error.berkson > 0 for predictor in spec.noisy]
        return np.where(berkson, 1 / (1 + ratios), np.maximum(1 - ratios, 0))

    @cached_property
    def error_variances(self) -> Array:
        """The noisy variables' error variances, in the user's units, averaged over the rows."""
        return self.variables.error_variances[self.builder.spec.noisy_variables]

    def reading_variance(self, j: int, position: int) -> float:
        """Return the mean error variance of one column of the j-th noisy variable, in its units."""
        spec = self.builder.spec
        error = spec.noisy[j].error
        if not error.has_substudy:
            return float(self.error_variances[j])
        rows = Rows.of(self.readings, self.readings.outcome_of_readings(self.outcome.whole))
        column = rows.layout.columns(j)[[error.present[position]]]
        variances = rows.variances(self.builder.parameters, column)[0]
        return float(variances @ self.reading_weights(j)) * spec.factor

    def bias_sensitivity(self, j: int) -> BiasSensitivity:
        """Return how far a wrong error model for the j-th noisy variable would move its slope."""
        parameters = self.builder.parameters
        return BiasSensitivity.of(self.readings, parameters, j, self.outcome, self.sampling.weights)

    def prepared_again(self, **changes: Any) -> "Study":
        """Prepare the same rows anew, with these changes to how the method uses the error."""
        use = replace(self.error_use, **changes)
        family = self.builder.family
        rows = self.readings, self.outcome, self.sampling
        return prepare(*rows, family, self.alpha, use, self.l1_ratio)

    @cached_property
    def _measurer(self) -> Measurer:
        return Measurer(self.readings, self.outcome.whole, self.error_use.first_only)

    def with_parameters(self, parameters: ErrorParameters) -> Problem:
        """Rebuild the problem at other values of the error model's parameters."""
        return self._built(parameters, like=self.problem)

    def rebuilt(self) -> Problem:
        """Build the problem anew, after a change of the builder or the outcome."""
        return self._built(self.builder.parameters, like=None)

    def _built(self, parameters: ErrorParameters, like: Problem | None) -> Problem:
        builder = replace(self.builder, parameters=parameters)
        measured = self._measurer(parameters)
        problem = build_problem(
            builder, self.readings, measured, self.outcome, self.sampling, self.estimation, like
        )
        return replace_in_both(
            problem, penalty=self.problem.penalty, shrinkage=self.problem.shrinkage
        )


def prepare(
    readings: Readings,
    outcome: Outcome,
    sampling: Sampling,
    family: Family,
    alpha: float,
    error_use: ErrorUse,
    l1_ratio: float = 0.0,
) -> Study:
    """Estimate the error model, and build the problem. ``alpha`` is the penalty's strength."""
    outcome = leading_split(readings, outcome, sampling.weights).prepared_for(sampling.weights)
    readings = with_copies(readings, outcome, sampling)
    copies = readings.copies
    if copies and copies.are_common and not outcome.follow_up:
        # A copied reading precedes the later outcomes, so their effect on it needs evidence.
        error_use = replace(error_use, without_precautions=True)
    # Calibration needs only the readings' distribution given the exact columns.
    readings = completed(
        readings, None if error_use.assumes_nondifferential else outcome.whole, sampling.weights
    )
    estimation = estimate_error(readings, outcome, sampling.weights, error_use)
    estimation = with_matrices(estimation, readings, outcome, sampling, error_use)
    parameters = estimation.parameters
    measured = measure(readings, parameters, outcome.whole, error_use.first_only)
    if not error_use.corrects:
        measured = measured.as_recorded(readings)
    weights = sampling.weights if copies is None else spread(sampling.weights, copies.visits)
    variables = Variables.of(readings.spec, measured, weights)
    spec = fit_curves(readings.spec, variables)

    terms = Terms.of(spec, variables)
    has_more_terms_than_rows = alpha == 0 and len(terms.products) > len(variables.weights)
    corrected: tuple[int, ...] = ()
    decisions: tuple[Decision, ...] = ()
    if error_use.corrects:
        corrected, decisions = variables.correctable(spec, has_more_terms_than_rows)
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
    with_zeros = [spec.noisy_variables[j] for j in measured.zeros]
    builder = DesignBuilder(
        spec,
        parameters,
        terms,
        family,
        has_states=has_states,
        zero_regressors=tuple(j for j in with_zeros if j in corrected and len(corrected) > 1),
        taper_widths=taper_widths(spec, measured, variables),
        comparisons=outcome.comparisons,
    )
    offset = readings.offset
    if offset is not None:
        builder = replace(
            builder, offset=(offset.mean(), offset.std() or 1.0, offset.min(), offset.max())
        )

    problem = build_problem(builder, readings, measured, outcome, sampling, estimation)
    if sampling.clusters is not None and corrected:
        problem = with_design_effect(problem, sampling.clusters)
    with_bars, bar_decisions = builder.with_error_bars(problem)
    if with_bars is not builder:
        builder = with_bars
        rebuilt = build_problem(builder, readings, measured, outcome, sampling, estimation)
        problem = replace_in_both(rebuilt, design_effect=problem.design_effect)
    bars = standardised_bars(builder, readings, measured.error, sampling.weights > 0)
    if bars:
        problem = replace(
            problem, outcome_bars=bars, has_differential_error=bool(bars.covariances.any())
        )
    if alpha:
        problem = penalised(problem, alpha, l1_ratio)
        if corrected:
            decisions = (*decisions, shrinkage_decision(problem))
    study = Study(
        readings, outcome, sampling, variables, builder, problem, estimation, measured.error
    )
    return replace(
        study,
        naive_problem=_naive_problem(study, measured),
        error_use=error_use,
        alpha=alpha,
        l1_ratio=l1_ratio,
        decisions=(*decisions, *bar_decisions, *copy_decisions(readings, sampling)),
    )


def _naive_problem(study: Study, measured: Measurements) -> Problem | None:
    """Build the problem of the readings as they came, bias included, in the rows that have them.

    Return None if that is the study's own problem.
    """
    is_censored = bool(measured.limits)
    measured = measured.as_recorded(study.readings)
    uncorrected = dict[int, Array]()
    noisy = zip(study.builder.spec.noisy_variables, study.readings.noisy, strict=True)
    for j, (predictor, columns) in noisy:
        biased = predictor.error.present_roles == Role.BIASED
        if biased.any() and not predictor.recording.is_censored:
            means = np.ma.masked_invalid(columns[biased]).mean(axis=0).filled(np.nan)
            has_curve = j in study.builder.terms.curves
            centre = study.variables.reading_centre[j]
            if not has_curve or on_one_scale(means, centre, study.variables.reading_scale[j]):
                uncorrected[j] = means
    if not (uncorrected or is_censored) and measured.missing is None:
        return None
    values = measured.values.copy()
    logs = dict(measured.logs)
    weights = study.sampling.weights
    if measured.missing is not None:
        weights = weights * ~measured.missing.any(axis=0)
    for j, means in uncorrected.items():
        place = study.builder.spec.noisy_variables.index(j)
        if place in logs:
            logs[place] = np.nan_to_num(means)
        else:
            values[j] = np.nan_to_num(means)
        weights = weights * (np.isfinite(means) | measured.zeros.get(place, False))
    builder = replace(study.builder, has_states=False)
    measured = replace(measured, values=values, logs=logs)
    problem = builder.problem(measured, study.outcome, weights / weights.sum())
    return replace(problem, penalty=study.problem.penalty, copies=study.problem.copies)


def on_one_scale(readings: Array, centre: float, scale: float) -> bool:
    """Tell whether readings can enter a curve fitted to true values with this centre and scale."""
    ratio = np.nanstd(readings) / scale
    is_equally_spread = 1 / SAME_SCALE_RATIO < ratio < SAME_SCALE_RATIO
    return bool(is_equally_spread and abs(np.nanmean(readings) - centre) < scale)
