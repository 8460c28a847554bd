"""Where a square or a smooth curve of one true covariate turns."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import signal

from .._docstrings import documented
from .._numerics.batched import Array
from .._numerics.intervals import Wald, critical_value
from ..curves import Steps
from ..error_statements import Column
from .effects import Effect
from .pooling import members, pooled
from .refitting import final_step
from .results import locate, points_at, value_range

#: A curve's turning point is looked for at this many values.
_SEARCHED = 1000


@documented
@dataclass(frozen=True)
class TurningPoint(Effect):
    """Where the risk peaks or bottoms out, with its confidence interval.

    Parameters
    ----------
    estimate : float
        The true value at the turn.
    lower : float
        The lower limit.
    upper : float
        The upper limit.
    kind : {"maximum", "minimum"}
        Of the risk.

    Examples
    --------
    >>> import skmeasure as sm
    >>> data = sm.datasets.make_stoklosa(2000, random_state=0)
    >>> model = sm.LandweberFridmanClassifier(error_variance=0.3, quadratic=True)
    >>> sm.turning_point(model.fit(data.data, data.target), 0).kind
    'maximum'
    """

    kind: str


@documented
def turning_point(
    model: Any, column: Column, *, at: Mapping[Column, Any] | None = None, level: float = 0.95
) -> TurningPoint:
    """Find where a fitted model's square or smooth curve peaks or bottoms out.

    Of a curve's turns within the training range, it takes the most prominent.

    Returns
    -------
    TurningPoint
        With its kind, and Fieller's interval: the values around it at which the slope does not
        differ from zero. It may have no end.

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
    first = members(model)[0]
    variable, last = locate(first, column), final_step(first)
    terms = last._fit.builder.terms

    def contrast(values: Array, weights: Any) -> Wald:
        def own(member: Any) -> Wald:
            design = final_step(member)._fit.design(points_at(member, column, values, at).T)
            return final_step(member)._contrast(np.asarray(weights) @ design.T)

        return pooled(model, own)

    if (curve := terms.curves.get(variable.position)) and not isinstance(curve.stated, Steps):
        values = np.linspace(*value_range(first, variable), _SEARCHED)
        return _turn_of_curve(values, contrast(values, np.diff(np.eye(_SEARCHED), axis=0)), level)
    if (variable.position,) * 2 not in terms.products:
        raise ValueError(
            f"{variable.name!r} has no square or smooth curve in the model. List it in quadratic, "
            "or give it a Spline in curves."
        )
    centre = variable.to_user(last.variable_means_[variable.position])
    step = np.ptp(value_range(first, variable)) / 4
    wald = contrast(centre + step * np.array([-1, 0, 1]), [[-0.5, 0, 0.5], [1, -2, 1]])
    (slope, curvature), covariance = wald.estimates, wald.covariance
    critical = critical_value(level, wald.df.min())
    # The interval holds each u at which slope + bend × u does not differ from zero.
    (c, b), (_, a) = np.outer([slope, curvature], [slope, curvature]) - critical**2 * covariance
    ends = np.array([-np.inf, np.inf])
    if a > 0:
        ends = (-b + np.array([-1, 1]) * np.sqrt(b * b - a * c)) / a
    place, lower, upper = (centre + step * np.append(-slope / curvature, ends)).tolist()
    return TurningPoint(place, lower, upper, "maximum" if curvature < 0 else "minimum")


def _turn_of_curve(values: Array, wald: Wald, level: float) -> TurningPoint:
    """``wald`` has the rise from each value to the next."""
    rises, covariance, critical = (
        wald.estimates,
        wald.covariance,
        critical_value(level, wald.df.min()),
    )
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
    return TurningPoint(
        crossing(rises, j - 1), lower, upper, "maximum" if rises[j] < 0 else "minimum"
    )
