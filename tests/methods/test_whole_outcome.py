"""The likelihood and calibration for several classes, grades and trials."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import skmeasure as sm
from benchmarks.accuracy.classes import maximum_likelihood
from benchmarks.common.class_designs import KINDS, VARIANCE, class_study, reported
from benchmarks.common.class_errors import misclassified_y

NODES, WEIGHTS = special.roots_hermitenorm(40)
WEIGHTS /= WEIGHTS.sum()


def named(method, study, **params):
    kind = "Regressor" if "n" in study.X else "Classifier"
    return getattr(sm, method + kind)(**study.model.get_params() | params)


def assert_recovers(model, coef):
    assert np.abs((reported(model) - coef) / model.standard_errors_).max() < 3.5


def probability(kind, coef, x, z, y):
    """Give P(y | x, z), where x has the shape (nodes, rows)."""
    if kind == "multinomial":
        etas = [0 * x] + [a + b * x + c * z for a, b, c in coef.reshape(2, 3)]
        return np.choose(y, special.softmax(etas, axis=0))
    cuts = np.concatenate([[np.inf], coef[:3], [-np.inf]])
    eta = coef[3] * x + coef[4] * z
    return special.expit(eta + cuts[y]) - special.expit(eta + cuts[y + 1])


def posterior(of_x, w, z):
    """Give the readings' log density, and the mean and SD of a normal X given them."""
    mean = of_x[0] + of_x[1] * z
    total = of_x[2] + VARIANCE
    gain = np.isfinite(w) * of_x[2] / total
    logs = np.nan_to_num(stats.norm.logpdf(w, mean, total**0.5))
    return logs, mean + gain * np.nan_to_num(w - mean), np.sqrt(of_x[2] * (1 - gain))


def derivatives(function, point, step=1e-4):
    steps = step * np.eye(len(point))
    return np.array([function(point + s) - function(point - s) for s in steps]) / (2 * step)


def sandwich_errors(scores, point):
    jacobian = derivatives(lambda p: scores(p).sum(axis=1), point).T
    return np.linalg.norm(np.linalg.solve(jacobian, scores(point)), axis=1)


@pytest.mark.parametrize("kind", KINDS[:2])
def test_the_likelihood_and_its_sandwich_with_gaps_are_the_brute_force_ones(kind):
    study = class_study(kind, "normal", 400, 0, error="gaps")
    w, z = study.X.to_numpy().T

    def logs(point):
        of_w, mean, sd = posterior(point[-3:], w, z)
        x = mean + sd * NODES[:, None]
        return of_w + np.log(WEIGHTS @ probability(kind, point[:-3], x, z, study.y))

    start = np.append(study.coef, [0, 0.3, 1])
    best = optimize.minimize(lambda point: -logs(point).mean(), start, tol=1e-7).x
    model = named("Likelihood", study, n_components=1, stabilize=False, cov_type="linearized")
    model.fit(study.X, study.y)
    np.testing.assert_allclose(reported(model), best[:-3], atol=1e-3)
    assert model.log_likelihood_ == pytest.approx(logs(best).sum(), abs=0.01)
    errors = sandwich_errors(lambda point: derivatives(logs, point), best)[:-3]
    np.testing.assert_allclose(model.standard_errors_, errors, rtol=0.005)

    _, mean, sd = posterior(best[-3:], w, z)
    x = mean + sd * NODES[:, None]
    predicted = model.predict_proba(study.X)[np.arange(400), study.y]
    expected = WEIGHTS @ probability(kind, best[:-3], x, z, study.y)
    np.testing.assert_allclose(predicted, expected, atol=1e-3)


