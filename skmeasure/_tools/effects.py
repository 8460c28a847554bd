"""Effects of one true covariate, in its own units: curve, odds ratio and turning point."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import signal
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from .._data.error_models import EXACT
from .._data.sources import Source
from .._docstrings import documented
from .._numerics.batched import Array
from .._numerics.intervals import critical_value
from .._pipeline.pipeline import MeasurementPipeline
from .._text import listing
from ..curves import Steps
from ..error_statements import Column
from ..report import Report
from .models import final_step

#: A curve's turning point is looked for at this many values.
_SEARCHED = 1000


@documented
@dataclass(frozen=True)
class Effect:
    """An estimate with its confidence interval.

    Parameters
    ----------
    estimate : float
        The odds ratio or the turning point.
    lower : float
        The lower limit.
    upper : float
        The upper limit.

    Examples
    --------
    >>> import skmeasure as sm
    >>> data = sm.datasets.make_stoklosa(2000, random_state=0)
    >>> X, y = data.data, data.target
    >>> model = sm.LandweberFridmanClassifier(error_variance=0.3, quadratic=True)
    >>> model = model.fit(X, y)
    >>> effect = sm.odds_ratio(model, 0, 1, 0)
    >>> effect.lower < effect.estimate < effect.upper
    True
    """

    estimate: float
    lower: float
    upper: float


@dataclass(frozen=True)
class Variable:
    """Where a user's column is in a model: value there = intercept + slope × value."""

    name: str
    position: int
    intercept: float = 0.0
    slope: float = 1.0

    def to_model(self, values: Any) -> Array:
        return self.intercept + self.slope * np.asarray(values, dtype=float)

    def to_user(self, values: Any) -> Array:
        return (np.asarray(values) - self.intercept) / self.slope


def _source(model: Any, column: Column) -> tuple[Source, bool]:
    """The predictor as the user gave it, and whether steps stand between it and the model."""
    check_is_fitted(model)
    last = final_step(model)
    if not (isinstance(model, Pipeline) and len(model) > 1):
        return last._fit.encoder.statement.source(last._header, column), False
    if not isinstance(model, MeasurementPipeline):
        raise ValueError(
            "A plain Pipeline does not know its columns' raw units. Build it with "
            "skmeasure.make_pipeline, or pass its last step and use the transformed units."
        )
    return model._translation.statement.source(model._header, column), True


def locate(model: Any, column: Column) -> Variable:
    check_is_fitted(model)
    names = final_step(model).variable_names_
    if column in names and not isinstance(model, Pipeline):
        return Variable(str(column), names.index(column))
    source, piped = _source(model, column)
    if source.levels is not None:
        raise ValueError(f"{source.name!r} holds text. Compare its levels with odds_ratio.")
    name, intercept, slope = model.locate(column) if piped else (source.name, 0.0, 1.0)
    return Variable(source.name, names.index(name), intercept, slope)


def _settings(model: Any, column: Column, value: Any) -> dict[int, float]:
    """The values that the model's variables take when a user's column has this value or level."""
    statement = final_step(model)._fit.encoder.statement
    is_dummy = column in statement.variables and all(column != s.name for s in statement.sources)
    if is_dummy or (found := _source(model, column))[0].levels is None:
        variable = locate(model, column)
        return {variable.position: float(variable.to_model(value))}
    source, piped = found
    level, settings = _level(source, value), dict[int, float]()
    outputs = (
        model.levels_[source.name][level]
        if piped and source.error == EXACT
        else {source.name: level}
    )
    for j, own in enumerate(statement.sources):
        if own.name in outputs:
            new = outputs[own.name]
            values = [each == _level(own, new) for each in own.levels[1:]] if own.levels else [new]
            settings.update(zip(statement.variables_of(j), map(float, values), strict=True))
    return settings


