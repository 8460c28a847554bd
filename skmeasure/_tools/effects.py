"""Effects of one true covariate, in its own units: its curve and its odds ratios."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils import gen_batches

from .._docstrings import documented
from .._model.binomial import Binomial, Probit
from .._model.family import Family
from .._numerics.batched import Array
from .._numerics.intervals import Wald
from ..error_statements import Column
from ..report import Report
from .pooling import members, pooled
from .refitting import final_step
from .results import Variable, locate, points_at, value_range

#: A curve's values are taken this many at a time, as each batch has a covariance matrix.
_BATCH = 200


@documented
@dataclass(frozen=True)
class Effect:
    """An estimate with its confidence interval.

    Parameters
    ----------
    estimate : float
        The odds ratio, or the place of a turning point.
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


@documented
def effect_curve(
    model: Any,
    column: Column,
    values: Any = None,
    *,
    reference: float | None = None,
    at: Mapping[Column, Any] | None = None,
    level: float = 0.95,
) -> Report:
    """Give the risk, the mean outcome or the effect against a reference along a true covariate.

    Parameters
    ----------
    values : sequence of float, optional
        True values. By default, 100 points across the training range, and any cuts.
    reference : float, optional
        A true value against which to give the ratio or the difference. A model with no intercept
        needs one, and by default takes the mean.

    Returns
    -------
    Report
        With the columns value, probability, lower and upper. With a reference or a regressor, the
        second is called estimate. The band is pointwise, and any offset is zero.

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
    first = members(model)[0]
    variable = locate(first, column)
    reference = reference_for(first, variable, reference)
    values = np.atleast_1d(np.asarray(along(first, variable) if values is None else values, float))

    def linear_predictor(some: Array, member: Any) -> Wald:
        last = final_step(member)
        return last._contrast(last._fit.design(points_at(member, column, some, at).T).T)

    def ratios(some: Array, member: Any) -> Wald:
        points = points_at(member, column, [*some, reference], at)
        return _contrast(member, points, np.hstack([np.eye(len(some)), -np.ones((len(some), 1))]))

    quantity, batches = (
        linear_predictor if reference is None else ratios,
        gen_batches(len(values), _BATCH),
    )
    each = [pooled(model, partial(quantity, values[batch])) for batch in batches]
    found = np.hstack([[wald.estimates, *wald.interval(level).T] for wald in each])
    band = f"along true {variable.name}, with a pointwise {100 * level:g}% band."
    family = final_step(first)._fit.builder.family
    if reference is not None:
        name, title = "estimate", f"{effect_name(family).capitalize()} against {reference:g},"
        found = ratio_of(found) if is_ratio(family) else found
    else:
        name, title = (
            ("probability", "P(event)")
            if isinstance(family, Binomial)
            else ("estimate", "Mean outcome")
        )
        title += " at an offset of zero," * (final_step(first).offset is not None)
        found = family.mean(found)
    return Report(
        [f"{title} {band}"], {"value": values, name: found[0], "lower": found[1], "upper": found[2]}
    )


def reference_for(model: Any, variable: Variable, reference: float | None) -> float | None:
    """A model with no intercept has only ratios."""
    if reference is None and not (last := final_step(model))._fit.units.has_intercept:
        return float(variable.to_user(last.variable_means_[variable.position]))
    return reference


def is_ratio(family: Family) -> bool:
    """Under the probit too, classes are compared by their odds."""
    return family.is_ratio or isinstance(family, Probit)


def effect_name(family: Family) -> str:
    return "odds ratio" if isinstance(family, Probit) else family.effect


def along(model: Any, variable: Variable, count: int = 100) -> Array:
    """Values across the training range, and on both sides of each jump to keep risers upright."""
    values = np.linspace(*value_range(model, variable), count)
    curve = final_step(model)._fit.builder.terms.curves.get(variable.position)
    for jump in (j for j in (curve.jumps if curve else ()) if values[0] < j < values[-1]):
        values = np.sort(np.append(values, [jump - 1e-6 * np.ptp(values), jump]))
    return values


def ratio_of(logs: Array) -> Array:
    with np.errstate(over="ignore"):
        return np.exp(logs)


def _contrast(model: Any, points: Array, weights: Array) -> Wald:
    """Weighted sums of η at these points; under the probit, of the log-odds."""
    last = final_step(model)
    design, family = last._fit.design(points.T), last._fit.builder.family
    if not isinstance(family, Probit):
        return last._contrast(weights @ design.T)
    eta = last._fit.coef @ design
    slopes = family.log_cdf_slope(eta) + family.log_cdf_slope(-eta)
    return replace(
        last._contrast((weights * slopes) @ design.T), estimates=weights @ family.predict(eta)
    )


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
    if (kind := effect_name(final_step(members(model)[0])._fit.builder.family)) != "odds ratio":
        raise TypeError(
            f"This model has no odds. For a {kind}, use effect_table, or effect_curve with a "
            "reference."
        )

    def ratio(member: Any) -> Wald:
        points = points_at(member, column, [value, reference], at)
        return _contrast(member, points, np.array([[1.0, -1.0]]))

    wald = pooled(model, ratio)
    return Effect(*ratio_of(np.append(wald.estimates, wald.interval(level))).tolist())
