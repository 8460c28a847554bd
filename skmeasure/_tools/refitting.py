"""Treat a classifier and a pipeline that ends in one alike."""

from collections.abc import Callable
from functools import partial
from typing import Any

from joblib import delayed
from sklearn import config_context, get_config, pipeline
from sklearn.base import clone

from .._estimators.base import MeasurementErrorEstimator
from .._estimators.fitted import REFIT_WITHOUT_DESIGN
from .._numerics.batched import Array
from .._pipeline.learning import weights_for_steps


def final_step(model: Any) -> Any:
    """The classifier at the end of a pipeline, or the model itself."""
    if isinstance(model, pipeline.Pipeline):
        return final_step(model[-1])
    if not isinstance(model, MeasurementErrorEstimator):
        raise TypeError(
            "This needs one of skmeasure's estimators, or a pipeline that ends in one; got "
            f"{type(model).__name__}. After a search, pass its best_estimator_."
        )
    return model


def fitted_copy(model: Any, X: Any, y: Any, **fit_params: Any) -> Any:
    """The design goes to the final step, asked for or not. Weights go to steps that ask, too."""
    model, weights = clone(model), weights_for_steps(fit_params.get("sample_weight"))
    if weights is not None and _steps_ask_for_weights(model):
        # They set the units of the coefficients.
        final_step(model).set_fit_request(**{name: f"final_{name}" for name in fit_params})
        final = {f"final_{name}": value for name, value in fit_params.items()}
        return model.fit(X, y, sample_weight=weights, **final)
    with config_context(enable_metadata_routing=False):
        return model.fit(X, y, **addressed(model, **fit_params))


def _steps_ask_for_weights(model: Any) -> bool:
    routed = get_config()["enable_metadata_routing"] and isinstance(model, pipeline.Pipeline)
    if not (routed and len(model) > 1):
        return False
    return bool(model[:-1].get_metadata_routing().consumes("fit", ["sample_weight"]))


def require_design(model: Any, **design: Any) -> None:
    """Copies of a fitted model must be refitted with its weights, clusters and strata."""
    final_step(model)._require_design(REFIT_WITHOUT_DESIGN, **design)


def task(function: Callable[..., Any]) -> Any:
    """For joblib, under this thread's scikit-learn settings.

    scikit-learn's own ``delayed`` also resets the warning filters, which threads share.
    """
    return delayed(partial(_configured, get_config(), function))


def _configured(
    settings: dict[str, Any], function: Callable[..., Any], *args: Any, **kwargs: Any
) -> Any:
    with config_context(**settings):
        return function(*args, **kwargs)


def addressed(model: Any, **values: Any) -> dict[str, Any]:
    """Parameters of the final step, as the model takes them. Those that are None are left out."""
    values = {name: value for name, value in values.items() if value is not None}
    if not isinstance(model, pipeline.Pipeline):
        return values
    step, last = model.steps[-1]
    return {f"{step}__{name}": value for name, value in addressed(last, **values).items()}


def estimates_of(model: Any) -> Array:
    """Any intercept, then the coefficients."""
    fit = final_step(model)._fit
    return fit.wald.estimates[fit.units.reported]
