"""For the methods that need the whole law of a count or a continuous y.

They estimate its dispersion as one more coefficient, and are badly biased if the law is wrong. So
the residuals are tested, and a breach is judged beside a fit that needs only the mean.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, special

from .._model.block import Block
from .._model.covariate_fit import fit_normal
from .._model.covariate_model import CovariateModel
from .._model.prediction import LevelAverage, PosteriorAverage, quadrature_rule
from .._model.problem import Problem
from .._model.quantities import Quantity
from .._numerics.batched import Array
from .._numerics.normal_integral import NormalIntegral
from .._numerics.status import Status
from .._solve.identifiability import Identified
from .._solve.solution import Control, Solution
from .._thresholds import MATERIAL_BIAS, OUTCOME_DISTRIBUTION_Z, OVERDISPERSION_Z
from ..exceptions import NoSolutionError
from .calibration.method import RegressionCalibration
from .corrected_score import CorrectedScore
from .method import Result

#: A fit is suspect this many times as far from calibration as that is from the naive one.
_FAR = 2.0
_TESTED_ROWS, _SIZING_ROWS = 20_000, 1000
#: A grid's usual steps resolve an outcome that narrows X given its reading by this factor.
_RESOLVED = 1.6


@dataclass(frozen=True)
class OutcomeDistribution:
    identified: Identified
    control: Control

    @property
    def family(self) -> Quantity:
        family = self.identified.problem.model.family
        assert isinstance(family, Quantity)
        return family

    @cached_property
    def corrected(self) -> Result[None] | None:
        """By the corrected score, if that applies and has a root."""
        if not CorrectedScore.takes(self.identified.problem):
            return None
        try:
            result = CorrectedScore().fit(self.identified, self.control)
        except NoSolutionError:
            return None
        return result if result.solution.status is Status.CONVERGED else None

    @cached_property
    def reference(self) -> Solution:
        return (
            self.corrected or RegressionCalibration().fit(self.identified, self.control)
        ).solution

    @property
    def is_possible(self) -> bool:
        """Whether the law could give these outcomes at all."""
        return self.family.is_least_squares or self.identified.problem.has_counts

    @property
    def crowding(self) -> str | None:
        """Many exact terms leave the dispersion and X's variance too small in a likelihood."""
        problem = self.identified.problem
        if not (self.family.is_least_squares and problem.has_many_exact_terms):
            return None
        excess = 1 / problem.residual_share - 1
        correction = np.abs(self.reference.coef - self.identified.ordinary.coef)
        # The bias is this much and more, by a factor of one over the reliability.
        if (excess * correction <= MATERIAL_BIAS / 2 * self.reference.standard_errors).all():
            return None
        return (
            f"the exact terms, such as group effects, absorb {1 - problem.residual_share:.0%} of "
            "the variances, so a fit of that law would overstate the correction"
        )

    @cached_property
    def sharpness(self) -> tuple[float, float]:
        """About the dispersion, and how many times narrower y makes X given its reading."""
        problem, coef = self.identified.problem, self.reference.coef
        block = replace(problem.groups[0][:: 1 + len(problem) // _SIZING_ROWS], states=None)
        mean, variance, *_ = _central_moments(
            _parts(problem, fit_normal(problem), None, coef, block), self.family
        )
        dispersion = self.identified.ordinary.dispersion
        dispersion = max(dispersion - np.average(variance, weights=block.weights), dispersion / 20)
        own = self.family.with_log_dispersion(np.log(dispersion)).cumulants(mean)[0]
        return dispersion, float(np.sqrt(1 + np.quantile(variance / (own + 1e-300), 0.95)))

    def extended(self) -> Identified:
        """With the grid's fineness, and with any dispersion as a last coefficient."""
        (dispersion, narrowing), fit = self.sharpness, self.identified.ordinary
        problem, count = self.identified.problem, len(fit.coef)
        model = replace(problem.model, grid_refinement=max(1.0, narrowing / _RESOLVED))
        if not self.family.has_dispersion:
            return replace(
                self.identified, problem=replace(problem, model=model, same_readings=problem)
            )
        functions = np.append(model.function_of, len(model.basis))
        problem = replace(
            problem,
            model=replace(
                model,
                family=self.family.with_log_dispersion(np.log(dispersion)),
                function_of=functions,
            ),
            groups=tuple(group.with_terms(np.append(range(count), 0)) for group in problem.groups),
            penalty=problem.penalty.scaled(1 / fit.dispersion).padded(count + 1),
            same_readings=problem,
        )
        ordinary = replace(
            fit,
            coef=np.append(fit.coef, np.log(fit.dispersion)),
            information=linalg.block_diag(fit.information / fit.dispersion, 0.5),
            dispersion=1.0,
        )
        return replace(self.identified, problem=problem, ordinary=ordinary)

    def trimmed(self, solution: Solution, extended: Problem) -> Solution:
        """Without the dispersion."""
        count = len(self.identified.kept)
        terms = np.resize(np.arange(count), len(solution.coef))

        def response(other: Problem) -> Array:
            model = replace(
                other.model,
                family=extended.model.family,
                function_of=extended.model.function_of,
                grid_refinement=extended.model.grid_refinement,
            )
            groups = tuple(group.with_terms(terms) for group in other.groups)
            return solution.response(
                replace(other, model=model, groups=groups, penalty=extended.penalty)
            )[:count]

        return replace(
            solution,
            coef=solution.coef[:count],
            influence=solution.influence[:count],
            response=response,
            extra_variance=None
            if solution.extra_variance is None
            else solution.extra_variance[:count],
        )

    def breach(self, result: Result[Any]) -> str | None:
        """What is wrong with the law, from a result that still has its dispersion."""
        coef, counts = result.solution.coef, self.family.is_count
        scores = self._tests(result, coef)
        # A fit can pass off overdispersion as a steeper slope, which the reference does not.
        if counts and (self.corrected or self._is_far(coef)):
            reference = self.reference.coef
            if (excess := self._overdispersion(result, reference)) > OVERDISPERSION_Z:
                return f"the residuals have more variance than Poisson counts (z = {excess:.1f})"
            others = self._tests(result, reference)
            if self.corrected:
                others = {name: max(z, scores[name]) for name, z in others.items()}
            scores = others
        worst = max(scores, key=scores.__getitem__)
        return (
            f"the residuals have {worst} (z = {scores[worst]:.1f})"
            if scores[worst] > OUTCOME_DISTRIBUTION_Z
            else None
        )

    def _is_far(self, coef: Array) -> bool:
        start, reference = self.identified.ordinary.start, self.reference.coef
        return start.size(coef - reference) > _FAR * start.size(reference - start.coef)

    def _moments(self, result: Result[Any], coef: Array) -> tuple[Block, list[Array]]:
        """The rows to test, and the mean and central moments of y given what each records."""
        problem, count = self.identified.problem, len(self.identified.kept)
        family = self.family.with_log_dispersion(coef[-1]) if len(coef) > count else self.family
        assert result.covariate_model
        rows = problem.groups[0][:: 1 + len(problem) // _TESTED_ROWS]
        parts = _parts(problem, result.covariate_model, result.prevalence, coef[:count], rows)
        return rows, _central_moments(parts, family, with_noise=True)

    def _overdispersion(self, result: Result[Any], coef: Array) -> float:
        """The z-score of the score test against a negative binomial.

        Its variance is the law's own. A studentised test has little power here, because the large
        counts that show overdispersion also inflate its denominator.
        """
        rows, (mean, *moments) = self._moments(result, coef)
        sd = np.sqrt(moments[0]) + 1e-50
        r, skew, kurtosis = (rows.y - mean) / sd, moments[1] / sd**3, moments[2] / sd**4
        weights = rows.weights * (mean / sd) ** 2
        variance = self.identified.problem.design_effect * weights**2 @ (kurtosis - 1 - skew**2)
        return float(weights @ (r**2 - 1 - skew * r) / np.sqrt(variance + 1e-300))

    def _tests(self, result: Result[Any], coef: Array) -> dict[str, float]:
        """Each departure's z-score, at these coefficients."""
        problem = self.identified.problem
        rows, (mean, *moments) = self._moments(result, coef)
        sd, weights = np.sqrt(moments[0]) + 1e-150, rows.weights / rows.weights.sum()
        r, skew, kurtosis = (rows.y - mean) / sd, moments[1] / sd**3, moments[2] / sd**4
        # Without their parts along the residual, these do not move with the coefficients.
        spread, level = r**2 - 1 - skew * r, np.argsort(np.argsort(mean)) / len(r) - 0.5
        tests = {
            "a variance that is not that of the law": spread,
            "a variance that follows the mean in another way than the law's": spread * level,
            "a skew that is not that of the law": r**3 - skew - kurtosis * r,
            "heavier or lighter tails than the law's": r**4 - kurtosis - 6 * (r**2 - 1),
        }
        if self.family.is_count:
            # Those of small counts rest on a few rows.
            tests = dict(list(tests.items())[:2])
        return {
            name: abs(weights @ own)
            / np.sqrt(problem.design_effect * np.sum((weights * own) ** 2) + 1e-300)
            for name, own in tests.items()
        }

    def matters(self, solution: Solution) -> bool:
        reference = self.reference
        gaps = np.abs(solution.coef[: len(reference.coef)] - reference.coef)
        return bool((gaps > MATERIAL_BIAS * reference.standard_errors).any())


def _parts(
    problem: Problem,
    covariate_model: CovariateModel,
    prevalence: Array | None,
    coef: Array,
    rows: Block,
) -> Iterator[tuple[Array, NormalIntegral]]:
    """The law of η given what is recorded, as a mixture."""
    average = PosteriorAverage(
        problem.model,
        covariate_model,
        quadrature_rule(covariate_model, problem, coef, of_mean=True),
    )
    if prevalence is None:
        yield from average.integrals(coef, rows)
        return
    shares = special.softmax(LevelAverage(problem.model, average, prevalence).joint(rows), axis=0)
    for share, own in zip(shares, rows.at_levels(), strict=True):
        yield from ((share * probability, law) for probability, law in average.integrals(coef, own))


def _central_moments(
    parts: Iterator[tuple[Array, NormalIntegral]], family: Quantity, with_noise: bool = False
) -> list[Array]:
    """The mean and the next three central moments of E[y | η], or with its noise of y."""
    means = [
        (probability, law, family.mean(np.minimum(law.eta(), 40))) for probability, law in parts
    ]
    centre = np.sum([probability * law.mean(own) for probability, law, own in means], axis=0)
    totals = np.zeros((3, len(centre)))
    for probability, law, own in means:
        second, third, fourth = family.cumulants(own) if with_noise else (0.0, 0.0, 0.0)
        square = (gap := own - centre) * gap
        powers = (
            square + second,
            gap * (square + 3 * second) + third,
            square * (square + 6 * second) + 4 * gap * third + fourth + 3 * second * second,
        )
        totals += probability * np.array([law.mean(each) for each in powers])
    return [centre, *totals]
