"""What every row of a two-phase study says, validated or not."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from .._numerics.batched import Array
from .problem import Problem


@dataclass(frozen=True)
class Rescaling:
    """A curve is defined on the true scale, so a reading is moved there before it enters one."""

    #: By variable: an intercept, a slope, and the least and greatest true values.
    lines: dict[int, tuple[float, float, float, float]]

    def __call__(self, values: Array) -> Array:
        values = values.copy()
        for j, (intercept, slope, *limits) in self.lines.items():
            values[j] = np.clip(intercept + slope * values[j], limits[0], limits[1])
        return values


@dataclass(frozen=True)
class FirstPhase:
    """Arrays have an entry for each row with weight."""

    #: Positions in the user's table.
    rows: Array
    #: They sum to one.
    weights: Array
    clusters: Array | None
    validated: Array
    probabilities: Array
    #: Shape (size, rows): the regressors of the chance of validation.
    strata: Array
    #: Guesses at the true terms, each with its weight in a row's guess at its score.
    guesses: Callable[[], Iterator[tuple[Array, Array]]]
    offset: Array | float
    #: The guess at the true outcome.
    means: Array
    #: If classes are in doubt, a mask of each recorded one; otherwise it has no rows.
    doubtful_classes: Array
    #: Each validated row's pull on its own guess.
    leverage: Array
    #: The recorded terms, with the likely true outcomes.
    expected: Problem
    rescaling: Rescaling
