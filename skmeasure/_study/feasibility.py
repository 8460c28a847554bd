"""Refuse a study for which no corrected fit exists. Unlike the checks, this cannot be waived."""

from itertools import product

import numpy as np

from .._error_model.misclassification.true_levels import TrueLevels, recorded_shares
from .._error_model.recorded import Recorded
from .._input.error_specs import Role
from .._input.model_spec import OUTCOME
from .._input.resolve import misclassification_error
from .._model.covariate_fit import bearable_error, least_variance_ratio
from .._model.problem import Problem
from .._numerics.batched import Array
from .._numerics.regression import independent_terms
from .._refusal import Refusal
from .._text import listing
from .._thresholds import NEGATIVE_PREVALENCE_Z, NEGLIGIBLE_ERROR
from ..exceptions import NoSolutionError
from .study import Study
from .terms import Terms


def refuse_infeasible(study: Study) -> None:
    terms = study.builder.terms
    problem = study.problem
    _refuse_binary_variables(study)
    if problem.misclassified:
        _refuse_negative_prevalence(study)
    if terms.corrected and len(terms.products) > len(problem) and not problem.penalty:
        raise ValueError(
            f"The model has {len(terms.products)} terms but only {len(problem)} rows. "
            "Set alpha > 0, or use fewer terms."
        )
    if problem.model.measurement.censored and not problem.penalty:
        _refuse_censored_terms(problem, terms)
    _refuse_excess_variance(study)


def _refuse_censored_terms(problem: Problem, terms: Terms) -> None:
    """Refuse a term that only the censored rows could tell from the others."""
    seen = np.concatenate([~group.censored.any(axis=0) for group in problem.groups])
    lost = independent_terms(problem.design) & ~independent_terms(problem.design[:, seen])
    if lost.any():
        censored = [terms.variables[j] for j in terms.censored]
        raise ValueError(
            f"In the {seen.sum():,} rows where {listing(censored)} is not censored, "
            f"{terms.names[lost.argmax()]!r} is constant or repeats other terms, so its effect "
            "cannot be told from that of the unseen values. If it marks the censored readings, "
            "leave it out of X. Otherwise merge that level or band with another."
        )


def _refuse_binary_variables(study: Study) -> None:
    """The error of a variable with two values cannot be independent of its true value."""
    variables = study.variables
    is_binary = ~variables.many_valued & (variables.ranges[0] < variables.ranges[1])
    is_classical = (variables.error_ratios >= NEGLIGIBLE_ERROR) & (variables.berkson == 0)
    names = np.array(variables.names)
    if refused := names[is_binary & is_classical].tolist():
        continuous = names[variables.many_valued].tolist()
        raise misclassification_error(refused[0], "has only two values", continuous)
    if not study.builder.terms.corrected:
        return
    for predictor, columns in study.readings.noisy:
        roles = predictor.error.present_roles
        true = columns[: len(roles)][roles == Role.TRUE]
        if len(np.unique(true[np.isfinite(true)])) == 2:
            raise Refusal(
                f"{predictor.name!r} has only two true values, but its readings have more, so "
                "its error is neither a variance nor misclassification.",
                "Cut the readings into the two levels.",
            )


def _refuse_negative_prevalence(study: Study) -> None:
    """Refuse a misclassification matrix that gives some true level a negative prevalence."""
    readings = study.readings
    spec = readings.spec
    y = study.outcome.whole
    subgroups = _binary_subgroups(study)
    true_levels = TrueLevels.of(readings, study.builder.parameters, y)
    for j, indicators in true_levels.by_predictor.items():
        error = spec.misclassified[j]
        # Sampling error can take a subgroup below zero, and so can that of an estimated matrix.
        groups = [("all rows", study.sampling.weights, 0.0)]
        if error.stated:
            groups += [
                (name, weights, NEGATIVE_PREVALENCE_Z) for name, weights in subgroups.items()
            ]
        for (name, weights, z), level in product(groups, range(len(indicators))):
            totals = study.sampling.totals(weights * indicators[level])
            if totals.sum() <= -z * (np.linalg.norm(totals) + 1e-12):
                codes = y if j == OUTCOME else readings.pairs[j][0]
                is_recorded = recorded_shares(codes, len(indicators))[level]
                raise NoSolutionError(
                    f"The misclassification of {spec.validated_predictors[j].name!r} cannot give "
                    f"what was recorded: {error.labels[level]!r} in "
                    f"{weights @ is_recorded / weights.sum():.1%} of {name}, which implies a true "
                    f"{totals.sum() / weights.sum():.1%}. The errors alone would record it more "
                    f"often. Check the order of the levels, {listing(error.labels)}, and that the "
                    "probabilities are for this population."
                )


