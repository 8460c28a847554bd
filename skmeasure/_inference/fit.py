"""Solve a study by a method, and keep what prediction and inference need."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Generic

import numpy as np
from scipy import special

from .._decision import Decision
from .._error_model.imputation import ImputationModel
from .._error_model.measurement import Measurements, measure
from .._input.readings import Readings, category_decisions
from .._methods.method import Details, Method, Result, for_predictions
from .._model import class_prediction
from .._model.binomial import Binomial
from .._model.block import Block
from .._model.censored_tails import with_fitted_tails
from .._model.covariate_fit import fit_mixture
from .._model.latent_classes import ImputedLevels
from .._model.prediction import LevelAverage, PredictionRule, log_recorded_density
from .._model.problem import Problem
from .._numerics.batched import Array
from .._numerics.intervals import Wald
from .._numerics.status import Status
from .._numerics.tabulation import MIN_POINTS, tabulated
from .._solve.identifiability import Identified, identify
from .._solve.loss import Loss
from .._solve.ordinary import MAX_ITER, OrdinaryFit, maximise
from .._solve.solution import Control, Solution
from .._solve.whole_outcome import uncorrected_solution, with_matched_penalty
from .._study.design_builder import DesignBuilder
from .._study.study import Study
from .._study.two_phase import TwoPhaseStudy
from ..exceptions import NoSolutionError
from .coefficients import Coefficients
from .covariance import Sandwich, VarianceEstimator, sandwich
from .nuisance import Statistics
from .point_estimates import PointEstimates, Stopped
from .scatter import Scatter, naive_weighting, weigh_by_bars
from .uncertain_figures import follow_figures

#: The number of values over which a y that is not binary is integrated.
_OUTCOME_NODES = 31
_DIFFERENCE_STEP = 1e-5


@dataclass(frozen=True)
class Separation:
    #: The terms that have no finite estimate.
    terms: list[str]
    #: Whether the noisy terms themselves separate the classes, which leaves nothing to correct.
    complete: bool
    #: The reference levels among them, against which no other level has a finite estimate.
    references: list[str]


@dataclass(frozen=True)
class Fit(Generic[Details]):
    """What a fitted estimator keeps. It holds no row of the training data."""

    builder: DesignBuilder
    #: It translates standardised coefficients into the user's units.
    units: Coefficients
    #: The next five are for the standardised terms that are neither aliased nor separating: the
    #: corrected and the naive coefficients, their sandwiches, and the Monte-Carlo covariance.
    estimated: Array
    naive: Array
    sandwich: Sandwich
    naive_sandwich: Sandwich
    monte_carlo: Array | None
    #: None where predictions plug the readings in.
    prediction_rule: PredictionRule | None
    status: Status
    n_iter: int
    separation: Separation | None
    details: Details
    #: In a two-phase fit, the distribution of the true values given what a new row records.
    imputation: ImputationModel | None
    linearized: bool
    #: How many rows had weight, and which of fit's arguments gave the design.
    n_rows: int
    design_given: tuple[str, ...]
    #: That of the ordinary fit.
    dispersion: float
    #: The values of y over which predictions average, if the error is differential.
    outcomes: Array
    #: The name of the equation that was solved.
    equation: str
    decisions: tuple[Decision, ...]
    #: Whether it has an L1 penalty, which leaves it no standard errors, and as in ``Solution``.
    has_lasso: bool = False
    alpha_multiple: float = 1.0
    #: The intrinsic scatter, if y has error bars.
    scatter: Scatter | None = None
    #: Under an L1 penalty: the SE that each naive estimate would have without the other terms.
    separate_errors: Array | None = None
    #: The warnings that the data contradict part of an uncertain figure's distribution.
    cautions: tuple[str, ...] = ()

    @property
    def yardsticks(self) -> Array:
        """The standard errors, or stand-ins for them, by which a check judges a change."""
        if self.separate_errors is None:
            return np.sqrt(self.wald.variances)
        return self.separate_errors

    @cached_property
    def as_naive(self) -> "Fit[Details]":
        """The fit that ignores the error, with the same terms and design."""
        return replace(
            self,
            estimated=self.naive,
            sandwich=self.naive_sandwich,
            prediction_rule=None,
            imputation=None,
        )

    @cached_property
    def coef(self) -> Array:
        """The coefficients of all the standardised terms."""
        return self.units.standardised(self.estimated)

    @cached_property
    def wald(self) -> Wald:
        """The coefficients in the user's units."""
        return self.units.wald(self.estimated, self.sandwich)

    @cached_property
    def unweighted(self) -> "Fit[Details]":
        """The fit for the classes in their sampled proportions, without any class weights."""
        comparisons = self.builder.comparisons
        if comparisons is None or comparisons.class_weights is None:
            return self
        builder = replace(self.builder, comparisons=replace(comparisons, class_weights=None))
        constant = self.units.at_infinity - _class_weight_shift(self.builder)
        return replace(self, builder=builder, units=replace(self.units, at_infinity=constant))

    def predict(self, readings: Readings) -> Array:
        """Predict on the scale of ``Family.predict``, for the standardised y.

        Several classes have log probabilities instead, of shape (rows, classes).
        """
        if self.builder.comparisons and self.unweighted is not self:
            # The distribution of X is the sample's, so the classes are reweighted last.
            return self.builder.comparisons.reweighted(self.unweighted.predict(readings))
        # Bayes's rule needs the outcome's probability, which a model without intercept lacks.
        uses_bayes_rule = self.builder.parameters.depends_on_outcome and self.units.has_intercept
        if not (self.prediction_rule and uses_bayes_rule):
            measured = measure(readings, self.builder.parameters)
            return self._predict(
                measured if self.prediction_rule else measured.as_recorded(readings)
            )
        logs = self.outcome_log_densities(readings)
        if not self.units.layout.is_single:
            return special.log_softmax(logs, axis=0).T
        if isinstance(self.builder.family, Binomial):
            successes, failures = (
                special.logsumexp(logs, axis=0, b=shares[:, None])
                for shares in (self.outcomes, 1 - self.outcomes)
            )
            return successes - failures
        return self.outcomes @ special.softmax(logs, axis=0)

    def outcome_log_densities(self, readings: Readings) -> Array:
        """Return log p(y, readings) at each of ``outcomes``, for a differential error."""
        assert self.prediction_rule
        logs = []
        for y in self.outcomes:
            measured = measure(readings, self.builder.parameters, y)
            blocks = self.builder.prediction_blocks(measured, self.prediction_rule.nodes)
            density = partial(log_recorded_density, self.builder.model, self.prediction_rule)
            of_outcome = self._log_predictive(y, self._predict(measured))
            logs.append(np.hstack([density(block) for block in blocks]) + of_outcome)
        return np.array(logs)

    def _log_predictive(self, y: float, predictions: Array) -> Array:
        """Return the log probability of one of ``outcomes``, as if the error did not show it."""
        family = self.builder.family
        if predictions.ndim == 2:
            return predictions[:, int(y)]
        if not isinstance(family, Binomial):
            return family.log_predictive(y, predictions, self.dispersion)
        trials = len(self.outcomes) - 1
        successes = round(y * trials)
        return (
            np.log(math.comb(trials, successes))
            + successes * family.log_predictive(1.0, predictions, 1.0)
            + (trials - successes) * family.log_predictive(0.0, predictions, 1.0)
        )

    def _predict(self, measured: Measurements) -> Array:
        if self.prediction_rule is None:
            return self.predict_exact(measured.values, measured.offset)
        blocks = partial(self.builder.prediction_blocks, nodes=self.prediction_rule.nodes)

        def at(values: Array) -> Array:
            rows = replace(measured, values=np.atleast_2d(values))
            return np.concatenate([self.averaged(self.coef, block) for block in blocks(rows)])

        has_many_rows = measured.values.shape[1] >= MIN_POINTS
        if has_many_rows and measured.is_one_reading and self.units.layout.is_single:
            return tabulated(at, measured.values[0])
        return at(measured.values)

    def averaged(self, coef: Array, block: Block) -> Array:
        """Predict for a block of noisy rows, at any coefficients."""
        assert self.prediction_rule
        layout = self.units.layout
        if layout.is_single:
            return self.prediction_rule.predict(coef, block)
        assert self.builder.comparisons
        return class_prediction.given_readings(
            self.builder.comparisons, self.prediction_rule, coef[layout.positions], block
        ).T

    def predict_exact(self, values: Array, offset: Array | float | None) -> Array:
        etas = self.with_offset(
            self.coef[self.units.layout.positions] @ self.design(values), offset
        )
        return self.at_predictors(etas)

    def at_predictors(self, etas: Array) -> Array:
        """Predict from the linear predictors' values, which have the shape (predictors, rows)."""
        family = self.builder.family
        if self.units.layout.is_single:
            return family.predict(etas[0])
        assert self.builder.comparisons
        return class_prediction.at_true_values(self.builder.comparisons, family, etas).T

    def class_probabilities(self, etas: Array) -> tuple[Array, Array]:
        """Return several classes' log probabilities, and their derivatives in each predictor.

        The shapes are (classes, rows) and (classes, predictors, rows).
        """
        steps = _DIFFERENCE_STEP * np.eye(len(etas))[:, :, None]
        rises = np.array(
            [self.at_predictors(etas + s) - self.at_predictors(etas - s) for s in steps]
        )
        if self.units.layout.has_reference:
            # Only the differences between the classes' predictors count, even to rounding.
            rises -= rises.mean(axis=0)
        return self.at_predictors(etas).T, rises.transpose(2, 0, 1) / (2 * _DIFFERENCE_STEP)

    def with_offset(self, eta: Array, offset: Array | float | None) -> Array:
        return eta if offset is None else eta + offset / self.builder.family.scale

    def design(self, values: Array) -> Array:
        return self.builder.terms.design(self.builder.terms.standardised(values))

    def contrast(self, combinations: Array) -> Wald:
        """Estimate linear combinations of the standardised coefficients."""
        units = self.units
        return Wald(
            units.combined(combinations, self.estimated),
            units.covariance_of(combinations, self.sandwich.covariance),
            units.scale * combinations[:, units.kept] @ self.sandwich.shifts,
            self.sandwich.degrees,
            units.degrees(combinations, self.sandwich),
            self.sandwich.profiles(combinations[:, units.kept]),
        )


