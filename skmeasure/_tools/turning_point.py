"""Find where the square or the smooth curve of one true covariate has its peak or its trough."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import signal

from .._docstrings import documented
from .._inference.rubin import combined
from .._numerics.batched import Array
from .._numerics.intervals import Wald, critical_value
from .._wording import estimate_in_words, worded
from ..curves import Steps
from ..error_statements import Column
from .effects import Effect, conditions_in_words
from .pooling import results_of

#: A curve is searched for its turning point at this many values.
_GRID_SIZE = 1000
#: A turn in η of less than this is rounding error.
_MIN_PROMINENCE = 1e-9
#: The weights on three evenly spaced values that give a quadratic's slope and its curvature.
_CENTRAL_DIFFERENCES = np.array([[-0.5, 0, 0.5], [1, -2, 1]])


@documented
@dataclass(frozen=True, repr=False)
class TurningPoint(Effect):
    """Where the risk peaks or bottoms out, with its confidence interval. It prints as a sentence.

    Parameters
    ----------
    estimate : float
        The true value at the turn.
    lower : float
        The lower limit.
    upper : float
        The upper limit.
    kind : {"maximum", "minimum"}
        Whether the risk is highest or lowest there.

    Examples
    --------
    >>> import skmeasure as sm
    >>> data = sm.datasets.make_stoklosa(2000, random_state=0)
    >>> model = sm.LandweberFridmanClassifier(error_variance=0.3, quadratic=True)
    >>> sm.turning_point(model.fit(data.data, data.target), 0).kind
    'maximum'
    """

    kind: str

    def _plain_sentence(self) -> str:
        place = estimate_in_words(self.estimate, self.lower, self.upper, None)
        return f"{self.kind.capitalize()} at {place}"


@documented
def turning_point(
    model: Any,
    column: Column,
    *,
    at: Mapping[Column, Any] | None = None,
    outcome: Any = None,
    level: float = 0.95,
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
    fits = [fit.of_class(outcome) for fit in results_of(model)]
    fits[0].require_standard_errors("turning_point")
    variable = fits[0].variable(column)
    low, high = variable.range

    def contrast(weights: Array, values: Array) -> Wald:
        return combined(
            [fit.contrast(weights @ fit.design(fit.points(column, values, at))) for fit in fits]
        )

    if variable.curve and not isinstance(variable.curve.stated, Steps):
        values = np.linspace(low, high, _GRID_SIZE)
        turn = _turn_of_curve(values, contrast(np.diff(np.eye(_GRID_SIZE), axis=0), values), level)
    elif variable.has_square:
        step = (high - low) / 4
        derivatives = contrast(_CENTRAL_DIFFERENCES, variable.mean + step * np.array([-1, 0, 1]))
        turn = _turn_of_square(variable.mean, step, derivatives, level)
    else:
        raise ValueError(
            f"{variable.name!r} has no square or smooth curve in the model. List it in quadratic, "
            "or give it a Spline in curves."
        )
    place = estimate_in_words(turn.estimate, turn.lower, turn.upper, level)
    sentence = f"The curve of {variable.name}{conditions_in_words(fits[0], at)}"
    if at or outcome is not None:
        sentence += ","
    sentence += f" has its {turn.kind} at {place}."
    if not low <= turn.estimate <= high:
        sentence += f" That is outside the range of the data, {low:.4g} to {high:.4g}."
    return worded(turn, sentence)


def _turn_of_square(centre: float, step: float, derivatives: Wald, level: float) -> TurningPoint:
    """Find the vertex, from the slope and the curvature at ``centre`` in units of ``step``."""
    slope, curvature = derivatives.estimates
    in_steps = np.append(-slope / curvature, _fieller_interval(derivatives, level))
    estimate, lower, upper = (centre + step * in_steps).tolist()
    return TurningPoint(estimate, lower, upper, "maximum" if curvature < 0 else "minimum")


def _fieller_interval(derivatives: Wald, level: float) -> Array:
    """Return the limits of the u at which slope + curvature × u does not differ from zero."""
    critical = critical_value(level, derivatives.df.min())
    products = np.outer(derivatives.estimates, derivatives.estimates)
    # Those u have a u² + 2 b u + c ≤ 0.
    (c, b), (_, a) = products - critical**2 * derivatives.covariance
    if a > 0:
        return (-b + np.array([-1, 1]) * np.sqrt(b * b - a * c)) / a
    return np.array([-np.inf, np.inf])


def _turn_of_curve(values: Array, rises: Wald, level: float) -> TurningPoint:
    """Find the most prominent turn, from the rises in η between consecutive values."""
    eta = np.append(0, rises.estimates.cumsum())
    turns: list[tuple[float, int]] = []
    for sign in (1, -1):
        positions, peaks = signal.find_peaks(sign * eta, prominence=_MIN_PROMINENCE)
        turns += zip(peaks["prominences"], positions, strict=True)
    if not turns:
        raise ValueError(
            f"The fitted curve does not turn between {values[0]:g} and {values[-1]:g}. Report it "
            "with effect_curve or odds_ratio."
        )
    _, turn = max(turns)
    midpoints = (values[1:] + values[:-1]) / 2

    def root_after(j: int, function: Array) -> float:
        """Interpolate the zero of a function of the midpoints, between j and j + 1."""
        fraction = function[j] / (function[j] - function[j + 1])
        return float(midpoints[j] + fraction * (values[1] - values[0]))

    # The interval ends on each side where the slope first differs from zero.
    critical = critical_value(level, rises.df.min())
    z = rises.estimates / np.sqrt(np.diag(rises.covariance))
    significant = np.flatnonzero(np.abs(z) > critical)
    below = significant[significant < turn]
    above = significant[significant >= turn]
    lower = root_after(below[-1], z - critical * np.sign(z[below[-1]])) if len(below) else -np.inf
    upper = root_after(above[0] - 1, z - critical * np.sign(z[above[0]])) if len(above) else np.inf
    kind = "maximum" if rises.estimates[turn] < 0 else "minimum"
    return TurningPoint(root_after(turn - 1, rises.estimates), lower, upper, kind)
