"""Marginal ratios, and the error of the confounders' distribution."""

import re
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as statsmodels
from scipy import special, stats

import skmeasure as sm
from benchmarks.accuracy import marginal_ratios
from benchmarks.common.harness import fit

Z = stats.norm.ppf(0.975)


def confounded(n=1000, seed=0):
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=(2, n))
    X = pd.DataFrame({"x": x, "a": 1 * (rng.logistic(size=n) < x), "z": z})
    return X, x + 0.5 * X.a + 0.5 * z - 1, rng


def log_error(report):
    return np.log(report["upper"] / report["lower"]) / (2 * Z)


@pytest.mark.parametrize("is_count", [False, True])
def test_a_ratio_at_zero_error_is_the_g_computation_of_statsmodels(is_count):
    X, eta, rng = confounded()
    y = rng.poisson(np.exp(eta / 2)) if is_count else 1 * (rng.logistic(size=len(X)) < eta)
    settings = {"error_variance": {"x": 1e-10}, "interactions": [("x", "a")]}
    model = sm.MeasurementErrorClassifier(**settings)
    family = statsmodels.families.Binomial()
    if is_count:
        model = sm.MeasurementErrorRegressor(family="poisson", **settings)
        family = statsmodels.families.Poisson()

    def design(X):
        return statsmodels.add_constant(X.assign(xa=X.x * X.a), has_constant="add").to_numpy()

    reference = statsmodels.GLM(y, design(X), family).fit(cov_type="HC0")
    designs = [design(X.assign(a=a)) for a in (1, 0)]
    treated, untreated = (reference.predict(each) for each in designs)
    gradients = [
        family.variance(means) @ each / means.sum()
        for means, each in zip((treated, untreated), designs, strict=True)
    ]
    gradient = gradients[0] - gradients[1]
    variance = gradient @ reference.cov_params() @ gradient
    variance += np.var(treated / treated.mean() - untreated / untreated.mean()) / len(X)
    found = sm.marginal_curve(model.fit(X, y), X, "a", 1, contrast="ratio")
    assert found["estimate"] == pytest.approx(treated.mean() / untreated.mean(), rel=1e-3)
    assert log_error(found) == pytest.approx(variance**0.5, rel=0.02)
    assert found["lower"] * found["upper"] == pytest.approx(found["estimate"] ** 2)


def test_a_ratio_with_a_noisy_confounder_matches_its_stacked_equations():
    """In a linear model the mean at a is ȳ + βₐ (a − ā), and β solves the corrected equations."""
    X, eta, rng = confounded(4000)
    y = (4 + 2 * eta + rng.normal(0, 0.5, len(X))).to_numpy()
    X["x"] += rng.normal(0, 0.8, len(X))
    design = statsmodels.add_constant(X).to_numpy()
    error = np.diag([0, 0.64, 0, 0])
    information = design.T @ design / len(X) - error
    coef = np.linalg.solve(information, design.T @ y / len(X))
    scores = design * (y - design @ coef)[:, None] + error @ coef
    of_effect = np.linalg.solve(information, scores.T)[2]
    a = design[:, 2]
    means = y.mean() + coef[2] * (np.array([1, 0]) - a.mean())
    influences = y - coef[2] * a + np.outer(np.array([1, 0]) - a.mean(), of_effect)
    model = sm.MeasurementErrorRegressor(error_variance={"x": 0.64}, stabilize=False).fit(X, y)
    ratio = sm.marginal_curve(model, X, "a", 1, reference=0, contrast="ratio")
    assert ratio["estimate"] == pytest.approx(means[0] / means[1], rel=1e-3)
    expected = np.std(influences[0] / means[0] - influences[1] / means[1]) / len(X) ** 0.5
    assert log_error(ratio) == pytest.approx(expected, rel=0.02)
    curve = sm.marginal_curve(model, X, "a", [1, 0])
    errors = (curve["upper"] - curve["lower"]) / (2 * Z)
    assert errors == pytest.approx(influences.std(axis=1) / len(X) ** 0.5, rel=0.02)


