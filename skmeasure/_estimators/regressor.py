"""The regressor that chooses its method, which is also the base of those that name one."""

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
from .._methods import CorrectedScore, LandweberFridman, Likelihood, TwoPhase
from .._methods.method import Feature
from .._model.family import Family
from .._model.gaussian import Gaussian
from .._model.poisson import Poisson
from .._numerics.batched import Array
from .._study.study import Study
from .choice import ChoosingEstimator
from .parameters import require_one_of, with_parameters
from .support import Unsupported

FAMILIES: dict[str, Family] = {"gaussian": Gaussian(), "poisson": Poisson()}


@documented
@with_parameters
class MeasurementErrorRegressor(RegressorMixin, ChoosingEstimator):
    """Linear or Poisson regression on noisy covariates, by the best method that takes the study.

    It fits E[Y | X, Z] = η, or exp(η) for counts, where η is linear in the terms, Z is exact, and
    X is seen only through readings W = X + U with an error U.

    The method is the first of these that takes the study: the corrected score, Landweber-Fridman,
    the two-phase fit, and the likelihood. All are consistent, the last if its model for X fits.
    Every regressor that names a method is a subclass.

    Attributes
    ----------
    intercept_ : float
        The value of η where every variable, and any offset, is zero.
    coef_ : ndarray of shape (n_terms,)
        The coefficients, in the covariates' units: columns or their curves, squares, then
        interactions.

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

    def _family(self) -> Family:
        require_one_of(FAMILIES, "family", self.family)
        return FAMILIES[self.family]

    def _special_columns(self) -> SpecialColumns:
        return replace(super()._special_columns(), has_classes=False)

    def _refuse_statements(self, spec: ModelSpec) -> None:
        method = self._method()
        if spec.outcome and method.corrects() and Feature.UNVALIDATED in method.features:
            note = "Unbiased noise in y needs no correction."
            raise Unsupported(self._name, "an error in y: it has no model for one", note=note)
        super()._refuse_statements(spec)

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
