"""Divide a variable's true distribution into bands, such as fifths, and average within them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from numbers import Integral
from typing import Any, Self

import numpy as np

from .._inference.true_distribution import Distribution, LatentDistribution, SamplingError
from .._numerics.batched import Array
from .._numerics.cells import ROUNDING, Cells
from .results import Results
from .variable import Variable

MAX_BANDS = 20
#: The cells cannot resolve a band that holds less than this share of the distribution.
_MIN_SHARE = 0.01


@dataclass(frozen=True)
class Bands:
    """The bands of one column. A value at a limit is in the band below it."""

    name: str
    #: Shape (bands + 1,): the cumulative probabilities at their limits, from 0 to 1.
    edges: Array
    #: Shape (bands + 1,): the limits in the user's units, from −∞ to ∞.
    limits: Array
    #: Shape (bands,): their medians, which are the scores in the test for trend.
    medians: Array
    #: Shape (bands,): whether all of a band has one value.
    is_atom: Array
    #: Whether ties moved the edges visibly from those that were asked for.
    has_ties: bool

    @classmethod
    def of(cls, fits: Sequence[Results], name: str, stated: Any) -> Self:
        """``stated`` is an entry of ``quantiles``. Pooled fits share the first one's edges."""
        cuts = _read_cuts(name, stated)
        first = cells_of(fits[0], name, cuts)
        _refuse_heaped_readings(fits[0], name, first, cuts)
        edges = _edges(name, first, cuts)
        middles = (edges[:-1] + edges[1:]) / 2
        by_fit = [first, *(cells_of(fit, name, edges[1:-1]) for fit in fits[1:])]
        limits = np.mean([cells.highs[cells.containing(edges[1:-1])] for cells in by_fit], axis=0)
        medians = np.mean([cells.means[cells.containing(middles)] for cells in by_fit], axis=0)
        lowest, highest = _outer_cells(first, edges)
        has_ties = len(limits) < len(cuts) or np.abs(edges[1:-1] - cuts).max() > _MIN_SHARE
        is_atom = first.lows[lowest] == first.highs[highest]
        return cls(name, edges, np.r_[-np.inf, limits, np.inf], medians, is_atom, bool(has_ties))

    def __len__(self) -> int:
        return len(self.medians)

    @property
    def shares(self) -> Array:
        return np.diff(self.edges)

    @property
    def trend(self) -> Array:
        """The weights on the bands' means that give their least-squares slope on the medians."""
        scores = self.medians - self.shares @ self.medians
        return self.shares * scores / (self.shares @ scores**2)

    @cached_property
    def labels(self) -> list[str]:
        """Such as "Q2, over 12.3 to 15.1"."""
        inner = self.limits[1:-1]
        gap = np.diff(inner if len(inner) > 1 else self.medians).min()
        # Two digits of the narrowest band's width tell its limits apart.
        decimals = 1 - int(np.floor(np.log10(gap))) if gap > 0 else 6

        def text(value: float) -> str:
            return f"{round(float(value), decimals) + 0.0:.12g}"

        labels = []
        for k, (low, high) in enumerate(pairwise(self.limits)):
            if self.is_atom[k]:
                words = text(self.medians[k])
            elif k == 0:
                words = f"up to {text(high)}"
            elif k == len(self) - 1:
                words = f"over {text(low)}"
            else:
                words = f"over {text(low)} to {text(high)}"
            labels.append(f"Q{k + 1}, {words}")
        return labels


@dataclass(frozen=True)
class BandMeans:
    """A column's part in each term of one fit, averaged within its bands."""

    distribution: Distribution
    variable: Variable
    edges: Array
    #: The distribution, in the user's units.
    cells: Cells
    #: Shape (cells, terms): the column's factor in each term.
    factors: Array

    @classmethod
    def of(cls, fit: Results, bands: Bands) -> Self:
        variable = fit.variable(bands.name)
        cells = cells_of(fit, bands.name, bands.edges[1:-1])
        # A deconvolved tail may pass the end of a function's domain. The fit held it level there.
        values = np.clip(cells.means, *variable.curve.domain) if variable.curve else cells.means
        factors = fit.factors(variable, values)
        return cls(fit.distribution(variable), variable, bands.edges, cells, factors)

    def averaged(self, band_weights: Array) -> Array:
        """Sum the bands' mean factors, with weights of shape (sums, bands), to (sums, terms)."""
        # A cell that straddles an edge is shared between its two bands.
        below = np.clip(self.edges[:, None], self.cells.starts, self.cells.ends)
        shares = np.diff(below, axis=0) / np.diff(self.edges)[:, None]
        # In a difference, a factor that does not vary must cancel exactly, or it would be tested
        # for being estimable.
        totals = band_weights.sum(axis=1, keepdims=True).round(9)
        return band_weights @ shares @ (self.factors - self.factors[0]) + totals * self.factors[0]

    def sampling_error(self, band_weights: Array, coefficients: Array) -> SamplingError:
        """Return the distribution's part in the error of some weighted sums of the bands' means.

        The sums have weights of shape (sums, bands), and coefficients of shape (sums, terms). A
        band mean's influence function is the curve, held level beyond the band, over its share.
        """
        curves = coefficients @ self.factors.T  # Shape (sums, cells).
        lowest, highest = _outer_cells(self.cells, self.edges)
        held = np.clip(np.arange(len(self.factors)), lowest[:, None], highest[:, None])
        influence = np.einsum("sb,sbc->sc", band_weights / np.diff(self.edges), curves[:, held])
        values = self.variable.to_model(self.cells.means)
        return self.distribution.sampling_error(influence, values, self.cells.shares)


