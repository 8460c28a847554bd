"""The sandwich covariance of the coefficients, allowing for the estimation of the error model.

A row's *influence* is its contribution to the error of an estimate. The stacked equations for the
error parameters θ and the coefficients β are triangular, so a row's whole influence on β is

    its influence on β at a known θ + (∂β / ∂θ) × its influence on θ.

The sampling design turns the rows' influences into one *deviation* for each independent unit, a row
or a cluster. The covariance is the sum of the deviations' outer products. It is conditional on the
terms that tests chose for the error model.
"""

from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple, Protocol

import numpy as np

from .._decision import Decision
from .._error_model.parameters import ErrorParameters
from .._input.sampling import Sampling
from .._model.problem import Problem
from .._model.stack import StackedProblem
from .._numerics.batched import Array, gram, relative_eigh, sums_by
from .._numerics.intervals import Profile, SidedProfile
from .._numerics.status import Status
from .._progress import counted, report
from .._solve.identifiability import Identified
from .._solve.ordinary import ordinary_solution
from .._solve.solution import Solution, Start
from .._study.study import Study
from .._thresholds import FEW_EFFECTIVE_UNITS, FEW_SUBSTUDY_CLUSTERS, LARGE_SUBSTUDY_ROWS
from .few_units import poisson_variance_floor, rare_events_floor, variance_floor
from .leverage import Leverage
from .true_moments import MomentEstimator, TrueMoments
from .uncertain_figures import FigureEffect, FigureEnds
from .weak_data import ScoreTest, with_calibration

#: In standard errors of the error parameter.
_DIFFERENCE_STEP = 1e-4


class StatisticsCovariance(NamedTuple):
    """The covariances of any further statistics, with a row for each."""

    own: Array
    with_coefficients: Array
    #: Its columns are those of the covariance in ``Sandwich.term_means``.
    with_term_means: Array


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
    #: The terms' means, which are kept only with sampling weights. Then the coefficients'
    #: covariance with those means, followed by that with any ``true_moments``.
    term_means: tuple[Array, Array] | None = None
    true_moments: TrueMoments | None = None
    decisions: tuple[Decision, ...] = ()
    #: The test that the intervals invert, where the data say too little for Wald's.
    score_test: ScoreTest | None = None
    statistics: StatisticsCovariance | None = None
    #: What each uncertain sensitivity or specificity adds, and the refits that the intervals follow
    #: where that is far from linear.
    figures: tuple[FigureEffect, ...] = ()
    figure_ends: FigureEnds | None = None

    def withheld(self) -> "Sandwich":
        """Drop the covariance of the lasso's estimates, which ignores their selection and bias."""
        return replace(self, covariance=np.full_like(self.covariance, np.nan), decisions=())

    def profiles(self, contrasts: Array) -> tuple[Profile, ...]:
        score = self.score_test.profile(contrasts) if self.score_test else None
        if self.figure_ends:
            return (SidedProfile(self.figure_ends.ratios(contrasts, self.covariance), score),)
        return (score,) if score else ()


class Statistics(Protocol):
    """Further statistics of the rows, such as a baseline hazard, at fixed coefficients."""

    @property
    def influence(self) -> Array:
        """Shape (statistics, rows of the table)."""

    def after_response(self, problem: Problem) -> Array:
        """Return the coefficients' response and then these, which may share the work.

        The problem is the study's, as rebuilt with other error parameters.
        """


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
            placed = np.zeros((len(influence), len(self.sampling.weights)))
            placed[:, rows] = influence
            influence = self.sampling.deviations(placed)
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
        return solution.status in (Status.CONVERGED, Status.IMPRECISE) and not is_two_phase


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
) -> tuple[Sandwich, Array]:
    """Return the sandwich, and the sampling units' deviations from which most of it comes."""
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

    nuisance = _NuisanceVariance(deviations, MomentEstimator(study))
    if statistics:
        nuisance.include(statistics, sampling)
    nuisance.add_error_model(study, estimator, identified, solution)
    decisions += nuisance.decisions
    deviations = nuisance.deviations
    covariance += deviations @ deviations.T + nuisance.independent @ nuisance.independent.T
    if sampling.subjects is not None and sampling.cluster_kind == "sets":
        covariance += _between_linked_sets(deviations, sampling)
    if solution.extra_variance is not None:
        covariance += solution.extra_variance @ solution.extra_variance.T
    if has_floor:
        all_names = study.builder.layout.names(study.builder.terms.names)
        names = [all_names[j] for j in identified.kept]
        increase, floor_decisions = variance_floor(
            covariance, identified, estimator.stack_sampling, solution.coef, names
        )
        covariance += increase
        decisions += floor_decisions
        increase, floor_decisions = rare_events_floor(covariance, study, identified)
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
    if sampling.weighted and not is_two_phase:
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
    )
    return _with_penalty(result, study, estimator, identified, solution), deviations


