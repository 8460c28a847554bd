"""The result of a fit that stops at its coefficients, as the bootstrap's refits do."""

from dataclasses import dataclass

import numpy as np

from .._numerics.batched import Array
from .._numerics.status import Status
from .._study.design_builder import DesignBuilder
from .coefficients import Coefficients


@dataclass(frozen=True)
class PointEstimates:
    builder: DesignBuilder
    units: Coefficients
    #: The coefficients of the standardised terms that are neither aliased nor separating.
    estimated: Array
    status: Status

    @property
    def values(self) -> Array:
        """The coefficients that the user sees, with NaN where there is no finite estimate."""
        units = self.units
        values = units.estimates(self.estimated)
        values[units.aliased] = np.nan
        values[units.separating] = np.nan
        return values[units.reported]

    @property
    def stopped_short(self) -> bool:
        """Whether the solver failed to converge, though no reported term separates the classes."""
        units = self.units
        has_failed = self.status in (Status.MAX_ITER, Status.IMPRECISE) or units.unbounded.size > 0
        separating = np.setdiff1d(units.separating, units.aliased)
        return has_failed and not np.isin(separating, units.reported).any()

    @property
    def classes(self) -> list[object]:
        """The classes of y, if there are more than two."""
        comparisons = self.builder.comparisons
        if comparisons is None or self.units.layout.is_single:
            return []
        return list(comparisons.classes.tolist())


class Stopped(Exception):
    """Carries the estimates out of ``fit``, so that no estimator is left half fitted."""

    def __init__(self, estimates: PointEstimates) -> None:
        super().__init__(estimates)
        self.estimates = estimates
