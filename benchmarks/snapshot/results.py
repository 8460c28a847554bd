"""Reduce a fitted model, or what a tool returns, to named lists of numbers."""

import dataclasses
from collections.abc import Mapping

import numpy as np

import skmeasure as sm

ATTRIBUTES = (
    "covariance_",
    "degrees_of_freedom_",
    "naive_estimates_",
    "converged_",
    "error_variance_",
    "reliability_",
    "misclassification_",
    "feature_importances_",
    "t_",
    "truncation_bias_",
    "monte_carlo_error_",
    "log_likelihood_",
    "n_components_",
    "path_",
    "curve_",
    "knots_",
)


def attempt(function, *arguments):
    """The function's result, or the type of its exception, since a message may be reworded."""
    try:
        return function(*arguments)
    except Exception as error:  # A crash in one case must not hide the changes in the rest.
        return type(error).__name__


def numbers(value):
    """All the numbers in a value, as a flat list. Its text is left out."""
    if value is None or isinstance(value, str):
        return []
    if isinstance(value, sm.Report):
        value = value.columns
    elif dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, Mapping):
        value = list(value.values())
    if not isinstance(value, list | tuple):
        array = np.ravel(value)
        if array.dtype.kind in "biuf":
            return array.astype(float).tolist()
        value = array.tolist()
    return [number for item in value for number in numbers(item)]


def measure(parts):
    """The numbers that each named function gives. Each may be refused separately."""
    return {name: attempt(lambda part=part: numbers(part())) for name, part in parts.items()}


def inference(model):
    return {
        "estimates": numbers([getattr(model, "intercept_", None), model.coef_]),
        "SEs": numbers(model.standard_errors_),
        "intervals": numbers(model.conf_int()),
    }


def fitted(model, X):
    """A model's or a pipeline's inference, its fitted attributes, and predictions for some of X."""
    last = model[-1] if isinstance(model, sm.MeasurementPipeline) else model
    attributes = {name: numbers(getattr(last, name)) for name in ATTRIBUTES if hasattr(last, name)}
    rows = X[:: len(X) // 13]
    predict = "predict_proba" if hasattr(last, "predict_proba") else "predict"
    predictions = {
        "predictions": lambda: getattr(model, predict)(rows),
        "exact predictions": lambda: getattr(model, f"{predict}_exact")(rows),
    }
    return inference(last) | attributes | measure(predictions)
