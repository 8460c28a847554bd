"""The survival curves that follow from a Cox model's baseline hazard."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._model.block import Block
from .._model.prediction import means_at_nodes
from .._numerics.batched import Array
from .baseline_hazard import Baseline
from .fit import Fit


@dataclass(frozen=True, repr=False, eq=False)
class SurvivalFunction:
    """A step function, as scikit-survival's: call it with times, or read ``x`` and ``y``."""

    x: Array
    #: The event times in the row's group, and the cumulative baseline hazard: 0, then at each.
    _times: Array
    _hazards: Array
    #: The values that the row's relative risk may have, and their probabilities.
    _risks: Array
    _probabilities: Array

    @property
    def domain(self) -> tuple[float, float]:
        return 0.0, float(self.x[-1])

    @property
    def y(self) -> Array:
        return np.asarray(self(self.x))

    def __call__(self, times: Any) -> Array | float:
        times = np.asarray(times, dtype=float)
        if not ((times >= 0) & (times <= self.x[-1] * (1 + 1e-11))).all():
            raise ValueError(f"The times must be within the follow-up, from 0 to {self.x[-1]:g}.")
        hazards = self._hazards[np.searchsorted(self._times, times * (1 + 1e-11), "right")]
        return np.minimum(np.exp(-np.multiply.outer(hazards, self._risks)) @ self._probabilities, 1)

    def __repr__(self) -> str:
        return f"SurvivalFunction({self.y[-1]:.3g} at time {self.x[-1]:g})"


def survival_functions(
    baseline: Baseline, groups: Array, distributions: Iterator[tuple[Array, Array]]
) -> Array:
    """Return each row's curve, from its possible relative risks and their probabilities."""
    steps = {group: baseline.steps(group) for group in np.unique(groups)}
    pairs = zip(groups, distributions, strict=True)
    curves = (SurvivalFunction(baseline.times, *steps[group], *risks) for group, risks in pairs)
    return np.fromiter(curves, object, len(groups))


def risks_given_readings(fit: Fit[Any], rows: Block) -> Iterator[tuple[Array, Array]]:
    """Yield each row's relative risks at the nodes for its true values, and the nodes' weights."""
    rule = fit.prediction_rule
    assert rule
    for block in rows.split(rule.nodes):
        risks, weights = map(np.vstack, zip(*means_at_nodes(rule, fit.coef, block), strict=True))
        yield from zip(risks.T, weights.T, strict=True)