def test_the_likelihood_of_trials_with_gaps_is_the_beta_binomial_one():
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, 300))
    means = special.expit(x + 0.5 * z)
    y = rng.binomial(8, rng.beta(4 * means, 4 * (1 - means)))
    w = np.where(rng.random(300) < y / 16, np.nan, rng.normal(x, VARIANCE**0.5))

    def logs(point):
        of_w, mean, sd = posterior(point[-3:], w, z)
        means = special.expit(point[0] + point[1] * (mean + sd * NODES[:, None]) + point[2] * z)
        a, b = np.exp(point[3]) * np.array([means, 1 - means])
        ratios = np.exp(special.betaln(a + y, b + 8 - y) - special.betaln(a, b))
        return of_w + np.log(special.comb(8, y) * (WEIGHTS @ ratios))

    best = optimize.minimize(
        lambda point: -logs(point).mean(), [0, 1, 0.5, 1.4, 0, 0, 1], tol=1e-7
    ).x
    model = sm.LikelihoodRegressor(
        error_variance={"x": VARIANCE}, family="binomial", trials="n", stabilize=False
    )
    model.set_params(cov_type="linearized").fit(pd.DataFrame({"x": w, "z": z, "n": 8}), y)
    assert np.abs((reported(model) - best[:3]) / model.standard_errors_).max() < 0.01
    assert model.log_likelihood_ == pytest.approx(logs(best).sum(), abs=0.01)
    errors = sandwich_errors(lambda point: derivatives(logs, point), best)[:3]
    np.testing.assert_allclose(model.standard_errors_, errors, rtol=0.005)


def test_three_berkson_columns_are_integrated_in_the_two_directions_that_move_the_classes():
    rng = np.random.default_rng(0)
    w = rng.normal(size=(200, 3))
    etas = rng.normal(w, 0.5) @ [[0, 1, -0.5], [0, 0.5, 1], [0, -0.5, 0.5]]
    y = np.argmax(etas + rng.gumbel(size=etas.shape), axis=1)
    model = sm.LikelihoodClassifier(error_variance=sm.Berkson(0.25)).fit(w, y)
    nodes, weights = special.roots_hermitenorm(9)
    index = np.indices((9, 9, 9)).reshape(3, -1).T
    x = w[:, None] + 0.5 * nodes[index]
    by_node = special.softmax(model.intercept_ + x @ model.coef_.T, axis=2)
    expected = (weights / weights.sum())[index].prod(axis=1) @ by_node
    np.testing.assert_allclose(model.predict_proba(w), expected, atol=1e-4)
    assert model.log_likelihood_ == pytest.approx(np.log(expected[range(200), y]).sum(), abs=0.01)


@pytest.mark.parametrize("kind", KINDS[:2])
def test_calibration_and_its_sandwich_are_those_of_the_stacked_equations(kind):
    study = class_study(kind, "normal", 400, 0)
    w, z = study.X.to_numpy().T

    def scores(point):
        x = posterior(point[-3:], w, z)[1]
        of_y = derivatives(lambda coef: np.log(probability(kind, coef, x, z, study.y)), point[:-3])
        residuals = w - point[-3] - point[-2] * z
        return np.vstack([of_y, residuals, residuals * z, residuals**2 - VARIANCE - point[-1]])

    root = optimize.root(lambda p: scores(p).mean(axis=1), np.append(study.coef, [0, 0.3, 1])).x
    model = named("RegressionCalibration", study, cov_type="linearized").fit(study.X, study.y)
    np.testing.assert_allclose(reported(model), root[:-3], atol=1e-5)
    errors = sandwich_errors(scores, root)[:-3]
    np.testing.assert_allclose(model.standard_errors_, errors, rtol=0.003)
    expected = probability(kind, root[:-3], posterior(root[-3:], w, z)[1], z, study.y)
    np.testing.assert_allclose(model.predict_proba(study.X)[range(400), study.y], expected, 1e-4)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("method", ["Likelihood", "RegressionCalibration"])
