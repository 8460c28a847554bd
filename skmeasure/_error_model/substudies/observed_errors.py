"""The errors that a sub-study's rows show, and tests of their shape."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..._model.error_distribution import ErrorDistribution
from ..._numerics.batched import Array
from ..._numerics.regression import score_test
from ..parameters import HETEROSCEDASTIC_RANGE, ErrorParameters
from ..stack import Members
from .measurement_regression import MeasurementRegression
from .replicates import pair_errors


@dataclass(frozen=True)
class ObservedErrors:
    """One variable's errors in the rows of a sub-study, in SDs of the reading's error."""

    variable: int
    members: Members
    #: It maps the parameters to each row's error.
    standardised: Callable[[ErrorParameters], Array]
    #: Each row's true value, or its mean reading, in SDs of the true values.
    levels: Array
    #: The step to which the errors are rounded.
    resolution: float
    #: The reading's regression. Without one, the errors are differences of two replicates.
    regression: MeasurementRegression | None = None
    #: The variance that the references' errors add to the reading's.
    reference_variance: float = 0.0

    @classmethod
    def of_replicates(cls, parameters: ErrorParameters, variable: int, members: Members) -> Self:
        rows = members.rows
        columns = rows.layout.columns(variable)
        means = pair_errors(rows, parameters, variable)[1]
        sd = np.sqrt(rows.variances(parameters, columns[:1]).mean())

        def standardised(parameters: ErrorParameters) -> Array:
            return pair_errors(rows, parameters, variable)[0]

        step = resolution(rows.values[columns]) / sd
        return cls(variable, members, standardised, means / (means.std() or 1), step)

    @classmethod
    def of_regression(
        cls, parameters: ErrorParameters, regression: MeasurementRegression, members: Members
    ) -> Self:
        rows = members.rows
        variable = regression.variables[0]
        column = np.array([regression.column])
        centred = rows.reference_mean(parameters, variable)[0]
        variance = rows.variances(parameters, column).mean()

        def standardised(parameters: ErrorParameters) -> Array:
            return regression.residuals(rows, parameters) / regression.error_sds(rows, parameters)

        step = resolution(rows.values[column]) / np.sqrt(variance)
        levels = centred / parameters.scales[variable]
        added = float(regression.reference_variance(rows, parameters).mean() / variance)
        return cls(variable, members, standardised, levels, step, regression, added)

    @property
    def column(self) -> int:
        """The reading whose errors they are."""
        assert self.regression
        return self.regression.column

    @property
    def paired(self) -> bool:
        """Whether they are differences of two replicates, which hide any skewness."""
        return self.regression is None

    def observed_distribution(self, error: ErrorDistribution) -> ErrorDistribution:
        """Return their distribution, from one reading's. References' errors are taken as normal."""
        if self.paired:
            return error.of_mean(2)
        return error.transformed(np.eye(1), self.reference_variance)

    def _against_each_reference(self, parameters: ErrorParameters) -> tuple[Array, Array, Array]:
        """Return the residuals against each of two references, those references, and the weights.

        The first two have shape (2, rows with both). The residuals share only the reading's error,
        so their cross-moments are free of the references' errors, whatever shape those have.
        """
        assert self.regression
        rows = self.members.rows
        references = rows.first_two(parameters, self.variable)[0]
        mean = rows.reference_mean(parameters, self.variable)[0]
        slopes = rows.slopes(parameters, np.array([self.column]))
        residuals = self.regression.residuals(rows, parameters) + slopes * (mean - references)
        has_both = np.isfinite(references).all(axis=0)
        return residuals, references, rows.weights * has_both / (rows.weights @ has_both)

    def cumulants(self, parameters: ErrorParameters) -> tuple[float, float, float]:
        """Return one error's skewness and excess kurtosis, and the larger of their z-scores."""
        rows = self.members.rows
        if self.regression:
            residuals, _, weights = self._against_each_reference(parameters)
            a, b = np.nan_to_num(residuals) / self.regression.error_sds(rows, parameters)
        else:
            weights = rows.weights / rows.weights.sum()
            a = b = self.standardised(parameters)
        variance = max(weights @ (a * b), 0) + 1e-100
        total = (weights @ a**2) * (weights @ b**2) / variance**2
        skew = 0.0 if self.paired else weights @ (a * b * (a + b) / 2) / variance**1.5
        kurtosis = weights @ (a * b) ** 2 / variance**2 - total - 2
        # Under normality these have the variances 6 / n and 24 / n, more for references' errors.
        spread = 1 + self.reference_variance
        z = max(abs(skew) / np.sqrt(6 * spread**3), kurtosis / np.sqrt(24 * spread**4))
        if self.paired:
            # A difference of two errors has half the excess kurtosis of one.
            kurtosis *= 2
        return float(skew), float(kurtosis), float(z / np.sqrt(weights @ weights))

    def heteroscedasticity(self, parameters: ErrorParameters) -> tuple[float, float]:
        """Return the approximate slope of the log variance in the true value, and a z-score."""
        weights = self.members.rows.weights
        levels = np.clip(self.levels, *HETEROSCEDASTIC_RANGE)
        levels -= np.average(levels, weights=weights)
        sizes = np.abs(self.standardised(parameters))

        def relative(values: Array) -> Array:
            return values / (np.average(values, weights=weights) + 1e-300) - 1

        slope = weights @ (levels * relative(sizes**2)) / (weights @ levels**2 + 1e-300)
        # Absolute errors give a more powerful test than squares, which a few rows dominate.
        ones = np.ones(len(levels))
        return float(slope), score_test(relative(sizes), ones, ones[None], levels, weights)

    def curvature(self, parameters: ErrorParameters) -> tuple[float, float]:
        """Return κ, for a reading that rises as X + κ X² with X in SDs, and its z-score.

        One reference's square is the instrument for the other's, so that no reference's error can
        look like curvature. With a true value, this is the ordinary score test.
        """
        residuals, references, weights = self._against_each_reference(parameters)
        residuals = np.nan_to_num(residuals)
        scale = parameters.scales[self.variable]
        references = np.nan_to_num(references) / scale
        scores = np.zeros(len(weights))
        null_variance = information = 0.0
        for residual, own, other in zip(residuals, references, references[::-1], strict=True):
            line, instruments = (np.array([np.ones(len(x)), x]) for x in (own, other))
            system = (line * weights) @ instruments.T
            coef = np.linalg.lstsq(system, line @ (weights * other**2))[0]
            instrument = other**2 - coef @ instruments
            scores += weights * instrument * residual / 2
            information += weights @ (instrument * own**2) / 2
            null_variance += np.sum((weights * instrument) ** 2) * (weights @ residual**2) / 2
        if not abs(information) > 1e-9:
            return 0.0, 0.0
        slope = parameters.loadings[self.column, self.variable] * scale
        variance = max(scores @ scores, null_variance / (1 + self.reference_variance))
        z = abs(scores.sum()) / np.sqrt(variance + 1e-24 * slope**2)
        return float(scores.sum() / information / slope), float(z)


def resolution(values: Array) -> float:
    """Return the step to which values were rounded, or 0 unless most of them repeat."""
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    if not 1 < len(distinct) < counts.sum() / 3:
        return 0.0
    common = distinct[counts >= np.sort(counts)[-2] / 4]
    return float(np.median(np.diff(common)))
