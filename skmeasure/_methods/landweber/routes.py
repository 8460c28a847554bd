"""The ways to solve the Landweber-Fridman equation, among which ``method`` chooses."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..._decision import Decision, DecisionLog
from ..._model.covariate_fit import fit_mixture
from ..._model.covariate_model import CovariateModel
from ..._model.problem import Problem
from ..._numerics.batched import Array
from ..._numerics.status import Status
from ..._refusal import Refusal
from ..._solve.refinement import solve_by_draws, solve_by_quadrature
from ..._solve.solution import Control, Start
from ..._thresholds import MATERIAL_BIAS, UNUSABLE_TRUNCATION_BIAS
from ...exceptions import NoSolutionError
from ..conditional_score import SufficiencyScores, largest_curvature
from ..method import Result, for_predictions
from ..weighted_corrected_score import WeightedCorrectedScore
from .bias import Bias
from .chains import Chains
from .grid_equation import MAX_AXES, GridTooLarge
from .iteration_selector import ITERATION_COUNTS, IterationSelector
from .stochastic_approximation import solve_by_chains
from .working_model import DeconvolvedModel, NormalModel, WorkingModel

#: The subject of this method's decisions, and the questions whose answers the summary quotes.
SUBJECT = "Landweber-Fridman"
WHICH_ROUTE = "Which route solves the equation?"
IS_BIAS_IN_SES = "Is the truncation bias added to the standard errors?"

#: A grid is cheap if it needs no more than this fraction of the size limits.
_CHEAP_BUDGET = 0.02
#: The paper's t. The chains' noise grows too fast for a larger one.
_CHAIN_T = 4
#: A large t is stable only if the working model has heavier tails than the data. So a normal one
#: gets up to this many times the readings' variance.
_MAX_INFLATION = 4.0


@dataclass(frozen=True)
class Iteration:
    """What a Landweber-Fridman fit reports beside its solution."""

    #: Infinite for a fixed point of the iteration.
    t: float
    #: The truncation bias of the coefficients.
    bias: Bias
    solver: str = "quadrature"

    @classmethod
    def fixed_point(cls, coef: Array, solver: str = "quadrature") -> "Iteration":
        return cls(math.inf, Bias.known(np.zeros(len(coef))), solver)


def as_substitute(result: Result[Any], title: str) -> Result[Iteration]:
    """Report another method's result as the one that Landweber-Fridman chose."""
    return replace(
        result,
        details=Iteration.fixed_point(result.solution.coef),
        equation=f"{title}, chosen by Landweber-Fridman",
    )


