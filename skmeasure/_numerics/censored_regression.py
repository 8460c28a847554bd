"""Normal regression of values that are censored at limits (the Tobit model), and draws from it.

Values have shape (rows,), their lower and upper limits (2, rows), and a design (terms, rows).
"""

import numpy as np
from scipy import special

from . import batched
from .batched import Array
from .newton import newton

#: The regression is fitted to about this many rows.
_MAX_ROWS = 20_000
#: A ridge of this many rows keeps finite the effect of a group that is censored throughout.
_RIDGE_ROWS = 0.5
#: The multiples of this number, modulo 1, are spread more evenly than random numbers are.
_GOLDEN_RATIO = (5**0.5 - 1) / 2


def sides(values: Array, limits: Array) -> Array:
    """Return −1 for a value at or under its lower limit, 1 at or over its upper one, else 0."""
    return 1 * (values >= limits[1]) - (values <= limits[0])


def censored_regression(
    values: Array, limits: Array, design: Array, weights: Array
) -> tuple[Array, float]:
    """Return each row's mean, and the residual SD. The design must not hold the constant.

    The likelihood is concave in the coefficients over the SD, and the SD's reciprocal.
    """
    used = np.flatnonzero(weights > 0)
    used = used[:: 1 + len(used) // _MAX_ROWS]
    weights = weights[used] / weights[used].sum()
    side = sides(values, limits)[used]
    columns = np.vstack([design, np.clip(values, *limits)])
    centres = columns[:, used] @ weights
    columns -= centres[:, None]
    scales = np.sqrt(columns[:, used] ** 2 @ weights) + 1e-300
    columns = np.vstack([np.ones(len(values)), columns / scales[:, None]])
    rows = columns[:, used]
    ridge = np.pad(np.full(len(design), _RIDGE_ROWS / len(used)), 1)
    uncensored = weights @ (side == 0)

    def evaluate(point: Array) -> tuple[float, Array, Array]:
        if point[-1] <= 0:
            return -np.inf, point, np.eye(len(point))
        residuals = point @ rows
        z = -side * residuals
        log_tails = special.log_ndtr(z)
        hazards = np.exp(-(z**2) / 2 - log_tails) / np.sqrt(2 * np.pi)
        value = weights @ np.where(side, log_tails, -(residuals**2) / 2)
        value += uncensored * np.log(point[-1]) - ridge @ point**2 / 2
        gradient = rows @ (weights * np.where(side, -side * hazards, -residuals)) - ridge * point
        gradient[-1] += uncensored / point[-1]
        information = batched.gram(rows, weights * np.where(side, hazards * (z + hazards), 1))
        information[-1, -1] += uncensored / point[-1] ** 2
        return value, gradient, information + np.diag(ridge)

    point = newton(evaluate, np.eye(len(rows))[-1], tol=1e-9, max_iter=50).point
    sd = scales[-1] / point[-1]
    return centres[-1] - sd * (point[:-1] @ columns[:-1]), float(sd)


def beyond(limit: Array, side: Array, mean: Array, sd: Array | float, log_u: Array) -> Array:
    """Return quantiles of a normal variable, given that it is beyond a limit on this side.

    A quantile's level is exp(``log_u``), counted from the far end.
    """
    log_tail = special.log_ndtr(side * (mean - limit) / sd)
    return mean - side * sd * special.ndtri_exp(log_tail + log_u)


def imputed(values: Array, limits: Array, rows: Array, mean: Array, sd: float) -> Array:
    """Replace the censored values in a mask of rows by evenly spread draws from a regression."""
    positions = np.flatnonzero(rows)
    # In this order the draws do not depend on that of the rows, or on the units.
    order = np.argsort(np.round((mean[positions] - mean[positions[0]]) / sd, 6), kind="stable")
    positions = positions[order]
    side = sides(values, limits)[positions]
    limit = limits[1 * (side > 0), positions]
    uniform = (0.5 + _GOLDEN_RATIO * np.arange(len(positions))) % 1
    uniform = np.clip(uniform, 0.5 / len(positions), 1 - 0.5 / len(positions))
    result = values.copy()
    result[positions] = beyond(limit, side, mean[positions], sd, np.log(uniform))
    return result
