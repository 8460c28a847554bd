"""Estimate one variable's error from the joint likelihood of all its readings in all the rows.

    readings = shifts + loadings × X + normal error,
    X = slopes × regressors + a mixture of normals.

Unlike moments, the likelihood stays valid if the first reading decided which rows were measured
again. It also transports a calibration from an external sample: X is then normal, and that sample
contributes only the distribution of its other readings given the first.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..._numerics.batched import Array
from ..._numerics.maximum import MaximumLikelihood
from ..._numerics.mixture import NormalMixture, add_components, univariate_scores
from ..._thresholds import MIXTURE_GAIN
from ..parameters import ErrorParameters
from ..stack import Stack, adjust_for_leverage
from .rows import Rows

_MAX_COMPONENTS = 4
#: No component is narrower than this many SDs of X.
_MIN_SD = 0.1


def refit_by_likelihood(stack: Stack, variable: int, transported: bool) -> None:
    """Replace the stack's estimates and influences for a variable, starting from those it has."""
    start = stack.parameters
    columns = stack.rows.layout.columns(variable)
    positions = [j for j, e in enumerate(stack.estimated) if e.entry.variable == variable]
    entries = [stack.estimated[j].entry for j in positions]
    observed: Array = np.isfinite(stack.rows.centred(start, columns))  # (columns, rows)
    members = stack.members(observed.any(axis=0) & (stack.rows.internal | transported))
    rows = members.rows
    observed = observed[:, members.positions]
    regressors, skew = _regressors(rows, start, variable)
    joint = _ReadingsDensity(rows, variable, observed)
    is_first = (columns == columns[0])[:, None]
    external_first = _ReadingsDensity(rows, variable, observed & is_first & ~rows.internal)
    # A point holds the entries' changes, X's slopes, and then the mixture's parameters.
    n_shared = len(entries) + len(regressors)

    def unpack(point: Array) -> tuple[ErrorParameters, Array, Array]:
        parameters = start
        for entry, change in zip(entries, point, strict=False):
            parameters = entry.moved(parameters, change * entry.unit)
        means = point[len(entries) : n_shared] @ regressors
        return parameters, means, point[n_shared:].reshape(3, -1)

    def log_densities(point: Array) -> Array:
        model = unpack(point)
        return joint.log_densities(*model) - external_first.log_densities(*model)

    def scores_of_x(point: Array) -> Array:
        model = unpack(point)
        of_mixture = joint.scores(*model) - external_first.scores(*model)
        # A move of a row's mean moves the mean of every component.
        of_slopes = regressors * of_mixture[1].sum(axis=0)
        return np.vstack([of_slopes, *of_mixture])

    def maximise(point: Array) -> MaximumLikelihood:
        return MaximumLikelihood.of(log_densities, rows.weights, point, last_scores=scores_of_x)

    def enlarge(fit: MaximumLikelihood) -> MaximumLikelihood:
        larger = _split_widest(fit.point[n_shared:].reshape(3, -1), -1 if skew < 0 else 1)
        return maximise(np.append(fit.point[:n_shared], larger))

    best = maximise(np.append(np.zeros(n_shared), [0, 0, 1]))
    if not transported:
        best, _ = add_components(best, enlarge, [3 * MIXTURE_GAIN] * (_MAX_COMPONENTS - 1))
    scores = best.scores(best.point) * best.weights
    scores = adjust_for_leverage(scores, scores, np.ones(len(rows)))
    influences = np.zeros((len(entries), len(stack.rows)))
    influences[:, members.positions] = best.inverse_information()[: len(entries)] @ scores
    stack.parameters = unpack(best.point)[0]
    for j, entry, influence in zip(positions, entries, influences, strict=True):
        stack.estimated[j] = replace(stack.estimated[j], influence=entry.unit * influence)


