"""Working models for X given the exact columns. Any is valid, but a good one is more efficient.

Both kinds have four methods. ``mean`` gives each row's mean of X, and ``components`` the
distribution about that mean. ``labels`` rounds what differs among the rows, in the variables that
have a separate axis, so that rows with equal labels can share a grid. ``density`` evaluates the
mixture that a grid has made of those, given its points (axes, nodes) and its steps.
"""

from dataclasses import dataclass, replace

import numpy as np

from ..._model.block import Block
from ..._model.covariate_model import CovariateModel
from ..._model.problem import Problem
from ..._numerics.batched import Array
from ..._numerics.mixture import NormalMixture

#: Means are rounded to this many SDs of the readings' residuals.
_MEAN_STEP = 0.7
#: Their range has no more steps than this, as each needs a grid.
_MAX_MEAN_STEPS = 10
#: The logarithm of X's SD is rounded to this.
_LOG_SCALE_STEP = 0.6
#: A large t is stable only if the working model has heavier tails than the data. So this much of a
#: Student's t density, with these degrees of freedom, is mixed in.
_TAIL_PROPORTION = 0.05
_TAIL_DEGREES = 3


@dataclass(frozen=True)
class NormalModel:
    """The paper's kind: a normal X, whose mean is rounded to a few values."""

    #: Shape (noisy variables, regressors).
    slopes: Array
    covariance: Array

    @classmethod
    def independent(cls, problem: Problem) -> "NormalModel":
        """Give each variable the mean and variance of its readings, which are 0 and 1."""
        slopes = problem.regression.slopes
        return cls(np.zeros_like(slopes), np.eye(len(slopes)))

    @classmethod
    def fitted(cls, problem: Problem, inflation: float) -> "NormalModel":
        """Take the readings' regression on the exact terms, and inflate its residual variance."""
        return cls(problem.regression.slopes, inflation * problem.regression.residual_covariance)

    def mean(self, block: Block) -> Array:
        sds = np.sqrt(np.diag(self.covariance))[:, None]
        step = sds / 2 if len(sds) == 1 else sds
        return np.rint(self.slopes @ block.regressors / step) * step

    def labels(self, block: Block, n_separate: int) -> Array:
        return self.mean(block)[:n_separate]

    def components(self, block: Block) -> NormalMixture:
        return NormalMixture(np.ones(1), np.zeros((1, len(self.covariance))), self.covariance[None])

    def density(self, mixture: NormalMixture, points: Array, steps: Array) -> Array:
        return _mixture_density(mixture, points)


@dataclass(frozen=True)
class DeconvolvedModel:
    """The fitted distribution of X, with heavy tails mixed in."""

    covariate_model: CovariateModel
    #: The step to which each mean is rounded: (variables, 1).
    step: Array
    #: The limits of the means and of the SDs' multipliers, so that a few rows get no grid of their
    #: own: (2, variables, 1).
    limits: Array
    scale_limits: Array

    @classmethod
    def of(
        cls, covariate_model: CovariateModel, problem: Problem, n_axes: int
    ) -> "DeconvolvedModel":
        groups = problem.covariate_sample.pilot.groups
        regressors = np.hstack([group.regressors for group in groups])
        by_row = (
            covariate_model.slopes @ regressors,
            covariate_model.variance_function.scales(regressors),
        )
        limits, scale_limits = (
            np.quantile(each, [0.02, 0.98], axis=1, keepdims=True) for each in by_row
        )
        sds = np.sqrt(np.diag(problem.covariate_sample.regression.residual_covariance))[:, None]
        # Each further axis multiplies the number of grids, and the cost of each.
        step = np.maximum(_MEAN_STEP * sds * n_axes**1.5, np.ptp(limits, axis=0) / _MAX_MEAN_STEPS)
        return cls(covariate_model, step, limits, scale_limits)

    def mean(self, block: Block) -> Array:
        return self.covariate_model.slopes @ block.regressors

    def labels(self, block: Block, n_separate: int) -> Array:
        means = np.clip(self.mean(block), *self.limits) / self.step
        scales = self.covariate_model.variance_function.scales(block.regressors)
        log_scales = np.log(np.clip(scales, *self.scale_limits))
        log_scales = np.broadcast_to(log_scales / _LOG_SCALE_STEP, means.shape)
        return np.rint(np.vstack([means[:n_separate], log_scales[:n_separate]]))

    def components(self, block: Block) -> NormalMixture:
        mixture = self.covariate_model.components
        row_scales = self.covariate_model.variance_function.scales(block.regressors)
        scales = np.sqrt((row_scales**2).mean(axis=1))
        covariances = mixture.covariances * np.outer(scales, scales)
        return NormalMixture(mixture.proportions, mixture.means * scales, covariances)

    def density(self, mixture: NormalMixture, points: Array, steps: Array) -> Array:
        # Widening each component by the grid's steps lets the grid resolve it.
        covariances = mixture.covariances + np.diag(steps**2)
        body = _mixture_density(replace(mixture, covariances=covariances), points)
        mean = mixture.proportions @ mixture.means
        offsets = mixture.means - mean
        covariance = np.tensordot(mixture.proportions, covariances, 1)
        covariance += (offsets.T * mixture.proportions) @ offsets
        distance, volume = _mahalanobis(points, mean, covariance)
        tails = (1 + distance / _TAIL_DEGREES) ** (-(_TAIL_DEGREES + len(points)) / 2)
        return (1 - _TAIL_PROPORTION) * body + _TAIL_PROPORTION * tails / volume


WorkingModel = NormalModel | DeconvolvedModel


def _mahalanobis(points: Array, mean: Array, covariance: Array) -> tuple[Array, float]:
    """Return the squared distances, and the square root of the covariance's determinant."""
    root = np.linalg.cholesky(covariance)
    scaled = np.linalg.inv(root) @ (points - mean[:, None])
    return np.einsum("an,an->n", scaled, scaled), float(np.diag(root).prod())


def _mixture_density(mixture: NormalMixture, points: Array) -> Array:
    """Return the density without its constant in 2π, and kept clear of underflow."""
    total = np.zeros(points.shape[1])
    components = zip(mixture.proportions, mixture.means, mixture.covariances, strict=True)
    for proportion, mean, covariance in components:
        distance, volume = _mahalanobis(points, mean, covariance)
        total += proportion / volume * np.exp(-0.5 * np.minimum(distance, 400))
    return total
