"""A Cox model's absolute risks, its survival curves, and the test of proportional hazards."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from statsmodels.duration.hazard_regression import PHReg

import skmeasure as sm
from benchmarks.common.harness import fit
from benchmarks.common.subject_designs import split, time_updated
from benchmarks.common.survival_designs import beyond_lines, case_cohort, cohort, matched

Z = 1.959964


def logit_se(report):
    lower, upper = (np.log(report[end] / (1 - report[end])) for end in ("lower", "upper"))
    return (upper - lower) / (2 * Z)


def breslow_risk(terms, y, weights, coef, time):
    """The mean risk if the first term were 1, written out over all pairs of rows."""
    at_risk = y.time.to_numpy() >= y.time.to_numpy()[:, None]
    hazard = (weights * y.event * (y.time <= time)) @ (
        1 / (at_risk @ (weights * np.exp(terms @ coef)))
    )
    return -np.expm1(-hazard * np.exp(coef[0] + terms[:, 1:] @ coef[1:]))


@pytest.mark.slow
def test_the_risk_and_its_error_are_breslows_and_the_jackknifes():
    study = cohort("normal", 150, 0)
    terms, y, n = study.X.to_numpy(), study.y, 150
    model = sm.CoxRegressor(method="naive").fit(terms, y)
    # Of a single row, so that only the fit has a sampling error.
    report = sm.marginal_curve(model, terms[:1], 0, 1, time=4)
    coef = PHReg(y.time, terms, y.event).fit().params
    assert report["estimate"][0] == pytest.approx(breslow_risk(terms, y, np.ones(n), coef, 4)[0])
    logits = []
    for weights in 1 + 1e-4 * np.eye(n):
        coef = clone(model).fit(terms, y, sample_weight=weights).coef_
        risk = breslow_risk(terms, y, weights, coef, 4)[0]
        logits.append(np.log(risk / (1 - risk)))
    infinitesimal_jackknife = np.linalg.norm(logits - np.mean(logits)) / 1e-4
    # The sandwich is interpolated between knots.
    assert logit_se(report)[0] == pytest.approx(infinitesimal_jackknife, rel=0.03)


@pytest.mark.parametrize("kind", ["a line", "a spline", "a misclassified flag"])
def test_the_risks_are_the_true_ones(kind):
    study = beyond_lines(kind, 8000, 1)
    model = fit(sm.CoxRegressor, study)
    for column in ("x", "z"):
        report = sm.marginal_curve(model, study.X, column, [1], time=[1, 5], level=0.9995)
        hazards = 0.1 * np.outer(report["time"], np.exp(study.log_risks(**{column: 1})))
        truth = -np.expm1(-hazards).mean(axis=1)
        assert ((report["lower"] < truth) & (truth < report["upper"])).all()
        assert (report["upper"] - report["lower"] < 0.15).all()


@pytest.mark.slow
def test_the_risks_error_allows_for_weights_groups_and_an_estimated_error():
    study = case_cohort(beyond_lines("a line", 3000, 0, replicated=True), 0)
    X, y, weights = study.X, study.y, study.fit_params["sample_weight"]
    generator = np.random.default_rng(0)

    def risk(weights):
        model = sm.CoxRegressor(**study.params, cov_type="linearized")
        model.fit(X, y, sample_weight=weights)
        return sm.marginal_curve(model, X, "x", 2, time=0.8, sample_weight=weights)

    risks = np.array(
        [risk(weights * generator.exponential(size=len(X)))["estimate"][0] for _ in range(200)]
    )
    # An SD from 200 draws is within 15% of its mean, at three standard errors.
    assert logit_se(risk(weights))[0] == pytest.approx(np.log(risks / (1 - risks)).std(), rel=0.15)


def test_terms_that_are_set_aside_change_no_risk():
    study = beyond_lines("a detection limit", 600, 0)
    X, y = study.X.assign(centre=np.arange(600) % 2), study.y
    model = sm.CoxRegressor(**study.params, baseline="centre")
    expected = sm.marginal_curve(clone(model).fit(X, y), X, "x", [0, 1], time=3).to_frame()
    redundant = X.assign(size=3 * X.centre, double=2 * X.z)
    report = sm.marginal_curve(clone(model).fit(redundant, y), redundant, "x", [0, 1], time=3)
    np.testing.assert_allclose(report.to_frame(), expected, atol=1e-4)

    # These rows have no event, and their level sorts first, so every other level's is infinite.
    immune = pd.concat([X.assign(kind="b"), X[:20].assign(kind="a")], ignore_index=True)
    with pytest.warns(UserWarning, match="kind"):
        model.fit(immune, pd.concat([y, y[:20].assign(event=False)], ignore_index=True))
    report = sm.marginal_curve(model, immune[:600], "x", [0, 1], time=3)
    np.testing.assert_allclose(report.to_frame(), expected, atol=0.01)


@pytest.mark.parametrize("named_by", ["subjects", "clusters"])
def test_a_subject_counts_once_in_the_risk_and_in_the_test(named_by):
    study = cohort("normal", 500, 0)
    study.y = study.y.to_numpy(float)
    rows = split(study)
    if named_by == "clusters":
        del rows.params["subjects"]
        rows.fit_params["clusters"] = rows.X.pop("id")
    results = []
    for each in (study, rows):
        model = fit(sm.CoxRegressor, each)
        risks = sm.marginal_curve(model, each.X, "x", [0, 1], time=5, **each.fit_params)
        test = sm.proportional_hazards_test(model, each.X, each.y, **each.fit_params)
        results.append(np.append(risks.to_frame(), test["p_value"]))
    # Clusters bring the corrections for few units, which widen the intervals a little.
    np.testing.assert_allclose(*results, atol=0.002 if named_by == "subjects" else 0.01)


def test_a_time_is_needed_and_must_lie_within_the_follow_up():
    study = cohort("normal", 300, 0)
    model = fit(sm.CoxRegressor, study)
    with pytest.raises(TypeError, match="Pass time=, from the first event"):
        sm.marginal_curve(model, study.X, "x")
    for time in (0, 11, np.nan, "5", [], [[1]]):
        with pytest.raises(ValueError, match="end of the follow-up"):
            sm.marginal_curve(model, study.X, "x", time=time)
    classifier = sm.MeasurementErrorClassifier(**study.params).fit(study.X, study.y.event)
    with pytest.raises(ValueError, match="only for a CoxRegressor"):
        sm.marginal_curve(classifier, study.X, "x", time=1)
    sets = matched("normal", 300, 0)
    with pytest.raises(TypeError, match="no absolute risk"):
        sm.marginal_curve(fit(sm.ConditionalLogit, sets), sets.X, "x", time=1)
    with pytest.raises(TypeError, match="Only a CoxRegressor"):
        sm.proportional_hazards_test(classifier, study.X, study.y)


def test_without_error_it_is_the_robust_score_test_for_a_trend():
    study = cohort("normal", 200, 0)
    terms, y = study.X.to_numpy(), study.y
    risks = np.exp(terms @ PHReg(y.time, terms, y.event).fit().params)
    events = np.flatnonzero(y.event)
    ranks = (y.time[events].rank().to_numpy() - 0.5) / len(events) - 0.5
    shares = (y.time.to_numpy() >= y.time.to_numpy()[events, None]) * risks
    shares /= shares.sum(axis=1, keepdims=True)
    centred = terms - (shares @ terms)[:, None]  # (events, rows, terms)
    martingales = np.eye(200)[events] - shares
    information = np.einsum("er,era,erb->eab", shares, centred, centred)
    regression = np.tensordot(ranks, information, 1) @ np.linalg.inv(information.sum(axis=0))
    residuals = martingales[..., None] * centred
    adjusted = np.tensordot(ranks, residuals, 1) - residuals.sum(axis=0) @ regression.T
    model = sm.CoxRegressor(method="naive").fit(terms, y)
    report = sm.proportional_hazards_test(model, terms, y)
    np.testing.assert_allclose(
        report["z"], adjusted.sum(axis=0) / np.linalg.norm(adjusted, axis=0), atol=1e-5
    )


@pytest.mark.parametrize("kind", ["a line", "a spline"])
def test_error_misleads_the_naive_test_and_not_the_corrected_one(kind):
    study = beyond_lines(kind, 12_000, 0)
    corrected, naive = (
        sm.proportional_hazards_test(fit(sm.CoxRegressor, study, method=method), study.X, study.y)
        for method in ("auto", "naive")
    )
    assert naive["z"][0] < -3.5
    assert np.abs(corrected["z"]).max() < 3.5
    assert ("All the terms of x" in str(corrected)) == (kind == "a spline")


def test_it_finds_an_effect_that_fades_through_any_pipeline():
    study = cohort("normal", 3000, 0)
    X, y = study.X, study.y
    # After time 3, x has no effect.
    later = 3 + np.random.default_rng(1).exponential(10 * np.exp(-0.5 * X.z))
    y = y.mask(y.time > 3, pd.DataFrame({"time": np.minimum(later, 10), "event": later < 10}))
    model = sm.CoxRegressor(error_variance=[sm.Reliability(0.78), 0])
    reports = [
        sm.proportional_hazards_test(each.fit(X, y), X, y)
        for each in (
            model,
            sm.make_pipeline(StandardScaler(), clone(model)),
            make_pipeline(StandardScaler(), clone(model)),
        )
    ]
    assert reports[0]["z"][0] < -5
    for report in reports[1:]:
        np.testing.assert_allclose(report["z"], reports[0]["z"], atol=1e-4)
    weighted = clone(model).fit(X, y, sample_weight=1 + X.index % 2)
    with pytest.raises(ValueError, match="Pass sample_weight again"):
        sm.proportional_hazards_test(weighted, X, y)


def test_the_display_draws_the_marginal_risks_and_keeps_names_as_text():
    study = cohort("normal", 500, 0)
    X = study.X.rename(columns={"x": "_$x^$"})
    model = sm.CoxRegressor(error_variance={"_$x^$": 0.3}).fit(X, study.y)
    display = sm.SurvivalCurveDisplay.from_estimator(model, X, "_$x^$", [-1, 1], times=[2, 6])
    display.figure_.canvas.draw()
    assert [text.get_text() for text in display.ax_.get_legend().get_texts()] == [
        "_$x^$ = -1",
        "_$x^$ = 1",
    ]
    curves = model.predict_survival_function_exact(X.assign(**{"_$x^$": 1}))
    survival = np.mean([curve([0, 2, 6]) for curve in curves], axis=0)
    np.testing.assert_allclose(display.ax_.get_lines()[1].get_ydata(), survival)
    assert len(sm.SurvivalCurveDisplay.from_estimator(model, X, "z").ax_.get_lines()) == 3


def test_a_baseline_group_has_a_risk_only_while_it_is_followed():
    study = cohort("normal", 4000, 0)
    X, y = study.X.assign(centre=np.where(np.arange(4000) % 2, "long", "short")), study.y
    y = y.mask(
        (X.centre == "short") & (y.time > 4),
        pd.DataFrame({"time": 4, "event": False}, y.index),
        axis=0,
    )
    model = sm.CoxRegressor(**study.params, baseline="centre").fit(X, y)
    with pytest.raises(ValueError, match=r"group 'short' ends before time 8.*up to 4"):
        sm.marginal_curve(model, X, "x", time=8)
    # The centres share a hazard, so everyone's risk in either is the cohort's.
    by_centre = sm.marginal_curve(model, X, "centre", time=3, level=0.9995)
    truth = -np.expm1(-0.3 * np.exp(study.exact + 0.5 * X.z)).mean()
    assert by_centre["value"].tolist() == ["long", "short"]
    assert ((by_centre["lower"] < truth) & (truth < by_centre["upper"])).all()
    display = sm.SurvivalCurveDisplay.from_estimator(model, X, "centre")
    assert display.risks["time"].max() <= 4

    X["entry"] = np.where(X.centre == "long", 2, 0)
    model.set_params(entry="entry").fit(X[y.time > X.entry], y[y.time > X.entry])
    with pytest.raises(ValueError, match="group 'long' was at risk until time 2"):
        sm.marginal_curve(model, X, "x", time=3)


def test_a_risk_holds_covariates_fixed_and_so_refuses_one_that_must_move():
    study = time_updated(500, 0)
    model = fit(sm.CoxRegressor, study)
    assert "whose 'x' stayed as at entry" in str(sm.marginal_curve(model, study.X, "z", 1, time=3))
    with pytest.raises(ValueError, match="X lacks 'id'"):
        sm.marginal_curve(model, study.X.drop(columns="id"), "z", 1, time=3)
    aging = study.X.assign(age=study.X.id % 30 + study.X[model.entry])
    with pytest.raises(ValueError, match="'age' moves with time"):
        sm.marginal_curve(model.fit(aging, study.y), aging, "z", 1, time=3)
