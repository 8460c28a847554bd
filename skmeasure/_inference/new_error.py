"""Carry a fit over to readings with another error.

A prediction averages p(y | x, z) over p(x | w, z) ∝ p(w | x) p(x | z). A new instrument changes
only p(w | x), so the coefficients and the distribution of the true values stay as they were fitted.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import stats

from .._error_model.measurement import Measurements
from .._error_model.misclassification.matrix import MisclassificationMatrix
from .._error_model.parameters import ErrorParameters
from .._error_model.recorded import AUXILIARY, Recorded
from .._error_model.substudies.rows import Layout
from .._input.error_specs import BerksonError, NoError
from .._input.header import Header
from .._input.model_spec import OUTCOME, ModelSpec
from .._input.new_error import NewError, error_variance
from .._input.predictor import Predictor
from .._input.table import Table
from .._model.covariate_model import CovariateModel
from .._model.penalty import Penalty
from .._model.prediction import LevelAverage, PosteriorAverage, quadrature_rule
from .._model.problem import Problem
from .._numerics.batched import Array
from .._numerics.quadrature import FixedRule
from .._study.design_builder import DesignBuilder
from .fit import Fit

#: The quadrature is chosen on this many artificial rows.
_TYPICAL_ROWS = 256
#: In those rows an error bar, which may be of any size, is this many times the readings' variance.
_LARGE_BAR = 25.0


def fit_for(fit: Fit[Any], new: NewError, variances: dict[str, float], ranges: Array) -> Fit[Any]:
    """Give the fit that predicts for the new readings.

    ``variances`` has the training errors' by name, and ``ranges`` the least and the greatest value
    of each variable, with shape (2, variables).
    """
    rule = fit.prediction_rule
    assert rule
    builder = builder_for(fit.builder, new, variances)
    covariate_model = covariate_model_for(rule.covariate_model, fit.builder, builder)
    coef = builder.steepest(fit.coef)
    nodes = quadrature_rule(covariate_model, _typical(builder, ranges), coef, of_mean=True)
    average = PosteriorAverage(builder.model, covariate_model, nodes)
    fitted = rule.at_true_levels if isinstance(rule, LevelAverage) else rule
    if isinstance(fitted, PosteriorAverage):
        nodes = FixedRule(max(nodes.order, fitted.rule.order))
        shifts = _kept_tail_shifts(fitted.tail_shifts, fit.builder, builder)
        average = replace(average, rule=nodes, tail_shifts=shifts)
    if isinstance(rule, LevelAverage):
        by_level = replace(rule, model=builder.model, at_true_levels=average)
        return replace(fit, builder=builder, prediction_rule=by_level)
    return replace(fit, builder=builder, prediction_rule=average)


def builder_for(fitted: DesignBuilder, new: NewError, variances: dict[str, float]) -> DesignBuilder:
    """Give the builder that reads the new readings, in the fit's standardised units."""
    spec = new.spec
    terms = fitted.terms
    predictors = list(spec.predictors)
    true_variances = {}
    for j in new.changed:
        predictor = predictors[j]
        if not predictor.noisy:
            continue
        variable = spec.variables_of(j)[0]
        _refuse_without_distribution(fitted, variable, predictor)
        true_variances[j] = terms.reading_scale[variable] ** 2 - variances[predictor.name]
        if predictor.error.berkson:
            scatter = predictor.error.berkson / spec.factor
            predictors[j] = replace(predictor, error=BerksonError(scatter))
    stated = stated_covariance(new, fitted.parameters.stated, true_variances)
    spec = replace(spec, predictors=tuple(predictors))

    changed = [spec.places[predictors[j].name] for j in true_variances]
    parameters = _without_estimates(fitted.parameters, fitted.spec, changed)
    mixtures = {j: spec.noisy[j].error.mixture for j in changed}
    distributions = {**parameters.stated_distributions, **mixtures}
    parameters = replace(
        parameters,
        stated=stated,
        stated_distributions={j: each for j, each in distributions.items() if each},
        matrices=tuple(_matrix(matrix, fitted.spec, new) for matrix in parameters.matrices),
    )
    replaced = {spec.noisy_variables[j] for j in changed}
    pairs = zip(spec.noisy_variables, spec.noisy, strict=True)
    censored = tuple(variable for variable, p in pairs if p.recording.is_censored)
    return replace(
        fitted,
        spec=spec,
        parameters=parameters,
        terms=replace(terms, censored=censored),
        error_curves={v: curve for v, curve in fitted.error_curves.items() if v not in replaced},
    )


