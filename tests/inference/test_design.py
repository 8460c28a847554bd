"""Strata, leverage, degrees of freedom and counts, against R's survey package and refits."""

import numpy as np
import pandas as pd
import pytest
import sklearn
import statsmodels.api as statsmodels
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.base import clone
from sklearn.model_selection import cross_validate
from sklearn.preprocessing import StandardScaler

import skmeasure as sm
from benchmarks.accuracy import few_units
from benchmarks.common import designs
from benchmarks.common.category_designs import misclassified, two_phases
from benchmarks.common.harness import fit
from skmeasure._input import survey_design

from ..checks.support import refused
from ..support import assert_same_fit, estimates, sample

LF = sm.LandweberFridmanClassifier
COLUMNS = ["BPSys1", "Age", "male", "Race1", "BMI"]


@pytest.fixture
def nhanes(shared_csv):
    table = shared_csv("data/nhanes_2009_2012_bp.csv").dropna(subset=COLUMNS)
    design = {"sample_weight": table.WTMEC2YR, "clusters": table.SDMVPSU, "strata": table.SDMVSTRA}
    return table, design


def test_linearized_is_svyglm(nhanes):
    """The figures are those of survey 4.5, as are the next two tests'."""
    table, design = nhanes
    model = sm.NaiveClassifier(cov_type="linearized").fit(table[COLUMNS], table.diabetes, **design)
    rows = model.summary().to_frame().loc[["intercept", "BPSys1", "Race1[White]"]]
    expected = [
        [-8.328155, 0.5197726, -9.398646, -7.257663, 1.171267e-14],
        [0.001472982, 0.002127248, -0.002908167, 0.005854130, 0.4950460],
        [-0.6314126, 0.09666990, -0.8305079, -0.4323172, 7.668368e-7],
    ]
    np.testing.assert_allclose(rows.iloc[:, :5].astype(float), expected, rtol=2e-5)
    test = sm.wald_test(model, "Race1")
    assert (test.df, test.df_denominator) == (4, 25)
    np.testing.assert_allclose([test.statistic, test.p_value], [19.55673, 2.098441e-7], rtol=1e-5)
    assert "62 clusters and 29 strata" in str(model.summary())


def test_a_subgroup_that_misses_whole_clusters(nhanes):
    table, design = nhanes
    X, inside = table[COLUMNS].drop(columns="Race1"), (table.Race1 == "Mexican") & (table.Age >= 60)
    model = sm.NaiveClassifier(cov_type="linearized")
    model.fit(X, table.diabetes, **design | {"sample_weight": table.WTMEC2YR * inside})
    expected = [1.526845, 0.004648393, 0.02023915, 0.2098438, 0.01736758]
    np.testing.assert_allclose(model.standard_errors_, expected, rtol=1e-5)
    np.testing.assert_array_equal(model.degrees_of_freedom_, 15 + 1 - 5)
    with pytest.raises(ValueError, match=r"stratum \d+.* only one cluster.*weight of 0"):
        model.fit(X[inside], table.diabetes[inside], **{k: v[inside] for k, v in design.items()})


def test_the_default_is_near_the_stratified_jackknife(nhanes):
    table, design = nhanes
    model = sm.NaiveClassifier().fit(table[COLUMNS], table.diabetes, **design)
    expected = [
        0.521235,
        0.00212925,
        0.00359389,
        0.0890096,
        0.124584,
        0.128948,
        0.182723,
        0.0968783,
        0.00795017,
    ]
    np.testing.assert_allclose(model.standard_errors_, expected, rtol=0.003)


