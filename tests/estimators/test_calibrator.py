"""Regression calibration as a transformer."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks
from sklearn.utils.validation import check_is_fitted

import skmeasure as sm
from benchmarks.common.survival_designs import cohort

from ..checks.support import run_line
from ..support import sample


@parametrize_with_checks([sm.Calibrator(error_variance=1e-8)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("error", [0.3, sm.Replicates(["x", "again"]), sm.Validation("gold")])
def test_before_least_squares_it_is_the_regressor(error):
    study = cohort("skewed", 2000, 0, replicated=True)
    X = study.X.assign(
        gold=np.where(study.X.again.isna(), np.nan, study.exact), g=list("ab") * 1000
    )
    X = X.drop(columns=[name for name in ("again", "gold") if name not in repr(error)])
    y = np.random.default_rng(1).normal(study.exact + X.z)
    calibrator = sm.Calibrator(error_variance={"x": error}).set_output(transform="pandas")
    pipeline = make_pipeline(calibrator, LinearRegression()).fit(X, y)
    regressor = sm.RegressionCalibrationRegressor(error_variance={"x": error}).fit(X, y)
    np.testing.assert_allclose(pipeline[-1].coef_, regressor.coef_, 1e-8)
    assert pipeline[-1].feature_names_in_.tolist() == ["x", "z", "g[b]"]
    # Any other outcome, or none, leaves it the rows alone.
    alone = calibrator.fit(X).transform(X)
    np.testing.assert_array_equal(calibrator.fit(X, study.y).transform(X), alone)
    slope = LinearRegression().fit(alone, study.exact).coef_[0]
    assert slope == pytest.approx(1, abs=0.06)


def test_refusals():
    study = cohort("normal", 3000, 0)
    with pytest.raises(ValueError, match="error_variance must be stated"):
        sm.Calibrator().fit(study.X)
    with pytest.raises(sm.FailedCheckError, match="999"):
        sm.Calibrator(**study.params).fit(study.X.assign(x=study.X.x.mask(study.X.index < 20, 999)))
    X = study.X.assign(
        x=study.X.x + study.y.event, gold=np.where(study.X.index < 900, study.exact, np.nan)
    )
    with pytest.raises(ValueError, match="depends on the outcome"):
        sm.Calibrator(error_variance={"x": sm.Validation("gold")}).fit(X, study.y.event)


def test_positions_behind_a_step_that_moves_columns_are_refused_with_a_line_that_works():
    X, y = sample()
    swap = make_column_transformer(("passthrough", [1]), remainder="passthrough")
    pipeline = make_pipeline(swap, sm.Calibrator(error_variance={0: 0.25}), LinearRegression())
    with pytest.raises(sm.FailedCheckError, match="position 0 now holds 'x1'") as refusal:
        pipeline.fit(X.to_numpy(), y)
    run_line(refusal.value, model=pipeline)
    direct = sm.RegressionCalibrationRegressor(error_variance={"w": 0.25}).fit(X, y)
    np.testing.assert_allclose(pipeline.fit(X.to_numpy(), y)[-1].coef_, direct.coef_[::-1])


@pytest.mark.parametrize("cls", [sm.Calibrator, sm.CorrectedScoreRegressor])
def test_a_failed_refit_leaves_nothing_fitted(cls):
    X, y = sample()
    for table, variance in ((X, 50), (X.assign(z=pd.Timestamp("2020")), 0.25)):
        model = cls(error_variance={"w": 0.25}).fit(X, y)
        with pytest.raises(ValueError, match=r"more than the data allow|holds dates"):
            model.set_params(error_variance={"w": variance}).fit(table, y)
        with pytest.raises(NotFittedError):
            check_is_fitted(model)
