"""Guard the sandwich where few rows or clusters decide a coefficient.

A few residuals can all be small by chance, and the sandwich then claims any precision. The
ordinary model's information needs no residuals, and an error in the covariates only loses some.
"""

from dataclasses import replace

import numpy as np

from .._input.sampling import Sampling
from .._model.problem import Problem
from .._numerics.batched import Array, apply, dot, gram, relative_eigh
from .._solve.identifiability import Identified
from .._solve.loss import Loss
from .._solve.ordinary import maximise
from .._solve.solution import Solution
from .._thresholds import COLLAPSED_INFORMATION, FEW_EFFECTIVE_UNITS
from ..exceptions import NoSolutionError


def variance_floor(
    covariance: Array, identified: Identified, sampling: Sampling, coef: Array, names: list[str]
) -> Array:
    """What to add to the sandwich of the terms with these names.

    In a direction where it is a fraction f < ½ of the model-based variance, it is raised to the
    fraction 1 − f.
    """
    problem, blocks = identified.problem, list(Loss.of(identified.problem).curvatures(coef))
    information, meat = np.zeros((2, *covariance.shape))
    variances, dispersion = [], identified.ordinary.dispersion
    for block, design, curvature in blocks:
        variances.append(curvature * block.weights * dispersion)
        information += gram(design, curvature)
        meat += gram(design, variances[-1]) if sampling.weighted else 0
    meat = meat if sampling.weighted else information * dispersion / len(problem)
    _refuse_collapse(information, identified.ordinary.information, names)

    fractions, directions = relative_eigh(information @ covariance @ information, meat)
    result = np.zeros_like(covariance)
    # A few clusters in all are met by the t distribution.
    few = (
        FEW_EFFECTIVE_UNITS
        if sampling.clusters is None
        else min(FEW_EFFECTIVE_UNITS, sampling.n_clusters / 3)
    )
    for fraction, direction in zip(fractions[fractions < 0.5], directions.T, strict=False):
        parts = np.zeros(len(sampling.weights))
        along = np.concatenate([direction @ design for _, design, _ in blocks])
        parts[problem.rows] = np.concatenate(variances) * along**2
        # The parts sum to one, so this is the reciprocal of the effective number of units.
        if np.sum(sampling.totals(parts) ** 2) > 1 / few:
            step = np.linalg.lstsq(information, meat @ direction, rcond=1e-15)[0]
            result += (1 - 2 * fraction) * np.outer(step, step)
    return result


def poisson_variance_floor(deviations: Array, problem: Problem, solution: Solution) -> Array:
    """What raises the sandwich of a short table of counts to the Poisson model's covariance.

    Such a table has too few residuals to show a variance, and a saturated fit has none. The
    method's response to one more event in each row carries the counts' variance to the estimates.
    """
    covariance = deviations @ deviations.T
    if not problem.has_counts or len(problem) - len(solution.coef) >= FEW_EFFECTIVE_UNITS:
        return np.zeros_like(covariance)
    (rows,) = problem.groups
    family = problem.model.family
    # The naive fit gives a count's mean given what was recorded.
    naive = maximise(problem)
    means = family.mean(rows.with_offset(naive.coef @ problem.design))
    variances = means
    if not (problem.model.basis.curves or problem.marginal):
        slopes = problem.model.eta(solution.coef, rows).quadratic(rows.readings)[1]
        variances = means + means**2 * dot(slopes, apply(rows.error, slopes))
    tables = (replace(rows, y=rows.y + event) for event in np.eye(len(rows)))
    moved = [solution.response(replace(problem, groups=(table,))) for table in tables]
    slopes = np.transpose(moved - solution.response(problem))  # (coefficients, rows)
    floor = gram(slopes, variances)
    fractions, directions = relative_eigh(covariance, floor)
    return gram(floor @ directions, np.maximum(1 - fractions, 0))


def _refuse_collapse(information: Array, naive: Array, names: list[str]) -> None:
    ratios, directions = relative_eigh(information, naive)
    if ratios[0] < COLLAPSED_INFORMATION:
        term = names[int(np.argmax(np.abs(directions[1:, 0]))) + 1]
        raise NoSolutionError(
            f"The data cannot bear the stated error: once it is corrected, {term!r} separates the "
            "classes in the rows that decide it, and has no finite estimate."
        )
