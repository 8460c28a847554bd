"""A column computed from a noisy reading is refused; one computed from the true value is not."""

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

import skmeasure as sm

from ..support import sample, z_scores
from .support import ERROR, LF, TRUTH, mended, refused, survey

DERIVED = {
    "flag": lambda X: X.bmi > 30,
    "band": lambda X: pd.cut(X.bmi, [-np.inf, 18.5, 25, 30, np.inf]),
    "cube": lambda X: (X.bmi - 27) ** 3,
    "log": lambda X: np.log(X.bmi + 10),
    "hinge": lambda X: (X.bmi - 30).clip(0),
    "spline": lambda X: (X.bmi - 30).clip(0) ** 3,
    "rank": lambda X: X.bmi.rank(),
    "wave": lambda X: np.sin(X.bmi / 3),
    "flag by sex": lambda X: X.bmi > np.where(X.sex == 1, 25, 31),
    "high and old": lambda X: (X.bmi > 28) & (X.age > 45),
    "high or old": lambda X: (X.bmi > 30) | (X.age > 60),
    "cut that rises with age": lambda X: X.bmi > 20 + X.age / 7,
    "points": lambda X: 1 * (X.bmi > 30) + (X.age > 60) + X.sex,
    "product": lambda X: (X.bmi - 27) * (X.age - 50),
    "times sex": lambda X: X.bmi * X.sex,
    "ratio": lambda X: X.bmi / X.height**2,
    "reciprocal": lambda X: X.age / (X.bmi + 10),
    "in a small group": lambda X: X.bmi * (X.index < 20),
}


def table():
    X, y = survey()
    rng = np.random.default_rng(1)
    return X.assign(sex=rng.integers(1, 3, len(y)), height=rng.normal(1.7, 0.1, len(y))), y


@pytest.mark.parametrize("kind", DERIVED)
@pytest.mark.parametrize("decimals", [1, 12])
def test_functions_of_the_reading(kind, decimals):
    X, y = table()
    X["bmi"] = X.bmi.round(decimals)
    X["made"] = DERIVED[kind](X)
    model = mended("derived", LF(error_variance=ERROR), X, y, "'made' follows .* 'bmi'")
    assert z_scores(model, [*TRUTH, 0, 0]).max() < 3.5


@pytest.mark.parametrize("kind", DERIVED)
def test_the_same_functions_of_the_true_value_are_exact(kind):
    X, y = table()
    rng = np.random.default_rng(2)
    X["made"] = DERIVED[kind](X.assign(bmi=X.bmi + rng.normal(0, 1, len(y))))
    X["bmi"] += rng.normal(0, 7.5**0.5, len(y))
    assert sm.RegressionCalibrationClassifier(error_variance=ERROR).fit(X, y).converged_


@pytest.mark.parametrize("n_odd", [3, 30])
def test_a_flag_of_a_reading_that_is_rounded_in_all_but_a_few_rows(n_odd):
    rng = np.random.default_rng(0)
    x = rng.normal(130, 13, 1000)
    step = np.where(np.arange(1000) < n_odd, 1, 2)
    w = step * np.round(rng.normal(x, 7) / step)
    y = rng.logistic(size=1000) < 0.05 * (x - 140)
    model = LF(error_variance={"w": 49})
    refused("derived", model, pd.DataFrame({"w": w, "high": w > 140}), y, "'high' follows")
    assert model.fit(pd.DataFrame({"w": w, "high": x > 140}), y).converged_


@pytest.mark.parametrize("origin", ["first", "second", "mean"])
def test_a_flag_of_one_replicate_or_of_their_mean(origin):
    X, y = survey()
    first, second = X.pop("bmi").to_numpy() + np.random.default_rng(1).normal(0, 3, (2, len(y)))
    readings = {"first": first, "second": second}
    X = X.assign(**readings, high=readings.get(origin, (first + second) / 2) > 30)
    refused("derived", LF(error_variance={"bmi": sm.Replicates(list(readings))}), X, y, "'high'")


