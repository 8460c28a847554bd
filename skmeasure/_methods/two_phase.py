"""The ordinary fit of the validated rows, with their weights calibrated to all the rows.

Each weight, the reciprocal of a chance π, is tilted until the validated rows give the totals that
all the rows give of a guess φ at the score. To first order that solves Σ R S / π − (R / π − 1) B φ
= 0, where B is the regression of S on φ that leaves the least variance.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from .._model.binomial import Binomial
from .._model.first_phase import FirstPhase, Rescaling
from .._model.problem import Problem
from .._numerics import batched
from .._numerics.batched import Array, sums_by
from .._solve.identifiability import Identified
from .._solve.ordinary import maximise, ordinary_solution
from .._solve.solution import Control, Solution, Start
from .._thresholds import ROWS_PER_AUGMENTED_TERM, STABILIZED_VARIANCE_RATIO
from .method import GLM_FAMILIES, Feature, Method, Result

_RAKING_STEPS, _MOST_LEVERAGE = 50, 0.75
#: A total that has less than this fraction of its variance in doubt needs no calibration.
_CERTAIN = 1e-4
#: The least and the most that raking multiplies a weight by.
_BOUNDS = (0.2, 5.0)


@dataclass(frozen=True)
class Plugin:
    """The outcome's regression on the recorded terms, which predicts for rows not validated."""

    coef: Array
    rescaling: Rescaling


@dataclass(frozen=True)
class TwoPhase(Method[Plugin | None]):
    title, label = "Two-phase estimator", "two-phase"
    families = GLM_FAMILIES
    features = frozenset(Feature) - {
        Feature.UNVALIDATED,
        Feature.BERKSON,
        Feature.NO_READING,
        Feature.ONE_REFERENCE,
        Feature.DIFFERENTIAL_INFORMATIVE_BARS,
    }

    first: FirstPhase | None = None

    def uncorrected(self, coef: Array) -> None:
        return None

    def solve(self, problem: Problem, start: Start, control: Control) -> Result[Plugin | None]:
        fit = maximise(problem, control.tol, control.max_iter)
        return Result(ordinary_solution(problem, fit), None)

    def fit(self, identified: Identified, control: Control) -> Result[Plugin | None]:
        if (first := self.first) is None:
            return super().fit(identified, control)
        problem, kept = identified.problem, identified.kept
        expected = maximise(first.expected.restricted(kept)).coef
        plugin = Plugin(np.bincount(kept, expected, first.expected.n_terms), first.rescaling)
        solution = ordinary_solution(problem, identified.ordinary)
        if not (identified.completely_separated or first.validated.all()):
            solution = _SecondPhase(first, identified, control).solve()
        return Result(solution, plugin)


