"""Displays of one coefficient across methods, assumed errors or iterations."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from .._docstrings import documented
from .._input.survey_design import DESIGN
from .._numerics.batched import Array
from .._text import listing
from .._tools.comparison import PARTLY_CORRECTED, UNSTABLE, compare
from .._tools.refitting import copy_with, with_one_method
from .._tools.results import final_step, require_design
from .._tools.sensitivity import sensitivity
from .._tools.sensitivity_report import SensitivityReport
from ..report import Report
from .display import CORRECTED, NAIVE, Display, band, ratio_axis, whiskers, within_view

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _term_rows(report: Report, term: str | None) -> tuple[str, dict[str, Array]]:
    """Return a term's name, and the columns of a report's rows for it: one row for each fit."""
    terms = list(dict.fromkeys(report["term"].tolist()))
    term = terms[_term_index(terms, term)]
    rows = {name: report[name][report["term"] == term] for name in report.columns}
    # The columns before "term" identify the fit.
    labels = list(rows)[: list(rows).index("term")]
    fits = list(zip(*(rows[label].tolist() for label in labels), strict=True))
    if len(set(fits)) < len(fits):
        raise ValueError(f"Several terms are called {term!r}. Rename the column of that name.")
    return term, rows


def _term_index(terms: list[str], term: str | None) -> int:
    """Find a term by its name. The default is the first after any intercept."""
    if term is None:
        return 1 if terms[0] == "intercept" and len(terms) > 1 else 0
    if term not in terms:
        raise ValueError(f"{term!r} is not a term of the model: {listing(terms, 40)}.")
    return terms.index(term)


@documented
@dataclass(repr=False)
class ComparisonDisplay(Display):
    """One term's estimate and interval by each method.

    Parameters
    ----------
    report : Report
        From :func:`compare`.

    Examples
    --------
    >>> import skmeasure as sm
    >>> data = sm.datasets.make_stoklosa(2000, random_state=0)
    >>> X, y = data.data, data.target
    >>> model = sm.LandweberFridmanClassifier(error_variance=0.3, quadratic=True)
    >>> models = [sm.NaiveClassifier(quadratic=True), model]
    >>> sm.ComparisonDisplay.from_estimators(models, X, y).ax_.get_xlabel()
    'coefficient of x0'
    """

    report: Report
    term: str | None = None

    @classmethod
    @documented
    def from_estimators(
        cls,
        models: Any,
        X: Any,
        y: Any = None,
        *,
        term: str | None = None,
        ax: "Axes | None" = None,
        **options: Any,
    ) -> Self:
        """Fit a copy of each model, and draw them together.

        Parameters
        ----------
        models : list, or dict from label to model
            Classifiers or pipelines.
        **options : dict
            For :func:`compare`, such as ``sample_weight``.

        Returns
        -------
        ComparisonDisplay
            The drawn display.
        """
        return cls(compare(models, X, y, **options), term).plot(ax)

    def _draw(self, ax: "Axes") -> None:
        term, rows = _term_rows(self.report, self.term)
        lines = np.arange(len(rows["method"]))
        whiskers(ax, lines, np.array([rows["estimate"], rows["lower"], rows["upper"]]), CORRECTED)
        ax.plot(rows["estimate"], lines, "o", color=CORRECTED)
        along_axis = ax.get_yaxis_transform()
        for line in lines[rows["status"] != "ok"]:
            ax.text(0.02, line, rows["status"][line], transform=along_axis, va="bottom")
        ax.set_yticks(lines, rows["method"].tolist(), parse_math=False)
        ax.set_ylim(len(lines) - 0.5, -0.5)
        ax.set_xlabel(f"coefficient of {term}", parse_math=False)


@documented
@dataclass(repr=False)
class SensitivityDisplay(Display):
    """One term along a range of assumed errors, or over a grid of misclassification.

    Parameters
    ----------
    report : Report
        From :func:`sensitivity`.
    term : str, optional
        The name of the coefficient or the effect. By default, the first that the report prints.
    effect : bool, default=False
        Whether to draw the effect that the report prints, such as an odds ratio, in place of the
        coefficient. A ratio has a logarithmic axis.

    Examples
    --------
    >>> import skmeasure as sm
    >>> data = sm.datasets.make_stoklosa(2000, random_state=0)
    >>> X, y = data.data, data.target
    >>> model = sm.LandweberFridmanClassifier(error_variance=0.3, quadratic=True)
    >>> sm.SensitivityDisplay.from_estimator(model, X, y, scales=[0, 1]).ax_.get_ylabel()
    'coefficient of x0'
    """

    report: Report
    term: str | None = None
    effect: bool = False

    @classmethod
    @documented
    def from_estimator(
        cls,
        model: Any,
        X: Any,
        y: Any = None,
        *,
        term: str | None = None,
        effect: bool = False,
        ax: "Axes | None" = None,
        **options: Any,
    ) -> Self:
        """Fit copies of a model along a range of errors, and draw them.

        Parameters
        ----------
        term : str, optional
            The name of the coefficient or the effect. By default, the first that is printed.
        effect : bool, default=False
            Whether to draw an effect, such as an odds ratio, in place of a coefficient.
        **options : dict
            For :func:`sensitivity`, such as ``scales`` or ``per``.

        Returns
        -------
        SensitivityDisplay
            The drawn display.
        """
        return cls(sensitivity(model, X, y, **options), term, effect).plot(ax)

    def _draw(self, ax: "Axes") -> None:
        report = self.report
        is_ratio = False
        if not self.effect:
            first = report.first_term if isinstance(report, SensitivityReport) else None
            term, rows = _term_rows(report, self.term or first)
            label = f"coefficient of {term}"
        elif isinstance(report, SensitivityReport):
            _, rows = _term_rows(report.effects, self.term)
            label = f"{report.effect_name}\n{rows['variable'][0]}: {rows['comparison'][0]}"
            is_ratio = "ratio" in report.effect_name
        else:
            raise ValueError(
                "effect=True needs the report of sensitivity, for a model with a slope."
            )
        ax.set_ylabel(label, parse_math=False)
        rows = _without_unstable(rows)
        draw = _draw_scales if "scale" in rows else _draw_grid
        draw(ax, rows, is_ratio)
        if is_ratio:
            ax.axhline(1, color="0.4", lw=0.8, zorder=0)
            ratio_axis(ax, "y")


def _without_unstable(rows: dict[str, Array]) -> dict[str, Array]:
    """Blank the unstable fits, whose limits would dwarf the others, unless no other is left."""
    is_unstable = rows["status"] == UNSTABLE
    if np.isnan(rows["estimate"][~is_unstable]).all():
        return rows
    numbers = ("estimate", "lower", "upper")
    return rows | {name: np.where(is_unstable, np.nan, rows[name]) for name in numbers}


def _draw_scales(ax: "Axes", rows: dict[str, Array], is_ratio: bool) -> None:
    scales = rows["scale"]
    band(ax, scales, rows["estimate"], rows["lower"], rows["upper"], is_ratio, marker="o")
    unsolved = scales[rows["status"] == "no solution"]
    if len(unsolved):
        # The scales just below the first failure were not tried, so the shading starts at it.
        ends = unsolved[0], 1.1 * unsolved[-1]
        ax.axvspan(*ends, color="0.88")
        _mark_status(ax, sum(ends) / 2)
    for scale in scales[rows["status"] == UNSTABLE]:
        _mark_status(ax, scale, UNSTABLE)
        ax.update_datalim([(scale, 1)], updatey=False)
    is_partial = rows["status"] == PARTLY_CORRECTED
    if is_partial.any():
        points = scales[is_partial], rows["estimate"][is_partial]
        ax.plot(*points, "o", color="white", markeredgecolor="0.2", label=PARTLY_CORRECTED)
        ax.legend()
    ax.axvline(1, color="0.4", ls=":")
    ax.set_xlabel("multiple of the error variance")


def _draw_grid(ax: "Axes", rows: dict[str, Array], is_ratio: bool) -> None:
    """Put the probability with more values on the axis, and draw a line for each of the other's."""
    on_axis, by_line = sorted(["sensitivity", "specificity"], key=lambda p: -len(set(rows[p])))
    ticks = np.unique(rows[on_axis])
    values = np.unique(rows[by_line])
    # The lines are moved apart, so that their intervals do not hide one another.
    gap = 0.25 * np.diff(ticks).min(initial=0.1) / len(values)
    for j, value in enumerate(values):
        line = {name: column[rows[by_line] == value] for name, column in rows.items()}
        x = line[on_axis] + gap * (j - (len(values) - 1) / 2)
        ends = within_view(line["estimate"], line["lower"], line["upper"], is_ratio)
        margins = np.abs(np.array(ends) - line["estimate"])
        ax.errorbar(x, line["estimate"], margins, marker="o", label=f"{by_line} {value:g}")
    for tick in ticks:
        statuses = set(rows["status"][rows[on_axis] == tick])
        if statuses == {"no solution"} or UNSTABLE in statuses:
            _mark_status(ax, tick, UNSTABLE if UNSTABLE in statuses else "no solution")
    ax.set_xticks(ticks)
    ax.set_xlim(ticks[0] - len(values) * gap, ticks[-1] + len(values) * gap)
    ax.set_xlabel(on_axis)


