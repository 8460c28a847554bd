"""Errors that involve an outcome of several classes, grades or trials."""

from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special
from sklearn.base import clone
from sklearn.preprocessing import StandardScaler

import skmeasure as sm
from benchmarks.common import class_errors
from benchmarks.common.class_designs import KINDS, class_study, reported
from benchmarks.common.class_errors import ERRORS, confusion, error_study


def fitted(kind, error, n=1500, seed=1):
    study = error_study(kind, error, n, seed)
    return study.model.fit(study.X, study.y), study


@pytest.mark.slow
@pytest.mark.parametrize("error", ERRORS.values())
@pytest.mark.parametrize("kind", KINDS)
def test_it_recovers_the_truth_that_the_naive_fit_misses(kind, error):
    model, study = fitted(kind, error, 10_000)
    assert np.abs((reported(model) - study.coef) / model.standard_errors_).max() < 3.5
    assert np.abs((model.naive_estimates_ - study.coef) / model.standard_errors_).max() > 4


def biases(model):
    report = model.error_model_
    pairs = zip(report["part"], report["estimate"], strict=True)
    return {part: value for part, value in pairs if " by y " in part or "outcome" in part}


@pytest.mark.parametrize("kind", KINDS)
def test_the_default_biases_are_those_of_least_squares(kind):
    """The validated rows are chosen by z, so that they are not raked."""
    study = class_study(kind, "normal", 800, 1)
    rows = study.X.z.to_numpy() > 0
    X = study.X.assign(true=np.where(rows, study.x, np.nan))
    model = study.model.set_params(error_variance={"x": sm.Validation("true")}).fit(X, study.y)
    columns = {
        "multinomial": lambda: [study.y == 1, study.y == 2],
        "ordinal": lambda: [study.y > 0, study.y > 1, study.y > 2],
        "binomial": lambda: [study.y / X.n],
    }[kind]()
    exact = [X.z, X.n] if kind == "binomial" else [X.z]
    design = np.column_stack([np.ones(800), study.x, *exact, *columns])
    expected = np.linalg.lstsq(design[rows], X.x[rows])[0][-len(columns) :]
    np.testing.assert_allclose(list(biases(model).values()), expected, atol=1e-8)


def test_a_test_finds_a_bias_in_the_reference_class():
    study = error_study("multinomial", class_errors.biased_by_y, 1500, 1)
    y = np.array(["b", "a", "c"])[study.y]
    stated = {"x": sm.Validation("true", differential=False)}
    found = biases(study.model.set_params(error_variance=stated).fit(study.X, y))
    assert found == pytest.approx({"bias of x by y = b": -0.5, "bias of x by y = c": -0.5}, abs=0.2)


def with_few_validated(study, rare, kept):
    validated = np.flatnonzero((study.y == rare) & study.X.true.notna())
    study.X.loc[validated[kept:], "true"] = np.nan
    return study.model.fit(study.X, study.y)


@pytest.mark.parametrize("rare", [0, 2])
def test_a_class_with_few_validated_rows_shares_a_bias_only_if_none_is_seen(rare):
    unbiased = error_study("multinomial", partial(class_errors.biased_by_y, bias=0), 1500, 1)
    model = with_few_validated(unbiased, rare, kept=2)
    assert list(biases(model)) == ["bias of x by y = 1"]
    assert f"where y = {rare} is taken as another class's" in " ".join(str(model.summary()).split())
    unbiased.model.set_params(error_variance={"x": sm.Validation("true", differential=True)})
    with pytest.raises(ValueError, match=f"fewer than 3 rows with y = {rare}"):
        with_few_validated(unbiased, rare, kept=2)

    biased = error_study("multinomial", class_errors.biased_by_y, 1500, 1)
    assert len(biases(with_few_validated(biased, rare, kept=3))) == 2
    with pytest.raises(ValueError, match=f"fewer than 3 rows with y = {rare}"):
        with_few_validated(biased, rare, kept=0)


def test_a_flag_that_differs_by_class_needs_validated_rows_of_each():
    study = error_study("multinomial", class_errors.flag_recalled_by_y, 6000, 1)
    with pytest.raises(ValueError, match=r"misclassification of 'flag' depends.*with y = 2"):
        with_few_validated(study, 2, kept=0)


def test_errors_of_y_follow_no_column_that_would_make_a_matrix_singular():
    """Two classes are often confused, and noise in six slopes would make some rows' alike."""
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=3000)
    X = pd.DataFrame(rng.normal(size=(3000, 6))).add_prefix("z")
    X["true"] = np.where(rng.random(3000) < 0.4, y, np.nan)
    recorded = np.where((y < 2) & (rng.random(3000) < 0.37), 1 - y, y)
    model = sm.LandweberFridmanClassifier(outcome_error=sm.Validation("true")).fit(X, recorded)
    assert "nearly singular" in " ".join(model.decisions_["answer"])
    assert np.abs(reported(model) / model.standard_errors_).max() < 3.5


def test_a_small_validation_sample_does_not_put_grades_out_of_order():
    rng = np.random.default_rng(0)
    model = sm.RegressionCalibrationClassifier(
        error_variance={"w": sm.Validation("true", differential=True)}, ordinal=True
    )
    for _ in range(8):
        x = rng.normal(size=4000)
        y = np.digitize(0.2 * x + rng.logistic(size=4000), [-1, 0, 1])
        X = pd.DataFrame(
            {"w": rng.normal(x, 0.8), "true": np.where(np.arange(4000) < 60, x, np.nan)}
        )
        assert abs(model.fit(X, y).coef_[0, 0] - 0.2) < 4 * model.standard_errors_[-1]


