"""The effect of one true covariate in its own units: its curve and its odds ratios."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils import gen_batches

from .._docstrings import documented
from .._inference.rubin import combined
from .._model.binomial import LOGIT, Binomial, Probit
from .._model.family import Family
from .._numerics.batched import Array
from .._numerics.intervals import Wald
from .._wording import Worded, estimate_in_words, worded
from ..error_statements import Column
from ..report import Report, cell_text
from .by_class import joined_by_class
from .pooling import results_of
from .results import Results

#: A curve is estimated at this many values at a time, which bounds their covariance matrix.
_BATCH_SIZE = 200


@documented
@dataclass(frozen=True, repr=False)
class Effect(Worded):
    """An estimate with its confidence interval. It prints as a sentence.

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

    def _plain_sentence(self) -> str:
        return estimate_in_words(self.estimate, self.lower, self.upper, None)


@documented
def effect_curve(
    model: Any,
    column: Column,
    values: Any = None,
    *,
    reference: float | None = None,
    at: Mapping[Column, Any] | None = None,
    outcome: Any = None,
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
        second is called estimate. The band is pointwise, and any offset is zero. More than two
        classes add the column class, and have a curve each, unless it is an effect that they share.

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
    return curve_report(results_of(model), column, values, reference, at, level, outcome)


def curve_report(
    fits: Sequence[Results],
    column: Column,
    values: Any,
    reference: float | None,
    at: Mapping[Column, Any] | None,
    level: float,
    outcome: Any = None,
) -> Report:
    """Compute ``effect_curve`` from one fit, or from the fits to several imputed tables."""
    curve = partial(_curve, column=column, values=values, reference=reference, at=at, level=level)
    if reference is None and (classes := fits[0].classes(outcome)):
        return joined_by_class({label: curve(fits, code) for label, code in classes.items()})
    labels = fits[0].compared_classes if outcome is None else [outcome]
    curves = {label: curve([fit.of_class(label) for fit in fits], None) for label in labels}
    return joined_by_class(curves) if curves else curve(fits, None)


def _curve(
    fits: Sequence[Results],
    code: int | None,
    column: Column,
    values: Any,
    reference: float | None,
    at: Mapping[Column, Any] | None,
    level: float,
) -> Report:
    """Give one curve. ``code`` asks for the probability of that one of several classes."""
    family = fits[0].family
    variable = fits[0].variable(column)
    if reference is None and not family.has_intercept:
        reference = variable.mean
    values = variable.grid(100) if values is None else np.atleast_1d(np.asarray(values, float))
    batches = []
    for batch in gen_batches(len(values), _BATCH_SIZE):
        wald = combined([_effects(fit, column, values[batch], reference, at, code) for fit in fits])
        batches.append([wald.estimates, *wald.interval(level).T])
    curve = np.hstack(batches)  # Shape (3, values): the estimates and their two limits.
    name = "estimate"
    if reference is None:
        curve = (family if code is None else LOGIT).mean(curve)
        title = f"Mean {fits[0].outcome_name.noun}"
        if isinstance(family, Binomial):
            name = "probability"
            title = "P(event)" if code is None else "P(class)"
        elif family.is_risk:
            title = "Risk"
        if fits[0].estimator.offset is not None:
            title += " at an offset of zero,"
    else:
        title = f"{effect_name(family).capitalize()} against {reference:g},"
        if fits[0].compared_classes:
            baseline = fits[0].outcome_name.equal_to(fits[0].layout.labels[0])
            title += f" for each class against {baseline},"
        if family.is_ratio or isinstance(family, Probit):
            curve = to_ratios(curve)
    band = f"with a pointwise {100 * level:g}% band"
    if fits[0].has_lasso:
        band = "without a band, as the fit has an L1 penalty"
    header = f"{title} along true {variable.name}, {band}."
    return Report([header], {"value": values, name: curve[0], "lower": curve[1], "upper": curve[2]})


@documented
def odds_ratio(
    model: Any,
    column: Column,
    value: float | str,
    reference: float | str,
    *,
    at: Mapping[Column, Any] | None = None,
    outcome: Any = None,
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
    fits = [fit.of_class(outcome) for fit in results_of(model)]
    effect = effect_name(fits[0].family)
    if effect != "odds ratio":
        raise TypeError(
            f"This model has no odds. For a {effect}, use effect_table, or effect_curve with a "
            "reference."
        )
    wald = combined([_differences(fit, fit.points(column, [value, reference], at)) for fit in fits])
    estimate, lower, upper = to_ratios(np.append(wald.estimates, wald.interval(level))).tolist()
    name = column if isinstance(column, str) else fits[0].predictor(column).name
    subject = f"{name} = {cell_text(value)} against {cell_text(reference)}"
    figures = estimate_in_words(estimate, lower, upper, level)
    sentence = f"Odds ratio for {subject}{conditions_in_words(fits[0], at)}: {figures}."
    return worded(Effect(estimate, lower, upper), sentence)


def conditions_in_words(fit: Results, at: Mapping[Column, Any] | None) -> str:
    """Name the class and the other columns' values for which an effect holds, if there are any."""
    text = ""
    if fit.outcome is not None:
        text += f", for {fit.outcome_name} {fit.layout.relation} {fit.outcome}"
    held = [
        f"{column if isinstance(column, str) else fit.predictor(column).name} = {cell_text(value)}"
        for column, value in (at or {}).items()
    ]
    return f"{text}, at {' and '.join(held)}" if held else text


def effect_name(family: Family) -> str:
    """Name the effect against a reference. Under the probit link too, it is an odds ratio."""
    return "odds ratio" if isinstance(family, Probit) else family.effect


def to_ratios(log_ratios: Array) -> Array:
    with np.errstate(over="ignore"):
        return np.exp(log_ratios)


def _effects(
    fit: Results,
    column: Column,
    values: Array,
    reference: Any,
    at: Mapping[Column, Any] | None,
    code: int | None,
) -> Wald:
    """Estimate η at each value, or its difference from η at the reference if there is one."""
    if code is not None:
        return fit.class_log_odds(fit.design(fit.points(column, values, at)), code)
    if reference is None:
        return fit.contrast(fit.design(fit.points(column, values, at)))
    return _differences(fit, fit.points(column, [*values, reference], at))


def _differences(fit: Results, points: Array) -> Wald:
    """Estimate η at each point less η at the last. Under the probit, use the log-odds for η."""
    design = fit.design(points)
    if not isinstance(fit.family, Probit):
        return fit.contrast(design[:-1] - design[-1])
    # The delta method, for the log-odds log Φ(η) − log Φ(−η).
    eta = fit.contrast(design).estimates
    log_odds = fit.family.predict(eta)
    slopes = fit.family.log_cdf_slope(eta) + fit.family.log_cdf_slope(-eta)
    gradients = slopes[:, None] * design
    wald = fit.contrast(gradients[:-1] - gradients[-1])
    return replace(wald, estimates=log_odds[:-1] - log_odds[-1])
