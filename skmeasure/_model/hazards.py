"""Events whose hazards are proportional to exp(η), in a cohort or within matched sets."""

from dataclasses import dataclass

import numpy as np

from .._numerics.batched import Array
from .family import Y
from .poisson import Poisson


@dataclass(frozen=True)
class Hazards(Poisson):
    """Given the baseline hazard, which the risk sets give, a row's event is a Poisson count."""

    has_intercept = False

    name: str = "cox"
    effect: str = "hazard ratio"

    def groups(self, y: Array, used: Array) -> list[tuple[Y, Array]]:
        return [(y[used].astype(float), np.flatnonzero(used))]


COX, MATCHED = Hazards(), Hazards(name="conditional logit", effect="odds ratio")
