"""The one model behind every statement of an error, and the parts of it that are estimated.

Each column that measures a noisy variable is

    reading = shifts × covariates + loadings × (X − centres) + error.

The covariates are the constant, the standardised exact and auxiliary variables, and y. In the
shapes, m counts those columns and k the noisy variables.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from .._model.error_distribution import ErrorDistribution
from .._numerics.batched import Array
from .misclassification.matrix import MisclassificationMatrix

#: An error grows with the true value only within this many SDs of its mean.
HETEROSCEDASTIC_RANGE = (-2.5, 3.0)


class Group(NamedTuple):
    """The rows in which these covariates have this value."""

    name: str
    covariates: tuple[int, ...]
    value: float


@dataclass(frozen=True)
class ErrorParameters:
    #: Shape (k, k): the covariance of the errors that no sub-study estimates.
    stated: Array
    #: Shape (k,): about the true values' means and SDs.
    centres: Array
    scales: Array
    #: The rest is empty unless there is a sub-study. Shape (2, covariates): their means and SDs.
    covariate_means: Array = field(default_factory=lambda: np.zeros(0))
    covariate_sds: Array = field(default_factory=lambda: np.zeros(0))
    shifts: Array = field(default_factory=lambda: np.zeros((0, 1)))
    loadings: Array = field(default_factory=lambda: np.zeros((0, 0)))
    groups: tuple[Group, ...] = ()
    #: Shape (m, 1 + groups): the logarithm of the error's variance, and what each group adds.
    log_variances: Array = field(default_factory=lambda: np.zeros((0, 1)))
    correlations: Array = field(default_factory=lambda: np.zeros((0, 0)))
    #: A mask of the columns that enter a row's value. A lone reference does not.
    used: Array = field(default_factory=lambda: np.zeros(0, bool))
    #: The variables that have such a reference.
    single_reference: tuple[int, ...] = ()
    #: Shape (k,): how much that logarithm rises with each SD of the true value.
    log_variance_slope: Array = field(default_factory=lambda: np.zeros(0))
    #: By variable: quantiles of the true value, in SDs, over which the growth averages to nothing.
    heteroscedastic: dict[int, Array] = field(default_factory=dict)
    #: Shape (k, 3, most components), and by variable its number of those and its floor.
    mixtures: Array = field(default_factory=lambda: np.zeros((0, 3, 0)))
    mixture_forms: dict[int, tuple[int, float]] = field(default_factory=dict)
    #: By variable, those of the stated laws that matter.
    stated_distributions: dict[int, ErrorDistribution] = field(default_factory=dict)
    #: For the misclassified columns and then the outcome, with all their estimated coefficients.
    matrices: tuple[MisclassificationMatrix, ...] = ()
    logits: Array = field(default_factory=lambda: np.zeros(0))

    def changed(self, name: str, index: Any, change: Any) -> "ErrorParameters":
        """With this added to some entries of an array."""
        values = getattr(self, name).copy()
        values[index] += change
        return replace(self, **{name: values})

    @property
    def distributions(self) -> dict[int, ErrorDistribution]:
        return self.stated_distributions | {
            j: ErrorDistribution.of(self.mixtures[j, :, :size], floor)
            for j, (size, floor) in self.mixture_forms.items()
        }

    def variance_multiplier(self, variable: int, true: Array) -> Array:
        """What multiplies the error's variance at these true values."""
        if variable not in self.heteroscedastic:
            return np.ones(len(true))
        sds = (true - self.centres[variable]) / self.scales[variable]
        own, usual = (
            np.exp(self.log_variance_slope[variable] * np.clip(each, *HETEROSCEDASTIC_RANGE))
            for each in (sds, self.heteroscedastic[variable])
        )
        return own / usual.mean()

    @property
    def depends_on_outcome(self) -> bool:
        """Whether what a row records means something else under each outcome."""
        return self.is_differential or any(matrix.is_differential for matrix in self.matrices)

    @property
    def is_differential(self) -> bool:
        """The outcome is the last covariate, and the events are the last group."""
        return bool(self.shifts[:, -1].any() or self.log_variances[:, -1].any())


@dataclass(frozen=True)
class Entry:
    """One parameter: its place among the arrays, and how the summary shows it."""

    #: Empty for one that is not shown.
    name: str
    #: Among the noisy variables; or, for misclassification, among the sources.
    variable: int
    array: str
    index: Any
    #: The size of a large change in it.
    unit: float = 1.0
    #: It is shown as (value − zero) × factor, or a logarithm as its exponential.
    zero: float = 0.0
    factor: float = 1.0

    @property
    def columns(self) -> set[int]:
        """The measuring columns that it belongs to, if it is not the variable's as a whole."""
        by_column = self.array in ("shifts", "loadings", "log_variances", "correlations")
        return set(np.ravel(self.index[0]).tolist()) if by_column else set()

    def value(self, parameters: ErrorParameters) -> float:
        return float(np.ravel(getattr(parameters, self.array)[self.index])[0])

    def moved(self, parameters: ErrorParameters, step: float) -> ErrorParameters:
        return parameters.changed(self.array, self.index, step)

    @property
    def is_logarithm(self) -> bool:
        return self.array == "log_variances"


@dataclass(frozen=True)
class Estimated:
    entry: Entry
    #: The rows that it rests on. Those of other samples come after X's.
    rows: Array
    #: Each row's contribution to its error, and then that of each unit outside the sample.
    influence: Array
    #: Whether it is a variance whose own sampling error skews the coefficients' intervals.
    chi_squared: bool = False
    #: Of a part that is only shown, as it follows from others.
    value: float | None = None
