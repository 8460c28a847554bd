"""Several classes, grades, trials and class weights, which are fitted as binary comparisons."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as statsmodels
from scipy import optimize, special, stats
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import get_scorer
from sklearn.preprocessing import StandardScaler

import skmeasure as sm
from benchmarks.accuracy.classes import maximum_likelihood
from benchmarks.common.class_designs import KINDS, VARIANCE, class_study, reported

CLASSES = KINDS[:2]


def fitted(kind, n=1500, shape="normal", seed=0, spline=False, **params):
    study = class_study(kind, shape, n, seed, spline)
    return study.model.set_params(**params).fit(study.X, study.y), study


def assert_recovers(model, coef):
    assert np.abs((reported(model) - coef) / model.standard_errors_).max() < 3.5


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("spline", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_it_recovers_the_truth_that_the_naive_fit_misses(kind, spline):
    model, study = fitted(kind, 10_000, "skewed", spline=spline)
    assert_recovers(model, study.coef)
    assert np.abs((model.naive_estimates_ - study.coef) / model.standard_errors_).max() > 4


@pytest.mark.parametrize("kind", KINDS)
def test_a_fit_without_error_is_the_maximum_likelihood(kind):
    model, study = fitted(kind, 500)
    theirs = maximum_likelihood(kind, study.X, study.y)
    np.testing.assert_allclose(model.naive_estimates_, theirs, atol=1e-5)
    exact = model.set_params(error_variance=0).fit(study.X, study.y)
    np.testing.assert_allclose(reported(exact), theirs, atol=1e-5)


def test_the_naive_sandwich_is_that_of_statsmodels():
    study = class_study("multinomial", "normal", 500, 0)
    theirs = statsmodels.MNLogit(study.y, statsmodels.add_constant(study.X.to_numpy()))
    expected = theirs.fit(disp=False, cov_type="HC0").bse.T.ravel()
    model = sm.NaiveClassifier().fit(study.X, study.y)
    np.testing.assert_allclose(model.standard_errors_, expected, rtol=1e-5)


def test_the_equation_and_its_sandwich_are_those_of_the_summed_conditional_scores():
    model, study = fitted("multinomial", 600, stabilize=False)
    w, z = study.X.to_numpy().T
    # In a pair, g is the mean of X given Δ and z under a normal model with a mean for each pair.
    pairs = [(0, 1), (0, 2), (1, 2)]
    members = [np.flatnonzero(np.isin(study.y, pair)) for pair in pairs]
    rows = np.concatenate(members)
    regressors = np.column_stack([np.repeat(np.eye(3), list(map(len, members)), axis=0), z[rows]])
    slopes = np.linalg.lstsq(regressors, w[rows])[0]
    reliability = 1 - VARIANCE / np.var(w[rows] - regressors @ slopes)

    def scores(flat):
        coef = np.vstack([np.zeros(3), flat.reshape(2, 3)])
        result = np.zeros((3, 3, len(w)))
        for j, (k, m) in enumerate(pairs):
            a, b, c = coef[m] - coef[k]
            delta = w + ((study.y == m) - 0.5) * VARIANCE * b
            residuals = ((study.y == m) - special.expit(a + b * delta + c * z)) * np.isin(
                study.y, [k, m]
            )
            g = reliability * delta + (1 - reliability) * (slopes[j] + slopes[3] * z)
            result[m] += residuals * [np.ones(len(w)), g, z]
            result[k] -= residuals * [np.ones(len(w)), g, z]
        return result[1:].reshape(6, -1)

    root = optimize.fsolve(lambda flat: scores(flat).sum(axis=1), study.coef)
    bread = np.linalg.inv(optimize.approx_fprime(root, lambda flat: scores(flat).sum(axis=1)))
    np.testing.assert_allclose(reported(model), root, atol=1e-5)
    expected = np.linalg.norm(bread @ scores(root), axis=1)
    np.testing.assert_allclose(model.standard_errors_, expected, rtol=1e-4)


@pytest.mark.parametrize("alpha", [0, 0.01])
def test_no_class_is_special(alpha):
    model, study = fitted("multinomial", 600, alpha=alpha)
    other = clone(model).fit(study.X, (study.y + 1) % 3)
    np.testing.assert_allclose(other.coef_[[1, 2, 0]] - other.coef_[1], model.coef_, atol=1e-6)
    np.testing.assert_allclose(
        other.predict_proba(study.X)[:, [1, 2, 0]], model.predict_proba(study.X), atol=1e-6
    )


def test_the_naive_ridge_is_scikit_learns():
    study = class_study("multinomial", "normal", 300, 0)
    X = StandardScaler().fit_transform(study.X)
    theirs = LogisticRegression(C=0.1, tol=1e-10).fit(X, study.y)
    model = sm.NaiveClassifier(alpha=1 / (0.1 * 300)).fit(X, study.y)
    np.testing.assert_allclose(model.predict_proba(X), theirs.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize("kind", CLASSES)
def test_the_lasso_drops_a_useless_column_from_every_class(kind):
    study = class_study(kind, "normal", 1000, 0)
    X = study.X.assign(noise=np.random.default_rng(1).normal(size=1000))
    coef = study.model.set_params(alpha=0.06, l1_ratio=1.0).fit(X, study.y).coef_
    assert not coef[:, 2].any()
    assert coef[:, 0].any()


@pytest.mark.parametrize("kind", CLASSES)
@pytest.mark.parametrize("params", [{}, {"quadratic": ["x"]}, {"interactions": [("x", "z")]}])
def test_probabilities_average_the_model_over_the_true_values(kind, params):
    model, study = fitted(kind, **params)
    rows = study.X[:5]
    probabilities = model.predict_proba(rows)
    # The true values given z and the reading are normal, with moments that the sample gives.
    design = np.column_stack([np.ones(len(study.X)), study.X.z])
    means = design @ np.linalg.lstsq(design, study.X.x)[0]
    reliability = 1 - VARIANCE / np.var(study.X.x - means)
    centres = (means + reliability * (study.X.x - means))[:5]
    nodes, weights = np.polynomial.hermite_e.hermegauss(30)
    at_nodes = [
        model.predict_proba_exact(rows.assign(x=centres + node * (reliability * VARIANCE) ** 0.5))
        for node in nodes
    ]
    np.testing.assert_allclose(probabilities, np.average(at_nodes, 0, weights), atol=2e-3)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    np.testing.assert_allclose(model.decision_function(rows), np.log(probabilities))
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(model)).predict_proba(rows), probabilities
    )


def test_probabilities_are_calibrated_with_more_noisy_columns_than_classes():
    generator = np.random.default_rng(0)
    x = generator.standard_normal((23_000, 7))
    y = (x @ generator.normal(0, 0.7, (7, 5)) + generator.gumbel(size=(23_000, 5))).argmax(axis=1)
    X = generator.normal(x, 0.6)
    model = sm.MeasurementErrorClassifier(error_variance=0.36).fit(X[:3000], y[:3000])
    observed = (y[3000:10_000, None] == np.arange(5)).ravel()

    def gap(probabilities):
        is_high = probabilities.ravel() > 0.7
        return (probabilities.ravel() - observed)[is_high].mean()

    # About 2,000 rows are that sure, so the gap has an SE of 0.01 beside the fit's own error.
    assert abs(gap(model.predict_proba(X[3000:10_000]))) < 0.035
    assert gap(model.predict_proba_exact(X[3000:10_000])) > 0.06


def test_grades_follow_their_declared_order_and_the_columns_stay_sorted():
    model, study = fitted("ordinal", 600)
    names = ["none", "mild", "severe", "fatal"]
    y = pd.Series(pd.Categorical.from_codes(study.y, names, ordered=True))
    named = clone(model).fit(study.X, y)
    assert named.grades_.tolist() == names
    assert named.classes_.tolist() == sorted(names)
    assert (named.coef_.shape, named.intercept_.shape) == ((1, 2), (3,))
    np.testing.assert_allclose(named.coef_, model.coef_)
    scorer = get_scorer("neg_log_loss")
    assert scorer(named, study.X, y) == pytest.approx(scorer(model, study.X, study.y))
    assert named.score(study.X, y) == model.score(study.X, study.y)


def test_a_separated_class_leaves_the_others_corrected():
    X, y = load_iris(return_X_y=True)
    X = np.random.default_rng(0).normal(X[:, [2]], 0.2)
    model = sm.MeasurementErrorClassifier(error_variance=0.04, stabilize=False)
    with pytest.warns(ConvergenceWarning, match="'y = 1: x0', 'y = 2: x0' separate"):
        model.fit(X, y)
    pair = clone(model).fit(X[y > 0], y[y > 0])
    np.testing.assert_allclose(model.coef_[2] - model.coef_[1], pair.coef_[0], rtol=1e-5)
    assert (model.predict(X[y == 0]) == 0).all()


@pytest.mark.parametrize("n_common", [1, 2])
def test_a_class_of_three_rows_gives_no_false_precision(n_common):
    """x has no effect, so the naive slope has a variance of about 1 / (3 var(w))."""
    for seed in range(10):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(500, 1))
        y = np.where(np.arange(500) < 3, n_common, rng.integers(n_common, size=500))
        model = sm.MeasurementErrorClassifier(error_variance=0.1).fit(X, y)
        assert model.standard_errors_[-1] > 0.9 / np.sqrt(3)


@pytest.mark.parametrize("n_common", [1, 2])
def test_a_rare_class_has_that_floor_when_the_others_were_sampled(n_common):
    """Three cases give the same information, however many rows each control stands for."""
    errors = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(500, 1))
        is_case = np.arange(500) < 3
        y = np.where(is_case, n_common, rng.integers(n_common, size=500))
        model = sm.MeasurementErrorClassifier(error_variance=0.1)
        model.fit(X, y, sample_weight=np.where(is_case, 1, 50))
        errors.append(model.standard_errors_[-1] * np.sqrt(3))
    assert min(errors) > 0.9
    assert np.median(errors) < 1.3


def test_a_rare_class_does_not_inflate_the_standard_errors_of_the_others():
    rng = np.random.default_rng(0)
    x = rng.normal(size=600)
    y = np.where(np.arange(600) < 8, 4, np.digitize(rng.logistic(x), [-1, 0, 1]))
    model = sm.MeasurementErrorClassifier(error_variance=1e-4).fit(x[:, None], y)
    expected = statsmodels.MNLogit(y, statsmodels.add_constant(x)).fit(disp=0).bse.T.ravel()
    np.testing.assert_allclose(model.standard_errors_, expected, rtol=0.2)


def test_few_successes_in_many_trials_have_the_binomial_standard_errors():
    rng = np.random.default_rng(0)
    x, trials = rng.normal(size=300), rng.integers(20, 80, 300)
    y = rng.binomial(trials, 0.0007 * np.exp(0.3 * x))
    assert y.sum() < 15
    model = sm.MeasurementErrorRegressor(error_variance={0: 1e-4}, family="binomial", trials=1)
    binomial = statsmodels.families.Binomial()
    expected = statsmodels.GLM(np.c_[y, trials - y], statsmodels.add_constant(x), binomial).fit()
    model.fit(np.c_[x, trials], y)
    np.testing.assert_allclose(model.standard_errors_, expected.bse, rtol=0.2)


def test_trials_are_the_clustered_binary_rows():
    model, study = fitted("binomial", 300, stabilize=False, cov_type="linearized")
    rows = np.repeat(np.arange(300), study.X.n)
    y = pd.Series(rows).groupby(rows).cumcount() < study.y[rows]
    long = sm.MeasurementErrorClassifier(error_variance={"x": VARIANCE}, stabilize=False)
    long.set_params(cov_type="linearized").fit(
        study.X[["x", "z"]].iloc[rows], y.to_numpy(), clusters=rows
    )
    np.testing.assert_allclose(reported(model), reported(long), rtol=1e-6)
    np.testing.assert_allclose(model.standard_errors_, long.standard_errors_, rtol=1e-5)
    assert model.predict(study.X).mean() == pytest.approx(study.probabilities.mean(), abs=0.03)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_class_weights_move_only_the_outcome_model(n_classes):
    study = class_study("multinomial", "normal", 3000, 0)
    y = np.minimum(study.y, n_classes - 1)
    plain = sm.MeasurementErrorClassifier(error_variance={"x": sm.Reliability(0.7)}).fit(study.X, y)
    weighted = clone(plain).set_params(class_weight={1: 3}).fit(study.X, y)
    assert weighted.error_variance_ == plain.error_variance_
    np.testing.assert_allclose(
        weighted.true_density(study.X, "x", [0, 1]), plain.true_density(study.X, "x", [0, 1])
    )
    shift = np.log(3) * (np.array(plain.coefficient_names_) == plain.coefficient_names_[0])
    assert np.abs((reported(weighted) - shift - reported(plain)) / plain.standard_errors_).max() < 1
    expected = plain.predict_proba(study.X) * [1, 3, 1][:n_classes]
    expected /= expected.sum(axis=1, keepdims=True)
    assert np.abs(weighted.predict_proba(study.X) - expected).mean() < 0.005
    curves = [
        sm.marginal_curve(model, study.X, "x", [1])["estimate"] for model in (weighted, plain)
    ]
    np.testing.assert_allclose(*curves, atol=0.01)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_balanced_weights_are_scikit_learns(n_classes):
    study = class_study("multinomial", "normal", 400, 0)
    y = np.minimum(study.y, n_classes - 1)
    theirs = LogisticRegression(C=1e10, class_weight="balanced", tol=1e-10).fit(study.X, y)
    model = sm.NaiveClassifier(class_weight="balanced").fit(study.X, y)
    np.testing.assert_allclose(
        model.predict_proba(study.X), theirs.predict_proba(study.X), atol=1e-5
    )
    by_row = sm.NaiveClassifier().fit(study.X, y, sample_weight=1 / np.bincount(y)[y])
    # A weighted design's variance has the further factor n / (n − 1).
    expected = by_row.standard_errors_ * (399 / 400) ** 0.5
    np.testing.assert_allclose(model.standard_errors_, expected, rtol=1e-6)


def validated(study):
    true = np.where(np.arange(len(study.x)) % 3, np.nan, study.x)
    return study.X.assign(true=true), {"x": sm.Validation("true")}


@pytest.mark.parametrize("kind", KINDS)
def test_an_estimated_error_and_a_misclassified_column_are_corrected(kind):
    study = class_study(kind, "normal", 2000, 0)
    X, stated = validated(study)
    flag = np.random.default_rng(1).integers(0, 2, 2000)
    stated["flag"] = sm.Misclassified(sensitivity=0.9, specificity=0.9)
    model = study.model.set_params(error_variance=stated).fit(X.assign(flag=flag), study.y)
    is_flag = np.char.endswith(model.summary()["term"], "flag")
    coef = np.zeros(len(is_flag))
    coef[~is_flag] = study.coef
    assert_recovers(model, coef)


def test_error_bars_that_depend_on_one_class_are_corrected():
    study = class_study("multinomial", "normal", 3000, 0)
    generator = np.random.default_rng(1)
    bars = generator.uniform(0.1, 0.3, 3000) * np.where(study.y == 1, 2, 1)
    X = study.X.assign(x=generator.normal(study.x, bars**0.5), bars=bars)
    model = study.model.set_params(error_variance={"x": sm.PerRow("bars")}).fit(X, study.y)
    assert "Weighted corrected score" in model.summary().header[0]
    assert_recovers(model, study.coef)


@pytest.mark.parametrize(
    ("kind", "params", "message"),
    [
        ("multinomial", {"link": "probit"}, "ordinal=True"),
        ("multinomial", {"offset": "z"}, "offset has no meaning"),
        ("multinomial", {"class_weight": {7: 2}}, "class_weight names 7"),
        ("multinomial", {"class_weight": {0: 0}}, "positive weights"),
        (
            "multinomial",
            {"outcome_error": sm.Misclassified(sensitivity=0.9, specificity=0.9)},
            "describe two levels",
        ),
        ("ordinal", {"class_weight": "balanced"}, "ordinal=False"),
        ("binomial", {"trials": None}, "from 0 to the number of trials"),
        ("binomial", {"trials": "z"}, "not a positive whole number"),
        ("binomial", {"family": "poisson"}, "trials needs family='binomial'"),
    ],
)
def test_refusals(kind, params, message):
    with pytest.raises(ValueError, match=message):
        fitted(kind, 200, **params)


@pytest.mark.parametrize("estimator", [sm.RefinedCalibrationClassifier, sm.SimexClassifier])
def test_a_method_for_two_classes_names_one_that_takes_more(estimator):
    study = class_study("multinomial", "normal", 200, 0)
    with pytest.raises(ValueError, match=r"more than two classes.*Use LandweberFridmanClassifier"):
        estimator(error_variance={"x": VARIANCE}).fit(study.X, study.y)


@pytest.mark.parametrize("y", [np.arange(200) % 31, np.arange(200) % 3 + 0.5])
def test_a_quantity_is_sent_to_the_regressor(y):
    study = class_study("multinomial", "normal", 200, 0)
    with pytest.raises(ValueError, match="MeasurementErrorRegressor"):
        study.model.fit(study.X, y)


def test_the_tools_give_each_class_its_effects():
    model, study = fitted("multinomial")
    limits = np.exp(model.conf_int()[[1, 2, 4, 5]])
    table = sm.effect_table(model)
    assert table["class"].tolist() == [1, 1, 2, 2]
    np.testing.assert_allclose([table["lower"], table["upper"]], limits.T)
    assert sm.odds_ratio(model, "x", 1, 0, outcome=2).lower == pytest.approx(limits[2, 0])
    with pytest.raises(ValueError, match="needs outcome="):
        sm.odds_ratio(model, "x", 1, 0)
    np.testing.assert_allclose(
        sm.effect_curve(model, "x", [1], reference=0)["estimate"], np.exp(model.coef_[1:, 0])
    )
    test = sm.wald_test(model, "z")
    slopes = model.coef_[1:, 1]
    covariance = model.covariance_[np.ix_([2, 5], [2, 5])]
    assert test.statistic == pytest.approx(slopes @ np.linalg.solve(covariance, slopes))
    assert test.by_class[2].p_value == pytest.approx(model.summary()["p_value"][5])
    assert len(sm.effect_table(model, quantiles={"x": 3})["class"]) == 6
    other = clone(model).fit(study.X.assign(z=study.X.z.round(1)), study.y)
    assert sm.pool([model, other]).summary()["class"].tolist() == [1, 1, 1, 2, 2, 2]


@pytest.mark.parametrize("kind", CLASSES)
def test_curves_of_probability_follow_the_delta_method(kind):
    model, study = fitted(kind, 600)

    def probabilities(flat, z):
        if kind == "multinomial":
            etas = flat.reshape(2, 3) @ [z**0, z**0, z]
            return special.softmax(np.vstack([0 * z, etas]), axis=0).mean(axis=1)
        above = special.expit(flat[:3, None] + flat[3] + flat[4] * z)
        return -np.diff(above, axis=0, prepend=1, append=0).mean(axis=1)

    coef = reported(model)
    curve = sm.effect_curve(model, "x", [1], at={"z": 0})
    expected = probabilities(coef, np.zeros(1))
    gradients = optimize.approx_fprime(coef, lambda c: special.logit(probabilities(c, np.zeros(1))))
    margins = stats.norm.ppf(0.975) * np.diag(gradients @ model.covariance_ @ gradients.T) ** 0.5
    np.testing.assert_allclose(curve["probability"], expected)
    np.testing.assert_allclose(
        curve["upper"], special.expit(special.logit(expected) + margins), 1e-4
    )
    marginal = sm.marginal_curve(model, study.X, "x", [1])
    np.testing.assert_allclose(marginal["estimate"], probabilities(coef, study.X.z.to_numpy()))
    # With z set, x is integrated out, and the differences from a reference cancel over the classes.
    differences = sm.marginal_curve(model, study.X, "z", [1], reference=0)
    assert differences["estimate"].sum() == pytest.approx(0, abs=1e-12)
    assert (differences["lower"] < differences["estimate"]).all()


@pytest.mark.parametrize("kind", KINDS)
def test_pipelines_and_other_errors_keep_the_outcome(kind):
    model, study = fitted(kind, 400)
    predict = "predict" if kind == "binomial" else "predict_proba"
    expected = getattr(model, predict)(study.X)
    pipeline = sm.make_pipeline(StandardScaler(), clone(model)).fit(study.X, study.y)
    np.testing.assert_allclose(getattr(pipeline, predict)(study.X), expected, atol=1e-6)
    same = model.with_error({"x": VARIANCE})
    np.testing.assert_allclose(getattr(same, predict)(study.X), expected, atol=1e-4)
    assert getattr(model.with_error({"x": 3}), predict)(study.X).std() < expected.std()


def test_displays_and_refitting_tools_take_classes():
    plt = pytest.importorskip("matplotlib.pyplot")
    model, study = fitted("multinomial", 400)
    lines = sm.EffectCurveDisplay.from_estimator(model, study.X, "x").ax_.get_lines()
    assert {"y = 0", "y = 1", "y = 2"} <= {line.get_label() for line in lines}
    labels = sm.ForestDisplay.from_estimator(model).ax_.get_yticklabels()
    assert labels[-1].get_text() == "y = 2, z: per 1"
    plt.close("all")
    names = model.coefficient_names_
    assert sm.sensitivity(model, study.X, study.y, scales=[0.5, 1])["term"].tolist() == 2 * names
    assert sm.compare([model], study.X, study.y)["term"].tolist()[:6] == names


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "params"), [*((kind, {}) for kind in KINDS), ("multinomial", {"class_weight": {2: 4}})]
)
def test_the_standard_errors_are_the_bootstraps(kind, params):
    model, study = fitted(kind, 2000, **params)
    refits = sm.bootstrap(model, study.X, study.y, n_resamples=150, random_state=0)
    # An SD from 150 refits has a relative SE of 6%.
    np.testing.assert_allclose(refits.standard_errors, model.standard_errors_, rtol=0.2)


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("ordinal", [False, True])
def test_a_slight_error_leaves_the_penalty_as_strong(ordinal, l1_ratio):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 1))
    y = np.argmax(X * np.linspace(0, 2, 6) + rng.gumbel(size=(2000, 6)), axis=1)
    model = sm.MeasurementErrorClassifier(alpha=0.1, l1_ratio=l1_ratio, ordinal=ordinal)
    exact, noisy = (model.set_params(error_variance=v).fit(X, y).coef_[-1, 0] for v in (0, 1e-8))
    assert noisy == pytest.approx(exact, rel=0.1)


def test_grades_may_be_intervals_or_half_points():
    model, study = fitted("ordinal", 400)
    codes = np.asarray(study.y, dtype=int)
    for y in (codes / 2, pd.cut(codes, np.arange(codes.max() + 2) - 0.5)):
        np.testing.assert_allclose(clone(model).fit(study.X, y).coef_, model.coef_)


def test_a_validation_study_may_favour_one_class():
    rng = np.random.default_rng(0)
    x = rng.normal(size=1500)
    y = np.argmax(np.outer(x, [0, 1, -1]) + rng.gumbel(size=(1500, 3)), axis=1)
    is_validated = rng.random(1500) < np.where(y == 1, 0.7, 0.1)
    X = pd.DataFrame({"w": rng.normal(x, 0.6), "x": np.where(is_validated, x, np.nan)})
    model = sm.MeasurementErrorClassifier(error_variance={"w": sm.Validation("x")})
    assert_recovers(model.fit(X, y), [0, 1, 0, -1])


def test_a_refusal_names_a_class_of_one_row():
    rng = np.random.default_rng(1)
    X = np.column_stack([rng.normal(rng.normal(size=500), 0.5), rng.normal(size=500)])
    y = np.where(np.arange(500) < 1, 2, rng.integers(2, size=500))
    with pytest.raises(sm.NoSolutionError, match="y is 2 in only 1 of the rows"):
        sm.LandweberFridmanClassifier(error_variance={0: 0.25}).fit(X, y)


def test_a_copy_for_the_same_error_keeps_the_trials():
    rng = np.random.default_rng(0)
    x = rng.normal(size=600)
    X = pd.DataFrame({"w": rng.normal(x, 0.5), "n": rng.integers(2, 9, 600)})
    y = rng.binomial(X.n, special.expit(x))
    model = sm.MeasurementErrorRegressor(error_variance={"w": 0.25}, family="binomial", trials="n")
    expected = model.fit(X, y).score(X, y)
    assert model.with_error({"w": 0.25}).score(X, y) == pytest.approx(expected, abs=1e-4)


def test_the_lasso_takes_several_classes_in_very_many_columns():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(120, 305))
    y = np.argmax(np.outer(X[:, 0], [0, 3, -3]) + rng.gumbel(size=(120, 3)), axis=1)
    model = sm.MeasurementErrorClassifier(error_variance={0: 0.05}, alpha=0.15, l1_ratio=1)
    assert model.fit(X, y).coef_[1, 0] > 0 > model.coef_[2, 0]


@pytest.mark.parametrize("ordinal", [False, True])
def test_a_derived_column_is_accepted_if_the_error_is_immaterial(ordinal):
    rng = np.random.default_rng(0)
    w = rng.normal(size=600)
    X = pd.DataFrame({"w": w, "square": w**2})
    y = np.digitize(w + rng.logistic(size=600), [-1, 1])
    model = sm.MeasurementErrorClassifier(error_variance={"w": 0.005}, ordinal=ordinal)
    assert model.fit(X, y).converged_
