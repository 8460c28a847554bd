"""Notice scikit-learn's wrappers, which drop, move and rescale columns without saying so.

A wrapped estimator receives only an array. So the wrapper is looked for among the callers.
"""

import inspect
from collections.abc import Iterator
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.ensemble import BaggingClassifier
from sklearn.feature_selection import RFE, SequentialFeatureSelector
from sklearn.pipeline import Pipeline


def _callers() -> Iterator[Any]:
    """The scikit-learn objects whose methods are running, the nearest first."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_globals.get("__name__", "").startswith("sklearn."):
            yield frame.f_locals.get("self")
        frame = frame.f_back


def holds_classifier(estimator: Any) -> bool:
    """Whether it is, or wraps, one of ours."""
    nested = estimator.get_params().values() if isinstance(estimator, BaseEstimator) else ()
    return any(hasattr(type(each), "predict_proba_exact") for each in (estimator, *nested))


def column_dropper() -> BaseEstimator | None:
    """The running wrapper that fits its model to subsets of the columns."""
    for caller in _callers():
        if isinstance(caller, RFE | SequentialFeatureSelector):
            return caller
        if isinstance(caller, BaggingClassifier):
            every = (
                1.0
                if isinstance(caller.max_features, float)
                else getattr(caller, "n_features_in_", None)
            )
            if caller.bootstrap_features or caller.max_features != every:
                return caller
    return None


def earlier_steps() -> list[Any]:
    """The steps that running pipelines have applied to the rows, in order."""
    steps: list[Any] = []
    for pipeline in {id(each): each for each in _callers() if isinstance(each, Pipeline)}.values():
        own = [step for _, step in pipeline.steps if step not in (None, "passthrough")]
        if any(holds := [holds_classifier(step) for step in own]):
            steps = own[: holds.index(True)] + steps
    return steps


def asked_by_selector() -> bool:
    """Whether a feature selector is reading the property that calls this."""
    frame = inspect.currentframe()
    reader = frame and frame.f_back and frame.f_back.f_back
    return bool(reader and reader.f_globals.get("__name__", "").startswith("sklearn.feature_sel"))
