"""Refuse a study that has no corrected fit, whatever is waived."""

from itertools import product

import numpy as np

from .._error_model.misclassification.true_levels import TrueLevels
from .._error_model.recorded import Recorded
from .._input.error_specs import Role
from .._input.model_spec import OUTCOME
from .._input.resolve import misclassification_error
from .._model.problem import Problem
from .._refusal import Refusal
from .._text import listing
from .._thresholds import NEGATIVE_PREVALENCE_Z, NEGLIGIBLE_ERROR
from ..exceptions import NoSolutionError
from .study import Study
from .terms import Terms


def refuse_infeasible(study: Study) -> None:
    variables, terms, problem = study.variables, study.builder.terms, study.problem
    two_valued = ~variables.many_valued & (variables.ranges[0] < variables.ranges[1])
    categories = (
        two_valued & (variables.error_ratios >= NEGLIGIBLE_ERROR) & (variables.berkson == 0)
    )
    if categories.any():
        name, others = variables.names[categories.argmax()], np.array(variables.names)
        raise misclassification_error(
            name, "has only two values", others[variables.many_valued].tolist()
        )
    for predictor, columns in study.readings.noisy if terms.corrected else ():
        true = columns[: len(predictor.readings)][
            np.take(predictor.error.roles, predictor.error.present) == Role.TRUE
        ]
        if len(np.unique(true[np.isfinite(true)])) == 2:
            raise Refusal(
                f"{predictor.name!r} has only two true values, but its readings have more, so "
                "its error is neither a variance nor misclassification.",
                "Use {TwoPhase}, or cut the readings into the two levels.",
                fallback="Cut the readings into the two levels.",
            )
    if problem.misclassified:
        _refuse_impossible_levels(study)
    if terms.corrected and len(terms.products) > len(problem) and not problem.penalty:
        raise ValueError(
            f"The model has {len(terms.products)} terms but only {len(problem)} rows. "
            "Set alpha > 0, or use fewer terms."
        )
    _refuse_impossible_error(problem.covariate_sample, terms)


def _refuse_impossible_levels(study: Study) -> None:
    """The matrix must leave each true level some rows: in all, and within each plain group."""
    readings, weights, y = study.readings, study.sampling.weights, study.outcome.y
    spec, recorded = readings.spec, Recorded.of(readings, y)
    candidates = TrueLevels.of(readings, study.builder.parameters, y)
    groups = {"all rows": weights}
    for column, values, is_flag in zip(
        recorded.columns, recorded.values, recorded.is_binary, strict=True
    ):
        for value in (
            np.unique(values) if is_flag and column.owner not in spec.validated_predictors else ()
        ):
            groups[f"the rows where {column.name} is {value:g}"] = weights * (values == value)
    for j, indicators in candidates.by_predictor.items():
        error, codes = spec.misclassified[j], y if j == OUTCOME else readings.pairs[j][0]
        for (name, own), level in product(groups.items(), range(len(indicators))):
            parts = study.sampling.totals(own * indicators[level])
            # Chance can take a group below zero, and so can the error of an estimated matrix.
            allowed = 0 if own is weights else NEGATIVE_PREVALENCE_Z * np.linalg.norm(parts) + 1e-12
            if parts.sum() <= -allowed and (own is weights or error.stated):
                raise NoSolutionError(
                    f"The misclassification of {spec.validated_predictors[j].name!r} cannot give "
                    f"what "
                    f"was recorded: {error.labels[level]!r} in "
                    f"{own @ (codes == level) / own.sum():.1%} of {name}, which implies a true "
                    f"{parts.sum() / own.sum():.1%}. The errors alone would record it more often. "
                    f"Check the order of the levels, {listing(error.labels)}, and that the "
                    "chances are for this population."
                )


def _refuse_impossible_error(problem: Problem, terms: Terms) -> None:
    """The error must leave the true values some variance, given all the other columns."""
    classical = problem.model.measurement.classical
    if not len(classical):
        return
    error = problem.mean_error[np.ix_(classical, classical)]
    variances, axes = np.linalg.eigh(problem.regression.residual_covariance)
    whiten = axes / np.sqrt(np.maximum(variances, 1e-14))
    excess = np.linalg.eigvalsh(whiten.T @ error @ whiten)[-1]
    if excess < 1 - 1e-9:
        return
    limits = 1 / (whiten**2).sum(axis=1)
    worst = np.argmax(np.diag(error) / limits)
    variable = terms.noisy[classical[worst]]
    name = terms.variables[variable]
    if limits[worst] < 1e-10:
        raise NoSolutionError(
            f"The noisy column {name!r} is constant, or repeats or combines other columns, so it "
            "has no variance left for an error. Drop the duplicate; pass repeated readings as "
            "Replicates."
        )
    # In shares, since a pipeline's steps may have changed the units.
    raise NoSolutionError(
        f"The error variance of {name!r} is more than the data allow. It is "
        f"{error[worst, worst] / limits[worst]:.3g} times the column's variance given the other "
        f"columns, and the errors together can be at most {1 / excess:.0%} of those stated. Check "
        "that you gave a variance, in the column's own units, and that no other column was "
        "computed from this one.",
        1 / excess,
    )
