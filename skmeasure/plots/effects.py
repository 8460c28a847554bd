"""Displays for a paper, of corrected effects beside the naive ones."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from .._docstrings import documented
from .._input.survey_design import DESIGN
from .._numerics.batched import Array
from .._study.study import on_one_scale
from .._text import listing
from .._tools.effect_table import CORRECTED_COLUMNS, NAIVE_COLUMNS, TREND_TITLE, effect_table
from .._tools.effects import curve_report, effect_name
from .._tools.pooling import results_of
from .._tools.results import Results
from .._tools.variable import Variable
from ..error_statements import Column
from ..report import Report
from .display import CORRECTED, NAIVE, Display, band, ratio_axis, whiskers

if TYPE_CHECKING:
    from matplotlib.axes import Axes


#: A rug with more marks than this would be a solid bar.
_RUG_ROWS = 400


@documented
@dataclass(repr=False)
class EffectCurveDisplay(Display):
    """The corrected curve of one covariate against the naive one, each with its band.

    Parameters
    ----------
    name : str
        The covariate's name.
    corrected : Report
        From :func:`effect_curve`.
    naive : Report
        The same curve of the naive fit.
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
        outcome: Any = None,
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
        if unknown := set(fit_params) - set(DESIGN):
            raise TypeError(f"from_estimator got unexpected arguments: {listing(sorted(unknown))}.")
        fits = results_of(model)
        first = fits[0]
        variable = first.variable(column)
        if reference is None and not first.family.has_intercept:
            reference = variable.mean
        rug = None
        if reference is not None:
            sample_weight = first.weights_of(X, fit_params.get("sample_weight"))
            readings, _ = first.readings(first.read_rows(X, sample_weight), variable, sample_weight)
            values, rug = _values_and_rug(variable, np.sort(readings), values, reference)
        corrected = curve_report(fits, column, values, reference, at, level, outcome)
        naive_fits = [fit.as_naive() for fit in fits]
        naive = curve_report(naive_fits, column, values, reference, at, level, outcome)
        label = _curve_label(first, corrected, reference)
        if not at and variable.has_interaction:
            label += "\n(other columns at their means)"
        return cls(variable.name, corrected, naive, reference, rug, label).plot(ax)

    def _draw_curve(self, ax: "Axes", is_ratio: bool) -> None:
        values = self.corrected["value"]
        estimate = list(self.corrected.columns)[1]
        ax.plot(values, self.naive[estimate], color=NAIVE, ls="--", label="naive")
        # The naive limits are dotted, as two shaded bands would merge into one grey.
        for limit, label in (("lower", "naive limits"), ("upper", None)):
            ax.plot(values, self.naive[limit], color=NAIVE, ls=":", lw=0.9, label=label)
        curve = self.corrected
        limits = curve["lower"], curve["upper"]
        band(ax, values, curve[estimate], *limits, is_ratio, label="corrected")

    def _draw_classes(self, ax: "Axes", is_ratio: bool) -> None:
        """Give each class a colour, in which its naive curve is dashed."""
        curves = self.corrected
        names = list(curves.columns)[1:]
        for j, label in enumerate(dict.fromkeys(curves["class"].tolist())):
            rows = curves["class"] == label
            values, estimates, lower, upper = (curves[name][rows] for name in names)
            band(ax, values, estimates, lower, upper, is_ratio, f"C{j}", label=f"y = {label}")
            ax.plot(values, self.naive[names[1]][rows], color=f"C{j}", ls="--", lw=0.9)
        ax.plot([], [], color="0.4", ls="--", lw=0.9, label="naive")

    def _draw(self, ax: "Axes") -> None:
        is_ratio = self.reference is not None and "ratio" in self.label
        draw = self._draw_classes if "class" in self.corrected.columns else self._draw_curve
        draw(ax, is_ratio)
        ax.set_xlabel(self.name, parse_math=False)
        ax.set_ylabel(self.label, parse_math=False)
        if self.reference is not None:
            null_effect = 1.0 if is_ratio else 0.0
            ax.axhline(null_effect, color="0.4", lw=0.8, zorder=0)
            ax.plot(self.reference, null_effect, "o", mfc="white", mec="0.2", zorder=3)
            if is_ratio:
                ratio_axis(ax, "y")
        if self.rug is not None:
            along_axis = ax.get_xaxis_transform()
            ax.vlines(self.rug, 0, 0.025, transform=along_axis, color="0.2", lw=0.6, alpha=0.3)


