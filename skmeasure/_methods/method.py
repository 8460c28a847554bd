"""What a correction method is: its options, what it supports, and how it solves a problem."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from enum import Enum
from functools import partial
from typing import ClassVar, Generic, TypeVar

import numpy as np

from .._decision import Decision
from .._model.binomial import Cloglog, Logit, Probit
from .._model.block import Block
from .._model.covariate_fit import fit_mixture
from .._model.covariate_model import CovariateModel
from .._model.family import Family
from .._model.gaussian import Gaussian
from .._model.latent_classes import ExpandedProblem, ImputedLevels
from .._model.poisson import Poisson
from .._model.prediction import PosteriorAverage, PredictionRule, quadrature_rule
from .._model.problem import Problem
from .._numerics.basis import Eta
from .._numerics.batched import Array
from .._solve.combination import pulled_back
from .._solve.continuation import LostRoot
from .._solve.identifiability import Identified
from .._solve.ordinary import ordinary_solution
from .._solve.refinement import solve
from .._solve.solution import Control, Solution, Start
from .._solve.stabilization import IS_RAISED, choose_stabilizer, greatest_rise, with_stabilizer
from ..exceptions import NoSolutionError

Details = TypeVar("Details")

GLM_FAMILIES: tuple[type[Family], ...] = (Logit, Probit, Cloglog, Gaussian, Poisson)


class Feature(Enum):
    """A feature of a study that only some methods support. The value is its name in a refusal."""

    NOISY_PRODUCTS = "squares and products of noisy columns"
    NOISY_CURVES = "curves of noisy columns"
    BERKSON = "Berkson error"
    NON_NORMAL_ERROR = "an error that is not normal"
    HETEROSCEDASTIC_ERROR = "an error variance that depends on the true value"
    MULTIPLICATIVE_ERROR = "a multiplicative error"
    CENSORING = "censored readings"
    SMALL_COUNTS = "readings that are small counts"
    DIFFERENTIAL_VARIANCE = "an error variance that depends on the outcome"
    DIFFERENTIAL_INFORMATIVE_BARS = "error bars that depend on both the true value and the outcome"
    SUBSTUDY_BY_READING = "a sub-study chosen by the reading"
    NO_READING = "rows with no reading"
    ONE_REFERENCE = "a single reference"
    MISCLASSIFICATION = "misclassification"
    OUTCOME_BARS = "error bars on y"
    UNVALIDATED = "an error that the study's own rows do not validate"
    LASSO = "an L1 penalty"
    SEVERAL_CLASSES = "more than two classes"
    CLASS_WEIGHTS = "class weights"
    TRIALS = "successes out of trials"


#: A method whose score is unbiased whatever X's distribution takes these without any code, as it
#: solves a stack of comparisons like any other problem.
STACKED_OUTCOMES = frozenset({Feature.SEVERAL_CLASSES, Feature.CLASS_WEIGHTS, Feature.TRIALS})


class Consistency(Enum):
    """Whether the estimates approach the truth in large samples. The best comes first."""

    ALWAYS = "yes"
    IF_X_FITS = "if that fits"
    APPROXIMATE = "approximately"
    NEVER = "no"


@dataclass(frozen=True)
class Result(Generic[Details]):
    solution: Solution
    #: The results that are particular to the method.
    details: Details
    #: The distribution of X given the exact columns, if the method fitted one.
    covariate_model: CovariateModel | None = None
    #: The coefficients of the true levels' distribution, if some levels are misclassified.
    prevalence: Array | None = None
    decisions: tuple[Decision, ...] = ()
    #: The name of the equation that was solved, where it is not the method's own title.
    equation: str | None = None
    #: For a stack: whether X's distribution and the true levels' are the whole sample's.
    models_sample: bool = False


class Method(ABC, Generic[Details]):
    """A correction. A subclass's fields are its options, and its estimators are named after it."""

    #: The name in a summary.
    title: ClassVar[str]
    #: The short name in the benchmarks' tables.
    label: ClassVar[str]
    #: The families that it takes, by exact type, since a subclass may have another likelihood.
    #: The refusals, the manual's tables and the shared tests read this and the next three.
    families: ClassVar[tuple[type[Family], ...]]
    features: ClassVar[frozenset[Feature]]
    #: Its assumption about the distribution of X.
    assumes: ClassVar[str] = "nothing"
    consistency: ClassVar[Consistency] = Consistency.ALWAYS
    #: Whether it needs the whole distribution of y, and not only the mean.
    needs_outcome_distribution: ClassVar[bool] = False
    #: Whether it is defined by the assumption that the error does not depend on the outcome.
    assumes_nondifferential: ClassVar[bool] = False
    #: Whether it solves its own equation even when no column is noisy.
    solves_without_error: ClassVar[bool] = False
    #: Whether it fits several classes by their likelihood, and not by the sum of the comparisons'.
    fits_whole_outcome: ClassVar[bool] = False

    @property
    def stabilizes(self) -> bool:
        """Whether its equation takes the stabilising penalty."""
        return self.is_consistent()

    @classmethod
    def corrects(cls) -> bool:
        return cls.consistency is not Consistency.NEVER

    @classmethod
    def is_consistent(cls) -> bool:
        return cls.consistency in (Consistency.ALWAYS, Consistency.IF_X_FITS)

    @classmethod
    def supports(cls, family: type[Family], features: Iterable[Feature] = ()) -> bool:
        return family in cls.families and cls.features.issuperset(features)

    def takes_differential_variance(self, family: Family, needs_integral: bool) -> bool:
        """Whether it corrects for an error variance that depends on the outcome.

        ``needs_integral`` says that a noisy column has a curve, or an error that is not normal.
        """
        return self.supports(type(family), [Feature.DIFFERENTIAL_VARIANCE])

    def refuse_too_large(self, problem: Problem) -> None:
        """Raise an error, before any work, if the problem is beyond the method's size limits."""

    def rehearse(self, identified: Identified, control: Control) -> None:
        """Raise any ``Refusal`` that ``fit`` would, doing as little of its work as possible.

        Another method's refusal recommends this one only if that passes.
        """

    def needs_covariate_terms(self, problem: Problem) -> bool:
        """Tell whether the estimates rely on the form of X's mean and variance."""
        return self.assumes != "nothing"

    def fit_stabilized(self, identified: Identified, control: Control) -> Result[Details]:
        """Fit with the stabilising penalty where that applies, and raise it if there is no root."""
        problem = identified.problem
        has_error = problem.covariate_sample.mean_error.any()
        applies = control.stabilize and self.stabilizes and has_error
        # Beside the lasso's shrinkage, it would only undo the correction.
        if not applies or problem.penalty.has_lasso or identified.has_nothing_to_correct:
            return self.fit(identified, control)
        stabilizer = choose_stabilizer(problem, identified.ordinary.start)
        most = stabilizer.share + greatest_rise(problem)
        first_failure = None
        while True:
            stabilized = replace(identified, problem=with_stabilizer(problem, stabilizer))
            try:
                result = self.fit(stabilized, control)
            except LostRoot as lost:
                first_failure = first_failure or lost
                # The penalty must take up the error that the path did not reach, and keep a margin.
                stabilizer = replace(stabilizer, share=2 * stabilizer.share + 1 - lost.bearable)
                if stabilizer.share > most:
                    raise first_failure from None
                continue
            if first_failure is None:
                return result
            test = "share of the error at which the root was lost"
            raised = Decision(
                "stabilising penalty", IS_RAISED, "Yes", test, first_failure.bearable, 1
            )
            return replace(result, decisions=(*result.decisions, raised))

    def fit(self, identified: Identified, control: Control) -> Result[Details]:
        """Correct the ordinary fit, or return it if there is nothing to correct."""
        problem = identified.problem
        start = identified.ordinary.start
        if not identified.has_nothing_to_correct:
            if problem.misclassified and Feature.MISCLASSIFICATION in self.features:
                return self.solve_misclassified(problem, ImputedLevels.of(problem), start, control)
            if problem.model.basis.n_noisy or self.solves_without_error:
                return self._solve(problem, start, control)
        solution = ordinary_solution(problem, identified.ordinary)
        return Result(solution, self.uncorrected(solution.coef))

    def _solve(self, problem: Problem, start: Start, control: Control) -> Result[Details]:
        if self.supports(type(problem.model.family), [Feature.HETEROSCEDASTIC_ERROR]):
            return self.solve(problem, start, control)
        return with_stated_bars(self.solve, problem, start, control)

    def solve_misclassified(
        self, problem: Problem, imputed: ImputedLevels, start: Start, control: Control
    ) -> Result[Details]:
        """Solve on weighted copies of each row, one for each state that it may truly have.

        The weights are unbiased for the true state's indicator, so an unbiased score stays so.
        """
        expand = partial(ExpandedProblem.of, imputed=imputed.problem)
        expanded = expand(problem)
        if problem.model.basis.n_noisy or self.solves_without_error:
            result = self._solve(expanded, start, control)
        else:
            solution = self.solve_ordinary(expanded, start, control)
            equation = "Ordinary score, weighted to undo the misclassification"
            result = Result(solution, self.uncorrected(solution.coef), equation=equation)
        if start.ran_away(result.solution.coef):
            raise NoSolutionError(
                "The data cannot bear the stated error: corrected for it, some terms separate the "
                "classes."
            )
        solution = pulled_back(result.solution, expand)
        solution = replace(solution, influence=expanded.fold(solution.influence))
        covariate_model = result.covariate_model or for_predictions(fit_mixture(imputed.problem))
        return replace(
            result,
            solution=solution,
            covariate_model=covariate_model,
            prevalence=imputed.prevalence,
        )

    def solve_ordinary(self, problem: Problem, start: Start, control: Control) -> Solution:
        """Solve the ordinary score of an expanded problem that has no noisy variable."""
        scores = partial(_ordinary_scores, problem.model.family)
        return solve(lambda _: scores, problem, start, control)

    @abstractmethod
    def solve(self, problem: Problem, start: Start, control: Control) -> Result[Details]:
        """Correct a problem whose ordinary fit is ``start``."""

    @abstractmethod
    def uncorrected(self, coef: Array) -> Details:
        """Return the details of a fit that had nothing to correct."""

    def known_bias(self, result: Result[Details]) -> Array:
        """Return the method's estimate of the bias that it leaves in each coefficient."""
        return np.zeros_like(result.solution.coef)

    def prediction_rule(
        self, problem: Problem, covariate_model: CovariateModel | None, coef: Array
    ) -> PredictionRule:
        """Return the rule for noisy rows. This one averages over X given the readings."""
        covariate_model = covariate_model or for_predictions(fit_mixture(problem))
        if problem.model.measurement.error_may_rise:
            # The quadrature must serve a reading whose error is as large as the readings' spread.
            added = np.diag(problem.model.measurement.berkson == 0)
            samples = (group[:: 1 + len(group) // 500] for group in problem.groups)
            problem = problem.with_groups(replace(g, error=g.error + added) for g in samples)
        return PosteriorAverage(
            problem.model,
            covariate_model,
            quadrature_rule(covariate_model, problem, coef, of_mean=True),
        )


def _ordinary_scores(family: Family, eta: Eta, block: Block) -> Array:
    return family.score(block.y, eta.level[None])


def for_predictions(covariate_model: CovariateModel) -> CovariateModel:
    """Mark the decisions on a distribution of X that the coefficients do not depend on."""
    decisions = tuple(
        replace(decision, subject=f"{decision.subject} (for predictions, not for the coefficients)")
        for decision in covariate_model.decisions
    )
    return replace(covariate_model, decisions=decisions)


def with_stated_bars(
    method: Callable[[Problem, Start, Control], Result[Details]],
    problem: Problem,
    start: Start,
    control: Control,
) -> Result[Details]:
    """Solve as if each row's error variance were fixed, though it depends on the reading."""
    if not problem.model.measurement.error_curves:
        return method(problem, start, control)
    result = method(problem.with_stated_bars(), start, control)
    solution = pulled_back(result.solution, lambda other: other.with_stated_bars())
    return replace(result, solution=solution, covariate_model=None)


class PlainMethod(Method[None]):
    """A method whose results have no details."""

    def uncorrected(self, coef: Array) -> None:
        return None
