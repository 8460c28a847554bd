"""The sandwich covariance of the coefficients, allowing for the estimation of the error model.

A row's *influence* is its contribution to the error of an estimate. The stacked equations for the
error parameters θ and the coefficients β are triangular, so a row's whole influence on β is

    its influence on β at a known θ + (∂β / ∂θ) × its influence on θ.

The sampling design turns the rows' influences into one *deviation* for each independent unit, a row
or a cluster. The covariance is the sum of the deviations' outer products. It is conditional on the
terms that tests chose for the error model.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from .._decision import Decision
from .._input.sampling import Sampling
from .._model.problem import Problem
from .._model.stack import StackedProblem
from .._numerics.batched import Array, relative_eigh, sums_by
from .._numerics.intervals import Profile, SidedProfile
from .._progress import report
from .._solve.identifiability import Identified
from .._solve.ordinary import ordinary_solution
from .._solve.solution import Solution, Start
from .._study.study import Study
from .few_units import few_units_floor, poisson_variance_floor, rare_events_floor
from .leverage import Leverage
from .nuisance import NuisanceVariance, Statistics, StatisticsCovariance
from .sparse_cells import SparseCell
from .true_moments import MomentEstimator, TrueMoments
from .uncertain_figures import FigureEffect, FigureEnds
from .weak_data import ScoreTest, with_calibration


@dataclass(frozen=True)
class Sandwich:
    covariance: Array
    #: The degrees of freedom of each of the user's coefficients.
    df: Array
    #: Shape (coefficients, variances): the effect of one standard error of each error variance
    #: whose estimate is chi-squared. ``Wald.interval`` skews the intervals by them.
    shifts: Array
    #: Those variances' degrees of freedom, which are not the coefficients'.
    degrees: Array = field(default_factory=lambda: np.zeros(0))
    #: The standard errors of the error model's estimates.
    error_model_ses: Array = field(default_factory=lambda: np.zeros(0))
    #: A pair. The first is the terms' means, which are kept only with sampling weights. The second
    #: is the coefficients' covariance with those means, and then with any ``true_moments``.
    term_means: tuple[Array, Array] | None = None
    true_moments: TrueMoments | None = None
    #: By the position of an error parameter: the slopes in it of the readings' unbiased moments.
    reading_slopes: dict[int, Array] = field(default_factory=dict)
    decisions: tuple[Decision, ...] = ()
    #: The test that the intervals invert, where the data say too little for Wald's.
    score_test: ScoreTest | None = None
    statistics: StatisticsCovariance | None = None
    #: What each uncertain sensitivity or specificity adds, and the refits that the intervals follow
    #: where that is far from linear.
    figures: tuple[FigureEffect, ...] = ()
    figure_ends: FigureEnds | None = None
    sparse_cells: tuple[SparseCell, ...] = ()
    #: A square root of the part of the covariance that lies between chained matched sets.
    between_sets: Array | None = None

    def withheld(self) -> "Sandwich":
        """Drop the covariance of the lasso's estimates, which ignores their selection and bias."""
        return replace(self, covariance=np.full_like(self.covariance, np.nan), decisions=())

    def profiles(self, contrasts: Array) -> tuple[Profile, ...]:
        score = self.score_test.profile(contrasts) if self.score_test else None
        skewed = [part for part in (self.figure_ends, *self.sparse_cells) if part]
        if skewed:
            ratios = np.prod([part.ratios(contrasts, self.covariance) for part in skewed], axis=0)
            return (SidedProfile(ratios, score),)
        return (score,) if score else ()


