"""Floors, true zeros and heaps are fitted with every row, and the faults like them are not."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import FunctionTransformer, SplineTransformer

import skmeasure as sm
from benchmarks.speed.survival_speed import framingham

from ..support import assert_same_fit, z_scores
from .support import ERROR, LF, mended, refused, survey

CS = sm.CorrectedScoreRegressor


def drinkers(n=4000):
    """A third drink nothing, and are less healthy than the line through the others says."""
    rng = np.random.default_rng(0)
    drinks = rng.random(n) < 2 / 3
    x = drinks * rng.lognormal(3, 0.4, n)
    X = pd.DataFrame(x[:, None] * rng.lognormal(0, 0.2, (n, 2)), columns=["a", "b"]).round()
    return X, rng.normal(0.05 * x + ~drinks), drinks


def test_the_zeros_of_those_who_abstain_are_no_code_and_no_copy():
    X, y, drinks = drinkers()
    model = CS(error_variance={"x": sm.Replicates(["a", "b"])})
    assert model.fit(X, y).converged_
    # Nor is a flag for them computed from the reading's error.
    model.fit(X.assign(drinks=drinks), y)
    assert z_scores(model, [1, 0.05, -1]).max() < 3.5


@pytest.mark.parametrize("scale", [np.asarray, np.log1p])
@pytest.mark.parametrize("smokers_only", [False, True])
def test_twenty_cigarettes_a_day(shared_csv, smokers_only, scale):
    data = shared_csv("ordinary/riskCommunicator_framingham.csv")
    data = data[(data.PERIOD == 2) & (smokers_only <= data.CIGPDAY)].dropna(subset="HEARTRTE")
    model = CS(error_variance={"smoked": sm.Reliability(0.6)})
    assert model.fit(data[["AGE"]].assign(smoked=scale(data.CIGPDAY)), data.HEARTRTE).converged_


@pytest.mark.parametrize("scale", [np.asarray, np.log])
@pytest.mark.parametrize("column", ["sdp", "dbp"])
def test_pressures_that_heap_at_round_numbers(shared_csv, column, scale):
    data = shared_csv("ordinary/faraway_wcgs.csv")
    model = CS(error_variance={"pressure": sm.Reliability(0.6)})
    assert model.fit(data[["age"]].assign(pressure=scale(data[column])), data.weight).converged_
    gaps = pd.Series(scale(data[column])).mask(data.index % 4 == 0)
    model.set_params(error_variance={"pressure": 0.3 * gaps.var()})
    refused("filled", model, data[["age"]].assign(pressure=gaps.fillna(gaps.mean())), data.weight)


def test_a_heap_at_the_median_among_other_heaps_is_true():
    rng = np.random.default_rng(0)
    shares = np.array([1, 1, 6, 2, 4, 5, 40, 7, 9, 4, 14, 3, 4])
    years = rng.choice(np.arange(6, 19), 5000, p=shares / shares.sum())
    assert CS(error_variance=3.5).fit(years[:, None], rng.normal(years / 3)).converged_


def test_the_pima_zeros_are_codes(shared_csv):
    data = shared_csv("ordinary/faraway_pima.csv")
    X = data[["glucose", "bmi", "pregnant", "diabetes", "age"]]
    model = LF(error_variance={"glucose": sm.Reliability(0.75), "bmi": sm.Reliability(0.9)})
    fitted = mended("codes", model, X, data.test, "'glucose' reads 0 in 5 rows")
    assert fitted.variable_ranges_[0, 0] == 44


def test_what_stands_in_for_a_censored_reading_is_no_code():
    X, y = survey()
    model = LF(error_variance={"bmi": sm.Censored(7.5, below=20)})
    coded = LF(**model.get_params()).fit(X.assign(bmi=X.bmi.mask(X.bmi < 20, -9)), y)
    assert_same_fit(coded, model.fit(X, y), 1e-6)


@pytest.mark.parametrize("n_knots", [5, 7])
def test_a_spline_basis_of_an_exact_column_is_not_wild(shared_csv, n_knots):
    days = shared_csv("ordinary/faraway_dvisits.csv")[["hospdays"]][:2000]
    rng = np.random.default_rng(0)
    x = rng.normal(size=len(days))
    basis = SplineTransformer(n_knots, include_bias=False).fit_transform(days)
    X = np.column_stack([rng.normal(x, 0.5), basis])
    model = CS(error_variance={0: 0.25}).fit(X, rng.normal(x + np.log1p(days.hospdays)))
    assert abs(model.coef_[0] - 1) < 3.5 * model.standard_errors_[1]


def test_one_unusual_row_among_rounded_readings_is_no_function_of_them():
    rng = np.random.default_rng(0)
    x = rng.normal(size=1000)
    w = np.round(4 * rng.normal(x, 0.6)) / 4
    X = np.column_stack([w, np.eye(1000)[:, w == -0.25]])
    assert CS(error_variance={0: 0.36}).fit(X, rng.normal(x)).converged_


def test_a_code_is_named_in_the_raw_column_unless_a_step_repairs_it():
    X, y = survey()
    X.loc[:39, "age"] = 9999

    def piped(step):
        steps = make_column_transformer((step, ["age"]), remainder="passthrough")
        return sm.make_pipeline(steps, LF(error_variance=ERROR))

    mended("codes", piped(FunctionTransformer(np.log)), X, y, "'age' reads 9999 in 40 rows")
    assert piped(SimpleImputer(missing_values=9999)).fit(X, y)[-1].converged_


def test_quartiles_that_happen_to_differ_by_one():
    rng = np.random.default_rng(0)
    thirds = rng.normal(10, 2.2, 401).round() / 3
    assert np.ptp(np.quantile(thirds, [0.25, 0.75])) == pytest.approx(1)
    assert CS(error_variance=0.04).fit(thirds[:, None], rng.normal(thirds)).converged_


@pytest.mark.parametrize("days", [np.ceil, lambda days: days + 1])
def test_the_log_of_a_follow_up_that_events_end_is_a_right_offset(days):
    rng = np.random.default_rng(0)
    x = rng.normal(size=5000)
    times = rng.exponential(np.exp(8.5 - 0.5 * x))
    followed = days(np.minimum(times, 3650))
    X = pd.DataFrame({"w": rng.normal(x, 0.5), "o": np.log(followed)})
    model = CS(error_variance={"w": 0.25}, family="poisson", offset="o")
    assert z_scores(model.fit(X, times < 3650), [-8.5, 0.5]).max() < 3.5
    in_years = mended("exposure", model, X.assign(o=followed / 365), times < 3650)
    assert in_years.coef_ == pytest.approx(model.coef_)


def test_counts_in_small_groups_are_refused_only_for_a_material_bias():
    def counts(n_groups, size):
        rng = np.random.default_rng(0)
        groups = np.arange(n_groups * size) // size
        x = rng.normal(size=len(groups))
        X = pd.DataFrame({"w": rng.normal(x, 0.5), "g": [f"g{group}" for group in groups]})
        return X, rng.poisson(np.exp(1.5 + 0.5 * x))

    model = CS(error_variance={"w": 0.25}, family="poisson").fit(*counts(40, 12))
    assert abs(model.coef_[0] - 0.5) < 3.5 * model.standard_errors_[1]
    refused("sparse_levels", model, *counts(150, 4))


@pytest.mark.slow
def test_a_cox_spline_of_replicated_pressure_needs_no_waiver(shared_csv):
    shared_csv("ordinary/riskCommunicator_framingham.csv")
    study = framingham()
    model = sm.CoxRegressor(**study.params).fit(study.X, study.y)
    assert "fitted as Multiplicative" in str(model.summary())
    # The likelihood for the binary outcome rests on other assumptions, and should roughly agree.
    binary = sm.LikelihoodClassifier(**study.params).fit(study.X, study.y.ANYCHD)
    ours, other = (sm.effect_curve(m, "sbp", [140, 160], reference=120) for m in (model, binary))
    assert ((ours["lower"] < other["estimate"]) & (other["estimate"] < ours["upper"])).all()


def test_a_spline_of_glucose_whose_low_quantiles_contradict_the_error(shared_csv):
    """The 10th and 50th percentiles are 16 apart, and the stated error alone would give 31."""
    data = shared_csv("ordinary/faraway_diabetes.csv").dropna(subset="glyhb")
    X, y = data[["stab.glu", "age"]], data.glyhb
    model = sm.MeasurementErrorRegressor(error_variance={"stab.glu": sm.Reliability(0.8)})
    assert "closer together than the stated error allows" in str(model.fit(X, y).summary())
    model.set_params(curves={"stab.glu": sm.Spline(3)})
    refused("crowded", model, X, y, "Multiplicative")


@pytest.mark.slow
def test_a_search_that_never_settles_is_no_answer_to_a_missing_root(shared_csv):
    data = shared_csv("ordinary/aplore3_burn1000.csv")
    error = {"tbsa": sm.Reliability(0.9)}
    with pytest.raises(sm.NoSolutionError, match=r"(?s)Multiplicative.*did not converge"):
        sm.regress("death ~ spline(tbsa, 5) + age", data, error, family="binomial")
