"""Marginal standardisation: a population's mean risk if all had one true value of a covariate."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._checks import read_waived, refusal
from .._checks.rows import misaligned
from .._docstrings import documented
from .._estimators.fitted import EQUAL_ROWS
from .._inference.rubin import combined
from .._input.sampling import Sampling
from .._input.survey_design import read_sampling
from .._input.table import Table
from .._input.weights import read_unscaled_weights
from .._numerics.intervals import Wald
from ..error_statements import Column
from ..report import Report
from .pooling import results_of
from .results import Results, require_design

_INDEPENDENT_ROWS = (
    "If the rows of X are a simple random sample, say so with clusters=np.arange(len(X)) and "
    "strata=np.zeros(len(X))."
)


@documented
def marginal_curve(
    model: Any,
    X: Any,
    column: Column,
    values: Any = None,
    *,
    reference: Any = None,
    sample_weight: Any = None,
    clusters: Any = None,
    strata: Any = None,
    level: float = 0.95,
) -> Report:
    """Give the mean risk, or outcome, of the rows in X if all had each true value of one covariate.

    The other columns stay as they are, and those with an error are averaged over their true values.
    The intervals include the coefficients' error, with the estimated measurement error, and the
    sampling of X's rows. A case-control sample has no absolute risk unless it has weights.

    Parameters
    ----------
    X : data frame or array, or a list of them
        The population, with the training columns. For a pooled model, one table for each fit.
    values : sequence, optional
        True values, or levels. By default, every level, or 25 points across the training range.
    reference : float or str, optional
        A value or level whose risk is subtracted from each, which gives risk differences.
    sample_weight : array of shape (n_rows,), optional
        The rows' weights in the population. A weighted fit needs them; pass 1 for equal ones. A fit
        with clusters or strata needs those too.

    Returns
    -------
    Report
        With the columns value, estimate, lower and upper.

    Examples
    --------
    >>> import skmeasure as sm
    >>> data = sm.datasets.make_stoklosa(2000, random_state=0)
    >>> X, y = data.data, data.target
    >>> model = sm.LandweberFridmanClassifier(error_variance=0.3, quadratic=True).fit(X, y)
    >>> sm.marginal_curve(model, X, 0, [-1, 1], reference=0)["estimate"].round(2)
    array([-0.3 ,  0.15])
    """
    fits = results_of(model)
    first = fits[0]
    if not first.family.has_intercept:
        raise TypeError(
            "This model has only ratios: use effect_curve. For a Cox model's absolute risks, use "
            "its predict_survival_function_exact."
        )
    predictor = first.predictor(column)
    if values is None:
        values = predictor.levels
    if values is None:
        variable = first.variable(column)
        values = variable.range.round(12) if variable.is_binary else variable.grid(25)
    values = np.atleast_1d(values).tolist()
    is_list_of_tables = len(fits) > 1 and isinstance(X, list | tuple) and np.ndim(X[0]) == 2
    tables = X if is_list_of_tables else [X] * len(fits)
    if len(tables) != len(fits):
        raise ValueError(
            f"X has {len(X)} tables for {len(fits)} fits. Give one for each, in order."
        )
    design = {"sample_weight": sample_weight, "clusters": clusters, "strata": strata}
    wald = combined(
        [
            _mean_risks(fit, table, column, values, reference, design)
            for fit, table in zip(fits, tables, strict=True)
        ]
    )
    classes = getattr(first.estimator, "classes_", None)
    title = "Mean outcome" if classes is None else f"Mean risk of y = {classes.tolist()[1]!r}"
    limits = wald.interval(level).T
    if reference is None:
        lower, upper = first.family.link_interval(wald.estimates, limits - wald.estimates)
    else:
        # An unbounded effect can move a risk only so far.
        lower, upper = limits if classes is None else np.clip(limits, -1, 1)
        title += f", less that at {reference},"
    return Report(
        [f"{title} if every row had this true {predictor.name}, with {100 * level:g}% intervals."],
        {"value": values, "estimate": wald.estimates, "lower": lower, "upper": upper},
    )


def _read_design(fit: Results, table: Table, design: dict[str, Any]) -> Sampling:
    finding = misaligned(table.index, design)
    if finding and "alignment" not in read_waived(fit.estimator.waive):
        raise refusal("alignment", finding, ["alignment"])
    require_design(fit.model, EQUAL_ROWS, sample_weight=design["sample_weight"])
    sampling = read_sampling(table.shape[0], **design)
    if fit.estimator.cov_type == "frequency" and "sample_weight" in fit.design_given:
        counts = read_unscaled_weights(table.shape[0], design["sample_weight"])
        return replace(sampling, weighted=False, subjects=np.maximum(counts, 1.0))
    return sampling


def _mean_risks(
    fit: Results, X: Any, column: Column, values: list[Any], reference: Any, design: dict[str, Any]
) -> Wald:
    """Estimate the mean risk at each value, less that at the reference if there is one.

    The covariance has a part from the coefficients, one from the sampling of X's rows, and a cross
    term where those rows are the training rows.
    """
    table = fit.read_rows(X, design["sample_weight"])
    sampling = _read_design(fit, table, design)
    if reference is not None:
        values = [*values, reference]
    settings = [fit.settings(column, value) for value in values]
    if not (settings and np.isfinite([list(setting.values()) for setting in settings]).all()):
        raise ValueError("marginal_curve needs one or more values, all finite.")
    intervention = fit.intervention(table, sampling.weights, set(settings[0]))
    predictions = [intervention.risks(setting) for setting in settings]
    risks = np.array([risk for risk, _ in predictions])  # Shape (values, rows).
    gradients = np.array([gradient for _, gradient in predictions])  # Shape (values, terms).
    risks = fit.family.centre + fit.family.scale * risks
    if reference is not None:
        risks = risks[:-1] - risks[-1]
        gradients = gradients[:-1] - gradients[-1]
    if np.ptp(risks, axis=1).max() > 1e-12 * np.abs(risks).max():
        # The rows' risks differ, so the variance of their mean depends on how they were sampled.
        require_design(fit.model, _INDEPENDENT_ROWS, **design)
    means = risks @ sampling.weights
    deviations = sampling.deviations((risks - means[:, None]) * sampling.weights)
    wald = fit.contrast(gradients)
    covariance = wald.covariance + deviations @ deviations.T
    cross = intervention.shared_error(risks, gradients)
    # The cross term is a linear approximation. It is added twice, and may cancel at most 98%.
    cross *= np.minimum(1, 0.49 * np.diag(covariance) / (np.abs(np.diag(cross)) + 1e-300)).min()
    return replace(wald, estimates=means, covariance=covariance + cross + cross.T)
