"""Lower bounds on the sandwich, for where few rows or clusters decide a coefficient.

A few residuals can all happen to be small, and the sandwich then claims any precision. The ordinary
model's variance needs no residuals. It is a lower bound, since error only loses information.

Three bounds may apply: one in the directions that few units decide, one in every direction where a
class is rare, and one for a short table of counts.
"""

from dataclasses import replace

import numpy as np

from .._decision import Decision
from .._input.sampling import Sampling
from .._model.binomial import Binomial
from .._model.problem import Problem
from .._numerics.batched import Array, apply, dot, gram, relative_eigh
from .._solve.identifiability import Identified
from .._solve.loss import Loss
from .._solve.ordinary import maximise
from .._solve.solution import Solution
from .._solve.whole_outcome import whole_loss
from .._study.study import Study
from .._thresholds import (
    COLLAPSED_INFORMATION,
    DECIDING_CLUSTERS_SHARE,
    FEW_EFFECTIVE_UNITS,
    FEW_EVENTS_FOR_SANDWICH,
    SANDWICH_RATIO,
)
from ..exceptions import NoSolutionError

#: The override of every small-sample correction.
WITHOUT_CORRECTIONS = "pass cov_type='linearized'"
#: A few rows that are all events do not show that their risk is 1.
_LEAST_RISK_DISPERSION = 0.1


def few_units_floor(
    covariance: Array, identified: Identified, sampling: Sampling, coef: Array, names: list[str]
) -> tuple[Array, list[Decision]]:
    """Return what to add to the sandwich of the terms with these names.

    In a direction that few units decide, and in which the sandwich is a fraction f < ½ of the
    model-based variance, it is raised to the fraction 1 − f.
    """
    problem = identified.problem
    dispersion: Array | float = identified.ordinary.dispersion
    is_risk = problem.model.family.is_risk
    blocks = list(Loss.of(problem).curvatures(coef))
    information = np.zeros_like(covariance)
    score_covariance = np.zeros_like(covariance)  # As the model has it.
    score_variances = []
    for block, design, curvature in blocks:
        if is_risk:
            # The variance of a binary y is 1 − risk times the Poisson model's.
            risks = problem.model.family.mean(identified.ordinary.coef @ design)
            dispersion = np.maximum(1 - risks, _LEAST_RISK_DISPERSION)
        # A row that counts several trials has the variance of that many independent ones.
        counts = 1 if sampling.counts is None else sampling.counts[block.rows]
        score_variances.append(curvature * problem.sampling_weights(block) * dispersion / counts)
        information += gram(design, curvature)
        if sampling.weighted or is_risk:
            score_covariance += gram(design, score_variances[-1])
    if not (sampling.weighted or is_risk):
        score_covariance = information * dispersion / len(problem)
    _refuse_collapse(information, identified.ordinary.information, names)

    few: float = FEW_EFFECTIVE_UNITS
    if sampling.clusters is not None:
        few = min(few, sampling.n_clusters * DECIDING_CLUSTERS_SHARE)
    ratios, directions = relative_eigh(information @ covariance @ information, score_covariance)
    is_low = ratios < SANDWICH_RATIO
    increase = np.zeros_like(covariance)
    if not is_low.any():
        return increase, []
    effective_units = []
    for ratio, direction in zip(ratios[is_low], directions.T[is_low], strict=True):
        projections = np.concatenate([direction @ design for _, design, _ in blocks])
        shares = np.zeros(len(sampling.weights))  # Of the variance in this direction.
        shares[problem.rows] = np.concatenate(score_variances) * projections**2
        effective_units.append(float(1 / np.sum(sampling.totals(shares) ** 2)))
        if effective_units[-1] < few:
            step = np.linalg.lstsq(information, score_covariance @ direction, rcond=1e-15)[0]
            increase += 2 * (SANDWICH_RATIO - ratio) * np.outer(step, step)
    is_raised = min(effective_units) < few
    decision = Decision(
        "standard errors",
        "Is a sandwich that is far below the model-based variance raised?",
        "Yes" if is_raised else "No",
        "effective rows or clusters that decide it",
        min(effective_units),
        few,
        WITHOUT_CORRECTIONS if is_raised else "",
    )
    return increase, [decision]