def stated_covariance(new: NewError, fitted: Array, true_variances: dict[int, float]) -> Array:
    """Put the new errors in the noisy predictors' error covariance, before ``spec.factor``.

    A new instrument's error is independent of those that are kept.
    """
    spec = new.spec
    noisy = [j for j in new.changed if spec.predictors[j].noisy]
    places = [spec.places[spec.predictors[j].name] for j in noisy]
    if new.covariance is None:
        block = np.diag(
            [error_variance(spec.predictors[j].error, true_variances[j]) for j in noisy]
        )
    else:
        is_noisy = np.isin(new.changed, noisy)
        block = new.covariance[np.ix_(is_noisy, is_noisy)]
    result = fitted.astype(float)
    result[places] = result[:, places] = 0
    result[np.ix_(places, places)] = block / spec.factor
    return result


def covariate_model_for(
    model: CovariateModel, fitted: DesignBuilder, builder: DesignBuilder
) -> CovariateModel:
    """Put the variables in the new builder's order, and give them its Berkson variances."""
    order = _order(fitted, builder)
    scales = model.variance_function
    return replace(
        model,
        slopes=model.slopes[order],
        components=model.components.transformed(np.eye(len(order))[order]),
        variance_function=replace(
            scales, slopes=scales.slopes[order], offsets=scales.offsets[order]
        ),
        berkson=builder.model.measurement.berkson,
    )


def _order(fitted: DesignBuilder, builder: DesignBuilder) -> list[int]:
    """Find each of the new blocks' readings among the old. Censored variables come earlier."""
    return [fitted.terms.noisy.index(variable) for variable in builder.terms.noisy]


def _refuse_without_distribution(fitted: DesignBuilder, variable: int, new: Predictor) -> None:
    name = new.name
    is_exact = isinstance(new.error, NoError) and not new.recording.is_censored
    if variable not in fitted.terms.corrected and not is_exact:
        raise ValueError(
            f"The fit dropped the negligible error of {name!r}, as the column is binary or "
            "redundant, or the terms outnumber the rows. So it has no distribution of its true "
            "values. Name only the other columns, in a dict, or fit a binary one as Misclassified."
        )
    if variable in (owner for owner, _ in fitted.bars):
        raise ValueError(
            f"The error bars of {name!r} predict its true value, so the fit has its distribution "
            "only given those bars. Predict with the model itself, which takes any bars from the "
            "same instrument, or fit with their mean as one variance."
        )


def _without_estimates(
    parameters: ErrorParameters, spec: ModelSpec, changed: list[int]
) -> ErrorParameters:
    """Leave each changed variable one unbiased reading, of which no sub-study says anything."""
    layout = Layout(spec)
    if layout.studied.keys() <= set(changed):
        return ErrorParameters(
            parameters.stated,
            parameters.centres,
            parameters.scales,
            parameters.stated_distributions,
            matrices=parameters.matrices,
            logits=parameters.logits,
        )
    is_first = np.diff(layout.variables, prepend=-1) > 0
    kept = np.flatnonzero(is_first | ~np.isin(layout.variables, changed))
    variables = layout.variables[kept]
    is_new = np.isin(variables, changed)  # (kept columns,)

    def reset(values: Array, unbiased: Array | float) -> Array:
        return np.where(is_new[:, None], unbiased, values[kept])

    shifts = reset(parameters.shifts, 0.0)
    shifts[is_new, 0] = parameters.centres[variables[is_new]]
    correlations = parameters.correlations[np.ix_(kept, kept)]
    return replace(
        parameters,
        shifts=shifts,
        loadings=reset(parameters.loadings, np.eye(len(spec.noisy))[variables]),
        modifiers=reset(parameters.modifiers, 0.0),
        log_variances=reset(parameters.log_variances, 0.0),
        correlations=np.where(is_new | is_new[:, None], np.eye(len(kept)), correlations),
        single_reference=tuple(j for j in parameters.single_reference if j not in changed),
        used=parameters.used[kept] | is_new,
        heteroscedastic={j: v for j, v in parameters.heteroscedastic.items() if j not in changed},
        mixture_forms={j: v for j, v in parameters.mixture_forms.items() if j not in changed},
    )


