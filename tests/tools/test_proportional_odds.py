"""The test that a model of grades has the same slopes at every cut."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as statsmodels
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.preprocessing import StandardScaler

import skmeasure as sm
from benchmarks.common.class_designs import class_study


def brant(X, y):
    """Give each column's p-value, from a logit at each cut and the sandwich of them all."""
    design = statsmodels.add_constant(X.to_numpy())
    fits = [statsmodels.Logit(y > cut, design).fit(disp=False) for cut in range(y.max())]
    slopes = np.diff([fit.params for fit in fits], axis=0)
    influences = np.diff([f.model.score_obs(f.params) @ f.cov_params() for f in fits], axis=0)
    statistics = [
        slopes[:, j] @ np.linalg.solve(influences[..., j] @ influences[..., j].T, slopes[:, j])
        for j in range(1, design.shape[1])
    ]
    return stats.chi2.sf(statistics, len(slopes))


def test_at_a_tiny_error_it_is_brants_test():
    study = class_study("ordinal", "normal", 3000, 0, variance=1e-8)
    report = sm.proportional_odds_test(study.model.fit(study.X, study.y), study.X, study.y)
    assert report["df"].tolist() == [2, 2]
    assert_allclose(report["p_value"], brant(study.X, study.y), rtol=0.01)


@pytest.mark.parametrize("error", ["classical", "Berkson", "gaps"])
def test_it_finds_a_slope_that_acts_mostly_at_one_cut(error):
    study = class_study("ordinal", "skewed", 2000, 1, error=error)
    generator = np.random.default_rng(0)
    y = (generator.logistic(size=2000) + 1.5 * study.x > -0.5) * generator.integers(1, 4, 2000)
    model = study.model.set_params(waive=["order"]).fit(study.X, y)
    report = sm.proportional_odds_test(model, study.X, y)
    assert report["p_value"][0] < 1e-4
    # The first cut is an ordinary logit with a slope of 1.5, whose SE is at most 0.2.
    assert report.details[0]["y > 0"][0] == pytest.approx(1.5, abs=0.6)


def test_a_formula_and_a_pipeline_give_the_same_tests():
    study = class_study("ordinal", "skewed", 1000, 2)
    X, y = study.X, study.y
    plain = sm.proportional_odds_test(study.model.fit(X, y), X, y)["p_value"]
    pipeline = sm.make_pipeline(StandardScaler(), study.model).fit(X, y)
    assert_allclose(sm.proportional_odds_test(pipeline, X, y)["p_value"], plain, rtol=1e-3)
    table = pd.concat([X.assign(y=y), pd.DataFrame({"x": [0.0], "y": [1]})], ignore_index=True)
    written = sm.regress("y ~ x + z", table, study.model.error_variance, family="ordinal")
    assert_allclose(sm.proportional_odds_test(written, table)["p_value"], plain, rtol=1e-3)


def test_a_cut_that_a_column_separates_is_left_out_of_that_columns_test():
    study = class_study("ordinal", "normal", 1000, 3)
    X = study.X.assign(rare=(np.arange(1000) < 100) & (study.y < 3))
    report = sm.proportional_odds_test(study.model.fit(X, study.y), X, study.y)
    assert report["df"].tolist() == [2, 2, 1]
    assert np.isfinite(report["p_value"]).all()
    assert "'y > 2: rare' separates" in report.footer[-1]


def test_it_refuses_other_models_and_other_rows():
    study = class_study("ordinal", "normal", 500, 4)
    X, y = study.X, study.y
    unordered = sm.MeasurementErrorClassifier(error_variance={"x": 0.4}).fit(X, y)
    with pytest.raises(ValueError, match="needs a classifier with ordinal=True"):
        sm.proportional_odds_test(unordered, X, y)
    with pytest.raises(ValueError, match="other grades"):
        sm.proportional_odds_test(study.model.fit(X, y), X, np.minimum(y, 2))
    with pytest.raises(ValueError, match="needs the fit's design"):
        sm.proportional_odds_test(study.model.fit(X, y, clusters=np.arange(500) // 2), X, y)
