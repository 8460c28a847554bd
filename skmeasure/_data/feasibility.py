"""Refuse a study that has no corrected fit, whatever is waived."""

import numpy as np

from .._model.problem import Problem
from ..exceptions import NoSolutionError
from .error_models import Role
from .statement import misclassification_error
from .study import Study
from .terms import Terms
from .variables import NEGLIGIBLE


def refuse_infeasible(study: Study) -> None:
    variables, terms, problem = study.variables, study.encoder.terms, study.problem
    two_valued = ~variables.many_valued & (variables.ranges[0] < variables.ranges[1])
    categories = two_valued & (variables.error_ratios >= NEGLIGIBLE) & (variables.berkson == 0)
    if categories.any():
        name, others = variables.names[categories.argmax()], np.array(variables.names)
        raise misclassification_error(
            name, "has only two values", others[variables.many_valued].tolist()
        )
    for source, columns in study.readings.noisy if terms.corrected else ():
        true = columns[: len(source.readings)][
            np.take(source.error.roles, source.error.present) == Role.TRUE
        ]
        if len(np.unique(true[np.isfinite(true)])) == 2:
            rest = set(np.array(variables.names)[variables.many_valued].tolist()) - {source.name}
            raise misclassification_error(source.name, "has only two true values", sorted(rest))
    if terms.corrected and len(terms.products) > len(problem) and not problem.penalty.any():
        raise ValueError(
            f"The model has {len(terms.products)} terms but only {len(problem)} rows. "
            "Set alpha > 0, or use fewer terms."
        )
    _refuse_impossible_error(problem.for_x, terms)


def _refuse_impossible_error(problem: Problem, terms: Terms) -> None:
    """The error must leave the true values some variance, given all the other columns."""
    classical = problem.model.classical
    if not len(classical):
        return
    error = problem.mean_error[np.ix_(classical, classical)]
    variances, axes = np.linalg.eigh(problem.regression.spread)
    whiten = axes / np.sqrt(np.maximum(variances, 1e-14))
    excess = np.linalg.eigvalsh(whiten.T @ error @ whiten)[-1]
    if excess < 1 - 1e-9:
        return
    limits = 1 / (whiten**2).sum(axis=1)
    worst = np.argmax(np.diag(error) / limits)
    variable = terms.noisy[classical[worst]]
    name, units = terms.variables[variable], terms.scale[variable] ** 2
    if limits[worst] < 1e-10:
        raise NoSolutionError(
            f"The noisy column {name!r} is constant, or repeats or combines other columns, so it "
            "has no variance left for an error. Drop the duplicate; pass repeated readings as "
            "Replicates."
        )
    raise NoSolutionError(
        f"The error variance of {name!r}, {error[worst, worst] * units:.4g}, is more than the data "
        f"allow. Its limit is the column's variance given the other columns, "
        f"{limits[worst] * units:.4g}, and the errors together can be at most {1 / excess:.0%} of "
        "those stated. Check that you gave a variance, in the column's own units, and that no "
        "other column was computed from this one.",
        1 / excess,
    )
