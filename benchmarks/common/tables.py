"""Format a benchmark's results, and write them between its markers in the manual."""

import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd

DOCS = Path(__file__).parents[2] / "docs"


def markdown(title, table, digits=3):
    table = pd.DataFrame(table)

    def cell(value):
        if isinstance(value, float):
            return "" if np.isnan(value) else f"{value:.{digits}f}"
        return str(value)

    rows = [table.columns, ["---"] * table.shape[1], *table.astype(object).to_numpy()]
    lines = ["| " + " | ".join(map(cell, row)) + " |" for row in rows]
    return "\n".join([title, "", *lines]).lstrip()


def joined(values, digits=3):
    return ", ".join(f"{value:.{digits}f}" for value in values)


def two_digits(value):
    """Times vary by a third from run to run, so further digits would be noise."""
    rounded = float(f"{value:.2g}")
    return f"{rounded:.0f}" if rounded >= 10 else f"{rounded:#.2g}"


def sections(name):
    """The pages that hold a benchmark's tables, each with the text between its markers."""
    pattern = re.compile(rf"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    pages = [DOCS.parent / "README.md", *DOCS.rglob("*.md")]
    if found := [(p, m) for p in pages if (m := pattern.search(p.read_text(encoding="utf-8")))]:
        return found
    raise LookupError(f"No page has the marker <!-- {name} -->.")


def publish(name, *tables):
    """Print the tables. A run without options also writes them into the manual."""
    text = "\n\n".join(tables) + "\n"
    print(text)
    for page, old in () if sys.argv[1:] else sections(name):
        new = f"{old.string[: old.start()]}\n{text}\n{old.string[old.end() :]}"
        page.write_text(new, encoding="utf-8")
