"""Choose the route by which to solve the Landweber-Fridman equation."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from ..._model.binomial import Logit, Symmetric
from ..._model.covariate_fit import fit_mixture
from ..._model.covariate_model import CovariateModel
from ..._model.problem import Problem
from ..._model.proposal import count_error_components
from ..._model.quantities import Quantity
from ..._numerics.batched import Array
from ..._numerics.status import Status
from ..._refusal import Refusal
from ..._solve.continuation import LostRoot
from ..._solve.identifiability import Identified
from ..._solve.refinement import solve_by_draws, solve_by_quadrature
from ..._solve.solution import Control, Start
from ..._study.heteroscedastic_error import materially_heteroscedastic
from ..._thresholds import (
    CLOSED_FORM_INFORMATION_LOSS,
    EXTREME_CURVATURE,
    INFORMATIVE_OUTCOME_RATIO,
    MATERIAL_BIAS,
    STRONG_CURVATURE,
    UNUSABLE_TRUNCATION_BIAS,
)
from ...exceptions import NoSolutionError
from ..conditional_score import ConditionalScores, largest_curvature, shape_loss
from ..limits import refuse_many_curved
from ..method import GLM_FAMILIES, Feature, Method, Result, with_stated_bars
from ..outcome_distribution import OutcomeDistribution
from ..weighted_corrected_score import WeightedCorrectedScore
from .bias import Bias
from .chains import Chains
from .grid_scores import MAX_AXES, GridTooLarge, refuse_many_axes
from .iteration_selector import ITERATION_COUNTS, IterationSelector
from .stochastic_approximation import solve_by_chains
from .working_model import DeconvolvedModel, NormalModel, WorkingModel

MAX_QUADRATURE_CURVED = 2
#: The closed form loses precision as the bend grows. Past the first value the grid takes over if
#: it costs under _CHEAP of its limit; past the second, wherever it fits.
_CHEAP = 0.02
_CHAIN_T = 4
#: A large t is stable only if the working model has heavier tails than the data.
_WIDE = 4.0


@dataclass(frozen=True)
class Iteration:
    #: Infinite for the closed form.
    t: float
    by_draws: bool
    #: What the finite t leaves in the coefficients.
    bias: Bias
    #: Whether the fixed point is the weighted corrected score.
    corrected: bool = False
    #: Whether the covariance includes the bias, which no t could make small.
    widened: bool = False
    #: Why a count or a continuous y got the corrected score.
    reason: str = ""


@dataclass(frozen=True)
class LandweberFridman(Method[Iteration]):
    title, label = "Landweber-Fridman estimator", "Landweber-Fridman"
    families = GLM_FAMILIES
    features = frozenset(
        {
            Feature.NOISY_PRODUCTS,
            Feature.NOISY_CURVES,
            Feature.HETEROSCEDASTIC_ERROR,
            Feature.NON_NORMAL_ERROR,
            Feature.DIFFERENTIAL_VARIANCE,
            Feature.DIFFERENTIAL_INFORMATIVE_BARS,
            Feature.MISCLASSIFICATION,
            Feature.UNVALIDATED,
        }
    )

    needs_outcome_distribution = True

    theta: float = 0.6
    #: None for the limit.
    t: int | None = None
    solver: str = "auto"
    working_model: str = "fitted"

    def uncorrected(self, coef: Array) -> Iteration:
        # Every t then gives the ordinary fit.
        return Iteration(math.inf if self.t is None else self.t, False, _known(0 * coef))

    def known_bias(self, result: Result[Iteration]) -> Array:
        return result.details.bias.worst

    def refuse_too_large(self, problem: Problem) -> None:
        model = problem.model
        if not isinstance(model.family, Quantity):
            refuse_many_curved(problem)
        if model.basis.curves or model.measurement.distributions:
            refuse_many_axes(model.basis.n_curved, model)
            count_error_components(model, problem.groups[0])

    def fit(self, identified: Identified, control: Control) -> Result[Iteration]:
        problem = identified.problem
        numbers = isinstance(problem.model.family, Quantity) and problem.model.basis.n_noisy
        if not numbers or identified.has_nothing_to_correct:
            return super().fit(identified, control)
        law = OutcomeDistribution(identified, control)
        try:
            result, reason = self._under_law(law, control)
        except (GridTooLarge, NoSolutionError):
            if self.t is not None or law.corrected is None:
                raise
            result, reason = None, "the grid has no solution within its limits"
        if result and (not reason or (law.corrected is None and not law.matters(result.solution))):
            return result
        if self.t is not None or law.corrected is None:
            raise Refusal(
                f"Landweber-Fridman needs the whole law of y, but {reason}. With t='auto', "
                "normal error and no curve of a noisy column, it then gives the corrected "
                "score.",
                "So use a square in {CorrectedScore} or, for an approximate curve, "
                "{RegressionCalibration}.",
            )
        own = law.corrected
        details = replace(self.uncorrected(own.solution.coef), reason=reason)
        return Result(own.solution, details, own.covariate_model, own.prevalence)

    def _under_law(
        self, law: OutcomeDistribution, control: Control
    ) -> tuple[Result[Iteration] | None, str]:
        """The fit that takes y's law as right, and any evidence against that."""
        problem, count = law.identified.problem, len(law.identified.kept)
        if not law.is_possible:
            return None, "the counts are not whole numbers"
        if problem.has_differential_error:
            return None, "the error's size follows the outcome"
        if reason := law.crowding:
            return None, reason
        if law.corrected and self.t is None and law.sharpness[1] < INFORMATIVE_OUTCOME_RATIO:
            return None, "y says next to nothing about the true values beyond their readings"
        result = super().fit(extended := law.extended(), control)
        details = replace(
            result.details,
            bias=result.details.bias.through(np.eye(count, len(result.solution.coef))),
        )
        trimmed = replace(
            result, solution=law.trimmed(result.solution, extended.problem), details=details
        )
        return trimmed, law.breach(result) or ""

    def solve(self, problem: Problem, start: Start, control: Control) -> Result[Iteration]:
        model = problem.model
        if model.measurement.error_curves and not (
            model.basis.curves or materially_heteroscedastic(problem)
        ):
            return with_stated_bars(self.solve, problem, start, control)
        if problem.has_differential_error:
            return self._corrected(problem, start, control)
        covariate_model = fit_mixture(problem)
        by_grid = partial(self._by_grid, problem, covariate_model, start, control)
        if (
            not isinstance(model.family, Symmetric)
            or model.basis.curves
            or not model.measurement.is_normal
            or self.working_model == "deconvolved"
        ):
            if self.solver == "monte_carlo":
                raise ValueError(
                    "The chains do not take curves, an error that is not normal or that grows "
                    "with the value, link='cloglog', or the deconvolved working model. Use "
                    "solver='auto'."
                )
            return by_grid()
        if self.t is None and isinstance(model.family, Logit):
            return self._limit(problem, covariate_model, start, control)
        if self.solver != "monte_carlo":
            try:
                return by_grid()
            except GridTooLarge:
                if self.solver == "quadrature":
                    raise
        return self._by_chains(problem, covariate_model, start, control)

    def _corrected(self, problem: Problem, start: Start, control: Control) -> Result[Iteration]:
        """The fixed point that is unbiased given y too, whatever decided the error's size."""
        model = problem.model
        closed = (
            isinstance(model.family, Logit)
            and model.measurement.is_normal
            and not model.basis.curves
        )
        if self.t is not None or not closed:
            raise Refusal(
                "The size of the error follows the outcome. Landweber-Fridman corrects for "
                "that only with t='auto', the logit link, normal error and no curves of noisy "
                "columns.",
                "Use {Likelihood}; with validated rows, {TwoPhase}; or, for an approximate "
                "answer, {Simex}.",
            )
        solution = WeightedCorrectedScore().solve(problem, start, control).solution
        return Result(solution, replace(self.uncorrected(solution.coef), corrected=True))

    def _limit(
        self, problem: Problem, covariate_model: CovariateModel, start: Start, control: Control
    ) -> Result[Iteration]:
        """The closed form, unless the grid does better."""
        curved = problem.model.basis.n_curved
        if self.solver == "quadrature" and curved > MAX_QUADRATURE_CURVED:
            raise GridTooLarge.since(f"{curved} noisy columns are squared or multiplied together")
        if self.solver == "monte_carlo" or curved > MAX_QUADRATURE_CURVED:
            solution = solve_by_draws(ConditionalScores, curved, problem, start, control)
            return Result(
                solution, Iteration(math.inf, True, _known(0 * solution.coef)), covariate_model
            )

        @cache
        def by_grid(budget: float, doubtful: bool = False) -> Result[Iteration] | None:
            with suppress(GridTooLarge, NoSolutionError):
                return self._by_grid(problem, covariate_model, start, control, budget, doubtful)
            return None

        wasteful = (
            curved
            and shape_loss(problem, covariate_model, start.coef) > CLOSED_FORM_INFORMATION_LOSS
        )
        if wasteful and (result := by_grid(_CHEAP)) and not result.details.widened:
            return result
        try:
            solution = solve_by_quadrature(ConditionalScores, curved, problem, start, control)
        except LostRoot as lost:
            if lost.bearable * _curvature(problem, lost.coef) > STRONG_CURVATURE and (
                result := by_grid(1, doubtful=True)
            ):
                return result
            raise
        curvature = _curvature(problem, solution.coef)
        result = (
            by_grid(1 if curvature > EXTREME_CURVATURE else _CHEAP)
            if curvature > STRONG_CURVATURE
            else None
        )
        if result and not (result.details.widened and curvature < EXTREME_CURVATURE):
            return result
        return Result(solution, self.uncorrected(solution.coef), covariate_model)

    def ladder(self, problem: Problem, covariate_model: CovariateModel) -> IterationSelector:
        basis, size = problem.model.basis, problem.model.basis.n_curved
        working: WorkingModel
        if self.working_model == "deconvolved" or (self.working_model, self.t) == ("fitted", None):
            working = DeconvolvedModel.of(covariate_model, problem, min(size + 1, basis.n_noisy))
        else:
            working = self._normal(problem, ITERATION_COUNTS[0] if self.t is None else self.t)
            # One axis for the linear columns changes the working model, and so a stated t's result.
            as_chains = basis.n_noisy <= MAX_AXES or (self.solver == "auto" and not basis.curves)
            size = basis.n_noisy if self.t is not None and as_chains else size
        return IterationSelector(working, size, self.theta, covariate_model, problem)

    def _by_grid(
        self,
        problem: Problem,
        covariate_model: CovariateModel,
        start: Start,
        control: Control,
        budget: float = 1.0,
        doubtful: bool = False,
    ) -> Result[Iteration]:
        found = self.ladder(problem, covariate_model).solve(
            self.t, start, control, budget, doubtful
        )
        if (
            self.t is None
            and found.worst > UNUSABLE_TRUNCATION_BIAS
            and found.solution.status is Status.CONVERGED
        ):
            raise NoSolutionError(
                f"The data cannot bear the stated error: t={found.t} could leave a bias of "
                f"{found.worst:.1f} SEs, and no larger t within reach leaves less. To accept that, "
                "pass that t with working_model='deconvolved'."
            )
        details = Iteration(
            found.t, False, found.bias, widened=found.solution.extra_variance is not None
        )
        return Result(found.solution, details, covariate_model)

    def _by_chains(
        self, problem: Problem, covariate_model: CovariateModel, start: Start, control: Control
    ) -> Result[Iteration]:
        t = _CHAIN_T if self.t is None else self.t
        chains = Chains(problem.model, self._normal(problem, t), self.theta, t)
        solution, bias = solve_by_chains(chains, covariate_model, problem, start, control)
        worst = np.max(np.abs(bias) / solution.standard_errors)
        if self.t is None and worst > MATERIAL_BIAS:
            raise Refusal(
                f"This model is too large for the grid, and the chains' t={t} leaves a bias of "
                f"about {worst:.1f} SEs.",
                f"Use {{Likelihood}} or the logit link, or pass t={t} to accept that bias.",
            )
        return Result(solution, Iteration(t, True, _known(bias)), covariate_model)

    def _normal(self, problem: Problem, t: int) -> NormalModel:
        if self.working_model == "independent":
            return NormalModel.independent(problem)
        return NormalModel.fitted(problem, float(np.clip(self.theta * (t + 1) / 4, 1, _WIDE)))


def _known(bias: Array) -> Bias:
    return Bias(bias, np.zeros((len(bias), 0)))


def _curvature(problem: Problem, coef: Array) -> float:
    etas = (problem.model.eta(coef, group) for group in problem.pilot.groups)
    return max(largest_curvature(eta, problem.mean_error) for eta in etas)
