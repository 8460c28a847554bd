"""Widen the model for X as far as the readings support, for a method that relies on that model."""

from dataclasses import replace

import numpy as np

from .._decision import Decision
from .._model.covariate_fit import TRUE_VALUES, moment_covariance, select_variance_regressors
from .._model.covariate_products import Pair, ProductRegressor, select_products
from .._model.model import Model
from .._model.problem import Problem
from .._text import listing
from .study import Study


def with_covariate_terms(study: Study, is_calibration: bool) -> Study:
    """Select the products in X's mean and, for calibration, the regressors of its variance.

    The likelihood selects the latter along with its mixture.
    """
    problem = study.problem
    has_classical_error = len(problem.model.measurement.classical) > 0
    has_regressors = len(problem.groups[0].regressors) > 1
    # One reference identifies only a linear calibration, and wide data have no rows to spare.
    must_stay_linear = bool(study.builder.parameters.single_reference or problem.shrinkage)
    if must_stay_linear or not (has_classical_error and has_regressors):
        return study
    study = _with_products(study)
    if not is_calibration:
        return study
    selected, decisions = select_variance_regressors(study.problem)
    if selected:
        builder = replace(study.builder, variance_regressors=selected)
        study = replace(study, builder=builder, problem=_with_model(study.problem, builder.model))
    return replace(study, decisions=(*study.decisions, *decisions))


def _with_products(study: Study) -> Study:
    terms = study.builder.terms
    owners = study.builder.spec.owners
    exact = [terms.products[term] for term in np.flatnonzero(terms.function_of == 0)]
    # For each regressor that is one variable, or one column of a curve: that feature.
    features = {position: term[0] for position, term in enumerate(exact) if len(term) == 1}
    stated = {tuple(sorted(term)) for term in exact}
    squarable = set(np.flatnonzero(study.variables.many_valued).tolist())

    def is_candidate(pair: Pair) -> bool:
        if not (pair[0] in features and pair[1] in features):
            return False
        a, b = sorted(features[position] for position in pair)
        if (a, b) in stated:
            return False
        return a in squarable if a == b else owners[terms.parents[a]] != owners[terms.parents[b]]

    selection = select_products(study.problem, is_candidate, bool(study.variables.missing))
    if selection.strongest is None:
        return study
    sample = study.problem.covariate_sample
    products = tuple(ProductRegressor.of(pair, sample) for pair in selection.entered)
    answer = "No"
    while products:
        widened = _rebuilt(study, products)
        if np.linalg.eigvalsh(moment_covariance(widened.problem)).min() > 0:
            study = widened
            answer = f"Yes, on {listing(study.builder.product_names)}"
            break
        products = products[:-1]
        answer = "Yes, but unused: the stated error would leave them no variance"
    question = "Does their mean depend on squares or products of exact columns?"
    decision = Decision(TRUE_VALUES, question, answer, "squared z-score", *selection.strongest)
    return replace(study, decisions=(*study.decisions, decision))


def _with_model(problem: Problem, model: Model) -> Problem:
    """Change the model of the same rows, without fitting their regression again."""
    marginal = None if problem.marginal is None else _with_model(problem.marginal, model)
    return replace(problem, model=model, marginal=marginal, same_readings=problem)


def _rebuilt(study: Study, products: tuple[ProductRegressor, ...]) -> Study:
    """Add these regressors, and keep all else that is known about the problem."""
    builder = replace(study.builder, products=products)
    study = replace(study, builder=builder)
    problem = study.rebuilt()
    design_effect = study.problem.design_effect
    if problem.marginal is not None:
        problem = replace(problem, marginal=replace(problem.marginal, design_effect=design_effect))
    problem = replace(
        problem,
        design_effect=design_effect,
        has_differential_error=study.problem.has_differential_error,
    )
    return replace(study, problem=problem)
