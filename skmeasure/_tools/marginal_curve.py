"""Marginal standardisation: a population's mean risk if all had one true value of a covariate."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

import numpy as np

from .._checks import read_waived, refusal
from .._checks.rows import misaligned
from .._docstrings import documented
from .._estimators.fitted import EQUAL_ROWS
from .._inference.marginal import Intervention, MeanErrors
from .._inference.rubin import combined
from .._input.sampling import Sampling
from .._input.survey_design import read_sampling
from .._input.table import Table
from .._input.weights import read_unscaled_weights
from .._model.binomial import Binomial
from .._model.family import Family
from .._numerics.batched import Array
from .._numerics.intervals import Wald, critical_value
from ..error_statements import Column
from ..report import Report
from .cox_risks import (
    baseline_levels,
    held_fixed,
    read_times,
    refuse_unobserved,
    without_later_rows,
)
from .pooling import results_of
from .results import Results, require_design

_INDEPENDENT_ROWS = (
    "If the rows of X are a simple random sample, say so with clusters=np.arange(len(X)) and "
    "strata=np.zeros(len(X))."
)
#: This many standard errors stand for an infinite limit, and this many points for an ellipse.
_FAR = 50
_ANGLES = 721
#: About this many risks are held at once, as a Cox model has one for each row, value and time.
_MAX_RISKS = 10**7


@documented
def marginal_curve(
    model: Any,
    X: Any,
    column: Column,
    values: Any = None,
    *,
    reference: Any = None,
    time: Any = None,
    outcome: Any = None,
    sample_weight: Any = None,
    clusters: Any = None,
    strata: Any = None,
    level: float = 0.95,
) -> Report:
    """Give the mean risk, or outcome, of the rows in X if all had each true value of one covariate.

    The other columns stay as they are, and those with an error are averaged over their true values.
    The intervals include the coefficients' error, with the estimated measurement error, and the
    sampling of X's rows. A case-control sample has no absolute risk unless it has weights.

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
        A value or level whose risk is subtracted from each, which gives risk differences.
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
    """
    fits = results_of(model)
    first = fits[0]
    times = read_times(fits, time)
    classes = first.classes(outcome)
    groups = baseline_levels(first, column)
    name = str(column) if groups else first.predictor(column).name
    if values is None:
        values = list(groups) if groups else first.predictor(column).levels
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
    populations = [
        _Population.of(fit, table, column, with_reference, design)
        for fit, table in zip(fits, tables, strict=True)
    ]
    by_time = zip(*(population.risks(times) for population in populations), strict=True)
    at_times = [_with_limits(list(risks), reference is not None, level) for risks in by_time]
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
        title += f", less that at {name} = {reference},"
    limits = f"with {100 * level:g}% intervals"
    if first.has_lasso:
        limits = "without intervals, as the fit has an L1 penalty"
    header = f"{title} if every row had this true {name}, {limits}."
    return Report([header], columns, held_fixed(first), n_labels=len(columns) - 3)


def _title(fit: Results, time: Any) -> str:
    if fit.has_baseline:
        return "Mean risk by each time" if np.ndim(time) else f"Mean risk by time {time:g}"
    if fit.family.is_risk:
        return "Mean risk"
    if fit.classes():
        return "Mean probability of the class"
    classes = getattr(fit.estimator, "classes_", None)
    if classes is None and isinstance(fit.family, Binomial):
        return "Mean probability of a success"
    return "Mean outcome" if classes is None else f"Mean risk of y = {classes.tolist()[1]!r}"


def _with_limits(risks: list["_MeanRisks"], has_reference: bool, level: float) -> Array:
    """Return the estimates and their two limits. A reference is the last of the values."""
    family = risks[0].family
    contrasts = np.eye(len(risks[0].risks))
    if has_reference:
        contrasts = contrasts[:-1] - contrasts[-1]
    wald = combined([each.estimate(contrasts) for each in risks])
    if not has_reference:
        shifts = (wald.interval(level).T - wald.estimates) / family.shift_slope(wald.estimates)
        limits = family.shifted(wald.estimates, shifts)
    elif wald.profiles:
        limits = _limits_in_weak_data(risks, level)
    else:
        limits = wald.interval(level).T
        if isinstance(family, Binomial):
            limits = np.clip(limits, -1, 1)
    return np.vstack([wald.estimates, limits])


def _read_design(fit: Results, table: Table, design: dict[str, Any]) -> Sampling:
    finding = misaligned(table.index, design)
    if finding and "alignment" not in read_waived(fit.estimator.waive):
        raise refusal("alignment", finding, ["alignment"])
    require_design(fit.model, EQUAL_ROWS, sample_weight=design["sample_weight"])
    if design["clusters"] is None:
        design = design | {"clusters": fit.subjects_of(table)}
    sampling = read_sampling(table.shape[0], **design)
    if fit.has_baseline:
        sampling = without_later_rows(fit, table, sampling)
    if fit.estimator.cov_type == "frequency" and "sample_weight" in fit.design_given:
        counts = read_unscaled_weights(table.shape[0], design["sample_weight"])
        return replace(sampling, weighted=False, counts=np.maximum(counts, 1.0))
    return sampling


@dataclass(frozen=True)
class _Population:
    """One fit's rows, to all of which each of several values is to be given."""

    fit: Results
    design: dict[str, Any]
    sampling: Sampling
    intervention: Intervention
    settings: list[dict[int, float]]
    #: In a Cox model: for each value, each row's position among the baseline hazards.
    groups: list[Array]

    @classmethod
    def of(
        cls, fit: Results, X: Any, column: Column, values: list[Any], design: dict[str, Any]
    ) -> "_Population":
        table = fit.read_rows(X, design["sample_weight"])
        sampling = _read_design(fit, table, design)
        if baseline_levels(fit, column):
            positions = fit.baseline.positions(np.arange(len(values)), np.array(values, object))
            groups = [np.full(table.shape[0], position) for position in positions]
            intervention = fit.intervention(table, sampling.weights, set())
            return cls(fit, design, sampling, intervention, [{} for _ in values], groups)
        settings = [fit.settings(column, value) for value in values]
        if not np.isfinite([list(setting.values()) for setting in settings]).all():
            raise ValueError("marginal_curve needs one or more values, all finite.")
        intervention = fit.intervention(table, sampling.weights, set(settings[0]))
        groups = (
            [fit.baseline_groups(table, sampling.weights)] * len(values) if fit.has_baseline else []
        )
        return cls(fit, design, sampling, intervention, settings, groups)

    def risks(self, times: list[Any]) -> Iterator["_MeanRisks"]:
        """Yield the risks by each time. Several times share the integrals over the true values."""
        if self.groups:
            used = self.sampling.weights > 0
            refuse_unobserved(self.fit, np.array(self.groups)[:, used], times)
        at_once = max(_MAX_RISKS // (len(self.settings) * len(self.sampling.weights)), 1)
        for start in range(0, len(times), at_once):
            intervention = self.intervention
            if self.groups:
                horizons = tuple(map(self.fit.baseline.at, times[start : start + at_once]))
                intervention = replace(intervention, horizons=horizons, groups=self.groups[0])
            family = intervention.family
            by_value = []
            for setting, groups in zip_longest(self.settings, self.groups):
                if groups is not intervention.groups:
                    intervention = replace(intervention, groups=groups)
                risks, gradients = intervention.risks(setting)
                by_value.append((risks, *intervention.errors(risks, gradients)))
            # Each of these has the shape (times, values, any).
            stacked = (np.stack(each, axis=1) for each in zip(*by_value, strict=True))
            for risks, *errors in zip(*stacked, strict=True):
                risks = family.centre + family.scale * risks
                yield _MeanRisks(self, family, risks, MeanErrors(*errors))


@dataclass(frozen=True)
class _MeanRisks:
    """A population's risks, with each of the values given to every row."""

    population: _Population
    family: Family
    #: Shape (values, rows).
    risks: Array
    errors: MeanErrors

    def estimate(self, contrasts: Array) -> Wald:
        """Estimate combinations of the mean risks, which are the rows of ``contrasts``.

        The covariance has a part from the coefficients, one from the sampling of X's rows, and a
        cross term where those rows are the training rows.
        """
        population = self.population
        sampling = population.sampling
        risks = contrasts @ self.risks
        errors = MeanErrors(*(contrasts @ each for each in self.errors))
        if np.ptp(risks, axis=1).max() > 1e-12 * np.abs(risks).max():
            # The rows' risks differ, so the variance of their mean depends on their sampling.
            require_design(population.fit.model, _INDEPENDENT_ROWS, **population.design)
        means = risks @ sampling.weights
        deviations = sampling.deviations((risks - means[:, None]) * sampling.weights)
        deviations = np.hstack([deviations, errors.of_baseline])
        wald = population.fit.contrast_of_coefficients(errors.gradients)
        covariance = wald.covariance + deviations @ deviations.T
        cross = population.intervention.shared_error(risks, errors)
        # The cross term is a linear approximation. It is added twice, and may cancel at most 98%.
        cross *= np.minimum(1, 0.49 * np.diag(covariance) / (np.abs(np.diag(cross)) + 1e-300)).min()
        return replace(wald, estimates=means, covariance=covariance + cross + cross.T)


def _limits_in_weak_data(risks: list[_MeanRisks], level: float) -> Array:
    """Bound the differences from the last risk, through their contrasts on the link's scale.

    A difference of risks levels off long before the score test's far limit, but a log odds ratio
    does not. So each difference's range is taken over an ellipse. One axis is the interval of that
    contrast, and the other is what the contrast leaves uncertain in the reference's risk.
    """
    family = risks[0].family
    means = np.mean([each.risks @ each.population.sampling.weights for each in risks], axis=0)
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
