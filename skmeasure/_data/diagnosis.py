"""Find data that would give a wrong answer that looks right."""

import numpy as np

from .._model.problem import Problem
from .._numerics.batched import Array
from ..exceptions import NoSolutionError
from .statement import misclassification_error
from .study import Study
from .terms import Terms
from .variables import NEGLIGIBLE

_SAMPLE_ROWS = 200
#: A lone reading is suspect this many robust SDs out, and this many times beyond the rest.
_FAR, _GAP = 20, 2.5


def diagnose(study: Study, alpha: float) -> list[str]:
    """Refuse what cannot be fitted, and return cautions about the rest."""
    variables, terms, notes = study.variables, study.encoder.terms, wild_values(study)
    two_valued = ~variables.many_valued & (variables.ranges[0] < variables.ranges[1])
    if (
        noisy := two_valued & (variables.error_ratios >= NEGLIGIBLE) & (variables.berkson == 0)
    ).any():
        others = np.array(variables.names)[variables.many_valued].tolist()
        raise misclassification_error(
            variables.names[noisy.argmax()], "has only two values", others
        )
    if alpha == 0 and len(terms.products) > len(study.problem):
        message = (
            f"The model has {len(terms.products)} terms but only {len(study.problem)} rows. "
            "Set alpha > 0, or use fewer terms."
        )
        if terms.corrected:
            raise ValueError(message)
        notes.append(message)
    refuse_hidden_products(variables.values, terms.variables, list(terms.corrected))
    try:
        refuse_impossible_error(study.problem, terms)
    except ValueError as error:
        error.args = (" ".join([str(error), *notes]),)
        raise
    return notes


def refuse_hidden_products(values: Array, names: tuple[str, ...], noisy: list[int]) -> None:
    """Refuse a column that is a noisy one squared, or times another, in whatever units."""
    extremes = [values.argmin(axis=1), values.argmax(axis=1)] if 1 < len(values) < 100 else []
    spaced = np.linspace(0, values.shape[1] - 1, _SAMPLE_ROWS).astype(int)
    sample = values[:, np.unique(np.concatenate([spaced, *extremes]))]
    sample = (sample - sample.mean(axis=1)[:, None]) / (sample.std(axis=1)[:, None] + 1e-300)
    for j in noisy if len(values) > 1 else []:
        # With few distinct values, unrelated columns can match by chance.
        if len(np.unique(sample[j])) < 5 or sample.shape[1] < 12:
            continue
        for other, product in _candidate_products(sample, j):
            if _is_product(values[j], values[other], values[product]):
                what = "the square of" if other == j else f"the product of {names[other]!r} and"
                advice = (
                    f"quadratic=[{names[j]!r}]"
                    if other == j
                    else f"interactions=[({names[j]!r}, {names[other]!r})]"
                )
                raise ValueError(
                    f"Column {names[product]!r} is {what} the noisy column {names[j]!r}, so its "
                    f"error is not normal. Drop it and pass {advice}: the quadratic and "
                    "interactions parameters build such terms from the true values."
                )
        for product in _switched_copies(sample, j):
            if _is_switched_copy(values[j], values[product]):
                raise ValueError(
                    f"Column {names[product]!r} follows the noisy column {names[j]!r} in some rows "
                    "and is constant in the rest, so it shares that column's error. Drop it, and "
                    "pass the group as a column of its own, with interactions."
                )


def _candidate_products(sample: Array, j: int) -> list[list[int]]:
    """Pairs (z, c) for which c is nearly linear in xⱼ, z and xⱼz, and needs the last."""
    basis = np.linalg.qr(np.array([np.ones(sample.shape[1]), sample[j]]).T)[0]
    plain, crossed = (rows - rows @ basis @ basis.T for rows in (sample, sample * sample[j]))

    def unit(rows: Array) -> Array:
        length = np.linalg.norm(rows, axis=1)[:, None]
        return rows / np.where(length > 1e-7, length, np.inf)

    plain = unit(plain)
    crossed = unit(crossed - np.sum(crossed * plain, axis=1)[:, None] * plain)
    left = 1 - (plain @ plain.T) ** 2
    return np.argwhere((left > 1e-10) & ((crossed @ plain.T) ** 2 > 0.99 * left)).tolist()


