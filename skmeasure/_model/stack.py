"""One binary problem that holds each row once for each comparison that it takes part in.

Its terms are the coefficients of all the linear predictors. In a comparison, a coefficient's factor
is its term's, times 1, −1 or 0. To a method those are interactions with an exact column, so it
solves the stack as it does any other problem.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._numerics import batched
from .._numerics.batched import Array, sums_by
from .._numerics.multinomial import log_sum_exp
from .block import Block, LatentClasses, joined
from .comparisons import Comparisons
from .latent_classes import states_of
from .outcome import Outcome
from .problem import Problem


@dataclass(frozen=True, kw_only=True)
class StackedProblem(Problem):
    """The copy of row i in its s-th comparison is numbered s × (rows of the table) + i."""

    comparisons: Comparisons
    outcome: Outcome
    #: The problem that was stacked. It keeps any terms and rows that the stack sets aside.
    table: Problem

    @classmethod
    def of(cls, problem: Problem, outcome: Outcome) -> "StackedProblem":
        """Stack a problem's rows by their classes. Its own binary y plays no part."""
        comparisons = outcome.comparisons
        assert comparisons
        model = problem.model
        layout = comparisons.layout(problem.n_terms)
        stacker = _Stacker(problem, comparisons, outcome.memberships)
        names = list(model.regressor_names)
        # X's mean differs by comparison, so the comparisons are among its regressors.
        position = problem.new_regressor_position
        names[position:position] = [
            f"the comparisons of y = {label}" for label in layout.labels[1:]
        ]
        marginal = problem.marginal and cls.of(problem.marginal, outcome)
        return cls(
            replace(
                model,
                function_of=model.function_of[layout.term_of],
                regressor_names=tuple(names),
                has_constant=layout.is_single,
                has_signed_terms=layout.has_reference,
            ),
            stacker.groups(),
            problem.penalty[layout.term_of].scaled(comparisons.penalty_share),
            problem.shrinkage,
            problem.design_effect,
            marginal=marginal,
            lacks_readings=problem.lacks_readings,
            has_differential_error=problem.has_differential_error,
            total_count=problem.total_count,
            comparisons=comparisons,
            outcome=outcome,
            table=problem,
        )

    @cached_property
    def units(self) -> Array:
        """Each row's position in the user's table."""
        return self.rows % len(self.outcome.y)

    @cached_property
    def effective_size(self) -> float:
        """A row's comparisons count as one."""
        return batched.effective_size(np.bincount(self.units, self.weights))

    @cached_property
    def n_visits(self) -> float:
        return (self.total_count or self.effective_size) / self.table.rows_per_visit

    @property
    def rows_per_visit(self) -> float:
        """Each trial counts as a row."""
        counts = self.outcome.counts
        trials = (
            1.0 if counts is None else 1 / (self.weights @ (1 / counts.sum(axis=0)[self.units]))
        )
        return self.table.rows_per_visit * trials

    def by_table_row(self, values: Array) -> tuple[Array, Array]:
        rows, positions = np.unique(self.units, return_inverse=True)
        return sums_by(positions, values), rows

    def of_table(self) -> Problem:
        """Return the table's rows that are still in the stack, with any class weights."""
        shares = 1.0 * np.isin(np.arange(len(self.outcome.y)), self.units)
        if self.comparisons.class_weights is not None:
            shares *= self.comparisons.class_weights[self.outcome.codes]

        def weighted(problem: Problem) -> Problem:
            total = problem.weights @ shares[problem.rows]
            groups = (g[np.flatnonzero(shares[g.rows])] for g in problem.groups)
            groups = (replace(g, weights=g.weights * shares[g.rows] / total) for g in groups)
            marginal = problem.marginal and weighted(problem.marginal)
            return problem.with_groups(filter(len, groups), marginal=marginal)

        return weighted(self.table)


