"""The parameters of the error model, and a way to address one of them.

Each column W that measures a noisy variable has the measurement regression

    W = shifts × z + loadings × (X − centres) + (modifiers × z) (its own X − centre) + U,

where X holds the true values of all the noisy variables. The covariates z are the constant, the
standardised exact and auxiliary columns, the outcome model's products of those, and the columns of
y, in that order. The variance of the error U is log-linear in the occasion, in the covariates and,
if it is heteroscedastic, in the true value.

In the shapes, m counts the measuring columns and k the noisy variables.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from .._model.error_distribution import ErrorDistribution
from .._numerics.batched import Array
from .._uncertain import Uncertain
from .misclassification.matrix import MisclassificationMatrix

#: A heteroscedastic error's variance is held constant beyond these SDs of the true value.
HETEROSCEDASTIC_RANGE = (-2.5, 3.0)
#: The columns of ``log_variances``: the baseline, the occasion's effect, and then the terms'.
BASELINE, OCCASION, FIRST_TERM = range(3)


class VarianceTerm(NamedTuple):
    """A term of the log error variance: a group of rows, or one continuous covariate."""

    name: str
    covariates: tuple[int, ...]
    #: The value that all those covariates have in the group. It is None for a continuous one.
    level: float | None


@dataclass(frozen=True)
class ErrorParameters:
    """Everything that is known of the errors, whether it was stated or estimated."""

    #: Shape (k, k): the covariance of the errors that no sub-study estimates.
    stated: Array
    #: Shape (k,): rough means and SDs of the true values, which only standardise them.
    centres: Array
    scales: Array
    #: By variable, the stated distributions that are too far from normal to be taken as such.
    stated_distributions: dict[int, ErrorDistribution] = field(default_factory=dict)

    # These are empty unless some variable has a sub-study.
    covariate_means: Array = field(default_factory=lambda: np.zeros(0))
    covariate_sds: Array = field(default_factory=lambda: np.zeros(0))
    #: Shape (covariates,): the SDs beyond which each stops changing a slope or a variance.
    covariate_limits: Array = field(default_factory=lambda: np.zeros(0))
    #: Shapes (m, covariates), (m, k) and (m, covariates).
    shifts: Array = field(default_factory=lambda: np.zeros((0, 1)))
    loadings: Array = field(default_factory=lambda: np.zeros((0, 0)))
    modifiers: Array = field(default_factory=lambda: np.zeros((0, 1)))
    #: The last so many covariates, and variance terms, are the outcome's.
    n_outcome_columns: int = 1
    variance_terms: tuple[VarianceTerm, ...] = ()
    #: Shape (m, 2 + variance terms): the coefficients of the log error variance.
    log_variances: Array = field(default_factory=lambda: np.zeros((0, 1)))
    #: Shape (m, m): the correlations of the errors.
    correlations: Array = field(default_factory=lambda: np.zeros((0, 0)))
    #: The variables that have a reference, but never two in a row. Its error variance is then not
    #: identified, and the biased reading serves as its instrument.
    single_reference: tuple[int, ...] = ()
    #: Shape (m,): whether a column enters a row's combined reading. A single reference does not.
    used: Array = field(default_factory=lambda: np.zeros(0))
    #: Shape (k,): the rise in the log error variance for each SD of the true value.
    log_variance_slope: Array = field(default_factory=lambda: np.zeros(0))
    #: For each variable that has such a slope: quantiles of its standardised true value.
    heteroscedastic: dict[int, Array] = field(default_factory=dict)
    #: Shape (k, 3, components): the log odds, means and SDs of a normal mixture for each error.
    mixtures: Array = field(default_factory=lambda: np.zeros((0, 3, 0)))
    #: For each variable that has such a mixture: its number of components, and their least SD.
    mixture_forms: dict[int, tuple[int, float]] = field(default_factory=dict)

    #: The misclassification of the columns and then of the outcome, and its estimated coefficients.
    matrices: tuple[MisclassificationMatrix, ...] = ()
    logits: Array = field(default_factory=lambda: np.zeros(0))

    @property
    def distributions(self) -> dict[int, ErrorDistribution]:
        """The distributions of the errors that are not normal, by variable."""
        return self.stated_distributions | {
            j: ErrorDistribution.univariate(self.mixtures[j, :, :size], floor)
            for j, (size, floor) in self.mixture_forms.items()
        }

    def variance_multiplier(self, variable: int, true: Array) -> Array:
        """Return the error variance at these true values, over its mean in the sub-study."""
        if variable not in self.heteroscedastic:
            return np.ones(len(true))

        def multiplier(sds: Array) -> Array:
            return np.exp(self.log_variance_slope[variable] * np.clip(sds, *HETEROSCEDASTIC_RANGE))

        standardised = (true - self.centres[variable]) / self.scales[variable]
        return multiplier(standardised) / multiplier(self.heteroscedastic[variable]).mean()

    @property
    def of_outcome(self) -> slice:
        """The positions of the outcome's columns, among the covariates or the variance terms."""
        return slice(-self.n_outcome_columns, None)

    @property
    def mean_outcome(self) -> Array:
        """Shape (the outcome's columns, 1): their means, which stand in for an unknown y."""
        return self.covariate_means[self.of_outcome, None]

    @property
    def has_differential_bias(self) -> bool:
        return bool(self.shifts[:, self.of_outcome].any())

    @property
    def is_differential(self) -> bool:
        """Whether some reading's bias or error variance depends on the outcome."""
        return self.has_differential_bias or bool(self.log_variances[:, self.of_outcome].any())

    @property
    def depends_on_outcome(self) -> bool:
        """Whether any error or misclassification is differential."""
        return self.is_differential or any(matrix.is_differential for matrix in self.matrices)


