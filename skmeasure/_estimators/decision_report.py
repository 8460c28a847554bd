"""The report of the choices that a fit made from the data, which is ``decisions_``."""

from collections.abc import Sequence
from dataclasses import fields
from textwrap import wrap

from .._decision import Decision
from ..report import Report, cell_text

#: The width of the terminal that the report must fit.
_WIDTH = 100


class DecisionReport(Report):
    """The rows are too long for a line each, so they print as paragraphs under their subjects."""

    _html_cell_attributes = ' style="text-align: left"'

    @classmethod
    def of(cls, decisions: Sequence[Decision]) -> "DecisionReport":
        names = [field.name for field in fields(Decision)]
        columns = {name: [getattr(decision, name) for decision in decisions] for name in names}
        if decisions:
            title = "The choices that this fit made from the data."
        else:
            title = "This fit made no choices from the data."
        return cls([title], columns, n_labels=2)

    def _table_lines(self) -> list[str]:
        by_subject: dict[str, list[str]] = {}
        for row in zip(*self.columns.values(), strict=True):
            subject, question, answer, test, statistic, threshold, override = map(cell_text, row)
            lines = by_subject.setdefault(subject, _wrapped(subject, indent=0))
            lines += _wrapped(f"{question} {answer}", indent=2)
            evidence = ": ".join(filter(None, [test, statistic]))
            if threshold:
                evidence += f" (threshold {threshold})"
            lines += _wrapped(evidence.strip(), indent=6)
            if override:
                lines += _wrapped(f"override: {override}", indent=6)
        return [line for lines in by_subject.values() for line in (*lines, "")]

    def _table_html(self) -> str:
        return super()._table_html() if self.columns["subject"] else ""


def _wrapped(text: str, indent: int) -> list[str]:
    margin = " " * indent
    return wrap(
        text, _WIDTH, initial_indent=margin, subsequent_indent=f"{margin}  ", break_on_hyphens=False
    )
