"""Set a sub-study's rows beside the error model that was fitted to them, for its display."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from .._error_model.parameters import ErrorParameters
from .._error_model.substudies.measurement_regression import MeasurementRegression
from .._error_model.substudies.replicates import pair_errors
from .._error_model.substudies.rows import Rows
from .._input.error_specs import Role
from .._model.error_distribution import NORMAL
from .._numerics.batched import Array
from .._numerics.censored_regression import sides
from ..error_statements import Column
from .results import Results


@dataclass(frozen=True, repr=False)
class Agreement:
    """The points and lines of the display, in the user's units and in the order of ``x``."""

    x_label: str
    y_label: str
    x: Array
    y: Array
    #: The fitted mean of y at each x, and the limits that should hold 95% of the rows.
    line: Array
    lower: Array
    upper: Array
    #: The sorted errors in SDs, and the quantiles of the normal and of the fitted distribution.
    errors: Array
    normal: Array
    fitted: Array

    def __repr__(self) -> str:
        return f"<Agreement: {self.y_label} by {self.x_label}, in {len(self.x):,} rows>"


class _Scatter(NamedTuple):
    """A row's y is ``line + sds × errors``, in the model's units, or NaN outside the sub-study."""

    #: The true value or its unbiased estimate, less the variable's centre.
    x: Array
    line: Array
    sds: Array
    errors: Array
    #: Whether the effects of other columns were taken out of y.
    is_adjusted: bool = False


def agreement(fit: Results, X: Any, column: Column, y: Any, sample_weight: Any) -> Agreement:
    variable = fit.variable(column)
    stated = variable.predictor.error
    if not stated.has_substudy:
        raise ValueError(
            f"{variable.name!r} has no sub-study. This needs Replicates, Validation or Reference."
        )
    y, sample_weight = fit.outcome_and_weights(X, y, sample_weight)
    rows = fit.substudy_rows(fit.read_rows(X, sample_weight), y, sample_weight)
    parameters = fit.error_parameters
    j = fit.spec.noisy.index(variable.predictor)
    if j in rows.limits:
        # A censored reading does not show its error.
        limited = rows.values[rows.layout.columns(j, stated.roles[0])]
        rows = rows[np.asarray(~sides(limited, rows.limits[j]).any(axis=0))]
    reading = "reading"
    if variable.predictor.recording.is_multiplicative:
        variable = replace(variable, name=f"log {variable.name}", intercept=0.0, slope=1.0)
        reading = "log reading"
    distribution = parameters.distributions.get(j, NORMAL)
    if stated.interchangeable:
        scatter = _replicate_differences(rows, parameters, j)
        distribution = distribution.of_mean(2)
        x_label = f"mean reading of {variable.name}"
        y_label = f"second {reading} less first"
        y_origin = 0.0
    else:
        scatter = _readings_against_reference(rows, parameters, j)
        x_label = f"{'true' if Role.TRUE in stated.roles else 'reference for'} {variable.name}"
        y_label = f"{reading}, at the other columns' means" if scatter.is_adjusted else reading
        y_origin = variable.intercept
    kept = np.flatnonzero(np.isfinite(scatter.errors + scatter.x))
    if len(kept) < 2:
        raise ValueError(f"X holds no sub-study of {variable.name!r}. Pass the training rows.")
    true_values = parameters.centres[j] + scatter.x
    kept = kept[np.argsort(variable.to_user(true_values[kept]))]
    line = (scatter.line[kept] - y_origin) / variable.slope
    # The band widens with the true value, but groups with different variances share one band.
    relative_sds = np.sqrt(parameters.variance_multiplier(j, true_values[kept]))
    band_sds = relative_sds * np.sqrt(np.mean((scatter.sds[kept] / relative_sds) ** 2))
    limits = np.outer(distribution.quantiles(np.array([0.025, 0.975])), band_sds)
    probabilities = (np.arange(len(kept)) + 0.5) / len(kept)
    return Agreement(
        x_label,
        y_label,
        x=variable.to_user(true_values[kept]),
        y=line + (scatter.sds * scatter.errors)[kept] / variable.slope,
        line=line,
        lower=line + limits[0] / variable.slope,
        upper=line + limits[1] / variable.slope,
        errors=np.sort(scatter.errors[kept]),
        normal=special.ndtri(probabilities),
        fitted=distribution.quantiles(probabilities),
    )


def _replicate_differences(rows: Rows, parameters: ErrorParameters, j: int) -> _Scatter:
    """Set the difference of noisy variable j's first two replicates against their mean."""
    columns = rows.layout.columns(j)
    errors, means = pair_errors(rows, parameters, j)
    sds = np.sqrt(rows.first_two(parameters, j)[1].sum(axis=0))
    shifts = parameters.shifts[columns, 0]
    return _Scatter(means, np.full(len(means), shifts[1] - shifts[0]), sds, errors)


def _readings_against_reference(rows: Rows, parameters: ErrorParameters, j: int) -> _Scatter:
    """Set noisy variable j's reading against its true value, or the mean of its references."""
    reading = rows.layout.columns(j)[0]
    x, _ = rows.reference_mean(parameters, j)
    regression = MeasurementRegression.fitted(reading, j, parameters)
    # The references' own errors add to the scatter about the line.
    variances = regression.error_sds(rows, parameters) ** 2
    sds = np.sqrt(variances + regression.reference_variance(rows, parameters))
    errors = regression.residuals(rows, parameters) / sds
    line = parameters.shifts[reading, 0] + parameters.loadings[reading, j] * x
    return _Scatter(x, line, sds, errors, is_adjusted=regression.n_terms > 2)
