"""A refusal speaks of the formula, the table and the arguments of ``regress``."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import skmeasure as sm

from .test_terms import ERROR, assert_same_fit

BINOMIAL = {"family": "binomial"}
MISCLASSIFIED = {"chd": sm.Misclassified(sensitivity=0.9, specificity=0.9), **ERROR}


def refusal(formula, data, error_variance=ERROR, **options):
    with pytest.raises(ValueError, match=r"\w") as caught:
        sm.regress(formula, data, error_variance, **options)
    assert not re.search(r"\bX\b[\[.,]|set_params|curves=|Classifier|Regressor", str(caught.value))
    return caught.value


def run(line, **names):
    names |= {"np": np, "pd": pd, "skmeasure": sm}
    exec(line, names)
    return names


@pytest.mark.slow
@pytest.mark.parametrize(
    ("formula", "options", "advice"),
    [
        ("y ~ I(w > 6) + a", {}, "write spline(w, 4) in place of"),
        ("y ~ I(w < 6) + a", {}, "write spline(w, 4) in place of"),
        (
            "y ~ w + high",
            {},
            "steps(w, [6.0]). In any of these cases, drop the column: take 'high'",
        ),
        ("y ~ w + square", {}, "or I(w**2) for a square"),
        ("y ~ w + p + both", {}, "w * p for a product."),
        ("y ~ log(w)", {"method": "corrected_score"}, "Use method='landweber_fridman'"),
        ("y ~ w", BINOMIAL, "use family='gaussian'"),
        ("out ~ w", BINOMIAL, "on the left of the formula, write out == 'case'."),
        ("Surv(stop, chd) ~ w", {}, "as in chd == 'yes'"),
        ("Surv(stop, censored) ~ w", {}, "in Surv(), write censored == 0."),
        ("chd ~ w", {}, "pass family='binomial'"),
        ("I(s/n) ~ w", BINOMIAL, "Write cbind(s, n - s)"),
        ("y ~ w + log(count)", {}, "as where count = 0. Write log(count + 1)"),
        ("log(count) ~ w", {}, "as where count = 0. Write log(count + 1)"),
        ("y ~ w + offset(log(count))", {}, "Write a function that those rows can take"),
        ("y ~ w + I(a / count)", {}, "I(a / count) is not finite"),
        ("y ~ w + I(chd == 'yes')", {"error_variance": MISCLASSIFIED}, "Write chd alone"),
        ("stray ~ w", BINOMIAL, "a missing outcome. Otherwise name the event, as in I(stray == 1)"),
        ("y ~ w + offset(w)", {}, "'w' has an error"),
    ],
)
def test_advice_in_words(data, formula, options, advice):
    table = data.assign(
        high=data["w"] >= 6,
        square=data["w"] ** 2,
        both=data["w"] * data["p"],
        out=pd.Categorical(np.where(data["event"], "case", "control"), ["control", "case"]),
        chd=np.where(data["event"], "yes", "no"),
        censored=1 - data["seen"],
        n=data["s"] + data["f"],
        stray=data["event"].mask(data.index < 9, 9),
    )
    error = refusal(formula, table, **options)
    assert advice in str(error)
    assert not getattr(error, "mend", "")


def test_a_line_drops_rows_from_the_table_and_the_values_beside_it(data):
    data.loc[:14, "w"] = 999
    data.loc[20, "a"] = np.nan
    weights = data["weight"].tolist()
    error = refusal("y ~ w + a", data, sample_weight=weights, clusters="stratum")
    names = run(error.mend, data=data, sample_weight=weights)
    assert names["data"].equals(data[15:])
    assert_allclose(names["sample_weight"], weights[15:])


def test_a_line_for_a_derived_column_is_left_out(data):
    data.loc[:14, "a"] = 999
    error = refusal("y ~ w + I(a + event - event)", data)
    assert (error.check, error.mend) == ("codes", "")


def test_a_line_restates_an_argument(data):
    counts = data.groupby(["event", "k", "seen"]).size().reset_index(name="n")
    error = refusal("event ~ k + seen", counts, 0, sample_weight="n", **BINOMIAL)
    assert error.mend == "cov_type='frequency'"


@pytest.mark.parametrize("dtype", [object, "str", "category"])
def test_text_grades_need_a_declared_order(data, dtype):
    order = ["less", "same", "greater"]
    grades = pd.cut(data["y"], [0, 9.5, 10.5, 20], labels=order)
    table = data.assign(g=grades.astype(object).astype(dtype), code=grades.cat.codes)
    line = str(refusal("g ~ w", table, family="ordinal")).splitlines()[-1].strip()
    run(line.replace(repr(sorted(order)), repr(order)), data=table)
    models = [sm.regress(f"{y} ~ w", table, ERROR, family="ordinal") for y in ("g", "code")]
    assert_same_fit(*models)
