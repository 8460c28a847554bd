"""A formula gives the model that R and statsmodels mean by it, or is refused by name."""

import re
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as statsmodels
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import skmeasure as sm
from skmeasure._formula import parsing

ERROR = {"w": 0.2}


def coefficients(model):
    return np.append(getattr(model, "intercept_", []), model.coef_)


def assert_same_fit(model, other):
    assert_allclose(coefficients(model), coefficients(other), rtol=1e-6)
    assert_allclose(model.standard_errors_, other.standard_errors_, rtol=1e-6)


# Where statsmodels spells it otherwise, its spelling is the second.
@pytest.mark.parametrize(
    "spellings",
    [
        "y ~ w + a*group",
        "y ~ (w + a + group)**2",
        "y ~ (w + a + group)^2 - w:a; y ~ w*group + a*group",
        "y ~ a*b*c",
        "y ~ a:b",
        "y ~ a/b",
        "y ~ a + b %in% a; y ~ a/b",
        "y ~ w + I(w**2) + I(w**3)",
        "y ~ I(w^2 + 1) + I(2^(a + 1)); y ~ I(w**2 + 1) + I(2**(a + 1))",
        "y ~ (w + I(w**2))*group",
        "y ~ w*group + I(w**2)",
        "y ~ poly(w, 3, raw=TRUE)*a; y ~ (w + I(w**2) + I(w**3))*a",
        "log(y) ~ log(p)*group + sqrt(w); np.log(y) ~ np.log(p)*group + np.sqrt(w)",
        "y ~ log(p, 2) + log(w, base=10); y ~ np.log2(p) + np.log10(w)",
        "y ~ p + np.log(p) + a + a:np.log(p)",
        "y/10 ~ I(w/10) + {a**2}; I(y/10) ~ I(w/10) + I(a**2)",
        "y ~ I(w > 6) + I(group == 'west')*a",
        "y ~ I(a > 0 & b > 0 | !(c < 1)); y ~ I((a > 0) & (b > 0) | ~(c < 1))",
        "y ~ I(k %in% c(1, 3)) + ifelse(a > 0, b, 0); y ~ I(k != 2) + np.where(a > 0, b, 0)",
        "y ~ a + b + I(a*b)",
        "y ~ w*I(a/p)",
        "y ~ pmax(w - 6, 0) + w; y ~ np.maximum(w - 6, 0) + w",
        "y ~ C(k)*w",
        "y ~ C(k, Treatment(reference=2)) + C(group, Treatment('west'))",
        "y ~ C(k, ref=3); y ~ C(k, Treatment(3))",
        "y ~ relevel(factor(group), ref='south'); y ~ C(group, Treatment('south'))",
        "y ~ C(group, levels=['west', 'north', 'south'])",
        "y ~ as.factor(a > 0) + Q('b'); y ~ C(a > 0) + b",
        "y ~ steps(w, c(5, 7)); y ~ I((w >= 5) & (w < 7)) + I(w >= 7)",
    ],
)
def test_least_squares_without_error_is_that_of_statsmodels(data, spellings):
    ours, theirs = (spellings.split(";") * 2)[:2]
    data.loc[3:9, "w"] = data.loc[20:24, "y"] = np.nan
    model = sm.regress(ours, data, 0)
    complete = data.dropna(subset=[name for name in "wy" if re.search(rf"\b{name}\b", ours)])
    reference = smf.ols(theirs, complete).fit()
    assert model.n_left_out_ == len(data) - len(complete)
    assert_allclose(np.sort(coefficients(model)), np.sort(reference.params), rtol=1e-6)
    assert_allclose(model.predict(data)[~model.left_out_], reference.fittedvalues, rtol=1e-7)


@pytest.mark.parametrize(
    ("term", "is_unknown"),
    [
        ("I(a > 0)", "b == b"),
        ("I(a > 0 & b > 0)", "b > 0"),
        ("I(a > 0 | b > 0)", "b <= 0"),
        ("ifelse(b > 0, a, 0)", "b > 0"),
        ("ifelse(a > 0, b, 0)", "b == b"),
    ],
)
def test_a_gap_spreads_through_logic_as_in_r(data, term, is_unknown):
    data.loc[:30, "a"] = np.nan
    expected = data["a"].isna() & data.eval(is_unknown)
    assert sm.regress(f"y ~ {term}", data, 0).left_out_.tolist() == expected.tolist()


