"""Marginal standardisation: a population's mean risk if all had one true value of a covariate."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.utils import gen_batches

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
from .effects import to_ratios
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
#: At most this many values are estimated at once, which bounds their covariance matrix.
_MAX_VALUES = 100
#: A smaller mean is zero, as a Cox model's risk is before its group's first event.
_NO_RISK = 1e-150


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
        _Population.of(fit, table, column, values[0], design)
        for fit, table in zip(fits, tables, strict=True)
    ]
    batch_size = int(np.clip(_MAX_RISKS // populations[0].n_rows, 2, _MAX_VALUES))
    batches = []
    for batch in gen_batches(len(values), batch_size):
        with_reference = values[batch] if reference is None else [*values[batch], reference]
        by_fit = (population.risks(with_reference, times) for population in populations)
        by_output = zip(*by_fit, strict=True)
        batches.append([_with_limits(list(risks), contrast, level) for risks in by_output])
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
    header = f"{title} if every row had this true {name}, {limits}."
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


def _with_limits(risks: list["_MeanRisks"], contrast: str | None, level: float) -> Array:
    """Return the estimates and their two limits. A reference is the last of the values."""
    family = risks[0].family
    if contrast is None:
        wald = combined([each.estimate(np.eye(len(each.risks))) for each in risks])
        shifts = (wald.interval(level).T - wald.estimates) / family.shift_slope(wald.estimates)
        return np.vstack([wald.estimates, family.shifted(wald.estimates, shifts)])
    is_ratio = contrast == "ratio"
    wald = combined([each.log_ratios() if is_ratio else each.differences() for each in risks])
    estimates = to_ratios(wald.estimates) if is_ratio else wald.estimates
    if wald.profiles:
        limits = _limits_in_weak_data(risks, is_ratio, level)
    elif is_ratio:
        limits = to_ratios(wald.interval(level).T)
    else:
        limits = wald.interval(level).T
        if isinstance(family, Binomial):
            limits = np.clip(limits, -1, 1)
    return np.vstack([estimates, limits])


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
    column: Column
    intervention: Intervention
    #: In a Cox model: each row's position among the baseline hazards, unless the column sets that.
    groups: Array | None

    @classmethod
    def of(
        cls, fit: Results, X: Any, column: Column, example: Any, design: dict[str, Any]
    ) -> "_Population":
        design = fit.design_of(X, **design)
        table = fit.read_rows(X, design["sample_weight"])
        sampling = _read_design(fit, table, design)
        variables = set[int]()
        groups = None
        if not baseline_levels(fit, column):
            variables = set(fit.settings(column, example))
            groups = fit.baseline_groups(table, sampling.weights) if fit.has_baseline else None
        intervention = fit.intervention(table, sampling.weights, variables)
        return cls(fit, design, sampling, column, intervention, groups)

    @property
    def n_rows(self) -> int:
        return len(self.sampling.weights)

    def _settings(self, values: list[Any]) -> tuple[list[dict[int, float]], list[Array]]:
        """Return each value's setting of the variables and, in a Cox model, the rows' groups."""
        fit = self.fit
        if baseline_levels(fit, self.column):
            positions = fit.baseline.positions(np.arange(len(values)), np.array(values, object))
            return [{} for _ in values], [np.full(self.n_rows, each) for each in positions]
        settings = [fit.settings(self.column, value) for value in values]
        if not np.isfinite([list(setting.values()) for setting in settings]).all():
            raise ValueError("marginal_curve needs one or more values, all finite.")
        return settings, [] if self.groups is None else [self.groups] * len(values)

    def risks(self, values: list[Any], times: list[Any]) -> Iterator["_MeanRisks"]:
        """Yield the risks by each time, or of each class."""
        settings, groups = self._settings(values)
        if groups:
            used = self.sampling.weights > 0
            distinct = groups if self.groups is None else groups[:1]
            refuse_unobserved(self.fit, np.array(distinct)[:, used], times)
        family = self.intervention.family(is_cox=bool(groups))
        for batch in gen_batches(len(times), max(_MAX_RISKS // (len(values) * self.n_rows), 1)):
            horizons = [self.fit.baseline.at(time) for time in times[batch]] if groups else []
            by_output, errors, moments = self.intervention.risks(settings, horizons, groups)
            for risks, *of_output in zip(by_output, *errors, strict=True):
                risks *= family.scale
                risks += family.centre
                yield _MeanRisks(self, family, risks, MeanErrors(*of_output), moments)


@dataclass(frozen=True)
class _MeanRisks:
    """A population's risks, with each of the values given to every row."""

    population: _Population
    family: Family
    #: Shape (values, rows).
    risks: Array
    errors: MeanErrors
    #: As in ``Risks``.
    moments: Array

    @property
    def means(self) -> Array:
        return self.risks @ self.population.sampling.weights

    def against_last(self, slopes: Array) -> Array:
        """Return each mean's contrast with the last, on a scale with these slopes in the means."""
        scaled = np.diag(slopes)
        contrasts = scaled[:-1] - scaled[-1]
        # The reference may be among the values, and must then cancel exactly.
        contrasts[(self.risks[:-1] == self.risks[-1]).all(axis=1)] = 0
        return contrasts

    def differences(self) -> Wald:
        """Estimate each mean risk less the last."""
        return self.estimate(self.against_last(np.ones(len(self.risks))))

    def log_ratios(self) -> Wald:
        """Estimate the logarithm of each mean risk over the last, by the delta method."""
        means = self.means
        if means.min() < _NO_RISK:
            least = 0 if means.min() > 0 else means.min()
            raise ValueError(
                f"A ratio needs positive means, and one of these is {least:.3g}. Use "
                "contrast='difference', or other values."
            )
        contrasts = self.against_last(1 / means)
        return replace(self.estimate(contrasts), estimates=np.sign(contrasts) @ np.log(means))

    def estimate(self, contrasts: Array) -> Wald:
        """Estimate combinations of the mean risks, which are the rows of ``contrasts``.

        The covariance has a part from the coefficients, one from the sampling of X's rows, and one
        from the estimated distribution of the confounders.
        """
        population = self.population
        sampling = population.sampling
        risks = contrasts @ self.risks
        errors = MeanErrors(*(contrasts @ each for each in self.errors))
        if (np.ptp(risks, axis=1) > 1e-12 * np.abs(contrasts) @ np.abs(self.means)).any():
            # The rows' risks differ, so the variance of their mean depends on their sampling.
            require_design(population.fit.model, _INDEPENDENT_ROWS, **population.design)
        means = risks @ sampling.weights
        deviations = sampling.deviations((risks - means[:, None]) * sampling.weights)
        wald = population.fit.contrast_of_coefficients(errors.gradients)
        covariance = wald.covariance + deviations @ deviations.T
        covariance += errors.of_baseline @ errors.of_baseline.T
        half = population.intervention.confounder_error(risks, errors, self.moments, sampling)
        # That part is a linear approximation, so it may cancel at most 98% of a variance.
        shrinkage = 0.49 * np.diag(covariance) / np.maximum(-np.diag(half), 1e-300)
        roots = np.sqrt(np.clip(shrinkage, 0, 1))
        covariance += np.outer(roots, roots) * (half + half.T)
        return replace(wald, estimates=means, covariance=covariance)


