"""The bias that a finite t leaves, at its worst over smooth laws of X that fit the readings.

Under the working density that bias is zero, and under the fitted law nearly so. So the fitted
density is multiplied by 1 + d, where d is a random function of each axis's residual. What the
readings rule out is taken off d's variance, and the rest gives the bias a spread.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special
from scipy.stats import qmc

from ..._model.block import Block
from ..._model.true_values import TrueValues
from ..._numerics import batched
from ..._numerics.batched import Array
from .grid_scores import Grids

#: d is a Fourier series in the residual's SDs.
_FREQUENCIES = 0.5 * np.arange(1, 25)
#: Its SD, and the Matérn spectrum's length and decay. The density may have kinks.
_AMPLITUDE, _LENGTH, _DECAY = 1.0, 1.0, 2.5
#: The readings allow a law that is this many standard errors from the fitted one.
_ALLOWED = 5.0
_DRAWS, _READINGS = 2**12, 400


@dataclass(frozen=True)
class Bias:
    """Of some linear functions of the scores, such as the coefficients."""

    #: Under the fitted law.
    mean: Array
    #: Its columns are independent moves of one SD.
    spread: Array

    def through(self, matrix: Array) -> "Bias":
        return Bias(matrix @ self.mean, matrix @ self.spread)

    @property
    def worst(self) -> Array:
        """Of each function, with the sign of its mean."""
        return np.copysign(np.abs(self.mean) + np.linalg.norm(self.spread, axis=1), self.mean)

    def in_standard_errors(self, covariance: Array) -> float:
        """For the worst linear combination."""
        _, axes = batched.relative_eigh(covariance, covariance)
        white = self.through(axes.T)
        return float(np.linalg.norm(white.mean) + np.linalg.norm(white.spread, 2))


def truncation_bias(
    grids: Grids, true_values: TrueValues, coef: Array, theta: float, ts: Sequence[int], size: float
) -> list[tuple[Bias, Array]]:
    """For each t, the bias of the mean score of ``size`` rows, and that score's covariance."""
    problem, model = grids.problem, grids.problem.model
    block = problem.merged()
    draws = _DRAWS * (4 if size > 25 * _DRAWS else 1)
    positions, x = _draw(true_values, block, draws)
    drawn = block[positions]
    eta = model.eta(coef, drawn).of(model.basis.expected(x))

    scores, biases = (
        np.zeros((len(ts), len(model.basis) + model.has_dispersion, n)) for n in (len(block), draws)
    )
    for share, grid, own in grids.etas(coef):
        if not any(grid.noisy):
            scores[..., share.positions] += grid.scores(own, theta, ts) * share.fractions
            continue
        place = np.full(len(block), -1)
        place[share.positions] = np.arange(len(share.positions))
        members = np.flatnonzero(place[positions] >= 0)
        rows = place[positions[members]]
        for tables in grid.tables(own, theta, ts):
            scores[..., share.positions] += grid.at_rows(tables) * share.fractions
            if len(rows):
                bias = grid.bias(tables, rows, x[:, members], eta[members])
                biases[..., members] += bias * share.fractions[rows]

    slopes = model.eta(coef, drawn).linear[1:].mean(axis=1)
    directions = _directions(slopes, grids.grids[0].size)
    moves = np.vstack([_moves(true_values, drawn, x, each, size) for each in directions])
    result = []
    for bias, score in zip(biases, scores, strict=True):
        bias, score = model.per_term(bias, drawn.factors), model.per_term(score, block.factors)
        covariance = (score * np.abs(block.weights)) @ score.T / size
        result.append((Bias(bias.mean(axis=1), bias @ moves.T / draws), covariance))
    return result


def _directions(slopes: Array, size: int) -> list[Array]:
    """One for each axis of the grid."""
    index = slopes * (np.arange(len(slopes)) >= size)
    return [*np.eye(len(slopes))[:size], *[index] * bool(index.any())]


def _draw(true_values: TrueValues, block: Block, count: int) -> tuple[Array, Array]:
    """Rows by their weights, and true values for them. Sobol' points leave little noise."""
    mixture, size = true_values.components, len(block.readings)
    first, component, row, *rest = qmc.Sobol(2 + size, rng=0).random(count).T
    means = true_values.slopes @ block.regressors
    order = np.argsort(means[0], kind="stable")
    totals = np.maximum(block.weights[order], 0).cumsum()
    positions = order[np.searchsorted(totals[:-1], row * totals[-1])]
    chosen = np.searchsorted(mixture.proportions.cumsum()[:-1], component)
    normals = special.ndtri(np.clip([first, *rest], 1e-9, 1 - 1e-9))
    roots = batched.cholesky(mixture.covariances)
    residuals = mixture.means[chosen].T + np.einsum("nab,bn->an", roots[chosen], normals)
    scales = true_values.spread.scales(block.regressors[:, positions])
    return positions, means[:, positions] + scales * residuals


def _waves(values: Array) -> Array:
    first = np.exp(1j * _FREQUENCIES[0] * values)
    return np.cumprod(np.broadcast_to(first, (len(_FREQUENCIES), len(values))), axis=0)


def _moves(true_values: TrueValues, drawn: Block, x: Array, direction: Array, size: float) -> Array:
    """Independent moves of d at the draws, of one SD each: (moves, draws)."""
    scales = np.broadcast_to(true_values.spread.scales(drawn.regressors), x.shape)
    centres = true_values.slopes @ drawn.regressors
    along = direction[:, None] / scales
    along = along / np.std(batched.dot(along, x - centres))
    waves = _waves(batched.dot(along, x - centres))
    spectrum = (1 + (_LENGTH * _FREQUENCIES) ** 2) ** (-_DECAY / 2)
    sds = np.tile(_AMPLITUDE * np.sqrt(spectrum / spectrum.sum()), 2)[:, None]

    # A reading's score for each wave is that wave's mean given the reading.
    some, seen = drawn[:_READINGS], np.zeros((len(_FREQUENCIES), _READINGS), complex)
    along, centres = along[:, :_READINGS], centres[:, :_READINGS]
    for chance, posterior in zip(*true_values.weighted_posteriors(some), strict=True):
        mean = batched.dot(along, posterior.mean - centres)
        variance = batched.dot(along, batched.apply(posterior.covariance, along))
        seen += _waves(mean) * (chance * np.exp(-0.5 * _FREQUENCIES[:, None] ** 2 * variance))
    information = size / _ALLOWED**2 * np.cov(sds * np.vstack([seen.real, seen.imag]))
    values, axes = np.linalg.eigh(information)
    waves -= waves.mean(axis=1, keepdims=True)
    return (axes / np.sqrt(1 + np.abs(values))).T @ (sds * np.vstack([waves.real, waves.imag]))
