"""Rows with no reading are left out, unless a named method takes them or y predicts them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import skmeasure as sm

from .test_terms import ERROR, assert_same_fit

QUESTION = "Are the rows with no reading left out?"


def answers(model):
    return model.decisions_.to_frame().query("question == @QUESTION")["answer"].tolist()


def with_gaps(data, rows):
    return data.assign(w=data["w"].mask(rows))


@pytest.mark.parametrize(
    ("left", "options"),
    [
        ("y", {}),
        ("event", {"family": "binomial"}),
        ("k", {"family": "multinomial"}),
        ("cbind(s, f)", {}),
        ("Surv(stop, seen)", {}),
        ("y", {"method": "naive"}),
    ],
)
def test_they_are_left_out_and_counted(data, left, options):
    # The gaps follow an exact column that predicts the outcome, which biases nothing.
    table = with_gaps(data, data["a"] > 0.5)
    model = sm.regress(f"{left} ~ w + a", table, ERROR, **options)
    complete = sm.regress(f"{left} ~ w + a", table.dropna(), ERROR, **options)
    assert_same_fit(model, complete)
    assert_array_equal(model.left_out_, table["w"].isna())
    assert f"({model.n_left_out_} in 'w')" in " ".join(str(model.summary()).split())
    assert answers(model) == ["Yes"]
    assert_allclose(model.score(table), complete.score(table.dropna()))
    assert_array_equal(np.isnan(model.predict(table).astype(float)), model.left_out_)


def test_a_marginal_curve_and_a_misclassified_column_do_without_them(data):
    errors = {"seen": sm.Misclassified(sensitivity=0.95, specificity=0.9), **ERROR}
    table = with_gaps(data, data.index < 9).assign(seen=data["seen"].mask(data.index > 490))
    model = sm.regress("y ~ w + seen + a", table, errors)
    assert_same_fit(model, sm.regress("y ~ w + seen + a", table.dropna(), errors))
    curves = [sm.marginal_curve(model, rows, "a", [0]) for rows in (table, table.dropna())]
    assert_allclose(curves[0]["lower"], curves[1]["lower"])


def test_a_named_method_that_takes_them_keeps_them(data):
    table = with_gaps(data, data.index < 1)
    model = sm.regress("y ~ w + a", table, ERROR, method="calibration")
    plain = sm.RegressionCalibrationRegressor(error_variance=ERROR)
    assert_same_fit(model, plain.fit(table[["w", "a"]], table["y"]))
    assert model.n_left_out_ == 0
    assert "w: 1 row has no reading" in str(model.summary())


def test_they_are_kept_if_the_outcome_predicts_them(data):
    table = with_gaps(data, (data["y"] > 10.5) & (data.index % 3 > 0))
    model = sm.regress("y ~ w + a", table, ERROR)
    assert (model.method_, model.n_left_out_) == ("likelihood", 0)
    assert answers(model) == ["No, as the outcome predicts which rows they are"]
    assert "Rows with no reading caused that choice" in " ".join(str(model.summary()).split())
    with pytest.raises(ValueError, match="no reading") as caught:
        sm.regress("y ~ w + a", table, ERROR, method="corrected_score")
    assert "the outcome predicts which they are" in caught.value.__notes__[0]


def test_a_clear_but_slight_dependence_leaves_them_out():
    rng = np.random.default_rng(0)
    x = rng.normal(size=20_000)
    y = x + rng.normal(size=len(x))
    is_unread = rng.random(len(x)) < 0.02 * (y > 0)
    table = {"y": y, "w": np.where(is_unread, np.nan, rng.normal(x, 0.2**0.5))}
    assert "too slightly" in answers(sm.regress("y ~ w", table, ERROR))[0]


@pytest.mark.slow
def test_refits_keep_to_the_rows_of_a_choice_that_could_take_more(data):
    errors = {"w": sm.Berkson(0.2)}
    table = with_gaps(data, data.index < 50)
    model = sm.regress("event ~ w + a", table, errors, family="binomial")
    assert (model.method_, model.n_left_out_) == ("likelihood", 50)
    assert "caused that choice" not in " ".join(str(model.summary()).split())
    assert_allclose(sm.sensitivity(model, table, scales=[1])["estimate"][1:], model.coef_[0])
    draws = {"n_resamples": 2, "random_state": 0}
    plain = sm.LikelihoodClassifier(error_variance=errors)
    weights = 1.0 * table["w"].notna()
    expected = sm.bootstrap(
        plain, table[["w", "a"]], table["event"], sample_weight=weights, **draws
    )
    assert_allclose(sm.bootstrap(model, table, **draws).standard_errors, expected.standard_errors)
