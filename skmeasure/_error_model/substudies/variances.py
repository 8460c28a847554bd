"""What the readings' scatter shows: shifts between occasions, variances and correlations."""

from collections.abc import Callable
from itertools import combinations

import numpy as np

from ..._input.error_specs import Role
from ..._numerics import batched
from ..._numerics.batched import Array
from ..._numerics.regression import score_test
from ..._thresholds import DIFFERENTIAL_VARIANCE_CHI2, GROUP_VARIANCE_CHI2, GROUP_VARIANCE_DEGREES
from ..parameters import Entry, ErrorParameters
from ..stack import Members, Stack
from .rows import Rows

_MOST_GROUPS, _SCORING_STEPS, _LEAST_EIGENVALUE = 20, 50, 1e-3

#: Each row's sum of squared errors, its degrees of freedom, and what multiplies its variance.
Squares = Callable[[ErrorParameters], tuple[Array, Array, Array | float]]


def deviations(values: Array) -> tuple[Array, Array]:
    """From each row's mean, with 0 for a gap; and the degrees of freedom."""
    taken = np.isfinite(values)
    count = np.maximum(taken.sum(axis=0), 1)
    return np.where(taken, values - np.nansum(values, axis=0) / count, 0), count - 1


def fit_replicates(
    stack: Stack, variable: int, members: Members, drifts: bool, groups: list[int]
) -> None:
    """From rows with several unbiased readings."""
    layout, rows = stack.rows.layout, members.rows
    columns, scale = layout.columns(variable, Role.UNBIASED), stack.parameters.scales[variable]
    taken, shifted = np.isfinite(rows.values[columns]), np.zeros(0, dtype=int)

    def gaps(parameters: ErrorParameters) -> tuple[Array, Array]:
        return deviations(rows.centred(parameters, columns))

    if drifts:
        gram = np.diag(taken @ rows.weights) - (taken * rows.weights / taken.sum(axis=0)) @ taken.T
        # An occasion that is never seen beside another has no shift of its own.
        shifted = 1 + np.flatnonzero(np.diag(batched.cholesky(gram[None, 1:, 1:], 1e-9)[0]))
        shifted = shifted if (taken.sum(axis=0) - 1).sum() > len(shifted) else shifted[:0]
    centre, first = stack.parameters.centres[variable], layout.labels[columns[0]]
    entries = [
        Entry(
            f"shift of {layout.labels[r]} from {first}", variable, "shifts", (r, 0), scale, centre
        )
        for r in columns[shifted]
    ]
    if entries:
        totals = gaps(stack.parameters)[0][shifted] @ rows.weights
        stack.assign(entries, centre + np.linalg.solve(gram[np.ix_(shifted, shifted)], totals))
        stack.add(entries, lambda parameters: gaps(parameters)[0][shifted], members, set())

    def squares(parameters: ErrorParameters) -> tuple[Array, Array, float]:
        own, degrees = gaps(parameters)
        return (own**2).sum(axis=0) / (1 - len(shifted) / degrees.sum()), degrees, 1.0

    levels = np.clip(np.nanmean(rows.centred(stack.parameters, columns), axis=0) / scale, -3, 3)
    name = "error variance of one " + ("reading" if drifts else "reference")
    fit_variance(stack, name, variable, columns, squares, members, {variable}, groups, levels)


