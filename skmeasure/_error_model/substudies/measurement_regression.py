"""The line of a biased reading: its regression on the truth and the covariates.

The truth is seen through its unbiased readings, so their error is taken out of the moments.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..._input.error_specs import Role
from ..._numerics import batched
from ..._numerics.batched import Array
from ..._numerics.regression import hat_values
from ..._refusal import Refusal
from ..._text import listing
from ..._thresholds import (
    DIFFERENTIAL_BIAS_CHI2,
    MIN_SUBSTUDY_ROWS,
    ROWS_PER_BIAS_TERM,
    SELECTION_CHI2,
)
from ..parameters import HETEROSCEDASTIC_RANGE, Entry, ErrorParameters
from ..stack import Members, Stack
from .rows import Rows
from .variances import fit_correlation, fit_variance

#: The bias follows all the exact columns if each has this many rows, up to this many columns.
_MOST_COLUMNS = 25
#: The reading's own error is taken as at least this fraction of its scatter about a reference.
_LEAST_OWN = 0.02
_MOST_ROWS = 0.7


@dataclass(frozen=True)
class MeasurementRegression:
    column: int
    #: The first is the column's own.
    variables: tuple[int, ...]
    covariates: tuple[int, ...] = (0,)

    def terms(self, rows: Rows, parameters: ErrorParameters) -> tuple[Array, Array]:
        """Its regressors, and their error variances."""
        scales = parameters.scales[list(self.variables), None]
        means, variances = np.array(
            [rows.reference_mean(parameters, j) for j in self.variables]
        ).swapaxes(0, 1)
        design = rows.design(parameters, list(self.covariates))
        return np.vstack([means / scales, design]), np.vstack([variances / scales**2, 0 * design])

    def coefficients(self, parameters: ErrorParameters) -> Array:
        loadings = (parameters.loadings[self.column] * parameters.scales)[list(self.variables)]
        return np.append(loadings, parameters.shifts[self.column, list(self.covariates)])

    def residuals(self, rows: Rows, parameters: ErrorParameters) -> Array:
        terms = self.terms(rows, parameters)[0]
        return rows.values[self.column] - self.coefficients(parameters) @ terms

    def scores(self, rows: Rows, parameters: ErrorParameters) -> Array:
        (terms, variances), coef = self.terms(rows, parameters), self.coefficients(parameters)
        return terms * (rows.values[self.column] - coef @ terms) + variances * coef[:, None]

    def solve(self, rows: Rows, parameters: ErrorParameters) -> tuple[Array, Array] | None:
        """The coefficients and their variances. None if the rows do not determine them."""
        (terms, variances), weights = (
            self.terms(rows, parameters),
            rows.weights / rows.weights.sum(),
        )
        plain = (terms * weights) @ terms.T
        gram = plain - np.diag(variances @ weights)
        if not np.diag(batched.cholesky(gram[None], 1e-8)[0]).all():
            return None
        inverse, reading = np.linalg.inv(gram), rows.values[self.column]
        coef = inverse @ terms @ (weights * reading)
        residuals = reading - coef @ terms
        sandwich = (inverse @ (terms * residuals + variances * coef[:, None])) ** 2 @ weights**2
        pooled = np.diag(inverse @ plain @ inverse) * (weights @ residuals**2) * (weights @ weights)
        return coef, np.maximum(sandwich, pooled) * len(rows) / max(len(rows) - len(coef), 1)

    def entries(self, rows: Rows, parameters: ErrorParameters) -> list[Entry]:
        layout, r, own = rows.layout, self.column, self.variables[0]
        label, unit = layout.labels[r], float(np.nanstd(rows.values[r]))
        scales, sds = parameters.scales, parameters.covariate_sds
        slopes = [
            Entry(
                f"rise in {label} for a unit of true {layout.noisy[j].name}",
                own,
                "loadings",
                (r, j),
                unit / scales[j],
            )
            for j in self.variables
        ]
        name = f"mean bias of {label} at a true value of {parameters.centres[own]:.4g}"
        shifts = [
            Entry(
                f"bias of {label} by {layout.covariates[c]}",
                own,
                "shifts",
                (r, c),
                unit,
                0,
                1 / sds[c],
            )
            for c in self.covariates[1:]
        ]
        return [*slopes, Entry(name, own, "shifts", (r, 0), unit, parameters.centres[own]), *shifts]


def usual_covariates(
    rows: Rows, parameters: ErrorParameters, single_reference: bool = False
) -> list[int]:
    """The exact covariates that a bias follows without being tested: all of them, or none.

    Beside a single reference the line is the first stage of an instrumental-variable fit,
    reversed. It must then hold every covariate that the rows allow.
    """
    known = [c for c, each in enumerate(rows.covariates[:-1]) if c and np.isfinite(each).all()]
    # A rare level would be fitted to its few rows' errors.
    common = [
        c
        for c in known
        if np.sum(rows.covariates[c] != np.median(rows.covariates[c])) >= MIN_SUBSTUDY_ROWS
    ]
    if single_reference and len(known) < _MOST_ROWS * len(rows) - MIN_SUBSTUDY_ROWS:
        common = known
    elif len(common) > min(_MOST_COLUMNS, len(rows) / ROWS_PER_BIAS_TERM - 2):
        return []
    design = rows.design(parameters, [0, *common])
    new = np.diag(batched.cholesky((design @ design.T)[None], 1e-8)[0])[1:]
    return [c for c, size in zip(common, new, strict=True) if size]


def choose_line(
    stack: Stack, column: int, members: Members, by_outcome: bool, plain: bool
) -> tuple[MeasurementRegression, Members]:
    """The line, and the rows that hold all its terms. A ``plain`` one has none that was tested."""
    members = _complete(stack, int(stack.rows.layout.variables[column]), members)
    rows, parameters, layout = members.rows, stack.parameters, stack.rows.layout
    variable, outcome = int(layout.variables[column]), len(rows.covariates) - 1
    line = MeasurementRegression(column, (variable,))
    if (
        len(rows) < MIN_SUBSTUDY_ROWS
        or not np.ptp(rows.values[column])
        or not line.solve(rows, parameters)
    ):
        raise ValueError(
            f"{len(rows)} rows hold both the reading {layout.labels[column]!r} and its true value "
            f"or a reference. That needs at least {MIN_SUBSTUDY_ROWS}, with values that vary by "
            f"more than "
            "the references' error."
        )
    single_reference = variable in parameters.single_reference
    usual = replace(line, covariates=(0, *usual_covariates(rows, parameters, single_reference)))
    line = usual if usual.solve(rows, parameters) else line
    if by_outcome and layout.studied[variable].differential:
        line = _with(line, None, outcome)
        if plain or not line.solve(rows, parameters):
            raise Refusal(
                f"A bias of {layout.labels[column]!r} that follows the outcome needs a "
                "sub-study of both classes that was not chosen by the reading.",
                "Add such rows or, if true values were chosen by the reading, use {TwoPhase}.",
            )
    if plain:
        return line, members
    main = stack.rows.internal & (stack.rows.weights > 0)
    others = [
        j
        for j, predictor in enumerate(layout.noisy)
        if j != variable
        and not predictor.error.berkson
        and np.isfinite(stack.rows.values[layout.columns(j)][:, main]).any(axis=0).all()
        and np.isfinite(rows.reference_mean(parameters, j)[0]).all()
    ]
    for j in (
        others if len(rows) / ROWS_PER_BIAS_TERM > 1 + len(others) + len(line.covariates) else ()
    ):
        if (single_reference or len(layout.columns(j, Role.TRUE))) and _with(line, j, None).solve(
            rows, parameters
        ):
            line = _with(line, j, None)
    known = [c for c in range(1, outcome + by_outcome) if np.isfinite(rows.covariates[c]).all()]
    while len(line.variables) + len(line.covariates) < len(rows) / MIN_SUBSTUDY_ROWS:
        new = [(j, None) for j in others if j not in line.variables]
        candidates = [*new, *((None, c) for c in known if c not in line.covariates)]
        bar, margins = SELECTION_CHI2 + 2 * np.log(max(1, len(candidates) - by_outcome)), {}
        for other, c in candidates:
            if found := (longer := _with(line, other, c)).solve(rows, parameters):
                at = -1 if other is None else len(line.variables)
                z2 = found[0][at] ** 2 / (found[1][at] + 1e-18 * found[0][0] ** 2)
                margins[longer] = z2 - (DIFFERENTIAL_BIAS_CHI2 if c == outcome else bar)
        if max(margins.values(), default=0) <= 0:
            break
        line = max(margins, key=margins.__getitem__)
    return line, members


def _complete(stack: Stack, variable: int, members: Members) -> Members:
    """Without the few rows that lack a covariate or another variable which most of them hold."""
    rows, kept = members.rows, np.ones(len(members), dtype=bool)
    others = (
        rows.reference_mean(stack.parameters, j)[0]
        for j in range(len(rows.layout.noisy))
        if j != variable
    )
    for values in (*rows.covariates[:-1], *others):
        if np.sum(both := kept & np.isfinite(values)) >= _MOST_ROWS * len(members):
            kept = both
    return members if kept.all() else Members(members.positions[kept], rows[kept])


def left_out(line: MeasurementRegression, rows: Rows, parameters: ErrorParameters) -> list[str]:
    """In words, what the line could not learn, and what it says of a bias by the outcome."""
    layout, outcome = rows.layout, len(rows.covariates) - 1
    label, notes = layout.labels[line.column], []
    unseen = [
        layout.covariates[c]
        for c, values in enumerate(rows.covariates[1:-1], 1)
        if not (values != values[0]).any()
    ]
    if unseen:
        notes.append(
            f"the sub-study shows no bias of {label} by {listing(unseen)}, as it lacks them or "
            "they do not vary in it. It is taken as zero."
        )
    testable = (
        outcome not in line.covariates
        and rows.internal.all()
        and line.variables[0] not in parameters.single_reference
    )
    if testable and (found := _with(line, None, outcome).solve(rows, parameters)):
        estimate, error = (
            np.array([found[0][-1], found[1][-1] ** 0.5]) / parameters.covariate_sds[-1]
        )
        notes.append(
            f"a bias of {label} by the outcome, estimated as {estimate:.3g} (SE {error:.2g}), is "
            "left out. If one is plausible, pass differential=True."
        )
    return notes


def _with(
    line: MeasurementRegression, variable: int | None, covariate: int | None
) -> MeasurementRegression:
    if variable is not None:
        return replace(line, variables=(*line.variables, variable))
    return replace(line, covariates=(*line.covariates, covariate or 0))


def _inflation(stack: Stack, line: MeasurementRegression, rows: Rows, least_squares: bool) -> float:
    """What multiplies the squared residuals about a line, for their degrees of freedom.

    Beside a lone reference, calibration subtracts their mean from the reading's variance, which may
    be barely larger. So both must have the same divisor, and the fit is then two-stage least
    squares. Only for a continuous y does the reading's allow for the covariates.
    """
    if line.variables[0] not in stack.parameters.single_reference:
        return len(rows) / (len(rows) - len(line.variables) - len(line.covariates))

    def residual_share(own: Rows) -> float:
        design = own.design(stack.parameters, list(line.covariates))
        return 1 - float(np.average(hat_values(design, own.weights), weights=own.weights))

    main = stack.rows[stack.rows.internal & (stack.rows.weights > 0)]
    return (1.0 if least_squares else residual_share(main)) / residual_share(rows)


def fit_line(
    stack: Stack,
    line: MeasurementRegression,
    members: Members,
    groups: list[int],
    grows: bool,
    least_squares: bool,
) -> None:
    """The line, and the variance of the reading's own error about it."""
    rows, layout, variable = members.rows, stack.rows.layout, line.variables[0]
    found, involved = line.solve(rows, stack.parameters), set(line.variables)
    if found is None or abs(found[0][0]) < 1e-8 * np.ptp(rows.values[line.column]):
        raise ValueError(
            f"The reading {layout.labels[line.column]!r} does not follow its true value. Check "
            "both columns."
        )
    entries, coef = line.entries(rows, stack.parameters), found[0]
    coef[: len(line.variables)] /= stack.parameters.scales[list(line.variables)]
    stack.assign(entries, coef)
    terms = line.terms(rows, stack.parameters)[0]
    stack.add(entries, partial(line.scores, rows), members, involved, terms=terms)
    inflation = _inflation(stack, line, rows, least_squares)

    def parts(parameters: ErrorParameters) -> tuple[Array, Array]:
        """The squared residuals, and what the references' errors put into them."""
        scatter = line.residuals(rows, parameters) ** 2 * inflation
        return scatter, line.coefficients(parameters) ** 2 @ line.terms(rows, parameters)[1]

    scatter, theirs = (np.average(each, weights=rows.weights) for each in parts(stack.parameters))
    top_up = max(0.0, theirs - (1 - _LEAST_OWN) * scatter)
    true = rows.reference_mean(stack.parameters, variable)[0] + stack.parameters.centres[variable]

    def squares(parameters: ErrorParameters) -> tuple[Array, Array, Array]:
        own = np.subtract(*parts(parameters)) + top_up
        return own, np.ones(len(rows)), parameters.variance_multiplier(variable, true)

    sds = (true - stack.parameters.centres[variable]) / stack.parameters.scales[variable]
    if grows:
        quantiles = np.quantile(
            sds, (np.arange(100) + 0.5) / 100, weights=rows.weights, method="inverted_cdf"
        )
        heteroscedastic = stack.parameters.heteroscedastic | {variable: quantiles}
        stack.parameters = replace(stack.parameters, heteroscedastic=heteroscedastic)
    name, columns = f"error variance of {layout.labels[line.column]}", np.array([line.column])
    # Where the references' errors are most of the scatter, a group's own part could be negative.
    groups, levels = groups * bool(theirs < 0.2 * scatter), np.clip(sds, *HETEROSCEDASTIC_RANGE)
    fit_variance(stack, name, variable, columns, squares, members, involved, groups, levels, grows)


def fit_shared_error(
    stack: Stack,
    first: MeasurementRegression,
    second: MeasurementRegression,
    members: Members,
    least_squares: bool,
) -> None:
    """The correlation of two biased readings' errors, such as a person's own bias gives them."""
    rows, layout = members.rows, stack.rows.layout
    columns = np.array([first.column, second.column])
    both_single = {first.variables[0], second.variables[0]} <= set(
        stack.parameters.single_reference
    )
    inflation = _inflation(stack, first, rows, least_squares) if both_single else 1.0

    def products(parameters: ErrorParameters) -> tuple[Array, Array]:
        own = inflation * first.residuals(rows, parameters) * second.residuals(rows, parameters)
        for j in set(first.variables) & set(second.variables):
            own -= parameters.loadings[columns, j].prod() * rows.reference_mean(parameters, j)[1]
        return own / np.sqrt(rows.variances(parameters, columns).prod(axis=0)), np.ones(len(rows))

    labels = [layout.labels[r] for r in columns]
    name = f"correlation of the errors of {labels[0]} and {labels[1]}"
    involved = {*first.variables, *second.variables}
    fit_correlation(
        stack, name, first.variables[0], (columns[:1], columns[1:]), products, members, involved
    )
