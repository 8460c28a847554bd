"""Plots in the manner of scikit-learn's Display classes. They need the ``plot`` extra."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import clone

from ._docstrings import documented
from ._estimators.naive import NaiveClassifier
from ._numerics.batched import Array
from ._pipeline.pipeline import MeasurementPipeline
from ._text import listing
from ._tools.comparison import compare
from ._tools.effects import effect_curve, locate
from ._tools.models import addressed, final_step, fitted_copy
from ._tools.sensitivity import sensitivity
from ._tools.substudy import Agreement, agreement
from .error_statements import Column
from .report import Report

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CORRECTED, _NAIVE, _FAILED = "#0072B2", "#D55E00", "0.88"


class _Display(ABC):
    """What the displays share.

    Attributes
    ----------
    ax_ : matplotlib Axes
        The drawing, after :meth:`plot`.
    figure_ : matplotlib Figure
        The figure that holds it.
    """

    @documented
    def plot(self, ax: "Axes | None" = None) -> Self:
        """Draw the display.

        Returns
        -------
        self
            With ``ax_`` and ``figure_`` set.
        """
        import matplotlib.pyplot as plt

        self.ax_ = ax or plt.subplots(layout="constrained")[1]
        self.figure_ = self.ax_.figure
        self._draw(self.ax_)
        self.ax_.spines[["top", "right"]].set_visible(False)
        if self.ax_.get_legend_handles_labels()[0]:
            self.ax_.legend(frameon=False)
        return self

    @abstractmethod
    def _draw(self, ax: "Axes") -> None: ...


def _term_rows(report: Report, term: str | None) -> tuple[str, dict[str, Array]]:
    terms = list(dict.fromkeys(report["term"].tolist()))
    term = terms[_term_index(terms, term)]
    return term, {name: report[name][report["term"] == term] for name in report.columns}


def _term_index(terms: list[str], term: str | None) -> int:
    if term is not None and term not in terms:
        raise ValueError(f"{term!r} is not a term of the model: {listing(terms, 40)}.")
    return 1 if term is None else terms.index(term)


def _band(ax: "Axes", x: Array, rows: Any, middle: str, **style: Any) -> None:
    ax.fill_between(x, rows["lower"], rows["upper"], color=style["color"], alpha=0.15, lw=0)
    ax.plot(x, rows[middle], **style)


@documented
@dataclass
class EffectCurveDisplay(_Display):
    """The corrected curve of one covariate against the naive one, each with its band.

    Parameters
    ----------
    name : str
        The covariate's name.
    corrected : Report
        From :func:`effect_curve`.
    naive : Report
        The same for the naive fit.

    Examples
    --------
    >>> import skmeasure as sm
    >>> data = sm.datasets.make_stoklosa(2000, random_state=0)
    >>> X, y = data.data, data.target
    >>> model = sm.LandweberFridmanClassifier(error_variance=0.3, quadratic=True)
    >>> model = model.fit(X, y)
    >>> sm.EffectCurveDisplay.from_estimator(model, X, y, 0).ax_.get_ylabel()
    'probability of the event'
    """

    name: str
    corrected: Report
    naive: Report

    @classmethod
    @documented
    def from_estimator(
        cls,
        model: Any,
        X: Any,
        y: Any,
        column: Column,
        *,
        values: Any = None,
        at: Mapping[Column, Any] | None = None,
        level: float = 0.95,
        ax: "Axes | None" = None,
        **fit_params: Any,
    ) -> Self:
        """Draw a fitted model beside the naive fit to X and y.

        Parameters
        ----------
        values : sequence of float, optional
            True values. By default, 100 points across the training range.
        **fit_params : dict
            ``sample_weight`` and ``clusters``, for the naive fit.

        Returns
        -------
        EffectCurveDisplay
            The drawn display.
        """
        corrected = effect_curve(model, column, values, at=at, level=level)
        shared = {name: getattr(final_step(model), name) for name in NaiveClassifier().get_params()}
        naive = NaiveClassifier(**shared)
        if isinstance(model, MeasurementPipeline):
            naive = clone(model).set_params(**{model.steps[-1][0]: naive})
        naive = fitted_copy(naive, X, y, **fit_params)
        plain = effect_curve(naive, column, corrected["value"], at=at, level=level)
        return cls(locate(model, column).name, corrected, plain).plot(ax)

    def _draw(self, ax: "Axes") -> None:
        values = self.corrected["value"]
        _band(ax, values, self.naive, "probability", color=_NAIVE, ls="--", label="naive")
        _band(ax, values, self.corrected, "probability", color=_CORRECTED, label="corrected")
        ax.set_xlabel(self.name, parse_math=False)
        ax.set_ylabel("probability of the event")


@documented
@dataclass
class ComparisonDisplay(_Display):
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
        y: Any,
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
        places = np.arange(len(rows["method"]))
        ax.hlines(places, rows["lower"], rows["upper"], color=_CORRECTED)
        ax.plot(rows["estimate"], places, "o", color=_CORRECTED)
        for place in places[rows["status"] != "ok"]:
            ax.text(
                0.02, place, rows["status"][place], transform=ax.get_yaxis_transform(), va="bottom"
            )
        ax.set_yticks(places, rows["method"].tolist(), parse_math=False)
        ax.set_ylim(len(places) - 0.5, -0.5)
        ax.set_xlabel(f"coefficient of {term}", parse_math=False)


@documented
@dataclass
class SensitivityDisplay(_Display):
    """One term along a range of assumed errors, or over a grid of misclassification.

    Parameters
    ----------
    report : Report
        From :func:`sensitivity`.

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

    @classmethod
    @documented
    def from_estimator(
        cls,
        model: Any,
        X: Any,
        y: Any,
        *,
        term: str | None = None,
        ax: "Axes | None" = None,
        **options: Any,
    ) -> Self:
        """Fit copies of a model along a range of errors, and draw them.

        Parameters
        ----------
        **options : dict
            For :func:`sensitivity`, such as ``scales``.

        Returns
        -------
        SensitivityDisplay
            The drawn display.
        """
        return cls(sensitivity(model, X, y, **options), term).plot(ax)

    def _draw(self, ax: "Axes") -> None:
        term, rows = _term_rows(self.report, self.term)
        ax.set_ylabel(f"coefficient of {term}", parse_math=False)
        if "scale" not in rows:
            return _draw_grid(ax, rows)
        _band(ax, rows["scale"], rows, "estimate", color=_CORRECTED, marker="o")
        if len(lost := rows["scale"][rows["status"] == "no solution"]):
            solved = rows["scale"][rows["scale"] < lost[0]]
            start = (solved.max(initial=0) + lost[0]) / 2
            ax.axvspan(start, lost[-1], color=_FAILED)
            place: dict[str, Any] = {"transform": ax.get_xaxis_transform(), "ha": "center"}
            ax.text((start + lost[-1]) / 2, 0.5, "no solution", rotation=90, va="center", **place)
        ax.axvline(1, color="0.4", ls=":", label="error as stated")
        ax.set_xlabel("multiple of the stated error")
        return None