@pytest.mark.parametrize("variance", [0, 1e-6])
def test_with_hardly_any_error_they_are_the_ordinary_maximum_likelihood(kind, method, variance):
    study = class_study(kind, "normal", 300, 0, variance=variance)
    model = named(method, study).fit(study.X, study.y)
    theirs = maximum_likelihood(kind, study.X, study.y)
    np.testing.assert_allclose(reported(model), theirs, atol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("method", ["Likelihood", "RegressionCalibration"])
def test_the_ridge_is_that_of_the_naive_fit(kind, method):
    study = class_study(kind, "normal", 300, 0, variance=1e-6)
    model = named(method, study, alpha=0.05).fit(study.X, study.y)
    np.testing.assert_allclose(reported(model), model.naive_estimates_, atol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("error", ["Berkson", "gaps"])
@pytest.mark.parametrize("spline", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_choosing_estimators_take_the_likelihood(kind, error, spline):
    study = class_study(kind, "normal", 4000, 0, spline, error=error)
    model = study.model.fit(study.X, study.y)
    assert model.method_ == "likelihood"
    assert_recovers(model, study.coef)


@pytest.mark.parametrize("kind", KINDS)
def test_the_likelihood_takes_a_misclassified_y_beside_berkson_error(kind):
    study = class_study(kind, "normal", 6000, 0, error="Berkson")
    study = misclassified_y(study, np.random.default_rng(1))
    assert_recovers(study.model.fit(study.X, study.y), study.coef)


def trials_study(trials, n):
    """``trials`` maps the generator and the true values to each row's number."""
    rng = np.random.default_rng(1)
    x = rng.normal(size=n)
    counts = trials(rng, x)
    y = rng.binomial(counts, special.expit(x))
    is_missing = rng.random(n) < 0.1 + 0.5 * (y / counts) ** 2
    X = pd.DataFrame({"x": np.where(is_missing, np.nan, rng.normal(x, 0.6)), "n": counts})
    return sm.LikelihoodRegressor(error_variance={"x": 0.36}, family="binomial", trials="n"), X, y


@pytest.mark.slow
def test_the_number_of_trials_may_depend_on_the_true_value():
    model, X, y = trials_study(lambda rng, x: 1 + rng.poisson(5 * np.exp(0.7 * x)), 5000)
    assert_recovers(model.fit(X, y), [0, 1])
    assert model.predict(X.assign(x=np.nan)[:1]) == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("method", ["Likelihood", "LandweberFridman"])
def test_very_many_trials_do_not_make_strong_data_look_weak(method):
    _, X, y = trials_study(lambda rng, x: np.full(len(x), 3000), 600)
    rows = X.dropna(), y[X.x.notna()]
    model = getattr(sm, method + "Regressor")(
        error_variance={"x": 0.36}, family="binomial", trials="n"
    )
    unpenalised = model.set_params(stabilize=False).fit(*rows).standard_errors_
    np.testing.assert_allclose(
        model.set_params(stabilize=True).fit(*rows).standard_errors_, unpenalised, rtol=0.1
    )


def test_very_many_trials_are_refused_only_beside_gaps():
    model, X, y = trials_study(lambda rng, x: np.full(len(x), 3000), 600)
    with pytest.raises(ValueError, match="quadrature cannot follow"):
        model.fit(X, y)
    assert "Composite log-likelihood" in str(model.fit(X.dropna(), y[X.x.notna()]).summary())


@pytest.mark.parametrize("method", ["Likelihood", "RegressionCalibration"])
def test_a_separated_comparison_is_the_limit_of_a_vanishing_ridge(method):
    study = class_study("multinomial", "normal", 400, 0, error="Berkson")
    X = study.X.assign(never_one=1.0 * ((study.y != 1) & (np.arange(400) % 5 == 0)))
    with pytest.warns(Warning, match="separates the classes"):
        model = named(method, study).fit(X, study.y)
    limit = named(method, study, alpha=1e-7).fit(X, study.y)
    is_finite = np.isfinite(model.standard_errors_)
    assert is_finite.sum() == 7
    np.testing.assert_allclose(reported(model)[is_finite], reported(limit)[is_finite], atol=2e-3)


@pytest.mark.parametrize("kind", KINDS[:2])
def test_the_likelihood_ratio_test_drops_a_term_from_every_class(kind):
    study = class_study(kind, "normal", 400, 0, error="Berkson")
    model = named("Likelihood", study)
    test = model.likelihood_ratio_test(study.X, study.y, drop="z")
    full, null = (model.fit(X, study.y).log_likelihood_ for X in (study.X, study.X[["x"]]))
    assert test.statistic == pytest.approx(2 * (full - null), abs=1e-3)
    assert test.df == (2 if kind == "multinomial" else 1)
