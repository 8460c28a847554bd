"""Regress a biased reading W on the true values X and the covariates Z: W = λᵀX + γᵀZ + U.

The sub-study shows X through T, the mean of a row's references, whose error variance v is known by
now (and is zero for a true value). So the estimating function is that of corrected least squares,

    ψ = (T, Z) (W − λᵀT − γᵀZ) + (v λ, 0),

and Var(U) is the residual variance less λ²v.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ..._numerics import batched
from ..._numerics.batched import Array
from ..._numerics.regression import hat_values
from ..._thresholds import REFERENCE_ERROR_SHARE
from ..parameters import HETEROSCEDASTIC_RANGE, Entry, ErrorParameters
from ..stack import Members, Stack
from .rows import Rows
from .variances import SquaredErrors, fit_correlation, fit_variance

#: The reading's error variance is kept above this share of its residual variance, and so positive.
_MIN_ERROR_SHARE = 0.02


class RegressionEstimate(NamedTuple):
    estimates: Array
    variances: Array


@dataclass(frozen=True)
class MeasurementRegression:
    """The terms of one biased reading's regression. Its coefficients are in ``ErrorParameters``."""

    column: int
    #: The noisy variables whose true values are terms. The first is the one that it measures.
    variables: tuple[int, ...]
    covariates: tuple[int, ...] = (0,)

    @property
    def n_terms(self) -> int:
        return len(self.variables) + len(self.covariates)

    def terms(self, rows: Rows, parameters: ErrorParameters) -> tuple[Array, Array]:
        """Return the standardised design (T, Z) and its error variances, as (terms, rows) each."""
        scales = parameters.scales[list(self.variables), None]
        references = [rows.reference_mean(parameters, j) for j in self.variables]
        means, variances = np.swapaxes(references, 0, 1)
        exact = rows.design(parameters, list(self.covariates))
        return np.vstack([means / scales, exact]), np.vstack([variances / scales**2, 0 * exact])

    def coefficients(self, parameters: ErrorParameters) -> Array:
        loadings = (parameters.loadings[self.column] * parameters.scales)[list(self.variables)]
        return np.append(loadings, parameters.shifts[self.column, list(self.covariates)])

    def residuals(self, rows: Rows, parameters: ErrorParameters) -> Array:
        design = self.terms(rows, parameters)[0]
        return rows.values[self.column] - self.coefficients(parameters) @ design

    def reference_variance(self, rows: Rows, parameters: ErrorParameters) -> Array:
        """Return λ²v, which the references' errors add to each residual's variance."""
        return self.coefficients(parameters) ** 2 @ self.terms(rows, parameters)[1]

    def scores(self, rows: Rows, parameters: ErrorParameters) -> Array:
        design, variances = self.terms(rows, parameters)
        coef = self.coefficients(parameters)
        return design * (rows.values[self.column] - coef @ design) + variances * coef[:, None]

    def solve(self, rows: Rows, parameters: ErrorParameters) -> RegressionEstimate | None:
        """Estimate the standardised coefficients, or return None if they are not identified."""
        design, variances = self.terms(rows, parameters)
        weights = rows.weights / rows.weights.sum()
        gram = (design * weights) @ design.T
        corrected = gram - np.diag(variances @ weights)
        if not np.diag(batched.cholesky(corrected[None], 1e-8)[0]).all():
            return None
        inverse = np.linalg.inv(corrected)
        coef = inverse @ design @ (weights * rows.values[self.column])
        residuals = rows.values[self.column] - coef @ design
        sandwich = (inverse @ (design * residuals + variances * coef[:, None])) ** 2 @ weights**2
        pooled = np.diag(inverse @ gram @ inverse) * (weights @ residuals**2) * (weights @ weights)
        inflation = len(rows) / max(len(rows) - len(coef), 1)
        return RegressionEstimate(coef, np.maximum(sandwich, pooled) * inflation)

    def entries(self, rows: Rows, parameters: ErrorParameters) -> list[Entry]:
        """Address the coefficients, in the order of the terms."""
        layout = rows.layout
        column = self.column
        variable = self.variables[0]
        label = layout.labels[column]
        unit = float(np.nanstd(rows.values[column]))
        entries = []
        for j in self.variables:
            name = f"rise in {label} for a unit of true {layout.noisy[j].name}"
            entries.append(
                Entry(name, variable, "loadings", (column, j), unit / parameters.scales[j])
            )
        centre = parameters.centres[variable]
        name = f"mean bias of {label} at a true value of {centre:.4g}"
        entries.append(Entry(name, variable, "shifts", (column, 0), unit, zero=centre))
        for c in self.covariates[1:]:
            name = f"bias of {label} by {layout.covariates[c]}"
            factor = 1 / parameters.covariate_sds[c]
            entries.append(Entry(name, variable, "shifts", (column, c), unit, factor=factor))
        return entries


