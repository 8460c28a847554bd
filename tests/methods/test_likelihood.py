"""The likelihood, against direct integration and statsmodels."""

import numpy as np
import pytest
import statsmodels.api as statsmodels
from scipy import stats
from scipy.special import expit
from sklearn.base import clone

import skmeasure as sm
from benchmarks.common import designs
from benchmarks.common.harness import fit

from ..support import estimates, sample, z_scores


def test_log_likelihood_and_prediction_match_direct_integration():
    study = designs.body_mass(500, 0)
    model = fit(sm.LikelihoodClassifier, study, n_components=2)
    grid = np.linspace(0, 80, 4001)
    joint = model.true_density(study.X, "bmi", grid) * stats.norm.pdf(study.X, grid, 7.5**0.5)
    event = joint @ expit(estimates(model) @ [grid**0, grid, grid**2])
    density = np.where(study.y, event, joint.sum(axis=1) - event) * (grid[1] - grid[0])
    assert model.log_likelihood_ == pytest.approx(np.log(density).sum(), abs=0.01)
    np.testing.assert_allclose(
        model.predict_proba(study.X)[:, 1], event / joint.sum(axis=1), atol=1e-4
    )


@pytest.mark.slow
@pytest.mark.parametrize("design", [designs.quadratic, designs.confounded])
def test_likelihood_recovers_a_skewed_exposure(design):
    study = design(30_000, 0)
    model = fit(sm.LikelihoodClassifier, study)
    assert model.n_components_ > 1
    assert z_scores(model, study.coef).max() < 3.5


def test_likelihood_ratio_test():
    X, y = sample()
    exact = sm.LikelihoodClassifier(error_variance=0, quadratic=["w"])
    full, null = (
        statsmodels.Logit(y, statsmodels.add_constant(columns)).fit(disp=0).llf
        for columns in (X.assign(square=X.w**2), X[["w"]])
    )
    test = exact.likelihood_ratio_test(X, y, ["w^2", "z"])
    assert (test.statistic, test.df) == (pytest.approx(2 * (full - null)), 2)
    assert test.p_value == pytest.approx(stats.chi2.sf(2 * (full - null), 2))

    noisy = exact.set_params(error_variance={"w": 0.25})
    square = clone(noisy).set_params(stabilize=False).fit(X, y)
    line = clone(square).set_params(quadratic=False).fit(X, y)
    gain = 2 * (square.log_likelihood_ - line.log_likelihood_)
    assert noisy.likelihood_ratio_test(X, y, "w^2").statistic == pytest.approx(gain, abs=1e-3)
    rows = X.index.repeat(3)
    tripled = noisy.likelihood_ratio_test(X.loc[rows], y[rows], "z", clusters=rows)
    assert tripled.statistic == pytest.approx(
        noisy.likelihood_ratio_test(X, y, "z").statistic, rel=0.2
    )
    with pytest.raises(ValueError, match="Drop it too"):
        noisy.likelihood_ratio_test(X, y, "w")


def test_berkson_mixed_with_classical_error():
    rng, n = np.random.default_rng(0), 30_000
    setting = rng.choice([-1.0, 0, 1, 2], n)
    dose, x = (
        setting + np.sqrt(0.5) * rng.standard_normal(n),
        0.4 * setting + rng.standard_normal(n),
    )
    y = rng.random(n) < expit(0.5 + 0.6 * x + dose - 0.3 * dose**2)
    X = np.column_stack([x + 0.5 * rng.standard_normal(n), setting])
    params, truth = (
        {"error_variance": [0.25, sm.Berkson(0.5)], "quadratic": [1]},
        [0.5, 0.6, 1, -0.3],
    )
    assert z_scores(sm.LikelihoodClassifier(**params).fit(X, y), truth).max() < 3.5
    naive, plain, refined = (
        np.abs(estimates(cls(**params).fit(X, y)) - truth).sum()
        for cls in (
            sm.NaiveClassifier,
            sm.RegressionCalibrationClassifier,
            sm.RefinedCalibrationClassifier,
        )
    )
    assert refined < plain < naive


def test_the_test_says_what_a_fit_would_say():
    X, y = sample()
    model = sm.LikelihoodClassifier(error_variance={"w": sm.Replicates(["w", "again"])})
    with pytest.warns(sm.MeasurementWarning, match="rests on 3 of the rows"):
        model.likelihood_ratio_test(X.assign(again=X.w[:3] + np.array([0.3, -0.2, 0])), y, "z")
    with pytest.raises(ValueError, match=r"two converged fits.*max_iter=1"):
        model.set_params(error_variance=0.1, max_iter=1).likelihood_ratio_test(X, y, "z")


def test_the_sandwich_of_a_misfitted_line_is_whites():
    """With next to no error the fit is least squares, whatever the number of components for X."""
    rng = np.random.default_rng(0)
    x = rng.chisquare(3, 3000) / 6**0.5
    y = rng.normal(x - 0.4 * x**2)
    model = sm.LikelihoodRegressor(error_variance=1e-4, n_components=2).fit(x[:, None], y)
    white = statsmodels.OLS(y, statsmodels.add_constant(x)).fit(cov_type="HC0")
    np.testing.assert_allclose(model.standard_errors_, white.bse, rtol=0.1)
