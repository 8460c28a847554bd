"""What the estimation of the error model, a nuisance parameter, adds to the sandwich."""

from typing import NamedTuple, Protocol

import numpy as np

from .._decision import Decision
from .._error_model.parameters import Estimated
from .._input.sampling import Sampling
from .._model.problem import Problem
from .._numerics.batched import Array
from .._solve.identifiability import Identified
from .._solve.solution import Solution
from .._study.study import Study
from .._thresholds import FEW_EFFECTIVE_UNITS, FEW_SUBSTUDY_CLUSTERS, LARGE_SUBSTUDY_ROWS
from .error_slopes import error_slopes
from .true_moments import MomentEstimator, reading_moments
from .uncertain_figures import FigureEffect

#: The step of a finite difference, in standard errors of the error parameter.
_DIFFERENCE_STEP = 1e-4


class StatisticsCovariance(NamedTuple):
    """The covariances of any further statistics, with a row for each."""

    own: Array
    with_coefficients: Array
    #: Its columns are those of the covariance in ``Sandwich.term_means``.
    with_term_means: Array


class Statistics(Protocol):
    """Further statistics of the rows, such as a baseline hazard, at fixed coefficients."""

    @property
    def influence(self) -> Array:
        """Shape (statistics, rows of the table)."""

    def after_response(self, problem: Problem) -> Array:
        """Return the coefficients' response and then these, which may share the work.

        The problem is the study's, as rebuilt with other error parameters.
        """


class NuisanceVariance:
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
        #: By the position of an estimated parameter: the slopes of ``reading_moments`` in it.
        self.reading_slopes = dict[int, Array]()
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
        with_moments = self.moments.covariance_with(deviations, independent)
        return np.hstack([deviations @ of_term_means.T, with_moments])

    def of_statistics(self, of_term_means: Array) -> StatisticsCovariance:
        further, independent = self._further, self._further_independent
        with_coefficients = further @ self.deviations.T + independent @ self.independent.T
        return StatisticsCovariance(
            further @ further.T + independent @ independent.T,
            with_coefficients,
            self.with_means(further, independent, of_term_means),
        )

    def add_error_model(self, study: Study, identified: Identified, solution: Solution) -> None:
        sampling = study.full_sampling
        estimated = study.estimation.estimated
        if not estimated:
            return
        influences = np.array([each.influence for each in estimated])
        influences, external = np.split(influences, [len(sampling.weights)], axis=1)
        independent = np.hstack([external, self._few_clusters(sampling, influences, estimated)])
        deviations = sampling.deviations(influences)
        ses = np.hypot(np.linalg.norm(deviations, axis=1), np.linalg.norm(independent, axis=1))
        self.standard_errors = ses.tolist()
        steps = {}
        for k, each in enumerate(estimated):
            step = (solution.difference_step or _DIFFERENCE_STEP) * min(ses[k], each.entry.unit)
            is_only_reported = each.value is not None
            if not is_only_reported and step > 1e-14 * each.entry.unit:
                steps[k] = step
        if identified.problem.penalty.has_lasso or not steps:
            return

        slopes, further_slopes, of_moments, of_readings = self._slopes(
            study, identified, solution, steps
        )
        self.reading_slopes = dict(zip(steps, np.moveaxis(of_readings, -1, 0), strict=True))
        deviations = deviations[list(steps)]
        independent = independent[list(steps)]
        self.moments.add(of_moments, deviations, independent)
        self._further = self._further + further_slopes @ deviations
        self._further_independent = further_slopes @ independent
        self.deviations = self.deviations + slopes @ deviations
        self.independent = slopes @ independent
        rests_on_few = _effective_units(deviations**2, ses[list(steps)] ** 2) < FEW_EFFECTIVE_UNITS
        for j, (k, slope) in enumerate(zip(steps, slopes.T, strict=True)):
            each = estimated[k]
            if each.stated:
                self.figures.append(FigureEffect(each.entry, *each.stated, slope * ses[k]))
            elif each.chi_squared and sampling.cov_type != "linearized":
                self.shifts.append(slope * ses[k])
                self.degrees.append(2 / ses[k] ** 2)  # A log variance has the variance 2 / df.
            elif len(each.rows) < LARGE_SUBSTUDY_ROWS or rests_on_few[j]:
                parameters = self.small_substudies.setdefault(len(each.rows), [])
                parameters.append((slope, np.append(deviations[j], independent[j])))

    def _slopes(
        self, study: Study, identified: Identified, solution: Solution, steps: dict[int, float]
    ) -> tuple[Array, Array, Array, Array]:
        """Differentiate the coefficients, any further statistics, and both kinds of moments.

        The last axis of each runs over the parameters in ``steps``.
        """

        def sums(problem: Problem, multipliers: Array | None) -> Array:
            if self._statistics:
                responses = self._statistics.after_response(problem)[:, None]
            elif multipliers is None:
                responses = solution.response(identified.apply(study.stacked(problem)))[:, None]
            else:
                assert solution.multiplied_response
                solved = identified.apply(study.stacked(problem))
                responses = solution.multiplied_response(solved, multipliers)
            of_readings = np.concatenate(reading_moments(problem, multipliers))
            return np.vstack([responses, self.moments.means(problem, multipliers), of_readings])

        is_central = solution.difference_step is not None
        takes_multipliers = bool(solution.multiplied_response) and not self._statistics
        slopes = error_slopes(study, sums, steps, is_central, takes_multipliers)
        sizes = [len(solution.coef), len(self._further), 2 * len(self.moments.variables)]
        of_coef, further, of_moments, of_readings = np.split(slopes, np.cumsum(sizes))
        return of_coef, further, of_moments, of_readings.reshape(4, -1, len(steps))

    def _few_clusters(
        self, sampling: Sampling, influences: Array, estimated: list[Estimated]
    ) -> Array:
        """Return further deviations for the parameters that rows in few clusters estimate.

        Residuals sum to zero, so G clusters show only 1 − 1 / G of the variance. The rest is made
        up from the rows' influences, taken as independent. G is noted in ``cluster_counts``.
        """
        if sampling.clusters is None:
            return influences[:, :0]
        result = np.zeros(influences.shape)
        is_used = np.zeros(influences.shape[1], bool)
        for further, influence, each in zip(result, influences, estimated, strict=True):
            rows = each.rows[each.rows < len(influence)]
            n_clusters = int(np.count_nonzero(np.bincount(sampling.clusters[rows])))
            # One reading from each subject is a sub-study like that of independent rows.
            if n_clusters and not (sampling.cluster_kind == "subjects" and n_clusters == len(rows)):
                self.cluster_counts.append(n_clusters)
                if n_clusters < FEW_SUBSTUDY_CLUSTERS:
                    further[rows] = influence[rows] / np.sqrt(n_clusters)
                    is_used[rows] = True
        return result[:, is_used]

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
