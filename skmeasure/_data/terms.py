"""The model's terms: their names, their standardised values, and the way back to user units."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from .._numerics.batched import Array
from .._numerics.quadratic import Monomials
from .statement import Statement

MAX_TERMS = 2000

#: The variables that a term multiplies; the intercept has none.
Term = tuple[int, ...]


def list_terms(statement: Statement, many_valued: Array) -> tuple[Term, ...]:
    """The intercept, the variables, their squares, then their interactions."""
    if isinstance(statement.squares, bool):
        squared = np.flatnonzero(many_valued).tolist()
    else:
        squared = [statement.variables_of(source)[0] for source in statement.squares]
    terms: list[Term] = [(), *((j,) for j in range(len(many_valued))), *((j, j) for j in squared)]
    for first, second in statement.interactions:
        terms.extend(product(statement.variables_of(first), statement.variables_of(second)))
    if len(terms) > MAX_TERMS:
        raise ValueError(
            f"The model has {len(terms):,} terms; the limit is {MAX_TERMS:,}. Select fewer columns."
        )
    return tuple(terms)


@dataclass(frozen=True)
class Terms:
    """Products of the standardised variables (value − centre) / scale."""

    variables: tuple[str, ...]
    products: tuple[Term, ...]
    centre: Array
    scale: Array
    #: The variables whose error the method corrects.
    corrected: tuple[int, ...]

    @cached_property
    def names(self) -> list[str]:
        def name(term: Term) -> str:
            if len(term) == 2 and term[0] == term[1]:
                return f"{self.variables[term[0]]}^2"
            return ":".join(self.variables[j] for j in term) or "intercept"

        return [name(term) for term in self.products]

    @cached_property
    def _noisy_parts(self) -> list[Term]:
        corrected = set(self.corrected)
        return [tuple(j for j in term if j in corrected) for term in self.products]

    @cached_property
    def _curved(self) -> set[int]:
        return {j for part in self._noisy_parts if len(part) == 2 for j in part}

    @cached_property
    def noisy(self) -> list[int]:
        """The corrected variables in the methods' order: the curved ones first."""
        return sorted(self.corrected, key=lambda j: j not in self._curved)

    @cached_property
    def monomials(self) -> Monomials:
        place = self.noisy.index
        pairs = tuple((place(p[0]), place(p[1])) for p in self._noisy_parts if len(p) == 2)
        return Monomials(len(self.noisy), len(self._curved), pairs)

    @cached_property
    def monomial_of(self) -> Array:
        """Each term's monomial."""
        parts = [(), *((j,) for j in self.noisy), *(p for p in self._noisy_parts if len(p) == 2)]
        place = {part: j for j, part in enumerate(parts)}
        return np.array([place[part] for part in self._noisy_parts])

    def standardised(self, values: Array) -> Array:
        result = values - self.centre[:, None]
        result /= self.scale[:, None]
        return result

    def design(self, standardised: Array, leave_out: tuple[int, ...] = ()) -> Array:
        """The terms' values, with 1 in place of the variables to leave out."""
        result = np.ones((len(self.products), standardised.shape[1]))
        for row, term in zip(result, self.products, strict=True):
            for j in term:
                if j not in leave_out:
                    row *= standardised[j]
        return result

    @cached_property
    def to_user_units(self) -> Array:
        """The matrix that turns coefficients of standardised terms into the user's."""
        place = {term: j for j, term in enumerate(self.products)}
        matrix = np.zeros((len(place),) * 2)
        for term, column in place.items():
            for kept in product([True, False], repeat=len(term)):
                lower = tuple(j for j, keep in zip(term, kept, strict=True) if keep)
                shifts = [-self.centre[j] for j, keep in zip(term, kept, strict=True) if not keep]
                matrix[place[lower], column] += np.prod(shifts) / self.scale[list(term)].prod()
        return matrix
