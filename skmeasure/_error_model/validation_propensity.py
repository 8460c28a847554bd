"""Each row's chance of having been validated, from the outcome and what was recorded.

The logistic model always has the cells of the outcome and the validated categories. Other columns,
their squares, their products with those and cut-offs enter where the rows show them.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from .._input.model_spec import OUTCOME
from .._input.sampling import Sampling
from .._numerics import batched
from .._numerics.batched import Array
from .._numerics.multinomial import Multinomial
from .._thresholds import MIN_VALIDATED_IN_CELL, SELECTION_CHI2
from .recorded import Recorded, Regressor, RegressorFactor

#: It keeps the logit of a group finite if all its rows were validated, or none.
_RIDGE = 1e-4
#: A regressor enters at this squared z-score, plus twice the log of the number tried. A search for
#: a cut-off counts as this many tries.
_CUT_TRIES = 30
#: A cell has its own chance if it has this many validated rows. A cut-off leaves this many.
_LEAST_CUT_OFF = 20
_MOST_ENTERED = 15


@dataclass(frozen=True)
class ValidationPropensity:
    regressors: tuple[Regressor, ...]
    fit: Multinomial
    #: How many of the first regressors were not tested.
    n_cells: int

    @classmethod
    def of(
        cls, recorded: Recorded, validated: Array, sampling: Sampling, owners: Collection[int]
    ) -> "ValidationPropensity":
        """``owners`` are the validated sources. Every row has weight."""
        counts = sampling.weights / sampling.weights.mean()
        factors = recorded.factors(counts)
        regressors = cells(recorded, validated, factors, owners)
        n_cells = len(regressors)
        while True:
            design = recorded.design(regressors)
            labels = counts * np.array([~validated, validated])
            fit = Multinomial.of(design, labels, np.full(len(design), _RIDGE))
            probabilities = special.expit(fit.coef[0] @ design)
            search = _Search(
                recorded,
                design,
                counts,
                validated - probabilities,
                probabilities * (1 - probabilities),
            )
            best = search.best(factors, regressors[:n_cells], sampling)
            if best is None or len(regressors) == n_cells + _MOST_ENTERED:
                return cls(tuple(regressors), fit, n_cells)
            regressors.append(best)

    def at(self, recorded: Recorded) -> Array:
        return special.expit(self.fit.coef[0] @ recorded.design(self.regressors))


def cells(
    recorded: Recorded,
    validated: Array,
    factors: dict[int, RegressorFactor],
    owners: Collection[int],
) -> list[Regressor]:
    """The constant, y, the recorded levels, and their products with y if no cell is sparse."""
    y = len(recorded.columns) - 1
    is_class = y in factors and recorded.is_binary[y]
    result: list[Regressor] = [(), *([(factors[y],)] if y in factors else [])]
    for owner in (each for each in owners if each != OUTCOME):
        own = [j for j in factors if recorded.columns[j].owner == owner and recorded.is_binary[j]]
        result += [(factors[j],) for j in own]
        if own and is_class:
            cell = (recorded.values[y] > factors[y].centre) + sum(
                2 * k * (recorded.values[j] > factors[j].centre) for k, j in enumerate(own, 1)
            )
            rows, seen = (
                np.bincount(cell.astype(int), each, 2 * len(own) + 2) for each in (None, validated)
            )
            if rows.all() and (seen >= np.minimum(rows, MIN_VALIDATED_IN_CELL)).all():
                result += [(factors[j], factors[y]) for j in own]
    return result


@dataclass(frozen=True)
class _Search:
    """Score tests of further regressors."""

    recorded: Recorded
    design: Array
    counts: Array
    residuals: Array
    variances: Array

    def best(
        self, factors: dict[int, RegressorFactor], cells: list[Regressor], sampling: Sampling
    ) -> Regressor | None:
        if self.variances.sum() < 1:
            return None
        whitened = self._whitened()
        simple = [((f,), 1) for f in factors.values()]
        quantities = [f for j, f in factors.items() if not self.recorded.is_binary[j]]
        # Rows are often chosen within the classes, or within a recorded level.
        groups = [cell for cell in cells if len(cell) == 1]
        further = [((f, f), 1) for f in quantities]
        further += [
            ((f, *g), 1) for f in factors.values() for g in groups if g[0].column != f.column
        ]
        cuts = [(cut, _CUT_TRIES) for f in quantities for cut in self._cuts(f.column, whitened)]
        margins = {
            regressor: self._statistic(regressor, whitened, sampling)
            - 2 * np.log(len(family) * tries)
            for family in (simple, further, cuts)
            for regressor, tries in family
        }
        best = max(margins, key=margins.__getitem__, default=None)
        return best if best and margins[best] > SELECTION_CHI2 else None

    def _whitened(self) -> Array:
        information = (self.design * (self.counts * self.variances)) @ self.design.T
        return batched.relative_eigh(information, information)[1].T @ self.design

    def _statistic(self, regressor: Regressor, whitened: Array, sampling: Sampling) -> float:
        own = self.recorded.design([regressor])[0]
        own = self.counts * (own - whitened @ (own * self.counts * self.variances) @ whitened)
        # The model's variance is too small for a few rows, and for clusters validated as wholes.
        parts = sampling.totals(own * self.residuals)
        observed = parts @ parts if sampling.clusters is not None else 0.0
        noise = max(own**2 @ self.variances, observed) + 2 * np.abs(own).max() ** 2 / 3
        return float(parts.sum() ** 2 / (noise + 1e-6))

    def _cuts(self, column: int, whitened: Array) -> Iterator[Regressor]:
        """The best cut-off of a column in all the rows, and in each class."""
        values, y = self.recorded.values[column], len(self.recorded.columns) - 1
        order = np.argsort(-values)[: np.isfinite(values).sum()]
        events = self.recorded.values[y][order] > 0
        classes = [
            (order[events], (RegressorFactor(y),)),
            (order[~events], (RegressorFactor(y, 1, -1),)),
        ]
        for rows, within in [
            (order, ()),
            *classes * bool(np.isin(self.recorded.values[y], (0, 1)).all()),
        ]:
            if len(rows) < 2 * _LEAST_CUT_OFF:
                continue
            information = (self.counts * self.variances)[rows]
            explained = np.cumsum(whitened[:, rows] * information, axis=1)
            noise = np.cumsum(information) - batched.dot(explained, explained) + 1
            statistics = np.cumsum((self.counts * self.residuals)[rows]) ** 2 / np.abs(noise)
            statistics[:-1] *= np.diff(values[rows]) < 0
            place = _LEAST_CUT_OFF - 1 + statistics[_LEAST_CUT_OFF - 1 : -_LEAST_CUT_OFF].argmax()
            yield (
                RegressorFactor(column, cut=float(values[rows[place : place + 2]].mean())),
                *within,
            )
