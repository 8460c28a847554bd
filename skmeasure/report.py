"""A table of results that prints as text, shows as HTML and converts to a data frame."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any, ClassVar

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

    _html_cell_attributes: ClassVar[str] = ""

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
        head = _elements("th", names, self._html_cell_attributes)
        body = "".join(
            f"<tr>{_elements('td', row, self._html_cell_attributes)}</tr>" for row in rows
        )
        return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"

    def __repr__(self) -> str:
        return "\n".join([*self.header, "", *self._table_lines(), "", *self.footer]).strip()

    def _repr_html_(self) -> str:
        content = _elements("p", self.header) + self._table_html() + _elements("p", self.footer)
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
        return "" if np.isnan(value) else f"{value:.4g}"
    return " ".join(str(value).splitlines())