def cells_of(fit: Results, name: str, cuts: Array) -> Cells:
    """Return a column's distribution in the user's units, whose order a scaler may reverse."""
    variable = fit.variable(name)
    cells = fit.distribution(variable).cells(cuts if variable.slope > 0 else 1 - cuts)
    return cells.transformed(-variable.intercept / variable.slope, 1 / variable.slope)


def _outer_cells(cells: Cells, edges: Array) -> tuple[Array, Array]:
    """Return the first and the last cell of each band."""
    return cells.containing(edges[:-1] + 2 * ROUNDING), cells.containing(edges[1:])


def _read_cuts(name: str, stated: Any) -> Array:
    """Return the cumulative probabilities between the bands."""
    if isinstance(stated, Integral) and 2 <= int(stated) <= MAX_BANDS:
        return np.arange(1, int(stated)) / int(stated)
    cuts = np.asarray(stated)
    if cuts.ndim == 1 and cuts.dtype.kind in "iuf":
        cuts = cuts[(cuts != 0) & (cuts != 1)]
        shares = np.diff(np.r_[0, cuts, 1])
        if 2 <= len(shares) <= MAX_BANDS and (shares > _MIN_SHARE - ROUNDING).all():
            return cuts
    raise ValueError(
        f"quantiles for {name!r} must be a number of bands from 2 to {MAX_BANDS}, or the rising "
        f"probabilities between them, such as [0.25, 0.75], with at least {_MIN_SHARE:.0%} in each "
        f"band; got {stated!r}. To compare values of the column, use per."
    )


def _refuse_heaped_readings(fit: Results, name: str, true: Cells, cuts: Array) -> None:
    """Refuse a cut within a floor or a ceiling of the readings that the fit has smoothed away."""
    variable = fit.variable(name)
    distribution = fit.distribution(variable)
    is_smoothed = isinstance(distribution, LatentDistribution) and distribution.smooths_heaps
    if not is_smoothed or variable.predictor.recording.is_censored:
        return
    readings = cells_of(fit.as_naive(), name, cuts)
    for end, inner in ((0, cuts[0]), (-1, 1 - cuts[-1])):
        share = readings.shares[end]
        is_heap = readings.lows[end] == readings.highs[end] and share > inner + _MIN_SHARE
        if is_heap and true.lows[end] < true.highs[end]:
            outside = np.array([share + _MIN_SHARE / 2, (1 + share) / 2])
            example = np.sort(1 - outside if end else outside).round(2).tolist()
            raise ValueError(
                f"{name!r} reads {readings.means[end]:.6g} in {share:.0%} of the sample. The fit "
                "takes its true values to be smooth, so a limit among those ties would mean "
                "nothing. If they are true zeros, state the error as Multiplicative; if they are "
                "at a detection limit, as Censored. Or keep them in one band, with "
                f"quantiles={{{name!r}: {example}}}."
            )


def _edges(name: str, cells: Cells, cuts: Array) -> Array:
    """Move each cut to the end of its cell, so that no tie is split, and drop the empty bands."""
    if len(cells.ends) <= len(cuts):
        raise ValueError(
            f"{name!r} has only {len(cells.ends)} distinct values, too few for {len(cuts) + 1} "
            "bands. Ask for fewer, or compare its values with per."
        )
    # The greatest value can have no band above it, so a cut within it falls below it.
    last_cells = np.unique(np.minimum(cells.containing(cuts), len(cells.ends) - 2))
    if len(last_cells) == 1 < len(cuts):
        heap = np.argmax(cells.shares)
        below = cells.starts[heap]
        above = cells.ends[heap]
        split = (above + 1) / 2 if 1 - above > below else below / 2
        example = sorted(round(float(p), 3) for p in (split, (below + above) / 2))
        can_split = np.diff(np.r_[0, example, 1]).min() >= _MIN_SHARE
        advice = f"; or split the other values, with {{{name!r}: {example}}}" if can_split else ""
        raise ValueError(
            f"{name!r} is {cells.means[heap]:.6g} in {cells.shares[heap]:.0%} of the sample, so "
            f"its ties leave only 2 of the {len(cuts) + 1} bands. Take those two, with "
            f"quantiles={{{name!r}: 2}}{advice}."
        )
    return np.r_[0, cells.ends[last_cells], 1]
