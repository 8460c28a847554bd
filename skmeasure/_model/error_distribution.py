"""The distribution of a non-normal error, as a mixture of normals in units of its SD."""

from collections import Counter
from functools import lru_cache
from itertools import combinations_with_replacement
from math import factorial, prod
from typing import Any

import numpy as np
from scipy import special

from .._numerics.batched import Array
from .._numerics.maximum import MaximumLikelihood
from .._numerics.mixture import NormalMixture, univariate_scores

#: The mean of more readings than this is taken as normal.
_MAX_READINGS = 6
#: A stated distribution is approximated by this many components, none narrower than this SD.
_STATED_COMPONENTS = 5
_STATED_MIN_SD = 0.08
#: It is fitted to its quantiles at these normal scores.
_Z = np.linspace(-4.5, 4.5, 181)
#: Components with a smaller proportion are dropped from the distribution of a mean.
_NEGLIGIBLE = 1e-6


class ErrorDistribution(NormalMixture):
    """A mixture for one variable."""

    @classmethod
    def approximating(cls, distribution: Any, sign: float) -> "ErrorDistribution | None":
        """Fit sign × a SciPy distribution, once standardised. Return None if that is normal."""
        errors = (distribution.ppf(special.ndtr(_Z)) - distribution.mean()) / distribution.std()
        if np.allclose(errors, _Z, atol=1e-6):
            return None
        return cls._with_quantiles(tuple(errors.round(9))).transformed(np.array([[sign]]))

    @classmethod
    @lru_cache
    def _with_quantiles(cls, quantiles: tuple[float, ...]) -> "ErrorDistribution":
        """Fit a shape once, though every fold of a search and every refit asks for it."""
        errors = np.array(quantiles)

        def mixture(point: Array) -> "ErrorDistribution":
            return cls.univariate(point.reshape(3, -1), _STATED_MIN_SD)

        def log_densities(point: Array) -> Array:
            return mixture(point).log_density(errors[None])

        def scores(point: Array) -> Array:
            table = univariate_scores(
                point.reshape(3, -1), _STATED_MIN_SD, errors[None], np.ones(1)
            )
            return table.reshape(len(point), -1)

        grid = np.linspace(-1, 1, _STATED_COMPONENTS)
        skewed = [np.zeros(len(grid)), np.interp(1.5 * grid, _Z, errors), 0.2 + 0.5 * grid**2]
        heavy_tailed = [-2 * (grid + 1), 0.1 * grid, 3**grid * 1.2]
        # The quantiles stand for a large sample, so that the search is precise.
        fits = [
            MaximumLikelihood.of(log_densities, np.exp(-(_Z**2) / 2), np.ravel(start), 1e5, scores)
            for start in (skewed, heavy_tailed)
        ]
        best = max(fits, key=lambda fit: fit.log_likelihood)
        return mixture(best.point)

    @property
    def centres(self) -> Array:
        """The components' means, with shape (components,)."""
        return self.means[:, 0]

    @property
    def sds(self) -> Array:
        return np.sqrt(self.covariances[:, 0, 0])

    @property
    def tail_sd(self) -> float:
        """The SD of a normal error whose tails extend as far, judged at four SDs."""
        rarity = np.sqrt(np.maximum(1 + np.log(self.proportions) / 8, 0))
        return float(np.max(self.sds * rarity + np.abs(self.centres) / 4))

    @property
    def cumulants(self) -> tuple[float, float]:
        """The skewness and the excess kurtosis, taking the mean as zero."""
        m = self.centres
        v = self.sds**2
        second = self.proportions @ (m**2 + v)
        third = self.proportions @ (m**3 + 3 * m * v)
        fourth = self.proportions @ (m**4 + 6 * m**2 * v + 3 * v**2)
        return float(third / second**1.5), float(fourth / second**2 - 3)

    def quantiles(self, levels: Array) -> Array:
        errors = np.sort((self.centres + np.linspace(-6, 6, 601)[:, None] * self.sds).ravel())
        cdf = special.ndtr((errors[:, None] - self.centres) / self.sds) @ self.proportions
        return np.interp(levels, cdf, errors)

    def of_mean(self, count: int) -> "ErrorDistribution":
        """Return the distribution of the mean of this many errors, in units of that mean's SD."""
        if not 0 < count <= _MAX_READINGS:
            return NORMAL
        draws = np.array(list(combinations_with_replacement(range(self.n_components), count)))
        orderings = [factorial(count) / prod(map(factorial, Counter(d).values())) for d in draws]
        probabilities = orderings * self.proportions[draws].prod(axis=1)
        kept = probabilities > _NEGLIGIBLE
        return ErrorDistribution(
            probabilities[kept] / probabilities[kept].sum(),
            self.means[draws[kept]].mean(axis=1) * count**0.5,
            self.covariances[draws[kept]].mean(axis=1),
        )

    def by_row(self, counts: Array) -> Array:
        """Tabulate ``of_mean`` for each row's count of readings.

        The shape is (components, 3, rows), for the proportions, the means and the SDs.
        """
        mixtures = {count: self.of_mean(count) for count in np.unique(counts).tolist()}
        size = max(mixture.n_components for mixture in mixtures.values())
        table = np.zeros((size, 3, 1 + max(mixtures)))
        table[:, 2] = 1
        for count, mixture in mixtures.items():
            columns = [mixture.proportions, mixture.centres, mixture.sds]
            table[: mixture.n_components, :, count] = np.transpose(columns)
        return table[:, :, counts]


NORMAL = ErrorDistribution.normal(np.eye(1))
