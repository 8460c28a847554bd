"""The absolute risk of a population if everyone had one true value of a covariate."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._checks import read_waived, refusal
from .._checks.rows import misaligned
from .._docstrings import documented
from .._estimators.fitted import EQUAL_ROWS
from .._inference.marginal import Intervention
from .._inference.rubin import combined
from .._input.survey_design import read_sampling
from .._input.weights import read_unscaled_weights
from .._numerics.batched import Array
from .._numerics.intervals import Wald
from .._text import without_stand_ins
from ..error_statements import Column
from ..report import Report
from .effects import along
from .pooling import members
from .refitting import final_step
from .results import Variable, is_flag, locate, predictor_of, rows_for, settings_at, value_range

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
        A value or level whose risk is taken from each, which gives risk differences.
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
    fits = members(model)
    if not final_step(fits[0])._fit.units.has_intercept:
        raise TypeError(
            "This model has only ratios: use effect_curve. For a Cox model's absolute risks, use "
            "its predict_survival_function_exact."
        )
    predictor = predictor_of(fits[0], column)[0]
    if values is None:
        values = predictor.levels or _across(fits[0], locate(fits[0], column))
    values = np.atleast_1d(values).tolist()
    several = len(fits) > 1 and isinstance(X, list | tuple) and np.ndim(X[0]) == 2
    if several and len(X) != len(fits):
        raise ValueError(
            f"X has {len(X)} tables for {len(fits)} fits. Give one for each, in order."
        )
    design = {"sample_weight": sample_weight, "clusters": clusters, "strata": strata}
    wanted = [*values, *[reference] * (reference is not None)]
    wald = combined(
        [
            _risks(fit, table, column, wanted, reference is not None, design)
            for fit, table in zip(fits, X if several else [X] * len(fits), strict=True)
        ]
    )
    middle, (lower, upper) = wald.estimates, wald.interval(level).T
    family = final_step(fits[0])._fit.builder.family
    if reference is None:
        lower, upper = family.link_interval(middle, np.array([lower, upper]) - middle)
    classes = getattr(final_step(fits[0]), "classes_", None)
    what = "Mean outcome" if classes is None else f"Mean risk of y = {classes.tolist()[1]!r}"
    what += "" if reference is None else f", less that at {reference},"
    header = f"{what} if every row had this true {predictor.name}, with {100 * level:g}% intervals."
    return Report([header], {"value": values, "estimate": middle, "lower": lower, "upper": upper})


def _across(model: Any, variable: Variable) -> Array:
    ends = np.array(value_range(model, variable))
    return ends.round(12) if is_flag(model, variable) else along(model, variable, 25)


def _risks(
    model: Any, X: Any, column: Column, values: list[Any], less_last: bool, design: dict[str, Any]
) -> Wald:
    last = final_step(model)
    fit, table = last._fit, rows_for(model, X, design["sample_weight"])
    if (finding := misaligned(table.index, design)) and "alignment" not in read_waived(last.waive):
        raise refusal("alignment", finding, ["alignment"])
    weighted = "sample_weight" in fit.design_given
    last._require_design(EQUAL_ROWS, sample_weight=design["sample_weight"])
    sampling = read_sampling(table.shape[0], **design)
    if last.cov_type == "frequency" and weighted:
        counts = read_unscaled_weights(table.shape[0], design["sample_weight"])
        sampling = replace(sampling, weighted=False, subjects=np.maximum(counts, 1.0))
    settings = [settings_at(model, column, value) for value in values]
    if not (settings and np.isfinite([list(each.values()) for each in settings]).all()):
        raise ValueError("marginal_curve needs one or more values, all finite.")
    with without_stand_ins(sampling.weights):
        readings = last._read(table, last._takes_gaps)
    intervention = Intervention(fit, readings, sampling.weights, frozenset(settings[0]))
    risks, gradients = map(np.array, zip(*map(intervention.risks, settings), strict=True))
    risks = fit.units.centre + fit.units.scale * risks
    if less_last:
        risks, gradients = risks[:-1] - risks[-1], gradients[:-1] - gradients[-1]
    if np.ptp(risks, axis=1).max() > 1e-12 * np.abs(risks).max():
        # The rows' risks differ, so the variance of their mean depends on how they were sampled.
        last._require_design(_INDEPENDENT_ROWS, **design)
    means = risks @ sampling.weights
    rows = sampling.deviations((risks - means[:, None]) * sampling.weights)
    wald, sampled = last._contrast(gradients), rows @ rows.T
    shared = intervention.shared_error(risks, gradients)
    # The two parts can cancel, though not by more than the linear guess at that can show.
    limit = 0.49 * np.diag(wald.covariance + sampled)
    shared *= np.minimum(1, limit / (np.abs(np.diag(shared)) + 1e-300)).min()
    return replace(wald, estimates=means, covariance=wald.covariance + sampled + shared + shared.T)
