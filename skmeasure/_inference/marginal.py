"""Marginal standardisation: each row's risk if some variables were set to other true values.

A *risk* is the mean of the outcome. It is averaged over the row's other true values, given what the
row recorded. ``settings`` map the positions of the variables that are set to their values.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from .._error_model.measurement import measure
from .._error_model.recorded import Recorded
from .._input.model_spec import OUTCOME
from .._input.readings import Readings
from .._input.weights import systematic_sample
from .._model.binomial import LINKS
from .._model.block import Block
from .._model.family import Family
from .._model.prediction import means_at_nodes
from .._numerics.batched import Array, sums_by
from .baseline_hazard import Horizon
from .fit import Fit

#: Where other variables must be integrated out, a sample of this many rows gives the gradient.
_GRADIENT_ROWS = 1500
_DIFFERENCE_STEP = 1e-5
#: The log hazard of a group that has had no event yet.
_NO_HAZARD = -500.0


class MeanErrors(NamedTuple):
    """How the fit's error reaches some mean risks. Each array has a row for each of those."""

    #: In the standardised coefficients.
    gradients: Array
    #: The deviations that a baseline hazard adds, which are independent of the coefficients.
    of_baseline: Array
    #: Their covariance with the terms' means in the training rows.
    with_term_means: Array


