"""Readings that are known only to be beyond a limit."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as statsmodels
from scipy import optimize, special, stats

import skmeasure as sm
from benchmarks.common.harness import fit
from benchmarks.common.recording_designs import STATEMENTS, censored
from skmeasure._methods.conditional_score import SufficiencyScores
from skmeasure._methods.corrected_score import tapered_scores
from skmeasure._model.binomial import LOGIT
from skmeasure._model.block import Block
from skmeasure._model.gaussian import Gaussian
from skmeasure._model.measurement_model import MeasurementModel
from skmeasure._model.model import Model
from skmeasure._model.penalty import Penalty
from skmeasure._model.poisson import Poisson
from skmeasure._model.problem import Problem
from skmeasure._numerics.basis import Basis
from skmeasure._numerics.censored_regression import censored_regression
from skmeasure._numerics.curves import Curves
from skmeasure._numerics.quadrature import FixedRule

from ..support import assert_same_fit, estimates, z_scores

LF = sm.LandweberFridmanClassifier
CS = sm.CorrectedScoreRegressor
ERROR = np.array([[0.3, 0.1], [0.1, 0.2]])
LIMITS = np.array([[-0.6, -np.inf], [1.9, 1.2]])[:, :, None]


def exponential(x):
    return np.exp(0.5 * x)[None]


EXPONENTIALS = Curves(
    (exponential,), (np.zeros(0),), (((0, 0),), ((0, 0), (0, 0))), np.array([[0.5, 0], [1, 0]])
)


@pytest.mark.parametrize(
    ("family", "basis", "coef"),
    [
        (LOGIT, Basis(2, 0), [0.2, 1, -0.6]),
        (Poisson(), Basis(2, 0), [0.2, 0.7, -0.6]),
        (Gaussian(), Basis(2, 0), [0.2, 1, -0.6]),
        (Gaussian(), Basis(2, 2, ((0, 0), (1, 1), (0, 1))), [0.2, 1, -0.6, -0.3, 0.25, 0.2]),
        (Gaussian(), Basis(2, 1, curves=EXPONENTIALS), [0.2, 0, -0.6, 1, -0.3]),
    ],
)
def test_tapered_scores_have_mean_zero_given_x_and_ignore_censored_rows(family, basis, coef):
    coef = np.array(coef, dtype=float)
    widths = np.full((2, 2, 1), 0.9)
    measurement = MeasurementModel(np.zeros(2), censored=(0, 1), taper_widths=widths)
    model = Model(family, basis, np.arange(len(coef)), measurement)
    readings = np.reshape(np.meshgrid(*[np.arange(-5, 5, 0.04)] * 2), (2, -1))
    n = readings.shape[1]
    ones = np.ones((len(coef), n))
    rows = Block(1.0, np.arange(n), ones[0] / n, readings, ERROR[None], ones, ones[:1])
    rows = replace(rows, limits=np.broadcast_to(LIMITS, (2, 2, n)))
    problem = Problem(model, (rows,), Penalty.none(len(coef)))
    is_binary = family is LOGIT
    scores = (
        SufficiencyScores(FixedRule(1), problem) if is_binary else partial(tapered_scores, problem)
    )
    # Every score is linear in y, so two outcomes give its mean.
    at_zero, at_one = (scores(model.eta(coef, rows), replace(rows, y=y)) for y in (0.0, 1.0))

    is_censored = rows.censored.any(axis=0)
    assert np.abs([at_zero[:, is_censored], at_one[:, is_censored]]).max() < 1e-12
    for x in ([-0.9, 0.3], [0.1, 1.0], [1.6, -0.5]):
        weights = stats.multivariate_normal(x, ERROR).pdf(readings.T) * 0.04**2
        mean = family.mean(coef @ basis.expected(np.array(x)[:, None]))
        assert np.abs(at_one @ weights).max() > 0.01
        assert np.abs((at_zero + mean * (at_one - at_zero)) @ weights).max() < 2e-4


def test_the_censored_regression_maximises_the_likelihood():
    rng = np.random.default_rng(0)
    z = rng.normal(size=3000)
    limits = np.array([rng.choice([0.0, 1.0], 3000), np.full(3000, 4.0)])
    values = np.clip(rng.normal(1 + 2 * z, 1.5), *limits)

    def loss(point):
        normal = stats.norm(point[0] + point[1] * z, point[2])
        tails = np.where(values <= limits[0], normal.logcdf(values), normal.logsf(values))
        return -np.where((values > limits[0]) & (values < 4), normal.logpdf(values), tails).sum()

    intercept, slope, expected_sd = optimize.minimize(loss, [1, 2, 1.5]).x
    mean, sd = censored_regression(values, limits, z[None], np.ones(3000))
    np.testing.assert_allclose(mean, intercept + slope * z, atol=0.01)
    assert sd == pytest.approx(expected_sd, rel=1e-3)


@pytest.mark.parametrize(
    ("estimator", "outcome", "curve"),
    [
        (LF, "binary", None),
        (LF, "binary", "square"),
        (LF, "binary", "spline"),
        (CS, "continuous", None),
        (CS, "continuous", "square"),
        (CS, "count", None),
        (sm.LandweberFridmanRegressor, "count", "square"),
    ],
)
def test_a_skewed_x_is_corrected(estimator, outcome, curve):
    study = censored(10_000, 1, 0.4, "skewed", outcome, curve=curve)
    assert z_scores(fit(estimator, study), study.coef).max() < 3.5


def test_ignoring_that_limit_is_far_off():
    study = censored(10_000, 0, 0.4, "skewed", stand_in=0)
    assert z_scores(fit(LF, study, waive=["cut_off"]), study.coef)[1] > 5


@pytest.mark.slow
@pytest.mark.parametrize("statement", STATEMENTS[1:])
def test_every_statement_of_the_error_can_be_censored(statement):
    study = censored(6000, 1, 0.3, "skewed", "continuous", statement)
    model = fit(sm.MeasurementErrorRegressor, study)
    assert z_scores(model, study.coef).max() < 3.5


def test_replicates_near_the_limit_do_not_shrink_the_error_variance():
    study = censored(100_000, 0, 0.4, "skewed", "continuous", "replicates")
    table = fit(CS, study, waive=sm._checks.NAMES).error_model_
    assert abs(table["estimate"][-1] - 1 / 3) < 3 * table["se"][-1] < 0.02


def test_the_likelihood_is_that_of_a_direct_integral():
    study = censored(300, 0)
    X = study.X[["x"]]
    model = sm.LikelihoodClassifier(n_components=1, **study.params).fit(X, study.y)
    x = np.linspace(-7, 7, 1401)
    density = model.true_density(X, "x", x)
    risk = special.expit(model.intercept_ + model.coef_[0] * x)
    w = X.to_numpy()
    error = stats.norm(x, 3**-0.5)
    of_reading = np.where(w <= study.limit, error.cdf(study.limit), error.pdf(w))
    of_outcome = np.where(study.y[:, None], risk, 1 - risk)
    joint = of_reading * density * 0.01
    assert model.log_likelihood_ == pytest.approx(
        np.log((joint * of_outcome).sum(1)).sum(), abs=0.02
    )


@pytest.mark.parametrize("estimator", [sm.LikelihoodRegressor, sm.RegressionCalibrationRegressor])
def test_the_methods_that_model_x_are_right_for_a_normal_one(estimator):
    study = censored(4000, 0, outcome="continuous")
    assert z_scores(fit(estimator, study), study.coef).max() < 3.5


def test_without_error_the_fit_is_least_squares_within_the_limit():
    study = censored(3000, 0, outcome="continuous")
    X = study.X.assign(x=np.maximum(study.x, 0))
    model = CS(error_variance={"x": sm.Censored(0, below=0)}).fit(X, study.y)
    kept = X.x > 0
    expected = statsmodels.OLS(study.y[kept], statsmodels.add_constant(X[kept])).fit().params
    assert z_scores(model, expected).max() < 0.5


def test_the_stand_in_changes_only_the_naive_estimates():
    study = censored(1500, 0)
    model = fit(LF, study)
    for stand_in in (study.limit, np.float32(study.limit), -0.7):
        X = study.X.replace(-9, stand_in)
        other = LF(**study.params).fit(X, study.y)
        assert_same_fit(model, other)
        np.testing.assert_allclose(other.predict_proba(X), model.predict_proba(study.X), atol=1e-6)
        naive = statsmodels.Logit(study.y, statsmodels.add_constant(X)).fit(disp=0).params
        np.testing.assert_allclose(other.naive_estimates_, naive, atol=1e-6)
        np.testing.assert_allclose(
            estimates(sm.NaiveClassifier(**study.params).fit(X, study.y)), naive, atol=1e-6
        )


def test_an_upper_limit_mirrors_a_lower_one():
    study = censored(1500, 0, statement="reliability")
    error = sm.Censored(sm.Reliability(0.75), above=-study.limit)
    mirrored = LF(error_variance={"x": error}).fit(study.X.assign(x=-study.X.x), study.y)
    model = fit(LF, study)
    assert z_scores(model, estimates(mirrored) * [1, -1, 1]).max() < 0.02


@pytest.mark.parametrize("quadratic", [False, ["x"]])
def test_each_batch_may_have_its_own_limit(quadratic):
    study = censored(8000, 0, 0.01, "skewed", stand_in=0)
    limits = np.random.default_rng(1).choice([-1.0, -0.5, 0.1], 8000)
    X = study.X.assign(x=study.X.x.mask(study.X.x <= limits, limits - 0.3), limit=limits)
    model = LF(error_variance={"x": sm.Censored(1 / 3, below="limit")}, quadratic=quadratic)
    model.fit(X, study.y)
    assert model.variable_names_ == ["x", "z"]
    assert z_scores(model, np.append(study.coef, [0] * bool(quadratic))).max() < 3.5


def test_several_censored_columns():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(8000, 6)) + rng.normal(size=(8000, 1))
    y = rng.logistic(size=8000) < x @ [0.5, -0.5, 0.3, 0, 0.2, 0.2]
    X = x + rng.normal(0, 0.5, x.shape)
    X[:, :3] = np.maximum(X[:, :3], -1.5)
    model = LF(error_variance=[sm.Censored(0.25, below=-1.5)] * 3 + [0.25] * 3).fit(X, y)
    assert z_scores(model, [0, 0.5, -0.5, 0.3, 0, 0.2, 0.2]).max() < 3.5
    rows = (X[:, :2] == -1.5).all(axis=1)
    assert abs(np.mean(model.predict_proba(X[rows])[:, 1] - y[rows])) < 1.5 / rows.sum() ** 0.5


def test_predictions_for_new_censored_rows_are_calibrated():
    study, new = (censored(20_000, seed, 0.4, "skewed", "continuous") for seed in (0, 1))
    new.X["x"] = new.X.x.mask(new.X.x <= max(study.limit, new.limit), -9)
    errors = fit(CS, study).predict(new.X) - new.eta
    is_censored = new.X.x == -9
    assert abs(errors[is_censored].mean()) < 0.04
    assert abs(errors[~is_censored].mean()) < 0.04


def test_knots_are_placed_among_the_readings_that_were_seen():
    study = censored(2000, 0)
    model = fit(sm.RegressionCalibrationClassifier, study, curves={"x": sm.Spline(4)})
    assert model.knots_["x"].min() > study.limit


def test_a_method_that_lacks_it_names_one_that_has_it():
    with pytest.raises(ValueError, match=r"does not take censored readings.*LandweberFridman"):
        fit(sm.SimexClassifier, censored(500, 0))
    with pytest.raises(ValueError, match="censored readings together with squares"):
        fit(CS, censored(500, 0, outcome="count", curve="square"))


def test_a_flag_for_the_censored_rows_is_refused_by_name():
    study = censored(500, 0)
    with pytest.raises(ValueError, match="'undetected' is constant"):
        LF(**study.params).fit(study.X.assign(undetected=study.X.x == -9), study.y)


def test_limits_in_other_units_are_refused():
    study = censored(500, 0)
    with pytest.raises(ValueError, match="Only 0 of the 500 readings of 'x' lie within"):
        LF(error_variance={"x": sm.Censored(0.3, below=70)}).fit(study.X, study.y)


def test_a_berkson_error_has_no_limits():
    X = pd.DataFrame({"dose": np.arange(20.0)})
    model = sm.LikelihoodRegressor(error_variance={"dose": sm.Censored(sm.Berkson(1), below=3)})
    with pytest.raises(ValueError, match="state Berkson alone"):
        model.fit(X, X.dose)


def test_the_logarithm_of_a_zero_is_censored():
    study = censored(500, 0)
    model = LF(**study.params).fit(study.X.replace(-9, -np.inf), study.y)
    assert_same_fit(model, fit(LF, study))


def test_text_for_a_limit_is_not_called_missing():
    study = censored(500, 0)
    with pytest.raises(ValueError, match="give it the limit, and state Censored"):
        LF(**study.params).fit(study.X.astype(object).replace(-9, "<-0.3"), study.y)
