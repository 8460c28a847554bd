"""Studies that have no corrected fit."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.datasets import load_breast_cancer

import skmeasure as sm

from ..support import sample, z_scores

ERROR = {"w": 0.25}


def beside_a_close_confounder(n):
    rng = np.random.default_rng(0)
    x = rng.standard_normal(n)
    z = 0.9 * x + np.sqrt(0.19) * rng.standard_normal(n)
    return pd.DataFrame({"w": x + 0.5 * rng.standard_normal(n), "z": z}), rng.random(n) < expit(x)


def test_a_null_confounder_stays_null(consistent):
    X, y = beside_a_close_confounder(40_000)
    model = consistent(error_variance=ERROR).fit(X, y)
    assert z_scores(model, [0, 1, 0]).max() < 3.5
    np.testing.assert_allclose(model.naive_estimates_[1:], [0.41, 0.51], atol=0.06)


@pytest.mark.parametrize(("columns", "variance", "limit"), [("w", 1.5, 1.25), ("wz", 0.5, 0.44)])
def test_an_impossible_error_names_the_column_and_its_limit(correcting, columns, variance, limit):
    X, y = beside_a_close_confounder(20_000)
    with pytest.raises(sm.NoSolutionError, match=r"'w'.*given the other columns") as caught:
        correcting(error_variance={"w": variance}).fit(X[list(columns)], y)
    assert caught.value.bearable * variance == pytest.approx(limit, rel=0.03)


@pytest.mark.parametrize("error", [0.1, {"sex": 0.1}, sm.Reliability(0.9)])
@pytest.mark.parametrize("coding", [[0, 1], [1, 2], ["f", "m"]])
def test_a_noisy_category_is_refused(estimator, error, coding):
    X, y = sample()
    with pytest.raises(ValueError, match=r"misclassification.*error_variance=\{'w'"):
        estimator(error_variance=error).fit(X.assign(sex=coding * 300), y)


@pytest.mark.parametrize("error", [ERROR, {"w": 0.25, "again": 0.25}])
def test_a_repeated_noisy_column_is_refused(correcting, error):
    X, y = sample()
    with pytest.raises(ValueError, match="repeats"):
        correcting(error_variance=error).fit(X.assign(again=X.w), y)


def nearly_collinear(n=150, count=6):
    """One true value read in several columns, whose readings vary less than the error by chance."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal(n)
    X = rng.normal(x[:, None], 0.5, (n, count))
    assert np.linalg.eigvalsh(np.cov(X.T))[0] < 0.25
    return X, rng.random(n) < expit(1.5 * x)


def test_an_error_within_sampling_error_of_the_limit_is_fitted(correcting):
    X, y = nearly_collinear()
    model = correcting(error_variance=0.25, alpha=0.02).fit(X, y)
    assert model.converged_
    # The data determine only the slopes' sum.
    estimate, covariance, _ = model.contrast([np.ones(6), np.zeros(6)], [[1, -1]])
    assert abs(estimate[0] - 1.5) < 3 * covariance[0, 0] ** 0.5


def test_such_columns_are_calibrated_towards_their_mean():
    X, _ = nearly_collinear()
    calibrated = sm.Calibrator(error_variance=0.25).fit_transform(X)
    assert np.abs(calibrated - X.mean(axis=1)[:, None]).mean() < 0.12


@pytest.mark.parametrize("n", [100, 569])
def test_thirty_correlated_columns_bear_their_error_but_not_three_times_a_variance(n):
    true, y = load_breast_cancer(return_X_y=True)
    variances = true.var(axis=0) / 9
    rng = np.random.default_rng(0)
    X = rng.normal(true, np.sqrt(variances))
    rows = rng.permutation(len(y))[:n]
    model = sm.LandweberFridmanClassifier(error_variance=variances, alpha=0.1)
    assert model.fit(X[rows], y[rows]).score(X, y) > 0.93
    variances[1] = 3 * X[rows, 1].var()
    with pytest.raises(sm.NoSolutionError, match="'x1' is more than the data allow"):
        model.fit(X[rows], y[rows])


def test_the_message_suggests_correlated_errors_and_that_statement_is_fitted():
    rng = np.random.default_rng(0)
    covariance = np.array([[1, 0.9], [0.9, 1]])
    x, errors = rng.multivariate_normal([0, 0], covariance, (2, 2000))
    y = x[:, 0] + rng.standard_normal(2000)
    model = sm.CorrectedScoreRegressor(error_variance=sm.Reliability(0.5))
    with pytest.raises(sm.NoSolutionError, match="taken as independent") as failure:
        model.fit(x + errors, y)
    assert "you gave a variance" not in str(failure.value)
    assert (
        z_scores(model.set_params(error_variance=covariance).fit(x + errors, y), [0, 1, 0]).max()
        < 3.5
    )
