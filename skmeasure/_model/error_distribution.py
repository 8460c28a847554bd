"""An error that is not normal, as a mixture of normals in units of its SD."""

from collections import Counter
from dataclasses import dataclass
from itertools import combinations_with_replacement
from math import factorial, prod
from typing import Any

import numpy as np
from scipy import special

from .._numerics.batched import Array
from .._numerics.maximum import MaximumLikelihood

#: The mean of more readings than this is taken as normal.
MOST_READINGS = 6
_STATED_COMPONENTS, _STATED_FLOOR, _NEGLIGIBLE = 5, 0.08, 1e-6


@dataclass(frozen=True)
class ErrorDistribution:
    proportions: Array
    means: Array
    sds: Array

    @classmethod
    def of(cls, parameters: Array, floor: float) -> "ErrorDistribution":
        """From rows of logits, means and SDs beyond a floor."""
        logits, means, roots = parameters
        return cls(special.softmax(logits), means, np.hypot(floor, roots))

    @classmethod
    def approximating(cls, distribution: Any, sign: float) -> "ErrorDistribution | None":
        """None for a normal one."""
        scores = np.linspace(-4.5, 4.5, 181)
        errors = (distribution.ppf(special.ndtr(scores)) - distribution.mean()) / distribution.std()
        if np.allclose(errors, scores, atol=1e-6):
            return None

        def law(flat: Array) -> "ErrorDistribution":
            return cls.of(flat.reshape(3, -1), _STATED_FLOOR)

        places = np.linspace(-1, 1, _STATED_COMPONENTS)
        starts = (
            [0 * places, np.interp(1.5 * places, scores, errors), 0.2 + 0.5 * places**2],
            [-2 * (places + 1), 0.1 * places, 3**places * 1.2],
        )
        maxima = [
            # The weights stand for many rows, so that the search is precise.
            MaximumLikelihood.of(
                lambda flat: law(flat).log_density(errors), np.exp(-(scores**2) / 2), start, 1e5
            )
            for start in map(np.concatenate, starts)
        ]
        best = law(max(maxima, key=lambda maximum: maximum.total).point)
        return cls(best.proportions, sign * best.means, best.sds)

    @property
    def centres(self) -> Array:
        return self.means

    @property
    def tail_sd(self) -> float:
        """The SD of a normal error that is as seldom far out."""
        beyond = np.sqrt(np.maximum(1 + np.log(self.proportions) / 8, 0))
        return float(np.max(self.sds * beyond + np.abs(self.means) / 4))

    @property
    def cumulants(self) -> tuple[float, float]:
        """About the skew and the excess kurtosis."""
        m, v = self.means, self.sds**2
        second, third, fourth = (
            self.proportions @ each
            for each in (m**2 + v, m**3 + 3 * m * v, m**4 + 6 * m**2 * v + 3 * v**2)
        )
        return float(third / second**1.5), float(fourth / second**2 - 3)

    def log_density(self, errors: Array) -> Array:
        logs = -0.5 * ((errors - self.means[:, None]) / self.sds[:, None]) ** 2
        top = logs.max(axis=0)
        return top + np.log((self.proportions / self.sds) @ np.exp(logs - top) + 1e-300)

    def quantiles(self, levels: Array) -> Array:
        errors = np.sort((self.means + np.linspace(-6, 6, 601)[:, None] * self.sds).ravel())
        below = special.ndtr((errors[:, None] - self.means) / self.sds) @ self.proportions
        return np.interp(levels, below, errors)

    def of_mean(self, count: int) -> "ErrorDistribution":
        """For the mean of this many errors, in units of its own SD."""
        if not 0 < count <= MOST_READINGS:
            return NORMAL
        draws = np.array(list(combinations_with_replacement(range(len(self.sds)), count)))
        orders = [factorial(count) / prod(map(factorial, Counter(d).values())) for d in draws]
        probabilities = orders * self.proportions[draws].prod(axis=1)
        draws, probabilities = (
            draws[probabilities > _NEGLIGIBLE],
            probabilities[probabilities > _NEGLIGIBLE],
        )
        means, variances = self.means[draws].mean(axis=1), (self.sds[draws] ** 2).mean(axis=1)
        return ErrorDistribution(
            probabilities / probabilities.sum(), means * count**0.5, np.sqrt(variances)
        )

    def by_row(self, counts: Array) -> Array:
        """Each row's proportions, means and SDs, with shape (components, 3, rows)."""
        distributions = {int(count): self.of_mean(int(count)) for count in np.unique(counts)}
        table = np.zeros(
            (max(len(law.sds) for law in distributions.values()), 3, 1 + max(distributions))
        )
        table[:, 2] = 1
        for count, law in distributions.items():
            table[: len(law.sds), :, count] = np.transpose([law.proportions, law.means, law.sds])
        return table[:, :, counts]


NORMAL = ErrorDistribution(np.ones(1), np.zeros(1), np.ones(1))