@dataclass(frozen=True)
class Estimate:
    """A study's coefficients, before their standard errors are known."""

    study: Study
    identified: Identified
    solution: Solution
    #: Those of all the standardised terms.
    coef: Array
    prediction_rule: PredictionRule | None


@dataclass(frozen=True)
class Solved(Generic[Details]):
    """A fit, beside the training rows' share in it. An estimator keeps only the fit."""

    study: Study
    fit: Fit[Details]
    #: Shape (estimated terms, sampling units): each unit's contribution to the sampling error.
    deviations: Array
    #: Any further statistics that were asked for. The sandwich has their covariance.
    statistics: Statistics | None = None

    @property
    def to_user(self) -> Array:
        """The matrix that takes a change in the estimated coefficients to the user's."""
        return self.fit.units.derivatives


def solve_study(
    study: Study,
    method: Method[Details],
    control: Control,
    further: Callable[[Estimate], Statistics | None] | None = None,
    estimates_only: bool = False,
    is_comparison: bool = False,
) -> Solved[Details]:
    """Fit the coefficients. ``further`` gives other statistics whose sampling error is wanted.

    With ``estimates_only``, it raises ``Stopped`` as soon as it has the coefficients. A fit that
    ``is_comparison`` for another has nothing for prediction or for the tools, and no naive fit.
    """
    terms = study.builder.terms
    # The ordinary fit is either the answer, or a start that max_iter should not cut short.
    max_iter = MAX_ITER if study.builder.corrects else control.max_iter
    identified = identify(study.outcome_problem, min(control.tol, 1e-8), max_iter)
    units = Coefficients.of(terms, study.builder.layout, identified)
    _refuse_separated_levels(study, identified, units)
    unweighted = identified
    identified, scatter = weigh_by_bars(study, identified, method, control)
    if study.builder.corrects and not method.fits_whole_outcome:
        identified = with_matched_penalty(identified)
    control = replace(control, predicts=not (estimates_only or is_comparison))
    result = method.fit_stabilized(identified, control)
    solution = result.solution
    naive_fit = cache(partial(_naive_fit, study, unweighted, control))
    naive_solution = cache(lambda: uncorrected_solution(*naive_fit()))
    if study.outcome.has_several_classes:
        # Where nothing is corrected, the whole likelihood replaces the sum of the comparisons'.
        if np.array_equal(solution.coef, naive_fit()[1].coef):
            solution = naive_solution()
        elif np.array_equal(solution.coef, identified.ordinary.coef):
            solution = uncorrected_solution(identified.problem, identified.ordinary)
    if estimates_only:
        raise Stopped(PointEstimates(study.builder, units, solution.coef, solution.status))

    naive_coef = solution.coef
    if not is_comparison:
        naive_coef = (
            naive_solution() if study.outcome.has_several_classes else naive_fit()[1]
        ).coef
    coef = units.standardised(solution.coef)
    prediction_rule = None
    has_latent_values = bool(terms.corrected) or result.prevalence is not None
    if has_latent_values and control.predicts and not identified.completely_separated:
        prediction_rule = _prediction_rule(study, method, result, coef)

    to_user = units.derivatives
    if isinstance(study, TwoPhaseStudy):  # Only its naive problem holds all the rows.
        naive_problem, naive = naive_fit()
        estimator = VarianceEstimator.of(study, naive_problem, naive.start, to_user)
    else:
        estimator = VarianceEstimator.of(
            study, identified.problem, identified.ordinary.start, to_user
        )
    estimate = Estimate(study, identified, solution, coef, prediction_rule)
    statistics = further(estimate) if further else None
    corrected_sandwich, deviations = sandwich(
        study, estimator, identified, solution, statistics, control.predicts
    )
    followed = follow_figures(
        study,
        identified,
        method,
        control,
        solution.coef,
        corrected_sandwich.figures,
        corrected_sandwich.covariance,
        to_user,
    )
    corrected_sandwich = replace(corrected_sandwich, figure_ends=followed.ends)
    has_lasso = study.problem.penalty.has_lasso
    if has_lasso:
        corrected_sandwich = naive_sandwich = corrected_sandwich.withheld()
    elif is_comparison:
        naive_sandwich = corrected_sandwich.withheld()
    elif np.array_equal(naive_coef, solution.coef) and not study.estimation.estimated:
        naive_sandwich = corrected_sandwich
    else:
        naive_problem, naive = naive_fit()
        if scatter:  # The naive fit has other weights, and so other leverages.
            estimator = VarianceEstimator.of(study, naive_problem, naive.start, to_user)
        naive_sandwich = estimator.ordinary(naive_problem, naive_solution())
    fit = Fit(
        builder=study.builder,
        units=units,
        estimated=solution.coef,
        naive=naive_coef,
        sandwich=corrected_sandwich,
        naive_sandwich=naive_sandwich,
        monte_carlo=solution.monte_carlo,
        prediction_rule=prediction_rule,
        status=solution.status,
        n_iter=solution.n_iter,
        separation=_separation(study, identified, units),
        details=result.details,
        equation=result.equation or method.title,
        decisions=(
            *(category_decisions(study.readings) if study.builder.corrects else ()),
            *study.estimation.decisions,
            *study.decisions,
            *(prediction_rule.covariate_model.decisions if prediction_rule else ()),
            *((scatter.decision,) if scatter else ()),
            *result.decisions,
            *corrected_sandwich.decisions,
            *followed.decisions,
        ),
        imputation=study.imputation if isinstance(study, TwoPhaseStudy) else None,
        dispersion=identified.ordinary.dispersion,
        outcomes=_outcome_nodes(estimate),
        n_rows=int(np.count_nonzero(estimator.sampling.weights)),
        design_given=estimator.sampling.given,
        linearized=estimator.is_linearized,
        has_lasso=has_lasso,
        alpha_multiple=solution.alpha_multiple,
        scatter=scatter,
        separate_errors=_separate_errors(identified, to_user) if has_lasso else None,
        cautions=followed.cautions,
    )
    return Solved(study, fit, deviations, statistics)