class _SecondPhase:
    """Arrays have an entry for each of the first phase's rows."""

    def __init__(self, first: FirstPhase, identified: Identified, control: Control) -> None:
        self.first, self.kept, self.control = first, identified.kept, control
        self.problem, self.coef = identified.problem, identified.ordinary.coef
        self.block, self.places = (
            self.problem.merged(),
            np.searchsorted(first.rows, self.problem.rows),
        )
        self.weights = first.weights * first.validated / first.probabilities
        design, root = np.vstack([self.block.factors, self.block.y]), np.sqrt(self.block.weights)
        #: Of log π, on the true terms and then y.
        self.slopes = np.linalg.lstsq(
            (design * root).T, np.log(first.probabilities[self.places]) * root
        )[0]

    def solve(self) -> Solution:
        """Without steadying, the fit estimates what all the rows would give, whatever the model."""
        plain = self._calibrated(0.0)
        alone = self._fit(self.weights, 1.0)[1] * self.weights
        ratio = np.max(self._variances(plain.influence)[1:] / self._variances(alone)[1:], initial=0)
        power = float(
            np.clip((ratio - STABILIZED_VARIANCE_RATIO) / (1 - STABILIZED_VARIANCE_RATIO), 0, 1)
        )
        return self._calibrated(power) if power else plain

    def _variances(self, influence: Array) -> Array:
        clusters = self.first.clusters
        totals = influence if clusters is None else sums_by(clusters, influence)
        return np.sum(np.square(totals), axis=1) + 1e-300

    def _weight_stabilization(self, design: Array, eta: Array, power: float) -> Array:
        """A function of the true terms, which may multiply the scores.

        At the power 1 it is the best for the validated rows alone: if y chose them, it gives the
        slopes of an unweighted fit. Calibration can only improve on that.
        """
        family = self.problem.model.family
        mean, logs = family.mean(eta), self.slopes[:-1] @ design
        if isinstance(family, Binomial):
            return (
                np.exp(np.minimum(logs, 0)) / (mean + (1 - mean) * np.exp(-self.slopes[-1]))
            ) ** power
        return np.exp(power * np.clip(logs + self.slopes[-1] * mean, -10, 0))

    def _fit(self, weights: Array, power: float) -> tuple[Solution, Array, Array, Array]:
        """The solution, each row's influence for a unit of weight, and its leverage.

        Last comes the effect of one more wrong outcome in each recorded class, since a rare kind of
        error that the validated rows happen to lack leaves no residual.
        """
        problem, control, design = self.problem, self.control, self.block.factors
        eta, family = self.block.with_offset(self.coef @ design), problem.model.family
        own = weights[self.places] * self._weight_stabilization(design, eta, power)
        parts = zip(problem.groups, problem.by_group(own / own.sum()), strict=True)
        problem = problem.with_groups(replace(group, weights=each) for group, each in parts)
        fit = maximise(problem, control.tol, control.max_iter)
        solution, per_unit = ordinary_solution(problem, fit), np.zeros((len(design), len(weights)))
        per_unit[:, self.places] = solution.influence / weights[self.places]
        curvatures = [
            g.weights * family.expansion(g.y, g.with_offset(fit.coef @ g.factors))[2]
            for g in problem.groups
        ]
        pulls = np.linalg.pinv(fit.information, hermitian=True) @ design
        reach, flips = batched.dot(design, pulls), pulls * problem.weights
        flips *= np.sqrt(1 - self.first.probabilities[self.places])
        classes = self.first.doubtful_classes[:, self.places]
        unseen = flips @ classes.T / np.maximum(classes.sum(axis=1), 1)
        leverage = np.bincount(self.places, np.concatenate(curvatures) * reach, len(weights))
        return solution, per_unit, leverage, unseen

    def _guessed_scores(self, power: float) -> Array:
        first, family = self.first, self.problem.model.family
        total = np.zeros((len(self.coef), len(first.rows)))
        for probability, design in first.guesses():
            eta = self.coef @ (design := design[self.kept]) + first.offset
            scores = family.row_scores(first.means, eta) * self._weight_stabilization(
                design, eta, power
            )
            total += design * (probability * scores)
        return total

    def _calibrated(self, power: float) -> Solution:
        first, weights, seen = self.first, self.weights, self.first.validated
        # Each row's part in the second phase's variance.
        doubt = np.maximum(1 / first.probabilities - 1, 1e-9)
        doubt /= weights @ doubt
        # With the second part among them, it does not matter that the chances were estimated.
        controls = first.probabilities * first.strata
        if min(map(len, self.problem.groups)) >= ROWS_PER_AUGMENTED_TERM * len(self.coef):
            controls = np.vstack([self._guessed_scores(power), controls])
        plain = (controls * first.weights) @ controls.T
        ratios, axes = batched.relative_eigh((controls * (weights * doubt)) @ controls.T, plain)
        controls = (axes[:, ratios > _CERTAIN] / np.sqrt(ratios[ratios > _CERTAIN])).T @ controls

        tilted, totals = np.zeros(len(weights)), controls @ first.weights
        tilted[seen] = _raked(controls[:, seen], weights[seen], doubt[seen], totals)
        solution, per_unit, in_fit, unseen = self._fit(tilted, power)
        explained = (per_unit * (weights * doubt)) @ controls.T @ controls
        # A residual is smaller than its error, by its pull on the guess, B and the coefficients.
        in_regression = weights * doubt * batched.dot(controls, controls)
        leverage = np.maximum(first.leverage, in_regression) + in_fit / 2
        residuals = (per_unit - explained) * seen
        influence = first.weights * (explained + residuals)
        influence += (
            (tilted - first.weights) * residuals / (1 - np.minimum(leverage, _MOST_LEVERAGE))
        )
        return replace(solution, influence=influence, rows=first.rows, extra_variance=unseen)


def _raked(controls: Array, weights: Array, doubt: Array, totals: Array) -> Array:
    """weights × g(doubt × tilt · controls), with these totals of the controls, which are white.

    g is a logistic curve between the bounds, as a weight near zero could separate the rows. The
    tilt has a ridge of one row's worth, so there is a solution wherever the totals lie.
    """
    ridge, tilt, (low, high) = 1 / len(weights), np.zeros(len(controls)), _BOUNDS
    for _ in range(_RAKING_STEPS):
        share = special.expit(doubt * (tilt @ controls) + np.log((1 - low) / (high - 1)))
        tilted, slopes = weights * (low + (high - low) * share), (high - low) * share * (1 - share)
        information = (controls * (weights * slopes * doubt)) @ controls.T + ridge * np.eye(
            len(tilt)
        )
        step = np.linalg.solve(information, totals - controls @ tilted - ridge * tilt)
        if (longest := np.abs(doubt * (step @ controls)).max(initial=0)) < 1e-10:
            break
        tilt += step / max(1, longest)
    return tilted