def test_columns_that_are_constant_within_a_district_pass():
    X, y = survey()
    district = np.arange(len(y)) // 40
    X = X.groupby(district).transform("first")
    assert LF(error_variance={"bmi": 3}).fit(X, y, clusters=district).converged_


def test_products_of_a_noisy_column_are_refused(correcting):
    X, y = sample()
    expanded = PolynomialFeatures(include_bias=False).fit_transform(X + 30)
    coarse = np.column_stack([X.w, X.w**2]).round(1)
    for table in (expanded, StandardScaler().fit_transform(expanded), expanded.round(3), coarse):
        with pytest.raises(ValueError, match=r"follows the noisy column 0.*quadratic=\[0\]"):
            correcting(error_variance={0: 0.2}).fit(table, y)
    with pytest.raises(ValueError, match=r"interactions=\[\('w', 'sex'\)\]"):
        correcting(error_variance={"w": 0.25}).fit(X.assign(sex=X.z > 0, both=X.w * (X.z > 0)), y)
    with pytest.raises(ValueError, match="'both' follows the noisy column 'w'"):
        correcting(error_variance={"w": 0.25}).fit(X.assign(both=X.w * (X.z > 0)), y)
    assert correcting(error_variance={"w": 0.25}).fit(X.assign(square=X.z**2), y).converged_


@pytest.mark.parametrize(
    ("kind", "line"),
    [
        ("band", "curves={'bmi': skmeasure.Steps([18.5, 25.0, 30.0])}"),
        ("flag", "effect_table(model, quantiles={'bmi': 5})"),
        ("cube", "curves={'bmi': skmeasure.Spline(4)}"),
        ("times sex", "interactions=[('bmi', 'sex')]"),
    ],
)
def test_the_refusal_shows_the_parameter_that_builds_the_column(kind, line):
    X, y = table()
    error = refused("derived", LF(error_variance=ERROR), X.assign(made=DERIVED[kind]), y)
    assert line in str(error)


@pytest.mark.parametrize("mean", [0, 1, 10])
@pytest.mark.parametrize("partner", ["v7", "v40", "sex"])
def test_a_product_is_found_among_many_noisy_columns(partner, mean):
    rng = np.random.default_rng(0)
    values = mean + rng.normal(size=(1500, 60)) + rng.normal(size=(1500, 1))
    X = pd.DataFrame(values).add_prefix("v").assign(sex=rng.integers(0, 2, 1500))
    X["made"] = X.v7 * X[partner]
    model = LF(error_variance={name: 0.2 for name in X if name != "sex"})
    refused("derived", model, X, rng.random(1500) < 0.5, "'made'")


@pytest.mark.parametrize("seed", range(6))
def test_an_exact_column_may_mark_the_mode_of_the_true_value(seed):
    rng = np.random.default_rng(seed)
    is_exposed = rng.random(1200) < 0.5
    x = rng.normal(6.5 * is_exposed, 0.3)
    # A rare third level spreads small differences among the exposed rows.
    grade = is_exposed * np.where(rng.random(1200) < 0.04, 1, 2)
    X = pd.DataFrame({"w": rng.normal(x), "grade": grade})
    model = sm.CorrectedScoreRegressor(error_variance={"w": 1.0}).fit(X, rng.normal(x, 3))
    assert z_scores(model, [0, 1, 0]).max() < 3.5


def test_only_the_reading_of_a_product_is_called_noisy():
    X, y = table()
    X["made"] = DERIVED["product"](X)
    refused("derived", LF(error_variance=ERROR), X, y, "noisy column 'bmi' and the column 'age'")


def test_the_message_on_a_product_allows_that_its_other_column_was_computed():
    X, y = table()
    X["made"] = DERIVED["product"](X)
    refused("derived", LF(error_variance=ERROR), X, y, "If it was 'age', apply what follows")
