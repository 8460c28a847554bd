"""How the rows of a sub-study were chosen, and what follows from that.

Chosen at random, they can be weighted to the moments of all the rows. Chosen by their reading,
only a likelihood for all the rows recovers the error, and it needs a model for the true values.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
from scipy import special

from ..._numerics.batched import Array
from ..._numerics.maximum import MaximumLikelihood
from ..._thresholds import (
    MIN_ROWS_TO_RAKE,
    MIXTURE_GAIN,
    RANDOM_SUBSTUDY_P,
    SELECTED_BY_READING_SHIFT,
    SELECTED_BY_READING_Z,
)
from ..parameters import ErrorParameters
from ..stack import Members, Stack, adjust_for_leverage
from .rows import Rows

_BANDS = 40
_RAKING_STEPS, _MOST_COMPONENTS = 20, 4


@dataclass(frozen=True)
class SubstudySelection:
    by_reading: bool
    #: If it looks random: the constant, and the first reading's residual and its square.
    moments: Array | None = None
    #: The z-score that was compared with ``SELECTED_BY_READING_Z``. NaN if nothing was tested.
    z: float = np.nan
    #: The p-value that was compared with ``RANDOM_SUBSTUDY_P``. NaN if that test was not reached.
    p_value: float = np.nan


def examine_selection(
    rows: Rows, parameters: ErrorParameters, variable: int, chosen: Array, time: Array | None
) -> SubstudySelection:
    """``chosen`` is a mask of the rows measured again. ``time`` is any time at risk."""
    values = rows.values[rows.layout.columns(variable)]
    first = values[0]
    if rows.layout.studied[variable].interchangeable:
        first = np.take_along_axis(values, np.isfinite(values).argmax(axis=0)[None], 0)[0]
    usable = rows.internal & (rows.weights > 0) & np.isfinite(first)
    weights, inside = rows.weights[usable] / rows.weights[usable].sum(), chosen[usable]
    if min(inside.sum(), (~inside).sum()) < 5:
        return SubstudySelection(False)
    design = rows[usable].design(parameters, list(range(len(rows.covariates))))
    design = design if time is None else np.vstack([design, time[usable[: len(time)]]])
    design = np.vstack([design, *_telling_bands(design[-1], inside, weights)])
    precision = np.linalg.pinv((design * weights) @ design.T, rtol=1e-11, hermitian=True)

    def residual(values: Array) -> Array:
        return values - (design @ (weights * values)) @ precision @ design

    reading, choice = residual(first[usable]), residual(1.0 * inside)
    reading /= np.sqrt(weights @ reading**2) + 1e-300
    share, scores = weights @ inside, []
    for each in (reading, residual(np.abs(reading))):
        parts = weights * choice * each
        noise = max(parts @ parts, np.sum((weights * choice) ** 2) * (weights @ each**2))
        scores.append(abs(parts.sum()) / np.sqrt(noise + 1e-300))
        if (
            scores[-1] > SELECTED_BY_READING_Z
            and abs(parts.sum()) > SELECTED_BY_READING_SHIFT * share
        ):
            return SubstudySelection(True, z=scores[-1])
    explained = (1 - weights @ choice**2 / (share * (1 - share))) / (weights @ weights)
    tie = special.chdtrc(len(design) - 1, max(explained, 0))
    p_value = min(tie, 2 * special.ndtr(-max(scores)))
    if p_value < RANDOM_SUBSTUDY_P:
        return SubstudySelection(False, None, max(scores), p_value)
    moments = np.zeros((3, len(rows)))
    moments[:, usable] = reading ** np.arange(3)[:, None]
    return SubstudySelection(False, moments, max(scores), p_value)


def _telling_bands(y: Array, inside: Array, weights: Array) -> list[Array]:
    """Dummies for bands of y, if the choice follows those and no line: as in taking both tails."""
    cuts = np.unique(np.quantile(y, np.linspace(0, 1, 1 + min(_BANDS, 3 + len(y) // 100))[1:-1]))
    bands = np.unique(np.searchsorted(cuts, y), return_inverse=True)[1]
    if bands.max() < 2:
        return []
    share, y = weights @ inside, y - weights @ y
    rest = inside - share - y * (weights @ (inside * y)) / (weights @ y**2)
    statistic = np.bincount(bands, weights * rest) ** 2 @ (1 / np.bincount(bands, weights**2))
    if special.chdtrc(bands.max() - 1, statistic / (share * (1 - share))) > RANDOM_SUBSTUDY_P:
        return []
    return [bands == band for band in range(1, bands.max() + 1)]


def rake_substudy(members: Members, moments: Array | None, weights: Array) -> Members:
    """With the weights that give the sub-study all the rows' moments, if there are such.

    That ties the reading's line to its variance in all the rows, which makes the calibration line
    the regression of the truth on the reading. It matters most for a poor instrument.
    """
    if moments is None or len(members) < MIN_ROWS_TO_RAKE or not members.rows.internal.all():
        return members
    own, base = moments[:, members.positions], members.rows.weights
    target, tilt = moments @ weights * base.sum() / (moments[0] @ weights), np.zeros(len(own))
    for _ in range(_RAKING_STEPS):
        tilted = base * np.exp(np.minimum(tilt @ own, 20))
        step = np.linalg.lstsq((own * tilted) @ own.T, target - own @ tilted)[0]
        if np.abs(step).max() < 1e-10 and (tilted / base).max() < 10:
            return Members(members.positions, replace(members.rows, weights=tilted), moments)
        tilt += step
    return members


def refit_by_likelihood(stack: Stack, variable: int, carried: bool) -> None:
    """Estimate a variable's entries again, from all its readings and a mixture for X.

    If its calibration is ``carried`` from another sample, X is normal, and that sample gives only
    the law of its other columns given the first.
    """
    layout, start = stack.rows.layout, stack.parameters
    columns = layout.columns(variable)
    entries = [each.entry for each in stack.estimated if each.entry.variable == variable]
    members = stack.members(np.isfinite(stack.rows.centred(start, columns)).sum(axis=0) > 0)
    rows, given = members.rows, ~members.rows.internal & carried
    if not carried:
        members = stack.members(
            np.isin(np.arange(len(stack.rows)), members.positions[rows.internal])
        )
        rows, given = members.rows, given[rows.internal]
    known = [c for c, each in enumerate(rows.covariates[:-1]) if np.isfinite(each).all()]
    design, scale = rows.design(start, known), start.scales[variable]
    # X's mean has the slopes of the first reading in all the rows, apart from those of its bias.
    seen: Array = np.isfinite(rows.values[columns[0]]) & rows.internal
    index = np.linalg.lstsq(design[:, seen].T, rows.values[columns[0]][seen])[0] @ design
    followed = np.flatnonzero(start.shifts[columns][:, known[1:]].any(axis=0)) + 1
    regressors = np.vstack([design[followed], (index - index.mean()) / scale])
    left, sizes, _ = np.linalg.svd(regressors.T, full_matrices=False)
    regressors = left.T[sizes > 1e-6 * np.sqrt(len(rows))] * np.sqrt(len(rows))

    def parameters(point: Array) -> ErrorParameters:
        steps = zip(entries, point, strict=False)
        return reduce(lambda p, pair: pair[0].moved(p, pair[1] * pair[0].unit), steps, start)

    taken: Array = np.isfinite(rows.centred(start, columns))
    densities = [_density(rows, variable, regressors, taken)]
    if given.any():
        densities.append(
            _density(rows, variable, regressors, taken & given & (columns == columns[0])[:, None])
        )

    def logs(point: Array) -> Array:
        joint, *first = (density(parameters(point), point[len(entries) :]) for density in densities)
        return joint - sum(first)

    size = len(entries) + len(regressors)
    best = MaximumLikelihood.of(logs, rows.weights, np.append(np.zeros(size), [0, 0, 1]))
    # The tail most likely lies on the side of the first readings' skew.
    side = np.sign(
        np.sum((rows.values[columns[0]] - index)[seen] ** 3) * start.loadings[columns[0], variable]
    )
    while not carried and len(best.point) < size + 3 * _MOST_COMPONENTS:
        larger = MaximumLikelihood.of(logs, rows.weights, _split(best.point, size, side or 1))
        if larger.total - best.total < 3 * MIXTURE_GAIN:
            break
        best = larger
    influences = np.zeros((len(entries), len(stack.rows)))
    scores = best.scores(best.point)[1] * best.weights
    scores = adjust_for_leverage(scores, scores, np.ones(len(rows)))
    influences[:, members.positions] = best.bread()[: len(entries)] @ scores
    new = {id(e): e.unit * influence for e, influence in zip(entries, influences, strict=True)}
    stack.parameters = parameters(best.point)
    stack.estimated = [
        replace(each, influence=new.get(id(each.entry), each.influence)) for each in stack.estimated
    ]


def _split(point: Array, size: int, side: float) -> Array:
    """The widest component gives a wider tail to one side."""
    components = point[size:].reshape(-1, 3).copy()
    j = np.argmax(np.exp(components[:, 0]) * components[:, 2] ** 2)
    logit, mean, sd = components[j]
    components[j] = logit - 0.4, mean - 0.4 * side * sd, 0.65 * sd
    return np.concatenate(
        [point[:size], components.ravel(), [logit - 1.1, mean + 0.8 * side * sd, sd]]
    )


def _density(
    rows: Rows, variable: int, regressors: Array, taken: Array
) -> Callable[[ErrorParameters, Array], Array]:
    """Each row's log density of the readings in a mask, given X's slopes and components in SDs."""
    columns = rows.layout.columns(variable)
    patterns, kinds = np.unique(taken, axis=1, return_inverse=True)
    parts = [
        (np.flatnonzero(p), np.flatnonzero(kinds == j)) for j, p in enumerate(patterns.T) if p.any()
    ]
    first = rows[np.zeros(1, int)]

    def logs(parameters: ErrorParameters, law: Array) -> Array:
        logits, means, roots = law[len(regressors) :].reshape(-1, 3).T
        loadings = parameters.loadings[columns, variable] * parameters.scales[variable]
        residuals = rows.centred(parameters, columns) - np.outer(
            loadings, law[: len(regressors)] @ regressors
        )
        sds = np.sqrt(first.variances(parameters, columns)[:, 0]) * parameters.used[columns]
        correlations = np.clip(parameters.correlations[columns][:, columns], -0.999, 1)
        errors, result = correlations * np.outer(sds, sds), np.zeros(len(rows))
        for held, members in parts:
            own = loadings[held]
            covariances = errors[held][:, held] + np.multiply.outer(
                roots**2 + 0.01, np.outer(own, own)
            )
            offsets = residuals[held].take(members, axis=1) - np.outer(means, own)[:, :, None]
            each = -0.5 * np.einsum("can,can->cn", offsets, np.linalg.inv(covariances) @ offsets)
            each += (
                logits - np.logaddexp.reduce(logits) - 0.5 * np.log(np.linalg.det(covariances))
            )[:, None]
            top = each.max(axis=0)
            result[members] = top + np.log(np.exp(each - top).sum(axis=0))
        return result

    return logs
