"""Test whether the error variance of a row's reading depends on its outcome.

It may do so through error bars, or through the design, as when cases are measured more often or
have fewer missing readings. Either biases every method that treats that variance as fixed given y.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np
from scipy import stats

from .._decision import Decision
from .._error_model.bias_sensitivity import last_slope
from .._methods import METHODS
from .._model.copies import at_sources
from .._model.measurement_model import MISSING_READING_VARIANCE
from .._model.outcome import Outcome
from .._model.problem import Problem
from .._numerics.batched import Array
from .._solve.identifiability import identify
from .._solve.solution import Control
from .._study.feasibility import refuse_infeasible
from .._study.heteroscedastic_error import exact_regressors
from .._study.study import Study
from .._thresholds import (
    CORRECTABLE_BIAS,
    DIFFERENTIAL_BARS_Z,
    DIFFERENTIAL_DESIGN_SHARE,
    DIFFERENTIAL_DESIGN_Z,
    RETEST_BARS_Z,
)

_QUESTION = "Are the rows with one outcome measured more often, or more precisely?"


def with_differential_error(study: Study) -> Study:
    """Mark the variables whose error variance depends on the outcome, and record the tests."""
    problem = study.problem
    # A Calibrator may have been given no outcome.
    if problem.shares_error or not np.ptp(1.0 * study.outcome.y):
        return study
    splits = [(s, cache(partial(_corrected_influences, s.problem))) for s in study.splits()]
    differential = []
    decisions = list(study.decisions)
    for j, index in enumerate(study.builder.noisy_indices):
        predictor = study.builder.spec.noisy[index]
        variances = np.hstack([np.broadcast_to(g.error[:, j, j], len(g)) for g in problem.groups])
        if index in study.readings.zeros:
            # A true zero has no error to compare.
            is_zero = study.readings.zeros[index][problem.rows]
            variances = np.where(is_zero, np.median(variances[~is_zero]), variances)
        # Rows that were selected by their reading seem to be selected by y too.
        if not np.ptp(variances) or index in study.estimation.by_reading:
            continue
        # A missing reading counts as one that is all error, and so does not swamp the others.
        if variances.max() > MISSING_READING_VARIANCE / 1000:
            variances = np.minimum(variances, 1)
        by_row = np.bincount(problem.rows, variances)
        if predictor.error.has_bars:
            threshold = DIFFERENTIAL_BARS_Z
            tests = [_test_error_bars(s, j, by_row[s.problem.rows], fit) for s, fit in splits]
        else:
            threshold = DIFFERENTIAL_DESIGN_Z
            tests = [_test_design(s, j, by_row[s.problem.rows]) for s, _ in splits]
        z, is_material = max([test for test in tests if test[0] > threshold and test[1]] or tests)
        answer = "No"
        if z > threshold and is_material:
            answer = "Yes"
            differential.append(predictor.name)
        elif z > threshold:
            answer = "Too slightly to matter"
        decisions.append(Decision(predictor.name, _QUESTION, answer, "z-score", z, threshold))
    if differential:
        problem = replace(problem, has_differential_error=True)
    return replace(
        study,
        problem=problem,
        differential_variables=tuple(differential),
        decisions=tuple(decisions),
    )


def from_first_readings(study: Study) -> Study:
    """Prepare the study again with only each row's first reading, where y chose the later ones.

    Those then serve only the error model, and a row's precision no longer depends on its outcome.
    """
    spec = study.builder.spec
    chosen = [spec.places[name] for name in study.differential_variables]
    first_only = tuple(j for j in chosen if spec.noisy[j].error.has_substudy)
    if not first_only:
        return study
    reduced = with_differential_error(study.prepared_again(first_only=first_only))
    if reduced.differential_variables:
        return study
    refuse_infeasible(reduced)
    question = "Do its later measurements serve only the error model?"
    answer = "Yes, as the outcome decided which rows have them"
    made = [decision for decision in study.decisions if decision.question == _QUESTION]
    made += [Decision(spec.noisy[j].name, question, answer) for j in first_only]
    others = [decision for decision in reduced.decisions if decision.question != _QUESTION]
    return replace(reduced, decisions=(*others, *made))


def _once_each(study: Study, j: int) -> tuple[Outcome, Array]:
    """Return the outcome of a variable's readings, and the problem's weights without the copies."""
    problem = study.problem
    if problem.copies is None:
        return study.outcome, problem.weights
    weights = study.sampling.weights
    sources = problem.copies.noisy[j]
    return study.outcome.pooled_by(weights, sources), at_sources(weights, sources)[problem.rows]


def _test_design(study: Study, j: int, variances: Array) -> tuple[float, bool]:
    """Regress the error variances on y. Return the z-score, and whether the effect is material."""
    problem = study.problem
    outcome, weights = _once_each(study, j)
    y = outcome.y[problem.rows]
    regressors = [exact_regressors(problem)]
    # The filler of a missing reading would itself predict the variance.
    if study.builder.terms.noisy[j] not in study.variables.missing:
        reading = np.concatenate([group.readings[j] for group in problem.groups])
        regressors += [reading, reading**2]
    time = outcome.time_at_risk(study.sampling.weights)
    time = None if time is None else time[problem.rows]
    is_quantity = study.outcome.classes is None
    return dependence_on_outcome(variances, regressors, y, time, is_quantity, weights)


def dependence_on_outcome(
    response: Array,
    regressors: list[Array],
    y: Array,
    time: Array | None,
    is_quantity: bool,
    weights: Array,
    share: float = DIFFERENTIAL_DESIGN_SHARE,
) -> tuple[float, bool]:
    """Regress a response on y and any time at risk, beside the regressors.

    Return the z-score, and whether it is clear that the response changes by more than ``share``.
    """
    # Each test is of one more regressor, and has the change in it at which the effect is judged.
    counted = weights > 0
    tests = [(y, max(1, 2 * np.std(y[counted])))]
    if time is not None:
        tests.append((time, 2 * np.std(time[counted])))
    elif is_quantity:
        # Rows may have been selected from both tails of y.
        extremeness = np.abs(stats.rankdata(y) / len(y) - 0.5)
        tests.append((extremeness, 2 * np.std(extremeness)))
    largest_z = 0.0
    for regressor, change in tests:
        regressors = [*regressors, regressor]
        slope, z, _ = last_slope(np.vstack(regressors), response, weights)
        if z > DIFFERENTIAL_DESIGN_Z and abs(slope) * change > share:
            return z, True
        largest_z = max(largest_z, z)
    return largest_z, False


def _test_error_bars(
    study: Study, j: int, variances: Array, influences: Callable[[], Array | None]
) -> tuple[float, bool]:
    """Regress the error SDs on y. Return the z-score, and whether the bias is material."""
    problem = study.problem
    sds = np.sqrt(variances)
    terms = np.hstack([design for _, design in problem.designs])
    outcome, weights = _once_each(study, j)
    z = last_slope(np.vstack([terms, outcome.y[problem.rows]]), sds, weights).z
    # A bar that predicts X also predicts y through X. A corrected score is free of that.
    predicts_true_value = study.builder.terms.noisy[j] in dict(study.builder.bars)
    if z > RETEST_BARS_Z and predicts_true_value:
        scores = influences()
        z = 0.0 if scores is None else _corrected_score_test(study, scores, sds)
    sd_of_variances = np.sqrt(np.cov(variances, aweights=weights))
    return z, bool(z * sd_of_variances > CORRECTABLE_BIAS)


def _corrected_influences(problem: Problem) -> Array | None:
    """Make a rough consistent fit, and return its influences, as (terms, rows), if it succeeds."""
    try:
        identified = identify(problem, 1e-8, 100)
        method = next(m for m in METHODS if m.supports(type(problem.model.family)))()
        result = method.fit(identified, Control(100, 1e-4, monte_carlo_tol=0.3))
    except ValueError:
        return None
    return result.solution.influence if identified.rows is None else None


def _corrected_score_test(study: Study, influences: Array, sds: Array) -> float:
    """Return the z-score of the covariance of the bars with the corrected fit's first influence.

    Under nondifferential error, an influence has mean zero given X and the bars.
    """
    problem = study.problem
    products = influences[0] * (np.minimum(sds, np.quantile(sds, 0.99)) - problem.weights @ sds)
    # Allow for the estimation of the coefficients.
    products -= np.linalg.lstsq(influences.T, products)[0] @ influences
    by_row = np.bincount(problem.rows, products, len(study.sampling.weights))
    return float(abs(products.sum()) / np.linalg.norm(study.sampling.totals(by_row)))
