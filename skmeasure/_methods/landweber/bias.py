"""The bias that a finite t leaves, at its worst over smooth laws of X that fit the readings.

Under the working density that bias is zero, and under the fitted law nearly so. So the fitted
density is multiplied by 1 + d, where d is a random function of each axis's residual. What the
readings rule out is taken off d's variance, and the rest gives the bias a spread.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import special
from scipy.stats import qmc

from ..._model.block import Block
from ..._model.covariate_model import CovariateModel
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

    @classmethod
    def known(cls, mean: Array) -> "Bias":
        return cls(mean, np.zeros((len(mean), 0)))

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
    grids: Grids,
    covariate_model: CovariateModel,
    coef: Array,
    theta: float,
    ts: Sequence[int],
    size: float,
) -> list[tuple[Bias, Array]]:
    """For each t, the bias of the mean score of ``size`` rows, and that score's covariance."""
    problem, model = grids.problem, grids.problem.model
    block = problem.merged()
    draws = _DRAWS * (4 if size > 25 * _DRAWS else 1)
    positions, x = _draw(covariate_model, block, draws)
    drawn = block[positions]
    drawn_eta = model.eta(coef, drawn)
    eta = drawn_eta.of(model.basis.expected(x))

    scores, biases = (
        np.zeros((len(ts), len(model.basis) + model.has_dispersion, n)) for n in (len(block), draws)
    )
    for part, own in grids.etas(coef):
        if not any(part.grid.noisy):
            scores[..., part.positions] += part.scores(own, theta, ts) * part.fractions
            continue
        place = np.full(len(block), -1)
        place[part.positions] = np.arange(len(part.positions))
        members = np.flatnonzero(place[positions] >= 0)
        rows, some = place[positions[members]], members if len(members) < draws else slice(None)
        for tables in part.grid.tables(own, theta, ts):
            scores[..., part.positions] += part.at_rows(tables) * part.fractions
            if len(rows):
                biases[..., some] += (
                    part.bias(tables, rows, x[:, some], eta[some]) * part.fractions[rows]
                )

    directions = _directions(drawn_eta.slopes.mean(axis=1), grids.parts[0].grid.size)
    biases = np.array([model.per_term(bias, drawn.factors) for bias in biases])
    means = biases.mean(axis=2)
    centred = (biases - means[..., None]).reshape(-1, draws) / draws
    spreads = np.hstack(
        [_spread(covariate_model, drawn, x, each, size, centred) for each in directions]
    )
    result = []
    for mean, spread, score in zip(means, np.split(spreads, len(ts)), scores, strict=True):
        covariance = batched.gram(model.per_term(score, block.factors), np.abs(block.weights))
        result.append((Bias(mean, spread), covariance / size))
    return result


def _directions(slopes: Array, size: int) -> list[Array]:
    """One for each axis of the grid."""
    index = slopes * (np.arange(len(slopes)) >= size)
    return [*np.eye(len(slopes))[:size], *[index] * bool(index.any())]


@lru_cache(4)
def _sobol(size: int, count: int) -> tuple[Array, Array]:
    """Two uniform vectors, and ``size`` normal ones."""
    first, *rest = qmc.Sobol(2 + size, rng=0).random(count).T
    return np.array(rest[:2]), special.ndtri(np.clip([first, *rest[2:]], 1e-9, 1 - 1e-9))


def _draw(covariate_model: CovariateModel, block: Block, count: int) -> tuple[Array, Array]:
    """Rows by their weights, and true values for them. Sobol' points leave little noise."""
    mixture, size = covariate_model.components, len(block.readings)
    (component, row), normals = _sobol(size, count)
    means = covariate_model.slopes @ block.regressors
    order = np.argsort(means[0], kind="stable")
    totals = np.maximum(block.weights[order], 0).cumsum()
    positions = order[np.searchsorted(totals[:-1], row * totals[-1])]
    chosen = np.searchsorted(mixture.proportions.cumsum()[:-1], component)
    roots = batched.cholesky(mixture.covariances)
    residuals = mixture.means[chosen].T + np.einsum("nab,bn->an", roots[chosen], normals)
    scales = covariate_model.variance_function.scales(block.regressors[:, positions])
    return positions, means[:, positions] + scales * residuals


def _waves(values: Array) -> Array:
    """The cosines, then the sines. Single precision is many times faster, and ample."""
    angles = np.multiply.outer(_FREQUENCIES, values, dtype=np.float32)
    return np.concatenate([np.cos(angles), np.sin(angles)])


def _spread(
    covariate_model: CovariateModel,
    drawn: Block,
    x: Array,
    direction: Array,
    size: float,
    biases: Array,
) -> Array:
    """What independent moves of d, of one SD each, do to sums of these values at the draws."""
    scales = np.broadcast_to(covariate_model.variance_function.scales(drawn.regressors), x.shape)
    centres = covariate_model.slopes @ drawn.regressors
    along = direction[:, None] / scales
    along = along / np.std(batched.dot(along, x - centres))
    by_wave = biases.astype(np.float32) @ _waves(batched.dot(along, x - centres)).T
    spectrum = (1 + (_LENGTH * _FREQUENCIES) ** 2) ** (-_DECAY / 2)
    sds = np.tile(_AMPLITUDE * np.sqrt(spectrum / spectrum.sum()), 2)[:, None]

    # A reading's score for each wave is that wave's mean given the reading.
    some, seen = drawn[:_READINGS], np.zeros((len(sds), _READINGS))
    along, centres = along[:, :_READINGS], centres[:, :_READINGS]
    for probability, posterior in zip(*covariate_model.weighted_posteriors(some), strict=True):
        mean = batched.dot(along, posterior.mean - centres)
        variance = batched.dot(along, batched.apply(posterior.covariance, along))
        damping = np.exp(-0.5 * np.tile(_FREQUENCIES, 2)[:, None] ** 2 * variance)
        seen += _waves(mean) * (probability * damping)
    information = size / _ALLOWED**2 * np.cov(sds * seen)
    values, axes = np.linalg.eigh(information)
    return by_wave @ (sds * axes / np.sqrt(1 + np.abs(values)))
