"""The regressor that chooses its method, which is also the base of those that name one."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags

from .._docstrings import documented, documented_for_new_rows, documented_for_true_values
from .._inference.fit import Fit
from .._input.classes import read_binomial, read_successes
from .._input.model_spec import OUTCOME, ModelSpec
from .._input.outcome import checked_numbers, read_y
from .._input.readings import Readings
from .._input.resolve import SpecialColumns
from .._input.sampling import Sampling
from .._input.table import Table
from .._input.validated import Misclassification
from .._methods import CorrectedScore, LandweberFridman, Likelihood, TwoPhase
from .._methods.method import Feature
from .._model.binomial import LOGIT
from .._model.block import Block
from .._model.family import Family
from .._model.gaussian import Gaussian
from .._model.outcome import Outcome
from .._model.poisson import RATE_RATIO, Poisson
from .._numerics.batched import Array
from .._study.study import Study
from ..error_statements import Validation
from ..misclassified import Misclassified
from .base import Warnings
from .choice import ChoosingEstimator
from .formulas import nan_for_gaps
from .parameters import require_one_of, with_parameters
from .scatter_report import oversized_bars, scatter_lines
from .study_reader import FitInput
from .support import Unsupported, outcome_needs

FAMILIES: dict[str, Family] = {"gaussian": Gaussian(), "poisson": Poisson(), "binomial": LOGIT}

#: The statements of a misclassified outcome, the last as a pipeline restates them.
_OF_CLASSES = (Misclassified, Validation, Misclassification)


@documented
@with_parameters
class MeasurementErrorRegressor(RegressorMixin, ChoosingEstimator):
    """Linear, Poisson or binomial regression on noisy covariates, by the best method available.

    It fits E[Y | X, Z] = η, or exp(η) for counts, where η is linear in the terms, Z is exact, and
    X is seen only through readings W = X + U with an error U. For successes out of trials, η is
    the log odds of a success.

    The method is the first of these that can fit the study: the corrected score, Landweber-Fridman,
    the two-phase fit, and the likelihood. All are consistent, the last if its model for X fits.
    Every regressor that names a method is a subclass.

    Parameters
    ----------
    outcome_error : float or PerRow, optional
        The error bars of a continuous y, which the corrected score and the naive fit take: one
        variance, or a :class:`PerRow`, which may hold covariances with the noisy columns' errors.
        Their columns travel in X, and are not needed to predict.

    Attributes
    ----------
    intercept_ : float
        The value of η where every variable, and any offset, is zero.
    coef_ : ndarray of shape (n_terms,)
        The coefficients, in the covariates' units: columns or their curves, squares, then
        interactions.
    residual_variance_ : float
        Only with error bars on y: the intrinsic scatter, which is the variance of the true y given
        the true covariates. It may be zero.
    residual_variance_interval_ : tuple of float
        Its 95% limits. They are NaN under a penalty, or if a noisy column's error is estimated.

    Examples
    --------
    The true coefficients are 1 and −0.3.

    >>> import skmeasure as sm
    >>> data = sm.datasets.make_curved(20_000, family="poisson", random_state=0)
    >>> model = sm.MeasurementErrorRegressor(error_variance=0.3, quadratic=True, family="poisson")
    >>> model.fit(data.data, data.target).coef_.round(2), model.method_
    (array([ 1.01, -0.31]), 'corrected_score')
    """

    _kind = "Regressor"
    _preferred = (CorrectedScore, LandweberFridman, TwoPhase, Likelihood)

    outcome_error: Any = None
    family: str = "gaussian"
    trials: Any = None

    def _family(self) -> Family:
        require_one_of(FAMILIES, "family", self.family)
        if self.trials is not None and self.family != "binomial":
            raise ValueError(f"trials needs family='binomial'; got family={self.family!r}.")
        return FAMILIES[self.family]

    def _special_columns(self) -> SpecialColumns:
        has_classes = self.family == "binomial" and isinstance(self.outcome_error, _OF_CLASSES)
        return replace(super()._special_columns(), has_classes=has_classes, trials=self.trials)

    def _refuse_statements(self, spec: ModelSpec) -> None:
        method = self._method()
        if error := spec.misclassified.get(OUTCOME):
            if error.is_internal or error.transport == "calibration":
                raise ValueError(
                    "With family='binomial', outcome_error describes each trial. State it as "
                    "Misclassified(sensitivity=..., specificity=...), or as Validation(..., data=) "
                    "with a row for each validated trial and transport='error'. To validate the "
                    "study's own trials, give each a row and use MeasurementErrorClassifier."
                )
        elif spec.outcome and method.corrects() and Feature.UNVALIDATED in method.features:
            note = "Unbiased noise in y needs no correction."
            raise Unsupported(self._name, "an error in y: it has no model for one", note=note)
        if spec.outcome_bars and not self._family().is_least_squares:
            raise ValueError(
                f"Error bars on y need family='gaussian'; got family={self.family!r}. Leave out "
                "outcome_error: noise that is unbiased, and unrelated to the readings' errors, "
                "needs no correction."
            )
        if spec.outcome_bars and method.corrects():
            spec.outcome_bars.refuse_covariances(spec.predictors)
        super()._refuse_statements(spec)

    def _outcome(self, y: Any, sampling: Sampling, table: Table, spec: ModelSpec) -> Outcome:
        if self.family == "binomial":
            outcome = read_binomial(y, _trials(table, spec), sampling.weights)
            self._refuse_unsupported(outcome_needs(outcome, corrects=False))
            return outcome
        outcome = super()._outcome(y, sampling, table, spec)
        if isinstance(outcome.family, Poisson) and spec.offset is not None:
            # Beside a time at risk, a y of 0 or 1 counts the events in that time.
            return replace(outcome, family=replace(outcome.family, effect=RATE_RATIO))
        return outcome

    def _fit_by_method(self, given: FitInput) -> Warnings:
        failures, cautions = super()._fit_by_method(given)
        if scatter := self._fit.scatter:
            cautions = cautions + oversized_bars(scatter, self._fit.builder.corrects)
            self.notes_ = failures + cautions
            remarks = scatter_lines(self._fit) + self._description.remarks
            self._description = replace(self._description, remarks=remarks)
        return failures, cautions

    def _set_attributes(self, study: Study, fit: Fit[Any]) -> None:
        estimates = fit.wald.estimates.copy()
        self.intercept_ = float(estimates[0])
        self.coef_ = estimates[1:]
        if fit.scatter:
            self.residual_variance_ = fit.scatter.variance
            self.residual_variance_interval_ = fit.scatter.interval
        super()._set_attributes(study, fit)

    def _held_out(self, readings: Readings, outcomes: Array, weights: Array) -> Iterator[Block]:
        if self.family == "binomial":
            raise ValueError(
                "The corrected loss does not take family='binomial'. Compare such models by "
                "wald_test, or by their score."
            )
        bars = readings.spec.outcome_bars
        if bars and bars.covariances:
            raise ValueError(
                "The corrected loss does not allow for a covariance between the errors of y and of "
                "the readings. Compare such models by wald_test, or by residual_variance_."
            )
        return super()._held_out(readings, outcomes, weights)

    def _held_out_outcomes(self, y: Any, weights: Array) -> Array:
        family = self._fit.builder.family
        if self.family == "binomial":
            return np.asarray(read_y(y, Gaussian(), weights), dtype=float)
        return (checked_numbers(read_y(y, family, weights), family) - family.centre) / family.scale

    def _in_user_units(self, predictions: Array) -> Array:
        means = self._fit.builder.family.expected(predictions)
        return self._fit.units.centre + self._fit.units.scale * means

    @documented_for_new_rows
    @nan_for_gaps
    def predict(self, X: Any) -> Array:
        """Predict the mean outcome of noisy rows.

        Returns
        -------
        ndarray of shape (n_rows,)
            The outcome model, averaged over the true values given each row. For a binomial y it is
            the probability of a success.
        """
        return self._in_user_units(self._noisy_predictions(X))

    @documented_for_true_values
    @nan_for_gaps
    def predict_exact(self, X: Any) -> Array:
        """Predict the mean outcome for rows of true values.

        Returns
        -------
        ndarray of shape (n_rows,)
            The outcome model, evaluated at those values.
        """
        return self._in_user_units(self._exact_predictions(X))

    @documented_for_new_rows
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Give R² for noisy rows.

        Returns
        -------
        float
            The share of y's weighted variance that :meth:`predict` explains. A binomial y is taken
            as a proportion, and weighted by its trials.
        """
        readings, outcomes, weights = self._rows_to_score(X, y, sample_weight, self._takes_gaps)
        if self.family == "binomial":
            counts = read_successes(outcomes, readings.trials, weights)
            outcomes = counts[1] / counts.sum(axis=0)
            weights = weights * counts.sum(axis=0)
        means = self._fit.builder.family.expected(self._predictions(readings))
        return float(r2_score(outcomes, means, sample_weight=weights))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.family in ("poisson", "binomial")
        return tags


def _trials(table: Table, spec: ModelSpec) -> Array | float:
    if spec.trials is None:
        return 1.0
    return table.numbers(spec.auxiliary[spec.trials].positions[0])
