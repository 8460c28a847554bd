"""Maximise the mixture likelihood over the coefficients and the mixture together."""

from dataclasses import dataclass, replace

import numpy as np

from ..._model.covariate_fit import VARIANCE_FLOOR, fit_mixture, residual_covariance
from ..._model.latent_classes import ImputedLevels
from ..._model.poisson import Poisson
from ..._model.prediction import quadrature_rule
from ..._model.problem import Problem
from ..._model.quantities import Quantity
from ..._numerics.ascent import FLAT, ascend, positive_inverse, stabilized_information
from ..._numerics.batched import Array
from ..._numerics.normal_integral import integral_dimension
from ..._numerics.quadrature import FixedRule
from ..._numerics.status import Status
from ..._refusal import Refusal
from ..._solve.identifiability import Identified
from ..._solve.solution import Control, Solution, Start
from ...exceptions import NoSolutionError
from ..limits import refuse_large_integral
from ..method import GLM_FAMILIES, Consistency, Feature, Method, Result
from ..outcome_distribution import OutcomeDistribution
from .density import Density
from .objective import Objective

MAX_PARAMETERS = 600
#: Passes over all the rows stop 0.01 SE from the top, and then take one more step.
_POLISH_TOL = 1e-6
_FINEST, _MANY_NODES = 50, 100
#: The finest rule resolves an outcome that narrows X given its reading by this factor.
_SHARPEST = 7.0
#: More rows than this are not searched for the pattern of a table.
_MOST_CELLS = 20_000
_USE = (
    "Use {CorrectedScore}, which needs only the mean; or, where it does not apply, "
    "{RegressionCalibration}."
)


