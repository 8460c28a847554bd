"""A formula's model takes the table as it is: in the fit, in predictions and in every tool."""

import pickle
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.preprocessing import StandardScaler

import skmeasure as sm

from .test_terms import ERROR, assert_same_fit

SURVEY = {"sample_weight": "weight", "clusters": "psu", "strata": "stratum"}


@pytest.fixture
def gappy(data):
    """One cluster has no complete row, and two unused columns hold what no fit could take."""
    data.loc[(data["stratum"] == 2) & (data["psu"] == 1), "a"] = np.nan
    data.loc[5:9, ["y", "event", "seen"]] = np.nan
    data.loc[8:11, "group"] = None
    return data.assign(day=pd.Timestamp("2020-01-01"), notes=[[j] for j in range(len(data))])


def plain_arguments(table, outcome):
    """Give X, y and the survey's design, in which a row with a gap has no weight."""
    is_complete = table[["a", "group", outcome]].notna().all(axis=1)
    design = {key: table[name] for key, name in SURVEY.items()}
    design["sample_weight"] = design["sample_weight"] * is_complete
    return table[["w", "a", "group"]], table[outcome], design


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas], ids=["pandas", "polars"])
def test_rows_with_gaps_are_left_out_and_counted(gappy, convert):
    model = sm.regress("y ~ w + a + group", convert(gappy), ERROR)
    complete = gappy.dropna()
    plain = sm.MeasurementErrorRegressor(error_variance=ERROR)
    plain.fit(complete[["w", "a", "group"]], complete["y"])
    assert_same_fit(model, plain)
    assert model.n_left_out_ == len(gappy) - len(complete) == 20
    assert_array_equal(gappy.index[~model.left_out_], complete.index)
    assert "20 rows (5 in 'y', 13 in 'a', 4 in 'group')" in " ".join(str(model.summary()).split())

    predictions = model.predict(convert(gappy.drop(columns="y")))
    assert_array_equal(np.isnan(predictions), gappy[["a", "group"]].isna().any(axis=1))
    assert_allclose(predictions[complete.index], plain.predict(complete[["w", "a", "group"]]))
    assert_allclose(
        model.score(convert(gappy)), plain.score(complete[["w", "a", "group"]], complete["y"])
    )


@pytest.mark.parametrize("cov_type", ["auto", "linearized"])
def test_they_keep_their_place_in_a_survey(gappy, cov_type):
    model = sm.regress("y ~ w + a + group", gappy, ERROR, cov_type=cov_type, **SURVEY)
    X, y, design = plain_arguments(gappy, "y")
    plain = sm.MeasurementErrorRegressor(error_variance=ERROR, cov_type=cov_type)
    assert_same_fit(model, plain.fit(X, y, **design))
    dropped = sm.regress("y ~ w + a + group", gappy.dropna(), ERROR, cov_type=cov_type, **SURVEY)
    assert not np.allclose(dropped.standard_errors_, model.standard_errors_, rtol=1e-3)


def test_a_gap_in_the_design_leaves_its_row_out(data):
    data.loc[0, "weight"] = data.loc[60, "psu"] = data.loc[120, "stratum"] = np.nan
    model = sm.regress("y ~ w", data, ERROR, **SURVEY)
    assert model.n_left_out_ == 3
    assert_same_fit(model, sm.regress("y ~ w", data.dropna(), ERROR, **SURVEY))
    arrays = {key: data[name].to_numpy() for key, name in SURVEY.items()}
    assert_same_fit(model, sm.regress("y ~ w", data, ERROR, **arrays))


@pytest.mark.parametrize(
    ("left", "family", "methods"),
    [
        ("y", "gaussian", "predict predict_exact readings"),
        ("event", "binomial", "predict decision_function predict_proba predict_proba_exact"),
        ("k", "multinomial", "decision_function predict_log_proba"),
        ("Surv(stop, seen)", "cox", "predict predict_survival_function"),
    ],
)
def test_rows_that_all_have_a_gap_get_nan(gappy, left, family, methods):
    model = sm.regress(f"{left} ~ w + group", gappy, ERROR, family=family)
    for name in methods.split():
        options = {"return_array": True} if "survival" in name else {}
        predict = partial(getattr(model, name), **options)
        assert_allclose(predict(gappy[8:11]), predict(gappy[:11])[8:].astype(float), strict=True)
    with pytest.raises(ValueError, match="no column 'w'"):
        model.predict(gappy[8:11].drop(columns="w"))


