"""The likelihood's derived information against plain differences of its gradient and its value."""

import numpy as np
import pandas as pd
import pytest
from sklearn.utils import Bunch

import skmeasure as sm
from benchmarks.common import category_designs, designs, regression_designs
from benchmarks.common.harness import fit
from skmeasure._inference import error_slopes
from skmeasure._methods.likelihood import method
from skmeasure._methods.likelihood.density import Parameters
from skmeasure._methods.likelihood.information import Expansion
from skmeasure._methods.likelihood.objective import Objective
from skmeasure._numerics.quadrature import FixedRule


def _confounded(classes, is_misclassified=False, **params):
    """A study with gaps, in which three exact columns add to η and two modify the slope."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(250, 3)), columns=list("abc"))
    X["d"] = 1 * (rng.random(250) < 0.4)
    x = 0.3 * X.a + designs.draw(rng, "skewed", 250)
    y = np.digitize(rng.logistic(0.6 * x + 0.3 * X.b), [0, 1][: classes - 1])
    X["x"] = np.where(rng.random(250) < 0.15, np.nan, rng.normal(x, 0.5))
    params |= {"error_variance": {"x": 0.25}, "interactions": [("x", "a"), ("x", "b")]}
    if is_misclassified:
        params["error_variance"]["d"] = sm.Misclassified(sensitivity=0.9, specificity=0.95)
    return Bunch(X=X, y=y, params=params, fit_params={})


STUDIES = {
    "a square, all components at once": lambda: designs.quadratic(400, 0),
    "three columns": lambda: designs.many_columns(400, 0, squared=1, linear=2, exact=1),
    "a scale by group": lambda: designs.unequal_spread(1000, 0),
    "per-row errors": lambda: designs.stated_by("per row", 400, 0),
    "an error that grows": lambda: designs.error_bars(400, 0, "reading", 0.15),
    "slips": lambda: designs.substudy("slips", 1500, 0, 1500),
    "bands": lambda: designs.curved(400, 0, "two steps", confounder=True),
    "a misclassified column": lambda: category_designs.misclassified("two levels", 600, 0),
    "gaps beside confounders": lambda: _confounded(classes=2),
    "unordered classes": lambda: _confounded(classes=3),
    "grades": lambda: _confounded(classes=3, ordinal=True),
    "a misclassified confounder": lambda: _confounded(classes=2, is_misclassified=True),
    "a dispersion": lambda: regression_designs.curved("normal", "skewed", 400, 0, confounder=True),
}


@pytest.mark.parametrize("name", STUDIES)
def test_the_gradient_and_the_information_are_the_derivatives(name, monkeypatch):
    study, seen, result = STUDIES[name](), [], method._result
    monkeypatch.setattr(method, "_result", lambda *given: seen.append(given) or result(*given))
    cls = sm.LikelihoodRegressor if "family" in study.params else sm.LikelihoodClassifier
    fit(cls, study, n_components=2)
    fitted, point, *_ = seen[-1]
    fine = fitted.on(fitted.density.problem, FixedRule(24 if name == "three columns" else 100))
    # Away from the top, where no term vanishes.
    point = point + np.random.default_rng(0).normal(0, 0.05, len(point))
    steps = 1e-5 * np.eye(len(point))
    pairs = [(fine.evaluate(point + step), fine.evaluate(point - step)) for step in steps]
    gradient, hessian = (np.array([(a[j] - b[j]) / 2e-5 for a, b in pairs]) for j in (0, 1))
    np.testing.assert_allclose(fine.evaluate(point)[1], gradient, atol=2e-4)
    np.testing.assert_allclose(
        np.hstack(fine.scores(point)[1]).sum(axis=1) - fine.penalty.gradient(point),
        gradient,
        atol=2e-4,
    )
    np.testing.assert_allclose(Expansion.at(fine, point).information(), -hessian, atol=1e-3)


def test_a_sharp_likelihood_has_the_standard_errors_of_plain_differences(monkeypatch):
    rng = np.random.default_rng(5)
    x = rng.normal(size=(300, 6))
    w = x + rng.normal(0, 0.45, x.shape)
    y = rng.poisson(np.exp(2 + x @ [0.5, -0.4, 0.3, 0.3, 0, 0]))
    model = sm.LikelihoodRegressor(error_variance=0.45**2, family="poisson")
    default = model.fit(w, y).standard_errors_
    monkeypatch.setattr(Parameters, "component_positions", lambda _: np.zeros((0, 0), int))
    np.testing.assert_allclose(default, model.fit(w, y).standard_errors_, rtol=3e-3)


@pytest.mark.parametrize(
    "params", [{}, {"ordinal": True}, {"class_weight": "balanced"}, {"family": "gaussian"}], ids=str
)
def test_one_rebuild_serves_all_the_terms_of_a_bias(params, monkeypatch):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(400, 4)), columns=list("abcd"))
    x = 0.3 * X.a + rng.normal(size=400)
    y = rng.normal(0.5 * x + 0.3 * X.b)
    X["x"] = rng.normal(0.5 + 0.8 * x + 0.4 * X[list("abcd")].sum(axis=1), 0.5)
    X["true"] = x.where(rng.random(400) < 0.4)
    params = {"error_variance": {"x": sm.Validation("true")}, "n_components": 1, **params}
    if "family" in params:
        model = sm.LikelihoodRegressor(**params)
    else:
        model = sm.LikelihoodClassifier(**params)
        y = np.digitize(y, [0, 1] if "ordinal" in params else [0.5])
    seen, sums = [], Objective.multiplied_sums
    monkeypatch.setattr(Objective, "multiplied_sums", lambda *given: seen.append(1) or sums(*given))
    quick = model.fit(X, y).standard_errors_
    assert seen
    monkeypatch.setattr(error_slopes, "_MIN_SHARED_TERMS", 10**9)
    np.testing.assert_allclose(quick, model.fit(X, y).standard_errors_, rtol=2e-3)
