"""A display of a Cox model's adjusted survival curves."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from .._docstrings import documented
from .._numerics.batched import Array
from .._tools.bands import cells_of
from .._tools.cox_risks import baseline_levels
from .._tools.marginal_curve import marginal_curve
from .._tools.pooling import results_of
from .._tools.results import Results
from ..error_statements import Column
from ..report import Report, cell_text
from .display import Display

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000")
#: The curves are computed at this many of the event times.
_N_TIMES = 40
_QUANTILES = np.array([0.1, 0.5, 0.9])


@documented
@dataclass(repr=False)
class SurvivalCurveDisplay(Display):
    """The survival of a population if all had one true value of a covariate, for several values.

    Parameters
    ----------
    name : str
        The covariate's name.
    risks : Report
        From :func:`marginal_curve`, with several times.
    as_risk : bool, default=False
        Whether to draw the cumulative risk, which is one less the survival.

    Examples
    --------
    >>> import skmeasure as sm
    >>> data = sm.datasets.make_cohort(2000, random_state=0)
    >>> model = sm.CoxRegressor(error_variance=[0.3, 0]).fit(data.data, data.target)
    >>> sm.SurvivalCurveDisplay.from_estimator(model, data.data, 0, [-1, 1]).ax_.get_ylabel()
    'adjusted survival'
    """

    name: str
    risks: Report
    as_risk: bool = False

    @classmethod
    @documented
    def from_estimator(
        cls,
        model: Any,
        X: Any,
        column: Column,
        values: Any = None,
        *,
        times: Any = None,
        as_risk: bool = False,
        level: float = 0.95,
        ax: "Axes | None" = None,
        **design: Any,
    ) -> Self:
        """Draw the curves of :func:`marginal_curve`, each with its pointwise band.

        Parameters
        ----------
        model : CoxRegressor, a pipeline that ends in one, or a pooled result
            It must be fitted.
        X : data frame or array of shape (n_rows, n_columns)
            The population, whose other columns stay as they are.
        values : sequence, optional
            True values, or levels. By default, every level, or the 10th, 50th and 90th percentiles
            of the true values.
        times : sequence of float, optional
            By default, 40 of the event times, up to the end of any baseline group's follow-up.
        as_risk : bool, default=False
            Whether to draw the cumulative risk, which is one less the survival.
        **design : dict
            The ``sample_weight``, ``clusters`` and ``strata`` of the rows.

        Returns
        -------
        SurvivalCurveDisplay
            The drawn display.
        """
        first = results_of(model)[0]
        if not first.has_baseline:
            raise TypeError("Survival curves need a CoxRegressor. Use EffectCurveDisplay.")
        if values is None:
            values = _usual_values(first, column)
        if times is None:
            baseline = first.baseline
            # Every group must still be followed.
            last = max(
                baseline.spans[1, list(baseline.labels.values())].min(), baseline.event_times.min()
            )
            times = _spread_times(baseline.event_times[baseline.event_times <= last])
        times = np.unique(times)
        risks = marginal_curve(model, X, column, values, time=times, level=level, **design)
        name = str(column) if baseline_levels(first, column) else first.predictor(column).name
        return cls(name, risks, as_risk).plot(ax)

    def _draw(self, ax: "Axes") -> None:
        times = np.unique(self.risks["time"])
        values = self.risks.columns["value"][: len(self.risks["time"]) // len(times)]
        numbers = np.array([self.risks[name] for name in ("estimate", "lower", "upper")])
        by_value = numbers.reshape(3, len(times), len(values)).transpose(2, 0, 1)
        # The curves start at time 0, unless the time scale is one such as age.
        start = 0.0 if times[0] < np.ptp(times) else times[0]
        lines = []
        for j, risks in enumerate(by_value):
            risks = np.pad(risks, ((0, 0), (1, 0)))
            line, *limits = risks if self.as_risk else 1 - risks
            colour = _COLOURS[j % len(_COLOURS)]
            x = np.append(start, times)
            ax.fill_between(x, *limits, color=colour, alpha=0.15, lw=0)
            lines += ax.plot(x, line, color=colour)
        # As a line's own label, a name that starts with an underscore would be left out.
        legend = ax.legend(lines, [f"{self.name} = {cell_text(v)}" for v in values], frameon=False)
        for text in legend.get_texts():
            text.set_parse_math(False)
        ax.set_xlabel("time")
        ax.set_ylabel("adjusted risk" if self.as_risk else "adjusted survival")
        ax.margins(x=0)


def _usual_values(fit: Results, column: Column) -> Any:
    """Return a few percentiles of a quantity, or None, which stands for every level."""
    if baseline_levels(fit, column) or fit.predictor(column).levels is not None:
        return None
    variable = fit.variable(column)
    if variable.is_binary:
        return None
    cells = cells_of(fit, variable.name, _QUANTILES)
    quantiles = cells.highs[cells.containing(_QUANTILES)]
    # A tenth of their spread is precise enough for a legend.
    decimals = 1 - int(np.floor(np.log10(np.ptp(quantiles) or 1)))
    return np.unique(np.clip(quantiles, *variable.range).round(decimals) + 0.0)


def _spread_times(event_times: Array) -> Array:
    """Choose event times that are evenly spaced in the mean of their ranks and their values."""
    distinct = np.unique(event_times)
    places = np.linspace(0, 1, len(distinct)) + (distinct - distinct[0]) / (np.ptp(distinct) or 1)
    return distinct[np.searchsorted(places, np.linspace(0, places[-1], _N_TIMES))]
