"""Join one report for each class into a single table."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..report import Report


def joined_by_class(reports: Mapping[Any, Report]) -> Report:
    """Put the reports' rows under one another, after a column with each one's class."""
    first = next(iter(reports.values()))

    def joined(tables: list[Mapping[str, Any]]) -> dict[str, Any]:
        sizes = [len(next(iter(table.values()))) for table in tables]
        labels = [label for label, size in zip(reports, sizes, strict=True) for _ in range(size)]
        columns: dict[str, Any] = {"class": labels}
        for name, values in tables[0].items():
            cells = [cell for table in tables for cell in table[name]]
            columns[name] = np.array(cells) if isinstance(values, np.ndarray) else cells
        return columns

    formatted = [report.formatted for report in reports.values() if report.formatted]
    return Report(
        list(dict.fromkeys(line for report in reports.values() for line in report.header)),
        joined([report.columns for report in reports.values()]),
        list(dict.fromkeys(line for report in reports.values() for line in report.footer)),
        first.n_labels + 1,
        joined(formatted) if formatted else None,
    )
