"""Marginal standardisation: a population's mean risk if all had one true value of a covariate."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._checks import read_waived, refusal
from .._checks.rows import misaligned
from .._docstrings import documented
from .._estimators.fitted import EQUAL_ROWS
from .._inference.marginal import Intervention
from .._inference.rubin import combined
from .._input.sampling import Sampling
from .._input.survey_design import read_sampling
from .._input.table import Table
from .._input.weights import read_unscaled_weights
from .._numerics.batched import Array
from .._numerics.intervals import Wald, critical_value
from ..error_statements import Column
from ..report import Report
from .pooling import results_of
from .results import Results, require_design

_INDEPENDENT_ROWS = (
    "If the rows of X are a simple random sample, say so with clusters=np.arange(len(X)) and "
    "strata=np.zeros(len(X))."
)
#: This many standard errors stand for an infinite limit, and this many points for an ellipse.
_FAR = 50
_ANGLES = 721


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
    if not values:
        raise ValueError("marginal_curve needs one or more values.")
    is_list_of_tables = len(fits) > 1 and isinstance(X, list | tuple) and np.ndim(X[0]) == 2
    tables = X if is_list_of_tables else [X] * len(fits)
    if len(tables) != len(fits):
        raise ValueError(
            f"X has {len(X)} tables for {len(fits)} fits. Give one for each, in order."
        )
    design = {"sample_weight": sample_weight, "clusters": clusters, "strata": strata}
    with_reference = values if reference is None else [*values, reference]
    risks = [
        _MeanRisks.of(fit, table, column, with_reference, design)
        for fit, table in zip(fits, tables, strict=True)
    ]
    classes = getattr(first.estimator, "classes_", None)
    title = "Mean outcome" if classes is None else f"Mean risk of y = {classes.tolist()[1]!r}"
    family = first.family
    contrasts = np.eye(len(with_reference))
    if reference is not None:
        contrasts = contrasts[:-1] - contrasts[-1]
        title += f", less that at {reference},"
    wald = combined([each.estimate(contrasts) for each in risks])
    if reference is None:
        shifts = (wald.interval(level).T - wald.estimates) / family.shift_slope(wald.estimates)
        lower, upper = family.shifted(wald.estimates, shifts)
    elif wald.profiles:
        lower, upper = _limits_in_weak_data(risks, level)
    else:
        limits = wald.interval(level).T
        lower, upper = limits if classes is None else np.clip(limits, -1, 1)
    return Report(
        [f"{title} if every row had this true {predictor.name}, with {100 * level:g}% intervals."],
        {"value": values, "estimate": wald.estimates, "lower": lower, "upper": upper},
    )


def _read_design(fit: Results, table: Table, design: dict[str, Any]) -> Sampling:
    finding = misaligned(table.index, design)
    if finding and "alignment" not in read_waived(fit.estimator.waive):
        raise refusal("alignment", finding, ["alignment"])
    require_design(fit.model, EQUAL_ROWS, sample_weight=design["sample_weight"])
    if design["clusters"] is None:
        design = design | {"clusters": fit.subjects_of(table)}
    sampling = read_sampling(table.shape[0], **design)
    if fit.estimator.cov_type == "frequency" and "sample_weight" in fit.design_given:
        counts = read_unscaled_weights(table.shape[0], design["sample_weight"])
        return replace(sampling, weighted=False, counts=np.maximum(counts, 1.0))
    return sampling


@dataclass(frozen=True)
class _MeanRisks:
    """One fit's risks, with each of several values given to every row."""

    fit: Results
    design: dict[str, Any]
    sampling: Sampling
    intervention: Intervention
    #: Shape (values, rows).
    risks: Array
    #: Shape (values, terms): those of the mean risks.
    gradients: Array

    @classmethod
    def of(
        cls, fit: Results, X: Any, column: Column, values: list[Any], design: dict[str, Any]
    ) -> "_MeanRisks":
        table = fit.read_rows(X, design["sample_weight"])
        sampling = _read_design(fit, table, design)
        settings = [fit.settings(column, value) for value in values]
        if not np.isfinite([list(setting.values()) for setting in settings]).all():
            raise ValueError("marginal_curve needs one or more values, all finite.")
        intervention = fit.intervention(table, sampling.weights, set(settings[0]))
        predictions = [intervention.risks(setting) for setting in settings]
        risks = fit.family.centre + fit.family.scale * np.array([risk for risk, _ in predictions])
        gradients = np.array([gradient for _, gradient in predictions])
        return cls(fit, design, sampling, intervention, risks, gradients)

    def estimate(self, contrasts: Array) -> Wald:
        """Estimate combinations of the mean risks, which are the rows of ``contrasts``.

        The covariance has a part from the coefficients, one from the sampling of X's rows, and a
        cross term where those rows are the training rows.
        """
        sampling = self.sampling
        risks = contrasts @ self.risks
        gradients = contrasts @ self.gradients
        if np.ptp(risks, axis=1).max() > 1e-12 * np.abs(risks).max():
            # The rows' risks differ, so the variance of their mean depends on their sampling.
            require_design(self.fit.model, _INDEPENDENT_ROWS, **self.design)
        means = risks @ sampling.weights
        deviations = sampling.deviations((risks - means[:, None]) * sampling.weights)
        wald = self.fit.contrast(gradients)
        covariance = wald.covariance + deviations @ deviations.T
        cross = self.intervention.shared_error(risks, gradients)
        # The cross term is a linear approximation. It is added twice, and may cancel at most 98%.
        cross *= np.minimum(1, 0.49 * np.diag(covariance) / (np.abs(np.diag(cross)) + 1e-300)).min()
        return replace(wald, estimates=means, covariance=covariance + cross + cross.T)


