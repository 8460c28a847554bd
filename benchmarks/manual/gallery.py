"""Run the pages that show their results, and write their printed output and their figures.

A block of text directly after a block of code holds what that code prints. In the gallery, an image
directly after either is the last figure that the code drew. Name pages to run only those.
"""

import io
import re
import sys
from contextlib import redirect_stdout
from pathlib import Path

import matplotlib.pyplot as plt

from ..common.tables import DOCS

GALLERY = sorted((DOCS / "gallery").glob("*.md"))
OTHERS = [
    "tutorial.md",
    "checks.md",
    "how-to/categories.md",
    "how-to/classes.md",
    "how-to/confounder.md",
    "how-to/curves.md",
    "how-to/effects.md",
    "how-to/errors.md",
    "how-to/formulas.md",
    "how-to/limits-and-zeros.md",
    "how-to/other-models.md",
    "how-to/penalties.md",
    "how-to/pipelines.md",
    "how-to/prediction.md",
    "how-to/regression.md",
    "how-to/subjects.md",
    "how-to/substudies.md",
    "how-to/survival.md",
    "how-to/two-phase.md",
    "how-to/uncertainty.md",
]
PAGES = [*GALLERY, *(DOCS / name for name in OTHERS)]
STEP = re.compile(
    r"```python\n(?P<code>.*?)```\n"
    r"(?:\n```text\n(?P<printed>.*?)```\n)?"
    r"(?:\n!\[[^]]*\]\((?P<image>[^)]*)\)\n)?",
    re.DOTALL,
)


def run_code(code, names):
    """Run one block among the names that the earlier ones left, and return what it prints."""
    with redirect_stdout(io.StringIO()) as output:
        exec(code, names)
    return "".join(line.rstrip() + "\n" for line in output.getvalue().splitlines())


def run_page(page):
    """The page's text with fresh output, and its figures by the paths of their images."""
    names, figures = {"__name__": "__main__"}, {}

    def refresh(step):
        printed = run_code(step["code"], names)
        if step["image"] and page in GALLERY:
            figures[page.parent / step["image"]] = plt.gcf()
        if step["printed"] is None:
            return step[0]
        before = step.string[step.start() : step.start("printed")]
        after = step.string[step.end("printed") : step.end()]
        return before + printed + after

    return STEP.sub(refresh, page.read_text(encoding="utf-8")), figures


if __name__ == "__main__":
    for page in [Path(name).resolve() for name in sys.argv[1:]] or PAGES:
        text, figures = run_page(page)
        page.write_text(text, encoding="utf-8")
        for path, figure in figures.items():
            figure.savefig(path, dpi=90)
        plt.close("all")
