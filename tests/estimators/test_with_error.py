"""``with_error``, against numerical integration and against models fitted at the new error."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import skmeasure as sm
from benchmarks.accuracy import with_error as benchmark

N = 1500
CLASSIFIER = sm.ConditionalScoreClassifier
GRID = np.linspace(-12, 16, 5601)
READINGS = np.array([-4.0, -1.0, 0.3, 2.0, 6.0])


@cache
def study():
    """Two noisy columns on different scales, an exact one, and other ways to measure them."""
    rng = np.random.default_rng(0)
    z = rng.normal(size=N)
    a = 10 + 3 * (0.5 * z + rng.normal(size=N))
    b = 0.1 * a + rng.normal(size=N)
    g = rng.random(N) < 0.4
    y = rng.random(N) < special.expit(0.3 * (a - 10) - 0.7 * (b - 1) + 0.3 * z + g - 0.4)
    is_validated = rng.random(N) < 0.4
    columns = {
        "a": a + rng.normal(size=N),
        "a2": a + rng.normal(size=N),
        "b": b + rng.normal(0, 0.5, N),
        "b2": b + rng.normal(0, 0.5, N),
        "z": z,
        "true_a": a,
        "gold": np.where(is_validated, a, np.nan),
        "recalled": 2 + 0.7 * a + y + rng.normal(size=N),
        "g": 1 * (g ^ (rng.random(N) < 0.1)),
        "site": rng.choice(["p", "q"], N),
    }
    return pd.DataFrame(columns), y


def fitted(error, columns=("a", "b", "z"), *steps, method=CLASSIFIER, **settings):
    X, y = study()
    model = method(error_variance=error, **settings)
    return (sm.make_pipeline(*steps, model) if steps else model).fit(X[list(columns)], y)


@cache
def plain():
    return fitted({"a": 1.0, "b": 0.25})


def rows(*columns):
    return study()[0][list(columns or ("a", "b", "z"))][:40]


def assert_alike(first, second, X=None, other_X=None, atol=1e-5):
    X = rows() if X is None else X
    expected = second.predict_proba(X if other_X is None else other_X)
    np.testing.assert_allclose(first.predict_proba(X), expected, atol=atol)


@cache
def skewed(kind):
    data = sm.datasets.make_stoklosa(N, distribution="skewed", random_state=1)
    terms = {"line": {}, "square": {"quadratic": True}, "spline": {"curves": {0: sm.Spline(3)}}}
    model = sm.LandweberFridmanClassifier(error_variance=0.3, **terms[kind])
    return model.fit(data.data, data.target)


def integrated(model, values, likelihoods, grid=GRID):
    """Average values on the grid over the fitted density times each row's likelihood."""
    weights = likelihoods * model.true_density([[1.0]], "x0", grid)
    return weights @ values / weights.sum(axis=1)


@pytest.mark.parametrize("kind", ["line", "square", "spline"])
@pytest.mark.parametrize("variance", [0.05, 2.0, 50.0])
def test_it_equals_a_direct_integral(kind, variance):
    model = skewed(kind)
    likelihoods = stats.norm.pdf(READINGS[:, None], GRID, variance**0.5)
    expected = integrated(model, model.predict_proba_exact(GRID[:, None])[:, 1], likelihoods)
    predicted = model.with_error(variance).predict_proba(READINGS[:, None])[:, 1]
    np.testing.assert_allclose(predicted, expected, atol=1e-4)


def test_a_steep_model_of_true_values_gets_enough_nodes():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(N, 1))
    y = rng.random(N) < special.expit(5 * x[:, 0])
    model = CLASSIFIER(error_variance=sm.Reliability(0.999999)).fit(x, y)
    np.testing.assert_allclose(model.coef_, sm.NaiveClassifier().fit(x, y).coef_, rtol=1e-4)
    likelihoods = stats.norm.pdf(READINGS[:, None], GRID, 2)
    expected = integrated(model, model.predict_proba_exact(GRID[:, None])[:, 1], likelihoods)
    constant = model.with_error(4).predict_proba(READINGS[:, None])
    by_row = model.with_error({0: sm.PerRow(1)}).predict_proba(np.c_[READINGS, np.full(5, 4)])
    np.testing.assert_allclose([constant[:, 1], by_row[:, 1]], [expected, expected], atol=1e-4)


