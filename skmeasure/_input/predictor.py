"""The predictors as the user thinks of them."""

from dataclasses import dataclass
from typing import Any

from .._text import listing
from .error_specs import EXACT, ErrorSpec
from .header import Header
from .recording import PLAIN, Recording


@dataclass(frozen=True)
class Predictor:
    """One covariate, with the columns of X that it takes and its stated error."""

    name: str
    #: The positions in X of its first reading, and then of its other readings, variances or truths.
    positions: tuple[int, ...]
    #: The names of those columns.
    labels: tuple[str, ...]
    error: ErrorSpec = EXACT
    #: The levels of a text column; the first is the reference.
    levels: tuple[str, ...] | None = None
    recording: Recording = PLAIN

    @property
    def noisy(self) -> bool:
        return self.error.noisy

    @property
    def readings(self) -> tuple[int, ...]:
        """The positions of the columns that hold its values, and not their variances."""
        return self.positions[:1] if self.error.has_bars else self.positions

    @property
    def variables(self) -> list[str]:
        """The names of its variables."""
        if self.levels is None:
            return [self.name]
        return [f"{self.name}[{level}]" for level in self.levels[1:]]


def find_predictor(
    header: Header, predictors: tuple[Predictor, ...], column: Any, parameter: str
) -> int:
    """Give the position of the predictor that ``parameter`` refers to by this column."""
    for j, predictor in enumerate(predictors):
        # A set of replicates goes by the name that it was given.
        if predictor.name == column and predictor.name not in predictor.labels:
            return j
    position = header.position(column, parameter)
    for j, predictor in enumerate(predictors):
        if position == predictor.positions[0]:
            return j
    raise ValueError(
        f"{parameter} refers to {column!r}, which has no coefficient of its own. "
        f"The predictors are {listing((predictor.name for predictor in predictors), 40)}."
    )
