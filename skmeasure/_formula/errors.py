"""Find the columns of a table that the statements of its errors name."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._input.error_specs import Substudy, parse_error
from .._input.recording import unwrapped
from .._input.resolve import is_keyed, unscaled
from .columns import Data


@dataclass(frozen=True)
class StatedError:
    """What ``error_variance`` says of one predictor."""

    statement: Any
    #: Its readings, and then its references, true values or error bars.
    columns: tuple[Any, ...]
    #: Those of the columns that hold a value of it, and not a variance.
    readings: tuple[Any, ...]
    #: The columns that hold its detection limits.
    limits: tuple[str, ...]
    is_exact: bool

    @classmethod
    def of(cls, name: Any, statement: Any, data: Data) -> "StatedError":
        error = parse_error(statement)
        inner, recording = unwrapped(statement)
        columns = tuple(error.columns(name)) if error else (name,)
        if isinstance(error, Substudy) and error.data is not None:
            # The table may have any of an external sample's columns, or one under the given name.
            columns = tuple(c for c in dict.fromkeys([*columns, name]) if c in data) or (name,)
        readings = columns[:1] if error and error.has_bars else columns
        is_exact = error is not None and not error.noisy
        return cls(inner, columns, readings, tuple(recording.columns), is_exact)


class StatedErrors:
    """``error_variance``, by the names that a formula uses."""

    def __init__(self, error_variance: Any, data: Data) -> None:
        stated = unscaled(error_variance)[0]
        self._data = data
        self._for_all = 0.0
        if hasattr(stated, "columns") and hasattr(stated, "loc"):
            stated = dict(zip(stated.columns, np.diag(stated.loc[stated.columns]), strict=True))
        if not is_keyed(stated):
            if np.ndim(np.array(stated, object)):
                raise ValueError(
                    "With a formula, error_variance must name its columns: give a dict, such as "
                    "{'bmi': 0.3}, or a covariance matrix as a labelled data frame."
                )
            self._for_all = 0.0 if stated is None else stated
            stated = {}
        self.named = {name: StatedError.of(name, each, data) for name, each in stated.items()}

    def __getitem__(self, name: Any) -> StatedError:
        return self.named.get(name) or StatedError.of(name, self._for_all, self._data)

    def owner(self, column: Any) -> Any:
        """Name the predictor of which this column holds a reading or the true value, or None."""
        owners = (name for name, e in self.named.items() if column in e.readings and not e.is_exact)
        return next(owners, None)
