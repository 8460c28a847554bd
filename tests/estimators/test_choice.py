"""The estimators that choose their method, and the estimators that a refusal names."""

import re
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import StandardScaler

import skmeasure as sm
from skmeasure._estimators import base, study_reader

from ..support import EVERY, REGRESSORS, answers, assert_same_fit, method_of, z_scores

NAMES = {cls.__name__: cls for cls in (*EVERY, *REGRESSORS)}
N = 1500


def study(kind, feature):
    """Return X, y and the parameters. The true coefficients of x and z are 0.5 and 0.3."""
    rng = np.random.default_rng(0)
    x, z, noise = rng.standard_normal((3, N))
    is_validated = np.arange(N) < 500
    X = pd.DataFrame({"x": x + 0.5 * noise, "z": z})
    params = {"error_variance": {"x": 0.25}}
    if feature == "Berkson":
        X["x"], x = x, X.x.to_numpy()
        params["error_variance"] = {"x": sm.Berkson(0.25)}
    eta = 0.5 * x + 0.3 * z
    y = (rng.logistic(size=N) < eta).astype(int) if kind == "Classifier" else rng.normal(eta)

    if "spline" in feature:
        params["curves"] = {"x": sm.Spline(3)}
    if "gaps" in feature:
        X.loc[::10, "x"] = np.nan
    if "overdispersed" in feature:
        y = rng.poisson(np.exp(1 + eta) * rng.gamma(2, 0.5, N))
        params["family"] = "poisson"
    if "curved reading" in feature:
        X["x"] = x + 0.3 * x**2 + 0.5 * noise
        params["quadratic"] = ["x"]
    if "chosen by the reading" in feature:
        is_validated = rng.random(N) < np.where(X.x > 0, 0.6, 0.15)
    if "one cluster" in feature:
        is_validated = np.arange(N) < N // 5
    if "validated reading" in feature:
        X["true"] = np.where(is_validated, x, np.nan)
        params["error_variance"] = {"x": sm.Validation("true")}
    if "validated outcome" in feature:
        X = X.assign(x=x, true=np.where(is_validated, y, np.nan))
        y = y ^ (rng.random(N) < 0.1) if kind == "Classifier" else rng.normal(y + 0.3 * z)
        differential = False if "nondifferential" in feature else "auto"
        params = {"outcome_error": sm.Validation("true", differential=differential)}
    if feature == "one reference":
        X["marker"] = rng.normal(x, 0.5)
        params["error_variance"] = {"x": sm.Reference(["marker"])}
    return X, y, params


def chooser(kind, feature):
    X, y, params = study(kind, feature)
    return getattr(sm, f"MeasurementError{kind}")(**params), X, y


@pytest.mark.parametrize(
    ("kind", "feature", "method", "named"),
    [
        ("Classifier", "plain", "landweber_fridman", "LandweberFridman"),
        ("Classifier", "Berkson", "likelihood", "Likelihood"),
        ("Classifier", "gaps", "likelihood", "Likelihood"),
        ("Classifier", "validated reading with gaps", "likelihood", "Likelihood"),
        ("Classifier", "validated reading, chosen by the reading", "two_phase", "TwoPhase"),
        ("Classifier", "validated reading, a curved reading", "two_phase", "TwoPhase"),
        ("Classifier", "validated outcome", "two_phase", "TwoPhase"),
        (
            "Classifier",
            "validated outcome, nondifferential",
            "landweber_fridman",
            "LandweberFridman",
        ),
        ("Regressor", "plain", "corrected_score", "CorrectedScore"),
        ("Regressor", "spline", "landweber_fridman", "LandweberFridman"),
        ("Regressor", "gaps", "likelihood", "Likelihood"),
        ("Regressor", "validated outcome", "two_phase", "TwoPhase"),
        ("Regressor", "validated reading, overdispersed, spline", "two_phase", "TwoPhase"),
    ],
)
def test_the_first_method_that_takes_the_study_is_used(kind, feature, method, named):
    model, X, y = chooser(kind, feature)
    reference = NAMES[named + kind](**model.get_params()).fit(X, y)
    assert model.fit(X, y).method_ == reference.method_ == method
    assert type(model.estimator_) is type(reference)
    assert isinstance(reference, type(model))
    assert_same_fit(model, reference, within=1e-9)
    np.testing.assert_array_equal(model.predict(X), reference.predict(X))
    np.testing.assert_array_equal(model.estimator_.predict(X), reference.predict(X))
    truth = [{"x": 0.5, "z": 0.3}.get(term, 0) for term in model.term_names_]
    assert z_scores(model, ["overdispersed" in feature, *truth]).max() < 3
    assert f"Method chosen: {method!r}" in str(model.summary())
    assert answers(model)["Which method is used?"] == method_of(type(reference)).title