def _mark_status(ax: "Axes", x: float, status: str = "no solution") -> None:
    along_axis = ax.get_xaxis_transform()
    ax.text(x, 0.5, status, transform=along_axis, ha="center", va="center", rotation=90)


@documented
@dataclass(repr=False)
class IterationDisplay(Display):
    """One term's Landweber-Fridman estimate against t, with the ``t="auto"`` one as a line.

    Parameters
    ----------
    report : Report
        From :func:`compare`, with each t as a label and "auto" last.

    Examples
    --------
    >>> import skmeasure as sm
    >>> data = sm.datasets.make_stoklosa(2000, random_state=0)
    >>> X, y = data.data, data.target
    >>> model = sm.LandweberFridmanClassifier(error_variance=0.3, quadratic=True)
    >>> sm.IterationDisplay.from_estimator(model, X, y, t=[0, 4]).ax_.get_xlabel()
    't'
    """

    report: Report
    term: str | None = None

    @classmethod
    @documented
    def from_estimator(
        cls,
        model: Any,
        X: Any,
        y: Any = None,
        *,
        t: Iterable[int] = (0, 1, 2, 4, 8, 16, 32, 64, 128),
        term: str | None = None,
        ax: "Axes | None" = None,
        **options: Any,
    ) -> Self:
        """Fit a copy of a Landweber-Fridman model at each t, and draw them.

        Parameters
        ----------
        t : sequence of int, default=0 and the powers of 2 up to 128
            The numbers of iterations.
        **options : dict
            For :func:`compare`, such as ``sample_weight``.

        Returns
        -------
        IterationDisplay
            The drawn display.
        """
        design = {name: options.get(name) for name in DESIGN}
        require_design(model, **design)
        (model,) = with_one_method([model], X, y, **design)
        models = {str(value): copy_with(model, t=value) for value in [*sorted(t), "auto"]}
        return cls(compare(models, X, y, **options), term).plot(ax)

    def _draw(self, ax: "Axes") -> None:
        term, rows = _term_rows(self.report, self.term)
        finite = {name: values[:-1] for name, values in rows.items()}
        x = np.log1p(finite["method"].astype(float))
        band(ax, x, finite["estimate"], finite["lower"], finite["upper"], marker="o")
        ax.axhline(rows["estimate"][-1], color="0.4", ls=":", label='t="auto"')
        ax.set_xticks(x, finite["method"].tolist())
        ax.set_xlabel("t")
        ax.set_ylabel(f"coefficient of {term}", parse_math=False)


