"""A sub-study's rows beside the error model that was fitted to them, for its display."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from .._error_model.substudies.measurement_regression import MeasurementRegression
from .._error_model.substudies.rows import Rows
from .._error_model.substudies.variances import pair_errors
from .._input.error_specs import Role
from .._input.weights import read_weights
from .._model.error_distribution import NORMAL
from .._numerics.batched import Array
from ..error_statements import Column
from .refitting import final_step
from .results import locate, rows_for


@dataclass(frozen=True)
class Agreement:
    """In the user's units, with the rows in the order of ``x``."""

    x_label: str
    y_label: str
    x: Array
    y: Array
    #: The fitted mean of y at each x, and the limits that should hold 95% of the rows.
    line: Array
    lower: Array
    upper: Array
    #: The errors in SDs, in rising order, and the quantiles of the normal and of the fitted law.
    errors: Array
    normal: Array
    fitted: Array


def agreement(model: Any, X: Any, column: Column, y: Any, sample_weight: Any) -> Agreement:
    variable, last = locate(model, column), final_step(model)
    builder = last._fit.builder
    spec, parameters = builder.spec, builder.parameters
    predictor = spec.predictors[spec.owners[variable.position]]
    if not predictor.error.has_substudy:
        raise ValueError(
            f"{variable.name!r} has no sub-study. This needs Replicates, Validation or Reference."
        )
    table = rows_for(model, X, sample_weight)
    weights = read_weights(table.shape[0], sample_weight)
    used = weights > 0
    events = parameters.covariate_means[-1]
    if y is not None:
        events = last._held_out_outcomes(y, weights)[used]
    rows, j = (
        Rows.of(last._read(table.take(used), gaps=True), events).with_external_samples(),
        spec.noisy.index(predictor),
    )
    layout, law, centre = (
        rows.layout,
        parameters.distributions.get(j, NORMAL),
        parameters.centres[j],
    )
    if predictor.error.interchangeable:
        errors, x = pair_errors(rows, parameters, j)
        sds = np.sqrt(2 * rows.variances(parameters, layout.columns(j)[:1])[0])
        shifts = parameters.shifts[layout.columns(j), 0]
        line, law = np.full(len(x), shifts[1] - shifts[0]), law.of_mean(2)
        labels, origin = (f"mean reading of {variable.name}", "second reading less first"), 0.0
    else:
        r, x = layout.columns(j)[0], rows.reference_mean(parameters, j)[0]
        others = [int(each) for each in np.flatnonzero(parameters.loadings[r]) if each != j]
        own = MeasurementRegression(
            r, (j, *others), (0, *(1 + np.flatnonzero(parameters.shifts[r, 1:])))
        )
        variances = rows.variances(parameters, np.array([r]))[0] * parameters.variance_multiplier(
            j, centre + x
        )
        sds = np.sqrt(
            variances + own.coefficients(parameters) ** 2 @ own.terms(rows, parameters)[1]
        )
        errors = own.residuals(rows, parameters) / sds
        line = parameters.shifts[r, 0] + parameters.loadings[r, j] * x
        kind = "true" if Role.TRUE in predictor.error.roles else "reference for"
        adjusted = ", at the other columns' means" * (len(own.variables) + len(own.covariates) > 2)
        labels, origin = (f"{kind} {variable.name}", f"reading{adjusted}"), variable.intercept
    kept = np.flatnonzero(np.isfinite(errors + x))
    if len(kept) < 2:
        raise ValueError(f"X holds no sub-study of {variable.name!r}. Pass the training rows.")
    kept = kept[np.argsort(variable.to_user(centre + x[kept]))]
    levels = (np.arange(len(kept)) + 0.5) / len(kept)
    # Groups with their own variances share one band.
    grown = np.sqrt(parameters.variance_multiplier(j, centre + x[kept]))
    limits = np.outer(law.quantiles(np.array([0.025, 0.975])), grown) * np.sqrt(
        np.mean((sds[kept] / grown) ** 2)
    )
    vertical = line[kept] + np.vstack([errors[kept] * sds[kept], 0 * grown, limits])
    shown, middle, lower, upper = (vertical - origin) / variable.slope
    quantiles = np.sort(errors[kept]), special.ndtri(levels), law.quantiles(levels)
    return Agreement(
        *labels, variable.to_user(centre + x[kept]), shown, middle, lower, upper, *quantiles
    )