@dataclass(frozen=True)
class Entry:
    """The address of one scalar parameter: ``ErrorParameters.<array>[index]``.

    The index may pick several cells that share a value, as replicates share a variance.
    """

    #: Its label in ``error_model_``. An entry without one is not shown.
    name: str
    #: An index among the noisy variables or, for misclassification, among the predictors.
    variable: int
    array: str
    index: Any
    #: The size of a large change in it, which scales the steps of finite differences.
    unit: float = 1.0
    #: It is shown as (value − zero) × factor. A logarithm is shown as its exponential.
    zero: float = 0.0
    factor: float = 1.0

    def value(self, parameters: ErrorParameters) -> float:
        return float(np.ravel(getattr(parameters, self.array)[self.index])[0])

    def moved(self, parameters: ErrorParameters, step: float) -> ErrorParameters:
        """Return a copy of the parameters, with a step added to this one."""
        values = getattr(parameters, self.array).copy()
        values[self.index] += step
        return replace(parameters, **{self.array: values})

    @property
    def columns(self) -> set[int]:
        """The measuring columns that it describes. It has none if it describes a whole variable."""
        by_column = self.array in (
            "shifts",
            "loadings",
            "modifiers",
            "log_variances",
            "correlations",
        )
        return set(np.ravel(self.index[0]).tolist()) if by_column else set()

    @property
    def is_logarithm(self) -> bool:
        return self.array == "log_variances"


@dataclass(frozen=True)
class Estimated:
    """An estimated nuisance parameter, with what the sandwich needs to allow for it."""

    entry: Entry
    #: The positions of the rows that estimate it. Those of external samples come after X's.
    rows: Array
    #: The contribution to its sampling error of each row of X, then of each external unit.
    influence: Array
    #: Whether it is a variance whose chi-squared sampling error skews the coefficients' intervals.
    chi_squared: bool = False
    #: The estimate, if this is only a function of other parameters that is shown to the user.
    value: float | None = None
    #: If this is the logit of a stated but uncertain probability: its name and its distribution.
    stated: tuple[str, Uncertain] | None = None