def fit_variance(
    stack: Stack,
    name: str,
    variable: int,
    columns: Array,
    squares: Squares,
    members: Members,
    involved: set[int],
    candidates: list[int],
    levels: Array,
    grows: bool = False,
) -> None:
    """Log-linear in the groups that differ and, if it ``grows``, in the levels: values in SDs."""
    rows, groups, weights = members.rows, stack.parameters.groups, members.rows.weights
    sums, degrees, _ = squares(stack.parameters)
    # A variance of zero, in all the rows or in a group, has no logarithm.
    unit = stack.parameters.loadings[columns[0], variable] * stack.parameters.scales[variable]
    floor = 1e-6 * abs(weights @ sums) / (weights @ degrees) + 1e-13 * unit**2

    def misfits(parameters: ErrorParameters) -> Array:
        sums, degrees, factor = squares(parameters)
        variances = rows.variances(parameters, columns[:1])[0] * factor
        return (sums + floor * degrees) / variances - degrees

    entries, design = [Entry(name, variable, "log_variances", (columns, 0))], [np.ones(len(rows))]
    stack.assign(entries, [np.log(floor + weights @ sums / (weights @ degrees))])
    if grows:
        entries.append(
            Entry(
                "rise in its logarithm for each true SD", variable, "log_variance_slope", variable
            )
        )
        design.append(levels)
    held = {g: rows.holds(groups[g]) for g in candidates}
    known = [
        g for g in held if all(np.isfinite(rows.covariates[c]).all() for c in groups[g].covariates)
    ]
    held = {
        g: h
        for g, h in held.items()
        if g in known and min(degrees @ h, degrees @ ~h) >= GROUP_VARIANCE_DEGREES
    }
    bar = GROUP_VARIANCE_CHI2 + 2 * np.log(max(1, len(held) - 1))
    while True:
        matrix = np.array(design, dtype=float)
        for _ in range(_SCORING_STEPS if len(entries) > 1 else 0):
            information = (matrix * weights * degrees) @ matrix.T
            step = np.linalg.lstsq(information, matrix @ (weights * misfits(stack.parameters)))[0]
            step /= max(1.0, np.abs(step).max())
            stack.assign(
                entries, [e.value(stack.parameters) + s for e, s in zip(entries, step, strict=True)]
            )
            if np.abs(step).max() < 1e-9:
                break
        # An error that grows with the value would seem to follow whatever the value does.
        misfit, beside = misfits(stack.parameters), np.vstack([matrix, levels, levels**2])
        margins = {
            g: score_test(misfit, degrees, beside if g == len(groups) - 1 else matrix, own, weights)
            ** 2
            - (DIFFERENTIAL_VARIANCE_CHI2 if g == len(groups) - 1 else bar)
            for g, own in held.items()
        }
        if max(margins.values(), default=0) <= 0 or len(entries) > _MOST_GROUPS:
            break
        g = max(margins, key=margins.__getitem__)
        own = f"{name} in {groups[g].name}, as a multiple"
        entries.append(Entry(own, variable, "log_variances", (columns, 1 + g)))
        design.append(held.pop(g))
    stack.add(entries, lambda parameters: matrix * misfits(parameters), members, involved)


def fit_occasions(stack: Stack) -> None:
    """The correlation of two variables' errors, where they are read on the same occasions."""
    layout = stack.rows.layout

    def on(variable: int) -> dict[object, int]:
        pairs = zip(layout.studied[variable].occasions, layout.columns(variable), strict=True)
        return {
            o: r for o, r in pairs if layout.roles[r] == Role.UNBIASED and stack.parameters.used[r]
        }

    for a, b in combinations(layout.studied, 2):
        common = [(r, theirs[o]) for theirs in [on(b)] for o, r in on(a).items() if o in theirs]
        if len(common) > 1:
            _fit_occasion(stack, a, b, *np.transpose(common))


def _fit_occasion(stack: Stack, a: int, b: int, ours: Array, theirs: Array) -> None:
    members = stack.members(
        np.isfinite(stack.rows.values[ours] + stack.rows.values[theirs]).sum(axis=0) > 1
    )
    rows = members.rows

    def products(parameters: ErrorParameters) -> tuple[Array, Array]:
        first, second = (
            rows.centred(parameters, each) / np.sqrt(rows.variances(parameters, each))
            for each in (ours, theirs)
        )
        (first, degrees), (second, _) = (
            deviations(first + 0 * second),
            deviations(second + 0 * first),
        )
        return (first * second).sum(axis=0), degrees

    name = f"correlation with the error of {stack.rows.layout.noisy[b].name}"
    fit_correlation(stack, name, a, (ours, theirs), products, members, {a, b})


def fit_correlation(
    stack: Stack,
    name: str,
    variable: int,
    columns: tuple[Array, Array],
    products: Callable[[ErrorParameters], tuple[Array, Array]],
    members: Members,
    involved: set[int],
) -> None:
    """``products`` gives each row's sum of products of standardised errors, and its degrees."""
    if len(members) < 3:
        return
    index = (np.concatenate(columns), np.concatenate(columns[::-1]))
    entry, (sums, degrees) = (
        Entry(name, variable, "correlations", index),
        products(stack.parameters),
    )
    stack.assign([entry], [members.rows.weights @ sums / (members.rows.weights @ degrees)])

    def scores(parameters: ErrorParameters) -> Array:
        return np.array([products(parameters)[0] - entry.value(parameters) * degrees])

    stack.add([entry], scores, members, involved)


def possible(correlations: Array) -> Array:
    """Estimated pair by pair, they may be impossible together. Then all are shrunk alike."""
    least, identity = np.linalg.eigvalsh(correlations)[0], np.eye(len(correlations))
    if least >= _LEAST_EIGENVALUE:
        return correlations
    return identity + (correlations - identity) * (1 - _LEAST_EIGENVALUE) / (1 - least)


def pair_errors(rows: Rows, parameters: ErrorParameters, variable: int) -> tuple[Array, Array]:
    """For rows with several readings: the first two's difference over its SD, and their mean."""
    columns = rows.layout.columns(variable, Role.UNBIASED)
    values = rows.centred(parameters, columns)
    order = np.argsort(np.isnan(values), axis=0, kind="stable")[:2]
    first, second = np.take_along_axis(values, order, 0)
    sds = np.sqrt(2 * rows.variances(parameters, columns[:1])[0])
    return (second - first) / sds, (first + second) / 2