@dataclass(frozen=True)
class Intervention:
    fit: Fit[Any]
    readings: Readings
    weights: Array
    #: The positions of the variables that are set.
    variables: frozenset[int]
    #: In a Cox model: the baseline hazards at each time of the risks, and each row's among them.
    horizons: tuple[Horizon, ...] = ()
    groups: Array | None = None

    @property
    def family(self) -> Family:
        """A Cox model's risk by some time is that of a binary y with the cloglog link."""
        return LINKS["cloglog"] if self.horizons else self.fit.builder.family

    @cached_property
    def _baselines(self) -> Array:
        """Shape (times, rows or 1): what each time adds to η. Other models have one time."""
        if not self.horizons:
            return np.zeros((1, 1))
        log_hazards = np.array([horizon.log_hazards for horizon in self.horizons])
        return np.maximum(log_hazards, _NO_HAZARD)[:, self.groups]

    def errors(self, risks: Array, gradients: Array) -> MeanErrors:
        """Allow for any baseline hazard in what ``risks`` returned, with a row for each time."""
        if self.groups is None:
            # The zero broadcasts over the terms.
            return MeanErrors(gradients, gradients[:, :0], np.zeros((len(risks), 1)))
        slopes, variances, with_term_means = (
            np.array([getattr(horizon, name) for horizon in self.horizons])
            for name in ("slopes", "variances", "with_term_means")
        )
        # The gradient in the intercept is that in log Λ. This shares it among the groups.
        in_baseline = gradients[:, :1]
        by_row = special.entr(np.maximum(1 - risks, 0)) * self.weights
        shares = sums_by(self.groups, by_row, variances.shape[1])
        by_group = in_baseline * shares / (shares.sum(axis=1, keepdims=True) + 1e-300)
        gradients = gradients + np.einsum("tag,tg->ta", slopes, by_group)
        gradients[:, 0] = 0
        return MeanErrors(gradients, by_group * np.sqrt(variances), in_baseline * with_term_means)

    @cached_property
    def _has_other_latent_variables(self) -> bool:
        spec = self.fit.builder.spec
        validated = (spec.variables_of(j) for j in spec.validated_predictors if j != OUTCOME)
        return bool({*self.fit.builder.terms.corrected}.union(*validated) - self.variables)

    def risks(self, settings: dict[int, float]) -> tuple[Array, Array]:
        """Return the risks (times, rows), and their weighted means' gradients (times, terms)."""
        fit = self.fit
        if self._has_other_latent_variables and fit.prediction_rule:
            return self._integrated_risks(settings)
        mean = self.family.mean
        risks = np.zeros((len(self._baselines), len(self.weights)))
        gradient = np.zeros((len(self._baselines), len(fit.coef)))
        for node_weights, values in self._quadrature:
            values[list(settings)] = np.array(list(settings.values()))[:, None]
            design = fit.design(values)
            eta = fit.with_offset(fit.coef @ design, self.readings.offset) + self._baselines
            rise = mean(eta + _DIFFERENCE_STEP) - mean(eta - _DIFFERENCE_STEP)
            risks += node_weights * mean(eta)
            gradient += (self.weights * node_weights * rise) @ design.T / (2 * _DIFFERENCE_STEP)
        return risks, gradient

    def shared_error(self, risks: Array, errors: MeanErrors) -> Array:
        """Return the covariance between two errors of the mean risks: the fit's and the sample's.

        It is zero unless the weights depend on the outcome and these are the training rows. The
        risks are taken as linear in the terms, for whose means the fit keeps that covariance.
        """
        fit = self.fit
        zero = np.zeros((len(risks), len(risks)))
        if fit.sandwich.term_means is None:
            return zero
        training_means, covariance = fit.sandwich.term_means
        model = fit.builder.model
        block = self._block()
        design = model.per_term(model.basis.expected(block.readings), block.factors)
        if not fit.builder.comparisons:
            design = design[fit.units.kept]
        if not np.allclose(design @ self.weights, training_means, rtol=0, atol=1e-6):
            return zero
        # A row's share of the variance goes as its squared weight, so this regression's does too.
        slopes = np.linalg.lstsq((design * self.weights).T, (risks * self.weights).T)[0]
        through_coefficients = fit.units.scale * errors.gradients[:, fit.units.kept] @ covariance
        return (through_coefficients + errors.with_term_means) @ slopes

    def _block(self, y: float | None = None) -> Block:
        builder = self.fit.builder
        return builder.prediction_block(measure(self.readings, builder.parameters, y))

    @cached_property
    def _quadrature(self) -> list[tuple[Array, Array]]:
        """Weights and values of the variables: the imputed ones in a two-phase fit, or as read."""
        values = measure(self.readings, self.fit.builder.parameters).values
        if self._has_other_latent_variables and self.fit.imputation:
            return list(self.fit.imputation.quadrature(Recorded.of(self.readings, None), values))
        return [(np.ones(1), values)]

    def _substitution(self, settings: dict[int, float]) -> Array:
        """Return the matrix that absorbs the set values into the other terms' coefficients."""
        terms = self.fit.builder.terms
        values = terms.centre[: len(terms.variables), None].copy()
        values[list(settings), 0] = list(settings.values())
        other_curves = tuple(j for j in terms.curves if j not in settings)
        features = terms.standardised(values, other_curves)[:, 0]
        positions = {tuple(sorted(product)): j for j, product in enumerate(terms.products)}
        matrix = np.zeros((len(positions), len(positions)))
        for product, column in positions.items():
            fixed = [feature for feature in product if terms.parents[feature] in settings]
            free = tuple(feature for feature in product if feature not in fixed)
            matrix[positions[free], column] = features[fixed].prod()
        return matrix

    @cached_property
    def _blocks(self) -> list[tuple[Array, Block]]:
        """Probabilities and rows: once or, if the error is differential, at each value of y."""
        # Bayes's rule needs the outcome's probability, which a model without intercept lacks.
        if not (self.fit.builder.parameters.depends_on_outcome and self.fit.units.has_intercept):
            return [(np.ones(len(self.weights)), self._block())]
        probabilities = special.softmax(self.fit.outcome_log_densities(self.readings), axis=0)
        return list(zip(probabilities, map(self._block, self.fit.outcomes), strict=True))

    def _predicted_risks(self, coef: Array, rows: slice | Array) -> Array:
        rule = self.fit.prediction_rule
        assert rule
        risks = []
        for probabilities, block in self._blocks:
            batches = block[rows].split(rule.nodes)
            risks.append(
                probabilities[rows] * np.hstack([self._averaged(coef, b) for b in batches])
            )
        return np.sum(risks, axis=0)

    def _averaged(self, coef: Array, block: Block) -> Array:
        """Average some rows' risks over their true values, which gives the shape (times, rows)."""
        rule = self.fit.prediction_rule
        assert rule
        if not self.horizons:
            return self.family.expected(rule.predict(coef, block))[None]
        hazards = np.exp(self._baselines[:, block.rows])
        risks = np.zeros(hazards.shape)
        for relative_risks, weights in means_at_nodes(rule, coef, block):
            for at_time, hazard in zip(risks, hazards, strict=True):
                at_time -= np.sum(weights * np.expm1(-hazard * relative_risks), axis=0)
        return risks

    def _integrated_risks(self, settings: dict[int, float]) -> tuple[Array, Array]:
        substitution = self._substitution(settings)
        coef = substitution @ self.fit.coef
        risks = self._predicted_risks(coef, slice(None))
        order = np.argsort(risks[-1])
        sampled, weights = systematic_sample(self.weights[order], _GRADIENT_ROWS)
        rows = order[sampled]
        gradient = np.zeros((len(risks), len(coef)))
        for j in np.flatnonzero(substitution.any(axis=1)):
            # A one-sided difference is too coarse to cancel over a full set of dummies.
            step = _DIFFERENCE_STEP * (np.arange(len(coef)) == j)
            rise = self._predicted_risks(coef + step, rows) - self._predicted_risks(
                coef - step, rows
            )
            gradient[:, j] = rise @ weights / (2 * _DIFFERENCE_STEP)
        return risks, gradient @ substitution


class ClassIntervention(Intervention):
    """It gives a risk for each of several classes, along the axis of a Cox model's times."""

    def risks(self, settings: dict[int, float]) -> tuple[Array, Array]:
        fit = self.fit
        if self._has_other_latent_variables and fit.prediction_rule:
            return self._integrated_risks(settings)
        ((_, values),) = self._quadrature
        values[list(settings)] = np.array(list(settings.values()))[:, None]
        design = fit.design(values)
        positions = fit.units.layout.positions
        etas = fit.with_offset(fit.coef[positions] @ design, self.readings.offset)
        logs, slopes = fit.class_probabilities(etas)
        risks = np.exp(logs)
        by_predictor = (slopes * (risks * self.weights)[:, None]) @ design.T
        return risks, sums_by(positions.ravel(), by_predictor.reshape(len(risks), -1))

    def _substitution(self, settings: dict[int, float]) -> Array:
        of_terms = super()._substitution(settings)
        matrix = np.zeros((len(self.fit.coef),) * 2)
        for positions in self.fit.units.layout.positions:
            matrix[np.ix_(positions, positions)] = of_terms
        return matrix

    def _averaged(self, coef: Array, block: Block) -> Array:
        return np.exp(self.fit.averaged(coef, block).T)
