"""help() is enough: every public object is in the manual, with an example that runs."""

import doctest
import inspect
from pathlib import Path

import pytest

import skmeasure as sm

from .support import EVERY, REGRESSORS, sample

PUBLIC = {name: getattr(sm, name) for name in sm.__all__ if name != "datasets"}
DATASETS = {name: getattr(sm.datasets, name) for name in sm.datasets.__all__}
METHODS = {
    method.__qualname__: method
    for cls in filter(inspect.isclass, PUBLIC.values())
    for _, method in inspect.getmembers(cls, inspect.isfunction)
    if method.__module__.startswith("skmeasure") and ">>>" in (method.__doc__ or "")
}


@pytest.mark.parametrize("name", PUBLIC | DATASETS | METHODS)
def test_the_example_prints_what_it_shows(name):
    text = inspect.getdoc((PUBLIC | DATASETS | METHODS)[name])
    test = doctest.DocTestParser().get_doctest(text, {}, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(test)
    assert attempted
    assert not failed


def test_the_manual_lists_every_name_for_numpydoc_to_validate():
    page = (Path(__file__).parents[1] / "docs" / "api.md").read_text(encoding="utf-8")
    assert [name for name in PUBLIC if f":: {name}\n" not in page] == []


@pytest.mark.parametrize("cls", [*EVERY, *REGRESSORS])
def test_an_estimator_gives_its_parameters_attributes_equation_and_source(cls):
    fitted = cls(error_variance=1e-8).fit(*sample())
    names = [name for name in vars(fitted) if name[0] != "_"]
    assert [name for name in names if f"\n{name} : " not in cls.__doc__] == []
    assert "Σᵢ" in cls.__doc__
    assert "\nReferences\n" in cls.__doc__
