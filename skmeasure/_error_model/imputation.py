"""The law of each validated value given what was recorded, by regression in the validated rows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from .._input.model_spec import OUTCOME
from .._input.readings import Readings
from .._numerics import batched
from .._numerics.batched import Array
from .._numerics.multinomial import Multinomial, log_probabilities
from .recorded import Recorded, Regressor

#: The precision of a prior on the slopes; and the rows that each further slope needs.
_RIDGE, _ROWS_A_SLOPE = 0.25, 20


@dataclass(frozen=True)
class _Levels:
    variables: list[int]
    #: Shape (levels, variables).
    values: Array
    coef: Array

    def law(self, design: Array) -> tuple[Array, Array]:
        """A few values, (values, variables, rows or 1), with their chances, (values, rows or 1)."""
        return self.values[:, :, None], np.exp(log_probabilities(self.coef, design))


@dataclass(frozen=True)
class _Quantity:
    variables: list[int]
    coef: Array
    sd: float
    limits: tuple[float, float]

    def law(self, design: Array) -> tuple[Array, Array]:
        mean = self.coef @ design
        return np.clip([[mean - self.sd], [mean + self.sd]], *self.limits), np.full((2, 1), 0.5)


@dataclass(frozen=True)
class ImputationModel:
    regressors: list[Regressor]
    #: By source.
    parts: dict[int, _Levels | _Quantity]

    @classmethod
    def of(
        cls, readings: Readings, recorded: Recorded, rows: Array, weights: Array
    ) -> "ImputationModel":
        """``recorded`` and ``weights`` are those of these rows, which are validated."""
        spec, regressors, parts = (
            readings.spec,
            _regressors(readings, recorded),
            dict[int, _Levels | _Quantity](),
        )
        design, counts = recorded.design(regressors), weights / weights.mean()
        for j, pair in readings.pairs.items():
            true, variables = pair[1, rows], [] if j == OUTCOME else list(spec.variables_of(j))
            if error := spec.misclassified.get(j):
                levels = np.arange(len(error.labels))
                coef = Multinomial.of(
                    design, counts * (true == levels[:, None]), _ridge(design)
                ).coef
                parts[j] = _Levels(variables, error.variables(levels).T, coef)
                continue
            centre = counts @ true / len(true)
            coef = np.linalg.solve(_gram(design, counts), design @ (counts * (true - centre)))
            coef[0] += centre
            sd = np.sqrt(counts @ (true - coef @ design) ** 2 / len(true))
            parts[j] = _Quantity(variables, coef, sd, (true.min(), true.max()))
        return cls(regressors, parts)

    def leverage(self, recorded: Recorded, weights: Array) -> Array:
        """Each fitted row's pull on its own guess."""
        design, counts = recorded.design(self.regressors), weights / weights.mean()
        return counts * batched.dot(design, np.linalg.solve(_gram(design, counts), design))

    def outcomes(self, recorded: Recorded) -> Array:
        """The mean of the true outcome."""
        if OUTCOME not in self.parts:
            return recorded.values[-1]
        points, probabilities = self.parts[OUTCOME].law(recorded.design(self.regressors))
        return np.sum(points[:, 0] * probabilities, axis=0)

    def versions(self, recorded: Recorded, values: Array) -> Iterator[tuple[Array, Array]]:
        """Weights, and the variables in place of these recorded ones, whose sum is a row's mean.

        One source varies at a time about the means, so the work grows only with their number.
        """
        design, means = recorded.design(self.regressors), values.copy()
        distributions = [
            (part.variables, *part.law(design)) for j, part in self.parts.items() if j != OUTCOME
        ]
        for variables, points, probabilities in distributions:
            means[variables] = (points * probabilities[:, None]).sum(axis=0)
        yield np.array([1.0 - len(distributions)]), means
        for variables, points, probabilities in distributions:
            for point, probability in zip(points, probabilities, strict=True):
                own = means.copy()
                own[variables] = point
                yield probability, own


def _ridge(design: Array) -> Array:
    return np.where(np.arange(len(design)), _RIDGE, 1e-3)


def _gram(design: Array, counts: Array) -> Array:
    return (design * counts) @ design.T + np.diag(_ridge(design)) / 10


def _regressors(readings: Readings, recorded: Recorded) -> list[Regressor]:
    """Every recorded column; and, given the rows, each reading's square and product with y."""
    columns, y = recorded.columns, len(recorded.columns) - 1
    factors = recorded.factors(np.ones(len(recorded)))
    result: list[Regressor] = [(), *((f,) for j, f in factors.items() if not columns[j].spare)]
    own = [f for j, f in factors.items() if j != y and columns[j].owner in readings.pairs]
    further: list[Regressor] = [(f, factors[y]) for f in own if y in factors]
    further += [(f, f) for f in own if not recorded.is_binary[f.column]]
    return result + further * (len(recorded) > _ROWS_A_SLOPE * (len(result) + len(further)))