def _split_widest(parameters: Array, side: int) -> Array:
    """Give the widest component a tail on one side, in the rows of logits, means and roots."""
    j = np.argmax(np.exp(parameters[0]) * parameters[2] ** 2)
    logit, mean, root = parameters[:, j]
    result = np.column_stack([parameters, [logit - 1.1, mean + 0.8 * side * root, root]])
    result[:, j] = [logit - 0.4, mean - 0.4 * side * root, 0.65 * root]
    return result


def _regressors(rows: Rows, parameters: ErrorParameters, variable: int) -> tuple[Array, float]:
    """Return orthonormal regressors for X's mean, and a number with the sign of its skewness.

    They span the first reading's fitted values, and the covariates on which some bias depends.
    """
    columns = rows.layout.columns(variable)
    first = rows.values[columns[0]]
    complete = [c for c, values in enumerate(rows.covariates[:-1]) if np.isfinite(values).all()]
    design = rows.design(parameters, complete)
    usable: Array = np.isfinite(first) & rows.internal
    fitted = np.linalg.lstsq(design[:, usable].T, first[usable])[0] @ design
    in_bias = 1 + np.flatnonzero(parameters.shifts[columns][:, complete[1:]].any(axis=0))
    spanning = np.vstack([design[in_bias], (fitted - fitted.mean()) / parameters.scales[variable]])
    basis, singular_values, _ = np.linalg.svd(spanning.T, full_matrices=False)
    regressors = basis.T[singular_values > 1e-6 * np.sqrt(len(rows))] * np.sqrt(len(rows))
    skew = np.sum((first - fitted)[usable] ** 3) * parameters.loadings[columns[0], variable]
    return regressors, float(skew)


class _ReadingsDensity:
    """Each row's log density of the readings in a mask, which has shape (columns, rows)."""

    def __init__(self, rows: Rows, variable: int, mask: Array) -> None:
        self.rows = rows
        self.variable = variable
        # The error variances are the same in every row.
        self.first_row = rows[np.zeros(1, int)]
        distinct, codes = np.unique(mask, axis=1, return_inverse=True)
        #: Each set of readings that occurs, with the rows that have it.
        self.patterns = [
            (np.flatnonzero(pattern), np.flatnonzero(codes == j))
            for j, pattern in enumerate(distinct.T)
            if pattern.any()
        ]

    def log_densities(self, parameters: ErrorParameters, mean: Array, table: Array) -> Array:
        """X, in SDs, is each row's ``mean`` plus the mixture whose parameters are in ``table``."""
        mixture = NormalMixture.univariate(table, _MIN_SD)
        result = np.zeros(len(self.rows))
        for members, residuals, loadings, error in self._by_pattern(parameters, mean):
            result[members] = mixture.transformed(loadings[:, None], error).log_density(residuals)
        return result

    def scores(self, parameters: ErrorParameters, mean: Array, table: Array) -> Array:
        """Differentiate those in the table, which gives the shape (3, components, rows)."""
        result = np.zeros((*table.shape, len(self.rows)))
        for members, residuals, loadings, error in self._by_pattern(parameters, mean):
            result[..., members] = univariate_scores(table, _MIN_SD, residuals, loadings, error)
        return result

    def _by_pattern(
        self, parameters: ErrorParameters, mean: Array
    ) -> Iterator[tuple[Array, Array, Array, Array]]:
        """Yield each pattern's rows, residuals, loadings and error covariance."""
        if not self.patterns:
            return
        columns = self.rows.layout.columns(self.variable)
        loadings = parameters.loadings[columns, self.variable] * parameters.scales[self.variable]
        residuals = self.rows.centred(parameters, columns) - np.outer(loadings, mean)
        variances = self.first_row.variances(parameters, columns)[:, 0]
        sds = np.sqrt(variances) * parameters.used[columns]
        correlations = np.clip(parameters.correlations[columns][:, columns], -0.999, 1)
        error = correlations * np.outer(sds, sds)
        for taken, members in self.patterns:
            of_members = residuals[taken].take(members, axis=1)
            yield members, of_members, loadings[taken], error[taken][:, taken]