def _limits_in_weak_data(risks: list[_MeanRisks], level: float) -> Array:
    """Bound the differences from the last risk, through their contrasts on the link's scale.

    A difference of risks levels off long before the score test's far limit, but a log odds ratio
    does not. So each difference's range is taken over an ellipse. One axis is the interval of that
    contrast, and the other is what the contrast leaves uncertain in the reference's risk.
    """
    family = risks[0].fit.family
    means = np.mean([each.risks @ each.sampling.weights for each in risks], axis=0)
    on_link = np.diag(1 / family.shift_slope(means))
    on_link[:-1] -= on_link[-1]
    wald = combined([each.estimate(on_link) for each in risks])
    margins = (wald.interval(level).T - wald.estimates)[:, :-1]
    is_unbounded = np.isinf(margins)
    errors = np.sqrt(wald.variances)
    margins = np.where(is_unbounded, np.sign(margins) * _FAR * errors[:-1], margins)
    slopes = wald.covariance[-1, :-1] / (wald.variances[:-1] + 1e-300)
    left = np.sqrt(np.maximum(wald.variances[-1] - slopes**2 * wald.variances[:-1], 0))

    # The points of the ellipse have the shape (angles, values).
    angles = np.linspace(0, 2 * np.pi, _ANGLES)[:, None]
    contrast_shifts = np.abs(np.cos(angles)) * np.where(np.cos(angles) < 0, *margins)
    shifts = slopes * contrast_shifts + np.sin(angles) * critical_value(level, wald.df[-1]) * left
    with np.errstate(over="ignore", invalid="ignore"):
        differences = family.shifted(means[:-1], shifts + contrast_shifts)
        differences -= family.shifted(means[-1:], shifts)
        ends = family.shifted(means[-1:], np.array([-np.inf, np.inf]))
    limits = np.array([np.nanmin(differences, axis=0), np.nanmax(differences, axis=0)])
    # Only a risk has a bound of its own, which limits what an endless contrast can do.
    if np.isinf(ends).any():
        limits = np.where(is_unbounded, [[-np.inf], [np.inf]], limits)
    # The reference may be among the values.
    return np.where(errors[:-1] > 1e-12 * errors[-1], limits, 0.0)
