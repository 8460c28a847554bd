"""Fit a stated curve to its column: place the knots, name the terms, and find where they jump."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from .._numerics.batched import Array
from ..curves import MAX_CUTS, Spline, Steps

#: A user's function is evaluated at this many values, to find its domain and its jumps.
_PROBES = 6001


@dataclass(frozen=True)
class Curve:
    """A column's terms. They are functions of the user's own values, whatever a pipeline does."""

    #: The column, as ``curves`` refers to it.
    key: Any
    #: A ``Spline``, ``Steps`` or the user's function.
    stated: Callable[[Array], Any]
    #: The model's value is intercept + slope × the user's.
    intercept: float = 0.0
    slope: float = 1.0
    #: The names of the terms. There are none until the curve is fitted.
    names: tuple[str, ...] = ()
    #: For a noisy column: where its terms jump, and the range beyond which they stay constant.
    jumps: tuple[float, ...] = ()
    domain: tuple[float, float] = (-np.inf, np.inf)

    def __call__(self, values: Array) -> Array:
        """Evaluate the terms at the model's values, with shape (terms, n)."""
        raw = self._to_user(values)
        terms = self._terms(raw)
        finite = np.isfinite(terms).all(axis=0)
        if finite.all():
            return terms
        remedy = "Correct that value, or leave it out."
        if not self.names:
            remedy = (
                "Give a function that is finite at every value, such as lambda x: "
                "np.log(np.maximum(x, 0.1)). If the error multiplies the true value, state it "
                "with Multiplicative."
            )
        raise ValueError(
            f"The curve of {self.key!r} is not finite at {raw[~finite][0]:g}. {remedy}"
        )

    @property
    def at_zero(self) -> Array | None:
        """The terms where the user's value is zero, or None if they are not finite there."""
        terms = self._terms(np.zeros(2))[:, 0]
        return terms if np.isfinite(terms).all() else None

    def held(self, centre: float, scale: float, standardised: Array) -> Array:
        """Evaluate the terms at the nodes of an integral, which are clipped to the domain."""
        raw = (centre - self.intercept) / self.slope + scale / self.slope * standardised
        return self._terms(np.clip(raw, *self.domain))

    def _to_user(self, values: Array) -> Array:
        raw = (values - self.intercept) / self.slope
        if (self.intercept, self.slope) == (0, 1):
            return raw
        # Undoing a scaler must not move a value that lies exactly on a cut.
        digits = 12 - np.log10(abs(self.intercept / self.slope) + abs(1 / self.slope))
        return np.round(raw, int(digits))

    def _terms(self, raw: Array) -> Array:
        try:
            with np.errstate(all="ignore"):
                terms = np.asarray(self.stated(raw.copy()))
            terms = terms.astype(float, casting="same_kind", copy=False)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"The curve of {self.key!r} failed on an array of {len(raw):,} values: {error}. "
                "Give a function of NumPy arrays, such as np.exp, that returns numbers."
            ) from error
        if terms.ndim not in (1, 2) or len(terms) != len(raw) or not terms.size:
            raise ValueError(
                f"The curve of {self.key!r} gave the shape {terms.shape} for {len(raw):,} values. "
                "Return one row a value: (n,) or (n, k), as np.column_stack does."
            )
        return terms.T if terms.ndim == 2 else terms[None]

    def fitted(self, name: str, values: Array, weights: Array, noisy: bool) -> "Curve":
        """Fix the knots or the cuts from the training values, and name the terms."""
        raw = self._to_user(values)
        match self.stated:
            case Spline() as spline:
                knots = _knots(name, spline, raw, weights)
                names = tuple(name + "'" * j for j in range(len(knots) - 1))
                return replace(self, stated=Spline(knots), names=names)
            case Steps() as steps:
                cuts = _cuts(name, steps, raw)
                names = tuple(f"{name}[{a:.15g}, {b:.15g})" for a, b in pairwise([*cuts, np.inf]))
                return replace(self, names=names, jumps=cuts)
        terms = self(values)
        # A function that looks at the other values gives a part of them other terms.
        half = np.flatnonzero(raw <= np.median(raw))[::-1]
        if not np.allclose(self(values[half]), terms[:, half], 1e-5, 1e-9 * np.abs(terms).max()):
            raise ValueError(
                f"The curve of {name!r} gives a value other terms among other values, as "
                "x - x.mean() or a quantile would. Write such constants into it as numbers."
            )
        label = getattr(self.stated, "__name__", "")
        label = f"{label if label.isidentifier() else 'f'}({name})"
        names = tuple(f"{label}[{j}]" for j in range(len(terms))) if len(terms) > 1 else (label,)
        if columns := list(getattr(self.stated(raw[:2].copy()), "columns", [])):
            names = tuple(f"{name}[{column}]" for column in columns)
        names = getattr(self.stated, "term_names", names)  # A formula names its own terms.
        return replace(self._explored(raw.min(), raw.max()) if noisy else self, names=names)

    def _explored(self, low: float, high: float) -> "Curve":
        """Find the function's domain and jumps, as true values may lie beyond the readings."""
        x = np.linspace(low - (high - low), high + (high - low), _PROBES)
        undefined = x[~np.isfinite(self._terms(x)).all(axis=0)]
        # This refuses a function that is not finite somewhere between the readings.
        self(self.intercept + self.slope * x[(low < x) & (x < high)])
        # Stopping halfway to the edge keeps clear of a pole there, such as the logarithm's.
        step = x[1] - x[0]
        below = undefined[undefined < low]
        above = undefined[undefined > high]
        first = min(low, (low + below[-1] + step) / 2) if len(below) else x[0]
        last = max(high, (high + above[0] - step) / 2) if len(above) else x[-1]
        jumps = _jumps(self._terms, np.linspace(first, last, _PROBES))
        if len(jumps) > MAX_CUTS:
            raise ValueError(
                f"The curve of the noisy column {self.key!r} jumps in {len(jumps)} places; the "
                f"limit is {MAX_CUTS}. Use Steps, or a continuous function."
            )
        return replace(self, jumps=tuple(jumps.tolist()), domain=(first, last))


