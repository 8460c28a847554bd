"""What a user meets in a fit with an L1 penalty, and with a sparse X."""

import numpy as np
import pytest
from scipy import sparse, special
from sklearn.feature_selection import SelectFromModel
from sklearn.metrics import log_loss
from sklearn.preprocessing import StandardScaler

import skmeasure as sm

from ..solve.test_lasso import ERROR, sample

LASSO = {"error_variance": ERROR, "alpha": 0.06, "l1_ratio": 1}
W, ETA, RNG = sample(300, 5)
Y = RNG.logistic(size=300) < ETA
FOLLOW_UP = np.column_stack([RNG.exponential(np.exp(-ETA)), np.ones(300)])


@pytest.fixture(scope="module")
def model():
    return sm.MeasurementErrorClassifier(**LASSO).fit(W, Y)


def test_it_reports_estimates_without_intervals(model):
    assert np.isnan(model.standard_errors_).all()
    assert list(model.summary().columns) == ["term", "estimate", "naive"]
    table = sm.effect_table(model)
    assert f"{np.exp(model.coef_[0, 0]):.3g}" in str(table)
    reports = table, sm.effect_curve(model, 0), sm.marginal_curve(model, W, 0, reference=0)
    for report in (model.summary(), *reports):
        assert "L1 penalty" in str(report)
        assert "95%" not in str(report)


@pytest.mark.parametrize(
    "tool",
    [
        lambda model: model.conf_int(),
        lambda model: sm.wald_test(model, 0),
        lambda model: sm.turning_point(model, 0),
        lambda model: sm.bootstrap(model, W, Y),
        lambda model: sm.pool([model, sm.MeasurementErrorClassifier(**LASSO).fit(W, Y)]),
        lambda _: sm.proportional_hazards_test(
            sm.CoxRegressor(**LASSO).fit(W, FOLLOW_UP), W, FOLLOW_UP
        ),
    ],
)
def test_a_tool_that_needs_sampling_errors_refuses(model, tool):
    with pytest.raises(ValueError, match="L1 penalty has no valid ones"):
        tool(model)


@pytest.mark.parametrize(
    ("kind", "options", "y"),
    [
        (sm.LikelihoodClassifier, {}, Y),
        (sm.TwoPhaseClassifier, {}, Y),
        (sm.SimexClassifier, {}, Y),
        (sm.RefinedCalibrationClassifier, {}, Y),
        (sm.LandweberFridmanClassifier, {"t": 3}, Y),
        (sm.LandweberFridmanRegressor, {}, ETA + Y),
        (sm.MeasurementErrorClassifier, {"link": "probit"}, Y),
        (sm.MeasurementErrorClassifier, {"curves": {0: sm.Spline(4)}}, Y),
        (sm.CoxRegressor, {"method": "landweber_fridman"}, FOLLOW_UP),
    ],
)
def test_a_method_that_cannot_take_it_refuses(kind, options, y):
    with pytest.raises(ValueError, match="an L1 penalty"):
        kind(**LASSO, **options).fit(W, y)


@pytest.mark.parametrize("l1_ratio", [-0.1, 1.5, None])
def test_the_ratio_is_a_share(l1_ratio):
    with pytest.raises(ValueError, match="l1_ratio must be between 0 and 1"):
        sm.NaiveClassifier(l1_ratio=l1_ratio).fit(W, Y)


def test_a_column_is_zero_with_its_square_wherever_its_origin_is():
    y = np.random.default_rng(1).normal(W[:, 0] ** 2 + W[:, 1])
    model = sm.MeasurementErrorRegressor(error_variance=0.05, quadratic=True, alpha=0.3, l1_ratio=1)
    coef = model.fit(W, y).coef_
    shifted = model.fit(W + 50, y).coef_
    assert np.flatnonzero(shifted).tolist() == [0, 1, 5]
    assert shifted[1:] == pytest.approx(coef[1:])
    assert np.flatnonzero(SelectFromModel(model).fit(W + 50, y).get_support()).tolist() == [0, 1]