def _level(source: Source, value: Any) -> str:
    if str(value) not in (source.levels or ()):
        raise ValueError(
            f"{value!r} is not a level of {source.name!r} in the rows with weight, so its effect "
            f"is not estimable. Use {listing(source.levels or (), 20)}."
        )
    return str(value)


def _range(model: Any, variable: Variable) -> tuple[float, float]:
    low, high = np.sort(variable.to_user(final_step(model).variable_ranges_[:, variable.position]))
    return low, high


def _points(model: Any, column: Column, values: Any, at: Mapping[Column, Any] | None) -> Array:
    check_is_fitted(model)
    points = np.tile(final_step(model).variable_means_, (len(values), 1))
    for point, value in zip(points, values, strict=True):
        for pair in [*(at or {}).items(), (column, value)]:
            settings = _settings(model, *pair)
            point[list(settings)] = list(settings.values())
    if not np.isfinite(points).all():
        raise ValueError("The values at which to compute an effect must be finite.")
    return points


@documented
def effect_curve(
    model: Any,
    column: Column,
    values: Any = None,
    *,
    at: Mapping[Column, Any] | None = None,
    level: float = 0.95,
) -> Report:
    """Give a fitted model's probability of the event along one true covariate.

    Parameters
    ----------
    values : sequence of float, optional
        True values. By default, 100 points across the training range, and any cuts.

    Returns
    -------
    Report
        With the columns value, probability, lower and upper. The band is pointwise.

    Examples
    --------
    >>> import skmeasure as sm
    >>> data = sm.datasets.make_stoklosa(2000, random_state=0)
    >>> X, y = data.data, data.target
    >>> model = sm.LandweberFridmanClassifier(error_variance=0.3, quadratic=True)
    >>> model = model.fit(X, y)
    >>> sm.effect_curve(model, 0, [-1, 0, 1])["probability"].round(2)
    array([0.34, 0.64, 0.78])
    """
    variable, last = locate(model, column), final_step(model)
    if values is None:
        values = np.linspace(*_range(model, variable), 100)
        curve = last._fit.encoder.terms.curves.get(variable.position)
        # Both sides of each jump, so that a plot's risers are upright.
        for jump in (j for j in (curve.jumps if curve else ()) if values[0] < j < values[-1]):
            values = np.sort(np.append(values, [jump - 1e-6 * np.ptp(values), jump]))
    values = np.atleast_1d(np.asarray(values, dtype=float))
    each = [last.contrast([x], [[1.0]], level) for x in _points(model, column, values, at)]
    eta = np.array([[*estimate, *interval[0]] for estimate, _, interval in each])
    middle, lower, upper = last._fit.encoder.model.link.cdf(eta.T)
    columns = {"value": values, "probability": middle, "lower": lower, "upper": upper}
    header = f"P(event) along true {variable.name}, with a pointwise {100 * level:g}% band."
    return Report([header], columns)


@documented
def odds_ratio(
    model: Any,
    column: Column,
    value: float | str,
    reference: float | str,
    *,
    at: Mapping[Column, Any] | None = None,
    level: float = 0.95,
) -> Effect:
    """Compare a fitted model's odds of the event at two true values of a covariate.

    Parameters
    ----------
    value : float or str
        A true value, or a level of a text column.
    reference : float or str
        The value or level to compare it with.

    Returns
    -------
    Effect
        The odds at ``value`` over those at ``reference``, with its interval.

    Examples
    --------
    >>> import skmeasure as sm
    >>> data = sm.datasets.make_stoklosa(2000, random_state=0)
    >>> X, y = data.data, data.target
    >>> model = sm.LandweberFridmanClassifier(error_variance=0.3, quadratic=True)
    >>> model = model.fit(X, y)
    >>> round(sm.odds_ratio(model, 0, 1, 0).estimate, 2)
    2.06
    """
    last = final_step(model)
    check_is_fitted(last)
    points, link = _points(model, column, [value, reference], at), last._fit.encoder.model.link
    eta = last.contrast(points, np.eye(2))[0]
    # The slope of the log-odds in η, which is 1 under the logit link.
    slopes = link.log_cdf_slope(eta) + link.log_cdf_slope(-eta)
    linear, _, interval = last.contrast(points, [slopes * [1, -1]], level)
    with np.errstate(over="ignore"):
        ratios = np.exp(np.append(0, interval - linear) - np.diff(link.predict(eta)))
    return Effect(*ratios.tolist())


