"""A population's mean risks at some true values of a covariate, with their intervals."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.utils import gen_batches

from .._checks import read_waived, refusal
from .._checks.rows import misaligned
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
from .cox_risks import (
    baseline_levels,
    refuse_unobserved,
    without_later_rows,
)
from .effects import to_ratios
from .results import Results, require_design

_INDEPENDENT_ROWS = (
    "If the rows of X are a simple random sample, say so with clusters=np.arange(len(X)) and "
    "strata=np.zeros(len(X))."
)
#: This many standard errors stand for an infinite limit.
_FAR = 50
#: The number of points on a confidence ellipse.
_ANGLES = 721
#: About this many risks are held at once, as a Cox model has one for each row, value and time.
MAX_RISKS = 10**7
#: A smaller mean is zero, as a Cox model's risk is before its group's first event.
_NO_RISK = 1e-150


@dataclass(frozen=True)
class Population:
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
    ) -> "Population":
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

    def risks(self, values: list[Any], times: list[Any]) -> Iterator["MeanRisks"]:
        """Yield the risks by each time, or of each class."""
        settings, groups = self._settings(values)
        if groups:
            used = self.sampling.weights > 0
            distinct = groups if self.groups is None else groups[:1]
            refuse_unobserved(self.fit, np.array(distinct)[:, used], times)
        family = self.intervention.family(is_cox=bool(groups))
        for batch in gen_batches(len(times), max(MAX_RISKS // (len(values) * self.n_rows), 1)):
            horizons = [self.fit.baseline.at(time) for time in times[batch]] if groups else []
            by_output, errors, moments = self.intervention.risks(settings, horizons, groups)
            for risks, *of_output in zip(by_output, *errors, strict=True):
                risks *= family.scale
                risks += family.centre
                yield MeanRisks(self, family, risks, MeanErrors(*of_output), moments)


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
class MeanRisks:
    """A population's risks, with each of the values given to every row."""

    population: Population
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


def with_limits(risks: list[MeanRisks], contrast: str | None, level: float) -> Array:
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


def _limits_in_weak_data(risks: list[MeanRisks], is_ratio: bool, level: float) -> Array:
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
        # Only a risk has a bound of its own, which limits the effect of an infinite contrast.
        limits = np.where(is_unbounded, [[-np.inf], [np.inf]], limits)
    # The reference may be among the values.
    return np.where(errors[:-1] > 1e-12 * errors[-1], limits, float(is_ratio))
