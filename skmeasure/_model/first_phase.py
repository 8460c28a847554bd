"""What a two-phase fit needs from all the rows, validated or not."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from .._numerics.batched import Array
from .problem import Problem


@dataclass(frozen=True)
class Rescaling:
    """Linear maps from readings to the true values' scale, on which the curves are defined."""

    #: By variable: an intercept, a slope, and the least and greatest true values.
    maps: dict[int, tuple[float, float, float, float]]

    def __call__(self, values: Array) -> Array:
        values = values.copy()
        for j, (intercept, slope, low, high) in self.maps.items():
            values[j] = np.clip(intercept + slope * values[j], low, high)
        return values


@dataclass(frozen=True)
class FirstPhase:
    """The rows with a positive weight. Each array's last axis runs over them."""

    #: Their positions in the user's table.
    rows: Array
    #: The sampling weights, which sum to one.
    weights: Array
    clusters: Array | None
    validated: Array
    #: The probability of validation, and its model's design, of shape (regressors, rows).
    probabilities: Array
    propensity_design: Array
    #: It yields weights and designs, for each row's expectation over its imputed true values.
    imputed_designs: Callable[[], Iterator[tuple[Array, Array]]]
    offset: Array | float
    #: The mean of the true outcome, given what was recorded.
    outcome_means: Array
    #: Shape (2, rows): a mask of each recorded class if y is misclassified. Otherwise (0, rows).
    recorded_classes: Array
    #: The leverage in the imputation model, which is zero unless the row was validated.
    imputation_leverage: Array
    #: The regression of the true or imputed outcome on the recorded terms, which predicts new rows.
    prediction_problem: Callable[[], Problem]
    rescaling: Rescaling
