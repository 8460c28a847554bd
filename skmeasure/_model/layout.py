"""Where the coefficients of several linear predictors lie in one vector."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._numerics.batched import Array
from .._text import listing


@dataclass(frozen=True)
class CoefficientLayout:
    """Most models have one linear predictor. Classes have one each, and grades one for each cut."""

    #: Shape (linear predictors, terms): the position of each coefficient, which several may share.
    positions: Array
    #: Each predictor's class, or the grade below its cut.
    labels: tuple[object, ...] = ("",)
    #: How y is related to that label in the predictor's event: "=" or ">".
    relation: str = ""
    #: Whether the first predictor is subtracted from the others. Its coefficients then come last
    #: and are not reported. They are aliased unless a penalty identifies them, which lets that
    #: penalty treat all the classes alike.
    has_reference: bool = False

    @classmethod
    def single(cls, n_terms: int) -> "CoefficientLayout":
        return cls(np.arange(n_terms)[None])

    @property
    def is_single(self) -> bool:
        return len(self.positions) == 1

    @cached_property
    def term_of(self) -> Array:
        """Shape (coefficients,): the term that each multiplies."""
        result = np.zeros(self.positions.max() + 1, int)
        result[self.positions] = np.arange(self.positions.shape[1])
        return result

    @property
    def reported_predictors(self) -> range:
        return range(int(self.has_reference), len(self.positions))

    @property
    def reported(self) -> Array:
        """The positions of the coefficients that are not the reference's."""
        return np.unique(self.positions[self.reported_predictors])

    @property
    def slopes(self) -> Array:
        """The positions of the reported coefficients that are not intercepts."""
        return self.reported[self.term_of[self.reported] > 0]

    def owners(self) -> list[object]:
        """Give each coefficient its predictor's label, or "" if all the predictors share it."""
        result: list[object] = [""] * len(self.term_of)
        is_own = np.bincount(self.positions.ravel()) == 1
        for label, positions in zip(self.labels, self.positions, strict=True):
            for position in positions[is_own[positions]]:
                result[position] = label
        return result

    def names(self, term_names: list[str]) -> list[str]:
        """Name each coefficient, as in "y = b: age"."""
        return [
            term_names[term] if owner == "" else f"y {self.relation} {owner}: {term_names[term]}"
            for owner, term in zip(self.owners(), self.term_of, strict=True)
        ]

    def predictor_of(self, outcome: object) -> int:
        """Find the linear predictor of a class, or of the cut above a grade."""
        choices = [self.labels[predictor] for predictor in self.reported_predictors]
        if self.is_single:
            raise ValueError("outcome is only for a model of more than two classes. Leave it out.")
        if outcome not in choices:
            meaning = f"the grade k in P(y > k), one of {listing(choices)}"
            if self.has_reference:
                meaning = f"the class to compare with {self.labels[0]!r}, one of {listing(choices)}"
            raise ValueError(f"This needs outcome=, which is {meaning}; got {outcome!r}.")
        return self.labels.index(outcome)

    def lifted_for(self, combinations: Array, outcome: object) -> Array:
        """Apply ``lifted`` for a class, which may be None if all the classes give one result."""
        has_intercept = np.abs(combinations[:, 0]).max(initial=0) > 1e-9
        is_shared = self.is_single or not (self.has_reference or has_intercept)
        predictor = 0 if outcome is None and is_shared else self.predictor_of(outcome)
        return self.lifted(combinations, predictor)

    def lifted(self, combinations: Array, predictor: int) -> Array:
        """Turn combinations of one predictor's terms into combinations of all the coefficients."""
        if self.is_single:
            return combinations
        result = np.zeros((len(combinations), len(self.term_of)))
        result[:, self.positions[predictor]] = combinations
        if self.has_reference and predictor:
            result[:, self.positions[0]] = -combinations
        return result

    def to_user_units(self, of_terms: Array) -> Array:
        """Extend the square matrix that translates one predictor's coefficients to them all."""
        if self.is_single:
            return of_terms
        result = np.zeros((len(self.term_of),) * 2)
        for predictor, positions in enumerate(self.positions):
            result[positions] = self.lifted(of_terms, predictor)
        return result
