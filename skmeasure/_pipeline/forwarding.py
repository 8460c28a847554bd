"""Give a pipeline its last step's predictions and scores, from raw rows."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

from sklearn import get_config, pipeline
from sklearn.utils.metaestimators import available_if

from .._docstrings import documented
from .._estimators.base import MeasurementErrorEstimator
from .._numerics.batched import Array


def _last_step_has(name: str) -> Callable[[Any], bool]:
    return lambda own: hasattr(own.steps[-1][1], name)


class Forwarding(pipeline.Pipeline):
    steps: list[tuple[str, Any]]

    def _carries(self) -> bool:
        return len(self.steps) > 1 and isinstance(self.steps[-1][1], MeasurementErrorEstimator)

    @abstractmethod
    def restate(self, X: Any, sample_weight: Any = None) -> Any:
        """Raw rows as the last step receives them."""

    def _call(self, method: str, X: Any, *args: Any, **params: Any) -> Any:
        model = self.steps[-1][1]
        if not self._carries() and hasattr(pipeline.Pipeline, method):
            return getattr(pipeline.Pipeline, method).__get__(self)(X, *args, **params)
        return getattr(model, method)(self.restate(X, params.get("sample_weight")), *args, **params)

    @documented
    def predict(self, X: Any, **params: Any) -> Array:
        """Predict the class, or the mean outcome, of noisy rows.

        Returns
        -------
        ndarray of shape (n_rows,)
            The more probable label, the mean, or a risk score.
        """
        return self._call("predict", X, **params)

    @available_if(_last_step_has("predict_proba"))
    @documented
    def predict_proba(self, X: Any, **params: Any) -> Array:
        """Predict the probability of each class for noisy rows.

        Returns
        -------
        ndarray of shape (n_rows, 2)
            The outcome model, averaged over the true values given each row.
        """
        return self._call("predict_proba", X, **params)

    @available_if(_last_step_has("predict_log_proba"))
    @documented
    def predict_log_proba(self, X: Any, **params: Any) -> Array:
        """Predict the log-probability of each class for noisy rows.

        Returns
        -------
        ndarray of shape (n_rows, 2)
            The logarithm of :meth:`predict_proba`.
        """
        return self._call("predict_log_proba", X, **params)

    @available_if(_last_step_has("decision_function"))
    @documented
    def decision_function(self, X: Any, **params: Any) -> Array:
        """Predict the log-odds of the event for noisy rows.

        Returns
        -------
        ndarray of shape (n_rows,)
            The log-odds of :meth:`predict_proba`.
        """
        return self._call("decision_function", X, **params)

    @documented
    def score(self, X: Any, y: Any = None, sample_weight: Any = None, **params: Any) -> float:
        """Score the predictions for noisy rows.

        Returns
        -------
        float
            The accuracy, R² or the concordance.
        """
        if self._carries() and get_config()["enable_metadata_routing"]:
            router = self.get_metadata_routing()
            router.validate_metadata(method="score", params=params)
            routed = router.route_params(
                caller="score", params=params | {"sample_weight": sample_weight}
            )
            return self._call("score", X, y, **routed[self.steps[-1][0]].score)
        return self._call("score", X, y, sample_weight=sample_weight, **params)

    @available_if(_last_step_has("predict_proba_exact"))
    @documented
    def predict_proba_exact(self, X: Any) -> Array:
        """Predict the probability of each class for true values in the raw columns.

        Returns
        -------
        ndarray of shape (n_rows, 2)
            The outcome model itself.
        """
        return self._call("predict_proba_exact", X)

    @available_if(_last_step_has("predict_exact"))
    @documented
    def predict_exact(self, X: Any) -> Array:
        """Predict the mean outcome for true values in the raw columns.

        Returns
        -------
        ndarray of shape (n_rows,)
            The outcome model itself.
        """
        return self._call("predict_exact", X)

    @available_if(_last_step_has("predict_survival_function"))
    @documented
    def predict_survival_function(self, X: Any, return_array: bool = False) -> Array:
        """Predict the survival curves of noisy rows.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_times)
            As :class:`CoxRegressor` gives them.
        """
        return self._call("predict_survival_function", X, return_array)

    @available_if(_last_step_has("predict_survival_function_exact"))
    @documented
    def predict_survival_function_exact(self, X: Any, return_array: bool = False) -> Array:
        """Predict the survival curves for true values in the raw columns.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_times)
            As :class:`CoxRegressor` gives them.
        """
        return self._call("predict_survival_function_exact", X, return_array)

    @documented
    def corrected_loss(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Estimate, from noisy rows, the loss on their true values.

        Returns
        -------
        float
            See :func:`corrected_loss_scorer`.
        """
        return self._call("corrected_loss", X, y, sample_weight=sample_weight)

    @documented
    def summary(self, level: float = 0.95) -> Any:
        """Give the last step's summary.

        Returns
        -------
        Report
            It is for the transformed columns.
        """
        return self.steps[-1][1].summary(level)