@pytest.mark.parametrize("kind", ["known", "validated", "misclassified", "survey"])
def test_the_confounders_error_cancels_in_the_mean_outcome(kind):
    """At the mean of z, a linear model's marginal mean is ȳ, whatever the error model."""
    X, eta, rng = confounded(3000)
    n = len(X)
    y = (2 * eta + 5 * X.a + rng.normal(0, 0.5, n)).to_numpy()
    true = X.x.to_numpy()
    X["x"] = true + rng.normal(0, 0.8, n)
    error = {"x": 0.64}
    design = {}
    if kind == "validated":
        X["gold"] = np.where(np.arange(n) % 10, np.nan, true)
        X["x"] = 1 + 0.7 * X.x
        error = {"x": sm.Validation("gold")}
    elif kind == "misclassified":
        X["x"] = true
        X["a"] = np.where(rng.random(n) < 0.1, 1 - X.a, X.a)
        error = {"a": sm.Misclassified(sensitivity=stats.beta(900, 100), specificity=0.9)}
    elif kind == "survey":
        design = {"sample_weight": rng.lognormal(0, 0.5, n), "clusters": np.arange(n) // 5}
    weights = design.get("sample_weight", np.ones(n))
    weights = weights / weights.sum()
    model = sm.MeasurementErrorRegressor(error_variance=error).fit(X, y, **design)
    found = sm.marginal_curve(model, X, "z", X.z @ weights, **design)
    # z's mean counts as fixed, so its part is taken out of y.
    rest = y - model.coef_[2] * X.z.to_numpy()
    units = design.get("clusters", np.arange(n))
    expected = np.linalg.norm(np.bincount(units, weights * (rest - rest @ weights)))
    assert found["estimate"] == pytest.approx(y @ weights, abs=0.5 * expected)
    assert (found["upper"] - found["lower"]) / (2 * Z) == pytest.approx(expected, rel=0.05)


@pytest.mark.slow
def test_a_two_phase_interval_allows_for_the_imputed_confounder():
    found = []
    for seed in range(200):
        X, eta, rng = confounded(1500, seed)
        y = 2 * eta + 5 * X.a + rng.normal(0, 0.5, len(X))
        X = X.assign(gold=X.x.where(X.index % 10 == 0), x=rng.normal(X.x, 0.8))
        model = sm.TwoPhaseRegressor(error_variance={"x": sm.Validation("gold")}).fit(X, y)
        found.append(sm.marginal_curve(model, X, "z", 0).to_frame().iloc[0])
    estimates, lower, upper = np.transpose(found)
    # The SD of 200 estimates has a relative error of 5%.
    assert np.mean(upper - lower) / (2 * Z) == pytest.approx(estimates.std(), rel=0.125)


def test_the_page_on_a_noisy_confounder_shows_what_it_prints(capsys):
    page = (Path(__file__).parents[2] / "docs/how-to/confounder.md").read_text(encoding="utf-8")
    code, printed = (
        "".join(re.findall(f"```{kind}\n(.*?)```", page, re.DOTALL)) for kind in ("python", "text")
    )
    names = {}
    exec(code, names)
    assert capsys.readouterr().out == printed
    ratio = names["ratio"]
    assert ratio["lower"] < names["ratios"]["true"] < ratio["upper"]
    assert ratio["upper"] < names["ratios"]["weights from predict_proba"]


@pytest.mark.parametrize("kind", marginal_ratios.KINDS)
def test_ratios_and_differences_are_those_of_the_risks(kind):
    study = marginal_ratios.study(kind, 1500, 0)
    model = fit(study.method, study)
    options = study.options | study.fit_params
    risks = sm.marginal_curve(model, study.X, "a", **options)["estimate"]
    ratios = sm.marginal_curve(model, study.X, "a", contrast="ratio", **options)
    differences = sm.marginal_curve(model, study.X, "a", contrast="difference", **options)
    assert ratios["estimate"] == pytest.approx(risks / risks[0])
    assert differences["estimate"] == pytest.approx(risks - risks[0])
    assert [ratios["lower"][0], ratios["upper"][0]] == [1, 1]
    assert ratios["lower"][1] < ratios["estimate"][1] < ratios["upper"][1]
    assert "as a ratio to that at a = 0," in str(ratios)


@pytest.mark.parametrize(
    "model",
    [
        sm.ConditionalScoreClassifier(interactions=[("x", "a"), ("v", "z")]),
        sm.RegressionCalibrationClassifier(curves={"x": sm.Steps([0])}),
        sm.RefinedCalibrationClassifier(approximate=True, quadratic=["x"]),
    ],
)
def test_a_risk_is_the_mean_prediction_where_the_set_column_says_nothing_of_the_others(model):
    X, eta, rng = confounded(600)
    y = rng.logistic(size=len(X)) < eta
    X = X.assign(x=rng.normal(X.x, 0.5), v=rng.normal(size=len(X)))
    model.set_params(error_variance={"x": 0.25, "v": 0.25}).fit(X, y)
    treated = X[X.a == 1]
    found = sm.marginal_curve(model, treated, "a", 1)["estimate"]
    assert found == pytest.approx(model.predict_proba(treated)[:, 1].mean(), abs=2e-5)


@pytest.mark.parametrize("kind", ["known error", "counts", "three classes", "Cox"])
def test_an_interpolated_curve_is_that_of_its_values_one_by_one(kind):
    study = marginal_ratios.study(kind, 600, 0)
    model = fit(study.method, study, interactions=[("x", "z")])
    values = np.linspace(-2, 2, 41)
    options = {"reference": 0, "contrast": "ratio", **study.options}
    many = sm.marginal_curve(model, study.X, "z", values, **options).to_frame()
    few = sm.marginal_curve(model, study.X, "z", values[1::13], **options).to_frame()
    np.testing.assert_allclose(many[1::13], few, rtol=1e-4)
    assert many.iloc[20].tolist() == [1, 1, 1]


def test_a_ratio_in_weak_data_is_bounded_as_its_odds_ratio_is():
    X, eta, rng = confounded(70, seed=1)
    y = rng.logistic(size=len(X)) < eta
    X = X[["x"]] + rng.normal(size=(len(X), 1))
    model = sm.MeasurementErrorClassifier(error_variance=1.0).fit(X, y)
    assert model._fit.sandwich.score_test
    ratio = sm.marginal_curve(model, X, "x", [0, 1], reference=0, contrast="ratio").to_frame()
    odds = sm.odds_ratio(model, "x", 1, 0)
    assert ratio.loc[0].tolist() == [1, 1, 1]
    estimate, lower, upper = ratio.loc[1]
    assert 0 <= lower < estimate < upper <= odds.upper
    assert (lower > 1) == (odds.lower > 1)


def test_a_contrast_that_cannot_be_formed_is_refused():
    X, eta, _ = confounded(200)
    model = sm.NaiveRegressor().fit(X, eta + special.expit(X.z))
    with pytest.raises(ValueError, match="'difference' or 'ratio'"):
        sm.marginal_curve(model, X, "a", contrast="odds")
    with pytest.raises(ValueError, match="Pass it as reference="):
        sm.marginal_curve(model, X, "x", contrast="ratio")
    with pytest.raises(ValueError, match="A ratio needs positive means"):
        sm.marginal_curve(model, X, "x", -3, reference=3, contrast="ratio")


@pytest.mark.slow
def test_thousands_of_values_take_little_memory():
    X, eta, rng = confounded(3000)
    y = rng.logistic(size=len(X)) < eta
    model = sm.ConditionalScoreClassifier(error_variance={"x": 0.3}).fit(X, y)
    tracemalloc.start()
    curve = sm.marginal_curve(model, X, "x", X.x, reference=0, contrast="ratio")
    density = model.true_density(X, "x", np.linspace(-8, 8, 20_001))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6
    assert density.sum() * 16 / 20_000 == pytest.approx(1)
    last = sm.marginal_curve(model, X, "x", X.x[-2:], reference=0, contrast="ratio")
    np.testing.assert_allclose(curve.to_frame()[-2:], last.to_frame(), rtol=1e-4)
