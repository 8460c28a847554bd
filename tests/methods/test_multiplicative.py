"""An error that multiplies the true value, beside true zeros."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as statsmodels
from scipy import stats
from sklearn.preprocessing import StandardScaler

import skmeasure as sm
from benchmarks.common.harness import fit
from benchmarks.common.recording_designs import SPLINE, STATEMENTS, censored, multiplicative

from ..support import estimates, printed, z_scores

LF = sm.LandweberFridmanClassifier
CS = sm.CorrectedScoreRegressor
VARIANCE = 0.12


@pytest.mark.parametrize(
    ("estimator", "outcome", "curve"),
    [
        (LF, "binary", None),
        (LF, "binary", "spline"),
        (sm.LikelihoodClassifier, "binary", None),
        (CS, "continuous", None),
        (CS, "continuous", "square"),
        (sm.LandweberFridmanRegressor, "continuous", "spline"),
        (sm.LandweberFridmanRegressor, "count", None),
    ],
)
def test_it_is_corrected_in_raw_units(estimator, outcome, curve):
    study = multiplicative(10_000, 0, "skewed", outcome, curve=curve)
    model = fit(estimator, study)
    assert z_scores(model, study.coef).max() < 3.5
    if not curve:
        assert abs(model.naive_estimates_[1] - study.coef[1]) > 3.5 * model.standard_errors_[1]


@pytest.mark.parametrize("statement", STATEMENTS[1:])
def test_every_statement_of_the_error_can_be_multiplicative(statement):
    study = multiplicative(4000, 1, "skewed", "continuous", statement)
    assert z_scores(fit(sm.MeasurementErrorRegressor, study), study.coef).max() < 3.5


def test_least_squares_is_the_moment_estimator_for_a_lognormal_error():
    study = multiplicative(20_000, 0, outcome="continuous")
    unbiased = statsmodels.add_constant(study.X.assign(x=study.X.x * np.exp(-VARIANCE / 2)))
    moments = (unbiased.T @ unbiased).to_numpy(copy=True)
    moments[1, 1] *= np.exp(-VARIANCE)
    expected = np.linalg.solve(moments, unbiased.T @ study.y)
    assert z_scores(fit(CS, study), expected).max() < 0.05


def test_a_multiplicative_berkson_error():
    rng = np.random.default_rng(0)
    setting = rng.choice([0, 0.5, 1, 2], (6000, 1))
    y = rng.logistic(size=6000) < setting[:, 0] * rng.lognormal(0, 0.7, 6000) - 1
    model = sm.LikelihoodClassifier(error_variance=sm.Multiplicative(sm.Berkson(0.49)))
    assert z_scores(model.fit(setting, y), [-1, 1]).max() < 3.5


def test_with_a_detection_limit_too():
    study = multiplicative(10_000, 0, outcome="continuous")
    X = study.X.assign(x=study.X.x.mask(study.X.x < 0.5, 0))
    errors = (
        sm.Censored(sm.Multiplicative(VARIANCE), below=0.5),
        sm.Multiplicative(sm.Censored(VARIANCE, below=0.5)),
    )
    first, second = (CS(error_variance={"x": error}).fit(X, study.y) for error in errors)
    assert z_scores(first, study.coef).max() < 3.5
    np.testing.assert_array_equal(first.coef_, second.coef_)


@pytest.mark.parametrize("estimator", [LF, sm.LikelihoodClassifier])
def test_beside_another_noisy_column_that_the_zeros_predict(estimator):
    study = multiplicative(5000, 0)
    rng = np.random.default_rng(1)
    other = rng.normal(1.5 * (study.x == 0))
    y = rng.logistic(size=5000) < study.eta - 0.7 * other
    X = study.X.assign(other=rng.normal(other, 0.7))
    model = estimator(error_variance={"x": sm.Multiplicative(VARIANCE), "other": 0.49}).fit(X, y)
    assert z_scores(model, [*study.coef, -0.7]).max() < 3.5


def test_the_naive_estimates_are_those_of_the_raw_readings():
    study = multiplicative(1000, 0)
    naive = statsmodels.Logit(study.y, statsmodels.add_constant(study.X)).fit(disp=0).params
    np.testing.assert_allclose(fit(LF, study).naive_estimates_, naive, atol=1e-6)
    np.testing.assert_allclose(estimates(fit(sm.NaiveClassifier, study)), naive, atol=1e-6)


def test_a_zero_is_predicted_as_exact_even_if_training_had_none():
    study = multiplicative(1500, 0, curve="spline")
    is_zero = study.x == 0
    model = LF(**study.params).fit(study.X[~is_zero], study.y[~is_zero])
    eta = model.intercept_ + model.coef_[0, -1] * study.X.z[is_zero]
    np.testing.assert_allclose(model.decision_function(study.X[is_zero]), eta, atol=1e-8)


def test_predictions_are_the_lognormal_posterior_mean():
    study = multiplicative(30_000, 0, outcome="continuous")
    X = pd.DataFrame({"x": [0.5, 1, 3], "z": [-1.0, 0, 1]})
    shrinkage = 0.84 / (0.84 + 1 / 3)
    logs = 0.24 * X.z + shrinkage * (np.log(X.x) - 0.24 * X.z)
    means = np.exp(logs + shrinkage * VARIANCE / 2)
    np.testing.assert_allclose(fit(CS, study).predict(X), means + 0.5 * X.z - 0.5, atol=0.05)
    calibrated = sm.Calibrator(**study.params).fit(study.X).transform(X.assign(x=[0, 1, 3]))
    np.testing.assert_allclose(calibrated[:, 0], means * [0, 1, 1], rtol=0.02)


def test_the_reports_are_in_raw_units():
    study = multiplicative(8000, 0, curve="spline")
    model = fit(LF, study)
    assert model.term_names_ == ["x", "x'", "z"]
    np.testing.assert_array_equal(model.knots_["x"], SPLINE.knots)
    assert "\nx log as stated 0.12 " in printed(model.summary())

    values = np.array([-1, 0, 0.5, 1, 2])
    # Given z, the positive values are lognormal.
    medians = np.exp(0.24 * study.X.z[study.x > 0].to_numpy())
    expected = stats.lognorm(0.6 * 0.84**0.5, scale=medians).pdf(values[:, None]).mean(axis=1)
    density = model.true_density(study.X, "x", values)
    np.testing.assert_allclose(density, np.mean(study.x > 0) * expected, atol=0.02)

    table = sm.effect_table(model, quantiles={"x": [0.25, 0.65]})
    effect = SPLINE(study.x) @ study.coef[1:3]
    top = effect[study.x > np.quantile(study.x, 0.65)].mean()
    assert "Q1, 0 " in str(table)
    assert table["lower"][1] < np.exp(top) < table["upper"][1]


@pytest.mark.parametrize("design", [censored, multiplicative])
@pytest.mark.parametrize("statement", ["variance", "per row", "replicates"])
def test_a_scaler_changes_no_prediction_or_effect(design, statement):
    study = design(1200, 0, outcome="continuous", statement=statement)
    model = fit(CS, study)
    pipeline = sm.make_pipeline(StandardScaler(), CS(**study.params)).fit(study.X, study.y)
    np.testing.assert_allclose(pipeline.predict(study.X), model.predict(study.X), atol=1e-6)
    for options in ({"per": {"x": "sd"}}, {"quantiles": {"x": 3}}):
        bare, scaled = (sm.effect_table(each, **options)["upper"] for each in (model, pipeline))
        np.testing.assert_allclose(scaled, bare, rtol=1e-4)


@pytest.mark.parametrize("design", [censored, multiplicative])
def test_the_tools_take_them(design):
    study = design(800, 0, outcome="continuous")
    model = fit(CS, study)
    curve = sm.marginal_curve(model, study.X, "x", [0, 1])
    assert np.diff(curve["estimate"])[0] == pytest.approx(model.coef_[0])
    result = sm.bootstrap(model, study.X, study.y, n_resamples=25, random_state=0)
    assert result.standard_errors[1] == pytest.approx(model.standard_errors_[1], rel=0.45)
    path = sm.sensitivity(model, study.X, study.y, scales=[0, 1])
    slopes = [e for term, e in zip(path["term"], path["estimate"], strict=True) if term == "x"]
    assert slopes[0] < slopes[1] == pytest.approx(model.coef_[0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": lambda X: X.x - 0.1}, "'x' has a multiplicative error, but is negative"),
        ({"x2": lambda X: X.x2 + 0.1}, "zero in one of its columns and positive in another"),
    ],
)
def test_impossible_readings_are_refused(change, message):
    study = multiplicative(300, 0, statement="replicates")
    with pytest.raises(ValueError, match=message):
        LF(**study.params).fit(study.X.assign(**change), study.y)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        (lambda: sm.Censored(0.3), "needs a limit"),
        (lambda: sm.Censored(0.3, below=np.nan), "needs a limit"),
        (lambda: sm.Censored(0.3, below=2, above=1), "would censor every reading"),
        (lambda: sm.Censored({"x": 0.3}, below=1), "wraps the error of one column"),
        (lambda: sm.Multiplicative(sm.Multiplicative(0.3)), "stated twice"),
        (lambda: sm.Censored(sm.Multiplicative(0.3), below=-2.6), "not logarithms"),
    ],
)
def test_malformed_statements_are_refused_at_once(statement, message):
    with pytest.raises(ValueError, match=message):
        statement()


def test_a_band_follows_the_readings_where_no_normal_mixture_fits_their_tail():
    rng = np.random.default_rng(0)
    x = np.where(rng.random(4000) < 0.7, rng.lognormal(-3, 1, 4000), rng.uniform(0, 400, 4000))
    model = CS(error_variance=sm.Multiplicative(0.01))
    model.fit((x * rng.lognormal(0, 0.1, 4000))[:, None], rng.normal(x / 100))
    top = sm.effect_table(model, quantiles={0: 4})["estimate"][-1]
    assert top == pytest.approx(x[x > np.quantile(x, 0.75)].mean() / 100, rel=0.04)