def test_the_decisions_say_why_each_better_method_was_passed_over():
    model, X, y = chooser("Classifier", "Berkson")
    reasons = answers(model.fit(X, y))
    assert "does not take Berkson error" in reasons["Landweber-Fridman estimator?"]
    assert reasons["Two-phase estimator?"].startswith("No.")
    model, X, y = chooser("Classifier", "validated reading, a curved reading")
    assert "check 'curved'" in answers(model.fit(X, y))["Landweber-Fridman estimator?"]


@pytest.mark.parametrize(
    ("kind", "feature"), [("Classifier", "one reference"), ("Regressor", "overdispersed, spline")]
)
def test_an_approximate_method_is_named_but_never_chosen(kind, feature):
    model, X, y = chooser(kind, feature)
    with pytest.raises(ValueError, match=r"(?s)No consistent method.*approximate") as refusal:
        model.fit(X, y)
    assert_named_estimators_fit(refusal.value, model, X, y)
    assert not hasattr(model, "method_")


@pytest.mark.parametrize("cls", [sm.LikelihoodClassifier, sm.MeasurementErrorClassifier])
def test_a_check_does_not_ask_for_another_method_where_none_takes_the_study(cls):
    # The likelihood cannot allow for rows kept by their reading, and no other takes the gaps.
    X, y, params = study("Classifier", "gaps")
    kept = ~(X.x < -0.3)
    with pytest.raises(sm.FailedCheckError, match="stop abruptly") as failure:
        cls(**params).fit(X[kept], y[kept])
    assert not named_in(failure.value)
    # Its only advice is for the gaps, which may be the readings below a limit.
    assert failure.value.mend.startswith("X['x'] = np.where(np.isnan(X['x'])")


def test_bad_input_is_refused_and_not_passed_to_a_method_that_overlooks_it():
    model, X, y = chooser("Classifier", "validated reading")
    with pytest.raises(sm.FailedCheckError) as failure:
        model.fit(X.assign(high=1.0 * (X.x > 0.5)), y)
    assert failure.value.check == "derived"
    model, X, y = chooser("Classifier", "Berkson")
    with pytest.raises(ValueError, match=r"^Column 'z' holds NaN"):
        model.fit(X.assign(z=X.z.where(X.index > 0)), y)


@pytest.mark.parametrize("kind", ["Classifier", "Regressor"])
def test_an_impossible_variance_has_no_solution_in_any_method(kind):
    model, X, y = chooser(kind, "plain")
    with pytest.raises(sm.NoSolutionError, match="more than the data allow") as refusal:
        model.set_params(error_variance={"x": 3 * X.x.var()}).fit(X, y)
    assert refusal.value.bearable == pytest.approx(1 / 3, abs=0.02)
    assert not named_in(refusal.value)


def test_a_variance_that_y_contradicts_is_not_passed_to_a_method_that_would_bear_it():
    model, X, _ = chooser("Regressor", "plain")
    y = np.random.default_rng(1).normal(X.x, 0.2)
    with pytest.raises(sm.NoSolutionError, match="explain y perfectly"):
        model.fit(X, y)


@pytest.mark.parametrize(
    ("kind", "feature"),
    [("Classifier", "Berkson"), ("Classifier", "validated reading"), ("Regressor", "spline")],
)
def test_the_study_is_prepared_once(kind, feature):
    model, X, y = chooser(kind, feature)
    with mock.patch.object(study_reader, "prepare", wraps=study_reader.prepare) as prepare:
        model.fit(X, y)
    assert prepare.call_count == 1


def test_a_refit_forgets_the_last_method():
    model, X, y = chooser("Classifier", "plain")
    assert hasattr(model.fit(X, y), "t_")
    model.fit(X.assign(x=X.x.where(X.index % 10 > 0)), y)
    assert (model.method_, hasattr(model, "t_")) == ("likelihood", False)


