"""The ordinary fit to the validated rows, with their weights raked to all the rows.

Let R mark the validated rows, π be the probability of validation, S the score at the true values,
and φ the score imputed from what every row records. The weights 1 / π are adjusted until the
validated rows reproduce the total of φ. To first order that solves the augmented
inverse-probability-weighted (AIPW) equation of Robins, Rotnitzky and Zhao (1994),

    Σ R S / π − (R / π − 1) B φ = 0,

where B is the regression of S on φ that leaves the least variance.
"""

from dataclasses import dataclass, replace

import numpy as np

from .._decision import Decision
from .._model.binomial import Binomial
from .._model.first_phase import FirstPhase, Rescaling
from .._model.problem import Problem
from .._numerics import batched
from .._numerics.batched import Array, sums_by
from .._numerics.raking import rake
from .._solve.identifiability import Identified
from .._solve.ordinary import maximise, ordinary_solution
from .._solve.solution import Control, Solution, Start
from .._thresholds import ROWS_PER_AUGMENTED_TERM, STABILIZED_VARIANCE_RATIO
from .method import GLM_FAMILIES, STACKED_OUTCOMES, Feature, Method, Result

#: A residual is inflated by at most the reciprocal of one minus this.
_MAX_LEVERAGE = 0.75
#: A total needs no raking if the second phase adds under this fraction to its variance.
_NEGLIGIBLE_VARIANCE = 1e-4
#: Raking multiplies a weight by a factor between these, as one near zero could separate the rows.
_RAKING_BOUNDS = (0.2, 5.0)


@dataclass(frozen=True)
class PluginRegression:
    """The outcome's regression on the recorded terms, which predicts for rows not validated."""

    coef: Array
    rescaling: Rescaling


@dataclass(frozen=True)
class TwoPhase(Method[PluginRegression | None]):
    title, label = "Two-phase estimator", "two-phase"
    families = GLM_FAMILIES
    features = frozenset(Feature) - {
        *STACKED_OUTCOMES,
        Feature.OUTCOME_BARS,
        Feature.LASSO,
        Feature.UNVALIDATED,
        Feature.BERKSON,
        Feature.NO_READING,
        Feature.ONE_REFERENCE,
        Feature.DIFFERENTIAL_INFORMATIVE_BARS,
    }

    #: None if no column has true values beside it, and the fit is then the ordinary one.
    first_phase: FirstPhase | None = None

    def uncorrected(self, coef: Array) -> None:
        return None

    def solve(
        self, problem: Problem, start: Start, control: Control
    ) -> Result[PluginRegression | None]:
        fit = maximise(problem, control.tol, control.max_iter)
        return Result(ordinary_solution(problem, fit), None)

    def fit(self, identified: Identified, control: Control) -> Result[PluginRegression | None]:
        first = self.first_phase
        if first is None:
            return super().fit(identified, control)
        plugin = None
        if control.predicts:
            problem = first.prediction_problem()
            coef = np.zeros(problem.n_terms)
            coef[identified.kept] = maximise(problem.restricted(identified.kept)).coef
            plugin = PluginRegression(coef, first.rescaling)
        if identified.completely_separated or first.validated.all():
            return Result(ordinary_solution(identified.problem, identified.ordinary), plugin)
        solution, decisions = _RakedFit(first, identified, control).solve()
        return Result(solution, plugin, decisions=decisions)


