"""The two-phase estimator, which needs validated rows and no model for the error."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from .._docstrings import documented
from .._error_model.measurement import measure
from .._inference.fit import Fit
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
from .._study.study import Study
from .._study.two_phase import (
    TwoPhaseStudy,
    ValidationDesign,
    in_outcome_units,
    prepare_phases,
    true_outcome,
)
from .._text import listing
from .._thresholds import NEGLIGIBLE_ERROR
from .base import MeasurementErrorEstimator
from .classifier import MeasurementErrorClassifier
from .parameters import with_parameters
from .regressor import MeasurementErrorRegressor


@with_parameters
class _TwoPhase(MeasurementErrorEstimator):
    """The validated rows stand for all, so every step of a fit differs a little."""

    probability: Any = None

    def _method(self) -> TwoPhase:
        return TwoPhase()

    def _special_columns(self) -> SpecialColumns:
        return replace(super()._special_columns(), probability=self.probability)

    def _resolve(self, table: Table, error_variance: Any) -> ModelSpec:
        def needs_no_correction(predictor: Predictor) -> bool:
            if not (predictor.noisy and isinstance(predictor.error, KnownVariance)):
                return False
            spread = np.var(table.numbers(predictor.positions[0]))
            return not spread or bool(predictor.error.variance < NEGLIGIBLE_ERROR * spread)

        spec = super()._resolve(table, error_variance)
        if spec.factor != 1:
            raise ValueError(
                "A two-phase fit assumes no error, so there is none to scale or to vary."
            )
        predictors = (
            replace(s, error=EXACT) if needs_no_correction(s) else s for s in spec.predictors
        )
        return replace(spec, predictors=tuple(predictors))

    def _study(self, table: Table, spec: ModelSpec, y: Any, **design: Any) -> Study:
        return super()._study(table, spec.for_two_phases(), y, **design)

    def _prepare(self, readings: Readings, outcome: Outcome, sampling: Sampling) -> Study:
        return prepare_phases(
            readings, outcome, sampling, outcome.family or self._family(), self.alpha
        )

    def _solve(self, study: Study, method: Method[Any]) -> Fit[Any]:
        if isinstance(study, TwoPhaseStudy):
            method = TwoPhase(study.first_phase)
        return super()._solve(study, method)

    def _predictions(self, readings: Readings) -> Array:
        fit, parameters = self._fit, self._fit.builder.parameters
        values = measure(readings, parameters).values
        if (plugin := fit.details) is None:
            return fit.predict_exact(values, readings.offset)
        eta = fit.with_offset(plugin.coef @ fit.design(plugin.rescaling(values)), readings.offset)
        result = fit.builder.family.predict(eta)
        known = np.ones(len(readings), bool)
        for j, pair in readings.pairs.items():
            known &= np.isfinite(pair[1]) | (j == OUTCOME)
        true = measure(readings.as_validated(), parameters).values
        offset = readings.offset
        result[known] = fit.predict_exact(true[:, known], None if offset is None else offset[known])
        return result

    def _held_out(self, readings: Readings, outcomes: Array, weights: Array) -> Iterator[Block]:
        if readings.pairs:
            sampling = Sampling(weights, False, None)
            readings = in_outcome_units(readings, self._fit.builder.family)
            weights = ValidationDesign.of(readings, outcomes, sampling).weighted(sampling).weights
            readings, outcomes = readings.as_validated(), true_outcome(readings, outcomes)
        return super()._held_out(readings, outcomes, weights)


@documented
@with_parameters
class TwoPhaseClassifier(_TwoPhase, MeasurementErrorClassifier):
    """The two-phase estimator, which assumes nothing about the error.

    Some rows hold the true values of every doubtful column, and of the outcome if that is in doubt.
    With R marking those rows and π their chance of validation, it solves::

        Σᵢ Rᵢ S*ᵢ / πᵢ − (Rᵢ / πᵢ − 1) B φᵢ = 0

    ``S*`` is the ordinary score on the true values, ``φ`` a guess at it from what every row
    records, and ``B`` the regression of the one on the other. The error may be of any shape, and
    follow the outcome. The estimates are at least as precise as those of any fit to the validated
    rows alone that assumes as little.

    Parameters
    ----------
    error_variance : dict
        A :class:`Validation` for each doubtful column, whether it holds numbers or categories.
    outcome_error : Validation, optional
        Names the column of X that holds the true outcome in the validated rows.
        :meth:`predict_proba` then gives the chance of the true outcome. y may then be a model's
        probability of the event.
    probability : str or int, optional
        The column of X that holds every row's chance of validation. By default the chances are
        estimated from the outcome and all that was recorded, with the auxiliary columns.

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
        """They are the surrogate for the true outcome, whose column gives the classes."""
        assert spec.outcome
        column = table.columns[spec.outcome.positions[0]]
        if isinstance(column, Text):
            true = np.array([*column.levels, ""], dtype=object)[column.codes]
            classes = np.array(sorted(filter(str.strip, set(true))), dtype=object)
        else:
            true = column
            classes = np.unique(column[np.isfinite(column)])
            classes = classes if (classes % 1).any() else classes.astype(int)
        if len(classes) != 2:
            raise ValueError(
                f"y holds probabilities, so {spec.outcome.labels[0]!r} must hold two true "
                f"classes, but it holds {listing(classes.tolist()) or 'none'}. Validate rows of "
                "both, and leave NaN in the rest."
            )
        # Only the naive fit needs recorded classes. The probability may be that of either one.
        first, second = (probabilities[true == label].mean() for label in classes)
        is_high = probabilities > (probabilities.min() + probabilities.max()) / 2
        events = is_high if second >= first else ~is_high
        return Outcome(events, classes, probabilities=probabilities)


@documented
@with_parameters
class TwoPhaseRegressor(_TwoPhase, MeasurementErrorRegressor):
    """The two-phase estimator for a continuous outcome or counts, which may itself be validated.

    As :class:`TwoPhaseClassifier` does, it assumes nothing about the error, and solves::

        Σᵢ Rᵢ S*ᵢ / πᵢ − (Rᵢ / πᵢ − 1) B φᵢ = 0

    Parameters
    ----------
    error_variance : dict
        A :class:`Validation` for each doubtful column, whether it holds numbers or categories.
    outcome_error : Validation, optional
        Names the column of X that holds the true outcome in the validated rows.
    probability : str or int, optional
        The column of X that holds every row's chance of validation. By default the chances are
        estimated from the outcome and all that was recorded, with the auxiliary columns.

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
