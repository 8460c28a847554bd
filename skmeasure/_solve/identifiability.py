"""Set aside what the data cannot determine: aliased terms, and rows that are separated."""

from dataclasses import dataclass

import numpy as np

from .._model.problem import Problem
from .._numerics import batched
from .._numerics.batched import Array
from .loss import Loss
from .ordinary import OrdinaryFit, maximise

_EXACT, _SLIGHT = 1e-10, 1e-4


@dataclass(frozen=True)
class Identified:
    """The part of a problem that the data determine, and the way back to the whole."""

    problem: Problem
    ordinary: OrdinaryFit
    kept: Array
    #: The terms that repeat earlier ones.
    aliased: Array
    #: Columns: directions of the coefficients that change no row's η. One for each aliased term.
    null_space: Array
    #: Columns: directions along which the likelihood rises for ever.
    unbounded: Array
    #: A finite stand-in for infinity along those directions.
    at_infinity: Array
    #: A mask of the rows that are not separated, or None if none is set aside.
    rows: Array | None = None
    #: Nothing is left to correct: the noisy terms themselves separate the classes.
    completely_separated: bool = False

    @property
    def has_nothing_to_correct(self) -> bool:
        """So too if the terms give y exactly, beside an error too slight to contradict that."""
        slight = self.problem.mean_error.trace() < _SLIGHT and not self.problem.misclassified
        return self.completely_separated or bool(self.ordinary.dispersion < _EXACT and slight)

    def apply(self, problem: Problem) -> Problem:
        return problem.restricted(self.kept, self.rows)


def identify(problem: Problem, tol: float, max_iter: int) -> Identified:
    size = problem.n_terms
    kept, aliased, null_space = _independent(problem, np.arange(size))
    reduced = problem.restricted(kept)
    ordinary = maximise(reduced, tol, max_iter)
    if ordinary.separated is None:
        return Identified(
            reduced, ordinary, kept, aliased, null_space, null_space[:, :0], np.zeros(size)
        )

    rows = ~ordinary.separated
    if all(mask.any() for mask in problem.by_group(rows)):
        left, lost, unbounded = _independent(problem.restricted(np.arange(size), rows), kept)
        rest = problem.restricted(left, rows)
        refit = maximise(rest, tol, max_iter)
        intact = set(rest.model.function_of) == set(reduced.model.function_of)
        if len(lost) and intact and refit.separated is None:
            at_infinity = unbounded @ ordinary.coef[np.isin(kept, lost)]
            return Identified(rest, refit, left, aliased, null_space, unbounded, at_infinity, rows)
    everywhere = np.eye(size)[:, kept]
    return Identified(
        reduced,
        ordinary,
        kept,
        aliased,
        null_space,
        everywhere,
        np.zeros(size),
        completely_separated=True,
    )


def _independent(problem: Problem, terms: Array) -> tuple[Array, Array, Array]:
    """Split terms into those that add something to the earlier ones and those that do not."""
    gram = (Loss.of(problem).identifying_gram() + problem.penalty.hessian)[np.ix_(terms, terms)]
    new = np.diag(batched.cholesky(gram[None], 1e-11)[0]) > 1e-10
    directions = np.eye(problem.n_terms)[:, terms[~new]]
    directions[terms[new]] = -np.linalg.solve(gram[np.ix_(new, new)], gram[np.ix_(new, ~new)])
    return terms[new], terms[~new], directions
