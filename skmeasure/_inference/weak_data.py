"""Inference for a stabilised fit: the penalty's shift, and the score test where data say little.

A Wald interval takes the equation as linear, with a constant variance. Three things spoil that when
the readings say little about the true values, and all push the far limit outwards.

1. The penalty. With its matrix K, and the bread B of the penalised equation, S = BK is the share of
   the estimate that it decides. The unpenalised equation, times B, is Sβ̂ − (I − S)(β − β̂).
2. The score's variance grows with β, since the readings' sample covariance, from which the error's
   is subtracted, is itself uncertain. Alone, that gives Fieller's interval.
3. The readings cannot show an effect of any size on a binary y or a survival time. Their
   coefficients follow γ = β / √(1 + κ βᵀPβ), where βᵀPβ is the variance of η given the readings.
   The equation is nearly linear in γ, and not in β.

The first is the fit's own. The others are the model's, for normal readings. So the test needs only
a few matrices and no row of the data, and serves every contrast.

All that is an expansion about the estimate, which a wild estimate would mislead. Regression
calibration needs no root and is seldom wild, so in the worst cases its interval is included too.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._decision import Decision
from .._model.covariate_fit import covariance_given_readings
from .._model.problem import Problem
from .._numerics.batched import Array, gram, relative_eigh
from .._numerics.intervals import critical_value
from .._numerics.score_interval import ScorePath, ScoreProfile
from .._solve.identifiability import Identified
from .._solve.solution import Solution
from .._solve.whole_outcome import overdispersion_of_trials
from .._thresholds import SCORE_INTERVAL_DISTANCE

#: The question whose answer the summary quotes.
WHAT_SHARE = "What share of the error does it leave uncorrected?"
WITHOUT_PENALTY = "pass stabilize=False"
#: Near no effect, the ratio of two tests' chi-squared statistics is noise. So the naive one counts
#: as at least this, and it widens a standard error by at most this factor.
_LEAST_EVIDENCE = 4.0
_MAX_WIDENING = 10.0
#: A row's error variance is like the others' if it is at least this share of their mean.
_LEAST_ERROR_SHARE = 0.2


@dataclass(frozen=True)
class ScoreTest:
    """The score test near an estimate. Each matrix has the shape (terms, terms)."""

    coef: Array
    #: A mask of the terms that hold a noisy variable, and whether one of those is not linear in it.
    is_noisy: Array
    is_curved: bool
    has_risk_sets: bool
    #: Under misclassification or a differential variance, the naive fit is no guide to the effects.
    has_naive_test: bool
    #: Whether any part of the error model may depend on the outcome.
    is_differential: bool
    #: The sandwich, without the square of the shift.
    covariance: Array
    #: S in the module's docstring.
    shrinkage: Array
    #: The ordinary fit's information for a visit, and the part of it that is due to the error.
    information: Array
    error_information: Array
    #: The factor by which estimating the error's variance raises the last part of the score's.
    uncertainty: float
    #: κP in the module's docstring.
    saturation: Array
    #: The factor by which ``within_evidence`` raised the standard error of the effects' size.
    widening: float = 1.0
    #: Calibration's test, if what that accepts is accepted too.
    calibration: "ScoreTest | None" = None

    @classmethod
    def of(
        cls,
        identified: Identified,
        solution: Solution,
        covariance: Array,
        degrees: Array,
        is_differential: bool,
    ) -> "ScoreTest":
        """``degrees`` are those of the estimated error variances."""
        assert solution.stabilization
        problem = identified.problem
        model = problem.model
        ordinary = identified.ordinary
        stabilizer, shrinkage = solution.stabilization
        variance_of_eta = stabilizer.derivatives.variance_of_eta
        curvature = ordinary.start.curvature
        error = variance_of_eta(problem.covariate_sample.mean_error, problem.n_terms)
        rows_each = problem.rows_per_visit / overdispersion_of_trials(problem, ordinary)
        # A rare outcome is nearly a Poisson count, whose slopes do not level off.
        # In a cohort, how rare it is does not depend on how the follow-up is split into rows.
        rate = curvature * rows_each if problem.is_cohort else curvature
        kappa = min(1 / model.family.latent_variance, 2 * rate)
        return cls(
            solution.coef,
            is_noisy=model.function_of > 0,
            is_curved=len(model.basis) > 1 + model.basis.n_noisy,
            has_risk_sets=problem.risk_sets is not None,
            has_naive_test=not (problem.misclassified or problem.has_differential_error),
            is_differential=is_differential,
            covariance=covariance,
            shrinkage=shrinkage,
            information=rows_each * ordinary.information / ordinary.dispersion,
            error_information=rows_each * curvature * error / ordinary.dispersion,
            uncertainty=1 + 2 * problem.n_visits / degrees.min(initial=np.inf),
            saturation=kappa * variance_of_eta(covariance_given_readings(problem), problem.n_terms),
        )

    @property
    def shift(self) -> Array:
        """How far, to first order, the penalty has moved the coefficients towards zero."""
        return self.shrinkage @ self.coef

    @cached_property
    def _size(self) -> Array:
        """The contrast, of shape (1, terms), along whose path the noisy terms grow together."""
        noisy = self.is_noisy
        contrast = np.zeros((1, len(noisy)))
        block = self.covariance[np.ix_(noisy, noisy)]
        contrast[0, noisy] = np.linalg.lstsq(block, self.coef[noisy])[0]
        return contrast

    @cached_property
    def _growth(self) -> Array:
        """G, where βᵀGβ is what the uncertain covariance of the readings adds to every variance."""
        error = self.error_information
        return error @ np.linalg.solve(self.information, error)

    def _standard_errors(self, contrasts: Array) -> Array:
        return np.sqrt(np.abs(np.sum(contrasts @ self.covariance * contrasts, axis=1))) + 1e-100

    def within_evidence(self, naive: Array, naive_covariance: Array) -> "ScoreTest":
        """Raise the variance of the effects' size, if their absence is rejected too strongly.

        A large estimate nearly separates the outcomes. The scores then fade in all but a few rows,
        and the sandwich is smallest just where the estimate is furthest out. But if the noisy terms
        have no effect, their error does no harm, and the naive fit's test is the score test. So the
        test must say no more than that one does.
        """
        noisy = self.is_noisy
        block = naive_covariance[np.ix_(noisy, noisy)]
        chi_squared = naive[noisy] @ np.linalg.lstsq(block, naive[noisy])[0]
        evidence = max(chi_squared, _LEAST_EVIDENCE) ** 0.5
        size = self._size
        if not size.any():
            return self
        # What an estimated error adds to the variance does not fade, and is no ground for widening.
        path = replace(self, uncertainty=1.0)._path(size, size)
        widening = float(path.statistic_at_zero()[0]) / evidence
        widening = min(max(widening, 1.0), _MAX_WIDENING)
        direction = size @ self.covariance / self._standard_errors(size)
        added = (widening**2 - 1) * direction.T @ direction
        return replace(self, covariance=self.covariance + added, widening=widening)

    def of_calibration(self, naive: Array, share: float, n_rows: float) -> "ScoreTest":
        """Return Fieller's test for the naive coefficients divided by their reliability.

        Its covariance is the model's, so it does not depend on this estimate or on its sandwich.
        """
        information = self.information
        error = self.error_information
        # The readings may by chance vary less than their error, but the true values cannot.
        ratios, axes = relative_eigh(error, information)
        true = information - gram(information @ axes, np.minimum(ratios, 1))
        bread = np.linalg.pinv(true + share * error, hermitian=True)
        coef = bread @ information @ naive
        score_variance = information * (1 + coef @ self._growth @ coef)
        score_variance += self.uncertainty * np.outer(error @ coef, error @ coef)
        return replace(
            self,
            coef=coef,
            covariance=bread @ score_variance @ bread / n_rows,
            shrinkage=share * bread @ error,
            saturation=np.zeros_like(error),
        )

    @cached_property
    def distance_from_wald(self) -> float:
        """The furthest that a noisy term's 95% limit is from Wald's, in standard errors."""
        profile = self.profile(np.eye(len(self.coef))[self.is_noisy])
        z = np.full(len(profile.wald_until), critical_value(0.95))
        return max(float(np.abs(profile.reach(z, side) - z).max()) for side in (-1, 1))

    def _paths(self, contrasts: Array) -> tuple[ScorePath, ...]:
        """Follow each contrast along two paths: its own, and that of the effects' overall size.

        Its own keeps the other coefficients at their likeliest, near the estimate. Far from it,
        the cheapest way to move any coefficient may be to scale them all.
        """
        paths = self._path(contrasts, contrasts), self._path_of_size(contrasts)
        return paths + (self.calibration._paths(contrasts) if self.calibration else ())

    def profile(self, contrasts: Array) -> ScoreProfile:
        errors = np.hypot(self._standard_errors(contrasts), contrasts @ self.shift)
        paths = self._paths(contrasts / errors[:, None])
        wald_until = np.zeros(len(contrasts))
        if self.is_curved or self.is_differential or not self.has_naive_test:
            # The score's variance is modelled for straight lines with nondifferential, classical
            # error, so it shortens no limit of another model.
            wald_until += np.inf
        elif self.has_risk_sets or self.uncertainty > 1:
            # A few extreme rows can decide a hazard ratio or an error variance, and shortening the
            # near limit then costs coverage. The test of no effect stays the score test.
            wald_until += np.abs(paths[0].estimate) / 2
        return ScoreProfile(paths, wald_until)

    def _path_of_size(self, reported: Array) -> ScorePath:
        """Widening flattens this test, but must not lower its statistic at the estimate.

        So the statistic falls no faster than it must to get there from its value at no effect.
        """
        path = self._path(self._size, reported)
        size = self._path(self._size, self._size)
        shift = self.widening * path.shift
        secant_share = shift * size.slope / (size.estimate + 1e-300)
        return replace(
            path, shift=shift, penalty_share=np.maximum(path.penalty_share, secant_share)
        )

    def _path(self, tested: Array, reported: Array) -> ScorePath:
        """Test some contrasts, or one, and give the values of others along the way."""
        coef = self.coef
        tested = tested / self._standard_errors(tested)[:, None]
        # These move each contrast by one standard error: (contrasts, terms).
        directions = tested @ self.covariance
        penalty_shares = np.sum(tested @ self.shrinkage * directions, axis=1)

        # With the information I and the error's part E, the score in a direction d has a variance
        # that is proportional to 1 + γᵀGγ + (dᵀEγ)² / dᵀId.
        lengths = np.sum(directions @ self.information * directions, axis=1) + 1e-300
        spread = directions @ self.error_information * np.sqrt(self.uncertainty / lengths)[:, None]

        # From here, the path is a straight line in γ, scaled to pass through the estimate.
        inflation = 1 + coef @ self.saturation @ coef
        bend = directions @ self.saturation @ coef / inflation
        directions = directions - np.outer(bend, coef)
        spread_at_estimate = spread @ coef
        spread_slope = np.sum(spread * directions, axis=1)
        total = inflation + coef @ self._growth @ coef + spread_at_estimate**2
        linear = directions @ self._growth @ coef + spread_at_estimate * spread_slope
        quadratic = np.sum(directions @ self._growth * directions, axis=1) + spread_slope**2
        fields = {
            "shift": tested @ self.shift,
            "penalty_share": penalty_shares,
            "variance_linear": linear / total,
            "variance_quadratic": quadratic / total,
            "estimate": reported @ coef,
            "slope": np.sum(reported * directions, axis=1),
            "saturation_linear": bend,
            "saturation_quadratic": np.sum(directions @ self.saturation * directions, axis=1),
        }
        return ScorePath(**{name: np.broadcast_to(v, len(reported)) for name, v in fields.items()})

    def decisions(self, share: float) -> tuple[Decision, Decision]:
        """Report the penalty, which has this share, and choose the kind of interval."""
        contrasts = np.eye(len(self.coef))[self.is_noisy]
        shifts = contrasts @ self.shift / self._standard_errors(contrasts)
        penalty = Decision(
            "stabilising penalty",
            WHAT_SHARE,
            f"{float(f'{100 * share:.2g}'):g}%",
            "largest shift of a coefficient, in SEs that do not include it",
            float(np.abs(shifts).max()),
            override=WITHOUT_PENALTY,
        )
        tests = (self, self.calibration) if self.calibration else (self,)
        distance = max(test.distance_from_wald for test in tests)
        intervals = Decision(
            "intervals",
            "Do they invert the score test?",
            "No",
            "largest distance of its 95% limits from Wald's, in SEs",
            distance,
            SCORE_INTERVAL_DISTANCE,
        )
        if distance > SCORE_INTERVAL_DISTANCE:
            answer = "Yes, and they include calibration's" if self.calibration else "Yes"
            intervals = replace(intervals, answer=answer, override=WITHOUT_PENALTY)
        return penalty, intervals


def with_calibration(test: ScoreTest, identified: Identified, share: float) -> ScoreTest:
    """Add calibration's test where the expansion about the estimate cannot be trusted.

    That is so if the readings do not show that the true values vary, as any bound then comes from
    the shape of the outcomes alone. It is also so for risk sets in weak data, where a few rows with
    extreme readings decide the conditional score.
    """
    problem = identified.problem
    if test.is_curved or not (test.has_naive_test and _has_similar_errors(problem)):
        return test
    information = test.information
    if problem.risk_sets:
        # Those few rows also decide the information, so the reliability is taken from all the rows.
        information = (
            information[0, 0] * _gram_within_groups(problem.at_visits)
            + problem.rows_per_visit * problem.penalty.hessian
        )
    naive = identified.ordinary.start.coef
    calibration = replace(test, information=information).of_calibration(
        naive, share, problem.n_visits
    )
    distance = calibration.distance_from_wald
    if test.has_risk_sets:
        is_needed = max(distance, test.distance_from_wald) > SCORE_INTERVAL_DISTANCE
    else:
        is_needed = distance == np.inf
    return replace(test, calibration=calibration) if is_needed else test


def _gram_within_groups(problem: Problem) -> Array:
    """Return the terms' covariance within matched sets or baseline groups, after a leading 1."""
    sets = problem.risk_sets
    assert sets
    groups = sets.follow_up.groups
    deviations = problem.design - sets.per_group_weight(problem.design * sets.weights)[:, groups]
    # Each group's mean takes this share of its rows' variance.
    taken = sets.per_group_weight(sets.weights[None] ** 2)[0].sum() / sets.weights.sum()
    covariance = gram(deviations, sets.weights / sets.weights.sum()) / (1 - taken)
    covariance[0, 0] = 1
    return covariance


def _has_similar_errors(problem: Problem) -> bool:
    """Tell whether no row is so precise that the mean error would understate what the data say."""
    mean_variances = np.diag(problem.covariate_sample.mean_error)
    return all(
        (np.diagonal(block.error, axis1=1, axis2=2) >= _LEAST_ERROR_SHARE * mean_variances).all()
        for block in problem.groups
    )
