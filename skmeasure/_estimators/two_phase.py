"""The two-phase estimator, which needs validated rows and no model for the error."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from .._checks.context import CheckContext
from .._docstrings import documented
from .._error_model.measurement import measure
from .._inference.solving import Solved
from .._input.column import Text
from .._input.error_specs import EXACT, KnownVariance
from .._input.model_spec import OUTCOME, ModelSpec
from .._input.predictor import Predictor
from .._input.readings import Readings
from .._input.resolve import SpecialColumns
from .._input.sampling import Sampling
from .._input.table import Table
from .._methods.method import Method
from .._methods.two_phase import TwoPhase
from .._model.block import Block
from .._model.outcome import Outcome
from .._numerics.batched import Array
from .._refusal import Refusal
from .._study.study import Study
from .._study.two_phase import (
    TwoPhaseStudy,
    ValidationDesign,
    in_outcome_units,
    prepare_phases,
    true_outcome,
)
from .._text import listing, refuse_rows
from .._thresholds import NEGLIGIBLE_ERROR
from .base import MeasurementErrorEstimator
from .classifier import MeasurementErrorClassifier
from .parameters import with_parameters
from .regressor import MeasurementErrorRegressor
from .study_reader import FitInput
from .support import outcome_needs


@with_parameters
class _TwoPhase(MeasurementErrorEstimator):
    """The fit to the validation sample, weighted to stand for all the rows.

    Parameters
    ----------
    error_variance : dict
        A :class:`Validation` for each error-prone column, whether it holds numbers or categories.
    probability : str or int, optional
        The column of X that holds every row's probability of validation. By default that is
        estimated from the outcome and all that was recorded, with the auxiliary columns.
    """

    probability: Any = None

    def _method(self) -> TwoPhase:
        return TwoPhase()

    def _special_columns(self) -> SpecialColumns:
        return replace(super()._special_columns(), probability=self.probability)

    def _resolve(self, table: Table, error_variance: Any) -> ModelSpec:
        def has_negligible_error(predictor: Predictor) -> bool:
            if not (predictor.noisy and isinstance(predictor.error, KnownVariance)):
                return False
            variance = np.var(table.numbers(predictor.positions[0]))
            return not variance or bool(predictor.error.variance < NEGLIGIBLE_ERROR * variance)

        spec = super()._resolve(table, error_variance)
        predictors = (
            replace(s, error=EXACT) if has_negligible_error(s) else s for s in spec.predictors
        )
        return replace(spec, predictors=tuple(predictors))

    def _refuse_statements(self, spec: ModelSpec) -> None:
        super()._refuse_statements(spec)
        if spec.factor != 1:
            raise Refusal(
                "A two-phase fit assumes no error model, so there is none to scale or to vary. "
                "That needs the estimator of a method that has one."
            )

    def _admit(self, given: FitInput) -> tuple[Study, CheckContext]:
        spec = given.spec.for_two_phases()
        self._refuse_statements(spec)
        # Without its error model, a reading with gaps would be refused as a fault in the input.
        for predictor in given.spec.noisy:
            gaps = np.isnan(given.table.numbers(predictor.positions[0], gaps=True))
            problem = f"{predictor.name!r} has no reading, only NaN,"
            refuse_rows(gaps, problem, "Drop those rows.", of_method=True)
        return super()._admit(replace(given, spec=spec))

    def _prepare(self, readings: Readings, outcome: Outcome, sampling: Sampling) -> Study:
        self._refuse_unsupported(outcome_needs(outcome, corrects=bool(readings.pairs)))
        return prepare_phases(
            readings, outcome, sampling, outcome.family or self._family(), self.alpha
        )

    def _solve(self, study: Study, method: Method[Any]) -> Solved[Any]:
        if isinstance(study, TwoPhaseStudy):
            method = TwoPhase(study.first_phase)
        return super()._solve(study, method)

    def _predictions(self, readings: Readings) -> Array:
        """Use the true values where a row has them all, and elsewhere a fit to the surrogates."""
        fit = self._fit
        offset = readings.offset
        values = measure(readings, fit.builder.parameters).values
        plug_in = fit.details
        if plug_in is None:
            return fit.predict_exact(values, offset)
        eta = fit.with_offset(plug_in.coef @ fit.design(plug_in.rescaling(values)), offset)
        predictions = fit.builder.family.predict(eta)
        validated = np.ones(len(readings), bool)
        for j, (_, true_column) in readings.pairs.items():
            if j != OUTCOME:
                validated &= np.isfinite(true_column)
        true_values = measure(readings.as_validated(), fit.builder.parameters).values
        if offset is not None:
            offset = offset[validated]
        predictions[validated] = fit.predict_exact(true_values[:, validated], offset)
        return predictions

    def _held_out(self, readings: Readings, outcomes: Array, weights: Array) -> Iterator[Block]:
        """Score the validated rows, weighted by the inverse of their probability of validation."""
        if readings.pairs:
            sampling = Sampling(weights, False, None)
            readings = in_outcome_units(readings, self._fit.builder.family)
            weights = ValidationDesign.of(readings, outcomes, sampling).weighted(sampling).weights
            outcomes = true_outcome(readings, outcomes)
            readings = readings.as_validated()
        return super()._held_out(readings, outcomes, weights)


@documented
@with_parameters
class TwoPhaseClassifier(_TwoPhase, MeasurementErrorClassifier):
    """The two-phase estimator, which assumes nothing about the error.

    Some rows hold the true values of every error-prone column, and of the outcome if it has error.
    With R marking those rows and π their probability of validation, it solves::

        Σᵢ Rᵢ S*ᵢ / πᵢ − (Rᵢ / πᵢ − 1) B φᵢ = 0

    ``S*`` is the ordinary score on the true values, ``φ`` its imputation from what every row
    records, and ``B`` the regression of the one on the other. The error may have any distribution,
    and may be differential. The estimates are at least as precise as those of any fit to the
    validated rows alone that assumes as little.

    Parameters
    ----------
    outcome_error : Validation, optional
        Names the column of X that holds the true outcome in the validated rows.
        :meth:`predict_proba` then gives the probability of the true outcome. y may then be a
        model's probability of the event.

    References
    ----------
    {Robins}

    Examples
    --------
    The true slope is 1. The readings of the events are too high, and a fifth are validated.

    >>> import numpy as np
    >>> import skmeasure as sm
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=5000)
    >>> y = rng.logistic(size=5000) < x
    >>> X = np.column_stack([x + y * rng.exponential(size=5000), x])
    >>> X[1000:, 1] = np.nan
    >>> model = sm.TwoPhaseClassifier(error_variance={0: sm.Validation(1)}).fit(X, y)
    >>> model.coef_.round(2), model.naive_estimates_[1:].round(2)
    (array([[1.04]]), array([1.67]))
    """

    def _outcome_of_probabilities(
        self, probabilities: Array, table: Table, spec: ModelSpec
    ) -> Outcome:
        """Take y as a surrogate for the true outcome, whose column gives the classes."""
        assert spec.outcome
        column = table.columns[spec.outcome.positions[0]]
        if isinstance(column, Text):
            true = np.array([*column.levels, ""], dtype=object)[column.codes]
            classes = np.array(sorted(filter(str.strip, set(true))), dtype=object)
        else:
            true = column
            classes = np.unique(column[np.isfinite(column)])
            if not (classes % 1).any():
                classes = classes.astype(int)
        if len(classes) != 2:
            raise ValueError(
                f"y holds probabilities, so {spec.outcome.labels[0]!r} must hold two true "
                f"classes, but it holds {listing(classes.tolist()) or 'none'}. Validate rows of "
                "both, and leave NaN in the rest."
            )
        # Only the naive fit needs recorded classes. The probability may be that of either one.
        class_means = [probabilities[true == label].mean() for label in classes]
        is_high = probabilities > (probabilities.min() + probabilities.max()) / 2
        events = is_high if class_means[1] >= class_means[0] else ~is_high
        return Outcome(events, classes, probabilities=probabilities)


@documented
@with_parameters
class TwoPhaseRegressor(_TwoPhase, MeasurementErrorRegressor):
    """The two-phase estimator for a continuous outcome or counts, which may itself be validated.

    As :class:`TwoPhaseClassifier` does, it assumes nothing about the error, and solves::

        Σᵢ Rᵢ S*ᵢ / πᵢ − (Rᵢ / πᵢ − 1) B φᵢ = 0

    Parameters
    ----------
    outcome_error : Validation, optional
        Names the column of X that holds the true outcome in the validated rows.

    References
    ----------
    {Robins}

    Examples
    --------
    The true effect is 1. The recorded outcome exaggerates it, and a fifth are validated.

    >>> import numpy as np
    >>> import skmeasure as sm
    >>> rng = np.random.default_rng(0)
    >>> treated = rng.integers(0, 2, 5000)
    >>> true = rng.normal(treated)
    >>> X, y = np.column_stack([treated, true]), rng.normal(true + 0.5 * treated, 0.5)
    >>> X[1000:, 1] = np.nan
    >>> sm.TwoPhaseRegressor(outcome_error=sm.Validation(1)).fit(X, y).coef_.round(2)
    array([1.02])
    """