def _binary_subgroups(study: Study) -> dict[str, Array]:
    """Name each level of each exact binary column, and return the weights of its rows."""
    recorded = Recorded.of(study.readings, study.outcome.whole)
    misclassified = study.readings.spec.validated_predictors
    return {
        f"the rows where {column.name} is {value:g}": study.sampling.weights * (values == value)
        for column, values, is_binary in zip(
            recorded.columns, recorded.values, recorded.is_binary, strict=True
        )
        if is_binary and column.owner not in misclassified
        for value in np.unique(values)
    }


def _refuse_excess_in_one_column(problem: Problem, terms: Terms, error_df: float) -> None:
    """Compare each error with its own column's variance, which is all that wide data can show."""
    classical = problem.model.measurement.classical
    if not len(classical):
        return
    readings = problem.merged().readings[classical]
    weights = problem.weights
    variances = (readings - (readings @ weights)[:, None]) ** 2 @ weights
    ratios = np.diag(problem.mean_error)[classical] / np.maximum(variances, 1e-14)
    n_rows = (problem.total_count or problem.effective_size) / problem.design_effect
    df = 1 / (1 / max(n_rows - 1, 1) + 1 / error_df)
    if ratios.max() * least_variance_ratio(df, len(classical)) > 1:
        name = terms.variables[terms.noisy[classical[ratios.argmax()]]]
        excess = f"{ratios.max():.3g} times the column's variance"
        if variances[ratios.argmax()] < 1e-10:
            excess = "stated for a column that is constant"
        raise NoSolutionError(
            f"The error variance of {name!r} is more than the data allow. It is {excess}. Check "
            "that you gave a variance, in the column's own units.",
            float(1 / ratios.max()),
        )


def _refuse_excess_variance(study: Study) -> None:
    """Refuse if Cov(W | Z) − Cov(U), which is Cov(X | Z), is negative beyond sampling error."""
    terms = study.builder.terms
    problem = study.problem.covariate_sample
    substudies = [len(each.rows) for each in study.estimation.estimated if each.chi_squared]
    error_df = min(substudies, default=np.inf)
    if study.problem.is_wide:
        _refuse_excess_in_one_column(problem, terms, error_df)
        return
    bearable, is_possible = bearable_error(problem, error_df)
    if is_possible:
        return
    classical = problem.model.measurement.classical
    error = problem.mean_error[np.ix_(classical, classical)]
    variances, axes = np.linalg.eigh(problem.regression.residual_covariance)
    whiten = axes / np.sqrt(np.maximum(variances, 1e-14))
    # Each reading's variance given all the other columns is the most that its error can be.
    limits = 1 / (whiten**2).sum(axis=1)
    worst = np.argmax(np.diag(error) / limits)
    name = terms.variables[terms.noisy[classical[worst]]]
    if limits[worst] < 1e-10:
        raise NoSolutionError(
            f"The noisy column {name!r} is constant, or repeats or combines other columns, so it "
            "has no variance left for an error. Drop the duplicate; pass repeated readings as "
            "Replicates."
        )
    # The message gives ratios, since a pipeline's steps may have changed the units.
    ratio = error[worst, worst] / limits[worst]
    facts = f"It is {ratio:.3g} times the column's variance given the other columns"
    if len(classical) > 1:
        facts = f"The readings have room for at most {bearable:.0%} of the errors together, and "
        facts += f"this one is {ratio:.3g} times its column's variance given the other columns"
    causes = ["no other column was computed from this one"]
    if any(predictor.error.has_units for predictor in study.builder.spec.noisy):
        causes.insert(0, "you gave a variance, in the column's own units")
    advice = f"Check that {', and that '.join(causes)}."
    if len(classical) > 1 and not np.triu(error, 1).any():
        advice += (
            " The errors were taken as independent. If the columns come from one questionnaire or "
            "one sample, state the errors' covariance matrix as error_variance."
        )
    raise NoSolutionError(
        f"The error variance of {name!r} is more than the data allow. {facts}. {advice}", bearable
    )
