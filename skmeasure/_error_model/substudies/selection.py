"""Test how the rows of a sub-study were selected, and rake one that is a random sample.

Selection by the reading biases the sub-study's moments. ``joint_likelihood`` deals with that.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from ..._numerics.batched import Array
from ..._numerics.raking import rake
from ..._numerics.regression import Projection, independent_terms, residualize
from ..._refusal import Refusal
from ..._thresholds import (
    MIN_ROWS_TO_RAKE,
    RAKING_RATIO,
    RANDOM_SUBSTUDY_P,
    ROWS_TO_TEST_SELECTION,
    SELECTED_BY_READING_SHIFT,
    SELECTED_BY_READING_Z,
)
from ..parameters import ErrorParameters
from ..stack import Members
from .rows import Rows

#: y is cut into a band for every hundred rows, up to this many.
_MAX_BANDS = 40


@dataclass(frozen=True)
class SubstudySelection:
    by_reading: bool
    #: Shape (controls, rows). If it looks random: 1, the first reading's residual, and its square.
    moments: Array | None = None
    #: The z-score that was compared with ``SELECTED_BY_READING_Z``. NaN if nothing was tested.
    z: float = np.nan
    #: The p-value that was compared with ``RANDOM_SUBSTUDY_P``. NaN if that test was not reached.
    p_value: float = np.nan
    #: Whether a single reference was taken in rows that y chose. ``moments`` then hold y's too.
    by_outcome: bool = False


def examine_selection(
    rows: Rows, parameters: ErrorParameters, variable: int, selected: Array, further: Array
) -> SubstudySelection:
    """Regress the mask ``selected`` on the covariates, y, what is ``further`` known of y, and W."""
    first = rows.first_reading(variable)
    usable = rows.internal & (rows.weights > 0) & np.isfinite(first)
    selected = selected[usable]
    if min(selected.sum(), (~selected).sum()) < ROWS_TO_TEST_SELECTION:
        return SubstudySelection(False)
    weights = rows.weights[usable] / rows.weights[usable].sum()
    design = rows[usable].design(parameters, list(range(len(rows.covariates))))
    others = list(further[:, usable[: further.shape[1]]])
    others += _outcome_bands([design[-1], *others][-1], selected, weights)
    if others:
        design = np.vstack([design, *others])
    projection = Projection(design, weights)
    reading, selection = projection.residuals(np.array([first[usable], selected]))
    reading /= np.sqrt(weights @ reading**2) + 1e-300
    fraction = weights @ selected

    # The reading's size is tested too, to detect selection from both tails.
    z = 0.0
    for candidate in (reading, projection.residuals(np.abs(reading))):
        scores = weights * selection * candidate
        model_based = np.sum((weights * selection) ** 2) * (weights @ candidate**2)
        candidate_z = abs(scores.sum()) / np.sqrt(max(scores @ scores, model_based) + 1e-300)
        is_material = abs(scores.sum()) > SELECTED_BY_READING_SHIFT * fraction
        if candidate_z > SELECTED_BY_READING_Z and is_material:
            return SubstudySelection(True, z=candidate_z)
        z = max(z, candidate_z)
    r2 = 1 - weights @ selection**2 / (fraction * (1 - fraction))
    covariates_p = special.chdtrc(len(design) - 1, max(r2, 0) / (weights @ weights))
    p_value = min(covariates_p, 2 * special.ndtr(-z))
    controls = reading ** np.arange(3)[:, None]
    by_outcome = False
    if variable in parameters.single_reference:
        exact = Projection(design[: rows.layout.outcome.start], weights)
        gain = weights @ exact.residuals(selected) ** 2 / (weights @ selection**2 + 1e-300) - 1
        n_terms = len(design) - rows.layout.outcome.start
        by_outcome = special.chdtrc(n_terms, max(gain, 0) / (weights @ weights)) < RANDOM_SUBSTUDY_P
        if by_outcome:
            y = design[rows.layout.outcome]
            controls = _joint_moments(exact.residuals(first[usable]), y, selected)
    if p_value < RANDOM_SUBSTUDY_P and not by_outcome:
        return SubstudySelection(False, None, z, p_value)
    moments = np.zeros((len(controls), len(rows)))
    moments[:, usable] = controls
    return SubstudySelection(False, moments, z, p_value, bool(by_outcome))


def _joint_moments(reading: Array, y: Array, selected: Array) -> Array:
    """Return the controls that undo a selection by y, for a reference's regression on the reading.

    That regression holds given y, and its slope without y depends on these moments alone. A class
    that was never selected can have no weight, so its moments are left out.
    """
    reading = reading / reading.std()
    y = y[independent_terms(np.vstack([np.ones(len(reading)), y])[:, selected])[1:]]
    if not len(y):
        return np.ones((1, len(reading)))
    return np.vstack([reading ** np.arange(3)[:, None], y, y * reading])


def _outcome_bands(y: Array, selected: Array, weights: Array) -> list[Array]:
    """Return dummies for bands of y if selection is not linear in y, as if it takes both tails."""
    if not ((y > y.min()) & (y < y.max())).any():
        return []
    n_bands = min(_MAX_BANDS, 3 + len(y) // 100)
    cuts = np.unique(np.quantile(y, np.linspace(0, 1, 1 + n_bands)[1:-1]))
    bands = np.unique(np.searchsorted(cuts, y), return_inverse=True)[1]
    if bands.max() < 2:
        return []
    fraction = weights @ selected
    residuals = residualize(selected, np.array([np.ones(len(y)), y]), weights)
    statistic = np.bincount(bands, weights * residuals) ** 2 @ (1 / np.bincount(bands, weights**2))
    if special.chdtrc(bands.max() - 1, statistic / (fraction * (1 - fraction))) > RANDOM_SUBSTUDY_P:
        return []
    return [bands == band for band in range(1, bands.max() + 1)]


def rake_substudy(members: Members, selection: SubstudySelection, weights: Array) -> Members:
    """Reweight a sub-study to have the selection's moments in all the rows, which have ``weights``.

    The reading then has one variance in both, so the calibration line is the sub-study's regression
    of the true value on the reading. That matters most for an unreliable reading.
    """
    moments = selection.moments
    is_small = len(members) < MIN_ROWS_TO_RAKE and not selection.by_outcome
    if moments is None or is_small or not members.rows.internal.all():
        return members
    initial = members.rows.weights
    totals = moments @ weights * initial.sum() / (moments[0] @ weights)
    raked, converged = rake(moments[:, members.positions], initial, totals)
    if selection.by_outcome and not converged:
        raise Refusal(
            "A single reference was taken in rows that the outcome chose, and they cannot be "
            "weighted to stand for all the rows.",
            "Take the reference in a random sample too, or take a second one.",
        )
    if not selection.by_outcome and (not converged or (raked / initial).max() >= RAKING_RATIO):
        return members
    return Members(members.positions, replace(members.rows, weights=raked), moments)
