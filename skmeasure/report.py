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

        head, *body = self._rows()
        frame = pd.DataFrame(body, columns=head) if formatted else pd.DataFrame(dict(self.columns))
        return frame.set_index(list(frame)[: self.n_labels])

    def _rows(self) -> list[Sequence[str]]:
        cells = [
            [name, *map(p_value_text if name == "p_value" else _cell, values)]
            for name, values in (self.formatted or self.columns).items()
        ]
        return list(
            zip(*(column for column in cells if any(column[1:]) or len(column) == 1), strict=True)
        )

    def __repr__(self) -> str:
        rows = self._rows()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = [
            "  ".join(
                cell.ljust(width) if j < self.n_labels else cell.rjust(width)
                for j, (cell, width) in enumerate(zip(row, widths, strict=True))
            ).rstrip()
            for row in rows
        ]
        return "\n".join([*self.header, "", *table, "", *self.footer]).strip()

    def _repr_html_(self) -> str:
        def tagged(tag: str, texts: Sequence[str]) -> str:
            return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)

        head, *body = self._rows()
        rows = "".join(f"<tr>{tagged('td', row)}</tr>" for row in body)
        # The classes stop a notebook from reading $ in a column name as mathematics.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore">{tagged("p", self.header)}<table>'
            f"<thead><tr>{tagged('th', head)}</tr></thead><tbody>{rows}</tbody></table>"
            f"{tagged('p', self.footer)}</div>"
        )


def p_value_text(value: Any) -> str:
    """As journals print it."""
    if np.isnan(value):
        return ""
    return "<0.001" if value < 0.001 else f"{value:.{3 if value < 0.1 else 2}f}"


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return "" if np.isnan(value) else f"{value:.4g}"
    return " ".join(str(value).splitlines())
