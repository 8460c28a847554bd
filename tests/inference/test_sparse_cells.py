"""Intervals where stated errors explain most of a cell, against the 2 by 2 table's algebra."""

import numpy as np
import pandas as pd
import pytest

import skmeasure as sm

SENSITIVITY, SPECIFICITY = 0.7, 0.93


def fitted(counts, levels=(0, 1)):
    """``counts`` are the unexposed and the exposed records, of controls and then of cases."""
    X = pd.DataFrame({"x": np.repeat([*levels, *levels], counts)})
    error = sm.Misclassified(sensitivity=SENSITIVITY, specificity=SPECIFICITY)
    model = sm.MeasurementErrorClassifier(error_variance={"x": error})
    return model.fit(X, np.repeat([0, 0, 1, 1], counts))


def true_log_odds(recorded_share):
    share = (recorded_share + SPECIFICITY - 1) / (SENSITIVITY + SPECIFICITY - 1)
    return np.log(share / (1 - share))


@pytest.mark.parametrize("levels", [(0, 1), ("no", "yes"), (3, 7)])
@pytest.mark.parametrize(
    ("counts", "is_infinite"),
    [
        ([1856, 144, 290, 110], [False, True]),
        ([290, 110, 1856, 144], [True, False]),
        ([1856, 144, 366, 34], [True, True]),
    ],
)
def test_a_cell_that_may_be_empty_leaves_its_side_unbounded(counts, is_infinite, levels):
    with pytest.warns(sm.MeasurementWarning, match="unstable"):
        intercept, slope = fitted(counts, levels).conf_int()
    assert np.isinf(slope).tolist() == is_infinite
    # The intercept is the log odds of the unexposed, unless they are coded as another number.
    assert np.isfinite(intercept).all() == (levels[0] != 3)


def test_an_empty_reference_level_unbounds_the_intercept_too():
    with pytest.warns(sm.MeasurementWarning, match="recorded as '0', and .* unstable"):
        limits = fitted([610, 1390, 250, 150]).conf_int()
    assert np.isinf(limits).tolist() == [[False, True], [True, False]]


def test_the_limits_of_a_sparse_cell_are_those_of_its_recorded_share():
    """The cases are so many that only the controls' share of 8.8% is uncertain."""
    share = 176 / 2000
    ends = share + np.array([1.96, -1.96]) * np.sqrt(share * (1 - share) / 2000)
    expected = true_log_odds(0.3) - true_log_odds(ends)
    model = fitted([1824, 176, 14_000, 6000])
    np.testing.assert_allclose(model.conf_int()[1], expected, atol=0.04)
    wald_upper = model.coef_[0, 0] + 1.96 * model.standard_errors_[1]
    assert expected[1] - wald_upper > 0.3
