"""The small results print as sentences, and their figures stay as they were."""

import copy
import pickle
from dataclasses import astuple, replace

import numpy as np
import pytest
from scipy import stats

import skmeasure as sm

from ..support import sample


@pytest.fixture(scope="module")
def model():
    return sm.NaiveClassifier(quadratic=["w"], interactions=[("w", "z")]).fit(*sample())


@pytest.mark.parametrize(
    ("test", "expected"),
    [
        (
            sm.WaldTest(3.841458820694124, 1, np.inf, 0.05, ["a"]),
            "coefficient of 'a' is zero: chi-squared = 3.84 on 1 degree of freedom, p = 0.050.",
        ),
        (
            sm.WaldTest(1234.5678, 2, 13.4567, 1e-20, ["a", "b"]),
            "coefficients of 'a', 'b' are zero: F = 1,235 on 2 and 13.5 degrees of freedom, "
            "p < 0.001.",
        ),
    ],
)
def test_a_wald_test_is_a_sentence(test, expected):
    assert repr(test) == str(test) == f"Wald test that the {expected}"


def test_each_class_has_a_line():
    X, _ = sample()
    test = sm.wald_test(sm.NaiveClassifier().fit(X, np.arange(len(X)) % 3), "w")
    _, *lines = repr(test).splitlines()
    for line, (label, own) in zip(lines, test.by_class.items(), strict=True):
        assert line.startswith(f"For y = {label} alone")
        assert f"= {own.statistic:.2f} on 1" in line


def test_an_odds_ratio_says_what_it_compares(model):
    ratio = sm.odds_ratio(model, 0, 1, 0, at={"z": 0.5}, level=0.9)
    figures = "{:.2f} (90% CI {:.2f} to {:.2f})".format(*astuple(ratio))
    assert repr(ratio) == f"Odds ratio for w = 1 against 0, at z = 0.5: {figures}."


def test_the_sentence_is_kept_apart_from_the_figures(model):
    ratio = sm.odds_ratio(model, "w", 1, 0)
    assert ratio == sm.Effect(**vars(ratio)) == sm.Effect(*astuple(ratio))
    assert repr(pickle.loads(pickle.dumps(ratio))) == repr(copy.copy(ratio)) == repr(ratio)
    assert repr(replace(ratio, estimate=2, lower=1, upper=4)) == "2.00 (CI 1.00 to 4.00)"
    assert pickle.loads(pickle.dumps(sm.Effect(2, 1, 4))) == sm.Effect(2, 1, 4)


@pytest.mark.parametrize("vertex", [1, 9])
def test_a_turning_point_says_if_it_is_outside_the_data(vertex):
    x = np.linspace(-2, 2, 200)
    y = (x - vertex) ** 2 + np.random.default_rng(0).normal(0, 1e-3, 200)
    text = repr(sm.turning_point(sm.NaiveRegressor(quadratic=True).fit(x[:, None], y), 0))
    start = "The curve of x0 has its minimum at "
    assert float(text.removeprefix(start).split()[0]) == pytest.approx(vertex, abs=0.01)
    assert ("outside the range of the data, -2 to 2" in text) == (vertex == 9)


def test_a_likelihood_ratio_test_names_its_terms():
    X, y = sample()
    model = sm.LikelihoodClassifier(error_variance={"w": 0.25}, n_components=1, quadratic=["w"])
    test = model.likelihood_ratio_test(X, y, drop="w^2")
    assert repr(test).startswith(
        "Likelihood-ratio test that the coefficient of 'w^2' is zero: chi-squared = "
        f"{stats.chi2.isf(test.p_value, 1):.2f} on 1 degree of freedom"
    )


def test_a_display_prints_on_one_short_line(model):
    display = sm.ForestDisplay(sm.effect_table(model))
    assert repr(display) == "<ForestDisplay, which plot() draws>"
    assert repr(display.plot()) == "<ForestDisplay: odds ratio (95% CI)>"
