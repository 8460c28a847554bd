"""The law of the true values given the exact columns: a regression with scaled, mixed errors."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import stats

from .._decision import Decision
from .._numerics import batched
from .._numerics.basis import Basis
from .._numerics.batched import Array
from .._numerics.deconvolution import NormalMixture
from .block import Block
from .problem import Problem
from .variance_function import VarianceFunction


@dataclass(frozen=True)
class Posterior:
    """One component's X given a row's readings."""

    #: Of the component and the readings together, less the constant in 2π.
    log_density: Array
    mean: Array
    covariance: Array


@dataclass(frozen=True)
class CovariateModel:
    """X = slopes × regressors + scales × a mixture of normals.

    A Berkson variable's slope picks out its own reading, which leaves it no residual. Its
    scatter is added to each posterior.
    """

    slopes: Array
    components: NormalMixture
    variance_function: VarianceFunction
    berkson: Array
    decisions: tuple[Decision, ...] = ()

    @classmethod
    def of(
        cls, problem: Problem, slopes: Array, components: NormalMixture, spread: VarianceFunction
    ) -> "CovariateModel":
        """Pad a model of the classical variables with the Berkson ones."""
        berkson, classical = problem.model.measurement.berkson, problem.model.measurement.classical
        if len(classical) == len(berkson):
            return cls(slopes, components, spread, berkson)
        place = np.eye(len(berkson))[:, classical]
        slopes = place @ slopes
        slopes[berkson > 0, len(classical) - len(berkson) :] = np.eye(len(berkson) - len(classical))
        covariances = place @ components.covariances @ place.T + np.diag(berkson > 0)
        padded = NormalMixture(components.proportions, components.means @ place.T, covariances)
        return cls(
            slopes,
            padded,
            VarianceFunction(spread.used, place @ spread.slopes, place @ spread.offsets),
            berkson,
        )

    def residuals(self, block: Block) -> Array:
        return block.readings - batched.apply(self.slopes[None], block.regressors)

    def posteriors(self, block: Block) -> Iterator[Posterior]:
        residuals, mixture = self.residuals(block), self.components
        scales = self.variance_function.scales(block.regressors)
        for proportion, mean, covariance in zip(
            mixture.proportions, mixture.means, mixture.covariances, strict=True
        ):
            covariance = covariance * batched.outer(scales)
            total = covariance + block.error
            precision = batched.inverse(total)
            offset = residuals - np.atleast_2d(mean.T).T * scales
            scaled = batched.apply(precision, offset)
            level = np.log(proportion) - 0.5 * batched.log_determinant(total)
            yield Posterior(
                level - 0.5 * batched.dot(offset, scaled),
                block.readings - batched.apply(block.error, scaled),
                block.error @ precision @ covariance + np.diag(self.berkson),
            )

    def tiled(self, rows: int) -> "CovariateModel":
        """As one component, for a block that has so many rows once for each of these."""
        proportions, means, covariances = (
            np.repeat(a, rows, axis=0) for a in vars(self.components).values()
        )
        return replace(
            self, components=NormalMixture(proportions[None], means.T[None], covariances[None])
        )

    def weighted_posteriors(self, block: Block) -> tuple[Array, list[Posterior]]:
        """Each component's probability given the readings, and its posterior."""
        posteriors = list(self.posteriors(block))
        logs = np.array([posterior.log_density for posterior in posteriors])
        probabilities = np.exp(logs - logs.max(axis=0))
        return probabilities / probabilities.sum(axis=0), posteriors

    def expected(self, basis: Basis, block: Block) -> Array:
        """The basis functions' means given the readings."""
        pairs = zip(*self.weighted_posteriors(block), strict=True)
        return np.sum(
            [probability * basis.expected(x.mean, x.covariance) for probability, x in pairs], axis=0
        )

    def density(self, block: Block, shares: Array, variable: int, points: Array) -> Array:
        """Of one variable, averaged over the rows' regressors."""
        mixture, scatter = self.components, self.berkson[variable]
        offsets = points[:, None] - self.slopes[variable] @ block.regressors
        variances = np.where(scatter, scatter, mixture.covariances[:, variable, variable])
        scales = self.variance_function.scales(block.regressors)[variable]
        densities = [
            stats.norm.pdf(offsets, mean * scales, np.sqrt(variance) * scales) @ shares
            for mean, variance in zip(mixture.means[:, variable], variances, strict=True)
        ]
        return mixture.proportions @ densities
