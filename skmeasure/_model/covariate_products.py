"""Choose the squares and products of exact terms that X's mean needs, beyond the terms themselves.

They are regressors in the model for X, and not terms of the outcome model. Their factors are always
regressors too. In the shapes, k counts the variables with classical error and n the sampled rows.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from .._numerics.batched import Array
from .._numerics.forward_selection import Evidence, Selection, forward_select
from .._numerics.regression import residualize, score_test
from .._thresholds import GAPS_SELECTION_CHI2, ROWS_PER_PRODUCT, SELECTION_CHI2
from .block import Block, joined
from .problem import Problem

_MAX_SELECTED = 20
#: Of more regressors than this, the search keeps those that are most correlated with a reading.
_MAX_REGRESSORS = 60
#: The sample has at most the first number of rows. It has fewer, down to the second, to keep
#: rows × regressors² × k within the third.
_MAX_ROWS = 50_000
_MIN_ROWS = 2000
_SCREENING_WORK = 1e8
#: At each step, this many candidates pass from a rough screen to the score test.
_SHORTLIST = 12

#: The positions of two exact terms among a block's regressors, in order. A square has one twice.
Pair = tuple[int, int]


@dataclass(frozen=True)
class ProductRegressor:
    """The standardised product of two regressors.

    Each is clipped to its range in the rows with a reading, so that no curvature is extrapolated.
    """

    pair: Pair
    #: Shape (2, 1): each factor's least and greatest value.
    lows: Array
    highs: Array
    centre: float = 0.0
    scale: float = 1.0

    @classmethod
    def of(cls, pair: Pair, sample: Problem) -> "ProductRegressor":
        factors = np.hstack([group.regressors[list(pair)] for group in sample.groups])
        values = factors.prod(axis=0)
        centre = float(values @ sample.weights)
        scale = float(np.sqrt((values - centre) ** 2 @ sample.weights))
        return cls(pair, factors.min(axis=1)[:, None], factors.max(axis=1)[:, None], centre, scale)

    def __call__(self, regressors: Array) -> Array:
        first, second = np.clip(regressors[list(self.pair)], self.lows, self.highs)
        return np.asarray((first * second - self.centre) / self.scale)


def select_products(
    problem: Problem, is_candidate: Callable[[Pair], bool], has_gaps: bool
) -> Selection[Pair]:
    """Select by score tests in the regression of the readings, which has X's mean."""
    sample = problem.covariate_sample
    classical = problem.model.measurement.classical
    block = _sampled_rows(sample)
    weights = block.weights
    kept = _strongest_regressors(block, classical)
    regressors = block.regressors[kept]
    allowed = np.array([[a <= b and is_candidate((a, b)) for b in kept] for a in kept])
    if not allowed.any():
        return Selection({}, {})
    level = GAPS_SELECTION_CHI2 if has_gaps else SELECTION_CHI2
    threshold = float(sample.design_effect * (level + 2 * np.log(len(classical) * allowed.sum())))
    unexplained = block.readings[classical] - sample.regression_with_bars.slopes @ block.regressors
    ones = np.ones((1, len(block)))

    def products(pairs: list[Pair]) -> list[Array]:
        return [block.regressors[a] * block.regressors[b] for a, b in pairs]

    def test(entered: list[Pair]) -> dict[Pair, Evidence]:
        design = np.vstack([regressors, *products(entered)])
        residuals = residualize(unexplained, design, weights)  # (k, n)
        remaining = allowed.copy()
        for pair in entered:
            remaining[tuple(np.searchsorted(kept, pair))] = False
        shortlist = _screen(residuals * weights, regressors, remaining)
        if not shortlist:
            return {}
        pairs = [(kept[a], kept[b]) for _, a, b in shortlist]
        adjusted = residualize(np.array(products(pairs)), design, weights)
        evidence = dict[Pair, Evidence]()
        for (j, _, _), pair, candidate in zip(shortlist, pairs, adjusted, strict=True):
            z = score_test(residuals[j], ones[0], ones, candidate, weights)
            evidence[pair] = Evidence(z**2, threshold)
        return evidence

    spare_rows = len(sample) - len(block.regressors)
    return forward_select(test, min(_MAX_SELECTED, spare_rows // ROWS_PER_PRODUCT))


def _sampled_rows(sample: Problem) -> Block:
    """Take a seeded random sample, since evenly spaced rows could follow a pattern in the table."""
    size = min(len(sample.groups[0].regressors), _MAX_REGRESSORS)
    work_per_row = size**2 * len(sample.model.measurement.classical)
    fraction = np.clip(_SCREENING_WORK / work_per_row, _MIN_ROWS, _MAX_ROWS) / len(sample)
    generator = np.random.default_rng(0)
    # The search needs no terms, and there may be thousands.
    groups = (replace(group, factors=group.factors[:0], states=None) for group in sample.groups)
    return joined([group[generator.random(len(group)) < fraction] for group in groups])


def _strongest_regressors(block: Block, classical: Array) -> list[int]:
    """List in order the constant, and the regressors that are most correlated with a reading."""
    if len(block.regressors) <= _MAX_REGRESSORS:
        return list(range(len(block.regressors)))
    covariances = (block.readings[classical] * block.weights) @ block.regressors[1:].T
    # Both are standardised, so the covariances are about the correlations.
    order = 1 + np.argsort(-np.abs(covariances).max(axis=0))
    return sorted([0, *order[: _MAX_REGRESSORS - 1].tolist()])


def _screen(scores: Array, regressors: Array, allowed: Array) -> list[tuple[int, int, int]]:
    """Rank all the products at once, by score tests that do not adjust for the regressors.

    ``scores`` are the weighted residuals. Return the best products, each as the variable that it
    predicts most strongly and its two factors.
    """
    squares = regressors**2
    statistics = np.array(  # (k, regressors, regressors)
        [
            ((regressors * score) @ regressors.T) ** 2 / ((squares * score**2) @ squares.T + 1e-300)
            for score in scores
        ]
    )
    first, second = np.nonzero(allowed)
    statistics = statistics[:, first, second]
    best = np.argsort(-statistics.max(axis=0))[:_SHORTLIST]
    return [(int(statistics[:, i].argmax()), int(first[i]), int(second[i])) for i in best]
