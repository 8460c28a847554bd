"""The L1 penalty: its step, its agreement with scikit-learn, and its corrected equations."""

from functools import partial

import numpy as np
import pytest
from scipy import optimize, special
from sklearn.linear_model import ElasticNet, LogisticRegression

import skmeasure as sm
from skmeasure._numerics.active_set import lasso_step
from skmeasure.exceptions import MeasurementWarning, NoSolutionError

ERROR = 3 / 7
saga = partial(LogisticRegression, solver="saga", tol=1e-9, max_iter=10**5, random_state=0)


def sample(n_rows, n_columns, seed=0):
    """Return readings with a reliability of 0.7, η, and the generator."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n_rows, n_columns))
    return x + rng.normal(scale=ERROR**0.5, size=x.shape), x[:, :3] @ [1, -1, 0.7], rng


def assert_solves(scores, coef, strengths):
    """The conditions that define a solution under an L1 penalty."""
    is_active = coef != 0
    assert 0 < is_active.sum() < len(coef)
    assert scores[is_active] == pytest.approx((strengths * np.sign(coef))[is_active], abs=1e-6)
    assert (np.abs(scores) <= strengths + 1e-6).all()


@pytest.mark.parametrize("asymmetry", [0, 0.05])
def test_the_step_solves_its_linear_problem(asymmetry):
    rng = np.random.default_rng(0)
    design = rng.normal(size=(30, 200))
    information = design @ design.T / 200 + asymmetry * rng.normal(size=(30, 30))
    gradient, point = rng.normal(size=(2, 30))
    strengths = np.full(30, 0.8)
    step = lasso_step(information, gradient, point, strengths)
    assert_solves(gradient - information @ step, point + step, strengths)


@pytest.mark.parametrize("l1_ratio", [1, 0.4])
@pytest.mark.parametrize("n_columns", [8, 90])
@pytest.mark.parametrize("error", [0, 1e-7])
def test_without_error_it_is_the_elastic_net(l1_ratio, n_columns, error):
    X, eta, rng = sample(60, n_columns)
    X = 5 + X * rng.uniform(1, 20, n_columns)
    y = 7 * rng.normal(eta)
    model = sm.MeasurementErrorRegressor(error_variance=error, alpha=0.9, l1_ratio=l1_ratio)
    model.fit(X, y)
    reference = ElasticNet(alpha=0.9, l1_ratio=l1_ratio, tol=1e-12, max_iter=10**5)
    reference.fit(X / X.std(axis=0), y)
    assert model.coef_ * X.std(axis=0) == pytest.approx(reference.coef_, abs=1e-5)
    assert model.intercept_ == pytest.approx(reference.intercept_, abs=1e-4)
    assert ((model.coef_ == 0) == (reference.coef_ == 0)).all()


@pytest.mark.parametrize("l1_ratio", [1, 0.4])
@pytest.mark.parametrize("n_columns", [8, 90])
def test_without_error_it_is_saga(l1_ratio, n_columns):
    X, eta, rng = sample(80, n_columns)
    y = rng.logistic(size=80) < eta
    weights = rng.uniform(1, 3, 80)
    model = sm.MeasurementErrorClassifier(error_variance=0, alpha=0.06, l1_ratio=l1_ratio)
    model.fit(X, y, sample_weight=weights)
    centred = X - np.average(X, axis=0, weights=weights)
    sds = np.average(centred**2, axis=0, weights=weights) ** 0.5
    reference = saga(C=1 / (0.06 * weights.sum()), l1_ratio=l1_ratio)
    reference.fit(centred / sds, y, sample_weight=weights)
    assert model.coef_ * sds == pytest.approx(reference.coef_, abs=1e-6)
    assert ((model.coef_ == 0) == (reference.coef_ == 0)).all()


def test_several_classes_keep_their_exact_zeros():
    W, _, rng = sample(200, 20)
    y = np.argmax(2 * W[:, :3] + rng.gumbel(size=(200, 3)), axis=1)
    naive = sm.NaiveClassifier(alpha=0.05, l1_ratio=1).fit(W, y)
    reference = saga(C=1 / (0.05 * 200), l1_ratio=1).fit(W / W.std(axis=0), y).coef_
    assert naive.coef_ * W.std(axis=0) == pytest.approx(reference - reference[0], abs=1e-5)
    model = sm.MeasurementErrorClassifier(error_variance=0.1, alpha=0.1, l1_ratio=1).fit(W, y)
    assert np.flatnonzero(model.coef_.any(axis=0)).tolist() == [0, 1, 2]


def test_least_squares_is_the_corrected_lasso():
    W, eta, rng = sample(100, 150)
    y = rng.normal(eta)
    model = sm.MeasurementErrorRegressor(error_variance=ERROR, alpha=0.35, l1_ratio=1).fit(W, y)
    coef = model.coef_
    scores = W.T @ (y - model.intercept_ - W @ coef) / 100 + ERROR * coef
    assert_solves(scores, coef, 0.35 * W.std(axis=0))


@pytest.mark.parametrize("kind", [sm.MeasurementErrorClassifier, sm.ConditionalScoreClassifier])
def test_the_logit_is_the_conditional_score_lasso(kind):
    W, eta, rng = sample(150, 200)
    y = rng.logistic(size=150) < eta
    model = kind(error_variance=ERROR, alpha=0.1, l1_ratio=0.8).fit(W, y)
    coef = model.coef_[0]
    delta = W + np.outer(y - 0.5, ERROR * coef)
    residuals = y - special.expit(model.intercept_ + delta @ coef)
    scores = delta.T @ residuals / 150 - 0.02 * W.var(axis=0) * coef
    assert_solves(scores, coef, 0.08 * W.std(axis=0))


def test_counts_solve_the_corrected_score():
    W, eta, rng = sample(300, 20)
    y = rng.poisson(np.exp(1 + eta / 3))
    model = sm.MeasurementErrorRegressor(
        error_variance=ERROR, family="poisson", alpha=0.3, l1_ratio=1
    )
    coef = model.fit(W, y).coef_
    means = np.exp(model.intercept_ + W @ coef - ERROR * coef @ coef / 2)
    scores = (W.T @ y - (W - ERROR * coef).T @ means) / 300
    assert_solves(scores, coef, 0.3 * W.std(axis=0))


def test_the_naive_cox_model_maximises_the_penalised_partial_likelihood():
    W, eta, rng = sample(120, 12)
    time = rng.exponential(np.exp(-eta))
    model = sm.CoxRegressor(error_variance=ERROR, method="naive", alpha=0.1, l1_ratio=1)
    coef = model.fit(W, np.column_stack([time, np.ones(120)])).coef_
    latest_first = W[np.argsort(-time)]

    def log_likelihood(b):
        return np.mean(latest_first @ b - np.logaddexp.accumulate(latest_first @ b))

    assert_solves(optimize.approx_fprime(coef, log_likelihood), coef, 0.1 * W.std(axis=0))


@pytest.mark.parametrize(
    "kind",
    [
        sm.WeightedCorrectedScoreClassifier,
        sm.AugmentedScoreClassifier,
        sm.RegressionCalibrationClassifier,
        sm.CoxRegressor,
    ],
)
def test_a_vanishing_lasso_leaves_the_published_equation(kind):
    W, eta, rng = sample(400, 4)
    y = rng.logistic(size=400) < eta / 2
    if kind is sm.CoxRegressor:
        y = np.column_stack([rng.exponential(np.exp(-eta / 2)), np.ones(400)])
    plain = kind(error_variance=ERROR, stabilize=False).fit(W, y)
    model = kind(error_variance=ERROR, alpha=1e-7, l1_ratio=1).fit(W, y)
    assert model.coef_ == pytest.approx(plain.coef_, abs=1e-3)
    assert np.ravel(model.set_params(alpha=0.05).fit(W, y).coef_)[3] == 0


@pytest.mark.filterwarnings("ignore::skmeasure.MeasurementWarning")
@pytest.mark.parametrize(
    "kind", [sm.MeasurementErrorClassifier, sm.WeightedCorrectedScoreClassifier]
)
def test_at_a_tiny_penalty_a_logit_stays_smaller_than_the_naive_lasso(kind):
    W, eta, rng = sample(100, 120)
    y = rng.logistic(size=100) < eta
    model = kind(error_variance=ERROR, alpha=1e-4, l1_ratio=1).fit(W, y)
    assert model.converged_
    assert np.linalg.norm(model.coef_) < np.linalg.norm(model.naive_estimates_[1:])


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_too_small_a_penalty_is_raised_to_one_that_is_stable(family):
    kind = partial(sm.MeasurementErrorRegressor, family=family)
    W, eta, rng = sample(100, 120)
    y = rng.poisson(np.exp(1 + eta / 3)) if family == "poisson" else rng.normal(eta)
    with pytest.warns(MeasurementWarning, match="the least with a stable solution"):
        model = kind(error_variance=ERROR, alpha=1e-4, l1_ratio=0.9).fit(W, y)
    assert np.abs(model.coef_).max() < 2
    stated = kind(error_variance=ERROR, alpha=model.alpha_, l1_ratio=0.9).fit(W, y)
    assert stated.coef_ == pytest.approx(model.coef_, abs=1e-6)


def test_copied_and_constant_columns_do_not_stop_it():
    W, eta, rng = sample(100, 5)
    y = rng.normal(eta)
    model = sm.MeasurementErrorRegressor(error_variance={0: ERROR}, alpha=0.1, l1_ratio=1)
    expected = model.fit(W, y).coef_
    coef = model.fit(np.column_stack([W, W[:, 1], np.ones(100)]), y).coef_
    assert coef[1] + coef[5] == pytest.approx(expected[1], abs=1e-6)
    assert coef[6] == 0


def test_wide_data_refuse_only_an_error_above_the_variance_of_its_column():
    W, eta, rng = sample(100, 150)
    model = sm.MeasurementErrorRegressor(error_variance=3.0, alpha=0.5, l1_ratio=1)
    with pytest.raises(NoSolutionError, match="times the column's variance\\."):
        model.fit(W, rng.normal(eta))


def test_a_cox_model_that_runs_away_is_refused():
    W, eta, rng = sample(30, 80)
    y = np.column_stack([rng.exponential(np.exp(-eta)), np.ones(30)])
    with pytest.raises(ValueError, match="alpha is too small"):
        sm.CoxRegressor(error_variance=ERROR, alpha=1e-7, l1_ratio=1).fit(W, y)
