"""Test the distribution of a count or a continuous y, for the methods that need all of it.

Landweber-Fridman and the likelihood take y given X as Poisson or normal, and are badly biased if it
is not. So the moments of the standardised residuals, r = (y − E[y | W, Z]) / SD(y | W, Z), are
compared with those that the fit implies. A violation is material if the fit is far from a
reference fit that needs only the mean of y.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from .._decision import DecisionLog
from .._model.block import Block
from .._model.covariate_fit import fit_mixture, fit_normal
from .._model.covariate_model import CovariateModel
from .._model.family import Family
from .._model.prediction import LevelAverage, PosteriorAverage, quadrature_rule
from .._model.problem import Problem
from .._model.quantities import Quantity
from .._numerics.batched import Array
from .._numerics.normal_integral import NormalIntegral
from .._numerics.status import Status
from .._solve.identifiability import Identified
from .._solve.solution import Control, Solution
from .._thresholds import (
    DISTANCE_FROM_CALIBRATION,
    MATERIAL_BIAS,
    OUTCOME_DISTRIBUTION_Z,
    OVERDISPERSION_Z,
    RARE_RISK,
    RESOLVED_QUANTILE,
    SHARP_OUTCOME_RATIO,
)
from ..exceptions import NoSolutionError
from .calibration.method import RegressionCalibration
from .corrected_score import CorrectedScore
from .dispersion import fit_with_dispersion
from .method import Details, Method, Result

SUBJECT = "distribution of y"
#: The residuals of this many rows are tested, at most.
_TESTED_ROWS = 20_000
#: This many rows are enough to size the quadrature.
_SIZING_ROWS = 1000
#: A grid's usual steps resolve an outcome that narrows X given its reading by this factor.
_RESOLVED_NARROWING = 1.6
#: The residuals of a rough fit raise a doubt at this z-score, well short of a rejection.
_DOUBTFUL_Z = 2.5


@dataclass(frozen=True)
class _Residuals:
    """Standardised residuals, with the moments of y given (W, Z) that a fit implies: (rows,)."""

    values: Array
    weights: Array
    mean: Array
    sd: Array
    skewness: Array
    kurtosis: Array

    @property
    def excess_square(self) -> Array:
        """r² − 1, made orthogonal to r so that its mean does not move with the coefficients."""
        return self.values**2 - 1 - self.skewness * self.values


@dataclass(frozen=True)
class OutcomeDistribution:
    """A regressor's fit under its family's distribution, and the tests of that distribution."""

    identified: Identified
    control: Control
    decisions: DecisionLog = field(default_factory=DecisionLog)

    @cached_property
    def corrected_score(self) -> Result[None] | None:
        """The fit by the corrected score, if that applies and has a root."""
        if not CorrectedScore.takes(self.identified.problem):
            return None
        try:
            result = CorrectedScore().fit(self.identified, self.control)
        except NoSolutionError:
            return None
        return result if result.solution.status is Status.CONVERGED else None

    @cached_property
    def _reference(self) -> Solution:
        """A fit that needs only the mean of y: the corrected score, or else calibration."""
        if self.corrected_score:
            return self.corrected_score.solution
        return RegressionCalibration().fit(self.identified, self.control).solution

    def _variances(self, rows: Block) -> tuple[Array, Array]:
        """Return the mean of E[y | X] given (W, Z) in these rows, and its variance."""
        problem = self.identified.problem
        family = problem.model.family
        assert isinstance(family, Quantity)
        rows = replace(rows, states=None)
        mixture = _eta_mixture(problem, fit_normal(problem), None, self._reference.coef, rows)
        mean, variance, *_ = _central_moments(mixture, family, of_y=False)
        return mean, variance

    def _narrowing(self, mean: Array, variance: Array, dispersion: float) -> Array:
        """Return the factor by which y narrows the SD of X given its reading, in each row."""
        family = self.identified.problem.model.family
        assert isinstance(family, Quantity)
        variance_given_x = family.with_log_dispersion(np.log(dispersion)).cumulants(mean)[0]
        return np.sqrt(1 + variance / (variance_given_x + 1e-300))

    @cached_property
    def _sizing(self) -> tuple[float, float]:
        """A rough dispersion, and a high quantile of the rows' narrowing."""
        problem = self.identified.problem
        rows = _uncensored(problem, _SIZING_ROWS)
        mean, variance = self._variances(rows)
        total = self.identified.ordinary.dispersion
        dispersion = max(total - np.average(variance, weights=rows.weights), total / 20)
        level = RESOLVED_QUANTILE if problem.model.measurement.multiplicative else 0.95
        return dispersion, float(np.quantile(self._narrowing(mean, variance, dispersion), level))

    @property
    def narrowing(self) -> float:
        """The factor by which y narrows the SD of X given its reading, at a high percentile."""
        return self._sizing[1]

    @property
    def narrowing_in_tails(self) -> float:
        """The same at the highest multiplicative readings, where it can be many times as large."""
        (rows,) = self.identified.problem.groups
        multiplicative = list(self.identified.problem.model.measurement.multiplicative)
        if not multiplicative:
            return self.narrowing
        highest = rows[rows.readings[multiplicative].argmax(axis=1)]
        return max(self.narrowing, *self._narrowing(*self._variances(highest), self._sizing[0]))

    def fit(self, method: Method[Details]) -> tuple[Result[Details], Family]:
        """Return the method's result, and the family at the estimated dispersion."""
        return fit_with_dispersion(
            # The method's override of ``fit`` is the caller.
            lambda extended: Method.fit(method, extended, self.control),
            self.identified,
            rough_dispersion=self._sizing[0],
            grid_refinement=max(1.0, self.narrowing / _RESOLVED_NARROWING),
        )

    def not_counts(self) -> str | None:
        """Say so if y is taken as Poisson but is not whole, or is a binary y that is not rare."""
        problem = self.identified.problem
        if problem.model.family.is_risk:
            risks = problem.model.family.mean(self.identified.ordinary.coef @ problem.design)
            shortfall = np.average(risks, weights=problem.weights * risks)
            question = "Is the binary y too common to be taken as a count?"
            test = "share by which its variance is less"
            if self.decisions.exceeds(SUBJECT, question, test, shortfall, RARE_RISK):
                return "y is binary, and too common to be taken as a Poisson count"
            return None
        if problem.model.family.is_least_squares or problem.has_counts:
            return None
        return "the counts are not whole numbers"

    def incidental_parameter_bias(self) -> str | None:
        """Say so if many exact terms would leave the variances of y and of X far too small."""
        problem = self.identified.problem
        if not (problem.model.family.is_least_squares and problem.has_many_exact_terms):
            return None
        correction = np.abs(self._reference.coef - self.identified.ordinary.coef)
        bias = (1 / problem.residual_share - 1) * correction
        if not self.decisions.exceeds(
            SUBJECT,
            "Would the many exact terms bias a fit that uses it?",
            "least bias, in SEs",
            np.max(bias / self._reference.standard_errors),
            # The true bias is larger, by a factor of one over the reliability.
            MATERIAL_BIAS / 2,
        ):
            return None
        return (
            f"the exact terms, such as group effects, absorb {1 - problem.residual_share:.0%} of "
            "the variances, so a fit of that distribution would overstate the correction"
        )

    def violation(self, result: Result[Any], family: Family) -> str | None:
        """Say how the residuals of ``fit``'s result contradict the distribution, if they do."""
        coef = result.solution.coef
        z_scores = self._moment_tests(self._residuals(result, family, coef))
        # A fit can pass off overdispersion as a steeper slope, which the reference does not.
        if family.is_count and (self.corrected_score or self._is_far_from_reference(coef)):
            residuals = self._residuals(result, family, self._reference.coef)
            z = self._overdispersion_test(residuals)
            question = "Are the counts overdispersed?"
            if self.decisions.exceeds(SUBJECT, question, "z-score", z, OVERDISPERSION_Z):
                return f"the residuals have more variance than Poisson counts (z = {z:.1f})"
            at_reference = self._moment_tests(residuals)
            if self.corrected_score:
                z_scores = {name: max(z, z_scores[name]) for name, z in at_reference.items()}
            else:
                z_scores = at_reference
        worst = max(z_scores, key=z_scores.__getitem__)
        z = z_scores[worst]
        question = "Do the residuals' moments contradict it?"
        if self.decisions.exceeds(SUBJECT, question, "largest z-score", z, OUTCOME_DISTRIBUTION_Z):
            name = "normal" if family.is_least_squares else "Poisson"
            return f"the residuals have {worst} that a {name} y would not give (z = {z:.1f})"
        return None

    def is_doubtful(self) -> bool:
        """Tell, from the reference fit alone, whether the distribution might be rejected."""
        problem = self.identified.problem
        # The reference does not give the distribution of a misclassified level.
        if problem.misclassified or self.narrowing > SHARP_OUTCOME_RATIO:
            return True
        if self.not_counts() or self.incidental_parameter_bias():
            return True
        family = problem.model.family
        assert isinstance(family, Quantity)
        rough = Result(self._reference, None, fit_mixture(problem))
        residuals = self._residuals(
            rough, family.with_log_dispersion(np.log(self._sizing[0])), self._reference.coef
        )
        z_scores = list(self._moment_tests(residuals).values())
        if family.is_count:
            z_scores.append(self._overdispersion_test(residuals))
        return bool(max(z_scores) > _DOUBTFUL_Z)

    def is_material(self, solution: Solution) -> bool:
        """Whether a solution is far enough from the reference for a violation to matter."""
        return self.decisions.exceeds(
            SUBJECT,
            "Does the violation move the estimates?",
            "distance from a fit of the mean, in SEs",
            np.max(np.abs(solution.coef - self._reference.coef) / self._reference.standard_errors),
            MATERIAL_BIAS,
        )

    def _is_far_from_reference(self, coef: Array) -> bool:
        start, reference = self.identified.ordinary.start, self._reference.coef
        correction = start.length(reference - start.coef)
        return start.length(coef - reference) > DISTANCE_FROM_CALIBRATION * correction

    def _residuals(self, result: Result[Any], family: Family, coef: Array) -> _Residuals:
        """Compute the residuals at ``coef``, under the result's distribution of X."""
        assert result.covariate_model
        assert isinstance(family, Quantity)
        problem = self.identified.problem
        rows = _uncensored(problem, _TESTED_ROWS)
        mixture = _eta_mixture(problem, result.covariate_model, result.prevalence, coef, rows)
        mean, variance, third, fourth = _central_moments(mixture, family, of_y=True)
        sd = np.sqrt(variance) + 1e-50
        weights = rows.weights / rows.weights.sum()
        return _Residuals((rows.y - mean) / sd, weights, mean, sd, third / sd**3, fourth / sd**4)

    def _overdispersion_test(self, residuals: _Residuals) -> float:
        """Return the z-score of the score test against a negative binomial.

        Its variance is model-based. A studentised test has little power here, because the large
        counts that show overdispersion also inflate its denominator.
        """
        weights = residuals.weights * (residuals.mean / residuals.sd) ** 2
        variance = weights**2 @ (residuals.kurtosis - 1 - residuals.skewness**2)
        variance *= self.identified.problem.design_effect
        return float(weights @ residuals.excess_square / np.sqrt(variance + 1e-300))

    def _moment_tests(self, residuals: _Residuals) -> dict[str, float]:
        """Return the studentised z-score of each kind of violation, by its description."""
        problem = self.identified.problem
        r, skewness, kurtosis = residuals.values, residuals.skewness, residuals.kurtosis
        rank_of_mean = np.argsort(np.argsort(residuals.mean)) / len(r) - 0.5
        moments = {
            "a variance": residuals.excess_square,
            "a trend of the variance with the mean": residuals.excess_square * rank_of_mean,
        }
        # The higher moments of small counts rest on a few rows.
        if problem.model.family.is_least_squares:
            moments["a skewness"] = r**3 - skewness - kurtosis * r
            moments["tails"] = r**4 - kurtosis - 6 * (r**2 - 1)
        z_scores = {}
        for name, values in moments.items():
            variance = problem.design_effect * np.sum((residuals.weights * values) ** 2)
            z_scores[name] = abs(residuals.weights @ values) / np.sqrt(variance + 1e-300)
        return z_scores


