"""Set aside what the data cannot determine: aliased terms, and rows that are separated."""

from dataclasses import dataclass, replace

import numpy as np

from .._model.problem import Problem
from .._numerics import batched
from .._numerics.batched import Array
from .loss import Loss
from .ordinary import OrdinaryFit, maximise

#: A residual variance of the standardised y under this is rounding.
_EXACT_FIT = 1e-10
#: An exact fit does not contradict a standardised error variance under this.
_SLIGHT_ERROR = 1e-4


@dataclass(frozen=True)
class Identified:
    """A problem without the terms and rows that were set aside, and a record of those."""

    problem: Problem
    ordinary: OrdinaryFit
    #: The positions of the terms that are left, and of those that are combinations of earlier ones.
    kept: Array
    aliased: Array
    #: Shape (all terms, aliased terms): directions of the coefficients that change no row's η.
    null_space: Array
    #: Shape (all terms, any): directions along which the likelihood rises for ever.
    unbounded: Array
    #: Large finite coefficients that stand for infinity along those directions.
    at_infinity: Array
    #: A mask of the rows that are not separated, or None if none is set aside.
    rows: Array | None = None
    #: Nothing is left to correct: the noisy terms themselves separate the classes.
    completely_separated: bool = False

    @property
    def has_nothing_to_correct(self) -> bool:
        """Whether the readings separate the classes, or give y exactly with hardly any error."""
        if self.completely_separated:
            return True
        if self.problem.penalty.has_lasso:
            return False
        is_slight = self.problem.mean_error.trace() < _SLIGHT_ERROR
        is_exact = self.ordinary.dispersion < _EXACT_FIT
        return bool(is_exact and is_slight and not self.problem.misclassified)

    def apply(self, problem: Problem) -> Problem:
        """Set the same terms and rows aside in another problem, and weight its rows alike."""
        return problem.restricted(self.kept, self.rows).with_outcome_bars(self.problem.outcome_bars)


def identify(problem: Problem, tol: float, max_iter: int) -> Identified:
    n_terms = problem.n_terms
    kept, aliased, null_space = _independent(problem, np.arange(n_terms))
    reduced = problem.restricted(kept)
    ordinary = maximise(reduced, tol, max_iter)
    whole = Identified(
        reduced, ordinary, kept, aliased, null_space, null_space[:, :0], np.zeros(n_terms)
    )
    if ordinary.separated is None:
        return whole
    if problem.penalty.has_lasso:
        raise ValueError(
            "alpha is too small: under so weak an L1 penalty the terms fit the outcomes almost "
            "perfectly, and the coefficients run away. Raise alpha, or choose it by "
            "cross-validation."
        )

    # The separation is partial if the other rows have a finite fit with every basis function.
    rows = ~ordinary.separated
    if all(mask.any() for mask in problem.by_group(rows)):
        finite, infinite, unbounded = _independent(
            problem.restricted(np.arange(n_terms), rows), kept
        )
        rest = problem.restricted(finite, rows)
        refit = maximise(rest, tol, max_iter)
        has_all_functions = set(rest.model.function_of) == set(reduced.model.function_of)
        if len(infinite) and has_all_functions and refit.separated is None:
            at_infinity = unbounded @ ordinary.coef[np.isin(kept, infinite)]
            return Identified(
                rest, refit, finite, aliased, null_space, unbounded, at_infinity, rows
            )
    return replace(whole, unbounded=np.eye(n_terms)[:, kept], completely_separated=True)


def _independent(problem: Problem, terms: Array) -> tuple[Array, Array, Array]:
    """Return the terms that add to the earlier ones, the rest, and the null space of the rest."""
    # The lasso chooses among the terms that it penalises, so none of those is set aside.
    is_chosen = problem.penalty.lasso > 0
    if is_chosen[1:].all() and is_chosen.any():
        return terms, terms[:0], np.zeros((problem.n_terms, 0))
    penalty = problem.penalty.hessian + np.diag(is_chosen)
    gram = (Loss.of(problem).identifying_gram() + penalty)[np.ix_(terms, terms)]
    new = np.diag(batched.cholesky(gram[None], 1e-11)[0]) > 1e-10
    directions = np.eye(problem.n_terms)[:, terms[~new]]
    if not new.all():
        directions[terms[new]] = -np.linalg.solve(gram[np.ix_(new, new)], gram[np.ix_(new, ~new)])
    directions[is_chosen] = 0  # Rounding error there would spoil the exact zeros.
    return terms[new], terms[~new], directions