def _draw_grid(ax: "Axes", rows: dict[str, Array]) -> None:
    """The chance with more values runs along the axis, and the other has a line for each."""
    across, apart = sorted(["sensitivity", "specificity"], key=lambda name: -len(set(rows[name])))
    values, places = np.unique(rows[apart]), np.unique(rows[across])
    nudge = 0.25 * np.diff(places).min(initial=0.1) / len(values)
    for j, value in enumerate(values):
        own = {name: column[rows[apart] == value] for name, column in rows.items()}
        x = own[across] + nudge * (j - (len(values) - 1) / 2)
        reach = np.abs([own["lower"], own["upper"]] - own["estimate"])
        ax.errorbar(x, own["estimate"], reach, marker="o", label=f"{apart} {value:g}")
    for place in places:
        if (rows["status"][rows[across] == place] == "no solution").all():
            style: dict[str, Any] = {"ha": "center", "va": "center", "rotation": 90}
            ax.text(place, 0.5, "no solution", transform=ax.get_xaxis_transform(), **style)
    ax.set_xticks(places)
    ax.set_xlim(places[0] - len(values) * nudge, places[-1] + len(values) * nudge)
    ax.set_xlabel(across)


@documented
@dataclass
class IterationDisplay(_Display):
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
        y: Any,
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
        values: list[Any] = [*sorted(t), "auto"]
        models = {str(v): clone(model).set_params(**addressed(model, t=v)) for v in values}
        return cls(compare(models, X, y, **options), term).plot(ax)

    def _draw(self, ax: "Axes") -> None:
        term, rows = _term_rows(self.report, self.term)
        finite = {name: values[:-1] for name, values in rows.items()}
        places = np.log1p(finite["method"].astype(float))
        _band(ax, places, finite, "estimate", color=_CORRECTED, marker="o")
        ax.axhline(rows["estimate"][-1], color="0.4", ls=":", label='t="auto"')
        ax.set_xticks(places, finite["method"].tolist())
        ax.set_xlabel("t")
        ax.set_ylabel(f"coefficient of {term}", parse_math=False)


@documented
@dataclass
class SimexPathDisplay(_Display):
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
        last = final_step(model)
        if not hasattr(last, "path_"):
            raise ValueError("SimexPathDisplay needs a fitted SimexClassifier.")
        terms = ["intercept", *last.term_names_]
        j = _term_index(terms, term)
        path, curve = last.path_[:, j], last.curve_[:, j]
        return cls(terms[j], last.lambdas_, path, last.curve_lambdas_, curve).plot(ax)

    def _draw(self, ax: "Axes") -> None:
        ax.plot(self.curve_lambdas, self.curve, color="0.4", ls=":", label="extrapolant")
        ax.plot(self.lambdas[1:], self.path[1:], "o", color="0.4", label="with added error")
        ax.plot(0, self.path[0], "s", color=_NAIVE, label="naive")
        ax.plot(-1, self.curve[0], "D", color=_CORRECTED, label="SIMEX")
        ax.set_xlabel("λ, the multiple of the error variance added")
        ax.set_ylabel(f"coefficient of {self.term}", parse_math=False)


