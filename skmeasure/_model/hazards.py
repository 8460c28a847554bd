"""Events whose hazards are proportional to exp(η), in a cohort or within matched sets."""

import math
from dataclasses import dataclass

from .poisson import Poisson


@dataclass(frozen=True)
class Hazards(Poisson):
    """Given the baseline hazard, a row's likelihood is that of a Poisson count.

    The risk sets profile out that baseline, which takes the intercept's place.
    """

    has_intercept = False
    latent_variance = math.pi**2 / 6

    name: str = "cox"
    effect: str = "hazard ratio"


COX = Hazards()
MATCHED = Hazards(name="conditional logit", effect="odds ratio")
