"""Estimate the grid's truncation bias, over the smooth distributions of X that fit the readings.

That bias is E[M], which is zero under the working density and nearly so under the fitted one. So
the fitted density is multiplied by 1 + d, where d is a random Fourier series in the standardised
residual of X along each axis. The readings' information shrinks the variance of d's coefficients,
as in a Bayesian update. What variance is left gives the bias a spread about its mean.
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
from ..._thresholds import PLAUSIBLE_DENSITY_Z
from .grid_equation import Grids

#: The frequencies of d, per SD of the residual.
_FREQUENCIES = 0.5 * np.arange(1, 25)
#: A Matérn spectrum that decays slowly enough for the density to have kinks.
_SPECTRUM = (1 + _FREQUENCIES**2) ** -1.25
#: The SDs of the cosines' coefficients and then the sines', which give d an SD of 1: (waves, 1).
_WAVE_SDS = np.tile(np.sqrt(_SPECTRUM / _SPECTRUM.sum()), 2)[:, None]
#: The bias is averaged over this many draws of X, or four times as many in a large sample.
_DRAWS = 2**12
#: This many readings are enough to estimate their information about d.
_INFORMATION_ROWS = 400


@dataclass(frozen=True)
class Bias:
    """The truncation bias of some quantities, such as the scores or the coefficients."""

    #: Shape (quantities,): under the fitted distribution of X.
    mean: Array
    #: Shape (quantities, components): the effect of one SD of each independent component of d.
    spread: Array

    @classmethod
    def known(cls, mean: Array) -> "Bias":
        return cls(mean, np.zeros((len(mean), 0)))

    def through(self, matrix: Array) -> "Bias":
        """Return the bias of these linear combinations."""
        return Bias(matrix @ self.mean, matrix @ self.spread)

    @property
    def worst(self) -> Array:
        """Each quantity's mean bias, moved one SD further from zero."""
        return np.copysign(np.abs(self.mean) + np.linalg.norm(self.spread, axis=1), self.mean)

    def in_standard_errors(self, covariance: Array) -> float:
        """Return a bound on ``worst`` over all linear combinations, in their standard errors."""
        _, axes = batched.relative_eigh(covariance, covariance)
        whitened = self.through(axes.T)
        return float(np.linalg.norm(whitened.mean) + np.linalg.norm(whitened.spread, 2))


def truncation_bias(
    grids: Grids,
    covariate_model: CovariateModel,
    coef: Array,
    theta: float,
    ts: Sequence[int],
    n_rows: float,
    row_weights: Array,
) -> list[tuple[Bias, Array]]:
    """Return, for each t, the bias and the covariance of the mean score.

    The grids may hold a pilot. The whole sample has ``n_rows`` effective rows, and those that each
    of the pilot's stands for have the weight ``row_weights``.
    """
    model = grids.problem.model
    block = grids.problem.merged()
    n_draws = 4 * _DRAWS if n_rows > 25 * _DRAWS else _DRAWS
    positions, x = _draw(covariate_model, block, n_draws)
    drawn = block[positions]
    drawn_eta = model.eta(coef, drawn)
    eta_at_x = drawn_eta.of(model.basis.expected(x))

    n_functions = len(model.basis) + model.has_dispersion
    scores = np.zeros((len(ts), n_functions, len(block)))  # M
    biases = np.zeros((len(ts), n_functions, n_draws))  # E[M | X]
    for subset, eta in grids.etas(coef):
        if not any(subset.grid.is_noisy):
            scores[..., subset.positions] += subset.scores(eta, theta, ts)
            continue
        # Find the draws whose rows this grid serves, and those rows' places in its subset.
        places = np.full(len(block), -1)
        places[subset.positions] = np.arange(len(subset.positions))
        served = np.flatnonzero(places[positions] >= 0)
        rows = places[positions[served]]
        draws = served if len(served) < n_draws else slice(None)
        for layer in subset.layers(eta, theta, ts):
            scores[..., subset.positions] += subset.at_rows(layer)
            if len(rows):
                biases[..., draws] += subset.bias(layer, rows, x[:, draws], eta_at_x[draws])

    biases = np.array([model.per_term(bias, drawn.factors) for bias in biases])
    means = biases.mean(axis=2)
    centred = (biases - means[..., None]).reshape(-1, n_draws) / n_draws
    directions = _axis_directions(drawn_eta.slopes.mean(axis=1), grids.subsets[0].grid.n_separate)
    spreads = np.hstack(
        [_spread(covariate_model, drawn, x, direction, n_rows, centred) for direction in directions]
    )
    result = []
    for mean, spread, score in zip(means, np.split(spreads, len(ts)), scores, strict=True):
        weights = np.abs(block.weights) * row_weights
        covariance = batched.gram(model.per_term(score, block.factors), weights)
        result.append((Bias(mean, spread), covariance))
    return result


