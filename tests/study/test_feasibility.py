"""Studies that have no corrected fit."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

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
