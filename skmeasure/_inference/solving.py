"""Solve a study by a method, and gather the estimates and their sandwich into a ``Fit``."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Generic

import numpy as np

from .._input.readings import category_decisions
from .._methods.method import Details, Method
from .._model.prediction import PredictionRule
from .._model.problem import Problem
from .._numerics.batched import Array
from .._solve.identifiability import Identified, identify
from .._solve.ordinary import MAX_ITER, OrdinaryFit, maximise
from .._solve.solution import Control, Solution
from .._solve.whole_outcome import uncorrected_solution, with_matched_penalty
from .._study.study import Study
from .._study.two_phase import TwoPhaseStudy
from .coefficients import Coefficients
from .covariance import VarianceEstimator, sandwich
from .fit import Fit
from .nuisance import Statistics
from .point_estimates import PointEstimates, Stopped
from .predictive import fit_prediction_rule, outcome_nodes
from .scatter import naive_weighting, weigh_by_bars
from .separation import find_separation, refuse_separated_levels
from .sparse_cells import find_sparse_cells
from .uncertain_figures import follow_figures


@dataclass(frozen=True)
class Estimate:
    """A study's coefficients, before their standard errors are known."""

    study: Study
    identified: Identified
    solution: Solution
    #: The coefficients of all the standardised terms.
    coef: Array
    prediction_rule: PredictionRule | None


@dataclass(frozen=True)
class Solved(Generic[Details]):
    """A fit, beside the training rows' share in it. An estimator keeps only the fit."""

    study: Study
    fit: Fit[Details]
    #: Shape (estimated terms, sampling units): each unit's contribution to the sampling error.
    deviations: Array
    #: Any further statistics that were asked for. The sandwich has their covariance.
    statistics: Statistics | None = None

    @property
    def to_user(self) -> Array:
        """The matrix that takes a change in the estimated coefficients to the user's."""
        return self.fit.units.derivatives


