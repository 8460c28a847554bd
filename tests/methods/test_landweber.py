"""The flagship's three routes: the closed form, the grid and the chains."""

import math

import numpy as np
import pytest
from scipy import integrate, stats
from sklearn.base import clone
from sklearn.metrics import log_loss

import skmeasure as sm
from benchmarks.common import designs
from benchmarks.common.harness import fit
from skmeasure._methods.landweber.rejection import Envelope
from skmeasure._model.binomial import LINKS
from skmeasure.datasets import make_stoklosa, make_tsiatis

from ..support import answers, assert_same_fit, estimates, sample, z_scores

LF = sm.LandweberFridmanClassifier
QUICK_CHAINS = {"solver": "monte_carlo", "monte_carlo_tol": 0.1, "random_state": 0}


@pytest.mark.parametrize("design", [designs.confounded, designs.body_mass])
@pytest.mark.parametrize(("shape", "variance"), [("skewed", 0.3), ("heavy", 0.3), ("skewed", 1.0)])
def test_the_default_is_unbiased(design, shape, variance):
    study = design(30_000, 1, shape, variance)
    assert z_scores(fit(LF, study), study.coef).max() < 3.5


def test_the_papers_t_is_biased_on_skewed_data_and_the_default_predicts_better_than_naive():
    study, new = designs.quadratic(200_000, 0), designs.quadratic(100_000, 1)
    default, paper = fit(LF, study), fit(LF, study, t=4, working_model="independent")
    assert paper.coef_[0, 0] - default.coef_[0, 0] == pytest.approx(0.928 - 1, abs=0.015)
    ours, naive = (
        log_loss(new.y, model.predict_proba(new.X))
        for model in (default, fit(sm.NaiveClassifier, study))
    )
    assert ours < naive - 0.002


def test_the_closed_form_is_where_the_iteration_goes():
    data = make_stoklosa(5000, distribution="normal", random_state=0)
    limit = LF(error_variance=0.3, quadratic=True).fit(data.data, data.target)
    assert limit.t_ == math.inf
    large = clone(limit).set_params(t=2000).fit(data.data, data.target)
    assert z_scores(limit, estimates(large)).max() < 0.2
    np.testing.assert_allclose(limit.standard_errors_, large.standard_errors_, rtol=0.03)


def test_strong_curvature_moves_to_the_grid():
    data = make_tsiatis(10_000, error_variance=0.5, random_state=1)
    model = LF(error_variance=0.5, quadratic=[0]).fit(data.data, data.target)
    assert model.t_ < math.inf
    assert z_scores(model, data.coef).max() < 3.5


def test_with_no_square_it_is_the_conditional_score():
    X, y = sample()
    model = LF(error_variance={"w": 0.25}, stabilize=False).fit(X, y)
    delta = X.w + (y - 0.5) * 0.25 * model.coef_[0, 0]
    design = np.column_stack([delta**0, delta, X.z])
    residuals = y - 1 / (1 + np.exp(-design @ estimates(model)))
    np.testing.assert_allclose(residuals @ design, 0, atol=1e-5)


@pytest.mark.parametrize(("squared", "solver"), [(2, "quadrature"), (3, "monte_carlo")])
def test_many_noisy_columns(squared, solver):
    study = designs.many_columns(20_000, 0, squared, linear=4, exact=3)
    model = fit(LF, study, random_state=0)
    assert model.solver_ == solver
    assert z_scores(model, study.coef).max() < 3.5
    assert (model.monte_carlo_error_ <= 0.05 * model.standard_errors_).all()
    assert not model.truncation_bias_.any()


@pytest.mark.slow
@pytest.mark.parametrize("t", ["auto", 2])
@pytest.mark.parametrize("link", ["logit", "probit"])
def test_both_solvers_solve_one_equation(t, link):
    """With an exact column, an interaction and an error that differs by row."""
    X, y = sample(300)
    X["v"] = np.random.default_rng(0).uniform(0, 0.3, len(y))
    terms = {"quadratic": ["w"], "interactions": [("w", "z")] if t == 2 else None}
    model = LF(error_variance={"w": sm.PerRow("v")}, t=t, link=link, **terms)
    drawn = clone(model).set_params(**QUICK_CHAINS).fit(X, y)
    exact = model.set_params(solver="quadrature", t=t if drawn.t_ == math.inf else drawn.t_).fit(
        X, y
    )
    assert (np.abs(estimates(drawn) - estimates(exact)) < 4 * drawn.monte_carlo_error_).all()
    np.testing.assert_allclose(drawn.standard_errors_, exact.standard_errors_, rtol=3.5 * 0.06)