@pytest.mark.parametrize("stratified", [False, True])
@pytest.mark.parametrize("clustered", [False, True])
def test_the_covariance_is_the_one_step_jackknifes(clustered, stratified):
    X, y = sample(240)
    rng = np.random.default_rng(0)
    weights, design = rng.lognormal(0, 0.5, 240), statsmodels.add_constant(X).to_numpy()
    units = rng.choice(12, 240, p=np.arange(4, 16) / 114) if clustered else np.arange(240)
    strata = units % 3 * stratified
    model = sm.NaiveClassifier().fit(
        X, y, weights, units if clustered else None, strata if stratified else None
    )
    risk, expected = model.predict_proba(X)[:, 1], np.zeros((3, 3))
    for unit in np.unique(units):
        same = strata == strata[units == unit][0]
        count = len(np.unique(units[same]))
        own = weights * (units != unit) * np.where(same, count / (count - 1), 1)
        step = np.linalg.solve(
            design.T * (own * risk * (1 - risk)) @ design, own * (y - risk) @ design
        )
        expected += (count - 1) / count * np.outer(step, step)
    np.testing.assert_allclose(model.covariance_, expected, rtol=1e-5)


def test_equal_clusters_give_the_usual_t():
    x = np.tile([0.0, 1.0], 190)
    y, groups = np.random.default_rng(0).random(380) < 0.3 + 0.3 * x, np.arange(380) // 20
    model = sm.NaiveClassifier().fit(x[:, None], y, clusters=groups)
    reference = statsmodels.Logit(y, statsmodels.add_constant(x)).fit(
        disp=0, cov_type="cluster", cov_kwds={"groups": groups}
    )
    # statsmodels also multiplies the variance by (n − 1) / (n − terms).
    np.testing.assert_allclose(model.standard_errors_, reference.bse * np.sqrt(378 / 379))
    np.testing.assert_allclose(
        np.ptp(model.conf_int(), axis=1), 2 * stats.t.isf(0.025, 18) * model.standard_errors_
    )
    assert "t on 18 degrees" in str(model.summary())


@pytest.mark.parametrize("kind", few_units.DESIGNS[:-1])
@pytest.mark.slow
def test_intervals_cover_where_units_are_few(kind):
    """Below 51 of 60 has a probability of 1 in 1,400 at 95%."""
    found = np.array([few_units.one_run(kind, "auto", seed) for seed in range(60)])
    solved = found[np.isfinite(found[:, 0])]
    assert len(solved) >= 50
    assert np.sum((solved[:, 1] > 0) | (solved[:, 2] < 0)) < 10


def test_every_interval_and_test_uses_the_same_degrees():
    study = few_units.study("30 weighted clusters", 0)
    model = fit(LF, study)
    assert 3 < model.degrees_of_freedom_[2] < 20
    ratio, row = sm.odds_ratio(model, "z", 1, 0), sm.effect_table(model).to_frame().loc["z"]
    curve = sm.effect_curve(model, "z", [3], reference=2).to_frame().iloc[0]
    for each in (ratio, row, curve):
        np.testing.assert_allclose(np.log([each.lower, each.upper]), model.conf_int()[2])
    assert sm.wald_test(model, "z").p_value == pytest.approx(model.summary()["p_value"][2])


@settings(max_examples=10)
@given(seed=st.integers(0, 10**6))
def test_neither_labels_nor_the_order_of_rows_matter(seed):
    study = few_units.study("15 strata of two", seed)
    design, order = study.fit_params, np.random.default_rng(seed).permutation(1800)
    within = {"clusters": np.where(design["clusters"] % 2, "x", "y"), "strata": -design["strata"]}
    shuffled = {name: values[order] for name, values in (design | within).items()}
    model = LF(**study.params).fit(study.X.iloc[order], study.y[order], **shuffled)
    assert_same_fit(fit(LF, study), model)
    np.testing.assert_allclose(fit(LF, study).degrees_of_freedom_, model.degrees_of_freedom_)


