"""The summary's account of the reliability given the other columns, and of a large correction."""

import numpy as np
import pandas as pd
import pytest

import skmeasure as sm

from ..support import printed


def confounded(explained, n=20_000):
    """Var(X) is 1, of which z explains this share, and the error variance is 3 / 7."""
    generator = np.random.default_rng(0)
    z = generator.standard_normal(n)
    x = generator.normal(explained**0.5 * z, (1 - explained) ** 0.5)
    X = pd.DataFrame({"z": z, "x": generator.normal(x, (3 / 7) ** 0.5)})
    return X, generator.normal(x + z, 0.2)


@pytest.mark.parametrize("estimator", [sm.CorrectedScoreRegressor, sm.NaiveRegressor])
def test_it_is_the_ratio_of_the_conditional_variances(estimator):
    model = estimator(error_variance={"x": 3 / 7}).fit(*confounded(0.5))
    found = model.conditional_reliability_["x"]
    assert found == pytest.approx(0.5 / (0.5 + 3 / 7), abs=0.015)
    assert f"x as stated 0.4286 {model.reliability_['x']:.3f} {found:.3f}\n" in printed(
        model.summary()
    )
    assert "the correction" not in repr(model.summary())


def test_it_is_the_attenuation_of_each_noisy_slope():
    X, _ = confounded(0.5, 2000)
    X = 10 * X.assign(v=X.x + np.random.default_rng(1).normal(0, 1, len(X)))
    model = sm.CorrectedScoreRegressor(error_variance={"v": 20, "x": 10}).fit(X, X.z + X.x * X.v)
    given_others = 1 / np.diag(np.linalg.inv(X.cov()))
    assert model.conditional_reliability_ == pytest.approx(
        {"x": 1 - 10 / given_others[1], "v": 1 - 20 / given_others[2]}, abs=1e-3
    )


def test_a_sevenfold_correction_gets_a_sentence():
    model = sm.CorrectedScoreRegressor(error_variance={"x": 3 / 7}).fit(*confounded(13 / 14))
    factor = model.coef_[1] / model.naive_estimates_[2]
    assert model.reliability_["x"] == pytest.approx(0.7, abs=0.01)
    assert factor == pytest.approx(1 / model.conditional_reliability_["x"], rel=0.01)
    assert factor == pytest.approx(7, rel=0.2)
    assert f"x: the correction multiplies its slope by {factor:.1f}" in repr(model.summary())


def test_a_square_is_judged_by_its_reliability():
    model = sm.CorrectedScoreRegressor(error_variance={"x": 3 / 7}, quadratic=["x"])
    model.fit(*confounded(0.85))
    factor = 1 / model.conditional_reliability_["x"]
    assert f"a straight line's slope by about {factor:.1f}" in repr(model.summary())


def test_under_a_multiplicative_error_it_is_that_of_the_logarithms():
    X, y = confounded(0.5)
    X["x"] = np.exp(X.x).where(X.index % 3 > 0, 0)
    model = sm.NaiveRegressor(error_variance={"x": sm.Multiplicative(3 / 7)}).fit(X, y)
    assert model.conditional_reliability_["x"] == pytest.approx(0.5 / (0.5 + 3 / 7), abs=0.02)


def test_a_berkson_error_does_not_attenuate():
    model = sm.RegressionCalibrationRegressor(error_variance={"x": sm.Berkson(5.0)})
    assert model.fit(*confounded(0.9, 500)).conditional_reliability_ == {}
    assert "given other columns" not in repr(model.summary())


def test_the_summary_of_steps_points_to_quantiles():
    data = sm.datasets.make_stoklosa(1000, random_state=0)
    y = np.random.default_rng(0).logistic(size=1000) < (data.exact[:, 0] >= 0)
    model = sm.RegressionCalibrationClassifier(error_variance=0.3, curves={0: sm.Steps([0])})
    text = repr(model.fit(data.data, y).summary())
    assert "taken to jump at the cuts" in text
    assert "effect_table with quantiles=" in text


def test_the_table_says_which_readings_the_naive_fit_used():
    generator = np.random.default_rng(0)
    x = generator.standard_normal(3000)
    X = pd.DataFrame(generator.normal(x, 0.6, (2, 3000)).T, columns=["a", "b"])
    y = generator.logistic(size=3000) < x
    error = {"x": sm.Replicates(["a", "b"], exchangeable=True)}
    model = sm.MeasurementErrorClassifier(error_variance=error, curves={"x": sm.Spline(3)})
    assert "mean reading of 'x'" in sm.effect_table(model.fit(X, y)).footer[-1]
    # Only the cases have a second reading, which a curve cannot use.
    model.fit(X.assign(b=X["b"].where(y)), y)
    assert "first reading of 'x'" in sm.effect_table(model).footer[-1]
    first = sm.NaiveClassifier(curves={"a": sm.Spline(model.knots_["x"])}).fit(X[["a"]], y)
    assert model.naive_estimates_[1:] == pytest.approx(first.coef_[0], rel=1e-4)


def test_a_linear_model_of_a_binary_y_says_that_it_gives_no_odds_ratios():
    X, y = confounded(0.5, 500)
    model = sm.MeasurementErrorRegressor(error_variance={"x": 3 / 7})
    assert "not odds ratios" in str(model.fit(X, y > 0).summary())
    assert "not odds ratios" not in str(model.fit(X, y).summary())
