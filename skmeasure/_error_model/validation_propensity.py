"""A logistic regression for each row's probability of validation, given what the row recorded.

It always has the terms of the likely sampling strata: the outcome, and the recorded levels of the
validated categories. Other columns, their squares, their products with those terms, and cut-offs
enter by forward selection with score tests.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from scipy import special

from .._decision import Decision
from .._input.model_spec import OUTCOME
from .._input.sampling import Sampling
from .._model.block import BLOCK_VALUES
from .._numerics import batched
from .._numerics.batched import Array
from .._numerics.forward_selection import Evidence, Selection, forward_select
from .._numerics.multinomial import Multinomial
from .._text import listing
from .._thresholds import (
    MIN_VALIDATED_IN_CELL,
    ROWS_BESIDE_CUT_OFF,
    SELECTION_CHI2,
    TRIES_PER_CUT_OFF,
)
from .recorded import Recorded, Regressor, RegressorFactor

#: This keeps the logit of a group finite if all its rows were validated, or none.
_RIDGE = 1e-4
_MAX_SELECTED = 15


@dataclass(frozen=True)
class ValidationPropensity:
    #: The terms of the strata, and then those that were selected.
    regressors: tuple[Regressor, ...]
    fit: Multinomial
    selection: Selection[Regressor]

    @classmethod
    def of(
        cls, recorded: Recorded, validated: Array, sampling: Sampling, owners: Collection[int]
    ) -> "ValidationPropensity":
        """Fit it to rows with positive weights. ``owners`` are the validated variables."""
        weights = sampling.weights / sampling.weights.mean()
        counts = weights * np.array([~validated, validated])
        factors = recorded.factors(weights)
        strata = stratum_terms(recorded, validated, factors, owners)
        fits = []

        def test(entered: list[Regressor]) -> dict[Regressor, Evidence]:
            design = recorded.design([*strata, *entered])
            fits.append(Multinomial.of(design, counts, np.full(len(design), _RIDGE)))
            fitted = special.expit(fits[-1].coef[0] @ design)
            variances = fitted * (1 - fitted)
            if variances.sum() < 1:  # The model already separates the validated rows.
                return {}
            tests = _ScoreTests(recorded, sampling, design, weights, validated - fitted, variances)
            tried = {
                term: n for term, n in tests.candidates(factors, strata) if term not in entered
            }
            thresholds = SELECTION_CHI2 + 2 * np.log(list(tried.values()))
            evidence = map(Evidence, tests.statistics(list(tried)), thresholds)
            return dict(zip(tried, evidence, strict=True))

        selection = forward_select(test, _MAX_SELECTED)
        return cls((*strata, *selection.entered), fits[-1], selection)

    def probabilities(self, recorded: Recorded) -> Array:
        return special.expit(self.fit.coef[0] @ recorded.design(self.regressors))

    def decision(self, recorded: Recorded, subject: str, override: str = "") -> Decision:
        question = "Does the probability of validation depend on more than y and recorded levels?"
        names = listing(map(recorded.name, self.selection.entered))
        answer = f"Yes, on {names}" if names else "No"
        if self.selection.strongest is None:
            return Decision(subject, question, answer, override=override)
        statistic, threshold = self.selection.strongest
        return Decision(subject, question, answer, "score χ²", statistic, threshold, override)


def stratum_terms(
    recorded: Recorded,
    validated: Array,
    factors: dict[int, RegressorFactor],
    owners: Collection[int],
) -> list[Regressor]:
    """List the constant, y, the recorded levels, and their products with y if no cell is sparse."""
    of_outcome = [factors[j] for j in recorded.outcome if j in factors]
    if len(recorded.outcome) > 1:
        of_outcome = [factors[j] for j in recorded.outcome_terms(min_rows=1)]
    terms: list[Regressor] = [(), *((y,) for y in of_outcome)]
    for owner in owners:
        dummies = [
            factor
            for j, factor in factors.items()
            if recorded.columns[j].owner == owner and recorded.is_binary[j]
        ]
        if owner == OUTCOME or not dummies:
            continue
        terms += [(dummy,) for dummy in dummies]
        if not (of_outcome and recorded.is_binary[-1]):
            continue
        n_classes = len(of_outcome) + 1
        cells = n_classes * _groups(recorded, dummies) + _groups(recorded, of_outcome)
        sizes = np.bincount(cells, minlength=n_classes * (len(dummies) + 1))
        n_validated = np.bincount(cells, validated, len(sizes))
        if sizes.all() and (n_validated >= np.minimum(sizes, MIN_VALIDATED_IN_CELL)).all():
            terms += product(dummies, of_outcome)
    return terms


def _groups(recorded: Recorded, dummies: list[RegressorFactor]) -> Array:
    """Number the groups of rows that some dummies define."""
    is_set = [recorded.values[factor.column] > factor.centre for factor in dummies]
    return np.unique(2.0 ** np.arange(len(dummies)) @ is_set, return_inverse=True)[1]


@dataclass(frozen=True)
class _ScoreTests:
    """Score tests of further terms, at a fitted logistic regression with this design."""

    recorded: Recorded
    sampling: Sampling
    design: Array
    #: Shape (rows,), as are the next two. They have the mean 1.
    weights: Array
    residuals: Array
    variances: Array

    @cached_property
    def _whitened(self) -> Array:
        """The design, in coordinates in which its information is the identity."""
        information = batched.gram(self.design, self.weights * self.variances)
        return batched.relative_eigh(information, information)[1].T @ self.design

    def candidates(
        self, factors: dict[int, RegressorFactor], strata: list[Regressor]
    ) -> Iterator[tuple[Regressor, int]]:
        """Yield each term to test, with the number that are tried of its kind."""
        continuous = [factor for j, factor in factors.items() if not self.recorded.is_binary[j]]
        # Rows are often chosen within the classes, or within a recorded level.
        groups = [term[0] for term in strata if len(term) == 1]
        products = [(factor, factor) for factor in continuous]
        products += [(factor, by) for factor in factors.values() for by in groups if by != factor]
        cut_offs = [term for factor in continuous for term in self._best_cut_offs(factor.column)]
        yield from (((factor,), len(factors)) for factor in factors.values())
        yield from ((term, len(products)) for term in products)
        yield from ((term, len(cut_offs) * TRIES_PER_CUT_OFF) for term in cut_offs)

    def statistics(self, terms: list[Regressor]) -> Iterator[float]:
        """Yield the squared z-score of each further term."""
        size = max(1, BLOCK_VALUES // len(self.weights))
        for start in range(0, len(terms), size):
            adjusted = self.recorded.design(terms[start : start + size])
            adjusted -= adjusted @ self._informed.T @ self._whitened
            adjusted *= self.weights
            scores = self.sampling.totals(adjusted * self.residuals)
            squares = np.square(adjusted, out=adjusted)
            variances = squares @ self.variances
            if self.sampling.clusters is not None:  # They may have been validated as wholes.
                variances = np.maximum(variances, np.sum(scores**2, axis=1))
            # A score that a few rows decide has heavier tails than a normal one.
            variances += 2 * squares.max(axis=1) / 3
            yield from (scores.sum(axis=1) ** 2 / (variances + 1e-6)).tolist()

    @cached_property
    def _informed(self) -> Array:
        """The whitened design, times each row's information."""
        return np.asarray(self._whitened * (self.weights * self.variances))

    @cached_property
    def _summands(self) -> Array:
        """Shape (rows, 2 + terms): a row's score, its information, and then ``_informed``."""
        own = self.weights * np.array([self.residuals, self.variances])
        return np.vstack([own, self._informed]).T.copy()

    @cached_property
    def _classes(self) -> dict[Regressor, Array]:
        """The masks of the classes of a binary y, by their indicators."""
        y = self.recorded.values[-1]
        if not np.isin(y, (0, 1)).all():
            return {}
        is_event = RegressorFactor(self.recorded.outcome[-1])
        return {(is_event,): y == 1, (is_event._replace(centre=1, scale=-1),): y == 0}

    def _best_cut_offs(self, column: int) -> Iterator[Regressor]:
        """Yield a column's best cut-off in all the rows and, if y is binary, in each class."""
        values = self.recorded.values[column]
        order = np.argsort(-values)[: np.isfinite(values).sum()]
        groups: dict[Regressor, Array] = {(): order}
        groups |= {name: order.compress(mask[order]) for name, mask in self._classes.items()}
        margin = ROWS_BESIDE_CUT_OFF
        for group, rows in groups.items():
            if len(rows) < 2 * margin:
                continue
            # Cumulative sums down the sorted rows give the score test of every cut-off at once.
            sums = self._summands.take(rows, axis=0).cumsum(axis=0).T
            variances = sums[1] - batched.dot(sums[2:], sums[2:]) + 1
            statistics = sums[0] ** 2 / np.abs(variances)
            statistics[:-1] *= np.diff(values[rows]) < 0  # No cut-off parts equal values.
            best = margin - 1 + statistics[margin - 1 : -margin].argmax()
            yield RegressorFactor(column, cut=float(values[rows[best : best + 2]].mean())), *group
