"""A mixture of normal distributions, with the density Σⱼ πⱼ N(x; μⱼ, Vⱼ).

It has two fitters. ``deconvolution`` uses EM. The quasi-Newton search in ``ascent`` needs
unconstrained parameters: logits whose softmax is π, the means μ, and lower-triangular roots L with
V = LLᵀ + floor. In the shapes, c counts the components, k the variables and n the rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, Self, TypeVar

import numpy as np

from .batched import Array
from .forward_selection import Evidence
from .multinomial import log_sum_exp, softmax


@dataclass(frozen=True)
class NormalMixture:
    #: Their shapes are (c,), (c, k) and (c, k, k).
    proportions: Array
    means: Array
    covariances: Array

    @classmethod
    def normal(cls, covariance: Array) -> Self:
        """Return the one component with mean zero and this covariance."""
        return cls(np.ones(1), np.zeros((1, len(covariance))), covariance[None])

    @classmethod
    def from_logits(cls, logits: Array, means: Array, covariances: Array) -> Self:
        # No proportion may underflow, as its logarithm is taken.
        odds = np.exp(logits - logits.max()) + 1e-200
        return cls(odds / odds.sum(), means, covariances)

    @classmethod
    def from_unconstrained(cls, logits: Array, means: Array, roots: Array, floor: Array) -> Self:
        return cls.from_logits(logits, means, roots @ roots.mT + floor)

    @classmethod
    def univariate(cls, parameters: Array, min_sd: float) -> Self:
        """Build one variable's mixture from rows of logits, means and roots, of shape (3, c)."""
        logits, means, roots = parameters
        floor = np.array(min_sd**2)
        return cls.from_unconstrained(logits, means[:, None], roots[:, None, None], floor)

    def starting_values(self, floor: Array) -> tuple[Array, Array, Array]:
        """Return the logits, means and roots of a mixture near this one."""
        # Only half the floor is subtracted, as L = 0 is a stationary point of any likelihood.
        roots = np.linalg.cholesky(self.covariances - floor / 2)
        return np.log(self.proportions / self.proportions[0]), self.means, roots

    @property
    def n_components(self) -> int:
        return len(self.proportions)

    def log_density(self, values: Array) -> Array:
        """Evaluate it at values of shape (k, n), without the constant in 2π."""
        deviations = values - self.means[:, :, None]
        if len(values) == 1:
            determinants = self.covariances[:, 0, 0]
            distances = deviations[:, 0] ** 2 / determinants[:, None]
        else:
            determinants = np.linalg.det(self.covariances)
            scaled = np.linalg.inv(self.covariances) @ deviations
            distances = np.einsum("ckn,ckn->cn", deviations, scaled)
        log_peaks = np.log(self.proportions / np.sqrt(determinants))
        return log_sum_exp(log_peaks[:, None] - distances / 2)

    def transformed(self, matrix: Array, noise: Array | float = 0.0) -> Self:
        """Return the distribution of matrix × X + U, where U has the distribution N(0, noise)."""
        covariances = matrix @ self.covariances @ matrix.T + noise
        return type(self)(self.proportions, self.means @ matrix.T, covariances)

    def floored(self, min_variance: float) -> Self:
        """Raise each component's variance to at least this, in every direction."""
        if self.means.shape[1] == 1:
            covariances = np.maximum(self.covariances, min_variance)
        else:
            variances, axes = np.linalg.eigh(self.covariances)
            covariances = (axes * np.maximum(variances, min_variance)[:, None]) @ axes.mT
        return type(self)(self.proportions, self.means, covariances)

    def split(self, j: int, direction: Array) -> Self:
        """Replace component j by a narrow core and a tail, as a start for a larger fit.

        The tail lies towards ``direction``, which is in the component's whitened coordinates.
        """
        mean = self.means[j]
        covariance = self.covariances[j]
        shift = np.linalg.cholesky(covariance) @ direction / (np.linalg.norm(direction) + 1e-200)
        proportions = self.proportions[j] * np.array([0.65, 0.35])
        means = [mean - 0.4 * shift, mean + 0.75 * shift]
        covariances = [covariance - 0.55 * np.outer(shift, shift), covariance]
        return replace(
            self,
            proportions=np.append(np.delete(self.proportions, j), proportions),
            means=np.vstack([np.delete(self.means, j, 0), means]),
            covariances=np.vstack([np.delete(self.covariances, j, 0), covariances]),
        )


def univariate_scores(
    parameters: Array, min_sd: float, values: Array, loadings: Array, noise: Array | float = 0.0
) -> Array:
    """Differentiate the log density of values, of shape (k, n), that are loadings × X + noise.

    X has the mixture ``univariate(parameters, min_sd)``. The result has the shape (3, c, n).
    """
    mixture = NormalMixture.univariate(parameters, min_sd).transformed(loadings[:, None], noise)
    deviations = values - mixture.means[:, :, None]
    precisions = np.linalg.inv(mixture.covariances)
    scaled = precisions @ deviations
    log_peaks = np.log(mixture.proportions * np.sqrt(np.linalg.det(precisions)))
    posterior = softmax(log_peaks[:, None] - np.einsum("ckn,ckn->cn", deviations, scaled) / 2)
    by_mean = loadings @ scaled
    by_variance = (by_mean**2 - (loadings @ precisions @ loadings)[:, None]) / 2
    by_root = 2 * parameters[2, :, None] * by_variance
    by_logit = posterior - mixture.proportions[:, None]
    return np.array([by_logit, posterior * by_mean, posterior * by_root])


class _Fitted(Protocol):
    @property
    def log_likelihood(self) -> float: ...


Fitted = TypeVar("Fitted", bound=_Fitted)


def add_components(
    fit: Fitted, enlarge: Callable[[Fitted], Fitted], required_gains: Sequence[float]
) -> tuple[Fitted, list[Evidence]]:
    """Enlarge a fit by one component at a time, while each raises the log-likelihood enough.

    Return the last fit that was accepted, and the gain from each component that was tried.
    """
    gains = list[Evidence]()
    for required in required_gains:
        larger = enlarge(fit)
        gains.append(Evidence(float(larger.log_likelihood - fit.log_likelihood), required))
        if not gains[-1].margin > 0:
            break
        fit = larger
    return fit, gains
