"""What a fitted estimator keeps, and how it predicts and estimates contrasts from that."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Generic

import numpy as np
from scipy import special

from .._decision import Decision
from .._error_model.imputation import ImputationModel
from .._error_model.measurement import Measurements, measure
from .._input.readings import Readings
from .._methods.method import Details
from .._model import class_prediction
from .._model.binomial import Binomial
from .._model.block import Block
from .._model.prediction import PredictionRule, log_recorded_density
from .._numerics.batched import Array
from .._numerics.intervals import Wald
from .._numerics.status import Status
from .._numerics.tabulation import MIN_POINTS, tabulated
from .._study.design_builder import DesignBuilder
from .coefficients import Coefficients
from .covariance import Sandwich
from .scatter import Scatter
from .separation import Separation

_DIFFERENCE_STEP = 1e-5


@dataclass(frozen=True)
class Fit(Generic[Details]):
    """What a fitted estimator keeps. It holds no row of the training data."""

    builder: DesignBuilder
    #: It translates standardised coefficients into the user's units.
    units: Coefficients
    #: The next five are for the standardised terms that are neither aliased nor separating: the
    #: corrected and the naive coefficients, their sandwiches, and the Monte-Carlo covariance.
    estimated: Array
    naive: Array
    sandwich: Sandwich
    naive_sandwich: Sandwich
    monte_carlo: Array | None
    #: None where predictions plug the readings in.
    prediction_rule: PredictionRule | None
    status: Status
    n_iter: int
    separation: Separation | None
    details: Details
    #: In a two-phase fit, the distribution of the true values given what a new row records.
    imputation: ImputationModel | None
    linearized: bool
    #: How many rows had weight, and which of fit's arguments gave the design.
    n_rows: int
    design_given: tuple[str, ...]
    #: The dispersion of y in the ordinary fit.
    dispersion: float
    #: The values of y over which predictions average, if the error is differential.
    outcomes: Array
    #: The name of the equation that was solved.
    equation: str
    decisions: tuple[Decision, ...]
    #: Whether it has an L1 penalty, which leaves it no standard errors.
    has_lasso: bool = False
    #: As in ``Solution``.
    alpha_multiple: float = 1.0
    #: The intrinsic scatter, if y has error bars.
    scatter: Scatter | None = None
    #: Under an L1 penalty: the SE that each naive estimate would have without the other terms.
    separate_errors: Array | None = None
    #: The warnings that the data contradict part of an uncertain figure's distribution.
    cautions: tuple[str, ...] = ()

    @property
    def yardsticks(self) -> Array:
        """The standard errors, or stand-ins for them, by which a check judges a change."""
        if self.separate_errors is None:
            return np.sqrt(self.wald.variances)
        return self.separate_errors

    @cached_property
    def as_naive(self) -> "Fit[Details]":
        """The fit that ignores the error, with the same terms and design."""
        return replace(
            self,
            estimated=self.naive,
            sandwich=self.naive_sandwich,
            prediction_rule=None,
            imputation=None,
        )

    @cached_property
    def coef(self) -> Array:
        """The coefficients of all the standardised terms."""
        return self.units.standardised(self.estimated)

    @cached_property
    def wald(self) -> Wald:
        """The coefficients in the user's units."""
        return self.units.wald(self.estimated, self.sandwich)

    @cached_property
    def unweighted(self) -> "Fit[Details]":
        """The fit for the classes in their sampled proportions, without any class weights."""
        comparisons = self.builder.comparisons
        if comparisons is None or comparisons.class_weights is None:
            return self
        builder = replace(self.builder, comparisons=replace(comparisons, class_weights=None))
        constant = self.units.at_infinity - self.builder.class_weight_shift
        return replace(self, builder=builder, units=replace(self.units, at_infinity=constant))

    @property
    def uses_bayes_rule(self) -> bool:
        """Whether predictions average over y, because the error depends on it."""
        # Bayes's rule needs the outcome's probability, which a model without intercept lacks.
        return self.builder.parameters.depends_on_outcome and self.units.has_intercept

    def predict(self, readings: Readings) -> Array:
        """Predict on the scale of ``Family.predict``, for the standardised y.

        Several classes have log probabilities instead, of shape (rows, classes).
        """
        if self.builder.comparisons and self.unweighted is not self:
            # The distribution of X is the sample's, so the classes are reweighted last.
            return self.builder.comparisons.reweighted(self.unweighted.predict(readings))
        if not (self.prediction_rule and self.uses_bayes_rule):
            measured = measure(readings, self.builder.parameters)
            return self._predict(
                measured if self.prediction_rule else measured.as_recorded(readings)
            )
        logs = self.outcome_log_densities(readings)
        if not self.units.layout.is_single:
            return special.log_softmax(logs, axis=0).T
        if isinstance(self.builder.family, Binomial):
            successes, failures = (
                special.logsumexp(logs, axis=0, b=shares[:, None])
                for shares in (self.outcomes, 1 - self.outcomes)
            )
            return successes - failures
        return self.outcomes @ special.softmax(logs, axis=0)

    def outcome_log_densities(self, readings: Readings) -> Array:
        """Return log p(y, readings) at each of ``outcomes``, for a differential error."""
        assert self.prediction_rule
        logs = []
        for y in self.outcomes:
            measured = measure(readings, self.builder.parameters, y)
            blocks = self.builder.prediction_blocks(measured, self.prediction_rule.nodes)
            density = partial(log_recorded_density, self.builder.model, self.prediction_rule)
            of_outcome = self._log_predictive(y, self._predict(measured))
            logs.append(np.hstack([density(block) for block in blocks]) + of_outcome)
        return np.array(logs)

    def _log_predictive(self, y: float, predictions: Array) -> Array:
        """Return the log probability of one of ``outcomes``, under nondifferential error."""
        family = self.builder.family
        if predictions.ndim == 2:
            return predictions[:, int(y)]
        if not isinstance(family, Binomial):
            return family.log_predictive(y, predictions, self.dispersion)
        trials = len(self.outcomes) - 1
        successes = round(y * trials)
        return (
            np.log(math.comb(trials, successes))
            + successes * family.log_predictive(1.0, predictions, 1.0)
            + (trials - successes) * family.log_predictive(0.0, predictions, 1.0)
        )

    def _predict(self, measured: Measurements) -> Array:
        if self.prediction_rule is None:
            return self.predict_exact(measured.values, measured.offset)
        blocks = partial(self.builder.prediction_blocks, nodes=self.prediction_rule.nodes)

        def at(values: Array) -> Array:
            rows = replace(measured, values=np.atleast_2d(values))
            return np.concatenate([self.averaged(self.coef, block) for block in blocks(rows)])

        has_many_rows = measured.values.shape[1] >= MIN_POINTS
        if has_many_rows and measured.is_one_reading and self.units.layout.is_single:
            return tabulated(at, measured.values[0])
        return at(measured.values)

    def averaged(self, coef: Array, block: Block) -> Array:
        """Predict for a block of noisy rows, at any coefficients."""
        assert self.prediction_rule
        layout = self.units.layout
        if layout.is_single:
            return self.prediction_rule.predict(coef, block)
        assert self.builder.comparisons
        return class_prediction.given_readings(
            self.builder.comparisons, self.prediction_rule, coef[layout.positions], block
        ).T

    def predict_exact(self, values: Array, offset: Array | float | None) -> Array:
        etas = self.with_offset(
            self.coef[self.units.layout.positions] @ self.design(values), offset
        )
        return self.at_predictors(etas)

    def at_predictors(self, etas: Array) -> Array:
        """Predict from the linear predictors' values, which have the shape (predictors, rows)."""
        family = self.builder.family
        if self.units.layout.is_single:
            return family.predict(etas[0])
        assert self.builder.comparisons
        return class_prediction.at_true_values(self.builder.comparisons, family, etas).T

    def class_probabilities(self, etas: Array) -> tuple[Array, Array]:
        """Return several classes' log probabilities, and their derivatives in each predictor.

        The shapes are (classes, rows) and (classes, predictors, rows).
        """
        steps = _DIFFERENCE_STEP * np.eye(len(etas))[:, :, None]
        rises = np.array(
            [self.at_predictors(etas + s) - self.at_predictors(etas - s) for s in steps]
        )
        if self.units.layout.has_reference:
            # Only the differences between the classes' predictors count, even to rounding.
            rises -= rises.mean(axis=0)
        return self.at_predictors(etas).T, rises.transpose(2, 0, 1) / (2 * _DIFFERENCE_STEP)

    def with_offset(self, eta: Array, offset: Array | float | None) -> Array:
        return eta if offset is None else eta + offset / self.builder.family.scale

    def design(self, values: Array) -> Array:
        return self.builder.terms.design(self.builder.terms.standardised(values))

    def contrast(self, combinations: Array) -> Wald:
        """Estimate linear combinations of the standardised coefficients."""
        units = self.units
        return Wald(
            units.combined(combinations, self.estimated),
            units.covariance_of(combinations, self.sandwich.covariance),
            units.scale * combinations[:, units.kept] @ self.sandwich.shifts,
            self.sandwich.degrees,
            units.degrees(combinations, self.sandwich),
            self.sandwich.profiles(combinations[:, units.kept]),
        )