def test_censoring_and_a_distribution_equal_direct_integrals():
    model = skewed("line")
    risks = model.predict_proba_exact(GRID[:, None])[:, 1]
    readings = READINGS[1:4, None]
    error = stats.laplace(0.2, 0.8)
    predicted = model.with_error(error).predict_proba(readings)[:, 1]
    np.testing.assert_allclose(
        predicted, integrated(model, risks, error.pdf(readings - GRID)), atol=2e-3
    )
    likelihoods = np.where(readings <= 0, stats.norm.cdf(-GRID), stats.norm.pdf(readings - GRID))
    predicted = model.with_error(sm.Censored(1.0, below=0)).predict_proba(readings)[:, 1]
    np.testing.assert_allclose(predicted, integrated(model, risks, likelihoods), atol=1e-4)


def test_a_mean_with_a_multiplicative_error_equals_a_direct_integral():
    rng = np.random.default_rng(0)
    x = np.exp(rng.normal(0, 0.4, N))
    w = x * np.exp(rng.normal(0, 0.1, N))
    model = sm.RegressionCalibrationRegressor(error_variance=sm.Multiplicative(0.01))
    model.fit(w[:, None], 2 * x + rng.normal(size=N))
    grid = np.linspace(0.01, 20, 8000)
    readings = np.array([[0.3], [1.0], [4.0]])
    likelihoods = stats.norm.pdf(np.log(readings), np.log(grid), 0.5)
    expected = integrated(model, model.predict_exact(grid[:, None]), likelihoods, grid)
    predicted = model.with_error(sm.Multiplicative(0.25)).predict(readings)
    np.testing.assert_allclose(predicted, expected, rtol=1e-4)
    np.testing.assert_allclose(model.with_error(0).predict(readings), model.predict_exact(readings))
    with pytest.raises(ValueError, match="must be Multiplicative too"):
        model.with_error(0.25)


def test_risk_scores_and_survival_curves_equal_direct_integrals():
    rng = np.random.default_rng(0)
    x = rng.normal(size=400)
    y = pd.DataFrame({"time": rng.exponential(np.exp(-x)), "event": rng.random(400) < 0.8})
    w = (x + rng.normal(0, 0.3, 400))[:, None]
    model = sm.CoxRegressor(error_variance=0.09).fit(w, y)
    worse = model.with_error(2)
    grid = GRID[::20]
    likelihoods = stats.norm.pdf(READINGS[:, None], grid, 2**0.5)
    risks = integrated(model, np.exp(model.predict_exact(grid[:, None])), likelihoods, grid)
    np.testing.assert_allclose(worse.predict(READINGS[:, None]), np.log(risks), atol=1e-4)
    exact = np.array([curve(0.5) for curve in model.predict_survival_function_exact(grid[:, None])])
    curves = [curve(0.5) for curve in worse.predict_survival_function(READINGS[:, None])]
    np.testing.assert_allclose(curves, integrated(model, exact, likelihoods, grid), atol=1e-3)
    with pytest.raises(ValueError, match="cannot be cloned or fitted"):
        sm.proportional_hazards_test(worse, w, y)


def test_the_forms_of_a_statement_agree():
    model = plain()
    expected = model.with_error({"a": 9.0, "b": 0.25})
    assert_alike(model.with_error({"a": 1.0}), model)
    assert_alike(model.with_error({"a": 9.0}), expected)
    assert_alike(model.with_error([9.0, 0.25, 0]), expected)
    assert_alike(model.with_error(np.diag([9.0, 0.25, 0])), expected)
    assert_alike(model.with_error(pd.DataFrame([[9.0]], ["a"], ["a"])), expected)
    assert_alike(model.with_error({"a": 9.0, "b": 3}).with_error({"b": 0.25}), expected)
    true_variance = study()[0].a.var(ddof=0) - 1
    reliability = sm.Reliability(true_variance / (true_variance + 9))
    assert_alike(model.with_error({"a": reliability}), expected)
    X = rows().assign(v=9.0)[["v", "z", "a", "b"]]
    assert_alike(model.with_error({"a": sm.PerRow("v")}), expected, X, rows())
    # Censoring the second noisy column changes the order in which the methods hold them.
    assert_alike(model.with_error({"a": 9.0, "b": sm.Censored(0.25, below=-50)}), expected)
    exact = model.predict_proba_exact(rows())
    np.testing.assert_allclose(model.with_error(0).predict_proba(rows()), exact, atol=1e-12)


