"""The examples in the README and the manual run."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
EXAMPLES = {
    str(page.relative_to(ROOT)): blocks
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))
}


@pytest.mark.parametrize("page", EXAMPLES)
def test_examples_run_without_an_error_or_a_warning(page):
    exec(compile("\n".join(EXAMPLES[page]), page, "exec"), {"__name__": "__main__"})


def test_the_readme_shows_what_the_command_prints():
    command = [sys.executable, "-m", "skmeasure"]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    rows = [line for line in printed.splitlines() if re.match(r"(term|radius|texture) ", line)]
    assert len(rows) == 3
    assert set(rows) <= set((ROOT / "README.md").read_text(encoding="utf-8").splitlines())