@documented
def turning_point(
    model: Any, column: Column, *, at: Mapping[Column, Any] | None = None, level: float = 0.95
) -> Effect:
    """Find where a fitted model's square or smooth curve peaks or bottoms out.

    Of a curve's turns within the training range, it takes the most prominent.

    Returns
    -------
    Effect
        With Fieller's interval: the values around it at which the slope does not differ from zero.
        It may have no end.

    Examples
    --------
    >>> import skmeasure as sm
    >>> data = sm.datasets.make_stoklosa(2000, random_state=0)
    >>> X, y = data.data, data.target
    >>> model = sm.LandweberFridmanClassifier(error_variance=0.3, quadratic=True)
    >>> model = model.fit(X, y)
    >>> round(sm.turning_point(model, 0).estimate, 1)
    1.9
    """
    variable, last = locate(model, column), final_step(model)
    terms = last._fit.encoder.terms
    critical = critical_value(level, last._fit.sandwich.df)
    if (curve := terms.curves.get(variable.position)) and not isinstance(curve.stated, Steps):
        values = np.linspace(*_range(model, variable), _SEARCHED)
        return _turn_of_curve(last, values, _points(model, column, values, at), critical)
    if (variable.position,) * 2 not in terms.products:
        raise ValueError(
            f"{variable.name!r} has no square or smooth curve in the model. List it in quadratic, "
            "or give it a Spline in curves."
        )
    centre = variable.to_user(last.variable_means_[variable.position])
    step = np.ptp(_range(model, variable)) / 4
    points = _points(model, column, centre + step * np.array([-1, 0, 1]), at)
    (slope, bend), covariance, _ = last.contrast(points, [[-0.5, 0, 0.5], [1, -2, 1]])
    # The interval holds each u at which slope + bend × u does not differ from zero.
    (c, b), (_, a) = np.outer([slope, bend], [slope, bend]) - critical**2 * covariance
    ends = np.array([-np.inf, np.inf])
    if a > 0:
        ends = (-b + np.array([-1, 1]) * np.sqrt(b * b - a * c)) / a
    return Effect(*(centre + step * np.append(-slope / bend, ends)).tolist())


def _turn_of_curve(model: Any, values: Array, points: Array, critical: float) -> Effect:
    rises, covariance, _ = model.contrast(points, np.diff(np.eye(len(values)), axis=0))
    eta, middles = np.append(0, rises.cumsum()), (values[1:] + values[:-1]) / 2
    found = (signal.find_peaks(sign * eta, prominence=1e-9) for sign in (1, -1))
    turns = [pair for at, sizes in found for pair in zip(sizes["prominences"], at, strict=True)]
    if not turns:
        raise ValueError(
            f"The fitted curve does not turn between {values[0]:g} and {values[-1]:g}. Report it "
            "with effect_curve or odds_ratio."
        )
    j, z = max(turns)[1], rises / np.sqrt(np.diag(covariance))

    def crossing(gap: Array, before: int) -> float:
        share = gap[before] / (gap[before] - gap[before + 1])
        return float(middles[before] + share * (values[1] - values[0]))

    steep = np.flatnonzero(np.abs(z) > critical)
    below, above = steep[steep < j], steep[steep >= j]
    lower = crossing(z - critical * np.sign(z[below[-1]]), below[-1]) if len(below) else -np.inf
    upper = crossing(z - critical * np.sign(z[above[0]]), above[0] - 1) if len(above) else np.inf
    return Effect(crossing(rises, j - 1), lower, upper)
