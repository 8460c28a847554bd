"""Independent Bernoulli variables given their sum, in many sets at once.

A set of n rows with the odds r has k of them chosen. A subset's probability is the product of its
odds over eₖ, the elementary symmetric polynomial of the odds. Taken row by row, the choice is a
Markov chain whose state is the number j still to be chosen. It takes a row with the probability
r / (r + Rⱼ), where Rⱼ = eⱼ / eⱼ₋₁ among the later rows.

The polynomials overflow in a large set, but their ratios do not, and the recursion for the ratios
subtracts nothing. It costs n × k, so the rarer outcome counts as chosen.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .batched import Array

#: A row whose log odds are this far from the k-th largest is certain to be taken, or to be passed.
_CERTAIN = 300.0
#: Sets share a batch if their sizes, and their numbers chosen, are within this factor.
_PADDING = 1.5
#: A batch has at most this many rows × states × sets, to bound the memory, unless it is one set.
_BATCH_CELLS = 4_000_000
#: It has at most this many states × sets, so that a step's arrays stay within the cache.
_STEP_CELLS = 8192


class _Batch(NamedTuple):
    """Sets of about one size. The shorter are padded with rows that cannot be chosen."""

    #: Shape (rows, sets): the rows' positions, and a mask of those that are not padding.
    rows: Array
    is_real: Array
    #: Shape (sets,): the number chosen, and 1 if those are the successes or −1 if the failures.
    counts: Array
    signs: Array


class _Chain:
    """The chain of one batch, given its log odds of being chosen: (rows, sets)."""

    def __init__(self, log_odds: Array, counts: Array) -> None:
        n_rows, n_sets = log_odds.shape
        states = np.arange(1, counts.max() + 1)[:, None]
        level = np.sort(log_odds, axis=0)[-counts, np.arange(n_sets)]
        log_odds = log_odds - level
        odds = np.exp(np.clip(log_odds, -_CERTAIN, _CERTAIN))
        #: Shape (rows, states, sets): the probability of taking a row with 1, 2, … still to choose.
        self.takes = np.empty((n_rows, len(states), n_sets))
        ratios = np.zeros((len(states), n_sets))
        for i in reversed(range(n_rows)):
            totals = ratios + odds[i]
            np.divide(odds[i], totals, out=self.takes[i])
            totals[1:] *= ratios[:-1] / totals[:-1]
            ratios = totals
        #: Shape (states, sets): the distribution of the first state.
        self.start = 1.0 * (states == counts)
        clipped = np.maximum(log_odds - _CERTAIN, 0).sum(axis=0)
        log_polynomials = np.log(np.where(states <= counts, ratios, 1)).sum(axis=0)
        #: Shape (sets,): log eₖ.
        self.log_normaliser = log_polynomials + clipped + counts * level

    def flows(self) -> Array:
        """Shape (rows, states, sets): the probability of meeting a row in a state and taking it."""
        flows = np.empty_like(self.takes)
        occupancy = self.start.copy()
        for takes, flow in zip(self.takes, flows, strict=True):
            np.multiply(occupancy, takes, out=flow)
            occupancy -= flow
            occupancy[:-1] += flow[1:]
        return flows

    def covariances(self, values: Array) -> Array:
        """Give the covariance of each row's indicator with the sum of the chosen rows' values.

        Both the values and the result have the shape (rows, columns, sets).
        """
        flows = self.flows()
        products = np.empty_like(values)
        # The sum over the earlier rows times the indicator of each state, in expectation.
        earlier = np.zeros((values.shape[1], *self.start.shape))
        for i, takes in enumerate(self.takes):
            taken = earlier * takes
            earlier -= taken
            taken += values[i, :, None] * flows[i]
            earlier[:, :-1] += taken[:, 1:]
            products[i] = np.einsum("cjs->cs", taken)
        # The expected sum over the later rows, given each state from 0.
        later = np.zeros((values.shape[1], 1 + len(self.start), values.shape[2]))
        for i in reversed(range(len(values))):
            products[i] += np.einsum("cjs,js->cs", later[:, :-1], flows[i])
            change = later[:, :-1] - later[:, 1:]
            change += values[i, :, None]
            change *= self.takes[i]
            later[:, 1:] += change
        means = np.einsum("cjs,js->cs", later[:, 1:], self.start)
        return products - flows.sum(axis=1)[:, None] * means


@dataclass(frozen=True)
class ConditionalBernoulli:
    """The distribution of the outcomes, given each set's number of successes."""

    #: Shape (rows,): the observed outcomes.
    successes: Array
    #: The sets that have both outcomes. Every other row's outcome is certain.
    batches: tuple[_Batch, ...]

    @classmethod
    def of(cls, sets: Array, successes: Array, members: Array) -> "ConditionalBernoulli":
        """``sets`` numbers each row's set, in order. Only the mask ``members`` count as in it."""
        rows = np.flatnonzero(members)
        sizes = np.bincount(sets[rows])
        totals = np.bincount(sets[rows], successes[rows]).astype(int)
        counts = np.minimum(totals, sizes - totals)
        firsts = sizes.cumsum() - sizes
        batches = []
        for batch in _similar_sets(sizes, counts):
            places = np.arange(sizes[batch].max())[:, None]
            is_real = places < sizes[batch]
            positions = rows[firsts[batch] + np.where(is_real, places, 0)]
            signs = np.where(counts[batch] == totals[batch], 1, -1)
            batches.append(_Batch(positions, is_real, counts[batch], signs))
        return cls(successes, tuple(batches))

    def _chains(self, log_odds: Array) -> Iterator[tuple[_Batch, _Chain]]:
        for batch in self.batches:
            signed = np.where(batch.is_real, batch.signs * log_odds[batch.rows], -np.inf)
            yield batch, _Chain(signed, batch.counts)

    def evaluate(self, log_odds: Array) -> tuple[Array, Array]:
        """Return each row's probability of success, and its part of its set's log-likelihood."""
        probabilities = self.successes.astype(float)
        logs = np.zeros(len(log_odds))
        for (rows, is_real, _, signs), chain in self._chains(log_odds):
            chosen = chain.flows().sum(axis=1)
            probabilities[rows[is_real]] = np.where(signs > 0, chosen, 1 - chosen)[is_real]
            was_chosen = is_real & (self.successes[rows] == (signs > 0))
            numerators = signs * log_odds[rows].sum(axis=0, where=was_chosen)
            logs[rows[0]] = numerators - chain.log_normaliser
        return np.clip(probabilities, 0, 1), logs

    def times_covariance(self, values: Array, log_odds: Array) -> Array:
        """Multiply values, of shape (columns, rows), by the outcomes' covariance matrix."""
        result = np.zeros(values.shape)
        for (rows, is_real, _, _), chain in self._chains(log_odds):
            padded = values[:, rows]
            # A set's sum is fixed, so centring changes nothing but the rounding.
            padded -= padded.mean(axis=1, keepdims=True)
            covariances = chain.covariances(np.ascontiguousarray(padded.swapaxes(0, 1)))
            result[:, rows[is_real]] = covariances.swapaxes(0, 1)[:, is_real]
        return result


def _similar_sets(sizes: Array, counts: Array) -> Iterator[Array]:
    """Split the sets that have something to choose into batches."""
    sets = np.flatnonzero(counts)
    size_classes, count_classes = (np.log([sizes[sets], counts[sets]]) // np.log(_PADDING)).astype(
        int
    )
    classes = size_classes * (count_classes.max(initial=0) + 1) + count_classes
    for each in np.unique(classes):
        similar = sets[classes == each]
        step_cells = min(_STEP_CELLS, _BATCH_CELLS // sizes[similar].max())
        length = max(step_cells // counts[similar].max(), 1)
        yield from np.split(similar, range(length, len(similar), length))
