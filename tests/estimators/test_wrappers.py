"""Under each of scikit-learn's wrappers, a fit is right or refused, as the manual says."""

import joblib
import numpy as np
import pytest
from sklearn import pipeline
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import BaggingClassifier
from sklearn.feature_selection import RFE, SelectFromModel, SelectKBest, SequentialFeatureSelector
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import RobustScaler

import skmeasure as sm
from benchmarks.common import tables
from benchmarks.manual import wrappers

from ..support import sample, squares

LF = sm.LandweberFridmanClassifier
_, _, *LINES = tables.sections("wrappers")[0][1][0].strip().splitlines()
MANUAL = {
    name: dict(zip(wrappers.STATEMENTS, cells, strict=True))
    for name, *cells in (line.strip("| ").split(" | ") for line in LINES)
}


@pytest.mark.slow
@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("statement", wrappers.STATEMENTS)
@pytest.mark.parametrize("wrapper", wrappers.WRAPPERS)
def test_right_or_refused(wrapper, statement, routing):
    assert MANUAL[wrapper][statement] in ("right", "refused")
    assert wrappers.outcome(wrapper, statement, routing) == MANUAL[wrapper][statement]


def test_the_grid_sees_a_wrong_column(monkeypatch):
    waived = {"waive": ["positions", "cut_off"], "error_variance": {1: wrappers.VARIANCE}}
    monkeypatch.setattr(wrappers, "model_for", lambda error: LF(**waived))
    assert wrappers.outcome("the same, with pandas output", "position", False) == "WRONG"


@pytest.mark.slow
def test_one_error_for_all_columns_is_safe_under_a_selector(estimator):
    X, y = wrappers.study(None)
    model = estimator(error_variance=sm.Reliability(0.9), quadratic=bool(squares(estimator, 0)))
    for selector in (RFE(model, n_features_to_select=2), SelectFromModel(model, threshold=4)):
        assert selector.fit(X, y).get_feature_names_out().tolist() == ["bmi", "age"]


def test_a_selector_in_other_processes_is_refused():
    with pytest.raises(sm.FailedCheckError, match="SequentialFeatureSelector fits subsets"):
        SequentialFeatureSelector(LF(error_variance={0: 0.2}), n_jobs=2).fit(*sample())


def test_a_selector_reads_a_fitted_or_frozen_model_by_column():
    X, y = wrappers.study("again")
    error = wrappers.STATEMENTS["replicates by name"][1]
    model = LF(error_variance=error, quadratic=["age"]).fit(X[["bmi", "again", "junk", "age"]], y)
    assert model.coef_.shape == (1, 4)
    for fitted in (model, FrozenEstimator(model)):
        assert SelectFromModel(fitted, threshold=4, prefit=True).get_support().tolist() == [
            1,
            1,
            0,
            1,
        ]


def test_the_importance_of_a_linear_column_is_its_coefficient(estimator):
    model = estimator(error_variance={"w": 0.25}).fit(*sample())
    np.testing.assert_allclose(model.feature_importances_, np.abs(model.coef_[0]))


@pytest.mark.parametrize(
    ("steps", "error"),
    [
        ([SelectKBest(k=2)], {1: 0.005}),
        ([PCA()], sm.Reliability(0.8)),
        ([pipeline.make_pipeline(wrappers.reordering())], [0, 0.005, 0]),
    ],
)
def test_steps_that_move_columns_in_a_plain_pipeline(steps, error):
    with pytest.raises(sm.FailedCheckError, match="moved or mixed the columns"):
        pipeline.make_pipeline(*steps, LF(error_variance=error)).fit(*wrappers.study(None))


def test_a_scaler_is_seen_through_a_wrapper_that_splits_the_rows():
    wrapped = CalibratedClassifierCV(LF(error_variance={1: 0.005}), cv=2)
    with pytest.raises(sm.FailedCheckError, match="has been through RobustScaler"):
        pipeline.make_pipeline(RobustScaler(), wrapped).fit(*wrappers.study(None))


def swap():
    return make_column_transformer(("passthrough", [1]), remainder="passthrough")


IN_WORKERS = {
    "one against the rest": lambda model: OneVsRestClassifier(model, n_jobs=2),
    "calibrated": lambda model: CalibratedClassifierCV(model, cv=2, n_jobs=2),
    "bagging": lambda model: BaggingClassifier(model, 2, n_jobs=2, random_state=0),
    "search": lambda model: GridSearchCV(
        model, {"alpha": [0]}, cv=2, n_jobs=2, refit=False, error_score="raise"
    ),
}


@pytest.mark.parametrize("backend", ["loky", "threading"])
@pytest.mark.parametrize("wrapper", IN_WORKERS)
@pytest.mark.slow
def test_the_verdict_on_positions_does_not_depend_on_n_jobs(wrapper, backend):
    X, y = sample()
    wrapped = IN_WORKERS[wrapper](sm.ConditionalScoreClassifier(error_variance={0: 0.25}))
    with joblib.parallel_config(backend):
        with pytest.raises(sm.FailedCheckError, match="position 0 now holds 'x1'"):
            pipeline.make_pipeline(swap(), wrapped).fit(X.to_numpy(), y)
        wrapped.fit(X.to_numpy(), y)


@pytest.mark.slow
def test_a_model_that_a_worker_fitted_behind_a_scaler_can_be_fitted_alone():
    X, y = sample()
    wrapped = OneVsRestClassifier(LF(error_variance=sm.Reliability(0.8)), n_jobs=2)
    (model,) = pipeline.make_pipeline(RobustScaler(), wrapped).fit(X, y)[-1].estimators_
    assert model.set_params(error_variance={"w": 0.25}).fit(X, y).converged_
