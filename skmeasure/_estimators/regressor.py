"""The base of the regressors: a continuous or count outcome, and predicted means."""

from dataclasses import replace
from typing import Any

from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags

from .._docstrings import documented, documented_for_new_rows, documented_for_true_values
from .._inference.fit import Fit
from .._input.model_spec import ModelSpec
from .._input.outcome import checked_numbers, read_y
from .._input.resolve import SpecialColumns
from .._input.table import Table
from .._methods.method import Feature
from .._model.family import Family
from .._model.gaussian import Gaussian
from .._model.poisson import Poisson
from .._numerics.batched import Array
from .._study.study import Study
from .base import MeasurementErrorEstimator
from .parameters import require_one_of, with_parameters

FAMILIES: dict[str, Family] = {"gaussian": Gaussian(), "poisson": Poisson()}


@documented
@with_parameters
class MeasurementErrorRegressor(RegressorMixin, MeasurementErrorEstimator):
    """The abstract base of skmeasure's regressors.

    Each fits E[Y | X, Z] = η, or exp(η) for counts, where η is linear in the terms, Z is exact, and
    X is seen only through readings W = X + U with an error U.

    Attributes
    ----------
    intercept_ : float
        The value of η where every variable, and any offset, is zero.
    coef_ : ndarray of shape (n_terms,)
        The coefficients, in the covariates' units: columns or their curves, squares, then
        interactions.

    Examples
    --------
    >>> import skmeasure as sm
    >>> isinstance(sm.SimexRegressor(), sm.MeasurementErrorRegressor)
    True
    """

    _kind = "Regressor"

    outcome_error: Any = None
    family: str = "gaussian"

    def _family(self) -> Family:
        require_one_of(FAMILIES, "family", self.family)
        return FAMILIES[self.family]

    def _special_columns(self) -> SpecialColumns:
        return replace(super()._special_columns(), has_classes=False)

    def _resolve(self, table: Table, error_variance: Any) -> ModelSpec:
        spec = super()._resolve(table, error_variance)
        method = self._method()
        if spec.outcome and method.corrects() and Feature.UNVALIDATED in method.features:
            raise ValueError(
                f"{type(self).__name__} has no model for an error in y. Use TwoPhaseRegressor, "
                "which needs none. Unbiased noise in y needs no correction."
            )
        return spec

    def _set_attributes(self, study: Study, fit: Fit[Any]) -> None:
        estimates = fit.wald.estimates.copy()
        self.intercept_ = float(estimates[0])
        self.coef_ = estimates[1:]
        super()._set_attributes(study, fit)

    def _held_out_outcomes(self, y: Any, weights: Array) -> Array:
        family = self._fit.builder.family
        return (checked_numbers(read_y(y, family, weights), family) - family.centre) / family.scale

    def _in_user_units(self, predictions: Array) -> Array:
        return self._fit.units.centre + self._fit.units.scale * predictions

    @documented_for_new_rows
    def predict(self, X: Any) -> Array:
        """Predict the mean outcome of noisy rows.

        Returns
        -------
        ndarray of shape (n_rows,)
            The outcome model, averaged over the true values given each row.
        """
        return self._in_user_units(self._noisy_predictions(X))

    @documented_for_true_values
    def predict_exact(self, X: Any) -> Array:
        """Predict the mean outcome for rows of true values.

        Returns
        -------
        ndarray of shape (n_rows,)
            The outcome model, evaluated at those values.
        """
        return self._in_user_units(self._exact_predictions(X))

    @documented_for_new_rows
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Give R² for noisy rows.

        Returns
        -------
        float
            The share of y's weighted variance that :meth:`predict` explains.
        """
        readings, outcomes, weights = self._rows_to_score(X, y, sample_weight, self._takes_gaps)
        return float(r2_score(outcomes, self._predictions(readings), sample_weight=weights))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.family == "poisson"
        return tags