def solve_study(
    study: Study,
    method: Method[Details],
    control: Control,
    further: Callable[[Estimate], Statistics | None] | None = None,
    estimates_only: bool = False,
    is_comparison: bool = False,
) -> Solved[Details]:
    """Fit the coefficients. ``further`` gives other statistics whose sampling error is wanted.

    With ``estimates_only``, it raises ``Stopped`` as soon as it has the coefficients. A fit that
    ``is_comparison`` for another has nothing for prediction or for the tools, and no naive fit.
    """
    terms = study.builder.terms
    # The ordinary fit is either the answer, or a start that max_iter should not cut short.
    max_iter = MAX_ITER if study.builder.corrects else control.max_iter
    identified = identify(study.outcome_problem, min(control.tol, 1e-8), max_iter)
    units = Coefficients.of(terms, study.builder.layout, identified)
    refuse_separated_levels(study, identified, units)
    unweighted = identified
    identified, scatter = weigh_by_bars(study, identified, method, control)
    if study.builder.corrects and not method.fits_whole_outcome:
        identified = with_matched_penalty(identified)
    control = replace(control, predicts=not (estimates_only or is_comparison))
    result = method.fit_stabilized(identified, control)
    solution = result.solution
    naive_fit = cache(partial(_naive_fit, study, unweighted, control))
    naive_solution = cache(lambda: uncorrected_solution(*naive_fit()))
    if study.outcome.has_several_classes:
        # Where nothing is corrected, the whole likelihood replaces the sum of the comparisons'.
        if np.array_equal(solution.coef, naive_fit()[1].coef):
            solution = naive_solution()
        elif np.array_equal(solution.coef, identified.ordinary.coef):
            solution = uncorrected_solution(identified.problem, identified.ordinary)
    if estimates_only:
        raise Stopped(PointEstimates(study.builder, units, solution.coef, solution.status))

    naive_coef = solution.coef
    if not is_comparison:
        naive_coef = (
            naive_solution() if study.outcome.has_several_classes else naive_fit()[1]
        ).coef
    coef = units.standardised(solution.coef)
    prediction_rule = None
    has_latent_values = bool(terms.corrected) or result.prevalence is not None
    if has_latent_values and control.predicts and not identified.completely_separated:
        prediction_rule = fit_prediction_rule(study, method, result, coef)

    to_user = units.derivatives
    if isinstance(study, TwoPhaseStudy):  # Only its naive problem holds all the rows.
        naive_problem, naive = naive_fit()
        estimator = VarianceEstimator.of(study, naive_problem, naive.start, to_user)
    else:
        estimator = VarianceEstimator.of(
            study, identified.problem, identified.ordinary.start, to_user
        )
    estimate = Estimate(study, identified, solution, coef, prediction_rule)
    statistics = further(estimate) if further else None
    corrected_sandwich, deviations = sandwich(
        study, estimator, identified, solution, statistics, with_moments=not is_comparison
    )
    followed = follow_figures(
        study,
        identified,
        method,
        control,
        solution.coef,
        corrected_sandwich.figures,
        corrected_sandwich.covariance,
        to_user,
    )
    cells = tuple(find_sparse_cells(study, to_user))
    corrected_sandwich = replace(corrected_sandwich, figure_ends=followed.ends, sparse_cells=cells)
    has_lasso = study.problem.penalty.has_lasso
    if has_lasso:
        corrected_sandwich = naive_sandwich = corrected_sandwich.withheld()
    elif is_comparison:
        naive_sandwich = corrected_sandwich.withheld()
    elif np.array_equal(naive_coef, solution.coef) and not study.estimation.estimated:
        naive_sandwich = corrected_sandwich
    else:
        naive_problem, naive = naive_fit()
        if scatter:  # The naive fit has other weights, and so other leverages.
            estimator = VarianceEstimator.of(study, naive_problem, naive.start, to_user)
        naive_sandwich = estimator.ordinary(naive_problem, naive_solution())
    fit = Fit(
        builder=study.builder,
        units=units,
        estimated=solution.coef,
        naive=naive_coef,
        sandwich=corrected_sandwich,
        naive_sandwich=naive_sandwich,
        monte_carlo=solution.monte_carlo,
        prediction_rule=prediction_rule,
        status=solution.status,
        n_iter=solution.n_iter,
        separation=find_separation(study, identified, units),
        details=result.details,
        equation=result.equation or method.title,
        decisions=(
            *(category_decisions(study.readings) if study.builder.corrects else ()),
            *study.estimation.decisions,
            *study.decisions,
            *(prediction_rule.covariate_model.decisions if prediction_rule else ()),
            *((scatter.decision,) if scatter else ()),
            *result.decisions,
            *corrected_sandwich.decisions,
            *followed.decisions,
        ),
        imputation=study.imputation if isinstance(study, TwoPhaseStudy) else None,
        dispersion=identified.ordinary.dispersion,
        outcomes=outcome_nodes(study, prediction_rule, coef),
        n_rows=int(np.count_nonzero(estimator.sampling.weights)),
        design_given=estimator.sampling.given,
        linearized=estimator.is_linearized,
        has_lasso=has_lasso,
        alpha_multiple=solution.alpha_multiple,
        scatter=scatter,
        separate_errors=_separate_errors(identified, to_user) if has_lasso else None,
        cautions=(*(cell.caution for cell in cells if cell.may_be_empty), *followed.cautions),
    )
    return Solved(study, fit, deviations, statistics)


def _naive_fit(
    study: Study, identified: Identified, control: Control
) -> tuple[Problem, OrdinaryFit]:
    """Fit the readings as they came, without the terms and rows that separation set aside."""
    if study.naive_problem is not None:
        problem = study.stacked(study.naive_problem)
        mask = None
        if identified.rows is not None:
            mask = ~np.isin(problem.rows, study.outcome_problem.rows[~identified.rows])
        problem = problem.restricted(identified.kept, mask)
        identified = replace(identified, problem=problem, ordinary=maximise(problem))
    if study.problem.outcome_bars:
        identified = naive_weighting(study, identified, control)
    return identified.problem, identified.ordinary


def _separate_errors(identified: Identified, to_user: Array) -> Array:
    """Return the standard error that each naive estimate would have without the other terms."""
    ordinary = identified.ordinary
    information = identified.problem.effective_size * np.diag(ordinary.information)
    # A term that varies within no risk set has no information, or a little less by rounding.
    information = np.maximum(information, 1e-12)
    return np.sqrt(to_user**2 @ (ordinary.dispersion / information))
