"""A paper's figures: corrected effects beside the naive ones."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from .._docstrings import documented
from .._numerics.batched import Array
from .._study.study import on_one_scale
from .._text import listing
from .._tools.effect_table import effect_table
from .._tools.effects import along, effect_curve, effect_name, reference_for
from .._tools.pooling import as_naive, members
from .._tools.refitting import final_step
from .._tools.results import locate, readings_of, rows_for
from ..error_statements import Column
from ..report import Report
from .display import CORRECTED, NAIVE, Display, band

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_RUG_ROWS = 400


@documented
@dataclass
class EffectCurveDisplay(Display):
    """The corrected curve of one covariate against the naive one, each with its band.

    Parameters
    ----------
    name : str
        The covariate's name.
    corrected : Report
        From :func:`effect_curve`.
    naive : Report
        The same for the naive fit.
    reference : float, optional
        The value against which they are odds ratios, drawn on a logarithmic axis.
    rug : ndarray, optional
        Readings to mark along the axis.
    label : str, default="probability of the event"
        What the curve is. A ratio has a logarithmic axis.

    Examples
    --------
    >>> import skmeasure as sm
    >>> data = sm.datasets.make_stoklosa(2000, random_state=0)
    >>> X, y = data.data, data.target
    >>> model = sm.LandweberFridmanClassifier(error_variance=0.3, quadratic=True)
    >>> model = model.fit(X, y)
    >>> sm.EffectCurveDisplay.from_estimator(model, X, 0).ax_.get_ylabel()
    'probability of the event'
    """

    name: str
    corrected: Report
    naive: Report
    reference: float | None = None
    rug: Array | None = None
    label: str = "probability of the event"

    @classmethod
    @documented
    def from_estimator(
        cls,
        model: Any,
        X: Any,
        y: Any = None,
        column: Column | None = None,
        *,
        values: Any = None,
        reference: float | None = None,
        at: Mapping[Column, Any] | None = None,
        level: float = 0.95,
        ax: "Axes | None" = None,
        **fit_params: Any,
    ) -> Self:
        """Draw a fitted model beside its own naive fit, which has its weights and design.

        Parameters
        ----------
        X : data frame or array of shape (n_rows, n_columns)
            The rows whose readings make the rug of a ratio curve.
        y : array of shape (n_rows,), optional
            Not used. The column may take its place, as in ``from_estimator(model, X, "bmi")``.
        values : sequence of float, optional
            True values. By default, 100 points across the training range; for a ratio curve, across
            the middle 99% of the readings.
        reference : float, optional
            Draws the odds ratio against this value, on a logarithmic axis and with a rug.
        **fit_params : dict
            The rug leaves out the rows whose ``sample_weight`` is 0. ``clusters`` and ``strata``
            are not needed.

        Returns
        -------
        EffectCurveDisplay
            The drawn display.
        """
        if column is None:
            if not isinstance(y, str | Integral | tuple):
                raise TypeError("from_estimator needs the column whose curve it is to draw.")
            column = cast(Column, y)
        first, rug = members(model)[0], None
        variable, last = locate(first, column), final_step(first)
        j, terms = variable.position, last._fit.builder.terms
        reference = reference_for(first, variable, reference)
        if unknown := set(fit_params) - {"sample_weight", "clusters", "strata"}:
            raise TypeError(f"from_estimator got unexpected arguments: {listing(sorted(unknown))}.")
        if reference is not None:
            sample_weight = fit_params.get("sample_weight")
            table = rows_for(first, X, sample_weight)
            readings = np.sort(readings_of(first, table, variable, sample_weight)[0])
            whole = np.append(along(first, variable, 400), reference)
            low, high = np.quantile(readings, [0.005, 0.995])
            # A two-phase fit's reading may be on a scale of its own.
            alike = on_one_scale(
                variable.to_model(readings), last.variable_means_[j], terms.scale[j]
            )
            if values is None:
                inside = (min(low, reference) <= whole) & (whole <= max(high, reference))
                values = np.sort(whole[inside | (not alike)])
            if alike:
                rug = readings[:: 1 + len(readings) // _RUG_ROWS]
                rug = rug[(np.min(values) <= rug) & (rug <= np.max(values))]
        corrected, plain = (
            effect_curve(each, column, values, reference=reference, at=at, level=level)
            for each in (model, as_naive(model))
        )
        family = last._fit.builder.family
        label = "probability of the event" if "probability" in corrected.columns else "mean outcome"
        label += " at an offset of zero" * (last.offset is not None)
        label = label if reference is None else f"{effect_name(family)} against {reference:g}"
        owners = ({terms.parents[f] for f in term} for term in terms.products)
        if not at and any(j in own and len(own) > 1 for own in owners):
            label += "\n(other columns at their means)"
        return cls(variable.name, corrected, plain, reference, rug, label).plot(ax)

    def _draw(self, ax: "Axes") -> None:
        values, middle = self.corrected["value"], list(self.corrected.columns)[1]
        ax.plot(values, self.naive[middle], color=NAIVE, ls="--", label="naive")
        # Two shaded bands would merge into one grey.
        ax.plot(
            values,
            np.transpose([self.naive["lower"], self.naive["upper"]]),
            color=NAIVE,
            ls=":",
            lw=0.9,
        )
        band(ax, values, self.corrected, middle, color=CORRECTED, label="corrected")
        ax.set_xlabel(self.name, parse_math=False)
        ax.set_ylabel(self.label)
        if self.reference is not None:
            null = float(is_ratio := "ratio" in self.label)
            ax.axhline(null, color="0.4", lw=0.8, zorder=0)
            ax.plot(self.reference, null, "o", mfc="white", mec="0.2", zorder=3)
            if is_ratio:
                ax.set_yscale("log")
                _log_ticks(ax.yaxis, *ax.get_ylim())
        if self.rug is not None:
            ax.vlines(
                self.rug,
                0,
                0.025,
                transform=ax.get_xaxis_transform(),
                color="0.2",
                lw=0.6,
                alpha=0.3,
            )


def _log_ticks(axis: Any, low: float, high: float) -> None:
    """Plain numbers on a logarithmic axis, which by default has powers of ten or none."""
    from matplotlib import ticker

    subs = (1,) if high > 300 * low else (1, 2, 5) if high > 20 * low else (1, 1.5, 2, 3, 5, 7)
    narrow = ticker.MaxNLocator(6, steps=[1, 2, 5, 10])
    axis.set_major_locator(ticker.LogLocator(subs=subs) if high > 4 * low else narrow)
    axis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    axis.set_minor_locator(ticker.NullLocator())


@documented
@dataclass
class ForestDisplay(Display):
    """Every predictor's corrected effect beside the naive one, with their intervals.

    Parameters
    ----------
    report : Report
        From :func:`effect_table`.

    Examples
    --------
    >>> import skmeasure as sm
    >>> data = sm.datasets.make_stoklosa(2000, random_state=0)
    >>> model = sm.LandweberFridmanClassifier(error_variance=0.3).fit(data.data, data.target)
    >>> sm.ForestDisplay.from_estimator(model, per={0: "sd"}).ax_.get_xlabel()
    'odds ratio (95% CI)'
    """

    report: Report

    @classmethod
    @documented
    def from_estimator(
        cls,
        model: Any,
        per: Mapping[Column, Any] | None = None,
        *,
        at: Mapping[Column, Any] | None = None,
        level: float = 0.95,
        ax: "Axes | None" = None,
    ) -> Self:
        """Draw the rows of a fitted model's :func:`effect_table`.

        Parameters
        ----------
        per : dict, optional
            From a column to its step, as there.

        Returns
        -------
        ForestDisplay
            The drawn display.
        """
        return cls(effect_table(model, per, at=at, level=level)).plot(ax)

    def _figure_size(self) -> tuple[float, float]:
        return 6.4, 1.3 + 0.32 * len((self.report.formatted or {})["variable"])

    def _draw(self, ax: "Axes") -> None:
        report, shown = self.report, self.report.formatted or {}
        title = list(shown)[2]
        is_ratio, is_reference = "ratio" in title, np.char.endswith(shown[title], "(reference)")
        places, null = np.arange(len(is_reference)), float(is_ratio)
        series = (
            ("corrected", ("estimate", "lower", "upper"), CORRECTED, -0.15, "o"),
            ("naive", ("naive", "naive_lower", "naive_upper"), NAIVE, 0.15, "s"),
        )
        ends = [null]
        for label, names, colour, nudge, marker in series:
            numbers = np.array([report[name] for name in names])
            known = np.isfinite(numbers).all(axis=0)
            (middle, lower, upper), y = numbers[:, known], places[~is_reference][known] + nudge
            ax.hlines(y, lower, upper, color=colour)
            ax.plot(middle, y, marker, color=colour, ms=4.5, label=label)
            ends += [*lower, *upper]
        ax.plot(
            np.full(is_reference.sum(), null),
            places[is_reference],
            "o",
            mfc="white",
            mec="0.4",
            ms=4.5,
        )
        ax.axvline(null, color="0.4", lw=0.8, zorder=0)
        for place in places[np.equal(shown[title], "not estimable")]:
            ax.text(null, place, " not estimable", va="center", color="0.4")
        rows = zip(shown["variable"], shown["comparison"], is_reference, strict=True)
        labels = [f"{name}: {words}{' (reference)' * bool(flag)}" for name, words, flag in rows]
        ax.set_yticks(places, labels, parse_math=False)
        ax.set_ylim(len(places) - 0.4, -0.6)
        ax.set_xlabel(title)
        if is_ratio:
            ax.set_xscale("log")
            _log_ticks(ax.xaxis, min(ends), max(ends))

    def _legend(self, ax: "Axes") -> None:
        ax.legend(frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