def _between_linked_sets(deviations: Array, sampling: Sampling) -> Array:
    """Sum the products of the deviations of every two units that share a subject.

    Such matched sets share that subject's error, though they were too many to join. The sum is kept
    only in the directions in which it is positive, so that the covariance stays so.
    """
    assert sampling.subjects is not None
    assert sampling.clusters is not None
    used = sampling.weights > 0
    subjects, units = np.unique([sampling.subjects[used], sampling.clusters[used]], axis=1)
    is_linking = np.bincount(subjects)[subjects] > 1
    if not is_linking.any():
        return np.zeros((len(deviations), len(deviations)))
    of_memberships = deviations[:, units[is_linking]]
    of_subjects = sums_by(subjects[is_linking], of_memberships)
    products = of_subjects @ of_subjects.T - of_memberships @ of_memberships.T
    within = deviations @ deviations.T
    ratios, directions = relative_eigh(products, within)
    return gram(within @ directions, np.maximum(ratios, 0))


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


class _NuisanceVariance:
    """What estimating the error model adds to the variance of the coefficients."""

    def __init__(self, deviations: Array, moments: MomentEstimator) -> None:
        self.moments = moments
        #: The sampling units' deviations.
        self.deviations = deviations
        #: The deviations of units that are independent of those, such as an external sample's rows.
        #: Their number is not yet known, so this starts as a zero that broadcasts.
        self.independent = np.zeros((len(deviations), 1))
        #: These four are as in ``Sandwich``.
        self.shifts = list[Array]()
        self.degrees = list[float]()
        self.standard_errors = list[float]()
        self.figures = list[FigureEffect]()
        #: By a sub-study's number of rows: ∂β / ∂θ and the deviations of each of its parameters θ.
        #: Two sub-studies of one size count as one, which errs towards fewer degrees of freedom.
        self.small_substudies = dict[int, list[tuple[Array, Array]]]()
        #: In a clustered sample, the number of clusters that each parameter rests on.
        self.cluster_counts = list[int]()
        #: Any further statistics, and their deviations of both kinds.
        self._statistics: Statistics | None = None
        self._further = np.zeros((0, 1))
        self._further_independent = np.zeros((0, 1))

    def include(self, statistics: Statistics, sampling: Sampling) -> None:
        """Carry the error model's uncertainty to these too, from the same rebuilt problems."""
        self._statistics = statistics
        self._further = sampling.deviations(statistics.influence)
        self._further_independent = np.zeros((len(self._further), 1))

    def with_means(self, deviations: Array, independent: Array, of_term_means: Array) -> Array:
        """Return some estimates' covariances with the terms' means, and then the true moments."""
        with_terms = deviations @ of_term_means.T
        moments = self.moments
        if not moments.variables:
            return with_terms
        with_moments = deviations @ moments.deviations.T + independent @ moments.independent.T
        return np.hstack([with_terms, with_moments])

    def of_statistics(self, of_term_means: Array) -> StatisticsCovariance:
        further, independent = self._further, self._further_independent
        with_coefficients = further @ self.deviations.T + independent @ self.independent.T
        return StatisticsCovariance(
            further @ further.T + independent @ independent.T,
            with_coefficients,
            self.with_means(further, independent, of_term_means),
        )

    def add_error_model(
        self, study: Study, estimator: VarianceEstimator, identified: Identified, solution: Solution
    ) -> None:
        sampling = estimator.sampling

        def response(parameters: ErrorParameters) -> Array:
            problem = study.with_parameters(parameters)
            if self._statistics:
                values = self._statistics.after_response(problem)
            else:
                values = solution.response(identified.apply(study.stacked(problem)))
            return np.append(self.moments.means(problem), values)

        at_estimate = cache(lambda: response(study.builder.parameters))
        for estimated in counted("Standard errors", study.estimation.estimated, "error parameter"):
            entry = estimated.entry
            influence, external = np.split(estimated.influence, [len(sampling.weights)])
            independent = np.append(
                external, self._few_clusters(sampling, influence, estimated.rows)
            )
            deviations = sampling.deviations(influence[None])[0]
            se = float(np.hypot(np.linalg.norm(deviations), np.linalg.norm(independent)))
            self.standard_errors.append(se)
            step = (solution.difference_step or _DIFFERENCE_STEP) * min(se, entry.unit)
            is_only_reported = estimated.value is not None
            is_withheld = identified.problem.penalty.has_lasso
            if is_only_reported or is_withheld or not step > 1e-14 * entry.unit:
                continue
            above = response(entry.moved(study.builder.parameters, step))
            if solution.difference_step:
                slope = (above - response(entry.moved(study.builder.parameters, -step))) / (
                    2 * step
                )
            else:
                slope = (above - at_estimate()) / step
            of_moments, slope = np.split(slope, [2 * len(self.moments.variables)])
            self.moments.add(of_moments, deviations, independent)
            slope, further_slope = np.split(slope, [len(solution.coef)])
            self._further = self._further + np.outer(further_slope, deviations)
            self._further_independent = self._further_independent + np.outer(
                further_slope, independent
            )
            self.deviations = self.deviations + np.outer(slope, deviations)
            self.independent = self.independent + np.outer(slope, independent)
            rests_on_few = _effective_units(deviations**2, se**2) < FEW_EFFECTIVE_UNITS
            if estimated.stated:
                self.figures.append(FigureEffect(entry, *estimated.stated, slope * se))
            elif estimated.chi_squared and not estimator.is_linearized:
                self.shifts.append(slope * se)
                self.degrees.append(2 / se**2)  # A log variance has the variance 2 / df.
            elif len(estimated.rows) < LARGE_SUBSTUDY_ROWS or rests_on_few:
                parameters = self.small_substudies.setdefault(len(estimated.rows), [])
                parameters.append((slope, np.append(deviations, independent)))

    def _few_clusters(self, sampling: Sampling, influence: Array, rows: Array) -> Array:
        """Return further deviations for a parameter that these rows, in few clusters, estimate.

        Residuals sum to zero, so G clusters show only 1 − 1 / G of the variance. The rest is made
        up from the rows' influences, taken as independent. G is noted in ``cluster_counts``.
        """
        if sampling.clusters is None:
            return np.zeros(0)
        rows = rows[rows < len(influence)]
        result = np.zeros_like(influence)
        n_clusters = len(np.unique(sampling.clusters[rows]))
        # One reading from each subject is a sub-study like that of independent rows.
        if n_clusters and not (sampling.cluster_kind == "subjects" and n_clusters == len(rows)):
            self.cluster_counts.append(n_clusters)
            if n_clusters < FEW_SUBSTUDY_CLUSTERS:
                result[rows] = influence[rows] / np.sqrt(n_clusters)
        return result

    @property
    def decisions(self) -> list[Decision]:
        if not self.cluster_counts:
            return []
        fewest = min(self.cluster_counts)
        question = "Is an error parameter's variance raised, as it rests on few clusters?"
        answer = "Yes" if fewest < FEW_SUBSTUDY_CLUSTERS else "No"
        test = "fewest clusters in a sub-study"
        return [Decision("standard errors", question, answer, test, fewest, FEW_SUBSTUDY_CLUSTERS)]

    def satterthwaite(self, df: Array, covariance: Array, to_user: Array) -> Array:
        """Lower the degrees of freedom by the small sub-studies' shares of each variance.

        A sub-study has those of a simple regression, or fewer if a few units carry its share, as
        the events do for a bias by a rare outcome.
        """
        variances = np.sum(to_user @ covariance * to_user, axis=1)
        inverse_df = np.zeros(len(df))
        main_share = np.ones(len(df))
        for n_rows, parameters in self.small_substudies.items():
            slopes, deviations = map(np.array, zip(*parameters, strict=True))
            slopes = slopes @ to_user.T
            squares = (slopes.T @ deviations) ** 2  # (coefficients, units)
            added = squares.sum(axis=1)
            effective_units = _effective_units(squares[:, : self.deviations.shape[1]], added)
            few_units = np.where(effective_units < FEW_EFFECTIVE_UNITS, effective_units, np.inf)
            share = np.minimum(added / (variances + 1e-300), 1)
            inverse_df += share**2 / np.minimum(max(n_rows - 2, 1), few_units)
            main_share -= share
        with np.errstate(divide="ignore"):
            return np.minimum(df, 1 / (inverse_df + np.maximum(main_share, 0) ** 2 / df))


def _effective_units(squares: Array, variance: Array | float) -> Array:
    """Count the units that a variance rests on, from their squared deviations along the last axis.

    For m equal units with normal errors, the result is about m.
    """
    return 3 / (np.sum((squares / (np.expand_dims(variance, -1) + 1e-300)) ** 2, axis=-1) + 1e-30)


def _deviations_of_term_means(problem: Problem, sampling: Sampling) -> Array:
    means = problem.gram[0]
    influence = np.zeros((len(means), len(sampling.weights)))
    for block, design in problem.designs:
        influence[:, block.rows] = (design - means[:, None]) * block.weights
    return sampling.deviations(influence)
