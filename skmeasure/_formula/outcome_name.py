"""Name the outcome in a table or a sentence, as a formula's left side does."""

import re
from dataclasses import dataclass

from .expression import Expression

#: The name of a Cox model's column of events, where the formula computes it.
EVENT = "the event"
_TRUE = "y = 1.0 (against 0.0)"


@dataclass(frozen=True)
class OutcomeName:
    """Without a formula it has no expression, and is "y"."""

    left: Expression | None = None

    def __str__(self) -> str:
        return "y" if self.left is None else self.left.text

    @property
    def noun(self) -> str:
        """What follows "mean"."""
        return "outcome" if str(self) == "y" else str(self)

    def equal_to(self, label: object) -> str:
        """Name a class. The event of a comparison, such as x > 7, is that comparison."""
        return str(self) if self.left and self.left.is_logical else f"{self} = {label!r}"

    def restated(self, sentences: str) -> str:
        """Put it in the place of y in a summary's sentences on the outcome, or else before them."""
        if self.left is None or str(self) == "y":
            return sentences
        if self.left.function == "Surv":
            event = dict(self.left.keywords).get("event") or self.left.arguments[-1]
            return sentences.replace(f"{EVENT} = 1", OutcomeName(event).equal_to(1))
        if self.left.is_logical and _TRUE in sentences:
            return sentences.replace(_TRUE, str(self))
        named, count = re.subn(r"(?<=[ (])y(?= = | > grade| is )", lambda _: str(self), sentences)
        return named if count else f"Outcome: {self}. {sentences}"