def _values_and_rug(
    variable: Variable, readings: Array, values: Any, reference: float
) -> tuple[Any, Array | None]:
    """Choose a ratio curve's values, unless they are given, and a rug of the sorted readings."""
    # In a two-phase fit the readings may not be in the true values' units.
    same_units = on_one_scale(readings, variable.mean, variable.sd)
    if values is None:
        values = np.sort(np.append(variable.grid(400), reference))
        if same_units:
            low, high = np.quantile(readings, [0.005, 0.995])
            values = values[(min(low, reference) <= values) & (values <= max(high, reference))]
    if not same_units:
        return values, None
    rug = readings[:: 1 + len(readings) // _RUG_ROWS]
    return values, rug[(np.min(values) <= rug) & (rug <= np.max(values))]


def _curve_label(fit: Results, curve: Report, reference: float | None) -> str:
    if reference is not None:
        return f"{effect_name(fit.family)} against {reference:g}"
    mean = f"mean {fit.outcome_name.noun}"
    label = "probability of the event" if "probability" in curve.columns else mean
    label = "risk" if fit.family.is_risk else label
    if "class" in curve.columns:
        label = "probability of the class"
    return label if fit.estimator.offset is None else f"{label} at an offset of zero"


@documented
@dataclass(repr=False)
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
        quantiles: Mapping[Column, Any] | None = None,
        labels: Mapping[Column, str] | None = None,
        at: Mapping[Column, Any] | None = None,
        level: float = 0.95,
        ax: "Axes | None" = None,
    ) -> Self:
        """Draw the rows of a fitted model's :func:`effect_table`.

        Parameters
        ----------
        per : dict, optional
            From a column to its step, as in :func:`effect_table`.
        quantiles : dict, optional
            From a column to its number of bands, as in :func:`effect_table`.
        labels : dict, optional
            From a column to the name to show, as in :func:`effect_table`.

        Returns
        -------
        ForestDisplay
            The drawn display.
        """
        table = effect_table(model, per, quantiles=quantiles, labels=labels, at=at, level=level)
        return cls(table).plot(ax)

    def _figure_size(self) -> tuple[float, float]:
        printed = self.report.formatted or {}
        # Long labels widen the figure, and do not squeeze the intervals.
        longest = max(map(len, printed["variable"])) + max(map(len, printed["comparison"]))
        return max(6.4, 4.4 + 0.08 * longest), 1.3 + 0.32 * len(printed["variable"])

    def _draw(self, ax: "Axes") -> None:
        printed = self.report.formatted or {}
        title = list(printed)[list(printed).index("comparison") + 1]
        is_ratio = "ratio" in title
        null_effect = 1.0 if is_ratio else 0.0
        # The printed table has a line for each reference level, which the columns of numbers lack.
        is_reference = np.char.endswith(printed[title], "(reference)")
        lines = np.arange(len(is_reference))
        series = (
            ("corrected", CORRECTED_COLUMNS, CORRECTED, -0.15, "o"),
            ("naive", NAIVE_COLUMNS, NAIVE, 0.15, "s"),
        )
        limits = [null_effect]
        for label, names, colour, shift, marker in series:
            numbers = np.array([self.report[name] for name in names])
            estimable = np.isfinite(numbers).all(axis=0)
            if label == "corrected":  # An unbounded interval has a p-value.
                estimable |= np.isfinite(self.report["p_value"])
            estimates = numbers[0, estimable]
            y = lines[~is_reference][estimable] + shift
            lower, upper = whiskers(ax, y, numbers[:, estimable], colour, is_ratio)
            ax.plot(estimates, y, marker, color=colour, ms=4.5, label=label)
            limits += [*lower, *upper]
        at_null = np.full(is_reference.sum(), null_effect)
        ax.plot(at_null, lines[is_reference], "o", mfc="white", mec="0.4", ms=4.5)
        ax.axvline(null_effect, color="0.4", lw=0.8, zorder=0)
        for line in lines[np.equal(printed[title], "not estimable")]:
            ax.text(null_effect, line, " not estimable", va="center", color="0.4")
        # The test for trend goes beside the lowest band's marker, on the side with more room.
        has_room_above = max(limits) * min(limits) > 1 if is_ratio else max(limits) > -min(limits)
        for line, p_value in enumerate(printed.get(TREND_TITLE, ())):
            if p_value:
                ax.annotate(
                    f"{TREND_TITLE} {p_value}",
                    (null_effect, line),
                    xytext=(8 if has_room_above else -8, 0),
                    textcoords="offset points",
                    ha="left" if has_room_above else "right",
                    va="center",
                    color="0.4",
                )
        cells = zip(printed["variable"], printed["comparison"], strict=True)
        labels = [f"{name}: {comparison}" for name, comparison in cells]
        if "class" in printed:
            labels = [
                f"y = {y}, {label}" for y, label in zip(printed["class"], labels, strict=True)
            ]
        for line in lines[is_reference]:
            labels[line] += " (reference)"
        ax.set_yticks(lines, labels, parse_math=False)
        ax.set_ylim(len(lines) - 0.4, -0.6)
        ax.set_xlabel(title)
        if is_ratio:
            ratio_axis(ax, "x")

    def _legend(self, ax: "Axes") -> None:
        ax.legend(frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