@pytest.mark.slow
def test_the_other_families_without_error_are_those_of_statsmodels(data):
    def check(model, reference):
        assert_allclose(coefficients(model), np.ravel(reference.params), rtol=1e-5)

    logit = sm.regress("event ~ w*a", data, 0, family="binomial")
    reference = smf.logit("event ~ w*a", data).fit(disp=0, cov_type="HC0")
    check(logit, reference)
    assert_allclose(logit.standard_errors_, reference.bse, rtol=0.01)
    check(
        sm.regress("count ~ w + offset(log(years)) + offset(a/4)", data, 0, family="poisson"),
        smf.poisson("count ~ w", data, offset=np.log(data["years"]) + data["a"] / 4).fit(disp=0),
    )
    check(
        sm.regress("cbind(s, f) ~ w + a", data, 0),
        smf.glm("s + f ~ w + a", data, family=statsmodels.families.Binomial()).fit(),
    )
    cox = {"status": data["seen"], "entry": data["start"], "ties": "efron"}
    groups = (data["group"] + data["k"].astype(str)).to_numpy()
    check(
        sm.regress("Surv(start, stop, seen == 1) ~ w + start + strata(group, k)", data, 0),
        smf.phreg("stop ~ w + start", data, strata=groups, **cox).fit(),
    )
    classes = sm.regress("k ~ w", data, 0, family="multinomial")
    assert_allclose(
        classes.coef_[1:, 0], smf.mnlogit("k ~ w", data).fit(disp=0).params.iloc[1], 0.1
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("terms", "parameters"),
    [
        ("w + a + I(w^2)", {"quadratic": ["w"]}),
        ("w + a + I(w*a)", {"interactions": [("w", "a")]}),
        ("(w + I(w**2))*a", {"interactions": [("w^2", "a")]}),
        ("np.log(w) + a", {"curves": {"w": np.log}}),
        ("I((w - 6)**3) + a", {"curves": {"w": lambda x: (x - 6) ** 3}}),
        pytest.param(
            "spline(w, 3)*a",
            {"curves": {"w": sm.Spline(3)}, "interactions": [("w", "a")]},
            marks=pytest.mark.slow,
        ),
        ("w + spline(w, knots=[5, 6, 7]) + a", {"curves": {"w": sm.Spline([5, 6, 7])}}),
        ("steps(w, [5.5, 6.5]) + a", {"curves": {"w": sm.Steps([5.5, 6.5])}}),
        ("I(w > 6) + a", {"curves": {"w": sm.Steps([6])}}),
    ],
)
def test_a_noisy_term_is_that_of_the_parameters(data, terms, parameters):
    model = sm.regress(f"y ~ {terms}", data, ERROR, waive=["bands"])
    plain = sm.MeasurementErrorRegressor(error_variance=ERROR, waive=["bands"], **parameters)
    assert_same_fit(model, plain.fit(data[["w", "a"]], data["y"]))


def test_families_and_methods_pick_the_estimator(data):
    X = data[["w", "a"]]
    assert_same_fit(
        sm.regress(
            "event ~ w + a", data, ERROR, family="binomial", method="calibration", link="probit"
        ),
        sm.RegressionCalibrationClassifier(error_variance=ERROR, link="probit").fit(
            X, data["event"]
        ),
    )
    assert_same_fit(
        sm.regress("k ~ w + a", data, ERROR, family="ordinal", method="naive"),
        sm.NaiveClassifier(ordinal=True).fit(X, data["k"]),
    )
    data["n"] = data["s"] + data["f"]
    assert_same_fit(
        sm.regress("cbind(s, n - s) ~ w + a", data, ERROR, method="naive"),
        sm.regress("s ~ w + a", data, ERROR, family="binomial", trials="n", method="naive"),
    )
    data["set"] = np.arange(len(data)) // 4
    assert_same_fit(
        sm.regress("event ~ w + a + strata(set)", data, ERROR, family="binomial"),
        sm.ConditionalLogit(error_variance=ERROR, sets="set").fit(data[[*X, "set"]], data["event"]),
    )


@pytest.mark.parametrize("terms", ["log(p)", "p + I(p^2)", "spline(p, 3)"])
def test_curves_cannot_replace_a_function_in_the_formula(data, terms):
    with pytest.raises(ValueError, match="function of 'p', and curves= gives another"):
        sm.regress(f"y ~ w + {terms}", data, ERROR, curves={"p": np.sqrt})
    model = sm.regress(f"y ~ w + {terms}", data, ERROR, curves={"w": np.sqrt})
    assert "sqrt(w)" in model.term_names_


