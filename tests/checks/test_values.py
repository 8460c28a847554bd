"""Codes, outliers and filled gaps are refused, and the refusal's code gives the right fit."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import ConvergenceWarning

import skmeasure as sm
from skmeasure._checks import NAMES
from skmeasure._methods.method import Feature
from skmeasure._model.binomial import Probit

from ..support import assert_same_fit, method_of, sample, squares, z_scores
from .support import ERROR, LF, TRUTH, mended, read_again, refused, survey


def spoiled(X, column, values, count):
    X = X.copy()
    X.loc[: count - 1, column] = np.resize(values, count)
    return X


@pytest.mark.parametrize("column", ["bmi", "age"])
@pytest.mark.parametrize(
    ("codes", "count"),
    [
        ([9999], 4),
        ([999], 400),
        ([99], 60),
        ([-9], 40),
        ([-1], 100),
        ([7777, 9999], 6),
        ([-99, 888], 40),
        ([999.9], 4),
        ([999], 1200),
        ([98, 99], 100),
        (list(range(-9, 0)), 90),
        (list(range(991, 1000)), 90),
    ],
)
def test_codes(column, codes, count):
    X, y = survey()
    says = f"'{column}' reads {' or '.join(map(str, codes))} in {count:,} rows"
    model = mended("codes", LF(error_variance=ERROR), spoiled(X, column, codes, count), y, says)
    assert_same_fit(model, LF(error_variance=ERROR).fit(X[count:], y[count:]), 1e-9)
    assert z_scores(model, TRUTH).max() < 3.5


def test_every_estimator_refuses_a_code(estimator):
    X, y = survey(600)
    X = spoiled(X, "bmi", 999, 6).astype("float32")
    assert mended("codes", estimator(error_variance={0: 7.5}), X, y).variable_ranges_.max() < 99


def test_codes_among_answers_and_within_the_range():
    X, y = survey()
    rng = np.random.default_rng(1)
    X["smoker"] = 1 + (rng.random(len(y)) < 0.3 + 0.3 * y)
    refused("codes", LF(error_variance=ERROR), spoiled(X, "smoker", [7, 9], 30), y, "7 or 9")
    X["age"] = 2 * X.age + 30 + rng.integers(0, 2, len(y))
    assert X.age.min() < 99
    refused("codes", LF(error_variance=ERROR), spoiled(X, "age", 99, 200), y, "99 in 2.. rows")


@pytest.mark.parametrize("column", ["again", "truth", "variance"])
def test_a_code_in_a_companion_column(column):
    X, y = survey()
    rng = np.random.default_rng(1)
    other = pd.Series(read_again(X.bmi[:500]))
    X[column] = rng.uniform(5, 10, len(y)) if column == "variance" else other
    error = {"again": sm.Replicates(["bmi", "again"]), "truth": sm.Validation("truth")}
    model = LF(error_variance={"bmi": error.get(column, sm.PerRow("variance"))})
    fitted = mended("codes", model, spoiled(X, column, 9999, 3), y, f"'{column}' reads 9999 in 3")
    assert fitted.reliability_["bmi"] > 0.5


@pytest.mark.parametrize("filler", [np.zeros_like, np.nanmean])
def test_a_filler_among_validated_values(filler):
    X, y = survey()
    rng = np.random.default_rng(1)
    X["truth"], X["bmi"] = X.bmi[:500] - 27, rng.normal(X.bmi - 27, 3)
    model = LF(error_variance={"bmi": sm.Validation("truth")})
    faulty = X.fillna({"truth": float(np.mean(filler(X.truth)))})
    assert_same_fit(mended("filled", model, faulty, y, "1,500 rows"), model.fit(X, y), 1e-9)
    truth = rng.gamma(2, size=len(y)) * (rng.random(len(y)) < 0.5)
    assert model.fit(X.assign(truth=pd.Series(truth[:500]), bmi=rng.normal(truth)), y).converged_


def test_the_mend_handles_weights_lists_and_numbers_as_text():
    X, y = survey()
    weights, model = 1 + np.arange(len(y)) % 3, LF(error_variance=ERROR)
    faulty = spoiled(X, "bmi", 999, 20).astype({"bmi": str})
    fitted = mended("codes", model, faulty, y.tolist(), sample_weight=weights)
    assert_same_fit(fitted, model.fit(X[20:], y[20:], sample_weight=weights[20:]), 1e-9)


def test_values_that_may_be_true_need_outcomes_that_do_not_fit():
    X, y = survey(4000)
    rng, model = np.random.default_rng(1), LF(error_variance=ERROR)
    for levels in ([0, 1, 2, 3, 7], [0, 0.5, 1, 2, 8], [*np.arange(4.99, 40, 3), 99.99]):
        assert model.fit(X.assign(dose=rng.choice(levels, len(y))), y).converged_
    flag = X.assign(flag=1 * (rng.random(len(y)) < 0.3 + 0.3 * y))
    refused("codes", model, spoiled(flag, "flag", -1, 300), y, "'flag' reads -1")
    refused("codes", model, spoiled(X, "bmi", 0, 40), y, "'bmi' reads 0")
    # Zeros in rows with no event agree with the slope.
    assert model.fit(X.assign(bmi=X.bmi.mask(~y & (X.index < 60), 0)), y).converged_


@pytest.mark.parametrize("count", [10, 40, 150])
def test_many_outliers(count):
    X, y = survey()
    model = LF(error_variance=ERROR)
    expected = LF(error_variance=ERROR).fit(X[count:], y[count:])
    for column, values in (("bmi", 10 * X.bmi[:count]), ("age", 2015 - X.age[:count])):
        faulty = spoiled(X, column, values, count)
        assert_same_fit(mended("wild", model, faulty, y, f"in {count} rows"), expected, 1e-9)


@pytest.mark.parametrize("decimals", [0, 1, 12])
@pytest.mark.parametrize("n_groups", [2, 40])
def test_gaps_filled_with_many_means(decimals, n_groups):
    X, y = survey(10_000)
    groups = np.random.default_rng(1).integers(n_groups, size=len(y))
    gaps = X.bmi.round(decimals).mask(X.index < 3000)
    X["bmi"] = gaps.fillna(gaps.groupby(groups).transform("mean"))
    assert z_scores(mended("filled", LF(error_variance=ERROR), X, y), TRUTH).max() < 3.5


def test_a_code_in_a_row_without_weight_is_harmless():
    X, y = survey()
    model = LF(error_variance=ERROR).fit(spoiled(X, "age", 999, 8), y, sample_weight=X.index >= 8)
    assert_same_fit(model, LF(error_variance=ERROR).fit(X[8:], y[8:]))


@pytest.mark.parametrize(
    ("column", "value"), [("bmi", 270.4), ("bmi", -3e4), ("age", 4512), ("age", 32767)]
)
@pytest.mark.parametrize("estimator", [LF, sm.RegressionCalibrationClassifier])
def test_one_outlier(estimator, column, value):
    X, y = survey(600)
    row = y.argmin() if value > 0 else y.argmax()
    X.loc[row, column] = value
    says = f"'{column}' reads {value:g} in row.*Only if they are impossible"
    model = mended("wild", estimator(error_variance=ERROR), X, y, says)
    rest = estimator(error_variance=ERROR)
    if column == "bmi" and Feature.NO_READING in method_of(estimator).features:
        rest.fit(X.replace(value, np.nan), y)
    else:
        rest.fit(X.drop(row), np.delete(y, row))
    assert_same_fit(model, rest, 1e-9)


@pytest.mark.parametrize("value", [56, 9999, -1e9])
@pytest.mark.parametrize("link", ["logit", "probit"])
def test_a_waived_outlier_gives_a_finite_fit_or_a_refusal(estimator, value, link):
    X, y = sample()
    X.loc[17, "w"] = value
    link = link if method_of(estimator).supports(Probit) else "logit"
    model = estimator(error_variance={"w": 0.25}, quadratic=squares(estimator, "w"), link=link)
    if "random_state" in model.get_params():
        model.set_params(random_state=0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        try:
            predictions, refusal = model.set_params(waive=NAMES).fit(X, y).predict_proba(X), None
        except ValueError as error:
            refusal = error
    if refusal:
        assert type(refusal) in (sm.NoSolutionError, ValueError)
        assert "LikelihoodClassifier" in str(refusal) or "alpha" in str(refusal)
    else:
        assert np.isfinite(predictions).all()


@pytest.mark.parametrize("decimals", [0, 1, 12])
@pytest.mark.parametrize("filler", [np.mean, np.median])
def test_filled_gaps(decimals, filler):
    X, y = survey(10_000)
    X = X.round(decimals)
    faulty = spoiled(X, "bmi", filler(X.bmi[2000:]), 2000)
    model = mended(
        "filled", LF(error_variance=ERROR), faulty, y, r"'bmi' reads 2\d.* in 2,... rows"
    )
    assert z_scores(model, TRUTH).max() < 3.5


def test_gaps_filled_by_group_and_in_a_second_reading(estimator):
    X, y = survey(4000)
    by_group = spoiled(X, "bmi", [25.1234, 26.5111, 29.0789], 1200)
    refused("filled", estimator(error_variance=ERROR), by_group, y, "1,200 rows")
    X["again"] = pd.Series(read_again(X.bmi[:2000]))
    model = estimator(error_variance={"bmi": sm.Replicates(["bmi", "again"])})
    assert_same_fit(mended("filled", model, X.fillna(X.mean()), y), model.fit(X, y), 1e-9)


def test_a_reading_that_serves_a_large_cluster_is_no_spike():
    X, y = survey()
    district = np.maximum(np.arange(len(y)) // 10, 50)
    X["bmi"] = X.bmi.groupby(district).transform("first")
    assert LF(error_variance={"bmi": 3}).fit(X, y, clusters=district).converged_
