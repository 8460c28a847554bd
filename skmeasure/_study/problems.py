"""Build a study's problem from its measurements, and give it its design effect and penalty."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._decision import Decision
from .._error_model.estimation import Estimation
from .._error_model.measurement import Measurements, measure
from .._input.readings import Readings
from .._input.sampling import Sampling
from .._model.copies import is_source
from .._model.outcome import Outcome
from .._model.penalty import Penalty
from .._model.problem import Problem
from .._numerics.batched import Array
from .._thresholds import (
    COMPLETE_ROWS,
    ROWS_PER_TERM_UNSHRUNK,
)
from .design_builder import DesignBuilder


def build_problem(
    builder: DesignBuilder,
    readings: Readings,
    measured: Measurements,
    outcome: Outcome,
    sampling: Sampling,
    estimation: Estimation,
    like: Problem | None = None,
) -> Problem:
    """Build the problem and, where they differ, the rows for fitting the distribution of X.

    Those omit the rows with a missing reading or a true zero, and the readings that were taken
    because of others. In a cohort they also omit all but the first row of each visit. Elsewhere
    every row has an outcome of its own to calibrate or predict, and so all the rows count.
    """
    weights = sampling.weights
    problem = builder.problem(measured, outcome, weights, like)
    copies = readings.copies
    if copies and outcome.is_cohort:
        weights = weights * is_source(copies.visits)
    if estimation.by_reading:
        measured = measure(readings, builder.parameters, outcome.whole, estimation.by_reading)
    if measured.unmeasured is not None:
        weights = weights * ~measured.unmeasured.any(axis=0)
        if np.count_nonzero(weights) < COMPLETE_ROWS:
            reading = "a reading, other than a true zero," if measured.zeros else "a reading"
            raise ValueError(
                f"Only {np.count_nonzero(weights)} rows have {reading} of every noisy variable, "
                "too few to show how those vary together. Drop the variable with the most gaps."
            )
    if estimation.by_reading or (weights != sampling.weights).any():
        like = like.marginal if like else None
        marginal = builder.problem(measured, outcome, weights / weights.sum(), like)
        lacks_readings = bool(estimation.by_reading) or measured.missing is not None
        problem = replace(problem, marginal=marginal, lacks_readings=lacks_readings)
    if copies:
        copies = replace(copies, noisy=copies.noisy[builder.noisy_indices])
    return replace_in_both(problem, total_count=sampling.total_count, copies=copies)


def replace_in_both(problem: Problem, **changes: Any) -> Problem:
    """Change some fields of a problem, and of its rows for fitting the distribution of X."""
    marginal = None if problem.marginal is None else replace(problem.marginal, **changes)
    return replace(problem, marginal=marginal, **changes)


def with_design_effect(problem: Problem, clusters: Array) -> Problem:
    """Record the design effect for the readings' variances, as a proxy for their distribution's."""
    sample = _unsplit(problem)
    squares = np.hstack([group.readings**2 for group in sample.groups]).mean(axis=0)
    influence = (squares - 1) * sample.weights
    totals = np.bincount(clusters[sample.rows], influence)
    design_effect = max(1.0, float(totals @ totals / (influence @ influence + 1e-300)))
    return replace_in_both(problem, design_effect=design_effect)


def penalised(problem: Problem, alpha: float, l1_ratio: float) -> Problem:
    """Add the elastic net's penalty on each term but the intercept, as if it were standardised."""
    n_rows = len(_unsplit(problem))
    shares = problem.weights
    if problem.copies and n_rows < len(problem):
        # The mean loss and the variances are then over the visits.
        shares = (
            problem.weights
            / np.bincount(problem.copies.visits)[problem.copies.visits[problem.rows]]
        )
        alpha *= shares.sum()
        shares = shares / shares.sum()
    variances = problem.design**2 @ shares - (problem.design @ shares) ** 2
    variances[0] = 0
    penalty = Penalty.elastic_net(alpha, l1_ratio, variances, problem.model.family.scale)
    # With few rows for each term, sample correlations understate every conditional variance.
    has_few_rows = n_rows < ROWS_PER_TERM_UNSHRUNK * len(variances)
    shrinkage = len(variances) / (n_rows + len(variances)) if has_few_rows else 0.0
    return replace_in_both(problem, penalty=penalty, shrinkage=shrinkage)


def shrinkage_decision(problem: Problem) -> Decision:
    return Decision(
        subject="the covariates",
        question="Are the rows so few that their correlations are shrunk?",
        answer=f"Yes, by {problem.shrinkage:.0%}" if problem.shrinkage else "No",
        test="rows for each term",
        statistic=len(_unsplit(problem)) / problem.n_terms,
        threshold=ROWS_PER_TERM_UNSHRUNK,
    )


def _unsplit(problem: Problem) -> Problem:
    """Keep one row of each visit in a cohort, whose division into rows is arbitrary."""
    return problem.at_visits if problem.is_cohort else problem
