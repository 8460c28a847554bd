"""Check that the replicated or validated rows can stand for the rest."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from .._model.problem import Problem
from .._numerics.batched import Array
from .sources import Source
from .study import Study

_FEW_ROWS = 10
#: A pattern counts if it is this many standard errors from none, and large enough to matter.
_SIGNIFICANT = 4.5
#: An error, or a difference of errors, matters from this fraction of the readings' variance.
_MATERIAL = 0.03
#: Taken as the variances, bars of a fraction c of the reading bias a slope by about this many
#: times c² Var(U) / Var(X) of itself: without a square, and with one. Measured at c = 0.15 and 0.3.
_BIAS_OF_BARS = (5, 25)


def _with_row_errors(study: Study, designed: bool) -> Iterator[tuple[Source, int, Array]]:
    """Each corrected source whose error may differ by row, its place, and those variances."""
    statement, terms, groups = study.encoder.statement, study.encoder.terms, study.problem.groups
    for source, variable in zip(statement.noisy, statement.noisy_variables, strict=True):
        varies = len(source.positions) > 1 and source.error.has_substudy == designed
        if varies and variable in terms.noisy:
            j = terms.noisy.index(variable)
            yield source, j, np.hstack([np.broadcast_to(g.error[:, j, j], len(g)) for g in groups])


def _exact(problem: Problem) -> Array:
    return np.delete(np.hstack([g.regressors for g in problem.groups]), problem.model.bars, axis=0)


def biasing_bars(problem: Problem) -> list[int]:
    """The noisy variables whose bars came from their readings, and would bias a corrected score."""
    found = []
    for j, curve in problem.model.error_curves.items():
        block, error = problem.merged(), problem.mean_error[j, j]
        powers = (1, 2) if problem.model.basis.pairs else (1,)
        designs = (np.vstack([_exact(problem), block.readings[j] ** power]) for power in powers)
        z = max(_last_slope(design, np.asarray(block.y), block.weights)[1] for design in designs)
        if _BIAS_OF_BARS[len(powers) - 1] * curve.slope**2 * error * z > 0.5 * (1 - error):
            found.append(j)
    return found


def error_follows_outcome(study: Study, designed: bool) -> list[Source]:
    """The sources whose rows have a smaller or larger error according to their outcome.

    ``designed`` picks those with a sub-study, or else those with error bars.
    """
    problem, found = study.problem, []
    for source, j, error in _with_row_errors(study, designed):
        exact = _exact(problem)
        reading = np.concatenate([group.readings[j] for group in problem.groups])
        design = np.vstack([exact, reading, reading**2, study.outcome.y[problem.rows]])
        effect, z = _last_slope(design, error, problem.weights)
        if abs(effect) > _MATERIAL and z > _SIGNIFICANT:
            found.append(source)
    return found


def substudy_cautions(study: Study) -> list[str]:
    problem, found = study.problem, []
    for source, _, error in _with_row_errors(study, designed=True):
        exact = _exact(problem)
        readings = dict(study.readings.noisy)[source][:, problem.rows]
        found += _check_readings(study, source, readings, exact, error)
    return found


def _check_readings(
    study: Study, source: Source, readings: Array, exact: Array, error: Array
) -> list[str]:
    rows, taken = study.problem.rows, ~np.isnan(readings)
    weights, names = study.sampling.weights[rows], source.labels
    found: list[str] = []
    twice = taken.sum(axis=0) > 1
    if twice.sum() < _FEW_ROWS:
        return [
            f"The error of {source.name!r} rests on {twice.sum()} of the rows, too few for its "
            "uncertainty to be estimated. The standard errors may be far too small.",
        ]
    if weights @ error < _MATERIAL:
        return found

    first = readings[taken.argmax(axis=0), np.arange(len(rows))]
    first = (first - weights @ first) / np.sqrt(np.cov(first, aweights=weights, ddof=0))
    design = np.vstack([exact, study.outcome.y[rows], twice])
    usable = taken[0] | source.error.interchangeable
    shifts = [_last_slope(design, values, weights * usable) for values in (first, np.abs(first))]
    if any(abs(d) > 0.3 and z > _SIGNIFICANT for d, z in shifts):
        found.append(
            f"The rows with a second measurement of {source.name!r} differ from the rest in their "
            "first. If they were chosen by that reading, the correction is biased: estimate the "
            "error from a random subsample, and state it as a variance."
        )
    for a, b in combinations(range(len(names)), 2) if source.error.interchangeable else ():
        if (both := taken[a] & taken[b]).sum() >= _FEW_ROWS:
            gaps = (readings[b] - readings[a])[both]
            drift, z = _last_slope(np.ones((1, len(gaps))), gaps, weights[both])
            if z > _SIGNIFICANT and drift**2 > 0.15 * np.mean(gaps**2):
                found.append(
                    f"{names[b]!r} is on average {drift:+.3g} from {names[a]!r}, and that shift is "
                    "counted as random error. Subtract it from the column first."
                )
    return found


def _last_slope(design: Array, response: Array, weights: Array) -> tuple[float, float]:
    """The last coefficient of a weighted regression, and its size in sandwich standard errors."""
    others, pair = design[:-1], np.array([design[-1], response], dtype=float)
    precision = np.linalg.pinv((others * weights) @ others.T, rtol=1e-11)
    last, rest = pair - (pair * weights) @ others.T @ precision @ others
    if (spread := weights @ last**2) < 1e-9 * weights.sum():
        return 0.0, 0.0
    slope = weights @ (last * rest) / spread
    error = np.linalg.norm(weights * last * (rest - slope * last)) / spread
    return float(slope), float(abs(slope) / (error + 1e-12 * np.abs(response).max() + 1e-300))
