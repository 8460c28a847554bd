"""Fit copies of an estimator, or of a pipeline that ends in one, perhaps in parallel."""

from collections.abc import Callable
from functools import partial
from typing import Any

from joblib import delayed
from sklearn import config_context, get_config
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from .._estimators.messages import quietly
from .._inference.point_estimates import PointEstimates, Stopped
from .._pipeline.learning import weights_for_steps
from ..exceptions import NoSolutionError
from .results import chooses_method, final_step, separate_cuts, stop_at_estimates, without_formula


def copy_with(model: Any, **parameters: Any) -> Any:
    """Return an unfitted copy whose final step has these parameters."""
    return clone(model).set_params(**_for_final_step(model, parameters))


def fitted_copy(model: Any, X: Any, y: Any, **design: Any) -> Any:
    """Fit a copy. Its final step gets the weights, clusters and strata without asking for them."""
    return _fit(clone(model), X, y, design)


def _fit(model: Any, X: Any, y: Any, design: dict[str, Any]) -> Any:
    weights = weights_for_steps(design.get("sample_weight"))
    if weights is not None and _steps_ask_for_weights(model):
        # A scaler's weights set the units of the coefficients, so it must get them too.
        final_step(model).set_fit_request(**{name: f"final_{name}" for name in design})
        final_design = {f"final_{name}": value for name, value in design.items()}
        return model.fit(X, y, sample_weight=weights, **final_design)
    with config_context(enable_metadata_routing=False):
        return model.fit(X, y, **_for_final_step(model, design))


def try_fit(model: Any, X: Any, y: Any, **design: Any) -> Any:
    """Return a fitted copy, or the NoSolutionError. The fit's warnings stay in its ``notes_``."""
    try:
        with quietly():
            return fitted_copy(model, X, y, **design)
    except NoSolutionError as error:
        return error


def try_estimates(model: Any, X: Any, y: Any, **design: Any) -> PointEstimates | NoSolutionError:
    """Return a copy's coefficients, without the work on its standard errors and predictions."""
    model = clone(model)
    stop_at_estimates(model)
    try:
        with quietly():
            _fit(model, X, y, design)
    except Stopped as stopped:
        return stopped.estimates
    except NoSolutionError as error:
        return error
    raise AssertionError("The fit did not stop at its estimates.")


def fit_with_separate_cuts(model: Any, X: Any, y: Any, **design: Any) -> Any:
    """Refit a fitted model of grades, by its method, with its own slopes at each cut."""
    model, X, y, design = without_formula(with_method_of(model, model), X, y, design)
    separate_cuts(model)
    with quietly():
        return _fit(model, X, y, design)


def with_method_of(fitted: Any, model: Any) -> Any:
    """Return a copy of a model that keeps to the method that ``fitted`` chose, if it chose one."""
    chosen = getattr(final_step(fitted), "estimator_", None)
    if chosen is None:
        return clone(model)
    if not isinstance(model, Pipeline):
        parameters = model.get_params(deep=False)
        # A model for risk sets has its method as a parameter, which the choice has set.
        parameters.pop("method", None)
        return clone(chosen).set_params(**parameters)
    name, last = model.steps[-1]
    return clone(model).set_params(**{name: with_method_of(fitted, last)})


def with_one_method(models: list[Any], X: Any, y: Any, **design: Any) -> list[Any]:
    """Hold variants of a model that chooses its method to the choice of the first with a root."""
    if chooses_method(models[0]):
        for model in models:
            fitted = try_fit(model, X, y, **design)
            if not isinstance(fitted, NoSolutionError):
                return [with_method_of(fitted, variant) for variant in models]
    return models


def task(function: Callable[..., Any]) -> Any:
    """Delay a function for joblib, to run under this thread's scikit-learn settings.

    scikit-learn's own ``delayed`` also resets the warning filters, which threads share.
    """
    return delayed(partial(_call_with_config, get_config(), function))


def _call_with_config(
    config: dict[str, Any], function: Callable[..., Any], *args: Any, **kwargs: Any
) -> Any:
    with config_context(**config):
        return function(*args, **kwargs)


def _steps_ask_for_weights(model: Any) -> bool:
    has_steps = isinstance(model, Pipeline) and len(model) > 1
    if not (has_steps and get_config()["enable_metadata_routing"]):
        return False
    return bool(model[:-1].get_metadata_routing().consumes("fit", ["sample_weight"]))


def _for_final_step(model: Any, values: dict[str, Any]) -> dict[str, Any]:
    """Prefix each name as a pipeline's final step needs, and drop any value that is None."""
    prefix = ""
    while isinstance(model, Pipeline):
        step_name, model = model.steps[-1]
        prefix += f"{step_name}__"
    return {prefix + name: value for name, value in values.items() if value is not None}
