"""A single reference, beside an outcome that biases the reading or chooses the rows."""

import numpy as np
import pandas as pd
import pytest

import skmeasure as sm


def study(n, probability):
    rng = np.random.default_rng(0)
    z = rng.normal(size=n)
    x = rng.normal(0.5 * z)
    y = rng.normal(x + 0.7 * z)
    reference = np.where(rng.random(n) < probability(y), rng.normal(x, 0.7), np.nan)
    return pd.DataFrame({"w": rng.normal(0.8 * x, 0.8), "z": z, "t": reference}), y


def fitted(X, y, **stated):
    error = {"w": sm.Reference(["t"], **stated)}
    return sm.RegressionCalibrationRegressor(error_variance=error).fit(X, y)


@pytest.mark.parametrize("in_the_middle", [0.05, 0])
def test_rows_from_the_tails_of_y_are_weighted_to_stand_for_all(in_the_middle):
    """Unweighted, they give a slope of about 1.13."""
    model = fitted(*study(40_000, lambda y: np.where(abs(y) > 2.5, 0.7, in_the_middle)))
    assert model.standard_errors_[1] < 0.03
    assert abs(model.coef_[0] - 1) < 3 * model.standard_errors_[1]


def test_rows_that_no_weights_can_balance_are_refused():
    with pytest.raises(ValueError, match="rows that the outcome chose"):
        fitted(*study(3000, lambda y: y > 1))


def test_a_bias_by_the_outcome_is_not_identified():
    X, y = study(500, lambda y: 0.5)
    assert "one reference cannot show it" in " ".join(str(fitted(X, y).summary()).split())
    with pytest.raises(ValueError, match="cannot be told from the error of a single reference"):
        fitted(X, y, differential=True)
