"""Estimate from the training rows what a prediction needs, beyond the coefficients."""

from dataclasses import replace

import numpy as np
from scipy import special

from .._methods.method import Details, Method, Result, for_predictions
from .._model import class_prediction
from .._model.block import Block
from .._model.censored_tails import with_fitted_tails
from .._model.covariate_fit import fit_mixture
from .._model.latent_classes import ImputedLevels
from .._model.prediction import LevelAverage, PredictionRule
from .._numerics.batched import Array
from .._study.study import Study

#: The number of values over which a y that is not binary is integrated.
_OUTCOME_NODES = 31


def fit_prediction_rule(
    study: Study, method: Method[Details], result: Result[Details], coef: Array
) -> PredictionRule:
    """Build the rule that averages the outcome over a new row's true values."""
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
        coef = coef - study.builder.class_weight_shift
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


def outcome_nodes(study: Study, rule: PredictionRule | None, coef: Array) -> Array:
    """Choose the values of y over which predictions average, if the error is differential."""
    if study.outcome.classes is not None:
        return np.arange(float(len(study.outcome.classes)))
    if not (study.builder.parameters.depends_on_outcome and rule):
        return np.arange(2.0)
    if study.outcome.counts is not None:
        return np.linspace(0, 1, 1 + _effective_trials(study, rule, coef))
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