def test_a_scaled_or_a_berkson_error_is_replaced_as_stated():
    scaled = fitted(sm.ScaledError({"a": 2.0, "b": 0.5}, 0.5))
    assert_alike(scaled.with_error({"a": 9}), plain().with_error({"a": 9}))
    model = fitted({"a": sm.Berkson(1.0)}, method=sm.RefinedCalibrationClassifier)
    scatter = stats.norm.ppf((np.arange(2000) + 0.5) / 2000, scale=2)
    around = rows().iloc[[0] * 2000].assign(a=lambda X: X.a + scatter)
    predicted = model.with_error({"a": sm.Berkson(4.0)}).predict_proba(rows()[:1])
    np.testing.assert_allclose(predicted[0], model.predict_proba_exact(around).mean(0), atol=1e-4)
    np.testing.assert_allclose(
        model.with_error(0).predict_proba(rows()), model.predict_proba_exact(rows())
    )
    with pytest.raises(ValueError, match="Berkson and the other classical"):
        model.with_error({"a": 1})


def test_a_calibrator_gives_the_normal_posterior_mean():
    X = study()[0][["a", "b"]]
    calibrator = sm.Calibrator(error_variance=[1.0, 0.25]).fit(X)
    true = X.cov().to_numpy() - np.diag([1.0, 0.25])
    error = np.array([[4.0, 1.0], [1.0, 2.0]])
    expected = X.mean().to_numpy() + (X - X.mean()).to_numpy() @ np.linalg.solve(true + error, true)
    np.testing.assert_allclose(calibrator.with_error(error).transform(X), expected, atol=5e-3)


def test_replicates_give_way_to_one_column_while_others_are_kept():
    errors = {"A": sm.Replicates(["a", "a2"]), "B": sm.Replicates(["b", "b2"])}
    columns = ("a", "a2", "b", "b2", "z")
    model = fitted(errors, columns)
    X = rows(*columns)
    # These are the replicates' means, less the estimated drift between them.
    means = X.assign(A=model.readings(X)[:, 0], B=model.readings(X)[:, 1])
    variances = model.error_variance_
    both = model.with_error(variances)
    assert_alike(both, model, means[["A", "B", "z"]], X, 1e-3)
    one = model.with_error(errors | {"A": variances["A"]})
    assert_alike(one, both, means[["A", "b", "b2", "z"]], means)
    second = model.with_error({"a2": variances["A"]})
    assert_alike(second, one, means.assign(a2=means.A).drop(columns="a"), means)
    with pytest.raises(ValueError, match="X lacks 'A'"):
        one.predict(X)


def test_a_biased_and_differential_reading_gives_way_to_an_unbiased_one():
    model = fitted({"recalled": sm.Validation("gold")}, ("recalled", "gold", "z"))
    assert model._fit.builder.parameters.depends_on_outcome
    X = study()[0]
    new = X[["recalled", "z"]].assign(recalled=X.a)
    retrained = fitted({"a": 1.0}, ("a", "z"))
    difference = model.with_error({"recalled": 1}).predict_proba(new)
    difference -= retrained.predict_proba(X[["a", "z"]])
    # The two slopes differ by their sampling error.
    assert np.abs(difference).mean() < 0.02


def test_misclassification_follows_bayes_rule():
    stated = sm.Misclassified(sensitivity=0.9, specificity=0.9)
    model = fitted({"g": stated}, ("g",), method=sm.MeasurementErrorClassifier)
    levels = pd.DataFrame({"g": [0, 1]})
    prevalence = (study()[0].g.mean() - 0.1) / 0.8
    joint = np.array([[0.8, 0.2], [0.3, 0.7]]) * [[1 - prevalence], [prevalence]]
    expected = model.predict_proba_exact(levels)[:, 1] @ joint / joint.sum(axis=0)
    worse = model.with_error({"g": sm.Misclassified(sensitivity=0.7, specificity=0.8)})
    np.testing.assert_allclose(worse.predict_proba(levels)[:, 1], expected, atol=1e-3)
    exact = model.predict_proba_exact(levels)
    np.testing.assert_allclose(model.with_error(0).predict_proba(levels), exact)


