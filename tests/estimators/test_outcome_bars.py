"""Error bars on a continuous y."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as statsmodels
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler
from statsmodels.stats.meta_analysis import combine_effects

import skmeasure as sm
from benchmarks.common.bar_designs import both_axes
from benchmarks.common.harness import estimates, fit

CS = sm.CorrectedScoreRegressor


def z_scores(model, truth):
    return np.abs(estimates(model) - truth) / model.standard_errors_


def with_bars(study, bars, **params):
    return CS(**study.params | {"outcome_error": bars} | params).fit(study.X, study.y)


def weighting(model):
    decisions = model.decisions_
    return decisions["answer"][decisions["subject"] == "the error bars of y"].item()


@pytest.mark.parametrize("options", [{}, {"square": -0.3}, {"bars": "of the true x"}])
def test_correlated_bars_give_the_coefficients_and_the_scatter(options):
    study = both_axes(8000, 0, **options)
    model = fit(sm.MeasurementErrorRegressor, study)
    assert model.method_ == "corrected_score"
    assert weighting(model) == "Yes"
    assert z_scores(model, study.coef).max() < 3.5
    lower, upper = model.residual_variance_interval_
    assert abs(model.residual_variance_ - 0.09) < 3.5 * (upper - lower) / 3.92
    assert f"Intrinsic scatter: variance {model.residual_variance_:.4g}" in str(model.summary())


def test_two_correlated_columns_and_their_product():
    generator = np.random.default_rng(0)
    x = generator.normal(1, 1, (2, 20_000))
    covariance = [[0.3, 0, 0.15], [0, 0.2, -0.1], [0.15, -0.1, 0.4]]
    errors = generator.multivariate_normal(np.zeros(3), covariance, 20_000).T
    y = x[0] - 0.5 * x[1] + 0.4 * x[0] * x[1] + errors[2] + generator.normal(0, 0.5, 20_000)
    bars = sm.PerRow(0.4, covariance={0: 0.15, 1: -0.1})
    model = CS(error_variance=[0.3, 0.2], outcome_error=bars, interactions=[(0, 1)])
    assert z_scores(model.fit((x + errors[:2]).T, y), [0, 1, -0.5, 0.4]).max() < 3.5
    lower, upper = model.residual_variance_interval_
    assert abs(model.residual_variance_ - 0.25) < 3.5 * (upper - lower) / 3.92


def test_without_weights_it_is_bces():
    study = both_axes(2000, 0)
    X = study.X
    model = with_bars(
        study, sm.PerRow("vy", covariance={"x": "cxy"}, weighted=False), stabilize=False
    )
    moments = np.cov(X.x, study.y)
    slope = (moments[0, 1] - X.cxy.mean()) / (moments[0, 0] - X.vx.mean())
    assert model.coef_[0] == pytest.approx(slope, rel=1e-8)


def test_a_slight_lasso_keeps_the_covariance_and_the_weights():
    study = both_axes(500, 0)
    lasso = fit(CS, study, alpha=1e-6, l1_ratio=1)
    assert lasso.coef_ == pytest.approx(fit(CS, study, stabilize=False).coef_, rel=0.005)


def test_one_variance_for_y_leaves_the_fit_as_it_was():
    study = both_axes(300, 0, correlation=0)
    X = study.X[["x"]]
    plain = CS(error_variance=0.28).fit(X, study.y)
    model = CS(error_variance=0.28, outcome_error=0.1).fit(X, study.y)
    np.testing.assert_allclose(model.conf_int(), plain.conf_int(), rtol=1e-7)
    larger = CS(error_variance=0.28, outcome_error=0.15).fit(X, study.y)
    assert model.residual_variance_ - larger.residual_variance_ == pytest.approx(0.05)


def test_with_exact_columns_it_is_a_random_effects_meta_regression():
    generator = np.random.default_rng(0)
    X = pd.DataFrame({"dose": generator.normal(size=40), "v": generator.uniform(0.02, 1, 40)})
    y = generator.normal(0.3 * X.dose, np.sqrt(0.2 + X.v))
    mean = CS(outcome_error=sm.PerRow("v")).fit(X[["v"]], y)
    reference = combine_effects(y, X.v.to_numpy(), method_re="iterated")
    assert mean.residual_variance_ == pytest.approx(reference.tau2, rel=1e-4)
    assert mean.intercept_ == pytest.approx(reference.mean_effect_re, rel=1e-5)

    model = CS(outcome_error=sm.PerRow("v")).fit(X, y)
    weights = 1 / (model.residual_variance_ + X.v)
    weighted = statsmodels.WLS(y, statsmodels.add_constant(X.dose), weights).fit(cov_type="HC3")
    np.testing.assert_allclose(estimates(model), weighted.params, rtol=1e-5)
    assert weighted.scale == pytest.approx(1, rel=1e-5)
    np.testing.assert_allclose(model.standard_errors_, weighted.bse, rtol=0.03)


def test_pearsons_points_with_yorks_weights():
    """The published fit has no scatter: 5.480 (SE 0.295) and −0.4805 (SE 0.058)."""
    X = pd.DataFrame(
        {
            "x": [0, 0.9, 1.8, 2.6, 3.3, 4.4, 5.2, 6.1, 6.5, 7.4],
            "vx": 1 / np.array([1000, 1000, 500, 800, 200, 80, 60, 20, 1.8, 1]),
            "vy": 1 / np.array([1, 1.8, 4, 8, 20, 20, 70, 70, 100, 500]),
        }
    )
    y = [5.9, 5.4, 4.4, 4.6, 3.5, 3.7, 2.8, 2.8, 2.4, 1.5]
    model = CS(error_variance={"x": sm.PerRow("vx")}, outcome_error=sm.PerRow("vy")).fit(X, y)
    assert (np.abs(estimates(model) - [5.480, -0.4805]) < 0.5 * np.array([0.295, 0.058])).all()
    assert model.residual_variance_interval_[0] == 0


@pytest.mark.parametrize("bars", ["of the true y", "of the observed y"])
def test_bars_that_follow_y_give_no_weights(bars):
    study = both_axes(3000, 0, correlation=0, bars=bars)
    model = fit(CS, study)
    assert "not weighted by the bars, as the bars are related" in str(model.summary())
    assert z_scores(model, study.coef).max() < 3.5
    # Weights favour the rows whose y is low by chance, and so lower the line's centre.
    _, _, ((_, upper),) = with_bars(study, sm.PerRow("vy", weighted=True)).contrast(
        [[2]], [[1]], 0.999
    )
    assert upper < 2


def test_the_naive_fit_uses_only_the_bars_of_y():
    study = both_axes(300, 0)
    model = fit(CS, study)
    alone = CS(outcome_error=sm.PerRow("vy")).fit(study.X[["x", "vy"]], study.y)
    at_zero = sm.sensitivity(model, study.X, study.y, scales=[0])["estimate"]
    for naive in (model.naive_estimates_, estimates(fit(sm.NaiveRegressor, study)), at_zero):
        np.testing.assert_allclose(naive, estimates(alone), rtol=1e-5)


def test_a_scaled_error_keeps_the_correlation():
    study = both_axes(300, 0)
    scaled = sm.ScaledError(study.params["error_variance"], 0.25)
    model = CS(**study.params | {"error_variance": scaled}).fit(study.X, study.y)
    X = study.X.assign(vx=study.X.vx / 4, cxy=study.X.cxy / 2)
    np.testing.assert_allclose(model.coef_, CS(**study.params).fit(X, study.y).coef_)


def test_units_pipelines_and_new_rows_without_bars():
    study = both_axes(300, 0)
    model = fit(CS, study)
    X = study.X * [-10, 100, 9, -30]
    pipeline = sm.make_pipeline(StandardScaler(), CS(**study.params)).fit(X, 3 * study.y)
    assert pipeline[-1].residual_variance_ == pytest.approx(9 * model.residual_variance_)
    expected = model.predict(study.X[["x", "vx"]])
    np.testing.assert_allclose(pipeline.predict(X[["x", "vx"]]), 3 * expected, rtol=1e-5)


def test_a_rotation_carries_the_covariance():
    generator = np.random.default_rng(0)
    X = pd.DataFrame({"a": generator.normal(0, 2, 300), "v": generator.uniform(0.3, 1, 300)})
    X["b"] = generator.normal(X.a, 2)
    y = generator.normal(X.a - X.b, 2)
    params = {"error_variance": {"a": 0.3}, "outcome_error": sm.PerRow("v", covariance={"a": 0.2})}
    rotation = make_column_transformer((PCA(), ["a", "b"]))
    pipeline = sm.make_pipeline(rotation, CS(**params, stabilize=False)).fit(X, y)
    model = CS(**params, stabilize=False).fit(X, y)
    assert pipeline[-1].intercept_ == pytest.approx(model.predict_exact(X).mean(), rel=1e-4)
    assert pipeline[-1].residual_variance_ == pytest.approx(model.residual_variance_, rel=1e-4)


def test_frequency_weights_are_copies_and_a_row_without_weight_needs_no_bars():
    study = both_axes(200, 0)
    counts = np.arange(200) % 3
    X = study.X.assign(vy=study.X.vy.where(counts > 0))
    model = CS(**study.params, cov_type="frequency").fit(X, study.y, sample_weight=counts)
    rows = np.repeat(np.arange(200), counts)
    copied = CS(**study.params).fit(X.iloc[rows], study.y[rows])
    np.testing.assert_allclose(model.conf_int(), copied.conf_int(), rtol=1e-3)
    assert model.residual_variance_ == pytest.approx(copied.residual_variance_, rel=1e-3)


def test_oversized_bars_are_reported():
    study = both_axes(300, 0, correlation=0, scatter=0)
    X = study.X.assign(vy=5 * study.X.vy)
    with pytest.warns(sm.MeasurementWarning, match="too large for the residuals"):
        model = sm.MeasurementErrorRegressor(**study.params).fit(X, study.y)
    assert model.residual_variance_ == 0
    assert "too large" in str(model.summary())


@pytest.mark.parametrize(
    ("columns", "params", "message"),
    [
        ({"cxy": 0.6}, {}, "correlation beyond ±1"),
        ({"vy": -1.0}, {}, "negative"),
        ({"vy": np.nan}, {}, "NaN"),
        ({}, {"family": "poisson"}, "need family='gaussian'"),
        ({}, {"error_variance": None}, "has no error variance"),
        ({}, {"error_variance": {"x": sm.PerRow("vx", weighted=True)}}, "belongs in outcome_error"),
        ({}, {"error_variance": {"x": sm.Replicates(["x", "vx"])}}, "sub-study"),
        ({}, {"curves": {"x": sm.Spline(4)}}, "error bars on y"),
        ({}, {"error_variance": {"x": sm.Censored(0.3, below=0)}}, "error bars on y"),
        ({}, {"outcome_error": -1}, "zero or more"),
    ],
)
def test_refusals(columns, params, message):
    study = both_axes(100, 0)
    model = sm.MeasurementErrorRegressor(**study.params | params)
    with pytest.raises(ValueError, match=message):
        model.fit(study.X.assign(**columns), np.abs(study.y))


@pytest.mark.parametrize("method", [sm.LikelihoodRegressor, sm.RegressionCalibrationRegressor])
def test_other_methods_refuse(method):
    with pytest.raises(ValueError, match=r"error bars on y.*Use CorrectedScoreRegressor\.$"):
        fit(method, both_axes(100, 0))


@pytest.mark.slow
def test_coverage_with_weights_clusters_and_replicates():
    covered = []
    for seed in range(100):
        generator = np.random.default_rng(seed)
        clusters = np.arange(400) // 4
        x = generator.normal(size=100)[clusters] + generator.normal(size=400)
        v = np.exp(generator.uniform(-4, 2, 400))
        y = generator.normal(0.5 * x + generator.normal(0, 0.3, 100)[clusters], v**0.5)
        first, second = generator.normal(x, 0.7, (2, 400))
        X = pd.DataFrame({"a": first, "b": second, "v": v})
        model = CS(error_variance={"x": sm.Replicates(["a", "b"])}, outcome_error=sm.PerRow("v"))
        model.fit(X, y, sample_weight=generator.uniform(1, 3, 400), clusters=clusters)
        lower, upper = model.conf_int()[1]
        covered.append(lower < 0.5 < upper)
    assert abs(np.mean(covered) - 0.95) < 3 * (0.95 * 0.05 / 100) ** 0.5
