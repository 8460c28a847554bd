"""A table of results that prints as text, shows as HTML and converts to a data frame."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np


@dataclass(frozen=True, repr=False)
class Report:
    """A table of results, with the lines that go above and below it.

    It prints as text and shows as HTML in a notebook. ``report["estimate"]`` is one column.

    Parameters
    ----------
    header : sequence of str
        The lines above the table.
    columns : dict
        Each column's values, by its name.
    footer : sequence of str, default=()
        The lines below the table.
    n_labels : int, default=1
        How many of the first columns identify the rows.
    formatted : dict, optional
        The columns of text to print, if they are not simply the values.
    details : sequence of Report, default=()
        Further tables, which print between this one and its footer.

    Examples
    --------
    >>> import skmeasure as sm
    >>> data = sm.datasets.make_stoklosa(2000, random_state=0)
    >>> X, y = data.data, data.target
    >>> model = sm.LandweberFridmanClassifier(error_variance=0.3, quadratic=True)
    >>> model = model.fit(X, y)
    >>> model.summary()["estimate"].round(2)
    array([ 0.57,  0.98, -0.26])
    """

    header: Sequence[str]
    columns: Mapping[str, Any]
    footer: Sequence[str] = ()
    n_labels: int = 1
    formatted: Mapping[str, Sequence[str]] | None = None
    details: Sequence["Report"] = ()

    def __getitem__(self, column: str) -> Any:
        return np.asarray(self.columns[column])

    def to_frame(self, formatted: bool = False) -> Any:
        """Convert the table, which needs pandas.

        Parameters
        ----------
        formatted : bool, default=False
            Whether to give the cells as they print, for a manuscript, in place of the numbers.

        Returns
        -------
        pandas.DataFrame
            Indexed by its labels.
        """
        import pandas as pd

        if formatted:
            names, *rows = self._printed_rows()
            frame = pd.DataFrame(rows, columns=names)
        else:
            frame = pd.DataFrame(dict(self.columns))
        return frame.set_index(list(frame)[: self.n_labels])

    def _printed_rows(self) -> list[Sequence[str]]:
        """Return the row of names and then the rows of text, without the columns that are blank."""
        columns = []
        for name, values in (self.formatted or self.columns).items():
            to_text = p_value_text if name == "p_value" else cell_text
            cells = [to_text(value) for value in values]
            if any(cells) or not cells:
                columns.append([name, *cells])
        return list(zip(*columns, strict=True))

    def _table_lines(self) -> list[str]:
        rows = self._printed_rows()
        if len(rows) == 1:
            return []
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return [
            "  ".join(
                cell.ljust(width) if j < self.n_labels else cell.rjust(width)
                for j, (cell, width) in enumerate(zip(row, widths, strict=True))
            ).rstrip()
            for row in rows
        ]

    def _table_html(self) -> str:
        names, *rows = self._printed_rows()
        if not rows:
            return ""
        head = self._row_html("th", names)
        body = "".join(self._row_html("td", row) for row in rows)
        return f"<table><thead>{head}</thead><tbody>{body}</tbody></table>"

    @property
    def _n_left_aligned(self) -> int:
        return self.n_labels

    def _row_html(self, tag: str, cells: Sequence[str]) -> str:
        words = _elements(tag, cells[: self._n_left_aligned], ' style="text-align: left"')
        return f"<tr>{words}{_elements(tag, cells[self._n_left_aligned :])}</tr>"

    def __repr__(self) -> str:
        blocks = [self.header, self._table_lines(), *([repr(d)] for d in self.details), self.footer]
        return "\n\n".join("\n".join(lines) for lines in blocks if lines).strip()

    def _repr_html_(self) -> str:
        tables = self._table_html() + "".join(table._repr_html_() for table in self.details)
        content = _elements("p", self.header) + tables + _elements("p", self.footer)
        # The classes stop a notebook from reading $ in a column name as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{content}</div>'


def _elements(tag: str, texts: Sequence[str], attributes: str = "") -> str:
    """Return an HTML element for each text, which is escaped so that it stays text."""
    return "".join(f"<{tag}{attributes}>{escape(text)}</{tag}>" for text in texts)


def p_value_text(value: Any) -> str:
    """Format a p-value as journals print it."""
    if np.isnan(value):
        return ""
    if value < 0.001:
        return "<0.001"
    return f"{value:.3f}" if value < 0.1 else f"{value:.2f}"


def cell_text(value: Any) -> str:
    """Format a value on one line. NaN is left blank."""
    if isinstance(value, float):
        if np.isnan(value):
            return ""
        return f"{value:.0f}" if 1e3 <= abs(value) < 1e7 else f"{value:.4g}"
    return " ".join(str(value).splitlines())


def interval_text(
    estimate: float,
    lower: float,
    upper: float,
    is_estimable: bool = False,
    decimals: int | None = None,
) -> str:
    """Format an estimate and its limits to two decimals, or to as many as they need.

    Infinite limits mean a separated term, unless ``is_estimable`` says that its variance is finite.
    """
    if not (np.isfinite([lower, upper]).all() or is_estimable):
        return "not estimable"
    if np.isinf([lower, upper]).any():
        return f"{estimate:.3g} ({lower:.3g} to {upper:.3g})".replace("inf", "∞")
    if decimals is None:
        decimals = decimals_of(estimate, lower, upper)
    form = ".3g" if decimals > 6 or upper > 1e6 else f"z.{decimals}f"
    return f"{estimate:{form}} ({lower:{form}} to {upper:{form}})"


def decimals_of(estimate: float, lower: float, upper: float) -> int:
    """Count the decimals that an estimate with finite limits needs."""
    if upper >= 100:
        return 1 if lower < 100 else 0
    smallest = min(upper - lower, abs(estimate)) if lower > 0 else upper - lower
    return max(2, int(np.ceil(np.log10(3 / (smallest + 1e-300)))))
