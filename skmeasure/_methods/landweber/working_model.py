"""The working model of Landweber-Fridman at a finite t: any will do, but some do better.

Rows that share a label share one working density, and so one grid.
"""

from dataclasses import dataclass

import numpy as np

from ..._model.block import Block
from ..._model.covariate_model import CovariateModel
from ..._model.problem import Problem
from ..._numerics.batched import Array
from ..._numerics.mixture import NormalMixture

#: Means are rounded to this many SDs, in this many steps at most, and scales to this logarithm.
_MEAN_STEP, _MOST_STEPS, _SCALE_STEP = 0.7, 10, 0.6
#: A large t is stable only if the working model has heavier tails than the data.
_TAIL_SHARE, _TAIL_DEGREES = 0.05, 3


@dataclass(frozen=True)
class NormalModel:
    """The paper's kind: a normal X, whose mean is rounded to a few values."""

    slopes: Array
    covariance: Array

    @classmethod
    def independent(cls, problem: Problem) -> "NormalModel":
        """Each variable on its own, with the mean and variance of its readings."""
        slopes = problem.regression.slopes
        return cls(np.zeros_like(slopes), np.eye(len(slopes)))

    @classmethod
    def fitted(cls, problem: Problem, width: float) -> "NormalModel":
        """The readings' regression on the exact terms, with ``width`` times their variance."""
        return cls(problem.regression.slopes, width * problem.regression.residual_covariance)

    def mean(self, block: Block) -> Array:
        step = np.sqrt(np.diag(self.covariance))[:, None] * min(len(self.covariance), 2) / 2
        return np.rint(self.slopes @ block.regressors / step) * step + 0.0

    def labels(self, block: Block, size: int) -> Array:
        """For a grid with an axis for each of the first ``size`` variables."""
        return self.mean(block)[:size]

    def components(self, block: Block) -> NormalMixture:
        """Of X about the rows' means."""
        return NormalMixture(np.ones(1), np.zeros((1, len(self.covariance))), self.covariance[None])

    def density(self, mixture: NormalMixture, points: Array, steps: Array) -> Array:
        return _mixture_density(mixture, points)


@dataclass(frozen=True)
class DeconvolvedModel:
    """The fitted law of X, with heavy tails mixed in."""

    covariate_model: CovariateModel
    #: Shape (variables, 1): the step to which each mean is rounded, and its limits.
    step: Array
    limits: Array

    @classmethod
    def of(
        cls, covariate_model: CovariateModel, problem: Problem, n_axes: int
    ) -> "DeconvolvedModel":
        means = covariate_model.slopes @ np.hstack([g.regressors for g in problem.pilot.groups])
        limits = np.quantile(means, [0.02, 0.98], axis=1, keepdims=True)
        # Each further axis multiplies the grids, and makes each dearer.
        step = (
            _MEAN_STEP
            * np.sqrt(np.diag(problem.regression.residual_covariance))[:, None]
            * n_axes**1.5
        )
        return cls(covariate_model, np.maximum(step, np.ptp(limits, axis=0) / _MOST_STEPS), limits)

    def mean(self, block: Block) -> Array:
        return self.covariate_model.slopes @ block.regressors

    def labels(self, block: Block, size: int) -> Array:
        means = np.clip(self.mean(block), *self.limits) / self.step
        logs = np.log(self.covariate_model.variance_function.scales(block.regressors)) / _SCALE_STEP
        return np.rint(np.vstack([means[:size], np.broadcast_to(logs, means.shape)[:size]])) + 0.0

    def components(self, block: Block) -> NormalMixture:
        mixture, squares = (
            self.covariate_model.components,
            self.covariate_model.variance_function.scales(block.regressors) ** 2,
        )
        scales = np.sqrt(squares.mean(axis=1))
        covariances = mixture.covariances * np.outer(scales, scales)
        return NormalMixture(mixture.proportions, mixture.means * scales, covariances)

    def density(self, mixture: NormalMixture, points: Array, steps: Array) -> Array:
        """Blurred by the grid's steps, so that the grid resolves it."""
        proportions, means = mixture.proportions, mixture.means
        covariances = mixture.covariances + np.diag(steps**2)
        centre = proportions @ means
        spread = np.tensordot(proportions, covariances, 1)
        spread += ((means - centre).T * proportions) @ (means - centre)
        distance, _ = _distance(points, centre, spread)
        tails = (1 + distance / _TAIL_DEGREES) ** (-(_TAIL_DEGREES + len(points)) / 2)
        body = _mixture_density(NormalMixture(proportions, means, covariances), points)
        return (1 - _TAIL_SHARE) * body + _TAIL_SHARE * tails / np.sqrt(np.linalg.det(spread))


WorkingModel = NormalModel | DeconvolvedModel


def _distance(points: Array, mean: Array, covariance: Array) -> tuple[Array, float]:
    """The squared Mahalanobis distances, and the root of the determinant."""
    root = np.linalg.cholesky(covariance)
    scaled = np.linalg.inv(root) @ (points - mean[:, None])
    return np.einsum("an,an->n", scaled, scaled), float(np.diag(root).prod())


def _mixture_density(mixture: NormalMixture, points: Array) -> Array:
    """Without the constant in 2π, and kept clear of underflow."""
    total = np.zeros(points.shape[1])
    for share, *moments in zip(
        mixture.proportions, mixture.means, mixture.covariances, strict=True
    ):
        distance, volume = _distance(points, *moments)
        total += share / volume * np.exp(-0.5 * np.minimum(distance, 400))
    return total
