"""The examples in the README and the manual run."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.common import tables
from benchmarks.manual import declared, gallery

ROOT = Path(__file__).parents[1]
RELEASE = "3573345"
# The pages that show their output run in a test of their own, which also compares it.
MANUAL = sorted(set(ROOT.glob("docs/**/*.md")) - set(gallery.PAGES))
PAGES = ["README.md", *(str(page.relative_to(ROOT)) for page in MANUAL)]


def git(*arguments):
    command = ["git", *arguments]
    if not (ROOT / ".git").exists():
        return ""
    return subprocess.run(command, cwd=ROOT, capture_output=True, encoding="utf-8").stdout


def examples(text):
    return "\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL))


EXAMPLES = {page: examples((ROOT / page).read_text(encoding="utf-8")) for page in PAGES}
# The released manual's examples are a promise. Those that it shares with today's run only once.
RELEASED = {
    page: examples(git("show", f"{RELEASE}:{page}"))
    for page in git("ls-tree", "-r", "--name-only", RELEASE).split()
    if page.endswith(".md")
}
EXAMPLES |= {f"0.2.0 {page}": code for page, code in RELEASED.items() if code != EXAMPLES.get(page)}


@pytest.mark.parametrize("page", [page for page, code in EXAMPLES.items() if code])
def test_examples_run_without_an_error_or_a_warning(page):
    exec(compile(EXAMPLES[page], page, "exec"), {"__name__": "__main__"})


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.stem, marks=pytest.mark.slow if page in gallery.GALLERY else ())
        for page in gallery.PAGES
    ],
)
def test_a_page_shows_what_its_code_prints(page):
    fresh, figures = gallery.run_page(page)
    shown = page.read_text(encoding="utf-8")
    assert fresh == shown, "Run python -m benchmarks.manual.gallery, and reread the page."
    assert all(path.exists() and figure.axes for path, figure in figures.items())


def test_stale_output_is_replaced_by_that_of_its_own_block(tmp_path):
    first = "```python\nx = 2\nprint('not shown')\n```\n\nWords.\n\n"
    second = "```python\nprint(x + 1)\n```\n\n```text\n{}\n```\n"
    page = tmp_path / "page.md"
    page.write_text(first + second.format("stale"), encoding="utf-8")
    assert gallery.run_page(page)[0] == first + second.format(3)


@pytest.mark.skipif(
    not RELEASED, reason=f"the released manual needs a git checkout that holds commit {RELEASE}"
)
def test_every_released_example_is_among_those_that_run():
    assert RELEASED["docs/tutorial.md"]
    assert set(filter(None, RELEASED.values())) <= set(EXAMPLES.values())


@pytest.mark.parametrize("name", declared.TABLES)
def test_the_declared_tables_are_current(name):
    assert {old[0].strip() for _, old in tables.sections(name)} == {declared.TABLES[name]()}


def test_the_readme_shows_what_the_command_prints():
    command = [sys.executable, "-m", "skmeasure"]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    shown = re.search(r"```text\n(.*?)\n```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)[1]
    assert "Landweber-Fridman estimator" in shown
    assert shown in printed


def test_each_benchmark_has_its_place_in_the_manual():
    source = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("benchmarks/*/*.py"))
    names = re.findall(r'publish\(\s*"(\w+)"', source)
    assert names
    assert [name for name in names if "| --- |" not in tables.sections(name)[0][1][0]] == []
