"""No short cut for speed may move an estimate by more than 0.01 standard errors."""

import numpy as np
import pytest

import skmeasure as sm
from benchmarks.common import designs, regression_designs
from benchmarks.common.cohort_tables import confounded
from benchmarks.common.harness import fit
from skmeasure._methods.landweber import grid, grid_axes, iteration_selector
from skmeasure._methods.landweber.grid_rows import GridRows
from skmeasure._methods.likelihood import method as likelihood
from skmeasure._model import pilot
from skmeasure._solve import refinement

from ..support import estimates, squares, z_scores


def assert_unmoved(quick, careful):
    assert z_scores(quick, estimates(careful)).max() < 0.01
    assert quick.standard_errors_ == pytest.approx(careful.standard_errors_, rel=0.005)


@pytest.mark.parametrize("design", [designs.quadratic, designs.confounded])
def test_starting_from_binned_or_sampled_rows(estimator, design, monkeypatch):
    study = design(8000, 0)
    study.params["quadratic"] = squares(estimator, "x")
    monkeypatch.setattr(pilot, "_PILOT_ROWS", 1000)
    quick = fit(estimator, study)
    monkeypatch.setattr(pilot, "_PILOT_ROWS", 10**9)
    monkeypatch.setattr(pilot, "_MIN_BINNED_ROWS", 10**9)
    monkeypatch.setattr(refinement, "_FIRST_ORDER", 40)
    assert_unmoved(quick, fit(estimator, study))


@pytest.mark.slow
@pytest.mark.parametrize("link", ["logit", "probit"])
def test_interpolating_between_offsets_and_variances(link, monkeypatch):
    study = designs.stated_by("per row", 20_000, 0)
    study.X["z"] = study.y + 1.5 * designs.quadratic(20_000, 1, "normal").X.x
    quick = fit(sm.LandweberFridmanClassifier, study, t=4, link=link)
    for name in ("_STEP", "_MIN_STEP", "_EXACT_INDEX_STEP", "_VARIANCE_STEP"):
        monkeypatch.setattr(grid_axes, name, getattr(grid_axes, name) / 2)
    assert_unmoved(quick, fit(sm.LandweberFridmanClassifier, study, t=4, link=link))


@pytest.mark.parametrize(
    ("cls", "study"),
    [
        (sm.LandweberFridmanClassifier, designs.curved(4000, 0, "4 knots")),
        (sm.LandweberFridmanRegressor, regression_designs.curved("normal", "skewed", 2000, 0)),
    ],
)
def test_summing_rows_that_share_eta(cls, study, monkeypatch):
    quick = fit(cls, study)
    monkeypatch.setattr(GridRows, "shares_eta", False)
    assert_unmoved(quick, fit(cls, study))


def test_trimming_the_index_and_borrowing_grids_for_the_standard_errors(monkeypatch):
    study = confounded(600, "Validation", spline=True)
    study.params = {name: study.model.get_params()[name] for name in ("error_variance", "curves")}
    lenders = []

    def borrow(borrower, base, borrow=grid.Grid._borrow):
        lenders.append(base)
        borrow(borrower, base)

    monkeypatch.setattr(grid.Grid, "_borrow", borrow)
    quick = fit(sm.LandweberFridmanClassifier, study)
    assert lenders
    monkeypatch.setattr(grid.Grid, "_is_near", lambda *_: False)
    monkeypatch.setattr(grid, "trimmed", lambda axis, *_: axis)
    assert_unmoved(quick, fit(sm.LandweberFridmanClassifier, study))


def test_a_last_newton_step_gives_the_root_on_the_grid(monkeypatch):
    study = designs.curved(1000, 0, "4 knots")
    quick = fit(sm.LandweberFridmanClassifier, study)
    monkeypatch.setattr(iteration_selector, "_NEWTON_GAIN", 1)
    careful = fit(sm.LandweberFridmanClassifier, study)
    assert quick.n_iter_ < careful.n_iter_
    assert z_scores(quick, estimates(careful)).max() < 1e-6


def test_climbing_the_likelihood_on_fewer_nodes(monkeypatch):
    study = designs.many_columns(600, 0, squared=2, linear=1)
    quick = fit(sm.LikelihoodClassifier, study)
    monkeypatch.setattr(likelihood, "_MANY_NODES", 10**9)
    assert_unmoved(quick, fit(sm.LikelihoodClassifier, study))


@pytest.mark.slow
def test_a_coarse_grid_gives_up_only_where_the_fine_one_does(monkeypatch):
    """With a strong bend the closed form loses its root, and the grid may or may not have one."""

    def answer(seed):
        generator = np.random.default_rng(seed)
        x = generator.standard_normal((500, 1))
        y = designs.outcomes(generator, 2 * x[:, 0] - 3 * x[:, 0] ** 2)
        model = sm.LandweberFridmanClassifier(error_variance=0.55, quadratic=True, stabilize=False)
        try:
            return estimates(model.fit(generator.normal(x, 0.55), y)).tolist()
        except sm.NoSolutionError:
            return None

    def screen(*given, refuse=iteration_selector.IterationSelector._refuse_without_coarse_root):
        passed.append(False)
        refuse(*given)
        passed[-1] = True

    careful, passed = list(map(answer, range(6))), []
    monkeypatch.setattr(iteration_selector, "_MIN_ROWS_TO_SCREEN", 0)
    monkeypatch.setattr(iteration_selector.IterationSelector, "_refuse_without_coarse_root", screen)
    assert list(map(answer, range(6))) == careful
    assert set(passed) == {True, False}


@pytest.mark.parametrize("rare", ["a", "z"], ids=["the reference", "another level"])
def test_sampled_rows_keep_a_rare_category(rare, monkeypatch):
    study = designs.quadratic(6000, 0, link="probit")
    rows = [*study.y.nonzero()[0][1:4], *(1 - study.y).nonzero()[0][1:4]]
    study.X["site"] = ["m", "n"] * 3000
    study.X.loc[rows, "site"] = rare
    careful = fit(sm.LandweberFridmanClassifier, study)
    monkeypatch.setattr(pilot, "_PILOT_ROWS", 600)
    assert_unmoved(fit(sm.LandweberFridmanClassifier, study), careful)


@pytest.mark.parametrize(
    "terms",
    [{}, {"quadratic": True}, {"curves": {0: sm.Spline(4)}}, {"curves": {0: sm.Steps([0])}}],
)
def test_a_prediction_does_not_depend_on_how_many_rows_come_with_it(terms):
    """Many rows are interpolated, and a few take the mixture's components in one pass."""
    data = sm.datasets.make_stoklosa(12_000, distribution="skewed", random_state=0)
    model = sm.LikelihoodClassifier(error_variance=0.3, n_components=2, **terms)
    model.fit(data.data[:500], data.target[:500])
    X = data.data.copy()
    for first in (X[0, 0], 1e6):  # An outlier leaves the table too coarse to use.
        X[0] = first
        plain = model.decision_function(X[:1000])
        assert model.decision_function(X)[:1000] == pytest.approx(plain, rel=1e-9, abs=2e-8)
        assert model.decision_function(X[:7]) == pytest.approx(plain[:7], rel=1e-10)
