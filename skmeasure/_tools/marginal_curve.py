"""Marginal standardisation: a population's mean risk if all had one true value of a covariate."""

from typing import Any

import numpy as np
from sklearn.utils import gen_batches

from .._docstrings import documented
from .._model.binomial import Binomial
from ..error_statements import Column
from ..report import Report
from .cox_risks import (
    baseline_levels,
    held_fixed,
    read_times,
)
from .mean_risks import MAX_RISKS, Population, with_limits
from .pooling import results_of
from .results import Results

#: At most this many values are estimated at once, which bounds their covariance matrix.
_MAX_VALUES = 100


@documented
def marginal_curve(
    model: Any,
    X: Any,
    column: Column,
    values: Any = None,
    *,
    reference: Any = None,
    contrast: str | None = None,
    time: Any = None,
    outcome: Any = None,
    sample_weight: Any = None,
    clusters: Any = None,
    strata: Any = None,
    level: float = 0.95,
) -> Report:
    """Give the mean risk, or outcome, of the rows in X if all had each true value of one covariate.

    The other columns stay as they are, and those with an error are averaged over their true values.
    This is the g-formula. The intervals include the error of the coefficients, of the estimated
    measurement error and of the distribution of those true values, and the sampling of X's rows. A
    case-control sample has no absolute risk unless it has weights.

    For a Cox model the risk is that by ``time``, and the intervals include the baseline hazard's
    error. A subject with several rows counts once, with the covariates of the first. The column
    may also be the one that names the baseline groups.

    Parameters
    ----------
    X : data frame or array, or a list of them
        The population, with the training columns. For a pooled model, one table for each fit.
    values : sequence, optional
        True values, or levels. By default, every level, or 25 points across the training range.
    reference : float or str, optional
        A value or level with which to compare each of the others.
    contrast : {"difference", "ratio"}, optional
        How to compare them. With a reference, the default is the difference. A ratio's interval is
        found on the log scale. Without a reference, a category or a column of two values takes its
        first.
    time : float or sequence of float, optional
        For a Cox model, which needs it: the time, on the scale of y, by which the event occurs.
    outcome : label, optional
        For a y of more than two classes, the one whose risk to give. By default, each in turn.
    sample_weight : array of shape (n_rows,), optional
        The rows' weights in the population. A weighted fit needs them; pass 1 for equal ones. A fit
        with clusters or strata needs those too.

    Returns
    -------
    Report
        With the columns value, estimate, lower and upper. Several times add the column time, and
        several classes the column class.

    Examples
    --------
    >>> import skmeasure as sm
    >>> data = sm.datasets.make_stoklosa(2000, random_state=0)
    >>> X, y = data.data, data.target
    >>> model = sm.LandweberFridmanClassifier(error_variance=0.3, quadratic=True).fit(X, y)
    >>> sm.marginal_curve(model, X, 0, [-1, 1], reference=0)["estimate"].round(2)
    array([-0.3 ,  0.15])
    >>> sm.marginal_curve(model, X, 0, [-1, 1], reference=0, contrast="ratio")["estimate"].round(2)
    array([0.53, 1.23])
    """
    fits = results_of(model)
    first = fits[0]
    times = read_times(fits, time)
    classes = first.classes(outcome)
    groups = baseline_levels(first, column)
    name = str(column) if groups else first.predictor(column).name
    levels: Any = list(groups) if groups else first.predictor(column).levels
    if levels is None and (values is None or (contrast and reference is None)):
        variable = first.variable(column)
        levels = variable.range.round(12).tolist() if variable.is_binary else None
    contrast, reference = _read_contrast(contrast, reference, levels[0] if levels else None)
    if values is None:
        values = levels or variable.grid(25)
    values = np.atleast_1d(values).tolist()
    if not values:
        raise ValueError("marginal_curve needs one or more values.")
    is_list_of_tables = len(fits) > 1 and isinstance(X, list | tuple) and np.ndim(X[0]) == 2
    tables = X if is_list_of_tables else [X] * len(fits)
    if len(tables) != len(fits):
        raise ValueError(
            f"X has {len(X)} tables for {len(fits)} fits. Give one for each, in order."
        )
    design = {"sample_weight": sample_weight, "clusters": clusters, "strata": strata}
    populations = [
        Population.of(fit, table, column, values[0], design)
        for fit, table in zip(fits, tables, strict=True)
    ]
    batch_size = int(np.clip(MAX_RISKS // populations[0].n_rows, 2, _MAX_VALUES))
    batches = []
    for batch in gen_batches(len(values), batch_size):
        with_reference = values[batch] if reference is None else [*values[batch], reference]
        by_fit = (population.risks(with_reference, times) for population in populations)
        by_output = zip(*by_fit, strict=True)
        batches.append([with_limits(list(risks), contrast, level) for risks in by_output])
    at_times = list(np.concatenate(batches, axis=2))
    if classes:
        at_times = [at_times[code] for code in classes.values()]
    estimates, lower, upper = np.hstack(at_times)
    columns = {
        "value": values * len(at_times),
        "estimate": estimates,
        "lower": lower,
        "upper": upper,
    }
    if classes:
        columns = {"class": [label for label in classes for _ in values], **columns}
    if np.ndim(time):
        columns = {"time": np.repeat(times, len(values)), **columns}
    title = _title(first, time)
    if reference is not None:
        relation = "as a ratio to" if contrast == "ratio" else "less"
        shown = f"{reference:g}" if isinstance(reference, float) else reference
        title += f", {relation} that at {name} = {shown},"
    limits = f"with {100 * level:g}% intervals"
    if first.has_lasso:
        limits = "without intervals, as the fit has an L1 penalty"
    header = f"{title} if every row had this true value of {name}, {limits}."
    return Report([header], columns, held_fixed(first), n_labels=len(columns) - 3)


def _title(fit: Results, time: Any) -> str:
    if fit.has_baseline:
        return "Mean risk by each time" if np.ndim(time) else f"Mean risk by time {time:g}"
    name = fit.outcome_name
    of_outcome = "" if str(name) == "y" else f" of {name}"
    if fit.family.is_risk:
        return f"Mean risk{of_outcome}"
    if fit.classes():
        return f"Mean probability of the class{of_outcome}"
    classes = getattr(fit.estimator, "classes_", None)
    if classes is None and isinstance(fit.family, Binomial):
        return "Mean probability of a success"
    if classes is None:
        return f"Mean {name.noun}"
    return f"Mean risk of {name.equal_to(classes.tolist()[1])}"


def _read_contrast(contrast: Any, reference: Any, lowest_level: Any) -> tuple[str | None, Any]:
    """Return the contrast and its reference, which by default is a category's first level."""
    if contrast is None:
        return None if reference is None else "difference", reference
    if contrast not in ("difference", "ratio"):
        raise ValueError(f"contrast must be 'difference' or 'ratio'; got {contrast!r}.")
    if reference is None and lowest_level is None:
        raise ValueError(
            f"A {contrast} needs a true value to compare the others with. Pass it as reference=."
        )
    return contrast, lowest_level if reference is None else reference
