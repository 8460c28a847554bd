"""Replicated or validated rows that cannot stand for the rest."""

import numpy as np
import pytest
from scipy.special import expit

import skmeasure as sm

from ..support import Feature, takes, z_scores

N, LF = 20_000, sm.LandweberFridmanClassifier
RNG, ROW = np.random.default_rng(0), np.arange(N)
TRUTH = RNG.standard_normal(N)
Y = RNG.random(N) < expit(TRUTH - 2)
FIRST, SECOND = TRUTH + 0.7 * RNG.standard_normal((2, N))
VALIDATED, REPLICATED = {0: sm.Validation(1)}, {0: sm.Replicates([0, 1])}
ROUTES = [(VALIDATED, TRUTH), (REPLICATED, SECOND)]


def table(chosen, second):
    return np.column_stack([FIRST, np.where(chosen, second, np.nan)])


@pytest.mark.parametrize(("error", "second"), ROUTES)
def test_remeasuring_only_the_cases_is_handled_or_refused(consistent, error, second):
    model = consistent(error_variance=error)
    if takes(consistent, Feature.SUBSTUDY_BY_OUTCOME):
        assert z_scores(model.fit(table(Y, second), Y), [-2, 1]).max() < 3.5
    else:
        with pytest.raises(ValueError, match="differs between the classes"):
            model.fit(table(Y, second), Y)


def test_error_bars_that_differ_by_class_are_noted():
    X = np.column_stack([FIRST, np.where(Y, 0.2, 0.5)])
    model = LF(error_variance={0: sm.PerRow(1)}).fit(X, Y)
    assert "differs between the classes" in str(model.summary())


@pytest.mark.parametrize(("error", "second"), ROUTES)
def test_a_substudy_within_one_cluster_keeps_its_uncertainty(error, second):
    X = table(ROW < 100, second)
    free, clustered = (LF(error_variance=error).fit(X, Y, clusters=c) for c in (None, ROW // 100))
    np.testing.assert_allclose(clustered.standard_errors_, free.standard_errors_, rtol=0.1)


@pytest.mark.parametrize(
    ("error", "X", "message"),
    [
        (VALIDATED, table(FIRST > 0.5, TRUTH), "chosen by that reading"),
        (VALIDATED, table(np.abs(FIRST) > 1.5, TRUTH), "chosen by that reading"),
        (REPLICATED, table(FIRST > 1, SECOND), "chosen by that reading|that shift"),
        (REPLICATED, table(True, SECOND + 0.7), r"on average \+0.(69|7)"),
        (REPLICATED, table(ROW < 2, SECOND), "rests on 2 of the rows"),
    ],
)
def test_a_doubtful_substudy_draws_a_warning(error, X, message):
    with pytest.warns(sm.MeasurementWarning, match=message):
        sm.RegressionCalibrationClassifier(error_variance=error).fit(X, Y)


@pytest.mark.parametrize(
    ("error", "X"),
    [
        (VALIDATED, table(ROW < 5000, np.where(ROW == 3, 30, TRUTH))),
        ({0: sm.PerRow(1)}, table(True, np.where(ROW == 3, 999, 0.5 + SECOND / 20))),
        (REPLICATED, table(ROW < 500, np.where(ROW == 3, 9999, SECOND))),
    ],
)
def test_a_slip_in_the_substudy_is_refused(error, X):
    with pytest.raises(sm.FailedCheckError, match=r"'x1' reads \d+ in row 3"):
        LF(error_variance=error).fit(X, Y)