def _matrix(
    matrix: MisclassificationMatrix, fitted: ModelSpec, new: NewError
) -> MisclassificationMatrix:
    """Replace a misclassification matrix that is stated anew, or check that it still holds."""
    if matrix.owner == OUTCOME:
        return matrix
    name = fitted.predictors[matrix.owner].name
    nothing = Table(Header(("",)), (np.zeros(1),))
    columns = Recorded.external(fitted, nothing, matrix.owner, np.zeros(1)).columns
    owners = {columns[f.column].owner for regressor in matrix.regressors[1:] for f in regressor}
    if matrix.owner not in new.changed:
        if not owners.isdisjoint(new.changed):
            raise ValueError(
                f"The misclassification of {name!r} was estimated given a reading whose error is "
                "replaced. State it too, as Misclassified."
            )
        return matrix
    if AUXILIARY in owners:
        raise ValueError(
            f"The fit has the true levels of {name!r} only given auxiliary columns, on which its "
            "misclassification depends. To replace that, fit without them."
        )
    identity = np.eye(matrix.n_levels)
    stated = new.spec.misclassified[matrix.owner].matrix
    assert stated is not None
    unscaled = identity + (stated - identity) / fitted.factor
    return MisclassificationMatrix(matrix.owner, matrix.n_levels, unscaled)


def _kept_tail_shifts(
    shifts: Array | None, fitted: DesignBuilder, builder: DesignBuilder
) -> Array | None:
    """Keep the shifts of the variables whose error and limits are those they were fitted under."""
    if shifts is None:
        return None
    pairs = [(fitted.spec.noisy[j], builder.spec.noisy[j]) for j in builder.noisy_indices]
    is_same = [(old.error, old.recording) == (new.error, new.recording) for old, new in pairs]
    return np.where(is_same, shifts[:, _order(fitted, builder)], 0.0)


def _typical(builder: DesignBuilder, ranges: Array) -> Problem:
    """Spread artificial rows as new ones would be, since a fit keeps none of its own."""
    spec = builder.spec
    terms = builder.terms
    noisy = spec.noisy_variables
    error = spec.factor * builder.parameters.stated
    for j, predictor in enumerate(spec.noisy):
        if predictor.error.has_bars or predictor.error.has_substudy:
            error[j, j] = _LARGE_BAR * terms.reading_scale[noisy[j]] ** 2
    sds = terms.reading_scale.copy()
    sds[noisy] = np.sqrt(sds[noisy] ** 2 + np.diag(error))
    uniform = stats.qmc.LatinHypercube(len(sds), rng=0).random(_TYPICAL_ROWS).T
    readings = terms.reading_centre[:, None] + sds[:, None] * stats.norm.ppf(uniform)
    # An exact column's curve may be undefined outside its training range.
    values = np.clip(readings, ranges[0, :, None], ranges[1, :, None])
    logs = {j: readings[v] for j, v in enumerate(noisy) if v in terms.multiplicative}
    additive = [v for v in terms.corrected if v not in terms.multiplicative]
    values[additive] = readings[additive]
    offset = np.full(_TYPICAL_ROWS, builder.offset[0]) if builder.offset else None
    measured = Measurements(values, error[None], np.zeros(len(noisy)), offset=offset, logs=logs)
    block = replace(builder, has_states=False).prediction_block(measured)
    return Problem(builder.model, (block,), Penalty.none(len(terms.products)))