@pytest.mark.parametrize(
    "error",
    [
        {"a": 9.0},
        0,
        [[9.0, 1.0, 0], [1.0, 2.0, 0], [0, 0, 0]],
        {"a": sm.Reliability(0.5)},
        pytest.param({"b": stats.laplace()}, marks=pytest.mark.slow),
        {"a": sm.Censored(sm.PerRow("v"), below="limit")},
    ],
)
def test_a_pipeline_takes_raw_units(error):
    X = rows().assign(v=np.linspace(0, 20, 40), limit=9.0)
    assert_alike(scaled().with_error(error), plain().with_error(error), X)


@cache
def scaled():
    return fitted({"a": 1.0, "b": 0.25}, ("a", "b", "z"), StandardScaler())


def test_a_pipeline_that_mixes_columns_takes_raw_units():
    pipeline = fitted({"a": 1.0, "b": 0.25}, ("a", "b"), PCA())
    model = fitted({"a": 1.0, "b": 0.25}, ("a", "b"))
    for error in ({"a": 9.0}, sm.Reliability(0.5), 0):
        assert_alike(pipeline.with_error(error), model.with_error(error), rows("a", "b"), atol=1e-3)
    with pytest.raises(ValueError, match="mixes or copies"):
        pipeline.with_error({"a": sm.PerRow("v")})


def test_a_pipeline_with_replicates_reads_one_column():
    steps = make_column_transformer(
        (StandardScaler(), ["a", "a2"]), (OneHotEncoder(drop="first"), ["site"])
    )
    error = {"A": sm.Replicates(["a", "a2"])}
    pipeline = fitted(error, ("a", "a2", "site", "z"), steps)
    model = fitted(error, ("a", "a2", "site"))
    X = rows("site", "a").rename(columns={"a": "A"})
    assert_alike(pipeline.with_error({"A": 5}), model.with_error({"A": 5}), X)


def test_a_pipeline_takes_another_misclassification():
    error = {"a": 1.0, "g": sm.Misclassified(sensitivity=1, specificity=1)}
    new = {"a": 4.0, "g": sm.Misclassified(sensitivity=0.7, specificity=0.8)}
    pipeline = fitted(error, ("a", "g"), StandardScaler())
    assert_alike(
        pipeline.with_error(new), fitted(error, ("a", "g")).with_error(new), rows("a", "g")
    )


def test_error_bars_and_auxiliary_columns_need_not_be_given_again():
    rng = np.random.default_rng(0)
    X = study()[0][["a", "site"]].assign(o=rng.normal(size=N), v=rng.uniform(0.5, 1.5, N))
    counts = rng.poisson(np.exp(X.o + 0.1 * study()[0].true_a))
    settings = {"offset": "o", "auxiliary": ["site"], "family": "poisson"}
    model = sm.CorrectedScoreRegressor(error_variance={"a": sm.PerRow("v")}, **settings)
    expected = model.fit(X, counts).predict(X.assign(v=30))
    np.testing.assert_allclose(model.with_error({"a": 30}).predict(X[["a", "o"]]), expected, 1e-5)


def test_error_bars_that_predict_the_true_value_are_refused():
    rng = np.random.default_rng(0)
    X, y = study()
    v = np.exp(0.25 * (X.true_a - 10) + rng.normal(0, 0.5, N)) / 2
    X = pd.DataFrame({"a": X.true_a + rng.normal(0, v**0.5), "v": v})
    model = sm.MeasurementErrorClassifier(error_variance={"a": sm.PerRow("v")}).fit(X, y)
    with pytest.raises(ValueError, match="predict its true value"):
        model.with_error(2)


def test_a_pipeline_of_arrays_takes_a_further_column():
    X, y = study()
    X = X[["a", "b"]].to_numpy()
    pipeline = sm.make_pipeline(StandardScaler(), CLASSIFIER(error_variance=0.25)).fit(X, y)
    by_row = pipeline.with_error({0: sm.PerRow(2)})
    assert_alike(by_row, pipeline.with_error({0: 4}), np.c_[X, np.full(N, 4)], X)
    with pytest.raises(ValueError, match="needs 3"):
        by_row.predict(X)