def fit_coefficients(stack: Stack, regression: MeasurementRegression, members: Members) -> None:
    rows = members.rows
    solution = regression.solve(rows, stack.parameters)
    least_slope = 1e-8 * np.ptp(rows.values[regression.column])
    if solution is None or abs(solution.estimates[0]) < least_slope:
        raise ValueError(
            f"The reading {rows.layout.labels[regression.column]!r} does not vary with its true "
            "value. Check both columns."
        )
    coef = solution.estimates
    coef[: len(regression.variables)] /= stack.parameters.scales[list(regression.variables)]
    entries = regression.entries(rows, stack.parameters)
    stack.assign(entries, coef)
    design = regression.terms(rows, stack.parameters)[0]
    scores = partial(regression.scores, rows)
    stack.add(entries, scores, members, set(regression.variables), terms=design)


def fit_error_variance(
    stack: Stack,
    regression: MeasurementRegression,
    members: Members,
    groups: list[int],
    is_heteroscedastic: bool,
    least_squares: bool,
) -> None:
    """Estimate Var(U) from the residuals. It may differ by any of these groups."""
    rows = members.rows
    variable = regression.variables[0]
    start = stack.parameters
    inflation = _inflation(stack, regression, rows, least_squares)
    total = inflation * np.average(regression.residuals(rows, start) ** 2, weights=rows.weights)
    from_references = np.average(regression.reference_variance(rows, start), weights=rows.weights)
    top_up = max(0.0, from_references - (1 - _MIN_ERROR_SHARE) * total)
    if not from_references < REFERENCE_ERROR_SHARE * total:
        groups = []
    true = rows.reference_mean(start, variable)[0] + start.centres[variable]
    standardised = (true - start.centres[variable]) / start.scales[variable]
    if is_heteroscedastic:
        levels = (np.arange(100) + 0.5) / 100
        quantiles = np.quantile(standardised, levels, weights=rows.weights, method="inverted_cdf")
        heteroscedastic = start.heteroscedastic | {variable: quantiles}
        stack.parameters = replace(start, heteroscedastic=heteroscedastic)

    def sums(parameters: ErrorParameters) -> tuple[Array, Array, Array]:
        squares = regression.residuals(rows, parameters) ** 2 * inflation
        errors = squares - regression.reference_variance(rows, parameters) + top_up
        return errors, np.ones(len(rows)), parameters.variance_multiplier(variable, true)

    name = f"error variance of {rows.layout.labels[regression.column]}"
    columns = np.array([regression.column])
    true_values = np.clip(standardised, *HETEROSCEDASTIC_RANGE)
    errors = SquaredErrors(name, columns, members, sums, set(regression.variables), true_values)
    fit_variance(stack, errors, groups, is_heteroscedastic)


def _inflation(
    stack: Stack, regression: MeasurementRegression, rows: Rows, least_squares: bool
) -> float:
    """Return the factor, usually n / (n − p), that corrects squared residuals for the fitted terms.

    With a single reference, calibration subtracts their mean from the reading's variance, which may
    be barely larger. So both must have the same divisor, and the fit is then two-stage least
    squares. The reading's variance allows for the covariates only in a ``least_squares`` fit.
    """
    if regression.variables[0] not in stack.parameters.single_reference:
        return len(rows) / (len(rows) - regression.n_terms)

    def residual_share(sample: Rows) -> float:
        design = sample.design(stack.parameters, list(regression.covariates))
        return 1 - float(np.average(hat_values(design, sample.weights), weights=sample.weights))

    in_main_study = 1.0 if least_squares else residual_share(stack.rows[stack.rows.main_study])
    return in_main_study / residual_share(rows)


def fit_error_correlation(
    stack: Stack,
    first: MeasurementRegression,
    second: MeasurementRegression,
    members: Members,
    least_squares: bool,
) -> None:
    """Estimate the correlation of two biased readings' errors, as from a person-specific bias."""
    rows = members.rows
    columns = np.array([first.column, second.column])
    inflation = 1.0
    if {first.variables[0], second.variables[0]} <= set(stack.parameters.single_reference):
        inflation = _inflation(stack, first, rows, least_squares)

    def products(parameters: ErrorParameters) -> tuple[Array, Array]:
        product = inflation * first.residuals(rows, parameters) * second.residuals(rows, parameters)
        # Both residuals hold the error of any reference that they share.
        for j in set(first.variables) & set(second.variables):
            variance = rows.reference_mean(parameters, j)[1]
            product -= parameters.loadings[columns, j].prod() * variance
        sds = np.sqrt(rows.variances(parameters, columns).prod(axis=0))
        return product / sds, np.ones(len(rows))

    labels = rows.layout.labels
    name = f"correlation of the errors of {labels[first.column]} and {labels[second.column]}"
    variables = {*first.variables, *second.variables}
    fit_correlation(stack, name, columns[:, None], products, members, variables)
