"""The distribution of the true values X given the regressors z, and given the readings too.

    X = slopes × z + scales(z) × D,

where D is a mixture of normals. With normal error, X given its readings is again such a mixture.
In the shapes, k counts the noisy variables and n the rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from .._decision import Decision
from .._numerics import batched
from .._numerics.basis import Basis
from .._numerics.batched import Array
from .._numerics.censored_regression import beyond
from .._numerics.mixture import NormalMixture
from .block import Block
from .measurement_model import MISSING_READING_VARIANCE
from .problem import Problem
from .variance_function import VarianceFunction


@dataclass(frozen=True)
class Posterior:
    """The normal distribution of X given a row's readings and one component."""

    #: Shape (n,): of the component and the readings jointly, without the constant in 2π.
    log_density: Array
    #: Their shapes are (k, n) and (n or 1, k, k).
    mean: Array
    covariance: Array


@dataclass(frozen=True)
class CovariateModel:
    """A variable with Berkson error is regressed on its reading alone, with a slope of 1.

    That leaves it no residual, and its error variance is added to each posterior instead.
    """

    #: Shape (k, regressors).
    slopes: Array
    #: The distribution of D.
    components: NormalMixture
    variance_function: VarianceFunction
    #: Shape (k,): the Berkson error variances.
    berkson: Array
    decisions: tuple[Decision, ...] = ()

    @classmethod
    def of(
        cls, problem: Problem, slopes: Array, components: NormalMixture, scales: VarianceFunction
    ) -> "CovariateModel":
        """Extend a model of the variables with classical error to those with Berkson error."""
        berkson = problem.model.measurement.berkson
        n_berkson = int(np.count_nonzero(berkson))
        if n_berkson:
            embed = np.eye(len(berkson))[:, problem.model.measurement.classical]
            slopes = embed @ slopes
            # The Berkson readings are the last regressors.
            slopes[berkson > 0, -n_berkson:] = np.eye(n_berkson)
            # Their unit variance only keeps the covariances invertible.
            components = components.transformed(embed, np.diag(berkson > 0))
            scales = VarianceFunction(scales.used, embed @ scales.slopes, embed @ scales.offsets)
        return cls(slopes, components, scales, berkson)

    def residuals(self, block: Block) -> Array:
        return block.readings - batched.apply(self.slopes[None], block.regressors)

    def scales(self, block: Block) -> Array:
        """Return the multipliers of D, of shape (k, n) or, if they are constant, (k, 1)."""
        return self.variance_function.scales(block.regressors)

    def posteriors(self, block: Block, node: Array | None = None) -> Iterator[Posterior]:
        """Yield one for each component. ``_placed`` explains ``node``."""
        residuals = self.residuals(block)
        mixture = self.components
        scales = self.scales(block)
        for proportion, mean, unscaled in zip(
            mixture.proportions, mixture.means, mixture.covariances, strict=True
        ):
            covariance = unscaled * batched.outer(scales)
            total = covariance + block.error
            precision = batched.inverse(total)
            deviation = residuals - np.atleast_2d(mean.T).T * scales
            log_peak = np.log(proportion) - 0.5 * batched.log_determinant(total)
            readings = block.readings
            if node is not None:
                readings, log_ratio = _placed(block, deviation, precision, node)
                deviation = deviation + readings - block.readings
                log_peak = log_peak + log_ratio
            scaled = batched.apply(precision, deviation)
            yield Posterior(
                log_peak - 0.5 * batched.dot(deviation, scaled),
                readings - batched.apply(block.error, scaled),
                batched.product(block.error, precision, covariance) + np.diag(self.berkson),
            )

    def tiled(self, n_rows: int) -> "CovariateModel":
        """Recast the mixture as one component whose parameters differ by row.

        For a block that repeats its ``n_rows`` rows once for each component, ``posteriors`` then
        gives them all in one pass.
        """
        proportions, means, covariances = (
            np.repeat(values, n_rows, axis=0) for values in vars(self.components).values()
        )
        by_row = NormalMixture(proportions[None], means.T[None], covariances[None])
        return replace(self, components=by_row)

    def weighted_posteriors(self, block: Block) -> tuple[Array, list[Posterior]]:
        """Return each component's probability given the readings, and its posterior."""
        posteriors = list(self.posteriors(block))
        return special.softmax([x.log_density for x in posteriors], axis=0), posteriors

    def expected(self, basis: Basis, block: Block) -> Array:
        """Return the basis functions' means given the readings."""
        pairs = zip(*self.weighted_posteriors(block), strict=True)
        return np.sum([p * basis.expected(x.mean, x.covariance) for p, x in pairs], axis=0)


def _placed(block: Block, deviation: Array, precision: Array, node: Array) -> tuple[Array, Array]:
    """Place the censored readings at one node of an integral over the values beyond their limits.

    The readings are normal with this precision (n or 1, k, k), and ``deviation`` is theirs from
    their mean. One at a time, a censored one is put at a quantile of its distribution given those
    that are known or placed. ``node`` has that quantile's normal score, for each variable that is
    censored in some row. Return the readings, and minus the log density of that placing.
    """
    assert block.limits is not None
    readings = block.readings.copy()
    variables = np.flatnonzero(block.censored.any(axis=1))
    # First condition on the variables that are never censored here.
    covariance = batched.inverse(precision[:, variables[:, None], variables])
    scaled = batched.apply(precision[:, variables], deviation)
    means = readings[variables] - batched.apply(covariance, scaled)
    is_pending = block.censored[variables] != 0
    log_ratio = np.zeros(len(block))
    for place, (j, score) in enumerate(zip(variables, node, strict=True)):
        rows = np.flatnonzero(is_pending[place])
        is_pending[place] = False
        unknown = MISSING_READING_VARIANCE * is_pending.T[rows, None] * np.eye(len(variables))
        loadings = batched.inverse(batched.select(covariance, rows) + unknown)[:, place].T
        deviations = readings[variables[:, None], rows] - means[:, rows]
        mean = readings[j, rows] - (loadings * deviations).sum(axis=0) / loadings[place]
        sd = loadings[place] ** -0.5
        side = block.censored[j, rows]
        limit = block.limits[1 * (side > 0), j, rows]
        readings[j, rows] = beyond(limit, side, mean, sd, special.log_ndtr(score))
        log_density = -(((readings[j, rows] - mean) / sd) ** 2) / 2 - np.log(
            sd * np.sqrt(2 * np.pi)
        )
        log_ratio[rows] += special.log_ndtr(side * (mean - limit) / sd) - log_density
    return readings, log_ratio
