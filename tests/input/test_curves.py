"""Curves as the user states them: their terms, their names and their refusals."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as statsmodels
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import CubicSpline

import skmeasure as sm

from ..support import Feature, assert_same_fit, estimates, sample, takes

LF = sm.LandweberFridmanClassifier


@given(st.lists(st.integers(-40, 40), min_size=3, max_size=8, unique=True).map(sorted))
def test_a_splines_terms_are_the_natural_splines_through_their_own_knot_values(knots):
    spline, x = sm.Spline(knots), np.linspace(knots[0], knots[-1], 50)
    natural = CubicSpline(knots, spline(knots), bc_type="natural")
    np.testing.assert_allclose(spline(x), natural(x), atol=1e-9)
    for end, beyond in ((knots[0], -1e6), (knots[-1], 1e6)):
        line = natural(end) + natural(end, 1) * (beyond - end)
        np.testing.assert_allclose(spline([beyond])[0], line, rtol=1e-7, atol=1e-5)
    assert np.linalg.matrix_rank(np.column_stack([x**0, spline(x)])) == len(knots)


def test_a_value_at_a_cut_is_in_the_band_above():
    assert sm.Steps([25, 30])([24.9, 25, 29.9, 30]).tolist() == [[0, 0], [1, 0], [1, 0], [0, 1]]


@pytest.mark.parametrize(
    ("count", "levels"),
    [(3, [10, 50, 90]), (4, [5, 35, 65, 95]), (5, [5, 27.5, 50, 72.5, 95])],
)
def test_knots_lie_at_the_usual_weighted_quantiles(count, levels):
    X, y = sample(2000)
    model, counts = sm.NaiveClassifier(curves={"w": sm.Spline(count)}), 1 + 3 * (X.z > 0)
    knots = model.fit(X, y, sample_weight=counts).knots_["w"]
    np.testing.assert_allclose(knots, np.percentile(X.w.repeat(counts), levels), atol=0.02)
    assert "w: natural cubic spline, knots at" in str(model.summary())


@pytest.mark.parametrize("variance", [0, 1e-9])
def test_without_error_every_method_is_the_fit_to_the_terms(estimator, variance):
    X, y = sample(1500)
    X["age"], X["g"] = np.random.default_rng(1).uniform(20, 80, 1500), ["a", "b", "c"] * 500
    spline, steps = sm.Spline([-1, 0, 1]), sm.Steps([40, 60])
    model = estimator(
        error_variance={"w": variance},
        curves={"w": spline, "z": np.exp, "age": steps},
        interactions=[("w", "g")],
    )
    if variance and not takes(estimator, Feature.NOISY_CURVES):
        with pytest.raises(ValueError, match=r"curves of noisy.*Landweber.*Likelihood"):
            model.fit(X, y)
        return
    dummies, own = np.column_stack([X.g == "b", X.g == "c"]), spline(X.w)
    crossed = (own[:, :, None] * dummies[:, None]).reshape(1500, -1)
    design = np.column_stack([y**0, own, np.exp(X.z), steps(X.age), dummies, crossed])
    assert model.fit(X, y).term_names_ == [
        *("w", "w'", "exp(z)", "age[40, 60)", "age[60, inf)", "g[b]", "g[c]"),
        *("w:g[b]", "w:g[c]", "w':g[b]", "w':g[c]"),
    ]
    assert_same_fit(model, estimator(error_variance=0).fit(design[:, 1:], y), 2e-3)
    np.testing.assert_allclose(
        model.predict_proba_exact(X)[:, 1], 1 / (1 + np.exp(-design @ estimates(model)))
    )


@pytest.mark.parametrize("pairs", [[("w^2", "z")], [("z", "w"), ("w^2", "z")]])
def test_a_crossed_square_brings_its_lower_terms(pairs):
    X, y = sample(2000)
    X += 3
    model = sm.NaiveClassifier(interactions=pairs).fit(X, y)
    assert model.term_names_[:3] + model.term_names_[4:] == ["w", "z", "w^2", "w^2:z"]
    design = np.column_stack([y**0, X.w, X.z, X.w**2, X.w * X.z, X.w**2 * X.z])
    np.testing.assert_allclose(
        estimates(model), statsmodels.Logit(y, design).fit(disp=0).params, 1e-5
    )
    by_position = sm.NaiveClassifier(interactions=[("0^2", 1)]).fit(X.to_numpy(), y)
    assert_same_fit(model, by_position)


def test_quadratic_true_leaves_a_curve_alone():
    model = sm.NaiveClassifier(quadratic=True, curves={"w": np.tanh}).fit(*sample())
    assert model.term_names_ == ["tanh(w)", "z", "z^2"]


def test_a_functions_jumps_are_found():
    X, y = sample(3000)
    flags = LF(error_variance={"w": 0.25}, curves={"w": lambda x: np.c_[x >= -0.5, x >= 0.5]})
    steps = LF(error_variance={"w": 0.25}, curves={"w": sm.Steps([-0.5, 0.5])}).fit(X, y)
    assert flags.fit(X, y).term_names_ == ["f(w)[0]", "f(w)[1]", "z"]
    np.testing.assert_allclose(flags.coef_[0, :2].cumsum(), steps.coef_[0, :2], atol=1e-5)


@pytest.mark.parametrize("cls", [LF, sm.LikelihoodClassifier, sm.SimexClassifier])
def test_a_function_need_not_exist_far_beyond_the_readings(cls):
    X, y = sample(2000)
    X["w"] += 0.3 - X.w.min()
    model = cls(error_variance={"w": 0.25}, curves={"w": np.log}).fit(X, y)
    assert model.converged_
    assert np.isfinite(pickle.loads(pickle.dumps(model)).predict_proba(X)).all()
    with pytest.raises(ValueError, match="not finite at -1"):
        model.predict_proba_exact(pd.DataFrame({"w": [-1.0], "z": [0.0]}))


def test_a_few_huge_terms_are_not_taken_for_separation():
    rng = np.random.default_rng(0)
    x = np.append(rng.standard_normal(2000), [18, 25])
    y = rng.logistic(size=2002) < 0.5 * np.exp(x) - 1
    model = sm.NaiveClassifier(curves={0: np.exp}, waive=["wild", "codes"])
    bulk = estimates(model.fit(x[:-2, None], y[:-2]))
    assert model.fit(x[:, None], y).converged_
    np.testing.assert_allclose(estimates(model), bulk, rtol=1e-6)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"curves": ["w"]}, "takes a dict"),
        ({"curves": {"w": "spline"}}, r"Give Spline\(4\)"),
        ({"curves": {"w": sm.Spline}}, r"Give Spline\(4\)"),
        ({"curves": {"v": np.exp}}, "curves refers to 'v'"),
        ({"curves": {"g": np.exp}}, "'g' holds text"),
        ({"curves": {"w": np.exp, 0: np.sin}}, "twice"),
        ({"curves": {"w": np.exp}, "quadratic": ["w"]}, "a curve and a square"),
        ({"curves": {"w": np.exp}, "interactions": [("w^2", "z")]}, "a curve and a square"),
        ({"curves": {"w": sm.Spline([110, 130, 160])}}, "own units"),
        ({"curves": {"flag": sm.Spline(4)}}, "too many equal values"),
        ({"curves": {"w": sm.Steps([0, 30])}}, "band from 30 to inf"),
        ({"curves": {"w": np.log}}, "not finite at -"),
        ({"curves": {"w": math.exp}}, "function of NumPy arrays"),
        ({"curves": {"w": lambda x: [x, x**2]}}, "one row a value"),
        ({"curves": {"w": lambda x: x - x.mean()}}, "Write such constants"),
        ({"curves": {"w": lambda x: np.round(x, 1)}}, "jumps in"),
        ({"curves": {"w": lambda x: np.exp(60 * x)}}, "reaches"),
        ({"curves": {"w": np.exp}, "solver": "monte_carlo"}, "chains do not take curves"),
    ],
)
def test_bad_curves_are_refused(params, message):
    X, y = sample()
    X = X.assign(g=["a", "b"] * 300, flag=[0, 0, 1] * 200)
    with pytest.raises(ValueError, match=message):
        LF(error_variance={"w": 0.25}, **params).fit(X, y)


@pytest.mark.parametrize(
    ("cls", "value"),
    [
        (sm.Spline, 2),
        (sm.Spline, [1, 3, 2]),
        (sm.Spline, 4.5),
        (sm.Steps, 25),
        (sm.Steps, [np.nan]),
    ],
)
def test_bad_knots_and_cuts_are_refused(cls, value):
    with pytest.raises(ValueError, match="got"):
        cls(value)
