"""Differentiate sums over the rows in the error model's parameters, by rebuilding the problem.

A reading's bias may have a term for each of many exact columns. The term for a column z moves row
i's reading by zᵢ times what the constant term does. So one difference in the constant serves them
all: the slope in the term for z is that of the sum whose rows are multiplied by z.

That also moves any working model for X along z, much as refitting it would. A consistent score has
no slope in such a move, provided that z is a function of the outcome model's exact columns.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from .._error_model.substudies.rows import Rows
from .._model.problem import Problem
from .._numerics.batched import Array
from .._progress import counted
from .._study.study import Study

#: A function that sums over a rebuilt problem's rows, and returns the shape (sums, 1). Given m sets
#: of multipliers for the rows, of shape (m, rows of the table), it returns the shape (sums, m).
Sums = Callable[[Problem, Array | None], Array]
#: With fewer terms than this, a difference for each costs no more.
_MIN_SHARED_TERMS = 3


def error_slopes(
    study: Study, sums: Sums, steps: dict[int, float], is_central: bool, takes_multipliers: bool
) -> Array:
    """Return the sums' slopes in the parameters that ``steps`` lists: shape (sums, parameters)."""
    parameters = study.builder.parameters
    shared = _shared_terms(study, steps) if takes_multipliers else {}
    served = {term for terms, _ in shared.values() for term in terms[1:]}
    at_estimate = cache(lambda: study.with_parameters(parameters))
    plain_sums = cache(lambda: sums(at_estimate(), None))
    slopes = dict[int, Array]()
    for k in counted("Standard errors", [k for k in steps if k not in served], "error parameter"):
        entry = study.estimation.estimated[k].entry
        step = steps[k]
        terms, multipliers = shared.get(k, ([k], None))
        above = sums(study.with_parameters(entry.moved(parameters, step)), multipliers)
        if is_central:
            below = sums(study.with_parameters(entry.moved(parameters, -step)), multipliers)
            step *= 2
        else:
            below = plain_sums() if multipliers is None else sums(at_estimate(), multipliers)
        slopes.update(zip(terms, (above - below).T / step, strict=True))
    return np.column_stack([slopes[k] for k in steps])


def weighted_sums(values: Array, weights: Array, rows: Array, multipliers: Array | None) -> Array:
    """Sum values over these rows, on their last axis, once for each set of multipliers."""
    if multipliers is None:
        return np.asarray(values @ weights[:, None])
    return np.asarray(values @ (multipliers.take(rows, axis=1) * weights).T)


def _shared_terms(study: Study, steps: dict[int, float]) -> dict[int, tuple[list[int], Array]]:
    """For each reading's constant shift, list itself and the terms that it serves, with their z."""
    entries = {k: study.estimation.estimated[k].entry for k in steps}
    shifts = {k: entry.index for k, entry in entries.items() if entry.array == "shifts"}
    copies = study.readings.copies
    # Where several variables are copied, a reading may serve other rows in each of them.
    if len(shifts) < _MIN_SHARED_TERMS or (copies and len(copies.noisy) > 1):
        return {}
    # The rows' limits are rounded together, so one row's move can change another's score.
    if study.readings.limits:
        return {}
    parameters = study.builder.parameters
    rows = Rows.of(study.readings, parameters.mean_outcome)
    covariates = {0, *rows.layout.of_outcome_model}
    result = {}
    for constant, (column, covariate) in shifts.items():
        terms = [k for k, (its, c) in shifts.items() if its == column and c in covariates]
        if covariate == 0 and len(terms) >= _MIN_SHARED_TERMS:
            terms.sort(key=constant.__ne__)
            design = rows.design(parameters, [shifts[k][1] for k in terms])
            result[constant] = terms, design[:, copies.noisy[0]] if copies else design
    return result
