"""Notice scikit-learn's wrappers, which drop, move and rescale columns without saying so.

A wrapped estimator receives only an array. So the wrapper is looked for among the callers. This is
the one file that inspects the call stack.
"""

import sys
import traceback
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import dropwhile, takewhile
from types import FrameType
from typing import Any, Self

from joblib import Parallel
from sklearn.base import BaseEstimator
from sklearn.ensemble import BaggingClassifier, BaggingRegressor
from sklearn.feature_selection import RFE, SequentialFeatureSelector
from sklearn.pipeline import Pipeline

from .._checks import read_waived, refusal
from .._checks.wrappers import subsets
from .._numerics.batched import Array

#: The attribute in which a pickled estimator carries its pipeline's steps to a worker process.
_PARENT_STEPS = "_steps_in_parent_process"


def _frames(innermost: FrameType | None = None) -> list[FrameType]:
    """List the frames from this function's caller, or from another thread's frame, outwards."""
    return [frame for frame, _ in traceback.walk_stack(innermost or sys._getframe(1))]


def _callers(innermost: FrameType | None = None) -> Iterator[Any]:
    """Yield the scikit-learn objects whose methods are running, the nearest first."""
    for frame in _frames(innermost):
        if frame.f_globals.get("__name__", "").startswith("sklearn."):
            yield frame.f_locals.get("self")


def _waiting_callers() -> Iterator[Any]:
    """Yield the callers, in any thread, that are waiting for joblib's workers."""

    def is_nearer_than_workers(caller: Any) -> bool:
        return not (isinstance(caller, Parallel) and caller.n_jobs != 1)

    for frame in sys._current_frames().values():
        yield from dropwhile(is_nearer_than_workers, _callers(frame))


def _nested(estimator: Any) -> list[Any]:
    """List an estimator and all its parameters at any depth."""
    parameters = estimator.get_params().values() if isinstance(estimator, BaseEstimator) else ()
    return [estimator, *parameters]


def holds_estimator(estimator: Any) -> bool:
    """Say whether this is, or wraps, one of skmeasure's estimators."""
    return any(hasattr(type(inner), "_fit_table") for inner in _nested(estimator))


def _column_dropper() -> BaseEstimator | None:
    """Find a running wrapper that fits its model to subsets of the columns."""
    for caller in _callers():
        if isinstance(caller, RFE | SequentialFeatureSelector):
            return caller
        if isinstance(caller, BaggingClassifier | BaggingRegressor):
            # max_features is either a fraction or a count.
            is_fraction = isinstance(caller.max_features, float)
            all_features = 1.0 if is_fraction else getattr(caller, "n_features_in_", None)
            if caller.bootstrap_features or caller.max_features != all_features:
                return caller
    return None


def _steps_before(estimator: "WrapperGuard", callers: Iterable[Any]) -> list[Any]:
    """List, in order, the steps that pipelines among these callers apply before an estimator."""

    def is_alike(other: Any) -> bool:
        # A wrapper fits clones, and a search may put another method in the estimator's place.
        same_role = hasattr(other, "transform") == hasattr(estimator, "transform")
        return isinstance(other, WrapperGuard) and same_role

    # A pipeline is in several frames, and other threads may be fitting its clones to other folds.
    pipelines = dict[Any, Pipeline]()
    for caller in callers:
        if isinstance(caller, Pipeline):
            pipelines.setdefault(tuple((name, type(step)) for name, step in caller.steps), caller)
    steps: list[Any] = []
    for pipeline in pipelines.values():
        active = [step for _, step in pipeline.steps if step not in (None, "passthrough")]
        positions = [j for j, step in enumerate(active) if step is estimator]
        positions += [j for j, step in enumerate(active) if any(map(is_alike, _nested(step)))]
        if positions:
            steps = active[: positions[0]] + steps
    return steps


def _asked_by_selector() -> bool:
    """Say whether the calling property is being read by one of scikit-learn's selectors."""
    modules = (frame.f_globals.get("__name__", "") for frame in _frames()[2:])
    readers = takewhile(lambda module: module.startswith("sklearn."), modules)
    return any(module.startswith("sklearn.feature_selection") for module in readers)


class WrapperGuard(BaseEstimator):
    """Keeps a wrapper from applying the parameters to the wrong columns."""

    waive: Sequence[str] | None

    @abstractmethod
    def _references(self) -> list[Any]:
        """List the columns that the parameters name, by label or by position."""

    def _take_earlier_steps(self) -> list[Any]:
        """List the steps that running pipelines have applied to the rows, for any ``n_jobs``."""
        # The steps that came from the parent process hold for this fit only.
        in_parent = self.__dict__.pop(_PARENT_STEPS, [])
        return in_parent + _steps_before(self, [*_callers(), *_waiting_callers()])

    def __getstate__(self) -> dict[str, Any]:
        # A worker process cannot see the pipeline, so the steps travel with the estimator.
        state = dict(super().__getstate__())
        if steps := _steps_before(self, _waiting_callers()):
            state[_PARENT_STEPS] = state.get(_PARENT_STEPS, []) + steps
        return state

    def __sklearn_clone__(self) -> Self:
        # Here the wrapper is still among the callers; a fit may run in another process.
        wrapper = _column_dropper()
        if wrapper is not None and self._references():
            waived = read_waived(self.waive)
            if "positions" not in waived:
                raise refusal("positions", subsets(wrapper), [*waived, "positions"])
        copy = super().__sklearn_clone__()
        if _PARENT_STEPS in self.__dict__:
            setattr(copy, _PARENT_STEPS, self.__dict__[_PARENT_STEPS])
        return copy

    def _forget(self) -> None:
        """Delete the fitted attributes, so that a failed refit leaves no stale results."""
        for name in [name for name in vars(self) if name.endswith("_") and name[0] != "_"]:
            del self.__dict__[name]


class SelectorGuard(WrapperGuard):
    """Keeps a selector from taking the coefficients of terms for those of columns."""

    _selectors_read_coef: bool

    @property
    def coef_(self) -> Array:
        # A selector would pair terms with columns, or take a lasso's coefficient in small units for
        # zero. Denied this, it takes feature_importances_.
        if "coef_" not in self.__dict__ or (not self._selectors_read_coef and _asked_by_selector()):
            raise AttributeError(
                "coef_ needs a fit. In a selector, use feature_importances_: it has one entry a "
                "column, where coef_ has one a term."
            )
        return self.__dict__["coef_"]

    @coef_.setter
    def coef_(self, value: Array) -> None:
        self.__dict__["coef_"] = value
