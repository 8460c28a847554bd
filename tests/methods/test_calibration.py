"""Regression calibration, against its derivation."""

import numpy as np
import statsmodels.api as statsmodels
from scipy import stats
from scipy.special import expit

import skmeasure as sm

from ..support import estimates, sample, z_scores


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