class _RakedFit:
    """Its arrays run over the first phase's rows, except where they belong to ``problem``."""

    def __init__(self, first: FirstPhase, identified: Identified, control: Control) -> None:
        self.first = first
        self.control = control
        self.kept = identified.kept
        #: The validated rows, their inverse-probability-weighted fit, and their places among all.
        self.problem = identified.problem
        self.coef = identified.ordinary.coef
        self.positions = np.searchsorted(first.rows, self.problem.rows)
        self.block = self.problem.merged()
        self.weights = first.weights * first.validated / first.probabilities
        self.rows_per_term = min(map(len, self.problem.groups)) / len(self.coef)
        self.is_augmented = self.rows_per_term >= ROWS_PER_AUGMENTED_TERM
        root = np.sqrt(self.block.weights)
        design = np.vstack([self.block.factors, self.block.y]) * root
        log_propensity = np.log(first.probabilities[self.positions]) * root
        #: The regression of log π on the true terms and then y.
        self.propensity_slopes = np.linalg.lstsq(design.T, log_propensity)[0]

    def solve(self) -> tuple[Solution, tuple[Decision, ...]]:
        """Rake, and stabilise the weights if that gains little over the validated rows alone.

        Without stabilisation, the fit estimates what all the rows' true values would give, even if
        the outcome model is wrong. So it is used only as far as it is needed.
        """
        solution = self._raked(power=0.0)
        validated_alone = self._fit(self.weights, power=1.0)[1] * self.weights
        ratios = self._variances(solution.influence) / self._variances(validated_alone)
        ratio = float(ratios[1:].max(initial=0))
        power = float(np.interp(ratio, (STABILIZED_VARIANCE_RATIO, 1), (0, 1)))
        if power:
            solution = self._raked(power)
        has_classes = len(self.problem.groups) > 1
        rows = "validated rows of the rarer class" if has_classes else "validated rows"
        augmentation = Decision(
            "two-phase fit",
            "Is the equation augmented by imputed scores?",
            "Yes" if self.is_augmented else "No",
            f"{rows} per term",
            self.rows_per_term,
            ROWS_PER_AUGMENTED_TERM,
        )
        stabilization = Decision(
            "two-phase fit",
            "Are the weights stabilised?",
            f"Yes, to the power {power:.2g}" if power else "No",
            "largest ratio of a variance to that from the validated rows alone",
            ratio,
            STABILIZED_VARIANCE_RATIO,
        )
        return solution, (augmentation, stabilization)

    def _variances(self, influence: Array) -> Array:
        clusters = self.first.clusters
        totals = influence if clusters is None else sums_by(clusters, influence)
        return np.sum(np.square(totals), axis=1) + 1e-300

    def _weight_stabilization(self, design: Array, eta: Array, power: float) -> Array:
        """Return a power of h = E(r²) / E(r² / π), given the true terms, to multiply the scores.

        Here r is the residual. Any function of the true terms leaves the scores unbiased. h is the
        best for the validated rows alone: if those were selected by y, it gives the slopes of an
        unweighted fit. Unless y is binary, h is approximated by π at the mean of y.
        """
        if not power:
            return np.ones(len(eta))
        family = self.problem.model.family
        mean = family.mean(eta)
        y_slope = self.propensity_slopes[-1]
        log_at_zero = self.propensity_slopes[:-1] @ design  # log π at y = 0
        if isinstance(family, Binomial):
            h = np.exp(np.minimum(log_at_zero, 0)) / (mean + (1 - mean) * np.exp(-y_slope))
            return h**power
        return np.exp(power * np.clip(log_at_zero + y_slope * mean, -10, 0))

    def _fit(self, weights: Array, power: float) -> tuple[Solution, Array, Array, Array]:
        """Fit the validated rows with these weights, stabilised to this power.

        Return the solution, each row's influence per unit of weight, each row's leverage, and the
        effect of one more misclassified outcome in each recorded class. The last counts towards the
        variance, since a rare error that the validated rows happen to lack leaves no residual.
        """
        family = self.problem.model.family
        design = self.block.factors
        eta = self.block.with_offset(self.coef @ design)
        stabilized = weights[self.positions] * self._weight_stabilization(design, eta, power)
        by_group = self.problem.by_group(stabilized / stabilized.sum())
        problem = self.problem.with_groups(
            replace(group, weights=group_weights)
            for group, group_weights in zip(self.problem.groups, by_group, strict=True)
        )
        fit = maximise(problem, self.control.tol, self.control.max_iter)
        solution = ordinary_solution(problem, fit)
        unit_influence = np.zeros((len(design), len(weights)))
        unit_influence[:, self.positions] = solution.influence / weights[self.positions]

        curvatures = [
            group.weights
            * family.expansion(group.y, group.with_offset(fit.coef @ group.factors))[2]
            for group in problem.groups
        ]
        per_residual = np.linalg.pinv(fit.information, hermitian=True) @ design
        leverage = np.zeros(len(weights))
        leverage[self.positions] = np.concatenate(curvatures) * batched.dot(design, per_residual)
        finite_population = np.sqrt(1 - self.first.probabilities[self.positions])
        per_error = per_residual * problem.weights * finite_population
        classes = self.first.recorded_classes[:, self.positions]
        one_more_error = per_error @ classes.T / np.maximum(classes.sum(axis=1), 1)
        return solution, unit_influence, leverage, one_more_error

    def _imputed_scores(self, power: float) -> Array:
        """Return φ, with shape (terms, rows)."""
        first = self.first
        total = np.zeros((len(self.coef), len(first.rows)))
        for node_weights, all_terms in first.imputed_designs():
            design = all_terms[self.kept]
            eta = self.coef @ design + first.offset
            scores = self.problem.model.family.row_scores(first.outcome_means, eta)
            design *= node_weights * scores * self._weight_stabilization(design, eta, power)
            total += design
        return total

    def _controls(self, power: float, variance_weights: Array) -> Array:
        """Return the variables to rake to, made orthonormal under ``variance_weights``."""
        first = self.first
        # With the propensity's scores among them, it does not matter that π was estimated.
        controls = first.probabilities * first.propensity_design
        if self.is_augmented:
            controls = np.vstack([self._imputed_scores(power), controls])
        ratios, axes = batched.relative_eigh(
            batched.gram(controls, variance_weights), batched.gram(controls, first.weights)
        )
        needed = ratios > _NEGLIGIBLE_VARIANCE
        return (axes[:, needed] / np.sqrt(ratios[needed])).T @ controls

    def _raked(self, power: float) -> Solution:
        first = self.first
        validated = first.validated
        # A row adds to the second phase's variance in proportion to its odds against validation.
        odds = np.maximum(1 / first.probabilities - 1, 1e-9)
        odds /= self.weights @ odds
        variance_weights = self.weights * odds
        controls = self._controls(power, variance_weights)
        raked = np.zeros(len(validated))
        raked[validated], _ = rake(
            controls[:, validated],
            self.weights[validated],
            controls @ first.weights,
            bounds=_RAKING_BOUNDS,
            scales=odds[validated],
            ridge=1 / validated.sum(),  # One row's worth gives a solution wherever the totals lie.
        )
        solution, unit_influence, fit_leverage, one_more_error = self._fit(raked, power)

        explained = (unit_influence * variance_weights) @ controls.T @ controls  # B φ
        residuals = unit_influence[:, validated] - explained[:, validated]
        # Inflate residuals by 1 / (1 − h), with leverage h from the imputation, raking and fit.
        raking_leverage = variance_weights * batched.dot(controls, controls)
        leverage = np.maximum(first.imputation_leverage, raking_leverage) + fit_leverage / 2
        inflated = first.weights + (raked - first.weights) / (
            1 - np.minimum(leverage, _MAX_LEVERAGE)
        )
        influence = first.weights * explained
        influence[:, validated] += inflated[validated] * residuals
        return replace(
            solution, influence=influence, rows=first.rows, extra_variance=one_more_error
        )
