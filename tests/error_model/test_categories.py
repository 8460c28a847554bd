"""Statements of misclassification, and categories as people hold them."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import skmeasure as sm
from benchmarks.common.category_designs import THREE, misclassified, two_phases
from benchmarks.common.harness import fit

from ..checks.support import mended
from ..support import estimates, z_scores

LF = sm.LandweberFridmanClassifier
STATED = sm.Misclassified(sensitivity=0.8, specificity=0.95)


def labelled(matrix, levels="abc"):
    return pd.DataFrame(matrix, list(levels[: len(matrix)]), list(levels[: len(matrix)]))


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ({"matrix": labelled(THREE.T)}, "looks transposed"),
        ({"matrix": labelled(100 * THREE)}, "'a' sums to 100. Divide"),
        ({"matrix": labelled(THREE).set_axis(list("abd"))}, "same two or more levels"),
        ({"matrix": labelled([[1.2, -0.2], [0, 1]])}, "negative"),
        ({"matrix": labelled([[0.5, 0.5, 0], [0.48, 0.52, 0], [0, 0, 1]])}, "nearly singular"),
        ({"matrix": THREE}, "data frame with the true levels as its index"),
        ({"sensitivity": 0.8}, "both sensitivity= and specificity="),
        ({"sensitivity": 80, "specificity": 95}, "Write 80% as 0.8"),
        ({"sensitivity": 0.55, "specificity": 0.5}, "nearly singular"),
        ({"sensitivity": 0.2, "specificity": 0.05}, "worse than chance"),
    ],
)
def test_a_statement_that_cannot_be_right(arguments, says):
    with pytest.raises(ValueError, match=says):
        sm.Misclassified(**arguments)


@pytest.mark.parametrize(
    ("params", "says"),
    [
        ({"error_variance": {"c": STATED}}, "two levels, but 'c' holds 3"),
        ({"error_variance": {"x": STATED}}, "two levels, but 'x' holds 1,000"),
        (
            {"error_variance": {"c": sm.Misclassified(labelled(THREE, "abd"))}},
            "has the levels 'a', 'b', 'd'",
        ),
        ({"error_variance": {"c": 0.2}}, "state it as Misclassified"),
        ({"outcome_error": 0.1}, "outcome_error must be"),
        ({"outcome_error": sm.Misclassified(labelled(np.eye(2)))}, "but y holds '0', '1'"),
        ({"outcome_error": sm.Validation("c")}, "'c' holds 'a', 'b', 'c', but the recorded levels"),
        ({"outcome_error": sm.Validation("z"), "auxiliary": "z"}, "no other role"),
        (
            {"outcome_error": sm.Misclassified(sensitivity=1, specificity=0.4)},
            "cannot give what was recorded: '1' in 39.*of all rows",
        ),
        (
            {"error_variance": {"z": sm.Misclassified(sensitivity=0.4, specificity=1)}},
            "cannot give",
        ),
    ],
)
def test_a_statement_that_does_not_suit_the_table(params, says):
    study = misclassified("three levels", 1000, 0)
    with pytest.raises(ValueError, match=says):
        LF(**params).fit(study.X, study.y)


def test_a_prevalence_that_is_impossible_in_one_group():
    study = misclassified("two levels", 4000, 0)
    study.X.loc[(study.X.z == 0) & (study.X.index > 100), "c"] = "a"
    with pytest.raises(sm.NoSolutionError, match=r"'b' in 0.*of the rows where z is 0"):
        fit(sm.LikelihoodClassifier, study)


@pytest.mark.parametrize(
    ("change", "says"),
    [
        (lambda X: X.gold.mask(X.c == "b"), "Nothing was validated where 'c' is recorded as 'b'"),
        (lambda X: X.gold.mask(X.gold == "b"), "Nothing was validated where 'c' is truly 'b'"),
        (lambda X: X.gold.mask(X.index > 10), "needs at least 5"),
        (lambda X: X.gold.fillna("not done"), "'gold' holds 'not done'.*NaN where"),
    ],
)
def test_validated_rows_that_cannot_give_a_matrix(change, says):
    study = misclassified("10% validated", 1000, 0)
    with pytest.raises(ValueError, match=says):
        LF(**study.params).fit(study.X.assign(gold=change(study.X)), study.y)


def test_a_later_level_that_reads_as_negative():
    study = misclassified("two levels", 2000, 0)
    clean, X = fit(LF, study), study.X.replace({"a": "unexposed", "b": "exposed"})
    model = mended("positive", LF(**study.params), X, study.y, "later level, 'unexposed'")
    np.testing.assert_allclose(model.coef_, clean.coef_, atol=1e-6)


@pytest.mark.parametrize("cls", [LF, sm.TwoPhaseClassifier])
def test_true_levels_whose_gaps_were_filled(cls):
    study = misclassified("10% validated", 2000, 0, noisy=False)
    model = cls(**study.params, waive=["unvalidated"])
    with pytest.warns(sm.MeasurementWarning, match="If gaps were filled with that level"):
        model.fit(study.X.fillna("a"), study.y)
    assert "waived" not in str(model.summary())


def test_a_level_that_is_never_true():
    study = misclassified("10% validated", 20_000, 0, noisy=False)
    study.X.loc[::7, "c"] = "?"
    with pytest.raises(ValueError, match=r"truly '\?'.*TwoPhaseClassifier"):
        fit(LF, study)
    table = fit(sm.TwoPhaseClassifier, study).summary().to_frame()
    assert table.note["c[?]"] == "redundant"
    assert abs(table.estimate["c[b]"] - 1) < 3.5 * table.se["c[b]"]


def test_too_many_combinations_are_refused():
    X = np.random.default_rng(0).integers(0, 2, (500, 6))
    with pytest.raises(ValueError, match="combine in 64 ways; the limit is 32"):
        LF(error_variance=STATED).fit(X, X[:, 0])


@pytest.mark.slow
def test_linked_errors_are_refused_and_mended():
    study = two_phases("everything in doubt", 20_000, 0)
    study.X["x"] = study.X.pop("gold x").fillna(study.X.x)
    del study.params["error_variance"]["x"]
    says = "errors of 'c' depend on the outcome"
    assert mended("linked", LF(**study.params), study.X, study.y, says).converged_


@pytest.mark.parametrize("cls", [LF, sm.TwoPhaseClassifier])
@pytest.mark.parametrize(
    ("recorded", "true"),
    [
        (lambda c: c == "b", lambda g: g.map({"a": False, "b": True})),
        (lambda c: 1 * (c == "b"), lambda g: g.map({"a": 0, "b": 1}).astype("Int64")),
        (lambda c: 1 + (c == "b"), lambda g: g.map({"a": 1, "b": 2}).astype("category")),
        (lambda c: (1 * (c == "b")).astype("category"), lambda g: g.map({"a": 0.0, "b": 1.0})),
        (lambda c: c.astype("category"), lambda g: g.astype("string")),
        (lambda c: c, lambda g: g.fillna(" ")),
    ],
)
def test_levels_in_any_type(cls, recorded, true):
    study = misclassified("10% validated", 2000, 0, noisy=False)
    clean, X = fit(cls, study), study.X.assign(c=recorded(study.X.c), gold=true(study.X.gold))
    before = X.copy()
    model = cls(**study.params).fit(X, study.y)
    np.testing.assert_allclose(model.coef_, clean.coef_, atol=1e-6)
    np.testing.assert_allclose(model.predict_proba(X), clean.predict_proba(study.X), atol=1e-5)
    pd.testing.assert_frame_equal(X, before)


@pytest.mark.parametrize("convert", [lambda X: X, pl.from_pandas, pd.DataFrame.to_numpy])
def test_the_true_outcome_is_neither_needed_nor_used_to_predict(convert):
    study = misclassified("outcome, 15% validated", 2000, 0)
    X = study.X.assign(c=1.0 * (study.X.c == "b"))[["c", "gold", "x", "z"]]
    model = LF(error_variance={2: 0.3}, outcome_error=sm.Validation(1)).fit(convert(X), study.y)
    probabilities = pickle.loads(pickle.dumps(model)).predict_proba(convert(X))
    for other in (X.drop(columns="gold"), X.assign(gold=1.0)):
        np.testing.assert_array_equal(model.predict_proba(convert(other)), probabilities)
    assert z_scores(model, estimates(fit(LF, study))).max() < 1e-4


def test_the_outcome_validated_in_another_sample():
    study, other = (
        misclassified("outcome, 15% validated", 20_000, seed, noisy=False) for seed in (0, 1)
    )
    labels = np.array(["no", "yes"])
    data = other.X.assign(coded=labels[other.y]).dropna()
    error = sm.Validation("gold", data=data.assign(gold=labels[data.gold.astype(int)]))
    X, y = study.X.drop(columns="gold"), labels[study.y]
    model = LF(outcome_error=error).fit(X, y)
    assert z_scores(model, study.coef).max() < 3.5
    steps = make_column_transformer(
        (OneHotEncoder(drop="first"), ["c"]), (StandardScaler(), ["x", "z"])
    )
    pipeline = sm.make_pipeline(steps, clone(model)).fit(X, y)
    np.testing.assert_allclose(pipeline.predict_proba(X), model.predict_proba(X), atol=1e-5)


def _steps(X):
    text, numbers = [c for c in X if X[c].dtype != float], [c for c in X if X[c].dtype == float]
    yield make_column_transformer((OneHotEncoder(), text), (StandardScaler(), numbers))
    yield make_column_transformer(
        (StandardScaler(), ["z", "x"]), (OneHotEncoder(drop="first"), ["c"])
    )
    yield make_column_transformer((SimpleImputer(), ["z"]), remainder="passthrough").set_output(
        transform="pandas"
    )


@pytest.mark.parametrize(
    ("cls", "design", "kind"),
    [
        (LF, misclassified, "three levels"),
        (LF, misclassified, "validated elsewhere"),
        (LF, misclassified, "errors follow a column"),
        (LF, misclassified, "outcome, 15% validated"),
        (sm.TwoPhaseClassifier, two_phases, "known probabilities"),
        (sm.TwoPhaseClassifier, two_phases, "everything in doubt"),
    ],
)
def test_a_pipeline_gives_the_same_fit(cls, design, kind):
    study = design(kind, 3000, 0)
    X, model = study.X, fit(cls, study, interactions=[("c", "x")])
    levels = ("b", "a") if design is misclassified else (1, 0)
    expected = sm.odds_ratio(model, "c", *levels, at={"x": 1})
    for steps in _steps(X):
        pipeline = sm.make_pipeline(steps, clone(model)).fit(X, study.y)
        if "outcome," in kind and "gold" not in str(steps):
            np.testing.assert_array_equal(pipeline.predict(X[["c", "x", "z"]]), pipeline.predict(X))
        np.testing.assert_allclose(pipeline.predict_proba(X), model.predict_proba(X), atol=2e-3)
        found = sm.odds_ratio(pipeline, "c", *levels, at={"x": 1})
        np.testing.assert_allclose(
            [found.lower, found.upper], [expected.lower, expected.upper], rtol=5e-3
        )


def test_a_step_that_mixes_a_misclassified_column_is_refused():
    study = misclassified("two levels", 1000, 0, noisy=False)
    X = study.X.assign(c=1.0 * (study.X.c == "b"))
    with pytest.raises(ValueError, match="mixes the column 'c'"):
        sm.make_pipeline(PCA(2), LF(error_variance={"c": STATED})).fit(X, study.y)


@pytest.mark.slow
def test_a_search_and_the_bootstrap():
    study = misclassified("10% validated", 3000, 0, noisy=False)
    model = LF(**study.params)
    search = GridSearchCV(model, {"alpha": [0, 10]}, scoring=sm.corrected_loss_scorer, cv=2)
    assert search.fit(study.X, study.y).best_params_ == {"alpha": 0}
    result = sm.bootstrap(model, study.X, study.y, n_resamples=80, random_state=0)
    # 3.5 times the relative error of an SD from 80 draws.
    np.testing.assert_allclose(
        result.standard_errors, search.best_estimator_.standard_errors_, rtol=0.28
    )


@pytest.mark.parametrize("column", ["c", "y"])
def test_a_grid_of_sensitivities_and_specificities(column):
    study = misclassified("category and outcome", 3000, 0, noisy=False)
    model, grid = LF(**study.params), {"sensitivities": [0.9, 0.8], "specificities": [0.5, 0.95]}
    with pytest.raises(ValueError, match="Say which with column="):
        sm.sensitivity(model, study.X, study.y, **grid)
    report = sm.sensitivity(model, study.X, study.y, column=column, **grid)
    table = report.to_frame()
    np.testing.assert_allclose(table.loc[0.8].loc[0.95].estimate, estimates(fit(LF, study)))
    assert (table.xs(0.5, level="specificity").status == "no solution").all()
    assert table.estimate[0.9, 0.95, "c[b]"] < table.estimate[0.8, 0.95, "c[b]"]
    assert sm.SensitivityDisplay(report).plot().ax_.get_xlabel() == "sensitivity"


def test_a_scale_multiplies_the_probabilities_of_an_error():
    study = misclassified("category and outcome", 3000, 0, noisy=False)
    half = sm.Misclassified(sensitivity=0.9, specificity=0.975)
    table = sm.sensitivity(LF(**study.params), study.X, study.y, scales=[0, 0.5]).to_frame()
    model = LF(error_variance={"c": half}, outcome_error=half).fit(study.X, study.y)
    np.testing.assert_allclose(table.loc[0.5].estimate, estimates(model), atol=1e-7)
    np.testing.assert_allclose(table.loc[0.0].estimate, model.naive_estimates_, atol=1e-7)
