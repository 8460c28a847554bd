"""Maximise the likelihood of y and the readings, over the coefficients and X's distribution.

See Carroll et al. (2006), chapter 8.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from ..._decision import Decision
from ..._model.covariate_fit import TRUE_VALUES, VARIANCE_FLOOR, fit_mixture, residual_covariance
from ..._model.covariate_model import CovariateModel
from ..._model.latent_classes import ImputedLevels
from ..._model.poisson import Poisson
from ..._model.problem import Problem
from ..._model.quantities import Quantity
from ..._model.stack import StackedProblem
from ..._numerics.ascent import MIN_INFORMATION, ascend, positive_inverse, stabilized_information
from ..._numerics.batched import Array, sums_by, times_joined
from ..._numerics.normal_integral import integral_dimension
from ..._numerics.quadrature import FixedRule
from ..._numerics.status import Status
from ..._refusal import Refusal
from ..._solve.combination import pulled_back
from ..._solve.identifiability import Identified
from ..._solve.solution import Control, Solution, Stabilization, Start
from ..._thresholds import SHARP_OUTCOME_RATIO, SUMMED_COUNTS_SHARE
from ...exceptions import NoSolutionError
from ..limits import refuse_large_integral
from ..method import GLM_FAMILIES, Consistency, Feature, Method, Result
from ..outcome_distribution import OutcomeDistribution
from .density import Density
from .information import Expansion
from .objective import Objective
from .outcome import Classes, OutcomeModel, Successes, WholeOutcome

#: The information matrix takes up to one pass over the rows for each parameter.
_MAX_PARAMETERS = 600
#: The search on all the rows stops 0.01 SE from the maximum, and then takes one more step.
_POLISH_TOL = 1e-6
#: A pilot sample's own maximum is several SEs from that one, so its search stops 0.3 SE short.
_SAMPLE_TOL = 1e-3
#: A stalled search is repeated with a finer quadrature, until its order reaches this.
_MAX_ORDER = 50
#: With more nodes than this, the search starts on a rule of half the order.
_MANY_NODES = 100
#: More rows than this are not examined for being a table of summed counts.
_MAX_TABLE_ROWS = 20_000
_NEEDS_DISTRIBUTION = "The likelihood needs the whole distribution of y"
_TOO_SHARP = (
    "The likelihood cannot be integrated accurately, because the fitted model makes y fix each "
    "true value almost exactly. That often means that the stated error variance is too large."
)


def _search(objective: Objective, control: Control) -> tuple[Array, Status, int]:
    """Maximise on the pilot's rows and on fewer nodes, and then finish on the whole problem."""
    problem = objective.density.problem
    rule = objective.density.rule
    dimension = integral_dimension(problem.model.basis, objective.density.outcome.rank)
    has_many_nodes = rule.size(dimension) > _MANY_NODES
    starts_coarse = has_many_nodes and problem.model.measurement.is_normal
    pilot = objective.on(problem.pilot, FixedRule((rule.order + 1) // 2) if starts_coarse else rule)
    size = problem.effective_size
    point = objective.start.flat()[objective.free]
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        information = pilot.outer_information(pilot.scores(point)[1])
        inverse = positive_inverse(information, 0.1 / size)
        is_sampled = problem.pilot is not problem and problem.binned is None
        tol = max(control.tol, _SAMPLE_TOL) if is_sampled else control.tol
        point, inverse, status, steps = ascend(
            pilot.evaluate, point, inverse, size, tol, control.max_iter
        )
        if starts_coarse or problem.pilot is not problem:
            tol = max(control.tol, _POLISH_TOL)
            point, _, status, _ = ascend(
                objective.evaluate, point, inverse, size, tol, control.max_iter
            )
    return point, status, steps


@dataclass(frozen=True)
class LikelihoodDetails:
    #: Of the standardised readings and the outcomes.
    mean_log_likelihood: float
    n_components: int
    #: Shape (terms, free terms), for one row.
    inverse_information: Array
    #: A mask of the coefficients that were held at zero.
    fixed: Array
    #: Whether the likelihood is a composite one, which takes each of a row's trials alone.
    by_trial: bool = False


@dataclass(frozen=True)
class Likelihood(Method[LikelihoodDetails]):
    title = "Maximum likelihood"
    label = "likelihood"
    families = GLM_FAMILIES
    features = frozenset(Feature) - {
        Feature.OUTCOME_BARS,
        Feature.LASSO,
        Feature.SMALL_COUNTS,
        Feature.ONE_REFERENCE,
        Feature.DIFFERENTIAL_INFORMATIVE_BARS,
    }
    assumes = "a mixture of normals"
    consistency = Consistency.IF_X_FITS
    needs_outcome_distribution = True
    # Even without error, the likelihood-ratio test needs the log-likelihood.
    solves_without_error = True
    fits_whole_outcome = True

    #: The number of components for X. None means as many as the readings support.
    n_components: int | None = None
    #: The terms whose coefficients are held at zero, in the null model of a test.
    fixed: tuple[int, ...] = ()
    #: A test compares the likelihood's own maxima.
    stabilizes: bool = True
    outcome: OutcomeModel = field(default_factory=OutcomeModel)

    def refuse_too_large(self, problem: Problem) -> None:
        refuse_large_integral(problem, with_latent_classes=True)
        size = len(problem.model.measurement.classical)
        n_slopes = size * (len(problem.groups[0].regressors) - 1)
        n_mixture = (self.n_components or 1) * (size + 1) * (size + 2) // 2 - 1
        _refuse_many_parameters(problem.n_terms + n_slopes + n_mixture)

    def rehearse(self, identified: Identified, control: Control) -> None:
        is_regressor = isinstance(identified.problem.model.family, Quantity)
        if is_regressor and OutcomeDistribution(identified, control).is_doubtful():
            self.fit_stabilized(identified, control)
        _whole_outcome(identified)

    def fit(self, identified: Identified, control: Control) -> Result[LikelihoodDetails]:
        problem = identified.problem
        fixed = tuple(np.flatnonzero(np.isin(identified.kept, self.fixed)).tolist())
        method = replace(self, fixed=fixed)
        if whole := _whole_outcome(identified):
            return _fit_whole(replace(method, outcome=whole), whole, identified, control)
        if isinstance(problem, StackedProblem) and problem.outcome.counts is not None:
            result = Method.fit(method, identified, control)
            return replace(result, details=replace(result.details, by_trial=True))
        if not isinstance(problem.model.family, Quantity) or identified.has_nothing_to_correct:
            return Method.fit(method, identified, control)
        _refuse_summed_counts(problem)
        outcome = OutcomeDistribution(identified, control)
        if outcome.narrowing_in_tails > SHARP_OUTCOME_RATIO:
            raise Refusal(_TOO_SHARP)
        # Without an error the coefficients need only the mean. A null model is wrong on purpose.
        has_noisy = problem.model.basis.n_noisy > 0
        if has_noisy and not self.fixed:
            reason = outcome.incidental_parameter_bias()
            if reason:
                raise Refusal(f"{_NEEDS_DISTRIBUTION}, but {reason}.")
        result, family = outcome.fit(method)
        if problem.model.measurement.multiplicative and result.solution.status is Status.IMPRECISE:
            raise Refusal(_TOO_SHARP)
        if (has_noisy or problem.misclassified) and not self.fixed:
            reason = outcome.not_counts() or outcome.violation(result, family)
            if reason and outcome.is_material(result.solution):
                raise Refusal(f"{_NEEDS_DISTRIBUTION}, but {reason}, and that moves the estimates.")
        # The details leave out the dispersion, which was fitted as a last coefficient.
        count = len(identified.kept)
        details = replace(
            result.details,
            inverse_information=result.details.inverse_information[:count, : count - len(fixed)],
            fixed=result.details.fixed[:count],
        )
        return replace(result, details=details, decisions=(*result.decisions, *outcome.decisions))

    def uncorrected(self, coef: Array) -> LikelihoodDetails:
        size = len(coef)
        return LikelihoodDetails(np.nan, 1, np.full((size, size), np.nan), np.zeros(size, bool))

    def solve(self, problem: Problem, start: Start, control: Control) -> Result[LikelihoodDetails]:
        return self._maximise(problem, np.zeros((0, 0)), start, control)

    def solve_misclassified(
        self, problem: Problem, imputed: ImputedLevels, start: Start, control: Control
    ) -> Result[LikelihoodDetails]:
        if _reweights_misclassified_y(problem):
            # The unbiased indicators carry those weights over to the true classes.
            return super().solve_misclassified(problem, imputed, start, control)
        problem = replace(problem, marginal=imputed.problem)
        return self._maximise(problem, imputed.prevalence, start, control)

    def _maximise(
        self, problem: Problem, prevalence: Array, start: Start, control: Control
    ) -> Result[LikelihoodDetails]:
        """Search again with a finer quadrature for as long as the estimates need one."""
        objective = self._objective(problem, prevalence, start)
        n_iter = 0
        while True:
            budget = replace(control, max_iter=max(1, control.max_iter - n_iter))
            point, status, steps = _search(objective, budget)
            n_iter += steps
            parameters = objective.parameters(point)
            if start.ran_away(parameters.coef[: len(start.coef)]):
                raise NoSolutionError(
                    "The data cannot bear the stated error: the likelihood keeps rising as the "
                    "coefficients grow."
                )
            density = objective.density
            rule = self.outcome.rule(density.covariate_model(parameters), problem, parameters.coef)
            if status is Status.IMPRECISE and density.rule.order < _MAX_ORDER:
                # The search stalls where quadrature error makes the value and gradient disagree.
                rule = FixedRule(max(rule.order, 2 * density.rule.order))
            elif status is not Status.CONVERGED or rule.order < 1.4 * density.rule.order:
                return _result(objective, point, status, n_iter)
            objective = Objective(replace(density, rule=rule), parameters, objective.free)

    def _objective(self, problem: Problem, prevalence: Array, start: Start) -> Objective:
        covariate_model = self._starting_covariate_model(problem)
        rule = self.outcome.rule(
            covariate_model, problem, np.append(start.coef, self.outcome.extra)
        )
        floor = VARIANCE_FLOOR * residual_covariance(problem)
        density = Density(problem, rule, floor, covariate_model, self.outcome)
        parameters = density.starting_parameters(start.coef, prevalence)
        free = ~np.isin(np.arange(len(parameters.flat())), self.fixed)
        _refuse_many_parameters(len(free))
        return Objective(density, parameters, free)

    def _starting_covariate_model(self, problem: Problem) -> CovariateModel:
        fitted = fit_mixture(problem, self.n_components, for_likelihood=True)
        size = fitted.components.n_components
        if self.n_components or size == 1 or not isinstance(problem.model.family, Poisson):
            return fitted
        # Counts reveal more of a skewed X than the readings do, and two components bias a square.
        question = "Is a third component added for a count outcome?"
        answer = "Yes" if size == 2 else f"No, there are already {size}"
        override = "pass n_components=2" if size == 2 else ""
        decision = Decision(TRUE_VALUES, question, answer, override=override)
        final = fit_mixture(problem, 3, for_likelihood=True) if size == 2 else fitted
        return replace(final, decisions=(*fitted.decisions, decision))


def _whole_outcome(identified: Identified) -> WholeOutcome | None:
    """Return the outcome of a stack whose comparisons cannot each be integrated alone."""
    stack = identified.problem
    if not isinstance(stack, StackedProblem) or identified.has_nothing_to_correct:
        return None
    has_classes = stack.comparisons.has_whole_likelihood
    if _reweights_misclassified_y(stack):
        if not (has_classes or stack.has_differential_error):
            return None
        beside = "more than two classes" if has_classes else "readings that depend on y"
        has_trials = stack.outcome.counts is not None
        raise Refusal(
            f"The likelihood does not take a misclassified y together with both {beside} and "
            f"{'trials' if has_trials else 'class weights'}.",
            "" if has_trials else "Leave out class_weight.",
        )
    if has_classes:
        refuse_large_integral(stack.table, with_latent_classes=True, rank=stack.comparisons.rank)
        return Classes(stack, identified.kept)
    # Each trial alone follows the binary model, however the trials of a row are correlated. That
    # fails only if the row's other trials bear on what is recorded in it.
    may_depend_on_y = stack.lacks_readings or stack.has_differential_error or stack.misclassified
    if stack.outcome.counts is not None and may_depend_on_y:
        return Successes(stack, identified.kept)
    return None


def _reweights_misclassified_y(problem: Problem) -> bool:
    """Tell whether the rows' weights, by class or by count, follow a y that is misclassified."""
    states = problem.groups[0].states
    if not (isinstance(problem, StackedProblem) and states and states.indicators.shape[1] > 1):
        return False
    return problem.outcome.counts is not None or problem.comparisons.class_weights is not None


def _fit_whole(
    method: Likelihood, whole: WholeOutcome, identified: Identified, control: Control
) -> Result[LikelihoodDetails]:
    """Fit the table's rows, and share each one's influence among its comparisons."""
    stack = whole.stack
    table = whole.unstacked(stack)
    result = Method.fit(method, replace(identified, problem=table), control)
    influence = sums_by(table.rows, result.solution.influence)[:, stack.units]
    influence /= np.bincount(stack.units)[stack.units]
    solution = replace(pulled_back(result.solution, whole.unstacked), influence=influence)
    assert result.covariate_model
    return replace(
        result,
        solution=solution,
        covariate_model=whole.for_table(result.covariate_model),
        models_sample=stack.comparisons.class_weights is None,
    )


def _refuse_summed_counts(problem: Problem) -> None:
    """In such a table no two rows are alike, and many differ only in a misclassified level."""
    rows = problem.groups[0]
    if rows.states is None or rows.offset is None or len(rows) > _MAX_TABLE_ROWS:
        return
    if not problem.has_counts:
        return
    distinct = np.unique(rows.factors, axis=1).shape[1]
    distinct_at_one_level = np.unique(rows.states.factors[0], axis=1).shape[1]
    if distinct == len(rows) and distinct_at_one_level <= SUMMED_COUNTS_SHARE * distinct:
        raise Refusal(
            f"The {len(rows):,} rows look like a table of summed counts: each combination of "
            "the columns occurs once. Such a row mixes the true levels of a misclassified "
            "column, but the likelihood gives each row one.",
            "Give one row a subject.",
        )


def _refuse_many_parameters(count: int) -> None:
    if count > _MAX_PARAMETERS:
        raise Refusal(
            f"The likelihood has {count:,} parameters; the limit is {_MAX_PARAMETERS}.",
            "Use fewer columns or components.",
        )


def _result(
    objective: Objective, point: Array, status: Status, n_iter: int
) -> Result[LikelihoodDetails]:
    density = objective.density
    problem = density.problem
    parameters = objective.parameters(point)
    expansion = Expansion.at(objective.on(problem.binned) if problem.binned else objective, point)
    information = expansion.information()
    value, scores = (
        objective.scores(point) if problem.binned else (expansion.value, expansion.scores)
    )
    if len(parameters.logits):
        variance = (
            objective.outer_information(scores) if problem.binned else expansion.outer_information
        )
        # A misfitted outcome model can give the coefficients' scores many times the variance that
        # their information implies. The sandwich exists to show that, so their block is left alone.
        of_x = (slice(objective.free[: len(parameters.coef)].sum(), None),) * 2
        information[of_x] = stabilized_information(information[of_x], variance[of_x])
    coef = parameters.coef[: len(parameters.coef) - len(density.outcome.extra)]
    free = objective.free[: len(coef)]
    bread = np.zeros((len(free), len(point)))
    bread[free] = positive_inverse(information, MIN_INFORMATION)[: free.sum()]
    stabilization = Stabilization.of(objective.penalty, bread)
    influence = objective.in_row_order(times_joined(bread, scores))
    influence -= np.outer(bread @ objective.penalty.gradient(point), problem.weights)
    solution = Solution(
        coef,
        influence,
        lambda other: bread @ objective.on(other).evaluate(point)[1],
        status,
        n_iter,
        stabilization=stabilization.of_first(len(free)) if stabilization else None,
        multiplied_response=lambda other, by: (
            bread @ objective.on(other).multiplied_sums(point, by)
        ),
    )
    details = LikelihoodDetails(value, len(parameters.means), bread[:, : free.sum()], ~free)
    prevalence = parameters.prevalence if problem.misclassified else None
    fitted = replace(density.covariate_model(parameters), decisions=density.start.decisions)
    return Result(solution, details, fitted, prevalence)