def rare_events_floor(
    covariance: Array, study: Study, identified: Identified, stack_sampling: Sampling
) -> tuple[Array, list[Decision]]:
    """Return what raises the sandwich to the naive fit's inverse information, if events are few.

    Those events alone decide a sandwich, however many rows might have had them. No corrected
    estimate is more precise than the naive one. Under sampling weights, the bound is that of a
    study in which every class was sampled as densely as the densest was.
    """
    problem, ordinary = identified.problem, identified.ordinary
    sampling, outcome = study.sampling, study.outcome
    if not isinstance(problem.model.family, Binomial):
        return np.zeros_like(covariance), []
    classes = outcome.memberships if outcome.is_split else (outcome.y == 0, outcome.y == 1)
    is_used = sampling.weights > 0
    events = float(min(np.sum(members * is_used) for members in classes))
    if events >= FEW_EVENTS_FOR_SANDWICH:
        return np.zeros_like(covariance), []
    # A group's sampling density is one over its size-biased mean weight.
    weights = sampling.weights
    groups = [*classes, np.sum(classes, axis=0)]
    *of_classes, overall = ((members @ weights) / (members @ weights**2) for members in groups)
    # The problem's weights sum to 1 over all its comparisons, or over all its trials.
    counts = 1 if stack_sampling.counts is None else stack_sampling.counts[problem.rows]
    size = max(of_classes) / overall / np.sum(problem.weights**2 / counts)
    information = size * whole_loss(problem).evaluate(ordinary.coef)[2]
    ratios, directions = relative_eigh(information @ covariance @ information, information)
    is_raised = (ratios < 1).any()
    decision = Decision(
        "standard errors",
        "Is the sandwich raised to the naive fit's model-based variance?",
        "Yes" if is_raised else "No",
        "rows in the rarest class",
        events,
        FEW_EVENTS_FOR_SANDWICH,
        WITHOUT_CORRECTIONS if is_raised else "",
    )
    return directions * np.maximum(1 - ratios, 0) @ directions.T, [decision]


def poisson_variance_floor(
    deviations: Array, problem: Problem, solution: Solution
) -> tuple[Array, list[Decision]]:
    """Return what raises the sandwich of a short table of counts to the Poisson model's covariance.

    Such a table has too few residuals to show a variance, and a saturated fit has none. The
    method's response to one more event in each row carries the counts' variance to the estimates.
    """
    increase = np.zeros((len(deviations), len(deviations)))
    if problem.risk_sets or not problem.has_counts:
        return increase, []
    residual_df = len(problem) - len(solution.coef)
    is_short = residual_df < FEW_EFFECTIVE_UNITS
    if is_short:
        floor = _poisson_covariance(problem, solution)
        ratios, directions = relative_eigh(deviations @ deviations.T, floor)
        increase = gram(floor @ directions, np.maximum(1 - ratios, 0))
    decision = Decision(
        "standard errors",
        "Is the Poisson model's variance a lower bound, as the counts are few?",
        "Yes" if is_short else "No",
        "residual degrees of freedom",
        residual_df,
        FEW_EFFECTIVE_UNITS,
        WITHOUT_CORRECTIONS if is_short else "",
    )
    return increase, [decision]


def _poisson_covariance(problem: Problem, solution: Solution) -> Array:
    (rows,) = problem.groups
    # The naive fit gives a count's mean given what was recorded.
    means = problem.model.family.mean(rows.with_offset(maximise(problem).coef @ problem.design))
    variances = means
    if not (problem.model.basis.curves or problem.marginal):
        # The error in η overdisperses the counts.
        slopes = problem.model.eta(solution.coef, rows).quadratic(rows.readings)[1]
        variances = means + means**2 * dot(slopes, apply(rows.error, slopes))
    tables = (replace(rows, y=rows.y + event) for event in np.eye(len(rows)))
    responses = [solution.response(replace(problem, groups=(table,))) for table in tables]
    jacobian = np.transpose(responses - solution.response(problem))  # (coefficients, rows)
    return gram(jacobian, variances)


def _refuse_collapse(information: Array, naive_information: Array, names: list[str]) -> None:
    ratios, directions = relative_eigh(information, naive_information)
    if ratios[0] < COLLAPSED_INFORMATION:
        term = names[int(np.argmax(np.abs(directions[1:, 0]))) + 1]
        raise NoSolutionError(
            f"The data cannot bear the stated error: once it is corrected, {term!r} separates the "
            "classes in the rows that decide it, and has no finite estimate."
        )