def _class_weight_shift(builder: DesignBuilder) -> Array:
    """Return what any class weights add to the standardised coefficients."""
    shift = np.zeros(len(builder.layout.term_of))
    if builder.comparisons and builder.comparisons.class_weights is not None:
        shift[builder.layout.positions[:, 0]] = builder.comparisons.intercept_shifts()
    return shift


def _prediction_rule(
    study: Study, method: Method[Details], result: Result[Details], coef: Array
) -> PredictionRule:
    problem = study.problem
    covariate_model = result.covariate_model
    prevalence = result.prevalence
    comparisons = study.builder.comparisons
    if comparisons and not result.models_sample:
        # The method modelled X within the comparisons. A new row is from the whole sample.
        covariate_model = None
        if prevalence is not None:
            imputed = ImputedLevels.of(problem)
            covariate_model = for_predictions(fit_mixture(imputed.problem))
            prevalence = imputed.prevalence
        coef = coef - _class_weight_shift(study.builder)
    rule = method.prediction_rule(problem, covariate_model, study.builder.steepest(coef))
    if prevalence is not None:
        return LevelAverage(problem.model, rule, prevalence)

    def mean(rule: PredictionRule, block: Block) -> Array:
        if not (comparisons and study.outcome.has_several_classes):
            return problem.model.family.expected(rule.predict(coef, block))
        is_event = np.bincount(np.asarray(study.outcome.codes), study.outcome.y) > 0
        by_predictor = coef[study.builder.layout.positions]
        logs = class_prediction.given_readings(comparisons, rule, by_predictor, block)
        return np.exp(logs[is_event]).sum(axis=0)

    if study.outcome.counts is not None:
        proportions = study.outcome.whole
        problem = problem.with_groups(replace(g, y=proportions[g.rows]) for g in problem.groups)
    return with_fitted_tails(rule, problem, mean)


