"""A binary y under the Poisson family."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as statsmodels

import skmeasure as sm
from benchmarks.common.bar_designs import common_risk
from benchmarks.common.harness import fit


def test_the_ratios_are_named_risk_ratios():
    study = common_risk(500, 0)
    model = fit(sm.MeasurementErrorRegressor, study)
    summary = model.summary()
    np.testing.assert_allclose(summary["risk_ratio"][1:], np.exp(model.coef_))
    np.testing.assert_array_equal(summary.to_frame().rate_ratio, summary["risk_ratio"])
    table = sm.effect_table(model)
    for report in (summary, table, sm.effect_curve(model, "x", [1], reference=0)):
        assert "risk ratio" in str(report).lower()
        assert "rate" not in str(report).lower()
    assert str(sm.marginal_curve(model, study.X, "x", [1])).startswith("Mean risk")
    assert sm.ForestDisplay(table).plot().ax_.get_xlabel() == "risk ratio (95% CI)"


def test_with_an_offset_they_are_rate_ratios():
    study = common_risk(500, 0)
    X = study.X.assign(log_time=np.linspace(-0.2, 0.2, 500))
    model = sm.CorrectedScoreRegressor(**study.params, offset="log_time").fit(X, study.y)
    assert "risk" not in str(model.summary())
    assert "rate ratio" in str(sm.effect_table(model))


def test_a_short_table_has_the_binomial_standard_error_and_not_the_poisson():
    X = pd.DataFrame({"treated": np.repeat([0, 1], 14)})
    y = np.r_[np.arange(14) < 9, np.arange(14) < 12]
    model = sm.NaiveRegressor(family="poisson").fit(X, y)
    assert model.coef_[0] == pytest.approx(np.log(12 / 9))
    # Katz's variance of a log risk ratio.
    assert model.standard_errors_[1] ** 2 == pytest.approx(1 / 9 + 1 / 12 - 2 / 14)


def test_without_error_it_is_the_modified_poisson_regression():
    study = common_risk(1000, 0)
    model = sm.NaiveRegressor(family="poisson").fit(study.X, study.y)
    design = statsmodels.add_constant(study.X)
    poisson = statsmodels.GLM(1.0 * study.y, design, statsmodels.families.Poisson())
    np.testing.assert_allclose(model.standard_errors_, poisson.fit(cov_type="HC0").bse, rtol=1e-5)


def test_a_common_outcome_is_not_taken_as_a_count():
    study = common_risk(1000, 0)
    corrected = fit(sm.CorrectedScoreRegressor, study)
    np.testing.assert_allclose(fit(sm.LandweberFridmanRegressor, study).coef_, corrected.coef_)
    with pytest.raises(ValueError, match="y is binary, and too common"):
        fit(sm.LandweberFridmanRegressor, study, t=10)


def test_predicted_risks_are_right_under_a_differential_error():
    generator = np.random.default_rng(0)
    x = generator.uniform(-1, 1, 3000)
    y = generator.random(3000) < np.exp(-0.7 + 0.4 * x)
    X = np.column_stack(
        [generator.normal(x + 0.3 * y, 0.4), np.where(np.arange(3000) < 900, x, np.nan)]
    )
    error = {0: sm.Validation(1, differential=True)}
    model = sm.CorrectedScoreRegressor(error_variance=error, family="poisson").fit(X, y)
    assert model.predict(X[:, :1]).mean() == pytest.approx(y.mean(), abs=0.03)