@dataclass(frozen=True)
class VarianceEstimator:
    """How influences become a covariance, for the corrected fit and the naive one alike."""

    sampling: Sampling
    #: The matrix that takes the estimated coefficients to the user's.
    to_user: Array
    leverage: Leverage | None
    df: Array
    #: The design of the rows that the methods see, which are a stack's if there are comparisons.
    stack_sampling: Sampling

    @classmethod
    def of(cls, study: Study, problem: Problem, fit: Start, to_user: Array) -> "VarianceEstimator":
        sampling = study.full_sampling
        of_stack = _stack_sampling(sampling, study.outcome_problem)
        if problem.penalty.has_lasso:
            return cls(sampling, to_user, None, np.full(len(to_user), np.inf), of_stack)
        if sampling.cov_type == "linearized":
            # A model of risk sets holds an intercept at zero, which is no coefficient.
            n_coef = len(fit.coef) if problem.model.family.has_intercept else len(fit.coef) - 1
            # The rest is the rule of R's svyglm.
            df = sampling.design_degrees + 1 - n_coef
            if df < 1:
                raise ValueError(
                    f"{n_coef} coefficients leave cov_type='linearized' no degrees of "
                    f"freedom, as the design has {sampling.design_degrees}. Use fewer terms, or "
                    "cov_type='auto'."
                )
            return cls(sampling, to_user, None, np.full(len(to_user), float(df)), of_stack)
        if not study.needs_leverage:
            return cls(sampling, to_user, None, np.full(len(to_user), np.inf), of_stack)
        leverage = Leverage.of(problem, fit, of_stack)
        return cls(sampling, to_user, leverage, leverage.degrees(to_user), of_stack)

    @property
    def is_linearized(self) -> bool:
        """Whether the user asked for the survey estimator, without small-sample corrections."""
        return self.sampling.cov_type == "linearized"

    def deviations(self, influence: Array, rows: Array, in_table_order: bool = False) -> Array:
        """Return the units' deviations, from these rows' influences.

        In a simple random sample they keep the order of ``rows``, unless ``in_table_order``.
        """
        is_simple = self.sampling.is_plain and self.sampling.cov_type == "auto"
        if in_table_order or self.leverage or not is_simple:
            influence = self.sampling.deviations(influence, rows)
        return self.leverage.corrected(influence) if self.leverage else influence

    def ordinary(self, problem: Problem, solution: Solution) -> Sandwich:
        """Return the sandwich of a fit that has no error model."""
        deviations = self.deviations(*problem.by_table_row(solution.influence))
        covariance = deviations @ deviations.T
        if self.has_floor(problem, solution):
            covariance += poisson_variance_floor(deviations, problem, solution)[0]
        return Sandwich(covariance, self.df, np.zeros((len(deviations), 0)))

    def has_floor(self, problem: Problem, solution: Solution) -> bool:
        """Tell whether the model-based variance is a lower bound for this solution's sandwich."""
        if self.is_linearized or self.sampling.is_aggregated or problem.penalty:
            return False
        is_two_phase = solution.rows is not None
        return solution.status.is_solved and not is_two_phase


def _stack_sampling(sampling: Sampling, problem: Problem) -> Sampling:
    """Put each row's comparisons in its sampling unit, and give them the stack's weights."""
    if not isinstance(problem, StackedProblem):
        return sampling
    n_rows = len(sampling.weights)
    n_slots = problem.comparisons.n_slots
    if sampling.clusters is None and n_slots > 1:
        sampling = replace(sampling, clusters=np.arange(n_rows))
    weights = np.bincount(problem.rows, problem.weights, n_slots * n_rows)
    counts = problem.outcome.counts
    return replace(
        sampling[np.tile(np.arange(n_rows), n_slots)],
        weights=weights,
        weighted=True,
        counts=None if counts is None else np.maximum(counts.ravel(), 1),
    )