def test_an_order_that_was_declared_on_purpose_is_kept():
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000)
    codes = np.array([0, 2, 1])[np.digitize(2 * x + rng.logistic(size=2000), [-1, 1.5])]
    X = pd.DataFrame({"w": rng.normal(x, 0.5)})
    model = sm.MeasurementErrorClassifier(error_variance={"w": 0.25}, ordinal=True)
    with pytest.raises(sm.FailedCheckError, match="order"):
        model.fit(X, codes)
    names = ["thin", "normal", "heavy"]
    model.fit(X, pd.Series(pd.Categorical.from_codes(codes, names, ordered=True)))
    assert model.grades_.tolist() == names


@pytest.mark.parametrize("kind", KINDS)
def test_predictions_allow_for_a_bias_by_the_outcome(kind):
    """Calibrated predictions leave residuals that are uncorrelated with the reading."""
    model, study = fitted(kind, class_errors.biased_by_y, 4000)
    X = study.X.assign(true=np.nan)
    predicted = model.predict(X) if kind == "binomial" else model.predict_proba(X)[:, 1]
    products = (class_errors.unusual(study) - predicted) * [np.ones(4000), X.x]
    assert np.abs(products.mean(axis=1) / products.std(axis=1)).max() * 4000**0.5 < 3


def summed_scores(kind, coef, design, memberships):
    """Sum the binary scores, where each row counts in each class by these memberships."""
    if kind == "binomial":
        return design.T @ (memberships[:, 1] - memberships.sum(1) * special.expit(design @ coef))
    if kind == "ordinal":
        above = memberships[:, :0:-1].cumsum(axis=1)[:, ::-1]
        residuals = above - special.expit(coef[:3] + (design[:, 1:] @ coef[3:])[:, None])
        return np.append(residuals.sum(axis=0), design[:, 1:].T @ residuals.sum(axis=1))
    etas = design @ np.vstack([np.zeros(3), coef.reshape(2, 3)]).T
    totals = np.zeros((3, 3))
    for k, m in combinations(range(3), 2):
        in_pair = memberships[:, k] + memberships[:, m]
        score = design.T @ (memberships[:, m] - in_pair * special.expit(etas[:, m] - etas[:, k]))
        totals[m] += score
        totals[k] -= score
    return totals[1:].ravel()


@pytest.mark.parametrize(
    ("kind", "class_weight"), [*((kind, None) for kind in KINDS), ("multinomial", {1: 3})]
)
def test_a_misclassified_y_solves_the_scores_at_the_unbiased_memberships(kind, class_weight):
    study = error_study(kind, class_errors.misclassified_y, 1000, 1)
    model = study.model.set_params(error_variance=None)
    if kind == "binomial":
        recorded = np.column_stack([study.X.n - study.y, study.y])
        memberships = recorded @ np.linalg.inv([[0.95, 0.05], [0.2, 0.8]])
    else:
        memberships = np.linalg.inv(confusion(study.y.max() + 1))[study.y]
    if class_weight:
        model.set_params(class_weight=class_weight)
        memberships = memberships * [1, 3, 1]
    model.fit(study.X, study.y)
    design = np.column_stack([np.ones(1000), study.X.x, study.X.z])
    root = optimize.fsolve(lambda c: summed_scores(kind, c, design, memberships), study.coef)
    np.testing.assert_allclose(reported(model), root, atol=1e-5)


def test_a_matrix_for_y_is_matched_to_the_grades_by_its_labels():
    model, study = fitted("ordinal", class_errors.misclassified_y, 800)
    labels = ["none", "mild", "bad", "awful"]
    matrix = pd.DataFrame(confusion(4), labels, labels).sort_index()
    y = pd.Series(pd.Categorical.from_codes(study.y, labels, ordered=True))
    labelled = clone(model).set_params(outcome_error=sm.Misclassified(matrix)).fit(study.X, y)
    np.testing.assert_allclose(reported(labelled), reported(model))
    assert labelled.score(study.X, y) == model.score(study.X, study.y)


@pytest.mark.parametrize("kind", KINDS)
def test_a_pipeline_carries_a_misclassified_y(kind):
    model, study = fitted(kind, class_errors.misclassified_y, 600)
    pipeline = sm.make_pipeline(StandardScaler(), clone(model)).fit(study.X, study.y)
    method = "predict" if kind == "binomial" else "predict_proba"
    expected = getattr(model, method)(study.X)
    np.testing.assert_allclose(getattr(pipeline, method)(study.X), expected, atol=1e-5)


def test_the_trials_of_a_row_cannot_be_validated_in_it():
    study = class_study("binomial", "normal", 200, 0)
    study.model.set_params(outcome_error=sm.Validation("true"))
    with pytest.raises(ValueError, match="describes each trial"):
        study.model.fit(study.X.assign(true=study.y), study.y)


def test_a_chance_dependence_does_not_make_a_flag_uncorrectable():
    """In this sample, a test at the usual level picks a term that makes some matrices singular."""
    model, study = fitted("ordinal", class_errors.flag_recalled_by_y, 2000, 153)
    assert np.abs((reported(model) - study.coef) / model.standard_errors_).max() < 3.5
