"""make_pipeline, and scikit-learn's own tools around the estimators."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import config_context, pipeline
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.callback import FitCallback
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.inspection import PartialDependenceDisplay, permutation_importance
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    KBinsDiscretizer,
    MinMaxScaler,
    Normalizer,
    OneHotEncoder,
    PolynomialFeatures,
    RobustScaler,
    StandardScaler,
)

import skmeasure as sm

from ..support import estimates, sample, squares

LF = sm.LandweberFridmanClassifier
STATEMENTS = {
    "variance": ([], 6.25),
    "reliability": ([], sm.Reliability(0.8)),
    "replicates": (["again"], sm.Replicates(["bmi", "again"])),
    "per row": (["variance"], sm.PerRow("variance")),
    "validation": (["truth"], sm.Validation("truth")),
}


def study(route="variance"):
    (X, y), rng = sample(), np.random.default_rng(1)
    bmi, some = 27 + 5 * X.w, np.arange(len(y)) % 3 == 0
    columns = {
        "again": np.where(some, bmi + 3.5 * rng.standard_normal(len(y)), np.nan),
        "variance": rng.uniform(2, 10, len(y)),
        "truth": np.where(some, 5 + 0.8 * bmi + 2 * rng.standard_normal(len(y)), np.nan),
    }
    extra, error = STATEMENTS[route]
    table = pd.DataFrame({"age": 50 + 10 * X.z, "bmi": bmi, **{c: columns[c] for c in extra}})
    return table, y, {"error_variance": {"bmi": error}, "quadratic": ["bmi"]}


def assert_same_predictions(first, second, X, atol=1e-5):
    np.testing.assert_allclose(first.predict_proba(X), second.predict_proba(X), atol=atol)


def test_a_scaler_changes_no_prediction(estimator):
    X, y, params = study()
    model = estimator(**{**params, "quadratic": squares(estimator, "bmi")})
    piped = sm.make_pipeline(StandardScaler(), clone(model)).fit(X, y)
    assert_same_predictions(piped, model.fit(X, y), X)
    assert clone(piped)[-1].get_params() == model.get_params()


@pytest.mark.parametrize("route", STATEMENTS)
@pytest.mark.parametrize("scaler", [StandardScaler(), MinMaxScaler(), RobustScaler()], ids=str)
@pytest.mark.parametrize("output", ["default", "pandas"])
def test_every_statement_is_carried(route, scaler, output):
    X, y, params = study(route)
    bare = LF(**params, interactions=[("bmi", "age")])
    with config_context(transform_output=output):
        piped = sm.make_pipeline(clone(scaler), clone(bare)).fit(X, y)
        piped = pickle.loads(pickle.dumps(piped))
        assert_same_predictions(piped, bare.fit(X, y), X)
        np.testing.assert_allclose(
            piped.predict_proba_exact(X), bare.predict_proba_exact(X), atol=1e-6
        )
        scores = [sm.corrected_loss_scorer(model, X, y) for model in (piped, bare)]
    assert scores[0] == pytest.approx(scores[1])
    ours, theirs = (sm.odds_ratio(m, "bmi", 30, 25, at={"age": 60}) for m in (piped, bare))
    assert vars(ours) == pytest.approx(vars(theirs), rel=1e-4)


@pytest.mark.parametrize("route", ["variance", "replicates", "per row"])
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_column_transformer_with_an_encoder_an_imputer_and_dropped_columns(route, frame):
    X, y, params = study(route)
    X["site"] = list("abc") * 200
    held = X.assign(id=[f"p{j}" for j in X.index], age=X.age.where(X.index > 4))
    X["age"] = held.age.fillna(held.age.mean())
    held = frame(held.to_dict("list"))
    steps = make_column_transformer(
        (OneHotEncoder(drop="first"), ["site"]),
        (SimpleImputer(), ["age"]),
        (StandardScaler(), ["bmi"]),
    )
    bare = LF(**params, interactions=[("bmi", "site")])
    piped = sm.make_pipeline(steps, MinMaxScaler(), clone(bare)).fit(held, y)
    np.testing.assert_allclose(
        piped.predict_proba(held), bare.fit(X, y).predict_proba(X), atol=1e-5
    )


@pytest.mark.parametrize("encoder", [OneHotEncoder(drop="first"), "passthrough"])
def test_effects_take_a_raw_level(encoder):
    X, y, params = study()
    X["site"] = list("abc") * 200
    bare = LF(**params, interactions=[("bmi", "site")]).fit(X, y)
    steps = make_column_transformer((encoder, ["site"]), remainder=StandardScaler())
    piped = sm.make_pipeline(steps, clone(bare)).fit(X, y)
    for arguments, at in [(("bmi", 30, 25), {"site": "b"}), (("site", "c", "a"), {"bmi": 30})]:
        ours, theirs = (vars(sm.odds_ratio(model, *arguments, at=at)) for model in (piped, bare))
        assert ours == pytest.approx(theirs, rel=1e-4)


def test_selection_drops_a_noisy_column_with_its_terms():
    X, y, _ = study()
    X = np.column_stack([np.random.default_rng(5).standard_normal(len(y)), X])
    piped = sm.make_pipeline(SelectKBest(k=2), LF(error_variance=[0.3, 0, 6.25], quadratic=[0, 2]))
    bare = LF(error_variance=[0, 6.25], quadratic=[1]).fit(X[:, 1:], y)
    np.testing.assert_allclose(estimates(piped.fit(X, y)[-1]), estimates(bare))
    assert piped[-1].term_names_ == ["x1", "x2", "x2^2"]


@pytest.mark.parametrize("error", [{"bmi": 6.25}, sm.Reliability(0.85), [[9, 3], [3, 6.25]]])
def test_a_rotation_is_carried_as_a_covariance(error):
    X, y, _ = study()
    piped = sm.make_pipeline(StandardScaler(), PCA(), LF(error_variance=error)).fit(X, y)
    bare = LF(error_variance=error).fit(X, y)
    np.testing.assert_allclose(piped.predict_proba_exact(X), bare.predict_proba_exact(X), atol=1e-6)
    with pytest.raises(ValueError, match="mix or reshape"):
        piped.set_params(landweberfridmanclassifier__quadratic=["bmi"]).fit(X, y)


def test_each_fold_has_its_own_scale_and_weights_reach_the_model():
    X, y, params = study()
    weights = np.random.default_rng(0).uniform(0, 2, len(y))
    piped, bare = sm.make_pipeline(MinMaxScaler(), LF(**params)), LF(**params)
    ours, theirs = (
        cross_val_predict(model, X, y, cv=3, method="predict_proba", params={name: weights})
        for model, name in (
            (piped, "landweberfridmanclassifier__sample_weight"),
            (bare, "sample_weight"),
        )
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.parametrize(
    "step",
    [
        FunctionTransformer(np.log),
        FunctionTransformer(lambda X: np.minimum(X, [np.inf, 42])),
        PolynomialFeatures(),
        Normalizer(),
        KBinsDiscretizer(encode="ordinal", strategy="uniform"),
    ],
    ids=lambda step: type(step).__name__,
)
def test_a_step_that_is_not_affine_is_refused(step):
    X, y, params = study()
    with pytest.raises(ValueError, match="not affine in the noisy column 'bmi'"):
        sm.make_pipeline(step, LF(**params)).fit(X, y)


def test_imputing_a_noisy_column_is_refused_in_fit_and_in_prediction():
    X, y, params = study()
    piped, gappy = sm.make_pipeline(SimpleImputer(), LF(**params)), X.assign(bmi=X.bmi.shift())
    with pytest.raises(ValueError, match="imputes the noisy column 'bmi'"):
        piped.fit(gappy, y)
    piped.fit(X.assign(age=X.age.shift()), y)
    with pytest.raises(ValueError, match="imputes the noisy column 'bmi'"):
        piped.predict(gappy)


def test_a_plain_pipeline_takes_a_reliability_and_refuses_a_variance():
    X, y, _ = study()
    model = LF(error_variance={1: sm.Reliability(0.8)})
    plain = pipeline.make_pipeline(StandardScaler(), clone(model)).fit(X, y)
    assert_same_predictions(plain, model.fit(X, y), X)
    assert sm.corrected_loss_scorer(plain, X, y) == pytest.approx(-model.corrected_loss(X, y))
    with pytest.raises(sm.FailedCheckError, match=r"(?s)Reliability.*make_pipeline"):
        pipeline.make_pipeline(StandardScaler(), LF(error_variance={1: 0.2})).fit(X, y)
    with pytest.raises(ValueError, match="raw units"):
        sm.odds_ratio(plain, 1, 30, 25)


@pytest.mark.parametrize("route", ["variance", "replicates", "per row"])
@pytest.mark.parametrize("piped", [False, True])
def test_scikit_learns_tools(route, piped):
    X, y, params = study(route)
    model = sm.make_pipeline(StandardScaler(), LF(**params)) if piped else LF(**params)
    probabilities = cross_val_predict(model, X, y, cv=2, method="predict_proba")
    assert roc_auc_score(y, probabilities[:, 1]) > 0.7
    assert cross_val_score(model, X, y, cv=2).min() > 0.6
    assert CalibratedClassifierCV(model, cv=2).fit(X, y).score(X, y) > 0.6
    three = y + (y & (X.age > 50))
    assert set(OneVsRestClassifier(model).fit(X, three).predict(X)) == {0, 1, 2}

    grid = {"landweberfridmanclassifier__t" if piped else "t": [0, "auto"]}
    search = GridSearchCV(model, grid, scoring=sm.corrected_loss_scorer, cv=2, n_jobs=2).fit(X, y)
    assert np.isfinite(search.cv_results_["mean_test_score"]).all()
    model.fit(X, y)
    importance = permutation_importance(model, X, y, n_repeats=2, random_state=0)
    assert importance.importances_mean.argmax() == 1
    display = PartialDependenceDisplay.from_estimator(model, X, ["bmi"], grid_resolution=5)
    assert (np.diff(display.pd_results[0].average[0]) > 0).all()


@pytest.mark.parametrize("route", STATEMENTS)
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_new_rows_are_matched_by_label(route, frame):
    X, y, params = study(route)
    steps = make_column_transformer((StandardScaler(), ["bmi", "age"]))
    piped = sm.make_pipeline(steps, LF(**params)).fit(frame(X.assign(id=1).to_dict("list")), y)
    expected = LF(**params).fit(X, y).predict_proba(X)
    for new in (X, X.iloc[:, ::-1], X.assign(extra=7)[["extra", *X]]):
        np.testing.assert_allclose(
            piped.predict_proba(frame(new.to_dict("list"))), expected, atol=1e-5
        )
    with pytest.raises(ValueError, match="X lacks 'bmi'"):
        piped.predict(X.drop(columns="bmi"))


def test_integer_labels_in_a_pipeline():
    X, y, _ = study()
    X.columns = [2020, 2019]
    piped = sm.make_pipeline(StandardScaler(), LF(error_variance={2019: 6.25})).fit(X, y)
    np.testing.assert_allclose(piped.predict_proba(X[[2019, 2020]]), piped.predict_proba(X))
    assert sm.odds_ratio(piped, 2019, 30, 25) == sm.odds_ratio(piped, 1, 30, 25)


@pytest.mark.parametrize("convert", [pd.DataFrame.copy, lambda X: X.to_numpy(copy=True)])
def test_a_step_that_works_in_place_leaves_the_table_alone(convert):
    X, y, _ = study()
    held, model = convert(X), LF(error_variance={1: 6.25})
    piped = sm.make_pipeline(StandardScaler(copy=False), clone(model)).fit(held, y)
    assert_same_predictions(piped, model.fit(held, y), held)
    np.testing.assert_array_equal(held, X)


def test_a_wrapped_last_step_is_refused():
    X, y, params = study()
    steps = [("scale", RobustScaler()), ("model", OneVsRestClassifier(LF(**params)))]
    with pytest.raises(ValueError, match="around the whole pipeline"):
        sm.MeasurementPipeline(steps).fit(X, y)


@pytest.mark.parametrize("key", ["sample_weight", "survey"])
def test_routed_weights_reach_the_error_and_the_score(key):
    X, y, _ = study()
    weights, model = np.where(abs(X.bmi - 27) < 5, 5.0, 1.0), LF(error_variance=sm.Reliability(0.9))
    bare = clone(model).fit(X, y, sample_weight=weights)
    with config_context(enable_metadata_routing=True):
        model.set_fit_request(sample_weight=key).set_score_request(sample_weight="other")
        piped = sm.make_pipeline(PCA(), model).fit(X, y, **{key: weights})
        np.testing.assert_allclose(piped[-1].coef_ @ piped[0].components_, bare.coef_, rtol=1e-5)
        assert piped.score(X, y, other=weights) == pytest.approx(
            bare.score(X, y, weights), abs=0.01
        )
        model.set_score_request(sample_weight=False)
        assert piped.score(X, y, weights) == pytest.approx(bare.score(X, y), abs=0.01)


class Recorder(FitCallback):
    def __init__(self):
        self.calls = []

    def setup(self, estimator, context):
        self.calls.append("setup")

    def teardown(self, estimator, context):
        self.calls.append("teardown")

    def on_fit_task_begin(self, estimator, context):
        self.calls.append("begin")

    def on_fit_task_end(self, estimator, context):
        self.calls.append("end")


def test_callbacks_run_as_in_scikit_learns_pipeline():
    data = sm.datasets.make_stoklosa(300, random_state=0)
    ours, theirs = Recorder(), Recorder()
    steps = [("scale", StandardScaler()), ("model", sm.NaiveClassifier())]
    sm.MeasurementPipeline(steps).set_callbacks(ours).fit(data.data, data.target)
    Pipeline(steps).set_callbacks(theirs).fit(data.data, data.target)
    assert ours.calls == theirs.calls
