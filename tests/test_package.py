"""The package's layout and metadata."""

import ast
import importlib.metadata
import re
from importlib.util import resolve_name
from pathlib import Path

import pytest

import skmeasure as sm

ROOT = Path(__file__).parents[1]
#: Each may import only from those before it.
LAYERS = [
    "_thresholds",
    "_decision",
    "_refusal",
    "_docstrings",
    "_progress",
    "exceptions",
    "report",
    "_numerics",
    "_text",
    "_wording",
    "_uncertain",
    "error_statements",
    "misclassified",
    "curves",
    "datasets",
    "_model",
    "_input",
    "_error_model",
    "_study",
    "_formula",
    "_solve",
    "_methods",
    "_inference",
    "_checks",
    "_estimators",
    "_pipeline",
    "_tools",
    "plots",
]
MODULES = [
    path.relative_to(ROOT)
    for path in sorted((ROOT / "skmeasure").rglob("*.py"))
    if not path.relative_to(ROOT).parts[1].startswith("__")
]


def imported_layers(path):
    package = ".".join(path.parent.parts)
    for node in ast.walk(ast.parse((ROOT / path).read_text(encoding="utf-8"))):
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        if isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{module}.{alias.name}" for alias in node.names]
        yield from (name.split(".")[1] for name in names if name.startswith("skmeasure."))


@pytest.mark.parametrize("path", MODULES, ids=str)
def test_imports_run_one_way(path):
    layer = LAYERS.index(path.parts[1].removesuffix(".py"))
    assert set(imported_layers(path)) <= set(LAYERS[: layer + 1])


def test_the_version_is_stated_alike_everywhere():
    assert importlib.metadata.version("skmeasure") == sm.__version__
    assert f"version: {sm.__version__}\n" in (ROOT / "CITATION.cff").read_text(encoding="utf-8")


def test_tools_and_plots_read_a_fit_only_through_results():
    """They use the private attributes of no object but ``self``."""
    paths = [path for path in MODULES if path.parts[1] in ("_tools", "plots")]
    private = {
        (path.name, node.attr)
        for path in paths
        for node in ast.walk(ast.parse((ROOT / path).read_text(encoding="utf-8")))
        if isinstance(node, ast.Attribute)
        and re.match("_[a-z]", node.attr)
        and ast.unparse(node.value) != "self"
        # This one is IPython's protocol.
        and node.attr != "_repr_html_"
    }
    assert ("results.py", "_fit") in private
    assert [(name, attribute) for name, attribute in private if name != "results.py"] == []