@pytest.mark.parametrize("make", [plain, scaled])
def test_the_copy_keeps_the_fit_and_cannot_be_fitted(make):
    model = make()
    before = model.predict_proba(rows())
    copy = model.with_error({"a": 9.0})
    np.testing.assert_array_equal(model.predict_proba(rows()), before)
    assert np.abs(copy.predict_proba(rows()) - before).max() > 0.05
    assert_alike(pickle.loads(pickle.dumps(copy)), copy, atol=0)
    assert repr(copy) == repr(model)
    np.testing.assert_array_equal(copy.summary()["se"], model.summary()["se"])
    assert "another error ('a': variance 9)" in " ".join(str(copy.summary()).split())
    assert "another error" not in str(model.summary())
    assert str(sm.effect_table(copy)) == str(sm.effect_table(model))
    y = study()[1][:40]
    for refit in (lambda: clone(copy), lambda: copy.fit(rows(), y)):
        with pytest.raises(ValueError, match="cannot be cloned or fitted"):
            refit()
    scores = cross_val_score(FrozenEstimator(copy), rows(), y, cv=2)
    assert scores.mean() == pytest.approx(copy.score(rows(), y))


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (1.0, r"'z' as exact.*Reliability\(0.999999\)"),
        ({"a": -1}, "not negative"),
        ({"c": 1}, "not a column"),
        ({"a": 1, 0: 2}, "twice"),
        ({"a": sm.PerRow("z")}, "'z' twice"),
        ({"a": sm.Replicates(["a", "a2"])}, "sees no rows"),
        ({"a": sm.Multiplicative(0.1)}, "distribution of the logarithm"),
        ({"a": sm.Misclassified(sensitivity=0.9, specificity=0.9)}, "as a quantity"),
        (sm.ScaledError(1, 2), "scaled variances"),
    ],
)
def test_refusals_name_the_cause(error, message):
    for model in (plain(), scaled()):
        with pytest.raises(ValueError, match=message):
            model.with_error(error)


def test_fits_that_cannot_take_another_error_refuse():
    with pytest.raises(NotFittedError):
        CLASSIFIER().with_error(1)
    with pytest.raises(ValueError, match="the pipeline's with_error"):
        scaled()[-1].with_error(1)
    naive = fitted({"a": 1}, method=sm.NaiveClassifier)
    two_phase = fitted({"a": sm.Validation("gold")}, ("a", "gold"), method=sm.TwoPhaseClassifier)
    for model in (naive, two_phase):
        with pytest.raises(ValueError, match="naive or two-phase"):
            model.with_error({"a": 2})


@pytest.mark.parametrize("design", [benchmark.skewed, benchmark.breast_cancer])
def test_it_predicts_as_a_model_retrained_at_the_new_error(design):
    """Each difference in log loss is within three of its standard errors over the test rows."""
    train, y, test, outcomes, settings = design(0)
    rng = np.random.default_rng(0)
    variances = 2 * train.var(axis=0)
    noisy_train, noisy_test = (X + rng.normal(0, variances**0.5, X.shape) for X in (train, test))
    model = sm.MeasurementErrorClassifier(error_variance=sm.Reliability(0.999999), **settings)
    predicted = model.fit(train, y).with_error(variances).predict_proba(noisy_test)
    retrained = LogisticRegression(C=np.inf, max_iter=1000).fit(noisy_train, y)
    chosen = np.arange(len(outcomes)), outcomes.astype(int)
    excess = np.log(retrained.predict_proba(noisy_test)[chosen] / predicted[chosen])
    assert excess.mean() < 3 * stats.sem(excess)
    assert log_loss(outcomes, predicted) < log_loss(outcomes, model.predict_proba(noisy_test))
    residuals = (outcomes - predicted[:, 1]) * np.array([np.ones(len(test)), predicted[:, 1] - 0.5])
    # The training rows add their own sampling error.
    inflation = np.sqrt(1 + len(test) / len(train))
    assert (np.abs(residuals.mean(axis=1)) < 3 * inflation * stats.sem(residuals, axis=1)).all()