def _limits_in_weak_data(risks: list[_MeanRisks], is_ratio: bool, level: float) -> Array:
    """Bound the comparisons with the last risk, through their contrasts on the link's scale.

    A difference or a ratio of risks levels off long before the score test's far limit, but a log
    odds ratio does not. So its range is taken over an ellipse. One axis is the interval of that
    contrast, and the other is what the contrast leaves uncertain in the reference's risk.
    """
    family = risks[0].family
    means = np.mean([each.means for each in risks], axis=0)
    scales = 1 / family.shift_slope(means)
    on_link = np.vstack([risks[0].against_last(scales), np.diag(scales)[-1]])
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
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        compared = family.shifted(means[:-1], shifts + contrast_shifts)
        at_reference = family.shifted(means[-1:], shifts)
        effects = compared / at_reference if is_ratio else compared - at_reference
        ends = family.shifted(means[-1:], np.array([-np.inf, np.inf]))
    limits = np.array([np.nanmin(effects, axis=0), np.nanmax(effects, axis=0)])
    if is_ratio:
        # A ratio has no bound where a mean may be zero.
        limits = np.where(is_unbounded, [[0.0], [np.inf]], np.maximum(limits, 0))
        limits[1, (at_reference <= 0).any(axis=0)] = np.inf
    elif np.isinf(ends).any():
        # Only a risk has a bound of its own, which limits what an endless contrast can do.
        limits = np.where(is_unbounded, [[-np.inf], [np.inf]], limits)
    # The reference may be among the values.
    return np.where(errors[:-1] > 1e-12 * errors[-1], limits, float(is_ratio))
