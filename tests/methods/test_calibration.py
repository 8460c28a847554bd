"""Regression calibration, against its derivation."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as statsmodels
from scipy import stats
from scipy.special import expit
from sklearn.base import clone

import skmeasure as sm
from benchmarks.common.covariate_designs import spread_by_group
from benchmarks.common.harness import fit
from skmeasure._input.table import read_table
from skmeasure._solve.identifiability import identify
from skmeasure._solve.solution import Control

from ..support import answers, estimates, sample, z_scores


def test_regression_calibration_by_hand():
    X, y = sample()
    on_z = statsmodels.OLS(X.w, statsmodels.add_constant(X.z)).fit()
    reliability = 1 - 0.25 / np.var(on_z.resid)
    mean = on_z.fittedvalues + reliability * on_z.resid
    design = np.column_stack([mean**0, mean, X.z, mean**2 + 0.25 * reliability])
    reference = statsmodels.Logit(y, design).fit(disp=0)
    model = sm.RegressionCalibrationClassifier(error_variance={"w": 0.25}, quadratic=["w"])
    np.testing.assert_allclose(estimates(model.fit(X, y)), reference.params, atol=1e-7)
    np.testing.assert_allclose(model.predict_proba(X)[:, 1], reference.predict(), atol=1e-7)


def test_refined_calibration_solves_its_equation_by_direct_integration():
    X, y = sample()
    model = sm.RefinedCalibrationClassifier(error_variance=0.25, quadratic=True).fit(X[["w"]], y)
    reliability = 1 - 0.25 / X.w.var(ddof=0)
    mean, variance = X.w.mean() + reliability * (X.w - X.w.mean()), 0.25 * reliability
    grid = np.linspace(-9, 9, 2001)
    weights = stats.norm.pdf(grid, mean.to_numpy()[:, None], np.sqrt(variance))
    probabilities = (
        weights @ expit(estimates(model) @ [grid**0, grid, grid**2]) / weights.sum(axis=1)
    )
    terms = np.array([mean**0, mean, mean**2 + variance])
    np.testing.assert_allclose(terms @ (y - probabilities) / len(y), 0, atol=1e-5)
    np.testing.assert_allclose(model.predict_proba(X[["w"]])[:, 1], probabilities, atol=1e-4)


def test_the_formula_is_exact_for_a_linear_probit():
    first, second = (
        sm.RefinedCalibrationClassifier(error_variance=[0.25, 0.1], link="probit", approximate=each)
        for each in (True, False)
    )
    assert z_scores(first.fit(*sample()), estimates(second.fit(*sample()))).max() < 0.01
    np.testing.assert_allclose(first.standard_errors_, second.standard_errors_, rtol=1e-3)


def test_refined_calibration_of_a_rare_outcome():
    rng, n = np.random.default_rng(0), 200_000
    x = rng.standard_normal((n, 1))
    X, y = rng.normal(x, 0.55), rng.logistic(size=n) < (x - 0.3 * x**2)[:, 0] - 4
    model = sm.RefinedCalibrationClassifier(error_variance=0.55**2, quadratic=True)
    assert z_scores(model.fit(X, y), [-4, 1, -0.3]).max() < 3.5
    assert z_scores(model.set_params(approximate=True).fit(X, y), [-4, 1, -0.3]).max() > 3.5


VARIANCE = "Does the calibration's variance depend on exact columns?"
CALIBRATIONS = [
    sm.RegressionCalibrationClassifier(),
    sm.RefinedCalibrationClassifier(),
    sm.RefinedCalibrationClassifier(approximate=True),
]


def test_an_unequal_spread_shows_as_no_interaction():
    study = spread_by_group(20_000, 0)
    model = fit(sm.RefinedCalibrationClassifier, study)
    assert answers(model)[VARIANCE] == "Yes, on 'z'"
    assert z_scores(model, study.coef).max() < 3


def test_each_group_is_calibrated_by_its_own_reliability():
    X = spread_by_group(20_000, 0).X
    groups = X.groupby("z").x
    mean = groups.transform("mean")
    expected = mean + (1 - 0.5 / groups.transform("var")) * (X.x - mean)
    calibrated = sm.Calibrator(error_variance={"x": 0.5}).fit_transform(X)
    # The slight ridge on the log variances is all that differs.
    np.testing.assert_allclose(calibrated[:, 0], expected, atol=0.01)


def _two_uneven_columns(n):
    """Two correlated noisy columns, with a curved mean and variances that follow z and g."""
    rng = np.random.default_rng(0)
    z = rng.uniform(-1.7, 1.7, n)
    g = rng.integers(2, size=n)
    first, second = rng.standard_normal((2, n))
    a = 0.5 * z**2 + np.exp(0.4 * z) * first
    b = (0.6 + g) * (0.5 * first + second)
    X = pd.DataFrame({"a": a, "b": b, "z": z, "g": g})
    X[["a", "b"]] += np.sqrt(0.3) * rng.standard_normal((n, 2))
    return rng, X, 0.6 * a - 0.5 * b - 0.3


def _assert_influence_is_the_derivative_in_the_weights(model, X, y):
    """Move all the weights in a random direction, which tests every row's influence at once."""

    def solve(weights):
        table = read_table(X)
        study, _ = model._study(table, model._spec(table), y, sample_weight=weights)
        assert len(study.builder.variance_regressors) == 2
        assert study.builder.products
        identified = identify(study.problem, 1e-12, 100)
        solution = model._method().fit(identified, Control(100, 1e-12)).solution
        to_user = study.builder.terms.to_user_units
        return to_user @ solution.coef, to_user @ solution.influence, study.problem.rows

    _, influence, rows = solve(np.ones(len(X)))
    direction = np.random.default_rng(1).standard_normal(len(X))
    direction -= direction.mean()
    above, below = (solve(1 + step * direction)[0] for step in (1e-3, -1e-3))
    misfit = (above - below) / 2e-3 - influence @ direction[rows]
    # A Cox model has no intercept.
    assert (np.abs(misfit[1:]) < 0.003 * np.linalg.norm(influence[1:], axis=1)).all()


