"""Set the level at which a term of the error model is tested, by the bias that is at stake.

A strict test protects nothing if the main study is far more precise than the sub-study: a term too
small to detect then still moves a coefficient by several standard errors. A term's *stake* is that
move, in the coefficient's standard errors, for one standard error of the term. So leaving out a
term whose z-score is z causes a bias of about z × stake, and the term enters if that is material.
This is the change-in-estimate criterion of epidemiology.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..._numerics.batched import Array, effective_size
from ..._numerics.regression import residualize
from ..._thresholds import MATERIAL_BIAS
from ..parameters import ErrorParameters, VarianceTerm
from .rows import Rows


def threshold_for(stake: float, strict: float, lenient: float = 0.0) -> float:
    """Return the squared z-score from which a term enters, between these two limits."""
    return float(min(max((MATERIAL_BIAS / max(stake, 1e-9)) ** 2, lenient), strict))


class BiasStakes(NamedTuple):
    by_outcome: float
    by_column: float


@dataclass(frozen=True)
class Stakes:
    """The stakes for one noisy variable, from the regression of y on its first reading."""

    rows: Rows
    parameters: ErrorParameters
    variable: int
    #: y, or for survival times the null model's martingale residuals, in the rows of X.
    signal: Array

    @cached_property
    def _main(self) -> Rows:
        """The rows of X that have weight and a reading."""
        return self.rows[self._mask]

    @cached_property
    def _mask(self) -> Array:
        return self.rows.main_study & np.isfinite(self.rows.first_reading(self.variable))

    @cached_property
    def _regression(self) -> tuple[float, float]:
        """The reading's SD, and its correlation with y, both given the exact columns."""
        rows = self._main
        weights = rows.weights / rows.weights.sum()
        design = rows.design(self.parameters, list(range(rows.layout.outcome.start)))
        signal = self.signal[self._mask[: len(self.signal)]]
        pair = residualize(np.array([rows.first_reading(self.variable), signal]), design, weights)
        covariance = (pair * weights) @ pair.T
        reading_sd, signal_sd = np.sqrt(np.diag(covariance)) + 1e-300
        return float(reading_sd), min(abs(covariance[0, 1]) / reading_sd / signal_sd, 0.999)

    @cached_property
    def _size(self) -> float:
        return effective_size(self._main.weights)

    def of_bias(self, column: int, error_sd: float, substudy: Rows) -> BiasStakes:
        """Return the stakes of a term of a column's bias. The errors show it with this SD."""
        reading_sd, correlation = self._regression
        rows = self._main
        counts = rows.count(rows.layout.columns(self.variable))
        # The column's mean weight in the rows' combined readings.
        weight = np.average(np.isfinite(rows.values[column]) / counts, weights=rows.weights)
        se = error_sd / np.sqrt(effective_size(substudy.weights))
        # A bias by y changes the reading's correlation with y directly. A bias by an exact column
        # passes into that column's coefficient, multiplied by the reading's slope.
        z_per_correlation = np.sqrt(self._size / (1 - correlation**2))
        by_outcome = float(weight * se / reading_sd * z_per_correlation)
        return BiasStakes(by_outcome, by_outcome * correlation)

    def of_variance(self, imbalance: float, error_variance: float, substudy: Rows) -> float:
        """Return the stake of a term of the log variance.

        ``imbalance`` is the error that its omission leaves in the main study's mean log variance,
        in standard errors of the pooled one, for each standard error of the term.
        """
        reading_sd, correlation = self._regression
        naive_z = correlation * np.sqrt(self._size / (1 - correlation**2))
        odds = error_variance / max(reading_sd**2 - error_variance, 0.1 * reading_sd**2)
        # What one standard error of the pooled variance does to the slope, in main-study SEs.
        move = naive_z * odds * np.sqrt(2 / effective_size(substudy.weights))
        return float(imbalance * move / np.hypot(1, move))

    def imbalances(self, terms: list[VarianceTerm], in_substudy: Array, weights: Array) -> Array:
        """Return how far each term's mean in the main study is from the sub-study's, in its SDs."""
        weights = weights / weights.sum()
        means = in_substudy @ weights
        sds = np.sqrt((in_substudy - means[:, None]) ** 2 @ weights)
        main = self._main
        main_means = (
            main.variance_design(self.parameters, terms) @ main.weights / main.weights.sum()
        )
        return np.asarray(np.abs(main_means - means) / sds)

    def of_variance_by_outcome(self, error_variance: float, substudy: Rows) -> float:
        """Return the stake of an error variance that differs by y, which mimics curvature."""
        if not self.rows.layout.spec.is_curved_in_noisy:
            return 0.0
        unreliability = error_variance / self._regression[0] ** 2
        return float(unreliability * np.sqrt(self._size / effective_size(substudy.weights)))