@pytest.mark.parametrize(("term", "level"), [("group", "north"), ("C(k)", 2)])
def test_a_level_of_only_the_rows_left_out_gets_nan(data, term, level):
    is_unseen = data["k" if level == 2 else term] == level
    table = data.assign(y=data["y"].mask(is_unseen))
    model = sm.regress(f"y ~ w + {term}", table, ERROR)
    assert_array_equal(np.isnan(model.predict(table)), is_unseen)
    curves = [sm.marginal_curve(model, rows, "w", [5]) for rows in (table, table.dropna())]
    assert_allclose(curves[0]["estimate"], curves[1]["estimate"])
    with pytest.raises(ValueError, match="level"):
        model.predict(data.assign(group="nroth", k=7))


def test_a_row_without_a_subject_is_left_out_but_predicted(data):
    data["id"] = np.where(data.index == 7, np.nan, data.index // 2)
    model = sm.regress("y ~ w", data, ERROR, subjects="id")
    assert model.n_left_out_ == 1
    assert np.isfinite(model.predict(data)).all()
    curves = [sm.marginal_curve(model, rows, "w", [5]) for rows in (data, data.dropna())]
    assert_allclose(curves[0]["lower"], curves[1]["lower"])


def test_misaligned_weights_are_refused_beside_a_gap(gappy):
    with pytest.raises(sm.FailedCheckError, match="another order"):
        sm.regress("y ~ w", gappy, ERROR, sample_weight=gappy["weight"][::-1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("errors", "columns"),
    [
        ({"x": sm.Replicates(["w", "w2"])}, ["w", "w2"]),
        ({"w": sm.Validation("w2")}, ["w", "w2"]),
        ({"w": sm.PerRow("bar")}, ["w", "bar"]),
    ],
)
def test_the_columns_of_an_error_come_along_with_their_gaps(data, errors, columns):
    data.loc[200:, "w2"] = np.nan
    data["bar"] = data["years"] / 10
    (name,) = errors
    model = sm.regress(f"y ~ {name} + a", data, errors)
    X = data[[*columns, "a"]]
    plain = sm.MeasurementErrorRegressor(error_variance=errors).fit(X, data["y"])
    assert model.n_left_out_ == 0
    assert_same_fit(model, plain)
    assert_allclose(model.predict(data), plain.predict(X))
    true = pd.DataFrame({name: [5.0, 6.0], "a": 0.0})
    assert_allclose(model.predict_exact(true), plain.predict_exact(true))


def test_an_external_sample_needs_no_column_in_the_table(data):
    errors = {"x": sm.Replicates(["w", "w2"], data=data[["w", "w2", "a"]][:200])}
    table = data[200:].drop(columns="w2").rename(columns={"w": "x"})
    plain = sm.MeasurementErrorRegressor(error_variance=errors).fit(table[["x", "a"]], table["y"])
    assert_same_fit(sm.regress("y ~ x + a", table, errors), plain)


def test_a_copy_predicts_alike_and_a_refit_learns_again(data):
    model = sm.regress("log(y) ~ w + I(w**2) + spline(p, 3) + I(exp(a)/2) + C(k)", data, ERROR)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(data), model.predict(data))
    part = data[(data["k"] > 1) & (data["p"] > 2)]
    refit = clone(model).fit(part)
    assert refit.levels_ == {"k": ["2", "3"]}
    assert refit.knots_["p"][0] > 2 > model.knots_["p"][0]
    assert_array_equal(model.estimator_.predict(data), model.predict(data))
    assert_allclose(model.with_error({"w": 0.2}).predict(data), model.predict(data))


def test_y_may_be_left_out_or_be_the_outcome(data):
    model = sm.regress("log(y) ~ w", data, ERROR)
    assert_same_fit(model, clone(model).fit(data, data["y"]))
    assert_same_fit(model, clone(model).fit(data, np.log(data["y"])))
    with pytest.raises(ValueError, match="y is neither"):
        clone(model).fit(data, data["a"])
    # As scikit-learn's permutation test expects, another y replaces a plain column.
    assert_same_fit(
        sm.regress("y ~ w", data, ERROR).fit(data, data["a"]), sm.regress("a ~ w", data, ERROR)
    )


@pytest.mark.slow
def test_it_is_cross_validated_and_searched(gappy):
    model = sm.regress("y ~ w + a + group", gappy, ERROR, sample_weight="weight")
    X, y, design = plain_arguments(gappy, "y")
    weights = design["sample_weight"]
    expected = [
        sm.MeasurementErrorRegressor(error_variance=ERROR)
        .fit(X.iloc[train], y[train], weights[train])
        .score(X.iloc[test], y[test], weights[test])
        for train, test in KFold(2).split(X)
    ]
    assert_allclose(cross_val_score(model, gappy, cv=2), expected)
    assert_allclose(cross_val_score(model, gappy, gappy["y"], cv=2), expected)
    formulas = {"formula": ["y ~ w", "y ~ w + a"]}
    search = GridSearchCV(model, formulas, cv=2, scoring=sm.corrected_loss_scorer).fit(gappy)
    assert search.best_estimator_.term_names_ == ["w", "a"]


@pytest.mark.slow
def test_the_tools_give_what_they_do_without_a_formula(gappy):
    options = {"family": "binomial", "method": "conditional_score", **SURVEY}
    model = sm.regress("event ~ w + log(a + 5) + group", gappy, ERROR, **options)
    X, y, design = plain_arguments(gappy, "event")
    plain = sm.ConditionalScoreClassifier(
        error_variance=ERROR, curves={"a": lambda a: np.log(a + 5)}
    )
    plain.fit(X, y, **design)

    def check(first, second, column="lower"):
        assert_allclose(first[column], second[column], rtol=1e-6)

    check(sm.effect_table(model), sm.effect_table(plain))
    check(sm.compare([model], gappy), sm.compare([plain], X, y, **design))
    check(sm.sensitivity(model, gappy, scales=[0.5]), sm.sensitivity(plain, X, y, [0.5], **design))
    assert sm.wald_test(model, "group").p_value == pytest.approx(
        sm.wald_test(plain, "group").p_value
    )
    draws = {"n_resamples": 4, "random_state": 0}
    assert_allclose(
        sm.bootstrap(model, gappy, **draws).standard_errors,
        sm.bootstrap(plain, X, y, **draws, **design).standard_errors,
    )
    # A population needs no outcome.
    design["sample_weight"] = gappy["weight"] * X.notna().all(axis=1)
    check(
        sm.marginal_curve(model, gappy, "a", [0, 1]),
        sm.marginal_curve(plain, X, "a", [0, 1], **design),
    )
    assert_array_equal(np.isnan(model.predict(gappy)), X.isna().any(axis=1))
    with pytest.raises(ValueError, match="lacks 'weight'"):
        sm.marginal_curve(model, gappy.drop(columns="weight"), "a", [0, 1])


def test_weights_that_were_passed_as_values_are_needed_again(gappy):
    model = sm.regress("y ~ w", gappy, ERROR, sample_weight=gappy["weight"])
    with pytest.raises(ValueError, match="Pass sample_weight again"):
        sm.bootstrap(model, gappy)


def test_a_cox_model_takes_the_table_in_its_tools(gappy):
    model = sm.regress("Surv(start, stop, seen) ~ w + a + strata(group)", gappy, ERROR)
    complete = gappy.dropna()
    X, y = complete[["w", "a", "start", "group"]], complete[["stop", "seen"]]
    plain = sm.CoxRegressor(error_variance=ERROR, entry="start", baseline="group").fit(X, y)
    assert_same_fit(model, plain)
    assert_allclose(model.score(gappy), plain.score(X, y))
    tests = sm.proportional_hazards_test(model, gappy), sm.proportional_hazards_test(plain, X, y)
    assert_allclose(tests[0]["z"], tests[1]["z"])
    curves = model.predict_survival_function(gappy[["w", "a", "group"]][:12], return_array=True)
    assert np.isnan(curves[8:]).all()
    assert_allclose(curves[:5], plain.predict_survival_function(X[:5], return_array=True))
    exact = model.predict_survival_function_exact(gappy[:12])
    assert_allclose(exact[0].y, plain.predict_survival_function_exact(X[:1])[0].y)


@pytest.mark.slow
def test_the_displays_take_the_table(gappy):
    errors = {"x": sm.Replicates(["w", "w2"])}
    model = sm.regress("event ~ x + a", gappy, errors, family="binomial", sample_weight="weight")
    simex = sm.regress("event ~ x + a", gappy, errors, family="binomial", method="simex")
    cox = sm.regress("Surv(stop, seen) ~ x + a + group", gappy, errors)
    displays = [
        sm.ForestDisplay.from_estimator(model),
        sm.EffectCurveDisplay.from_estimator(model, gappy, "x", reference=6),
        sm.DeconvolutionDisplay.from_estimator(model, gappy, "x"),
        sm.SubstudyDisplay.from_estimator(model, gappy, "x"),
        sm.SensitivityDisplay.from_estimator(model, gappy, scales=[0, 1]),
        sm.IterationDisplay.from_estimator(model, gappy, t=[1]),
        sm.ComparisonDisplay.from_estimators([model, simex], gappy),
        sm.SimexPathDisplay.from_estimator(simex),
        sm.SurvivalCurveDisplay.from_estimator(cox, gappy, "x", [5, 7]),
    ]
    assert all(display.ax_.has_data() for display in displays)


def test_the_likelihood_ratio_test_takes_the_table(gappy):
    options = {"error_variance": ERROR, "n_components": 1}
    model = sm.LikelihoodRegressor(formula="y ~ w + a", **options)
    complete = gappy.dropna(subset=["a", "y"])
    plain = sm.LikelihoodRegressor(**options).likelihood_ratio_test(
        complete[["w", "a"]], complete["y"], "a"
    )
    assert model.likelihood_ratio_test(gappy, drop="a").statistic == pytest.approx(plain.statistic)


def test_an_effect_is_refused_if_its_column_enters_a_derived_one(data):
    model = sm.regress("y ~ w + a + I(a/p)", data, ERROR)
    with pytest.raises(ValueError, match=r"'a' also enters I\(a / p\)"):
        sm.marginal_curve(model, data, "a", [0, 1])
    assert "'a' also enters" in str(sm.effect_table(model))


def test_so_it_is_if_its_column_enters_an_offset(data):
    formula = "count ~ w + log(years) + offset(log(years))"
    model = sm.regress(formula, data, ERROR, family="poisson")
    calls = [
        lambda column: sm.marginal_curve(model, data, column, [2], reference=1),
        lambda column: sm.effect_curve(model, column, [2], reference=1),
        lambda column: sm.effect_table(model, per={column: "doubling"}),
    ]
    for call, column in product(calls, ["years", 1]):
        with pytest.raises(ValueError, match=r"'years' also enters offset\(log\(years\)\)"):
            call(column)
    table = sm.effect_table(model)
    assert "'years' also enters" in str(table)
    ratio = float(table["comparison"][-1]) / float(table["reference"][-1])
    assert table["estimate"][-1] == pytest.approx(ratio ** model.coef_[1])


def test_a_risk_is_refused_if_its_column_enters_the_strata(data):
    model = sm.regress("Surv(stop, seen) ~ w + a + strata(a > 0)", data, ERROR)
    with pytest.raises(ValueError, match="'a' also enters strata"):
        sm.marginal_curve(model, data, "a", [-1, 1], time=1)
    assert sm.effect_table(model)["estimate"][1] == pytest.approx(np.exp(model.coef_[1]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("left", "family", "in_summary", "in_curve"),
    [
        ("log(y)", "gaussian", "Outcome: log(y). 500 rows", "Mean log(y) if"),
        ("chd", "binomial", "Event: chd = 'yes' (against 'no')", "Mean risk of chd = 'yes' if"),
        ("y > 10", "binomial", "Event: y > 10, in", "Mean risk of y > 10 if"),
        ("group", "multinomial", "against group = 'north'. group is", "the class of group"),
        ("k", "ordinal", "P(k > grade)", "the class of k"),
        ("Surv(stop, chd == 'yes')", "cox", "Event: chd == 'yes'. Time: stop", "Mean risk by"),
    ],
)
def test_the_output_names_the_left_side(data, left, family, in_summary, in_curve):
    data["chd"] = np.where(data["event"], "yes", "no")
    model = sm.regress(f"{left} ~ w", data, ERROR, family=family)
    for table in (model.summary(), sm.effect_table(model)):
        assert in_summary in " ".join(str(table).split())
    time = 1 if family == "cox" else None
    assert in_curve in sm.marginal_curve(model, data, "w", [5], time=time).header[0]


def test_a_pipeline_refuses_a_formula(data):
    model = sm.NaiveRegressor(formula="y ~ w")
    with pytest.raises(ValueError, match="cannot end a pipeline"):
        sm.make_pipeline(StandardScaler(), model).fit(data, data["y"])