@dataclass(frozen=True)
class Routes:
    """One problem, and the options of ``LandweberFridman`` under which to solve it."""

    problem: Problem
    start: Start
    control: Control
    theta: float
    t: int | None
    solver: str
    working_model: str
    #: The tests that the plan has made so far.
    decisions: DecisionLog = field(default_factory=DecisionLog)

    @cached_property
    def covariate_model(self) -> CovariateModel:
        return fit_mixture(self.problem)

    def curvature(self, coef: Array) -> float:
        """Return the largest curvature of η on the scale of the error: |2β₂σ²| for one square."""
        problem = self.problem
        etas = (problem.model.eta(coef, group) for group in problem.pilot.groups)
        return max(largest_curvature(eta, problem.mean_error) for eta in etas)

    def weighted_corrected_score(self) -> Result[Iteration]:
        """Solve the fixed point that is unbiased given y too, as a differential error requires."""
        result = WeightedCorrectedScore().solve(self.problem, self.start, self.control)
        return as_substitute(result, WeightedCorrectedScore.title)

    def closed_form(self, solver: str) -> Result[Iteration]:
        """Solve the fixed point that is efficient for a normal X and a small curvature."""
        solve = solve_by_draws if solver == "monte_carlo" else solve_by_quadrature
        n_curved = self.problem.model.basis.n_curved
        # With a square or a product, the distribution of X helps to choose between the routes.
        covariate_model = self.covariate_model if n_curved else None
        if not n_curved and self.control.predicts:
            covariate_model = for_predictions(self.covariate_model)
        solution = solve(SufficiencyScores, n_curved, self.problem, self.start, self.control)
        return Result(solution, Iteration.fixed_point(solution.coef, solver), covariate_model)

    def grid(self, budget: float = 1.0, screen: bool = False) -> Result[Iteration]:
        """Iterate on a grid. ``IterationSelector.solve`` explains the arguments."""
        selector = self.iteration_selector()
        fit = selector.solve(self.t, self.start, self.control, budget, screen)
        result = Result(fit.solution, Iteration(fit.t, fit.bias), self.covariate_model)
        if self.t is not None:
            return result
        if fit.bias_in_ses > UNUSABLE_TRUNCATION_BIAS and fit.solution.status is Status.CONVERGED:
            raise NoSolutionError(
                f"The data cannot bear the stated error: t={fit.t} could leave a bias of "
                f"{fit.bias_in_ses:.1f} SEs, and no larger t that is stable and affordable leaves "
                "less. To accept that, pass that t with working_model='deconvolved'."
            )
        choice = _choice_of_t(fit.t, fit.bias_in_ses, selector.bias_tolerance)
        widening = replace(choice, question=IS_BIAS_IN_SES, answer="No")
        # A stated t keeps this working model only if that is stated too.
        stated = "pass t={}, working_model='deconvolved'"
        if fit.solution.extra_variance is None:
            choice = replace(choice, override=stated.format(2 * fit.t + 1))
        else:
            widening = replace(widening, answer="Yes", override=stated.format(fit.t))
        return replace(result, decisions=(choice, widening))

    def cheap_grid(self) -> Result[Iteration]:
        """Iterate on a grid only if that is cheap and leaves a negligible bias."""
        result = self.grid(_CHEAP_BUDGET)
        if result.solution.extra_variance is not None:
            raise GridTooLarge.since("no t within the budget has a negligible bias")
        return result

    def chains(self) -> Result[Iteration]:
        """Iterate by Monte Carlo, as the paper does."""
        t = _CHAIN_T if self.t is None else self.t
        chains = Chains(self.problem.model, self._normal_model(t), self.theta, t)
        solution, bias = solve_by_chains(
            chains, self.covariate_model, self.problem, self.start, self.control
        )
        result = Result(
            solution, Iteration(t, Bias.known(bias), "monte_carlo"), self.covariate_model
        )
        if self.t is not None:
            return result
        bias_in_ses = float(np.max(np.abs(bias) / solution.standard_errors))
        if bias_in_ses > MATERIAL_BIAS:
            raise Refusal(
                f"This model is too large for the grid, and the chains' t={t} leaves a bias of "
                f"about {bias_in_ses:.1f} SEs.",
                f"Use the logit link, or pass t={t} to accept that bias.",
            )
        return replace(result, decisions=(_choice_of_t(t, bias_in_ses, MATERIAL_BIAS),))

    def iteration_selector(self) -> IterationSelector:
        """Choose the grid's working model, and how many noisy variables get a separate axis."""
        basis = self.problem.model.basis
        n_separate = self.problem.model.n_separate
        working: WorkingModel
        is_default = self.working_model == "fitted" and self.t is None
        if is_default or self.working_model == "deconvolved":
            n_axes = min(n_separate + 1, basis.n_noisy)
            working = DeconvolvedModel.of(self.covariate_model, self.problem, n_axes)
        else:
            working = self._normal_model(ITERATION_COUNTS[0] if self.t is None else self.t)
            # A shared axis would change the working model, and so the equation of a stated t. If
            # separate axes are too many, the chains solve that equation instead.
            is_censored = bool(self.problem.model.measurement.censored)
            has_chains = self.solver == "auto" and not (basis.curves or is_censored)
            if self.t is not None and (basis.n_noisy <= MAX_AXES or has_chains):
                n_separate = basis.n_noisy
        return IterationSelector(
            working, n_separate, self.theta, self.covariate_model, self.problem
        )

    def _normal_model(self, t: int) -> NormalModel:
        if self.working_model == "independent":
            return NormalModel.independent(self.problem)
        inflation = float(np.clip(self.theta * (t + 1) / 4, 1, _MAX_INFLATION))
        return NormalModel.fitted(self.problem, inflation)


def _choice_of_t(t: int, bias_in_ses: float, tolerance: float) -> Decision:
    test = "truncation bias of the worst contrast, in SEs that do not include it"
    return Decision(SUBJECT, "How many iterations?", f"t={t}", test, bias_in_ses, tolerance)