@dataclass(frozen=True)
class _Stacker:
    problem: Problem
    comparisons: Comparisons
    #: As in ``Outcome``.
    memberships: Array

    def groups(self) -> tuple[Block, ...]:
        comparisons = self.comparisons
        rows = _with_states(self.problem.groups, np.nan)
        weights = self.memberships[:, rows.rows] * rows.weights  # (classes, rows)
        weights *= self._class_weights[:, None]
        weights /= np.sum(comparisons.sides >= 0, axis=0) @ weights.sum(axis=1)

        by_side: tuple[list[Block], list[Block]] = ([], [])
        for c in range(len(comparisons.sides)):
            for side, blocks in enumerate(by_side):
                classes = np.flatnonzero(comparisons.sides[c] == side)
                # A row is in only one of the classes on a side.
                shares = weights[classes].sum(axis=0)
                members = np.flatnonzero(shares)
                block = self._coded(rows[members], c)
                if block.states and block.states.indicators.shape[1] > 1:
                    block = replace(block, states=self._true_classes(rows[members], c, classes[0]))
                numbers = comparisons.slots[c, classes[0]] * self.memberships.shape[1] + block.rows
                blocks.append(replace(block, rows=numbers, weights=shares[members]))
        return tuple(_with_states(blocks, float(y)) for y, blocks in enumerate(by_side))

    @property
    def _class_weights(self) -> Array:
        stated = self.comparisons.class_weights
        return np.ones(len(self.memberships)) if stated is None else stated

    def _true_classes(self, block: Block, own: int, recorded: int) -> LatentClasses:
        """Share the states of a misclassified y among a row's copies. This copy is in ``own``.

        The stack needs each true class in each of its comparisons. A copy carries those of its own
        comparison and, in the pairs that lack the recorded class, that of its rival.
        """
        assert block.states
        sides = self.comparisons.sides
        is_carried = sides[own] >= 0
        others = np.flatnonzero((sides[:, recorded] < 0) & (sides[:, is_carried] >= 0).any(axis=1))
        # The copy's weight holds that of the recorded class, which gives way to the true one's.
        shares = is_carried * self._class_weights / self._class_weights[recorded]
        is_on_side = (
            sides[[own, *others], None] == np.arange(2)[:, None]
        )  # (comparisons, 2, classes)
        indicators = [(on_side * shares) @ block.states.indicators for on_side in is_on_side]
        logs = block.states.log_probabilities.swapaxes(0, 1)
        coded = [states_of(self._coded(block, c)) for c in (own, *others)]
        return replace(
            coded[0],
            factors=np.concatenate([states.factors for states in coded]),
            regressors=np.concatenate([states.regressors for states in coded]),
            indicators=np.concatenate(indicators),
            log_probabilities=np.stack([log_sum_exp(logs[side]) for side in is_on_side[0]], axis=1),
        )

    def _coded(self, block: Block, comparison: int) -> Block:
        """Give some rows one comparison's factors and regressors."""
        n_terms = self.problem.n_terms
        layout = self.comparisons.layout(n_terms)
        contrast = self.comparisons.contrasts[comparison]
        signs = np.bincount(layout.positions.ravel(), contrast.repeat(n_terms))
        indicators = np.abs(contrast[1:])

        def factors(of_terms: Array) -> Array:
            return of_terms[..., layout.term_of, :] * signs[:, None]

        def regressors(of_rows: Array) -> Array:
            places = np.full(len(indicators), self.problem.new_regressor_position)
            return np.insert(of_rows, places, indicators[:, None], axis=-2)

        states = block.states
        if states is not None:
            states = replace(
                states,
                factors=factors(states.factors),
                regressors=regressors(states.regressors),
                exact=np.vstack([states.exact, np.outer(indicators, np.ones(len(block)))]),
            )
        return replace(
            block,
            factors=factors(block.factors),
            regressors=regressors(block.regressors),
            states=states,
        )


def _with_states(blocks: list[Block] | tuple[Block, ...], y: float) -> Block:
    """Join blocks under one y, and keep their latent classes."""
    result = joined(blocks, y)
    if blocks[0].states is None:
        return result
    fields = zip(*(vars(block.states).values() for block in blocks), strict=True)
    return replace(result, states=LatentClasses(*(np.concatenate(f, axis=-1) for f in fields)))
