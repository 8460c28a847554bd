"""The methods that a pipeline forwards to its last step, after it transforms the raw rows."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, TypeVar

from sklearn import get_config, pipeline
from sklearn.utils.metaestimators import available_if

from .._docstrings import documented, documented_like
from .._estimators.base import MeasurementErrorEstimator
from .._estimators.classifier import MeasurementErrorClassifier
from .._estimators.cox import CoxRegressor
from .._estimators.regressor import MeasurementErrorRegressor
from .._numerics.batched import Array

F = TypeVar("F")


def _forwards(original: Callable[..., Any]) -> Callable[[F], F]:
    """Document a method like ``original``, and offer it only if the last step has that method."""
    if_last_step_has_it = available_if(lambda self: hasattr(self.steps[-1][1], original.__name__))
    return lambda method: if_last_step_has_it(documented_like(original, method))


class Forwarding(pipeline.Pipeline):
    steps: list[tuple[str, Any]]

    def _carries_error(self) -> bool:
        """Say whether one of our estimators follows other steps. If not, the pipeline is plain."""
        return len(self.steps) > 1 and isinstance(self.steps[-1][1], MeasurementErrorEstimator)

    @abstractmethod
    def restate(self, X: Any, sample_weight: Any = None) -> Any:
        """Transform raw rows into the table that the last step receives."""

    def _call(self, method: str, X: Any, *args: Any, **params: Any) -> Any:
        if not self._carries_error() and hasattr(pipeline.Pipeline, method):
            return getattr(super(), method)(X, *args, **params)
        table = self.restate(X, params.get("sample_weight"))
        return getattr(self.steps[-1][1], method)(table, *args, **params)

    @documented
    def predict(self, X: Any, **params: Any) -> Array:
        """Predict the class, or the mean outcome, of noisy rows.

        Returns
        -------
        ndarray of shape (n_rows,)
            The more probable label, the mean, or a risk score.
        """
        return self._call("predict", X, **params)

    @documented
    def score(self, X: Any, y: Any = None, sample_weight: Any = None, **params: Any) -> float:
        """Score the predictions for noisy rows.

        Returns
        -------
        float
            The accuracy, R² or the concordance.
        """
        if self._carries_error() and get_config()["enable_metadata_routing"]:
            router = self.get_metadata_routing()
            router.validate_metadata(method="score", params=params)
            routed = router.route_params(
                caller="score", params=params | {"sample_weight": sample_weight}
            )
            return self._call("score", X, y, **routed[self.steps[-1][0]].score)
        return self._call("score", X, y, sample_weight=sample_weight, **params)

    @_forwards(MeasurementErrorClassifier.predict_proba)
    def predict_proba(self, X: Any, **params: Any) -> Array:
        return self._call("predict_proba", X, **params)

    @_forwards(MeasurementErrorClassifier.predict_log_proba)
    def predict_log_proba(self, X: Any, **params: Any) -> Array:
        return self._call("predict_log_proba", X, **params)

    @_forwards(MeasurementErrorClassifier.decision_function)
    def decision_function(self, X: Any, **params: Any) -> Array:
        return self._call("decision_function", X, **params)

    @_forwards(MeasurementErrorClassifier.predict_proba_exact)
    def predict_proba_exact(self, X: Any) -> Array:
        return self._call("predict_proba_exact", X)

    @_forwards(MeasurementErrorRegressor.predict_exact)
    def predict_exact(self, X: Any) -> Array:
        return self._call("predict_exact", X)

    @_forwards(CoxRegressor.predict_survival_function)
    def predict_survival_function(self, X: Any, return_array: bool = False) -> Array:
        return self._call("predict_survival_function", X, return_array)

    @_forwards(CoxRegressor.predict_survival_function_exact)
    def predict_survival_function_exact(self, X: Any, return_array: bool = False) -> Array:
        return self._call("predict_survival_function_exact", X, return_array)

    @_forwards(MeasurementErrorEstimator.corrected_loss)
    def corrected_loss(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        return self._call("corrected_loss", X, y, sample_weight=sample_weight)

    @property
    def decisions_(self) -> Any:
        """The choices that the last step made from the data."""
        return self.steps[-1][1].decisions_

    @documented
    def summary(self, level: float = 0.95) -> Any:
        """Give the last step's summary.

        Returns
        -------
        Report
            Its coefficients are those of the transformed columns.
        """
        return self.steps[-1][1].summary(level)