def _knots(name: str, spline: Spline, values: Array, weights: Array) -> list[float]:
    """Check the stated knots, or place a stated number of them at Harrell's quantiles."""
    knots = np.asarray(spline.knots, dtype=float)
    if knots.ndim:
        low, high = values.min(), values.max()
        if not (low < knots[1] and knots[-2] < high):
            raise ValueError(
                f"The spline of {name!r} has the knots {knots.tolist()}, but the values run from "
                f"{low:g} to {high:g}. Place the knots among them, in the column's own units."
            )
        return knots.tolist()
    count = int(knots)
    tail = {3: 0.1, 4: 0.05, 5: 0.05, 6: 0.05}.get(count, 0.025)
    # The small offset keeps the rounding of the weights' sums from deciding a tie.
    levels = np.linspace(tail, 1 - tail, count) - 1e-10
    knots = np.unique(np.quantile(values, levels, weights=weights, method="inverted_cdf"))
    if len(knots) < count:
        raise ValueError(
            f"{name!r} has too many equal values for {count} knots at its quantiles, which give "
            f"only {knots.tolist()}. Use fewer knots, list their places, or use Steps."
        )
    return knots.tolist()


def _cuts(name: str, steps: Steps, values: Array) -> tuple[float, ...]:
    cuts = np.asarray(steps.cuts, dtype=float)
    counts = np.bincount(np.searchsorted(cuts, values, side="right"), minlength=len(cuts) + 1)
    if not counts.all():
        edges = np.concatenate([[-np.inf], cuts, [np.inf]])[counts.argmin() :]
        raise ValueError(
            f"No row has {name!r} in the band from {edges[0]:g} to {edges[1]:g}; its values run "
            f"from {values.min():g} to {values.max():g}. Drop that cut, and give the cuts in the "
            "column's own units."
        )
    return tuple(cuts.tolist())


def _jumps(terms: Callable[[Array], Array], x: Array) -> Array:
    """Find where the change between two probes dwarfs those on either side, by bisection."""
    values = terms(x)
    size = np.ptp(values, axis=1, keepdims=True) + 1e-300
    change = np.abs(np.diff(values)) / size
    cells = 1 + np.flatnonzero(
        (change[:, 1:-1] > 4 * (change[:, :-2] + change[:, 2:]) + 1e-6).any(axis=0)
    )
    low, high = x[cells], x[cells + 1]
    for _ in range(40 if len(cells) else 0):
        middle = (low + high) / 2
        left, right = (np.abs(terms(end) - terms(middle)) / size for end in (low, high))
        in_left = left.max(axis=0) > right.max(axis=0)
        low, high = np.where(in_left, low, middle), np.where(in_left, middle, high)
    return high