@pytest.mark.parametrize("term", ["I(g >= 'mid')", "I('low' < g)", "I(!(g <= 'low'))"])
def test_an_ordered_categorical_is_compared_by_its_order(data, term):
    data["g"] = pd.cut(data["a"].mask(data.index < 3), [-9, 0, 1, 9], labels=["low", "mid", "high"])
    model = sm.regress(f"y ~ w + {term}", data, ERROR)
    assert_same_fit(model, sm.regress("y ~ w + I(a > 0)", data[3:], ERROR))
    is_high = data["g"] == "high"
    assert_allclose(model.predict(data[is_high]), model.predict(data)[is_high])
    with pytest.raises(ValueError, match="needs an ordered categorical"):
        sm.regress(f"y ~ w + {term}", data.astype({"g": object}), ERROR)
    with pytest.raises(ValueError, match="one of the levels 'low', 'mid', 'high'"):
        sm.regress("y ~ w + I(g > 'middle')", data, ERROR)


def test_terms_are_named_as_they_were_written(data):
    model = sm.regress("y ~ log(w) + I(p/10) + C(k, ref=2) + a + I(a^2) + b:c", data, 0)
    assert model.term_names_ == ["log(w)", "I(p / 10)", "k[1]", "k[3]", "a", "b:c", "a^2"]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ w - 1", "drops the intercept"),
        ("y ~ 0 + w + group", "drops the intercept"),
        ("y ~ w + w^2", r"write I\(w\*\*2\)"),
        ("y ~ w + (1 | group)", "no random effects"),
        ("y ~ w:a", r"w:a .* Write w \* a"),
        ("y ~ w + group/a", r"group:a .* Write group \* a"),
        ("y ~ w + I(a > 0) + b:I(a > 0)", "main effects of both sides"),
        ("y ~ w*a + log(w)", r"Write \(w \+ log\(w\)\) \* a"),
        ("y ~ w*a*b", "w:a:b crosses more than two"),
        ("y ~ w + I(w/p)", r"I\(w / p\) cannot be corrected for the error in 'w'"),
        ("y ~ C(w > 6)", "cannot be corrected"),
        ("y ~ C(w)", "category of a noisy quantity"),
        ("y ~ poly(w, 2)", r"poly\(w, 2\) gives orthogonal"),
        ("y ~ bs(w, df=4)", r"Write spline\(x, 4\)"),
        ("y ~ scale(w)", "depends on the other rows"),
        ("y ~ I(w - w.mean())", "depends on the other rows"),
        ("y ~ w + np.cumsum(a)", r"cannot compute cumsum\(a\)"),
        ("y ~ w + np.exp(a, b)", "cannot compute"),
        ("y ~ w + cut(a, 3)", "steps"),
        ("y ~ w + cluster(psu)", "clusters="),
        ("y ~ I(w - centre)", "'centre'.* no Python variable"),
        ("y ~ spline(w, knots)", "no Python variable"),
        ("y ~ spline(log(w), 4)", "needs a column itself"),
        ("y ~ spline(w, 4) + log(w)", "must be its only term"),
        ("y ~ w + C(group, Sum)", "not a coding"),
        ("y ~ w + C(group, ref='east')", "'east', which no complete row has"),
        ("y ~ w + relevel(factor(k), 2)", "as a position"),
        ("y ~ w + log(group)", "'group' must hold numbers"),
        ("y ~ w + log(a)", r"log\(a\) is not finite"),
        ("y ~ w + offset(log(w))", "cannot be corrected in an outcome, an offset"),
        ("I(y - w) ~ w", "cannot be corrected in an outcome"),
        ("y ~ w + strata(group)", "strata.. needs family='cox'"),
        ("Surv(stop, seen) ~ w*strata(group)", "crosses an offset or strata"),
        ("y ~ w - offset(a)", "cannot be subtracted"),
        ("s + f ~ w", "cbind"),
        ("y ~ w + y", "both sides"),
        ("y ~ a", "error_variance names 'w', which is not a predictor"),
        ("y ~ w - nothing", "no column 'nothing'"),
        ("y ~ w + 2:a", "does no arithmetic"),
        ("y ~ w + (w - 6)^2", "does no arithmetic"),
        ("y ~ w + (w - 1)**2", "does no arithmetic"),
        ("y ~ w - 6", "does no arithmetic"),
        ("y ~ w + (a - 0.5)^2", "holds no column"),
        ("y ~ w +", "cannot be read"),
        ("y ~ w + log(a", "closing bracket"),
        ("y ~ w + data['a']", "cannot"),
        ("~ w", "has an outcome"),
        ("", "has an outcome"),
    ],
)
def test_a_term_that_cannot_be_fitted_as_meant_is_refused(data, formula, message):
    with pytest.raises(ValueError, match=message):
        sm.regress(formula, data, ERROR)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("k ~ w", {"family": "binomial"}, r"I\(k == 1\)"),
        ("stop ~ w", {"family": "cox"}, "need each other"),
        ("Surv(stop, seen) ~ w", {"family": "poisson"}, "need each other"),
        ("cbind(s, f) ~ w", {"family": "gaussian"}, "binomial"),
        ("y ~ w", {"method": "conditional_score"}, "corrected_score"),
        ("y ~ w", {"quadratic": True}, "takes the place of quadratic"),
        ("y ~ w", {"weights": "weight"}, "sample_weight"),
        ("y ~ w + a", {"auxiliary": ["a"]}, "'a' is a term of the formula"),
        ("y ~ w + a", {"error_variance": [0.2, 0]}, "must name its columns"),
        ("log(y) ~ w", {"outcome_error": 0.1}, "would not follow"),
        ("y ~ w2", {"error_variance": {"x": sm.Replicates(["w", "w2"])}}, "Write x in its place"),
        (
            "y ~ C(seen, ref=1)",
            {"error_variance": {"seen": sm.Misclassified(sensitivity=0.9, specificity=0.99)}},
            "the sensitivity",
        ),
    ],
)
def test_arguments_at_odds_with_the_formula_are_refused(data, formula, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sm.regress(formula, data, **{"error_variance": ERROR, **options})


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_name_is_never_code(data, tmp_path, library):
    marker = tmp_path / "marker"
    code = f"open({str(marker)!r}, 'w')"
    names = {"a": code, "b": "^.*$", "c": "log(w) ~ `1`", "p": "lambda", "years": "bp.1s"}
    plain = sm.regress("y ~ w + a + b + c + p + years", data, ERROR)
    table = data[["y", "w", *names]].rename(columns=names)
    if library == "polars":
        table = pytest.importorskip("polars").from_pandas(table)
    model = sm.regress("y ~ .", table, ERROR)
    assert model.term_names_ == ["w", *names.values()]
    assert_same_fit(model, plain)
    assert_allclose(model.predict(table), plain.predict(data))
    assert_same_fit(
        sm.regress(f"y ~ w + exp(`{code}`) + `^.*$` + log(lambda) + bp.1s", table, ERROR),
        sm.regress("y ~ w + exp(a) + b + log(p) + years", data, ERROR),
    )
    with pytest.raises(ValueError, match="holds no column"):
        sm.regress(f"y ~ w + {code}", table, ERROR)
    assert not marker.exists()


def test_the_dot_leaves_out_the_columns_with_another_role(data):
    table = data[["count", "w", "w2", "a", "b", "years", "weight"]]
    errors = {"x": sm.Replicates(["w", "w2"])}
    formula = "count ~ . - b + offset(log(years))"
    model = sm.regress(formula, table, errors, family="poisson", sample_weight="weight")
    assert model.term_names_ == ["x", "a"]


def test_a_misclassified_category_keeps_its_error(data):
    errors = {"seen": sm.Misclassified(sensitivity=0.95, specificity=0.9)}
    plain = sm.MeasurementErrorRegressor(error_variance=errors).fit(data[["seen", "a"]], data["y"])
    assert_same_fit(sm.regress("y ~ C(seen) + a", data, errors), plain)
    assert_allclose(sm.regress("y ~ I(seen == 0) + a", data, errors).coef_, plain.coef_ * [-1, 1])


def test_a_category_of_numbers_keeps_its_levels_beside_a_gap(data):
    model = sm.regress("y ~ w + C(k)", data, ERROR)
    new = pd.DataFrame({"w": data["w"][:3], "k": [data["k"][0], None, data["k"][2]]})
    assert_allclose(model.predict(new), model.predict(data[:3]) * [1, np.nan, 1])


def test_an_intercept_alone_is_the_corrected_share(data):
    error = sm.Misclassified(sensitivity=0.9, specificity=0.8)
    model = sm.regress("event ~ 1", data, family="binomial", outcome_error=error, stabilize=False)
    assert_allclose(model.predict_proba(data)[:, 1], (data["event"].mean() - 0.2) / 0.7, rtol=1e-5)


def test_a_probability_needs_no_trials(data):
    model = sm.regress("cbind(s, f) ~ w + a", data, ERROR)
    assert_allclose(model.predict(data[["w", "a"]]), model.predict(data))
    with pytest.raises(ValueError, match="no column 'f'"):
        model.score(data[["w", "a", "s"]])


def test_without_formulaic_the_error_names_the_extra(data, monkeypatch):
    monkeypatch.setitem(sys.modules, "formulaic", None)
    parsing._expanded.cache_clear()
    with pytest.raises(ImportError, match=r"skmeasure\[formula\]"):
        sm.regress("y ~ w", data, ERROR)
