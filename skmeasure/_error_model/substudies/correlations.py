"""Estimate the correlations of the errors, pair by pair, by moments."""

from collections.abc import Callable
from dataclasses import replace
from itertools import combinations

import numpy as np

from ..._decision import Decision
from ..._input.error_specs import Role
from ..._numerics.batched import Array
from ..._thresholds import CORRELATION_ROWS
from ..parameters import Entry, ErrorParameters
from ..stack import Members, Stack
from .replicates import deviations

#: A correlation matrix is kept this far from singular.
_MIN_EIGENVALUE = 1e-3


def fit_occasions(stack: Stack) -> None:
    """Estimate the error correlation of each two variables that are read on the same occasions."""
    layout = stack.rows.layout
    usable = (layout.roles == Role.UNBIASED) & stack.parameters.used
    by_occasion = {}
    for j, error in layout.studied.items():
        pairs = zip(error.occasions, layout.columns(j), strict=True)
        by_occasion[j] = {occasion: column for occasion, column in pairs if usable[column]}
    for first, second in combinations(by_occasion.values(), 2):
        shared = [(first[occasion], second[occasion]) for occasion in first if occasion in second]
        if len(shared) > 1:
            _fit_shared_occasions(stack, np.transpose(shared))


def _fit_shared_occasions(stack: Stack, columns: Array) -> None:
    """``columns`` has shape (2 variables, occasions)."""
    first, second = stack.rows.layout.variables[columns[:, 0]].tolist()
    members = stack.members(np.isfinite(stack.rows.values[columns]).all(axis=0).sum(axis=0) > 1)
    rows = members.rows

    def products(parameters: ErrorParameters) -> tuple[Array, Array]:
        pair = [
            rows.centred(parameters, c) / np.sqrt(rows.variances(parameters, c)) for c in columns
        ]
        both_observed = np.where(np.isfinite(pair).all(axis=0), pair, np.nan)
        within, degrees = deviations(both_observed[0])
        return (within * deviations(both_observed[1])[0]).sum(axis=0), degrees

    name = f"correlation with the error of {rows.layout.noisy[second].name}"
    fit_correlation(stack, name, columns, products, members, {first, second})


def fit_correlation(
    stack: Stack,
    name: str,
    columns: Array,
    products: Callable[[ErrorParameters], tuple[Array, Array]],
    members: Members,
    variables: set[int],
) -> None:
    """Estimate one correlation that these pairs of columns, of shape (2, pairs), share.

    ``products`` gives each row's sum of products of standardised errors, and its d.
    """
    if len(members) < CORRELATION_ROWS:
        return
    variable = int(stack.rows.layout.variables[columns[0, 0]])
    entry = Entry(name, variable, "correlations", (columns.ravel(), columns[::-1].ravel()))
    sums, degrees = products(stack.parameters)
    stack.assign([entry], [members.rows.weights @ sums / (members.rows.weights @ degrees)])

    def scores(parameters: ErrorParameters) -> Array:
        return np.array([products(parameters)[0] - entry.value(parameters) * degrees])

    stack.add([entry], scores, members, variables)


def shrink_correlations(stack: Stack) -> None:
    """Shrink the correlations, which were estimated pair by pair, to a positive definite matrix."""
    correlations = stack.parameters.correlations
    least = np.linalg.eigvalsh(correlations)[0]
    if least < _MIN_EIGENVALUE:
        identity = np.eye(len(correlations))
        shrunk = identity + (correlations - identity) * (1 - _MIN_EIGENVALUE) / (1 - least)
        stack.parameters = replace(stack.parameters, correlations=shrunk)
        question = "Are their estimated correlations shrunk, as no errors could have them all?"
        evidence = "least eigenvalue", float(least), _MIN_EIGENVALUE
        stack.decisions.append(Decision("the errors", question, "Yes", *evidence))