def _axis_directions(slopes: Array, n_separate: int) -> list[Array]:
    """Return the combination of the noisy variables that each axis of the grid stands for."""
    directions = list(np.eye(len(slopes))[:n_separate])
    index = slopes * (np.arange(len(slopes)) >= n_separate)
    if index.any():
        directions.append(index)
    return directions


@lru_cache(4)
def _sobol(n_normals: int, n_draws: int) -> tuple[Array, Array]:
    """Return two uniform vectors and some normal ones. X's first variable gets the best of them."""
    first, *rest = qmc.Sobol(2 + n_normals, rng=0).random(n_draws).T
    return np.array(rest[:2]), special.ndtri(np.clip([first, *rest[2:]], 1e-9, 1 - 1e-9))


def _draw(covariate_model: CovariateModel, block: Block, n_draws: int) -> tuple[Array, Array]:
    """Draw rows by their weights, and true values (variables, draws) for them."""
    mixture = covariate_model.components
    (for_component, for_row), normals = _sobol(len(block.readings), n_draws)
    means = covariate_model.slopes @ block.regressors
    # Sorting the rows lets the Sobol' points stratify their means.
    order = np.argsort(means[0], kind="stable")
    cumulative = np.maximum(block.weights[order], 0).cumsum()
    positions = order[np.searchsorted(cumulative[:-1], for_row * cumulative[-1])]
    component = np.searchsorted(mixture.proportions.cumsum()[:-1], for_component)
    roots = batched.cholesky(mixture.covariances)
    residuals = mixture.means[component].T + np.einsum("nab,bn->an", roots[component], normals)
    scales = covariate_model.variance_function.scales(block.regressors[:, positions])
    return positions, means[:, positions] + scales * residuals


def _waves(values: Array) -> Array:
    """Return the cosines, then the sines. Single precision is many times faster, and ample."""
    angles = np.multiply.outer(_FREQUENCIES, values, dtype=np.float32)
    return np.concatenate([np.cos(angles), np.sin(angles)])


def _spread(
    covariate_model: CovariateModel,
    drawn: Block,
    x: Array,
    direction: Array,
    n_rows: float,
    biases: Array,
) -> Array:
    """Return ``Bias.spread`` for d along one direction, from centred biases (quantities, draws)."""
    scales = np.broadcast_to(covariate_model.variance_function.scales(drawn.regressors), x.shape)
    means = covariate_model.slopes @ drawn.regressors
    # These take X less its mean to the standardised residual that d is a function of.
    loadings = direction[:, None] / scales
    loadings = loadings / np.std(batched.dot(loadings, x - means))
    bias_by_wave = biases.astype(np.float32) @ _waves(batched.dot(loadings, x - means)).T

    # A reading's score for a wave's coefficient is that wave's mean given the reading.
    rows = slice(_INFORMATION_ROWS)
    loadings = loadings[:, rows]
    wave_scores = np.zeros((len(_WAVE_SDS), _INFORMATION_ROWS))
    probabilities, posteriors = covariate_model.weighted_posteriors(drawn[rows])
    for probability, posterior in zip(probabilities, posteriors, strict=True):
        mean = batched.dot(loadings, posterior.mean - means[:, rows])
        variance = batched.dot(loadings, batched.apply(posterior.covariance, loadings))
        damping = np.exp(-0.5 * np.tile(_FREQUENCIES, 2)[:, None] ** 2 * variance)
        wave_scores += _waves(mean) * (probability * damping)
    information = n_rows / PLAUSIBLE_DENSITY_Z**2 * np.cov(_WAVE_SDS * wave_scores)
    eigenvalues, axes = np.linalg.eigh(information)
    return bias_by_wave @ (_WAVE_SDS * axes / np.sqrt(1 + np.abs(eigenvalues)))