def test_it_works_in_a_pipeline_within_a_search():
    model, X, y = chooser("Classifier", "gaps")
    pipeline = sm.make_pipeline(StandardScaler(), model)
    grid = {"measurementerrorclassifier__alpha": [0, 10]}
    search = GridSearchCV(pipeline, grid, scoring="neg_log_loss", cv=2, error_score="raise")
    best = search.fit(X, y).best_estimator_
    assert (best[-1].method_, best[-1].alpha) == ("likelihood", 0)
    direct = sm.LikelihoodClassifier(**model.get_params()).fit(X, y)
    np.testing.assert_allclose(best.predict_proba(X), direct.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize("in_pipeline", [False, True])
def test_the_bootstrap_keeps_to_the_method_of_the_whole_sample(in_pipeline):
    # A resample waives the check that sent this study to the two-phase fit.
    model, X, y = chooser("Classifier", "validated reading, a curved reading")
    models = [model, sm.TwoPhaseClassifier(**model.get_params())]
    if in_pipeline:
        models = [sm.make_pipeline(StandardScaler(), model) for model in models]
    chosen, named = (sm.bootstrap(m, X, y, n_resamples=3, random_state=0) for m in models)
    np.testing.assert_array_equal(chosen.samples, named.samples)


def test_a_sensitivity_analysis_keeps_to_one_method():
    # Without error, Landweber-Fridman would take the study.
    model, X, y = chooser("Classifier", "Berkson")
    assert clone(model).set_params(error_variance={"x": sm.Berkson(0)}).fit(X, y).t_
    with mock.patch.object(base, "solve_study", wraps=base.solve_study) as solve:
        sm.sensitivity(model, X, y, scales=[0, 0.5])
    assert {call.args[1].label for call in solve.call_args_list} == {"likelihood"}


def test_the_other_tools_take_it():
    model, X, y = chooser("Classifier", "plain")
    methods = sm.compare([model, sm.NaiveClassifier()], X, y)["method"]
    assert set(methods) == {"LandweberFridman (chosen)", "Naive"}
    named = sm.LandweberFridmanClassifier(**model.get_params())
    first, second = (sm.IterationDisplay.from_estimator(m, X, y, t=[1]) for m in (model, named))
    assert str(first.report) == str(second.report)
    model.fit(X, y)
    assert sm.odds_ratio(model, "x", 1, 0) == sm.odds_ratio(named.fit(X, y), "x", 1, 0)
    assert model.corrected_loss(X, y) == named.corrected_loss(X, y)
    with_gaps = clone(model).fit(X.assign(x=X.x.where(X.index % 10 > 0)), y)
    with pytest.raises(ValueError, match="differ in their methods"):
        sm.pool([model, with_gaps])


def named_in(refusal):
    """The estimators that a refusal names, other than at its start, where it names its own."""
    return re.findall(r"(?<=.)\b[A-Z]\w+(?:Classifier|Regressor)", str(refusal))


def assert_named_estimators_fit(refusal, model, X, y, **design):
    assert named_in(refusal)
    for name in named_in(refusal):
        other = NAMES[name]()
        shared = {k: v for k, v in model.get_params().items() if k in other.get_params()}
        assert other.set_params(**shared).fit(X, y, **design).converged_


@pytest.mark.parametrize(
    ("name", "feature", "left_out"),
    [
        ("CorrectedScoreRegressor", "overdispersed, spline", "LandweberFridman|Likelihood"),
        ("LikelihoodRegressor", "overdispersed, gaps", "CorrectedScore|TwoPhase"),
        ("ConditionalScoreClassifier", "validated reading with gaps", "TwoPhase"),
        ("TwoPhaseClassifier", "validated reading with gaps", "LandweberFridman"),
    ],
)
def test_a_refusal_names_only_estimators_that_take_this_very_study(name, feature, left_out):
    X, y, params = study(re.search("Classifier|Regressor", name)[0], feature)
    model = NAMES[name](**params)
    with pytest.raises(ValueError, match="Use ") as refusal:
        model.fit(X, y)
    assert not re.search(left_out, str(refusal.value))
    assert_named_estimators_fit(refusal.value, model, X, y)


def test_two_estimators_that_both_refuse_do_not_name_each_other():
    X, y, params = study("Classifier", "validated reading in one cluster, a curved reading")
    clusters = np.arange(N) // (N // 5)
    with pytest.raises(ValueError, match=r"(?s)one cluster.*No other method.*one line") as refusal:
        sm.TwoPhaseClassifier(**params).fit(X, y, clusters=clusters)
    assert not named_in(refusal.value)
    for cls in (sm.LikelihoodClassifier, sm.MeasurementErrorClassifier):
        with pytest.raises(sm.FailedCheckError, match="straighten") as refusal:
            cls(**params).fit(X, y, clusters=clusters)
        assert not named_in(refusal.value)


def test_a_refusal_solves_nothing_to_find_the_estimators_that_it_names():
    X, y, params = study("Regressor", "spline")
    with (
        mock.patch.object(base, "solve_study") as solve,
        mock.patch("skmeasure._methods.outcome_distribution.fit_with_dispersion") as trial,
        pytest.raises(ValueError, match="Use LandweberFridmanRegressor or LikelihoodRegressor"),
    ):
        sm.CorrectedScoreRegressor(**params).fit(X, y)
    assert not solve.called
    assert not trial.called
