"""The squares and products of exact columns in X's mean."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as statsmodels

import skmeasure as sm
from benchmarks.common.covariate_designs import gaps_with_a_product, gaps_with_a_square
from benchmarks.common.harness import fit

from ..support import answers, estimates, sample, z_scores

MEAN = "Does their mean depend on squares or products of exact columns?"


@pytest.mark.parametrize("cls", [sm.LikelihoodClassifier, sm.RefinedCalibrationClassifier])
@pytest.mark.parametrize(
    ("design", "product"), [(gaps_with_a_product, "'z:g'"), (gaps_with_a_square, "'z^2'")]
)
def test_missing_readings_give_a_confounder_no_effect(cls, design, product):
    study = design(8000, 0)
    model = fit(cls, study)
    assert answers(model)[MEAN] == f"Yes, on {product}"
    assert z_scores(model, study.coef).max() < 3


def test_calibration_with_a_square_by_hand():
    study = gaps_with_a_square(2000, 0)
    X = study.X
    observed = X.x.notna()
    held = X.z.clip(X.z[observed].min(), X.z[observed].max()) - X.z.mean()
    regressors = np.column_stack([X.z**0, X.z, held**2])
    on_z = statsmodels.OLS(X.x[observed], regressors[observed]).fit()
    fitted = on_z.predict(regressors)
    mean = fitted + (1 - 0.3 / np.var(on_z.resid)) * (X.x - fitted).fillna(0)
    reference = statsmodels.Logit(study.y, np.column_stack([X.z**0, mean, X.z])).fit(disp=0)
    model = fit(sm.RegressionCalibrationClassifier, study)
    np.testing.assert_allclose(estimates(model), reference.params, atol=1e-5)
    np.testing.assert_allclose(model.predict_proba(X)[:, 1], reference.predict(), atol=1e-5)


def test_a_square_is_not_extrapolated():
    calibrator = sm.Calibrator(error_variance={"x": 0.3}).fit(gaps_with_a_square(2000, 0).X)
    z = np.array([-1.0, 0, 1, 10, 20, 30])
    x = calibrator.transform(pd.DataFrame({"x": np.nan, "z": z}))[:, 0]
    assert np.diff(x[:3], 2) == pytest.approx(0.6, abs=0.15)
    assert np.diff(x[3:], 2) == pytest.approx(0, abs=1e-6)


def test_a_linear_mean_is_seldom_widened():
    """One candidate passes 6 with probability 0.014, so five of 60 have under 0.002."""
    calibrator = sm.Calibrator(error_variance={"w": 0.25})
    found = [answers(calibrator.fit(sample(300, seed)[0]))[MEAN] for seed in range(60)]
    assert found.count("No") > 55


@pytest.mark.parametrize("n_exact", [20, 100])
def test_one_product_is_found_among_many_columns(n_exact):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.standard_normal((2000, n_exact))).add_prefix("z")
    X["w"] = 0.3 * (X.z7 + X.z19 + X.z7 * X.z19) + rng.standard_normal(2000)
    calibrator = sm.Calibrator(error_variance={"w": 0.3}).fit(X)
    assert answers(calibrator)[MEAN] == "Yes, on 'z7:z19'"


def test_a_product_that_would_leave_no_variance_is_not_used():
    rng = np.random.default_rng(0)
    z = rng.standard_normal(1000)
    X = pd.DataFrame({"w": z**2 + 0.5 * rng.standard_normal(1000), "z": z})
    assert "unused" in answers(sm.Calibrator(error_variance={"w": 0.5}).fit(X))[MEAN]


def test_a_product_is_taken_at_a_misclassified_columns_true_level():
    study = gaps_with_a_product(6000, 0)
    rng = np.random.default_rng(1)
    study.X["x"] = np.where(study.X.g, 0.8, -0.2) * study.X.z
    study.X["x"] += np.sqrt(0.79) * rng.standard_normal(6000)
    study.X["g"] ^= rng.random(6000) < 0.15
    error = {"x": 0.3, "g": sm.Misclassified(sensitivity=0.85, specificity=0.85)}
    model = sm.LikelihoodClassifier(error_variance=error).fit(study.X, rng.integers(2, size=6000))
    terms = model._fit.builder.terms
    (product,) = model._fit.builder.products
    slope = model._fit.prediction_rule.covariate_model.slopes[0, -1] / product.scale
    # At the recorded level, the difference of 1 between the slopes would shrink to 0.7.
    assert slope * terms.scale[0] / terms.scale[1:].prod() == pytest.approx(1, abs=0.1)


def test_a_berkson_reading_stays_the_last_regressor():
    study = gaps_with_a_square(3000, 0)
    study.X["dose"] = np.random.default_rng(1).standard_normal(3000)
    calibrator = sm.Calibrator(error_variance={"x": 0.3, "dose": sm.Berkson(0.2)}).fit(study.X)
    assert answers(calibrator)[MEAN] == "Yes, on 'z^2'"
    np.testing.assert_allclose(calibrator.transform(study.X)[:, 2], study.X.dose, atol=1e-12)


@pytest.mark.parametrize("cls", [sm.LandweberFridmanClassifier, sm.RegressionCalibrationClassifier])
def test_a_fit_that_does_not_rely_on_the_mean_does_not_search(cls):
    study = gaps_with_a_square(1000, 0)
    complete = study.X.x.notna()
    assert MEAN not in answers(cls(**study.params).fit(study.X[complete], study.y[complete]))
