"""The tools take a formula's terms as they are written, in any spelling."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.exceptions import ConvergenceWarning

import skmeasure as sm

from .test_terms import ERROR

FORMULA = "y ~ w*group + I(w^2) + C(k) + p + log(p) + spline(years, 3) + I(a>0) + b:c"


def test_a_wald_test_takes_each_term(data):
    model = sm.regress(FORMULA, data, ERROR)
    splines = [name for name in model.term_names_ if "years" in name]
    expected = {
        "w:group": ["w:group[south]", "w:group[west]"],
        "group : w": ["w:group[south]", "w:group[west]"],
        "C(k)": ["k[2]", "k[3]"],
        "I(w**2)": ["w^2"],
        "np.log(p)": ["log(p)"],
        "spline(years,3)": splines,
        "I(a>0)": ["I(a > 0)"],
        "c:b": ["b:c"],
    }
    for written, names in expected.items():
        assert sm.wald_test(model, written) == sm.wald_test(model, names)
    assert sm.wald_test(model, "spline(years, 3)", nonlinear=True).terms == splines[1:]
    for absent in ["w:k", "sqrt(p)", "w + p", "log(p"]:
        with pytest.raises(ValueError, match="not a column"):
            sm.wald_test(model, absent)


def test_a_likelihood_ratio_test_drops_a_category(data):
    model = sm.regress("y ~ w + group", data, ERROR, method="likelihood", n_components=1)
    by_levels = model.likelihood_ratio_test(data, drop=["group[south]", "group[west]"])
    assert model.likelihood_ratio_test(data, drop="group") == by_levels


def test_values_are_never_read_in_the_wrong_units(data):
    model = sm.regress("y ~ w + log(p) + I(a>0) + C(k)", data, ERROR)
    difference = sm.marginal_curve(model, data, "I(a>0)", [1], reference=0)["estimate"]
    assert_allclose(difference, model.coef_[2])
    assert sm.marginal_curve(model, data, "C(k)")["value"].tolist() == ["1", "2", "3"]
    with pytest.raises(ValueError, match="is a function of 'p'"):
        sm.marginal_curve(model, data, "log(p)", [0, 1])


def test_a_step_in_a_term_is_in_its_units(data):
    model = sm.regress("y ~ w + log10(p) + I((a - 1)/10) + sqrt(years)", data, ERROR)
    per = {"np.log10(p)": 2, "I((a-1)/10)": 3}
    table = sm.effect_table(model, per, labels={"log10(p)": "Dose"})
    assert_allclose(table["estimate"][1:3], model.coef_[1:3] * [2, 3])
    assert table.formatted["variable"][1] == "Dose"
    doubled = sm.effect_table(model, {"log10(p)": "doubling"})["estimate"][1]
    assert_allclose(doubled, model.coef_[1] * np.log10(2))
    for per in [{"sqrt(years)": 1}, {"log10(p)": "sd"}, {"log10(p)": [0, 1]}]:
        with pytest.raises(ValueError, match="cannot take that step"):
            sm.effect_table(model, per)
    printed = sm.sensitivity(model, data, scales=[1], terms="np.log10(p)").formatted["effect"]
    assert {effect.split(":")[0] for effect in printed} == {"p"}


def test_a_flag_and_a_multiple_are_reported_as_they_were_meant(data):
    data["old"] = (data["b"] > 0).astype(object).mask(data.index < 2)
    model = sm.regress("y ~ w + old + I(c > 0) + seen + I(a/10)", data, ERROR)
    table = sm.effect_table(model)
    flag = "True against False"
    assert table["comparison"].tolist() == ["per 1", flag, flag, "1 against 0", "per 10"]
    assert_allclose(table["estimate"], model.coef_)


def test_sensitivity_takes_labels_and_says_each_thing_once(data):
    error = sm.Misclassified(sensitivity=0.9, specificity=stats.beta(97, 3))
    data["rare"] = (data["event"] == 1) & (data.index < 20)
    with pytest.warns(ConvergenceWarning, match="separates"):
        model = sm.regress("event ~ C(seen) + rare", data, {"seen": error}, family="binomial")
    table = sm.sensitivity(model, data, sensitivities=[0.9, 0.95], labels={"C(seen)": "Seen"})
    assert set(table["specificity"]) == {0.97}
    assert table.formatted["effect"][0].startswith("Seen: ")
    (note,) = (line for line in table.footer if "separates" in line)
    assert note.startswith("at (0.9, 0.97), (0.95, 0.97): ")


def test_sensitivity_finds_where_the_solution_ends_as_it_does_without_a_formula(data):
    error = {"w": sm.Reliability(0.45)}
    written = sm.regress("event ~ w", data, error, family="binomial")
    plain = sm.MeasurementErrorClassifier(error_variance=error)
    header = sm.sensitivity(written, data, scales=[1, 3]).header
    assert any(line.startswith("The solution ends") for line in header)
    assert header == sm.sensitivity(plain, data[["w"]], data["event"], scales=[1, 3]).header