@documented
@dataclass(repr=False)
class SimexPathDisplay(Display):
    """One term's estimates as error is added, and their extrapolation to none.

    Parameters
    ----------
    term : str
        The coefficient's name.
    lambdas : ndarray
        The multiples of the error added, from 0.
    path : ndarray
        The estimate at each.
    curve_lambdas : ndarray
        Even steps from −1.
    curve : ndarray
        The extrapolant at each.

    Examples
    --------
    >>> import skmeasure as sm
    >>> data = sm.datasets.make_stoklosa(2000, random_state=0)
    >>> X, y = data.data, data.target
    >>> model = sm.SimexClassifier(error_variance=0.3).fit(X, y)
    >>> sm.SimexPathDisplay.from_estimator(model).path.round(2)
    array([0.73, 0.65, 0.58, 0.53, 0.48])
    """

    term: str
    lambdas: Array
    path: Array
    curve_lambdas: Array
    curve: Array

    @classmethod
    @documented
    def from_estimator(
        cls, model: Any, *, term: str | None = None, ax: "Axes | None" = None
    ) -> Self:
        """Draw a fitted :class:`SimexClassifier`, or a pipeline with one.

        Returns
        -------
        SimexPathDisplay
            The drawn display.
        """
        simex = final_step(model)
        if not hasattr(simex, "path_"):
            raise ValueError("SimexPathDisplay needs a fitted SimexClassifier or SimexRegressor.")
        terms = ["intercept", *simex.term_names_]
        j = _term_index(terms, term)
        path = simex.path_[:, j]
        curve = simex.curve_[:, j]
        return cls(terms[j], simex.lambdas_, path, simex.curve_lambdas_, curve).plot(ax)

    def _draw(self, ax: "Axes") -> None:
        ax.plot(self.curve_lambdas, self.curve, color="0.4", ls=":", label="extrapolant")
        ax.plot(self.lambdas[1:], self.path[1:], "o", color="0.4", label="with added error")
        ax.plot(0, self.path[0], "s", color=NAIVE, label="naive")
        ax.plot(-1, self.curve[0], "D", color=CORRECTED, label="SIMEX")
        ax.set_xlabel("λ, the multiple of the error variance added")
        ax.set_ylabel(f"coefficient of {self.term}", parse_math=False)