def test_a_selector_keeps_every_column_that_is_not_at_zero():
    X = W * [1, 100, 1, 1, 1]  # That makes one coefficient far smaller than the mean.
    model = sm.MeasurementErrorClassifier(**LASSO | {"error_variance": sm.Reliability(0.7)})
    assert SelectFromModel(model).fit(X, Y).get_support().tolist() == [True] * 3 + [False] * 2


def test_a_check_still_judges_what_a_code_does_to_the_fit():
    X = W.copy()
    X[:15, 0] = -99
    with pytest.raises(sm.FailedCheckError, match="-99"):
        sm.MeasurementErrorClassifier(**LASSO).fit(X, Y)


def test_a_derived_column_is_found_among_very_many():
    X, eta, rng = sample(300, 320)
    X = np.column_stack([X, X[:, 0] > 0])
    model = sm.MeasurementErrorClassifier(
        **LASSO | {"error_variance": dict.fromkeys(range(320), ERROR)}
    )
    with pytest.raises(sm.FailedCheckError, match="computed from the reading"):
        model.fit(X, rng.logistic(size=300) < 2 * eta)


@pytest.mark.slow
def test_wide_predictions_are_near_those_of_the_known_distribution():
    X, eta, rng = sample(3400, 1000)
    y = rng.logistic(size=3400) < eta
    model = sm.MeasurementErrorClassifier(**LASSO | {"alpha": 0.04}).fit(X[:400], y[:400])
    coef = model.coef_[0]
    # Given its reading, a true value has the mean 0.7 w and the variance 0.3.
    nodes, weights = special.roots_hermitenorm(20)
    means = model.intercept_ + 0.7 * X[400:] @ coef
    exact = special.expit(means[:, None] + nodes * (0.3 * coef @ coef) ** 0.5) @ weights
    exact /= weights.sum()
    predicted = model.predict_proba(X[400:])[:, 1]
    assert np.std(predicted - exact) < 0.25 * np.std(exact)
    assert log_loss(y[400:], predicted) < log_loss(y[400:], exact) + 0.005
    left_out = int(np.flatnonzero(coef == 0)[0])
    with pytest.raises(ValueError, match="The L1 penalty left"):
        sm.effect_table(model, quantiles={left_out: 3})


@pytest.mark.parametrize("container", [sparse.csr_matrix, sparse.coo_array])
def test_a_sparse_table_gives_what_a_dense_one_does(container):
    X = np.column_stack([W[:, :2], W[:, 2] > 1])
    model = sm.MeasurementErrorClassifier(error_variance={0: ERROR})
    expected = model.fit(X, Y).predict_proba(X)
    risks = sm.marginal_curve(model, X, 0)["estimate"]
    S = container(X)
    assert model.fit(S, Y).predict_proba(S) == pytest.approx(expected)
    assert sm.marginal_curve(model, S, 0)["estimate"] == pytest.approx(risks)
    pipeline = sm.make_pipeline(StandardScaler(), model)
    assert pipeline.fit(S, Y).predict_proba(S) == pytest.approx(expected)
    periods = np.column_stack([1 + Y, np.ones(300)])
    assert (sm.person_periods(S, periods)[0] == sm.person_periods(X, periods)[0]).all()


def test_a_selector_keeps_the_same_columns_in_any_units():
    model = sm.MeasurementErrorClassifier(**LASSO | {"error_variance": sm.Reliability(0.8)})
    selector = SelectFromModel(model, threshold=1e-5)
    kept = selector.fit(W, Y).get_support()
    assert 0 < kept.sum() < len(kept)
    np.testing.assert_array_equal(selector.fit(1e7 * W, Y).get_support(), kept)


def test_a_pipeline_on_a_sparse_table_takes_another_error():
    model = sm.MeasurementErrorClassifier(error_variance={0: 0.2})
    pipeline = sm.make_pipeline(StandardScaler(with_mean=False), model)
    dense, thin = (
        pipeline.fit(X, Y).with_error({0: 1}).predict_proba(X) for X in (W, sparse.csr_array(W))
    )
    np.testing.assert_allclose(thin, dense, atol=1e-7)
