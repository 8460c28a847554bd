"""The report of the choices that a fit made from the data, which is ``decisions_``."""

import math
from collections.abc import Sequence
from dataclasses import fields
from textwrap import wrap

from .._decision import Decision
from ..report import Report, cell_text

#: The width of the terminal that the report must fit.
_WIDTH = 100
#: A statistic outside this range is rounding error, or a ratio to rounding error.
_SMALLEST = 1e-9
_LARGEST = 1e6


class DecisionReport(Report):
    """The rows are too long for a line each, so they print as paragraphs under their subjects."""

    @property
    def _n_left_aligned(self) -> int:
        return len(self.columns)

    @classmethod
    def of(cls, decisions: Sequence[Decision]) -> "DecisionReport":
        names = [field.name for field in fields(Decision)]
        columns = {name: [getattr(decision, name) for decision in decisions] for name in names}
        if decisions:
            title = "The choices that this fit made from the data."
        else:
            title = "This fit made no choices from the data."
        formatted = columns | {"statistic": [_statistic_text(decision) for decision in decisions]}
        return cls([title], columns, n_labels=2, formatted=formatted)

    @property
    def decisions(self) -> list[Decision]:
        return [Decision(*row) for row in zip(*self.columns.values(), strict=True)]

    def _table_lines(self) -> list[str]:
        by_subject: dict[str, list[str]] = {}
        for decision in self.decisions:
            subject = cell_text(decision.subject)
            lines = by_subject.setdefault(subject, _wrapped(subject, indent=0))
            lines += _wrapped(f"{decision.question} {decision.answer}", indent=2)
            lines += _wrapped(_evidence(decision), indent=6)
            if decision.override:
                lines += _wrapped(f"To change that, {decision.override}.", indent=6)
        return [line for lines in by_subject.values() for line in (*lines, "")]


def _statistic_text(decision: Decision) -> str:
    statistic = float(decision.statistic)
    if abs(statistic) < _SMALLEST:
        return f"under {_SMALLEST:g}" if "p-value" in decision.test else "0"
    if statistic > _LARGEST:
        return f"over {_LARGEST:,.0f}"
    if statistic < -_LARGEST:
        return f"under {-_LARGEST:,.0f}"
    return f"{statistic:,.0f}" if abs(statistic) >= 1000 else cell_text(statistic)


def _evidence(decision: Decision) -> str:
    """Give the statistic, and say on which side of its threshold it fell."""
    text = ": ".join(filter(None, [decision.test, _statistic_text(decision)]))
    excess = decision.statistic - decision.threshold
    if math.isnan(excess):
        return text
    if not excess:
        return f"{text} (at the threshold)"
    side = "above" if excess > 0 else "below"
    return f"{text} ({side} the threshold of {decision.threshold:.4g})"


def _wrapped(text: str, indent: int) -> list[str]:
    margin = " " * indent
    return wrap(
        text, _WIDTH, initial_indent=margin, subsequent_indent=f"{margin}  ", break_on_hyphens=False
    )