@documented
@dataclass
class DeconvolutionDisplay(_Display):
    """A noisy column's readings against the fitted distribution of its true values.

    Parameters
    ----------
    name : str
        The column's name.
    readings : ndarray
        One for each row.
    values : ndarray
        A grid of true values.
    density : ndarray
        The density at each.

    Examples
    --------
    >>> import skmeasure as sm
    >>> data = sm.datasets.make_stoklosa(2000, random_state=0)
    >>> X, y = data.data, data.target
    >>> model = sm.LandweberFridmanClassifier(error_variance=0.3, quadratic=True)
    >>> model = model.fit(X, y)
    >>> sm.DeconvolutionDisplay.from_estimator(model, X, 0).ax_.get_ylabel()
    'density'
    """

    name: str
    readings: Array
    values: Array
    density: Array

    @classmethod
    @documented
    def from_estimator(
        cls, model: Any, X: Any, column: Column, *, ax: "Axes | None" = None
    ) -> Self:
        """Draw a fitted model's density over the readings in X.

        Returns
        -------
        DeconvolutionDisplay
            The drawn display.
        """
        variable, last = locate(model, column), final_step(model)
        table = model.restate(X) if isinstance(model, MeasurementPipeline) else X
        readings = variable.to_user(last.readings(table)[:, variable.position])
        readings = readings[np.isfinite(readings)]
        low, high = np.quantile(readings, [0.001, 0.999]) + readings.std() * np.array([-0.5, 0.5])
        values, name = np.linspace(low, high, 300), last.variable_names_[variable.position]
        density = abs(variable.slope) * last.true_density(table, name, variable.to_model(values))
        return cls(variable.name, readings, values, density).plot(ax)

    def _draw(self, ax: "Axes") -> None:
        span = (self.values[0], self.values[-1])
        ax.hist(
            self.readings, 40, range=span, density=True, color=_NAIVE, alpha=0.35, label="readings"
        )
        ax.plot(self.values, self.density, color=_CORRECTED, label="true values, deconvolved")
        ax.set_xlabel(self.name, parse_math=False)
        ax.set_ylabel("density")


@documented
@dataclass
class SubstudyDisplay(_Display):
    """A sub-study with its fitted error model, and a quantile plot of its errors.

    Replicates show as differences against means, and a validated reading against the truth. The
    band should hold 95% of the rows.

    Parameters
    ----------
    agreement : object
        The points and lines, as :meth:`from_estimator` computes them.

    Attributes
    ----------
    quantile_ax_ : matplotlib Axes
        The quantile plot. Unless you pass ``ax``, it is beside ``ax_``; if you do, it is an inset.

    Examples
    --------
    >>> import numpy as np
    >>> import skmeasure as sm
    >>> data = sm.datasets.make_stoklosa(2000, random_state=0)
    >>> X = np.hstack([data.data, np.random.default_rng(1).normal(data.exact, 0.3**0.5)])
    >>> model = sm.SimexClassifier(error_variance={"x": sm.Replicates([0, 1])}).fit(X, data.target)
    >>> sm.SubstudyDisplay.from_estimator(model, X, "x").ax_.get_xlabel()
    'mean reading of x'
    """

    agreement: Agreement

    @classmethod
    @documented
    def from_estimator(
        cls, model: Any, X: Any, column: Column, *, y: Any = None, ax: "Axes | None" = None
    ) -> Self:
        """Draw the sub-study of a fitted model's variable, from X and any other sample.

        Parameters
        ----------
        y : array of shape (n_rows,), optional
            The outcomes, for an error that was found to follow them.

        Returns
        -------
        SubstudyDisplay
            The drawn display.
        """
        return cls(agreement(model, X, column, y)).plot(ax)

    @documented
    def plot(self, ax: "Axes | None" = None) -> Self:
        """Draw the display.

        Returns
        -------
        self
            With ``ax_``, ``quantile_ax_`` and ``figure_`` set.
        """
        import matplotlib.pyplot as plt

        if ax is None:
            ax, self.quantile_ax_ = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")[1]
        else:
            self.quantile_ax_ = ax.inset_axes((0.72, 0.12, 0.26, 0.26))
        return super().plot(ax)

    def _draw(self, ax: "Axes") -> None:
        own, right = self.agreement, self.quantile_ax_
        dots: dict[str, Any] = {"color": "0.4", "ms": 3, "alpha": min(1, 0.1 + 200 / len(own.x))}
        ax.plot(own.x, own.y, ".", **dots)
        _band(ax, own.x, vars(own), "line", color=_CORRECTED, label="fitted, with 95% limits")
        ax.set_xlabel(own.x_label, parse_math=False)
        ax.set_ylabel(own.y_label)
        right.plot(own.normal, own.errors, ".", color="0.4", ms=3)
        right.plot(own.normal, own.fitted, color=_CORRECTED)
        right.set(xlabel="normal quantile", ylabel="error, in SDs")
        right.spines[["top", "right"]].set_visible(False)