@pytest.mark.parametrize("params", [{"t": 1, "solver": "monte_carlo"}, {"t": "auto"}])
@pytest.mark.slow
def test_the_stated_monte_carlo_error_is_the_spread_over_seeds(params):
    study = designs.many_columns(400, 0, squared=3, variance=0.1)
    fits = [fit(LF, study, monte_carlo_tol=0.2, random_state=s, **params) for s in range(16)]
    values, errors = np.array([(estimates(m), m.monte_carlo_error_) for m in fits]).swapaxes(0, 1)
    centre = np.average(values, axis=0, weights=errors**-2)
    ratio = np.sqrt(np.mean(((values - centre) / errors) ** 2) * 16 / 15)
    # Seven correlated coefficients give at least 45 degrees of freedom.
    assert ratio == pytest.approx(1, abs=3.5 / np.sqrt(2 * 45))


@pytest.mark.slow
@pytest.mark.parametrize("t", ["auto", 1])
def test_workers_do_not_change_the_answer(t, capsys):
    X, y = sample()
    model = LF(error_variance={"w": 0.25}, quadratic=["w"], t=t, **QUICK_CHAINS)
    one = clone(model).fit(X, y)
    assert not capsys.readouterr().err
    assert_same_fit(one, clone(model).set_params(n_jobs=2, verbose=True).fit(X, y), 1e-9)
    assert "Monte Carlo" in capsys.readouterr().err
    assert (estimates(model.set_params(random_state=1).fit(X, y)) != estimates(one)).all()


def test_the_chains_estimate_the_bias_of_their_t():
    study = designs.quadratic(8000, 0)
    chains = fit(LF, study, t=1, **{**QUICK_CHAINS, "monte_carlo_tol": 0.2})
    gap = estimates(chains) - estimates(fit(LF, study))
    assert gap[1] < -0.1
    assert chains.truncation_bias_[1] == pytest.approx(gap[1], rel=0.4)
    assert "estimated bias" in str(chains.summary())


def test_the_chains_carry_an_estimated_error_into_the_standard_errors():
    study = designs.stated_by("replicates", 1500, 0)
    study.X.loc[15:, "x2"] = np.nan
    drawn, exact = fit(LF, study, t=1, **QUICK_CHAINS), fit(LF, study, t=1)
    np.testing.assert_allclose(drawn.standard_errors_, exact.standard_errors_, rtol=0.1)


@pytest.mark.parametrize("link", ["logit", "probit"])
@pytest.mark.parametrize(
    ("level", "slope", "curvature"), [(0.5, 1, -0.3), (-25, 1, 0.2), (-25, 8, 0), (-12, 0.3, 1.5)]
)
def test_the_sampler_is_exact_however_improbable_the_outcome(link, level, slope, curvature):
    rng, n, link = np.random.default_rng(0), 20_000, LINKS[link]
    envelope = Envelope.of(
        link, np.full(n, level), np.full((1, n), slope), np.full((1, 1), curvature)
    )
    draws = envelope.draw(rng.standard_normal((1, n)), rng.random(n))[0]
    grid = np.linspace(-30, 30, 60_001)
    logs = link.log_cdf(level + slope * grid + curvature * grid**2 / 2) - grid**2 / 2
    cdf = integrate.cumulative_trapezoid(np.exp(logs - logs.max()), initial=0)
    assert stats.kstest(draws[::4], lambda x: np.interp(x, grid, cdf / cdf[-1])).pvalue > 1e-3


