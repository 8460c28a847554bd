"""The measurement model: p(w | x), the density of the readings W given the true values X.

A variable with classical error has W = X + s c(X) U, where s² is the error variance that a block
holds for the row. The error curve c is 1 unless the error is heteroscedastic, and U is standard
normal unless it has a mixture distribution. A variable with Berkson error has X = W + U instead,
with U normal. Variables are numbered as in a block's readings, and are standardised.

A multiplicative error is such an error of the logarithm. A true zero has no logarithm: its row is
given a missing reading, and the factor zero in each term of that variable. A censored reading is
known only to be beyond one of its block's limits.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from .._numerics.batched import Array
from .block import Block
from .error_curve import ErrorCurve
from .error_distribution import ErrorDistribution
from .taper import Taper

#: A row with no reading of a variable is given this error variance. Its p(w | x) is then flat in
#: x, so X keeps its distribution given the row's other columns.
MISSING_READING_VARIANCE = 1e6


@dataclass(frozen=True)
class MeasurementModel:
    #: Shape (variables,): the Berkson error variances, with zero where the error is classical.
    berkson: Array
    #: The error curve c of each variable whose error is heteroscedastic.
    error_curves: dict[int, ErrorCurve] = field(default_factory=dict)
    #: The distribution of U for each variable whose error is not normal.
    distributions: dict[int, ErrorDistribution] = field(default_factory=dict)
    #: The positions, among a block's regressors, of those that are computed from error bars.
    bars: tuple[int, ...] = ()
    #: Whether a new row may have a larger error than any training row. That can happen if rows
    #: state their error variances, or if the true value is known in some rows only.
    error_may_rise: bool = False
    #: The variables whose error is multiplicative, and those that are censored.
    multiplicative: tuple[int, ...] = ()
    censored: tuple[int, ...] = ()
    #: Shape (2, variables, 1): as in ``Taper``.
    taper_widths: Array = field(default_factory=lambda: np.zeros(0))

    @property
    def is_normal(self) -> bool:
        """Whether p(w | x) is a normal density in x."""
        return not (self.error_curves or self.distributions)

    @cached_property
    def classical(self) -> Array:
        """The positions of the variables whose error is classical."""
        return np.flatnonzero(self.berkson == 0)

    def taper(self, block: Block) -> Taper:
        assert block.limits is not None
        return Taper(block.limits, self.taper_widths)

    def error_sd(self, variable: int, row_sd: float, x: Array) -> Array:
        """Return s c(x), the error's SD at the true values x in a row whose s is ``row_sd``."""
        if variable in self.error_curves:
            return row_sd * self.error_curves[variable](x)
        return np.full(x.shape, row_sd)
