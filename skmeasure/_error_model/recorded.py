"""Everything that each row records, as regressors for the models of its validation."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._input.model_spec import OUTCOME, ModelSpec
from .._input.readings import Readings, read_if_there
from .._input.table import Table
from .._numerics.batched import Array

AUXILIARY = -2
#: A quantity is measured in units of two SDs, like a flag's range, and counts to this many.
_FARTHEST = 1.5


class RegressorFactor(NamedTuple):
    column: int
    centre: float = 0.0
    scale: float = 1.0
    #: For an indicator of the values above this.
    cut: float | None = None


#: A product of factors; the constant has none.
Regressor = tuple[RegressorFactor, ...]


class Column(NamedTuple):
    name: str
    #: The position of its source, or else OUTCOME or AUXILIARY.
    owner: int
    #: Of a misclassified source, the level that it marks.
    level: int = 0
    #: Whether it marks a reference level, and so repeats its source's other columns.
    spare: bool = False


@dataclass(frozen=True)
class Recorded:
    """The columns depend on the statement alone, and y is the last. NaN counts as a mean."""

    columns: list[Column]
    values: list[Array]

    @classmethod
    def of(cls, readings: Readings, y: Array | float | None) -> "Recorded":
        spec, count = readings.spec, len(readings)
        codes = {j: pair[0] for j, pair in readings.pairs.items()}
        y = np.broadcast_to(np.nan if y is None else 1.0 * y, count)
        return cls._built(spec, [*readings.columns, *readings.auxiliary], codes, y)

    @classmethod
    def outside(cls, spec: ModelSpec, table: Table, owner: int, codes: Array) -> "Recorded":
        """Another sample, in which one source has these recorded levels."""
        gaps, doubtful = np.full(table.shape[0], np.nan), spec.validated_predictors
        columns = [
            gaps[None] if j in doubtful or predictor.noisy else read_if_there(table, predictor)
            for j, predictor in enumerate((*spec.predictors, *spec.auxiliary))
        ]
        levels = dict.fromkeys(doubtful, gaps) | {owner: codes}
        return cls._built(spec, columns, levels, codes if owner == OUTCOME else gaps)

    @classmethod
    def _built(
        cls, spec: ModelSpec, columns: list[Array], codes: dict[int, Array], y: Array
    ) -> "Recorded":
        found, misclassified = list[tuple[Column, Array]](), spec.misclassified
        predictors = zip((*spec.predictors, *spec.auxiliary), columns, strict=True)
        for j, (predictor, own) in enumerate(predictors):
            owner = j if j < len(spec.predictors) else AUXILIARY
            if error := misclassified.get(j):
                gaps = 0 * codes[j]
                found += [
                    (Column(f"{predictor.name}[{label}]", j, k), (codes[j] == k) + gaps)
                    for k, label in enumerate(error.labels)
                    if k
                ]
                continue
            names = predictor.variables
            found += [
                (Column(name, owner), 1.0 * row) for name, row in zip(names, own, strict=False)
            ]
            if predictor.levels and len(names) > 1:
                first = Column(f"{predictor.name}[{predictor.levels[0]}]", owner, spare=True)
                found.append((first, 1.0 - own.sum(axis=0)))
        found.append((Column("the outcome", OUTCOME, 1), y))
        return cls([column for column, _ in found], [values for _, values in found])

    def __len__(self) -> int:
        return len(self.values[-1])

    def __getitem__(self, rows: Array) -> "Recorded":
        return Recorded(self.columns, [values[rows] for values in self.values])

    def then(self, other: "Recorded") -> "Recorded":
        return Recorded(self.columns, list(map(np.append, self.values, other.values)))

    def at_level(self, owner: int, level: int) -> "Recorded":
        """As if every row had recorded this level of a misclassified source."""
        values = [
            np.full(len(self), float(column.level == level)) if column.owner == owner else own
            for column, own in zip(self.columns, self.values, strict=True)
        ]
        return Recorded(self.columns, values)

    @cached_property
    def is_binary(self) -> list[bool]:
        """Which columns have no third value."""
        return [
            not ((own > np.fmin.reduce(own)) & (own < np.fmax.reduce(own))).any()
            for own in self.values
        ]

    def factors(self, weights: Array) -> dict[int, RegressorFactor]:
        """Each column that varies, standardised."""
        result = {}
        for j, values in enumerate(self.values):
            known = np.isfinite(values)
            if known.any() and (spread := np.ptp(own := values[known])):
                centre = float(np.average(own, weights=weights[known]))
                sd = np.sqrt(np.average((own - centre) ** 2, weights=weights[known]))
                result[j] = RegressorFactor(
                    j, centre, float(spread if self.is_binary[j] else 2 * sd)
                )
        return result

    def design(self, regressors: list[Regressor] | tuple[Regressor, ...]) -> Array:
        result = np.ones((len(regressors), len(self)))
        for row, regressor in zip(result, regressors, strict=True):
            for column, centre, scale, cut in regressor:
                values = self.values[column]
                if cut is None:
                    row *= np.nan_to_num(np.clip((values - centre) / scale, -_FARTHEST, _FARTHEST))
                else:
                    row *= values > cut
        return result

    def name(self, regressor: Regressor) -> str:
        return " × ".join(
            self.columns[f.column].name + ("" if f.cut is None else f" > {f.cut:.4g}")
            for f in regressor
        )
