"""Store and check an estimator's parameters."""

from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator


def store_parameters(estimator: BaseEstimator, arguments: dict[str, Any]) -> None:
    """scikit-learn wants every parameter in each signature, and stored as it came."""
    for name, value in arguments.items():
        if name != "self":
            setattr(estimator, name, value)


def require(condition: Any, name: str, value: Any, expected: str) -> None:
    if not condition:
        raise ValueError(f"{name} must be {expected}; got {value!r}.")


def require_one_of(choices: Iterable[str], name: str, value: Any) -> None:
    require(value in tuple(choices), name, value, f"one of {tuple(choices)}")


def require_jobs(n_jobs: Any) -> None:
    valid = n_jobs is None or (is_count(n_jobs, -(2**31)) and n_jobs != 0)
    require(valid, "n_jobs", n_jobs, "None, a number of workers, or -1 for all the cores")


def is_number(value: Any) -> bool:
    return isinstance(value, Real) and bool(np.isfinite(float(value)))


def is_count(value: Any, least: int) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least
