"""Displays of the readings beside the fitted model of their error and their true values."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from .._docstrings import documented
from .._estimators.fitted import EQUAL_ROWS
from .._numerics.batched import Array
from .._tools.results import Results, require_design
from .._tools.substudy_agreement import Agreement, agreement
from ..error_statements import Column
from .display import CORRECTED, NAIVE, Display, band

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@documented
@dataclass(repr=False)
class DeconvolutionDisplay(Display):
    """A noisy column's readings against the fitted distribution of its true values.

    Parameters
    ----------
    name : str
        The column's name.
    readings : ndarray
        The reading of each row.
    values : ndarray
        A grid of true values.
    density : ndarray
        The fitted density at each.
    weights : ndarray, optional
        The readings' weights.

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
    weights: Array | None = None

    @classmethod
    @documented
    def from_estimator(
        cls,
        model: Any,
        X: Any,
        column: Column,
        *,
        sample_weight: Any = None,
        ax: "Axes | None" = None,
    ) -> Self:
        """Draw a fitted model's density over the readings in X.

        If the fit had weights, pass them again, or ``sample_weight=1`` for equal ones.

        Returns
        -------
        DeconvolutionDisplay
            The drawn display.
        """
        fit = Results(model)
        variable = fit.variable(column)
        sample_weight = fit.weights_of(X, sample_weight)
        table = fit.read_rows(X, sample_weight)
        require_design(model, EQUAL_ROWS, sample_weight=sample_weight)
        readings, weights = fit.readings(table, variable, sample_weight)
        low, high = np.quantile(readings, [0.001, 0.999])
        margin = readings.std() / 2
        values = np.linspace(low - margin, high + margin, 300)
        density = fit.true_density(table, variable, values, sample_weight)
        return cls(variable.name, readings, values, density, weights).plot(ax)

    def _draw(self, ax: "Axes") -> None:
        span = (self.values[0], self.values[-1])
        ax.hist(
            self.readings,
            40,
            range=span,
            density=True,
            weights=self.weights,
            color=NAIVE,
            alpha=0.35,
            label="readings",
        )
        ax.plot(self.values, self.density, color=CORRECTED, label="true values, deconvolved")
        ax.set_xlabel(self.name, parse_math=False)
        ax.set_ylabel("density")


@documented
@dataclass(repr=False)
class SubstudyDisplay(Display):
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
        cls,
        model: Any,
        X: Any,
        column: Column,
        *,
        y: Any = None,
        sample_weight: Any = None,
        ax: "Axes | None" = None,
    ) -> Self:
        """Draw the sub-study of a fitted model's variable, from X and any other sample.

        Parameters
        ----------
        y : array of shape (n_rows,), optional
            The outcomes, for an error that was found to depend on them.
        sample_weight : array of shape (n_rows,), optional
            Rows without weight are not drawn.

        Returns
        -------
        SubstudyDisplay
            The drawn display.
        """
        return cls(agreement(Results(model), X, column, y, sample_weight)).plot(ax)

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
            _, (ax, self.quantile_ax_) = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
        else:
            self.quantile_ax_ = ax.inset_axes((0.72, 0.12, 0.26, 0.26))
        return super().plot(ax)

    def _draw(self, ax: "Axes") -> None:
        rows = self.agreement
        ax.plot(rows.x, rows.y, ".", color="0.4", ms=3, alpha=min(1, 0.1 + 200 / len(rows.x)))
        band(ax, rows.x, rows.line, rows.lower, rows.upper, label="fitted, with 95% limits")
        ax.set_xlabel(rows.x_label, parse_math=False)
        ax.set_ylabel(rows.y_label)
        self.quantile_ax_.plot(rows.normal, rows.errors, ".", color="0.4", ms=3)
        self.quantile_ax_.plot(rows.normal, rows.fitted, color=CORRECTED)
        self.quantile_ax_.set(xlabel="normal quantile", ylabel="error, in SDs")
        self.quantile_ax_.spines[["top", "right"]].set_visible(False)