@pytest.mark.parametrize("model", CALIBRATIONS, ids=str)
def test_standard_errors_include_the_variance_function(model):
    rng, X, eta = _two_uneven_columns(1500)
    model = clone(model).set_params(
        error_variance={"a": 0.3, "b": 0.3}, quadratic=["a"], interactions=[("b", "g")]
    )
    _assert_influence_is_the_derivative_in_the_weights(model, X, rng.logistic(size=1500) < eta)


def test_a_cox_models_standard_errors_include_the_variance_function():
    rng, X, eta = _two_uneven_columns(1500)
    times = rng.exponential(np.exp(-eta))
    y = pd.DataFrame({"time": np.minimum(times, 1), "event": times < 1})
    model = sm.CoxRegressor(
        error_variance={"a": 0.3, "b": 0.3}, interactions=[("b", "g")], method="calibration"
    )
    _assert_influence_is_the_derivative_in_the_weights(model, X, y)


@pytest.mark.parametrize("set_size", [4, 400])
def test_calibration_within_groups_takes_the_spread_from_uncentred_columns(set_size):
    rng = np.random.default_rng(0)
    sets = np.arange(12_000) // set_size
    g = sets % 2
    x = rng.standard_normal(12_000)[sets] + (0.5 + g) * rng.standard_normal(12_000)
    X = pd.DataFrame({"x": x + np.sqrt(0.3) * rng.standard_normal(12_000), "g": g, "set": sets})
    y = pd.DataFrame({"time": rng.exponential(np.exp(-0.3 * x)), "event": True})
    model = sm.CoxRegressor(
        error_variance={"x": 0.3}, interactions=[("x", "g")], baseline="set", method="calibration"
    ).fit(X, y)
    assert answers(model)[VARIANCE] == "Yes, on 'g'"
    slopes = [model.term_names_.index(name) for name in ("x", "x:g")]
    assert (np.abs(model.coef_[slopes] - [0.3, 0]) < 3 * model.standard_errors_[slopes]).all()