def _climb(objective: Objective, point: Array, control: Control) -> tuple[Array, Status, int]:
    """Most of the way on the pilot's rows and on fewer nodes, whose information guides the rest."""
    problem, rule = objective.density.problem, objective.density.rule
    coarse = (
        rule.size(integral_dimension(problem.model.basis)) > _MANY_NODES
        and problem.model.measurement.is_normal
    )
    pilot = objective.on(problem.pilot, FixedRule((rule.order + 1) // 2) if coarse else rule)
    size = problem.effective_size
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        inverse = positive_inverse(
            pilot.outer_information(pilot.contributions(point)[1]), 0.1 / size
        )
        point, inverse, status, steps = ascend(
            pilot.evaluate, point, inverse, size, control.tol, control.max_iter
        )
        if coarse or problem.pilot is not problem:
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
    #: Of one row, for the coefficients that were free.
    inverse_information: Array
    #: A mask of the coefficients that were held at zero.
    fixed: Array


@dataclass(frozen=True)
class Likelihood(Method[LikelihoodDetails]):
    title, label = "Maximum likelihood", "likelihood"
    families = GLM_FAMILIES
    features = frozenset(Feature) - {Feature.ONE_REFERENCE, Feature.DIFFERENTIAL_INFORMATIVE_BARS}
    assumes, consistency = "a mixture of normals", Consistency.IF_X_FITS
    # Even then, this route gives the log-likelihood and its test.
    solves_without_error = needs_outcome_distribution = True

    #: None for as many as the readings support.
    n_components: int | None = None
    #: The terms whose coefficients are held at zero, in the null model of a test.
    fixed: tuple[int, ...] = ()

    def refuse_too_large(self, problem: Problem) -> None:
        refuse_large_integral(problem, with_latent_classes=True)
        size, count = len(problem.model.measurement.classical), self.n_components or 1
        own = count * (size + 1) * (size + 2) // 2 - 1
        _refuse_many(problem.n_terms + size * (len(problem.groups[0].regressors) - 1) + own)

    def fit(self, identified: Identified, control: Control) -> Result[LikelihoodDetails]:
        among_kept = tuple(np.flatnonzero(np.isin(identified.kept, self.fixed)).tolist())
        method, model = replace(self, fixed=among_kept), identified.problem.model
        if not isinstance(model.family, Quantity) or identified.has_nothing_to_correct:
            return Method.fit(method, identified, control)
        _refuse_summed_counts(identified.problem)
        outcome = OutcomeDistribution(identified, control)
        count = len(identified.kept)
        if outcome.narrowing > _SHARPEST:
            raise Refusal(
                "y says so much more about the true values than their readings do that the "
                "likelihood's quadrature cannot follow it.",
                "Use {CorrectedScore}.",
            )
        if (
            model.basis.n_noisy
            and not self.fixed
            and (reason := outcome.incidental_parameter_bias())
        ):
            raise Refusal(f"The likelihood needs the whole distribution of y, but {reason}.", _USE)
        result, family = outcome.fit(method)
        # Without an error the coefficients need only the mean. A null model is wrong on purpose.
        if (model.basis.n_noisy or identified.problem.misclassified) and not self.fixed:
            reason = outcome.fractional_counts() or outcome.violation(result, family)
            if reason and outcome.is_material(result.solution):
                raise Refusal(
                    f"The likelihood needs the whole distribution of y, but {reason}, and that "
                    "moves the estimates.",
                    _USE,
                )
        own = result.details
        details = replace(
            own,
            inverse_information=own.inverse_information[:count, : count - len(among_kept)],
            fixed=own.fixed[:count],
        )
        return replace(result, details=details, decisions=(*result.decisions, *outcome.decisions))

    def uncorrected(self, coef: Array) -> LikelihoodDetails:
        return LikelihoodDetails(
            np.nan, 1, np.full((len(coef),) * 2, np.nan), np.zeros(len(coef), bool)
        )

    def solve(self, problem: Problem, start: Start, control: Control) -> Result[LikelihoodDetails]:
        return self._maximise(problem, np.zeros((0, 0)), start, control)

    def solve_misclassified(
        self, problem: Problem, imputed: ImputedLevels, start: Start, control: Control
    ) -> Result[LikelihoodDetails]:
        problem = replace(problem, marginal=imputed.problem)
        return self._maximise(problem, imputed.prevalence, start, control)

    def _maximise(
        self, problem: Problem, prevalence: Array, start: Start, control: Control
    ) -> Result[LikelihoodDetails]:
        objective = self._objective(problem, prevalence, start)
        point, n_iter = objective.template.flat()[objective.free], 0
        while True:
            budget = replace(control, max_iter=max(1, control.max_iter - n_iter))
            point, status, steps = _climb(objective, point, budget)
            parameters, n_iter = objective.parameters(point), n_iter + steps
            if start.ran_away(parameters.coef):
                raise NoSolutionError(
                    "The data cannot bear the stated error: the likelihood keeps rising as the "
                    "coefficients grow."
                )
            density = objective.density
            rule = quadrature_rule(density.covariate_model(parameters), problem, parameters.coef)
            if status is Status.IMPRECISE and density.rule.order < _FINEST:
                # The search stalls where the rule's error sets the value against the gradient.
                rule = FixedRule(max(rule.order, 2 * density.rule.order))
            elif status is not Status.CONVERGED or rule.order < 1.4 * density.rule.order:
                return _result(objective, point, status, n_iter)
            objective = Objective(replace(density, rule=rule), parameters, objective.free)

    def _objective(self, problem: Problem, prevalence: Array, start: Start) -> Objective:
        """Its template holds the starting values."""
        covariate_model = fit_mixture(problem, self.n_components, sharp=True)
        counts = isinstance(problem.model.family, Poisson)
        if counts and self.n_components is None and len(covariate_model.components.means) == 2:
            # Counts show more of a skewed X than the readings do, and two would bias a bend.
            covariate_model = fit_mixture(problem, 3, sharp=True)
        floor = VARIANCE_FLOOR * residual_covariance(problem)
        density = Density(
            problem, quadrature_rule(covariate_model, problem, start.coef), floor, covariate_model
        )
        parameters = density.parameters(start.coef, prevalence)
        free = ~np.isin(np.arange(len(parameters.flat())), self.fixed)
        _refuse_many(len(free))
        return Objective(density, parameters, free)


def _refuse_summed_counts(problem: Problem) -> None:
    """In a table each kind of row occurs once, and many differ only in a misclassified level."""
    rows = problem.groups[0]
    if not (rows.states and problem.has_counts) or rows.offset is None or len(rows) > _MOST_CELLS:
        return
    kinds = np.unique(rows.factors, axis=1).shape[1]
    kinds_at_one_level = np.unique(rows.states.factors[0], axis=1).shape[1]
    if kinds == len(rows) and kinds_at_one_level <= 0.75 * kinds:
        raise Refusal(
            f"The {len(rows):,} rows look like a table of summed counts: each combination of "
            "the columns occurs once. Such a row mixes the true levels of a misclassified "
            "column, but the likelihood gives each row one.",
            "Use {CorrectedScore}, or one row a subject.",
        )


def _refuse_many(count: int) -> None:
    if count > MAX_PARAMETERS:
        raise Refusal(
            f"The likelihood has {count:,} parameters; the limit is {MAX_PARAMETERS}.",
            "Use fewer columns or components, or {LandweberFridman}.",
        )


def _result(
    objective: Objective, point: Array, status: Status, n_iter: int
) -> Result[LikelihoodDetails]:
    problem, parameters = objective.density.problem, objective.parameters(point)
    value, contributions = objective.contributions(point)
    information = objective.on(problem.binned or problem).information(point)
    if len(parameters.logits):
        information = stabilized_information(
            information, objective.outer_information(contributions)
        )
    free = objective.free[: len(parameters.coef)]
    bread = np.zeros((len(free), len(point)))
    bread[free] = positive_inverse(information, FLAT)[: free.sum()]
    solution = Solution(
        parameters.coef,
        np.hstack([bread @ each for each in contributions]),
        lambda other: bread @ objective.on(other).evaluate(point)[1],
        status,
        n_iter,
    )
    details = LikelihoodDetails(value, len(parameters.means), bread[:, : free.sum()], ~free)
    prevalence = parameters.prevalence if problem.misclassified else None
    return Result(solution, details, objective.density.covariate_model(parameters), prevalence)
