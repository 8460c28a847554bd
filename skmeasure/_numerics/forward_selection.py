"""Forward selection, for any model and any test of a further term."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

Term = TypeVar("Term", bound=Hashable)


class Evidence(NamedTuple):
    """A term enters if its statistic passes its threshold."""

    statistic: float
    threshold: float

    @property
    def margin(self) -> float:
        return self.statistic - self.threshold


@dataclass(frozen=True)
class Selection(Generic[Term]):
    #: In their order of entry, each with its evidence at that step.
    entered: dict[Term, Evidence]
    #: The candidates that were left at the last step.
    rejected: dict[Term, Evidence]

    @property
    def strongest(self) -> Evidence | None:
        """The evidence for the first term that entered, or else for the one that came closest."""
        if self.entered:
            return next(iter(self.entered.values()))
        return max(self.rejected.values(), key=lambda each: each.margin, default=None)

    def among(self, terms: Iterable[Term]) -> "Selection[Term]":
        """Keep the tests of these terms alone."""
        kept = set(terms)
        tests = self.entered, self.rejected
        return Selection(*({t: e for t, e in each.items() if t in kept} for each in tests))


def forward_select(
    test: Callable[[list[Term]], Mapping[Term, Evidence]], max_terms: float
) -> Selection[Term]:
    """Add the candidate that passes its threshold by most, for as long as one does.

    ``test`` fits the model with the terms that have entered, and gives the evidence for each of
    the rest. Its last call is with the final terms.
    """
    entered = dict[Term, Evidence]()
    while True:
        candidates = dict(test(list(entered)))
        margins = {term: evidence.margin for term, evidence in candidates.items()}
        best = max(margins, key=margins.__getitem__, default=None)
        if best is None or not margins[best] > 0 or len(entered) >= max_terms:
            return Selection(entered, candidates)
        entered[best] = candidates[best]
