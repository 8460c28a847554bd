"""Fit a stated curve to its column: place the knots, name the terms, and find where they jump."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from .._numerics.batched import Array
from ..curves import MAX_CUTS, Spline, Steps

#: A function is looked at in this many places, out to this many of the readings' ranges beyond.
_PROBES, _BEYOND = 6001, 1.0


@dataclass(frozen=True)
class Curve:
    """A column's terms. They are functions of the user's own values, whatever a pipeline does."""

    #: The column, as ``curves`` refers to it.
    key: Any
    stated: Callable[[Array], Any]
    #: The model's value is intercept + slope × the user's.
    intercept: float = 0.0
    slope: float = 1.0
    names: tuple[str, ...] = ()
    #: For a noisy column: where its terms jump, and the range beyond which they are held level.
    jumps: tuple[float, ...] = ()
    domain: tuple[float, float] = (-np.inf, np.inf)

    def __call__(self, values: Array) -> Array:
        """The terms at the model's values, with shape (terms, n)."""
        own = self._to_user(values)
        terms = self._terms(own)
        finite = np.isfinite(terms).all(axis=0)
        if self.names and not finite.all():
            raise ValueError(
                f"The curve of {self.key!r} is not finite at {own[~finite][0]:g}. Correct that "
                "value, or leave it out."
            )
        if not finite.all():
            raise ValueError(
                f"The curve of {self.key!r} is not finite at {own[~finite][0]:g}. Give a function "
                "that is finite at every value, such as lambda x: np.log(np.maximum(x, 0.1)). For "
                "an error that multiplies, log the reading and state the error on that scale."
            )
        return terms

    def held(self, centre: float, scale: float, standardised: Array) -> Array:
        """The terms at any true value that an integral may try."""
        own = (centre - self.intercept) / self.slope + scale / self.slope * standardised
        return self._terms(np.clip(own, *self.domain))

    def _to_user(self, values: Array) -> Array:
        own = (values - self.intercept) / self.slope
        if (self.intercept, self.slope) == (0, 1):
            return own
        # The way back from a scaler must not take a value off a cut.
        digits = 12 - np.log10(abs(self.intercept / self.slope) + abs(1 / self.slope))
        return np.round(own, int(digits))

    def _terms(self, own: Array) -> Array:
        try:
            with np.errstate(all="ignore"):
                terms = np.asarray(self.stated(own.copy())).astype(float, casting="same_kind")
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"The curve of {self.key!r} failed on an array of {len(own):,} values: {error}. "
                "Give a function of NumPy arrays, such as np.exp, that returns numbers."
            ) from error
        if terms.ndim not in (1, 2) or len(terms) != len(own) or not terms.size:
            raise ValueError(
                f"The curve of {self.key!r} gave the shape {terms.shape} for {len(own):,} values. "
                "Return one row a value: (n,) or (n, k), as np.column_stack does."
            )
        return terms.T if terms.ndim == 2 else terms[None]

    def fitted(self, name: str, values: Array, weights: Array, noisy: bool) -> "Curve":
        own = self._to_user(values)
        match self.stated:
            case Spline() as spline:
                knots = _knots(name, spline, own, weights)
                names = tuple(name + "'" * j for j in range(len(knots) - 1))
                return replace(self, stated=Spline(knots), names=names)
            case Steps() as steps:
                cuts = _cuts(name, steps, own)
                names = tuple(f"{name}[{a:.15g}, {b:.15g})" for a, b in pairwise([*cuts, np.inf]))
                return replace(self, names=names, jumps=cuts)
        terms = self(values)
        half = np.flatnonzero(own <= np.median(own))[::-1]
        if not np.allclose(self(values[half]), terms[:, half], 1e-5, 1e-9 * np.abs(terms).max()):
            raise ValueError(
                f"The curve of {name!r} gives a value other terms among other values, as "
                "x - x.mean() or a quantile would. Write such constants into it as numbers."
            )
        label = getattr(self.stated, "__name__", "")
        label = f"{label if label.isidentifier() else 'f'}({name})"
        names = tuple(f"{label}[{j}]" for j in range(len(terms))) if len(terms) > 1 else (label,)
        if columns := list(getattr(self.stated(own[:2].copy()), "columns", [])):
            names = tuple(f"{name}[{column}]" for column in columns)
        return replace(self._explored(own.min(), own.max()) if noisy else self, names=names)

    def _explored(self, low: float, high: float) -> "Curve":
        x = np.linspace(low - _BEYOND * (high - low), high + _BEYOND * (high - low), _PROBES)
        undefined = x[~np.isfinite(self._terms(x)).all(axis=0)]
        self(self.intercept + self.slope * x[(low < x) & (x < high)])
        # Stopping halfway to the edge keeps clear of a pole there, such as the logarithm's.
        step, below, above = x[1] - x[0], undefined[undefined < low], undefined[undefined > high]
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
    knots, low, high = np.asarray(spline.knots, dtype=float), values.min(), values.max()
    if knots.ndim:
        if not (low < knots[1] and knots[-2] < high):
            raise ValueError(
                f"The spline of {name!r} has the knots {knots.tolist()}, but the values run from "
                f"{low:g} to {high:g}. Place the knots among them, in the column's own units."
            )
        return knots.tolist()
    count = int(knots)
    tail = 0.1 if count == 3 else 0.05 if count < 7 else 0.025
    # The nudge keeps the rounding of the weights' sums from deciding a tie.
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
    """Where a change between two probes dwarfs the changes on either side."""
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
