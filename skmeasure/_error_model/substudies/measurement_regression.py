"""Regress a biased reading W on the true values X, the covariates Z, and products of the two.

The sub-study shows X through T, the mean of a row's references, whose error variance v is known by
now (and is zero for a true value). With D for the design at T, and V for the covariance of D's
error, the estimating function is that of corrected least squares,

    ψ = D (W − Dᵀθ) + V θ,

and Var(U) is the residual variance less θᵀ V θ.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from ..._numerics import batched
from ..._numerics.batched import Array
from ..._numerics.regression import hat_values
from ..._thresholds import REFERENCE_ERROR_SHARE
from ..parameters import HETEROSCEDASTIC_RANGE, Entry, ErrorParameters
from ..stack import Members, Stack
from .correlations import fit_correlation
from .rows import Rows
from .variance_function import SquaredErrors, VarianceScope, fit_variance

#: The reading's error variance is kept above this share of its residual variance, and so positive.
_MIN_ERROR_SHARE = 0.02


class RegressionEstimate(NamedTuple):
    estimates: Array
    variances: Array
    residual_sd: float


@dataclass(frozen=True)
class MeasurementRegression:
    """The terms of one biased reading's regression. Its coefficients are in ``ErrorParameters``."""

    column: int
    #: The noisy variables whose true values are terms. The first is the one that it measures.
    variables: tuple[int, ...]
    covariates: tuple[int, ...] = (0,)
    #: The covariates whose products with the first variable are terms. They come last.
    modifiers: tuple[int, ...] = ()

    @classmethod
    def fitted(cls, column: int, variable: int, parameters: ErrorParameters) -> Self:
        """Read a column's terms off its fitted coefficients."""
        others = [j for j in np.flatnonzero(parameters.loadings[column]).tolist() if j != variable]
        covariates = (1 + np.flatnonzero(parameters.shifts[column, 1:])).tolist()
        modifiers = np.flatnonzero(parameters.modifiers[column]).tolist()
        return cls(column, (variable, *others), (0, *covariates), tuple(modifiers))

    @property
    def n_terms(self) -> int:
        return len(self.variables) + len(self.covariates) + len(self.modifiers)

    def terms(self, rows: Rows, parameters: ErrorParameters) -> tuple[Array, Array]:
        """Return the standardised design, as (terms, rows), and the SDs of its errors.

        Those have shape (variables, terms, rows), as each variable's error is independent.
        """
        scales = parameters.scales[list(self.variables), None]
        references = [rows.reference_mean(parameters, j) for j in self.variables]
        means, variances = np.swapaxes(references, 0, 1)
        true = means / scales
        exact = rows.design(parameters, list(self.covariates))
        modifiers = rows.clipped_design(parameters, list(self.modifiers))
        design = np.vstack([true, exact, true[0] * modifiers])
        sds = np.zeros((len(true), *design.shape))
        for j, sd in enumerate(np.sqrt(variances) / scales):
            sds[j, j] = sd
        sds[0, len(true) + len(exact) :] = sds[0, 0] * modifiers
        return design, sds

    def coefficients(self, parameters: ErrorParameters) -> Array:
        loadings = (parameters.loadings[self.column] * parameters.scales)[list(self.variables)]
        modifiers = parameters.modifiers[self.column, list(self.modifiers)]
        shifts = parameters.shifts[self.column, list(self.covariates)]
        return np.hstack([loadings, shifts, modifiers * parameters.scales[self.variables[0]]])

    def residuals(self, rows: Rows, parameters: ErrorParameters) -> Array:
        design = self.terms(rows, parameters)[0]
        return rows.values[self.column] - self.coefficients(parameters) @ design

    def error_sds(self, rows: Rows, parameters: ErrorParameters) -> Array:
        """Return the SD of the reading's error in each row, at its estimated true value."""
        variable = self.variables[0]
        true = parameters.centres[variable] + rows.reference_mean(parameters, variable)[0]
        variances = rows.variances(parameters, np.array([self.column]))[0]
        return np.sqrt(variances * parameters.variance_multiplier(variable, true))

    def reference_variance(self, rows: Rows, parameters: ErrorParameters) -> Array:
        """Return θᵀ V θ, which the references' errors add to each residual's variance."""
        return np.sum(
            (self.coefficients(parameters) @ self.terms(rows, parameters)[1]) ** 2, axis=0
        )

    def scores(self, rows: Rows, parameters: ErrorParameters) -> Array:
        design, sds = self.terms(rows, parameters)
        return _scores(design, sds, rows.values[self.column], self.coefficients(parameters))

    def solve(self, rows: Rows, parameters: ErrorParameters) -> RegressionEstimate | None:
        """Estimate the standardised coefficients, or return None if they are not identified."""
        design, sds = self.terms(rows, parameters)
        readings = rows.values[self.column]
        weights = rows.weights / rows.weights.sum()
        gram = batched.gram(design, weights)
        corrected = gram - sum(batched.gram(sd, weights) for sd in sds)
        if not np.diag(batched.cholesky(corrected[None], 1e-8)[0]).all():
            return None
        inverse = np.linalg.inv(corrected)
        coef = inverse @ design @ (weights * readings)
        mean_square = weights @ (readings - coef @ design) ** 2
        sandwich = (inverse @ _scores(design, sds, readings, coef)) ** 2 @ weights**2
        pooled = np.diag(inverse @ gram @ inverse) * mean_square * (weights @ weights)
        inflation = len(rows) / max(len(rows) - len(coef), 1)
        variances = np.maximum(sandwich, pooled) * inflation
        return RegressionEstimate(coef, variances, float(np.sqrt(mean_square)))

    def position(self, covariate: int) -> int:
        """Return a covariate's position among the terms."""
        return len(self.variables) + self.covariates.index(covariate)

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
            if j == variable and self.modifiers:
                name += ", at the other columns' means,"
            entries.append(
                Entry(name, variable, "loadings", (column, j), unit / parameters.scales[j])
            )
        centre = parameters.centres[variable]
        name = f"mean bias of {label} at a true value of {centre:.4g}"
        entries.append(Entry(name, variable, "shifts", (column, 0), unit, zero=centre))
        for c in self.covariates[1:]:
            name = f"bias of {label} by {layout.covariates[c]}"
            factor = layout.per_unit(parameters, c)
            entries.append(Entry(name, variable, "shifts", (column, c), unit, factor=factor))
        unit /= parameters.scales[variable]
        for c in self.modifiers:
            name = f"change in the slope of {label} by {layout.covariates[c]}"
            factor = layout.per_unit(parameters, c)
            entries.append(Entry(name, variable, "modifiers", (column, c), unit, factor=factor))
        return entries


