"""Declare an estimator's parameters, and check their values."""

import inspect
from collections.abc import Iterable
from dataclasses import make_dataclass
from numbers import Integral, Real
from typing import Any, TypeVar, dataclass_transform

import numpy as np

T = TypeVar("T")

#: A signature opens with the measurement error and closes with the settings of the computation.
_FIRST = ("error_variance", "outcome_error")
_LAST = ("max_iter", "tol", "waive", "monte_carlo_tol", "n_jobs", "random_state", "verbose")


@dataclass_transform(kw_only_default=True, eq_default=False)
def with_parameters(cls: type[T]) -> type[T]:
    """Give a class the keyword-only constructor of its fields and those of its bases.

    A field is a public, annotated attribute with a default. The class does not itself become a
    dataclass, because Dask would then take two fits with equal parameters for the same object.
    """
    fields = {}
    for base in reversed(cls.__mro__):
        for name, annotation in inspect.get_annotations(base).items():
            if name in vars(base) and not name.startswith("_"):
                fields[name] = (name, annotation, vars(base)[name])
    middle = [name for name in fields if name not in _FIRST + _LAST]
    ordered = [fields[name] for name in (*_FIRST, *middle, *_LAST) if name in fields]
    constructor = vars(make_dataclass(cls.__name__, ordered, kw_only=True))["__init__"]
    # scikit-learn inspects it at every get_params, which is slow unless the signature is stored.
    constructor.__signature__ = inspect.signature(constructor)
    cls.__init__ = constructor  # type: ignore[method-assign]
    return cls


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


def is_count(value: Any, minimum: int) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= minimum