def _uncensored(problem: Problem, n_rows: int) -> Block:
    """Sample up to this many rows. What is implied for a censored one rests on an unseen tail."""
    (rows,) = problem.groups
    if rows.limits is not None:
        rows = rows[np.flatnonzero(~rows.censored.any(axis=0))]
    return rows[:: 1 + len(rows) // n_rows]


def _eta_mixture(
    problem: Problem,
    covariate_model: CovariateModel,
    prevalence: Array | None,
    coef: Array,
    rows: Block,
) -> list[tuple[Array, NormalIntegral]]:
    """Return the distribution of η given (W, Z), as components with their probabilities."""
    rule = quadrature_rule(covariate_model, problem, coef, of_mean=True)
    average = PosteriorAverage(problem.model, covariate_model, rule)
    if prevalence is None:
        return list(average.integrals(coef, rows))
    log_joint = LevelAverage(problem.model, average, prevalence).joint(rows)  # (levels, rows)
    levels = zip(special.softmax(log_joint, axis=0), rows.at_levels(), strict=True)
    return [
        (level_probability * probability, component)
        for level_probability, at_level in levels
        for probability, component in average.integrals(coef, at_level)
    ]


def _central_moments(
    mixture: list[tuple[Array, NormalIntegral]], family: Quantity, of_y: bool
) -> list[Array]:
    """Return the mean and the next three central moments of y, or else of μ = E[y | η]."""
    components = [
        (probability, integral, family.mean(np.minimum(integral.eta(), 40)))
        for probability, integral in mixture
    ]
    mean = np.sum([p * integral.mean(mu) for p, integral, mu in components], axis=0)
    moments = np.zeros((3, len(mean)))
    for probability, integral, mu in components:
        second, third, fourth = family.cumulants(mu) if of_y else (0.0, 0.0, 0.0)
        deviation = mu - mean
        square = deviation * deviation
        given_eta = (
            square + second,
            deviation * (square + 3 * second) + third,
            square * (square + 6 * second) + 4 * deviation * third + fourth + 3 * second * second,
        )
        moments += probability * np.array([integral.mean(moment) for moment in given_eta])
    return [mean, *moments]
