"""Replicated or validated rows that cannot stand for the rest."""

import numpy as np
import pytest
from scipy.special import expit

import skmeasure as sm
from benchmarks.common import designs
from benchmarks.common.harness import fit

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
def test_remeasuring_only_the_cases_is_handled(consistent, error, second):
    model = consistent(error_variance=error).fit(table(Y, second), Y)
    assert z_scores(model, [-2, 1]).max() < 3.5
    is_set_aside = "serve only the error model" in str(model.decisions_)
    assert is_set_aside != takes(consistent, Feature.DIFFERENTIAL_VARIANCE)


@pytest.mark.parametrize("with_value", [False, True])
def test_error_bars_that_predict_the_outcome_are_handled_or_refused(consistent, with_value):
    variances = np.where(Y, 0.1, 0.6) * np.exp(0.5 * np.tanh(TRUTH) * with_value)
    X = np.column_stack([np.random.default_rng(1).normal(TRUTH, variances**0.5), variances])
    model = consistent(error_variance={0: sm.PerRow(1)})
    if takes(
        consistent,
        Feature.DIFFERENTIAL_INFORMATIVE_BARS if with_value else Feature.DIFFERENTIAL_VARIANCE,
    ):
        assert z_scores(model.fit(X, Y), [-2, 1]).max() < 3.5
    else:
        with pytest.raises(ValueError, match=r"outcome.*Use Landweber"):
            model.fit(X, Y)


@pytest.mark.parametrize(("error", "second"), ROUTES)
def test_landweber_fridman_takes_that_beside_a_curve(error, second):
    chosen = np.where(Y, ROW % 2, ROW % 10) == 0
    model = LF(error_variance=error, curves={0: sm.Spline(3)}).fit(table(chosen, second), Y)
    assert z_scores(model, [-2, 1, 0]).max() < 3.5


def test_a_variance_by_the_outcome_is_refused_beside_a_curve():
    readings = np.random.default_rng(1).normal(TRUTH, 0.5 + 0.3 * Y, (2, N))
    with pytest.raises(ValueError, match=r"depends on the outcome.*Use Likelihood"):
        LF(error_variance=REPLICATED, curves={0: sm.Spline(3)}).fit(readings.T, Y)


def test_a_two_phase_fit_needs_validated_rows_in_two_clusters():
    with pytest.raises(ValueError, match=r"one cluster.*LikelihoodClassifier"):
        sm.TwoPhaseClassifier(error_variance=VALIDATED).fit(
            table(ROW < 100, TRUTH), Y, clusters=ROW // 100
        )


@pytest.mark.parametrize(("error", "second"), ROUTES)
def test_a_substudy_within_one_cluster_keeps_its_uncertainty(error, second):
    X = table(ROW < 100, second)
    free, clustered = (LF(error_variance=error).fit(X, Y, clusters=c) for c in (None, ROW // 100))
    np.testing.assert_allclose(clustered.standard_errors_, free.standard_errors_, rtol=0.1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("error", "X"),
    [
        (VALIDATED, table(FIRST > 1, TRUTH)),
        (VALIDATED, table(np.abs(FIRST) > 1.5, TRUTH)),
        (REPLICATED, table(FIRST > 2, SECOND)),
    ],
)
def test_a_substudy_chosen_by_the_reading_is_handled_or_refused(correcting, error, X):
    model = correcting(error_variance=error)
    if takes(correcting, Feature.SUBSTUDY_BY_READING):
        assert z_scores(model.fit(X, Y), [-2, 1])[1] < 3.5
        assert "chosen by the first reading" in str(model.summary())
    else:
        with pytest.raises(
            ValueError, match=r"chosen by the reading.*Use (TwoPhaseClassifier or )?Likelihood"
        ):
            model.fit(X, Y)


@pytest.mark.slow
def test_the_likelihood_takes_such_a_substudy_of_a_skewed_x():
    study = designs.substudy("chosen by the reading", 20_000, 0, size=4000)
    assert z_scores(fit(sm.LikelihoodClassifier, study), study.coef).max() < 3.5


def test_very_few_rows_draw_a_warning():
    with pytest.warns(sm.MeasurementWarning, match="rests on 3 of the rows"):
        LF(error_variance=REPLICATED).fit(table(ROW < 3, SECOND), Y)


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
