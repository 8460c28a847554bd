"""Choose the binary y by which the error model judges its stakes, if there are several classes."""

import numpy as np

from .._input.readings import Readings
from .._model.outcome import Outcome
from .._numerics.batched import Array


def leading_split(readings: Readings, outcome: Outcome, weights: Array) -> Outcome:
    """Take as y the split of the classes that is most correlated with a noisy column.

    Rules that ask how much a fault in the error model could move a slope then see the steepest.
    """
    splits = outcome.splits()
    if len(splits) == 1 or not readings.noisy:
        return outcome
    values = np.array([np.ma.masked_invalid(c[0]).anom().filled(0) for _, c in readings.noisy])
    values /= np.sqrt(values**2 @ weights)[:, None] + 1e-300

    def strength(split: Outcome) -> float:
        centred = split.y - weights @ split.y
        return float(
            np.abs(values @ (weights * centred)).max() / np.sqrt(weights @ centred**2 + 1e-300)
        )

    return max(splits, key=strength)
