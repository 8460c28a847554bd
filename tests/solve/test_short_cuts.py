"""No short cut for speed may move an estimate by more than 0.01 standard errors."""

import pytest

import skmeasure as sm
from benchmarks import designs
from benchmarks.harness import fit
from skmeasure._methods.landweber import grid
from skmeasure._model import problem
from skmeasure._solve import refinement

from ..support import estimates, squares, z_scores


def assert_unmoved(quick, careful):
    assert z_scores(quick, estimates(careful)).max() < 0.01
    assert quick.standard_errors_ == pytest.approx(careful.standard_errors_, rel=0.005)


@pytest.mark.parametrize("design", [designs.quadratic, designs.confounded])
def test_starting_from_binned_or_sampled_rows(estimator, design, monkeypatch):
    study = design(8000, 0)
    study.params["quadratic"] = squares(estimator, "x")
    monkeypatch.setattr(problem, "_PILOT_ROWS", 1000)
    quick = fit(estimator, study)
    monkeypatch.setattr(problem, "_PILOT_ROWS", 10**9)
    monkeypatch.setattr(problem, "_BIN_ROWS", 10**9)
    monkeypatch.setattr(refinement, "_FIRST_ORDER", 40)
    assert_unmoved(quick, fit(estimator, study))


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_interpolating_between_offsets_and_variances(link, monkeypatch):
    study = designs.stated_by("per row", 20_000, 0)
    study.X["z"] = study.y + 1.5 * designs.quadratic(20_000, 1, "normal").X.x
    quick = fit(sm.LandweberFridmanClassifier, study, t=4, link=link)
    for name in ("_STEP", "_LEAST_STEP", "_EXACT_INDEX_STEP", "VARIANCE_STEP"):
        monkeypatch.setattr(grid, name, getattr(grid, name) / 2)
    assert_unmoved(quick, fit(sm.LandweberFridmanClassifier, study, t=4, link=link))