def _switched_copies(sample: Array, j: int) -> list[int]:
    """Columns that may be xⱼ in some rows and constant in the rest."""
    distinct = 1 + np.count_nonzero(np.diff(np.sort(sample, axis=1), axis=1), axis=1)
    return np.flatnonzero((distinct > 6) & (distinct < distinct[j] - 1)).tolist()


def _is_switched_copy(x: Array, candidate: Array) -> bool:
    x, candidate = (column[:: 1 + len(column) // 2000] for column in (x, candidate))
    values, counts = np.unique(candidate, return_counts=True)
    on = candidate != values[counts.argmax()]
    if len(values) < 7 or counts.max() < 0.02 * len(x) or not (np.ptp(x[on]) and np.ptp(x[~on])):
        return False
    return bool(abs(np.corrcoef(x[on], candidate[on])[0, 1]) > 1 - 1e-6)


def _is_product(x: Array, z: Array, candidate: Array) -> bool:
    x, z = ((column - column.mean()) / column.std() for column in (x, z))
    design = np.array([np.ones_like(x), x, z, x * z]).T
    without, with_product = (
        np.median(np.abs(candidate - columns @ np.linalg.lstsq(columns, candidate)[0]))
        for columns in (design[:, :3], design)
    )
    return bool(with_product < 0.08 * without and len(np.unique(candidate)) > 4)


def wild_values(study: Study) -> list[str]:
    """Notes on values that stand far from all the others, as a missing-value code does."""
    notes, rows = [], np.flatnonzero(study.sampling.weights)
    for source, columns in study.readings.noisy:
        for j, column in enumerate(columns):
            values, label = column[rows], repr(source.labels[j])
            if j >= len(source.readings):
                values, label = np.sqrt(values), f"the square root of {label}"
            present = ~np.isnan(values)
            notes += _far(values[present], rows[present], label)
    return notes


def _far(values: Array, rows: Array, label: str) -> list[str]:
    if not len(values):
        return []
    low, middle, high = np.quantile(values[:: 1 + len(values) // 2000], [0.16, 0.5, 0.84])
    sd = (high - low) / 2
    if sd == 0 or max(values.max() - middle, middle - values.min()) < _FAR * sd:
        return []
    distance = np.abs(values - middle) / sd
    tail = np.sort(distance[distance > _FAR / _GAP])
    if not (tail > _GAP * np.append(_FAR / _GAP, tail[:-1])).any():
        return []
    worst = distance.argmax()
    return [
        f"Row {rows[worst]} of {label} reads {values[worst]:g}, about {distance[worst]:,.0f} "
        "robust SDs from the median. If that is a slip or a code for a missing value, drop it."
    ]


def refuse_impossible_error(problem: Problem, terms: Terms) -> None:
    """The error must leave the true values some variance, given all the other columns."""
    classical = problem.model.classical
    if not len(classical):
        return
    error = problem.mean_error[np.ix_(classical, classical)]
    variances, axes = np.linalg.eigh(problem.regression.spread)
    whiten = axes / np.sqrt(np.maximum(variances, 1e-14))
    excess = np.linalg.eigvalsh(whiten.T @ error @ whiten)[-1]
    if excess < 1 - 1e-9:
        return
    limits = 1 / (whiten**2).sum(axis=1)
    worst = np.argmax(np.diag(error) / limits)
    variable = terms.noisy[classical[worst]]
    name, units = terms.variables[variable], terms.scale[variable] ** 2
    if limits[worst] < 1e-10:
        raise NoSolutionError(
            f"The noisy column {name!r} is constant, or repeats or combines other columns, so it "
            "has no variance left for an error. Drop the duplicate; pass repeated readings as "
            "Replicates."
        )
    raise NoSolutionError(
        f"The error variance of {name!r}, {error[worst, worst] * units:.4g}, is more than the data "
        f"allow. Its limit is the column's variance given the other columns, "
        f"{limits[worst] * units:.4g}, and the errors together can be at most {1 / excess:.0%} of "
        "those stated. Check that you gave a variance, in the column's own units.",
        1 / excess,
    )
