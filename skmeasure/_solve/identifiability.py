"""Set aside what the data cannot determine: redundant terms, and rows that are separated."""

from dataclasses import dataclass

import numpy as np

from .._model.problem import Problem
from .._numerics import batched
from .._numerics.batched import Array
from .ordinary import OrdinaryFit, maximise


@dataclass(frozen=True)
class Identified:
    """A problem whose ordinary fit exists, short of complete separation, and the way back from it."""

    problem: Problem
    ordinary: OrdinaryFit
    kept: Array
    #: The terms that repeat earlier ones.
    redundant: Array
    #: Columns: directions of the coefficients that change no row's η. One a redundant term.
    neutral: Array
    #: Columns: directions along which the likelihood rises for ever.
    unbounded: Array
    #: A finite stand-in for infinity along those directions.
    far: Array
    #: A mask of the rows that are not separated, or None if none is set aside.
    rows: Array | None = None
    #: Nothing is left to correct: the noisy terms themselves separate the classes.
    completely_separated: bool = False

    def apply(self, problem: Problem) -> Problem:
        return problem.restricted(self.kept, self.rows)


def identify(problem: Problem, tol: float, max_iter: int) -> Identified:
    size = len(problem.penalty)
    kept, redundant, neutral = _independent(problem, np.arange(size))
    reduced = problem.restricted(kept)
    ordinary = maximise(reduced, problem.model.link, tol, max_iter)
    if ordinary.separated is None:
        return Identified(
            reduced, ordinary, kept, redundant, neutral, neutral[:, :0], np.zeros(size)
        )

    rows = ~ordinary.separated
    if all(mask.any() for mask in np.split(rows, [len(problem.groups[0])])):
        left, lost, unbounded = _independent(problem.restricted(np.arange(size), rows), kept)
        rest = problem.restricted(left, rows)
        refit = maximise(rest, problem.model.link, tol, max_iter)
        intact = set(rest.model.monomial_of) == set(reduced.model.monomial_of)
        if len(lost) and intact and refit.separated is None:
            far = unbounded @ ordinary.coef[np.isin(kept, lost)]
            return Identified(rest, refit, left, redundant, neutral, unbounded, far, rows)
    everywhere = np.eye(size)[:, kept]
    return Identified(
        reduced,
        ordinary,
        kept,
        redundant,
        neutral,
        everywhere,
        np.zeros(size),
        completely_separated=True,
    )


def _independent(problem: Problem, terms: Array) -> tuple[Array, Array, Array]:
    """Split terms into those that add something to the earlier ones and those that do not."""
    gram = (problem.gram + np.diag(problem.penalty))[np.ix_(terms, terms)]
    new = np.diag(batched.cholesky(gram[None], 1e-11)[0]) > 1e-10
    directions = np.eye(len(problem.penalty))[:, terms[~new]]
    directions[terms[new]] = -np.linalg.solve(gram[np.ix_(new, new)], gram[np.ix_(new, ~new)])
    return terms[new], terms[~new], directions


def lone_separators(problem: Problem) -> Array:
    """A mask of the terms that split the classes on their own."""
    (low0, high0), (low1, high1) = (
        (
            np.min([d.min(axis=1) for block, d in problem.designs if block.sign == sign], axis=0),
            np.max([d.max(axis=1) for block, d in problem.designs if block.sign == sign], axis=0),
        )
        for sign in (-1, 1)
    )
    varies = np.minimum(low0, low1) < np.maximum(high0, high1)
    return varies & ((high0 <= low1) | (high1 <= low0))
