"""The shapes that ``curves`` can give a column's effect, beside any function of your own."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from ._docstrings import documented
from ._numerics.batched import Array

MAX_KNOTS = 12
MAX_CUTS = 20


def _require_rising(stated: Any, least: int, most: int, name: str, example: str) -> None:
    values = np.asarray(stated)
    are_numbers = values.ndim == 1 and values.dtype.kind in "iuf" and np.isfinite(values).all()
    if not (are_numbers and least <= len(values) <= most and (values[1:] > values[:-1]).all()):
        raise ValueError(
            f"{name} must be {least} to {most} finite numbers in rising order, such as {example}; "
            f"got {stated!r}."
        )


@documented
@dataclass(frozen=True)
class Spline:
    """A natural (restricted) cubic spline, which is linear beyond its outer knots.

    With knots t₁ … tₖ, the terms of a column x are named x, x', x'' and so on. The first is x
    itself. With c(t) = max(x − t, 0)³, the j-th after it is::

        [c(tⱼ) − c(tₖ₋₁) (tₖ − tⱼ) / (tₖ − tₖ₋₁) + c(tₖ) (tₖ₋₁ − tⱼ) / (tₖ − tₖ₋₁)] / (tₖ − t₁)²

    A spline whose knots have places can be called on values, to give those terms.

    Parameters
    ----------
    knots : int or sequence of float, default=4
        Their number, from 3 to 12, or their places in the column's own units. A number spaces
        them evenly among the readings' quantiles: from 10% to 90% for three, from 5% to 95% for
        up to six, and from 2.5% to 97.5% for more.

    Examples
    --------
    >>> import skmeasure as sm
    >>> data = sm.datasets.make_stoklosa(2000, random_state=0)
    >>> model = sm.LandweberFridmanClassifier(error_variance=0.3, curves={0: sm.Spline(3)})
    >>> model.fit(data.data, data.target).term_names_
    ['x0', "x0'"]
    >>> sm.Spline([0, 1, 2])([0.0, 1.0, 3.0])
    array([[0.  , 0.  ],
           [1.  , 0.25],
           [3.  , 3.  ]])
    """

    knots: int | Sequence[float] = 4

    def __post_init__(self) -> None:
        if not isinstance(self.knots, Integral):
            _require_rising(self.knots, 3, MAX_KNOTS, "A spline's knots", "[110, 130, 160]")
        elif not 3 <= int(self.knots) <= MAX_KNOTS:
            raise ValueError(f"A spline has 3 to {MAX_KNOTS} knots; got {self.knots!r}.")

    def __call__(self, values: Any) -> Array:
        knots = np.asarray(self.knots, dtype=float)
        x = np.asarray(values, dtype=float)
        if not knots.ndim:
            raise ValueError("These knots have no places yet. Use Spline(model.knots_[name]).")
        # Past the last knot the cubes cancel and lose precision, so the linear tail is added apart.
        clipped = np.minimum(x, knots[-1])
        cubes = np.maximum(clipped - knots[:-1, None], 0)  # Shape (knots − 1, values).
        cubes *= cubes * cubes
        to_last = knots[-1] - knots[:-1, None]
        terms = np.empty_like(cubes)
        terms[0] = x
        terms[1:] = cubes[:-1] - to_last[:-1] / to_last[-1] * cubes[-1]
        terms[1:] += 3 * to_last[:-1] * (to_last[:-1] - to_last[-1]) * (x - clipped)
        terms[1:] /= (knots[-1] - knots[0]) ** 2
        return terms.T


@documented
@dataclass(frozen=True)
class Steps:
    """A risk that jumps at given values of a column, and is constant between them.

    It does not summarise a smooth effect. For quintiles or other bands of one, fit a
    :class:`Spline` and call :func:`effect_table` with ``quantiles``.

    Each band above the lowest has an indicator, and a value at a cut is in the band above it. Call
    it on values to get the indicators.

    Parameters
    ----------
    cuts : sequence of float
        Up to 20 limits between the bands, in the column's own units.

    Examples
    --------
    >>> import numpy as np
    >>> import skmeasure as sm
    >>> data = sm.datasets.make_stoklosa(2000, random_state=0)
    >>> y = np.random.default_rng(0).logistic(size=2000) < (data.exact[:, 0] >= 1)
    >>> model = sm.LandweberFridmanClassifier(error_variance=0.3, curves={0: sm.Steps([0, 1])})
    >>> model.fit(data.data, y).term_names_
    ['x0[0, 1)', 'x0[1, inf)']
    """

    cuts: Sequence[float]

    def __post_init__(self) -> None:
        _require_rising(self.cuts, 1, MAX_CUTS, "The cuts of Steps", "[25, 30]")

    def __call__(self, values: Any) -> Array:
        above = np.asarray(values, dtype=float) >= np.append(self.cuts, np.inf)[:, None]
        return (above[:-1] & ~above[1:]).T.astype(float)