def test_strata_reach_the_tools_the_displays_and_routing():
    study = few_units.study("15 strata of two", 0)
    X, y, design = study.X, study.y, study.fit_params
    model = sm.make_pipeline(StandardScaler(), LF(**study.params))
    errors = fit(LF, study).standard_errors_
    np.testing.assert_allclose(sm.compare([model[-1]], X, y, **design)["se"], errors)
    display = sm.SensitivityDisplay.from_estimator(model[-1], X, y, scales=[1], **design)
    np.testing.assert_allclose(display.report["se"], errors)
    with sklearn.config_context(enable_metadata_routing=True):
        model[0].set_fit_request(sample_weight=False)
        model[-1].set_fit_request(sample_weight=True, clusters=True, strata=True)
        model[-1].set_score_request(sample_weight=False)
        every = [(np.arange(1800),) * 2]
        found = cross_validate(model, X, y, params=design, cv=every, return_estimator=True)
    np.testing.assert_allclose(
        found["estimator"][0][-1].standard_errors_[1:], errors[1:] * X.std(ddof=0)
    )


@pytest.mark.slow
def test_the_bootstrap_keeps_the_strata():
    rng, units = np.random.default_rng(0), np.arange(4000) // 50
    x = rng.normal(size=(4000, 1))
    y = rng.logistic(size=4000) < x[:, 0] + 2 * rng.normal(size=40)[units // 2]
    design, model = {"clusters": units, "strata": units // 2}, sm.NaiveClassifier()
    result = sm.bootstrap(model, x, y, n_resamples=300, random_state=0, **design)
    # 3.5 times the relative error of an SD from 300 draws.
    np.testing.assert_allclose(
        result.standard_errors, model.fit(x, y, **design).standard_errors_, rtol=0.15
    )
    assert model.fit(x, y, clusters=units).standard_errors_[0] > 3 * result.standard_errors[0]


def test_rows_without_weight_may_have_gaps():
    study = few_units.study("15 strata of two", 0)
    inside = pd.Series(np.arange(1800) % 3 > 0)
    study.fit_params["sample_weight"] *= inside
    pipeline = sm.make_pipeline(StandardScaler(), LF(**study.params))
    pipeline.fit(study.X.where(inside), pd.Series(study.y).where(inside), **study.fit_params)
    np.testing.assert_allclose(
        pipeline.summary()["p_value"][1:], fit(LF, study).summary()["p_value"][1:]
    )


def test_designs_that_give_no_variance():
    X, y = sample(100)
    site = np.repeat(["north", "south"], 50)
    with pytest.raises(ValueError, match="stratum 'south' has only one cluster"):
        sm.NaiveClassifier().fit(X, y, clusters=np.arange(100) < 20, strata=site)
    with pytest.raises(ValueError, match="no degrees of freedom"):
        sm.NaiveClassifier(cov_type="linearized").fit(
            X, y, clusters=np.arange(100) % 2, strata=site
        )
    with pytest.raises(ValueError, match="strata is missing"):
        sm.NaiveClassifier().fit(X, y, strata=np.where(y, 1, np.nan))
    with pytest.raises(ValueError, match="cov_type must be"):
        sm.NaiveClassifier(cov_type="HC3").fit(X, y)


def test_two_cluster_columns_are_ambiguous():
    X, y = sample()
    names = {"pd": pd, "clusters": np.column_stack([np.arange(600) % 6, np.arange(600) % 5])}
    with pytest.raises(ValueError, match="strata=") as caught:
        sm.NaiveClassifier().fit(X, y, clusters=names["clusters"])
    exec(str(caught.value).splitlines()[-1].strip(), names)
    assert "30 clusters" in str(
        sm.NaiveClassifier().fit(X, y, clusters=names["clusters"]).summary()
    )


def aggregated(X, y):
    table = X.assign(y=y).value_counts(dropna=False).reset_index()
    return table[X.columns], table.y, table["count"]


@pytest.mark.parametrize(
    "cls", [sm.NaiveClassifier, LF, sm.LikelihoodClassifier, sm.TwoPhaseClassifier]
)
def test_counts_give_the_fit_of_the_subjects(cls):
    study = misclassified("10% validated", 3000, 0, noisy=False)
    study.X["x"] = study.X.x.round().clip(-1, 2)
    X, y, counts = aggregated(study.X, study.y)
    model = cls(cov_type="frequency", **study.params).fit(X, y, sample_weight=counts)
    assert_same_fit(model, fit(cls, study))
    assert "of 3,000 subjects" in str(model.summary())
    np.testing.assert_allclose(
        sm.marginal_curve(model, X, "z", [0, 1], sample_weight=counts)["upper"],
        sm.marginal_curve(fit(cls, study), study.X, "z", [0, 1])["upper"],
        rtol=1e-3,
    )


def test_counts_beyond_what_is_repeated(monkeypatch):
    monkeypatch.setattr(survey_design, "_MOST_COPIES", 1000)
    X, y, counts = [[0], [0], [1], [1]], [0, 1, 0, 1], np.array([7e8, 2e8, 3e5, 40])
    model = sm.NaiveClassifier(cov_type="frequency").fit(X, y, sample_weight=counts)
    assert model.standard_errors_[1] == pytest.approx(np.sqrt(np.sum(1 / counts)))


def test_an_aggregated_table_is_ambiguous():
    X, y = sample(5000)
    X, y, counts = aggregated(X.round(), y)
    model = sm.NaiveClassifier()
    exec(
        refused("aggregated", model, X, y, "could count 5,000 subjects", sample_weight=counts).mend,
        {"model": model},
    )
    result = sm.bootstrap(model, X, y, sample_weight=counts, n_resamples=150, random_state=0)
    np.testing.assert_allclose(
        result.standard_errors, model.fit(X, y, counts).standard_errors_, rtol=0.2
    )
    with pytest.raises(ValueError, match="not a whole number"):
        model.fit(X, y, counts / 7)
    raw = X.loc[X.index.repeat(counts)], y.repeat(counts), 1 + np.arange(5000) % 3
    assert sm.NaiveClassifier().fit(*raw).converged_


@pytest.mark.parametrize("cls", [LF, sm.TwoPhaseClassifier])
def test_the_naive_column_is_a_plain_fit_with_the_same_design(cls):
    study = (
        designs.substudy("biased by sex", 2000, 0)
        if cls is LF
        else two_phases("by the outcome", 2000, 0)
    )
    study.fit_params = {
        "sample_weight": 1.5 + np.arange(2000) % 3,
        "clusters": np.arange(2000) // 20,
    }
    model = fit(cls, study)
    plain = sm.NaiveClassifier().fit(study.X.dropna(axis=1), study.y, **study.fit_params)
    np.testing.assert_allclose(model.naive_estimates_, estimates(plain), atol=1e-7)
    np.testing.assert_allclose(
        sm.effect_table(model)["naive_upper"], sm.effect_table(plain)["upper"], rtol=0.003
    )
    drawn = sm.EffectCurveDisplay.from_estimator(
        model, study.X, study.y, "x", values=[0, 1], at={study.X.dropna(axis=1).columns[-1]: 1}
    ).naive
    assert np.diff(np.log(drawn["probability"] / (1 - drawn["probability"]))) == pytest.approx(
        plain.coef_[0, 0]
    )


def test_the_advice_on_corymbia_works(shared_csv):
    table = shared_csv("data/corymbia.csv")
    X, y = table.drop(columns="Y.obs"), table["Y.obs"]
    model = sm.WeightedCorrectedScoreClassifier(error_variance={"MNT": 0.25}, quadratic=True)
    with pytest.raises(sm.NoSolutionError, match="alpha=1e-05"):
        model.fit(X, y)
    turn = sm.turning_point(LF(**clone(model).get_params()).set_params(alpha=1e-5).fit(X, y), "MNT")
    assert turn.kind == "maximum"
    assert turn.lower < 3.6 < turn.upper