def _naive_fit(
    study: Study, identified: Identified, control: Control
) -> tuple[Problem, OrdinaryFit]:
    """Fit the readings as they came, without the terms and rows that separation set aside."""
    if study.naive_problem is not None:
        problem = study.stacked(study.naive_problem)
        mask = None
        if identified.rows is not None:
            mask = ~np.isin(problem.rows, study.outcome_problem.rows[~identified.rows])
        problem = problem.restricted(identified.kept, mask)
        identified = replace(identified, problem=problem, ordinary=maximise(problem))
    if study.problem.outcome_bars:
        identified = naive_weighting(study, identified, control)
    return identified.problem, identified.ordinary


def _separate_errors(identified: Identified, to_user: Array) -> Array:
    ordinary = identified.ordinary
    information = identified.problem.effective_size * np.diag(ordinary.information)
    # A term that varies within no risk set has none, or a little less by rounding.
    information = np.maximum(information, 1e-12)
    return np.sqrt(to_user**2 @ (ordinary.dispersion / information))


def _outcome_nodes(estimate: Estimate) -> Array:
    study = estimate.study
    if study.outcome.classes is not None:
        return np.arange(float(len(study.outcome.classes)))
    if not (study.builder.parameters.depends_on_outcome and estimate.prediction_rule):
        return np.arange(2.0)
    if study.outcome.counts is not None:
        return np.linspace(
            0, 1, 1 + _effective_trials(study, estimate.prediction_rule, estimate.coef)
        )
    low, high = np.quantile(study.outcome.y[study.problem.rows], [0.001, 0.999])
    if study.builder.family.is_count and high - low < _OUTCOME_NODES:
        return np.arange(np.floor(low), high + 1)
    return np.linspace(low, high, _OUTCOME_NODES)


