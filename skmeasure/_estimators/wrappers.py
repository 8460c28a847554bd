"""Notice scikit-learn's wrappers, which drop, move and rescale columns without saying so.

A wrapped estimator receives only an array. So the wrapper is looked for among the callers.
"""

import sys
import traceback
from collections.abc import Iterator
from itertools import takewhile
from types import FrameType
from typing import Any, Self

from sklearn.base import BaseEstimator
from sklearn.ensemble import BaggingClassifier, BaggingRegressor
from sklearn.feature_selection import RFE, SequentialFeatureSelector
from sklearn.pipeline import Pipeline

from .._checks import read_waived, refusal
from .._checks.wrappers import subsets
from .._data.formula import StatedTerms
from .._data.resolve import Aside, references
from .._numerics.batched import Array


def _frames() -> list[FrameType]:
    """From this function's caller outwards."""
    return [frame for frame, _ in traceback.walk_stack(sys._getframe(1))]


def _callers() -> Iterator[Any]:
    """The scikit-learn objects whose methods are running, the nearest first."""
    for frame in _frames():
        if frame.f_globals.get("__name__", "").startswith("sklearn."):
            yield frame.f_locals.get("self")


def holds_classifier(estimator: Any) -> bool:
    """Whether it is, or wraps, one of ours."""
    nested = estimator.get_params().values() if isinstance(estimator, BaseEstimator) else ()
    return any(hasattr(type(each), "_fit_table") for each in (estimator, *nested))


def _column_dropper() -> BaseEstimator | None:
    """The running wrapper that fits its model to subsets of the columns."""
    for caller in _callers():
        if isinstance(caller, RFE | SequentialFeatureSelector):
            return caller
        if isinstance(caller, BaggingClassifier | BaggingRegressor):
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


def _asked_by_selector() -> bool:
    """Whether it is one of scikit-learn's selectors that reads the calling property."""
    modules = (frame.f_globals.get("__name__", "") for frame in _frames()[2:])
    readers = takewhile(lambda module: module.startswith("sklearn."), modules)
    return any(module.startswith("sklearn.feature_selection") for module in readers)


class WrapperGuard(BaseEstimator):
    """Keeps a wrapper from applying the parameters, or the coefficients, to the wrong columns."""

    error_variance: Any
    quadratic: Any
    interactions: Any
    curves: Any
    outcome_error: Any
    auxiliary: Any
    offset: Any
    waive: Any
    _one_term_a_column: bool

    def _references(self) -> list[Any]:
        return references(self.error_variance, self._stated_terms(), self._aside())

    def _aside(self) -> Aside:
        return Aside(self.auxiliary, self.outcome_error, offset=self.offset)

    def _stated_terms(self) -> StatedTerms:
        return StatedTerms(self.quadratic, self.interactions, self.curves)

    def __sklearn_clone__(self) -> Self:
        # Here the wrapper is still among the callers; a fit may run in another process.
        if (wrapper := _column_dropper()) is not None and self._references():
            waived = read_waived(self.waive)
            if "positions" not in waived:
                raise refusal("positions", subsets(wrapper), [*waived, "positions"])
        return super().__sklearn_clone__()

    @property
    def coef_(self) -> Array:
        # A selector would pair terms with columns. Denied this, it takes feature_importances_.
        if "coef_" not in self.__dict__ or (not self._one_term_a_column and _asked_by_selector()):
            raise AttributeError(
                "coef_ needs a fit. In a selector, use feature_importances_: it has one entry a "
                "column, where coef_ has one a term."
            )
        return self.__dict__["coef_"]

    @coef_.setter
    def coef_(self, value: Array) -> None:
        self.__dict__["coef_"] = value