def _scores(design: Array, sds: Array, readings: Array, coef: Array) -> Array:
    return design * (readings - coef @ design) + np.einsum("vtn,vn->tn", sds, coef @ sds)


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
    scales = stack.parameters.scales[list(regression.variables)]
    coef[: len(scales)] /= scales
    coef[len(coef) - len(regression.modifiers) :] /= scales[0]
    entries = regression.entries(rows, stack.parameters)
    stack.assign(entries, coef)
    design = regression.terms(rows, stack.parameters)[0]
    scores = partial(regression.scores, rows)
    stack.add(entries, scores, members, set(regression.variables), terms=design)


def fit_error_variance(
    stack: Stack,
    regression: MeasurementRegression,
    members: Members,
    scope: VarianceScope,
    least_squares: bool,
) -> None:
    """Estimate Var(U) from the residuals."""
    rows = members.rows
    variable = regression.variables[0]
    start = stack.parameters
    inflation = _inflation(stack, regression, rows, least_squares)
    total = inflation * np.average(regression.residuals(rows, start) ** 2, weights=rows.weights)
    from_references = np.average(regression.reference_variance(rows, start), weights=rows.weights)
    top_up = max(0.0, from_references - (1 - _MIN_ERROR_SHARE) * total)
    if not from_references < REFERENCE_ERROR_SHARE * total:
        scope = replace(scope, covariates=False, outcome=False)
    true = rows.reference_mean(start, variable)[0] + start.centres[variable]
    standardised = (true - start.centres[variable]) / start.scales[variable]
    if scope.true_value:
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
    fit_variance(stack, errors, scope)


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
            own = rows.layout.variables[columns, None] == j
            slopes = np.where(
                own, rows.slopes(parameters, columns), parameters.loadings[columns, j, None]
            )
            product -= slopes.prod(axis=0) * variance
        sds = np.sqrt(rows.variances(parameters, columns).prod(axis=0))
        return product / sds, np.ones(len(rows))

    labels = rows.layout.labels
    name = f"correlation of the errors of {labels[first.column]} and {labels[second.column]}"
    variables = {*first.variables, *second.variables}
    fit_correlation(stack, name, columns[:, None], products, members, variables)