def test_probit_on_skewed_data():
    study = designs.quadratic(30_000, 0, link="probit")
    assert z_scores(fit(LF, study), study.coef).max() < 3.5


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"t": 40, "solver": "monte_carlo"}, "chains would pass their limit"),
        ({"t": 4, "solver": "quadrature", "quadratic": True}, "need 5 axes, and it has 3"),
        ({"solver": "quadrature", "quadratic": True}, "5 noisy columns are squared"),
        ({"t": -1}, "t must be"),
        ({"theta": 1.5}, "theta must be"),
        ({"working_model": "flat"}, "working_model must be"),
    ],
)
def test_quick_refusals(params, message):
    study = designs.many_columns(500, 0, squared=0, linear=5)
    with pytest.raises(ValueError, match=message):
        LF(error_variance=0.1, **params).fit(study.X, study.y)


ROUTE = "Which route solves the equation?"


@pytest.mark.parametrize(
    ("square", "route", "is_strong"), [(-0.1, "Closed form", "No"), (-1.0, "Grid", "Yes")]
)
def test_the_curvature_decides_between_the_closed_form_and_the_grid(square, route, is_strong):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((3000, 1))
    y = designs.outcomes(rng, 1 + x[:, 0] + square * x[:, 0] ** 2)
    model = LF(error_variance=0.25, quadratic=True).fit(rng.normal(x, 0.5), y)
    assert answers(model)["Is the curvature too strong for the closed form?"] == is_strong
    assert answers(model)[ROUTE].startswith(route)
    assert answers(model).get("How many iterations?", "t=inf") == f"t={model.t_}"
    assert model.summary().header[0].startswith("Landweber-Fridman estimator")


@pytest.mark.parametrize(("square", "widened"), [(-0.8, "No"), (-3.0, "Yes")])
def test_a_bias_that_no_t_removes_widens_the_standard_errors(square, widened):
    rng = np.random.default_rng(1)
    x = rng.standard_normal((1500, 1))
    y = designs.outcomes(rng, 0.5 + x[:, 0] + square * x[:, 0] ** 2)
    model = LF(error_variance=0.36, quadratic=True).fit(rng.normal(x, 0.6), y)
    assert answers(model)["Is the truncation bias added to the standard errors?"] == widened
    assert ("errors include it" in " ".join(model.summary().footer)) == (widened == "Yes")


def test_the_title_names_the_weighted_corrected_score_where_that_was_solved():
    rng = np.random.default_rng(0)
    x = rng.standard_normal(2000)
    y = designs.outcomes(rng, x)
    variance = rng.uniform(0.1, 0.2, len(x)) + 0.3 * y
    X = np.column_stack([rng.normal(x, variance**0.5), variance])
    error = {0: sm.PerRow(1)}
    model = LF(error_variance=error).fit(X, y)
    assert_same_fit(model, sm.WeightedCorrectedScoreClassifier(error_variance=error).fit(X, y))
    title = model.summary().header[0]
    assert title.startswith("Weighted corrected score, chosen by Landweber-Fridman")
    assert answers(model)[ROUTE].endswith("the error variance depends on the outcome")


@pytest.mark.parametrize(
    ("noise", "violated", "route"),
    [("standard_normal", "No", "Grid"), ("standard_exponential", "Yes", "Corrected score")],
)
def test_the_residuals_decide_a_regressors_route(noise, violated, route):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((3000, 1))
    y = x[:, 0] + getattr(rng, noise)(len(x))
    model = sm.LandweberFridmanRegressor(error_variance=0.25).fit(rng.normal(x, 0.5), y)
    assert answers(model)["Do the residuals' moments contradict it?"] == violated
    assert answers(model)[ROUTE].startswith(route)
    assert model.summary().header[0].startswith("Corrected score") == (violated == "Yes")


def test_a_row_alone_in_its_block_keeps_its_taper(monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(size=600)
    y = rng.logistic(size=600) < 0.6 * x**2 - 0.6
    bars = np.full(600, 0.1)
    # The last row of its class has a curvature 2β₂σ² past 1, where its score is not valid.
    bars[-1] = 2.0
    X = np.column_stack([rng.normal(x, np.sqrt(bars)), bars])
    model = sm.LandweberFridmanClassifier(error_variance={0: sm.PerRow(1)}, quadratic=[0])
    in_one_block = model.fit(X, y).coef_
    monkeypatch.setattr("skmeasure._model.block.BLOCK_ROWS", np.sum(y == y[-1]) - 1)
    assert model.fit(X, y).t_ == np.inf
    np.testing.assert_allclose(model.coef_, in_one_block, atol=1e-6)
