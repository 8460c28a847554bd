"""Events whose hazards are proportional to exp(η), in a cohort or within matched sets."""

from dataclasses import dataclass

from .poisson import Poisson


@dataclass(frozen=True)
class Hazards(Poisson):
    """Given the baseline hazard, which the risk sets give, a row's event is a Poisson count."""

    has_intercept = False

    name: str = "cox"
    effect: str = "hazard ratio"


COX, MATCHED = Hazards(), Hazards(name="conditional logit", effect="odds ratio")
