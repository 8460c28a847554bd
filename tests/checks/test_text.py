"""Text that should not become dummies."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.preprocessing import OneHotEncoder

import skmeasure as sm

from ..input.test_frames import through_stata
from ..support import assert_same_fit, z_scores
from .support import ERROR, LF, TRUTH, mended, refused, survey

FORMATS = {
    "decimal comma": (lambda v: f"{v / 10}".replace(".", ","), 10),
    "thousands": (lambda v: f"{v * 1000:,.0f}", 1e-3),
    "European": (lambda v: f"{v * 1000:,.2f}".translate(str.maketrans(",.", ".,")), 1e-3),
    "percent": (lambda v: f"{v}%", 1),
    "money": (lambda v: f"${v:.2f}", 1),
    "unit": (lambda v: f"{v:.0f} yr", 1),
    "long unit": (lambda v: f"{v:.0f} years old", 1),
    "square unit": (lambda v: f"{v} kg/m2", 1),
    "weekday": (lambda v: f"{pd.Timestamp(v, unit='D'):%A, %d %B %Y}", 1),
    "ISO date": (lambda v: f"{pd.Timestamp(v, unit='D'):%Y-%m-%d}", 1),
    "SAS date": (lambda v: f"{pd.Timestamp(v, unit='D'):%d%b%Y}", 1),
    "US date": (lambda v: f"{pd.Timestamp(v, unit='D'):%m/%d/%Y}", 1),
}


@pytest.mark.parametrize("kind", FORMATS)
def test_formatted_numbers_and_dates(kind):
    X, y = survey(600)
    write, factor = FORMATS[kind]
    model = LF(error_variance=ERROR)
    fitted = mended(
        "formatted", model, X.assign(age=X.age.map(write)), y, "'age'.*such as.*600 rows"
    )
    np.testing.assert_allclose(fitted.coef_[0], model.fit(X, y).coef_[0] * [1, factor], rtol=1e-6)


@pytest.mark.parametrize("form", ["{}/{}", "{}'{}\"", "{} ft {} in"])
def test_pairs_of_numbers(form):
    X, y = survey(600)
    parts = dict(zip(["age", "age 2"], divmod(X.age.astype(int), 12), strict=True))
    faulty, model = X.assign(age=list(map(form.format, *parts.values()))), LF(error_variance=ERROR)
    expected = LF(error_variance=ERROR).fit(X[["bmi"]].assign(**parts), y)
    assert_same_fit(mended("formatted", model, faulty, y, "pairs of numbers"), expected, 1e-9)


def test_months_and_quarters():
    X, y = survey(600)
    months = pd.PeriodIndex.from_ordinals(X.age.astype(int), freq="M")
    model = LF(error_variance=ERROR)
    fitted = mended("formatted", model, X.assign(age=months.strftime("%b-%y")), y)
    np.testing.assert_allclose(fitted.coef_[0] * [1, 30.44], model.fit(X, y).coef_[0], rtol=2e-3)
    refused("formatted", model, X.assign(age=months.asfreq("Q").astype(str)), y, "dates")


@pytest.mark.parametrize(
    "levels",
    [
        ["5%", "10%", "20%"],
        [f"{age}s" for age in range(10, 90, 10)],
        [f"{year}-{year - 1999:02d}" for year in range(2003, 2011)],
        [f"{age}-{age + 9}" for age in range(10, 90, 10)],
        ["1a", "1b", "2a", "2b", "3a", "3b", "3c", "4a"],
        [f"site {j}" for j in range(12)],
        ["AA", "Aa", "aa"],
    ],
)
def test_true_categories_pass(levels):
    X, y = survey(600)
    model = LF(error_variance=ERROR).fit(X.assign(g=np.resize(levels, 600)), y)
    assert model.levels_["g"] == sorted(levels)


@pytest.mark.parametrize("variant", ["north ", "North", " NORTH", "north\u00a0"])
def test_spelling(estimator, variant):
    X, y = survey(600)
    X["site"] = ["north", "south"] * 300
    faulty = X.assign(site=X.site.mask((X.index < 40) & (X.site == "north"), variant))
    model = estimator(error_variance=ERROR)
    assert_same_fit(mended("spelling", model, faulty, y, "'site'.* 20 rows"), model.fit(X, y), 1e-9)
    encoded = make_column_transformer((OneHotEncoder(), ["site"]), remainder="passthrough")
    refused("spelling", sm.make_pipeline(encoded, model), faulty, y)


def test_a_value_label_in_use():
    X, y = survey()
    X["age"] = X.age.clip(upper=75).astype(int)
    model, faulty = LF(error_variance=ERROR), through_stata(X, {"age": {75: "75 and over"}})
    assert_same_fit(
        mended("value_labels", model, faulty, y, "'75 and over'"), model.fit(X, y), 1e-9
    )
    with pytest.raises(ValueError, match=r"'age' must hold numbers.*'75 and over'"):
        LF(error_variance={"age": 4}).fit(faulty, y)


@pytest.mark.parametrize("codes", [["01", "02", "17"], [b"01", b"02", b"17"]])
def test_digit_codes(codes):
    X, y = survey(600)
    model = mended("digit_codes", LF(error_variance=ERROR), X.assign(g=codes * 200), y, "'g'")
    assert model.levels_ == {"g": ["01", "02", "17"]}


@pytest.mark.parametrize("encode", [pd.DataFrame.copy, pd.get_dummies])
def test_matched_pairs(estimator, encode):
    X, y = survey(300)
    cases, controls = np.flatnonzero(y)[:100], np.flatnonzero(~y)[:100]
    rows = np.append(cases, controls)
    X = X.iloc[rows].assign(pair=[f"p{j % 100}" for j in range(200)])
    refused(
        "sparse_levels", estimator(error_variance=ERROR), encode(X), y[rows], "too few rows a level"
    )


def test_many_well_filled_levels_pass():
    X, y = survey()
    X["site"] = [f"s{j % 40}" for j in X.index]
    assert z_scores(LF(error_variance=ERROR).fit(X, y), [*TRUTH, *[0] * 39])[1:3].max() < 3.5