def sandwich(
    study: Study,
    estimator: VarianceEstimator,
    identified: Identified,
    solution: Solution,
    statistics: Statistics | None = None,
    with_moments: bool = True,
) -> tuple[Sandwich, Array]:
    """Return the sandwich, and the sampling units' deviations from which most of it comes.

    ``with_moments`` adds the covariances with the terms' means and the true moments, for the tools.
    """
    report("Standard errors")
    sampling = estimator.sampling
    problem = identified.problem
    is_two_phase = solution.rows is not None
    if solution.rows is None:
        influence, rows = problem.by_table_row(solution.influence)
    else:
        influence, rows = solution.influence, solution.rows
    deviations = estimator.deviations(influence, rows, in_table_order=True)
    decisions = [estimator.leverage.decision] if estimator.leverage else []
    covariance = np.zeros((len(deviations), len(deviations)))
    has_floor = estimator.has_floor(problem, solution)
    if has_floor:
        # This floor comes first, as an estimated error adds its uncertainty to the counts'.
        covariance, poisson_decisions = poisson_variance_floor(deviations, problem, solution)
        decisions += poisson_decisions

    nuisance = NuisanceVariance(deviations, MomentEstimator(study, with_moments))
    if statistics:
        nuisance.include(statistics, sampling)
    nuisance.add_error_model(study, identified, solution)
    decisions += nuisance.decisions
    deviations = nuisance.deviations
    covariance += deviations @ deviations.T + nuisance.independent @ nuisance.independent.T
    between_sets = _between_linked_sets(deviations, sampling)
    if between_sets is not None:
        covariance += between_sets @ between_sets.T
    if solution.extra_variance is not None:
        covariance += solution.extra_variance @ solution.extra_variance.T
    if has_floor:
        all_names = study.builder.layout.names(study.builder.terms.names)
        names = [all_names[j] for j in identified.kept]
        increase, floor_decisions = few_units_floor(
            covariance, identified, estimator.stack_sampling, solution.coef, names
        )
        covariance += increase
        decisions += floor_decisions
        increase, floor_decisions = rare_events_floor(
            covariance, study, identified, estimator.stack_sampling
        )
        covariance += increase
        decisions += floor_decisions

    df = estimator.df
    if is_two_phase and not estimator.is_linearized:
        # Only the validated rows have residuals.
        validated = Leverage.of(problem, identified.ordinary.start, study.sampling)
        df = np.minimum(df, validated.degrees(estimator.to_user))
    if nuisance.small_substudies and not estimator.is_linearized:
        df = nuisance.satterthwaite(df, covariance, estimator.to_user)
    means = np.zeros(0)
    of_term_means = np.zeros((0, deviations.shape[1]))
    if with_moments and sampling.weighted and not is_two_phase:
        of_table = study.problem if study.outcome.comparisons else problem
        of_term_means = _deviations_of_term_means(of_table, sampling)
        means = of_table.gram[0]
    with_means = nuisance.with_means(deviations, nuisance.independent, of_term_means)
    result = Sandwich(
        covariance,
        df,
        shifts=np.reshape(nuisance.shifts, (-1, len(covariance))).T,
        degrees=np.array(nuisance.degrees),
        error_model_ses=np.array(nuisance.standard_errors),
        term_means=(means, with_means) if with_means.size else None,
        true_moments=nuisance.moments.result(),
        decisions=tuple(decisions),
        statistics=nuisance.of_statistics(of_term_means) if statistics else None,
        figures=tuple(nuisance.figures),
        reading_slopes=nuisance.reading_slopes,
        between_sets=between_sets,
    )
    return _with_penalty(result, study, estimator, identified, solution), deviations


def _between_linked_sets(deviations: Array, sampling: Sampling) -> Array | None:
    """Return a square root of the covariance between the units that share a subject, if any do.

    Such matched sets share that subject's error, though they were too many to join. The products of
    their deviations are summed, and the sum is kept only in the directions in which it is positive.
    """
    if sampling.subjects is None or sampling.cluster_kind != "sets":
        return None
    assert sampling.clusters is not None
    used = sampling.weights > 0
    subjects, units = np.unique([sampling.subjects[used], sampling.clusters[used]], axis=1)
    is_linking = np.bincount(subjects)[subjects] > 1
    if not is_linking.any():
        return None
    of_memberships = deviations[:, units[is_linking]]
    of_subjects = sums_by(subjects[is_linking], of_memberships)
    products = of_subjects @ of_subjects.T - of_memberships @ of_memberships.T
    within = deviations @ deviations.T
    ratios, directions = relative_eigh(products, within)
    return within @ directions * np.sqrt(np.maximum(ratios, 0))


def _with_penalty(
    result: Sandwich,
    study: Study,
    estimator: VarianceEstimator,
    identified: Identified,
    solution: Solution,
) -> Sandwich:
    """Add the square of the stabilising penalty's shift, and choose the kind of interval."""
    if not solution.stabilization:
        return result
    problem = identified.problem
    is_differential = study.builder.parameters.depends_on_outcome
    test = ScoreTest.of(identified, solution, result.covariance, result.degrees, is_differential)
    share = solution.stabilization.stabilizer.share
    test = with_calibration(test, identified, share)
    penalty, intervals = test.decisions(share)
    is_weak = intervals.statistic > intervals.threshold
    # The scores of a continuous y or of counts do not fade.
    if is_weak and test.has_naive_test and test.saturation.any():
        naive = ordinary_solution(problem, identified.ordinary)
        naive_covariance = estimator.ordinary(problem, naive).covariance
        test = test.within_evidence(naive.coef, naive_covariance)
    return replace(
        result,
        covariance=test.covariance + np.outer(test.shift, test.shift),
        decisions=(*result.decisions, penalty, intervals),
        score_test=test if is_weak else None,
    )


def _deviations_of_term_means(problem: Problem, sampling: Sampling) -> Array:
    means = problem.gram[0]
    influence = np.hstack([design for _, design in problem.designs])
    influence -= means[:, None]
    influence *= problem.weights
    return sampling.deviations(influence, problem.rows)