def _effective_trials(study: Study, rule: PredictionRule, coef: Array) -> int:
    """Return the number of trials whose proportion varies as y's does about its prediction."""
    proportions = study.outcome.whole
    expected = observed = 0.0
    for group in study.problem.pilot.groups:
        for block in group.split(rule.nodes):
            means = special.expit(rule.predict(coef, block))
            expected += block.weights @ (means * (1 - means))
            observed += block.weights @ (proportions[block.rows] - means) ** 2
    return int(np.clip(round(expected / observed), 1, _OUTCOME_NODES - 1))


def _refuse_separated_levels(study: Study, identified: Identified, units: Coefficients) -> None:
    """Refuse to set aside rows that a recorded level separates, as their true level may differ."""
    if identified.rows is None or not study.builder.has_states:
        return
    spec = study.builder.spec
    terms = units.terms
    for term in units.layout.term_of[units.separating]:
        owners = {spec.owners[terms.parents[feature]] for feature in terms.products[term]}
        if not owners.isdisjoint(spec.validated_predictors):
            raise NoSolutionError(
                f"The data cannot bear the stated error: as recorded, {terms.names[term]!r} "
                "already separates the classes."
            )


def _separation(study: Study, identified: Identified, units: Coefficients) -> Separation | None:
    """Name the terms that separate the classes, if any do."""
    if not identified.unbounded.size:
        return None
    if study.outcome.is_split:
        return _separated_classes(identified, units)
    separating = units.separating[units.separating > 0]
    if identified.completely_separated:
        separates_alone = Loss.of(study.problem).separating_terms()
        if separates_alone.any():
            separating = np.flatnonzero(separates_alone)
    # A separated reference level makes the other levels' dummies infinite. Name it in their place.
    spec = study.builder.spec
    references = list[str]()
    blameless = set[int]()
    for j, predictor in enumerate(spec.predictors):
        if predictor.levels is None or identified.rows is None:
            continue
        dummies = np.array(spec.variables_of(j), dtype=int)
        kept = np.isin(np.flatnonzero(study.sampling.weights), study.problem.rows[identified.rows])
        values = study.variables.values[np.ix_(dummies, kept)]  # (dummies, rows not separated)
        if values.any(axis=0).all():
            references.append(f"{predictor.name}[{predictor.levels[0]}]")
            blameless.update(dummies[values.any(axis=1)].tolist())
    terms = units.terms
    names = [terms.names[j] for j in separating if blameless.isdisjoint(terms.products[j])]
    return Separation(references + names, identified.completely_separated, references)


def _separated_classes(identified: Identified, units: Coefficients) -> Separation:
    """Name the coefficients of several classes, or cuts, that have no finite estimate."""
    separating = np.intersect1d(units.separating, units.reported)
    slopes = np.intersect1d(separating, units.layout.slopes)
    names = units.names
    listed = [names[j] for j in (slopes if len(slopes) else separating)]
    return Separation(listed, identified.completely_separated, [])
