"""The calibration model for risk sets, which is fitted within the groups of compared rows.

Matching, or age as the time scale, removes part of X's variance and none of the error's. So X is
regressed on the entry time too, and is centred in its matched set or baseline group g:

    X = mean of W in g + B (z − mean of z in g) + scales(z) N(0, C).
"""

from dataclasses import replace

import numpy as np

from ..._model.block import Block
from ..._model.covariate_fit import bearable_error, fit_normal, with_variance_function
from ..._model.covariate_model import CovariateModel
from ..._model.problem import Problem
from ..._model.risk_sets import FollowUp
from ..._numerics.batched import Array
from ...exceptions import NoSolutionError


def centred_within_groups(problem: Problem) -> tuple[Problem, CovariateModel]:
    """Return the problem with that model's regressors, and the model.

    Two sets of regressors with fixed slopes follow the centred ones. Those of the variance function
    are not centred, and have the slope 0. The groups' mean readings have the slope 1. The problem's
    covariate sample holds the deviations from the groups' means, from which the model is fitted.
    """
    entry = _entry_times(problem.at_visits)
    sample = _with_entry_time(problem.covariate_sample, entry)
    deviations = _deviations(sample)
    if not (len(deviations) and bearable_error(deviations)[1]):
        raise NoSolutionError(
            "The data cannot bear the stated error: it is more than the readings' variance "
            "among the rows that are compared with each other."
        )
    model = fit_normal(deviations)
    (block,) = _with_entry_time(problem, entry).groups
    mean_readings, mean_regressors = _group_means(sample, _follow_up(problem).groups)
    if deviations is sample:
        # The intercept stands for a single group's means, and the standard errors allow for it.
        mean_readings = np.zeros_like(mean_readings)
        mean_regressors = np.zeros_like(mean_regressors)
    selected = problem.model.variance_regressors
    used = np.unique([position for each in selected.values() for position in each]).astype(int)
    shifted = {j: len(block.regressors) + used.searchsorted(each) for j, each in selected.items()}
    shifted_model = replace(problem.model, variance_regressors=shifted)
    uncentred = np.zeros((len(used), 1 + block.rows.max()))
    uncentred[:, block.rows] = problem.groups[0].regressors[used]

    def extended(rows: Block, centred: Array, means: Array) -> tuple[Block]:
        return (replace(rows, regressors=np.vstack([centred, uncentred[:, rows.rows], means])),)

    (within,) = deviations.groups
    groups = extended(within, within.regressors, np.zeros(within.readings.shape))
    marginal = replace(deviations, model=shifted_model, groups=groups, same_readings=deviations)
    groups = extended(block, block.regressors - mean_regressors, mean_readings)
    n_noisy = len(model.slopes)
    slopes = np.hstack([model.slopes, np.zeros((n_noisy, len(used))), np.eye(n_noisy)])
    return (
        problem.with_groups(groups, model=shifted_model, marginal=marginal),
        with_variance_function(replace(model, slopes=slopes), marginal),
    )


def _follow_up(problem: Problem) -> FollowUp:
    assert problem.risk_sets
    return problem.risk_sets.follow_up


def _entry_times(problem: Problem) -> Array:
    """Return the time at which each row's visit began, so that copies are calibrated alike."""
    entry = _follow_up(problem).entry
    if problem.copies is None:
        return entry
    by_row = np.zeros(len(problem.copies.visits))
    by_row[problem.rows] = entry
    return by_row[problem.copies.visits[problem.rows]]


def _group_means(sample: Problem, groups: Array) -> list[Array]:
    """Return the sample's mean readings and mean regressors in each of the listed groups."""
    (block,) = sample.groups
    sets = sample.risk_sets
    assert sets
    columns = (block.readings, block.regressors)
    return [sets.per_group_weight(values * sets.weights)[:, groups] for values in columns]


def _with_entry_time(problem: Problem, all_entries: Array) -> Problem:
    """Add the standardised entry time to the regressors, if it varies."""
    if not np.ptp(all_entries):
        return problem
    (block,) = problem.groups
    entry = (_entry_times(problem) - all_entries.mean()) / all_entries.std()
    regressors = np.insert(block.regressors, problem.new_regressor_position, entry, axis=0)
    return problem.with_groups([replace(block, regressors=regressors)])


def _deviations(sample: Problem) -> Problem:
    """Subtract the groups' means, and drop the rows that are alone in their group."""
    groups = _follow_up(sample).groups
    if not np.ptp(groups):
        return sample
    (block,) = sample.groups
    sizes = np.bincount(groups)[groups]
    # This restores the degree of freedom that each group's mean takes.
    inflation = np.sqrt(sizes / np.maximum(sizes - 1, 1))
    mean_readings, mean_regressors = _group_means(sample, groups)
    readings = (block.readings - mean_readings) * inflation
    regressors = (block.regressors - mean_regressors) * inflation
    regressors[0] = 1
    block = replace(block, readings=readings, regressors=regressors)[sizes > 1]
    return sample.with_groups([replace(block, weights=block.weights / block.weights.sum())])
